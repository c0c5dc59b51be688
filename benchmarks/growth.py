"""How processor time grows when the input is ten times the size. It needs no data, and bears a busy machine.

python benchmarks/growth.py [PART_OF_A_NAME ...]

Each case fills a scratch vault, and returns the work to time. The time of git's processes is counted too.
"""

import json
import random
import resource
import sys
from collections.abc import Callable
from functools import partial

from common import import_messages, print_table, scratch_vault

from icecli import Vault
from icecli.hooks import capture
from icecli.sdk.operations import run_changing

Work = Callable[[], object]
WORDS = [
    a + b + c for a in ("ba", "de", "fi", "go", "ku", "la", "mo") for b in "klmnprstvz" for c in ("an", "et", "or")
]


def processor_seconds(work: Work) -> float:
    def used() -> float:
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    before = used()
    work()
    return used() - before


def sentence(number: int) -> str:
    return f"The {' '.join(random.Random(number).sample(WORDS, 9))}."


def talk(*said: str) -> list[dict[str, str]]:
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(said)]


def importing(vault: Vault, talks: list[list[dict[str, str]]]) -> Work:
    path = vault.path.with_name("talks.jsonl")
    path.write_text("".join(json.dumps({"messages": each}) + "\n" for each in talks))
    return partial(vault.import_transcripts, path, embed="none")


def write_notes(vault: Vault, notes: list[str]) -> None:
    (vault.path / "NOTES.md").write_text("## Facts\n\n" + "".join(f"- {note}\n" for note in notes))


def marked_notes(vault: Vault, size: int) -> None:
    write_notes(vault, [f"{sentence(n)} <!-- ice id=n{n:09} at=2026-01-01T00:00Z -->" for n in range(size)])
    vault.remember("The notes are committed and indexed.")


def import_(vault: Vault, size: int) -> Work:
    return importing(vault, [talk(*(sentence(n * 20 + at) for at in range(20))) for n in range(size)])


def compact(vault: Vault, size: int) -> Work:
    import_(vault, size)()
    return partial(vault.compact, model="none")


def dream(vault: Vault, size: int) -> Work:
    marked_notes(vault, size)
    import_(vault, size // 20)()
    return partial(vault.dream, model="none")


def purge(vault: Vault, size: int) -> Work:
    marked_notes(vault, size)
    import_(vault, size // 20)()
    vault.remember("The door code is plum orchard.")
    vault.ingest(embed="all")
    return partial(vault.forget, match="plum orchard", purge=True)


def purge_of_commits(vault: Vault, size: int) -> Work:
    vault.remember("The door code is plum orchard.")
    for n in range(size):
        vault.remember(sentence(n))
    return partial(vault.forget, match="plum orchard", purge=True)


def remember(vault: Vault, size: int) -> Work:
    marked_notes(vault, size)
    return lambda: [vault.remember(sentence(size + n)) for n in range(5)]


def context(vault: Vault, size: int) -> Work:
    marked_notes(vault, size)
    import_(vault, size // 20)()
    vault.ingest(embed="all")
    return lambda: [vault.context(sentence(n)) for n in range(5)]


def run_of(character: str, vault: Vault, size: int) -> Work:
    import_messages(vault, talk(f"fix the parser{character * size}thanks"), embed="none")
    return lambda: (vault.compact(model="none"), vault.context("fix the parser"))


def openings(opening: str, vault: Vault, size: int) -> Work:
    return importing(vault, [talk(opening.format(n), f"answer {n}") for n in range(size)])


def services(size: int) -> list[str]:
    return [f"Service svc{n} listens on port {10000 + n}." for n in range(size)]


def dream_of_lookalikes(vault: Vault, size: int) -> Work:
    write_notes(vault, services(size))
    return partial(vault.dream, model="none")


def pasted_notes(vault: Vault, size: int) -> Work:
    write_notes(vault, services(size))
    return partial(vault.context, "Which port does svc42 listen on?")


def one_more_turn(vault: Vault, megabytes: int) -> Work:
    """The background job's work after one turn of a long Claude Code conversation, which is mostly tool output."""
    path = vault.path.with_name("live.jsonl")

    def add_turn(n: int) -> None:
        output = {"type": "tool_result", "tool_use_id": f"t{n}", "content": "\n".join(map(sentence, range(n, n + 700)))}
        call = {"type": "tool_use", "id": f"t{n}", "name": "Bash", "input": {"command": f"make {n}"}}
        said = ("user", sentence(n)), ("assistant", [call]), ("user", [output]), ("assistant", sentence(-n))
        with path.open("a") as file:
            for at, (role, content) in enumerate(said, 4 * n):
                record = {"type": role, "sessionId": "live", "uuid": str(at), "parentUuid": str(at - 1)}
                file.write(json.dumps(record | {"message": {"role": role, "content": content}}) + "\n")

    def job() -> None:
        run_changing(vault._store, capture.record, vault._store, "live", "claude-code", path)

    for n in range(turns := max(2, megabytes * 20)):
        add_turn(n)
    job()
    return lambda: [(add_turn(turns + n), job()) for n in range(5)]


CASES: list[tuple[str, Callable[[Vault, int], Work], int]] = [
    ("The job after a turn, five times: megabytes of transcript", one_more_turn, 5),
    ("`import`: conversations of 20 turns", import_, 30),
    ("`compact`: conversations of 20 turns", compact, 10),
    ("`dream`: notes, and as many turns", dream, 200),
    ("`forget --purge`: notes, and as many turns", purge, 100),
    ("`forget --purge`: commits of one growing file", purge_of_commits, 200),
    ("`Vault.remember`, five times: notes", remember, 1000),
    ("`Vault.context`, five times: notes, and as many turns", context, 100),
    ("`compact` and `context`: newlines in one turn", partial(run_of, "\n"), 10_000),
    # A shorter run has so few passages that the first read embeds them, which a longer one leaves to `ice ingest`.
    ("`compact` and `context`: backticks in one turn", partial(run_of, "`"), 40_000),
    ("`import`: conversations with one opening", partial(openings, "hi"), 100),
    ("`import`: conversations with different openings", partial(openings, "hi {}"), 100),
    ("`dream`: notes that differ only in their numbers", dream_of_lookalikes, 200),
    ("The first `context`: pasted notes", pasted_notes, 500),
]


def measure(case: Callable[[Vault, int], Work], size: int) -> float:
    with scratch_vault() as vault:
        return processor_seconds(case(vault, size))


def main() -> None:
    rows = []
    for name, case, size in CASES:
        if any(part in name for part in sys.argv[1:] or [""]):
            measure(case, size // 10)  # Imports and models are loaded, which would flatter the ratio.
            small, large = measure(case, size), measure(case, size * 10)
            rows.append([name, f"{size:,}", small, large, f"{large / small:.1f}"])
    print_table(["Work", "Size", "Seconds", "At ten times the size", "Ratio"], rows)


if __name__ == "__main__":
    main()
