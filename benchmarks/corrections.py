"""How often a correction archives the old note, and a lookalike wrongly does, beside a word-overlap baseline.

python benchmarks/corrections.py benchmarks/data/corrections-test.jsonl [--model M | --newer]

With a model, the pairs are shuffled over a few vaults, and `dream` reads each vault in one prompt.
"""

import argparse
import os
import random
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from itertools import product
from pathlib import Path
from statistics import mean

from common import print_table, read_jsonl, scratch_vault

from icecli import Vault
from icecli.base.ids import make_id
from icecli.base.terms import content_terms
from icecli.vault.document import asked_about


def by_overlap(pair: dict) -> float:
    old, new = (set(re.findall(r"\w+", pair[side].lower())) for side in ("old", "new"))
    return float(len(old & new) >= len(old | new) / 2)


def by_ice(pair: dict) -> tuple[float, float]:
    """Whether the old note was archived, and whether the two were raised for review."""
    with scratch_vault() as vault:
        vault.remember(pair["old"])
        vault.remember(pair["new"])
        return float(len(vault.memories(kind="archive"))), float(len(vault.memories(kind="inbox")))


def deal(pairs: list[dict], vaults: int) -> list[list[dict]]:
    """Pairs on one subject would correct each other, so each goes to the vault where it resembles least."""
    hands: list[list[tuple[dict, set[str]]]] = [[] for _ in range(vaults)]
    for pair in random.Random(0).sample(pairs, len(pairs)):
        terms = content_terms(f"{pair['old']} {pair['new']}")
        with_room = [hand for hand in hands if len(hand) < len(pairs) / vaults]
        likeness = [
            max((len(terms & other) / len(terms | other) for _, other in hand), default=0) for hand in with_room
        ]
        with_room[likeness.index(min(likeness))].append((pair, terms))
    return [[pair for pair, _ in hand] for hand in hands if hand]


def by_model(pairs: list[dict], folder: Path, model: str) -> list[tuple[dict, tuple[float, float]]]:
    """As `by_ice`. The notes are written into the file, so that only `dream` judges them."""
    days, notes = random.Random(0), []
    for number, pair in enumerate(pairs):
        for side, day in zip(("old", "new"), sorted(days.sample(range(365), 2)), strict=True):
            notes.append((date(2025, 1, 1) + timedelta(day), make_id(side, str(number), pair[side]), pair[side]))
    with Vault.open(folder, create=True, on_notice=lambda _: None):
        lines = [f"- {text} <!-- ice id={id_} at={day}T12:00Z -->\n" for day, id_, text in sorted(notes)]
        (folder / "NOTES.md").write_text("## Facts\n\n" + "".join(lines), "utf-8")
    with Vault.open(folder, on_notice=warn_if_unread) as vault:
        vault.dream(model=model)
        archived = {memory.id for memory in vault.memories(kind="archive")}
        raised = [asked_about(item.meta) for item in vault.memories(kind="inbox")]
    ids = [(old[1], new[1]) for old, new in zip(notes[::2], notes[1::2], strict=True)]
    outcomes = []
    for pair, (old, new) in zip(pairs, ids, strict=True):
        won = old in archived and new not in archived
        is_archived = won if pair["label"] == "correction" else old in archived or new in archived
        outcomes.append((pair, (float(is_archived), float({old, new} in raised))))
    return outcomes


def print_newer_notes(pairs: list[dict]) -> None:
    """Print how often a search for the old note brings the new one, in vaults of 50 pairs where nothing is archived."""
    outcomes: dict[str, list[tuple[bool, bool]]] = {"correction": [], "lookalike": []}
    for hand in deal(pairs, max(1, len(pairs) // 50)):
        with scratch_vault() as vault:
            lines = [
                f"- {pair[side]} <!-- ice id={make_id(side, str(number))} at={year}-01-01T12:00Z -->\n"
                for side, year in (("old", 2024), ("new", 2025))
                for number, pair in enumerate(hand)
            ]
            (vault.path / "NOTES.md").write_text("## Facts\n\n" + "".join(lines), "utf-8")
            for number, pair in enumerate(hand):
                flag = next(hit.flag for hit in vault.search(pair["old"]) if hit.id == make_id("old", str(number)))
                named = set(flag.partition("see ")[2].split()) - {"and"}
                own = make_id("new", str(number))
                outcomes[pair["label"]].append((own in named, bool(named - {own})))
    rows = [[label, len(each), *map(mean, zip(*each, strict=True))] for label, each in outcomes.items()]
    print_table(["Label", "Pairs", "Flagged, and its new note comes", "Flagged for another pair's note"], rows)


def warn_if_unread(notice: str) -> None:
    if not notice.startswith("Replaced"):
        print(notice, file=sys.stderr)


def by_model_at_once(pairs: list[dict], model: str, vaults: int) -> list[tuple[dict, tuple[float, float]]]:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(vaults) as pool:
        os.environ["ICE_HOME"] = f"{folder}/home"
        runs = [pool.submit(by_model, hand, Path(folder, str(n)), model) for n, hand in enumerate(deal(pairs, vaults))]
        return [outcome for run in runs for outcome in run.result()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="As for `ice dream`.")
    parser.add_argument("--vaults", type=int, default=6, help="With a model: how many, and so how many prompts.")
    parser.add_argument("--newer", action="store_true", help="Measure which newer notes come with an old one.")
    options = parser.parse_args()
    pairs, rows = read_jsonl(options.data), []
    if options.newer:
        print_newer_notes(pairs)
        return
    if options.model:
        judged = by_model_at_once(pairs, options.model, options.vaults)
    else:
        judged = [(pair, by_ice(pair)) for pair in pairs]
    outcomes = [(pair, (*outcome, by_overlap(pair))) for pair, outcome in judged]
    styles = sorted({pair["style"] for pair in pairs if "style" in pair})
    for label, style in product(("correction", "lookalike"), [*styles, "all"]):
        group = [each for pair, each in outcomes if pair["label"] == label and style in ("all", pair.get("style"))]
        rows.append([label, style, len(group), *map(mean, zip(*group, strict=True))])
    print_table(["Label", "Style", "Pairs", "Archived", "Raised for review", "Archived by word overlap"], rows)


if __name__ == "__main__":
    main()
