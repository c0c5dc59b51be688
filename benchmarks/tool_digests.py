"""How far digests cut tool output, and how many error lines survive, beside keeping the last tokens.

python benchmarks/tool_digests.py DATA/trajectories
"""

import argparse
import re
from collections import Counter
from pathlib import Path

from common import load_token_counter, print_table, scratch_vault, tool_outputs

ERROR_LINE = re.compile(r"(?m)^(?:E {2,}\S|FAILED |ERROR\b|\W*\w*(?:Error|Exception):|Traceback ).*")


def survivors(outputs: list[str], digests: list[str]) -> str:
    """A line counts if its first 60 characters are there."""
    pairs = zip(outputs, digests, strict=True)
    kept = [
        " ".join(line.split())[:60] in " ".join(digest.split())
        for output, digest in pairs
        for line in set(ERROR_LINE.findall(output))
    ]
    return f"{sum(kept)} of {len(kept)}"


def first_lines(output: str) -> list[tuple[str, str]]:
    """Each error's first line, and its line number if pytest gives one below. Later `E` lines only continue it."""
    found = re.finditer(r"(?m)^(E {2,}\S.*)(?:\nE(?: .*)?$)*(?:\s+\S+(:\d+): \w+$)?|" + ERROR_LINE.pattern[4:], output)
    return list(dict.fromkeys((error[1] or error[0], error[2] or "") for error in found))


def errors_kept(outputs: list[str], digests: list[str]) -> str:
    kept = [
        " ".join(line.split())[:40] in " ".join(digest.split()) and place in digest
        for output, digest in zip(outputs, digests, strict=True)
        for line, place in first_lines(output)
    ]
    return f"{sum(kept)} of {len(kept)}"


def print_misses(outputs: list[str], digests: list[str]) -> None:
    misses: Counter[str] = Counter()
    for output, digest in zip(outputs, digests, strict=True):
        firsts = {line for line, _ in first_lines(output)}
        for line in set(ERROR_LINE.findall(output)):
            if " ".join(line.split())[:60] in " ".join(digest.split()):
                continue
            if line in firsts:
                misses["an error's first line"] += 1
            elif re.match(r"E +(and|with|fnmatch|nomatch|remains unmatched): ", line):
                misses["a later line: pytest's log of matching a pattern against another run's output"] += 1
            else:
                misses["another later line"] += 1
    print_table(["Error lines that ice left out", "Count"], misses.most_common())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    outputs, count_tokens = tool_outputs(parser.parse_args().data), load_token_counter()
    with scratch_vault() as vault:
        calls = [vault.finish_call(vault.start_call("tool").handle, output) for output in outputs]
        exact = sum(vault.tool_output(call.handle) == out.encode() for call, out in zip(calls, outputs, strict=True))
    digests = [call.text for call in calls]
    tails = [output[-len(digest) :] for output, digest in zip(outputs, digests, strict=True)]
    whole = sum(map(count_tokens, outputs))
    print_table(
        [
            "Method",
            "Outputs",
            "Times smaller",
            "Most tokens",
            "Error lines kept",
            "Errors with place",
            "Paged back exactly",
        ],
        (
            [
                name,
                len(cut),
                whole / sum(map(count_tokens, cut)),
                max(map(count_tokens, cut)),
                survivors(outputs, cut),
                errors_kept(outputs, cut),
                back,
            ]
            for name, cut, back in (("The end, as long", tails, 0), ("ice", digests, exact))
        ),
    )
    print_misses(outputs, digests)


if __name__ == "__main__":
    main()
