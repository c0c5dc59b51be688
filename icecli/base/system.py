"""What differs between Linux, macOS and Windows: processes, command lines and files.

Every hook imports this module, so it imports what it needs on use.
"""

import os
import stat
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path
    from subprocess import Popen
    from typing import Any

IS_WINDOWS = sys.platform == "win32"  # For logic that can be tested anywhere. Type checkers need `sys.platform`.

_NEW_GROUP_WITHOUT_WINDOW = 0x200 | 0x8000000  # CREATE_NEW_PROCESS_GROUP and CREATE_NO_WINDOW
_F_BARRIERFSYNC = 85  # macOS's sys/fcntl.h
_REPLACE_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)


def detached() -> "dict[str, Any]":
    """Return the `Popen` options that keep a child out of reach of the terminal's Ctrl-C and Ctrl-Z."""
    return {"creationflags": _NEW_GROUP_WITHOUT_WINDOW} if IS_WINDOWS else {"start_new_session": True}


def orphaned(command: list[str]) -> list[str]:
    """Return a command that starts this one as nobody's child, so that it outlives a kill of our descendants."""
    return command if IS_WINDOWS else ["/bin/sh", "-c", '"$@" &', "sh", *command]


def kill_tree(process: "Popen[bytes]") -> None:
    """Kill a process that was started `detached`, and its children."""
    import signal
    import subprocess
    from contextlib import suppress

    if sys.platform == "win32":
        taskkill = os.path.expandvars(r"%SystemRoot%\System32\taskkill.exe")
        subprocess.run([taskkill, "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses to signal a group that has ended.
            os.killpg(process.pid, signal.SIGKILL)


def runnable(command: "Sequence[str]") -> list[str]:
    """Return the command as `Popen` needs it. On Windows it would not find a script such as npm.cmd by itself."""
    if not IS_WINDOWS:
        return list(command)
    name, *arguments = command
    # Unlike `shutil.which`, this leaves out the current folder, where a project could keep a program of that name.
    folders = [""] if os.path.dirname(name) else filter(os.path.isabs, os.get_exec_path())
    paths = (os.path.join(folder, name + suffix) for folder in folders for suffix in (".exe", ".cmd", ".bat"))
    program = next(filter(os.path.isfile, paths), name)
    if program.lower().endswith((".cmd", ".bat")) and set("".join(arguments)) & set("%&|<>^\r\n"):
        raise OSError(22, "cmd.exe would run part of an argument, since it has a line break or one of %&|<>^", program)
    return [program, *arguments]


def split_command(line: str) -> list[str]:
    """Split a command line into words. On Windows, a backslash belongs to a path and escapes nothing."""
    import shlex

    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", "" if IS_WINDOWS else "\\"
    return list(lexer)


def quote(*words: str) -> str:
    """Join words as they are typed in the system's shell, which on Windows is PowerShell."""
    import re
    import shlex

    if not IS_WINDOWS:
        return shlex.join(words)
    # PowerShell takes typographic quotes for plain ones.
    return " ".join(
        word if re.fullmatch(r"[\w:\\/.-]+", word) else "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"
        for word in words
    )


def never_failing(command: "Sequence[str]") -> str:
    """Return a line for the system's shell that runs the command and exits with 0, even if the program is gone."""
    return f"& {quote(*command)}; exit 0" if IS_WINDOWS else f"{quote(*command)} || true"


def in_shell(line: str) -> list[str]:
    """Return the command that runs a line in the system's shell, as agents run their hooks."""
    return ["powershell", "-NoProfile", "-Command", line] if IS_WINDOWS else ["/bin/sh", "-c", line]


def shortest_path(path: "Path") -> str:
    """Return the path from the current folder, or the whole path if that is shorter."""
    try:
        return min(os.path.relpath(path), str(path), key=len)
    except ValueError:  # It is on another drive.
        return str(path)


def with_slashes(path: str) -> str:
    return path.replace("\\", "/") if IS_WINDOWS else path


def flush_to_disk(descriptor: int) -> None:
    """Make sure that a file's bytes reach the disk before any later write does."""
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There, `fsync` leaves the drive free to reorder writes.
        import fcntl
        from contextlib import suppress

        with suppress(OSError):  # Network drives do not support it.
            fcntl.fcntl(descriptor, _F_BARRIERFSYNC)


def replace_file(source: "Path", target: "Path") -> None:
    """Rename a file over another. Windows refuses while a reader has the target open, so wait for that."""
    for pause in _REPLACE_PAUSES if IS_WINDOWS else ():
        try:
            return os.replace(source, target)
        except PermissionError:
            time.sleep(pause)
    return os.replace(source, target)


def wait_for_stdin(seconds: float) -> bool:
    """Return whether stdin can be read within the time. Windows cannot wait on a pipe, so there it always can."""
    from select import select

    return IS_WINDOWS or bool(select([0], [], [], seconds)[0])


def process_namespace() -> int:
    """Identify the set of processes that this one can see. In a container, the same id names another process."""
    return os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0


def runtime_folder(name: str) -> str:
    """Return a folder for this user's running processes. No variable moves it, since agents pass few of them on."""
    if sys.platform == "win32":
        return os.path.expanduser(rf"~\AppData\Local\ice-{name}")
    return f"/tmp/ice-{os.geteuid()}-{name}"


def is_private(folder: str) -> bool:
    """Return whether only this user can open a `runtime_folder`. On Windows, the user's profile sees to that."""
    status = os.lstat(folder)
    if sys.platform == "win32":
        return stat.S_ISDIR(status.st_mode)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077
