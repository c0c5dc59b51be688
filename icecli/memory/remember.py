"""Adds one memory to the vault."""

from icecli.base import limits
from icecli.base.clock import now, to_minute
from icecli.base.encoding import one_line, repair
from icecli.base.errors import IceError, require_choice
from icecli.base.ids import make_id
from icecli.base.secrets import has_secret
from icecli.store.store import Store
from icecli.vault.change import Change
from icecli.vault.document import Memory
from icecli.vault.layout import NOTE_KINDS, NOTES, RULES, SECTIONS, TASKS

KINDS = ("rule", *NOTE_KINDS, "task")


def checked_text(text: str, allow_secret: bool = False) -> str:
    limits.require_within("memory", text, limits.NOTE_CHARS, "Save it as a file in the vault's notes/ folder.")
    lines = repair(text).replace("\r\n", "\n").strip().split("\n")
    text = "\n".join(line.rstrip() for line in lines)
    if not text:
        raise IceError("There is nothing to remember.", "Give the text, in quotes.")
    if not allow_secret and has_secret(text):
        raise IceError(
            "That looks like a secret, and the vault is kept in git and shown to models.",
            "Remember where it is stored instead, or pass --allow-secret.",
        )
    return text


def checked_kind(kind: str | None, rule: bool) -> str:
    if rule and kind not in (None, "rule"):
        raise IceError(f"A rule cannot also be a {kind}.", "Pass --rule or --kind, not both.")
    kind = "rule" if rule else kind or "fact"
    require_choice("kind", kind, KINDS)
    return kind


def remember(store: Store, text: str, kind: str) -> Memory:
    with store.changing("remember") as change:
        memory = add(change, text, kind, {"secret": "allowed"} if has_secret(text) else {})
        change.subject = memory.id
        if not change.edits():
            store.reporter.notice("That is in the vault already.")
    return memory


def add(change: Change, text: str, kind: str, meta: dict[str, str]) -> Memory:
    """What the file says already is not added again."""
    document = change.document({"rule": RULES, "task": TASKS}.get(kind, NOTES))
    plain = one_line(text)
    if known := next((memory for memory in document.memories() if one_line(memory.text) == plain), None):
        return known
    id_ = make_id(text, kind, now().isoformat())
    # A new rule must not fall under someone's "When releasing".
    heading = SECTIONS.get(kind) or ("General" if document.has_sections() else "")
    document.append(text, {"id": id_, "at": to_minute(now()), **meta}, heading)
    return next(memory for memory in document.memories() if memory.id == id_)
