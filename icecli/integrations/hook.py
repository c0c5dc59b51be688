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
from icecli.base.encoding import to_json
from icecli.base.faults import log_fault
from icecli.integrations import agents, job
from icecli.integrations.agents import AGENTS, CodingAgent
from icecli.sdk.hook_session import HookSession
from icecli.sdk.preload import preload

_INPUT_SECONDS = 1.0
_MOST_INPUT = 64 * 2**20
_SECONDS = {agents.START: 6.0, agents.PROMPT: 6.0, agents.AFTER_TOOL: 4.0, agents.COMPACT: 4.0, agents.END: 0.7}
_OTHER_SECONDS = 2.5
_QUICK_TRANSCRIPT = 2 * 2**20  # A larger one is left to the job.


@dataclass
class _Run:
    agent: CodingAgent
    event: dict[str, Any]
    vault: Path | None = None
    context: str = ""  # The best that can be said so far.
    wants_job: bool = False
    done: threading.Event = field(default_factory=threading.Event)

    @property
    def name(self) -> str:
        return str(self.event.get("hook_event_name"))

    @property
    def step(self) -> str:
        return self.agent.events.get(self.name, "")


def run_hook(arguments: Sequence[str]) -> NoReturn:
    run = None
    try:
        if not os.environ.get(job.INSIDE_JOB):
            run = _prepare(arguments)
            threading.Thread(target=_handle_and_log, args=(run,), daemon=True).start()
            if not run.done.wait(_SECONDS.get(run.step, _OTHER_SECONDS)) and run.step != agents.END:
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
    if "cursor_version" not in event or arguments[0] == "cursor":
        return _Run(AGENTS[arguments[0]], event)
    # Cursor runs Claude Code's hooks as well as its own.
    own = [Path(root, ".cursor", "hooks.json") for root in (_project(event), Path.home())]
    is_connected = any(path.is_file() and b"hook cursor" in path.read_bytes() for path in own)
    return _Run(AGENTS["cursor"], {} if is_connected else event)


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


def _project(event: dict[str, Any]) -> Path:
    return Path(next(iter(event.get("workspace_roots") or ()), None) or event.get("cwd") or ".")


def _handle_and_log(run: _Run) -> None:
    try:
        if run.step:
            _handle(run)
    except Exception as error:  # noqa: BLE001 - logged; what was prepared is still given.
        log_fault(run.vault, f"{run.agent.name} {run.name}: {error!s} ({type(error).__name__})")
    finally:
        run.done.set()


def _handle(run: _Run) -> None:
    if run.step in (agents.START, agents.PROMPT) and not (run.agent.is_flat and run.step == agents.PROMPT):
        preload(encoder=run.step == agents.PROMPT)
    session = str(run.event.get("session_id") or run.event.get("conversation_id") or run.agent.name)
    vault, is_project = _open(_project(run.event))
    if vault is None:
        return
    run.vault, captures = vault.path, is_project and os.environ.get("ICE_CAPTURE") != "off"
    hook_session = HookSession(vault, session, run.agent.name)
    given = None if run.agent.is_flat else run.event.get("transcript_path")  # Cursor's format is not published.
    transcript = Path(given).expanduser() if given and Path(given).expanduser().is_file() else None
    if captures and (not transcript or run.step == agents.STOP):
        _hear(run, hook_session)
    if run.step in (agents.START, agents.PROMPT, agents.AFTER_TOOL):
        _inject(run, hook_session)
    elif captures and run.step != agents.REPLY:
        job.enqueue(vault.path, session, run.agent.name, transcript, uses_model=run.step != agents.STOP)
        run.wants_job = True
        if not transcript or transcript.stat().st_size < _QUICK_TRANSCRIPT:
            hook_session.capture(transcript)
    elif transcript and is_project:
        hook_session.pause(transcript)
    if run.step == agents.COMPACT:
        hook_session.window_was_cleared()


def _open(project: Path) -> tuple[Vault | None, bool]:
    """And whether it is the project's. The global vault only lends its rules, and records nothing."""
    with suppress(VaultNotFound):
        return Vault.discover(project, on_notice=_ignore), True
    with suppress(VaultNotFound):
        return Vault.open_global(on_notice=_ignore), False
    return None, False


def _hear(run: _Run, hook_session: HookSession) -> None:
    event = run.event
    if run.step == agents.PROMPT:
        hook_session.hear("user", str(event.get("prompt") or ""))
    elif run.step in (agents.STOP, agents.REPLY):
        reply = event.get("last_assistant_message") or event.get("prompt_response") or event.get("text")
        hook_session.hear("assistant", str(reply or ""))


def _inject(run: _Run, hook_session: HookSession) -> None:
    if run.step == agents.AFTER_TOOL:
        run.context = hook_session.inject_if_due()
    elif run.step == agents.START:
        run.context = hook_session.rules()
        deadline = time.monotonic() + 3
        while run.vault and job.is_importing(run.vault) and time.monotonic() < deadline:
            time.sleep(0.05)  # The last conversation may have stated a rule.
        run.context = hook_session.briefing()
    elif not run.agent.is_flat:
        run.context = hook_session.rules()
        run.context = hook_session.inject(str(run.event.get("prompt") or ""))


def _ignore(notice: str) -> None:
    """A hook's stderr reaches nobody, and `ice status` repeats the advice that lasts."""
