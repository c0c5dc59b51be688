"""Looks for regular expressions in `icecli` whose time grows faster than their input.

python benchmarks/patterns.py [PART_OF_A_PATH ...]

Each pattern, compiled or inline, is run on long runs of short units, made of its own literals and of common
characters. A pattern that is listed may still be harmless, if its caller bounds the text.
"""

import ast
import importlib
import re
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from re import _parser

import icecli

ROOT = Path(icecli.__file__).parent
SIZE = 3000
COMMON = [" ", "\n", "a", "A", "1", ".", "-", "_", "/", "a ", "a.", "a-", "a/", "aA", "1.", " \n", "a\n", "a, "]
CALLS = {"compile", "sub", "subn", "match", "search", "fullmatch", "findall", "finditer", "split"}
ANCHORED = {"match", "fullmatch"}


class Names(dict):
    """A module's names. A local variable in a pattern stands for a plain word."""

    def __missing__(self, name: str) -> str:
        return "word"


def compiled(value, in_table: bool = False) -> Iterator[re.Pattern]:
    """A table may also hold patterns as text."""
    if isinstance(value, re.Pattern):
        yield value
    elif in_table and isinstance(value, str) and re.search(r"\\[bsw]|\(\?", value):
        yield re.compile(value)
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from compiled(each, in_table=True)


def patterns(path: Path) -> Iterator[tuple[str, re.Pattern, str]]:
    """Each with its name or line, and the method that it is run with."""
    module = importlib.import_module(".".join(path.relative_to(ROOT.parent).with_suffix("").parts))
    source = path.read_text(encoding="utf-8")
    for name, value in vars(module).items():
        uses = set(re.findall(rf"\b{name}\b(?! = )(?:\.(\w+))?", source))
        method = min(uses) if uses and uses <= ANCHORED else "finditer"
        if re.search(rf"(?m)^{name}\b", source):
            yield from ((name, pattern, method) for pattern in compiled(value))
    known = [value for value in vars(module).values() if isinstance(value, re.Pattern)]
    for call in ast.walk(ast.parse(source)):
        owner, _, method = ast.unparse(call.func).partition(".") if isinstance(call, ast.Call) else ("", "", "")
        if owner == "re" and method in CALLS:
            try:
                pattern = re.compile(eval(ast.unparse(call.args[0]), dict(vars(module)), Names(vars(module))))
            except (AttributeError, LookupError, NameError, TypeError, re.error):
                print(f"Not built, so not tried: {path.relative_to(ROOT)}:{call.lineno}", file=sys.stderr)
                continue
            if pattern not in known:
                yield f"line {call.lineno}", pattern, method if method in ANCHORED else "finditer"


def openings(tree, before: str = "") -> tuple[set[str], str]:
    """Texts that lead up to each repeat in a parsed pattern, and one text that goes through all of it."""
    found = set()
    for code, value in tree:
        kind = str(code)
        if kind == "LITERAL":
            before += chr(value)
        elif kind == "IN":
            first, member = value[0]
            member = member[0] if str(first) == "RANGE" else member
            by_class = {"CATEGORY_SPACE": " ", "CATEGORY_DIGIT": "1"}
            before += chr(member) if str(first) in ("LITERAL", "RANGE") else by_class.get(str(member), "a")
        elif kind in ("ANY", "NOT_LITERAL"):
            before += "a"
        elif kind == "BRANCH":
            branches = [openings(branch, before) for branch in value[1]]
            found = found.union(*(inner for inner, _ in branches), (text for _, text in branches[:4]))
            before = branches[0][1]
        elif kind == "SUBPATTERN":
            inner, before = openings(value[3], before)
            found |= inner
        elif kind.endswith("_REPEAT"):
            inner, once = openings(value[2], before)
            found |= inner | ({before, once, once[len(before) :]} if value[1] > 1 else set())
            before += once[len(before) :] * min(value[0], 10)
    return found, before


def inputs(pattern: re.Pattern) -> Iterator[tuple[str, str]]:
    """An opening, and the unit that is repeated after it."""
    starts = sorted(openings(_parser.parse(pattern.pattern, pattern.flags))[0] - {""}, key=lambda s: (len(s), s))[:40]
    yield from (("", unit) for unit in COMMON)
    yield from (("", start + gap) for start in starts for gap in ("", " ", "\n"))
    yield from ((start, unit) for start in starts for unit in dict.fromkeys([" ", "\n", "a", start[-1]]))


def seconds(pattern: re.Pattern, method: str, opening: str, unit: str, size: int) -> float:
    text = opening + unit * (size // len(unit)) + "\0§"
    text = text.encode() if isinstance(pattern.pattern, bytes) else text
    started = time.process_time()
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.5)
    try:
        found = getattr(pattern, method)(text)
        list(found if method == "finditer" else ())
    except KeyboardInterrupt:
        return float("inf")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return time.process_time() - started


def slow_input(pattern: re.Pattern, method: str) -> str | None:
    for opening, unit in inputs(pattern):
        if (small := seconds(pattern, method, opening, unit, SIZE)) > 0.001:
            large = seconds(pattern, method, opening, unit, SIZE * 4)
            if large >= 10 * small and seconds(pattern, method, opening, unit, SIZE * 4) >= 10 * small:
                return f"{opening!r} + {unit!r} * N: {large:.2f} s for {SIZE * 4:,} characters"
    return None


def main() -> None:
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    paths = [path for path in sorted(ROOT.rglob("*.py")) if any(part in str(path) for part in sys.argv[1:] or [""])]
    tried = slow = 0
    for path in paths:
        for name, pattern, method in patterns(path) if "import re\n" in path.read_text(encoding="utf-8") else ():
            tried += 1
            if found := slow_input(pattern, method):
                slow += 1
                print(f"{path.relative_to(ROOT)} {name} ({method}): {found}", flush=True)
    print(f"{slow} of {tried} patterns grow faster than their input.")


if __name__ == "__main__":
    main()
