"""`ice hook AGENT`: one event in, context out. Whatever happens it exits 0, and soon: 2 would block the user."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from icecli import IceError, Vault, VaultNotFound
from icecli.agents import AGENTS
from icecli.agents.agent import IF_CONNECTED, Event, HookedAgent, Step
from icecli.base.encoding import to_json
from icecli.base.limits import QUERY_CHARS, SEARCHED_CHARS, both_ends
from icecli.base.report import log_fault
from icecli.base.settings import is_switched_on
from icecli.hooks import job
from icecli.sdk import curation
from icecli.sdk.connections import record_activity
from icecli.sdk.hook_session import HookSession, Injection, paths_in_prompt, paths_touched
from icecli.sdk.preload import preload
from icecli.sdk.vaults import move_out_of_project

_INPUT_SECONDS = 1.0
_MOST_INPUT = 64 * 2**20
_SECONDS: dict[Step | None, float] = {Step.START: 6, Step.PROMPT: 6, Step.AFTER_TOOL: 4, Step.COMPACT: 4, Step.END: 0.7}
_RECORD_SECONDS = 1.0
_CAPTURE_STEPS = (Step.STOP, Step.COMPACT, Step.END)
_OTHER_SECONDS = 2.5
_LEAST_SECONDS = 2.0  # What is left to a hook after a worker has used up its time.
_QUICK_TRANSCRIPT = 2 * 2**20  # A larger one is left to the job.
_REBUILDING = "The index is being rebuilt in the background. Rules hold; code returns when `ice status` counts it."


@dataclass(frozen=True)
class Receipt:
    """What is to be recorded once an output has reached the agent."""

    vault: Path
    session: str
    agent: str
    window: str
    given: Injection
    is_activity: bool


def _print(output: str, _: Receipt | None) -> None:
    sys.stdout.write(output)
    sys.stdout.flush()


@dataclass(frozen=True)
class HookCall:
    """One run of `ice hook`. A warm worker may have begun it, or may be the one that runs it."""

    id: str = ""  # The same for both, so that nothing is recorded twice.
    stdin: bytes = b""  # What has been read already.
    warnings: Sequence[str] = ()  # Those that a worker found. Some are found only once.
    started: float = field(default_factory=time.monotonic)
    deliver: Callable[[str, Receipt | None], None] = _print
    on_warning: Callable[[str], None] | None = None


@dataclass
class _Run:
    agent: HookedAgent
    event: Event
    call: HookCall
    is_gated: bool = False
    opened: Vault | None = None
    session: HookSession | None = None
    injection: Injection = field(default_factory=Injection)  # The best that can be said so far.
    warnings: list[str] = field(default_factory=list)
    wants_job: bool = False
    done: threading.Event = field(default_factory=threading.Event)

    @property
    def vault(self) -> Path | None:
        return self.opened.path if self.opened else None

    @property
    def seconds(self) -> float:
        allowed = _SECONDS.get(self.step, _OTHER_SECONDS)
        spent = time.monotonic() - self.call.started if self.call.id else 0
        return max(allowed - spent, min(allowed, _LEAST_SECONDS))

    @property
    def name(self) -> str:
        return str(self.event.get("hook_event_name"))

    @property
    def step(self) -> Step | None:
        return self.agent.step_of(self.event)

    @property
    def folder(self) -> Path:
        return self.agent.project_of(self.event).absolute()

    @property
    def is_resume(self) -> bool:
        return self.step == Step.START and self.event.get("source") == "resume"

    @property
    def can_warn(self) -> bool:
        """Not at each tool call, which would be too often."""
        return self.agent.shows_warnings and self.step in (Step.START, Step.PROMPT)

    @property
    def gives_context(self) -> bool:
        """A resume gets none, since a compaction may still follow it. The next prompt tells what has changed."""
        return self.step in self.agent.takes_context_at and not self.is_resume


def run_hook(arguments: Sequence[str], call: HookCall | None = None) -> NoReturn:
    try:
        answer_hook(arguments, call or HookCall())
    finally:
        os._exit(0)  # Work that ran out of time is not waited for. Every write is safe to cut off.


def answer_hook(arguments: Sequence[str], call: HookCall, event: Event | None = None) -> None:
    """Without `event`, it is read from stdin. Work that runs out of time is left running, in a thread."""
    run = None
    try:
        if not os.environ.get(job.INSIDE_JOB):
            run = _prepare(arguments, call, event)
            _answer(run)
    except BrokenPipeError:
        pass  # The agent has gone, and nothing is counted as told.
    except BaseException as error:  # noqa: BLE001 - logged; a hook may not fail.
        log_fault(run.vault if run else None, f"ice hook {' '.join(arguments)}: {error!s} ({type(error).__name__})")
    finally:
        if run and run.session and run.done.is_set():
            run.session.end_turn()


def finish_hook(pickled_receipt: bytes) -> NoReturn:
    """For a caller that has printed a worker's output, if the worker then failed to record it."""
    import pickle

    try:
        if receipt := pickle.loads(pickled_receipt):
            _record_in_time(receipt, None)
    finally:
        os._exit(0)


def _answer(run: _Run) -> None:
    threading.Thread(target=_handle_and_log, args=(run,), daemon=True).start()
    if not run.done.wait(run.seconds) and run.step != Step.END:
        log_fault(run.vault, f"{run.agent.name} {run.name} ran out of time; a background job carries on.")
        run.wants_job = True
    given = run.injection
    output = run.agent.output(run.event, given.text)
    if given.system_rules is not None:
        output["rules"] = given.system_rules
    if (warnings := dict.fromkeys([*run.call.warnings, *run.warnings])) and run.can_warn:
        output["systemMessage"] = "\n".join(f"ice: {warning}" for warning in warnings)
    if run.wants_job and run.vault:  # First, since an agent that is exiting may have closed our output.
        job.start(run.vault)
    receipt = None
    if run.vault and run.session:
        is_activity = bool(given.items) or run.step != Step.AFTER_TOOL
        session = run.agent.session_of(run.event)
        receipt = Receipt(run.vault, session, run.agent.name, run.session.window, given, is_activity)
    run.call.deliver(to_json(output, compact=True) + "\n", receipt)
    if receipt and _record_in_time(receipt, run.session) and run.opened and run.done.is_set():
        run.opened.close()


def _prepare(arguments: Sequence[str], call: HookCall, event: Event | None) -> _Run:
    if not arguments or arguments[0] not in AGENTS or list(arguments[1:]) not in ([], [IF_CONNECTED]):
        raise IceError("The arguments are wrong.", f"Give one of {', '.join(AGENTS)}, or run `ice connect`.")
    event = event or _read_event(call.stdin)
    named, is_gated = AGENTS[arguments[0]], IF_CONNECTED in arguments
    sender = next((agent for agent in AGENTS.values() if agent.sent(event)), named)
    if sender is named:
        return _Run(named, event, call, is_gated)
    # The sender also runs another agent's hooks. If it has ours too, this event is a duplicate.
    is_connected = sender.is_connected(sender.project_of(event)) or sender.is_connected(None)
    return _Run(sender, {} if is_connected or is_gated else event, call)


def _read_event(begun: bytes) -> dict[str, Any]:
    """Stdin may never be closed, so reading ends with the object, or after a silence."""
    if event := parse_event(begun):
        return event
    chunks = [begun]
    whole: list[Any] = []

    def read() -> None:
        while (chunk := os.read(0, 2**20)) and len(chunks) * 2**12 < _MOST_INPUT:
            chunks.append(chunk)
            if chunk.rstrip().endswith(b"}") and (found := parse_event(b"".join(chunks))):
                return whole.append(found)
        return None

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    reader.join(_INPUT_SECONDS)
    if not whole:
        raise IceError("Stdin held no JSON object.", "Only an agent should run `ice hook`.")
    return dict(whole[0])


def parse_event(data: bytes) -> dict[str, Any] | None:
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
        if isinstance(error, IceError):
            run.warnings.append(str(error))
        log_fault(run.vault, f"{run.agent.name} {run.name}: {error!s} ({type(error).__name__})")
    finally:
        run.done.set()


def _record_in_time(receipt: Receipt, session: HookSession | None) -> bool:
    recorder = threading.Thread(target=_record, args=(receipt, session), daemon=True)
    recorder.start()
    recorder.join(_RECORD_SECONDS)
    return not recorder.is_alive()


def _record(receipt: Receipt, session: HookSession | None) -> None:
    try:
        if session is None:
            vault = Vault.open(receipt.vault, on_notice=_ignore)
            session = HookSession(vault, receipt.session, receipt.agent, receipt.window)
        session.delivered(receipt.given)
        if receipt.is_activity:
            record_activity(receipt.vault, receipt.agent, receipt.given.items)
    except Exception as error:  # noqa: BLE001 - logged; the rules are then sent again.
        log_fault(receipt.vault, f"{receipt.agent}, recording what it was told: {error!s} ({type(error).__name__})")


def _handle(run: _Run) -> None:
    agent, event = run.agent, run.event
    prompt = both_ends(agent.prompt_of(event), QUERY_CHARS) if run.step == Step.PROMPT else ""
    if run.step in (Step.START, Step.PROMPT) and run.gives_context and not agent.subagent_of(event):
        preload(encoder=bool(prompt))
    vault, is_project = _open(run)
    if vault is None or (run.is_gated and str(vault.path) not in agent.listed_vaults()):
        return
    run.opened = vault
    session = HookSession(vault, agent.session_of(event), agent.name, agent.subagent_of(event), run.call.id)
    run.session = session
    session.hurry()
    if run.gives_context and run.step != Step.AFTER_TOOL:
        run.injection = session.all_rules()
    _find_warnings(run, session)
    _follow_window(run, session)
    transcript = agent.transcript_of(event)
    is_recorded = is_project and not session.is_subagent
    captures = is_recorded and _may_capture(run)
    if captures and run.step == Step.PROMPT:
        session.note_prompt(prompt)
    if captures and run.step == Step.PROMPT and not transcript:
        session.hear("user", prompt)
    elif captures and run.step in (Step.STOP, Step.REPLY):
        session.hear("assistant", agent.reply_of(event))
    if captures and (job.has_work(vault.path) or (run.step == Step.START and curation.is_due(vault.path))):
        run.wants_job = True
    if run.gives_context:
        _inject(run, session, prompt)
    elif captures and run.step in _CAPTURE_STEPS:
        job.enqueue(vault.path, agent.session_of(event), agent.name, transcript, uses_model=run.step != Step.STOP)
        run.wants_job = True
        if not transcript or transcript.stat().st_size < _QUICK_TRANSCRIPT:
            session.capture(transcript)
    elif transcript and is_recorded and run.step in _CAPTURE_STEPS:
        session.pause(transcript)


def _find_warnings(run: _Run, session: HookSession) -> None:
    for warning in session.warnings() if run.can_warn else ():
        run.warnings.append(warning)
        if run.call.on_warning:
            run.call.on_warning(warning)


def _may_capture(run: _Run) -> bool:
    try:
        return is_switched_on("ICE_CAPTURE")
    except IceError as error:  # Whoever set it most likely wanted a pause.
        run.warnings.append(f"{error} Until then, nothing is recorded.")
        log_fault(run.vault, run.warnings[-1])
        return False


def _follow_window(run: _Run, session: HookSession) -> None:
    """Works out whose window the event is about, and whether that has lost what it was given."""
    if run.step in (Step.START, Step.PROMPT):
        session.works_in(run.agent.project_of(run.event).resolve())
    agent, event = run.agent, run.event
    if not agent.names_subagents and run.gives_context:
        session.follow_unnamed_subagents(
            starts=run.step == Step.SUBAGENT, ends=agent.ends_subagent(event), is_prompt=run.step == Step.PROMPT
        )
    if run.step == Step.COMPACT:
        session.window_was_cleared(by_compaction=True)
    elif run.step == Step.START and event.get("source") == "compact":
        session.started_after_compaction()
    elif run.step == Step.SUBAGENT or (run.step == Step.START and not run.is_resume):
        session.window_was_cleared()
    elif run.gives_context:
        session.compare_mark(agent.window_mark(event))


def _open(run: _Run) -> tuple[Vault | None, bool]:
    """Return the project's vault and True, or else the global one, which lends its rules and records nothing."""
    project = run.agent.project_of(run.event)
    if run.step == Step.START and run.can_warn and not run.is_gated:  # Only then can the user be told where to.
        move_out_of_project(project, run.warnings.append, at_once=True)
    with suppress(VaultNotFound):
        return Vault.discover(project, on_notice=_ignore), True
    with suppress(VaultNotFound):
        return Vault.open_global(on_notice=_ignore), False
    return None, False


def _inject(run: _Run, session: HookSession, prompt: str) -> None:
    """Each step improves on the one before, which is given if time runs out."""
    if run.step == Step.AFTER_TOOL:
        return _inject_after_tool(run, session)
    prompt = both_ends(str(run.event.get("prompt") or "") if session.is_subagent else prompt, SEARCHED_CHARS)
    paths = paths_in_prompt(prompt, run.folder)
    run.injection = session.untold_rules(paths)
    if session.is_subagent:
        return None
    deadline = time.monotonic() + 3
    while run.vault and run.step == Step.START and job.is_importing(run.vault) and time.monotonic() < deadline:
        time.sleep(0.05)  # The last conversation may have stated a rule.
    if session.awaits_rebuild():
        run.wants_job = True
        run.warnings.append(_REBUILDING)
    run.injection = session.inject(prompt, paths)
    return None


def _inject_after_tool(run: _Run, session: HookSession) -> None:
    """This runs at every tool call, and usually has nothing to say."""
    prompt = None if Step.PROMPT in run.agent.takes_context_at else session.waiting_prompt()
    if prompt is None and not (session.has_scoped_rules() or session.lacks_rules()):
        return
    paths = [*paths_touched(run.agent.tool_use_of(run.event)), *paths_in_prompt(prompt or "", run.folder)]
    run.injection = session.untold_rules(paths)
    if prompt is None and not (run.injection.items or session.lacks_rules()):
        run.injection = Injection()
        return
    session.take_turn()
    run.injection = session.untold_rules(paths)
    if prompt is not None:
        run.injection = session.inject(prompt, paths)


def _ignore(notice: str) -> None:
    """A hook's stderr reaches nobody, and `ice status` repeats the advice that lasts."""
