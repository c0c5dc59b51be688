"""Bytes to text, whatever editor saved them, and text that is safe to print."""

import codecs
import dataclasses
import json
import re
from typing import Any

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")
_HIGH_BYTE_RUN = re.compile(rb"[\x80-\xff]{3,}")


def sniff(head: bytes) -> tuple[bytes, str]:
    """The byte order mark that `head` starts with, and the Unicode codec that it is in."""
    for bom, codec in _BOMS:
        if head.startswith(bom):
            return bom, codec
    even, odd = head[0:512:2], head[1:512:2]
    if len(odd) >= 4 and odd.count(0) > 0.7 * len(odd) and 0 not in even:
        return b"", "utf-16-le"
    if len(odd) >= 4 and even.count(0) > 0.7 * len(even) and 0 not in odd:
        return b"", "utf-16-be"
    return b"", "utf-8"


def decode(data: bytes) -> str | None:
    """The text of a file with LF line ends, or None if it is binary."""
    bom, codec = sniff(data[:512])
    data = data[len(bom) :]
    if codec == "utf-8" and b"\0" in data[:8192]:
        return None
    try:
        text = data.decode(codec)
    except UnicodeDecodeError:
        text = _decode_legacy(data) if codec == "utf-8" else data.decode(codec, "replace")
    if "\r" in text:
        text = text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")
    head = text[:2048]
    return None if len(_CONTROL.findall(head)) > 8 + len(head) // 10 else text


def _decode_legacy(data: bytes) -> str:
    # Detectors guess badly on Western text, whose few accents stand alone among ASCII letters.
    if len(_HIGH_BYTE_RUN.findall(data[:65536])) >= 2:
        from charset_normalizer import from_bytes

        if best := from_bytes(data).best():
            return str(best)
    return repair(data.decode("utf-8", "surrogateescape"))


def repair(text: str) -> str:
    """Valid Unicode: bytes that were not UTF-8 are read as Windows-1252."""
    return text if text.isascii() else _SURROGATE.sub(_from_surrogate, text)


def _from_surrogate(match: re.Match[str]) -> str:
    byte = ord(match[0]) - 0xDC00
    return bytes([byte]).decode("cp1252", "replace") if 0x80 <= byte <= 0xFF else "\ufffd"


def printable(text: str) -> str:
    """Spell out control characters, so that text cannot drive a terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], repair(text).replace("\r\n", "\n"))


def one_line(text: str, width: int = 0) -> str:
    line = " ".join(text.split())
    return line[: width - 1] + "…" if 0 < width < len(line) else line


def to_json(value: object, *, compact: bool = False) -> str:
    """JSON that is readable in any script, and as safe to print as `printable` text."""
    layout: dict[str, Any] = {"separators": (",", ":")} if compact else {"indent": 2}
    text = json.dumps(value, ensure_ascii=False, **layout)
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", repair(text))


def plain(value: Any) -> Any:
    """Dataclasses as dictionaries of their public fields."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if not field.name.startswith("_")]
        return {name: plain(getattr(value, name)) for name in names}
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value
