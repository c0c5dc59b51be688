"""Finds where a conversation left off, in its own sentences, and the files that it touched."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from icecli.base.encoding import one_line
from icecli.base.prose import PATH, split_sentences
from icecli.base.terms import content_terms
from icecli.base.turn import ASSISTANT, CALL, RESULT, USER, Turn
from icecli.conversations.requests import asks_where_we_left_off, cut, gist, is_chore, is_pleasantry, is_request
from icecli.conversations.tool_output import FAILED

_ARGUMENT = re.compile(r'"(?:\w{1,20}_)?(?:path|file|filename|filePath)": ?"((?:[^"\\]|\\\\){1,400})"')
_PATCHED = re.compile(r'\*\*\* (?:(?:Add|Update|Delete) File|Move to): ([^\n\\"]{1,400})')
_EDITS = re.compile(r"(?i)edit|write|patch|replace|create_file|delete_file")
_LISTS = re.compile(r"(?i)grep|glob|search|list|^ls$")  # Their `path` is a folder.
_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:/")
_SCRATCH = re.compile(r"^(?:/private)?/(?:tmp|var|dev)/|/\.(?:claude|codex|gemini|cursor)/")
_FILE_ENDING = re.compile(
    r"[A-Za-z][\w-]{0,40}\.(?:py|[cm]?[jt]sx?|go|rs|rb|java|kt|swift|c|h|cc|cpp|cs|php|sh|sql|s?css|html|vue|svelte|md|rst|txt"
    r"|json|ya?ml|toml|ini|cfg|xml|tf|proto|exs?|lua|dart|scala)$"
)


def paths_in(text: str) -> list[str]:
    """Return the paths in a text, known by their endings: `os.path` is no file, nor is Node.js."""
    words = (word for word in text.split() if len(word) < 300 and "." in word and "://" not in word)
    found = (path for word in words for path in PATH.findall(word.lstrip("@")))
    return [path for path in found if _FILE_ENDING.search(path) and not re.fullmatch(r"[A-Z][a-z]+\.js", path)]


def named_files(call: Turn) -> list[str]:
    if _LISTS.search(call.speaker) and not is_edit(call):
        return []
    return [path.replace("\\\\", "/").strip() for path in _PATCHED.findall(call.text) or _ARGUMENT.findall(call.text)]


def is_edit(call: Turn) -> bool:
    return bool(_EDITS.search(call.speaker)) or "*** Begin Patch" in call.text


def in_project(path: str, checkouts: Sequence[Path]) -> str:
    """Make a path relative if it is in a checkout, or in a folder of that name. An agent's scratch file gives ""."""
    path = posixpath.normpath(path)
    if not _ABSOLUTE.match(path):
        return "" if path == "." else path
    for root in sorted((root.as_posix() for root in checkouts), key=len, reverse=True):
        if f"{path}/".startswith(f"{root}/"):
            return path[len(root) + 1 :]
    if _SCRATCH.search(path):
        return ""
    return next((rest for root in checkouts if (rest := path.partition(f"/{root.name}/")[2])), path)


_REQUEST_CHARS = 280
_SHORT_REQUEST = 140
_LINE_CHARS = 200
_REPLY_CHARS = 12_000
_MOST_LINES = 3
_MOST_FILES = 8

_FENCED = re.compile(r"(?s)```.*?(?:```|\Z)")
_ITEM = re.compile(r"(?:[-*+•]|\d{1,2}[.)]) (?:\[.\] )?")
_DECORATION = re.compile("\\*\\*|^#{1,6} |[\u2500-\u27bf\ufe0f\U0001f300-\U0001faff]")
_NARRATES = re.compile(
    r"(?i)\b(?:let me(?! know)|let's|i'll(?! (?:leave|keep|remember))|i will|i'm going to|now i need)\b"
    r"|^now (?:add|update|fix|run|create|check|commit|for|the|to|\w+ing)\b"
    r"|^(?:i'm |i am )?(?:now )?(?:check|look|runn|read|creat|updat|add|fix|start|writ|search)ing\b"
)
_NOT_DEEDS = "need|speed|embed|unused|based|failed|expected|detailed|related|recommended|advanced|suggested|mentioned"
_PAST = rf"(?:(?!{_NOT_DEEDS})[a-z]{{2,20}}ed|wrote|rewrote|made|built|ran|split)"
_DID = re.compile(
    rf"(?i)^(?:(?:done|also|all|both|and|successfully)\W{{1,3}}){{0,2}}{_PAST}\b|(?:: |— |- ){_PAST}\b"
    rf"|(?:^|[,:—!] |and |so )(?:i|we)(?:'ve| have)? (?:(?:also|just|now|successfully) )?(?:{_PAST}|written|set|put)\b"
    r"|^(?:\w+ ){1,2}(?:saved|pushed|committed|created|updated|added|merged|removed)\b"
    rf"|(?<!no )\b(?:has|have) been {_PAST}|\b(?:is|are) (?:now|done|fixed|complete|in place)\b|\bnow [a-z]{{2,20}}s\b"
    r"|^done\W|\b(?:tests?|checks?|build|lint) (?:all |now |are )?pass"
    r"|\b(?:root cause|the (?:cause|fix) (?:is|was)|the (?:problem|issue|bug) was)\b"
)
_SHIPPED = re.compile(r"(?i)\b(?:committed|pushed|merged|PR|pull request)\b")
_CHECKS_PASS = re.compile(r"(?i)\b(?:tests?|checks?|build|lint\w*)\b.{0,20}\b(?:pass|green|clean)")
_OPEN = re.compile(
    r"(?i)\b(?:still (?:need|fail|broken|missing|open|ha(?:s|ve) to|to do|pending|red|crash|does(?:n't| not))\w*"
    r"|not yet|(?:n't|not) (?:\w+ ){1,5}yet|next steps? (?:is|are|would)|remains? (?:to|open|unfinished|unstaged)"
    r"|left to do|(?:i|we) (?:have|did|could)(?:n't| not) (?!find|see|change|touch|need)"
    r"|(?:was|am) unable|(?:is|am|are) blocked"
    r"|you(?:'ll| will)? (?:still )?need to|ready to (?:push|commit|merge|deploy)|(?:is|are) (?:still )?failing)\b"
    r"|^(?:next(?: up| steps?)?|todo|remaining|still open|open|follow-up)[:,]|^what(?:'s| is) left|^what remains"
    r"|^next (?:we|you) (?:need|have|should|must)\b"
)
_CONDITION = re.compile(r"(?i)\b(?:if|when|whether|unless)\b")
_LINK = re.compile(r"\[([^\[\]]{1,200})\]\([^()\s]{1,300}\)")
_OPEN_HEADING = re.compile(
    r"(?i)(?:\w+ ){0,2}(?:next steps?|next|remaining|to-?dos?|still to do|not done|left to do"
    r"|open (?:questions|items|issues)|follow-ups?|known issues|what's left|outstanding)(?: \w+){0,2}:?"
)
_OFFER = re.compile(r"(?i)\b(?:want me to|like me to|shall i|should (?:i|we)|do you want|would you (?:like|prefer))\b")
_COURTESY = re.compile(
    r"(?i)anything else|let me know|feel free|you're (?:\w+ )?(?:welcome|right)|(?:good|great) (?:question|catch|point)"
    r"|^here(?:'s| is| are)\b|\bi (?:now )?(?:have|see|understand) (?:a|all|the|enough|everything|full)\b"
    r"|apolog|^tool use:"
)
_PUTS_OFF = re.compile(r"(?i)\b(?:tomorrow|next (?:time|session|week)|on monday|after lunch)\b")
_LATER = r"(?:tomorrow|later|next (?:time|session|week)|the next session|monday)"
_DEFERS = re.compile(
    rf"(?i)\b(?:left|leav(?:e|ing)|remain\w*|to ?do)\b.{{0,80}}?\b(?:for|until) {_LATER}\b|^(?:for )?{_LATER}:"
)
_STOPS = re.compile(r"(?i)\b(?:we(?:'ll| will| can| should| need| still)|let's|lets|i'll|remind me)\b")


@dataclass(frozen=True)
class Line:
    text: str
    turn: Turn  # Where it comes from: forgetting that turn forgets the line.


@dataclass(frozen=True)
class Handoff:
    request: Line | None = None
    done: tuple[Line, ...] = ()
    open: tuple[Line, ...] = ()  # What is unfinished, or comes next.
    files: tuple[Line, ...] = ()
    agreed: Line | None = None  # An offer that the user then took up, with a mere "yes".
    answer: tuple[Line, ...] = ()  # From a reply that reports no work.
    background: Line | None = None  # The request before, if the last is too short to stand alone.
    done_earlier: tuple[Line, ...] = ()  # If nothing was done for the last request.


@dataclass(frozen=True)
class _Sentence(Line):
    is_item: bool = False
    is_listed_as_open: bool = False

    @property
    def is_open(self) -> bool:
        found = _OPEN.search(self.text)
        return (
            self.is_listed_as_open
            or _defers(self.text)
            or bool(found and not _CONDITION.search(self.text, 0, found.start()))
        )

    @property
    def is_offer(self) -> bool:
        return self.text.endswith("?") and bool(_OFFER.search(self.text))

    @property
    def narrates(self) -> bool:
        return not (self.is_item or self.is_open or self.text.endswith("?")) and bool(_NARRATES.search(self.text))

    @property
    def informs(self) -> bool:
        is_whole = not self.text.endswith((":", "?")) and (len(self.text.split()) > 2 or len(self.text) > 15)
        return is_whole and not (self.is_open or self.narrates or _COURTESY.search(self.text))


@dataclass
class _Exchange:
    """A user's turn, and all that followed until the next."""

    asked: Turn
    turns: list[Turn] = field(default_factory=list)

    def sentences(self) -> list[_Sentence]:
        replies = [turn for turn in self.turns if turn.role == ASSISTANT][-12:]
        return [sentence for turn in replies for sentence in _sentences(turn)]


def first_request(turns: Sequence[Turn]) -> Turn | None:
    return next((turn for turn in turns if turn.role == USER and _sets_work(turn.text)), None)


def last_request(turns: Sequence[Turn]) -> Turn | None:
    return first_request(turns[::-1])


def make_handoff(turns: Sequence[Turn], checkouts: Sequence[Path]) -> Handoff:
    """Find what was asked, done and left open. Paths are relative to whichever of the `checkouts` holds them."""
    request, exchanges = last_request(turns), _exchanges(turns)
    start = next((at for at, each in enumerate(exchanges) if each.asked is request), 0)
    earlier, exchanges = exchanges[:start], exchanges[start:]
    put_off = [each.asked for each in exchanges if _puts_off(each.asked.text)]
    worked = [each for each in exchanges if each.turns and (each.asked is request or _goes_on(each.asked.text))]
    done, answer, unfinished, agreed = list[Line](), list[Line](), list[Line](), None
    offer: Line | None = None
    for exchange in worked:
        sentences = exchange.sentences()
        report = _report(sentences)
        did = _outcomes(report) or _outcomes(sentences[::-1])[:2][::-1]
        still_open = _unfinished(report)
        if is_chore(exchange.asked.text):
            shipped = [each for each in report if _SHIPPED.search(each.text) and _DID.search(each.text)]
            done = [*done[:_MOST_LINES], *shipped[:1]]
            unfinished = [*(each for each in unfinished if not _is_about_shipping(each)), *still_open]
        else:
            agreed = offer if offer and not exchange.asked.text.lower().startswith("no") else agreed
            done = [*done, *did][-_MOST_LINES:]
            unfinished = [*still_open] if did or still_open else unfinished
            says_what_changed = any(not _CHECKS_PASS.search(each.text) for each in did)
            answer = [] if says_what_changed else _answer(report) or _answer(sentences[-6:]) or answer
        offer = _offer(report)
    before = [] if done else _last_report_of_work(earlier)  # A closing question must not hide the work before it.
    unfinished = [
        *(Line(gist(turn.text, _LINE_CHARS), turn) for turn in put_off),
        *unfinished,
        *([offer] if offer else []),
        *(each for each in _unfinished(before) if not _is_about_shipping(each)),
    ]
    return Handoff(
        Line(gist(request.text, _REQUEST_CHARS), request) if request else None,
        _brief(done),
        _brief(unfinished)[:_MOST_LINES],
        _files(turns, [turn for each in worked for turn in (each.asked, *each.turns)], checkouts),
        _brief([agreed])[0] if agreed else None,
        _brief(answer),
        _background(earlier) if request and len(request.text) < _SHORT_REQUEST else None,
        _brief(_outcomes(before)[:2]),
    )


def open_work(conversations: Sequence[Sequence[Turn]]) -> list[Line]:
    """Return what these conversations, given oldest first, left to do and did not report done later. Latest first."""
    waiting: list[Line] = []
    for turns in conversations:
        exchanges = _exchanges(turns)
        last = next((each for each in reversed(exchanges) if each.turns and _goes_on(each.asked.text)), None)
        for exchange in exchanges:
            asked, sentences = exchange.asked, exchange.sentences()
            if did := _outcomes(sentences):
                done = content_terms(" ".join(each.text for each in did))
                waiting = [line for line in waiting if not _is_covered(line, done, content_terms(asked.text[:500]))]
            typed = [_Sentence(each, asked) for each in split_sentences(one_line(asked.text[:_REPLY_CHARS]))]
            put_off = [each for each in typed if _defers(each.text) or _puts_off(each.text)]
            # Midway, "the test still fails" is progress. Only what is put off, or open at the end, is left to do.
            stated = _unfinished(_report(sentences)) if exchange is last else []
            waiting += put_off or _unfinished([each for each in sentences if _defers(each.text)])
            waiting += [each for each in stated if not _is_about_shipping(each)]
    return list(_brief(waiting[::-1]))


def _is_covered(line: Line, done: set[str], asked: set[str]) -> bool:
    """Return whether a report of work, with the request that it answers, names most of what the line left to do."""
    subject = content_terms(_PUTS_OFF.sub("", _OPEN.sub("", _DEFERS.sub("", line.text))))
    return bool(subject & done) and 2 * len(subject & (done | asked)) > len(subject)


def _defers(sentence: str) -> bool:
    return bool(_DEFERS.search(sentence)) and not sentence.endswith("?")


def has_gone_on(later: Sequence[Turn]) -> bool:
    """Return whether these turns, which follow a handoff, leave it out of date."""
    if later and later[0].role != USER:
        return True
    return any(
        not (is_pleasantry(turn.text) or asks_where_we_left_off(turn.text)) for turn in later if turn.role == USER
    )


def _background(earlier: Sequence[_Exchange]) -> Line | None:
    """Return the latest of the last few requests that is long enough to name its subject."""
    requests = [each.asked for each in earlier if _sets_work(each.asked.text)][-4:]
    turn = max(reversed(requests), key=lambda turn: min(len(turn.text), _SHORT_REQUEST // 2), default=None)
    return Line(gist(turn.text, _SHORT_REQUEST), turn) if turn else None


def _puts_off(text: str) -> bool:
    """Return whether the text names what is next and asks for nothing now, as in "tomorrow we'll do the migration"."""
    is_planning = len(text) < _REQUEST_CHARS and (
        _DEFERS.match(text) or (_PUTS_OFF.search(text) and _STOPS.search(text))
    )
    return bool(is_planning) and "?" not in text and is_request(text)


def _sets_work(text: str) -> bool:
    return is_request(text) and not _puts_off(text)


def _goes_on(text: str) -> bool:
    is_question = asks_where_we_left_off(text) and not re.search(r"(?i)continue|pick|resume|carry on", text)
    return not (is_pleasantry(text) or is_question or _puts_off(text) or text.startswith("/"))


def _exchanges(turns: Sequence[Turn]) -> list[_Exchange]:
    exchanges: list[_Exchange] = []
    for turn in turns:
        if turn.role == USER:
            exchanges.append(_Exchange(turn))
        elif exchanges:
            exchanges[-1].turns.append(turn)
    return exchanges


def _sentences(turn: Turn) -> Iterator[_Sentence]:
    """Return a reply's prose: no code, tables or headings."""
    under_open_heading = False
    for raw in _FENCED.sub("\n", turn.text)[-_REPLY_CHARS:].split("\n"):
        line = _LINK.sub(r"\1", one_line(raw[:1000])).replace("’", "'")
        is_item = bool(_ITEM.match(line))
        is_heading = line.startswith("#") or bool(re.fullmatch(r"\*\*[^*]+\*\*:?", line))
        line = _DECORATION.sub("", _ITEM.sub("", line, count=1) if is_item else line).strip()
        if not line or line.startswith(("|", ">", "---")) or " | " in line or (raw.startswith("  ") and is_item):
            continue
        if not is_item and _OPEN_HEADING.fullmatch(line):
            under_open_heading = True
        elif is_heading:
            under_open_heading = False
        elif is_item:
            yield _Sentence(line.rstrip(":"), turn, True, under_open_heading)
        else:
            sentences = [_Sentence(each, turn) for each in split_sentences(line)]
            under_open_heading = line.endswith(":") and sentences[-1].is_open
            yield from sentences


def _report(sentences: list[_Sentence]) -> list[_Sentence]:
    """Return what follows the last "let me...": an agent narrates as it works, and reports at the end."""
    narrating = [at for at, each in enumerate(sentences) if each.narrates and not each.text.startswith(("If", "Once"))]
    return sentences[max(narrating, default=-1) + 1 :]


def _outcomes(sentences: Sequence[_Sentence]) -> list[Line]:
    """Return what was changed, then at most one word of the checks."""
    found: list[Line] = [each for each in sentences if each.informs and _DID.search(each.text)]
    checks = [each for each in found if _CHECKS_PASS.search(each.text) and len(each.text) < 80]
    changes = [each for each in found if each not in checks]
    return [*changes[:_MOST_LINES], *checks[:1]][:_MOST_LINES]


def _unfinished(report: Sequence[_Sentence]) -> list[Line]:
    return [each for each in report if each.is_open and not each.text.endswith(":")]


def _is_about_shipping(line: Line) -> bool:
    return bool(re.search("commit|push|deploy", line.text))


def _last_report_of_work(exchanges: Sequence[_Exchange]) -> list[_Sentence]:
    reports = (_report(each.sentences()) for each in reversed(exchanges[-3:]) if not is_chore(each.asked.text))
    return next(filter(_outcomes, reports), [])


def _answer(sentences: Sequence[_Sentence]) -> list[Line]:
    informing = [each for each in sentences if each.informs and not _DID.search(each.text)]
    return [*sorted(informing, key=lambda each: each.is_item or len(each.text) < 25)[:2]]


def _offer(report: Sequence[_Sentence]) -> Line | None:
    """ "Shall I do that?" comes with the sentence before it."""
    for at in reversed(range(len(report))[-8:]):
        offer = report[at]
        if offer.is_offer and not _COURTESY.search(offer.text):
            refers_back = at and len(offer.text) < 60 and re.search(r"\b(?:that|this|it|these|them|so)\b", offer.text)
            before = report[at - 1]
            if refers_back and not (before.is_item or before.is_open or _outcomes([before])):
                return Line(f"{cut(before.text, _LINE_CHARS - 61)} {offer.text}", offer.turn)
            return offer
    return None


def _brief(lines: Sequence[Line]) -> tuple[Line, ...]:
    sources = {cut(line.text.rstrip(":"), _LINE_CHARS): line.turn for line in lines}
    return tuple(Line(text, turn) for text, turn in sources.items())


def _files(turns: Sequence[Turn], latest: Sequence[Turn], checkouts: Sequence[Path]) -> tuple[Line, ...]:
    """Return the edited files, latest first, or else those that were read or spoken of since the request."""
    failed = {turn.call_id for turn in turns if turn.role == RESULT and turn.status == FAILED and turn.call_id}
    calls = [turn for turn in reversed(turns) if turn.role == CALL and turn.call_id not in failed]
    edited = ((path, turn) for turn in calls if is_edit(turn) for path in named_files(turn))
    read = ((path, turn) for turn in latest if turn.role == CALL for path in named_files(turn))
    prose = [(_FENCED.sub(" ", turn.text[:_REPLY_CHARS]), turn) for turn in latest if turn.role in (USER, ASSISTANT)]
    spoken = ((path, turn) for text, turn in prose for path in paths_in(text))
    for named in (edited, read, spoken):
        found: dict[str, Turn] = {}
        for path, turn in named:
            found.setdefault(in_project(path, checkouts), turn)
        paths = [path for path in found if path]
        if named is spoken:  # Prose names one file in several ways.
            inside = [path for path in paths[:50] if not path.startswith(("/", "~"))]
            paths = [path for path in inside if not any(other.endswith(f"/{path}") for other in inside)]
        if paths:
            return tuple(Line(path, found[path]) for path in paths[:_MOST_FILES])
    return ()
