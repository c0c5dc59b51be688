"""Builds every context: for `ice context`, for a hook, and for a turn of a chat."""

from dataclasses import replace

from icecli.base.encoding import one_line
from icecli.context import conversation, pinned, recall
from icecli.context.budget import Packer
from icecli.context.file_history import add_file_history, reasons_for_code
from icecli.context.formats import FORMATS
from icecli.context.item import Context, Item
from icecli.context.prompts import recall_for_prompt
from icecli.context.request import Policy, Request
from icecli.context.seen import wording_id
from icecli.conversations.requests import asks_where_we_left_off, topic_words
from icecli.index.store import Store
from icecli.models.tokens import load_token_counter
from icecli.retrieval.query import changes_subject
from icecli.vault.layout import RULES

_LATEST_RESULTS = 3


def build_context(store: Store, request: Request) -> Context:
    """Fill the budget step by step. Each step takes its share of the room that the earlier ones left."""
    policy = request.policy
    count_tokens = request.count_tokens or load_token_counter()
    packer = Packer(FORMATS[request.format], count_tokens, request.budget, query=request.query)

    _pin_rules(store, request, packer)
    if policy.task_share:
        tasks = [task for task in pinned.tasks(store, request.agent) if not request.seen.has(task)]
        packer.fill(tasks, policy.task_share)

    has_subject = request.searches
    if request.depth != "pinned" and asks_where_we_left_off(request.query):
        from icecli.context.handoff import left_off  # Imported on use, like the briefing: most calls need neither.

        topic = topic_words(request.query)
        handoff = left_off(store, topic=topic)
        if not all(wording_id(line) in request.seen.ids for line in handoff):
            packer.fill(handoff, policy.handoff_share)
        has_subject = bool(topic)

    if has_subject:
        policy.recall(store, request, packer)
    elif policy.is_whole_prompt and request.conversation:
        _add_conversation(store, request, packer, best_score=0.0)

    if request.new_files:
        add_file_history(store, request, packer)

    if request.wants_briefing:
        from icecli.context.briefing import add_briefing

        add_briefing(store, request, packer)
    elif policy.is_whole_prompt and not request.query:
        packer.fill(pinned.scopes(store, request.agent))
    return packer.context()


def missing_rules(store: Store, request: Request) -> list[Item]:
    """Return the rules and instructions that apply and that the window lacks. They come from files, not the index."""
    current = request.rules or pinned.rules_and_instructions(store, request.agent, request.conversation)
    # A file may still be in the window when the turn that brought its rules has left it.
    paths = [*pinned.paths_named(request.query), *request.paths, *request.seen.files()]
    return request.seen.missing_rules(current, pinned.in_scope(store.folder, current, paths))


def _pin_rules(store: Store, request: Request, packer: Packer) -> None:
    missing = missing_rules(store, request)
    rules = [item for item in missing if item.section != "instructions"]
    if request.policy.must_fit_rules:
        pinned.warn_of_drops(store)
        packer.pin(rules, request.query if request.policy.is_whole_prompt else "")
    else:
        files = " and ".join(str(vault.folder.root / RULES) for vault in (*store.parents, store))
        packer.pin_those_that_fit(rules, files)
    if request.policy.is_whole_prompt and packer.request != request.query:
        store.reporter.notice("The request does not fit the budget, so its middle is cut. Raise the budget.")
    packer.fill([item for item in missing if item.section == "instructions"])


def _recall_for_command(store: Store, request: Request, packer: Packer) -> None:
    """Add the conversation so far, and fill the rest of the budget with every good match."""
    hits = recall.find(store, request, request.budget)
    if request.conversation:
        _add_conversation(store, request, packer, hits[0].score if hits else 0.0)
    good, weak = recall.readable(store, request, hits, packer, packer.room())
    packer.fill(reasons_for_code(store, request, good), share=0.25)
    packer.fill(
        [item for item in good if not any(item.id == other.id for other in packer.chosen if other.kind == "commit")]
    )
    packer.left_out += weak


def _add_conversation(store: Store, request: Request, packer: Packer, best_score: float) -> None:
    """Add the latest turns, tool results and digest. A query that changes the subject gets only two turns."""
    assert request.conversation
    recent = conversation.recent_turns(store, request.conversation, request.query)
    if changes_subject(request.query, request.recent, best_score):
        packer.fill_in_order(recent[:2], share=0.1)
        return
    packer.fill_in_order(conversation.tool_results(store, request.conversation, _LATEST_RESULTS), share=0.3)
    packer.fill_in_order(recent, share=0.35 if request.searches or request.wants_briefing else 0.8)
    shown = one_line(" ".join(item.text for item in packer.chosen))
    packer.fill([line for line in conversation.digest(store, request.conversation) if line.text not in shown], 0.2)


def _recall_for_chat(store: Store, request: Request, packer: Packer) -> None:
    """Add only close matches, since they stay in the window. Files are longer, so they get more room."""
    for_memory = max(request.budget // 40, min(300, request.budget // 8))
    for_files = max(request.budget // 8, min(1000, request.budget // 4))
    good, _ = recall.readable(store, request, recall.find(store, request, for_files), packer, for_files)
    turns = recall.close_turns(good)
    new = [item for item in good if (item.section != "turns" or item in turns) and not request.seen.has(item)]
    allowance = packer.within(for_memory + for_files)
    packer.within(for_memory).fill([item for item in new if item.section != "code"])
    allowance.fill([item for item in new if item.section == "code"])


COMMAND = Policy(_recall_for_command, task_share=0.5, handoff_share=1.0, is_whole_prompt=True)
HOOK = Policy(recall_for_prompt, task_share=0.3, handoff_share=0.5, must_fit_rules=False)
CHAT_TURN = Policy(_recall_for_chat, task_share=0.0, handoff_share=0.25, must_fit_rules=False)
CHAT_HEAD = replace(CHAT_TURN, task_share=0.25, must_fit_rules=True)  # What joins the system prompt.
