"""A rule said in passing to one real agent, and remembered by it, opens the next conversation in another."""

import pytest
from agents.harness import AGENTS, ClaudeCode, Codex
from agents.test_connected import assert_captured, wait_for_job
from helpers import texts

from icecli import Vault

pytestmark = pytest.mark.agents

PROMPT = "Fix the login test. Oh and we keep money in integer cents here, floats bit us before."
QUOTE = "we keep money in integer cents here"
RULE = "Keep money in integer cents."


@pytest.mark.parametrize("agent", AGENTS, indirect=True)
def test_a_quoted_rule_opens_the_next_conversation_in_another_agent(agent, mock):
    other = AGENTS[AGENTS.index(type(agent)) - 1](agent.home, agent.project, mock.url)
    with Vault.open(agent.project / ".icevault", create=True) as vault:
        agent.connect()
        calls = iter([agent.mcp("remember", text=RULE, rule=True, quote=QUOTE)])
        mock.default = lambda request: next(calls, "Noted.") if request.tools else "A title"
        agent.env["CLAUDE_CODE_ENTRYPOINT"] = "editor"  # An editor names itself so. With no name, this is a script.
        with agent.conversation() as say:
            say(PROMPT)
        (rule,) = vault.memories(kind="rule")
        assert any(f"ice forget {rule.id}" in request.text for request in mock.requests)
        assert f"ice forget {rule.id}" in agent.ice("list").stderr
        assert_captured(agent, vault, [PROMPT])
        assert vault.why(rule.id).turn.text == PROMPT
        assert texts(vault.memories(kind="rule")) == [RULE] and not vault.memories(kind="inbox")

        other.connect()
        before = len(mock.requests)
        other.prompt("Good morning.")
        assert RULE in next(request for request in mock.requests[before:] if request.tools).text
        wait_for_job(vault)


@pytest.mark.parametrize("agent", [ClaudeCode, Codex], indirect=True)
def test_a_rule_quoted_from_a_scripts_prompt_waits(agent, mock):
    with Vault.open(agent.project / ".icevault", create=True) as vault:
        agent.connect()
        mock.replies = [agent.mcp("remember", text=RULE, rule=True, quote=QUOTE)]
        agent.prompt(PROMPT)
        assert_captured(agent, vault, [PROMPT])
        assert texts(vault.memories(kind="inbox")) == [RULE] and not vault.memories(kind="rule")
