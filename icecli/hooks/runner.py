"""Runs `ice hook AGENT`: reads one event, calls its handler within a deadline, and prints the reply.

Whatever happens, the exit status is 0, since 2 would block the agent's user. The hook before a tool runs often
and needs no store, so what the other hooks need is imported on use.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from icecli.agents import AGENTS
from icecli.agents.agent import IF_CONNECTED, Event, Payload, Step
from icecli.base.encoding import to_json
from icecli.base.errors import IceError, VaultNotFound
from icecli.base.report import Reporter, log_fault
from icecli.base.settings import NO_HOOKS, is_switched_on
from icecli.checks.guard import Guard
from icecli.vault import discovery, opening
from icecli.vault.folder import Folder
from icecli.vault.layout import RULES

if TYPE_CHECKING:
    from icecli.hooks.window import Reply, Window
    from icecli.index.store import Store

_INPUT_SECONDS = 1.0
_MOST_INPUT = 64 * 2**20
_SECONDS = {Step.START: 6, Step.PROMPT: 6, Step.BEFORE_TOOL: 3, Step.AFTER_TOOL: 4, Step.COMPACT: 4, Step.END: 0.7}
_OTHER_SECONDS = 2.5
_LEAST_SECONDS = 2.0  # What is left to a hook after a worker has used up its time.
_RECORD_SECONDS = 1.0
_QUIET = Reporter(lambda _: None)  # A hook's stderr reaches nobody, and `ice status` repeats the advice that lasts.


@dataclass(frozen=True)
class Receipt:
    """What is to be recorded once a reply has reached the agent."""

    vault: Path
    session: str
    agent: str
    reply: "Reply"
    is_activity: bool


def _print(output: str, _: Receipt | None) -> None:
    sys.stdout.write(output)
    sys.stdout.flush()


@dataclass(frozen=True)
class HookCall:
    """One run of `ice hook`. A worker may have begun it, or may be the one that runs it."""

    id: str = ""  # The same for the caller and the worker, so that nothing is recorded twice.
    stdin: bytes = b""  # What has been read already.
    warnings: Sequence[str] = ()  # Those that a worker found. Some are found only once.
    started: float = field(default_factory=time.monotonic)
    deliver: Callable[[str, Receipt | None], None] = _print
    on_warning: Callable[[str], None] | None = None


@dataclass
class _Progress:
    """How far the handler's thread has come. The runner reads it when the thread ends or runs out of time."""

    warnings: list[str]
    store: "Store | None" = None
    window: "Window | None" = None
    reply: "Reply | None" = None


def run_hook(arguments: Sequence[str], call: HookCall | None = None) -> NoReturn:
    try:
        answer_hook(arguments, call or HookCall())
    finally:
        os._exit(0)  # Work that ran out of time is not waited for. Every write is safe to cut off.


def answer_hook(arguments: Sequence[str], call: HookCall, payload: Payload | None = None) -> None:
    """Answer one event, read from stdin if there is no `payload`. Work that runs out of time is left running."""
    progress = _Progress(list(call.warnings))
    try:
        if not os.environ.get(NO_HOOKS):
            event, is_gated = _read_event(arguments, call, payload), IF_CONNECTED in arguments
            if event.step == Step.BEFORE_TOOL:
                call.deliver(to_json(_before_tool(event, is_gated), compact=True) + "\n", None)
            elif event.step == Step.REQUEST:
                call.deliver(to_json(event.agent.output(event, ""), compact=True) + "\n", None)
            else:
                _answer(event, is_gated, call, progress)
    except BrokenPipeError:
        pass  # The agent has gone, and nothing counts as delivered.
    except BaseException as error:  # noqa: BLE001 - logged; a hook may not fail.
        _log(progress.store, f"ice hook {' '.join(arguments)}", error)


def finish_hook(pickled_receipt: bytes) -> NoReturn:
    """Record a worker's reply that the caller has printed, if the worker then failed to."""
    import pickle

    from icecli.index.store import Store

    try:
        if receipt := pickle.loads(pickled_receipt):
            _ends_in_time(lambda: _record(Store(receipt.vault, _QUIET), receipt), _RECORD_SECONDS)
    finally:
        os._exit(0)


def parse_event(data: bytes) -> Payload | None:
    try:
        value = json.loads(data.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _before_tool(event: Event, is_gated: bool) -> Payload:
    """Return a refusal, or else nothing: "allow" would skip the user's own prompt. After any failure, the tool runs."""
    output: Payload = {}

    def judge() -> None:
        root = None
        try:
            if not (root := _find_vault(event, is_gated)):
                return
            guard = Guard(Folder(root), event.session, event.agent.name, event.folder, partial(log_fault, root))
            if refusal := guard.refusal(
                str(event.payload.get("tool_name")), event.payload.get("tool_input"), event.call
            ):
                output.update(event.agent.refusal(refusal.reason, f"ice: {refusal.notice}"))
        except Exception as error:  # noqa: BLE001 - logged; a hook may not fail.
            log_fault(root, f"{event.agent.name} {event.name}: {error!s} ({type(error).__name__})")

    if not _ends_in_time(judge, _SECONDS[Step.BEFORE_TOOL]):
        log_fault(None, f"{event.agent.name} {event.name} ran out of time, so a tool ran unchecked.")
    return output


def _answer(event: Event, is_gated: bool, call: HookCall, progress: _Progress) -> None:
    from icecli.hooks import job
    from icecli.hooks.window import Reply, every_rule

    allowed = _SECONDS.get(event.step, _OTHER_SECONDS) if event.step else _OTHER_SECONDS
    seconds = max(allowed - (time.monotonic() - call.started), min(allowed, _LEAST_SECONDS)) if call.id else allowed
    is_done = _ends_in_time(lambda: _handle(event, is_gated, call, progress), seconds)
    store, reply = progress.store, progress.reply
    if store and not is_done and event.step != Step.END:
        log_fault(store.folder.root, f"{event.agent.name} {event.name} ran out of time; a background job carries on.")
        job.start(store.folder.root)
    if reply is None:
        falls_back = event.takes_context and event.step != Step.AFTER_TOOL
        reply = every_rule(store, event) if store and falls_back else Reply()
    output = event.agent.output(event, reply.text)
    if reply.system_rules is not None:
        output["rules"] = reply.system_rules
    lines = dict.fromkeys([*(progress.warnings if _can_warn(event) else ()), *reply.notices])
    if lines and event.agent.shows_warnings:
        output["systemMessage"] = "\n".join(f"ice: {line}" for line in lines)
    is_activity = bool(reply.items) or event.step != Step.AFTER_TOOL
    receipt = Receipt(store.folder.root, event.session, event.agent.name, reply, is_activity) if store else None
    try:
        is_silent = event.step in event.agent.passes_output_on_at
        call.deliver("" if is_silent else to_json(output, compact=True) + "\n", receipt)
        if store and receipt and _ends_in_time(lambda: _record(store, receipt), _RECORD_SECONDS) and is_done:
            store.close()
    finally:
        if progress.window and is_done:
            progress.window.unlock()


def _handle(event: Event, is_gated: bool, call: HookCall, progress: _Progress) -> None:
    from icecli.hooks.handlers import HANDLERS
    from icecli.hooks.window import Window
    from icecli.index.store import Store
    from icecli.vault import accidents

    def warn(text: str) -> None:
        progress.warnings.append(text)
        if call.on_warning:
            call.on_warning(text)

    if not event.step:
        return
    try:
        if event.step == Step.START and _can_warn(event) and not is_gated:  # Only then can the user be told where to.
            opening.move_out_of_project(event.folder.resolve(), Reporter(warn), at_once=True)
        if not (root := _find_vault(event, is_gated)):
            return
        progress.store = store = Store(root, _QUIET, workplace=event.folder.resolve())
        for vault in (*store.parents, store) if _can_warn(event) else ():
            for warning in accidents.warnings(vault.folder, (RULES,), once=True):
                warn(warning)
        recorded = replace(event, may_record=not (store.is_global or event.subagent) and _is_capturing(store, warn))
        progress.window = window = Window.of(store, recorded)
        window.follow_event()
        progress.reply = HANDLERS[event.step](recorded, store, window)
    except Exception as error:  # noqa: BLE001 - logged; the runner then falls back on the rules.
        if isinstance(error, IceError):
            progress.warnings.append(str(error))
        _log(progress.store, f"{event.agent.name} {event.name}", error)


def _find_vault(event: Event, is_gated: bool) -> Path | None:
    """Return the project's vault, or the global one if there is none. Only a project's vault records conversations."""
    root = None
    with suppress(VaultNotFound):
        root = opening.discover_root(event.folder.resolve(), False, _QUIET)
    with suppress(VaultNotFound):
        root = root or opening.open_root(discovery.global_vault(), False, _QUIET)
    return None if is_gated and str(root) not in event.agent.listed_vaults() else root


def _can_warn(event: Event) -> bool:
    return event.agent.shows_warnings and event.step in (Step.START, Step.PROMPT)  # Each tool call would be too often.


def _is_capturing(store: "Store", warn: Callable[[str], None]) -> bool:
    try:
        return is_switched_on("ICE_CAPTURE")
    except IceError as error:  # Whoever set it most likely wanted a pause.
        warn(text := f"{error} Until then, nothing is recorded.")
        log_fault(store.folder.root, text)
        return False


def _record(store: "Store", receipt: Receipt) -> None:
    from icecli.hooks.window import mark_delivered
    from icecli.sdk.connections import record_activity

    try:
        mark_delivered(store, receipt.session, receipt.reply)
        if receipt.is_activity:
            record_activity(receipt.vault, receipt.agent, receipt.reply.items)
    except Exception as error:  # noqa: BLE001 - logged; the rules are then sent again.
        _log(store, f"{receipt.agent}, recording what it was told", error)


def _read_event(arguments: Sequence[str], call: HookCall, payload: Payload | None) -> Event:
    if not arguments or arguments[0] not in AGENTS or list(arguments[1:]) not in ([], [IF_CONNECTED]):
        raise IceError("The arguments are wrong.", f"Give one of {', '.join(AGENTS)}, or run `ice connect`.")
    payload, named = payload or _read_stdin(call.stdin), AGENTS[arguments[0]]
    sender = next((agent for agent in AGENTS.values() if agent.sent(payload)), named)
    event = replace(sender.read_event(payload), call=call.id)
    for root in event.roots if event.roots[1:] else ():
        with suppress(VaultNotFound):
            opening.discover_root(root.resolve(), False, _QUIET)
            event = replace(event, folder=root)
            break
    # Cursor also runs Claude Code's hooks. If it has its own as well, this event is a duplicate.
    is_duplicate = sender is not named and (
        IF_CONNECTED in arguments or sender.is_connected(event.folder) or sender.is_connected(None)
    )
    return sender.read_event({}) if is_duplicate else event


def _read_stdin(begun: bytes) -> Payload:
    """Read one JSON object. Stdin may never be closed, so reading ends with the object, or after a silence."""
    chunks, found = [begun], [parse_event(begun)]

    def read() -> None:
        while found[-1] is None and (chunk := os.read(0, 2**20)) and len(chunks) * 2**12 < _MOST_INPUT:
            chunks.append(chunk)
            if chunk.rstrip().endswith(b"}"):
                found.append(parse_event(b"".join(chunks)))

    _ends_in_time(read, _INPUT_SECONDS)
    if not (payload := found[-1]):
        raise IceError("Stdin held no JSON object.", "Only an agent should run `ice hook`.")
    return payload


def _ends_in_time(work: Callable[[], None], seconds: float) -> bool:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(seconds)
    return not thread.is_alive()


def _log(store: "Store | None", where: str, error: BaseException) -> None:
    log_fault(store.folder.root if store else None, f"{where}: {error!s} ({type(error).__name__})")
