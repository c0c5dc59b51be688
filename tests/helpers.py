import io
import json
import logging
import os
import signal
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import httpx2
import pytest

from icecli.agents import AGENTS
from icecli.agents.agent import Step
from icecli.cli.main import main
from icecli.context.build import CHAT_TURN, build_context
from icecli.context.request import Request
from icecli.context.seen import Seen
from icecli.hooks import capture
from icecli.sdk.operations import run_changing

ROOT = Path(__file__).parent.parent
ICE = [sys.executable, "-m", "icecli"]
SMALL_MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
PATIENCE = 180  # Seconds. It only ends a test that would hang, and measures nothing.
# Built from parts, so that no scanner takes this file for a leak.
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0" * 2


def ice(*arguments, cwd=None, stdin=None, env=None, status=0):
    """Run the command, and check its exit status and that it shows no traceback.

    It runs in this process, where the imports and the models are loaded already, unless it cannot.
    """
    arguments, env = list(map(str, arguments)), env or {}
    if _needs_a_process(arguments, env):
        return ice_process(*arguments, cwd=cwd, stdin=stdin, env=env, status=status)
    with chdir(cwd or "."), patch.dict(os.environ, env):
        return _checked(_call_main(arguments, stdin or ""), status)


def ice_process(*arguments, cwd=None, stdin=None, env=None, status=0):
    """As `ice`, in a new process: for tests of start-up, and of locks between processes."""
    done = subprocess.run(
        [*ICE, *map(str, arguments)],
        cwd=cwd,
        input=stdin or "",
        env=os.environ | (env or {}),
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE,
    )
    return _checked(done, status)


def _needs_a_process(arguments, env):
    return (
        "hook" in arguments  # It abandons its threads by exiting.
        or "mcp" in arguments  # It takes over the file descriptors.
        or any(name.startswith(("HF_", "LC_", "LANG", "PYTHON", "TZ")) for name in env)  # These are read only once.
        or threading.current_thread() is not threading.main_thread()  # Threads share the streams and the folder.
    )


def _call_main(arguments, stdin):
    """The real entry point, with all that it changes in a process put back afterwards."""
    given = io.TextIOWrapper(io.BytesIO(stdin.encode()), encoding="utf-8")
    out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
    with ExitStack() as undo:
        for number in (signal.SIGINT, signal.SIGTERM):
            undo.callback(signal.signal, number, signal.getsignal(number))
        undo.enter_context(patch.multiple(sys, argv=["ice", *arguments], stdin=given, stdout=out, stderr=err))
        undo.enter_context(patch.object(os, "_exit", sys.exit))
        undo.enter_context(patch.object(logging.root, "handlers", []))  # pytest's would keep warnings off stderr.
        with pytest.raises(SystemExit) as ended:
            main()
    printed = (io.TextIOWrapper(io.BytesIO(each.buffer.getvalue()), encoding="utf-8").read() for each in (out, err))
    return subprocess.CompletedProcess([*ICE, *arguments], ended.value.code or 0, *printed)


def _checked(done, status):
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


def has_vault(project):
    """Whether one was made in the project, or for any project under ICE_HOME."""
    return (project / ".icevault").exists() or any(Path(os.environ["ICE_HOME"]).glob("vaults/[!.]*"))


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


def eventually(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@contextmanager
def serving(*arguments):
    """`ice serve` in a thread of this process, on a real port. Yields its URL."""
    import uvicorn

    servers, log = [], io.StringIO()

    class Server(uvicorn.Server):
        def run(self, sockets):
            servers.append(self)
            super().run(sockets)

    with redirect_stderr(log), patch.object(logging.root, "handlers", []), ThreadPoolExecutor(1) as pool:
        argv = ["ice", "serve", "--port", "0", *map(str, arguments)]
        with patch.object(uvicorn, "Server", Server), patch.object(sys, "argv", argv), patch.dict(os.environ):
            ended = pool.submit(main)
            eventually(lambda: servers or ended.done())
        assert servers, (ended.exception(), log.getvalue())
        try:
            yield next(line for line in log.getvalue().splitlines() if "Serving" in line).split()[-1]
        finally:
            servers[0].should_exit = True
    assert isinstance(ended.exception(), SystemExit) and "Traceback" not in log.getvalue(), log.getvalue()


@contextmanager
def serving_process(*arguments):
    """As `serving`, in a new process, which shares nothing with an earlier server."""
    with subprocess.Popen(
        [*ICE, "serve", "--port", "0", *map(str, arguments)], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            yield next(line for line in server.stderr if "Serving" in line).split()[-1]
        finally:
            server.terminate()
        assert "Traceback" not in server.stderr.read()


@contextmanager
def mcp_session(command):
    """Yields a function that sends one request and returns its result."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def send(**message):
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
            server.stdin.flush()

        def ask(method, **params):
            send(id=method, method=method, params=params)
            return next(each for each in map(json.loads, server.stdout) if each.get("id") == method)["result"]

        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "test", "version": "1"})
        send(method="notifications/initialized")
        yield ask


def ask(url, messages, path="chat/completions", **headers):
    messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    named = {f"x-{name.replace('_', '-')}": value for name, value in headers.items()}
    return post(f"{url}/v1/{path}", json={"model": "big", "messages": messages}, headers=named)


def post(url, **options):
    """The servers speak plain HTTP, so the certificates that a new client would load are left out."""
    return httpx2.post(url, timeout=PATIENCE, verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), **options)


def hear(vault, role, text, session="s", agent="cursor"):
    """Has a hook hear one turn, from an agent with no transcript."""
    event = AGENTS[agent].read_event({"session_id": session, "prompt": text, "last_assistant_message": text})
    capture.hear(vault._store, replace(event, step=Step.PROMPT if role == "user" else Step.STOP))


def record_heard(vault, session="s", agent="cursor"):
    """Does what the background job does with the turns that hooks heard."""
    run_changing(vault._store, capture.record, vault._store, session, agent, None)


def recalled(vault, query, known=(), policy=CHAT_TURN):
    """The items that a chat or a hook is given for `query`, when its window holds the ids `known`."""
    return list(build_context(vault._store, Request(query, 8000, policy, seen=Seen(known))).items)
