"""Adds memories within one operation, and settles what each one replaces."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from icecli.base.clock import now, to_minute
from icecli.base.encoding import one_line
from icecli.base.errors import IceError
from icecli.base.ids import make_id
from icecli.base.terms import content_terms
from icecli.base.values import literals
from icecli.memory.compare import Verdict, compare
from icecli.retrieval.references import fingerprints
from icecli.retrieval.words import match_words
from icecli.store.notes import current_notes, to_memory
from icecli.store.store import Store
from icecli.vault.blocklist import Blocklist
from icecli.vault.change import Change
from icecli.vault.document import Memory, asked_about
from icecli.vault.layout import ARCHIVE, GENERAL, INBOX, NOTE_KINDS, NOTES, RULES, SECTIONS, TASKS
from icecli.vault.scope import SCOPE, same_scope

_FILES = {"rule": RULES, "task": TASKS, "inbox": INBOX, "archive": ARCHIVE}
MOST_RIVALS = 2  # More that stand side by side are a list, not versions of one thing.
_CANDIDATES = 20
_BY_KIND = {"decision": 5, "preference": 5}
_GRAVE = re.compile(r"(?i)\b(?:important|critical|never|always|must|allerg\w+|production|security|deadline|legal)\b")


@contextmanager
def editing(store: Store, operation: str) -> Iterator["MemoryEditor"]:
    """Notices are given only once the operation has been saved."""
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
        self._notes = current_notes(store).notes
        self._added: dict[str, tuple[Memory, set[str]]] = {}
        self._matches: dict[str, list[int]] = {}  # A text is looked up for its twin, and again for its rivals.
        self._moved: set[tuple[str, str]] = set()

    def is_forgotten(self, text: str, *ids: str) -> bool:
        return not self._blocklist.ids.isdisjoint(ids) or self._blocklist.blocks(text)

    def knows(self, id_: str, text: str, at: str, scope: str = "") -> bool:
        """Whether this memory is already in some file, or was already outdated when it was said."""
        if id_ in self._added or self._notes.by_key_prefix(id_):
            return True
        alike = self.similar(text, {SCOPE: scope})
        same = [memory for memory in alike if _is_same(memory, text) and memory.kind != "digest"]
        return any(memory.kind != "archive" or memory.meta.get("until", "") > at for memory in same)

    def similar(self, text: str, meta: dict[str, str] | None = None) -> list[Memory]:
        """Best first. With `meta`, only those that have its scope."""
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
        """Without `settle`, no rival is looked for: a model has judged that already."""
        id_ = id_ or make_id(text, kind, now().isoformat())
        meta = {"at": to_minute(now()), **meta}
        if kind not in ("rule", "inbox"):
            meta.pop(SCOPE, None)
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
        """Ask the user whether both hold. False if that was asked before."""
        id_ = make_id("pair", *sorted((old.id, new.id)))
        if id_ in self._blocklist.ids or self.change.document(INBOX).memory(id_):
            return False
        text = f"Do both hold? “{one_line(old.text, 300)}” and “{one_line(new.text, 300)}”"
        self.write(text, "inbox", id_, {"at": to_minute(now()), "between": f"{old.id},{new.id}"})
        return True

    @cached_property
    def _blocklist(self) -> Blocklist:
        return Blocklist(self.store.folder)

    def _rivals(self, text: str, kind: str, meta: dict[str, str]) -> tuple[list[Memory], Memory | None]:
        """What the new memory replaces, or else one that it may."""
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
                "Only a rule replaces a rule: set `rule`.",
                command_remedy="Only a rule replaces a rule: pass --rule.",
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
    """Memories for different agents or paths stand side by side, whatever they say."""
    return one.get("agent") == other.get("agent") and same_scope(one, other)


def may_replace(old: Memory, kind: str, meta: dict[str, str]) -> bool:
    """Only a rule replaces a rule, and an agent's attempts are weighed, not replaced."""
    is_peer = old.kind == "rule" if kind == "rule" else old.kind in NOTE_KINDS
    has_other_key = "key" in meta and old.meta.get("key", meta["key"]) != meta["key"]
    return is_peer and "way" not in old.meta and not has_other_key and same_reach(old.meta, meta)


def judge(old: Memory, text: str, kind: str, meta: dict[str, str]) -> Verdict:
    """How the new text relates to `old`. What is on a person's own pages is never replaced."""
    if not may_replace(old, kind, meta):
        return Verdict.APART
    verdict = compare(old.text, text)
    if old.topic and not content_terms(old.topic) <= content_terms(text):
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
