"""Secrets with no shape of their own, known by their place: in a command line, a connection string or an assignment.

A pattern is compiled only for a text that has its keyword, and every repeat in it is bounded, so time is linear.
"""

import re
from collections.abc import Iterator
from itertools import islice

from icecli.base.secrets.values import CODE, METHOD, PATH, PLACEHOLDER, Span, is_key, is_unlike_a_word

# An atomic group, since a possessive repeat of a group misbehaves before Python 3.11.5.
_VALUE = (
    r"""(?:\\?(?P<quote>["'`])(?P<quoted>(?>(?:(?!\\?(?P=quote))[^\n]){3,300}))\\?(?P=quote)"""
    r"""|\\?["'`]?(?P<bare>[^\s"'`\\,;]{3,300}+))"""
)
_ARGUMENTS = r"(?:[^\n|;&]|(?<=\\)\n){0,200}?[ \t]"
# What comes before a value that can be nothing but a password,
_BEFORE_PASSWORD = {
    "mysql": rf"mysql{_ARGUMENTS}-p",
    "mariadb": rf"mariadb{_ARGUMENTS}-p",
    "curl": rf"""curl{_ARGUMENTS}(?:-[a-zA-Z]{{0,4}}u ?|--(?:proxy-)?user[ =])["']?[^\s:"']{{1,80}}:""",
    " pass:": r" -pass(?:in|out|word)? pass:",
}
# and before one that may as well be the next word of a sentence.
_BEFORE_WORD = {
    "sshpass": r"sshpass -p ?",
    "redis-cli": rf"redis-cli{_ARGUMENTS}-a ",
    " login": rf" login(?:(?<=docker login)|(?<=podman login)|(?<=registry login)|(?<=az login)){_ARGUMENTS}-p ",
    "mongo": rf"mongo(?:sh|dump|restore|export|import)?(?= ){_ARGUMENTS}-p ",
    "sqlcmd": rf"sqlcmd{_ARGUMENTS}-P ?",
    "ldap": rf"ldap(?:search|add|modify|delete|whoami){_ARGUMENTS}-w ",
    "htpasswd": r"htpasswd -\w{0,4}b\w{0,4} (?:\S{1,200} ){1,2}",
}
_BEFORE_WORD_WITHOUT_OPTIONS = {
    "machine": r"machine \S{1,100}\s{1,9}login \S{1,80}\s{1,9}password ",
    "identified ": r"(?i)(?:\b(?:user|to) \S{1,100}\s{1,9}identified|identified with \w{1,40}) by ",
}
_OPTION = r"-(?<=[ \t]-)(?!E[A-Z]+\b)-?[A-Za-z]"  # But not C's `return -EINVAL`.
_NAMES = {
    "pass": r"pass(?:word|wd|phrase)?",
    "pw": r"pw(?:d|(?<=_pw))",
    "secret": r"secret(?:_key_base)?",
    "token": "token",
    "key": "key",
}
# A sign, a tag's end, "is", or the space after an option or a Dockerfile's ENV.
_GIVEN = (
    r"""(?:\\?["']\]?|\*\*)?(?P<sign>[ \t]{0,40}(?::=|=>|=(?!=)|:(?!:)(?:\*\* )?)[ \t]{0,40}|>| is:? | (?=[^\s=]))"""
)
_CHEAP_TEST = r"""(?=\\?["'*]|[ \t]{0,40}[:=>]| is| [^\s]{0,30}[^\sa-z.,]| [a-z]{12})"""
_SECRET_KEY = r"(?i)(?:api|access|secret|private|encryption|signing|master|account|auth|license|subscription)[ _-]?key$"
_OPEN_KEY = r"PUB|CACHE|IDEMPOTENCY|GPG|SORT|PARTITION|PRIMARY|FOREIGN|OBJECT|S3_KEY|SITE|HOST"
_IN_URL = r"://[^\s/:@]{0,100}:([^\s/\"'<>]{3,200})@"
_IN_GO_DSN = r":([^\s:\"'`]{3,200})@(?:tcp|unix)\("
_IN_HEADER = r"(?:bearer|authorization\W{1,5}(?:basic|token)) ([\w.~+/=-]{12,})"
_IN_WEBHOOK = r"/api/webhooks/\d{1,30}/([\w-]{30,})"

_NAMES_A_SECRET = r"(?i)^(?=.*(?:pass|pwd|secret|token|key))(?:[a-z ._-]+\W?|[a-z]+(?:_[a-z]+)+\d?|[a-z]+\d)$"


def spans(text: str, lowered: str) -> Iterator[Span]:
    """Yield the secrets. `lowered` is `text` in lower case, at the same offsets."""
    yield from _in_commands(text, lowered)
    for keyword, pattern in (("://", _IN_URL), ("@tcp(", _IN_GO_DSN), ("@unix(", _IN_GO_DSN)):
        if keyword in text:
            yield from (m.span(1) for m in re.finditer(pattern, text) if not PLACEHOLDER.search(m[1]))
    for keyword, pattern in (("bearer", _IN_HEADER), ("authorization", _IN_HEADER), ("/webhooks/", _IN_WEBHOOK)):
        if keyword in lowered:
            yield from (m.span(1) for m in re.finditer(pattern, lowered) if is_key(text[slice(*m.span(1))], 12))
    for keyword, name in _NAMES.items():
        for match in re.finditer(name + _CHEAP_TEST, lowered):
            yield from _assigned(text, match.end(), is_password=keyword in ("pass", "pw"))


def _in_commands(text: str, lowered: str) -> Iterator[Span]:
    # A command's name is looked for only around options, unless they are so many that the whole text is shorter.
    options = [match.start() for match in islice(re.finditer(_OPTION, text), len(text) // 300 + 1)]
    is_dense = len(options) > len(text) // 300
    commands = lowered if is_dense else " ".join(lowered[max(0, at - 240) : at + 20] for at in options)
    for keyword, before in (_BEFORE_PASSWORD | _BEFORE_WORD | _BEFORE_WORD_WITHOUT_OPTIONS).items():
        if keyword not in (lowered if keyword in _BEFORE_WORD_WITHOUT_OPTIONS else commands):
            continue
        for match in re.finditer(before + _VALUE, text):
            group = "quoted" if match["quote"] else "bare"
            is_certain = keyword in _BEFORE_PASSWORD or group == "quoted"
            if not PLACEHOLDER.search(match[group]) and (is_certain or is_unlike_a_word(match[group])):
                yield match.span(group)


def _assigned(text: str, name_end: int, is_password: bool) -> Iterator[Span]:
    """Return the value given to the name that ends there, if it is a secret."""
    match = re.compile(_GIVEN + _VALUE).match(text, name_end)
    if not match or (not is_password and len(match["quoted"] or match["bare"]) < 10):
        return
    before = text[max(0, name_end - 120) : name_end].rpartition("\n")[2]
    lead = before.rstrip("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-")
    name, sign, is_quoted = before[len(lead) :], match["sign"], bool(match["quote"])
    start, end = match.span("quoted" if is_quoted else "bare")
    is_sql = is_quoted and name.lower() == "password" and re.search(r"(?i)\b(?:create|alter) (?:user|role) ", lead)
    is_option = name.startswith("-") or lead.endswith(("ENV ", "setx ", "set "))
    if sign == " " and not (is_option or is_sql or (end - start >= 32 and name.lower() == "token")):
        return
    value = text[start:end] if is_quoted else _without_what_follows(text[start:end], lead, sign)
    if len(value) < 4 or PLACEHOLDER.search(value) or PATH.search(value):
        return
    if not is_quoted and CODE.search(value):
        return
    # In these places a bare word is a value; in code it would be a variable, and in prose a word.
    is_in_yaml = sign == ": " and "_" in name and value.islower()
    is_variable = name.isupper() and (is_in_yaml or (sign == "=" and (is_quoted or not lead.endswith(("(", ", ")))))
    is_parameter = sign == "=" and (name.startswith("-") or lead.endswith((";", "&", "?")))
    is_literal = is_variable or is_parameter or bool(is_sql) or (sign == ">" and lead.endswith("<"))
    if is_password:
        is_secret = _is_password(name, value, sign, is_quoted, is_literal)
    elif not name.lower().endswith("key") or re.search(_SECRET_KEY, before):
        is_secret = is_key(value, 10 if is_literal else 16)
    else:
        is_secret = name.isupper() and name.endswith("_KEY") and not re.search(_OPEN_KEY, name) and is_key(value, 20)
    if is_secret:
        yield start, start + len(value)


def _without_what_follows(value: str, lead: str, sign: str) -> str:
    if sign == ">":
        return value.partition("</")[0] if "</" in value else ""
    if lead.endswith(("?", "&")):
        value = value.partition("&")[0]
    return value.rstrip(".)]}")


def _is_password(name: str, value: str, sign: str, is_quoted: bool, is_literal: bool) -> bool:
    is_weak_password = is_literal and value.isalnum() and value.islower()  # Such as "topsecret".
    if METHOD.search(value) or (re.search(_NAMES_A_SECRET, value) and not is_weak_password):
        return False
    if name.lower().endswith("pass"):  # Not "bypass", nor the second pass over something.
        is_short_for_password = re.search(r"(?i:[_.-]|db|pg|store|key|require|ssh)(?:pass|PASS)$|[a-z]Pass$", name)
        if not (is_short_for_password or (name.lower() == "pass" and (is_quoted or sign == "="))):
            return False
    if is_literal or (is_quoted and name.isupper() and value.isalnum()):
        return True
    is_adjective = not is_quoted and re.search(r"-[a-z]{3,}$", value)
    return " " not in value and len(value) >= 6 and is_unlike_a_word(value) and not is_adjective
