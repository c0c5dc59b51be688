"""What `ice serve` adds to a call's latency, and its rules, footprint and prefix reuse over 200 turns.

python benchmarks/proxy.py DATA
"""

import argparse
import subprocess
import time
from pathlib import Path
from statistics import median, quantiles

import openai
from common import load_token_counter, loopback_provider, print_table, scratch_vault
from long_conversation import HEADER, flatten, script, sliding_prompts, summary
from speed import ICE

WINDOW = 16000


def play(base_url: str, provider, said: list[tuple[str, str]]) -> list[float]:
    """Milliseconds for each call. The client resends its whole history."""
    client, history, times = openai.OpenAI(base_url=base_url), [], []
    provider.replies, provider.requests = [reply for _, reply in said], []
    for text, reply in said:
        history.append({"role": "user", "content": text})
        started = time.perf_counter()
        client.chat.completions.create(model="scripted", messages=history)
        times.append(1000 * (time.perf_counter() - started))
        history.append({"role": "assistant", "content": reply})
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    said, provider, count_tokens = script(parser.parse_args().data, 200), loopback_provider(), load_token_counter()
    times = {"Direct": play(f"{provider.url}/v1", provider, said)}
    with scratch_vault() as vault:
        serve = [*ICE, "--vault", vault.path, "serve", "--port", "0", "--upstream", f"{provider.url}/v1"]
        with subprocess.Popen([*serve, "--max-input-tokens", str(WINDOW)], stderr=subprocess.PIPE, text=True) as server:
            try:
                times["ice serve"] = play(server.stderr.readline().split()[-1] + "/v1", provider, said)
            finally:
                server.terminate()
    prompts = [flatten(request["messages"]) for request in provider.requests]
    sliding = sliding_prompts(said, WINDOW, count_tokens)
    print_table(HEADER, [summary("Sliding window", sliding, count_tokens), summary("ice serve", prompts, count_tokens)])
    rows = ([name, round(median(each)), round(quantiles(each, n=20)[-1])] for name, each in times.items())
    print_table(["Call", "Median ms", "p95 ms"], rows)


if __name__ == "__main__":
    main()
