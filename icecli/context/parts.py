"""A context in parts, for a prompt that grows by appending: what stands at its head, and what each turn brings."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from icecli.base.ids import make_id
from icecli.base.turn import USER
from icecli.context import conversation, pinned
from icecli.context.budget import Packer
from icecli.context.conversation import shown_ids, turn_id
from icecli.context.excerpts import excerpts
from icecli.context.formats import markdown
from icecli.context.item import Context, Item
from icecli.context.pinned import paths_named
from icecli.context.recall import RECALLED_KINDS, candidates, choose
from icecli.conversations.requests import asks_where_we_left_off, topic_words
from icecli.conversations.sessions import instructions
from icecli.conversations.tool_output import summarise_output
from icecli.index.refresh import current_notes
from icecli.index.store import Store
from icecli.models.tokens import TokenCounter, load_token_counter
from icecli.retrieval.filters import SearchFilter
from icecli.retrieval.outdated import mark_outdated
from icecli.retrieval.query import asks_to_be_told, is_only_a_request, is_small_talk
from icecli.retrieval.turns import turn_hit
from icecli.vault.scope import SCOPE, with_scope

_NEAR_BEST = 0.6  # What is sent stays in the window for long, so only close matches are worth it.
_ANSWERS_A_QUESTION = 0.45  # What the best turn must score for a hook to give any.
_BEARS_ON_WORK = 0.7
_MOST_FOR_A_QUESTION = 6  # Turns or passages.
_MOST_FOR_WORK = 3
_MOST_RESULTS = 60
_LEAST_PER_RESULT = 40  # Tokens.


def standing(store: Store, session: str, count: TokenCounter, budget: int, said: set[str] | None) -> Context:
    """Rules, this conversation's instructions, and tasks. With `said`, only instructions from those turns."""
    others = {m.id for m in instructions(store.ledger, session) if said is not None and m.meta.get("from") not in said}
    packer = Packer(markdown, count, budget)
    pinned.warn_of_drops(store)
    packer.pin(pinned.rules(store, None), "")
    packer.fill([item for item in pinned.instructions(store.ledger, session, None) if item.id not in others])
    packer.fill(pinned.tasks(store.folder, store.reporter, None), share=0.25)
    return packer.context()


def summary(store: Store, session: str, count: TokenCounter, budget: int, left_out: Collection[str]) -> Context:
    """What stands in for the turns that were paged out."""
    packer = Packer(markdown, count, budget)
    results = [item for item in conversation.tool_results(store, session, _MOST_RESULTS) if item.id not in left_out]
    lines = [item for item in conversation.digest(store, session) if item.id not in left_out]
    packer.fill(lines, share=0.3 if results else 1.0)
    each = max(_LEAST_PER_RESULT, (budget - packer.used()) // max(1, len(results)) - 20)
    ends_first = [item for pair in zip(results, reversed(results), strict=True) for item in pair][: len(results)]
    packer.fill([replace(item, text=summarise_output(item.text, each, count)) for item in ends_first])
    return packer.context()


def recalled(
    store: Store, request: str, budget: int, known: Collection[str], recent: Sequence[str], agent: str | None
) -> list[Item]:
    """What the model has not been shown yet: the rules for the paths in play, then the close matches, best first."""
    # A file may still be in the window when the turn that brought its rules has left it.
    files_shown = [id_.rpartition(":")[0] for id_ in known if ":" in id_]
    in_play = pinned.scoped_rules(store, agent, [*paths_named(request), *files_shown])
    first = [rule for rule in in_play if rule.id not in known]
    if asks_where_we_left_off(request):
        from icecli.context import handoff  # Imported on use: few prompts ask this.

        topic = topic_words(request)
        first += handoff.left_off(store, topic=topic)
        if not topic:
            return first
    if is_small_talk(request):
        return first
    found = candidates(store, request, budget, SearchFilter(RECALLED_KINDS, recent=recent, agent=agent))
    good, _ = choose(store, found, request, ())
    good = excerpts(store, good, request, budget, load_token_counter())
    turns = _close_turns(good) if agent is None else _turns_for_an_agent(good, request)
    close = [item for item in good if item.section != "turns" or item in turns]
    new = [item for item in close if not _is_known(item, known)]
    return first + pinned.with_their_rules(store, agent, new, known)


def _close_turns(items: Sequence[Item]) -> list[Item]:
    best = max((item.score for item in items if item.section != "code"), default=0.0)
    return [item for item in items if item.section == "turns" and item.score >= _NEAR_BEST * best]


def _turns_for_an_agent(items: Sequence[Item], request: str) -> list[Item]:
    """It has its own conversation and can search for more, so it gets only a few that clearly bear on the prompt."""
    turns = _close_turns(items)
    is_question = asks_to_be_told(request)
    if not turns or turns[0].score < (_ANSWERS_A_QUESTION if is_question else _BEARS_ON_WORK):
        return []
    telling = [item for item in turns if not (item.label == USER and is_only_a_request(item.text))]
    return telling[: _MOST_FOR_A_QUESTION if is_question else _MOST_FOR_WORK]


def held(items: Sequence[Item]) -> dict[str, str]:
    """A fingerprint of each item by its id, from which `still_holds` can later tell whether it has changed."""
    return {id_: _fingerprint(item) for item in items for id_ in shown_ids(item)}


def _fingerprint(item: Item) -> str:
    if item.section == "code":
        return ""
    return item.flag if item.session else make_id(with_scope(item.paths, item.text))


def still_holds(store: Store, items: dict[str, str]) -> bool:
    """False once any of them has been forgotten, edited or corrected."""
    items = {turn_id(id_): fingerprint for id_, fingerprint in items.items()}
    ids = [id_ for id_ in items if ":" not in id_]
    notes = current_notes(store).notes
    turns = mark_outdated(notes, [turn_hit(store.folder.root, row, 0.0, "") for row in store.index.turns.by_key(ids)])
    good = {hit.id for hit in turns if hit.flag in ("", items[hit.id])}
    for vault in (store, *store.parents):
        rows = current_notes(vault).notes.by_keys(ids)
        for row in (row for row in rows if row.kind != "archive"):
            scope = row.meta.get(SCOPE, "") if row.kind == "rule" else ""
            if make_id(with_scope(scope, row.text)) == items[row.key]:
                good.add(row.key)
        good |= {commit.key for id_ in set(ids) - good for commit in vault.index.commits.by_prefix(id_)}
    return good >= set(ids)


def _is_known(item: Item, known: Collection[str]) -> bool:
    return any(id_ in known for id_ in (item.id, *shown_ids(item))) or _is_covered(item, known)


def _is_covered(item: Item, known: Collection[str]) -> bool:
    """Neighbouring chunks are joined, so a chunk may be inside a longer run that was shown."""
    spans = (id_.rpartition(":")[2].split("-") for id_ in known if id_.startswith(f"{item.label}:"))
    return item.section == "code" and any(int(a) <= item.start_line and item.end_line <= int(b) for a, b in spans)
