"""Code recall@5 beside plain BM25, and how the contexts for every fourth query keep to their budget.

python benchmarks/code_recall.py DATA/code.jsonl SOURCES

SOURCES holds one unpacked source distribution a project, in a folder that starts with its name.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import mean

from common import PlainBm25, load_token_counter, print_table, read_jsonl, scratch_vault, text_chunks

BUDGETS = (500, 2000, 4000)


def recall_at_five(paths: list[str], gold: list[str]) -> float:
    return len(set(list(dict.fromkeys(paths))[:5]) & set(gold)) / len(set(gold))


def run_project(root: Path, rows: list[dict], recalls: dict, shares: dict) -> None:
    paths, texts = zip(*text_chunks(root), strict=True)
    baseline, count_tokens = PlainBm25(texts), load_token_counter()
    with scratch_vault() as vault:
        vault.ingest(root, embed="all")
        for row in rows:
            found = (
                [paths[n] for n in baseline.search(row["query"], 50)],
                [hit.path for hit in vault.search(row["query"], limit=50, depth="fast")],
                [hit.path for hit in vault.search(row["query"], limit=50)],
            )
            recalls[row["kind"]].append([recall_at_five(each, row["gold_files"]) for each in found])
            if len(recalls[row["kind"]]) % 4 == 0:
                for budget in BUDGETS:
                    shares[budget].append(count_tokens(vault.context(row["query"], budget=budget).text) / budget)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sources", type=Path)
    options = parser.parse_args()
    projects, recalls, shares = defaultdict(list), defaultdict(list), defaultdict(list)
    for row in read_jsonl(options.data):
        projects[row["project"]].append(row)
    for project, rows in projects.items():
        folders = [p for p in options.sources.iterdir() if p.is_dir() and p.name.lower().startswith(project)]
        if not folders:
            parser.error(f"{options.sources} has no folder for {project}")
        run_project(folders[0], rows, recalls, shares)
    print_table(
        ["Kind", "Rows", "BM25", "ice, words only", "ice"],
        ([kind, len(rows), *map(mean, zip(*rows, strict=True))] for kind, rows in recalls.items()),
    )
    print_table(
        ["Budget", "Contexts", "Over budget", "Mean share used", "Share that use 85%"],
        (
            [budget, len(used), sum(s > 1 for s in used), mean(used), mean(float(s >= 0.85) for s in used)]
            for budget, used in shares.items()
        ),
    )


if __name__ == "__main__":
    main()
