"""What `ice serve` adds to a call's latency, and its rules, footprint and prefix reuse over 200 turns.

python benchmarks/proxy.py DATA [OTHER_ICE] [--short]

OTHER_ICE is the program of another version. Each turn goes to every server in turn, so that they share any noise.
"""

import argparse
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median, quantiles

import openai
from common import load_token_counter, loopback_provider, print_table, scratch_vault
from long_conversation import HEADER, flatten, script, sliding_prompts, summary
from speed import ICE, seconds

WINDOW = 16000
DIRECT, OURS, OTHER = "Direct", "ice serve", "The other ice"


@contextmanager
def serving(ice: list, vault: Path, upstream: str) -> Iterator[str]:
    """Gives the server's base URL."""
    serve = [*ice, "--vault", vault, "serve", "--port", "0", "--upstream", upstream, "--max-input-tokens", str(WINDOW)]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(line for line in server.stderr if "Serving on" in line).split()[-1] + "/v1"
        finally:
            server.terminate()


def play(urls: dict[str, str], provider, said: list[tuple[str, str]]) -> tuple[dict[str, list[float]], list[str]]:
    """Milliseconds for each call, and the prompts that we sent on. The client resends its whole history."""
    clients = {name: openai.OpenAI(base_url=url) for name, url in urls.items()}
    history, times, prompts = [], {name: [] for name in urls}, []
    for text, reply in said:
        history.append({"role": "user", "content": text})
        for name, client in clients.items():
            provider.replies, provider.requests = [reply], []
            started = time.perf_counter()
            client.chat.completions.create(model="scripted", messages=history)
            times[name].append(1000 * (time.perf_counter() - started))
            if name == OURS:
                prompts.append(flatten(provider.requests[0]["messages"]))
        history.append({"role": "assistant", "content": reply})
    return times, prompts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("other", type=Path, nargs="?")
    parser.add_argument("--short", action="store_true", help="print only the times")
    options = parser.parse_args()
    said, provider = script(options.data, 200), loopback_provider()
    urls = {DIRECT: f"{provider.url}/v1"}
    with scratch_vault() as vault, ExitStack() as servers:
        urls[OURS] = servers.enter_context(serving(ICE, vault.path, urls[DIRECT]))
        if options.other:
            other, its_vault = [options.other.absolute()], vault.path.with_name("other")
            subprocess.run(
                [*other, "--vault", its_vault, "init"], check=True, capture_output=True, cwd=its_vault.parent
            )
            urls[OTHER] = servers.enter_context(serving(other, its_vault, urls[DIRECT]))
        times, prompts = play(urls, provider, said)
        context = 1000 * median(seconds(lambda text=text: vault.context(text)) for text, _ in said[::7])
    if not options.short:
        count = load_token_counter()
        sliding = sliding_prompts(said, WINDOW, count)
        print_table(HEADER, [summary("Sliding window", sliding, count), summary(OURS, prompts, count)])
    added = {name: median(each) - median(times[DIRECT]) for name, each in times.items()}
    rows = ([name, *map(round, (median(each), quantiles(each, n=20)[-1], added[name]))] for name, each in times.items())
    print_table(["Call", "Median ms", "p95 ms", "Added ms"], rows)
    print(f"Added, against one warm Vault.context of {context:.0f} ms: {added[OURS] / context:.2f}")
    if options.other:
        print(f"Added, against what the other ice adds: {added[OURS] / added[OTHER]:.2f}")


if __name__ == "__main__":
    main()
