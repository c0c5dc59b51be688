"""A rule's checks, as they are written after its text: [--deny-command `git push --force`].

A check is data and never a program, since a vault may come from other people.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

from icecli.base.errors import BadArgument
from icecli.vault.scope import globs_of, scope_fault

CHECKS = "checks"  # In a memory's `meta`: its checks as they are written, one a line.
ENFORCES = "enforces"  # In the `meta` of an inbox item that proposes checks: the id of their rule.
DENY_COMMAND, DENY_PATH, DENY_TEXT, REQUIRE = KINDS = ("deny-command", "deny-path", "deny-text", "require")

_OPENING = r"(?<!\S)\[--(?:deny|require|before)"
_OPTION = r"""[ \t]*--([a-z-]+)[ \t]+(?:(`++)(.{1,1000}?)(?<!`)\2(?!`)|'([^'\n]*)'|"([^"\n]*)")"""
_LONGEST = 500
_MOST_STARS = 5  # The time that a glob takes to match grows with this power of a path's length.
_MOST_REPEATS = 100_000


class Check(NamedTuple):
    """`before` belongs to a `require`. `paths` limits it or a `deny-text` to some files, as a scope does."""

    kind: str
    pattern: str
    before: str = ""
    paths: str = ""

    def __str__(self) -> str:
        options = {self.kind: self.pattern, "before": self.before, "in": self.paths}
        return f"[{' '.join(f'--{name} {_as_code(value)}' for name, value in options.items() if value)}]"

    def fault(self) -> str:
        """Return why the check cannot be used, or an empty string."""
        if self.kind not in KINDS:
            return f"--{self.kind} is none of --{', --'.join(KINDS)}"
        if not self.pattern.strip() or not "".join(self).isprintable() or len("".join(self)) > _LONGEST:
            return f"a check is one line of 1 to {_LONGEST} characters"
        if (self.kind == REQUIRE) != bool(self.before.strip()):
            return "--require and --before go together"
        if self.paths and (self.kind in (DENY_COMMAND, DENY_PATH) or glob_fault(self.paths)):
            return glob_fault(self.paths) or f"--in does not go with --{self.kind}"
        if self.kind == DENY_PATH:
            return glob_fault(self.pattern)
        if self.kind == DENY_TEXT:
            return _regex_fault(self.pattern)
        return _words_fault(self.pattern) or (self.before and _words_fault(self.before))


def checks_from(
    deny_command: str | Sequence[str] | None = None,
    deny_path: str | Sequence[str] | None = None,
    deny_text: str | Sequence[str] | None = None,
    require: str | Sequence[str] | None = None,
    before: str | Sequence[str] | None = None,
) -> list[Check]:
    """Build checks from the options of `remember`. Equal numbers of `require` and `before` pair up in order."""
    given = (deny_command, deny_path, deny_text, require, before)
    *denied, firsts, seconds = ([each] if isinstance(each, str) else list(each or ()) for each in given)
    pairs = zip(firsts, seconds, strict=True) if len(firsts) == len(seconds) else product(firsts, seconds or [""])
    checks = [Check(kind, each) for kind, patterns in zip(KINDS, denied, strict=False) for each in patterns]
    checks += [Check(REQUIRE, *pair) for pair in pairs]
    if seconds and not firsts:
        raise BadArgument("--before needs a --require.", "Name the command that must succeed first.")
    for check in checks:
        if fault := check.fault():
            raise BadArgument(f"Invalid check {check}: {fault}.", "See `ice remember --help` for examples.")
    return checks


def split_checks(text: str) -> tuple[str, list[Check]]:
    """Return a rule's words and its checks. A check that cannot be read stays in the words."""
    checks = []
    for start, end, check in reversed(_written(text)):
        if check and not check.fault() and text[:start].strip():
            checks.append(check)
            text = text[:start].rstrip() + text[end:]
    return text, checks[::-1]


def unreadable(line: str) -> list[str]:
    """Return what is wrong with each faulty check on a line."""
    form = "write it as [--deny-command `git push --force`]"
    return [fault for _, _, check in _written(line) if (fault := check.fault() if check else form)]


def checks_in(meta: dict[str, str]) -> list[Check]:
    return [check for _, _, check in _written(meta.get(CHECKS, "")) if check]


def as_lines(checks: Iterable[Check]) -> str:
    return "\n".join(dict.fromkeys(map(str, checks)))


def command_words(pattern: str) -> list[str]:
    import shlex

    return shlex.split(pattern)


def glob_fault(globs: str) -> str:
    if any(len(re.findall(r"\*+", glob)) > _MOST_STARS for glob in globs_of(globs)):
        return f"a glob has over {_MOST_STARS} wildcards"
    fault = scope_fault(globs)
    return fault and f"the glob {fault}"


def _written(text: str) -> list[tuple[int, int, Check | None]]:
    """Return the start, end and content of all that opens as a check does. The content is None if it is malformed."""
    found: list[tuple[int, int, Check | None]] = []
    for opening in re.finditer(_OPENING, text) if "[--" in text else ():
        if found and opening.start() < found[-1][1]:
            continue
        end, options = opening.start() + 1, []
        while option := re.compile(_OPTION).match(text, end):
            value = option[3] or option[4] or option[5] or ""
            options.append((option[1], value[1:-1] if option[2] and value[:1] == value[-1:] == " " else value))
            end = option.end()
        rest = dict(options[1:])
        is_whole = text[end : end + 1] == "]" and len(rest) == len(options) - 1 and rest.keys() <= {"before", "in"}
        check = Check(*options[0], rest.get("before", ""), rest.get("in", "")) if is_whole else None
        found.append((opening.start(), end + 1, check))
    return found


def _as_code(value: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", value)), default=0))
    padding = " " if {value[0], value[-1]} & {"`", " "} else ""
    return f"{fence}{padding}{value}{padding}{fence}"


def _words_fault(pattern: str) -> str:
    try:
        words = command_words(pattern)
    except ValueError:
        return "a quote is not closed"
    if not {"&&", "||", "|", ";", ">", ">>"}.isdisjoint(words):
        return "it must name one command, with no operators"
    return "it must start with a program" if re.match(r"[-!]|\w+=|$", words[0]) else ""


def _regex_fault(pattern: str) -> str:
    repeats = 1
    for count in re.findall(r"\{(\d+)", pattern):
        repeats *= int(count) or 1
    if repeats > _MOST_REPEATS or "[[:" in pattern:
        return "the regular expression has a POSIX class, or too many repeats"
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return f"the regular expression is invalid ({error})"
    return ""
