"""Takes what was forgotten out of git's objects and the index file too."""

import re
from collections.abc import Iterator, Sequence

from icecli.base.clock import now
from icecli.base.ids import make_id
from icecli.retrieval.scope import FILE_KINDS, Scope
from icecli.retrieval.search import search
from icecli.store.store import Store
from icecli.transcripts.ledger import Header
from icecli.vault.forgotten import FORGOTTEN
from icecli.vault.history import PURGE
from icecli.vault.repository import Repository
from icecli.vault.scrub import rewrite_history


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
    hits = search(store, words, 50, Scope(FILE_KINDS, vectors=False))
    yield from (f"the ingested file {label}" for label in sorted({h.label for h in hits if pattern.search(h.text)}))
    for path in sorted(store.folder.root.rglob("*")):
        inside = path.relative_to(store.folder.root)
        is_ours = inside.parts[0] in (".git", "cache") or inside.parts[:2] in (("local", "turns"), ("local", "outputs"))
        if not is_ours and path.is_file() and pattern.search(path.read_bytes().decode("utf-8", "replace")):
            yield f"the file {path}"
