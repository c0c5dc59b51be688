import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2

ROOT = Path(__file__).parent.parent
ICE = [sys.executable, "-m", "icecli"]
SMALL_MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
# Built from parts, so that no scanner takes this file for a leak.
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0" * 2


def ice(*arguments, cwd=None, stdin=None, env=None, status=0):
    """Run the real command, and check its exit status and that it shows no traceback."""
    done = subprocess.run(
        [*ICE, *map(str, arguments)],
        cwd=cwd,
        input=stdin or "",
        env=os.environ | (env or {}),
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    command = ["git", *identity, "-C", str(folder), *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, errors="replace").stdout


def write(root, files):
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def commits(vault):
    return git(vault.path, "log", "--format=%s").splitlines()


def every_byte(root):
    """All the files of a vault, and all its git objects unpacked."""
    files = b"".join(path.read_bytes() for path in Path(root).rglob("*") if path.is_file())
    return files + git(root, "cat-file", "--batch-all-objects", "--batch").encode()


def texts(found):
    return [each.text for each in found]


def paths(hits):
    return list(dict.fromkeys(hit.path for hit in hits))


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def talk(*said, time=None):
    """Plain messages, the user and the assistant by turns."""
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text, "timestamp": time} for n, text in enumerate(said)]


def import_talk(vault, *said, time=None, session=None):
    path = Path(tempfile.mkdtemp(dir=Path.home()), "chat.jsonl")
    path.write_text(jsonl(talk(*said, time=time)))
    return vault.import_transcripts(path, session=session)


def ledger(vault):
    """Each conversation's raw turns, oldest conversation first."""
    return [vault._store.ledger.turns(session.id) for session in reversed(vault.sessions())]


def filler(number):
    """Ordinary talk, different each time."""
    things = ("garden", "recipe", "bicycle", "novel", "concert", "holiday", "painting", "chess game", "river walk")
    moods = ("slow", "lovely", "odd", "tiring", "cheap", "loud", "quiet")
    thing, mood = things[number % len(things)], moods[number % len(moods)]
    return f"Story {number}: I thought about the {thing} again and found it {mood}. " * 6


def eventually(condition, seconds=90):
    """The limit only ends a test that would hang; it measures nothing."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@contextmanager
def serving(*arguments):
    with subprocess.Popen(
        [*ICE, "serve", "--port", "0", *map(str, arguments)], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            yield next(line for line in server.stderr if "Serving" in line).split()[-1]
        finally:
            server.terminate()
        assert "Traceback" not in server.stderr.read()


def ask(url, messages, path="chat/completions", **headers):
    messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    named = {f"x-{name.replace('_', '-')}": value for name, value in headers.items()}
    return httpx2.post(f"{url}/v1/{path}", json={"model": "big", "messages": messages}, headers=named, timeout=120)
