"""Decides what an agent is given at a prompt: a whole decision, a one-line pointer, or nothing.

A question about the past gets the passages that answer it. A request for work gets the notes that bear on it, and an
earlier episode only if that stands well above all others and above what the agent's own conversation has.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from icecli.base.encoding import one_line
from icecli.base.prose import IDENTIFIER, is_narration, stands_in, without_narration
from icecli.base.settings import is_switched_on
from icecli.base.terms import content_terms, words
from icecli.base.turn import ASSISTANT, USER
from icecli.context import episodes, recall
from icecli.context.budget import Packer
from icecli.context.item import Item
from icecli.context.pinned import with_their_rules
from icecli.context.request import Request
from icecli.conversations.requests import asks_about_the_past, asks_for_a_fact, is_chore, is_housekeeping, points_back
from icecli.conversations.tool_output import error_messages
from icecli.index.store import Store
from icecli.index.turns import TurnRow
from icecli.retrieval.episodes import Candidate, has_ruling, is_dead_end, rank_conversations, reverses, stretch
from icecli.retrieval.filters import COMMIT
from icecli.retrieval.query import is_only_a_request, read_query
from icecli.retrieval.symbols import find_definitions
from icecli.vault.layout import NOTE_KINDS
from icecli.workspace.files import Workspace

_NOTE_KINDS = (*NOTE_KINDS, "inbox")
_SUBJECT_CHARS = 700
_ANSWER_TOKENS = 1500
_NOTE_TOKENS = 400
_EPISODE_TOKENS = 1300
_EPISODES_TOKENS = 2000  # For one with the others on its subject.
_MOST_OTHERS = 2
_MOST_NAMES = 2
_FEW_WORDS = 5
_DEAD_END_TOKENS = 450
_SHORT_CHARS = 2500
_BRIEF_CHARS = 120

# These are scores of `retrieval.episodes`, chosen on benchmarks/decisions.py and benchmarks/quiet.py together.
# Each bar is the least score, and the least lead over what chance and the agent's own conversation give.
_STANDS_OUT = 0.68, 0.18
_STANDS_OUT_IF_BRIEF = 0.5, 0.18  # A question or a terse request shares few words with anything.
_LIKELY = 0.58, 0.08
_NAMED = 0.3, 0.12  # A terse prompt matches nothing well, but it may name code that only one conversation wrote.
_CHANCE = 0.35  # Where there is no third conversation to show it.
_DEAD_END, _DEAD_END_FOR_FEW_WORDS = 0.55, 0.25  # The least scores.
_SAME_SUBJECT, _NEAR_SUBJECT = 0.7, 0.62  # Between one episode's end and another episode.
_SUBJECT_OF_A_REVERSAL = 0.5  # A change of mind is said in few words, and missing one misleads.
# These are scores of `retrieval.search`.
_ANSWERS_THE_PAST, _ANSWERS_A_FACT = 0.3, 0.42
_NOTE_BEARS_ON_WORK = 0.42


@dataclass(frozen=True)
class _Ranking:
    """The conversations outside the agent's window, best first, and the best score inside it."""

    others: Sequence[Candidate]
    own: float

    def passes(self, bar: tuple[float, float]) -> bool:
        # The third best shows what chance gives. The second may be the same decision, amended.
        usual = max(self.own, self.others[2].score if self.others[2:] else _CHANCE)
        return bool(self.others) and self.others[0].score >= max(bar[0], usual + bar[1])


def recall_for_prompt(store: Store, request: Request, packer: Packer) -> None:
    """Add what bears on the prompt and is not in the agent's window."""
    prompt, has_begun = request.query.strip(), bool(request.recent)
    is_past = asks_about_the_past(prompt)
    if not is_switched_on("ICE_RECALL") or (not is_past and (is_chore(prompt) or (has_begun and points_back(prompt)))):
        return
    request = replace(request, query=subject_of(prompt), recent=request.recent if is_past else ())
    ranked = rank_conversations(store, request.query)
    own = max((each.score for each in ranked if _is_in_window(each, request)), default=0.0)
    ranking = _Ranking([each for each in ranked if not _is_in_window(each, request)], own)
    # In mid-conversation, a question that is not about the past is mostly about the work in hand.
    is_question = is_past or asks_for_a_fact(prompt)
    if not is_housekeeping(prompt) or is_question:
        _add_episode(store, request, packer, ranking, is_question)
    if is_question:
        is_elsewhere = not has_begun or (is_past and (not ranked or ranking.passes((0, -_LIKELY[1]))))
        _add_answers(store, request, packer, _ANSWERS_THE_PAST if is_past else _ANSWERS_A_FACT, is_elsewhere)
    else:
        _add_notes(store, request, packer)
    if not (is_past or is_housekeeping(prompt) or any(item.section == "episodes" for item in packer.chosen)):
        _warn_of_a_dead_end(store, request, packer, ranking)
    places = with_their_rules(store, request.agent, _places(store, request.query), request.seen)
    packer.fill([place for place in places if not request.seen.has(place)])


def subject_of(prompt: str) -> str:
    """Return what to search for. Of a long prompt that is its opening, and of a pasted log its errors."""
    prompt = re.sub(r"@?https?://\S+", " ", prompt)
    errors = error_messages(prompt) if len(prompt) > _SUBJECT_CHARS and prompt.count("\n") > 5 else []
    if errors:
        return "\n".join([prompt[:_SUBJECT_CHARS].partition("\n\n")[0][:300], *(error[-200:] for error in errors[:2])])
    return prompt if len(prompt) <= _SUBJECT_CHARS else f"{prompt[: _SUBJECT_CHARS - 200]}\n{prompt[-200:]}"


def confirmed(
    store: Store, ranked: Sequence[Candidate], naming: set[str], naming_the_work: set[str]
) -> list[Candidate]:
    """Return those of the best two episodes that a file confirms.

    The conversations in `naming` name that file, and those in `naming_the_work` the definition that the prompt names.
    """
    likely = [each for each in ranked[:2] if each.score >= _LIKELY[0] and each.best.conversation in naming]
    return [
        each
        for each in likely
        if each.best.conversation in naming_the_work or _is_a_decision(stretch(store, each), each)
    ]


def add_whole(
    store: Store, request: Request, packer: Packer, ranked: Sequence[Candidate], tokens: int = _EPISODE_TOKENS
) -> None:
    """Add the best episode with the others on its subject. If they do not all fit, point to them: none goes alone."""
    rows = stretch(store, ranked[0])
    same, near = _on_its_subject(store, request, rows, {each.best.conversation for each in ranked[:2]})
    chain = sorted([(rows, ranked[0]), *same], key=lambda pair: (pair[0][0].turn.time, pair[0][0].spoken))
    tokens = min(tokens, (min(_EPISODES_TOKENS, packer.room()) - 150) // len(chain))
    items = [episodes.whole(store, *each, tokens, packer.count_tokens) for each in chain]
    items = [replace(item, tokens=packer.count_tokens(item.text)) for item in items]
    new = [item for item in items if not request.seen.has(item)]
    if tokens >= _NOTE_TOKENS and replace(packer, chosen=[*packer.chosen, *new]).room() >= 0:
        packer.chosen += new
    else:
        near += [candidate for _, candidate in reversed(chain)]
    for candidate in near if new else ():
        _add_pointer(store, request, packer, candidate, "may amend it")


def _warn_of_a_dead_end(store: Store, request: Request, packer: Packer, ranking: _Ranking) -> None:
    """Add an episode in which something that the prompt names was tried and given up. It needs less of a match."""
    least = _DEAD_END_FOR_FEW_WORDS if len(content_terms(request.query)) <= _FEW_WORDS else _DEAD_END
    for candidate in ranking.others[:3]:
        if candidate.score >= max(least, ranking.own) and is_dead_end(store, candidate):
            # The episode takes the place of any passages of it, or pointer to it.
            packer.chosen[:] = [item for item in packer.chosen if item.session != candidate.best.conversation]
            add_whole(store, request, packer, [candidate], _DEAD_END_TOKENS)
            return


def _add_episode(store: Store, request: Request, packer: Packer, ranking: _Ranking, is_question: bool) -> None:
    """Add the best episode whole if it stands out and holds a decision, and otherwise mostly a pointer."""
    is_brief = is_question or len(request.query) <= _BRIEF_CHARS
    stands_out = ranking.passes(_STANDS_OUT_IF_BRIEF if is_brief else _STANDS_OUT)
    is_named = ranking.passes(_NAMED) and ranking.others[0].is_named
    if not (stands_out or is_named or ranking.passes(_LIKELY)):
        return
    best = ranking.others[0]
    rows = stretch(store, best)
    if all(row.turn.text == request.query for row in rows):
        return  # The same prompt, which got no reply.
    may_be_long = not is_question and ranking.passes(_STANDS_OUT)
    is_a_decision = (stands_out or is_named) and _is_a_decision(rows, best, may_be_long=may_be_long)
    # A short episode that is only likely is still worth its tokens if the user ruled in it, or later reversed it.
    if is_a_decision or (
        _is_short(rows) and (has_ruling(rows, best, anywhere=True) or _is_reversed(store, request, rows))
    ):
        add_whole(store, request, packer, ranking.others)
    else:
        _add_pointer(store, request, packer, best, "likely")


def _is_a_decision(rows: Sequence[TurnRow], candidate: Candidate, *, may_be_long: bool = True) -> bool:
    """Return whether an episode is short, or the user ruled on something in it. Any other is a mere log of work."""
    return _is_short(rows) or (may_be_long and has_ruling(rows, candidate))


def _is_short(rows: Sequence[TurnRow]) -> bool:
    return sum(len(row.turn.text) for row in rows) <= _SHORT_CHARS


def _is_reversed(store: Store, request: Request, rows: Sequence[TurnRow]) -> bool:
    later, _ = _on_its_subject(store, request, rows, leading=set())
    return any(_may_reverse(candidate, request) for _, candidate in later)


def _may_reverse(later: Candidate, request: Request) -> bool:
    """Return whether the user changed their mind there, or spoke again of an identifier that the prompt names."""
    names = [word for word in words(request.query or "".join(request.recent[:1])) if IDENTIFIER.search(word)]
    said = [match.text for match in later.matches if match.row.turn.role == USER]
    return reverses(later) or any(stands_in(name, text) for name in names[:_MOST_NAMES] for text in said)


def _add_pointer(store: Store, request: Request, packer: Packer, candidate: Candidate, why: str) -> None:
    rows = [row for row in stretch(store, candidate) if row.spoken <= candidate.best.spoken]
    item = episodes.pointer(store, rows[::-1], f"{why} ({candidate.score:.2f})")
    packer.fill([] if request.seen.has(item) else [item])


def _add_notes(store: Store, request: Request, packer: Packer) -> None:
    notes, _ = recall.choose(store, recall.find(store, request, 0, _NOTE_KINDS), request.query, packer.chosen)
    close = [note for note in notes if note.score >= _NOTE_BEARS_ON_WORK]
    packer.within(_NOTE_TOKENS).fill([note for note in close if not request.seen.has(note)])


def _add_answers(store: Store, request: Request, packer: Packer, least: float, with_turns: bool) -> None:
    """Add the notes, commits and passages that answer a question. The best passage must score `least`."""
    kinds = (*_NOTE_KINDS, COMMIT, *(["turn"] if with_turns else []))
    good, _ = recall.choose(store, recall.find(store, request, _ANSWER_TOKENS, kinds), request.query, packer.chosen)
    given = {part.id for item in packer.chosen for part in item.source.parts}
    turns = [item for item in recall.close_turns(good) if _tells(item)]
    turns = [item for item in turns if turns[0].score >= least and item.id not in given]
    found = sorted([*(item for item in good if item.section != "turns"), *turns], key=lambda item: -item.score)
    packer.within(_ANSWER_TOKENS).fill([item for item in found if not request.seen.has(item)])


def _tells(item: Item) -> bool:
    """Return whether a turn or a passage does more than ask for something or announce a step."""
    return not (is_only_a_request(item.text) if item.label == USER else is_narration(item.text))


def _on_its_subject(
    store: Store, request: Request, rows: Sequence[TurnRow], leading: set[str]
) -> tuple[list[tuple[list[TurnRow], Candidate]], list[Candidate]]:
    """Return the other episodes on this one's subject, and a later one that only may be.

    Any later one may have changed the decision. An earlier one counts only if it is among the prompt's `leading` ones.
    """
    last = rows[-1]
    outcome = next((row.turn.text for row in reversed(rows) if row.turn.role == ASSISTANT), "")
    text = f"{without_narration(outcome)[-400:]}\n{rows[0].turn.text[:300]}"

    def is_later(row: TurnRow) -> bool:
        return row.spoken > last.spoken if row.conversation == last.conversation else row.turn.time > last.turn.time

    def counts(row: TurnRow) -> bool:
        return is_later(row) or row.conversation in leading - {last.conversation}

    found = [each for each in rank_conversations(store, text, counts) if not _is_in_window(each, request)]
    reversals = [each for each in found if is_later(each.best) and _may_reverse(each, request)]
    same = [each for each in found if each.score >= (_SUBJECT_OF_A_REVERSAL if each in reversals else _SAME_SUBJECT)]
    # The latest has the last word, but a mere mention must not crowd out a change of mind.
    same = sorted(same, key=lambda each: (reverses(each), each.best.turn.time))[-_MOST_OTHERS:]
    near = [each for each in found if each.score >= _NEAR_SUBJECT and is_later(each.best) and each not in same]
    return [([row for row in stretch(store, each) if counts(row)], each) for each in same], near[:1]


def _is_in_window(candidate: Candidate, request: Request) -> bool:
    return candidate.best.conversation == request.conversation and candidate.best.turn.id in request.seen.ids


def _places(store: Store, query: str) -> list[Item]:
    """Return `path:line` for each identifier in the prompt that has one definition. The agent reads the file itself."""
    names = [name for name, sureness in read_query(query).symbols.items() if sureness >= 1 or f"{name}(" in query]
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
    return list(dict.fromkeys(items))[:_MOST_NAMES]
