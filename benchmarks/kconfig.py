"""Vague questions at Linux's size. A Kconfig entry's help is the question, and its Makefile line names the answer.

python benchmarks/kconfig.py LINUX                  ingests the tree first, which takes minutes
python benchmarks/kconfig.py LINUX --vault VAULT    one that has it already, as `speed.py tree --keep` leaves
"""

import argparse
import random
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, median
from unittest.mock import patch

from common import print_table, scratch_vault

from icecli import Vault
from icecli.index import packed
from icecli.retrieval import code, words

ENTRY = re.compile(r"(?m)^(?:menu)?config[ \t]+(\w+)\n((?:[ \t].*\n|\n)*)")
HELP = re.compile(r"(?m)^[ \t]+help[ \t]*\n")
OBJECT = re.compile(r"(?m)^obj-\$\(CONFIG_(\w+)\)[ \t]*[+:]=[ \t]*([\w/-]+)\.o[ \t]*$")


def questions(root: Path) -> list[tuple[str, str]]:
    """Help texts, each on one line, of the entries that build exactly one C file; and that file."""
    answers = defaultdict(set)
    for makefile in root.rglob("Makefile"):
        for name, built in OBJECT.findall(makefile.read_text("utf-8", "replace")):
            answers[name].add(makefile.parent / f"{built}.c")
    found = []
    for kconfig in sorted(path for path in root.rglob("Kconfig*") if path.is_file()):
        for name, body in ENTRY.findall(kconfig.read_text("utf-8", "replace")):
            text = " ".join("".join(HELP.split(body, 1)[1:]).split())
            if text and len(answers[name]) == 1 and (answer := min(answers[name])).is_file():
                found.append((text, answer.relative_to(root).as_posix()))
    return found


@contextmanager
def nothing_pruned() -> Iterator[None]:
    """Every term scores every row that holds it. The best 2,000 chunks are ranked, and all of the best files'."""
    limits = ("_POSTINGS", "_POSTINGS_IF_HUGE", "_MOST_ASKED")
    with (
        patch.object(packed, "_SCORED_IN_FULL", sys.maxsize),
        patch.multiple(words, **dict.fromkeys(limits, sys.maxsize)),
        patch.object(code, "_CANDIDATES_IF_HUGE", 2000),
    ):
        yield


def score(vault: Vault, sample: list[tuple[str, str]]) -> list[float]:
    found, times = [], []
    for text, answer in sample:
        started = time.perf_counter()
        hits = vault.search(text, limit=50)
        times.append(time.perf_counter() - started)
        found.append(answer in list(dict.fromkeys(hit.path for hit in hits if hit.path.endswith(".c")))[:5])
    return [float(mean(found)), median(times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("linux", type=Path)
    parser.add_argument("--vault", type=Path)
    parser.add_argument("--questions", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    sample = random.Random(options.seed).sample(questions(options.linux), options.questions)
    with Vault.open(options.vault) if options.vault else scratch_vault() as vault:
        if not options.vault:
            vault.ingest(options.linux, embed="none", ignore=False)
        rows = [["As it is", *score(vault, sample)]]
        with nothing_pruned():
            rows.append(["Nothing pruned", *score(vault, sample)])
    print_table(["Ranking", "Among the first five C files", "Median seconds"], rows)


if __name__ == "__main__":
    main()
