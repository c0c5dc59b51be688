"""Accepts or drops the items that wait in the inbox (`ice review`)."""

from collections.abc import Sequence

from icecli.base.clock import now, to_minute
from icecli.base.encoding import one_line
from icecli.base.errors import BadArgument, IceError, NotFound
from icecli.base.ids import resolve_prefix
from icecli.index.refresh import to_memory
from icecli.index.store import Store
from icecli.memory.editor import MemoryEditor, editing
from icecli.memory.lookup import not_in_inbox
from icecli.memory.remember import KINDS
from icecli.vault.accidents import clear_drops
from icecli.vault.checks import ENFORCES, checks_in
from icecli.vault.document import DROPPED, WAITS, Memory
from icecli.vault.layout import INBOX, RULES
from icecli.vault.scope import SCOPE, with_scope

# Why an item waits, by its author, if it does not say so itself.
_REASONS = {
    "agent": "an agent proposed it without quoting the user",
    "model": "the conversation does not fully bear it out, or the pinned rules are full",
    "extraction": "it was not plainly meant to last, or the pinned rules are full",
    "file": "nobody said it in a conversation",
    "dream": "it was said in several conversations",
    "sync": "a sync could not place it",
}


def why_it_waits(item: Memory) -> str:
    """Return the reason that an inbox item needs the user."""
    if "between" in item.meta:
        return "the two may conflict"
    if "ends" in item.meta or ENFORCES in item.meta or item.is_dropped_rule:
        return "only the user can end or enforce a rule"
    author = item.meta.get("by", "").partition(":")[0]
    return item.meta.get(WAITS) or _REASONS.get(author, "it was put in the inbox")


def question_about(item: Memory) -> tuple[str, str]:
    """Return a question to which yes accepts the item, and the part of it that the user must see word for word."""
    if "between" in item.meta:
        subject = item.text.replace("Do both hold?", "Does the second replace the first?", 1)
        return subject, subject
    subject = " ".join([with_scope(item.scope, one_line(item.text)), *map(str, checks_in(item.meta))])
    if "ends" in item.meta or ENFORCES in item.meta:
        return subject, subject
    return f"Keep this as a {item.meta.get('kind', 'fact')}? “{subject}”", subject


def accept(store: Store, ids: Sequence[str], text: str | None, kind: str | None, keep: str | None) -> list[Memory]:
    """Accept inbox items. Of two conflicting memories the newer wins, unless `keep` names the older."""
    if len(ids) != 1 and (text or keep):
        raise BadArgument("New text, or a choice of which to keep, applies to one item only.", "Name exactly one.")
    with editing(store, "review") as editor:
        accepted = []
        for item in _take(editor, ids):
            if "between" in item.meta:
                accepted += _settle(editor, item, keep, text)
                continue
            if ENFORCES in item.meta:
                rules = filter(None, [editor.change.document(RULES).memory(item.meta[ENFORCES])])
                accepted += [editor.add_checks(rule, checks_in(item.meta)) for rule in rules]
                continue
            if "ends" in item.meta:
                for rule in filter(None, [editor.change.document(RULES).memory(item.meta["ends"])]):
                    editor.archive(rule, to_minute(now()))
                    editor.notices.append(f"Rule {rule.id} is now in the archive.")
                continue
            meta = {name: value for name, value in item.meta.items() if name not in ("kind", "topic", DROPPED, WAITS)}
            if item.is_dropped_rule and kind in (None, "rule"):
                # The old copy may have brought back the rules that this one had replaced.
                editor.change.document(RULES).remove({item.id, *meta.get("replaces", "").split(",")})
                accepted.append(editor.write(text or item.text, "rule", item.id, meta, item.meta.get("topic", "")))
                continue
            wanted = kind or item.meta.get("kind", "fact")
            accepted.append(editor.add(text or item.text, wanted if wanted in KINDS else "fact", meta, item.id))
    return accepted


def drop(store: Store, ids: Sequence[str]) -> list[Memory]:
    """Dismiss inbox items for good. Two conflicting memories both stay."""
    with editing(store, "review") as editor:
        items = _take(editor, ids)
        # A dropped rule is only deleted, so that it can be typed again.
        editor.change.record_forgotten(item.id for item in items if not item.is_dropped_rule or "from" in item.meta)
    return items


def _take(editor: MemoryEditor, prefixes: Sequence[str]) -> list[Memory]:
    waiting = {memory.id: memory for memory in editor.change.document(INBOX).memories()}
    items = {}
    for prefix in prefixes:
        if (id_ := resolve_prefix(prefix, waiting)) is None:
            raise not_in_inbox(editor.store, prefix)
        items[id_] = waiting[id_]
        editor.remove(waiting[id_])
        clear_drops(editor.store.folder, id_)
    editor.change.subject = " ".join(list(items)[:5])
    return list(items.values())


def _settle(editor: MemoryEditor, item: Memory, keep: str | None, text: str | None) -> list[Memory]:
    notes = editor.store.notes
    rows = [row for id_ in item.meta["between"].split(",") for row in notes.by_key_prefix(id_)[:1]]
    pair = [
        to_memory(row) for row in rows if row.kind != "archive" and editor.change.document(row.path).memory(row.key)
    ]
    if len(pair) < 2 and not (keep or text):
        return pair  # One has gone since, which settles it.
    if len(pair) < 2:
        raise IceError(
            "One of the two memories no longer exists.",
            f"`ice review --drop {item.id}` clears the question.",
        )
    if text:
        return [editor.add(text, pair[1].kind, {SCOPE: pair[1].scope}, replaces=pair)]
    if keep and not any(memory.id.startswith(keep) for memory in pair):
        raise NotFound(f"{keep!r} is neither of the two.", f"Keep {pair[0].id} or {pair[1].id}.")
    loser, winner = reversed(pair) if keep and pair[0].id.startswith(keep) else pair
    since = winner.meta.get("at", "")
    is_newer = winner is pair[1] and since and since >= loser.meta.get("at", "")
    editor.archive(loser, since if is_newer else to_minute(now()), winner.id)
    editor.notices.append(f"Moved {loser.kind} {loser.id} to the archive: {one_line(loser.text, 100)}")
    return [winner]
