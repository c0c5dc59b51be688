"""Whether the answer to a question about real conversations is in its context, beside BM25 over whole turns.

python benchmarks/session_recall.py DATA [--depths auto deep]
"""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

from common import PlainBm25, load_token_counter, print_table, read_jsonl, scratch_vault
from conversation_recall import pack

BUDGETS = (500, 1000, 2000)


def import_conversations(vault, conversations: list[dict]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for conversation in conversations:
            Path(folder, f"{conversation['session']}.json").write_text(json.dumps(conversation["turns"]))
        vault.import_transcripts(folder, embed="all")


def is_answered(question: dict, output: str) -> bool:
    flat = " ".join(output.split())
    return any(" ".join(evidence["quote"].split()) in flat for evidence in question["evidence"])


def run_project(conversations: list[dict], questions: list[dict], depths: list[str], results: dict) -> None:
    count_tokens = load_token_counter()
    lines = [f"{turn['role']}: {turn['content']}" for conversation in conversations for turn in conversation["turns"]]
    costs, bm25 = [count_tokens(line) + 1 for line in lines], PlainBm25(lines)
    with scratch_vault() as vault:
        import_conversations(vault, conversations)
        for question in questions:
            asked = question["question"]
            for budget in BUDGETS:
                outputs = {"BM25, whole turns": pack(bm25.search(asked, 300), lines, costs, budget)}
                outputs |= {f"ice {d}": vault.context(asked, budget=budget, depth=d).text for d in depths}
                for name, output in outputs.items():
                    tokens = count_tokens(output)
                    assert not name.startswith("ice") or tokens <= budget
                    results[budget, name].append((float(is_answered(question, output)), tokens))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--depths", nargs="+", default=["auto"])
    options = parser.parse_args()
    conversations = read_jsonl(options.data / "sessions.jsonl")
    questions = read_jsonl(options.data / "sessions-questions.jsonl")
    results = defaultdict(list)
    for project in dict.fromkeys(question["project"] for question in questions):
        own = [[row for row in rows if row["project"] == project] for rows in (conversations, questions)]
        run_project(*own, options.depths, results)
    print_table(
        ["Budget", "Method", "Questions", "Answer is there", "Tokens used"],
        (
            [*key, len(rows), mean(found for found, _ in rows), round(mean(tokens for _, tokens in rows))]
            for key, rows in results.items()
        ),
    )


if __name__ == "__main__":
    main()
