"""`ice run` and `ice record`."""

import shlex
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Annotated, cast

import typer

from icecli import IceError
from icecli.base.limits import OUTPUT_BYTES
from icecli.cli import terminal
from icecli.cli.common import Json, interruptible
from icecli.cli.live_tail import LiveTail
from icecli.cli.opening import open_vault

_END_BYTES = 2**20

Session = Annotated[
    str | None,
    typer.Option(
        metavar="ID", envvar="ICE_SESSION", help="The conversation to keep it in; by default, one named `terminal`."
    ),
]


def run_command(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    session: Session = None,
    as_json: Json = False,
) -> None:
    """Run a command with no shell, keep its whole output, and print a digest. Its exit status is passed on."""
    signals: list[int] = []
    run = cache(lambda: _run(command, signals))
    with interruptible("The command had not started."):
        is_kept = _keep(Path(command[0]).name, shlex.join(command), run, session, as_json)
    if signals and is_kept:
        terminal.note("Interrupted. All that the command printed is kept.", "yellow")
    raise typer.Exit(run()[1])


def record_command(
    tool: Annotated[str, typer.Option(metavar="NAME", help="The tool that gave this output.")],
    session: Session = None,
    exit_code: Annotated[int | None, typer.Option(help="Its exit status; any but 0 means that it failed.")] = None,
    as_json: Json = False,
) -> None:
    """Keep a tool's output, read from stdin, and print a digest."""
    with interruptible("The output was not kept."):
        is_kept = _keep(tool, "", cache(lambda: (_read(sys.stdin.buffer), exit_code)), session, as_json)
    if not is_kept:
        raise typer.Exit(1)


def _run(command: list[str], signals: list[int]) -> tuple[bytes, int]:
    """Statuses are a shell's: 127 for no such program, and 128 more than the number of a fatal signal.

    The signals that are passed on to the command are added to `signals`.
    """
    terminal.end_progress()
    try:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        return f"{command[0]}: {error.strerror}\n".encode(errors="replace"), 127 if error.errno == 2 else 126

    def pass_on(received: int, _: object) -> None:
        """The command ends, and its output so far is kept."""
        if process.returncode is None:
            signals.append(received)
            process.send_signal(received)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, pass_on)
    with LiveTail(shlex.join(command)) as tail, process:
        assert process.stdout
        output = _read(process.stdout, tail.add)
    if signal.SIGINT in signals:
        terminal.leave_ctrl_c()
    return output, process.returncode if process.returncode >= 0 else 128 - process.returncode


def _read(stream: IO[bytes], on_data: Callable[[bytes], None] = lambda _: None) -> bytes:
    """Past the limit, only the start and the end are kept."""
    head, tail, dropped = bytearray(), bytearray(), 0
    while more := cast(BufferedIOBase, stream).read1(_END_BYTES):
        on_data(more)
        room = OUTPUT_BYTES - len(head)
        head += more[:room]
        tail += more[room:]
        dropped += max(0, len(tail) - _END_BYTES)
        del tail[:-_END_BYTES]
    if dropped:
        head += f"\n[… {dropped:,} bytes past the limit are not kept]\n".encode()
    return bytes(head + tail)


def _keep(
    tool: str, arguments: str, outcome: Callable[[], tuple[bytes, int | None]], session: str | None, as_json: bool
) -> bool:
    """A fault in the vault must neither stop the work nor lose its output. `outcome` does the work only once."""
    try:
        with open_vault(create=True) as vault:
            handle = vault.start_call(tool, arguments, session=session).handle
            output, status = outcome()
            call = vault.finish_call(handle, output, exit_code=status)
    except IceError as error:
        terminal.out_bytes(outcome()[0])
        terminal.warn(f"The output could not be kept, so it is printed whole. {error}")
        return False
    terminal.out_json(call) if as_json else terminal.out(call.text)
    return True
