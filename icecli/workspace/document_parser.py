"""The child process that turns a PDF or Word file into lines: bytes in, JSON out. Only it loads the libraries."""

import io
import json
import sys
import zipfile
from html.parser import HTMLParser

from icecli.base import limits

_OFFICE_CONTAINER = b"\xd0\xcf\x11\xe0"  # Word wraps a file in this to encrypt it.
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")

Parsed = tuple[list[str], list[int]]  # The lines, and which of them name a page or a section.


class _Refused(Exception):
    """The argument is the reason."""


def _pdf(data: bytes) -> Parsed:
    import pypdfium2

    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        is_locked = error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)
        raise _Refused("encrypted" if is_locked else "broken document") from error
    lines: list[str] = []
    captions, has_pictures = [], False
    for number, page in enumerate(document, 1):
        # PDFium joins a word that was broken at a line's end, and marks the place.
        text = page.get_textpage().get_text_range().replace("\ufffe", "").replace("\x02", "")
        if text.strip():
            captions.append(len(lines))
            lines += [f"[page {number}]", *text.strip().splitlines()]
        elif not has_pictures:
            has_pictures = any(page.get_objects())
        page.close()
    if has_pictures and not lines:
        raise _Refused("scanned")
    return lines, captions


def _word(data: bytes) -> Parsed:
    import mammoth

    if data.startswith(_OFFICE_CONTAINER):
        raise _Refused("encrypted" if "EncryptedPackage".encode("utf-16-le") in data else "old Word format")
    parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
    if sum(part.file_size for part in parts if part.filename.endswith((".xml", ".rels"))) > limits.DOCUMENT_BYTES:
        raise _Refused("too large")
    page = mammoth.convert_to_html(
        io.BytesIO(data),
        style_map="p[style-name='Title'] => h1:fresh",
        include_embedded_style_map=False,
        convert_image=mammoth.images.img_element(lambda _: {}),
    )
    text = _WordText()
    text.feed(page.value)
    text.close()
    if "<img" in page.value and not text.lines:
        raise _Refused("scanned")
    return text.lines, text.captions


class _WordText(HTMLParser):
    """Mammoth's HTML as markdown: a line for each paragraph, list item and row of a table."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.captions: list[int] = []
        self._prefix = self._text = ""
        self._lists: list[int | None] = []  # For each open list, its last number; None if it has bullets.
        self._rows = 0

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag == "tr":
            self._rows += 1
        if tag in ("td", "th"):
            self._text += " | "
        elif self._rows or tag == "br":
            self._text += " " if tag in ("p", "li", "br") else ""
        elif tag in _HEADINGS:
            self._prefix = "#" * int(tag[1]) + " "
        elif tag in ("ol", "ul"):
            self._end_line()
            self._lists.append(0 if tag == "ol" else None)
        elif tag == "li" and (last := self._lists[-1]) is not None:
            self._lists[-1] = last + 1
            self._prefix = "   " * (len(self._lists) - 1) + f"{last + 1}. "
        elif tag == "li":
            self._prefix = "   " * (len(self._lists) - 1) + "- "

    def handle_endtag(self, tag: str) -> None:
        if tag == "tr":
            self._rows -= 1
            self._text += " |"
        if self._rows:
            return
        if tag in ("p", "li", "tr", *_HEADINGS):
            self._end_line()
        elif tag in ("ol", "ul"):
            self._lists.pop()
        if tag in ("p", "table", "ol", "ul") and not self._lists and self.lines and self.lines[-1]:
            self.lines.append("")

    def handle_data(self, data: str) -> None:
        self._text += data

    def _end_line(self) -> None:
        if text := " ".join(self._text.split()):
            if self._prefix.startswith("#"):
                self.captions.append(len(self.lines))
            self.lines.append(self._prefix + text)
        self._prefix = self._text = ""


def _answer(ending: str, data: bytes) -> Parsed | str:
    """Parse a document, or return why it cannot be read. Any other failure ends the process."""
    try:
        lines, captions = _pdf(data) if ending == "pdf" else _word(data)
    except _Refused as refusal:
        return str(refusal)
    except MemoryError:
        return "too large"
    return "too large" if sum(map(len, lines)) > limits.DOCUMENT_CHARS else (lines, captions)


if __name__ == "__main__":
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for kind, most in (
            (resource.RLIMIT_DATA, limits.PARSER_BYTES),
            (resource.RLIMIT_CPU, 2 * limits.PARSER_SECONDS),  # In case the parent is killed first.
        ):
            if (hard := resource.getrlimit(kind)[1]) == resource.RLIM_INFINITY or hard > most:
                resource.setrlimit(kind, (most, most))
    json.dump(_answer(sys.argv[1], sys.stdin.buffer.read()), sys.stdout)
