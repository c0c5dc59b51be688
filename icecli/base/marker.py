"""The marker around a context, by which an import knows our own output."""

import re

TAG = "ice-context"
OPEN, CLOSE = f"<{TAG}>", f"</{TAG}>"

_LOOKALIKE = re.compile(rf"(?i)<(?=\s*/?\s*{TAG})")


def defuse(text: str) -> str:
    """Quoted text can neither close the marker nor open another."""
    return _LOOKALIKE.sub("&lt;", text)
