"""File primitives: atomic writes, change stamps, and where things live."""

import os
import stat
import time
from pathlib import Path

from icecli.base.system import flush_to_disk, replace_file

TEMPORARY_SUFFIX = ".ice-tmp"
_CLOCK_TICK_NS = 20_000_000


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Write a file so that a reader has all the old bytes or all the new. `durable` holds that through a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(6).hex()}{TEMPORARY_SUFFIX}")
    try:
        with temporary.open("xb") as file:
            file.write(data)
            if durable:
                file.flush()
                flush_to_disk(file.fileno())
        if path.exists():
            temporary.chmod(stat.S_IMODE(path.stat().st_mode))
        replace_file(temporary, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if temporary.exists():
            temporary.unlink()


def stamp(status: os.stat_result) -> int:
    """Return a number that changes when the file does, or 0 if the file must be read again next time.

    A file written just now could be written again within the same tick of the clock.
    """
    now = time.time_ns()  # Both times are compared with it, since on Windows `st_ctime` is the time of creation.
    if 0 <= now - status.st_ctime_ns < _CLOCK_TICK_NS or 0 <= now - status.st_mtime_ns < _CLOCK_TICK_NS:
        return 0
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns)) or 1


def ice_home() -> Path:
    """Return the folder for user settings, converted models and vaults."""
    if chosen := os.environ.get("ICE_HOME"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_data_path

    return user_data_path("ice", appauthor=False)


def template(name: str) -> str:
    package = Path(__file__).parent.parent
    shipped = package / "templates" / name
    in_checkout = package.parent / "templates" / name
    return (shipped if shipped.exists() else in_checkout).read_text("utf-8")
