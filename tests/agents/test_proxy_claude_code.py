"""Real Claude Code, with `ice serve` as its provider."""

import pytest
from agents.harness import ClaudeCode
from helpers import ledger, serving, write

pytestmark = pytest.mark.agents


@pytest.mark.parametrize("model", [None, "anthropic:big", "openai:big"])
def test_a_prompt_a_tool_call_and_a_resume(vault, project, provider, tmp_path, model):
    vault.remember("Never deploy on Fridays.", rule=True)
    vault.remember("The zebra is called Zed.")
    write(project, {"pens.txt": "zebra: pen 4\n", "CLAUDE.md": "Always feed the lions first.\n"})
    provider.replies = [("Read", {"file_path": str(project / "pens.txt")}), "In pen four.", "Gladly."]
    provider.thinks = True
    source = ["--model", model] if model else ["--upstream", provider.url]
    with serving(*source) as url:
        claude = ClaudeCode(tmp_path / "home", project, url)
        assert claude.prompt("Where is the zebra?").stdout.strip() == "In pen four."
        assert claude.prompt("Thank you for finding it.", resume=True).stdout.strip() == "Gladly."
    assert len(provider.requests) == 3
    assert all(provider.last.count(part) == 1 for part in ("Fridays", "Zed", "zebra: pen 4", "feed the lions"))
    assert ("sig1" in str(provider.requests[1])) == (model != "openai:big")
    assert ("x-anthropic-billing-header" in provider.last) == (model is None)
    [turns] = ledger(vault)
    assert [turn.role for turn in turns] == ["user", "call", "tool", "assistant", "user", "assistant"]
    assert [turn.text for turn in turns if turn.role == "user"] == ["Where is the zebra?", "Thank you for finding it."]
