"""What was read of a file."""

import json
import re
from bisect import bisect_left
from dataclasses import dataclass, field

Caption = tuple[int, int]  # Lines from 0; the end is exclusive.


class Skipped(Exception):
    """The file is not indexed; the argument is the reason."""


@dataclass(frozen=True)
class Content:
    lines: list[str]
    digest: str
    is_extract: bool = False  # Markup was taken out, so many lines are blank.
    # What the lines below cannot be read without: a table's header, a page's number, a Word file's heading.
    captions: list[Caption] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps([self.lines, self.digest, self.is_extract, self.captions], ensure_ascii=False)

    def text(self, start_line: int, end_line: int) -> str:
        """The lines, under their caption if they do not open with it."""
        text = "\n".join([*self.caption(start_line), *self.lines[start_line - 1 : end_line]])
        return re.sub(r"\n{3,}", "\n\n", text) if self.is_extract else text

    def caption(self, line: int) -> list[str]:
        above = bisect_left(self.captions, line, key=lambda caption: caption[0])
        if not above:
            return []
        start, end = self.captions[above - 1]
        return self.lines[start : min(end, line - 1)]

    def place(self, line: int) -> str:
        """The page of a PDF, or the heading of a Word file, that a line stands under."""
        return "".join(self.caption(line + 1)).strip("[]# ")[:100] if self.is_extract else ""

    def next_line(self, after: int) -> int:
        """The first line past `after` that is not blank. 0 if there is none, or if it would come under a caption."""
        if self.captions:
            return 0
        return next((at + 1 for at in range(after, len(self.lines)) if self.lines[at].strip()), 0)
