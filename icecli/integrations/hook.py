"""`ice hook AGENT`: one event in, context out. Whatever happens it exits 0, and soon: 2 would block the user."""

import json
import os
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from icecli import IceError, Vault, VaultNotFound
from icecli.agents import AGENTS
from icecli.agents.agent import Event, HookedAgent, Step
from icecli.base.encoding import to_json
from icecli.base.faults import log_fault
from icecli.integrations import job
from icecli.sdk.hook_session import HookSession
from icecli.sdk.preload import preload

_INPUT_SECONDS = 1.0
_MOST_INPUT = 64 * 2**20
_SECONDS: dict[Step | None, float] = {Step.START: 6, Step.PROMPT: 6, Step.AFTER_TOOL: 4, Step.COMPACT: 4, Step.END: 0.7}
_OTHER_SECONDS = 2.5
_QUICK_TRANSCRIPT = 2 * 2**20  # A larger one is left to the job.


@dataclass
class _Run:
    agent: HookedAgent
    event: Event
    vault: Path | None = None
    context: str = ""  # The best that can be said so far.
    wants_job: bool = False
    done: threading.Event = field(default_factory=threading.Event)

    @property
    def name(self) -> str:
        return str(self.event.get("hook_event_name"))

    @property
    def step(self) -> Step | None:
        return self.agent.events.get(self.name)


def run_hook(arguments: Sequence[str]) -> NoReturn:
    run = None
    try:
        if not os.environ.get(job.INSIDE_JOB):
            run = _prepare(arguments)
            threading.Thread(target=_handle_and_log, args=(run,), daemon=True).start()
            if not run.done.wait(_SECONDS.get(run.step, _OTHER_SECONDS)) and run.step != Step.END:
                log_fault(run.vault, f"{run.agent.name} {run.name} ran out of time; a background job carries on.")
                run.wants_job = True
            sys.stdout.write(to_json(run.agent.output(run.name, run.context), compact=True) + "\n")
            sys.stdout.flush()
            if run.wants_job and run.vault:
                job.start(run.vault)
    except BaseException as error:  # noqa: BLE001 - logged; a hook may not fail.
        log_fault(run.vault if run else None, f"ice hook {' '.join(arguments)}: {error!s} ({type(error).__name__})")
    finally:
        os._exit(0)  # Work that ran out of time is not waited for. Every write is safe to cut off.


def _prepare(arguments: Sequence[str]) -> _Run:
    if len(arguments) != 1 or arguments[0] not in AGENTS:
        raise IceError("The arguments are wrong.", f"Give one of {', '.join(AGENTS)}, or run `ice connect`.")
    event = _read_event()
    named = AGENTS[arguments[0]]
    sender = next((agent for agent in AGENTS.values() if agent.sent(event)), named)
    if sender is named:
        return _Run(named, event)
    # The sender also runs another agent's hooks. If it has ours too, this event is a duplicate.
    files = sender.hooks_file(sender.project_of(event)), sender.hooks_file(None)
    is_connected = any(path.is_file() and f"hook {sender.name}".encode() in path.read_bytes() for path in files)
    return _Run(sender, {} if is_connected else event)


def _read_event() -> dict[str, Any]:
    """Stdin may never be closed, so reading ends with the object, or after a silence."""
    chunks: list[bytes] = []
    whole: list[Any] = []

    def read() -> None:
        while (chunk := os.read(0, 2**20)) and len(chunks) * 2**12 < _MOST_INPUT:
            chunks.append(chunk)
            if chunk.rstrip().endswith(b"}") and (found := _parsed(b"".join(chunks))):
                return whole.append(found)
        return None

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    reader.join(_INPUT_SECONDS)
    if not whole:
        raise IceError("Stdin held no JSON object.", "Only an agent should run `ice hook`.")
    return dict(whole[0])


def _parsed(data: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(data.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _handle_and_log(run: _Run) -> None:
    try:
        if run.step:
            _handle(run)
    except Exception as error:  # noqa: BLE001 - logged; what was prepared is still given.
        log_fault(run.vault, f"{run.agent.name} {run.name}: {error!s} ({type(error).__name__})")
    finally:
        run.done.set()


def _handle(run: _Run) -> None:
    if run.step in (Step.START, Step.PROMPT) and run.step in run.agent.takes_context_at:
        preload(encoder=run.step == Step.PROMPT)
    session = run.agent.session_of(run.event)
    vault, is_project = _open(run.agent.project_of(run.event))
    if vault is None:
        return
    run.vault, captures = vault.path, is_project and os.environ.get("ICE_CAPTURE") != "off"
    hook_session = HookSession(vault, session, run.agent.name)
    transcript = run.agent.transcript_of(run.event)
    if captures and (not transcript or run.step == Step.STOP):
        _hear(run, hook_session)
    if run.step in (Step.START, Step.PROMPT, Step.AFTER_TOOL):
        _inject(run, hook_session)
    elif captures and run.step != Step.REPLY:
        job.enqueue(vault.path, session, run.agent.name, transcript, uses_model=run.step != Step.STOP)
        run.wants_job = True
        if not transcript or transcript.stat().st_size < _QUICK_TRANSCRIPT:
            hook_session.capture(transcript)
    elif transcript and is_project:
        hook_session.pause(transcript)
    if run.step == Step.COMPACT:
        hook_session.window_was_cleared()


def _open(project: Path) -> tuple[Vault | None, bool]:
    """And whether it is the project's. The global vault only lends its rules, and records nothing."""
    with suppress(VaultNotFound):
        return Vault.discover(project, on_notice=_ignore), True
    with suppress(VaultNotFound):
        return Vault.open_global(on_notice=_ignore), False
    return None, False


def _hear(run: _Run, hook_session: HookSession) -> None:
    if run.step == Step.PROMPT:
        hook_session.hear("user", str(run.event.get("prompt") or ""))
    elif run.step in (Step.STOP, Step.REPLY):
        hook_session.hear("assistant", run.agent.reply_of(run.event))


def _inject(run: _Run, hook_session: HookSession) -> None:
    if run.step == Step.AFTER_TOOL:
        run.context = hook_session.inject_if_due()
    elif run.step == Step.START:
        run.context = hook_session.rules()
        deadline = time.monotonic() + 3
        while run.vault and job.is_importing(run.vault) and time.monotonic() < deadline:
            time.sleep(0.05)  # The last conversation may have stated a rule.
        run.context = hook_session.briefing()
    elif run.step in run.agent.takes_context_at:
        run.context = hook_session.rules()
        run.context = hook_session.inject(str(run.event.get("prompt") or ""))


def _ignore(notice: str) -> None:
    """A hook's stderr reaches nobody, and `ice status` repeats the advice that lasts."""
