"""Takes out of imported turns what a program put there, such as an agent's notices in a user's turn.

It runs once a turn has its id, so a rule added here revises the turns imported before, and never repeats them.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from icecli.agents import codex
from icecli.base.turn import ASSISTANT, DELEGATE, RESULT, USER, Turn

_NOTICE_TAGS = (
    "system[_-]instructions?|system-reminder|task[_-]notification|agent-message|teammate-message|cross-session-message"
    "|background-task-notification|bash-notification|state_snapshot|hook_context|environment_details"
    f"|{'|'.join(codex.NOTICE_TAGS)}"
)
# Only at the start of a line: in a sentence, the user is talking about the tag.
_NOTICE = re.compile(rf"(?ms)^[ \t]*<({_NOTICE_TAGS})(?: [^<>]*)?>.*?(?:</\1>|\Z)")
_WHOLE_NOTICES = (
    "[SYSTEM NOTIFICATION",
    "[Request interrupted",
    "This session is being continued from a previous conversation",
    codex.SUMMARY_OPENING,
    "System: Please continue.",
)
_REFERENCED_FILES = re.compile(r"(?ms)^--- Content from referenced files ---$.*?(?:^--- End of content ---$|\Z)")
_LOADED_CONTEXT = re.compile(r"(?s)\A<loaded_context>.*?</loaded_context>")  # It quotes our MCP server's instructions.
_EDITOR_STATE = re.compile(r"(?s)\A# (?:Context from my IDE setup|Files mentioned by the user):.*?## My request.*?:\n")
_WRAPPED = re.compile(r"(?s)\A<(user_input|user_query)(?: [^<>]*)?>(.*)</\1>\Z")

# What Cline sends to a model has tool results and its own prompts under the user's role, and tags what was typed.
_CLINE_REPORT = re.compile(r"\[\w+(?: for .*)?\] Result:|\[TASK RESUMPTION\]|\[ERROR\] You did not use a tool")
_CLINE_TYPED = re.compile(r"(?s)<(task|feedback|answer|user_message)>((?:(?!<\1>).)*?)</\1>")

_ENTITY = re.compile('\ue200\\w*entity\ue202\\["[^"]*", ?"([^"]*)"[^\ue200\ue201]*\ue201')
_CITATION = re.compile(
    " ?(?:\ue200[^\ue200\ue201]*\ue201|【[\\d:]+†[^【】]*】|\\b(?:file)?cite(?:turn\\d+[a-z]+\\d+)+)"
    "|[\ue203\ue204\ue206]"
)


def tidied(turns: Iterable[Turn]) -> Iterator[Turn]:
    """Remove what programs put in the turns. A turn that was all a program's is dropped."""
    for turn in turns:
        if turn.role == USER:
            text = _typed(turn.text)
            if text:
                yield replace(turn, text=text)
            elif _CLINE_REPORT.match(turn.text):
                yield replace(turn, role=RESULT)
        elif turn.role == ASSISTANT:
            if text := _CITATION.sub("", _ENTITY.sub(r"\1", turn.text)).strip():
                yield replace(turn, text=text)
        elif turn.role == DELEGATE:
            yield replace(turn, text=_LOADED_CONTEXT.sub("", turn.text).strip())
        else:
            yield turn


def _typed(text: str) -> str:
    if text.startswith(_WHOLE_NOTICES):
        return ""
    if _CLINE_REPORT.match(text) or (text.startswith("<task>") and "<environment_details>" in text):
        return "\n\n".join(words.strip() for _, words in _CLINE_TYPED.findall(text))
    for injected in (_NOTICE, _REFERENCED_FILES, _EDITOR_STATE):
        text = injected.sub("", text)
    return _WRAPPED.sub(r"\2", text.strip()).strip()
