"""Google's Gemini CLI."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from icecli.agents.agent import ALLOWED_TOOLS, Event, HookedAgent, Setting, Step
from icecli.agents.history_files import first_lines

_SUBAGENT_TOOL = "invoke_agent"
# What its transcript gains when turns leave the window: the reply that it puts after a summary, and a rewind.
_SIGNS_OF_LOSS = (b'"Got it. Thanks for the additional context!"', b'{"$rewindTo"')


class Gemini(HookedAgent):
    name = "gemini"
    title = "Gemini CLI"
    instruction_files = ("GEMINI.md",)
    events: Mapping[str, Step] = {
        "SessionStart": Step.START,
        "BeforeAgent": Step.PROMPT,
        "BeforeTool": Step.SUBAGENT,
        "AfterTool": Step.AFTER_TOOL,
        "AfterAgent": Step.STOP,
        "PreCompress": Step.COMPACT,
        "SessionEnd": Step.END,
    }
    matchers: Mapping[Step, str] = {Step.SUBAGENT: _SUBAGENT_TOOL, Step.COMPACT: "manual"}
    # Not at the start: that context goes before the first prompt, and a resume drops a message that opens with it.
    takes_context_at = frozenset({Step.PROMPT, Step.AFTER_TOOL, Step.SUBAGENT})
    names_subagents = False
    advice = "Restart Gemini CLI, and trust this folder if it asks."
    program = "gemini"

    def hooks_file(self, project: Path | None) -> Path:
        return (project or Path.home()) / ".gemini/settings.json"

    def mcp_file(self, project: Path | None) -> Path:
        return self.hooks_file(project)

    def hook_timeout(self, step: Step) -> int:
        return super().hook_timeout(step) * 1000  # Milliseconds.

    def tool_settings(self, project: Path | None) -> list[Setting]:
        allowed = [f"mcp_ice_{tool}" for tool in ALLOWED_TOOLS]
        users_own = _allowed_tools(self.hooks_file(None)) if project else []
        inherited = tuple(tool for tool in users_own if tool not in allowed)
        return [Setting(self.hooks_file(project), ("tools", "allowed"), allowed, inherited)]

    def step_of(self, event: Event) -> Step | None:
        step = super().step_of(event)
        # An automatic `PreCompress` comes before every request, whether or not anything is then compressed.
        return None if step == Step.COMPACT and event.get("trigger") == "auto" else step

    def ends_subagent(self, event: Event) -> bool:
        return self.step_of(event) == Step.AFTER_TOOL and event.get("tool_name") == _SUBAGENT_TOOL

    def window_mark(self, event: Event) -> int:
        transcript = self.transcript_of(event)
        return sum(map(transcript.read_bytes().count, _SIGNS_OF_LOSS)) if transcript else 0

    def output(self, event: Event, context: str) -> dict[str, Any]:
        if context and self.step_of(event) == Step.SUBAGENT:  # No hook fires for a subagent, so it goes with the task.
            task = event.get("tool_input") or {}
            with_rules = {**task, "prompt": f"{task.get('prompt', '')}\n\n{context}"}
            return {"hookSpecificOutput": {"hookEventName": "BeforeTool", "tool_input": with_rules}}
        return super().output(event, context)

    def reply_of(self, event: Event) -> str:
        return str(event.get("prompt_response") or "") or super().reply_of(event)

    def histories(self, project: Path) -> Iterable[Path]:
        """It names a project by a hash of its path: in a folder's name, or in a file's header."""
        import hashlib

        digest = hashlib.sha256(os.fsencode(project)).hexdigest()
        for path in Path.home().glob(".gemini/tmp/*/chats/**/*.json*"):
            if digest in path.parts or any(digest.encode() in line for line in first_lines(path, 5)):
                yield path


def _allowed_tools(settings: Path) -> list[str]:
    try:
        return list(json.loads(settings.read_bytes())["tools"]["allowed"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):  # No list that can be read: nothing to carry over.
        return []
