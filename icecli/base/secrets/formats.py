"""Finds secrets that a format marks without naming them: cookies, signed URLs, .pgpass and Kubernetes Secrets."""

import re
from collections.abc import Iterator
from itertools import chain

from icecli.base.secrets.values import PLACEHOLDER, Span, is_random

_COOKIES = (r"""cookies?(?:\\?["'\]]{0,2} ?[:=]| )[^\n]{1,4096}""", r"""-b(?<= -b) ["']?[\w.-]{1,80}=[^\n"']{1,4096}""")
_COOKIE_VALUE = r"""=["']?([\w%.:~+/|-]{16,}=*)"""
_PARAMETERS = (
    r"sig(?:nature|(?<=[?&;]sig))",
    r"sess(?:id|ionid|ion(?<=[_\"']session))",
    r"\.sid",
    r"hmac",
    r"code(?<=[?&]code)(?==[\w%-]{32})",
)
_PARAMETER_VALUE = r"=([\w%.~+/-]{16,}=*)"
_PGPASS_PORT = r":(?:[56]\d{3,4}|[12][56]432|\*):[a-z_*]"
_PGPASS = r"""(?m)(?<![^\s"'])[\w.*-]{1,253}:(?:\d{4,5}|\*):[A-Za-z_*][\w-]*:[A-Za-z_*][\w.@-]*:([^\s"']{4,200})"""
_SECRET_KIND = r"""kind"?: *["']?Secret\b"""
_DATA = r"""(?m)^( *)"?(?:data|stringData)"?: *\{?\r?\n"""
_ENTRY = r"""( *)(?:"?[\w.-]+"?: +)?["']?([^\s"']*)[^\n]*\n?"""


def spans(text: str, lowered: str) -> Iterator[Span]:
    """Yield each secret's span. `lowered` is `text` in lower case, at the same offsets."""
    values = [re.finditer(name + _PARAMETER_VALUE, lowered) for name in _PARAMETERS]
    lines = (line for pattern in _COOKIES for line in re.finditer(pattern, lowered))
    cookies = (re.compile(_COOKIE_VALUE).finditer(text, *line.span()) for line in lines)
    for match in chain(*values, chain.from_iterable(cookies)):
        if is_random(text[match.start(1) : match.end(1)], 16):
            yield match.span(1)
    if re.search(_PGPASS_PORT, lowered):
        yield from (match.span(1) for match in re.finditer(_PGPASS, text) if not PLACEHOLDER.search(match[1]))
    if re.search(_SECRET_KIND, text):
        yield from _in_kubernetes_secrets(text)


def _in_kubernetes_secrets(text: str) -> Iterator[Span]:
    """Yield every value under a Secret's `data`, whatever its key. `kind` may come before or after it."""
    position = 0
    for document in text.split("\n---"):
        end, is_secret = position + len(document), re.search(_SECRET_KIND, document)
        while is_secret and (data := re.compile(_DATA).search(text, position, end)):
            position = data.end()
            while (entry := re.compile(_ENTRY).match(text, position, end)) and len(entry[1]) > len(data[1]):
                position = entry.end()
                if len(entry[2]) >= 8 and not entry[2].endswith(":") and not PLACEHOLDER.search(entry[2]):
                    yield entry.span(2)
        position = end + len("\n---")
