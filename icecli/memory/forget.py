"""`ice forget`: removes something with all that was derived from it, and keeps it from coming back."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from icecli.base.clock import now
from icecli.base.errors import IceError
from icecli.base.ids import make_id
from icecli.conversations.hook_state import HOOK_STATE, changing_hook_state, erase_told_rules, hook_state
from icecli.conversations.instructions import remove_instructions
from icecli.conversations.recording import PROMPT_STATE, pass_over
from icecli.index.index import Index
from icecli.memory.removal import Removal
from icecli.retrieval.filters import FILE_KINDS, SearchFilter
from icecli.retrieval.search import search
from icecli.store.ledger import Header, Ledger
from icecli.store.notes import current_notes
from icecli.store.store import Store
from icecli.store.turns import sync_conversation
from icecli.vault.blocklist import Blocklist
from icecli.vault.change import Change
from icecli.vault.document import Memory
from icecli.vault.folder import Folder
from icecli.vault.forgotten import FORGOTTEN
from icecli.vault.history import PURGE
from icecli.vault.layout import digest_path
from icecli.vault.repository import Repository
from icecli.vault.scrub import GONE, rewrite_history, scrub


@dataclass(frozen=True)
class Forgetting:
    """`turns` and `commits` are ids.

    `unreachable` says where a purge could not look, or found copies that are not its to change.
    """

    memories: tuple[Memory, ...]
    turns: tuple[str, ...]
    purged: bool = False
    unreachable: tuple[str, ...] = ()
    commits: tuple[str, ...] = ()


def forget(
    store: Store, removal: Removal, *, purging: bool, approve: Callable[[Forgetting], bool] | None
) -> Forgetting:
    commits = tuple(dict.fromkeys(commit.key for commit in removal.commits))
    outcome = Forgetting(tuple(removal.memories), tuple(turn.id for turn in removal.all_turns), purging, (), commits)
    if approve and not approve(outcome):
        raise IceError("Nothing was forgotten.", "Run it again to go ahead.")
    headers = [header for id_ in removal.turns if (header := store.ledger.header(id_))]
    with store.folder.lock():
        with store.changing("forget") as change:
            _apply(store, change, removal, purging)
        current_notes(store)
        unreachable = purge(store, removal.ids, removal.pattern, headers) if purging else []
    if purging and commits:
        named = ", ".join(commits[:5]) + (f" and {len(commits) - 5:,} more" if len(commits) > 5 else "")
        unreachable.append(f"the ingested repository's own history ({named})")
    return replace(outcome, unreachable=tuple(unreachable))


def _apply(store: Store, change: Change, removal: Removal, purging: bool) -> None:
    phrase_id = make_id("phrase", now().isoformat())
    phrases = removal.phrases or [m.text for m in removal.memories[:1] if purging and removal.pattern]
    Blocklist(store.folder).add((phrase_id, phrase) for phrase in phrases)
    is_by_phrase = purging or not removal.remains
    for name in store.folder.stamps():
        is_named = phrases and removal.pattern and removal.pattern.search(name.partition("notes/")[2])
        if is_named or name == digest_path(removal.session or ""):
            change.replace(name, b"")
        else:
            scrub(change.document(name), removal.ids, removal.pattern if phrases and is_by_phrase else None)
    change.record_forgotten([*removal.ids, phrase_id] if phrases else [*removal.ids])
    change.subject = " ".join(sorted(removal.ids)[:5])
    _clean_ledger(store, removal)
    with store.index.writing():
        for commit in removal.commits:
            store.index.commits.remove(commit.source, [commit.sha])
    if purging:
        erase_told_rules(store.folder, store.ledger, {memory.text for memory in removal.memories}, removal.pattern)


def _clean_ledger(store: Store, removal: Removal) -> None:
    for conversation in {memory.meta["session"] for memory in removal.memories if memory.kind == "instruction"}:
        remove_instructions(store.ledger, conversation, removal.ids)
    for conversation in store.ledger.having(PROMPT_STATE):
        _void_injections(store.ledger, conversation, removal)
    for conversation in store.ledger.having(HOOK_STATE):
        _drop_heard(store.folder, store.ledger, conversation, removal)
    conversations = store.ledger.extents() if removal.pattern else removal.turns
    for id_ in conversations:
        header = store.ledger.header(id_) or Header(id_)
        if id_ in removal.turns or _scrubbed(header, removal.pattern) != header:
            _rewrite(store.index, store.ledger, _scrubbed(header, removal.pattern), removal)


def _drop_heard(folder: Folder, ledger: Ledger, conversation: str, removal: Removal) -> None:
    if conversation == removal.session:
        with changing_hook_state(folder, ledger, conversation) as state:
            state.clear()
        return
    if conversation in removal.turns and hook_state(ledger, conversation).get("prompts"):
        with changing_hook_state(folder, ledger, conversation) as state:
            state["prompts"] = []  # They are copies of turns.
    for name in ("said", "prompts"):
        if removal.pattern and hook_state(ledger, conversation).get(name):
            with changing_hook_state(folder, ledger, conversation) as state:
                state[name] = [said for said in state[name] if not removal.pattern.search(said["content"])]


def _void_injections(ledger: Ledger, conversation: str, removal: Removal) -> None:
    def is_void(injection: dict[str, str]) -> bool:
        return bool(
            removal.ids.intersection(injection["held"])
            or (removal.pattern and removal.pattern.search(injection["text"]))
        )

    state = ledger.state(conversation, PROMPT_STATE)
    if state:
        state["injections"] = {key: each for key, each in state["injections"].items() if not is_void(each)}
        state["summary"] = None if state["summary"] and is_void(state["summary"]) else state["summary"]
    ledger.set_state(conversation, PROMPT_STATE, None if conversation == removal.session else state)


def _scrubbed(header: Header, pattern: re.Pattern[str] | None) -> Header:
    if pattern is None:
        return header
    scrubbed = {name: pattern.sub(GONE, getattr(header, name)) for name in ("name", "title", "origin", "branch")}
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


def purge(store: Store, ids: set[str], pattern: re.Pattern[str] | None, sources: Sequence[Header]) -> list[str]:
    """Returns what is out of reach. The caller holds the lock, and has removed it from the files."""
    repository = Repository(store.folder.root)
    found = rewrite_history(repository, ids, pattern)
    with store.changing(PURGE) as change:
        record = change.forgotten()
        record.purged |= ids | found
        record.ids |= found
        record.purges.add(id_ := make_id("purge", now().isoformat()))
        change.replace(FORGOTTEN, record.to_bytes())
        change.subject = id_
    unreachable = store.index.scrub()
    unreachable += [f"the original transcript {origin}" for origin in sorted({h.origin for h in sources if h.origin})]
    unreachable += [
        f"the remote {name}, until `ice sync`, and its clones" for name in repository.git("remote").decode().split()
    ]
    return [*unreachable, *(_other_copies(store, pattern) if pattern else ())]


def _other_copies(store: Store, pattern: re.Pattern[str]) -> Iterator[str]:
    words = re.sub(r"\\s\+|\\", " ", pattern.pattern)
    hits = search(store, words, 50, SearchFilter(FILE_KINDS, vectors=False))
    yield from (f"the ingested file {label}" for label in sorted({h.label for h in hits if pattern.search(h.text)}))
    for path in sorted(store.folder.root.rglob("*")):
        inside = path.relative_to(store.folder.root)
        is_ours = inside.parts[0] in (".git", "cache") or inside.parts[:2] in (("local", "turns"), ("local", "outputs"))
        if not is_ours and path.is_file() and pattern.search(path.read_bytes().decode("utf-8", "replace")):
            yield f"the file {path}"
