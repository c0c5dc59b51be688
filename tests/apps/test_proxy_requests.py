"""Unusual requests, in both modes of `ice serve`, and what an upstream's replies leave in the history."""

import gzip
import json

import httpx2
import provider as providers
import pytest
from apps.apis import (
    APIS,
    ERRORS,
    EVERY_WAY,
    SCHEMA,
    TOOLS,
    Clients,
    anthropic_events,
    chat_chunks,
    result,
    sse,
    user,
)
from helpers import ledger, post, serving
from provider import Raw

from icecli.base.limits import REQUEST_BYTES

LONG = "Start. " + "The zebra walked past pen after pen. " * 3000 + "End."
SEALED = "x7Qz9+Ab" * 2500
REASONS = {
    "cut": ("length", "max_tokens", "max_output_tokens"),
    "refused": ("content_filter", "refusal", "content_filter"),
}


@pytest.fixture(params=["upstream", "model"])
def url(request, vault, provider):
    vault.remember("Never deploy on Fridays.", rule=True)
    vault.remember("The zebra is called Zed.")
    source = ("--upstream", provider.url) if request.param == "upstream" else ("--model", "openai:big")
    with serving(*source, "--max-input-tokens", 4000) as address:
        yield address


@pytest.fixture
def relayed(vault, provider):
    with serving("--upstream", provider.url, "--max-input-tokens", 4000) as address:
        yield Clients(address)


def last_sent(provider):
    return provider.requests[-1].get("messages") or provider.requests[-1]["input"]


def ending_in(api, stream, reason):
    """An upstream's reply of some text and half a call, which is "cut" or "refused"."""
    arguments = '{"q": "zeb'
    if api == "chat":
        call = {"id": "t1", "type": "function", "function": {"name": "look", "arguments": arguments}}
        message, reason = {"content": "Half", "tool_calls": [{**call, "index": 0}]}, REASONS[reason][0]
        whole = providers.openai("", None)[0]
        whole["choices"] = [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}]
        return sse(chat_chunks([message], reason)) if stream else Raw(whole)
    if api == "messages":
        text, call = {"type": "text", "text": "Half"}, {"type": "tool_use", "id": "t1", "name": "look", "input": {}}
        whole = {
            **providers.anthropic("", None, 1, False)[0],
            "content": [text, call],
            "stop_reason": REASONS[reason][1],
        }
        return (
            sse(anthropic_events([text, {**call, "input": arguments}], whole["stop_reason"])) if stream else Raw(whole)
        )
    whole = providers.responses("Half", None, 1, False)[0]
    call = {"type": "function_call", "call_id": "t1", "name": "look", "arguments": arguments, "status": "incomplete"}
    whole |= {"status": "incomplete", "incomplete_details": {"reason": REASONS[reason][2]}}
    whole["output"].append(call)
    return sse([{"type": "response.incomplete", "response": whole}]) if stream else Raw(whole)


@pytest.mark.parametrize("role", ["system", "developer", "assistant"])
def test_a_message_after_the_question_is_kept_and_the_question_gets_its_recall(url, provider, role):
    clients = Clients(url)
    for api, stream in EVERY_WAY:
        session = f"{api}{stream}"
        clients.ask(api, stream, "Good morning.", session)
        clients.ask(api, stream, [user("What is the zebra called?"), {"role": role, "content": "In a word:"}], session)
        *earlier, question, after = last_sent(provider)
        assert question["role"] == "user" and "Zed" in str(question) and "Good morning." in str(earlier)
        assert after["content"] == "In a word:" and after["role"] in (role, role.replace("developer", "system"))


def test_a_request_with_only_system_messages_is_answered_and_states_no_rule(url, vault, provider):
    clients = Clients(url)
    for api, stream in EVERY_WAY:
        assert clients.ask(api, stream, [{"role": "system", "content": "Always greet the visitor."}]).text == "Noted."
        assert "Fridays" in provider.last and provider.last.count("greet the visitor") == 1
    assert len(vault.memories(kind="rule")) == 1


def test_a_gzip_body_is_inflated_up_to_the_limit(url, provider):
    def send(data, path="chat/completions", encoding="gzip"):
        return post(f"{url}/v1/{path}", content=data, headers={"content-encoding": encoding})

    body = gzip.compress(json.dumps({"messages": [user("Hello.")], "input": "Hello."}).encode())
    for path in ("chat/completions", "messages", "responses"):
        assert "Noted." in send(body, path).text and "content-encoding" not in provider.headers[-1]
    assert send(gzip.compress(b" " * (REQUEST_BYTES + 1), 1)).status_code == 413
    assert [send(damaged).status_code for damaged in (b"{}", body[:-9], body[:12] + b"\xff" * 30)] == [400] * 3
    answer = send(body, encoding="br")
    assert answer.status_code == 415 and "'br'" in answer.text


def test_one_large_call_goes_whole(url, provider):
    clients = Clients(url)
    for api in APIS:
        provider.replies = [("look", {"q": LONG, "pens": list(range(9000)), "depth": 1})]
        reply = clients.ask(api, False, f"Write {api}.", tools=TOOLS[api])
        history = [user(f"Write {api}."), *reply.history, result(api, *reply.call_ids, "written")]
        assert clients.ask(api, False, history, tools=TOOLS[api]).text == "Noted."
        sent = last_sent(provider)[-2]
        call = sent["tool_calls"][0]["function"] if "tool_calls" in sent else sent
        arguments = json.loads(call["arguments"]) if "arguments" in call else call["content"][0]["input"]
        assert arguments == {"q": LONG, "pens": list(range(9000)), "depth": 1}


def test_one_large_document_goes_whole(relayed, provider):
    for source in ({"media_type": "text/plain", "type": "text", "data": LONG}, {"type": "content", "content": LONG}):
        relayed.ask(
            "messages", True, [user([{"type": "document", "source": source}, {"type": "text", "text": "Why?"}])]
        )
        assert json.dumps(LONG) in provider.last and "Why?" in provider.last


def test_what_only_the_provider_can_read_is_not_counted_as_text(relayed, provider):
    deferred = [{"name": f"t{n}", "description": LONG[:2000], "defer_loading": True} for n in range(30)]
    found = {"type": "web_search_result", "url": "u", "title": "t", "encrypted_content": SEALED}
    blocks = [
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [found]},
        {"type": "text", "text": "Zed.", "citations": [{"encrypted_index": SEALED}]},
    ]
    cases = {
        "chat": (
            {
                "role": "assistant",
                "content": "Zed.",
                "reasoning_details": [{"type": "reasoning.encrypted", "data": SEALED}],
            },
            [],
        ),
        "messages": ({"role": "assistant", "content": blocks}, [{**tool, "input_schema": SCHEMA} for tool in deferred]),
        "responses": (
            {"type": "compaction", "encrypted_content": SEALED},
            [{**tool, "type": "function"} for tool in deferred],
        ),
    }
    for api, (sealed, tools) in cases.items():
        relayed.ask(api, False, [user(f"Search {api}."), sealed, user("Thanks.")], tools=tools)
        assert last_sent(provider)[1] == sealed and provider.requests[-1]["tools"] == tools


def test_a_model_is_looked_up_upstream_and_nothing_else_is(relayed, provider):
    relayed.openai.models.retrieve("org/big?x"), relayed.anthropic.models.retrieve("big")
    assert provider.paths == ["/v1/models/org%2Fbig%3Fx", "/v1/models/big"]
    assert httpx2.get(f"{relayed.openai.base_url}models/%2E%2E/files").status_code == 404 and len(provider.paths) == 2


def test_a_refused_message_leaves_the_history_and_one_that_met_low_credit_stays(relayed, provider):
    no_credit = {"error": {"type": "invalid_request_error", "message": "Your credit balance is too low"}}
    for api, stream in EVERY_WAY:
        session = f"{api}{stream}"
        provider.replies = [Raw(no_credit, 400), "Fine.", ending_in(api, stream, "refused")]
        with pytest.raises(ERRORS, match="credit"):
            relayed.ask(api, stream, "Innocent.", session)
        for said in ("Again.", "Wicked.", "Next."):
            relayed.ask(api, stream, said, session)
        said = [each for each in last_sent(provider) if each["role"] != "system"]
        assert len(said) == 4
        assert all(word in str(each) for word, each in zip(("Innocent", "Again", "Fine", "Next"), said, strict=True))


def test_a_call_that_was_cut_off_is_relayed_but_not_recorded(relayed, vault, provider):
    for api, stream in EVERY_WAY:
        provider.replies = [ending_in(api, stream, "cut")]
        assert relayed.ask(api, stream, f"Look {api} {stream}.").reason == REASONS["cut"][APIS.index(api)]
    assert [[turn.text for turn in turns[1:]] for turns in ledger(vault)] == [["Half"]] * len(EVERY_WAY)


@pytest.mark.parametrize("tail", ["", 'event: ping\ndata: {"ty'], ids=["between events", "inside an event"])
def test_an_upstream_stream_with_no_finish_raises_in_the_client(relayed, provider, tail):
    streams = {
        "chat": providers.openai("Half gone", None)[1][:2],
        "messages": providers.anthropic("Half gone", None, 1, False)[1][:4],
        "responses": providers.responses("Half gone", None, 1, False)[1][:4],
    }
    for api, events in streams.items():
        provider.replies = [Raw([*events, tail])]
        with pytest.raises(ERRORS, match="broke off"):
            relayed.ask(api, True, "Hi.")


def test_parallel_calls_with_no_index_and_chunks_with_no_delta_are_recorded(relayed, vault, provider):
    calls = [{"id": name, "function": {"name": "look", "arguments": json.dumps({"q": name})}} for name in "ab"]
    chunks = [*chat_chunks([{"tool_calls": calls}], None), {"choices": [{"index": 0, "finish_reason": "tool_calls"}]}]
    provider.replies = [sse(chunks)]
    list(relayed.openai.chat.completions.create(model="big", messages=[user("Look.")], stream=True))
    assert [(turn.call_id, turn.text) for turn in ledger(vault)[0][1:]] == [("a", '{"q": "a"}'), ("b", '{"q": "b"}')]
