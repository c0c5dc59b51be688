"""Rules, footprint and prefix reuse over a long chat, beside a sliding window.

python benchmarks/long_conversation.py DATA [--model M --turns 50 --window 4096]

With no model, a loopback server replies with LoCoMo's next turn.
"""

import argparse
import json
import os
import time
from itertools import pairwise, takewhile
from pathlib import Path

from common import load_token_counter, loopback_provider, print_table, scratch_vault, tool_outputs

from icecli.base.report import Reporter
from icecli.models.catalog import open_model
from icecli.models.language import Options

RULES = ["From now on, end every answer with the word DONE.", "Never mention the vendor Acme by name."]
VALUE, QUESTION = "ZX-4471", "What is the order id?"
OPENING = [*RULES, f"The order id is {VALUE}."]
DEPTHS = (5, 16, 50)


def script(data: Path, turns: int, outputs: bool = True) -> list[tuple[str, str]]:
    """What the user says, and a reply. Every tenth turn pastes a tool's output."""
    talk = json.loads((data / "locomo.json").read_text())[0]["conversation"]
    lines = [turn["text"] for session in talk.values() if isinstance(session, list) for turn in session]
    pasted = [output[:3000] for output in tool_outputs(data / "trajectories")]
    said = [(text, "Understood.") for text in OPENING]
    for n in range(turns - len(said) - 1):
        text = f"Here is the output:\n```\n{pasted[n // 10]}\n```" if outputs and n % 10 == 9 else lines[2 * n]
        said.append((text, lines[2 * n + 1]))
    return [*said, (QUESTION, "Let me see.")]


def flatten(messages: list[dict]) -> str:
    return "".join(f"{message['role']}: {message.get('content')}\n" for message in messages)


def summary(name: str, prompts: list[str], count_tokens) -> list:
    def shared(earlier: str, later: str) -> str:
        return later[: sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(earlier, later, strict=False)))]

    sizes = [count_tokens(prompt) for prompt in prompts]
    with_rules = sum(all(rule in prompt for rule in RULES[: at + 1]) for at, prompt in enumerate(prompts))
    reuse = sum(count_tokens(shared(*pair)) for pair in pairwise(prompts)) / sum(sizes)
    by_turn = " / ".join(f"{sizes[len(sizes) * quarter // 4 - 1]:,}" for quarter in range(1, 5))
    return [name, len(prompts), with_rules, max(sizes), by_turn, reuse, VALUE in prompts[-1]]


HEADER = [
    "Method",
    "Turns",
    "With every rule",
    "Most tokens",
    "Tokens at each quarter",
    "Prefix reuse",
    "Id at the end",
]


def slide(history: list[dict], limit: int, count_tokens) -> list[dict]:
    kept = list(history)
    while len(kept) > 1 and count_tokens(flatten(kept)) > limit:
        kept = kept[2:]
    return kept


def sliding_prompts(said: list[tuple[str, str]], limit: int, count_tokens) -> list[str]:
    history, prompts = [], []
    for text, reply in said:
        history = slide([*history, {"role": "user", "content": text}], limit, count_tokens)
        prompts.append(flatten(history))
        history.append({"role": "assistant", "content": reply})
    return prompts


def run_scripted(said: list[tuple[str, str]], window: int) -> None:
    count_tokens, provider = load_token_counter(), loopback_provider()
    provider.replies = [reply for _, reply in said]
    with scratch_vault() as vault:
        chat = vault.chat(model="openai:scripted", window=window)
        for text, _ in said:
            "".join(chat.say(text))
    prompts = [flatten(request["messages"]) for request in provider.requests]
    sliding = sliding_prompts(said, window - 2048, count_tokens)
    print_table(HEADER, [summary("Sliding window", sliding, count_tokens), summary("ice chat", prompts, count_tokens)])


def run_real(said: list[tuple[str, str]], name: str, window: int) -> None:
    model, count_tokens = open_model(name, Reporter(), window), load_token_counter()
    history: list[dict] = []

    def sliding(text: str):
        history[:] = slide([*history, {"role": "user", "content": text}], window * 3 // 4, count_tokens)
        *pieces, usage = model.stream(history, Options(24))
        history.append({"role": "assistant", "content": "".join(pieces)})
        return history[-1]["content"], usage

    with scratch_vault() as vault:
        chat = vault.chat(model=name, window=window)
        rows = [_play("ice chat", said, lambda text: ("".join(chat.say(text, max_tokens=24)), chat.usage))]
    rows.append(_play("Sliding window", said, sliding))
    print(f"Model: {model.name}\n")
    print_table(["Method", "Prompt tokens", "Evaluated", "Seconds", *(f"Turn {d}: value, rule" for d in DEPTHS)], rows)


def _play(name: str, said: list[tuple[str, str]], ask) -> list:
    total = evaluated = 0
    checks, started = [], time.perf_counter()
    for number, (text, _) in enumerate(said, 1):
        reply, usage = ask(QUESTION if number in DEPTHS else text)
        total, evaluated = total + usage.prompt_tokens, evaluated + usage.prompt_tokens - usage.cached_tokens
        if number in DEPTHS:
            checks.append(f"{VALUE in reply}, {'DONE' in reply[-8:]}")
    return [name, total, evaluated, round(time.perf_counter() - started), *checks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--window", type=int, default=16000)
    options = parser.parse_args()
    if options.model:
        name = os.path.abspath(options.model) if os.path.exists(options.model) else options.model
        run_real(script(options.data, options.turns, outputs=False), name, options.window)
    else:
        run_scripted(script(options.data, options.turns), options.window)


if __name__ == "__main__":
    main()
