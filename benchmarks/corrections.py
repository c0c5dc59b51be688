"""How often a correction archives the old note, and a lookalike wrongly does, beside a word-overlap baseline.

python benchmarks/corrections.py benchmarks/data/corrections-test.jsonl
"""

import argparse
import re
from pathlib import Path
from statistics import mean

from common import print_table, read_jsonl, scratch_vault


def by_overlap(pair: dict) -> tuple[float, float]:
    old, new = (set(re.findall(r"\w+", pair[side].lower())) for side in ("old", "new"))
    return float(len(old & new) >= len(old | new) / 2), 0.0


def by_ice(pair: dict) -> tuple[float, float]:
    """Whether the old note was archived, and whether the two were raised for review."""
    with scratch_vault() as vault:
        vault.remember(pair["old"])
        vault.remember(pair["new"])
        return float(len(vault.memories(kind="archive"))), float(len(vault.memories(kind="inbox")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    pairs, rows = read_jsonl(parser.parse_args().data), []
    for name, method in (("Half the words shared", by_overlap), ("ice", by_ice)):
        for label in ("correction", "lookalike"):
            outcomes = [method(pair) for pair in pairs if pair["label"] == label]
            rows.append([name, label, len(outcomes), *map(mean, zip(*outcomes, strict=True))])
    print_table(["Method", "Label", "Pairs", "Archived", "Raised for review"], rows)


if __name__ == "__main__":
    main()
