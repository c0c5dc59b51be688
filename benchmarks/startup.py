"""How long a call takes, as a ratio to a baseline that is timed by turns with it.

    python benchmarks/startup.py cold FOLDER    `ice context` on its own, against importing typer
    python benchmarks/startup.py warm FOLDER    `ice context` and a prompt hook while `ice mcp` runs, against `pass`
    python benchmarks/startup.py mcp            `ice mcp` until it has listed its tools, against importing its SDK
    python benchmarks/startup.py checks         the hook before a tool, cold and warm, against `pass`
    python benchmarks/startup.py all FOLDER

FOLDER is ingested and embedded first, which takes minutes. With `--vault PATH` that is kept for the next run.
`--conversations N` first adds that many made-up conversations.
"""

import argparse
import compileall
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from growth import importing, sentence, talk

import icecli
from icecli.hooks import worker_client

ICE = str(Path(sys.executable).with_name("ice"))
QUESTIONS = (
    "how is a password checked",
    "where are database connections closed after a request",
    "why does the cache key include the language",
    "validate an uploaded file's size",
    "what happens when a migration is applied twice",
)
Timed = Callable[[int], float]  # Given the round's number, it returns seconds.


def run(*command: str, stdin: str = "") -> tuple[float, bytes]:
    started = time.perf_counter()
    done = subprocess.run(command, input=stdin.encode(), capture_output=True, check=True)
    return time.perf_counter() - started, done.stdout


def python(code: str) -> Timed:
    return lambda _: run(sys.executable, "-c", code)[0]


def context(number: int, *options: str) -> tuple[float, bytes]:
    return run(ICE, "context", QUESTIONS[number % len(QUESTIONS)], *options)


def hook(name: str, session: str, **more: str) -> float:
    event = {"hook_event_name": name, "session_id": session, "cwd": os.getcwd(), **more}
    seconds, output = run(ICE, "hook", "claude-code", stdin=json.dumps(event))
    assert output.startswith(b"{") and b"systemMessage" not in output, output
    return seconds


def prompt_hook(number: int) -> float:
    """Each is in a new conversation, which has had its briefing and nothing else."""
    hook("SessionStart", session := os.urandom(6).hex())
    return hook("UserPromptSubmit", session, prompt=QUESTIONS[number % len(QUESTIONS)])


def after_tool(_: int) -> float:
    tool = {"tool_name": "Bash", "tool_input": {"command": "git status"}}
    event = {"hook_event_name": "PostToolUse", "session_id": "tools", "cwd": os.getcwd(), **tool}
    return run(ICE, "hook", "claude-code", stdin=json.dumps(event))[0]


def compare(name: str, work: Timed, baseline: str, rounds: int) -> None:
    base = python(baseline)
    pairs = [(work(number), base(number)) for number in range(rounds + 1)][1:]
    ours, theirs = (statistics.median(each) for each in zip(*pairs, strict=True))
    print(f"{name:<32}{ours * 1000:6.0f} ms {ours / theirs:5.2f}x `{baseline}` ({theirs * 1000:.0f} ms)")


def send(server: subprocess.Popen, **message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)


@contextmanager
def listed_mcp() -> Iterator[subprocess.Popen]:
    client = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "benchmark", "version": "1"}}
    with subprocess.Popen([ICE, "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        send(server, id=1, method="initialize", params=client)
        server.stdout.readline()
        send(server, method="notifications/initialized")
        send(server, id=2, method="tools/list")
        assert json.loads(server.stdout.readline())["result"]["tools"]
        yield server


def list_tools(_: int) -> float:
    started = time.perf_counter()
    with listed_mcp():
        return time.perf_counter() - started


def cold(rounds: int) -> None:
    compare("Cold context, depth fast", lambda n: context(n, "--depth", "fast")[0], "import typer", rounds)
    compare("Cold context", lambda n: context(n)[0], "import typer", rounds)


def wait_for_worker() -> None:
    deadline = time.monotonic() + 60
    while not list(Path(worker_client.address_folder()).glob("*.worker")):
        assert time.monotonic() < deadline, "No worker has started; see `ice status`."
        time.sleep(0.05)


def checks(scratch: str, rounds: int) -> None:
    """Time the hook in a project of its own, first with no checks and then with one of each kind."""

    def before_tool(tool: str, **given: str) -> Timed:
        event = {"hook_event_name": "PreToolUse", "cwd": os.getcwd(), "tool_name": tool, "tool_input": given}
        return lambda _: run(ICE, "hook", "claude-code", stdin=json.dumps(event))[0]

    def cold_and_warm(rows: dict[str, Timed]) -> None:
        for name, work in rows.items():
            compare(f"Cold, before {name}", work, "pass", rounds)
        with listed_mcp():
            wait_for_worker()
            for name, work in rows.items():
                compare(f"Warm, before {name}", work, "pass", rounds)

    del os.environ["ICE_VAULT"]
    run("git", "init", project := f"{scratch}/checked")
    os.chdir(project)
    command = before_tool("Bash", command="git add . && git commit -m 'Fix it' 2>&1 | tail")
    run(ICE, "remember", "--rule", "Be brief.")
    cold_and_warm({"a tool, no checks": command})
    denied = ("--deny-command", "git push -f", "--deny-path", "gen/**", "--deny-text", "TODO")
    run(ICE, "remember", "--rule", *denied, "--require", "pytest", "--before", "git commit", "Take care.")
    cold_and_warm({"a command": command, "an edit": before_tool("Write", file_path="a.py", content="x = 1")})


def warm(rounds: int) -> None:
    def answers() -> list[bytes]:
        return [context(number)[1] for number in range(len(QUESTIONS))]

    expected = answers()
    with listed_mcp():
        wait_for_worker()
        assert answers() == expected, "A warm call printed other bytes than a cold one."
        compare("Warm context", lambda n: context(n)[0], "pass", rounds)
        compare("Warm context, rules only", lambda n: context(n, "--depth", "pinned")[0], "pass", rounds)
        compare("Warm prompt hook", prompt_hook, "pass", rounds)
        compare("Warm hook after a tool", after_tool, "pass", rounds)
    if sys.platform == "linux":
        memory()


def memory() -> None:
    """Start three agents' servers, and call a tool of each. A page that processes share is counted once (PSS)."""

    def ticks() -> int:
        return sum(sum(map(int, (each / "stat").read_text().rpartition(")")[2].split()[11:13])) for each in processes)

    with ExitStack() as stack:
        servers = [stack.enter_context(listed_mcp()) for _ in range(3)]
        wait_for_worker()
        for server, question in zip(servers, QUESTIONS, strict=False):
            send(server, id=3, method="tools/call", params={"name": "context", "arguments": {"query": question}})
            assert "<ice-context" in server.stdout.readline()
        children = [path.read_text() for each in servers for path in Path(f"/proc/{each.pid}/task").glob("*/children")]
        processes = [Path(f"/proc/{pid}") for pid in (*(each.pid for each in servers), *" ".join(children).split())]
        before = ticks()
        time.sleep(10)
        used = (ticks() - before) / os.sysconf("SC_CLK_TCK")
        sizes = [int(re.search(r"Pss: +(\d+)", (each / "smaps_rollup").read_text())[1]) * 1024 for each in processes]
    each = " + ".join(f"{size / 1e6:.0f}" for size in sizes)
    print(f"Three servers and their workers: {each} = {sum(sizes) / 1e6:.0f} MB; idle, {used:.2f} s of CPU in 10 s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", choices=("cold", "warm", "mcp", "checks", "all"))
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--vault", type=Path, help="a vault to use and keep; the hook leaves its state there")
    parser.add_argument("--conversations", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=15)
    given = parser.parse_args()
    if given.rows not in ("mcp", "checks") and not given.folder:
        parser.error("these rows need a FOLDER")
    compileall.compile_dir(Path(icecli.__file__).parent, quiet=1)  # As an installer does.
    with tempfile.TemporaryDirectory() as scratch:
        vault = (given.vault or Path(scratch, "vault")).resolve()
        os.environ.update(ICE_HOME=f"{scratch}/home", ICE_VAULT=str(vault))
        if given.rows not in ("mcp", "checks"):
            os.chdir(given.folder)
            if given.conversations:
                with icecli.Vault.open(vault, create=True) as opened:
                    talks = [talk(*(sentence(4 * n + at) for at in range(4))) for n in range(given.conversations)]
                    importing(opened, talks)()
            run(ICE, "ingest", ".", "--embed", "all")
        if given.rows in ("cold", "all"):
            cold(given.rounds)
        if given.rows in ("warm", "all"):
            warm(given.rounds)
        if given.rows in ("mcp", "all"):
            compare("ice mcp, until tools are listed", list_tools, "import mcp.server", given.rounds)
        if given.rows in ("checks", "all"):
            checks(scratch, given.rounds)


if __name__ == "__main__":
    main()
