"""Asks a model which similar memories conflict. Its word only raises a question for the user."""

from collections.abc import Sequence

from icecli.base.encoding import one_line
from icecli.base.files import template
from icecli.base.ids import make_id
from icecli.base.terms import content_terms
from icecli.memory.keeper import may_replace
from icecli.models.language import LanguageModel, Options, read_json
from icecli.store.store import Store
from icecli.vault.document import Memory

_MOST_QUESTIONS = 200
_SHOWN_CHARS = 400
_SCHEMA = {
    "type": "object",
    "properties": {"both_true": {"type": "boolean"}},
    "required": ["both_true"],
    "additionalProperties": False,
}


def conflicts(store: Store, model: LanguageModel, pairs: Sequence[tuple[Memory, Memory]]) -> set[tuple[str, str]]:
    """Their ids. Answers are kept in the index, so that a second run agrees with the first and costs nothing."""
    keyed = {f"both true {make_id(model.name, a.text, b.text)}": (a, b) for a, b in pairs if _is_worth_asking(a, b)}
    answers = {key: store.index.get(key) for key in reversed(keyed)}
    waiting = [key for key, answer in answers.items() if answer is None]
    asked = waiting[:_MOST_QUESTIONS]
    for done, key in enumerate(asked):
        store.reporter.progress(f"Asking {model.name}", done, len(asked))
        answers[key] = _both_true(model, *keyed[key])
        store.index.put(key, answers[key])
    if unread := sum(answers[key] is None for key in asked):
        store.reporter.notice(f"{unread} of the model's replies could not be read. Run it again, or try another model.")
    if left := len(waiting) - len(asked):
        store.reporter.notice(f"{left} older pairs are left. Run it again to go on.")
    return {(old.id, new.id) for key, (old, new) in keyed.items() if answers[key] is False}


def _is_worth_asking(old: Memory, new: Memory) -> bool:
    one, other = content_terms(old.text), content_terms(new.text)
    return may_replace(old, new.kind, new.meta) and 4 * len(one & other) >= min(len(one), len(other))


def _both_true(model: LanguageModel, old: Memory, new: Memory) -> bool | None:
    pair = f"Earlier: {one_line(old.text, _SHOWN_CHARS)}\nLater: {one_line(new.text, _SHOWN_CHARS)}"
    messages = [{"role": "system", "content": template("prompts/conflict.md")}, {"role": "user", "content": pair}]
    pieces = model.stream(messages, Options(400, schema=_SCHEMA))
    try:
        answer = read_json("".join(piece for piece in pieces if isinstance(piece, str))).get("both_true")
    except ValueError:
        return None
    return answer if isinstance(answer, bool) else None
