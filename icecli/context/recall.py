"""Chooses which results of a search deserve a place in a context, without repeats."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from icecli.base.encoding import one_line
from icecli.base.prose import split_sentences, without_filler
from icecli.base.terms import content_terms, words
from icecli.context.budget import Packer
from icecli.context.conversation import GAP, as_passages
from icecli.context.excerpts import excerpts
from icecli.context.item import Item, from_hit
from icecli.context.pinned import with_their_rules
from icecli.context.request import Request
from icecli.index.store import Store
from icecli.retrieval.filters import CURRENT_KINDS, SearchFilter
from icecli.retrieval.hit import Hit
from icecli.retrieval.notes import doubts
from icecli.retrieval.search import search

RECALLED_KINDS = CURRENT_KINDS - {"rule", "task"}  # Those are pinned, or have expired.
_GOOD = 0.36  # Unless its best hit scores this much, a kind has nothing to say.
_GOOD_AMONG_PASSAGES = 0.3  # A passage is scored with its whole turn, which dilutes it.
_FAIR = {"commits": 0.36, "code": 0.18, "notes": 0.18, "turns": 0.12}
_SHARE_OF_BEST = {"commits": 0.75, "code": 0.28, "notes": 0.5, "turns": 0.2}
_SHARE_OF_BEST_PASSAGE = 0.5
_NEAR_BEST = 0.6
_TOKENS_PER_HIT = 25
_COMPARED_CHARS = 5000


class Statements:
    def __init__(self, texts: Iterable[str]) -> None:
        self._gists = {without_filler(sentence) for text in texts for sentence in _sentences(text[:_COMPARED_CHARS])}

    def cover(self, text: str, asked: set[str] | None = None) -> bool:
        """Return whether each of its sentences is here.

        With `asked`, one that has none of those terms may be missing.
        """
        if not self._gists or len(text) > _COMPARED_CHARS:
            return False
        sentences = _sentences(text)
        new = [sentence for sentence in sentences if without_filler(sentence) not in self._gists]
        if len(new) == len(sentences):
            return False
        return not new or (asked is not None and not asked & content_terms(" ".join(new)))


def _sentences(text: str) -> list[str]:
    lines = text.replace(GAP, "\n").split("\n")
    return [sentence for line in lines for sentence in split_sentences(line.lstrip(" -*")) if without_filler(sentence)]


def find(store: Store, request: Request, tokens: int, kinds: Collection[str] = RECALLED_KINDS) -> list[Hit]:
    """Search for enough hits to fill `tokens`."""
    filters = SearchFilter(
        kinds,
        vectors=request.depth != "fast",
        deep=request.depth == "deep",
        recent=request.recent,
        agent=request.agent,
        as_of=request.as_of,
    )
    return search(store, request.query, max(50, tokens // _TOKENS_PER_HIT), filters, file_limit=20 + tokens // 100)


def readable(
    store: Store, request: Request, hits: Sequence[Hit], packer: Packer, tokens: int
) -> tuple[list[Item], list[Item]]:
    """Return the good matches, with their code cut to `tokens` and tied to its rules, and the weak matches."""
    good, weak = choose(store, hits, request.query, packer.chosen)
    good = excerpts(store, good, request.query, tokens, packer.count_tokens)
    return with_their_rules(store, request.agent, good, request.seen), weak


def close_turns(items: Sequence[Item]) -> list[Item]:
    """Return the turns that score nearly as well as the best memory."""
    best = max((item.score for item in items if item.section != "code"), default=0.0)
    return [item for item in items if item.section == "turns" and item.score >= _NEAR_BEST * best]


def choose(store: Store, hits: Sequence[Hit], request: str, shown: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """Return the good matches, best first, and the weak or repeated ones."""
    best: dict[str, float] = {}
    good, left_out = [], []
    shapes: list[tuple[str, set[str]]] = []
    seen = {one_line(request), *(one_line(item.text) for item in shown)}
    notes: set[tuple[str, ...]] = set()
    spoken = "\n".join(one_line(hit.text) for hit in hits if hit.session)
    has_passages = any(hit._passages for hit in hits[:10])
    for hit in hits:
        item = from_hit(hit, _section(store, hit))
        group = item.section if item.section in _SHARE_OF_BEST else "notes"
        top = best.setdefault(group, hit.score)
        if top < (_GOOD_AMONG_PASSAGES if group == "turns" and has_passages else _GOOD) or hit.score < max(
            _FAIR[group], top * _SHARE_OF_BEST[group]
        ):
            left_out.append(replace(item, why="weak match"))
        elif hit.kind == "digest" and (hit.flag or hit.text.rstrip("…") in spoken):
            left_out.append(replace(item, why=hit.flag or "repeat"))
        elif one_line(hit.text) in seen or (_is_copy(hit, shapes) if group == "code" else _is_said(item, notes)):
            left_out.append(replace(item, why="repeat"))
        else:
            seen.add(one_line(hit.text))
            good += as_passages(item, hit._passages) or [item]
    good, weak = _close_passages(sorted(good, key=lambda item: -item.score))
    good, repeats = _said_once(good, request, shown)
    return good, left_out + weak + repeats


def _close_passages(items: list[Item]) -> tuple[list[Item], list[Item]]:
    """Split off the weak turns.

    Among short turns an answer is spread over weak matches, but among long ones they are noise.
    """
    turns = [item for item in items if item.session]
    among_long = 2 * sum(bool(item.source.spans) for item in turns) > len(turns)
    least = turns[0].score * (_SHARE_OF_BEST_PASSAGE if among_long else _SHARE_OF_BEST["turns"]) if turns else 0.0
    close = [item for item in items if not item.session or item.score >= least]
    kept = {item.id for item in close}
    weak = {item.id: replace(item, why="weak match") for item in reversed(turns) if item.id not in kept}
    return close, list(reversed(weak.values()))


def _said_once(items: list[Item], request: str, shown: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """Split off the repeats. A note replaces a turn or a digest line that says the same, and takes its rank."""
    in_view = Statements(item.text for item in shown)
    notes = [item for item in items if item.kind in ("note", "inbox") and not in_view.cover(item.text)]
    known, asked = Statements(item.text for item in (*shown, *notes)), content_terms(request)
    kept: dict[Item, None] = {}
    repeats, passages = [], set()
    for item in items:
        if item.kind in ("note", "inbox"):
            is_repeat = not item.flag and item not in notes
        elif item.kind in ("turn", "digest"):
            is_repeat = one_line(item.text) in passages or known.cover(item.text, asked)
            passages.add(one_line(item.text))
            if is_repeat:
                said = Statements([item.text])
                kept |= dict.fromkeys(note for note in notes if said.cover(note.text))
        else:
            is_repeat = False
        if is_repeat:
            repeats.append(replace(item, why="repeat"))
        else:
            kept[item] = None
    return list(kept), repeats


def vetted(store: Store, items: Sequence[Item]) -> list[Item]:
    """Deduplicate and flag notes that no search chose, as a search would have."""
    flags = {id_: flag for vault in (store, *store.parents) for id_, flag in doubts(vault.notes).items()}
    said: set[tuple[str, ...]] = set()
    return [replace(item, flag=flags.get(item.id) or item.flag) for item in items if not _is_said(item, said)]


def _is_said(note: Item, said: set[tuple[str, ...]]) -> bool:
    """Return whether an earlier note under the same heading says the same. If not, this one is noted."""
    if note.kind not in ("note", "inbox"):
        return False
    key = (note.label, *without_filler(note.text))
    is_repeat = key in said
    said.add(key)
    return is_repeat


def _is_copy(hit: Hit, shapes: list[tuple[str, set[str]]]) -> bool:
    """Return whether a hit nearly copies a better one in another file, as a build's output does.

    If not, record its words.
    """
    own = set(words(hit.text))
    others = [other for label, other in shapes if label != hit.label] if len(own) >= 15 else []
    most = 0.85 * len(own)
    longest = set(sorted(own, key=len)[-(len(own) // 6 + 1) :])  # Too many for a copy to lack them all.
    if any(not longest.isdisjoint(other) and len(own & other) > most for other in others if len(other) > most):
        return True
    shapes.append((hit.label, own))
    return False


def _section(store: Store, hit: Hit) -> str:
    if hit.kind in ("code", "doc"):
        return "code"
    if hit.kind == "commit":
        return "commits"
    if hit.session:
        return "turns"
    if hit.kind == "inbox":
        return "unreviewed"
    is_global = any(parent.is_global and hit.source == str(parent.folder.root) for parent in store.parents)
    return "global notes" if is_global else "notes"
