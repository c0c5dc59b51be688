"""Brings a remote's changes into the vault, and raises for review what two people changed differently."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product

from icecli.base.ids import make_id
from icecli.memory.compare import Verdict
from icecli.memory.editor import MemoryEditor, judge
from icecli.vault.blocklist import Blocklist
from icecli.vault.document import Document, Memory
from icecli.vault.forgetting.phrase import Phrase, blank
from icecli.vault.forgetting.scrub import keep_out, scrub, wording
from icecli.vault.forgotten import FORGOTTEN, Forgotten
from icecli.vault.layout import CONFIG
from icecli.vault.sharing.merge import merge_lines, merge_markdown
from icecli.vault.sharing.privacy import hidden_ids, save_hidden_ids

Versions = tuple[bytes, bytes, bytes]  # The base, ours and theirs.
_MOST_COMPARED = 20_000
_RIVALS = (Verdict.UNSURE, Verdict.REPLACES)


@dataclass
class IncomingChanges:
    added: list[Memory] = field(default_factory=list)
    removed: list[Memory] = field(default_factory=list)
    raised: int = 0


def bring_in(
    editor: MemoryEditor, files: dict[str, Versions], check_config: Callable[[bytes], None]
) -> IncomingChanges:
    change, incoming = editor.change, IncomingChanges()
    pages = {name: versions for name, versions in files.items() if name not in (CONFIG, FORGOTTEN)}
    was, ours, theirs = (_memories({name: each[side] for name, each in pages.items()}) for side in range(3))
    if CONFIG in files:
        check_config(merged_config := merge_lines(*files[CONFIG]) or files[CONFIG][1])
        change.replace(CONFIG, merged_config)
    merges = {name: merge_markdown(name, *versions) for name, versions in pages.items()}
    for name, merged in merges.items():
        change.replace(name, merged.data)
    if FORGOTTEN in files:
        _forget(editor, files[FORGOTTEN], ours, theirs)
    _keep_out(editor, pages, ours)
    now = _memories({name: change.document(name).to_bytes() for name in pages})
    rivals = [(now[a], now[b]) for merged in merges.values() for a, b in merged.rivals if a in now and b in now]
    rivals += _contradicting(
        *([m for id_, m in side.items() if id_ in now and id_ not in was] for side in (theirs, ours))
    )
    rivals += _rivals_that_arrived(
        [m for id_, m in now.items() if id_ not in ours], [m for m in now.values() if m.id in ours]
    )
    editor.drop_settled_questions()
    incoming.raised = sum(editor.raise_pair(*pair) for pair in rivals if pair[0].id != pair[1].id)
    orphans = {id_: text for merged in merges.values() for id_, text in merged.orphans.items()}
    for text in _without_forgotten(editor, orphans, was):
        editor.write(text, "inbox", make_id("orphan", text), {"by": "sync"})
        incoming.raised += 1
    before, after = ({(m.path, m.text): m for m in side.values()} for side in (ours, now))
    incoming.added = [memory for key, memory in after.items() if key not in before and memory.kind != "archive"]
    incoming.removed = [memory for key, memory in before.items() if key not in after and memory.kind != "archive"]
    return incoming


def _memories(files: dict[str, bytes]) -> dict[str, Memory]:
    return {memory.id: memory for name, data in files.items() for memory in Document(name, data).memories()}


def _forget(editor: MemoryEditor, versions: Versions, ours: dict[str, Memory], theirs: dict[str, Memory]) -> None:
    """What one side has forgotten goes, wherever the other has put it. A purge is never taken back."""
    was, mine, other = map(Forgotten.parse, versions)
    purged = mine.purged | other.purged
    ids = (mine.ids & other.ids) | ((mine.ids | other.ids) - was.ids) | purged
    editor.change.replace(FORGOTTEN, Forgotten(ids, purged, mine.purges | other.purges).to_bytes())
    if gone := (mine.ids - was.ids - ours.keys()) | (other.ids - was.ids - theirs.keys()):
        for name in {*editor.store.folder.stamps(), *(memory.path for memory in theirs.values())}:
            scrub(editor.change.document(name), gone, None)


def _keep_out(editor: MemoryEditor, pages: dict[str, Versions], ours: dict[str, Memory]) -> None:
    """Leave out what arrives with a blocked phrase, and record its ids so that the push does not delete it."""
    folder = editor.store.folder
    blocklist = Blocklist(folder, editor.change.forgotten().ids)
    blocklist.ids = set()  # Those are settled: one that arrives now was remembered again on purpose.
    for name, (_, before, _) in pages.items():
        document = editor.change.document(name)
        arrived = (memory for memory in document.memories(with_comments=True) if memory.id not in ours)
        if new := {memory.id for memory in arrived if blocklist.blocks(wording(memory))} - hidden_ids(folder):
            save_hidden_ids(folder, hidden_ids(folder) | new)
            editor.store.reporter.notice_once(
                f"The remote's {name} holds a phrase that you have forgotten. "
                "What holds it is left out of this vault, and your teammates keep it."
            )
        keep_out(document, Document(name, before), blocklist, ours)


def _without_forgotten(editor: MemoryEditor, edits: dict[str, str], was: dict[str, Memory]) -> Iterator[str]:
    """An edit of a forgotten memory is someone's work, so it is kept less the old words. A purge takes it whole."""
    record = editor.change.forgotten()
    for id_, text in edits.items():
        if id_ not in record.purged and not editor.is_forgotten(text):
            old = was[id_].text.rstrip(".!?").strip() if id_ in record.ids and id_ in was else ""
            yield blank(text, Phrase.of(old).search) if old else text


def _contradicting(arrived: list[Memory], own: list[Memory]) -> list[tuple[Memory, Memory]]:
    """Two people gave one thing different new values."""
    pairs = (
        product(filter(_is_live, arrived), filter(_is_live, own)) if len(arrived) * len(own) <= _MOST_COMPARED else ()
    )
    return [(one, other) for one, other in pairs if judge(one, other.text, other.kind, other.meta) in _RIVALS]


def _rivals_that_arrived(arrived: list[Memory], own: list[Memory]) -> list[tuple[Memory, Memory]]:
    """Two successors of one memory, two holders of one key, or two edits that another clone has merged."""

    def links(memory: Memory) -> set[tuple[str, str]]:
        named = {(name, memory.meta[name]) for name in ("replaces", "key", "rival") if name in memory.meta}
        return {*named, ("rival", memory.id)} if _is_live(memory) else set()

    holders = {link: memory for memory in own for link in links(memory)}
    return [
        (holders[link], one)
        for one in arrived
        for link in sorted(links(one))
        if link in holders and holders[link].text != one.text
    ]


def _is_live(memory: Memory) -> bool:
    return memory.kind not in ("archive", "inbox", "digest")
