"""Tool calls made through `ice`: the whole output is kept, and a digest stands in for it."""

import os
from dataclasses import dataclass, replace

from icecli.base.clock import now, to_second
from icecli.base.encoding import one_line, printable, repair, without_escapes
from icecli.base.errors import NotFound
from icecli.base.ids import make_id, resolve_prefix
from icecli.base.report import count
from icecli.base.secrets import redact
from icecli.base.turn import CALL, RESULT, Turn
from icecli.conversations.excerpt import digest, has_trouble
from icecli.conversations.sessions import find_session, session_header
from icecli.index.turns import TurnRow, Turns
from icecli.models.tokens import load_token_counter
from icecli.store.ledger import Header, Ledger
from icecli.store.store import Store
from icecli.store.turns import sync_conversation, sync_turns
from icecli.vault.blocklist import Blocklist

RUNNING, SUCCEEDED, FAILED = "running", "succeeded", "failed"
_WHOLE_TOKENS = 300
_ROUTINE_TOKENS = 130  # For an output in which nothing went wrong.
_EARLIER_TURNS = 400


@dataclass(frozen=True)
class ToolCall:
    """`text` is what to show an agent. `repeats` is the handle of the same call, if it was made before."""

    handle: str
    tool: str
    status: str
    text: str
    repeats: str | None = None


def start_call(store: Store, session: str, tool: str, arguments: str) -> ToolCall:
    sync_turns(store, wait=10)
    header = session_header(store.ledger, find_session(store, session) or session, "ice")
    call_id, time = f"ice-{os.getpid()}-{os.urandom(6).hex()}", to_second(now())
    tool, arguments = one_line(redact(repair(tool)), 80), redact(repair(arguments))
    arguments = "" if Blocklist(store.folder).blocks(arguments) else arguments
    call = Turn(make_id(CALL, call_id), CALL, arguments, time, tool, call_id)
    result = Turn(make_id(RESULT, call_id), RESULT, one_line(arguments, 200), time, tool, call_id, RUNNING)
    _append(store, header, [call, result])
    return ToolCall(result.id, tool, RUNNING, result.text)


def finish_call(store: Store, handle: str, output: bytes, exit_code: int | None) -> ToolCall:
    row, count_tokens = _find(store, handle), load_token_counter()
    text = redact(output.decode("utf-8", "surrogateescape"))
    if Blocklist(store.folder).blocks(text):
        store.reporter.notice("The output holds something that was forgotten, so it is not kept.")
        text = ""
    data, status = text.encode("utf-8", "surrogateescape"), FAILED if exit_code else SUCCEEDED
    repeats, same_output = _earlier(store.index.turns, store.ledger, row, data)
    lines = text.count("\n")
    if text and not text.endswith("\n"):
        lines += 1
    about = [f"{row.turn.speaker} {status}"]
    if exit_code is not None:
        about.append(f"exit {exit_code}")
    about.append(count(lines, "line"))
    footer = f"[{', '.join(about)}; whole output: ice show {row.turn.id}]"
    if repeats:
        footer += f"\n[A repeat of call {repeats}, with {'the same' if same_output else 'other'} output.]"
    room = _WHOLE_TOKENS - count_tokens(footer) - 4
    is_routine = len(text) > 1000 and not (exit_code or text.lstrip().startswith(("{", "[")) or has_trouble(text))
    plain = repair(without_escapes(text)).strip("\n")
    shown = digest(plain, _ROUTINE_TOKENS if is_routine else room, lambda t: count_tokens(printable(t)))
    store.ledger.save_output(row.turn.id, data)
    stored = f"{shown}\n(exit {exit_code})" if exit_code else shown
    _append(store, Header(row.conversation), [replace(row.turn, text=stored, status=status, size=max(len(text), 1))])
    return ToolCall(row.turn.id, row.turn.speaker, status, f"{shown}\n{footer}".lstrip("\n"), repeats)


def look_up(store: Store, handle: str) -> ToolCall:
    turn = _find(store, handle).turn
    return ToolCall(turn.id, turn.speaker, _status(turn), turn.text)


def whole_output(store: Store, handle: str) -> bytes:
    turn = _find(store, handle).turn
    return store.ledger.output(turn.id) or b"" if turn.size else turn.text.encode()


def _status(turn: Turn) -> str:
    """A call whose process was killed never reported its end."""
    if turn.status != RUNNING or os.name != "posix":
        return turn.status or SUCCEEDED
    try:
        os.kill(int(turn.call_id.split("-")[1]), 0)
    except OSError as error:
        return FAILED if isinstance(error, ProcessLookupError) else RUNNING
    return RUNNING


def _find(store: Store, handle: str) -> TurnRow:
    sync_turns(store, wait=10)
    rows = {row.turn.id: row for row in store.index.turns.by_key_prefix(handle) if row.turn.role in (CALL, RESULT)}
    if (id_ := resolve_prefix(handle, rows)) is None:
        raise NotFound(
            f"No tool call has the handle {handle!r}.",
            "Search with the `kind` tool.",
            command_remedy="`ice search --kind tool` finds them.",
        )
    return rows[id_]


def _earlier(turn_index: Turns, ledger: Ledger, row: TurnRow, data: bytes) -> tuple[str | None, bool]:
    """The last call with the same arguments, and whether its output was the same too.

    A call without arguments counts as a repeat only if its output is the same.
    """
    turns = [r.turn for r in turn_index.between(row.conversation, row.position - _EARLIER_TURNS, row.position)]
    calls = {turn.call_id: (turn.speaker, turn.text) for turn in turns if turn.role == CALL}
    own = calls.get(row.turn.call_id, ("", ""))
    for turn in reversed(turns[:-1]):
        if turn.role == RESULT and calls.get(turn.call_id) == own:
            is_same = ledger.output(turn.id) == data
            if is_same or own[1]:
                return turn.id, is_same
    return None, False


def _append(store: Store, header: Header, turns: list[Turn]) -> None:
    with store.folder.lock(), store.index.writing():
        store.ledger.append(header, turns)
        sync_conversation(store.index.turns, store.ledger, header.id)
