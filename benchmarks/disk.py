"""How much disk conversations take in a vault, beside the size of their transcripts.

python benchmarks/disk.py DATA [TRANSCRIPTS ...]

The conversations in DATA hold only what was said. An agent's own transcripts also hold tool output and bookkeeping.
"""

import argparse
from pathlib import Path

from common import print_table, read_jsonl
from played import Conversation, open_vault, scratch_project


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def measure(transcripts: Path) -> list[float]:
    with scratch_project():
        with open_vault() as vault:
            vault.import_transcripts(transcripts, embed="all")
            vault.compact()
        parts = (vault.path, vault.path / "local", vault.path / "cache")
        return [size(transcripts) / 1e6, *(size(part) / size(transcripts) for part in parts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("transcripts", type=Path, nargs="*", help="folders of an agent's own transcripts")
    options = parser.parse_args()
    conversations = read_jsonl(options.data / "sessions.jsonl")
    rows = [[folder.name, *measure(folder.resolve())] for folder in options.transcripts]
    with scratch_project() as project:
        for conversation in conversations:
            Conversation().say(conversation["turns"])
        rows.append(["Only what was said", *measure(project.parent / "transcripts")])
    print_table(["Transcripts", "MB", "Vault, times that", "Ledger", "Index"], rows)


if __name__ == "__main__":
    main()
