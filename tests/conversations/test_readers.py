import hashlib
import json
import re
import zipfile

import pytest
from helpers import ice, jsonl, ledger, write

from icecli import IceError

T = "2026-03-01T10:00:00Z"


def claude(uuid, kind, content, session="s-1", **more):
    message = {"role": kind, "content": content, "id": more.pop("reply", None)}
    return {"type": kind, "uuid": uuid, "sessionId": session, "timestamp": T, "message": message, **more}


def codex(kind, **payload):
    return {"timestamp": T, "type": "response_item", "payload": {"type": kind, **payload}}


def node(parent, role, text, time, **more):
    content = {"content_type": "text", "parts": [text, {"asset_pointer": "x"}]}
    return {"parent": parent, "message": {"author": {"role": role}, "content": content, "create_time": time, **more}}


CALL = {"type": "tool_use", "id": "c1", "name": "sh", "input": {"run": "pwd"}}
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "/srv"}]}
OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "sh", "arguments": '{"run": "pwd"}'}}
GEMINI_CALL = {"id": "c1", "name": "sh", "args": {"run": "pwd"}}
GEMINI_DONE = GEMINI_CALL | {"result": [{"functionResponse": {"response": {"output": "/srv"}}}]}
WITH_TOOLS = {
    "Claude Code": jsonl(
        [
            {"type": "file-history-snapshot"},
            claude("0", "user", "Injected.", isMeta=True),
            claude("1", "user", "<system-reminder>Injected.</system-reminder>Where am I?"),
            claude("2", "assistant", [{"type": "thinking", "thinking": "Hm."}], reply="m"),
            claude("3", "assistant", [{"type": "text", "text": "Looking."}], reply="m"),
            claude("4", "assistant", [CALL], reply="m"),
            claude("5", "user", [RESULT]),
            claude("6", "assistant", "Overloaded.", isApiErrorMessage=True),
            claude("7", "user", "A recap.", isCompactSummary=True),
        ]
    ),
    "Codex": jsonl(
        [
            {"type": "session_meta", "payload": {"id": "s-1"}},
            codex("message", role="developer", content=[{"text": "Injected."}]),
            codex("message", role="user", content=[{"text": "# AGENTS.md for x"}]),
            {"type": "event_msg", "payload": {"type": "user_message", "message": "Where am I?"}},
            codex("message", role="user", content=[{"text": "Where am I?"}]),
            codex("message", role="assistant", content=[{"text": "Looking."}]),
            codex("function_call", name="sh", call_id="c1", arguments='{"run": "pwd"}'),
            codex("function_call_output", call_id="c1", output="/srv"),
        ]
    ),
    "Gemini CLI": jsonl(
        [
            {"sessionId": "s-1", "projectHash": "x"},
            {"id": "1", "type": "user", "content": [{"text": "Where am I?<hook_context>x</hook_context>"}]},
            {"id": "2", "type": "gemini", "content": "", "toolCalls": [GEMINI_CALL]},
            {"id": "2", "type": "gemini", "content": "Looking.", "toolCalls": [GEMINI_DONE]},
            {"id": "3", "type": "user", "content": "Taken back."},
            {"$rewindTo": "3"},
        ]
    ),
    "OpenAI": json.dumps(
        [
            {"role": "system", "content": "Injected."},
            {"role": "user", "content": "Where am I?"},
            {"role": "assistant", "content": "Looking.", "tool_calls": [OPENAI_CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": "/srv"},
        ]
    ),
    "Anthropic": json.dumps(
        {
            "system": "Injected.",
            "messages": [
                {"role": "user", "content": "Where am I?"},
                {"role": "assistant", "content": [{"type": "text", "text": "Looking."}, CALL]},
                {"role": "user", "content": [RESULT]},
            ],
        },
        indent=1,
    ),
}
CHATGPT = {
    "id": "g-1",
    "title": "Places",
    "mapping": {
        "root": {"message": None},
        "h": node("root", "user", "Injected.", 1772359200, metadata={"is_visually_hidden_from_conversation": True}),
        "q": node("h", "user", "Where am I?", 1772359200.5),
        "old": node("q", "assistant", "Regenerated away.", 1772359201),
        "new": node("q", "assistant", "Looking.", 1772359202),
    },
}
CLAUDE_AI = {
    "uuid": "a-1",
    "chat_messages": [
        {"sender": "human", "text": "Where am I?", "content": []},
        {"sender": "assistant", "text": "Stale.", "content": [{"type": "text", "text": "Looking."}]},
    ],
}
AIDER = "\n# aider chat started at 2026-03-01 10:00:00\n\n#### Where am I?  \n\nLooking.\n"


def said(vault):
    return [[(turn.role, turn.text) for turn in turns] for turns in ledger(vault)]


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
