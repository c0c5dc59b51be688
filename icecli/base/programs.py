"""Runs another program to its end, with text on its stdin and no shell."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from icecli.base.settings import NO_HOOKS
from icecli.base.system import detached, kill_tree, runnable

Finished = subprocess.CompletedProcess[str]


def run_program(
    command: Sequence[str],
    stdin: str,
    seconds: float,
    folder: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> Finished:
    """Run a program, raising `TimeoutExpired` or `OSError`. If it is interrupted, kill its children too."""
    import tempfile

    # Files, since a child that it leaves running would hold a pipe open.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(stdin.encode("utf-8", "replace"))
        given.seek(0)
        environment = {**os.environ, NO_HOOKS: "1", **(variables or {})}
        process = subprocess.Popen(
            runnable(command), stdin=given, stdout=out, stderr=err, cwd=folder, env=environment, **detached()
        )
        try:
            status = process.wait(seconds)
        except BaseException:
            kill_tree(process)
            process.wait()
            raise
        out.seek(0)
        err.seek(0)
        return Finished(
            command, status, out.read().decode("utf-8-sig", "replace"), err.read().decode("utf-8", "replace")
        )
