"""Bytes to text, whatever editor saved them, and text that is safe to print."""

import codecs
import dataclasses
import json
import re
from typing import Any, TypeVar, cast

T = TypeVar("T")

ESCAPE_CODE = r"\x1b(?:\[[0-9;:?]*[A-Za-z]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)"
_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")
_MARKED_CODECS = {
    "utf-8-sig": {codecs.BOM_UTF8: "utf-8"},
    "utf-16": {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"},
    "utf-32": {codecs.BOM_UTF32_LE: "utf-32-le", codecs.BOM_UTF32_BE: "utf-32-be"},
}
_UNICODE = (*_MARKED_CODECS, *(codec for marks in _MARKED_CODECS.values() for codec in marks.values()))
_UTF16_TEXT = rb"(?:[ -~]\0){2}|\n\0"
_SINGLE_BYTE_LINE = rb"(?:\A|\n\0?)(?:\xef\xbb\xbf)?(?:[-*#]{1,6} [^\0]{3}|[A-Z][a-z]{1,20} [a-z]{2})"


def detect(data: bytes, *, only_unicode: bool = False) -> str | None:
    """Return the name of the codec that `data` is in, or None if it is binary.

    `only_unicode` is for formats that programs write, where one broken byte must not turn the rest into a code page.
    """
    import chardet

    # With DOS, Mac and mainframe code pages as candidates too, short Western texts are misread.
    codec = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data) + 1,
        compat_names=False,
        include_encodings=_UNICODE if only_unicode else None,
        no_match_encoding="utf-8",
    )["encoding"]
    return "utf-8" if codec == "ascii" else codec  # So that any text can be added to it.


def has_two_encodings(data: bytes) -> bool:
    """Return whether lines were appended in another encoding than the file's, as Windows PowerShell does."""
    if b"\0" in data:
        return bool(re.search(_UTF16_TEXT, data) and re.search(_SINGLE_BYTE_LINE, data))
    lines = (line for line in data.splitlines() if not line.isascii())
    return len({line.decode("utf-8", "ignore").encode() == line for line in lines}) > 1


def decode(data: bytes, codec: str | None = None) -> str | None:
    """Return the text with LF line ends, or None if it is binary. The codec is detected unless it is given."""
    codec = codec or detect(data)
    if codec is None:
        return None
    text = data.decode(codec, "replace")
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def split_bom(data: bytes, codec: str) -> tuple[bytes, str]:
    """Return the byte order mark and the codec of the rest. Python's "utf-16" would not keep the byte order."""
    marks = _MARKED_CODECS.get(codec, {})
    return next(((bom, rest) for bom, rest in marks.items() if data.startswith(bom)), (b"", codec))


def repair(text: str) -> str:
    """Return valid Unicode, reading bytes that were not UTF-8 as Windows-1252. Call it where text enters ice."""
    return text if text.isascii() else _SURROGATE.sub(_from_surrogate, text)


def repair_all(value: T) -> T:
    """Repair a string, or every string in a list, tuple or dataclass. Other values pass unchanged."""
    result: Any = value
    if isinstance(value, str):
        result = repair(value)
    elif type(value) in (list, tuple):
        result = type(result)(map(repair_all, result))
    elif dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
        changed = {name: new for name, old in fields.items() if (new := repair_all(old)) != old}
        result = dataclasses.replace(result, **changed) if changed else value
    return cast(T, result)


def _from_surrogate(match: re.Match[str]) -> str:
    byte = ord(match[0]) - 0xDC00
    return bytes([byte]).decode("cp1252", "replace") if 0x80 <= byte <= 0xFF else "\ufffd"


def printable(text: str) -> str:
    """Spell out control characters, so that text cannot drive a terminal."""
    if text.replace("\n", " ").isprintable():  # Most text, and far quicker to tell.
        return text
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], repair(text).replace("\r\n", "\n"))


def without_escapes(text: str) -> str:
    """Remove terminal escape codes: colours, cursor moves, titles and links."""
    return re.sub(ESCAPE_CODE, "", text) if "\x1b" in text else text


def one_line(text: str, width: int = 0) -> str:
    line = " ".join(text.split())
    return line[: width - 1] + "…" if 0 < width < len(line) else line


def to_json(value: object, *, compact: bool = False) -> str:
    """Return JSON that keeps non-ASCII text readable and escapes control characters."""
    layout: dict[str, Any] = {"separators": (",", ":")} if compact else {"indent": 2}
    text = json.dumps(value, ensure_ascii=False, **layout)
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", repair(text))


def plain(value: Any) -> Any:
    """Convert dataclasses to dictionaries of their public fields, which are those that `repr` shows."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.repr]
        return {name: plain(getattr(value, name)) for name in names}
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value
