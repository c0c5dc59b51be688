"""Exports are known by the shape of their messages, and one that cannot be read says why."""

import io
import json
import zipfile

import pytest
from helpers import write
from transcripts import CHATGPT, CLAUDE_AI, said

from icecli import IceError

TALK = [("user", "Where am I?"), ("assistant", "Looking.")]
NODES = CHATGPT["mapping"]
FORMS = {
    "wrapped twice": {"data": {"items": [CHATGPT]}},
    "by id": {"g-1": CHATGPT},
    "tree renamed": [{"id": "g", "nodes": NODES}],
    "list of nodes": [{"id": "g", "linear_conversation": [NODES["q"], NODES["new"]]}],
    "list of messages": [{"id": "g", "messages": [NODES["q"]["message"], NODES["new"]["message"]]}],
    "claude.ai renamed": [{"id": "a", "messages": CLAUDE_AI["chat_messages"]}],
    "claude.ai alone": {"uuid": "a", "messages": CLAUDE_AI["chat_messages"]},
    "claude.ai bare": CLAUDE_AI["chat_messages"],
    "claude.ai wrapped": {"chats": [CLAUDE_AI]},
    "from and value": [{"conversations": [{"from": role, "value": text} for role, text in TALK]}],
    "parts": {"history": [{"role": role, "parts": [{"text": text}]} for role, text in TALK]},
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(vault, project, form):
    write(project, {"t.json": json.dumps(FORMS[form])})
    assert vault.import_transcripts("t.json").problems == 0
    assert said(vault) == [TALK]


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def test_a_zip_of_zips_with_a_shard_that_cannot_be_read(vault, project, notices):
    shards = {"conversations-000.json": json.dumps([CHATGPT]), "conversations-001.json": '[{"blob": 1}]'}
    write(project, {"t.zip": zipped({"part.zip": zipped(shards), "README.md": "Hello."})})
    assert vault.import_transcripts("t.zip").problems == 1
    assert said(vault) == [TALK]
    assert "conversations-001.json" in notices[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"data_files": [{"export_url": "https://files.example/c.zip"}]}', "manifest"),
        ("[]", "empty"),
        ('{"conversations": []}', "empty"),
        ('[{"uuid": "a", "log": "x"}]', "keys are uuid, log"),
        ('[{"uuid": "a", "chat_messages": [{"sender": "human", "body": "Hi."}]}]', "no message in it has text"),
        ('{"mapping": {"a": {"mess', "cut off"),
        ("<html></html>", "web page"),
        ('// Saved by hand.\n[{"role": "user", "content": "Hi."}]', "a comment or a code fence"),
    ],
)
def test_the_cause_is_named(vault, project, content, cause):
    write(project, {"t.json": content, "t.zip": zipped({"conversations.json": content})})
    for path in ("t.json", "t.zip"):
        with pytest.raises(IceError, match=cause):
            vault.import_transcripts(path)


def test_an_empty_markdown_history_is_called_empty(vault, project):
    write(project, {"chat.md": ""})
    with pytest.raises(IceError, match="it is empty"):
        vault.import_transcripts("chat.md")
