"""Cuts a long tool output down to what matters: errors, the outcome, ids and numbers."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

_TROUBLE = re.compile(
    r"(?i:^\W*(?:error|fatal|panic|fail(?:ed|ure)?|traceback|exception)\b|\b(?:error|fatal|panic)\b(?:\[\w+\])?:"
    r"|denied|not found|no such|timed out|refused|segmentation fault|\b[1-9]\d* (?:failed|errors?)\b)"
    r"|\b[A-Z]\w*(?:Error|Exception)(?::|$)|\b(?:ERROR|FATAL|CRITICAL|FAIL(?:ED)?|ERR!)|^E {2,}|^not ok"
)
_MESSAGE = re.compile(r"(?i:error|exception|fatal|panic|failed)(?:\[\w+\])?: \S")  # It says what went wrong.
_FIGURES = re.compile(
    r"(?i)\bexit(?:ed)? (?:code|status|with)|\b\d+ (?:passed|tests?|warnings?)\b"
    r"|\b(?:\w+_)?id\W{1,3}\w*\d|\btotal\b.*\d"
    r"|\b[0-9a-f]{8}-[0-9a-f]{4}-|\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{12,64}\b|\b(?:created|deployed|listening)\b.*\d"
)
_KEY_FIELD = re.compile(r"(?i)(?:^|_|[a-z](?=I))id$|err|stat|code|message|reason|total|count|name|url|key|token|number")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LINE_CHARS = 160
_LONGEST_JSON = 20_000_000
_SHAPES = ((5, 80, 60, 6), (3, 60, 40, 5), (2, 48, 24, 4), (1, 48, 14, 4), (1, 40, 8, 3), (1, 40, 6, 2), (1, 40, 4, 1))


def digest(text: str, tokens: int, count: Callable[[str], int]) -> str:
    """The text itself if it fits in `tokens`; else an excerpt that does."""
    if len(text) <= 8 * tokens and count(text) <= tokens:
        return text
    chars = 3 * tokens
    while (used := count(short := excerpt(text, chars))) > tokens:
        chars = min(chars - 10, chars * tokens // used)
    return short


def has_trouble(text: str) -> bool:
    return any(_TROUBLE.search(line, 0, 2000) for line in text.split("\n"))


def excerpt(text: str, chars: int) -> str:
    """JSON keeps its shape. Of other text: errors, then the end, then figures, then the beginning."""
    if shape := _json_shape(text, chars):
        return shape
    lines = [line.rstrip().rpartition("\r")[2] for line in _COLOUR.sub("", text).split("\n")]
    filled = [at for at, line in enumerate(lines) if line.strip()]
    trouble, figures = (list(islice(_distinct(lines, filled, pattern), 40)) for pattern in (_TROUBLE, _FIGURES))
    messages = list(islice(_distinct(lines, filled, _MESSAGE), 40))
    order = [*messages[:1], *messages[-1:], *filled[-1:], *figures[-2:], *trouble[:1], *trouble[-1:], *messages[:8]]
    order += [*filled[:1], *trouble[:6], *figures[:4], *messages, *trouble, *filled[-2:-4:-1], *filled[:6]]
    kept: dict[int, str] = {}
    for at in dict.fromkeys(order):
        line = _clipped(lines[at], max(60, min(chars - 4, _LINE_CHARS if len(filled) > 3 else chars // len(filled))))
        if len(line) + 3 <= chars:
            kept[at], chars = line, chars - len(line) - 3
    rank = {at: number for number, at in enumerate(filled)}
    gaps = {at for at in kept if rank[at] and filled[rank[at] - 1] not in kept}
    return "\n".join(f"…\n{kept[at]}" if at in gaps else kept[at] for at in sorted(kept))


def _distinct(lines: list[str], filled: list[int], pattern: re.Pattern[str]) -> Iterator[int]:
    """A line that differs from an earlier one only in its numbers says little that is new."""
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
