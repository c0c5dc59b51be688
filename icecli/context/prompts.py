"""Decides what an agent is given at a prompt: a whole decision, a one-line pointer, or nothing.

A question about the past gets the passages that answer it. A request for work gets the notes that bear on it, and an
earlier episode only if that stands well above all others and above what the agent's own conversation has.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from icecli.base.encoding import one_line
from icecli.base.prose import without_narration
from icecli.base.settings import is_switched_on
from icecli.base.turn import ASSISTANT, USER
from icecli.context import episodes, recall
from icecli.context.budget import Packer
from icecli.context.item import Item
from icecli.context.pinned import with_their_rules
from icecli.context.request import Request
from icecli.conversations.requests import asks_about_the_past, asks_for_a_fact, is_chore, points_back
from icecli.conversations.tool_output import error_messages
from icecli.index.store import Store
from icecli.index.turns import TurnRow
from icecli.retrieval.episodes import Candidate, rank_conversations, stretch
from icecli.retrieval.filters import COMMIT
from icecli.retrieval.query import is_only_a_request, read_query
from icecli.retrieval.symbols import find_definitions
from icecli.vault.layout import NOTE_KINDS
from icecli.workspace.files import Workspace

_NOTE_KINDS = (*NOTE_KINDS, "inbox")
_SUBJECT_CHARS = 700
_ANSWER_TOKENS = 1500
_NOTE_TOKENS = 400
EPISODE_TOKENS = 1300
_EPISODES_TOKENS = 1900  # For one with those that came later.
_MOST_LATER = 2
_MOST_NAMES = 2

# These are scores of `retrieval.episodes`, chosen on benchmarks/decisions.py and benchmarks/quiet.py together.
_STANDS_OUT, _CLEAR_LEAD = 0.66, 0.18
_LIKELY, _SOME_LEAD = 0.58, 0.08
_UNRELATED = 0.45  # What the third best is taken to score at least, in a vault that has few conversations.
_SAME_SUBJECT = 0.66  # Between one episode's end and another episode.
# These are scores of `retrieval.search`.
_ANSWERS_THE_PAST, _ANSWERS_A_FACT = 0.3, 0.42
_NOTE_BEARS_ON_WORK = 0.42


def recall_for_prompt(store: Store, request: Request, packer: Packer) -> None:
    """Add what bears on the prompt and is not in the agent's window."""
    prompt = request.query.strip()
    is_past = asks_about_the_past(prompt)
    if not is_switched_on("recall") or (not is_past and (is_chore(prompt) or (request.recent and points_back(prompt)))):
        return
    request = replace(request, query=subject_of(prompt), recent=request.recent if is_past else ())
    ranked = rank_conversations(store, request.query)
    # What matches in the agent's own window is what the prompt most likely means.
    own = max((each.score for each in ranked if _is_in_window(each, request)), default=0.0)
    others = [each for each in ranked if not _is_in_window(each, request)]
    is_news = bool(others) and others[0].score > own + (-_SOME_LEAD if is_past else _SOME_LEAD)
    if is_past or asks_for_a_fact(prompt):
        _add_answers(
            store, request, packer, _ANSWERS_THE_PAST if is_past else _ANSWERS_A_FACT, with_turns=is_news or not own
        )
    else:
        notes, _ = recall.choose(store, recall.find(store, request, 0, _NOTE_KINDS), request.query, packer.chosen)
        is_close = bool(notes) and notes[0].score >= _NOTE_BEARS_ON_WORK
        packer.within(_NOTE_TOKENS).fill([note for note in notes if is_close and not request.seen.has(note)])
        _add_episodes(store, request, packer, others, own)
    places = with_their_rules(store, request.agent, _places(store, request.query), request.seen)
    packer.fill([place for place in places if not request.seen.has(place)])


def subject_of(prompt: str) -> str:
    """Return what to search for. Of a long prompt that is its opening, and of a pasted log its errors."""
    prompt = re.sub(r"@?https?://\S+", " ", prompt)
    errors = error_messages(prompt) if len(prompt) > _SUBJECT_CHARS and prompt.count("\n") > 5 else []
    if errors:
        return "\n".join([prompt[:_SUBJECT_CHARS].partition("\n\n")[0][:300], *(error[-200:] for error in errors[:2])])
    return prompt if len(prompt) <= _SUBJECT_CHARS else f"{prompt[: _SUBJECT_CHARS - 200]}\n{prompt[-200:]}"


def add_whole(store: Store, request: Request, packer: Packer, candidate: Candidate) -> None:
    """Add an episode with the later ones on its subject. If they do not all fit, point to them: none goes alone."""
    rows = stretch(store, candidate)
    chain = [(rows, candidate), *_later(store, request, rows)]
    tokens = min(EPISODE_TOKENS, min(_EPISODES_TOKENS, packer.room() - 100) // len(chain))
    items = [
        episodes.whole(store, *each, tokens * 9 // 10 if chain[1:] else tokens, packer.count_tokens) for each in chain
    ]
    if request.seen.has(items[0]):
        return
    trial = replace(packer, chosen=[*packer.chosen, *items])
    if tokens >= _NOTE_TOKENS and trial.room() >= 0:
        packer.chosen += [replace(item, tokens=packer.count_tokens(item.text)) for item in items]
    else:
        packer.fill([episodes.pointer(store, rows, "no room for the whole") for rows, _ in reversed(chain)])


def _add_answers(store: Store, request: Request, packer: Packer, least: float, *, with_turns: bool) -> None:
    kinds = (*_NOTE_KINDS, COMMIT, *(["turn"] if with_turns else []))
    good, _ = recall.choose(store, recall.find(store, request, _ANSWER_TOKENS, kinds), request.query, packer.chosen)
    turns = [_telling(item) for item in recall.close_turns(good)]
    turns = [item for item in turns if item.text and turns[0].score >= least]
    found = sorted([*(item for item in good if item.section != "turns"), *turns], key=lambda item: -item.score)
    packer.within(_ANSWER_TOKENS).fill([item for item in found if not request.seen.has(item)])


def _telling(item: Item) -> Item:
    """Blank a turn or a passage that only asks for something or only announces a step."""
    is_empty = (
        is_only_a_request(item.text) if item.label == USER else 2 * len(without_narration(item.text)) < len(item.text)
    )
    return replace(item, text="") if is_empty else item


def _add_episodes(store: Store, request: Request, packer: Packer, ranked: Sequence[Candidate], own: float) -> None:
    # The third best shows what chance gives. The second may be the same decision, amended.
    usual = max(_UNRELATED, own, *(each.score for each in ranked[2:3]))
    for each in ranked[:2]:
        if each is ranked[0] and each.score >= _STANDS_OUT and each.score - usual >= _CLEAR_LEAD:
            add_whole(store, request, packer, each)
        elif each.score >= _LIKELY and each.score - usual >= _SOME_LEAD:
            item = episodes.pointer(store, stretch(store, each), f"likely ({each.score:.2f})")
            if not request.seen.has(item) and all(other.session != item.session for other in packer.chosen):
                packer.fill([item])


def _later(store: Store, request: Request, rows: Sequence[TurnRow]) -> list[tuple[list[TurnRow], Candidate]]:
    """Return the episodes that took up this one's subject again, and so may have changed its decision."""
    last = rows[-1]
    outcome = next((row.turn.text for row in reversed(rows) if row.turn.role == ASSISTANT), "")
    text = f"{without_narration(outcome)[-400:]}\n{rows[0].turn.text[:300]}"

    def is_later(row: TurnRow) -> bool:
        return row.spoken > last.spoken if row.conversation == last.conversation else row.turn.time > last.turn.time

    found = [each for each in rank_conversations(store, text, is_later) if each.score >= _SAME_SUBJECT]
    found = sorted((each for each in found if not _is_in_window(each, request)), key=lambda each: -each.score)
    later = [([row for row in stretch(store, each) if is_later(row)], each) for each in found[:_MOST_LATER]]
    return sorted(later, key=lambda pair: pair[0][0].turn.time)


def _is_in_window(candidate: Candidate, request: Request) -> bool:
    return candidate.best.conversation == request.conversation and candidate.best.turn.id in request.seen.ids


def _places(store: Store, query: str) -> list[Item]:
    """Return `path:line` for each identifier in the prompt that has one definition. The agent reads the file itself."""
    names = [name for name, sureness in read_query(query).symbols.items() if sureness >= 1]
    if not (names and len(store.index.files.words)):
        return []
    workspace, items = Workspace(store), []
    for name in names[: 2 * _MOST_NAMES]:
        if len(defined := find_definitions(workspace, store.index.files, name)) == 1:
            file, lines, definition = defined[0]
            label, line = workspace.label(file), definition.head
            item = Item("code", f"{label}:{line}-{line}", "code", one_line(lines[line - 1], 100), "named", label=label)
            item = replace(item, path=file.path, start_line=line, end_line=line)
            items.append(item.with_source(root=str(workspace.sources[file.source].root), is_pointer=True))
    return items[:_MOST_NAMES]
