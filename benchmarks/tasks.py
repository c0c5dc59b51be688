"""Tasks in five languages: from a later commit's subject, find the files and the lines that it changed.

python benchmarks/tasks.py DATA/commits.jsonl MIRRORS WORK

MIRRORS holds each repository as OWNER+NAME/repo. WORK keeps the checkouts and their vaults for the next run.
"""

import argparse
import os
import subprocess
from collections import defaultdict
from itertools import chain
from pathlib import Path
from statistics import mean

from code_recall import recall_at_five
from common import PlainBm25, load_token_counter, print_table, read_jsonl, text_chunks

from icecli import Vault

BUDGET = 2000


def check_out(mirror: Path, base: str, folder: Path) -> None:
    """The repository at `base`, with no later commit reachable."""

    def git(*arguments: str) -> str:
        return subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True, text=True).stdout

    subprocess.run(["git", "clone", "-q", "--shared", "--no-checkout", "--no-tags", mirror, folder], check=True)
    git("checkout", "-q", "-B", "task", base)
    git("remote", "remove", "origin")
    for ref in git("for-each-ref", "--format=%(refname)").split():
        if ref != "refs/heads/task":
            git("update-ref", "-d", ref)
    git("reflog", "expire", "--expire=now", "--all")


def has_line(context: str, root: Path, gold: list[list]) -> bool:
    return any((root / path).read_text("utf-8").split("\n")[line - 1].strip() in context for path, line in gold)


def run_project(root: Path, folder: Path, rows: list[dict]) -> dict[str, list[float]]:
    paths, texts = zip(*text_chunks(root), strict=True)
    baseline, count_tokens = PlainBm25(texts), load_token_counter()
    scores = defaultdict(list)
    with Vault.open(folder, create=True, on_notice=lambda _: None) as vault:
        vault.ingest(root, embed="all")
        for row in rows:
            plain = baseline.search(row["query"], 50)
            scores["Files, BM25"].append(recall_at_five([paths[n] for n in plain], row["gold_files"]))
            found = [hit.path for hit in vault.search(row["query"], limit=50)]
            scores["Files, ice"].append(recall_at_five(found, row["gold_files"]))
            if row["gold_lines"]:
                packed = ""
                for text in (texts[n] for n in plain[:15]):
                    packed += text if count_tokens(packed + text) <= BUDGET else ""
                scores["Lines, BM25"].append(float(has_line(packed, root, row["gold_lines"])))
                context = vault.context(row["query"], budget=BUDGET).text
                scores["Lines, ice"].append(float(has_line(context, root, row["gold_lines"])))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("mirrors", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
    os.environ["ICE_HOME"] = str(options.work / "home")  # So that the user's global vault stays out.
    projects, scores = defaultdict(list), {}
    for row in read_jsonl(options.data):
        projects[row["repo"]].append(row)
    for repo, rows in projects.items():
        name = repo.partition("/")[2]
        root = options.work / "repos" / name
        if not root.exists():
            check_out(options.mirrors / repo.replace("/", "+") / "repo", rows[0]["base"], root)
        scores[name] = run_project(root, options.work / "vaults" / name, rows)
    table = []
    for measure in ("Files, BM25", "Files, ice", "Lines, BM25", "Lines, ice"):
        columns = [each[measure] for each in scores.values()]
        table.append([measure, *map(mean, columns), mean(chain(*columns))])
    print_table(["", *scores, "All"], table)


if __name__ == "__main__":
    main()
