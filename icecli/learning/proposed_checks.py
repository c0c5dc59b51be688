"""Has a model propose checks for the rules that have none (`ice check --propose`). They wait in the inbox."""

from collections.abc import Iterator, Sequence

from icecli.base.files import template
from icecli.index.store import Store
from icecli.learning.curator import ask_for_json
from icecli.memory.editor import editing
from icecli.models.language import LanguageModel
from icecli.vault.checks import CHECKS, ENFORCES, KINDS, Check
from icecli.vault.document import Memory
from icecli.vault.layout import INBOX, RULES
from icecli.vault.scope import with_scope

_MOST_RULES = 16  # In one request.
_REPLY_TOKENS = 8000
_FIELDS = {name: {"type": "string"} for name in ("rule", *Check._fields)} | {"kind": {"type": "string", "enum": KINDS}}
_ITEM = {"type": "object", "properties": _FIELDS, "required": [*_FIELDS], "additionalProperties": False}
_SCHEMA = {
    "type": "object",
    "properties": {"checks": {"type": "array", "items": _ITEM}},
    "required": ["checks"],
    "additionalProperties": False,
}


def propose_checks(store: Store, model: LanguageModel) -> list[Memory]:
    """Return the new inbox items. Each batch is saved as it comes, so a failure loses none."""
    waiting = {item.meta.get(ENFORCES) for item in store.folder.memories(INBOX)}
    rules = [rule for rule in store.folder.memories(RULES) if CHECKS not in rule.meta and rule.id not in waiting]
    proposals: list[Memory] = []
    for batch in _batches(rules, model):
        found = _ask(store, model, batch)
        with editing(store, "propose") as editor:
            proposals += filter(None, (editor.propose_checks(batch[at], checks) for at, checks in found.items()))
            editor.change.subject = "checks"
    return proposals


def _batches(rules: Sequence[Memory], model: LanguageModel) -> Iterator[list[Memory]]:
    batch: list[Memory] = []
    for rule in rules:
        if batch and (len(batch) == _MOST_RULES or model.count(_listing([*batch, rule])) > model.window // 4):
            yield batch
            batch = []
        batch.append(rule)
    yield from [batch] if batch else []


def _listing(rules: Sequence[Memory]) -> str:
    texts = (with_scope(rule.scope, ": ".join(filter(None, (rule.topic, rule.text)))) for rule in rules)
    return "\n\n".join(f'<rule id="{at}">\n{text}\n</rule>' for at, text in enumerate(texts))


def _ask(store: Store, model: LanguageModel, rules: Sequence[Memory]) -> dict[int, list[Check]]:
    """Return the usable checks by the position of their rule, and report the others."""
    messages = [
        {"role": "system", "content": template("prompts/checks.md")},
        {"role": "user", "content": _listing(rules)},
    ]
    reply = ask_for_json(model, messages, min(_REPLY_TOKENS, model.window // 4), _SCHEMA, "checks")
    found: dict[int, list[Check]] = {}
    for item in (each for each in reply["checks"] if isinstance(each, dict)):
        check, at = Check(*(str(item.get(name) or "") for name in Check._fields)), str(item.get("rule"))
        if fault := check.fault() or ("" if at in map(str, range(len(rules))) else "it names no rule"):
            store.reporter.notice(f"Left out the proposal {check}: {fault}.")
        else:
            found.setdefault(int(at), []).append(check)
    return found
