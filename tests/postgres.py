"""A real PostgreSQL with pgvector, on loopback, for as long as the tests run."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

HOW = """PostgreSQL with pgvector 0.8 or later is needed. Get both with
    micromamba create -y -p .venv/postgres -c conda-forge postgresql pgvector
or set POSTGRES_BIN to the folder that holds your own initdb."""


def programs():
    folders = [os.environ.get("POSTGRES_BIN"), Path(__file__).parent.parent / ".venv/postgres/bin"]
    found = next((Path(folder) for folder in folders if folder and Path(folder, "initdb").exists()), None)
    assert found, HOW
    return found


@contextmanager
def running_server(*settings):
    """Yields an administrator's URL, less the database's name."""
    folder, binaries = Path(tempfile.mkdtemp(prefix="ice-postgres-")), programs()
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # It refuses to run as root.
    if user:
        binaries = _readable_by_all(binaries, folder)
        shutil.chown(folder, "nobody")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def run(program, *arguments):
        done = subprocess.run(
            [binaries / program, "-D", folder / "data", *arguments], cwd=folder, capture_output=True, **user
        )
        assert done.returncode == 0, done.stderr.decode()

    options = " ".join(
        f"-c {each}"
        for each in (f"port={port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", *settings)
    )
    try:
        run("initdb", "-U", "admin", "-A", "trust", "-E", "UTF8", "--no-sync")
        run("pg_ctl", "-w", "-l", folder / "log", "-o", options, "start")
        yield f"postgresql://admin@127.0.0.1:{port}"
    finally:
        if (folder / "data/postmaster.pid").exists():
            run("pg_ctl", "-m", "immediate", "stop")
        shutil.rmtree(folder)


def _readable_by_all(binaries, folder):
    if all(path.stat().st_mode & 1 for path in binaries.resolve().parents):
        return binaries
    return shutil.copytree(binaries.parent, folder / "programs", symlinks=True) / binaries.name
