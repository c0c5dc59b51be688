"""How many stated rules compaction keeps and pins with no model, and how many it pins from bug reports.

python benchmarks/rules.py DATA
"""

import argparse
import re
from pathlib import Path
from statistics import mean

from common import import_messages, print_table, read_jsonl, scratch_vault

KEYWORDS = re.compile(r"(?i)\b(always|never|must|from now on)\b")


def stands_in(literal: str, texts: list[str]) -> float:
    return float(any(re.search(rf"(?<!\w){re.escape(literal)}(?!\w)", text) for text in texts))


def by_keywords(turns: list[dict]) -> list[str]:
    sentences = (s for turn in turns if turn["role"] == "user" for s in re.split(r"(?<=[.!?])\s+|\n", turn["content"]))
    return [sentence for sentence in sentences if KEYWORDS.search(sentence)]


def by_ice(turns: list[dict]) -> tuple[list[str], list[str]]:
    """What is pinned, and all that is kept."""
    with scratch_vault() as vault:
        import_messages(vault, turns, embed="none")
        vault.compact(model="none")
        memories = [memory for memory in vault.memories() if memory.kind not in ("digest", "task")]
    return [memory.text for memory in memories if memory.kind == "rule"], [memory.text for memory in memories]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    dialogues = read_jsonl(data / "rules.jsonl")
    reports = [
        [{"role": "user", "content": r["query"]}] for r in read_jsonl(data / "code.jsonl") if r["kind"] == "issue"
    ]
    rows = []
    for name, method in (("Keywords", lambda turns: [by_keywords(turns)] * 2), ("ice", by_ice)):
        found = [
            (literal, *outcome)
            for row in dialogues
            for outcome in [method(row["turns"])]
            for literal in row["literals"]
        ]
        kept, pinned = (mean(stands_in(each[0], each[column]) for each in found) for column in (2, 1))
        rows.append([name, len(found), kept, pinned, len(reports), mean(float(len(method(r)[0])) for r in reports)])
    print_table(["Method", "Rules", "Pinned or offered", "Pinned", "Reports", "False pins each"], rows)


if __name__ == "__main__":
    main()
