"""Adds memories within one operation, and decides from their wording which older ones they replace."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from icecli.base.clock import now, to_minute
from icecli.base.encoding import one_line
from icecli.base.errors import IceError
from icecli.base.ids import make_id
from icecli.base.prose import literals, sentence_ids, without_filler
from icecli.base.terms import content_terms
from icecli.index.refresh import current_notes, to_memory
from icecli.index.store import Store
from icecli.retrieval.notes import fingerprints
from icecli.retrieval.words import match_words
from icecli.vault.blocklist import Blocklist
from icecli.vault.change import Change
from icecli.vault.checks import CHECKS, ENFORCES, Check, as_lines, checks_in, split_checks
from icecli.vault.document import Memory, asked_about
from icecli.vault.layout import ARCHIVE, GENERAL, INBOX, NOTE_KINDS, NOTES, RULES, SECTIONS, TASKS
from icecli.vault.scope import SCOPE, same_scope

_LONGEST = 300
_LONGEST_VALUE = 3  # Words.
_SHAPES = {
    "time": re.compile(r"\d\d?(?::\d\d)?[ap]m|\d\d?:\d\d|\d{4}-\d\d-\d\d"),
    "number": re.compile(r"[-$€£v]?\d[\d.,]*[a-zA-Z%]{0,3}"),
    "address": re.compile(r"\A(?>.*(?:/|\w\.\w)).*"),
}
_COPULAS = frozenset(("is", "are", "="))
_NEGATIONS = frozenset(("not", "never", "no"))
# These are matched against the words that lead up to a value.
_EQUALS = re.compile(
    r"(?<!^this)(?<!^it)(?<!^that)(?<!^there) (?:is|=|(?:is|are) set to|defaults? to|costs|weighs|lasts"
    r"|(?:starts|begins|ends|opens|closes) at|is due(?: on| at)?|expires (?:in|on))$"
)
_SETTING = re.compile(
    r"\b(?:port|version|timeout|limit|quota|budget|deadline|name|url|address|host|region|timezone|default \w+) is$"
)
_LIMIT = re.compile(
    r"\b(?:(?:capped|limited|pinned) (?:at|to)(?: version)?|at (?:most|least)|(?:expires?|times? out) after"
    r"|(?:keep|stay)s?\b.{0,200} (?:under|below))$"
)
_AFFIX = re.compile(r"^(?:start|begin|end|prefix|suffix) .+ with$")
_BEFORE_A_VALUE = re.compile(r"\b(?:is|are|uses?|in|on|at|to|with|under|every|after|port|version)$")
_ROLE = re.compile(r"(?:owns|leads|maintains|manages|is (?:on.call|in charge|responsible))\b")
_THE_ONE = re.compile(r"(?i)\bis (?:now )?(?:the|our|my|\S+['’]s) ")  # Any number of things can be set, or ready.
_NEWS = re.compile(
    r"(?i)\b(?:now|no longer|any ?more|instead|actually|switched|moved|changed|renamed|replaced|migrated|upgraded)\b"
)
_ADDITION = re.compile(r"(?i)\b(?:also|too|as well|another)\b")

_FILES = {"rule": RULES, "task": TASKS, "inbox": INBOX, "archive": ARCHIVE}
MOST_RIVALS = 2  # More similar memories than this are a list, not versions of one fact.
_CANDIDATES = 20
_BY_KIND = {"decision": 5, "preference": 5}
_GRAVE = re.compile(r"(?i)\b(?:important|critical|never|always|must|allerg\w+|production|security|deadline|legal)\b")


class Verdict(IntEnum):
    APART = 0
    UNSURE = 1
    REPLACES = 2
    SAME = 3


@dataclass(frozen=True)
class _Difference:
    """Two sentences, as the words that they share at each end and the words between."""

    lead: str
    was: tuple[str, ...]
    now: tuple[str, ...]
    tail: tuple[str, ...]

    @property
    def shape(self) -> str:
        """Return the kind of exact value (time, number or address) that both sides are, or an empty string."""
        if len(self.was) == len(self.now) == 1:
            for name, pattern in _SHAPES.items():
                fits = [bool(pattern.fullmatch(word)) for word in (*self.was, *self.now)]
                if any(fits):
                    return name if all(fits) else ""
        return ""


def compare(old_text: str, new_text: str) -> Verdict:
    """Decide from the words alone whether the new sentence repeats, replaces or is unrelated to the old."""
    old, new = without_filler(old_text), without_filler(new_text)
    if old == new:
        return Verdict.SAME if old else Verdict.APART
    if max(len(old_text), len(new_text)) > _LONGEST or _ADDITION.search(new_text):
        return Verdict.APART
    difference = _difference(old, new)
    changed = difference.was + difference.now
    if len(changed) == 1 and changed[0] in ("not", "never"):
        return Verdict.REPLACES
    is_one_value = all(0 < len(side) <= _LONGEST_VALUE for side in (difference.was, difference.now))
    if is_one_value and _NEGATIONS.isdisjoint(old + new):  # Prohibitions add up.
        if _has_only_one(difference, old_text, new_text):
            return Verdict.REPLACES
        if _is_in_a_values_place(difference, new_text):
            return Verdict.UNSURE
    return Verdict.UNSURE if _is_news_of(old_text, new_text) else Verdict.APART


def _difference(old: tuple[str, ...], new: tuple[str, ...]) -> _Difference:
    shortest = min(len(old), len(new))
    start = next((at for at in range(shortest) if old[at] != new[at]), shortest)
    shared = next((n for n in range(shortest - start) if old[-1 - n] != new[-1 - n]), shortest - start)
    end = len(old) - shared
    return _Difference(" ".join(old[:start]), old[start:end], new[start : len(new) - shared], old[end:])


def _has_only_one(difference: _Difference, old_text: str, new_text: str) -> bool:
    """Return whether the subject has one value at a time. A port is one number, but a program can use many tools."""
    lead, shape = difference.lead, difference.shape
    if shape == "number" and _LIMIT.search(lead):
        return True
    if re.match(r"(?i)(?:an?|one|some) ", old_text):
        return False
    if shape and _EQUALS.search(lead):
        return len(difference.tail) <= 1  # Its unit.
    is_named = _is_named(difference.was, old_text) and _is_named(difference.now, new_text)
    return is_named and not difference.tail and bool(_SETTING.search(lead) or _AFFIX.search(lead))


def _is_named(value: tuple[str, ...], text: str) -> bool:
    """Return whether the value is one capitalised or quoted word, and not a description such as "too short"."""
    found = re.search(rf"(?i)([`'\"‘“]?)({re.escape(value[0])})\W*$", text)
    return len(value) == 1 and found is not None and bool(found[1] or found[2][0].isupper())


def _is_in_a_values_place(difference: _Difference, new_text: str) -> bool:
    """Return whether the words that differ are a value. Different subjects conflict only if both claim one role."""
    if not difference.lead:
        is_role = _ROLE.match(" ".join(difference.tail)) or (
            difference.tail[:1] == ("is",) and _THE_ONE.search(new_text)
        )
        return len(difference.was) == len(difference.now) == 1 and bool(is_role)
    if not _COPULAS.isdisjoint(difference.tail[:3]):
        return False
    is_counted = bool(difference.shape) and " " in difference.lead and len(difference.tail) == 1
    return is_counted or bool(_BEFORE_A_VALUE.search(difference.lead))


def _is_news_of(old_text: str, new_text: str) -> bool:
    """Return whether the new text reports a change and shares half of its words with the old."""
    if not _NEWS.search(new_text):
        return False
    old, new = (content_terms(_NEWS.sub("", text)) for text in (old_text, new_text))
    shared = len(old & new)
    return shared > 0 and 2 * shared >= min(len(old), len(new)) and (shared > 1 or len(old) <= 3)


@contextmanager
def editing(store: Store, operation: str) -> Iterator["MemoryEditor"]:
    """Edit memories under the lock, commit them, and only then show the editor's notices."""
    with store.changing(operation) as change:
        editor = MemoryEditor(store, change)
        yield editor
    for notice in editor.notices:
        store.reporter.notice(notice)


class MemoryEditor:
    def __init__(self, store: Store, change: Change) -> None:
        self.store = store
        self.change = change
        self.notices: list[str] = []
        self._notes = current_notes(store).notes  # Another process may have written before the lock was taken.
        self._added: dict[str, tuple[Memory, set[str]]] = {}
        self._matches: dict[str, list[int]] = {}  # A text is looked up for a duplicate, and again for its rivals.
        self._moved: set[tuple[str, str]] = set()

    def is_forgotten(self, text: str, *ids: str) -> bool:
        return not self._blocklist.ids.isdisjoint(ids) or self._blocklist.blocks(text)

    def knows(self, id_: str, text: str, at: str, scope: str = "") -> bool:
        """Return whether this memory is already in some file, or was already outdated when it was said."""
        if id_ in self._added or self._notes.by_key_prefix(id_):
            return True
        alike = self.similar(text, {SCOPE: scope})
        same = [memory for memory in alike if _is_same(memory, text) and memory.kind != "digest"]
        return any(memory.kind != "archive" or memory.meta.get("until", "") > at for memory in same)

    def similar(self, text: str, meta: dict[str, str] | None = None) -> list[Memory]:
        """Return the memories with the most words in common first. With `meta`, return only those of its scope."""
        wanted = content_terms(text)
        if text not in self._matches:
            self._matches[text] = match_words(self._notes.words, dict.fromkeys(wanted, 1.0)).best(_CANDIDATES)
        ids = self._matches[text]
        found = [(m, content_terms(m.text)) for m in map(to_memory, self._notes.by_id(ids).values())]
        found += [pair for pair in self._added.values() if not wanted.isdisjoint(pair[1])]
        found = [pair for pair in found if meta is None or same_scope(pair[0].meta, meta)]
        found.sort(key=lambda pair: -len(wanted & pair[1]) / len(wanted | pair[1]))
        return [memory for memory, _ in found if (memory.path, memory.id) not in self._moved][:_CANDIDATES]

    def add(
        self,
        text: str,
        kind: str,
        meta: dict[str, str],
        id_: str = "",
        replaces: Sequence[Memory] = (),
        *,
        settle: bool = True,
    ) -> Memory:
        """Add a memory and archive what it replaces. `settle=False` skips the search, if a model has judged that."""
        text, offered = split_checks(text) if kind == "rule" else (text, [])  # A model may have written them.
        id_ = id_ or make_id(text, kind, now().isoformat())
        meta = {"at": to_minute(now()), **meta}
        if kind not in ("rule", "inbox"):
            meta = {name: value for name, value in meta.items() if name not in (SCOPE, CHECKS)}
        outdated, doubted = (list(replaces), None) if replaces or not settle else self._rivals(text, kind, meta)
        if newer := next((old for old in outdated if old.meta.get("at", "") > meta["at"] and not replaces), None):
            return self.write(text, "archive", id_, {**meta, "kind": kind, "until": newer.meta["at"], "next": newer.id})
        for old in outdated:
            self.archive(old, meta["at"], id_)
            self.notices.append(f"Replaced {old.kind} {old.id}, which is now in the archive: {one_line(old.text, 100)}")
            meta = {**{name: old.meta[name] for name in ("key",) if name in old.meta}, **meta}
        if outdated:
            meta["replaces"] = ",".join(old.id for old in outdated)
        if kind in NOTE_KINDS:
            meta |= {"weight": str(importance(text, kind, meta)), **fingerprints(self.store, text)}
        topic = next((old.topic for old in outdated if old.kind == kind and old.path in (NOTES, RULES)), "")
        memory = self.write(text, kind, id_, meta, topic)
        self.offer_checks(memory, offered)
        if kind == "rule":  # A proposal need not wait for what is now pinned, unless it also brings checks.
            waiting = (item for item in self.change.document(INBOX).memories() if item.meta.get("kind") == "rule")
            proposals = (item for item in waiting if CHECKS not in item.meta and not item.is_dropped_rule)
            self.remove(*(item for item in proposals if is_twin(memory, item.text, item.meta)))
        if doubted and self.raise_pair(doubted, memory):
            self.notices.append(f"This may replace {doubted.id} ({one_line(doubted.text, 80)}). See `ice review`.")
        return memory

    def remove(self, *memories: Memory) -> None:
        for path in {memory.path for memory in memories}:
            self.change.document(path).remove({memory.id for memory in memories if memory.path == path})
        for memory in memories:
            self._added.pop(memory.id, None)
            self._moved.add((memory.path, memory.id))

    def has_moved(self, memory: Memory) -> bool:
        return (memory.path, memory.id) in self._moved

    def drop_settled_questions(self) -> None:
        """Drop the inbox's questions about memories that no longer exist."""
        asked = [(item, about) for item in self.change.document(INBOX).memories() if (about := asked_about(item.meta))]
        names = [
            name for name in self.store.folder.stamps() if name in (RULES, NOTES, TASKS) or name.startswith("notes/")
        ]
        live = {memory.id for name in names for memory in self.change.document(name).memories()} if asked else set()
        self.remove(*(item for item, about in asked if not about <= live))

    def archive(self, memory: Memory, until: str, successor: str = "", merged: str = "") -> None:
        if not self.has_moved(memory):
            self.remove(memory)
        about = {"kind": memory.kind, "topic": memory.topic, "until": until, "next": successor, "merged": merged}
        self.write(memory.text, "archive", memory.id, {**memory.meta, **{k: v for k, v in about.items() if v}})

    def raise_pair(self, old: Memory, new: Memory) -> bool:
        """Ask in the inbox whether both memories hold. Return False if that was asked before."""
        id_ = make_id("pair", *sorted((old.id, new.id)))
        if id_ in self._blocklist.ids or self.change.document(INBOX).memory(id_):
            return False
        text = f"Do both hold? “{one_line(old.text, 300)}” and “{one_line(new.text, 300)}”"
        self.write(text, "inbox", id_, {"at": to_minute(now()), "between": f"{old.id},{new.id}"})
        return True

    def offer_checks(self, rule: Memory, checks: Sequence[Check]) -> Memory:
        """Leave a model's checks for the user to accept: with their rule if that waits too, or else by themselves."""
        if rule.kind == "inbox" and checks:
            return self.add_checks(rule, checks)
        if rule.kind == "rule" and (proposal := self.propose_checks(rule, checks)):
            self.notices.append(f"The checks wait as {proposal.id}, until the user accepts them in `ice review`.")
        return rule

    def propose_checks(self, rule: Memory, checks: Sequence[Check]) -> Memory | None:
        """Ask in the inbox whether to enforce a rule with these checks. Return None if that was asked before."""
        written = as_lines(check for check in checks if check not in checks_in(rule.meta))
        id_ = make_id(ENFORCES, rule.id, written)
        if not written or id_ in self._blocklist.ids or self.change.document(INBOX).memory(id_):
            return None
        meta = {"at": to_minute(now()), ENFORCES: rule.id, SCOPE: rule.scope, CHECKS: written}
        meta |= {name: rule.meta[name] for name in ("by", "from") if name in rule.meta}  # As private as the rule.
        return self.write(f"Enforce “{one_line(rule.text, 300)}”?", "inbox", id_, meta)

    def add_checks(self, rule: Memory, checks: Sequence[Check]) -> Memory:
        """Give a rule more checks, which hold at once."""
        document = self.change.document(rule.path)
        document.add_checks(
            rule.id, [str(check) for check in dict.fromkeys(checks) if check not in checks_in(rule.meta)]
        )
        changed = document.memory(rule.id)
        if not changed or not set(checks) <= set(checks_in(changed.meta)):
            raise IceError(
                f"Rule {rule.id} is in a form that takes no checks.", "Make it a list item: `ice edit rules`."
            )
        return changed

    @cached_property
    def _blocklist(self) -> Blocklist:
        return Blocklist(self.store.folder)

    def _rivals(self, text: str, kind: str, meta: dict[str, str]) -> tuple[list[Memory], Memory | None]:
        """Return the memories that the new one replaces, or else one that it might replace."""
        if "key" in meta and kind != "inbox" and (keyed := self._with_key(kind, meta)):
            return keyed, None
        if kind not in (*NOTE_KINDS, "rule"):
            return [], None
        judged = [(verdict, old) for old in self.similar(text) if (verdict := judge(old, text, kind, meta))]
        outdated = [old for verdict, old in judged if verdict == Verdict.REPLACES]
        rivals = outdated or [old for verdict, old in judged if verdict == Verdict.UNSURE]
        if not rivals or len(rivals) > MOST_RIVALS:
            return [], None
        are_copies = all(compare(old.text, rivals[0].text) == Verdict.SAME for old in rivals)
        return (outdated, None) if outdated and are_copies else ([], rivals[0])

    def _with_key(self, kind: str, meta: dict[str, str]) -> list[Memory]:
        keyed = [to_memory(row) for row in self._notes.with_meta("key", meta["key"])]
        keyed = [m for m in keyed if m.kind not in ("archive", "inbox") and same_reach(m.meta, meta)]
        if kind != "rule" and any(memory.kind == "rule" for memory in keyed):
            raise IceError(
                f"The key {meta['key']} names a rule.",
                "Save the new text as a rule too, or use another key.",
            )
        return keyed

    def write(self, text: str, kind: str, id_: str, meta: dict[str, str], topic: str = "") -> Memory:
        """Write the memory without checking for duplicates or contradictions."""
        document = self.change.document(_FILES.get(kind, NOTES))
        # A new rule must not fall under someone's "When releasing".
        heading = topic or SECTIONS.get(kind) or (GENERAL if document.has_sections() else "")
        memory = document.append(text, {"id": id_, **meta}, heading)
        self._added[id_] = memory, content_terms(text)
        self._moved.discard((memory.path, id_))
        return memory


def same_reach(one: dict[str, str], other: dict[str, str]) -> bool:
    """Return whether two memories are for the same agent and paths. Otherwise they never conflict."""
    return one.get("agent") == other.get("agent") and same_scope(one, other)


def is_twin(rule: Memory, text: str, meta: dict[str, str]) -> bool:
    """Return whether a pinned rule already says what a proposed one does: from the same sentence, or in its words."""
    if rule.topic or not same_reach(rule.meta, meta):
        return False
    pinned, proposed = content_terms(rule.text), content_terms(text)
    if meta.get("quote") in sentence_ids(rule.text) or rule.meta.get("quote") in sentence_ids(text):
        return not pinned.isdisjoint(proposed)
    if "quote" in meta and meta["quote"] == rule.meta.get("quote") and (pinned <= proposed or proposed <= pinned):
        return True
    words, wanted = without_filler(rule.text), without_filler(text)
    rest = iter(words)  # Each word must come after the one before it.
    has_same_sense = _NEGATIONS.intersection(words) == _NEGATIONS.intersection(wanted)
    return has_same_sense and 2 * len(wanted) >= len(words) and all(word in rest for word in wanted)


def may_replace(old: Memory, kind: str, meta: dict[str, str]) -> bool:
    """Return whether a new memory can replace `old`. Only a rule replaces a rule, and procedures are never replaced."""
    is_peer = old.kind == "rule" if kind == "rule" else old.kind in NOTE_KINDS
    has_other_key = "key" in meta and old.meta.get("key", meta["key"]) != meta["key"]
    return is_peer and "way" not in old.meta and not has_other_key and same_reach(old.meta, meta)


def judge(old: Memory, text: str, kind: str, meta: dict[str, str]) -> Verdict:
    """Decide how the new text relates to `old`. Checked rules and hand-written pages are never replaced."""
    if not may_replace(old, kind, meta):
        return Verdict.APART
    verdict = compare(old.text, text)
    if CHECKS in old.meta or (old.topic and not content_terms(old.topic) <= content_terms(text)):
        return min(verdict, Verdict.UNSURE)
    if old.topic and verdict < Verdict.REPLACES and kind != "rule":
        verdict = max(verdict, compare(f"{old.topic} {old.text[0].lower()}{old.text[1:]}", text))
    return verdict if old.path in (NOTES, RULES) else min(verdict, Verdict.UNSURE)


def _is_same(memory: Memory, text: str) -> bool:
    if one_line(memory.text) == one_line(text):
        return True
    return not memory.topic and compare(memory.text, text) == Verdict.SAME


def importance(text: str, kind: str, meta: dict[str, str]) -> int:
    score = _BY_KIND.get(kind, 4) - 1
    if "by" not in meta:  # The user saved it deliberately.
        score += 2
    if _GRAVE.search(text):
        score += 2
    if literals(text):
        score += 1
    return score
