"""The one family of errors that front ends show to users."""

import errno

REFUSALS = (400, 413, 422)  # HTTP statuses that blame what was sent.


class IceError(Exception):
    """A problem that the user can fix, with a `remedy` that says how.

    The command line, Python, MCP and HTTP all show the same words, so a remedy names the idea and not a flag.
    """

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}"


class BadArgument(IceError):
    """An argument is wrong in itself, whatever the vault holds. On the command line that is wrong usage."""


class VaultNotFound(IceError):
    """There is no vault where one was looked for."""


class NotFound(IceError):
    """No memory, file or conversation has that name."""


class Unavailable(IceError):
    """The storage is at fault, not the request."""


class BudgetTooSmall(IceError):
    """What must be in a context does not fit; `needed` is a budget that does."""

    def __init__(self, budget: int, needed: int) -> None:
        super().__init__(
            f"The rules and the frame need {needed} tokens, but the budget is {budget}.",
            f"Raise the budget to {needed} or more, or shorten CONSTRAINTS.md.",
        )
        self.needed = needed


def from_os_error(error: OSError) -> IceError:
    remedies = {
        errno.ENOSPC: "Free some disk space and run the command again.",
        errno.EDQUOT: "Free some disk space and run the command again.",
        errno.EROFS: "Move the vault to a writable disk, or use another vault.",
        errno.EACCES: "Check its owner and permissions.",
        errno.EPERM: "Check its owner and permissions.",
    }
    where = f": {error.filename}" if error.filename else ""
    remedy = remedies.get(error.errno or 0, "Check the path and run the command again.")
    return Unavailable(f"{error.strerror or error}{where}.", remedy)


def require_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise unknown_choice(name, value, choices)


def unknown_choice(name: str, value: str, choices: tuple[str, ...]) -> BadArgument:
    guess = f"Did you mean {meant}? " if (meant := nearest(str(value), choices)) else ""
    return BadArgument(f"Unknown {name} {value!r}.", f"{guess}Choose one of: {', '.join(choices)}.")


def nearest(word: str, choices: tuple[str, ...]) -> str | None:
    """Return the one choice that starts with `word`, or else the closest in spelling, if any is close."""
    from difflib import get_close_matches

    word = word[:100].lower()
    begun = [choice for choice in choices if len(word) > 1 and choice.startswith(word)]
    return next(iter(begun if len(begun) == 1 else get_close_matches(word, choices, n=1, cutoff=0.7)), None)
