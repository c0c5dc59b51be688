"""How often a request finds its own preference in the top 30, beside BM25 and MiniLM.

python benchmarks/preference_recall.py DATA/preferences.jsonl
"""

import argparse
from pathlib import Path
from statistics import mean

from common import PlainBm25, PlainVectors, print_table, read_jsonl, scratch_vault

TOP = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    rows = read_jsonl(parser.parse_args().data)
    notes = [" ".join(row["preference"].split()) for row in rows]
    bm25, vectors = PlainBm25(notes), PlainVectors(notes)
    with scratch_vault() as vault:
        (vault.path / "NOTES.md").write_text("## Preferences\n\n" + "".join(f"- {note}\n" for note in notes), "utf-8")
        methods = {
            "BM25": lambda request: [notes[n] for n in bm25.search(request, TOP)],
            "MiniLM": lambda request: [notes[n] for n in vectors.search(request, TOP)],
            "ice": lambda request: [hit.text for hit in vault.search(request, limit=TOP)],
        }
        pairs = list(zip(notes, rows, strict=True))
        shares = [mean(float(note in find(row["request"])) for note, row in pairs) for find in methods.values()]
    print_table(["Requests", *methods], [[len(rows), *shares]])


if __name__ == "__main__":
    main()
