"""What `compact` keeps of real conversations, against labels of what should last.

python benchmarks/learning.py DATA [--model M] [--project NAME] [--out memories.jsonl]

DATA is a folder with sessions.jsonl and sessions-keep.jsonl. Each project gets a vault, and projects run side by side.
"""

import argparse
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import import_messages, print_table, read_jsonl, scratch_vault

from icecli import Vault

LASTING = ("rule", "note")


def matches(one: str, other: str) -> bool:
    """60% of the shorter text's words are in the longer."""
    shorter, longer = sorted((set(re.findall(r"\w+", text.lower())) for text in (one, other)), key=len)
    return bool(shorter) and len(shorter & longer) >= 0.6 * len(shorter)


def learn(folder: Path, sessions: list[dict], labels: list[dict], model: str, dry_run: bool) -> tuple[list, list[dict]]:
    """One project's row of figures, and its memories with the turns that they came from."""
    project, names = sessions[0]["project"], {session["session"] for session in sessions}
    labels = [label for label in labels if label["session"] in names]
    with Vault.init(folder / project, on_notice=lambda _: None) as vault:
        reports = []
        for session in sessions:
            known = {each.id for each in vault.sessions()}
            import_messages(vault, session["turns"], embed="none")
            new = [each.id for each in vault.sessions() if each.id not in known]
            reports += [vault.compact(id_, model=model, dry_run=dry_run) for id_ in new]
        ledger = vault._store.ledger
        turns = {turn.id: turn for session in vault.sessions() for turn in ledger.turns(session.id)}
        memories = [
            {
                "project": project,
                "kind": memory.kind,
                "text": memory.text,
                "by": memory.meta["by"],
                "labels": [label["label"] for label in labels if matches(label["quote"], memory.text)],
                "role": turn.role,
                "turn": turn.text,
            }
            for memory in vault.memories()
            if memory.kind != "digest" and "ends" not in memory.meta and (turn := turns.get(memory.meta.get("from")))
        ]
    wanted = [label["quote"] for label in labels if label["label"] in LASTING]
    row = [
        project,
        len(sessions),
        *(sum(getattr(r, n) for r in reports) for n in ("calls", "tokens", "unread", "dropped")),
    ]
    row += [len(wanted), sum(any(matches(quote, each["text"]) for each in memories) for quote in wanted)]
    from_users = [each for each in memories if each["role"] == "user"]
    for place in ("rule", "note", "inbox"):
        group = [
            each for each in from_users if place == (each["kind"] if each["kind"] in ("rule", "inbox") else "note")
        ]
        row += [len(group), sum(not each["labels"] for each in group)]
    return [*row, len(memories) - len(from_users)], memories


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="none")
    parser.add_argument("--project", action="append")
    parser.add_argument("--jobs", type=int, default=6, help="projects at once; 1 for a local model")
    parser.add_argument("--dry-run", action="store_true", help="only count calls and tokens")
    parser.add_argument("--out", type=Path, help="save the memories and their turns, for a judge")
    args = parser.parse_args()
    labels, projects = read_jsonl(args.data / "sessions-keep.jsonl"), {}
    for session in read_jsonl(args.data / "sessions.jsonl"):
        if not args.project or session["project"] in args.project:
            projects.setdefault(session["project"], []).append(session)
    if not projects:
        parser.error("no project has that name")
    with scratch_vault() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        folder = scratch.path.parent
        results = list(pool.map(lambda each: learn(folder, each, labels, args.model, args.dry_run), projects.values()))
    rows = [row for row, _ in results]
    header = ["Project", "Conversations", "Calls", "Tokens", "Unread", "Dropped", "Labels", "Found"]
    header += ["Rules", "Junk", "Notes", "Junk", "Inbox", "Junk", "The assistant's"]
    print_table(header, [*rows, ["all", *map(sum, zip(*(row[1:] for row in rows), strict=True))]])
    if args.out:
        lines = [json.dumps(memory, ensure_ascii=False) + "\n" for _, memories in results for memory in memories]
        args.out.write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    main()
