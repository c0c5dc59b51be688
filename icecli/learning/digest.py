"""A conversation's digest: sentences picked from its raw turns, and a model's handoff if there is one."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from icecli.base.encoding import one_line
from icecli.base.ids import make_id
from icecli.base.prose import literals
from icecli.base.secrets import redact
from icecli.base.terms import content_terms
from icecli.base.turn import ASSISTANT, CALL, DELEGATE, RESULT, USER, Turn
from icecli.conversations.branch import project_checkouts
from icecli.conversations.handoff import Handoff, in_project, is_edit, named_files, paths_in
from icecli.conversations.requests import gist, is_request
from icecli.learning.sentences import Sentence, is_document, own_sentences
from icecli.vault.change import Change
from icecli.vault.document import Document
from icecli.vault.layout import DIGEST_SECTIONS, HANDOFF_SECTIONS, HANDOFF_UNTIL, digest_path

GOAL, DECISIONS, PROBLEMS, FILES, VALUES = DIGEST_SECTIONS
_TURNS_PER_STRETCH = 40
_PER_STRETCH = {GOAL: 1, DECISIONS: 3, PROBLEMS: 2, FILES: 8, VALUES: 4}
_LONGEST_LINE = 300
_READ_CHARS = 12_000  # Past this, a turn is a paste.
_SOLVED = re.compile(
    r"(?i)\b(?:fixed|resolved|solved|works now|now (?:works|pass\w*)|(?:is|are|that's|it's) (?:passing|done))\b"
)
_DECISION = re.compile(
    r"(?i)\b(?:decided|agreed|settled on|opted (?:for|to)|(?:we|i) chose|(?:go|going|went|stick|sticking) with"
    r"|(?:let's|we'll|we will) (?:use|keep|switch)|switch(?:ed|ing) to|decision:)"
)
_TASK = re.compile(r"(?i)\b(?:todo:|remind me|(?:still|later) (?:need|have) to|next step is)")
_TROUBLE = re.compile(
    r"(?i)\b(?:fail(?:s|ed|ing)|errors?|broken|crash(?:es|ed|ing)?|hangs|flaky|bug|(?:doesn't|does not|not) work)"
)
_NOT_YET = re.compile(r"(?i)\b(?:not|still|if|once|until|should)\b|n't")
_BLOB = re.compile(r"\S{300,}")
_SETTING = re.compile(r"(?i)\b(?:port|version|limit|timeout|commit|PR|set to|defaults? to)\b.{0,20}\d")
_ASKS = re.compile(r"(?i)\b(?:help|need|want|please|let's|can you|could you|how|why|fix|add|implement|write|build)\b")

_MOST_LINES = 4


@dataclass(frozen=True)
class DigestLine:
    section: str
    text: str
    turn: Turn

    @property
    def id(self) -> str:
        return make_id("digest", self.turn.id, self.text)


def pick_lines(turns: Sequence[Turn]) -> Iterator[DigestLine]:
    """A long conversation gets a few lines for each stretch. The user's words come before the assistant's."""
    for start in range(0, len(turns), _TURNS_PER_STRETCH):
        taken: Counter[str] = Counter()
        stretch = sorted(turns[start : start + _TURNS_PER_STRETCH], key=lambda turn: turn.role != USER)
        for line in {(line.section, line.text): line for turn in stretch for line in _lines(turn)}.values():
            taken[line.section] += 1
            if taken[line.section] <= _PER_STRETCH[line.section]:
                yield line


def write_digest(change: Change, conversation: str, lines: Sequence[DigestLine], turns: Sequence[Turn]) -> None:
    """Add lines, and take out the problems that `turns` say are solved."""
    document = change.document(digest_path(conversation))
    known = document.memories()
    seen = {one_line(memory.text) for memory in known}
    has_goal = any(memory.heading == GOAL for memory in known)
    checkouts = project_checkouts(change.folder)
    lines = [replace(line, text=in_project(line.text, checkouts)) if line.section == FILES else line for line in lines]
    for line in sorted(lines, key=lambda line: DIGEST_SECTIONS.index(line.section)):
        if not line.text or line.text in seen or (line.section == GOAL and has_goal):
            continue
        if not document.lines:
            document.splice(0, 0, [f"# Conversation {conversation}"])
        seen.add(line.text)
        if line.section == GOAL:
            has_goal = True
        document.append(line.text, {"id": line.id, "at": f"{line.turn.time[:16]}Z", "from": line.turn.id}, line.section)
    _drop_solved(document, turns)


def _drop_solved(document: Document, turns: Sequence[Turn]) -> None:
    position = {turn.id: at for at, turn in enumerate(turns)}
    solved = [
        (at, content_terms(sentence.text))
        for at, turn in enumerate(turns)
        if turn.role in (USER, ASSISTANT) and _SOLVED.search(turn.text)
        for sentence in own_sentences(_without_long_words(turn.text))
        if _SOLVED.search(sentence.text) and not _NOT_YET.search(sentence.text) and not sentence.is_question
    ]
    if not solved:
        return
    for memory in document.memories():
        raised, terms = position.get(memory.meta.get("from", ""), -1), content_terms(memory.text)
        is_ours = memory.heading == PROBLEMS and "from" in memory.meta
        if is_ours and any(at > raised and len(terms & said) >= min(2, len(said) - 1) > 0 for at, said in solved):
            document.remove({memory.id})


def _lines(turn: Turn) -> Iterator[DigestLine]:
    if turn.role == CALL:
        yield from (DigestLine(FILES, path, turn) for path in named_files(turn) if is_edit(turn))
    elif turn.role != RESULT:
        goal = gist(turn.text, _LONGEST_LINE) if turn.role in (USER, DELEGATE) and is_request(turn.text) else ""
        if goal and (_ASKS.search(goal) or "?" in goal or is_document(turn.text)):
            yield DigestLine(GOAL, goal, turn)
        for sentence in own_sentences(_without_long_words(turn.text)):
            is_worth_a_line = len(sentence.text) <= _LONGEST_LINE and len(content_terms(sentence.text)) >= 2
            if is_worth_a_line and (section := _section(sentence, turn.role)):
                yield DigestLine(section, one_line(sentence.text), turn)
            yield from (DigestLine(FILES, path, turn) for path in paths_in(sentence.text) if "/" in path)


def _without_long_words(text: str) -> str:
    """A blob or a long run of one character says nothing, and is slow to match."""
    return _BLOB.sub("…", text[:_READ_CHARS])


def _section(sentence: Sentence, role: str) -> str | None:
    text = sentence.own_words
    is_next_step = role != USER and re.search(r"(?i)(?:let's|will|'ll) use", text)
    if _DECISION.search(text) and not (sentence.is_question or is_next_step):
        return DECISIONS
    is_open = _TROUBLE.search(text) and (role == USER or re.search(r"(?i)\b(?:still|remain\w*|unable)\b", text))
    if _TASK.search(text) or (is_open and not _SOLVED.search(text) and len(content_terms(text)) > 2):
        return PROBLEMS
    has_value = literals(text) if role == USER else _SETTING.search(text)
    return VALUES if has_value and not sentence.is_question and not text.endswith(":") else None


def write_handoff(change: Change, conversation: str, handoff: Handoff, until: Turn) -> None:
    """Replace the conversation's handoff. `until` is the last turn that its writer read."""
    document, forgotten = change.document(digest_path(conversation)), change.forgotten().ids
    document.remove({memory.id for memory in document.memories() if HANDOFF_UNTIL in memory.meta})
    parts = [handoff.request] if handoff.request else [], handoff.done, handoff.open
    for heading, lines in zip(HANDOFF_SECTIONS, parts, strict=True):
        sources = {one_line(redact(line.text), _LONGEST_LINE): line.turn for line in lines[:_MOST_LINES]}
        for text, turn in sources.items():
            id_ = make_id("handoff", heading, turn.id, text)
            if not text or id_ in forgotten or turn.id in forgotten:
                continue
            if not document.lines:
                document.splice(0, 0, [f"# Conversation {conversation}"])
            mark = {"id": id_, "at": f"{turn.time[:16]}Z", "from": turn.id, HANDOFF_UNTIL: until.id}
            document.append(text, mark, heading)
