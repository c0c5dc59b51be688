"""How far digests cut tool output, and how many error lines survive, beside keeping the last tokens.

python benchmarks/tool_digests.py DATA/trajectories
"""

import argparse
import re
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
        ["Method", "Outputs", "Times smaller", "Most tokens", "Error lines kept", "Paged back exactly"],
        (
            [
                name,
                len(cut),
                whole / sum(map(count_tokens, cut)),
                max(map(count_tokens, cut)),
                survivors(outputs, cut),
                back,
            ]
            for name, cut, back in (("The end, as long", tails, 0), ("ice", digests, exact))
        ),
    )


if __name__ == "__main__":
    main()
