"""What `ice` does at each moment of an agent's conversation. To handle a new one, add a `Step` and a row below.

`Step.BEFORE_TOOL` and `Step.REQUEST` have none: the runner answers them without this module or the store.
"""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from icecli.agents.agent import Event, Step, ToolUse
from icecli.base.limits import SEARCHED_CHARS, both_ends
from icecli.checks.guard import Guard
from icecli.context.pinned import paths_named
from icecli.hooks import capture, job
from icecli.hooks.window import MAIN, Reply, Window
from icecli.index.recovery import awaits_rebuild
from icecli.index.store import Store
from icecli.learning.background import is_due
from icecli.sdk.operations import run_without_rebuilding

_READS_FILES = re.compile(r"(?i)\b(?:cat|sed|head|tail|less|nl|bat|awk|type|Get-Content)\s")
_MOST_FILES_AT_ONCE = 4
_REBUILDING = "The index is being rebuilt in the background. Rules hold; code returns when `ice status` counts it."


def on_start(event: Event, store: Store, window: Window) -> Reply:
    """Brief a new or compacted conversation. A resumed one is told what has changed at its next prompt."""
    if event.may_record and (job.has_work(store.folder.root) or is_due(store.folder.root)):
        job.start(store.folder.root)
    # A compaction's own event may have cleared the window already, and a tool's hook refilled it.
    if not event.is_resume and not (event.source == "compact" and window.name == MAIN and window.state().compacted):
        window.clear()
    return _context(store, window, "") if event.takes_context else Reply()


def on_prompt(event: Event, store: Store, window: Window) -> Reply:
    """Record the prompt, and return the rules and memories that the agent has not seen yet."""
    if event.may_record:
        capture.hear(store, event)
        if job.has_work(store.folder.root):
            job.start(store.folder.root)
    return _context(store, window, event.task or event.prompt) if event.takes_context else Reply()


def after_tool(event: Event, store: Store, window: Window) -> Reply:
    """Return the rules and the history of the files that a tool touched. Most calls get nothing."""
    tool, payload = event.tool, event.payload
    guard = Guard(store.folder, event.session, event.agent.name, event.folder, store.reporter.notice)
    guard.follow(str(payload.get("tool_name")), payload.get("tool_input"), lambda: event.agent.has_failed(event))
    paths = [folder / path for folder in tool.folders() for path in ("", *tool.paths, *paths_named(tool.command))]
    files = window.new_files(_files_read(tool))
    if not files and not window.lacks_rules(paths):
        return Reply()
    window.lock()
    return (
        run_without_rebuilding(store, lambda: window.file_history(paths, files)) if files else window.rules("", paths)
    )


def on_subagent(event: Event, store: Store, window: Window) -> Reply:
    """Give a new subagent the rules."""
    window.clear()
    return window.rules(event.task)


def on_reply(event: Event, store: Store, window: Window) -> Reply:
    if event.may_record:
        capture.hear(store, event)
    return Reply()


def on_stop(event: Event, store: Store, window: Window) -> Reply:
    on_reply(event, store, window)
    return on_end(event, store, window)


def on_compact(event: Event, store: Store, window: Window) -> Reply:
    window.clear(by_compaction=True)
    return on_end(event, store, window)


def on_end(event: Event, store: Store, window: Window) -> Reply:
    """Queue the conversation so far for the background job, or keep it out if recording is paused."""
    session, agent, transcript = event.session, event.agent.name, event.transcript
    if event.may_record:
        job.enqueue(store.folder.root, session, agent, transcript, has_ended=event.step != Step.STOP)
        job.start(store.folder.root)
    elif transcript and not (store.is_global or event.subagent):
        run_without_rebuilding(store, lambda: capture.import_transcript(store, session, agent, transcript, paused=True))
    return Reply()


HANDLERS: dict[Step, Callable[[Event, Store, Window], Reply]] = {
    Step.START: on_start,
    Step.PROMPT: on_prompt,
    Step.AFTER_TOOL: after_tool,
    Step.SUBAGENT: on_subagent,
    Step.REPLY: on_reply,
    Step.STOP: on_stop,
    Step.COMPACT: on_compact,
    Step.END: on_end,
}


def _context(store: Store, window: Window, prompt: str) -> Reply:
    """Return all that the main window lacks. A subagent gets only rules."""
    prompt = both_ends(prompt, SEARCHED_CHARS)
    if window.name != MAIN:
        return window.rules(prompt)
    if window.state().due:
        job.wait_for_imports(store.folder.root)  # The last turns may have stated a rule, and they are the handoff.

    def build() -> Reply:
        if not awaits_rebuild(store):
            return window.context(prompt)
        job.start(store.folder.root)
        return replace(reply := window.context(prompt), notices=[_REBUILDING, *reply.notices])

    return run_without_rebuilding(store, build)


def _files_read(tool: ToolUse) -> list[Path]:
    """Return the files that a tool read or changed. A call that takes many is a sweep, and studies none of them."""
    named = [*tool.paths, *(paths_named(tool.command) if _READS_FILES.search(tool.command) else ())]
    files = [Path(os.path.normpath(tool.folder / path)) for path in named if os.path.isfile(tool.folder / path)]
    return list(dict.fromkeys(files)) if len(set(files)) <= _MOST_FILES_AT_ONCE else []
