"""Asks a model what to keep of some turns. It only proposes: each item is checked before it counts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from icecli.base.encoding import one_line
from icecli.base.files import template
from icecli.base.terms import content_terms
from icecli.base.turn import ASSISTANT, USER, Turn
from icecli.base.values import literals, names, stands_in
from icecli.learning import digest
from icecli.learning.extract import Proposal
from icecli.learning.sentences import Sentence, is_document, own_sentences
from icecli.models.language import LanguageModel, Options, read_json
from icecli.retrieval.query import is_small_talk

_MEMORY_KINDS = ("rule", "fact", "preference", "decision", "procedure", "task")
_DIGEST_KINDS = {"goal": digest.GOAL, "problem": digest.PROBLEMS}
_WINDOW_TOKENS = 1500  # Small models extract far better from short inputs.
_TURN_CHARS = 3000
_MOST_ITEMS = 6
_REPLY_TOKENS = 1400
_SHORTEST_QUOTE = 8
_REPORTING = content_terms("user assistant wants prefers asked decided uses")  # What a restatement may add.
_NEGATION = re.compile(r"(?i)\b(?:not|no|never|without|avoid|cannot)\b|n['’]t\b")


@dataclass
class Proposed:
    memories: list[Proposal] = field(default_factory=list)
    lines: list[digest.DigestLine] = field(default_factory=list)
    dropped: int = 0


def windows(model: LanguageModel, turns: Sequence[Turn]) -> Iterator[list[Turn]]:
    """Every turn is in one, tool turns too, so that the last of a window marks how far the work has got."""
    room = min(_WINDOW_TOKENS, model.window // 4)
    window: list[Turn] = []
    used = 0
    for turn in turns:
        cost = model.count(_shown(model, turn)) + 8 if turn.role in (USER, ASSISTANT) else 0
        if window and used + cost > room:
            yield window
            window, used = [], 0
        window.append(turn)
        used += cost
    if window:
        yield window


def propose(model: LanguageModel, window: Sequence[Turn]) -> Proposed:
    """Raises ValueError for a reply that is not the JSON asked for."""
    turns = [turn for turn in window if turn.role in (USER, ASSISTANT) and not is_small_talk(turn.text)]
    proposed = Proposed()
    if not turns:
        return proposed
    listing = "\n".join(f"[{number}] {turn.role}: {_shown(model, turn)}" for number, turn in enumerate(turns, 1))
    messages = [{"role": "system", "content": template("prompts/compact.md")}, {"role": "user", "content": listing}]
    pieces = model.stream(messages, Options(_REPLY_TOKENS, schema=_schema(len(turns))))
    items = read_json("".join(piece for piece in pieces if isinstance(piece, str))).get("items")
    if not isinstance(items, list):
        raise ValueError("it has no list of items")
    for item in items:
        if not _take(proposed, item, turns, f"model:{model.name}"):
            proposed.dropped += 1
    return proposed


def _shown(model: LanguageModel, turn: Turn) -> str:
    text = one_line(turn.text, _TURN_CHARS)
    while model.count(text) > model.window // 4:
        text = text[: len(text) // 2]
    return text


def _schema(turns: int) -> dict[str, Any]:
    def strict(**properties: Any) -> dict[str, Any]:
        return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}

    item = strict(
        turn={"type": "integer", "enum": list(range(1, turns + 1))},
        quote={"type": "string", "maxLength": 200},
        kind={"type": "string", "enum": [*_MEMORY_KINDS, *_DIGEST_KINDS]},
        text={"type": "string", "maxLength": 200},
    )
    return strict(items={"type": "array", "items": item, "maxItems": _MOST_ITEMS})


def _take(proposed: Proposed, item: Any, turns: Sequence[Turn], by: str) -> bool:
    if not (isinstance(item, dict) and isinstance(item.get("turn"), int) and 1 <= item["turn"] <= len(turns)):
        return False
    turn, kind, text = turns[item["turn"] - 1], str(item.get("kind")), one_line(str(item.get("text") or ""))
    sentence = quoted_sentence(str(item.get("quote")), own_sentences(turn.text))
    if sentence is None or not is_grounded(text, sentence) or len(content_terms(sentence.text)) < 3:
        return False
    text = text if kind != "rule" and keeps_meaning(text, sentence) else sentence.text
    if kind in _DIGEST_KINDS:
        proposed.lines.append(digest.DigestLine(_DIGEST_KINDS[kind], text, turn))
    elif kind not in _MEMORY_KINDS or sentence.is_question or (kind == "rule" and turn.role != USER):
        return False
    else:  # A rule that only the model saw is never pinned unreviewed.
        sure = turn.role == USER and kind != "rule" and not is_document(turn.text)
        proposed.memories.append(Proposal(kind, text, sentence.text, turn, sure, by))
    return True


def quoted_sentence(quote: str, sentences: list[Sentence]) -> Sentence | None:
    """The sentence in which the quote starts, if the turn really has all of it."""
    quote = one_line(quote).strip("\"'“”. ").casefold()
    texts = [one_line(sentence.text).casefold() for sentence in sentences]
    at = " ".join(texts).find(quote) if len(quote) >= _SHORTEST_QUOTE else -1
    for sentence, text in zip(sentences, texts, strict=True):
        if 0 <= at < len(text):
            return sentence
        at -= len(text) + 1
    return None


def is_grounded(text: str, sentence: Sentence) -> bool:
    """Values are held to the one sentence: a small model gives one service its neighbour's port."""
    nearby = f"{sentence.before} {sentence.text}"
    return (
        all(stands_in(value, sentence.text) for value in literals(text))
        and all(stands_in(name, nearby) for name in names(text) if name != "User")
        and content_terms(text) <= content_terms(nearby) | _REPORTING
    )


def keeps_meaning(text: str, sentence: Sentence) -> bool:
    """Whether a grounded restatement may stand in for the sentence, and not only point at it."""
    words, own = _in_order(text), _in_order(sentence.text)
    rest = iter(own)
    return (
        bool(_NEGATION.search(text)) == bool(_NEGATION.search(sentence.text))
        and literals(text) == literals(sentence.text)
        and len(words) >= 0.6 * len(own)
        and all(word in rest for word in words if word not in _REPORTING)
    )


def _in_order(text: str) -> list[str]:
    return [term for word in text.split() for term in sorted(content_terms(word))]
