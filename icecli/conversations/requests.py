"""Tells a user's request from what goes around it: greetings, thanks, "yes", "commit this", "where were we?"."""

import re

from icecli.base.encoding import one_line
from icecli.base.prose import IDENTIFIER, split_sentences
from icecli.base.terms import STOP_WORDS

_LONGEST_ASIDE = 200
_LONGEST_QUESTION = 300
_SELF_CONTAINED = 5  # Words that are not filler.
_WORD = re.compile(r"\w[\w'./-]*\w|\w")
_PLEASANTRIES = """hi hello hey yo thanks thank thx ty cheers bye goodbye morning afternoon evening night great cool
nice good awesome perfect excellent amazing brilliant lovely wow lol lgtm appreciate appreciated
hola gracias danke hallo merci bonjour grazie ciao obrigado obrigada спасибо привет 谢谢 你好 ありがとう"""
_FILLERS = """ok okay k y yes yeah yea yep yup no nope sure alright right fine well got sounds looks seems makes sense
much lot very really please pls just now then also all both again go going ahead on continue proceed resume keep carry
do done did try fix fixed works worked working work job it's that's thats let's lets i'm you're we're
get one option first second next step today tomorrow later see help helped everything stuff way agreed agree correct
exactly definitely absolutely approved implement apply wait stop
claude codex gemini sí si oui ja vale muchas vielen dank beaucoup 好的 继续"""
_CHORES = "commit committed push pr merge stage ship"
_OF_CHORES = "create open make draft changes change branch main master origin git files code pull request up"
_PLEASANT, _CHORE = frozenset(_PLEASANTRIES.split()), frozenset(_CHORES.split())
_EMPTY = _PLEASANT | frozenset(_FILLERS.split()) | STOP_WORDS
_GOES_ON = frozenset(["yes", "y", "yeah", "yep", "yup", "sure", "go", "continue", "proceed", "do", "please", "fix"])
_ASKS = re.compile(
    r"(?i)\?|\b(?:please|can you|could you|let's|lets|need|want|fix|add|implement|write|build|make|remove|delete"
    r"|rename|update|change|run|revert|undo|now|but|why|how)\b"
)
_OPENS_A_QUESTION = re.compile(r"(?i)\W*(?:what|why|where|which|who|when|how)\b")
_OPENS_YES_OR_NO = re.compile(r"(?i)(?:is|are|was|were|do|does|did|should|has|have|if|any)\b(?! you\b)")
_LEAD_IN = re.compile(r"(?i)^\W*(?:(?:ok|okay|so|and|but|hm+|q|question)\W+)*")
_ABOUT_THE_PAST = re.compile(
    r"(?i)\b(?:(?:did|didn['’]?t|have|had|why do|why are) (?:we|i)|remind me|you remember|last time)\b"
    r"|\b(?:what|why|which|where|who|how)\b(?:(?!\b(?:it|this|that)\b)[^.?!])* again\?"
)
_ABOUT_THE_PRESENT = re.compile(r"(?i)\b(?:this|these|those|here|now|still|what (?:about|if)|how about)\b")
_ABOUT_GIT = re.compile(
    r"(?i)\b(?:commits?|PRs?|pull requests?|rebase|(?:a|the|new) branch|(?:to|on|from) ma(?:in|ster))\b"
)
_POINTS_BACK = re.compile(r"(?i)\b(?:it|its|this|that|those|these|they|them|same|again|above|both|other|instead)\b")
_STATES_A_RULE = re.compile(r"(?i)\b(?:never|always|not|don['’]?t|only)\b")
_WHERE_WE_LEFT_OFF = re.compile(
    r"(?i)\b(?:where (?:did|do|had|have) (?:we|i|you) (?:leave (?:off|it|things)|left off|stop|get to|got to|end up)"
    r"|where (?:we|i|you) (?:left (?:off|it|things)|stopped)|where (?:were we|was i|are we at)(?! \w+(?:ing|ed)\b)"
    r"|what (?:were|was|have|had) (?:we|i|you) (?:last |just |been )?(?:working on|up to|in the middle of"
    r"|doing(?= ?[?.]|$| last| yesterday| before| here))"
    r"|what (?:did|have) (?:we|i|you) (?:do|done|work on|get done) (?:last|yesterday|so far|in the (?:last|previous))"
    r"|(?:recap|summari[sz]e|resume|continue|continue from|happened in|status of) (?:of )?(?:the |our |my )?"
    r"(?:(?:last|previous) (?:session|conversation|chat)|last time|yesterday)"
    r"|(?:catch|fill) me (?:up|in)|(?:bring|get) me up to speed(?! on)"
    r"|what(?:'s| is| was) (?:still )?(?:next|left|open|pending)(?: to do)?(?= ?[?.]|$))\b"
)
_OF_LEAVING_OFF = "remind tell pick last time session conversation yesterday before project remember what's recap"
_NO_TOPIC = _EMPTY | frozenset(_OF_LEAVING_OFF.split())


def asks_where_we_left_off(text: str) -> bool:
    return len(text) <= _LONGEST_ASIDE and bool(_WHERE_WE_LEFT_OFF.search(one_line(text).replace("’", "'")))


def topic_words(question: str) -> list[str]:
    """Return what else "where did we leave off with the parser?" names."""
    rest = _WHERE_WE_LEFT_OFF.sub(" ", one_line(question).replace("’", "'"))
    return [word for word in _words(rest) if word not in _NO_TOPIC]


def is_small_talk(text: str) -> bool:
    """Return whether the text is only a greeting, thanks, a go-ahead or a chore such as "commit this"."""
    if len(text) > _LONGEST_ASIDE or _STATES_A_RULE.search(text):
        return False
    words = set(_words(text))
    if _OPENS_A_QUESTION.match(text):  # In "how does the job work?", the filler words are the subject.
        return words <= _PLEASANT | STOP_WORDS
    return words <= _EMPTY | (_CHORE.union(_OF_CHORES.split()) if words & _CHORE else frozenset())


def points_back(text: str) -> bool:
    """Return whether a prompt cannot be understood without the turns before it, as "remove those two" cannot."""
    if len(text) > _LONGEST_ASIDE or IDENTIFIER.search(text):
        return False
    own = len(_own_words(text))
    return own < 2 or (own < _SELF_CONTAINED and bool(_POINTS_BACK.search(text)))


def is_housekeeping(text: str) -> bool:
    """Return whether a short prompt is about branches, commits or a pull request, which recur and decide nothing."""
    return len(text) <= _LONGEST_ASIDE and bool(_ABOUT_GIT.search(text))


def asks_about_the_past(text: str) -> bool:
    return len(text) <= _LONGEST_QUESTION and bool(_ABOUT_THE_PAST.search(text))


def asks_for_a_fact(text: str) -> bool:
    """Return whether the text is a question that memory may answer. "Can you…?" and "is this right?" are not."""
    opening = _LEAD_IN.sub("", text)
    is_question = _OPENS_A_QUESTION.match(opening) or (
        _OPENS_YES_OR_NO.match(opening) and opening.endswith(("?", "？"))
    )
    is_question = is_question or (opening.endswith(("?", "？")) and not opening.isascii())
    return len(text) <= _LONGEST_QUESTION and bool(is_question) and not _ABOUT_THE_PRESENT.search(text)


def is_request(text: str) -> bool:
    """Return whether the turn says what the work is, to someone who has not read the turns before it."""
    if len(text) > _LONGEST_ASIDE:
        return True
    if asks_where_we_left_off(text):
        return len(topic_words(text)) > 3
    if is_chore(text) or is_pleasantry(text) or re.fullmatch(r"/[\w:-]+", text.strip()):
        return False
    own = _own_words(text)
    return len(own) > 1 or (len(own) == 1 and (len(_words(text)) > 1 or not text.isascii()))


def is_pleasantry(text: str) -> bool:
    """Return whether the text is a greeting or thanks that asks for nothing."""
    words = set(_words(text[:_LONGEST_ASIDE]))
    is_brief = len(text) <= _LONGEST_ASIDE and len(_own_words(text)) <= 1
    return is_brief and bool(words & _PLEASANT) and not (words & (_GOES_ON | _CHORE) or _ASKS.search(text))


def is_chore(text: str) -> bool:
    """Return whether the text only asks to commit or push what was done."""
    words = _words(text[:_LONGEST_ASIDE])
    others = set(_own_words(text[:_LONGEST_ASIDE])) - _CHORE - set(_OF_CHORES.split())
    names_other_work = others and re.search(r"(?i)\b(?:fix|add|why|how|what|review|revert|undo|fail\w*)\b", text)
    allowed = 2 if {"commit", "push"} & set(words) else 0
    return len(text) <= _LONGEST_ASIDE and bool(_CHORE & set(words)) and len(others) <= allowed and not names_other_work


def gist(text: str, width: int) -> str:
    """Shorten a request to one line. A long one keeps its opening and the last thing that it asks."""
    prose = re.sub(r"(?s)```.*?(?:```|\Z)", " […] ", text[:20_000])
    prose = re.sub(
        r"(?m)^</?[\w-]{1,40}>|</[\w-]{1,40}>$|[-_=~]{4,}|^#{1,6} |\*\*|\\$|\[Image[^\]\n]{0,200}\]", "", prose
    )
    sentences = [each for line in prose.split("\n") for each in split_sentences(one_line(line, 1000))]
    while len(sentences) > 1 and not _own_words(sentences[0]) and not _ASKS.search(sentences[0]):
        del sentences[0]
    whole = " ".join(sentences) or one_line(text[:width])
    if len(whole) <= width:
        return whole
    last = sentences[-1]
    if len(sentences) > 1 and len(last) <= width * 0.6 and _ASKS.search(last) and text.count("\n#") < 2:
        return f"{cut(whole, width - len(last))} {last}"
    return cut(whole, width)


def cut(line: str, width: int) -> str:
    """Cut a line to `width`, at the end of a word if one is near."""
    if len(line) <= width:
        return line
    space = line.rfind(" ", width * 3 // 4, width)
    return line[: space if space > 0 else width - 1].rstrip(",;:") + "…"


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower().replace("’", "'"))


def _own_words(text: str) -> list[str]:
    return [word for word in _words(text) if word not in _EMPTY and not word.isdigit() and len(word) > 1]
