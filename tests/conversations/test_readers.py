import hashlib
import json
import re
import zipfile

import pytest
from helpers import ice, jsonl, ledger, write
from transcripts import AIDER, CHATGPT, CLAUDE_AI, RESULT, WITH_TOOLS, claude, said

from icecli import IceError


@pytest.mark.parametrize("agent", WITH_TOOLS)
def test_agents_give_the_same_turns_with_calls_paired(vault, project, agent):
    write(project, {"t": WITH_TOOLS[agent]})
    assert vault.import_transcripts("t").problems == 0
    assert [(turn.role, turn.text, turn.speaker, turn.call_id) for turn in ledger(vault)[0]] == [
        ("user", "Where am I?", "", ""),
        ("assistant", "Looking.", "", ""),
        ("call", '{"run": "pwd"}', "sh", "c1"),
        ("tool", "/srv", "sh", "c1"),
    ]
    assert vault.import_transcripts("t").turns == 0


@pytest.mark.parametrize(
    "text",
    [json.dumps([CHATGPT]), json.dumps({"conversations": [CHATGPT]}), json.dumps([CLAUDE_AI], indent=2), AIDER],
    ids=["chatgpt", "wrapped", "claude.ai", "aider"],
)
def test_exports(vault, project, text):
    write(project, {"t": text})
    vault.import_transcripts("t")
    assert said(vault) == [[("user", "Where am I?"), ("assistant", "Looking.")]]


def test_a_zip_of_shards_among_other_files(vault, project):
    with zipfile.ZipFile("export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations-000.json", json.dumps([CHATGPT]))
        private = CHATGPT | {"id": "g-3", "is_do_not_remember": True}
        archive.writestr("../conversations-001.json", json.dumps([CHATGPT | {"id": "g-2"}, private]))
        archive.writestr("user.json", '{"email": "x"}')
    assert vault.import_transcripts("export.zip").files == {"ChatGPT": 2}
    assert {session.name for session in vault.sessions()} == {"g-1", "g-2"}
    write(project, {"cut.zip": (project / "export.zip").read_bytes()[:100]})
    with pytest.raises(IceError, match="unpacked"):
        vault.import_transcripts("cut.zip")


def test_a_fork_adds_only_its_own_turns_and_a_subagent_is_not_the_user(vault, project):
    first = claude("1", "user", "Shared.")
    fork = [first | {"sessionId": "s-2"}, claude("2", "user", "Forked.", session="s-2")]
    agent = claude("3", "user", "Search.", isSidechain=True, agentId="a")
    write(project, {"h/a.jsonl": jsonl([first]), "h/b.jsonl": jsonl(fork), "h/a/subagents/c.jsonl": jsonl([agent])})
    vault.import_transcripts("h")
    assert sorted(said(vault)) == [[("delegate", "Search.")], [("user", "Forked.")], [("user", "Shared.")]]


def test_an_output_saved_beside_the_transcript_is_kept_whole(vault, project):
    preview = RESULT | {"content": "<persisted-output>\nFull output saved to: /x/s/tool-results/r.txt\nline"}
    write(project, {"s.jsonl": jsonl([claude("1", "user", [preview])]), "s/tool-results/r.txt": "line\n" * 900})
    vault.import_transcripts("s.jsonl")
    assert vault.show(ledger(vault)[0][0].id).text == "line\n" * 900


def test_a_reply_that_was_still_being_written_is_revised(vault, project):
    for text in (AIDER, AIDER + "\n#### A heading\nFound it.\n\n#### Thanks  \n"):
        write(project, {"t": text})
        vault.import_transcripts("t")
    reply = "Looking.\n\n#### A heading\nFound it."
    assert said(vault) == [[("user", "Where am I?"), ("assistant", reply), ("user", "Thanks")]]
    assert [hit.text for hit in vault.search("looking", depth="fast", limit=1)] == [reply]


def test_with_no_path_it_finds_this_projects_histories_alone(project, tmp_path):
    def session(name, cwd):
        return jsonl([claude(name, "user", name, session=name, cwd=str(cwd))])

    folder, digest = re.sub(r"[^A-Za-z0-9]", "-", str(project)), hashlib.sha256(bytes(project)).hexdigest()
    rollout = WITH_TOOLS["Codex"].replace('"id": "s-1"', f'"id": "s-2", "cwd": "{project}/src"')
    files = {
        f".claude/projects/{folder}/a.jsonl": session("ours", project),
        f".claude/projects/{folder}-two/b.jsonl": session("theirs", f"{project}-two"),
        ".codex/sessions/2026/03/01/rollout-1.jsonl": rollout,
        ".gemini/tmp/p/chats/session-1.jsonl": WITH_TOOLS["Gemini CLI"].replace('"x"', f'"{digest}"'),
    }
    write(tmp_path / "home", files)
    write(project, {".aider.chat.history.md": AIDER})
    done = ice("import", "--json", env={"CLAUDE_CONFIG_DIR": "", "CODEX_HOME": ""})
    assert json.loads(done.stdout)["files"] == {"Claude Code": 1, "Codex": 1, "Gemini CLI": 1, "aider": 1}
    assert done.stderr.count("Found 1 file") == 4
