"""Finds secrets by their shape: vendors' token prefixes, cookies, signed URLs and the like."""

import re
import string
from collections.abc import Iterator
from itertools import chain

from icecli.base import stored_hashes
from icecli.base.secrets.values import PLACEHOLDER, Span, is_random

_SHORTEST, _LONGEST = 20, 4096  # A longer word is an encoded file.
_PREFIX_REACH = 16  # A prefix that ends in a dot or a colon lies before the long word.
_IN_WORD = bytes(ord("w" if chr(code) in string.ascii_letters + string.digits + "_-+/" else " ") for code in range(256))
# Identifiers seldom have a letter after a digit, or a capital two places after another.
_MIXED = re.compile(rb"[0-9A-Z](?:(?<=[0-9])[A-Za-z]|(?<=[a-z][A-Z])[A-Z]|[a-z][A-Z])")
# These add to the prefixes in format_1.py, which must not change.
_PREFIXES = {
    "models": r"gsk_|xai-|pplx-|r8_|nvapi-|csk-|fw_|tvly-|pcsk_|lsv2_(?:pt|sk)_|api_org_|tgp_v1_|ABSK|sk-[a-z]{2,8}-",
    "clouds": r"do[opr]_v1_|dapi|GOCSPX-|ya29\.|1//0|HRKU-|fo1_|fm[12][ar]?_|nfp_|rnd_|vc[pikar]_|LTAI|AKCp|cmVmdGtu",
    "databases": r"sbp_|pscale_(?:tkn|pw|oauth)_|napi_|AVNS_|pnu_",
    "secret stores": r"hv[sbr]\.|dp\.(?:pt|st|sa|ct)\.|ops_(?=eyJ)|AGE-SECRET-KEY-|tskey-|pul-|\w{14}\.atlasv1\.",
    "code hosts": r"gl(?:ptt|rt|dt|oas|cbt|ft|imt|agent|soat)-|GR1348941|AT[AC]TT|ATBB|sgp_|sq[upa]_|CCIPAT_|bkua_",
    "registries": r"rubygems_|CLOJARS_|oy2(?=[a-z0-9]{43}\b)|cio(?=[A-Za-z0-9]{32}\b)",
    "monitoring": r"glsa_|glc_|eyJrIjoi|sntry[su]_|NR(?:AK|II|JS)-|dt0c01\.|phx_",
    "payments": r"whsec_|shp(?:at|ca|pa|ss)_|sq0(?:atp|csp)-|EAA[ACGM]|FLWSECK|EZ[AT]K|shippo_(?:live|test)_",
    "messages": r"SG\.|xapp-|xkeysib-|\d{8,10}:A(?=[\w-]{34}(?![\w-]))|[MNO][\w-]{22,25}\.[\w-]{6}\.(?=[\w-]{27})",
    "work tools": r"PMAK-|ntn_|figd_|tfp_|CFPAT-|rdme_|pat-(?:na|eu)1-|pat\w{14}\.|sl\.|fio-u-|p8e-",
    "Twilio and Azure": r"SK(?=[0-9a-f]{32}\b)|[\w~.]{3}\dQ~",
    # Many vendors say in the prefix that it is a secret, as in `dckr_pat_` and `lin_api_`.
    "any": r"(?:[a-z]{2,12}[_-])?(?:sk|pat|api|key|token|secret)[_-](?:(?:live|test|prod)[_-])?(?=[A-Za-z0-9]{20})"
    r"|dckr_[op]at_|sb_secret_",
}
_PREFIX = rf"(?:(?<![\w+-])|(?<=\\[nrt])|(?<=/bot))(?:{'|'.join(_PREFIXES.values())})"
_BODY = r"[\w+/~-]{16,4096}(?:\.[\w-]{16,4096}){0,3}={0,2}"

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


def vendor_tokens(text: str, plain: bytes) -> Iterator[Span]:
    """Yield each token's span. `plain` is `text` with one byte for each character."""
    words = list(_long_words(plain))
    hinting = text if "PRIVATE KEY" in text else " ".join(text[max(0, start - 12) : end] for start, end in words)
    yield from stored_hashes.token_spans(text, hinting)
    for start, end in words:
        if end - start > _LONGEST or len(_MIXED.findall(plain, start, end)) < 2:
            continue
        for prefix in re.compile(_PREFIX).finditer(text, max(0, start - _PREFIX_REACH), end + 40):
            # After a slash, a short prefix is more likely a chance run in base64.
            is_in_base64 = prefix.start() > start and prefix[0].isalnum() and text[prefix.start() - 1] == "/"
            body = re.compile(_BODY).match(text, prefix.end())
            if body and not is_in_base64 and is_random(body[0], _SHORTEST):
                yield prefix.start(), body.end()


def _long_words(plain: bytes) -> Iterator[Span]:
    mask, end = plain.translate(_IN_WORD) + b" ", 0
    while (start := mask.find(b"w" * _SHORTEST, end)) >= 0:
        end = mask.find(b" ", start)
        yield start, end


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
