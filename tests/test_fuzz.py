"""A short run of the fuzzer, and each thing that a longer one has found."""

import json
import subprocess
import sys

import fuzz
import pytest
from helpers import ROOT, write
from transcripts import said

from icecli.apps.proxy_replies import StreamedMessage, StreamedResponse
from icecli.conversations.turns import read_time
from icecli.vault import markdown


def test_damaged_input_gives_a_result_or_an_error_of_ours():
    done = subprocess.run([sys.executable, ROOT / "tests/fuzz.py"], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count(", 0 found") == len(fuzz.TARGETS), done.stdout + done.stderr


@pytest.mark.parametrize("opening", ["```a", "<!--"])
def test_what_never_closes_is_searched_for_once(opening, monkeypatch):
    looks = []
    monkeypatch.setattr(markdown._Lines, "__getitem__", lambda *given: looks.append(None) or list.__getitem__(*given))
    blocks, _ = markdown.parse([f"{opening}\n"] * 500 + ["\n", "- Still a note.\n"])
    assert blocks[-1].text == "Still a note." and len(looks) < 50 * 500


def test_an_integer_too_long_for_python_loses_no_turn(vault, project):
    write(project, {"t.json": f'[{{"role": "user", "content": "Hello.", "n": {"9" * 5000}}}]'})
    vault.import_transcripts("t.json", embed="none")
    assert said(vault) == [[("user", "Hello.")]]


@pytest.mark.parametrize("part", [b'{"type": "text", "text": "\xff"}', b"[" * 100_000], ids=["not UTF-8", "too deep"])
def test_a_damaged_part_of_a_database_is_skipped(vault, project, part):
    rows = [b'{"role": "user"}\t' + each for each in (part, b'{"type": "text", "text": "Hello."}')]
    fuzz.write_opencode(project / "chat.db", b"\n".join(rows))
    assert vault.import_transcripts("chat.db", embed="none").problems == 1
    assert said(vault) == [[("user", "Hello.")]]


def test_a_stream_is_read_on_after_an_event_that_is_nested_too_deeply():
    reply, event = StreamedMessage(), json.dumps({"choices": [{"delta": {"content": "Here."}}]})
    reply.feed(f"data: {'[' * 100_000}\n\ndata: {event}\n\n".encode())
    assert reply.so_far()["content"] == "Here."


def test_a_stream_with_fields_of_the_wrong_type_keeps_the_rest():
    calls = [{"index": index, "id": "c", "function": {"name": "sh"}} for index in (None, 1, "two")]
    message, response = StreamedMessage(), StreamedResponse()
    message.feed(f"data: {json.dumps({'choices': [{'delta': {'tool_calls': calls}}]})}\ndata: [DONE]\n".encode())
    assert len(message.so_far()["tool_calls"]) == 2
    response.feed(b'data: {"type": "response.output_text.delta", "delta": "Here."}\n')
    response.feed(b'data: {"type": "response.completed", "response": {"output": 1}}\n')
    assert response.so_far()["output"] == [{"role": "assistant", "content": "Here."}]


@pytest.mark.filterwarnings("error")
def test_odd_times_raise_no_error_or_warning_of_the_library():
    assert read_time("8 May 2023 13:56 ZZ") == "2023-05-08T13:56:00Z"
    with pytest.raises(ValueError, match="out of range"):
        read_time(f"1:{'5' * 40} pm on 8 May, 2023")


@pytest.mark.parametrize("damage", ["a string", {"id": ["unhashable"]}])
def test_a_damaged_list_of_nodes_costs_no_other_conversation(vault, project, damage):
    node = {"message": {"author": {"role": "user"}, "content": {"content_type": "text", "parts": ["Hello."]}}}
    write(project, {"conversations.json": json.dumps([{"mapping": [damage, node]}, {"mapping": [node]}])})
    assert vault.import_transcripts("conversations.json", embed="none").problems == 1
    assert said(vault) == [[("user", "Hello.")]]
