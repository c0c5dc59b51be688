"""Reads a file as the lines that may be indexed and shown. Line N of a text file is line N here."""

import hashlib
import html
import json
import os
import re
import stat
from functools import lru_cache
from pathlib import Path

from icecli.base import limits
from icecli.base.encoding import decode, detect, repair
from icecli.base.secrets import redact
from icecli.vault.obsidian import without_comments
from icecli.workspace import roles
from icecli.workspace.content import Content as Content
from icecli.workspace.content import Skipped as Skipped
from icecli.workspace.documents import tables

_LONGEST_CODE_LINE = 2_000
_LONGEST_PROSE_LINE = 20_000
_KEPT_UP_TO = 150_000  # Bytes of a file.
_GENERATED = re.compile(
    r"(?im)^[^\w\n]*(@generated\b|(code |this file (is|was|has been) )?"
    r"(auto-?|automatically )?generated\b.*do not edit)"
)
_HIDDEN_HTML = re.compile(r"(?is)<(script|style|svg)\b.*?(?:</\1\s*>|\Z)|<!--.*?(?:-->|\Z)")
_TAG = re.compile(r"<(?:[hH]([1-6])\b|/?[a-zA-Z!])[^<>]*>")
_CELL_SOURCE = re.compile(r'(?<!\\)"source"\s*:\s*')
_BETWEEN_STRINGS = re.compile(r"[\s,\[]*")


def read_file(root: Path, path: str, known_digest: str = "", *, keep: bool = False) -> Content:
    """A digest says whether the file had secrets, and whether it was UTF-8. A known one spares finding that again.

    `keep` is for a search: the next one often reads the same files.
    """
    if reason := roles.reason_to_skip(path):
        raise Skipped(reason)
    ending = roles.extension(path)
    if ending in roles.EXTRACTED:
        return _read_document(root, path)
    data = _read_bytes(root / path, limits.NOTEBOOK_BYTES if ending == "ipynb" else limits.FILE_BYTES)
    return (_kept_content if keep and len(data) <= _KEPT_UP_TO else _content)(path, data, known_digest)


def _content(path: str, data: bytes, known_digest: str) -> Content:
    ending, digest = roles.extension(path), _digest(data)
    known = known_digest.removesuffix("-redacted")
    codec = "utf-8" if known == f"{digest}-utf8" else detect(data)
    if codec == "utf-8" and known != digest:  # Earlier versions did not mark it, and the file has not changed.
        digest += "-utf8"
    text = decode(data, codec) if codec else None
    if text is None:
        raise Skipped("binary")
    if "generated" in text[:1000].lower() and _GENERATED.search(text[:1000]):
        raise Skipped("generated")
    is_page = ending in roles.MARKUP and _is_page(text)
    text = without_comments(text) if ending in roles.MARKDOWN else text
    parts = _notebook_lines(text) if ending == "ipynb" else [_page_text(text) if is_page else text]
    safe = parts if digest == known_digest else list(map(redact, parts))
    lines = safe if ending == "ipynb" else safe[0].removesuffix("\n").split("\n")
    lines = _cut_long_lines(lines, prose=is_page or ending in ("ipynb", *roles.TABLES) or roles.is_prose(path))
    if not any(map(str.strip, lines)):
        raise Skipped("empty")
    captions = tables.header(lines) if ending in roles.TABLES else []
    return Content(lines, digest if safe == parts else f"{digest}-redacted", is_page or ending == "ipynb", captions)


# Found by the bytes just read, so it cannot give what a file no longer says.
_kept_content = lru_cache(maxsize=200)(_content)


def document_digest(root: Path, path: str) -> str:
    """Tells whether a PDF or Word file has changed, without parsing it."""
    return _digest(_read_bytes(root / path, limits.DOCUMENT_BYTES))


def _read_document(root: Path, path: str) -> Content:
    from icecli.workspace.documents.extract import extract

    data = _read_bytes(root / path, limits.DOCUMENT_BYTES)
    text, captions = extract(roles.extension(path), data) if data else ("", [])
    if not text.strip():
        raise Skipped("empty")
    return Content(_cut_long_lines(redact(text).split("\n"), prose=True), _digest(data), True, captions)


def _digest(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()[:16]


def _read_bytes(path: Path, limit: int) -> bytes:
    # What was a plain file when it was listed may be a link or a FIFO by now.
    flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
    try:
        with open(os.open(path, flags), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise Skipped("special file")
            if status.st_size > limit:
                raise Skipped("too large")
            return file.read()
    except OSError as error:
        raise Skipped("unreadable") from error


def _cut_long_lines(lines: list[str], prose: bool) -> list[str]:
    longest = _LONGEST_PROSE_LINE if prose else _LONGEST_CODE_LINE
    if max(map(len, lines)) <= longest:
        return lines
    kept = [line if len(line) <= longest else line[:longest] + "…" for line in lines]
    total = sum(map(len, lines))
    if total > 10_000 and sum(len(line) for line in lines if len(line) <= longest) < total // 50:
        raise Skipped("minified")
    return kept


def _is_page(text: str) -> bool:
    """A template is code, and its tags matter. Of a finished page, only the words do."""
    return bool(re.search(r"(?i)<(html|body)\b", text)) and not re.search(r"\{%|\{\{|<%|<\?php", text)


def _page_text(text: str) -> str:
    def blank(match: re.Match[str]) -> str:
        return "\n" * match[0].count("\n") or " "

    def tag(match: re.Match[str]) -> str:
        return blank(match) + ("#" * int(match[1]) + " " if match[1] else "")

    bare = _TAG.sub(tag, _HIDDEN_HTML.sub(blank, text))
    return "\n".join(" ".join(html.unescape(line).split()) for line in bare.split("\n"))


def _notebook_lines(text: str) -> list[str]:
    """The cells' sources, each on the line where the JSON has it. Outputs are left out."""
    lines = [""] * (text.count("\n") + 1)
    decoder, line, counted = json.JSONDecoder(strict=False), 0, 0
    try:
        for source in _CELL_SOURCE.finditer(text):
            at, is_list = source.end(), text.startswith("[", source.end())
            while (gap := _BETWEEN_STRINGS.match(text, at)) and text.startswith('"', gap.end()):
                piece, at = decoder.raw_decode(text, gap.end())
                line, counted = line + text.count("\n", counted, gap.end()), gap.end()
                lines[line] += ("\n" if lines[line] else "") + repair(piece).rstrip("\r\n")
                if not is_list:
                    break
    except ValueError as error:
        raise Skipped("broken notebook") from error
    return lines
