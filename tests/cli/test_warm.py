"""The warm path, with real workers and real callers."""

import json
import marshal
import os
import pty
import shutil
import signal
import socket
import stat
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from filelock import FileLock, Timeout
from helpers import ICE, PATIENCE, ROOT, eventually, ice, import_talk, write
from terminal import in_terminal

from icecli import Vault
from icecli.conversations.hook_state import hook_state as stored_hook_state
from icecli.hooks import worker_client
from icecli.hooks.worker_keeper import Keeper
from icecli.index.ledger import session_id
from icecli.learning.announcements import announce_later
from icecli.workspace.files import WATCHER_LOCK

RULE = "Never deploy on Fridays."
# A caller that outwaits any slow machine.
PATIENT = f"from icecli.hooks import worker_client as c; c._GREETING_SECONDS = c._EVENT_SECONDS = {PATIENCE}"
TRUSTING = f"{PATIENT}; c._SILENT_SECONDS = {PATIENCE}"
# One that fails unless a worker answers, since it cannot import what the work takes.
WARM_ONLY = f"{TRUSTING}; import sys; sys.modules.update(dict.fromkeys(['icecli.sdk', 'typer', 'socket']))"


def caller(setup, *arguments):
    return [sys.executable, "-c", f"{setup}\nfrom icecli.cli.main import main; main()", *arguments]


def call(setup, *arguments, stdin=b"", cwd=None, **env):
    command = caller(setup, *arguments)
    done = subprocess.run(command, input=stdin, cwd=cwd, env=os.environ | env, capture_output=True, timeout=PATIENCE)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def warm(*arguments, **options):
    status, out, err = call(WARM_ONLY, *arguments, **options)
    assert "Traceback" not in err, err
    return status, out, err


def cold(*arguments, **options):
    return call("", *arguments, ICE_WARM="off", **options)


def addresses():
    return sorted(Path(worker_client.address_folder()).glob("*.worker"))


def worker_pid():
    """Waits for a worker that greets."""

    def greeting():
        with suppress(OSError, IndexError):
            path = str(addresses()[0])
            port, pid, caller_key, _ = worker_client.read_address(path)
            with socket.create_connection((worker_client.HOST, port)) as connection:
                channel = worker_client.Channel(connection)
                channel.receive_bytes(), channel.send_bytes(caller_key), channel.receive_bytes()
                return pid
        return None

    return eventually(greeting)


def event(name, session="s", **more):
    return json.dumps({"hook_event_name": name, "session_id": session, "cwd": os.getcwd(), **more}).encode()


def hook_state(vault):
    return vars(stored_hook_state(vault._store.ledger, session_id("s")))


def is_locked(path):
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True


@pytest.fixture
def stocked(vault, project):
    write(project, {"web/a.py": "def zebra():\n    return 1\n"})
    vault.ingest(project)
    vault.remember(RULE, rule=True)
    return vault


@pytest.fixture
def worker():
    with Keeper("icecli.cli.app"):
        yield worker_pid()
    assert not Path(worker_client.address_folder()).exists()


@contextmanager
def failing_worker(fault):
    """A real worker, with `fault` patched in. Nothing starts it again."""
    path = f"{worker_client.address_folder()}/failing.worker"
    code = f"""
import os, signal
from icecli.hooks import worker
from icecli.conversations.hook_state import changing_hook_state
from icecli.hooks import capture, runner
from icecli import Vault
def after(owner, name, number):
    real = getattr(owner, name)
    setattr(owner, name, lambda *a, **k: (real(*a, **k), os.kill(os.getpid(), number))[0])
{fault}
worker._main({path!r}, "icecli.cli.app")
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        try:
            worker_pid()
            yield process
        finally:
            process.kill()
            worker_client.remove_address(path)


def test_a_warm_call_prints_what_a_cold_one_does(stocked, project, tmp_path, worker):
    import_talk(stocked, "Where does the zebra sleep?", "In the barn.", time="2026-03-01T23:30:00Z")
    far = tmp_path.joinpath(*["a long name " * 5] * 4)
    with Vault.open(far, create=True) as other:
        other.remember("Answer in Welsh.", rule=True)
    cases = [
        (("context", "zebra"), {"TZ": "UTC0", "cwd": project / "web"}, "2026-03-01"),
        (("context", "zebra", "--format", "json"), {"TZ": "JST-9"}, "2026-03-02"),
        (("context", "-"), {"stdin": "zebra 雪".encode("utf-16")}, "def zebra"),
        (("context", "--vault", str(far)), {}, "Welsh"),
        (("context", "zebra", "--budget=3"), {}, "the budget is 3"),
        (("context", "zebra", "--budget", "2k", "--explain"), {}, "of 2,000"),
        (("context", "zebra", "-", "why"), {"stdin": b"unread"}, "zebra - why"),
        (("context", "--depth", "bottomless"), {}, "bottomless"),
        (("context", "zebra"), {"cwd": tmp_path}, "no vault"),
        (("context", "zebra"), {"HF_HUB_CACHE": str(tmp_path / "none")}, "def zebra"),
    ]
    for arguments, options, expected in cases:
        answer = warm(*arguments, **options)
        assert answer == cold(*arguments, **options) and expected in answer[1] + answer[2]
    assert worker_pid() == worker


def test_a_terminal_gets_the_same_colours_and_bar(stocked, worker):
    def shown(setup, **env):
        ours, theirs = pty.openpty()
        command, data = caller(setup, "context", "zebra"), b""
        with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm", **env}):
            os.close(theirs)
            with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
                while chunk := terminal.read(4096):
                    data += chunk
        return data.decode()

    coloured, plain = shown(WARM_ONLY, NO_COLOR=""), shown(WARM_ONLY, NO_COLOR="1")
    assert "█" in plain and plain != coloured
    assert (coloured, plain) == (shown("", ICE_WARM="off", NO_COLOR=""), shown("", ICE_WARM="off", NO_COLOR="1"))


def test_the_caller_pages_a_long_answer(stocked, worker):
    screen = in_terminal("context", "zebra", height=3, env={"PAGER": "sed s/^/paged:/"}, setup=WARM_ONLY)
    assert screen.lines[:-2] == [f"paged:{line}" for line in cold("context", "zebra")[1].splitlines()]
    assert "█" in screen.lines[-2]


def test_it_sees_what_has_just_changed(stocked, project, worker):
    def context():
        return warm("context", "zebra")[1]

    assert "return 1" in context()
    write(project, {"web/a.py": "def zebra():\n    return 2\n"})
    write(stocked.path, {"NOTES.md": "- The zebra is called Quagmire.\n"})
    assert "return 2" in (text := context()) and "Quagmire" in text
    ice("forget", "--purge", "--yes", "--match", "Quagmire")
    assert "Quagmire" not in context()
    stocked.close()
    shutil.rmtree(stocked.path / "cache")
    assert "rebuilt" in warm("context", "zebra")[2] and "return 2" in context()
    write(stocked.path, {"config.yaml": "format: 1\nbudget: 3\n"})
    assert warm("context", "zebra")[0] == 1
    shutil.rmtree(stocked.path)
    ice("remember", "--rule", "Feed the zebra.")
    assert "Feed the zebra." in (text := context()) and RULE not in text


def test_hooks_tell_the_rules_once(stocked, worker):
    stocked.remember("The zebra is in the barn.")
    first = warm("hook", "claude-code", stdin=event("UserPromptSubmit", prompt="Where is zebra?"))
    assert RULE in first[1] and "in the barn" in first[1]
    assert first == cold("hook", "claude-code", stdin=event("UserPromptSubmit", "other", prompt="Where is zebra?"))
    assert RULE not in warm("hook", "claude-code", stdin=event("UserPromptSubmit", prompt="Go on."))[1]
    assert [said["content"] for said in hook_state(stocked)["said"]] == ["Where is zebra?", "Go on."]
    assert call(TRUSTING, "hook", "claude-code", stdin=b"no object}") == (0, "", "")
    assert "no JSON object" in ice("status").stdout


def test_an_event_that_comes_in_pieces_is_not_lost(stocked, worker):
    sent = event("UserPromptSubmit", prompt="Is {zebra} a set?")
    read_in_pieces = f"{TRUSTING}; import os; read = os.read; os.read = lambda file, _: read(file, 1)"
    assert RULE in call(read_in_pieces, "hook", "claude-code", stdin=sent)[1]


@pytest.mark.parametrize(
    "fault",
    [
        "after(capture, 'hear', signal.SIGKILL)",
        "from icecli.hooks import window; window.mark_delivered = lambda *_: os.kill(os.getpid(), signal.SIGKILL)",
    ],
    ids=["before its output", "after its output"],
)
def test_a_worker_is_killed_in_a_hook(stocked, fault):
    with failing_worker(fault) as process:
        status, out, _ = call(TRUSTING, "hook", "claude-code", stdin=event("UserPromptSubmit", prompt="Zebra?"))
        assert process.wait(PATIENCE) == -signal.SIGKILL
    assert status == 0 and RULE in json.loads(out)["hookSpecificOutput"]["additionalContext"]
    state = hook_state(stocked)
    assert len(state["said"]) == len(state["prompts"]) == 1 and RULE in str(state["told"])


def test_a_worker_is_killed_in_a_context_that_has_read_stdin_and_given_notices(stocked):
    with (stocked.path / "CONSTRAINTS.md").open("a") as file:
        file.write("<<<<<<< ours\n- Use tabs.\n=======\n- Use spaces.\n>>>>>>> theirs\n")

    def announced(setup, **env):
        announce_later(stocked._store.folder, [each for each in stocked.memories() if each.kind == "rule"])
        return call(setup, "context", "-", stdin=b"zebra", **env)

    with failing_worker("after(Vault, 'context', signal.SIGKILL)") as process:
        answer = announced(TRUSTING)
        assert process.wait(PATIENCE) == -signal.SIGKILL
    assert answer == announced("", ICE_WARM="off")
    assert "def zebra" in answer[1] and "Pinned" in answer[2] and "merge conflict" in answer[2]


def test_a_worker_that_stops_with_a_lock_in_hand_is_ended(stocked):
    fault = """
def stop(store, _):
    with store.folder.lock(), changing_hook_state(store, "0123456789"):
        os.kill(os.getpid(), signal.SIGSTOP)
capture.hear = stop
"""
    with failing_worker(fault) as process:
        assert RULE in call(PATIENT, "hook", "claude-code", stdin=event("UserPromptSubmit", prompt="Zebra?"))[1]
        assert process.wait(PATIENCE) == -signal.SIGKILL
    assert not is_locked(stocked.path / "local/lock")


def test_a_stopped_worker_is_passed_over_and_does_nothing_when_it_wakes(stocked, worker):
    os.kill(worker, signal.SIGSTOP)
    assert RULE in call("", "hook", "claude-code", stdin=event("UserPromptSubmit", prompt="Zebra?"))[1]
    before = hook_state(stocked)
    os.kill(worker, signal.SIGCONT)
    assert worker_pid() == worker and hook_state(stocked) == before and len(before["said"]) == 1


def test_a_killed_worker_is_replaced(stocked, worker):
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: worker_pid() != worker)
    assert RULE in warm("context")[1]


def test_two_servers_share_a_worker_and_leave_no_address_behind(stocked):
    folder = Path(worker_client.address_folder())
    folder.mkdir(0o700)
    with socket.create_server((worker_client.HOST, 0)) as stale:
        (folder / "0.worker").write_bytes(marshal.dumps((stale.getsockname()[1], 0, b"", b"")))
    expected = call("", "context", "zebra")
    assert RULE in expected[1]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as servers:
        mcp = servers.enter_context(subprocess.Popen([*ICE, "mcp"], **pipes))
        servers.callback(mcp.kill)
        eventually(lambda: addresses() and not (folder / "0.worker").exists())
        first = worker_pid()
        watch = servers.enter_context(subprocess.Popen([*ICE, "watch"], **pipes))
        servers.callback(watch.terminate)
        eventually(lambda: is_locked(stocked.path / WATCHER_LOCK))
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert warm("context", "zebra") == expected and len(addresses()) == 1
        mcp.terminate()
        assert mcp.wait(PATIENCE) == -signal.SIGTERM and mcp.stdout.read() == b""
        assert worker_pid() != first and warm("context", "zebra") == expected
    assert watch.returncode == 0 and not folder.exists()


def test_the_worker_runs_an_mcp_servers_tools(stocked, worker):
    program = f"""{TRUSTING}
import sys; sys.modules["icecli.sdk"] = None
from icecli.hooks import mcp_server as server
server._PATIENCE_SECONDS = {PATIENCE}
print(server._tool("codex", "search")(query="zebra"))
server._tool("codex", "why")(id="zzzz")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert "def zebra" in done.stdout and "ToolError" in done.stderr and "zzzz" in done.stderr.splitlines()[-1]


def test_a_worker_ends_with_a_server_that_is_killed(stocked):
    with subprocess.Popen([*ICE, "watch"]) as watch:
        try:
            worker_pid()
        finally:
            watch.kill()
    eventually(lambda: not Path(worker_client.address_folder()).exists())


def test_other_code_is_not_asked_and_edited_code_is_loaded_anew(stocked, tmp_path, monkeypatch):
    copy = tmp_path / "copy"
    shutil.copytree(ROOT / "icecli", copy / "icecli")
    shutil.copytree(ROOT / "templates", copy / "templates")
    monkeypatch.syspath_prepend(copy)
    with Keeper("icecli.cli.app"):
        before = worker_pid()
        assert "ModuleNotFoundError" in call(WARM_ONLY, "context")[2] and RULE in call(TRUSTING, "context")[1]
        assert RULE in warm("context", PYTHONPATH=str(copy))[1]
        with (copy / "icecli/cli/terminal.py").open("a") as file:
            file.write("\nprintable = str.upper\n")
        assert RULE.upper() in call(TRUSTING, "context", PYTHONPATH=str(copy))[1]
        assert worker_pid() != before and RULE.upper() in warm("context", PYTHONPATH=str(copy))[1]


def test_a_folder_that_others_can_open_is_not_trusted(stocked, worker):
    os.chmod(worker_client.address_folder(), 0o755)
    try:
        assert "ModuleNotFoundError" in call(WARM_ONLY, "context")[2]
    finally:
        os.chmod(worker_client.address_folder(), 0o700)


@pytest.mark.parametrize("key", [2, 3], ids=["the caller's", "the worker's"])
def test_both_ends_must_have_their_key(stocked, worker, key):
    (path,) = addresses()
    address = list(worker_client.read_address(str(path)))
    assert RULE in warm("context")[1]
    address[key] = bytes(worker_client.KEY_BYTES)
    path.write_bytes(marshal.dumps(tuple(address)))
    assert "ModuleNotFoundError" in call(WARM_ONLY, "context")[2] and RULE in call(TRUSTING, "context")[1]


def test_a_warm_request_holds_both_its_words_and_stdin(stocked, worker):
    status, out, _ = warm("context", "review this", "-", stdin=b"PATCH zebra\n")
    assert status == 0 and "def zebra" in out and out.endswith("review this\n\nPATCH zebra\n")
