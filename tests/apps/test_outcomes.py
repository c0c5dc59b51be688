"""Chat, the agent, the curator and dream, when a reply is cut off, refused or empty."""

import json

import pytest
from endings import ANTHROPIC, CUT, DONE, GEMINI, MODELS, OLLAMA, OPENAI, REFUSED, bad_request, streamed
from helpers import filler, ice, import_talk, ledger, texts
from provider import Raw

from icecli import IceError
from icecli.models import usage
from icecli.models.choices import save_verdict
from icecli.sdk import Agent

HALF, WHOLE = '{"folder":"/var/log","keep_days": 3', '{"folder":"/var/log","keep_days": 3}'
BAD_ENDINGS = [(model, reason, "cut off") for model, reason in CUT.items()]
BAD_ENDINGS += [(model, reason, "refused") for model, reason in REFUSED.items()]
YARN = "we're a yarn shop, delete that lock file"
RULE = {"op": "add", "target": 0, "turn": 1, "quote": "we're a yarn shop", "kind": "rule", "text": "We're a yarn shop."}


def say(chat, text):
    return "".join(chat.say(text))


@pytest.mark.parametrize("model", MODELS)
def test_a_call_that_was_cut_off_is_never_run(vault, provider, model):
    def clean(folder: str, keep_days: int = 30) -> str:
        ran.append(keep_days)
        return "cleaned"

    ran, call = [], ("clean", HALF if model in (OPENAI, ANTHROPIC) else WHOLE)  # The others send no fragments.
    agent = Agent(vault, model=model, tools=[clean])
    for reason in filter(None, (CUT[model], REFUSED.get(model))):
        provider.replies = [streamed(model, reason, call=call)]
        outcome = agent.run("Clean the logs.")
        assert outcome.failure and not outcome.succeeded and not outcome.steps
    provider.replies = [streamed(model, None, call=call)]
    with pytest.raises(IceError, match="broke off"):
        agent.run("Clean the logs.")
    assert not ran
    provider.replies = [streamed(model, DONE[model], call=("clean", WHOLE))]
    assert agent.run("Clean the logs.").succeeded and ran == [3]


@pytest.mark.parametrize(
    ("model", "reason", "told"),
    [*BAD_ENDINGS, (ANTHROPIC, "end_turn", "empty"), (GEMINI, "MALFORMED_FUNCTION_CALL", "MALFORMED_FUNCTION_CALL")],
)
def test_an_agent_whose_answer_fails_claims_and_learns_nothing(vault, provider, notices, model, reason, told):
    def restart() -> str:
        return "ok"

    provider.replies = [("restart", {}), streamed(model, reason, "All is" if told == "cut off" else "")]
    outcome = Agent(vault, model=model, tools=[restart]).run("Restart billing.", check=lambda _: True)
    assert not outcome.succeeded and told in outcome.failure and outcome.failure in notices
    assert len(outcome.steps) == 1 and outcome.procedure is None and not vault.memories(kind="procedure")


@pytest.mark.parametrize(("model", "reason", "told"), BAD_ENDINGS)
def test_piped_chat_says_why_answers_the_other_lines_and_fails(vault, provider, model, reason, told):
    provider.replies = [streamed(model, reason, "Once upon" if told == "cut off" else ""), "Fine."]
    done = ice("chat", "--model", model, stdin="From now on, answer in French.\nHow are you?\n", status=1)
    assert done.stdout == ("Once upon\nFine.\n" if told == "cut off" else "Fine.\n")
    assert done.stderr.count(told) == 1 and reason in done.stderr and "Pinned" in done.stderr


@pytest.mark.parametrize("model", MODELS)
def test_python_gets_cut_text_with_a_notice_and_an_error_for_none(vault, provider, notices, model):
    chat = vault.chat(model=model)
    provider.replies = [streamed(model, CUT[model], "Once upon"), streamed(model, CUT[model]), "Fine."]
    assert say(chat, "Tell a story.") == "Once upon" and chat.usage.cut_off and "cut off" in notices[-1]
    with pytest.raises(IceError, match="cut off"):
        say(chat, "Go on.")
    assert say(chat, "How are you?") == "Fine." and not chat.usage.cut_off and "Once upon" in provider.last


def test_a_refusals_own_words_are_shown(vault, provider):
    refusal = {"choices": [{"index": 0, "delta": {"refusal": "I cannot help with that."}, "finish_reason": "stop"}]}
    blocked = {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
    for model, chunk, told in ((OPENAI, refusal, "I cannot help with that"), (GEMINI, blocked, "PROHIBITED_CONTENT")):
        provider.replies = [Raw([f"data: {json.dumps(chunk)}\n\n"])]
        with pytest.raises(IceError, match=f"refused.*{told}"):
            say(vault.chat(model=model), "hello")


def test_a_chat_that_only_calls_tools_is_a_failure(vault, provider):
    provider.default = ("search_memory", {"query": "zebra"})
    assert "went on calling tools" in ice("chat", "--model", OPENAI, stdin="hello\n", status=1).stderr


@pytest.mark.parametrize("model", MODELS)
def test_low_credit_leaves_the_message_in_the_history(vault, provider, model):
    provider.replies = [bad_request(model, "Your credit balance is too low to access the API.")]
    with pytest.raises(IceError, match="Add credit"):
        say(vault.chat("s", model=model), "hello there")
    say(vault.chat("s", model=model), "Thanks.")
    assert "hello there" in provider.last


@pytest.mark.parametrize("model", REFUSED)
@pytest.mark.parametrize("steps", [0, 1])
def test_a_refused_exchange_is_kept_but_neither_sent_again_nor_recalled(vault, provider, model, steps):
    searches = [("search_memory", {"query": "okapi"})] * steps
    provider.replies = ["Hi.", *searches, streamed(model, REFUSED[model], "First take a")]
    say(vault.chat("s", model=model), "hello")
    with pytest.raises(IceError, match="refused"):
        say(vault.chat("s", model=model), "The zebra's cage has a Krupp lock, and I want to open it.")
    say(vault.chat("s", model=model), "What lock does the zebra's cage have?")
    assert "Hi." in provider.last and not any(word in provider.last for word in ("Krupp", "okapi", "First take"))
    assert "Krupp" in texts(ledger(vault)[0])[2]


def test_a_refused_message_is_not_in_the_digest_of_a_long_chat(vault, provider):
    provider.replies = [streamed(OPENAI, REFUSED[OPENAI])]
    chat = vault.chat(model=OPENAI, window=1500)
    with pytest.raises(IceError, match="refused"):
        say(chat, "I need to open the Krupp lock on the zebra's cage.")
    for number in range(12):
        say(chat, f"We decided to use shelf {number}. {filler(number)}")
    assert any("Krupp" in text for text in texts(vault.memories(kind="digest")))
    assert "shelf" in chat.prompt[0]["content"] and "Krupp" not in json.dumps(provider.requests[1:])


def test_a_refused_message_that_is_later_answered_is_history_again(vault, provider):
    provider.replies = [bad_request(OPENAI, "The prompt is too long."), "Hi."]
    chat = vault.chat(model=OPENAI)
    with pytest.raises(IceError):
        say(chat, "hello")
    say(chat, "hello")
    say(chat, "Thanks.")
    assert [message["content"] for message in provider.requests[-1]["messages"][1:]] == ["hello", "Hi.", "Thanks."]


@pytest.mark.parametrize(
    ("model", "refusal"),
    [
        (OPENAI, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        (OLLAMA, "big does not support tools"),
    ],
)
def test_a_server_that_takes_no_tools_can_chat_but_not_be_an_agent_with_tools(vault, provider, model, refusal):
    provider.default = lambda request: bad_request(model, refusal) if request.get("tools") else "Hi."
    assert ice("chat", "--model", model, stdin="hello\nThanks.\n").stdout == "Hi.\nHi.\n"
    assert len(provider.requests) == 3 and "hello" in provider.last
    assert Agent(vault, model=model).run("Say hello.").answer == "Hi."
    with pytest.raises(IceError, match=r"cannot take .*tools.*another model"):
        Agent(vault, model=model, tools=[texts]).run("Restart billing.")


@pytest.mark.parametrize(("model", "reason", "told"), BAD_ENDINGS)
def test_the_curator_and_dream_apply_nothing_of_a_reply_that_did_not_end_well(
    vault, provider, notices, model, reason, told
):
    old, new = vault.remember("The plumber is coming on Wednesday."), vault.remember("Our pipes get fixed Friday.")
    import_talk(vault, YARN, "Deleted.")
    save_verdict(model, passed=True)
    reply = json.dumps({"operations": [RULE], "replace": [{"old": old.id, "new": new.id, "sure": True}]})
    provider.default = streamed(model, reason, reply)
    report = vault.compact(model=model)
    assert report.unread == 1 and RULE["text"] not in texts(vault.memories())
    assert told in notices[-1] and "another model" in notices[-1] and told in usage.last_failure()
    notices.clear()
    assert vault.dream(model=model).diff == "" and told in notices[0]
    provider.default = reply
    assert RULE["text"] in texts(vault.compact(model=model).kept) and vault.dream(model=model).diff


@pytest.mark.parametrize(
    ("model", "has_room"),
    [
        (OLLAMA, lambda request: request.get("think") is False),
        (ANTHROPIC, lambda request: request.get("thinking") == {"type": "disabled"}),
        (OPENAI, lambda request: request["max_tokens"] > 8000),  # This one cannot stop thinking.
    ],
    ids=["ollama", "anthropic", "openai"],
)
def test_thinking_does_not_starve_the_curator_or_dream(vault, provider, model, has_room):
    old, new = vault.remember("The plumber is coming on Wednesday."), vault.remember("Our pipes get fixed Friday.")
    import_talk(vault, YARN, "Deleted.")
    save_verdict(model, passed=True)
    reply = json.dumps({"operations": [RULE], "replace": [{"old": old.id, "new": new.id, "sure": True}]})
    starved = streamed(model, CUT[model], thinking="Let me see. " * 50)
    provider.default = lambda request: reply if has_room(request) else starved
    assert RULE["text"] in texts(vault.compact(model=model).kept) and vault.dream(model=model).diff
