"""Adds one memory that somebody asked for."""

import re
from dataclasses import dataclass
from datetime import timedelta

from icecli.base import limits
from icecli.base.clock import has_expired, now, to_second
from icecli.base.encoding import one_line, repair
from icecli.base.errors import BadArgument, IceError, require_choice
from icecli.base.ids import make_id
from icecli.base.report import DUPLICATE
from icecli.base.secrets import has_secret
from icecli.base.terms import content_terms
from icecli.base.turn import USER
from icecli.conversations.sessions import add_instruction, conversation_id, instructions
from icecli.index.refresh import current_notes, index_addition, to_memory
from icecli.index.store import Store
from icecli.memory.editor import MemoryEditor, editing, same_reach
from icecli.memory.lookup import find_memory
from icecli.vault.blocklist import Blocklist
from icecli.vault.change import Change
from icecli.vault.document import Memory
from icecli.vault.layout import NOTE_KINDS
from icecli.vault.scope import SCOPE

KINDS = ("rule", *NOTE_KINDS, "task")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@dataclass(frozen=True)
class Evidence:
    """What an agent's quote has shown: the words that the user `said`, or a `doubt` for which the memory waits."""

    meta: dict[str, str]
    said: str = ""
    doubt: str = ""


@dataclass(frozen=True)
class RememberRequest:
    """What to remember, and how. With `by`, an agent is asking, and not the user."""

    text: str
    kind: str
    ttl: str | None = None
    session: str | None = None
    key: str | None = None
    replaces: str | None = None
    agent: str | None = None
    by: str | None = None
    scope: str = ""
    evidence: Evidence | None = None
    private: bool = False

    @property
    def is_users(self) -> bool:
        return not self.by or bool(self.evidence and self.evidence.said)

    @property
    def waits(self) -> bool:
        return bool(self.evidence and self.evidence.doubt) or (self.kind == "rule" and not self.is_users)


def checked_text(text: str, allow_secret: bool = False) -> str:
    limits.require_within("memory", text, limits.NOTE_CHARS, "Save it as a file in the vault's notes/ folder.")
    lines = repair(text).replace("\r\n", "\n").strip().split("\n")
    text = "\n".join(line.rstrip() for line in lines)
    if not text:
        raise IceError("There is nothing to remember.", "Give the text.")
    if not allow_secret and has_secret(text):
        raise IceError(
            "That looks like a secret, and the vault is kept in git and shown to models.",
            "Remember where it is stored instead.",
            command_remedy="Remember where it is stored instead, or pass --allow-secret.",
        )
    return text


def checked_kind(kind: str | None, rule: bool, expires: bool) -> str:
    if rule and kind not in (None, "rule"):
        raise BadArgument(
            f"A rule cannot also be a {kind}.",
            "Pass `rule` or `kind`, not both.",
            command_remedy="Pass --rule or --kind, not both.",
        )
    kind = "rule" if rule else kind or ("task" if expires else "fact")
    require_choice("kind", kind, KINDS)
    return kind


def remember(store: Store, request: RememberRequest) -> Memory:
    """The steps of `ice remember`, in order."""
    # 1. An instruction for one conversation is private, so it stays beside that conversation's turns.
    meta = checked_meta(request)
    if request.session:
        return _instruct(store, request, meta)

    # 2. Take the lock, and commit any hand edits. Leaving the block saves the files and commits them.
    with editing(store, "remember") as editor:
        # 3. Check that whoever asks may do this. An agent's rule waits in the inbox, unless the user said it.
        replaced = [find_memory(store, request.replaces)] if request.replaces else []
        _check_authority(request, replaced, is_forgotten=bool(request.by) and editor.is_forgotten(request.text))
        Blocklist(store.folder).lift(request.text)
        kind = request.kind
        if kind == "rule" and replaced and replaced[0].scope and not request.scope and request.text != replaced[0].text:
            meta[SCOPE] = replaced[0].scope  # New words keep the scope. The same words with none lift it.
        if request.waits:
            kind, meta, replaced = "inbox", {**meta, "kind": kind}, []

        # 4. Add it, unless it is there already. The editor archives what it replaces.
        guarded = _guarded(store, request, meta, replaced) if request.by and not request.waits else []
        memory = _add_once(editor, request.text, kind, meta, replaced, guarded)
        editor.change.subject = memory.id
        edits, stamp = editor.change.edits(), store.folder.stamps().get(memory.path, 0)

    # 5. Index the one new item, which spares reading a large file again.
    if not edits:
        store.reporter.notice(DUPLICATE)
    elif memory.path in edits:
        index_addition(store.index, memory, *edits[memory.path], stamp)
    return memory


def is_users(memory: Memory) -> bool:
    """Whether a person wrote or said it, as against what an agent found."""
    if memory.kind == "rule" or memory.meta.get("said") == USER:
        return True
    return "said" not in memory.meta and not memory.meta.get("by", "").startswith("agent:")


def checked_meta(request: RememberRequest) -> dict[str, str]:
    if request.session and (request.key or request.replaces):
        raise BadArgument(
            "An instruction for one conversation replaces nothing.",
            "Leave out `session`, or `key` and `replaces`.",
            command_remedy="Drop --session, or --key and --replaces.",
        )
    author = f"agent:{request.by}" if request.by else "application" if request.private else None
    given = {"key": request.key, "agent": request.agent, "by": author}
    meta = {name: one_line(repair(value), 200) for name, value in given.items() if value}
    meta |= request.evidence.meta if request.evidence else {}
    if request.scope:
        if request.kind != "rule" or request.session:
            raise BadArgument(
                "Only a rule can be scoped to paths.",
                "Set `rule` and no `session`, or leave out `paths`.",
                command_remedy="Pass --rule and no --session, or drop --in.",
            )
        meta[SCOPE] = request.scope
    if request.ttl is not None:
        meta["expires"] = to_second(now() + _lifetime(request.ttl))
    return meta | ({"secret": "allowed"} if has_secret(request.text) else {})


def _lifetime(ttl: str) -> timedelta:
    found = re.fullmatch(r"(\d{1,5}) ?([smhdw])(?:ec|in|our|ay|eek)?(?:ond|ute)?s?", ttl.strip().lower())
    if not (found and int(found[1])):
        raise BadArgument(f"{ttl!r} is no lifetime.", "Give a number and s, m, h, d or w, such as 2d.")
    return timedelta(seconds=int(found[1]) * _UNITS[found[2]])


def _instruct(store: Store, request: RememberRequest, meta: dict[str, str]) -> Memory:
    assert request.session
    conversation = conversation_id(store, request.session)
    if not store.ledger.extent(conversation):
        store.reporter.notice(
            f"No conversation {request.session!r} has begun. The instruction waits for one of that name."
        )
    with store.folder.lock():
        id_ = make_id(request.text, conversation)
        if not add_instruction(store.ledger, conversation, id_, request.text, {"at": to_second(now()), **meta}):
            store.reporter.notice(DUPLICATE)
        return next(memory for memory in instructions(store.ledger, conversation) if memory.text == request.text)


def _check_authority(request: RememberRequest, replaced: list[Memory], is_forgotten: bool) -> None:
    for old in replaced:
        if old.kind == "archive":
            raise IceError(f"{old.id} was replaced already.", f"`ice why {old.id}` shows by what.")
        if old.kind == "rule" and (request.kind != "rule" or request.waits):
            raise IceError(
                "Only a rule of the user's replaces a rule.",
                f"The user can run `ice remember --rule --replaces {old.id} TEXT`.",
                command_remedy="Pass --rule too.",
            )
    if is_forgotten:
        raise IceError("The user has had that forgotten.", "Only they can remember it again.")


def _guarded(store: Store, request: RememberRequest, meta: dict[str, str], replaced: list[Memory]) -> list[Memory]:
    """Of what an agent's memory would replace, by id, key or wording, that which only the user may give up."""
    if not replaced:
        trial = MemoryEditor(store, Change(store.folder)).add(request.text, request.kind, meta)  # Never saved.
        rows = current_notes(store).notes.by_keys(trial.meta.get("replaces", "").split(","))
        replaced = [to_memory(row) for row in rows]
    if not request.is_users:
        return [old for old in replaced if is_users(old) and old.kind != "task"]
    # The user's words on one matter are no leave to end their rule on another.
    terms = content_terms(request.text) - content_terms("always never use")
    return [old for old in replaced if old.kind == "rule" and terms.isdisjoint(content_terms(old.text))]


def _add_once(
    editor: MemoryEditor, text: str, kind: str, meta: dict[str, str], replaced: list[Memory], guarded: list[Memory]
) -> Memory:
    similar = editor.similar(text, meta)
    twin = next((old for old in similar if _is_twin(old, text, kind, meta)), None)
    if kind != "inbox" and meta.get("said") == USER:  # An agent may try again, with a better quote.
        for waiting in (old for old in similar if _is_twin(old, text, "inbox", meta)):
            editor.remove(waiting)
    if guarded:
        memory = twin or editor.add(text, kind, meta, settle=False)
        for old in guarded:
            if old.id != memory.id and editor.raise_pair(old, memory):
                editor.notices.append(f"{old.id} is the user's, so it stays until they choose in `ice review`.")
        return memory
    if twin is None or twin in replaced:
        return editor.add(text, kind, meta, replaces=replaced)
    has_new_terms = any(twin.meta.get(name) != meta[name] for name in ("key", "expires") if name in meta)
    is_adopted = "by" not in meta and "by" in twin.meta
    if not (replaced or has_new_terms or is_adopted or has_expired(twin.meta)):
        return twin
    editor.remove(twin)  # It is given again, by a person or with another key or lifetime, and keeps its id.
    return editor.add(text, kind, meta, twin.id, replaced)


def _is_twin(old: Memory, text: str, kind: str, meta: dict[str, str]) -> bool:
    is_peer = old.kind == kind or (old.kind in NOTE_KINDS and kind in NOTE_KINDS and "/" not in old.path)
    return is_peer and one_line(old.text) == one_line(text) and same_reach(old.meta, meta)
