"""The `ice` command's entry point, and its one error boundary. Until a worker has been asked, little is imported."""

import gc
import io
import os
import sys

from icecli.base.errors import BadArgument, IceError, from_os_error
from icecli.cli import quick

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    gc.set_threshold(50_000)  # Imports make many objects, and no garbage.
    arguments = take_vault(sys.argv[1:])
    if _is_hook(arguments) or arguments[:1] == ["mcp"]:
        _ignore_vault_of_renamed_project()
    if _is_hook(arguments):  # Never parsed as a command: a usage error exits 2, which would block the agent's user.
        _hook([argument for argument in arguments if argument != "hook"])
    if request := quick.read_context_request(arguments):
        status = guarded(lambda: _context(*request))
        os._exit(status)  # A model may still be loading in another thread, and nothing is left to write.
    raise SystemExit(guarded(lambda: _command(arguments)))


def guarded(work: "Callable[[], int | None]") -> int:
    """The exit status."""
    try:
        try:
            return work() or 0
        finally:
            if terminal := sys.modules.get("icecli.cli.terminal"):  # Else there has been no progress bar.
                terminal.end_progress()
            sys.stdout.flush()
    except (IceError, OSError) as error:
        return _report(error)
    except KeyboardInterrupt:
        return 130


def _report(caught: IceError | OSError) -> int:
    from icecli.cli import terminal

    if isinstance(caught, BrokenPipeError):
        terminal.reader_has_gone()
    error = caught if isinstance(caught, IceError) else from_os_error(caught)
    terminal.fail(error.problem, error.remedy)
    return 2 if isinstance(error, BadArgument) else 1


def _context(words: list[str], options: dict[str, object]) -> int | None:
    from icecli.cli.warm.client import WarmAttempt

    attempt = WarmAttempt()
    attempt.stdin = quick.read_query(words)
    if attempt.sockets and (status := attempt.ask("context", (words, options))) is not None:
        return status
    quick.print_context(words, options, stdin=attempt.stdin, warned=attempt.notices)
    return None


def _hook(arguments: list[str]) -> "NoReturn":
    from icecli.cli.warm.client import WarmAttempt

    attempt = WarmAttempt()
    try:
        if attempt.sockets:
            attempt.read_event()
            if attempt.ask("hook", arguments) is not None:
                os._exit(0)
    except (OSError, KeyboardInterrupt):
        os._exit(0)  # The agent has gone, and nothing is counted as told.
    from icecli.hooks import runner

    if attempt.receipt is not None:
        runner.finish_hook(attempt.receipt)
    runner.run_hook(arguments, runner.HookCall(attempt.id, attempt.stdin, attempt.notices, attempt.started))


def _command(arguments: list[str]) -> None:
    if arguments == ["mcp"] or (len(arguments) == 3 and arguments[:2] == ["mcp", "--agent"]):
        from icecli.cli.mcp import serve_mcp

        serve_mcp(arguments[2] if arguments[1:] else None)
    elif len(arguments) == 2 and arguments[0] == "__complete":
        from icecli.cli.completion import complete

        complete(arguments[1])
    else:
        from icecli.cli.app import run

        run(arguments)


def _is_hook(arguments: list[str]) -> bool:
    command = next((argument for argument in arguments if not argument.startswith("-")), None)
    return command == "hook" and not {"-h", "--help"} & set(arguments)


def _ignore_vault_of_renamed_project() -> None:
    """An agent's settings may name `PROJECT/.icevault`. Once that project is gone, the working folder decides."""
    project, name = os.path.split(os.environ.get("ICE_VAULT", ""))
    if name == ".icevault" and os.path.isabs(project) and not os.path.isdir(project):
        from icecli.sdk.vaults import was_moved

        if not was_moved(os.environ["ICE_VAULT"]):
            del os.environ["ICE_VAULT"]


def take_vault(arguments: list[str]) -> list[str]:
    """`--vault` may come before or after the command. Returns the other arguments."""
    kept: list[str] = []
    rest = iter(arguments)
    for argument in rest:
        starts_child = kept[:1] == ["run"] and not argument.startswith("-") and kept[-1] != "--session"
        if argument == "--" or starts_child:
            return [*kept, argument, *rest]
        flag, equals, attached = argument.partition("=")
        if flag != "--vault":
            kept.append(argument)
        elif (path := attached if equals else next(rest, "--")) == "--":
            return [*kept, flag]  # It has no value, which typer reports.
        elif path:
            os.environ["ICE_VAULT"] = os.path.abspath(os.path.expanduser(path))
    return kept
