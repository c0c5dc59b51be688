"""Asks a model what to keep of a conversation. It only proposes: each operation is checked before it counts."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from icecli.base.encoding import one_line
from icecli.base.errors import IceError
from icecli.base.files import template
from icecli.base.ids import make_id
from icecli.base.prose import split_sentences
from icecli.base.secrets import REDACTED
from icecli.base.terms import content_terms
from icecli.base.turn import ASSISTANT, USER, Turn
from icecli.conversations.handoff import Handoff, Line
from icecli.conversations.requests import is_small_talk
from icecli.learning.evidence import (
    Finding,
    Ruling,
    answered_by,
    has_quote,
    typed_words,
    unsupported_values,
    weigh_evidence,
)
from icecli.learning.sentences import own_sentences
from icecli.models.language import Finish, LanguageModel, Message, Options, explain, read_json
from icecli.vault.blocklist import Blocklist
from icecli.vault.checks import Check, split_checks
from icecli.vault.document import Memory

ADD, REPLACE, CLOSE = "add", "replace", "close"
_KINDS = ("rule", "fact", "decision", "preference", "procedure", "task")
_TURN_TOKENS, _SMALL_TURN_TOKENS = 60_000, 1500  # Small models read short inputs far better.
_REMEMBERED_TOKENS, _SMALL_REMEMBERED_TOKENS = 12_000, 400
_REPLY_TOKENS = 4000
_LEAST_ROOM = 200
_TURN_CHARS = {USER: 8000, ASSISTANT: 3000}
_LONGEST_MEMORY = 600
_MOST_SMALL_OPERATIONS = 4


@dataclass(frozen=True)
class ProposedOperation:
    """`sentence` is the one in which the quote starts. `target` is what it replaces or closes."""

    action: str
    kind: str
    text: str
    sentence: str
    turn: Turn
    ruling: Ruling
    target: Memory | None = None
    checks: Sequence[Check] = ()


@dataclass
class Curated:
    operations: list[ProposedOperation] = field(default_factory=list)
    handoff: Handoff | None = None
    dropped: int = 0


@dataclass
class Batch:
    """One call's worth. `turns` has tool turns too, so that its last marks how far the work has got."""

    turns: list[Turn] = field(default_factory=list)
    shown: list[Turn] = field(default_factory=list)  # As the model sees them.
    before: list[Turn] = field(default_factory=list)  # What the first of them answers.

    @property
    def needs_call(self) -> bool:
        return not all(is_small_talk(turn.text) for turn in self.shown)


class UnusableReply(IceError):
    """The model answered, but not with all of the JSON that was asked for."""


def ask_for_json(
    model: LanguageModel, messages: Sequence[Message], max_tokens: int, schema: dict[str, Any], listing: str
) -> dict[str, Any]:
    """An object that has a list under the key `listing`. Thinking is off, as it may use up the whole reply."""
    remedy = "Nothing is lost, and the next run tries again. If it goes on, choose another model."
    pieces = list(model.stream(messages, Options(max_tokens, schema=schema, thinking=False, is_streamed=False)))
    for piece in pieces:
        if isinstance(piece, Finish) and not piece.succeeded:  # Its JSON may be well formed, and yet not all of it.
            raise UnusableReply(explain(model.name, piece).problem, remedy)
    try:
        reply: dict[str, Any] = read_json("".join(piece for piece in pieces if isinstance(piece, str)))
    except ValueError as error:
        raise UnusableReply(f"The reply of {model.name} could not be read: it is not JSON.", remedy) from error
    if not isinstance(reply.get(listing), list):
        raise UnusableReply(f"The reply of {model.name} could not be read: it has no list `{listing}`.", remedy)
    return reply


def sentence_id(turn: Turn, sentence: str) -> str:
    """The id that extraction would give it too, so that forgetting lasts whoever learns it next."""
    return make_id(turn.id, one_line(sentence))


class Curator:
    def __init__(self, model: LanguageModel, blocklist: Blocklist) -> None:
        self._model = model
        self._blocklist = blocklist
        self._prompt = template("prompts/compact.md")
        self._reply_room = min(_REPLY_TOKENS, model.window // 5)
        room = model.window - self._reply_room - model.count(self._prompt) - 100
        if room < _LEAST_ROOM:
            raise IceError(
                f"{model.name} has a window of {model.window:,} tokens, too small to read a conversation.",
                "Set a larger window, or choose another model.",
            )
        self._remembered_room = min(room // 4, _SMALL_REMEMBERED_TOKENS if model.is_local else _REMEMBERED_TOKENS)
        self._turn_room = min(room - self._remembered_room, _SMALL_TURN_TOKENS if model.is_local else _TURN_TOKENS)

    def batches(self, turns: Sequence[Turn], start: int, failures: int = 0) -> Iterator[Batch]:
        """Those of `turns[start:]`. They shrink after failures, in case their size was the cause."""
        room = max(self._turn_room // 2 ** min(max(failures - 1, 0), 3), _LEAST_ROOM)
        batch, used = Batch(), 0
        last = next((turn for turn in reversed(turns[:start]) if turn.role in _TURN_CHARS), None)
        if last and (shown := self._shown(last, room)):
            batch.before, used = [shown], self._cost(shown)
        for turn in turns[start:]:
            if shown := self._shown(turn, room):
                cost = self._cost(shown)
                if batch.shown and used + cost > room:
                    yield batch
                    batch, used = Batch(before=batch.shown[-1:]), self._cost(batch.shown[-1])
                batch.shown.append(shown)
                used += cost
            batch.turns.append(turn)
        if batch.turns:
            yield batch

    def nearest(self, memories: Sequence[Memory], batch: Batch) -> list[Memory]:
        """All of them if they fit, or else those whose words are most in the turns."""
        said = content_terms(" ".join(turn.text for turn in batch.shown))

        def nearness(memory: Memory) -> float:
            terms = content_terms(memory.text)
            return len(terms & said) / (len(terms) + 2)

        chosen, room = [], self._remembered_room
        for memory in sorted(memories, key=nearness, reverse=True):
            room -= self._model.count(_memory_line(0, memory)) + 2
            if room < 0:
                break
            chosen.append(memory)
        return [memory for memory in chosen if not self._blocklist.blocks(memory.text)]

    def messages(self, batch: Batch, remembered: Sequence[Memory]) -> list[Message]:
        lines = ["Remembered already:", *(_memory_line(number, each) for number, each in enumerate(remembered, 1))]
        lines += [] if remembered else ["(nothing)"]
        for turn in batch.before:
            lines += ["", "The turn before, which has been read and cannot be cited:", _turn_line(0, turn)]
        lines += ["", "Turns:", *(_turn_line(number, turn) for number, turn in enumerate(batch.shown, 1))]
        lines += ["", "That was the conversation. Reply with the JSON object of operations and handoff."]
        return [{"role": "system", "content": self._prompt}, {"role": "user", "content": "\n".join(lines)}]

    def curate(self, batch: Batch, remembered: Sequence[Memory]) -> Curated:
        asked, schema = self.messages(batch, remembered), _schema(self._model.is_local)
        reply = ask_for_json(self._model, asked, self._reply_room, schema, "operations")
        proposed = reply["operations"]
        operations = [each for item in proposed if (each := _operation(item, batch, remembered))]
        dropped = len(proposed) - len(operations)
        return Curated(operations, _handoff(reply.get("handoff"), batch, self._blocklist), dropped)

    def _cost(self, turn: Turn) -> int:
        return self._model.count(_turn_line(0, turn)) + 3

    def _shown(self, turn: Turn, room: int) -> Turn | None:
        """Less what was forgotten, and less its middle if it is long: requests and findings are at the ends."""
        if turn.role not in _TURN_CHARS or turn.id in self._blocklist.ids:
            return None
        text = self._without_forgotten(turn).strip()
        shown, half = replace(turn, text=text), _TURN_CHARS[turn.role] // 2
        while text:
            if len(text) > 2 * half:
                shown = replace(turn, text=f"{text[:half]}\n[…]\n{text[-half:]}")
            if half < 50 or self._cost(shown) <= room // 2:
                return shown
            half = half * 2 // 3
        return None

    def _without_forgotten(self, turn: Turn) -> str:
        text = turn.text
        if self._blocklist.ids:
            for sentence in _sentences(turn):
                if sentence_id(turn, sentence) in self._blocklist.ids or self._blocklist.blocks(sentence):
                    text = text.replace(sentence, "[…]")
        return "" if self._blocklist.blocks(text) else text


def _turn_line(number: int, turn: Turn) -> str:
    """As JSON, so that nothing in a turn can pass for the start of another."""
    return json.dumps({"turn": number, "role": turn.role, "text": turn.text}, ensure_ascii=False)


def _memory_line(number: int, memory: Memory) -> str:
    about = {name: value for name, value in (("topic", memory.topic), ("paths", memory.scope)) if value}
    line = {"number": number, "kind": memory.kind, **about, "text": one_line(memory.text, _LONGEST_MEMORY)}
    return json.dumps(line, ensure_ascii=False)


def _schema(is_local: bool) -> dict[str, Any]:
    """Return the reply's JSON schema. A local model's is bounded, or it may repeat itself until it is cut off."""

    def strict(**properties: Any) -> dict[str, Any]:
        return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}

    number = {"type": "integer"}
    text = {"type": "string", **({"maxLength": 200} if is_local else {})}
    array = {"type": "array", **({"maxItems": _MOST_SMALL_OPERATIONS} if is_local else {})}
    action, kind = ({"type": "string", "enum": list(choices)} for choices in ((ADD, REPLACE, CLOSE), _KINDS))
    operations = {**array, "items": strict(op=action, target=number, turn=number, quote=text, kind=kind, text=text)}
    lines = {**array, "items": strict(turn=number, text=text)}
    return strict(operations=operations, handoff=strict(request=lines, done=lines, open=lines))


def _position(number: Any, length: int) -> int | None:
    return int(number) - 1 if str(number).isdecimal() and 1 <= int(number) <= length else None


def _operation(item: Any, batch: Batch, remembered: Sequence[Memory]) -> ProposedOperation | None:
    if not isinstance(item, dict) or (at := _position(item.get("turn"), len(batch.shown))) is None:
        return None
    action, kind, quote, text = (str(item.get(name) or "") for name in ("op", "kind", "quote", "text"))
    # Who typed what is judged on the whole turn: the start of a paste may be in the part that was left out.
    turn = next(each for each in batch.turns if each.id == batch.shown[at].id)
    aimed = _position(item.get("target"), len(remembered))
    target = remembered[aimed] if aimed is not None and action != ADD else None
    if not has_quote(batch.shown[at].text, quote):
        return None
    if action == CLOSE and target:
        may_close = target.kind == "task" and turn.role == ASSISTANT
        if target.kind not in ("task", "rule") or not (may_close or typed_words(turn, quote)):
            return None
        return ProposedOperation(CLOSE, target.kind, one_line(quote), _sentence(turn, quote), turn, Ruling.NOTE, target)
    text, checks = split_checks(one_line(text))
    if action not in (ADD, REPLACE) or kind not in _KINDS or not 0 < len(text) <= _LONGEST_MEMORY or REDACTED in text:
        return None
    answered = answered_by([*batch.before, *batch.shown], len(batch.before) + at)
    answered += f"\n{target.text}" if target else ""
    finding = weigh_evidence(kind, text, quote, turn, answered)
    if finding.drifted and len(finding.said) <= _LONGEST_MEMORY:
        text, finding = finding.said, Finding(Ruling.PIN, said=finding.said)
    if finding.ruling == Ruling.DROP or (kind == "rule" and not finding.said):
        return None
    return ProposedOperation(action, kind, text, _sentence(turn, quote), turn, finding.ruling, target, checks)


def _sentences(turn: Turn) -> list[str]:
    others = [each for line in turn.text.splitlines() for each in split_sentences(line)]
    return [*(each.text for each in own_sentences(turn.text)), *others]


def _sentence(turn: Turn, quote: str) -> str:
    opening = next(iter(split_sentences(one_line(quote))), quote)
    return next((each for each in _sentences(turn) if has_quote(each, opening) or has_quote(quote, each)), quote)


def _handoff(proposed: Any, batch: Batch, blocklist: Blocklist) -> Handoff | None:
    if not isinstance(proposed, dict):
        return None
    source = "\n".join(turn.text for turn in (*batch.before, *batch.shown))

    def lines(part: str) -> Iterator[Line]:
        items = proposed.get(part)
        for item in items if isinstance(items, list) else [items]:
            if isinstance(item, dict) and (at := _position(item.get("turn"), len(batch.shown))) is not None:
                text = one_line(str(item.get("text") or ""))
                if text and not (unsupported_values(text, source) or blocklist.blocks(text)):
                    yield Line(text, batch.shown[at])

    request = next((line for line in lines("request") if line.turn.role == USER), None)
    done, open_ = tuple(lines("done")), tuple(lines("open"))
    return Handoff(request, done, open_) if request or done or open_ else None
