"""An agent's context window as its hooks see it: what it holds already, and the reply that gives it the rest."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from icecli.agents.agent import Event, Step
from icecli.base.clock import local_date
from icecli.base.encoding import one_line
from icecli.base.ids import make_id
from icecli.context import pinned
from icecli.context.budget import arrange
from icecli.context.build import HOOK, build_context, missing_rules
from icecli.context.conversation import just_said
from icecli.context.formats import markdown
from icecli.context.item import Item
from icecli.context.request import Request
from icecli.context.seen import Seen, rule_key, shown_ids, wording_id
from icecli.conversations.hook_state import HookState, changing_hook_state, hook_state
from icecli.conversations.sessions import session_header
from icecli.hooks.injections import muted, record_injections
from icecli.index.store import Store
from icecli.models.tokens import TokenCounter, load_token_counter

if TYPE_CHECKING:
    from filelock import BaseFileLock

MAIN = ""  # The conversation's own window. A subagent's is named by that subagent's id.
_UNNAMED = "subagent"
_MOST_KNOWN = 2000
_MOST_FILES = 500
_MOST_WINDOWS = 30
_BYTES_PER_TOKEN = 4
_RULES_ONLY = replace(HOOK, task_share=0.0)


@dataclass(frozen=True)
class Reply:
    """Text for the agent. `sent_rules` lists the rules it will have seen, so that they are not sent twice."""

    text: str = ""
    items: tuple[Item, ...] = ()
    window: str = MAIN
    sent_rules: Mapping[str, str] | None = None
    system_rules: str | None = None  # For an agent that keeps the rules in its system prompt, and so not in `text`.
    files: Sequence[Path] = ()  # Those whose history it has, if they have any.
    is_whole: bool = False  # It has the recall, and any briefing that was due.
    notices: Sequence[str] = ()  # Lines for the user.


@dataclass
class Window:
    """A reply counts only once it is delivered, so after any failure the rules are sent again and not left out."""

    store: Store
    event: Event
    conversation: str
    name: str
    _lock: "BaseFileLock | None" = field(default=None, init=False)

    @classmethod
    def of(cls, store: Store, event: Event) -> "Window":
        return cls(store, event, session_header(store.ledger, event.session).id, event.subagent)

    def state(self) -> HookState:
        return hook_state(self.store.ledger, self.conversation)

    def follow_event(self) -> None:
        """Find out whose window the event is about, and whether it has lost what it was given unannounced."""
        event, state = self.event, self.state()
        if not event.agent.names_subagents and event.takes_context:
            self._count_subagents(state.subagents)
        if self.name != MAIN:
            return
        if event.step in (Step.START, Step.PROMPT) and state.workplace != event.workplace:
            with changing_hook_state(self.store, self.conversation) as state:
                state.workplace = event.workplace
        if event.takes_context and (mark := event.agent.window_mark(event)) and mark != state.mark:
            self.clear()
            with changing_hook_state(self.store, self.conversation) as state:
                state.mark = mark

    def clear(self, *, by_compaction: bool = False) -> None:
        """Note that the window has lost all that it was given."""
        with changing_hook_state(self.store, self.conversation) as state:
            state.told.pop(self.name, None)
            state.files.pop(self.name, None)
            if self.name == MAIN:
                state.known, state.since, state.due, state.compacted = [], None, True, by_compaction

    def lacks_rules(self, paths: Sequence[Path]) -> bool:
        """Return whether `rules` has anything to give. This is cheap enough to ask at every tool call."""
        state = self.state()
        return self.name not in state.told or bool(missing_rules(self.store, self._request("", paths, state)))

    def new_files(self, files: Sequence[Path]) -> list[Path]:
        read = self.state().files.get(self.name, ()) if files else ()
        return [file for file in files if _file_key(file) not in read]

    def file_history(self, paths: Sequence[Path], files: Sequence[Path]) -> Reply:
        """Return the rules that the window lacks for `paths`, and the history of those `files` that are new to it."""
        state = self.state()
        request = replace(
            self._request("", paths, state),
            policy=_RULES_ONLY,
            seen=self._seen(state),
            new_files=self.new_files(files),
            recent=[each["content"] for each in reversed(state.prompts)],
        )
        return _reply(self.store, self.event, request, self.name)

    def rules(self, prompt: str = "", paths: Sequence[Path] = ()) -> Reply:
        """Return the rules that the window lacks. This needs no index."""
        request = replace(self._request(prompt, paths, self.state()), policy=_RULES_ONLY, depth="pinned")
        return _reply(self.store, self.event, request, self.name)

    def context(self, prompt: str = "") -> Reply:
        """Return all that the window lacks: rules, tasks, what bears on the prompt, and a briefing if one is due."""
        turns, state = self.store.index.turns, self.state()
        if state.since is None:
            row = turns.conversation(self.conversation)
            with changing_hook_state(self.store, self.conversation) as state:
                state.since = row.turns if row else 0
        own = [row.turn.id for row in turns.between(self.conversation, state.since + 1, 2**31 - 1)] if prompt else []
        request = replace(
            self._request(prompt, (), state),
            seen=self._seen(state, own),
            recent=self._just_said(state, prompt) if prompt else (),
            wants_briefing=state.due,
        )
        return replace(_reply(self.store, self.event, request, self.name), is_whole=True)

    def lock(self) -> None:
        """Make the hooks of tools that run side by side wait until this reply is delivered, so none repeats it."""
        from filelock import FileLock

        self._lock = FileLock(self.store.folder.private("local") / "injection.lock", thread_local=False)
        self._lock.acquire(poll_interval=0.005)

    def unlock(self) -> None:
        if self._lock:
            self._lock.release()

    def _request(self, prompt: str, paths: Sequence[Path], state: HookState) -> Request:
        seen = Seen(rules=state.told.get(self.name, {}))
        return replace(_request(self.event, prompt, paths), conversation=self.conversation, seen=seen)

    def _seen(self, state: HookState, own_turns: Sequence[str] = ()) -> Seen:
        """What the user has muted counts as seen, so it is never sent."""
        known = state.known if self.name == MAIN else ()
        return Seen({*known, *own_turns, *muted(self.store.ledger)}, state.told.get(self.name, {}))

    def _just_said(self, state: HookState, prompt: str) -> list[str]:
        """Return the turns before the prompt. If the job has not recorded them yet, the prompts will do."""
        return just_said(self.store, self.conversation, prompt) or [each["content"] for each in state.prompts[:-1]]

    def _count_subagents(self, running: int) -> None:
        """Take events for a subagent's while one runs, since this agent's events do not say whose they are."""
        event = self.event
        change = (event.step == Step.SUBAGENT) - event.ends_subagent
        if change or (running and event.step == Step.PROMPT):
            with changing_hook_state(self.store, self.conversation) as state:
                if state.is_first_time(event.call, "subagents"):
                    state.subagents = 0 if event.step == Step.PROMPT else max(0, state.subagents + change)
                running = state.subagents
        if running and not event.ends_subagent:
            self.name = _UNNAMED


def every_rule(store: Store, event: Event) -> Reply:
    """Return the rules from the files alone. This is the fallback for a hook that failed or ran out of time."""
    request = replace(_request(event, event.prompt, ()), policy=_RULES_ONLY, depth="pinned")
    return replace(_reply(store, event, request, event.subagent), sent_rules=None)


def mark_delivered(store: Store, session: str, reply: Reply) -> None:
    """Record that a reply has reached the agent."""
    if reply.sent_rules is None:
        return
    conversation = session_header(store.ledger, session).id
    with changing_hook_state(store, conversation) as state:
        subagents = [name for name in state.told if name not in (MAIN, reply.window)]
        for name in subagents[:-_MOST_WINDOWS]:
            del state.told[name]
            state.files.pop(name, None)
        state.told[reply.window] = dict(reply.sent_rules)
        if reply.files:
            state.files[reply.window] = [*state.files.get(reply.window, ()), *map(_file_key, reply.files)][
                -_MOST_FILES:
            ]
        if reply.window == MAIN:
            # A handoff shows only a sentence of a turn, so the turn may still be recalled.
            shown = [item for item in reply.items if item.id and not _is_rule(item) and item.section != "last"]
            ids = [*state.known, *(id_ for item in shown for id_ in shown_ids(item))]
            ids += [wording_id(item) for item in reply.items if item.section in ("notes", "last")]
            state.known = list(dict.fromkeys(ids))[-_MOST_KNOWN:]
        if reply.is_whole:
            state.due = state.compacted = False
        record_injections(store.ledger, conversation, reply.items)


def _request(event: Event, prompt: str, paths: Sequence[Path]) -> Request:
    # A user may name a path from the project's root, which the builder tries, or from where the agent runs.
    named = [event.folder / path for path in pinned.paths_named(prompt)]
    agent = event.agent
    return Request(
        prompt, agent.context_tokens, HOOK, agent=agent.name, paths=[*paths, *named], count_tokens=_measure()
    )


def _measure() -> TokenCounter:
    """Return a measure by the stricter of two limits: some agents count tokens, and others count bytes of JSON."""
    counter = cache(load_token_counter)  # Most tool hooks have nothing to count.
    return lambda text: max(counter()(text), len(json.dumps(text, ensure_ascii=False).encode()) // _BYTES_PER_TOKEN + 1)


def _reply(store: Store, event: Event, request: Request, window: str) -> Reply:
    current = pinned.rules_and_instructions(store, request.agent, request.conversation)
    # A rule keeps the id under which it may have been shown, or muted, while it was only a proposal.
    seen = replace(request.seen, ids=set(request.seen.ids) - {rule.id for rule in current})
    items = build_context(store, replace(request, rules=current, seen=seen)).items
    sent = request.seen.rules_after(current, items)
    reply = Reply(_text(items), items, window, sent, files=request.new_files, notices=_notices(items))
    if not event.agent.holds_rules_apart:
        return reply
    held = [rule for rule in current if not rule.paths or rule_key(rule) in sent]
    return replace(reply, text=_text([item for item in items if not _is_rule(item)]), system_rules=_text(arrange(held)))


def _notices(items: Sequence[Item]) -> list[str]:
    """Return one short line for the user if the agent is given an episode, which is a conversation or a commit."""
    episodes = [item for item in items if item.section in ("episodes", "commits")]
    if not episodes:
        return []
    last, more = episodes[-1], f" and {len(episodes) - 1} more" if episodes[1:] else ""
    subject = one_line(last.label if last.section == "episodes" else last.text.partition("\n")[0], 60)
    return [f'recalled "{subject}" ({local_date(last.time)}){more}. See `ice injected`.']


def _file_key(file: Path) -> str:
    return make_id(ascii(str(file)))


def _is_rule(item: Item) -> bool:
    return item.kind in ("rule", "instruction")


def _text(items: Sequence[Item]) -> str:
    return markdown(items, "").strip() if items else ""
