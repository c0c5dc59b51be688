"""Reads a one-sentence memory as a subject, a verb and what is said of it. English only, and by word lists."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from icecli.base.terms import STOP_WORDS, index_terms

_TOKEN = re.compile(
    r"`[^`]+`|(?<!\w)['\"‘“][^\s'\"’”][^'\"’”]{0,40}['\"’”](?!\w)|https?://\S*[^\s.,;)]|\d[\d,]*,\d{3}\b"
    r"|[$€£#@~]?[\w/](?:[\w/:.+%-]*[\w/%+])?|[:=,;]|[$€£]"
)
_TYPES = (
    (
        "url",
        r"https?://.*|[\w-]+(?:(?:\.[\w-]+)*\.(?:com|org|net|io|dev|internal|local)|(?:\.[a-z][\w-]+){2,})(?:/.*)?",
    ),
    ("money", r"[$€£]\d.*"),
    ("time", r"(?i)\d{1,2}(?::\d\d)?[ap]m|\d{1,2}:\d\d|noon|midnight"),
    ("day", r"(?i)(?:mon|tues|wednes|thurs|fri|satur|sun)days?|weekends?"),
    (
        "date",
        r"\d{4}-\d\d-\d\d|\d\d?(?:st|nd|rd|th)|first|May|(?i:january|february|march|april|june|july|august|september"
        r"|october|november|december"
        r"|jan|feb|apr|aug|sept?|oct|nov|dec)",
    ),
    (
        "number",
        r"(?i)v?\d[\d.,]*[a-z%]{0,4}|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|fifteen|twenty|once"
        r"|twice|second(?!s)|third|fourth|fifth|sixth",
    ),
    ("rate", r"(?i)hourly|daily|nightly|weekly|monthly|fortnightly|quarterly|yearly|annually"),
    ("path", r".*/.*|[\w-]+\.[a-z]{1,5}"),
    ("code", r"[`'\"‘“#@].*|.*[\d_:].*"),
)


def stems(text: str) -> frozenset[str]:
    return frozenset(index_terms(text).split())


_UNSAID_WORDS = "a an the my our its i we me us user s m re ve ll d please dr mr ms"
_PREPOSITION_WORDS = "in on at to for from with by of as under over through via into onto during until off"
_UNSAID, PREPOSITIONS = frozenset(_UNSAID_WORDS.split()), frozenset(_PREPOSITION_WORDS.split())
_COPULAS = frozenset(("is", "are", "am", "be", "been", "being", "was", "were", "will", "=", ":"))
MEASURES = stems(
    "port version edition size limit timeout length width count budget quota level rate price depth max min least"
)
_NEGATIONS = frozenset(("not", "never", "no", "cannot"))
_VERB_WORDS = """listens runs lives works costs leaves expires starts begins ends meets lasts takes uses prefers needs
requires goes gets drives opens closes weighs owns leads maintains manages reviews tracks wants likes loves enjoys
hates speaks knows supports depends plays includes accepts caches retries trains pays sits stays points deploys sends
writes stores holds keeps handles serves lands departs arrives renews earns charges allows returns defaults drinks
eats studies teaches commutes smokes reports ships targets happens rides wakes sleeps contains calls has have had does
lies resides comes replies locks sets appears looks banks renders builds"""
_VERBS = frozenset(_VERB_WORDS.split())
_PLAIN_VERBS = frozenset(re.sub(r"ies$", "y", re.sub(r"(?<=[oh])es$|(?<!ie)s$", "", verb)) for verb in _VERBS)


@dataclass(frozen=True, slots=True)
class Token:
    """`type` is a kind of value, or else "word", or "glue" for what carries no subject matter."""

    word: str
    stem: str
    type: str

    @property
    def is_value(self) -> bool:
        return self.type not in ("word", "glue")


@dataclass(frozen=True)
class Claim:
    text: str
    tokens: tuple[Token, ...]
    verb: int  # -1 if none was found.

    @property
    def subject(self) -> tuple[Token, ...]:
        return self.tokens[: max(self.verb, 0)]

    @property
    def rest(self) -> tuple[Token, ...]:
        return self.tokens[self.verb + 1 :]

    @property
    def is_negated(self) -> bool:
        return any(token.word in _NEGATIONS for token in self.tokens)


def is_label(tokens: tuple[Token, ...], at: int) -> bool:
    """The 2 of "table 2" or "Rule 2:" says which one, not how much."""
    before, after = tokens[max(0, at - 1) : at], tokens[at + 1 : at + 2]
    if not before or not any(map(str.isdigit, tokens[at].word)) or tokens[at].type in ("time", "money"):
        return False
    noun = before[0]
    is_noun = noun.type == "word" and noun.word not in _VERBS | _PLAIN_VERBS and not noun.word.endswith(("ed", "ly"))
    is_placed = at > 1 and tokens[at - 2].word in ("at", "on", "in", "to", "from")
    has_unit = bool(after) and after[0].type in ("word", "name") and at > 1
    return is_noun and not (noun.stem in MEASURES or is_placed or has_unit or "." in tokens[at].word)


def terms(tokens: tuple[Token, ...]) -> set[str]:
    return {token.stem for token in tokens if token.type != "glue"}


@lru_cache(maxsize=4096)
def read_claim(text: str) -> Claim:
    spelled = re.sub(r"(?i)\b(?:ca|wo)n't|n't\b", " not", text.replace("’", "'"))
    spelled = re.sub(r"(?i)(?<=\bi)'m\b|(?<=\w)'re\b|(?<=\bit)'s\b", " is", spelled)
    words = _TOKEN.findall(spelled)
    said = [(at, word) for at, word in enumerate(words) if word.lower() not in _UNSAID or (at and word in ("A", "US"))]
    tokens = tuple(_token(word, is_first=at == 0) for at, word in said)
    has_pronoun = bool(re.match(r"(?i)(?:i|we|(?:the )?user)\b(?!'s)", spelled))
    is_noun = words[:1] == ["User"] and any(token.stem == "is" for token in tokens[1:3])  # "User IDs are…"
    return Claim(text, tokens, _find_verb(tokens, has_pronoun and not is_noun))


def _token(word: str, is_first: bool) -> Token:
    bare = word.strip("`'\"‘’“”").lower()
    type_ = next((name for name, pattern in _TYPES if re.fullmatch(pattern, word)), "")
    if word in ("A", "O", "US") and not is_first:
        return Token(bare, bare, "name")
    if type_ and word != ":":
        return Token(bare, bare.removesuffix("s") if type_ == "day" else bare, type_)
    if bare in STOP_WORDS or bare in PREPOSITIONS or bare in _COPULAS or (not word[-1].isalnum() and len(word) == 1):
        return Token(bare, "is" if bare in _COPULAS else bare, "glue")
    is_name = (not word[1:].islower() and not word.isnumeric()) or (word[0].isupper() and not is_first)
    return Token(bare, "-".join(index_terms(bare).split()) or bare, "name" if is_name and word.isascii() else "word")


def _find_verb(tokens: tuple[Token, ...], has_pronoun: bool) -> int:
    """A form of "be" wins over an earlier word that could be a noun, as in "the flight reports are…"."""
    if has_pronoun and tokens:
        return 0
    tests: tuple[Callable[[Token, bool], bool], ...] = (
        lambda token, _: token.stem == "is" or token.word in ("must", "should", "can", "has", "have"),
        lambda token, _: token.word in _VERBS,
        lambda token, _: token.type == "word" and token.word.endswith("ed") and not token.word.endswith("eed"),
        lambda token, _: token.word in _PLAIN_VERBS,
        lambda token, after: token.type == "word" and token.word.endswith("s") and after,
        lambda token, _: token.type == "word" and token is tokens[1] and tokens[0].word.endswith("s"),
    )
    for is_verb in tests:
        for at, token in enumerate(tokens[1:], 1):
            after = any(each.type != "word" for each in tokens[at + 1 : at + 2])
            if token.word in ",;":
                break
            if is_verb(token, after):
                return at
    return -1
