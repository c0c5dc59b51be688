"""Tells a value that may be a secret from a word, an identifier, a path or a placeholder."""

import re

Span = tuple[int, int]

PLACEHOLDER = re.compile(
    r"(?i)^(?:[<{\[(]|\$(?:[({]|[a-z_]+\d?\b)|%[\w(]|#\{|--?[a-z-]+$)|\$\{|\{\w*\}|^(.)\1*$"
    r"|example|change[_-]?(?:me|it|this)|your[_ -]?[a-z]{2}|placeholder|xxxx|\*\*\*|redacted|forgotten|\.\.\.|…"
    r"|^(?:my)?(?:pass|passwd|password|pwd|secret|token|true|false|none|null|nil|yes|off|required|optional|string)\W*$"
)
CODE = re.compile(r"^[\w.!?:>-]+[(\[{<]|->|::|^[&*]|^0x|^[A-Za-z_]\w*(?:\??\.[A-Za-z_]\w*)+\W*$")
PATH = re.compile(r"^(?:~|\.\.?)/|^/[a-z]+(?:/|$)|://")
METHOD = re.compile(
    r"(?i)^(?:argon|[bs]crypt|pbkdf|sha-?\d|md5|aes-?\d|base\d\d|utf-?\d|rsa-?\d|hmac|oauth|1password|ed25519)"
)
_SWITCH = re.compile(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])|[a-z](?=[A-Z]{2})|[A-Z][a-z](?=[A-Z])")
_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{4,}(?![a-z])")
_UNPRONOUNCEABLE = re.compile(
    r"(?i)^[^aeiouy]+$|[^aeiouy]{2}[^aeiouyhst][^aeiouyhrs]|q[^ul]|[jvz][^aeiouyz]|x[^aeiouytpc]|^[a-f]+$"
    r"|^(?!s[chklmnpqtw]|[bcfgp][lr]|[dtw]r|[cgptw]h|tw|kn)[^aeiouy]{2}"
)
_TIMESTAMP = re.compile(r"\d{4}-?\d\d-?\d\dT\d\d")


def is_random(value: str, shortest: int) -> bool:
    """Return whether a value looks generated: it often switches between cases and digits, and is not made of words."""
    value = value[:200]
    if len(value) < shortest or " " in value or PLACEHOLDER.search(value) or _TIMESTAMP.match(value):
        return False
    switches = _switches(value)
    in_words = sum(len(word) for word in _WORD.findall(value) if not _UNPRONOUNCEABLE.search(word)) / len(value)
    if in_words > 0.55:
        return in_words < 0.7 and switches >= len(value) / 4
    if in_words < 0.35:  # With hardly a word in it, a capital or a sign in the middle is no camelCase or operator.
        switches += len(re.findall(r"[a-z][A-Z][a-z]|\w[!@#$%^&*]", value))
    return switches >= max(2 if value.isalnum() and in_words < 0.35 else 3, len(value) // 12)


def is_key(value: str, shortest: int) -> bool:
    """Test more loosely than `is_random`, for a value that is directly assigned to a credential's name."""
    if len(value) < shortest or " " in value or PLACEHOLDER.search(value):
        return False
    return _switches(value) >= 3 and not _is_camel_case(value)


def is_unlike_a_word(value: str) -> bool:
    """Return whether a value could be a password that a person made up."""
    has_digit_or_sign = re.search(r"\d|[!@#$%^&*+].", value) and re.search(r"[A-Za-z]", value)
    has_inner_capitals = len(re.findall(r"[a-z][A-Z]", value)) >= 2
    return bool(has_digit_or_sign or has_inner_capitals or _switches(value) >= 2) and not _is_camel_case(value)


def _switches(value: str) -> int:
    """Count the changes between letters, capitals and digits. Identifiers have one or two; keys have many."""
    return len(_SWITCH.findall(value))


def _is_camel_case(value: str) -> bool:
    """Return whether a value looks like the name of a type. A password made of words has its digits last."""
    words = [word for word in re.findall(r"(?:^|[A-Z])[a-z]{2,}", value) if re.search("(?i)[aeiouy]", word)]
    return value.isalnum() and not value[-1].isdigit() and len(words) > 1 and len("".join(words)) > 0.7 * len(value)
