"""What `compact` does with rules and facts said in passing, and with one-off requests. Each row gets a vault.

python benchmarks/passing.py [benchmarks/data/passing.jsonl] [--model M] [--jobs N] [--limit N] [--out FILE]

Given the pairs of corrections.py instead, the old note is remembered and the new one is said in a conversation.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean
from threading import Lock

from common import import_messages, print_table, read_jsonl, scratch_vault

from icecli import Vault

SETTING_UP = Lock()  # Only the waiting for a model is worth doing side by side.


def run(folder: Path, row: dict, model: str) -> dict:
    with SETTING_UP:
        vault = Vault.init(folder, on_notice=lambda _: None)
        if "old" in row:
            vault.remember(row["old"])
        import_messages(vault, row.get("turns") or [{"role": "user", "content": row["new"]}], embed="none")
    with vault:
        report = vault.compact(model=model)
        kinds = [memory.kind for memory in report.kept]
        figures = {
            "Pinned": "rule" in kinds,
            "Kept": any(kind != "inbox" for kind in kinds),
            "Kept or offered": bool(kinds),
            "Old archived": any(memory.text == row.get("old") for memory in vault.memories(kind="archive")),
            "Unread": bool(report.unread),
        }
    return {
        **row,
        "kept": [[each.kind, each.text] for each in report.kept],
        "dropped": report.dropped,
        "figures": figures,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=Path(__file__).parent / "data" / "passing.jsonl")
    parser.add_argument("--model", default="none")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--limit", type=int, help="so many rows, spread evenly over the file")
    parser.add_argument("--out", type=Path, help="save each row with what was kept of it")
    args = parser.parse_args()
    rows = read_jsonl(args.data)
    if args.limit and args.limit < len(rows):
        rows.sort(key=lambda row: row["label"])
        rows = [rows[number * len(rows) // args.limit] for number in range(args.limit)]
    with scratch_vault() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        folders = [scratch.path.parent / str(number) for number in range(len(rows))]
        results = list(pool.map(lambda folder, row: run(folder, row, args.model), folders, rows))
    table = []
    for label in sorted({row["label"] for row in rows}):
        group = [list(result["figures"].values()) for result in results if result["label"] == label]
        table.append([label, len(group), *(float(mean(column)) for column in zip(*group, strict=True))])
    print_table(["Label", "Rows", *results[0]["figures"]], table)
    if args.out:
        args.out.write_text("".join(json.dumps(result, ensure_ascii=False) + "\n" for result in results), "utf-8")


if __name__ == "__main__":
    main()
