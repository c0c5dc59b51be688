"""How much the hooks say on real prompts and file reads, and whether they answer questions about the past.

python benchmarks/quiet.py DATA [--judge FILE]
python benchmarks/quiet.py DATA --reads MIRRORS [--judge FILE]

`--judge` saves each injection over 100 tokens with what came before it, as JSON Lines, for a model to judge.
"""

import argparse
import json
import random
from collections import Counter
from itertools import groupby
from pathlib import Path
from statistics import mean

from common import PlainBm25, load_token_counter, print_table, read_jsonl
from conversation_recall import pack
from played import Conversation, days_ago, git, holds, open_vault, require_no_faults, scratch_project

LOUD = 100  # Tokens.
FILES = 100
count_tokens = load_token_counter()


def play(vault, turns: list[dict], age: float) -> list[dict]:
    """Send each prompt, and then record its exchange as the background job would."""
    conversation, prompts, answer = Conversation(days_ago(age)), [], ""
    conversation.start()
    for role, group in groupby(turns, key=lambda turn: turn["role"]):
        for turn in group:
            if role == "user":
                prompts.append(
                    {"before": answer, "prompt": turn["content"], "given": conversation.prompt(turn["content"])}
                )
            answer = turn["content"] if role == "assistant" else answer
            conversation.say([turn])
        if role == "assistant":
            vault.import_transcripts(conversation.transcript, embed="all")
    vault.import_transcripts(conversation.transcript, embed="all")
    vault.compact()
    return prompts


def prompts_and_questions(data: Path) -> list[dict]:
    conversations, questions = read_jsonl(data / "sessions.jsonl"), read_jsonl(data / "sessions-questions.jsonl")
    prompts, answered, baseline = [], [], []
    for project in dict.fromkeys(each["project"] for each in conversations):
        own = [each["turns"] for each in conversations if each["project"] == project]
        lines = [turn["content"] for turns in own for turn in turns]
        bm25, costs = PlainBm25(lines), [count_tokens(line) + 1 for line in lines]
        with scratch_project(), open_vault() as vault:
            for number, turns in enumerate(own):
                prompts += play(vault, turns, len(own) - number)
            for question in (each for each in questions if each["project"] == project):
                asking, quotes = Conversation(), [evidence["quote"] for evidence in question["evidence"]]
                answered.append(float(holds(asking.start() + asking.prompt(question["question"]), quotes)))
                baseline.append(float(holds(pack(bm25.search(question["question"], 300), lines, costs, 1500), quotes)))
            require_no_faults(vault)
    print_table(["Questions", "Answered", "By BM25 in 1,500 tokens"], [[len(answered), mean(answered), mean(baseline)]])
    print_table(["Prompts", "Given anything", f"Over {LOUD} tokens", "Mean tokens"], [sizes(prompts)])
    return prompts


def reads(data: Path, mirrors: Path) -> list[dict]:
    found: dict[str, list[dict]] = {"Most changed": [], "Random": []}
    for repository, commit in {task["repo"]: task["base"] for task in read_jsonl(data / "commits.jsonl")}.items():
        with scratch_project() as project:
            git("clone", "--shared", "--no-checkout", mirrors / repository.replace("/", "+") / "repo", ".")
            git("checkout", "-B", "main", commit)
            files = git("ls-files", "-z").split("\0")[:-1]
            changes = Counter(git("log", "--format=", "--name-only").split("\n"))
            chosen = (
                sorted(files, key=lambda path: -changes[path])[:FILES],
                random.Random(0).sample(files, min(FILES, len(files))),
            )
            with open_vault() as vault:
                vault.ingest(project, embed="none")
                for rows, paths in zip(found.values(), chosen, strict=True):
                    for path in paths:
                        (conversation := Conversation()).fire("SubagentStart")
                        rows.append({"file": f"{repository}/{path}", "given": conversation.read(path)})
                require_no_faults(vault)
    print_table(
        ["Files", "Reads", "Given anything", f"Over {LOUD} tokens", "Mean tokens"],
        ([name, *sizes(rows)] for name, rows in found.items()),
    )
    return [row for rows in found.values() for row in rows]


def sizes(rows: list[dict]) -> list:
    tokens = [count_tokens(row["given"]) for row in rows]
    return [len(rows), mean(float(n > 0) for n in tokens), mean(float(n > LOUD) for n in tokens), round(mean(tokens))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--reads", type=Path, metavar="MIRRORS")
    parser.add_argument("--judge", type=Path)
    options = parser.parse_args()
    data = options.data.resolve()
    rows = reads(data, options.reads.resolve()) if options.reads else prompts_and_questions(data)
    if options.judge:
        loud = (row for row in rows if count_tokens(row["given"]) > LOUD)
        options.judge.write_text("".join(json.dumps(row) + "\n" for row in loud))


if __name__ == "__main__":
    main()
