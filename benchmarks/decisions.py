"""Whether the hooks give an earlier decision whole, for a bug report that hinges on it. The baseline is BM25.

python benchmarks/decisions.py DATA BOLTONS_CLONE [--keep FOLDER] [--show]
"""

import argparse
import re
from pathlib import Path
from statistics import mean, median

from common import PlainBm25, load_token_counter, print_table, read_jsonl
from conversation_recall import pack
from played import Conversation, days_ago, git, holds, open_vault, require_no_faults, scratch_project

COMMIT = "979fa9b"
BASELINE_TOKENS = 1200


def commit_task(task: dict) -> None:
    """Commit a stub of the task's function if it has none, and then its two commits if it has those."""
    module = Path(task["module"])
    if not module.exists():
        module.parent.mkdir(parents=True, exist_ok=True)
        module.write_text(f"def {task['function']}(*args):\n    return args\n")
        git("add", module)
        git("commit", "-m", f"Add {module}", when=days_ago(80))
    before = module.read_text()
    changed = re.sub(rf"(?s)(def {task['function']}\(.*?\):\n)", r"\1    pass\n", before, count=1)
    for message, text, age in zip(task["commits"], (changed, before), (70, 40), strict=False):
        module.write_text(text)
        git("commit", "-am", message, when=days_ago(age))


def build_project(project: Path, boltons: Path, tasks: list[dict], decoys: list[dict]) -> None:
    git("clone", "--shared", "--no-checkout", boltons, ".")
    git("checkout", "-B", "main", COMMIT)
    for number, task in enumerate(tasks):
        commit_task(task)
        for later, turns in enumerate(task["conversations"]):
            Conversation(days_ago(70 + number / 5 - 30 * later)).say(turns)
    for number, decoy in enumerate(decoys):
        Conversation(days_ago(1 + 89 * number / len(decoys))).say(decoy["turns"])
    with open_vault() as vault:
        vault.ingest(project, embed="none")
        vault.import_transcripts(project.parent / "transcripts", embed="all")
        vault.compact()


def score(task: dict, given: str, tokens: int) -> tuple[bool, bool, int]:
    is_whole = all(holds(given, quotes) for quotes in task["parts"])
    return is_whole, not is_whole and holds(given, task["stale"]), tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("boltons", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder in which the projects last between runs")
    parser.add_argument("--show", action="store_true", help="print what each task was given")
    options = parser.parse_args()
    tasks, decoys = read_jsonl(options.data / "decisions.jsonl"), read_jsonl(options.data / "decoys.jsonl")
    count_tokens, boltons, results = load_token_counter(), options.boltons.resolve(), {}
    for source in dict.fromkeys(task["source"] for task in tasks):
        own = [task for task in tasks if task["source"] == source]
        spoken = [*(decoy["turns"] for decoy in decoys), *(turns for task in own for turns in task["conversations"])]
        texts = [turn["content"] for turns in spoken for turn in turns] + [m for task in own for m in task["commits"]]
        bm25, costs = PlainBm25(texts), [count_tokens(text) + 1 for text in texts]
        with scratch_project(options.keep and options.keep / source) as project:
            if not any(project.iterdir()):
                build_project(project, boltons, own, decoys)
            for task in own:
                conversation = Conversation()
                conversation.start()
                given = conversation.prompt(task["request"]), conversation.read(task["module"])
                packed = pack(bm25.search(task["request"], 300), texts, costs, BASELINE_TOKENS)
                ours = score(task, "\n".join(given), sum(map(count_tokens, given)))
                for key in (source, "all"):
                    results.setdefault((key, "ice"), []).append(ours)
                    results.setdefault((key, "BM25"), []).append(score(task, packed, count_tokens(packed)))
                if options.show:
                    print(f"=== {task['name']} {ours}", *given, sep="\n")
            with open_vault() as vault:
                require_no_faults(vault)
    print_table(
        ["Source", "Method", "Tasks", "Whole", "Superseded and alone", "Median tokens"],
        (
            [
                *key,
                len(rows),
                mean(float(r[0]) for r in rows),
                sum(r[1] for r in rows),
                round(median(r[2] for r in rows)),
            ]
            for key, rows in sorted(results.items())
        ),
    )


if __name__ == "__main__":
    main()
