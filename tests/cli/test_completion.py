"""What Tab offers, and what real shells make of it."""

import os
import shutil
import sys
from pathlib import Path

import pexpect
import pytest
from helpers import PATIENCE, ROOT, ice, import_talk, write

from icecli import Vault
from icecli.learning.announcements import announce_later

HOW = "Get it with: micromamba create -y -p .venv/shells -c conda-forge zsh fish powershell actionlint"
AWKWARD = "Run $(touch a) `touch b` (touch c) \\$(touch d) [/b] * %s \\n x:y 'z"
SHELLS = {
    "bash": (["--norc"], 'eval "$(ice completion bash)"'),
    "zsh": (["-f"], 'bindkey -e; autoload -U compinit; compinit -u -D; eval "$(ice completion zsh)"'),
    "fish": (["--no-config"], "set fish_autosuggestion_enabled 0; ice completion fish | source"),
}


def offered(line):
    """The words with their descriptions, as fish is sent them."""
    env = {"_ICE_COMPLETE": "complete_fish", "_TYPER_COMPLETE_FISH_ACTION": "get-args", "_TYPER_COMPLETE_ARGS": line}
    done = ice(env=env)
    assert not done.stderr
    return dict(each.partition("\t")[::2] for each in done.stdout.splitlines() if each)


def files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ice re", ["remember", "review", "record"]),
        ("ice db copy", ["copy-in", "copy-out"]),
        ("ice search --kind co", ["code", "commit"]),
        ("ice list --kind=in", ["inbox", "instruction"]),
        ("ice review --kind in", []),
        ("ice connect c", ["claude-code", "codex", "cursor"]),
        ("ice hook g", ["gemini"]),
        ("ice model use n", ["none"]),
        ("ice edit r", ["rules"]),
        ("ice ingest ", []),
    ],
)
def test_what_is_offered(vault, line, expected):
    assert list(offered(line)) == expected


def test_ids_come_with_what_they_stand_for(vault, tmp_path):
    fact = vault.remember("Two\nlines \x1b[2J\tand a tab.")
    waiting = vault.remember("Sign every tag.", rule=True, by="codex")
    import_talk(vault, "Why does it stop?", "It gives up.")
    conversation = vault.sessions()[0].id
    memories = {fact.id: "fact: Two lines 2J and a tab.", waiting.id: "inbox: Sign every tag."}
    assert offered("ice why ") == offered("ice remember --replaces ") == memories
    assert offered(f"ice forget {fact.id[:6]}").keys() == {fact.id}
    assert offered("ice review --accept ") == {waiting.id: "Sign every tag."}
    assert offered("ice compact --session ") == {conversation: "Why does it stop"}
    assert offered("ice show ").keys() == {*memories, conversation}
    assert list(offered("ice undo ")) == [each.id for each in vault.log() if each.name == "remember"]
    with Vault.open_global(create=True) as everywhere, Vault.open(tmp_path / "far away", create=True) as far:
        assert offered("ice forget --global ") == {}
        ids = everywhere.remember("Be brief.").id, far.remember("Be far.").id
    assert (*offered("ice forget --global "), *offered(f"ice --vault '{tmp_path}/far away' why ")) == ids


def test_nothing_is_made_built_or_used_up(vault, project, tmp_path):
    announce_later(vault._store.folder, [vault.remember("Never shout.", rule=True)])
    import_talk(vault, "Hello.", "Hi.")
    vault.close()
    shutil.rmtree(vault.path / "cache")
    before = files(tmp_path)
    for line in ("forget ", "show ", "undo ", "chat --session ", "chat --model "):
        assert offered(f"ice {line}")
    assert offered("ice --vault new forget ") == offered("ice forget --global ") == {}
    assert files(tmp_path) == before and not (project / "new").exists()
    assert "Pinned from a conversation" in ice("list").stderr


def test_a_fault_is_left_for_the_command_to_report(vault, monkeypatch):
    write(vault.path, {"config.yaml": "budget: [\n"})
    monkeypatch.setenv("ICE_MODEL", "gpt")
    assert offered("ice forget ") == {} and "none" in offered("ice chat --model ")


class Shell:
    def __init__(self, name):
        program = shutil.which(name, path=f"{ROOT / '.venv/shells/bin'}{os.pathsep}{os.environ['PATH']}")
        assert program, f"{name} is needed. {HOW}"
        options, setup = SHELLS[name]
        env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "LC_ALL": "C.UTF-8"}
        env |= {"TERM": "xterm", "fish_features": "no-query-term"}
        self.process = pexpect.spawn(
            program, options, env=os.environ | env, encoding="utf-8", timeout=PATIENCE, dimensions=(50, 200)
        )
        self.process.sendline(setup)

    def complete(self, typed, keys="\t"):
        """The words of the line once the keys have been pressed, and all that was shown meanwhile."""
        self.process.sendline("printf '%s%s\\n' rea dy")
        self.process.expect("ready")
        self.process.expect(r"\x1b\[\?2004h")  # The line editor has the keyboard.
        self.process.send(f"{typed}{keys} END\x01printf '<%s>' \r")
        self.process.expect(r"<ice>(.*)<END>")
        return self.process.match[1][1:-1].split("><"), self.process.before


@pytest.fixture(params=["bash", *(pytest.param(name, marks=pytest.mark.extra) for name in ("zsh", "fish"))])
def shell(request, vault):
    shell = Shell(request.param)
    yield shell
    shell.process.close(force=True)


def test_tab_in_a_real_shell(shell, vault, project):
    memory = vault.remember(AWKWARD)
    write(project, {"my docs/a.md": ""})
    for typed, expected in {
        "ice sea": ["search"],
        "ice search x --kind ru": ["search", "x", "--kind", "rule"],
        "ice ingest my\\ docs/": ["ingest", "my docs/a.md"],
        f"ice forget {memory.id[:3]}": ["forget", memory.id],
    }.items():
        assert shell.complete(typed)[0] == expected


def test_a_memory_stays_text_in_a_real_shell(shell, vault, project):
    write(vault.path, {"NOTES.md": f"- {AWKWARD} <!-- ice id=aaaaaaaaa1 -->\n- Plain. <!-- ice id=aaaaaaaaa2 -->\n"})
    shell.process.send("ice why aaaaaaaaa\t\t")
    shell.process.expect("aaaaaaaaa2")
    assert sorted(os.listdir(project)) == [".git", ".icevault"]
