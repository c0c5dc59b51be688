"""LoCoMo evidence recall within a token budget, beside BM25, MiniLM and their rank fusion.

python benchmarks/conversation_recall.py DATA/locomo.json [--plot docs/recall.svg]
"""

import argparse
import json
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

from common import PlainBm25, PlainVectors, load_token_counter, print_table, scratch_vault

BUDGETS = (1000, 2000)
PLOTTED_BUDGETS = (250, 500, 1000, 2000, 4000)


def sessions_of(sample: dict) -> list[list[dict]]:
    talk = sample["conversation"]
    return [
        [
            {
                "id": turn["dia_id"],
                "role": "user",
                "name": turn["speaker"],
                "timestamp": talk[f"{key}_date_time"],
                "content": turn["text"] + (f" [photo: {turn['blip_caption']}]" if turn.get("blip_caption") else ""),
            }
            for turn in talk[key]
        ]
        for key in talk
        if re.fullmatch(r"session_\d+", key)
    ]


def questions_of(sample: dict, turns: list[dict]) -> list[tuple[str, int, list[str]]]:
    texts = {turn["id"]: " ".join(turn["content"].split()) for turn in turns}
    asked = [(qa["question"], qa["category"], [texts[e] for e in qa["evidence"] if e in texts]) for qa in sample["qa"]]
    return [(question, category, evidence) for question, category, evidence in asked if category <= 4 and evidence]


def import_sessions(vault, sessions: list[list[dict]]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for number, turns in enumerate(sessions):
            Path(folder, f"{number}.json").write_text(json.dumps(turns))
        vault.import_transcripts(folder)


def fuse(*rankings: list[int]) -> list[int]:
    scores = defaultdict(float)
    for ranking in rankings:
        for rank, row in enumerate(ranking):
            scores[row] += 1 / (60 + rank)
    return sorted(scores, key=lambda row: -scores[row])


def pack(ranking: list[int], lines: list[str], costs: list[int], budget: int) -> str:
    chosen = []
    for row in ranking:
        if costs[row] <= budget:
            chosen.append(lines[row])
            budget -= costs[row]
    return "\n".join(chosen)


def run_sample(sample: dict, budgets: tuple[int, ...], depths: list[str], recalls: dict) -> None:
    sessions, count_tokens = sessions_of(sample), load_token_counter()
    turns = [turn for session in sessions for turn in session]
    lines = [f"{turn['name']}: {turn['content']}" for turn in turns]
    costs = [count_tokens(line) + 1 for line in lines]
    bm25, vectors = PlainBm25(lines), PlainVectors(lines)
    with scratch_vault() as vault:
        import_sessions(vault, sessions)
        for question, category, evidence in questions_of(sample, turns):
            rankings = {"BM25": bm25.search(question, 300), "MiniLM": vectors.search(question, 300)}
            rankings["Rank fusion"] = fuse(*rankings.values())
            for budget in budgets:
                outputs = {name: pack(ranking, lines, costs, budget) for name, ranking in rankings.items()}
                outputs |= {f"ice {d}": vault.context(question, budget=budget, depth=d).text for d in depths}
                for name, output in outputs.items():
                    assert not name.startswith("ice") or count_tokens(output) <= budget
                    flat = " ".join(output.split())
                    recalls[budget, name].append((category, mean(float(text in flat) for text in evidence)))


def plot(recalls: dict, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(6, 3.6), layout="constrained")
    for name in dict.fromkeys(name for _, name in recalls):
        axes.plot(PLOTTED_BUDGETS, [mean(r for _, r in recalls[b, name]) for b in PLOTTED_BUDGETS], "o-", label=name)
    axes.set(xscale="log", xlabel="Budget in tokens", ylabel="Evidence recall", title="LoCoMo")
    axes.set_xticks(PLOTTED_BUDGETS, map(str, PLOTTED_BUDGETS))
    axes.minorticks_off()
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--depths", nargs="+", default=["auto"])
    options = parser.parse_args()
    recalls = defaultdict(list)
    for sample in json.loads(options.data.read_text("utf-8")):
        run_sample(sample, PLOTTED_BUDGETS if options.plot else BUDGETS, options.depths, recalls)
    print_table(
        ["Tokens", "Method", "Questions", "All", "1 multi-hop", "2 temporal", "3 open-domain", "4 single-hop"],
        (
            [*key, len(rows), mean(r for _, r in rows), *(mean(r for c, r in rows if c == n) for n in range(1, 5))]
            for key, rows in recalls.items()
            if key[0] in BUDGETS
        ),
    )
    if options.plot:
        plot(recalls, options.plot)


if __name__ == "__main__":
    main()
