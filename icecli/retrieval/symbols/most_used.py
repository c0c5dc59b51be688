"""The definitions that the rest of the code uses most, judged by how many files have their names."""

from collections import Counter, defaultdict
from collections.abc import Collection

from icecli.base.terms import index_terms, split_word
from icecli.index.files import CARD_NAME_CHARS, Files

_COUNT_UP_TO = 300
_MEMBER = 0.4  # A method's name is often a library's too.
_ONE_WORD_TYPE = 0.4  # A single word is counted wherever it stands, in prose too.
_ONE_WORD_FUNCTION = 0.15


def most_used(files: Files, among: Collection[int]) -> dict[int, list[tuple[float, str]]]:
    """For each of these files, the weight and name of what it defines and others use, heaviest first."""
    listed = {(chunk.file, name) for chunk in files.chunks(files.chunk_ids(among)) for name in _names(chunk.card)}
    distinctness = {name: _distinctness(name) for name in {name for _, name in listed}}
    defined = [(file, name) for file, name in listed if distinctness[name]]
    terms = {name: index_terms(name.rpartition(".")[2]).rpartition(" ")[2] for _, name in defined}
    definers = Counter(term for _, term in {(file, terms[name]) for file, name in defined})
    holders = files.file_words.frequencies(definers.keys(), _COUNT_UP_TO)
    used = defaultdict(list)
    for file, name in defined:
        term = terms[name]
        if (users := holders[term] - definers[term]) > 0:
            used[file].append((distinctness[name] * users / definers[term], name))
    return {file: sorted(names, key=lambda each: (-each[0], each[1])) for file, names in used.items()}


def _names(card: str) -> list[str]:
    listed = card.partition(";")[0]
    names = listed.split(", ")
    return names[:-1] if len(listed) >= CARD_NAME_CHARS else names  # The last may be cut short.


def _distinctness(qualified: str) -> float:
    """How far a file that has this name's term can be taken to use the definition."""
    owner, _, name = qualified.rpartition(".")
    if len(name) < 3 or name == owner or name.startswith("_") or not name.isidentifier():
        return 0.0
    if len(split_word(name)) > 1:
        return _MEMBER if owner and name[0].islower() else 1.0
    if name.istitle():
        return _ONE_WORD_TYPE * (_MEMBER if owner else 1.0)
    return 0.0 if owner or name.isupper() else _ONE_WORD_FUNCTION
