"""`ice forget`: removes something with all that was derived from it, and keeps it from coming back."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace

from icecli.base.errors import IceError
from icecli.base.files import write_atomically
from icecli.base.ids import make_id
from icecli.conversations.hook_state import HOOK_STATE, HookState, changing_hook_state, erase_told_rules
from icecli.conversations.recording import PROMPT_STATE, REPLY_STATES, pass_over
from icecli.conversations.sessions import remove_instructions
from icecli.index.index import Index
from icecli.index.ledger import Header, Ledger
from icecli.index.refresh import current_notes, sync_conversation
from icecli.index.store import Store
from icecli.memory.purge import purge
from icecli.memory.removal import Removal, plan_rest
from icecli.retrieval.filters import FILE_KINDS, SearchFilter
from icecli.retrieval.search import search
from icecli.vault.accidents import clear_drops
from icecli.vault.blocklist import PURGING, Blocklist
from icecli.vault.change import Change
from icecli.vault.document import Memory
from icecli.vault.folder import Folder
from icecli.vault.history import came_by_sync
from icecli.vault.layout import digest_path
from icecli.vault.phrase import Phrase, blank
from icecli.vault.privacy import hidden_ids, save_hidden_ids
from icecli.vault.scrub import holds, scrub
from icecli.workspace.files import drop_documents


@dataclass(frozen=True)
class Forgetting:
    """`turns` and `commits` are ids.

    `unreachable` says where a purge could not look, or found copies that are not its to change.
    `purged` is true only if a search of the vault afterwards found none.
    """

    memories: tuple[Memory, ...]
    turns: tuple[str, ...]
    purged: bool = False
    unreachable: tuple[str, ...] = ()
    commits: tuple[str, ...] = ()


def forget(
    store: Store, removals: Sequence[Removal], *, purging: bool, approve: Callable[[Forgetting], bool] | None
) -> Forgetting:
    memories = {(each.path, each.start_line, each.id): each for removal in removals for each in removal.memories}
    turns = dict.fromkeys(turn.id for removal in removals for turn in removal.all_turns)
    commits = tuple(dict.fromkeys(commit.key for removal in removals for commit in removal.commits))
    outcome = Forgetting(tuple(memories.values()), tuple(turns), purging, (), commits)
    if approve and not approve(outcome):
        raise IceError("Nothing was forgotten.", "Run it again to go ahead.")
    headers = [header for removal in removals for id_ in removal.turns if (header := store.ledger.header(id_))]
    with store.folder.lock():
        if not purging:
            _remove(store, removals, purging=False)
            return outcome
        ingested = [place for removal in removals for place in _ingested_copies(store, removal)]
        left, unreachable = [], []
        for removal in removals:
            plan = {"ids": sorted(removal.ids), "phrase": removal.phrase and astuple(removal.phrase)}
            write_atomically(store.folder.inside(PURGING), json.dumps(plan | {"session": removal.session}).encode())
            inside, outside = _remove_and_purge(store, removal)
            left += inside
            unreachable += outside
    unreachable += [f"the original transcript {origin}" for origin in sorted({h.origin for h in headers if h.origin})]
    if commits:
        named = ", ".join(commits[:5]) + (f" and {len(commits) - 5:,} more" if len(commits) > 5 else "")
        unreachable.append(f"the ingested repository's own history ({named})")
    return replace(outcome, purged=not left, unreachable=tuple(dict.fromkeys([*left, *unreachable, *ingested])))


def finish_purge(store: Store) -> None:
    """Finish a purge that was interrupted. If that fails too, other work goes on."""
    with store.folder.lock():
        if not (stored := store.folder.read(PURGING)):
            return  # It was still running.
        try:
            plan = json.loads(stored)
            ids, phrase, session = set(plan["ids"]), plan["phrase"] and Phrase(*plan["phrase"]), plan["session"]
        except (ValueError, TypeError, KeyError):
            store.folder.inside(PURGING).unlink()
            store.reporter.notice("A purge was cut off, and its record is damaged. Run that purge again.")
            return
        try:
            left, _ = _remove_and_purge(store, plan_rest(store, ids, phrase, session))
        except IceError as error:
            store.reporter.notice_once(f"A purge was cut off, and cannot be finished yet: {error}")
            return
    rest = f" It is still in {', '.join(left)}." if left else ""
    store.reporter.notice(f"Finished a purge that was cut off.{rest}")


def _remove_and_purge(store: Store, removal: Removal) -> tuple[list[str], list[str]]:
    places = purge(store, _remove(store, [removal], purging=True), removal.phrase)
    clear_drops(store.folder)  # The operations that they name have new ids now.
    store.folder.inside(PURGING).unlink()
    return places


def _remove(store: Store, removals: Sequence[Removal], *, purging: bool) -> set[str]:
    """Carry out the removals in one operation, and return the ids that it recorded."""
    with store.changing("forget") as change:
        ids = {id_ for removal in removals for id_ in _take_out(store, change, removal, purging)}
        change.record_forgotten(ids)
        change.subject = " ".join(sorted({id_ for removal in removals for id_ in removal.ids})[:5])
    current_notes(store)
    return ids


def _take_out(store: Store, change: Change, removal: Removal, purging: bool) -> set[str]:
    """Take a removal out of the files, the ledger and the index, and return the ids to record."""
    phrase, ids = removal.phrase if purging or removal.is_blocked else None, set(removal.ids)
    if phrase:
        ids.add(phrase_id := make_id("phrase", phrase.checksum))
        Blocklist(store.folder).add(phrase_id, phrase)
    teammates = _teammates_holding(store.folder, phrase) - {removal.named} if phrase and not purging else set()
    save_hidden_ids(store.folder, hidden_ids(store.folder) | teammates)
    for name in store.folder.stamps():
        if (phrase and phrase.search(name.partition("notes/")[2])) or name == digest_path(removal.session or ""):
            change.replace(name, b"")
        else:
            ids |= scrub(change.document(name), removal.ids, phrase if purging or not removal.remains else None)
    _clean_ledger(store, removal)
    with store.index.writing():
        for commit in removal.commits:
            store.index.commits.remove(commit.source, [commit.sha])
        if phrase:
            drop_documents(store.index.files, phrase)
    if purging:
        erase_told_rules(store, {memory.text for memory in removal.memories}, phrase)
    return ids - teammates


def _teammates_holding(folder: Folder, phrase: Phrase) -> set[str]:
    """Return the ids of teammates' memories with the phrase. They leave this vault, and nobody else's."""
    holding = (memory for memory in folder.all_memories(with_comments=True) if holds(memory, phrase))
    return {memory.id for memory in holding if came_by_sync(folder, memory)}


def _clean_ledger(store: Store, removal: Removal) -> None:
    for conversation in {memory.meta["session"] for memory in removal.memories if memory.kind == "instruction"}:
        remove_instructions(store.ledger, conversation, removal.ids)
    for conversation in store.ledger.having(PROMPT_STATE):
        _void_injections(store.ledger, conversation, removal)
    for conversation in store.ledger.having(REPLY_STATES):  # Thinking may be sealed or reworded, so none is searched.
        store.ledger.set_state(conversation, REPLY_STATES, None)
    for conversation in store.ledger.having(HOOK_STATE):
        _drop_heard(store, conversation, removal)
    conversations = store.ledger.extents() if removal.phrase else removal.turns
    for id_ in conversations:
        header = store.ledger.header(id_) or Header(id_)
        if id_ in removal.turns or _scrubbed(header, removal.phrase) != header:
            _rewrite(store.index, store.ledger, _scrubbed(header, removal.phrase), removal)


def _drop_heard(store: Store, conversation: str, removal: Removal) -> None:
    """Remove what is forgotten from the turns that hooks hold."""
    if not (removal.phrase or conversation in removal.turns or conversation == removal.session):
        return
    with changing_hook_state(store, conversation) as state:
        if conversation == removal.session:
            vars(state).update(vars(HookState()))
        if conversation in removal.turns:
            state.prompts = []  # They are copies of turns.
        if phrase := removal.phrase:
            state.said = [each for each in state.said if not phrase.search(each["content"])]
            state.prompts = [each for each in state.prompts if not phrase.search(each["content"])]


def _void_injections(ledger: Ledger, conversation: str, removal: Removal) -> None:
    def is_void(injection: dict[str, str]) -> bool:
        return bool(
            removal.ids.intersection(injection["held"]) or (removal.phrase and removal.phrase.search(injection["text"]))
        )

    state = ledger.state(conversation, PROMPT_STATE)
    if state:
        state["injections"] = {key: each for key, each in state["injections"].items() if not is_void(each)}
        state["summary"] = None if state["summary"] and is_void(state["summary"]) else state["summary"]
    ledger.set_state(conversation, PROMPT_STATE, None if conversation == removal.session else state)


def _scrubbed(header: Header, phrase: Phrase | None) -> Header:
    if phrase is None:
        return header
    scrubbed = {name: blank(getattr(header, name), phrase.search) for name in ("name", "title", "origin", "branch")}
    return replace(header, **scrubbed)


def _rewrite(index: Index, ledger: Ledger, header: Header, removal: Removal) -> None:
    turns = ledger.turns(header.id)
    kept = [
        replace(turn, text=removal.remains[turn.id]) if turn.id in removal.remains else turn
        for turn in turns
        if turn.id not in removal.ids or turn.id in removal.remains
    ]
    with index.writing():
        ledger.remove_outputs(turn.id for turn in turns if turn.id in removal.ids)
        ledger.rewrite(header, kept)
        if index.is_shared:  # Another machine may import the transcript before it has synced forgotten.txt.
            pass_over(ledger, header.id, [turn.id for turn in turns if turn.id in removal.ids])
        sync_conversation(index.turns, ledger, header.id)


def _ingested_copies(store: Store, removal: Removal) -> Iterator[str]:
    if phrase := removal.phrase:
        hits = search(store, removal.wording, 50, SearchFilter(FILE_KINDS, vectors=False))
        yield from (f"the ingested file {label}" for label in sorted({h.label for h in hits if phrase.search(h.text)}))
