"""The entry point of `ice`, and its one error boundary. It imports little until it has asked the worker."""

import gc
import io
import os
import sys

from icecli.base.errors import BadArgument, IceError, from_os_error
from icecli.hooks.worker_client import WorkerCall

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
    command = command_name(arguments)
    if command in ("hook", "mcp"):
        _ignore_vault_of_renamed_project()
    if command == "hook" and not {"-h", "--help"} & set(arguments):
        _hook([argument for argument in arguments if argument != "hook"])
    if command == "context":
        os._exit(guarded(lambda: _context(arguments)))  # Do not wait for a thread that is still loading the encoder.
    raise SystemExit(guarded(lambda: _run(arguments)))


def command_name(arguments: list[str]) -> str:
    return next((argument for argument in arguments if not argument.startswith("-")), "")


def guarded(work: "Callable[[], int]") -> int:
    """Do the work, print any error with its remedy, and return the exit status."""
    try:
        try:
            return work()
        finally:
            if terminal := sys.modules.get("icecli.cli.terminal"):  # Without it, there was no progress bar.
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


def _run(arguments: list[str]) -> int:
    from icecli.cli import app

    return app.run(arguments)


def _context(arguments: list[str]) -> int:
    """Have the worker run `ice context`. If it fails, run it here, without repeating the worker's notices."""
    call = WorkerCall(write=_page if sys.stdout and sys.stdout.isatty() else None)
    if (status := call.ask("command", arguments)) is not None:
        return status
    from icecli.cli import terminal

    if call.stdin is not None:
        sys.stdin = io.TextIOWrapper(io.BytesIO(call.stdin))
    with terminal.skipping_warnings(call.notices):
        return _run(arguments)


def _page(output: bytes) -> None:
    """Page the worker's output here, since it has no terminal to run a pager on."""
    from icecli.cli import terminal

    terminal.write_paged(output.decode())


def _hook(arguments: list[str]) -> "NoReturn":
    """Answer a hook without typer, whose exit status for wrong usage, 2, would block the agent's user."""
    call = WorkerCall()
    try:
        if call.workers:
            call.read_event()
            if call.ask("hook", arguments) is not None:
                os._exit(0)
    except (OSError, KeyboardInterrupt):
        os._exit(0)  # The agent has gone, so nothing is recorded as sent.
    from icecli.hooks import runner

    if call.receipt is not None:
        runner.finish_hook(call.receipt)
    runner.run_hook(arguments, runner.HookCall(call.id, call.stdin or b"", call.notices, call.started))


def _ignore_vault_of_renamed_project() -> None:
    """Ignore a `PROJECT/.icevault` in an agent's settings once PROJECT is gone, so that the working folder decides."""
    project, name = os.path.split(os.environ.get("ICE_VAULT", ""))
    if name == ".icevault" and os.path.isabs(project) and not os.path.isdir(project):
        from icecli.vault.places import moved_from

        if moved_from(os.path.realpath(os.environ["ICE_VAULT"])) is None:
            del os.environ["ICE_VAULT"]


def take_vault(arguments: list[str]) -> list[str]:
    """Apply `--vault`, and return the other arguments. This comes before typer because hooks take it too."""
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
        else:
            use_vault(path)
    return kept


def use_vault(path: str | None) -> None:
    if path:
        os.environ["ICE_VAULT"] = os.path.abspath(os.path.expanduser(path))
