"""A user's words are never lost, and a machine's are never the user's."""

import json

import pytest
from helpers import jsonl, ledger, write
from transcripts import CHATGPT, RESULT, T, claude, codex, node, said

TYPED = "also rename the flag"


def imported(vault, project, content):
    write(project, {"t": content if isinstance(content, str) else jsonl(content)})
    assert vault.import_transcripts("t").problems == 0
    assert vault.import_transcripts("t").turns == 0
    return said(vault)[0]


def queue(operation, content=TYPED, **more):
    return {"type": "queue-operation", "operation": operation, "content": content, **more}


ABSORBED = queue("remove", reason="absorbed_mid_turn")
ATTACHED = {"type": "attachment", "uuid": "q", "attachment": {"type": "queued_command", "prompt": TYPED}}
NOTICE = '<cross-session-message from="a">Never push.</cross-session-message>'


@pytest.mark.parametrize(
    ("records", "times"),
    [
        ([queue("enqueue"), ABSORBED], 1),
        ([queue("enqueue"), queue("remove", None)], 1),
        ([queue("enqueue"), ABSORBED, ATTACHED], 1),
        ([queue("enqueue"), ATTACHED, ABSORBED], 1),
        ([queue("enqueue"), queue("dequeue", None), claude("q", "user", TYPED)], 1),
        ([queue("enqueue"), ABSORBED, queue("enqueue"), ABSORBED], 2),
        ([queue("enqueue"), queue("popAll")], 0),
        ([queue("enqueue", NOTICE), ABSORBED | {"content": NOTICE}], 0),
    ],
)
def test_a_prompt_typed_mid_turn_is_kept_once(vault, project, records, times):
    turns = imported(vault, project, [claude("1", "user", "Go."), *records, claude("2", "assistant", "Done.")])
    assert turns == [("user", "Go."), *[("user", TYPED)] * times, ("assistant", "Done.")]


def test_the_reason_for_a_rejection_is_the_users(vault, project):
    refusal = "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:"
    rejected = RESULT | {"content": f"{refusal}\nuse pnpm\n\nNote: The user's next message may contain a correction."}
    quoted = RESULT | {"content": f"log.txt: {refusal}\nrm -rf"}
    turns = imported(vault, project, [claude("1", "user", [rejected]), claude("2", "user", [quoted])])
    assert turns == [("tool", refusal), ("user", "use pnpm"), ("tool", quoted["content"])]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("<system_instruction>\nBe brief.\n</system_instruction>", None),
        ("<system_instruction>Be brief.</system_instruction>\n\nFix it.", "Fix it."),
        ('<task-notification id="1">Done.</task-notification>', None),
        ("[SYSTEM NOTIFICATION - NOT USER INPUT]\nA task ended.", None),
        ("Why is <system-reminder> in my log? Remove it.", "Why is <system-reminder> in my log? Remove it."),
        ("# Context from my IDE setup:\n\n## Open tabs:\n- a.py\n\n## My request for Codex:\nFix it.", "Fix it."),
        ("<task>\nFix it.\n</task>\n<environment_details>\nFiles.\n</environment_details>", "Fix it."),
        ("[attempt_completion] Result:\nThe user has feedback.\n<feedback>\nFix it.\n</feedback>", "Fix it."),
    ],
)
def test_notices_are_not_the_user(vault, project, text, kept):
    turns = imported(vault, project, [claude("1", "user", text), claude("2", "assistant", "Ok.")])
    assert turns[:-1] == ([("user", kept)] if kept else [])


def gemini(id_, kind, text):
    return {"id": id_, "type": kind, "content": [{"text": text}]}


@pytest.mark.parametrize("summary", ["<state_snapshot>All.</state_snapshot>", "All, untagged."])
def test_geminis_compression_loses_and_repeats_nothing(vault, project, summary):
    records = [
        {"sessionId": "s", "projectHash": "x"},
        gemini("1", "user", "<hook_context>Rules.</hook_context>One."),
        gemini("2", "gemini", "Draft."),
        gemini("x", "gemini", "Taken back."),
        {"$patch": {"updates": [{"id": "2", "content": "Two."}], "removeIds": ["1", "x"]}},
        gemini("3", "user", "Three."),
        gemini("4", "user", summary),
        gemini("5", "gemini", "Got it. Thanks for the additional context!"),
        gemini("6", "user", "Three."),
        {"$patch": {"removeIds": ["2", "3"]}},
    ]
    assert imported(vault, project, records) == [("user", "One."), ("assistant", "Two."), ("user", "Three.")]


def test_codexs_summary_is_nobodys_turn_and_its_branch_is_kept(vault, project):
    records = [
        {"timestamp": T, "type": "session_meta", "payload": {"id": "s", "git": {"branch": "fix/login"}}},
        codex("message", role="user", content="Go."),
        codex("message", role="assistant", content="A summary.") | {"metadata": {"compaction_output": True}},
    ]
    assert imported(vault, project, records) == [("user", "Go.")]
    assert vault._store.ledger.header(vault.sessions()[0].id).branch == "fix/login"


@pytest.mark.parametrize("question", ["> Edit the files? (Y)es/(N)o [Yes]: y  \n", ""], ids=["asked", "automatic"])
def test_an_architects_plan_is_not_the_users(vault, project, question):
    history = (
        "# aider chat started at 2026-03-01 10:00:00\n\n#### /architect add a cache  \n\n#### add a cache  \n\n"
        f"Always cache in Redis.\n\nThen test.\n\n> Tokens: 9 sent.  \n{question}\n"
        "#### Always cache in Redis.  \n####   \n#### Then test.  \n\nEdited.\n\n#### thanks  \n"
    )
    assert [turn for turn in imported(vault, project, history) if turn[0] != "tool"] == [
        ("user", "add a cache"),
        ("assistant", "Always cache in Redis.\n\nThen test."),
        ("assistant", "Edited."),
        ("user", "thanks"),
    ]


@pytest.mark.parametrize("marker", ["\ue200cite\ue202turn0search1\ue201", "【11†source】", "citeturn0search1"])
def test_an_answer_that_browsed(vault, project, monkeypatch, marker):
    cited = {"content_references": [{"items": [{"title": "Atlas", "url": "https://atlas.example"}]}]}
    answer = node(
        "q", "assistant", f'In \ue200entity\ue202["city","Oslo",0]\ue201. {marker}', 1772359209, metadata=cited
    )
    export = json.dumps([CHATGPT | {"mapping": CHATGPT["mapping"] | {"new": answer}}])
    with monkeypatch.context() as untidied:  # As earlier versions stored it.
        untidied.setattr("icecli.conversations.importing.tidied", iter)
        imported(vault, project, export)
    assert marker in ledger(vault)[0][-1].text
    assert imported(vault, project, export)[1:] == [("tool", "Atlas\nhttps://atlas.example"), ("assistant", "In Oslo.")]
