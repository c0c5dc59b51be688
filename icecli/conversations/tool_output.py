"""Keeps a tool's whole output, and cuts it down to what matters: errors, the outcome and ids."""

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from icecli.base.clock import now, to_second
from icecli.base.encoding import one_line, printable, repair, without_escapes
from icecli.base.errors import NotFound
from icecli.base.ids import make_id, resolve_prefix
from icecli.base.report import count
from icecli.base.secrets import redact
from icecli.base.turn import CALL, RESULT, Turn
from icecli.conversations.sessions import find_session, session_header
from icecli.index.ledger import Header, Ledger
from icecli.index.refresh import sync_conversation, sync_turns
from icecli.index.store import Store
from icecli.index.turns import TurnRow, Turns
from icecli.models.tokens import load_token_counter
from icecli.vault.blocklist import Blocklist

_TROUBLE = re.compile(
    r"(?i:^\W*(?:error|fatal|panic|fail(?:ed|ure)?|traceback|exception)\b|\b(?:error|fatal|panic)\b(?:\[\w+\])?:"
    r"|denied|not found|no such|timed out|refused|segmentation fault|\b[1-9]\d* (?:failed|errors?)\b)"
    r"|\b[A-Z]\w*(?:Error|Exception)(?::|$)|\b(?:ERROR|FATAL|CRITICAL|FAIL(?:ED)?|ERR!)|^E {2,}|^not ok"
)
_MESSAGE = re.compile(  # It says what went wrong.
    r"(?i:error|exception|fatal|panic|failed)(?: ?\[\w+\]| [A-Z]+\d+)?: \S|\bundefined reference to |\bpanicked at "
    r"|^\s*[\w./\\-]+\.\w+:\d+(?::\d+)?: (?!warning|note|in |\w+$)\S"
)
_EXPLAINED = re.compile(r"E(?: {2,}|$)")  # pytest marks every line of an error so.
_ECHO = re.compile(r"""\s*(?:\d+ +\| |\| |["'>]|(?:raise|except|throw)\b)|FAILED \S+::""")  # Source, or a summary.
_QUOTED_SOURCE = re.compile(r"\s*+(?:\d*+ *+\||--> |[~^]+$)")
_MARGIN = re.compile(r"^ ++\|[ |-]*+\^[\^~ ]*+(?=\w)")  # Before a compiler's remark under the source.
_PLACE = re.compile(r"""(?<![^\s('"])([^\s()'"]{1,200}\.[A-Za-z]\w{0,5})(?::|\(|", line )(\d+)(?:[:,]\d+)?\)?""")
_PLACE_BELOW = re.compile(r"\s*(?:--> |at |❯ )|\S+:\d+: \w*$")
_PLACE_ABOVE = re.compile(r'\s*(?:File "|location: )|\S+:\d+:(?: in |$)')
_LIBRARY = re.compile(r"site-packages|node_modules|node:|/lib/python")
_NEAR = 6  # Lines between an error and its place.
_MOST_ERRORS = 40
_MOST_PLACES = 4
_FIGURES = re.compile(
    r"(?i)\bexit(?:ed)? (?:code|status|with)|\b\d+ (?:passed|tests?|warnings?)\b"
    r"|\b(?:\w+_)?id\W{1,3}\w*\d|\btotal\b.{0,200}\d"
    r"|\b[0-9a-f]{8}-[0-9a-f]{4}-|\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{12,64}\b|\b(?:created|deployed|listening)\b.{0,200}\d"
)
_KEY_FIELD = re.compile(r"(?i)(?:^|_|[a-z](?=I))id$|err|stat|code|message|reason|total|count|name|url|key|token|number")
_LINE_CHARS = 160
_LONGEST_JSON = 20_000_000
_SHAPES = ((5, 80, 60, 6), (3, 60, 40, 5), (2, 48, 24, 4), (1, 48, 14, 4), (1, 40, 8, 3), (1, 40, 6, 2), (1, 40, 4, 1))


@dataclass
class _Error:
    at: int
    end: int
    places: dict[str, None] = field(default_factory=dict)  # In order, each once.
    times: int = 0


def summarise_output(text: str, tokens: int, count: Callable[[str], int]) -> str:
    """Return the text itself if it fits in `tokens`; else an excerpt that does."""
    if len(text) <= 8 * tokens and count(text) <= tokens:
        return text
    chars = 3 * tokens
    while (used := count(short := excerpt(text, chars))) > tokens:
        chars = min(chars - 10, chars * tokens // used)
    return short


def has_trouble(text: str) -> bool:
    return any(_TROUBLE.search(line, 0, 2000) for line in text.split("\n"))


def error_messages(text: str) -> list[str]:
    """Return what each distinct error in a log says."""
    lines = without_escapes(text).split("\n")
    found = _errors(lines, [at for at, line in enumerate(lines) if line.strip()])
    others = (line for line in lines if _TROUBLE.search(line, 0, 2000))
    return [_message(lines[error.at]).strip() for error in found] or list(islice(others, _MOST_ERRORS))


def excerpt(text: str, chars: int) -> str:
    """Cut an output to `chars`.

    JSON keeps its shape; other text keeps its errors, end, figures and start, in that order.
    """
    if shape := _json_shape(text, chars):
        return shape
    lines = [line.rstrip().rpartition("\r")[2] for line in without_escapes(text).split("\n")]
    filled = [at for at, line in enumerate(lines) if line.strip()]
    trouble, figures = (list(islice(_distinct(lines, filled, pattern), 40)) for pattern in (_TROUBLE, _FIGURES))
    errors = _errors(lines, filled)
    width = max(60, min(chars - 4, _LINE_CHARS if len(filled) > 3 else chars // max(1, len(filled))))
    # Where errors are many, each is cut shorter.
    share = min(width, max(70, chars // (len(errors) + 1) - 20))
    told = {error.at: _told(error, lines, share) for error in errors}
    messages = list(told)
    covered = {at for error in errors for at in range(error.at, error.end)}
    details = [_details(error, lines) for error in errors]
    said = {_message(lines[at]) for at in messages}
    trouble = [at for at in trouble if at not in covered and _adds_to(lines[at], said)]
    order = [*messages[:1], *messages[-1:], *filled[-1:], *figures[-2:], *messages, *trouble[:1], *trouble[-1:]]
    order += [at for each in details for at in each[:1]]
    order += [*filled[:1], *trouble[:6], *figures[:4], *trouble, *(at for each in details for at in each)]
    order += [at for at in (*filled[-2:-4:-1], *filled[:6]) if not (errors and _QUOTED_SOURCE.match(lines[at]))]
    kept: dict[int, str] = {}
    for at in dict.fromkeys(order):
        line = told.get(at) or _clipped(_MARGIN.sub("", lines[at]), width)
        if at in told and len(line) + 3 > chars and not kept:
            line = _clipped(lines[at], width)
        if len(line) + 3 <= chars:
            kept[at], chars = line, chars - len(line) - 3
    rank = {at: number for number, at in enumerate(filled)}
    gaps = {at for at in kept if rank[at] and filled[rank[at] - 1] not in kept}
    return "\n".join(f"…\n{kept[at]}" if at in gaps else kept[at] for at in sorted(kept))


def _errors(lines: list[str], filled: list[int]) -> list[_Error]:
    """Return each distinct error with its places. Those that differ from an earlier one only in numbers come last."""
    by_message: dict[str, _Error] = {}
    by_shape: dict[tuple[str, str], _Error] = {}
    first_of_shape: dict[str, _Error] = {}
    end = 0
    for at in filled:
        line = lines[at][:2000]
        if at < end or not (_EXPLAINED.match(line) or (_MESSAGE.search(line) and not _ECHO.match(line))):
            continue
        since, end = end, at + 1
        if "panicked at " in line and line.endswith(":") and end < len(lines):  # Rust's message is on the next line.
            end += 1
        while _EXPLAINED.match(line) and end < len(lines) and _EXPLAINED.match(lines[end]):
            end += 1
        if _EXPLAINED.match(line) and _PLACE_ABOVE.match(line[1:]):  # A syntax error is named last.
            at = end - 1
        message, place = _message(lines[at]), _place(lines, since, at, end)
        shape = re.sub(r"\d+", "", message)
        error = by_message.get(message) or by_shape.get((shape, place)) or _Error(at, end)
        by_message[message] = by_shape[shape, place] = error
        first_of_shape.setdefault(shape, error)
        error.places[place], error.times = None, error.times + 1
    found = list({error.at: error for error in (*first_of_shape.values(), *by_message.values())}.values())
    return found if len(found) <= _MOST_ERRORS else [*found[: _MOST_ERRORS - 1], found[-1]]


def _message(line: str) -> str:
    """Return what a line says, without the place that it opens with."""
    line = line[:2000].removeprefix("E  ").strip()
    return line[place.end() :] if (place := _PLACE.match(line)) else line


def _place(lines: list[str], since: int, at: int, end: int) -> str:
    """Return the file and line of an error: on its own line, or where Python, Rust, Java and Node put them."""
    below = [line for line in lines[end : end + _NEAR] if _PLACE_BELOW.match(line[:300])]
    frames = [n for n in range(at - 1, since - 1, -1) if _PLACE_ABOVE.match(lines[n][:300].removeprefix("E "))]
    above = [lines[n] for n in frames if n >= at - _NEAR]
    near = [*below, *above] if _EXPLAINED.match(lines[at]) else [*above, *below]
    if _PLACE.match(lines[at].lstrip()):
        near = [lines[at]]
    elif near:  # An error in a library is placed where the project's own code called it.
        near += [lines[n] for n in frames]
    for line in sorted(near, key=lambda line: bool(_LIBRARY.search(line))):
        if place := _PLACE.search(line[:2000]):
            return f"{place[1]}:{place[2]}"
    return ""


def _details(error: _Error, lines: list[str]) -> list[int]:
    """Return the error's later lines, or else the remark that a compiler wrote under the source."""
    later = [at for at in range(error.at + 1, min(error.end, error.at + 20)) if lines[at].strip("E ")]
    remarks = [at for at in range(error.end, min(error.end + _NEAR, len(lines))) if _MARGIN.match(lines[at])]
    # pytest's `and:` lines list all that a pattern failed to match.
    return [at for at in later if not lines[at].lstrip("E ").startswith("and: ")] or remarks[:1]


def _told(error: _Error, lines: list[str], width: int) -> str:
    """Write an error on one line with its places, as in `E KeyError: 'price' [a.py:7, :31]`."""
    line = re.sub(r"^E +", "E ", lines[error.at])
    places = [place for place in error.places if place]
    own = _PLACE.match(line.lstrip())
    named, file = [], own[1] if own else ""
    others = places[1:] if own else places
    for place in others[:_MOST_PLACES]:
        path, _, number = place.rpartition(":")
        named.append(f":{number}" if path == file else place)
        file = path
    if error.times > max(1, min(len(places), _MOST_PLACES)):
        named.append(f"{error.times} times")
    text = _clipped(line, width)
    if own:  # The place is never cut.
        text = f"{own[0]}: {_clipped(_message(line).lstrip(':- '), width)}"
    return f"{text} [{', '.join(named)}]" if named else text


def _adds_to(line: str, said: set[str]) -> bool:
    """Return whether a line adds anything. Quoted source code and repeated errors do not, but a test's name does."""
    if line.startswith("FAILED "):
        return True
    return not (_ECHO.match(line) or _EXPLAINED.match(line) or _PLACE_BELOW.match(line[:300]) or _message(line) in said)


def _distinct(lines: list[str], filled: list[int], pattern: re.Pattern[str]) -> Iterator[int]:
    """Yield the lines that match, except those that differ from an earlier one only in their numbers."""
    seen = set()
    for at in filled:
        if pattern.search(lines[at], 0, 2000) and (shape := re.sub(r"\d+", "", lines[at][:200]).strip()) not in seen:
            seen.add(shape)
            yield at


def _clipped(line: str, width: int) -> str:
    line = re.sub(r"([^\w])\1{3,}", r"\1\1\1", line[:4000] + line[4000:][-200:]).strip()
    if len(line) <= width:
        return line
    trouble = _TROUBLE.search(line)
    start = max(0, trouble.start() - 20) if trouble and trouble.end() > width // 2 else 0
    return ("…" if start else "") + line[start : start + width * 2 // 3] + "…" + line[-(width // 3 - 2) :]


def _json_shape(text: str, chars: int) -> str | None:
    if len(text) > _LONGEST_JSON or text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        value = json.loads(text)
        shapes = (json.dumps(_pruned(value, *limits), ensure_ascii=False, separators=(",", ":")) for limits in _SHAPES)
        return next((shape for shape in shapes if len(shape) <= chars), None)
    except (ValueError, RecursionError):
        return None


def _pruned(value: Any, items: int, width: int, keys: int, depth: int) -> Any:
    if isinstance(value, str):
        if len(value) <= width:
            return value
        return excerpt(value, 2 * width) if "\n" in value else value[:width] + "…"
    if not isinstance(value, list | dict) or not value:
        return value
    if not depth:
        return f"[{len(value)} items]" if isinstance(value, list) else f"{{{len(value)} keys}}"
    if isinstance(value, list):
        odd = [
            each
            for each in value[items:5000]
            if re.search(r'(?i)"(?:error|fail\w*)"(?!: (?:null|false|0))', json.dumps(each))
        ]
        shown = [_pruned(each, items, width, keys, depth - 1) for each in value[:items] + odd[:1]]
        if len(value) > len(shown):
            shown.append(f"… {len(value) - len(shown)} more")
        return shown
    chosen = set(
        sorted(value, key=lambda key: (not _KEY_FIELD.search(key), isinstance(value[key], list | dict)))[:keys]
    )
    pruned = {key: _pruned(each, items, width, keys, depth - 1) for key, each in value.items() if key in chosen}
    return pruned | ({"…": f"{len(value) - keys} more"} if len(value) > keys else {})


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
    shown = summarise_output(plain, _ROUTINE_TOKENS if is_routine else room, lambda t: count_tokens(printable(t)))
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
    """Return a call's status, allowing for a process that was killed before it reported its end."""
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
            "`ice search --kind tool` finds them.",
        )
    return rows[id_]


def _earlier(turn_index: Turns, ledger: Ledger, row: TurnRow, data: bytes) -> tuple[str | None, bool]:
    """Return the last call with the same arguments, and whether its output was the same too.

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
