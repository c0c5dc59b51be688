"""The marker around a context, by which an import knows our own output."""

import html
import json
import re

TAG = "ice-context"
OPEN, CLOSE = f"<{TAG}>", f"</{TAG}>"

_XML = rf"(?s)<prompt>{OPEN}.*?{CLOSE}\s*(?:<request>(.*?)</request>)?</prompt>"
_JSON = rf'(?s)\{{\s*"format":\s*"{TAG}".*?"request":\s*("(?:[^"\\]|\\.)*")\s*\}}'
_MARKDOWN = rf"(?s){OPEN}(?:.*?{CLOSE}|\s*## .*)"  # An agent may have cut off the end.
_LOOKALIKE = re.compile(rf"(?i)<(?=\s*/?\s*{TAG})")


def defuse(text: str) -> str:
    """Quoted text can neither close the marker nor open another."""
    return _LOOKALIKE.sub("&lt;", text)


def strip_contexts(text: str) -> str:
    """`text` less any output of `ice context` in it; the request that followed stays."""
    if TAG not in text:
        return text
    text = re.sub(_XML, lambda match: html.unescape(match[1] or ""), text)
    text = re.sub(_JSON, lambda match: _unquote(match[1]), text)
    return re.sub(_MARKDOWN, "", text)


def _unquote(string: str) -> str:
    try:
        return str(json.loads(string))
    except ValueError:
        return string
