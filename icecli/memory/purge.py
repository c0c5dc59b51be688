"""`ice forget --purge`: rewrites the history, clears the logs, and then looks for what is left."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from icecli.base.clock import now
from icecli.base.faults import erase_faults
from icecli.base.files import TEMPORARY_SUFFIX, template
from icecli.base.ids import make_id
from icecli.models import usage
from icecli.store.store import Store
from icecli.vault.blocklist import OWN_FILE, SHARED_FILE
from icecli.vault.forgetting.phrase import Phrase
from icecli.vault.forgetting.rewrite import SETTINGS_FILES, Rewrite
from icecli.vault.forgetting.scrub import decodings
from icecli.vault.forgotten import FORGOTTEN, PURGING
from icecli.vault.history import PURGE
from icecli.vault.layout import USERS_FOLDER
from icecli.vault.repository import Repository

_ID_OR_TIME = re.compile(r"(?=.*\d)[0-9a-z]{10}|\d{4}-\d\d-\d\dT[\d:.+Z-]+")
_SAID = ("text", "content")
_OWN_FIELDS = ("role", "status", "agent", "call_id")  # Their values are ice's words or an agent's, never the user's.


def purge(store: Store, ids: set[str], phrase: Phrase | None) -> tuple[list[str], list[str]]:
    """Returns where in the vault it is left, and what else is out of reach.

    The caller holds the lock, and has removed it from the files.
    """
    repository = Repository(store.folder.root)
    rewrite = Rewrite(repository, ids, phrase)
    rewrite.run()
    with store.changing(PURGE) as change:
        record = change.forgotten()
        record.purged |= ids | rewrite.found
        record.ids |= rewrite.found
        record.purges.add(id_ := make_id("purge", now().isoformat()))
        change.replace(FORGOTTEN, record.to_bytes())
        change.subject = id_
    if phrase:
        erase_faults(store.folder.root, phrase.search)
        usage.erase_failure(phrase.search)
    unreachable = store.index.scrub()
    left = [f"the git object {sha} in {repository.git_dir}" for sha in rewrite.objects_left()]
    if phrase:
        left += [f"the file {path}" for path in _files_holding(store.folder.root, phrase)]
        if any(map(phrase.search, store.index.stored_texts())):
            left.append("the index")
        if phrase.search(repository.git("log", "--all", "--format=%an %ae%x00").decode("utf-8", "replace")):
            unreachable.append("the author's name and address on the vault's commits")
    remotes = repository.git("remote").decode().split()
    return left, [*unreachable, *(f"the remote {name}, until `ice sync`, and its clones" for name in remotes)]


def _files_holding(root: Path, phrase: Phrase) -> Iterator[Path]:
    """Git's objects and the index are searched as what they are, and not as files."""
    for path in sorted(root.rglob("*")):
        name = path.relative_to(root).as_posix()
        inner = re.sub(f"^{USERS_FOLDER}/[^/]+/", "", name)
        is_hashes = inner in (FORGOTTEN, OWN_FILE, SHARED_FILE, PURGING)
        if is_hashes or inner.startswith((".git/", "cache/index.db")) or not path.is_file():
            continue
        try:
            data = path.read_bytes()
        except FileNotFoundError:  # A hook's job has finished with it.
            continue
        if any(map(phrase.search, _texts(inner, data))):
            if name.endswith(TEMPORARY_SUFFIX):  # Of a write that was killed.
                path.unlink(missing_ok=True)
            else:
                yield path


def _texts(name: str, data: bytes) -> Iterator[str]:
    """What a user may have written in a file, without ice's own keys, ids and comments."""
    if name in SETTINGS_FILES:
        shipped = template(f"vault/{name.lstrip('.')}").encode().splitlines()
        data = b"\n".join(line for line in data.splitlines() if line not in shipped)
    if name.startswith("local/") and name.endswith((".json", ".jsonl")):
        try:
            records = [json.loads(each) for each in (data.splitlines() if name.endswith(".jsonl") else [data])]
        except ValueError:
            return decodings(data)
        return iter(["\0".join(_strings(records))])
    return decodings(data)


def _strings(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _strings(each, name)
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each, key)
    elif isinstance(value, str) and key not in _OWN_FIELDS and (key in _SAID or not _ID_OR_TIME.fullmatch(value)):
        yield value
