"""Saves one memory that a user or an agent asked for (`ice remember`)."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from datetime import timedelta
from pathlib import Path

from icecli.base import limits
from icecli.base.clock import has_expired, now, to_second
from icecli.base.encoding import one_line
from icecli.base.errors import BadArgument, IceError, require_choice
from icecli.base.ids import make_id
from icecli.base.prose import sentence_ids
from icecli.base.secrets import has_secret
from icecli.base.terms import content_terms
from icecli.base.turn import USER
from icecli.conversations.sessions import add_instruction, conversation_id, instructions
from icecli.index.refresh import index_addition, to_memory
from icecli.index.store import Store
from icecli.memory.editor import MemoryEditor, editing, is_twin, same_reach
from icecli.memory.lookup import find_memory
from icecli.vault.blocklist import Blocklist
from icecli.vault.change import Change
from icecli.vault.checks import CHECKS, Check, as_lines, checks_in, split_checks, unreadable
from icecli.vault.document import Memory
from icecli.vault.layout import NOTE_KINDS, RULES
from icecli.vault.scope import SCOPE, split_scope, validated_scope

KINDS = ("rule", *NOTE_KINDS, "task")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@dataclass(frozen=True)
class Evidence:
    """What an agent's quote proved: where it is from, and the words that the user `said`, if the memory is theirs."""

    meta: dict[str, str]
    said: str = ""
    is_verbatim: bool = False  # The agent worded its rule too freely, so `said` is pinned in its place.


@dataclass(frozen=True)
class RememberRequest:
    """What to remember. The fields up to `private` are the arguments of `Vault.remember`."""

    text: str
    _: KW_ONLY
    rule: bool = False
    kind: str | None = None
    ttl: str | None = None
    session: str | None = None
    key: str | None = None
    replaces: str | None = None
    agent: str | None = None
    by: str | None = None  # The agent that asks, if it is not the user.
    allow_secret: bool = False
    paths: Sequence[str] = ()
    quote: str | None = None
    private: bool = False
    checks: Sequence[Check] = ()
    scope: str = ""  # The paths as they are stored. `validated` sets it.
    evidence: Evidence | None = None  # What `quote` proved.

    @property
    def memory_kind(self) -> str:
        return "rule" if self.rule else self.kind or ("fact" if self.ttl is None else "task")

    @property
    def is_users(self) -> bool:
        return not self.by or bool(self.evidence and self.evidence.said)

    @property
    def needs_review(self) -> bool:
        return self.memory_kind == "rule" and not self.is_users


@dataclass(frozen=True)
class Remembered:
    """The result of a request. If `is_duplicate`, the memory was there already and nothing changed."""

    memory: Memory
    is_duplicate: bool = False


def validated(request: RememberRequest, project: Path | None = None) -> RememberRequest:
    """Return the request with its text and scope as they are stored, or raise what is wrong with it.

    It needs no vault, so a command can call it before it creates one.
    """
    text, kind, globs = validated_text(request.text, request.allow_secret), request.memory_kind, list(request.paths)
    if request.kind not in (None, kind) and request.rule:
        raise BadArgument(f"A memory is a rule or a {request.kind}, not both.", "Choose one of the two.")
    require_choice("kind", kind, KINDS)
    if kind == "rule" and not request.session:  # The text may open with a scope, as it does in the file.
        written, text = split_scope(text)
        globs += [written] if written else []
        text, typed = split_checks(text)
        request = replace(request, checks=[*request.checks, *typed])
        if faults := unreadable(text):
            raise BadArgument(f"Invalid check: {faults[0]}.", "See `ice remember --help` for examples.")
    if request.checks:
        validated_text(as_lines(request.checks), request.allow_secret)
        if kind != "rule" or request.session:
            raise BadArgument("Only a rule can have checks.", "Make it a rule for all conversations.")
    scope = validated_scope(globs, project)
    if scope and (kind != "rule" or request.session):
        raise BadArgument(
            "Only a rule can be scoped to paths.", "Make it a rule for all conversations, or leave out the paths."
        )
    if request.session and (request.key or request.replaces):
        raise BadArgument(
            "An instruction for one conversation cannot replace a memory.",
            "Leave out the session, or the key and the id to replace.",
        )
    if request.ttl is not None:
        _lifetime(request.ttl)
    return replace(request, text=text, scope=scope)


def validated_text(text: str, allow_secret: bool = False) -> str:
    """Return the text of a memory without trailing spaces, or raise if it is empty, too long or holds a secret."""
    limits.require_within("memory", text, limits.NOTE_CHARS, "Save it as a file in the vault's notes/ folder.")
    text = "\n".join(line.rstrip() for line in text.strip().split("\n"))
    if not text:
        raise IceError("There is nothing to remember.", "Give the text.")
    if not allow_secret and has_secret(text):
        raise IceError(
            "That looks like a secret, and the vault is kept in git and shown to models.",
            "Remember where it is stored instead. If it is harmless, `ice remember --allow-secret` keeps it.",
        )
    return text


def remember(store: Store, request: RememberRequest) -> Remembered:
    """Save and commit the memory of a `validated` request."""
    # 1. An instruction for one conversation is private, so it stays beside that conversation's turns.
    meta = _meta(request)
    if request.session:
        return _add_instruction(store, request.session, request.text, meta)

    # 2. Take the lock, and commit any hand edits. Leaving the block saves the files and commits them.
    with editing(store, "remember") as editor:
        # 3. Check that whoever asks may do this. An agent's rule waits in the inbox, unless the user said it.
        replaced = [find_memory(store, request.replaces)] if request.replaces else []
        _require_authority(request, replaced, is_forgotten=bool(request.by) and editor.is_forgotten(request.text))
        Blocklist(store.folder).lift(request.text)
        kind = request.memory_kind
        if kind == "rule" and replaced and replaced[0].scope and not request.scope and request.text != replaced[0].text:
            meta[SCOPE] = replaced[0].scope  # A reworded rule keeps its scope. Repeating it with no scope removes that.
        if kind == "rule" and replaced and CHECKS in replaced[0].meta and request.text != replaced[0].text:
            meta.setdefault(CHECKS, replaced[0].meta[CHECKS])  # Likewise its checks.
        if request.needs_review:
            kind, meta, replaced = "inbox", {**meta, "kind": kind}, []

        # 4. Add it, unless it is there already. The editor archives what it replaces.
        protected = _protected(store, request, meta, replaced) if request.by and not request.needs_review else []
        twin = _rule_to_check(editor, request, meta) or _pinned_twin(editor, request, meta)
        memory = twin or _add_once(editor, request.text, kind, meta, replaced, protected)
        unsaved = [check for check in request.checks if check not in checks_in(memory.meta)]
        if unsaved:
            memory = editor.offer_checks(memory, unsaved) if request.by else editor.add_checks(memory, unsaved)
        editor.change.subject = memory.id
        edits, stamp = editor.change.edits(), store.folder.stamps().get(memory.path, 0)

    # 5. Index the one new item, which avoids reading a large file again.
    if memory.path in edits and not unsaved:
        index_addition(store.index, memory, *edits[memory.path], stamp)
    return Remembered(memory, is_duplicate=not edits)


def is_users(memory: Memory) -> bool:
    """Return whether a person wrote or said this memory, rather than an agent finding it."""
    if memory.kind == "rule" or memory.meta.get("said") == USER:
        return True
    return "said" not in memory.meta and not memory.meta.get("by", "").startswith("agent:")


def _meta(request: RememberRequest) -> dict[str, str]:
    """Return the metadata that is stored with the memory."""
    author = f"agent:{request.by}" if request.by else "application" if request.private else None
    given = {"key": request.key, "agent": request.agent, "by": author}
    meta = {name: one_line(value, 200) for name, value in given.items() if value}
    meta |= request.evidence.meta if request.evidence else {}
    if request.scope:
        meta[SCOPE] = request.scope
    if request.checks and (not request.by or request.needs_review):  # An agent's checks always wait for a yes.
        meta[CHECKS] = as_lines(request.checks)
    if request.ttl is not None:
        meta["expires"] = to_second(now() + _lifetime(request.ttl))
    return meta | ({"secret": "allowed"} if has_secret(f"{request.text}\n{as_lines(request.checks)}") else {})


def _lifetime(ttl: str) -> timedelta:
    found = re.fullmatch(r"(\d{1,5}) ?([smhdw])(?:ec|in|our|ay|eek)?(?:ond|ute)?s?", ttl.strip().lower())
    if not (found and int(found[1])):
        raise BadArgument(f"Invalid ttl {ttl!r}.", "Give a number and s, m, h, d or w, such as 2d.")
    return timedelta(seconds=int(found[1]) * _UNITS[found[2]])


def _add_instruction(store: Store, session: str, text: str, meta: dict[str, str]) -> Remembered:
    conversation = conversation_id(store, session)
    if not store.ledger.extent(conversation):
        store.reporter.notice(f"No conversation {session!r} has begun. The instruction waits for one of that name.")
    with store.folder.lock():
        id_ = make_id(text, conversation)
        is_new = add_instruction(store.ledger, conversation, id_, text, {"at": to_second(now()), **meta})
        memory = next(each for each in instructions(store.ledger, conversation) if each.text == text)
    return Remembered(memory, is_duplicate=not is_new)


def _require_authority(request: RememberRequest, replaced: list[Memory], is_forgotten: bool) -> None:
    for old in replaced:
        if old.kind == "archive":
            raise IceError(f"{old.id} was replaced already.", f"`ice why {old.id}` shows by what.")
        if old.kind == "rule" and (
            request.memory_kind != "rule" or request.needs_review or (request.by and CHECKS in old.meta)
        ):
            raise IceError(
                "A rule can only be replaced by another rule from the user.",
                f"The user can run `ice remember --rule --replaces {old.id} TEXT`.",
            )
    if is_forgotten:
        raise IceError("The user asked to forget that.", "Only the user can save it again.")


def _protected(store: Store, request: RememberRequest, meta: dict[str, str], replaced: list[Memory]) -> list[Memory]:
    """Return the memories that an agent's request would replace, by id, key or wording, but that only the user may."""
    if not replaced:
        trial = MemoryEditor(store, Change(store.folder)).add(request.text, request.memory_kind, meta)  # Never saved.
        rows = store.notes.by_keys(trial.meta.get("replaces", "").split(","))
        replaced = [to_memory(row) for row in rows]
    if not request.is_users:
        return [old for old in replaced if is_users(old) and old.kind != "task"]
    # A quote can only replace a rule on the same topic, and none that has a check.
    terms = content_terms(request.text) - content_terms("always never use")
    rules = [old for old in replaced if old.kind == "rule"]
    return [old for old in rules if CHECKS in old.meta or terms.isdisjoint(content_terms(old.text))]


def _rule_to_check(editor: MemoryEditor, request: RememberRequest, meta: dict[str, str]) -> Memory | None:
    """Return the rule that an agent repeats in order to propose checks for it. That needs no quote."""
    similar = editor.similar(request.text, meta) if request.by and request.checks else []
    return next((old for old in similar if _is_duplicate(old, request.text, "rule", meta)), None)


def _pinned_twin(editor: MemoryEditor, request: RememberRequest, meta: dict[str, str]) -> Memory | None:
    """Return the pinned rule that already says what an agent's rule does."""
    if not request.by or request.memory_kind != "rule" or request.replaces:
        return None
    rules = [rule for rule in editor.change.document(RULES).memories() if not has_expired(rule.meta)]
    if request.evidence and (said := sentence_ids(request.evidence.said)):
        twins = (rule for rule in rules if rule.meta.get("by") == "extraction" and sentence_ids(rule.text) == said)
    else:
        twins = (rule for rule in rules if is_twin(rule, request.text, meta))
    return next(twins, None)


def _add_once(
    editor: MemoryEditor, text: str, kind: str, meta: dict[str, str], replaced: list[Memory], protected: list[Memory]
) -> Memory:
    """Add the memory, or return its duplicate. A conflict with a `protected` memory goes to the inbox."""
    similar = editor.similar(text, meta)
    duplicate = next((old for old in similar if _is_duplicate(old, text, kind, meta)), None)
    if protected:
        memory = duplicate or editor.add(text, kind, meta, settle=False)
        for old in protected:
            if old.id != memory.id and editor.raise_pair(old, memory):
                editor.notices.append(f"{old.id} came from the user, so it stays until they choose in `ice review`.")
        return memory
    if duplicate is None or duplicate in replaced:
        return editor.add(text, kind, meta, replaces=replaced)
    if CHECKS in duplicate.meta:
        if meta.get("by", "").startswith("agent:"):
            return duplicate  # Or an agent could end the checks by giving their rule a lifetime.
        meta = {**meta, CHECKS: as_lines([*checks_in(duplicate.meta), *checks_in(meta)])}
    has_new_terms = any(duplicate.meta.get(name) != meta[name] for name in ("key", "expires") if name in meta)
    is_adopted = "by" not in meta and "by" in duplicate.meta
    if not (replaced or has_new_terms or is_adopted or has_expired(duplicate.meta)):
        return duplicate
    editor.remove(duplicate)  # It is given again, by a person or with another key or lifetime, and keeps its id.
    return editor.add(text, kind, meta, duplicate.id, replaced)


def _is_duplicate(old: Memory, text: str, kind: str, meta: dict[str, str]) -> bool:
    is_peer = old.kind == kind or (old.kind in NOTE_KINDS and kind in NOTE_KINDS and "/" not in old.path)
    return is_peer and one_line(old.text) == one_line(text) and same_reach(old.meta, meta)
