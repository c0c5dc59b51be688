"""Adds one memory that somebody asked for."""

import re
from dataclasses import dataclass
from datetime import timedelta

from icecli.base import limits
from icecli.base.clock import has_expired, now, to_second
from icecli.base.encoding import one_line, repair
from icecli.base.errors import IceError, NotFound, require_choice
from icecli.base.ids import make_id, resolve_prefix
from icecli.base.secrets import has_secret
from icecli.memory.keeper import Keeper, keeping
from icecli.store.blocklist import Blocklist
from icecli.store.instructions import add_instruction, instructions
from icecli.store.notes import current_notes, index_addition, to_memory
from icecli.store.store import Store
from icecli.store.turns import conversation_id
from icecli.vault.document import Memory
from icecli.vault.layout import NOTE_KINDS

KINDS = ("rule", *NOTE_KINDS, "task")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@dataclass(frozen=True)
class Wish:
    """What to remember, and how. With `by`, an agent is asking, and not the user."""

    text: str
    kind: str
    ttl: str | None = None
    session: str | None = None
    key: str | None = None
    replaces: str | None = None
    agent: str | None = None
    by: str | None = None


def checked_text(text: str, allow_secret: bool = False) -> str:
    limits.require_within("memory", text, limits.NOTE_CHARS, "Save it as a file in the vault's notes/ folder.")
    lines = repair(text).replace("\r\n", "\n").strip().split("\n")
    text = "\n".join(line.rstrip() for line in lines)
    if not text:
        raise IceError("There is nothing to remember.", "Give the text.")
    if not allow_secret and has_secret(text):
        raise IceError(
            "That looks like a secret, and the vault is kept in git and shown to models.",
            "Remember where it is stored instead, or pass --allow-secret.",
        )
    return text


def checked_kind(kind: str | None, rule: bool, expires: bool) -> str:
    if rule and kind not in (None, "rule"):
        raise IceError(f"A rule cannot also be a {kind}.", "Pass --rule or --kind, not both.")
    kind = "rule" if rule else kind or ("task" if expires else "fact")
    require_choice("kind", kind, KINDS)
    return kind


def remember(store: Store, wish: Wish) -> Memory:
    meta = _meta(wish)
    if wish.session:
        return _instruct(store, wish, meta)
    with keeping(store, "remember") as keeper:
        memory = _add(keeper, wish, meta)
        keeper.change.subject = memory.id
        edits, stamp = keeper.change.edits(), store.folder.stamps().get(memory.path, 0)
    if not edits:
        store.reporter.notice("That is in the vault already.")
    elif memory.path in edits:
        index_addition(store, memory, *edits[memory.path], stamp)
    return memory


def find_memory(store: Store, prefix: str) -> Memory:
    """A live copy is preferred to an archived one."""
    rows = current_notes(store).notes.by_key_prefix(prefix)
    if (id_ := resolve_prefix(prefix, (row.key for row in rows))) is None:
        raise NotFound(f"No memory has the id {prefix!r}.", "`ice list` shows the ids; add --global for that vault.")
    return next(to_memory(row) for row in rows if row.key == id_)


def _meta(wish: Wish) -> dict[str, str]:
    given = {"key": wish.key, "agent": wish.agent, "by": wish.by and f"agent:{wish.by}"}
    meta = {name: one_line(repair(value), 200) for name, value in given.items() if value}
    if wish.ttl is not None:
        meta["expires"] = to_second(now() + _lifetime(wish.ttl))
    return meta | ({"secret": "allowed"} if has_secret(wish.text) else {})


def _lifetime(ttl: str) -> timedelta:
    found = re.fullmatch(r"(\d{1,5}) ?([smhdw])(?:ec|in|our|ay|eek)?(?:ond|ute)?s?", ttl.strip().lower())
    if not (found and int(found[1])):
        raise IceError(f"{ttl!r} is no lifetime.", "Give a number and s, m, h, d or w, such as 2d.")
    return timedelta(seconds=int(found[1]) * _UNITS[found[2]])


def _instruct(store: Store, wish: Wish, meta: dict[str, str]) -> Memory:
    assert wish.session
    if wish.key or wish.replaces:
        raise IceError(
            "An instruction for one conversation replaces nothing.", "Drop --session, or --key and --replaces."
        )
    conversation = conversation_id(store, wish.session)
    if not store.ledger.extent(conversation):
        store.reporter.notice(
            f"No conversation {wish.session!r} has begun. The instruction waits for one of that name."
        )
    with store.folder.lock():
        id_ = make_id(wish.text, conversation)
        add_instruction(store, conversation, id_, wish.text, {"at": to_second(now()), **meta})
        return next(memory for memory in instructions(store, conversation) if memory.text == wish.text)


def _add(keeper: Keeper, wish: Wish, meta: dict[str, str]) -> Memory:
    replaces = [find_memory(keeper.store, wish.replaces)] if wish.replaces else []
    if any(old.kind == "archive" for old in replaces):
        raise IceError(f"{replaces[0].id} was replaced already.", f"`ice why {replaces[0].id}` shows by what.")
    if any(old.kind == "rule" for old in replaces) and (wish.kind != "rule" or wish.by):
        raise IceError("Only a rule of the user's replaces a rule.", "Run `ice remember --rule --replaces ID`.")
    if wish.by and keeper.is_forgotten(wish.text):
        raise IceError("The user has had that forgotten.", "Only they can remember it again.")
    Blocklist(keeper.store.folder).lift(wish.text)
    kind, meta = ("inbox", {**meta, "kind": "rule"}) if wish.by and wish.kind == "rule" else (wish.kind, meta)
    twin = next((old for old in keeper.similar(wish.text) if _is_twin(old, wish.text, kind, meta)), None)
    has_new_terms = twin and any(twin.meta.get(name) != meta[name] for name in ("key", "expires") if name in meta)
    if twin and not (replaces or has_new_terms or has_expired(twin.meta)):
        return twin
    if twin and twin not in replaces:  # It is given again, on new terms.
        keeper.remove(twin)
        return keeper.add(wish.text, kind, meta, twin.id, replaces)
    return keeper.add(wish.text, kind, meta, replaces=replaces)


def _is_twin(old: Memory, text: str, kind: str, meta: dict[str, str]) -> bool:
    is_peer = old.kind == kind or (old.kind in NOTE_KINDS and kind in NOTE_KINDS and "/" not in old.path)
    return is_peer and one_line(old.text) == one_line(text) and old.meta.get("agent") == meta.get("agent")
