"""Which turns of an agent's transcript teach: not rewound ones or a script's, but answers to a form."""

import json

import pytest
from helpers import jsonl, texts, write

OLD, NEW = "Always cache in Memcached.", "Always name keys in lower case."
FORM = [{"id": "q", "question": "Never mock it. Which queue?", "options": [{"label": "Always use SQS"}]}]


def claude(uuid, parent, content, role="user", **more):
    message = {"role": role, "content": content}
    return {"type": role, "sessionId": "s", "uuid": uuid, "parentUuid": parent, "message": message, **more}


def codex(kind="response_item", **payload):
    return {"type": kind, "payload": payload}


def codex_prompt(text):
    return codex(type="message", role="user", content=text)


def gemini(id_, text):
    return {"id": id_, "type": "user", "content": text}


def rules_after(vault, project, records):
    write(project, {"talk.jsonl": jsonl(records)})
    vault.import_transcripts("talk.jsonl", embed="none")
    vault.compact()
    return texts(vault.memories(kind="rule"))


@pytest.mark.parametrize("was_learned", [True, False])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([claude("1", None, OLD), claude("2", "1", "Fine.", "assistant")], [claude("3", None, NEW)]),
        (
            [codex("session_meta", id="s"), codex_prompt(OLD)],
            [codex("event_msg", type="thread_rolled_back", num_turns=1), codex_prompt(NEW)],
        ),
        ([{"sessionId": "s", "projectHash": "h"}, gemini("1", OLD)], [{"$rewindTo": "1"}, gemini("2", NEW)]),
    ],
    ids=["claude", "codex", "gemini"],
)
def test_a_rewound_turn_teaches_nothing(vault, project, before, after, was_learned):
    if was_learned:
        assert rules_after(vault, project, before) == [OLD]
    assert rules_after(vault, project, before + after) == [NEW]
    assert "Memcached" not in vault.context().text


def test_a_rewind_restores_the_rule_that_it_had_replaced(vault, project):
    vault.remember("Always use tabs.", rule=True)
    before = [claude("1", None, "Never use tabs."), claude("2", "1", "Fine.", "assistant")]
    assert rules_after(vault, project, before) == ["Never use tabs."]
    assert rules_after(vault, project, [*before, claude("3", None, "Hello.")]) == ["Always use tabs."]


@pytest.mark.parametrize(
    "records",
    [[claude("1", None, OLD, entrypoint="sdk-cli")], [codex("session_meta", id="s", source="exec"), codex_prompt(OLD)]],
)
def test_a_script_gives_no_rule_and_no_handoff(vault, project, records):
    assert rules_after(vault, project, records) == []
    assert "Memcached" not in vault.context().text and vault.search("Memcached")


def test_only_the_typed_part_of_an_answer_is_the_users(vault, project):
    answers = {"answers": {"q": {"answers": ["Always use SQS", f"user_note: {NEW}"]}}}
    call = codex(type="function_call", name="request_user_input", call_id="c", arguments={"questions": FORM})
    result = codex(type="function_call_output", call_id="c", output=json.dumps(answers))
    assert rules_after(vault, project, [codex("session_meta", id="s"), call, result]) == [NEW]
