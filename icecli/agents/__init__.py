"""One module for each coding agent: its settings, events, limits and history.

To add an agent, write its module beside these and list it below. If its history has a format of its own, give the
module a reader, and list that in `conversations/sources.py`.
"""

from icecli.agents.agent import CodingAgent, HookedAgent
from icecli.agents.aider import Aider
from icecli.agents.claude_code import ClaudeCode
from icecli.agents.cline import Cline
from icecli.agents.codex import Codex
from icecli.agents.copilot import Copilot
from icecli.agents.cursor import Cursor
from icecli.agents.gemini import Gemini
from icecli.agents.opencode import OpenCode
from icecli.agents.specstory import SpecStory

# SpecStory is last, as it saves copies of what the others keep.
KNOWN_AGENTS: tuple[CodingAgent, ...] = (
    ClaudeCode(),
    Codex(),
    Gemini(),
    Cursor(),
    OpenCode(),
    Aider(),
    Copilot(),
    Cline(),
    SpecStory(),
)

# Those that `ice connect` and `ice hook` take, by name.
AGENTS = {agent.name: agent for agent in KNOWN_AGENTS if isinstance(agent, HookedAgent)}
