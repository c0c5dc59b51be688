"""Works out all that goes with something that is to be forgotten."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from icecli.base.errors import BadArgument, NotFound
from icecli.base.ids import resolve_prefix
from icecli.base.prose import literals, names, split_sentences, stands_in
from icecli.base.terms import content_terms
from icecli.base.turn import ASSISTANT, Turn
from icecli.conversations.hook_state import source_turn_id
from icecli.conversations.sessions import all_instructions, conversation_id
from icecli.index.commits import CommitRow, Commits
from icecli.index.ledger import Ledger
from icecli.index.refresh import sync_turns
from icecli.index.store import Store
from icecli.index.turns import Turns
from icecli.memory.lookup import no_such_memory
from icecli.vault.blocklist import Blocklist
from icecli.vault.document import Memory, asked_about
from icecli.vault.layout import digest_path
from icecli.vault.phrase import GONE, Phrase, fold
from icecli.vault.scrub import holds

_SHORTEST_PHRASE = 3
_LONGEST_REPLY = 50  # Turns. An agent speaks between its tool calls.


@dataclass
class Removal:
    memories: list[Memory] = field(default_factory=list)
    turns: dict[str, list[Turn]] = field(default_factory=dict)  # By conversation.
    remains: dict[str, str] = field(default_factory=dict)  # By turn: what stays of one that also said other things.
    ids: set[str] = field(default_factory=set)
    wording: str = ""  # Of the phrase. It is never stored.
    phrase: Phrase | None = None
    is_blocked: bool = False  # Whether the phrase may not come back.
    session: str | None = None
    named: str = ""  # The id of the memory that the user named, if any.
    commits: list[CommitRow] = field(default_factory=list)  # They leave the index; their repository keeps them.

    @property
    def all_turns(self) -> list[Turn]:
        return [turn for turns in self.turns.values() for turn in turns]


def plan(store: Store, ids: Sequence[str], match: str | None, session: str | None) -> list[Removal]:
    """Plan one removal for each id, or else one for the phrase or the conversation."""
    if [bool(ids), match is not None, session is not None].count(True) != 1:
        raise BadArgument(
            "Say what to forget.",
            "Give exactly one of: ids, a text to match, or a session.",
        )
    sync_turns(store, wait=10)
    memories = [*store.folder.all_memories(with_comments=True), *all_instructions(store.ledger)]
    for memory in memories:
        if "heard" in memory.meta:
            memory.meta["from"] = source_turn_id(store.ledger, memory.meta)
    if ids:
        removals = [_by_id(store, memories, id_) for id_ in dict.fromkeys(ids)]
        _trim_shared_turns(removals)
    elif match is not None:
        removals = [_by_phrase(store.ledger, memories, match)]
    else:
        removals = [_by_session(store, memories, session or "")]
    for removal in removals:
        _add_derived(store.index.commits, memories, removal)
    return removals


def _trim_shared_turns(removals: list[Removal]) -> None:
    """Make removals that share a turn agree, so that none writes back what another took out."""
    holders: dict[str, list[tuple[Turn, Removal]]] = {}
    for removal in removals:
        for id_, turn in {turn.id: turn for turn in removal.all_turns}.items():
            holders.setdefault(id_, []).append((turn, removal))
    for pairs in (pairs for pairs in holders.values() if len(pairs) > 1):
        turn, sharing = pairs[0][0], [removal for _, removal in pairs]
        rests = [removal.remains.pop(turn.id, "") for removal in sharing]
        if all(rests) and (rest := _without(turn, *(removal.memories[0] for removal in sharing))):
            for removal in sharing:
                removal.remains[turn.id] = rest


def _add_derived(commits: Commits, memories: list[Memory], removal: Removal) -> None:
    if removal.phrase:
        removal.commits = _commits_holding(commits, removal.phrase)
        removal.is_blocked |= bool(removal.commits)  # A rebase would bring them back under other ids.
    removal.ids |= {commit.key for commit in removal.commits}
    gone = {turn.id for turn in removal.all_turns}
    removal.ids |= gone | {memory.id for memory in removal.memories}
    derived = [memory for memory in memories if _is_derived(memory, removal, gone)]
    removal.ids |= {memory.id for memory in derived}
    removal.memories = [m for m in memories if m.id in removal.ids or removal.ids & asked_about(m.meta)]
    removal.ids |= {memory.id for memory in removal.memories}


def _by_phrase(ledger: Ledger, memories: list[Memory], phrase: str) -> Removal:
    shortest = _SHORTEST_PHRASE if phrase.isascii() else _SHORTEST_PHRASE - 1  # Two characters make a word in Chinese.
    if len(fold(phrase)) < shortest:
        raise BadArgument(f"{phrase!r} would match almost anything.", f"Give at least {_SHORTEST_PHRASE} characters.")
    found = Phrase.of(phrase)
    turns = _turns_where(ledger, lambda turn: found.search(f"{turn.speaker}\0{ledger.whole_text(turn)}"))
    holding = [memory for memory in memories if holds(memory, found)]
    return Removal(holding, turns, wording=phrase, phrase=found, is_blocked=True)


def plan_rest(store: Store, ids: set[str], phrase: Phrase | None, session: str | None) -> Removal:
    """Plan what an interrupted purge has yet to remove."""

    def is_left(turn: Turn) -> bool:
        is_holding = phrase and phrase.search(f"{turn.speaker}\0{store.ledger.whole_text(turn)}")
        return bool(is_holding or (turn.id in ids and GONE not in turn.text))

    sync_turns(store, wait=10)
    memories = [*store.folder.all_memories(with_comments=True), *all_instructions(store.ledger)]
    removal = Removal([m for m in memories if m.id in ids], _turns_where(store.ledger, is_left), session=session)
    removal.ids = ids | {turn.id for turn in removal.all_turns}
    left = {turn.id for turn in removal.all_turns}
    trimmed = (
        turn for id_ in removal.turns for turn in store.ledger.turns(id_) if turn.id in ids and turn.id not in left
    )
    removal.remains = {turn.id: turn.text for turn in trimmed}
    removal.phrase, removal.is_blocked = phrase, bool(phrase)
    removal.commits = _commits_holding(store.index.commits, phrase) if phrase else []
    return removal


def _by_session(store: Store, memories: list[Memory], name: str) -> Removal:
    id_ = conversation_id(store, name)
    own = [m for m in memories if m.path == digest_path(id_) or id_ in (m.meta.get("session"), m.meta.get("heard"))]
    if not (own or store.ledger.extent(id_)):
        raise NotFound(f"There is no conversation {name!r}.", "`ice sessions` lists them.")
    return Removal(own, {id_: store.ledger.turns(id_)}, session=id_)


def _by_id(store: Store, memories: list[Memory], prefix: str) -> Removal:
    rows = {row.turn.id: row for row in store.index.turns.by_key_prefix(prefix)}
    earlier = Blocklist(store.folder).ids  # It can still be purged.
    id_ = resolve_prefix(prefix, [*(memory.id for memory in memories), *rows]) or resolve_prefix(prefix, earlier)
    if id_ is None and (commits := _commits_named(store.index.commits, prefix)):
        return Removal(commits=commits)
    if id_ is None:
        raise no_such_memory(store, prefix)
    memory = next((memory for memory in memories if memory.id == id_), None)
    if memory is None:
        return Removal(turns={rows[id_].conversation: [rows[id_].turn]} if id_ in rows else {}, ids={id_})
    removal = Removal([memory], named=memory.id)
    if len(content_terms(memory.text)) >= 3:
        removal.wording = memory.text.rstrip(".!?")
        removal.phrase = phrase = Phrase.of(removal.wording)
        removal.memories += [other for other in memories if other.kind == "digest" and phrase.search(other.text)]
        removal.turns = _turns_where(store.ledger, lambda turn: phrase.search(store.ledger.whole_text(turn)))
    for conversation, turn in _source_and_echo(store.index.turns, memory):
        removal.turns[conversation] = list(dict.fromkeys([*removal.turns.get(conversation, ()), turn]))
    rests = {turn.id: _without(turn, memory) for turn in removal.all_turns}
    removal.remains = {id_: rest for id_, rest in rests.items() if rest}
    removal.is_blocked = bool(removal.turns and removal.phrase)
    return removal


def _commits_named(commits: Commits, prefix: str) -> list[CommitRow]:
    rows = commits.by_prefix(prefix)
    sha = resolve_prefix(prefix, [row.sha for row in rows])
    return [row for row in rows if row.sha == sha]


def _commits_holding(commits: Commits, phrase: Phrase) -> list[CommitRow]:
    rows = commits.all() if len(commits.words) else []
    paths = commits.paths([row.id for row in rows]) if rows else {}
    return [row for row in rows if phrase.search("\0".join([row.message, *paths[row.id]]))]


def _source_and_echo(turn_index: Turns, memory: Memory) -> Iterator[tuple[str, Turn]]:
    """Return the turn that the memory came from, and the reply to it, which often repeats it."""
    for source in turn_index.by_key([memory.meta.get("from", "")]):
        yield source.conversation, source.turn
        later = turn_index.spoken_between(source.conversation, source.spoken + 1, source.spoken + _LONGEST_REPLY)
        for row in takewhile(lambda row: row.turn.role == ASSISTANT, later if source.spoken else ()):
            if any(_states(each, memory) for each in _sentences(row.turn.text)):
                yield row.conversation, row.turn


def _sentences(text: str) -> list[str]:
    return [sentence for line in text.split("\n") for sentence in split_sentences(line)]


def _states(sentence: str, memory: Memory) -> bool:
    wanted, said = content_terms(memory.text), content_terms(sentence)
    values = literals(memory.text) or names(memory.text)
    if values and all(stands_in(value, sentence) for value in values):
        return True
    return len(wanted & said) >= 0.6 * len(wanted) > 0 or (len(said) > 1 and sentence in memory.text)


def _stating(sentences: Sequence[str], memory: Memory) -> list[str]:
    """Return the sentences that state a memory. If it has been reworded since, the closest ones stand in."""
    shared = {sentence: len(content_terms(sentence) & content_terms(memory.text)) for sentence in sentences}
    most = max([2, *shared.values()])
    return [each for each in sentences if _states(each, memory)] or [each for each in sentences if shared[each] == most]


def _without(turn: Turn, *memories: Memory) -> str:
    """Return the turn's text without the sentences that state the memories. Empty if the rest is not worth keeping."""
    text = turn.text
    stating = [sentence for memory in memories for sentence in _stating(_sentences(text), memory)]
    for sentence in stating:
        text = text.replace(sentence, GONE)
    return text if stating and not turn.size and len(content_terms(text.replace(GONE, ""))) > 1 else ""


def _is_derived(memory: Memory, removal: Removal, turns: set[str]) -> bool:
    source = memory.meta.get("from", "")
    if source not in turns:
        return False
    kept = content_terms(removal.remains.get(source, ""))
    return not content_terms(memory.text) <= kept if memory.kind == "digest" else source not in removal.remains


def _turns_where(ledger: Ledger, test: Callable[[Turn], bool]) -> dict[str, list[Turn]]:
    """Return the turns that pass `test`, by conversation. Earlier revisions of a turn count too."""
    found: dict[str, list[Turn]] = {}
    for id_ in ledger.extents():
        matching = {turn.id: turn for turn, _ in ledger.read(id_) if turn and test(turn)}
        found |= {id_: list(matching.values())} if matching else {}
    return found
