"""Real Codex, with `ice serve` as its provider."""

import pytest
from agents.harness import Codex
from helpers import eventually, ledger, serving, write

pytestmark = pytest.mark.agents


@pytest.mark.parametrize("relays", [True, False])
def test_a_prompt_a_tool_call_and_a_resume(vault, project, provider, tmp_path, relays):
    vault.remember("Never deploy on Fridays.", rule=True)
    vault.remember("The zebra is called Zed.")
    write(project, {"pens.txt": "zebra: pen 4\n", "AGENTS.md": "Always feed the lions first.\n"})
    provider.replies, provider.thinks = [("exec_command", {"cmd": "cat pens.txt"}), "In pen four.", "Gladly."], True
    source = ["--upstream", provider.url] if relays else ["--model", "openai:big"]
    with serving(*source) as url:
        codex = Codex(tmp_path / "home", project, url)
        assert codex.prompt("Where is the zebra?").stdout.strip() == "In pen four."
        assert codex.prompt("Thank you for finding it.", resume=True).stdout.strip() == "Gladly."
    first, second, third = (request["input" if relays else "messages"] for request in provider.requests)
    assert second[: len(first)] == first and third[: len(second)] == second
    assert all(provider.last.count(part) == 1 for part in ("Fridays", "Zed", "zebra: pen 4", "feed the lions"))
    assert ("sealed1" in provider.last) == relays
    [turns] = ledger(vault)
    assert [turn.role for turn in turns] == ["user", "call", "tool", "assistant", "user", "assistant"]
    assert [turn.text for turn in turns if turn.role == "user"] == ["Where is the zebra?", "Thank you for finding it."]


SCRIPT = 'const done = await tools.exec_command({cmd: "cat pens.txt"}); text(done.output);'
PATCH = "*** Begin Patch\n*** Add File: seen.txt\n+zebra\n*** End Patch\n"


@pytest.mark.parametrize(
    ("model", "calls", "results"),
    [
        ("gpt-6-sol", [("functions__exec", {"input": SCRIPT})], ["zebra: pen 4"]),
        (
            "gpt-5.5",
            [("apply_patch", {"input": PATCH}), ("tool_search", {"query": "spawn agent"})],
            ["seen.txt", "__spawn_agent"],
        ),
    ],
)
def test_any_model_can_call_the_tools_that_it_offers_to_openais(
    vault, project, provider, tmp_path, model, calls, results
):
    write(project, {"pens.txt": "zebra: pen 4\n"})
    provider.replies = [*calls, "Done."]
    with serving("--model", "openai:big") as url:
        codex = Codex(tmp_path / "home", project, url)
        assert codex.prompt("Where is the zebra?", "-m", model, "-s", "workspace-write").stdout.strip() == "Done."
    sent = [message["content"] for message in provider.requests[-1]["messages"] if message["role"] == "tool"]
    assert all(part in result for part, result in zip(results, sent, strict=True))
    [turns] = ledger(vault)
    assert [turn.role for turn in turns] == ["user", *["call", "tool"] * len(calls), "assistant"]


def test_a_compaction_and_a_subagent_put_no_words_in_the_users_mouth(vault, project, mock, tmp_path):
    with serving("--upstream", mock.url) as url:
        codex = Codex(tmp_path / "home", project, url)
        mock.replies = [codex.delegate("Never skip a pen: count them all.")]

        def reply(request):
            if "Where is the zebra?" in request.user_text:  # The parent must outlast its subagent's request.
                eventually(lambda: any("Never skip" in each.user_text for each in mock.requests))
            return "Noted."

        mock.default = reply
        codex.prompt("Where is the zebra?")
        mock.default = "Noted."
        codex.prompt("And the lion?", "-c", "model_auto_compact_token_limit=5", resume=True)
    assert "CHECKPOINT COMPACTION" in mock.requests[-2].text
    said = [turn.text for turns in ledger(vault) for turn in turns if turn.role == "user"]
    assert said == ["Where is the zebra?", "And the lion?"]
