"""What a hook gives an agent. It may not fail, and may not pass the agent's cap."""

import json
from collections.abc import Collection
from dataclasses import replace

from icecli.agents import AGENTS
from icecli.base.report import count
from icecli.context import briefing, conversation, parts, pinned
from icecli.context.budget import Packer
from icecli.context.formats import markdown
from icecli.context.item import Item
from icecli.models.tokens import TokenCounter
from icecli.store.ledger import Ledger
from icecli.store.store import Store
from icecli.vault.folder import Folder
from icecli.vault.layout import RULES

_BYTES_PER_TOKEN = 4
_RECALL_TOKENS = 1000


def rules_first(store: Store, agent: str, count_tokens: TokenCounter) -> Packer:
    """The rules that fit, whole and in order, and word of the others. It needs no index."""

    def size(text: str) -> int:
        return max(count_tokens(text), len(json.dumps(text, ensure_ascii=False).encode()) // _BYTES_PER_TOKEN + 1)

    cap = AGENTS[agent].context_tokens
    rules = pinned.rules(store, agent)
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


def add_standing(folder: Folder, ledger: Ledger, packer: Packer, session: str, agent: str) -> None:
    packer.fill(pinned.instructions(ledger, session, agent))
    packer.fill(pinned.tasks(folder, agent), share=0.3)


def add_briefing(store: Store, packer: Packer, session: str, agent: str) -> None:
    """After a compaction, this conversation's own digest takes the place of the last one's end."""
    has_begun = bool(store.index.turns.latest_spoken(session, 1))
    packer.fill(conversation.digest(store, session), share=0.3)
    packer.fill_in_order(conversation.tool_results(store, session, 2), share=0.25)
    briefing.add_briefing(store, packer, agent, session, with_last=not has_begun)


def add_recall(store: Store, packer: Packer, session: str, agent: str, prompt: str, known: Collection[str]) -> None:
    recent = [item.text for item in conversation.recent_turns(store, session, prompt)[:3]]
    items = parts.recalled(store, prompt, _RECALL_TOKENS, {*known, *(item.id for item in packer.chosen)}, recent, agent)
    replace(packer, query=prompt, budget=min(packer.budget, packer.used() + _RECALL_TOKENS)).fill(items)
