"""Takes forgotten memories and phrases out of a file, and keeps them from returning to it."""

import re
from collections.abc import Callable, Collection, Iterator

from icecli.base.encoding import decode, repair
from icecli.base.errors import IceError
from icecli.base.report import Reporter
from icecli.vault.accidents import encoding_warning
from icecli.vault.blocklist import FORGOTTEN, Blocklist, Forgotten
from icecli.vault.document import Document, Memory, asked_about, block_id
from icecli.vault.folder import Folder
from icecli.vault.markdown import split_lines
from icecli.vault.phrase import Phrase, blank
from icecli.vault.privacy import hidden_ids

_MARK = re.compile(r"(<!-- ice \w+=[^<\r\n]*-->)")  # Its ids and times may hold a short phrase by chance.


def holds(memory: Memory, phrase: Phrase) -> bool:
    return phrase.search(wording(memory))


def wording(memory: Memory) -> str:
    """Return all of a memory that a phrase is looked for in."""
    page = memory.path.partition("/")[2] if memory.kind == "note" else ""
    return "\0".join((memory.text, page, *(memory.meta.get(name, "") for name in ("key", "topic", "code"))))


def decodings(data: bytes) -> Iterator[str]:
    """Yield each text that these bytes may be, without marks, since a short file's encoding can be misjudged."""
    texts = {repair(data.decode("utf-8", "surrogateescape"))}
    if b"\0" in data:
        texts |= {data.decode(codec, "replace") for codec in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")}
    elif data.decode("utf-8", "ignore").encode() != data:
        texts |= {decode(data) or "", data.decode("cp1252", "replace")}
    return (_MARK.sub("\0", text) for text in texts)


def scrub(document: Document, ids: set[str], phrase: Phrase | None) -> set[str]:
    """Remove memories and a phrase from a document, and return the ids.

    Elsewhere in it, only the phrase itself goes.
    """
    found = {
        memory.id
        for memory in document.memories(with_comments=True)
        if {memory.id, *asked_about(memory.meta)} & ids or (phrase and holds(memory, phrase))
    }
    document.remove(found)
    if phrase:
        _blank_lines(document, 0, len(document.lines), phrase.search)
    return found


def _blank_lines(document: Document, start: int, end: int, is_in: Callable[[str], bool]) -> None:
    text = "".join(document.lines[start:end])
    if is_in(_MARK.sub("\0", text)):
        parts = _MARK.split(text)
        parts[::2] = [blank(part, is_in) for part in parts[::2]]
        document.splice(start, end, [line.rstrip("\r\n") for line in split_lines("".join(parts))])


def keep_out(
    document: Document, before: Document, blocklist: Blocklist, living: Collection[str], *, is_typed: bool = False
) -> bool:
    """Remove what is forgotten and has come in since `before`. Return whether there was any.

    `living` are the ids that the vault had then: the user may have remembered something again. Of a memory that
    `is_typed`, and so may be in no history, only the phrase goes.
    """
    lines = list(document.lines)
    arrived = [memory for memory in document.memories(with_comments=True) if memory.id not in living]
    document.remove({m.id for m in arrived if m.id in blocklist.ids or (not is_typed and blocklist.blocks(wording(m)))})
    old = {line.rstrip("\r\n") for line in before.lines}
    stays = [line.rstrip("\r\n") in old for line in document.lines]
    for memory in document.memories(with_comments=True):
        if memory.id in living:
            stays[memory.start_line - 1 : memory.end_line] = [True] * (memory.end_line - memory.start_line + 1)
    for run in reversed(list(re.finditer(b"\0+", bytes(stays)))):
        _blank_lines(document, run.start(), run.end(), blocklist.blocks)
    return document.lines != lines


def restored_record(folder: Folder, reporter: Reporter) -> bytes | None:
    """Return the record of forgotten ids with its purges put back, if it was saved without them."""
    from icecli.vault.repository import Repository

    committed = Forgotten.parse(Repository(folder.root).file_at("HEAD", FORGOTTEN) or b"")
    saved = Forgotten.parse(folder.read(FORGOTTEN))
    if committed.purged <= saved.purged and committed.purges <= saved.purges:
        return None
    reporter.notice_once(f"A purge cannot be undone, so its lines are back in {FORGOTTEN}.")
    return Forgotten(saved.ids, saved.purged | committed.purged, saved.purges | committed.purges).to_bytes()


def as_shown(folder: Folder, reporter: Reporter, name: str, data: bytes) -> bytes:
    """Do as `without_forgotten` does, for readers, who leave the file alone. No fault may cost them a rule."""
    try:
        return without_forgotten(folder, reporter, name, data)
    except IceError as error:
        reporter.notice_once(f"{name} was not checked for forgotten text: {error}")
        return data


def shown_document(folder: Folder, reporter: Reporter, name: str) -> Document:
    data = as_shown(folder, reporter, name, folder.read(name))
    document = Document(name, data)
    if warning := encoding_warning(folder, document):
        reporter.notice_once(warning)
    return document


def without_forgotten(folder: Folder, reporter: Reporter, name: str, data: bytes) -> bytes:
    """Return a file saved by hand without the forgotten text that an old copy brought back.

    Git runs only if some did.
    """
    if not folder.read(FORGOTTEN):
        return data
    blocklist = Blocklist(folder)
    blocklist.ids |= hidden_ids(folder)
    document = Document(name, data)
    is_suspect = any(block_id(block) in blocklist.ids for block in document.blocks())
    if not (is_suspect or blocklist.blocks(_MARK.sub("\0", "".join(document.lines)))):
        return data
    from icecli.vault.repository import Repository  # Readers seldom get here, and start faster without it.

    repository = Repository(folder.root)
    names = {name, *(each for each in repository.changed_paths() if each.lower().endswith((".md", ".markdown")))}
    committed = {each: Document(each, repository.file_at("HEAD", each) or b"") for each in names}
    living = {memory.id for each in committed.values() for memory in each.memories(with_comments=True)}
    if keep_out(document, committed[name], blocklist, living, is_typed=True):
        reporter.notice_once(
            f"{name} was saved with text that was forgotten, which is left out. To have it back, `ice remember` it."
        )
    return document.to_bytes()
