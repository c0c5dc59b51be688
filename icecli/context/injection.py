"""What a hook gives an agent. It may not fail, and may not pass the agent's cap."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from icecli.agents import AGENTS
from icecli.base.encoding import one_line
from icecli.base.files import template
from icecli.base.ids import make_id
from icecli.base.report import count
from icecli.context import conversation, parts, pinned
from icecli.context.budget import Packer, arrange
from icecli.context.formats import markdown
from icecli.context.item import Item
from icecli.index.store import Store
from icecli.models.tokens import TokenCounter
from icecli.vault.layout import RULES

_BYTES_PER_TOKEN = 4
_RECALL_TOKENS = 1000
_ERASED = "An earlier rule was erased. Of the rules so far, only those repeated here still hold."


@dataclass(frozen=True)
class Injection:
    """`told` is the rules that the window will hold once this has reached it, or None if that is not known."""

    text: str = ""
    items: tuple[Item, ...] = ()
    told: Mapping[str, str] | None = None
    system_rules: str | None = None  # For an agent that holds the rules apart; they are then not in `text`.
    is_whole: bool = False  # It has the recall, and any briefing that was due.


@dataclass(frozen=True)
class WindowRules:
    """The rules that there are, beside those that one window was told: the text of each, by its key."""

    current: Sequence[Item]
    told: Mapping[str, str]

    def untold(self, in_scope: Sequence[Item]) -> list[Item]:
        """What is new or changed, and word of what is gone. A purge leaves a told rule with no text to quote."""
        keys, texts = set(map(rule_key, self.current)), {rule.text for rule in self.current}
        stale = {key: text for key, text in self.told.items() if key not in keys}
        is_erased, touched = "" in stale.values(), set(map(rule_key, in_scope))

        def is_due(rule: Item) -> bool:
            if rule_key(rule) in self.told:
                return is_erased
            return not rule.paths or rule_key(rule) in touched or rule.text in stale.values()

        withdrawn = [
            Item("rules", key, "rule", f"No longer a rule: {text}" if text else _ERASED, "withdrawn", label="Withdrawn")
            for key, text in stale.items()
            if text not in texts
        ]
        return [*filter(is_due, self.current), *withdrawn]

    def told_after(self, given: Sequence[Item]) -> dict[str, str]:
        keys, ids, texts = set(map(rule_key, given)), {item.id for item in given}, {rule.text for rule in self.current}
        still_to_withdraw = {key: text for key, text in self.told.items() if text not in texts and key not in ids}
        held = {key: rule.text for rule in self.current if (key := rule_key(rule)) in keys or key in self.told}
        return held | still_to_withdraw

    def held_ids(self) -> list[str]:
        return [rule.id for rule in self.current if rule_key(rule) in self.told]


def rule_key(rule: Item) -> str:
    """A rule's heading and scope are part of what it says."""
    return make_id(rule.paths, rule.label, rule.text)


def finish(packer: Packer, rules: WindowRules, agent: str) -> Injection:
    items = packer.context().items
    told = rules.told_after(items)
    if not AGENTS[agent].holds_rules_apart:
        return Injection(_text(items), items, told)
    held = [rule for rule in rules.current if not rule.paths or rule_key(rule) in told]
    others = [item for item in items if item.kind not in ("rule", "instruction")]
    return Injection(_text(others), items, told, _text(arrange(held)))


def rules_first(store: Store, agent: str, count_tokens: TokenCounter, rules: Sequence[Item]) -> Packer:
    """The rules that fit, whole and in order, and word of the others. It needs no index."""

    def size(text: str) -> int:
        return max(count_tokens(text), len(json.dumps(text, ensure_ascii=False).encode()) // _BYTES_PER_TOKEN + 1)

    cap = AGENTS[agent].context_tokens
    packer = Packer(markdown, size, cap, chosen=list(rules[:cap]))
    if packer.used() <= cap and len(rules) <= cap:
        return packer
    places = " and ".join(str(vault.folder.root / RULES) for vault in (*store.parents, store))
    packer.chosen, packer.budget = [], cap - size(places) - 30
    packer.fill(rules[:400])
    packer.chosen.sort(key=lambda item: [rule.id for rule in rules].index(item.id))
    more = f"{count(len(rules) - len(packer.chosen), 'more rule')} did not fit here. All the rules are in {places}."
    packer.chosen.append(Item("rules", "", "rule", more, "over the cap"))
    return packer


def add_tasks(store: Store, packer: Packer, agent: str, known: Collection[str]) -> None:
    packer.fill([task for task in pinned.tasks(store.folder, store.reporter, agent) if task.id not in known], share=0.3)


def add_briefing(store: Store, packer: Packer, session: str, agent: str) -> None:
    """After a compaction, this conversation's own digest takes the place of the last one's end."""
    from icecli.context import briefing  # Imported on use: only a window's first prompt needs it.

    has_begun = bool(store.index.turns.latest_spoken(session, 1))
    before = list(packer.chosen)
    packer.fill(conversation.digest(store, session), share=0.3)
    packer.fill_in_order(conversation.tool_results(store, session, 2), share=0.25)
    has_handoff = any(item.section == "last" for item in before)
    packer.fill([Item("keeping", "", "guide", one_line(template("prompts/keeping.md")), "briefing")], share=0.3)
    briefing.add_briefing(store, packer, agent, session, with_last=not (has_begun or has_handoff))
    recalled = {item.id for item in before if item.id}  # When it comes with a prompt, the two may overlap.
    packer.chosen[len(before) :] = [
        item for item in packer.chosen[len(before) :] if item.id not in recalled or item.section == "last"
    ]
    # A handoff shows only a sentence of a turn. With its id, the turn would count as known and never be recalled.
    packer.chosen[:] = [replace(item, id="") if item.section == "last" else item for item in packer.chosen]


def add_recall(store: Store, packer: Packer, session: str, agent: str, prompt: str, known: Collection[str]) -> None:
    recent = [item.text for item in conversation.recent_turns(store, session, prompt)[:3]]
    items = parts.recalled(store, prompt, _RECALL_TOKENS, {*known, *(item.id for item in packer.chosen)}, recent, agent)
    items = pinned.with_their_rules(store, agent, items, known)
    replace(packer, query=prompt, budget=min(packer.budget, packer.used() + _RECALL_TOKENS)).fill(items)


def _text(items: Sequence[Item]) -> str:
    return markdown(items, "").strip() if items else ""
