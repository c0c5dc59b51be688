"""The index keeps the text of PDF and Word files, so one that holds a forgotten phrase is left out of it."""

from icecli.index.files import Files, NewFile
from icecli.vault.blocklist import Blocklist
from icecli.vault.folder import Folder
from icecli.vault.forgetting.phrase import Phrase
from icecli.workspace.roles import EXTRACTED, extension


def drop_documents(files: Files, phrase: Phrase) -> None:
    """The caller has a write transaction open."""
    for file in files.with_text():
        if extension(file.path) in EXTRACTED and phrase.search(files.text(file.id) or ""):
            files.remove(file.source, [file.path])


def unless_forgotten(file: NewFile, folder: Folder) -> NewFile:
    is_blocked = extension(file.path) in EXTRACTED and Blocklist(folder).blocks(file.text)
    return NewFile(file.path, file.stamp, skipped="forgotten") if is_blocked else file
