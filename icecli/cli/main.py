"""The `ice` command's entry point, and its one error boundary."""

import gc
import io
import os
import sys

from icecli.base.errors import IceError, from_os_error
from icecli.cli import quick, terminal


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    gc.set_threshold(50_000)  # Imports make many objects, and no garbage.
    arguments = _take_vault(sys.argv[1:])
    if _is_hook(arguments):  # Never parsed as a command: a usage error exits 2, which would block the agent's user.
        from icecli.integrations.hook import run_hook

        run_hook([argument for argument in arguments if argument != "hook"])
    request = quick.read_context_request(arguments)
    status = _guarded(arguments, request)
    if request is not None:
        os._exit(status)  # A model may still be loading in another thread, and nothing is left to write.
    raise SystemExit(status)


def _guarded(arguments: list[str], request: quick.Request | None) -> int:
    try:
        try:
            _run(arguments, request)
        finally:
            terminal.end_progress()
            sys.stdout.flush()
    except BrokenPipeError:
        terminal.reader_has_gone()
    except (IceError, OSError) as caught:
        error = caught if isinstance(caught, IceError) else from_os_error(caught)
        terminal.fail(error.problem, error.remedy)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _run(arguments: list[str], request: quick.Request | None) -> None:
    if request is not None:
        quick.print_context(*request)
    else:
        from icecli.cli.app import build_app

        build_app(arguments[0] if arguments else None)(arguments, prog_name="ice")


def _is_hook(arguments: list[str]) -> bool:
    command = next((argument for argument in arguments if not argument.startswith("-")), None)
    return command == "hook" and not {"-h", "--help"} & set(arguments)


def _take_vault(arguments: list[str]) -> list[str]:
    """`--vault` may come before or after the command. Returns the other arguments."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    for at, argument in enumerate(arguments[:end]):
        if argument.startswith("--vault=") or (argument == "--vault" and at + 1 < end):
            stop = at + 2 if argument == "--vault" else at + 1
            if path := arguments[stop - 1].removeprefix("--vault="):
                os.environ["ICE_VAULT"] = os.path.abspath(os.path.expanduser(path))
            return _take_vault(arguments[:at] + arguments[stop:])
    return arguments
