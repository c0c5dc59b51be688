"""The marker around a context, by which an import knows our own output."""

import html
import json
import re

TAG = "ice-context"
OPEN, CLOSE = f"<{TAG}>", f"</{TAG}>"

_INSIDE = rf"(?:(?!{OPEN}).)*?"  # A search for the end stops at the next start, or many starts would each read it all.
_XML = rf"(?s)<prompt>{OPEN}{_INSIDE}{CLOSE}\s*(?:<request>({_INSIDE})</request>)?</prompt>"
_JSON_OPEN = rf'\{{\s*"format":\s*"{TAG}"'
_JSON = rf'(?s){_JSON_OPEN}(?:(?!{_JSON_OPEN}).)*?"request":\s*("(?:[^"\\]|\\.)*")\s*\}}'
_MARKDOWN = rf"(?s){OPEN}(?:{_INSIDE}{CLOSE}|\s*## (?:.*?{CLOSE}|.*))"  # An agent may have cut off the end.
_LOOKALIKE = re.compile(rf"(?i)<(?=\s*+/?\s*{TAG})")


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
