"""Chooses the items that fit the budget, shortens those that nearly do, and puts them in reading order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from icecli.base.errors import BudgetTooSmall
from icecli.base.limits import both_ends
from icecli.base.report import count
from icecli.base.terms import content_terms
from icecli.context.conversation import GAP, join_passages, of_one_turn
from icecli.context.formats import Render
from icecli.context.item import SECTIONS, TURN_SECTIONS, Context, Item
from icecli.models.tokens import TokenCounter
from icecli.workspace import roles

_ROUNDS = 4
_WORTH_SHORTENING_FOR = 25  # Tokens.
_HEADING_TOKENS = 6
_MOST_RULES_TRIED = 400


def arrange(chosen: Sequence[Item]) -> list[Item]:
    """Put `chosen`, which is best first, in reading order: files by rank and line, and turns as they were spoken."""
    first_seen: dict[str, int] = {}
    started: dict[str, str] = {}
    for rank, item in enumerate(chosen):
        if item.section == "code":
            first_seen.setdefault(item.label, rank)
        elif item.section in TURN_SECTIONS:
            started[item.path] = min(started.get(item.path, "~"), item.time or "")

    def place(item: Item) -> tuple[int, str, int, int]:
        section = SECTIONS.index(item.section)
        if item.section == "code":
            return section, "pointers" if item.source.is_pointer else "", first_seen[item.label], item.start_line
        if item.section in ("episodes", "commits"):
            return section, item.time or "", 0, item.start_line
        if item.section in TURN_SECTIONS:
            return section, started[item.path] + item.path, 0, item.start_line
        folder = item.path if item.kind == "folder" else item.paths
        line = item.start_line if item.section == "digest" or item.paths else 0
        return section, folder, 0, line

    arranged: list[Item] = []
    for item in sorted([*chosen, *rules_brought(chosen)], key=place):
        if arranged and of_one_turn(arranged[-1], item):
            arranged[-1] = join_passages(arranged[-1], item)
        elif arranged and _adjoins(arranged[-1], item):
            arranged[-1] = _join(arranged[-1], item)
        else:
            arranged.append(item)
    return arranged


def rules_brought(chosen: Sequence[Item]) -> list[Item]:
    """Return the scoped rules that the chosen files need and that were not chosen themselves."""
    brought = {(rule.section, rule.id): rule for item in chosen for rule in item.source.rules}
    present = {(item.section, item.id) for item in chosen}
    return [rule for key, rule in brought.items() if key not in present]


def _adjoins(above: Item, below: Item) -> bool:
    same_file = above.section == below.section == "code" and above.label == below.label
    return same_file and not below.source.is_pointer and above.end_line < below.start_line == above.source.next_line


def _join(above: Item, below: Item) -> Item:
    best = max(above, below, key=lambda item: item.score)
    return replace(
        best,
        id=f"{above.label}:{above.start_line}-{below.end_line}",
        text=above.text + "\n" * (below.start_line - above.end_line) + below.text,
        start_line=above.start_line,
        end_line=below.end_line,
        tokens=above.tokens + below.tokens,
        source=replace(best.source, next_line=below.source.next_line),
    )


def shorten(item: Item, request: str, keep: float) -> Item | None:
    """Return the run of lines or sentences, `keep` of the whole, that has most of the request's words."""
    if item.session:
        return _shorten_turn(item, request, keep)
    lines = item.text.split("\n")
    if item.section != "code" or len(lines) != item.end_line - item.start_line + 1:
        return None  # A memory is whole or absent, and an extract's lines cannot be numbered.
    if roles.extension(item.path) in roles.CONVERTED | roles.TABLES:
        return None  # It would lose its page, heading or header.
    start, end = _best_run(lines, request, keep * len(item.text))
    if start == end:
        return None
    first, last = item.start_line + start, item.start_line + end - 1
    text, why = "\n".join(lines[start:end]), f"{item.why}, shortened"
    part = replace(item, id=f"{item.label}:{first}-{last}", text=text, start_line=first, end_line=last, why=why)
    return part.with_source(next_line=0)


def _shorten_turn(item: Item, request: str, keep: float) -> Item | None:
    pieces = re.findall(r"(?s).{1,300}?(?:[.!?]\s+|\n|$)|.{300}", item.text.removesuffix(GAP))
    start, end = _best_run(pieces, request, keep * len(item.text))
    cut_before = f"{GAP} " if start > 0 else ""
    text = cut_before + "".join(pieces[start:end]).strip() + f" [… ice show {item.id}]"
    return replace(item, text=text, why=f"{item.why}, shortened").with_source(spans=()) if end > start else None


def _best_run(lines: list[str], request: str, chars: float) -> tuple[int, int]:
    wanted = content_terms(request)
    held = [wanted & content_terms(line) for line in lines]
    best: tuple[int, int, int] = (-1, 0, 0)
    for start in [0, *(at for at, found in enumerate(held) if found)][:200]:
        end, size = start, 0
        while end < len(lines) and (size := size + len(lines[end]) + 1) <= chars:
            end += 1
        found = len(set().union(*held[start:end]))
        if held[start]:  # Prefer a run that opens with a match.
            found += 1
        if end > start and found > best[0]:
            best = found, start, end
    return best[1:]


@dataclass
class Packer:
    """Collects items within a budget. Its one measure is the token count of the rendered output."""

    render: Render
    count_tokens: TokenCounter
    budget: int
    request: str = ""  # The text that ends the output.
    query: str = ""  # Decides which part to keep of an item that is too long.
    chosen: list[Item] = field(default_factory=list)
    left_out: list[Item] = field(default_factory=list)

    def pin(self, rules: Sequence[Item], request: str) -> None:
        """Add the rules whole, or raise. The request is cut only if it cannot fit beside them."""
        self.chosen += [replace(rule, tokens=self.count_tokens(rule.text) + 2) for rule in rules]
        self.request = request
        if self.used() <= self.budget:
            return
        self.request = both_ends(request, 0)
        needed = self.used()
        if needed > self.budget:
            raise BudgetTooSmall(self.budget, needed)
        keep = len(request)
        while keep:  # The other half of what is left goes to recall.
            self.request = both_ends(request, keep := keep * 3 // 4)
            if self.used() <= (self.budget + needed) // 2:
                return

    def pin_those_that_fit(self, rules: Sequence[Item], files: str) -> None:
        """Add as many whole rules as fit, in order, and say that the others are in `files`."""
        self.chosen[:] = rules[: self.budget]
        if len(rules) <= self.budget and self.used() <= self.budget:
            self.chosen[:] = [replace(rule, tokens=self.count_tokens(rule.text) + 2) for rule in rules]
            return
        self.chosen.clear()
        replace(self, budget=self.budget - self.count_tokens(files) - 30).fill(rules[:_MOST_RULES_TRIED])
        order = {rule.id: at for at, rule in enumerate(rules)}
        self.chosen.sort(key=lambda rule: order[rule.id])
        more = f"{count(len(rules) - len(self.chosen), 'more rule')} did not fit here. All the rules are in {files}."
        self.chosen.append(Item("rules", "", "rule", more, "over the cap"))

    def within(self, tokens: int) -> "Packer":
        """Return a packer that adds at most `tokens` more to this one's items."""
        return replace(self, budget=min(self.budget, self.used() + tokens))

    def room(self) -> int:
        return self.budget - self.used()

    def fill_in_order(self, candidates: Sequence[Item], share: float) -> None:
        """Add candidates as `fill` does, but stop at the first that does not fit."""
        room = self.room() * share
        fitting = []
        for item in candidates:
            fitting.append(item := replace(item, tokens=self._cost(item)))
            if (room := room - item.tokens) < 0:
                break
        self.fill(fitting, share)

    def fill(self, candidates: Sequence[Item], share: float = 1.0) -> None:
        """Add candidates, best first, until `share` of the room that is left is used."""
        if not candidates:
            return
        used = self.used()
        limit = used + int((self.budget - used) * share)
        waiting = list(candidates)
        for round_ in range(_ROUNDS):
            settled = len(self.chosen)
            waiting = self._take(waiting, limit - used, may_shorten=round_ == 0)
            while (used := self.used()) > limit and len(self.chosen) > settled:
                waiting = self._give_back(used - limit, settled) + waiting
            if not waiting or (round_ and len(self.chosen) == settled):
                break
        self.left_out += [replace(item, why="no room") for item in waiting]

    def used(self) -> int:
        return self.count_tokens(self.render(arrange(self.chosen), self.request))

    def context(self) -> Context:
        brought = [replace(rule, tokens=self.count_tokens(rule.text) + 2) for rule in rules_brought(self.chosen)]
        items = arrange([*self.chosen, *brought])
        text = self.render(items, self.request)
        return Context(text, self.count_tokens(text), self.budget, tuple(items), tuple(self.left_out))

    def _take(self, waiting: list[Item], room: int, may_shorten: bool) -> list[Item]:
        passed: list[Item] = []
        opened = set(map(_heading, self.chosen))
        for item in waiting:
            can_be_cut = may_shorten and room >= _WORTH_SHORTENING_FOR + _HEADING_TOKENS
            if not item.tokens and not can_be_cut and len(item.text.split()) > room:
                passed.append(item)  # A word is at least a token, so it need not be counted.
                continue
            if room > 3 and not item.tokens:
                item = replace(item, tokens=self._cost(item))
            for_rules = self._cost_of_rules(item) if item.source.rules and room > 3 else 0
            cost = item.tokens + for_rules
            if item.source.spans and any(of_one_turn(other, item) for other in self.chosen):
                cost = self.count_tokens(item.text) if room > 3 else cost  # Its speaker and id are there already.
            if _heading(item) not in opened:
                cost += _HEADING_TOKENS + (6 if item.session else 0)
            if item.tokens and cost <= room:
                self.chosen.append(item)
                opened.add(_heading(item))
                room -= cost
            elif may_shorten and (part := self._part(item, room - for_rules)):
                may_shorten = False
                self.chosen.append(part)
                room -= part.tokens + for_rules
            else:
                passed.append(item)
        return passed

    def _part(self, item: Item, room: int) -> Item | None:
        if item.kind in ("rule", "episode"):
            return None
        if item.session and item.tokens < self.budget // 4:
            return None  # A turn is whole or absent, unless it is a long one.
        if item.source.spans and any(other.section == item.section for other in self.chosen):
            return None  # A passage is cut further only when it would be all there is.
        room -= _HEADING_TOKENS + (12 if item.session else 0)
        keep = room / max(item.tokens, 1)
        while room >= max(_WORTH_SHORTENING_FOR, self.budget // 50) and (part := shorten(item, self.query, keep)):
            if (cost := self._cost(part)) <= room:
                return replace(part, tokens=cost)
            keep *= 0.85
        return None

    def _give_back(self, excess: int, settled: int) -> list[Item]:
        """Drop the last items chosen to save `excess` tokens, and raise their estimated cost for the next round."""
        returned: list[Item] = []
        while excess > 0 and len(self.chosen) > settled:
            item = self.chosen.pop()
            returned.insert(0, replace(item, tokens=item.tokens + min(excess, 20)))
            excess -= item.tokens
        return returned

    def _cost_of_rules(self, file: Item) -> int:
        """Return the tokens of the scoped rules that adding this file would bring."""
        shown = [item for item in self.chosen if item.paths] + rules_brought(self.chosen)
        if not (new := rules_brought([*shown, file])):
            return 0
        return self.count_tokens(self.render(shown + new, "")) - self.count_tokens(self.render(shown, ""))

    def _cost(self, item: Item) -> int:
        """Return what one more item like this adds to a section that is already there."""
        once = self.count_tokens(self.render([item], ""))
        return max(1, self.count_tokens(self.render([item, item], "")) - once)


def _heading(item: Item) -> tuple[str, str | None]:
    return item.section, item.session
