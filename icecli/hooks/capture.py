"""Records a conversation that another agent runs: from its transcript, or else from what its hooks heard."""

import os
from io import BytesIO
from pathlib import Path

from icecli.agents import AGENTS
from icecli.agents.agent import Event, Step
from icecli.base.clock import now, to_second
from icecli.base.encoding import one_line
from icecli.base.ids import make_id
from icecli.base.secrets import redact
from icecli.base.turn import ASSISTANT, DELEGATE, USER
from icecli.conversations.hook_state import Heard, Recording, changing_hook_state, hook_state
from icecli.conversations.sessions import session_header
from icecli.index.ledger import Header
from icecli.index.refresh import sync_turns
from icecli.index.store import Store
from icecli.vault.blocklist import Blocklist

_MOST_HEARD = 50
_MOST_PROMPTS = 3
_BOOKMARK = "bookmark"
_TAIL_BYTES = 2**22


def hear(store: Store, event: Event) -> None:
    """Hold the event's prompt or reply until it is clear whether a transcript has it."""
    is_prompt = event.step == Step.PROMPT
    role = ASSISTANT if not is_prompt else DELEGATE if event.agent.is_scripted(event) else USER
    text = event.prompt if is_prompt else event.reply
    if not text.strip() or Blocklist(store.folder).blocks(text):
        return
    heard = Heard(id=os.urandom(6).hex(), role=role, content=redact(text))
    with changing_hook_state(store, session_header(store.ledger, event.session).id) as state:
        if not state.is_first_time(event.call, "hear"):
            return
        if is_prompt:
            state.prompts, state.prompted = [*state.prompts, heard][-_MOST_PROMPTS:], to_second(now())
        if not (is_prompt and event.transcript):
            state.said = [*state.said, heard][-_MOST_HEARD:]


def record(store: Store, session: str, agent: str, transcript: Path | None) -> None:
    """Add the conversation so far to the ledger, and keep what the user marked in it as lasting."""
    from icecli.conversations.branch import record_branch  # Only the job records, so no hook waits for these imports.
    from icecli.learning.compact import compact

    header = session_header(store.ledger, session, agent)
    with store.folder.lock():
        _finish_recording(store, header.id)
    ids = import_transcript(store, session, agent, transcript, paused=False) if transcript else ()
    if header.id in ids:
        record_branch(store, header.id)
    with store.folder.lock():
        _record_heard(store, session_header(store.ledger, session, agent), only_the_reply=bool(transcript))
    compact(store, list({*ids, header.id}), None, background=True)


def import_transcript(store: Store, session: str, agent: str, transcript: Path, *, paused: bool) -> tuple[str, ...]:
    """Import a transcript, and return its conversations. With `paused`, its new turns are kept out for good."""
    from icecli.conversations.importing import import_transcripts

    own, path, id_ = AGENTS[agent], transcript.resolve(), session_header(store.ledger, session).id
    if own.shares_transcript:
        return import_transcripts(store, [path], None, paused, session).sessions
    # Only what is new is read. A bookmark is the offset of the last turn that was read, and a hash of that line.
    offset, mark = store.ledger.state(id_, _BOOKMARK) or (0, "")
    with path.open("rb") as file:
        header = file.readline() if own.has_header_line else b""
        file.seek(offset)
        is_unchanged = bool(offset) and make_id(ascii(file.readline())) == mark
        offset = file.seek(offset if is_unchanged else max(0, path.stat().st_size - _TAIL_BYTES))
        tail = file.read()
    start, goes_back = own.last_turn_start(tail)
    part = header + tail if is_unchanged and not goes_back else None
    sessions = import_transcripts(store, [path], None, paused, part=part).sessions
    bookmark = None if start is None else [offset + start, make_id(ascii(BytesIO(tail[start:]).readline()))]
    store.ledger.set_state(id_, _BOOKMARK, bookmark)
    return sessions


def _record_heard(store: Store, header: Header, only_the_reply: bool) -> None:
    """Write the turns that hooks heard. A transcript may lag, so beside one only the last reply can be missing."""
    from icecli.conversations.live import History
    from icecli.conversations.recording import text_id

    heard = missing = hook_state(store.ledger, header.id).said
    if only_the_reply:
        recorded = one_line(" ".join(row.turn.text for row in store.index.turns.latest_spoken(header.id, 6)))
        missing = [h for h in heard[-1:] if h["role"] == ASSISTANT and one_line(h["content"])[-200:] not in recorded]
    skip = [text_id(ASSISTANT, each["content"]) for each in missing if only_the_reply]
    recording = Recording(ids=[each["id"] for each in heard], skip=skip, turns=_turn_count(store, header.id))
    if missing:
        with changing_hook_state(store, header.id) as state:
            state.recording = recording
        history = History(store, header, is_delegated=any(each["role"] == DELEGATE for each in missing))
        history.add(*({"role": each["role"].replace(DELEGATE, USER), "content": each["content"]} for each in missing))
    _mark_recorded(store, header.id, recording)


def _finish_recording(store: Store, conversation: str) -> None:
    """Settle a write that a killed job left half done."""
    if recording := hook_state(store.ledger, conversation).recording:
        was_written = _turn_count(store, conversation) > recording["turns"]
        _mark_recorded(store, conversation, recording if was_written else Recording(ids=[], skip=[], turns=0))


def _mark_recorded(store: Store, conversation: str, recording: Recording) -> None:
    from icecli.conversations.recording import pass_over

    if recording["skip"]:
        pass_over(store.ledger, conversation, recording["skip"])
    with changing_hook_state(store, conversation) as state:  # More may have been said meanwhile.
        state.said, state.recording = [each for each in state.said if each["id"] not in recording["ids"]], None


def _turn_count(store: Store, conversation: str) -> int:
    sync_turns(store, wait=10)
    row = store.index.turns.conversation(conversation)
    return row.turns if row else 0
