"""Finds a random-looking value near a credential's name, whatever the syntax between them.

The less random a value looks, the more plainly the text must give it to the name. Each name is found by a literal
search, and only a bounded stretch around it is read, so time is linear.
"""

import re
from collections.abc import Iterator

from icecli.base.secrets.values import CODE, METHOD, PATH, PLACEHOLDER, Span, is_random, is_unlike_a_word

_REACH = 120  # Characters between a name and its value.
_MOST_WORDS = 9
_NAMES = (
    r"pass(?:words?|wd|phrase|code)?",
    r"pw(?<![a-z]pw)d?",
    r"secrets?",
    r"tokens?",
    r"keys?",
    r"cred(?:entials?|s)",
    r"auth(?:orization)?",
    r"login",
)
_CASED_LIKE_A_WORD = re.compile(r"(?:[A-Z]?[a-z]+(?![a-z])|[A-Z]+(?![A-Za-z]))")
# A password has a change between letters, capitals and digits, and a key has two close together.
_CHANGE = r"[0-9A-Z](?:(?<=[A-Za-z!@#$%_-][0-9])|(?<=[0-9])[A-Za-z]|(?<=[a-z][A-Z])[A-Z]|[a-z](?=[A-Z]))"
_HINT, _KEY_HINT = re.compile(_CHANGE), re.compile(rf"{_CHANGE}[\w+/!@#$%^&*-]{{0,16}}?{_CHANGE}")
_REST_OF_NAME = re.compile(r"[\w+/-]{0,60}")
_CANDIDATE = re.compile(r"""(?:(?<!\\)|(?![nrt]))(?!\*)[^\s"'`,;|<>()\[\]{}\\=:“”‘’]{7,}""")
_WHOLE_VALUE = re.compile(r"""[^\s"'`,;|<\\“”‘’]{1,4096}""")
_AFTER_VALUE = re.compile(r"&\w+=.*|[.:)\]}*?]+$")
_FILE_OR_ADDRESS = re.compile(r"^//|^[a-z._-]{3,}/|\.[a-z]{1,5}(?::\d+)*$|^\d+\.\d+|^v\d+\.")
_DATE = re.compile(r"^\d{4}-\d\d-\d\d")
_IDENTIFIER = re.compile(
    r"^0x|^[\w.]+[(\[]|^[\w.-]+=[^=]|(?:_[a-z]{3,}){2}|[a-z\d](?:Private|Public|Secret|Token)|_sha\d"
)
_LIKE_AN_ID = re.compile(r"[0-9a-fA-F-]+|[a-z]{2,8}[_-][A-Za-z0-9]+|[0-9A-Z]{26}")

_OPEN_KEY = re.compile(
    r"(?i)(?:pub(?:lic|lishable)?|cache|idempotency|gpg|pgp|sort|partition|primary|foreign|object|s3|site|host|ssh"
    r"|row|map|dedup\w*|page|next|continuation|cursor|sync)[ _-]?$"
)
_USER = re.compile(r"(?i)\buser(?:name)?\b")
_SECRET_KEY = re.compile(r"(?i)(?:api|access|secret|private|encryption|signing|master|auth|license|app)[ _-]?$")
# A word between the name and the value which says that the value is something else.
_SOMETHING_ELSE = re.compile(
    r"(?i)(?<![a-z])(?:u?u?ids?|guid|commits?|sha\d*|md5|hash\w*|digest|checksum|fingerprint|etag|integrity|version"
    r"|revision|branch|request|trace|session|policy|field|encoding|algorithm|h1|nonce|salt|public|pub|file|path|name|ref|arn|user(?:name)?|ssh-\w+)"
    r"(?![a-z])|<!--|://"
)
_SIGNS = r"""[\s"'`*\\(\[“‘]*"""
_GIVES = re.compile(rf"(?:^|[:=|>,{{\t→—–]| -|\b(?:is|was|are|to|be|now|or|use|with|value|default)\b){_SIGNS}$")
_SAYS = re.compile(rf"[\w '’.@/()-]*(?::|\b(?:is|was|to|be|now)\b:?){_SIGNS}")
_BARE_PAIR = re.compile(
    rf"""["'`*\]) ]*(?:[,|\t]|  |\(["']|</\w+><\w+>|or|\|\||\?\?|:-|\n\s*value:|,\s*default=){_SIGNS}"""
)
# A value on a later line has only punctuation, a code fence or a label such as `value:` before it.
_NEXT_LINE = re.compile(
    r"""(?i)(?:[^\n]*(?:[:=(,|>\\{]|\bis|>-|\|-)[ \t\r]*|[^\w\n]*)\n(?:\s*```\w*\s*\n)?[\s"'`>]*"""
    r"""(?:<?(?:value|default|string|td|dd)["']?\s*[:=>][\s"']*)?"""
    r"""|(?:[^\n]*\n){2,3}\s*"?(?:value|default)"? *[:=][ "']*"""
)
_HEADER = re.compile(r"""[A-Za-z_ "*`|,;\t\r-]+""")
_GIVEN_BEFORE = re.compile(
    r"""["'`]?(?: (?:is|as|for) (?:the|your|my|our|a|its) (?:[\w-]+ ){0,3}| *(?:\(|#|//|<-) *(?:\w+ ){0,3}"""
    r"""| *\| *(?:\S+ ){1,8}-{0,2}(?:with-)?)"""
)


def spans(text: str, lowered: str) -> Iterator[Span]:
    """Yield each value's span. `lowered` is `text` in lower case, at the same offsets."""
    for pattern in _NAMES:
        hint = _HINT if pattern.startswith("p") else _KEY_HINT
        for name in re.finditer(pattern, lowered):
            start, end = name.span()
            word = _CASED_LIKE_A_WORD.match(text, start)
            if word and word.end() == end and hint.search(text, max(0, start - _REACH), end + 2 * _REACH):
                yield from _near(text, start, end)


def _near(text: str, start: int, end: int) -> Iterator[Span]:
    before = text[max(0, start - _REACH) : start].rpartition("\n")[2]
    name = text[start:end].lower()
    head, tail = _matched(_REST_OF_NAME.match(before[::-1]))[::-1], _matched(_REST_OF_NAME.match(text, end))
    if is_random(head + name + tail, 20) or (name.startswith(("key", "token")) and _OPEN_KEY.search(before[-16:])):
        return
    if name == "pass" and not before.endswith(("_", ".", "-")) and not _USER.search(text, max(0, start - 60), start):
        return  # By itself it is an everyday word, unless a user's name comes just before it.
    is_password = name.startswith("p") and not (name == "pwd" and not head) and not tail[:1].isalpha()
    # These words have everyday meanings too, so their values must be longer or more plainly given.
    is_vague = name.startswith(("login", "auth")) or (name.startswith("key") and not _SECRET_KEY.search(before[-16:]))
    if not _SOMETHING_ELSE.search(re.sub(r"(?=[A-Z][a-z])", " ", tail)):
        yield from _after(text, end + len(tail), is_password, is_vague)
        yield from _in_column(text, start - len(before), start, is_password, is_vague)
        for candidate in _CANDIDATE.finditer(text, start - len(before), start - len(head)):
            gap = text[candidate.end() : start - len(head)]
            is_piped = "|" in gap and re.search(r"(?:echo|printf) [^|]*$", text[start - len(before) : candidate.end()])
            is_given = _GIVEN_BEFORE.fullmatch(gap) and (is_piped or not ("|" in gap or is_vague))
            is_id = _LIKE_AN_ID.fullmatch(candidate[0]) and not (is_piped or " as " in gap)
            if is_given and not is_id and _is_secret(candidate[0], 10, may_be_made_up=bool(is_piped)):
                yield candidate.span()


def _after(text: str, name_end: int, is_password: bool, is_vague: bool) -> Iterator[Span]:
    """Yield the first value after a name that looks random enough for the way that it is given."""
    for candidate in _CANDIDATE.finditer(text, name_end, name_end + _REACH + 20):
        start = candidate.start()
        if not _HINT.search(text, start, candidate.end()):
            continue
        gap = text[name_end:start].replace("\\n", "\n")
        if _SOMETHING_ELSE.search(gap) or len(re.findall(r"\w+", gap)) > _MOST_WORDS or "[redacted]" in gap:
            return
        if "\n" in gap and not _NEXT_LINE.fullmatch(gap):
            return
        start += gap.endswith(":") and text[start] == "-"  # The shell's ${NAME:-default}.
        value = _AFTER_VALUE.sub("", _matched(_WHOLE_VALUE.match(text, start)))
        is_given = bool(_GIVES.search(gap)) and not re.search(r"[.;?!] ", gap)
        is_said = is_given and bool(_SAYS.fullmatch(gap))
        if _LIKE_AN_ID.fullmatch(value) and not (is_said and " is" in gap if is_vague else is_given):
            continue
        is_paired = bool(_BARE_PAIR.fullmatch(gap)) and not gap.endswith(", ")  # Not a list of variables.
        shortest = (8 if is_password else 12) if is_given and not is_vague else 16
        if _is_secret(value, shortest, may_be_made_up=is_password and (is_said or is_paired)):
            yield start, start + len(value)
            return


def _in_column(text: str, line_start: int, name_start: int, is_password: bool, is_vague: bool) -> Iterator[Span]:
    """Yield the cells below a name that heads a column of a markdown, CSV or tab-separated table."""
    line_end = text.find("\n", name_start, name_start + _REACH)
    header = text[line_start:line_end] if line_end > 0 and not is_vague else ""
    separator = next((each for each in "|\t,;" if each in header), None)
    if separator is None or not _HEADER.fullmatch(header):
        return
    column, misses = text.count(separator, line_start, name_start), 0
    while misses < 3 and (row := re.compile(r"\n([^\n]{1,1000})").match(text, line_end)):
        cells, line_end = row[1].split(separator), row.end()
        is_next_table = _HEADER.fullmatch(row[1]) and re.search("|".join(_NAMES), row[1].lower())
        if is_next_table or len(cells) != header.count(separator) + 1:
            return
        value = cells[column].strip(' "`\r')
        misses += 1
        if _is_secret(value, 12, may_be_made_up=is_password):
            start = row.start(1) + sum(len(cell) + 1 for cell in cells[:column]) + cells[column].index(value)
            yield start, start + len(value)
            misses = 0


def _is_secret(value: str, shortest: int, *, may_be_made_up: bool) -> bool:
    if not value.isascii() or any(each.search(value) for each in (PATH, _FILE_OR_ADDRESS, _DATE, METHOD, _IDENTIFIER)):
        return False
    if is_random(value, shortest):
        return True
    is_mixed = may_be_made_up and re.fullmatch(r"\S{7,64}", value) and is_unlike_a_word(value)
    is_wording = re.search(r"(?i)-[a-z]{3,}$|pass|pwd|secret|token|key|^[a-z]+-\d+$|^\d+-?[a-z]+$|=", value)
    return bool(is_mixed) and not (is_wording or CODE.search(value) or PLACEHOLDER.search(value))


def _matched(match: re.Match[str] | None) -> str:
    return match[0] if match else ""
