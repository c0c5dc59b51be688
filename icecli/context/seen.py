"""Tracks what a model's window already holds, so that nothing is sent twice and a changed rule is sent again."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from icecli.base.ids import make_id
from icecli.context.item import Item
from icecli.index.store import Store
from icecli.retrieval.outdated import mark_outdated
from icecli.retrieval.turns import turn_hit
from icecli.vault.scope import SCOPE, with_scope

_ERASED = "An earlier rule was erased. Of the rules so far, only those repeated here still hold."


@dataclass(frozen=True)
class Seen:
    """`rules` maps the key of each rule that was sent to its text, which a purge blanks. `ids` is everything else."""

    ids: Collection[str] = ()
    rules: Mapping[str, str] = field(default_factory=dict)

    def has(self, item: Item) -> bool:
        if any(id_ in self.ids for id_ in (item.id, item.session, wording_id(item), *shown_ids(item))):
            return True
        if item.section != "code":
            return rule_key(item) in self.rules
        # Neighbouring chunks are joined, so a chunk may lie inside a longer run that was shown.
        runs = (id_.rpartition(":")[2].split("-") for id_ in self.ids if id_.startswith(f"{item.label}:"))
        return any(int(first) <= item.start_line and item.end_line <= int(last) for first, last in runs)

    def files(self) -> list[str]:
        return [id_.rpartition(":")[0] for id_ in self.ids if ":" in id_]

    def pointers(self) -> list[str]:
        return [turn_id(id_) for id_ in self.ids if id_.endswith("+pointer")]

    def missing_rules(self, current: Sequence[Item], in_scope: Sequence[Item]) -> list[Item]:
        """Return the rules that are new or changed, and a notice for each one that was removed."""
        keys, texts = set(map(rule_key, current)), {rule.text for rule in current}
        stale = {key: text for key, text in self.rules.items() if key not in keys}
        is_erased, touched = "" in stale.values(), set(map(rule_key, in_scope))

        def is_due(rule: Item) -> bool:
            if self.has(rule):
                return is_erased
            return not rule.paths or rule_key(rule) in touched or rule.text in stale.values()

        withdrawn = [
            Item("rules", key, "rule", f"No longer a rule: {text}" if text else _ERASED, "withdrawn", label="Withdrawn")
            for key, text in stale.items()
            if text not in texts
        ]
        return [*filter(is_due, current), *withdrawn]

    def rules_after(self, current: Sequence[Item], sent: Sequence[Item]) -> dict[str, str]:
        """Return what `rules` will be once the window has received `sent`."""
        keys, ids, texts = set(map(rule_key, sent)), {item.id for item in sent}, {rule.text for rule in current}
        still_to_withdraw = {key: text for key, text in self.rules.items() if text not in texts and key not in ids}
        held = {key: rule.text for rule in current if (key := rule_key(rule)) in keys or key in self.rules}
        return held | still_to_withdraw


def rule_key(rule: Item) -> str:
    """Identify a rule by all that it says, which includes its heading and its scope."""
    return make_id(rule.paths, rule.label, rule.text)


def shown_ids(item: Item) -> list[str]:
    """Return the ids that an item adds to `Seen`. One passage of a turn leaves the others to be recalled."""
    if item.kind == "episode":  # A pointer leaves the episode itself to be recalled.
        return [f"{item.id}+pointer"] if item.source.is_pointer else [part.id for part in item.source.parts]
    return [f"{item.id}+{start}" for start, _ in item.source.spans] or [item.id]


def wording_id(item: Item) -> str:
    """Identify a note or a handoff's line by its words. A list has the id of whichever step was found."""
    return f"words+{make_id(item.section, item.label, item.text)}"


def turn_id(shown_id: str) -> str:
    return shown_id.partition("+")[0]


def fingerprints(items: Sequence[Item]) -> dict[str, str]:
    """Return a fingerprint for each item's id, from which `is_unchanged` can later tell whether it is outdated."""
    return {id_: _fingerprint(item) for item in items for id_ in shown_ids(item)}


def _fingerprint(item: Item) -> str:
    if item.section == "code":
        return ""
    return item.flag if item.session else make_id(with_scope(item.paths, item.text))


def is_unchanged(store: Store, prints: Mapping[str, str]) -> bool:
    """Return whether none of the fingerprinted items has been forgotten, edited or corrected."""
    prints = {turn_id(id_): fingerprint for id_, fingerprint in prints.items()}
    ids = [id_ for id_ in prints if ":" not in id_]
    notes = store.notes
    turns = mark_outdated(notes, [turn_hit(store.folder.root, row, 0.0, "") for row in store.index.turns.by_key(ids)])
    good = {hit.id for hit in turns if hit.flag in ("", prints[hit.id])}
    for vault in (store, *store.parents):
        rows = vault.notes.by_keys(ids)
        for row in (row for row in rows if row.kind != "archive"):
            scope = row.meta.get(SCOPE, "") if row.kind == "rule" else ""
            if make_id(with_scope(scope, row.text)) == prints[row.key]:
                good.add(row.key)
        good |= {commit.key for id_ in set(ids) - good for commit in vault.index.commits.by_prefix(id_)}
    return good >= set(ids)
