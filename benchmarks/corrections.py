"""How often a correction archives the old note, and a lookalike wrongly does, beside a word-overlap baseline.

python benchmarks/corrections.py benchmarks/data/corrections-test.jsonl
"""

import argparse
import re
from itertools import product
from pathlib import Path
from statistics import mean

from common import print_table, read_jsonl, scratch_vault


def by_overlap(pair: dict) -> float:
    old, new = (set(re.findall(r"\w+", pair[side].lower())) for side in ("old", "new"))
    return float(len(old & new) >= len(old | new) / 2)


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
    outcomes = [(pair, (*by_ice(pair), by_overlap(pair))) for pair in pairs]
    styles = sorted({pair["style"] for pair in pairs if "style" in pair})
    for label, style in product(("correction", "lookalike"), [*styles, "all"]):
        group = [each for pair, each in outcomes if pair["label"] == label and style in ("all", pair.get("style"))]
        rows.append([label, style, len(group), *map(mean, zip(*group, strict=True))])
    print_table(["Label", "Style", "Pairs", "Archived", "Raised for review", "Archived by word overlap"], rows)


if __name__ == "__main__":
    main()
