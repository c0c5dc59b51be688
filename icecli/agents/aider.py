"""aider. It has no hooks, so only its `.aider.chat.history.md` is read."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from pathlib import Path

from icecli.agents.agent import CodingAgent
from icecli.agents.transcript import ParsedMessage, Transcript
from icecli.base.ids import make_id
from icecli.base.turn import ASSISTANT, RESULT, USER

NAME = "aider"

_START = re.compile(r"(?m)^# aider chat started at (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)")
_PLAN_ACCEPTED = re.compile(r"(?im)^Edit the files\?.*: *(?:y|yes)?$")
_THINKING = re.compile(r"(?s)<(think[\w-]*)>(?:(?!<think).)*?</\1>")
_MODE = re.compile(r"/(?:architect|ask|code|context)\s+")


def recognises(head: str) -> bool:
    return bool(_START.search(head))


def read(lines: Iterable[str]) -> Iterator[Transcript]:
    started, body = "", list[str]()
    for line in lines:
        if found := _START.match(line):
            yield from _session(started, body)
            started, body = found[1], []
        else:
            body.append(line.rstrip("\n"))
    yield from _session(started, body)


def _session(started: str, lines: list[str]) -> Iterator[Transcript]:
    groups = groupby(_attributed(lines), key=lambda pair: pair[0])
    turns = [(role, "\n".join(text for _, text in group).strip()) for role, group in groups]
    opening = next((text for role, text in turns if role == USER), None)
    if started and opening:
        try:
            time = datetime.fromisoformat(started).astimezone().isoformat()  # It is local time.
        except (ValueError, OverflowError):
            time = started
        # Keyed by position, so that a reply which was still being written is revised, not repeated.
        parsed = [
            ParsedMessage(role, text, time, "aider" if role == RESULT else "", key=f"{started}/{opening}/{number}")
            for number, (role, text) in enumerate(turns)
        ]
        yield Transcript(_without_echoes(parsed), f"aider {started} {make_id(opening)[:4]}")


def _without_echoes(turns: list[ParsedMessage]) -> Iterator[ParsedMessage]:
    """What aider hands from one model to another is logged as if typed: an architect's plan, or the text of `/ask`."""
    since_prompt: list[ParsedMessage] = []
    for turn in turns:
        if turn.role != USER:
            since_prompt.append(turn)
            yield turn
            continue
        earlier, since_prompt = since_prompt, []
        if _repeats_reply(turn.text, earlier):
            continue
        if earlier and earlier[-1].role == RESULT and _PLAN_ACCEPTED.search(earlier[-1].text):
            turn.role = ASSISTANT
        elif mode := _MODE.match(turn.text):
            text = turn.text[mode.end() :]
            first, second = text[: len(text) // 2].strip(), text[len(text) // 2 :].strip()
            turn.text = first if first == second else turn.text
        yield turn


def _repeats_reply(text: str, earlier: list[ParsedMessage]) -> bool:
    """The reply's own quotes were taken for aider's output, so they are left out of both."""
    reply = _THINKING.sub("", " ".join(turn.text for turn in earlier if turn.role == ASSISTANT)).split()
    words = re.sub(r"(?m)^>( .*)?$", "", text).split()
    return len(words) > 2 and words == reply


def _attributed(lines: list[str]) -> Iterator[tuple[str, str]]:
    """aider ends the user's lines with two spaces, which tells them from a reply's own headings."""
    is_marked = next((line.endswith("  ") for line in lines if line.startswith("#### ")), False)
    role, previous, fenced = "", "", False
    for line in lines:
        if not line.strip():
            yield from [(role, "")] if role else []
            continue
        is_own_heading = role == ASSISTANT and (not line.endswith("  ") if is_marked else previous.endswith(":"))
        if fenced and not (is_marked and line.startswith(("#### ", "> ")) and line.endswith("  ")):
            role, text = ASSISTANT, line
        elif line.startswith(("#### ", "####\t")) and not is_own_heading:
            role, text = USER, line[5:].rstrip()
        elif line.startswith("> ") or line.rstrip() == ">":
            role, text = RESULT, line[2:].rstrip()
        else:
            role, text = ASSISTANT, line
        fenced = role == ASSISTANT and fenced != line.startswith("```")
        previous = line.rstrip()
        yield role, text


class Aider(CodingAgent):
    name = "aider"
    title = "aider"

    def histories(self, project: Path) -> Iterable[Path]:
        return project.glob(".aider.chat.history.md")
