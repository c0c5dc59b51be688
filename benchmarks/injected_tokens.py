"""The tokens that hooks put in an agent's window over 30 prompts.

python benchmarks/injected_tokens.py DATA [OTHER_ICE ...]

Claude Code's events are played to the `ice` beside this Python, and to each other `ice` program that is named.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import load_token_counter, print_table, read_jsonl

PROMPTS = 30
RULES = [
    "Run the formatter and the linter before every commit.",
    "Never push to main; open a pull request.",
    "Wrap an error with its cause, and never discard one.",
    "Do not add a dependency without asking first.",
    "A bug fix comes with a test that fails without it.",
    "Never log a token, a prompt or a file's contents.",
    "Keep a commit's subject under 60 characters.",
    "Update the documentation in the same commit as the code.",
    "Do not edit generated files by hand.",
    "Tests may not use the network.",
]


def script(data: Path) -> tuple[list[str], list[list[dict]]]:
    """The prompts of the first conversation that has enough, and its project's other conversations."""
    conversations = read_jsonl(data / "sessions.jsonl")
    played = next(each for each in conversations if sum(turn["role"] == "user" for turn in each["turns"]) >= PROMPTS)
    others = [each["turns"] for each in conversations if each["project"] == played["project"] and each is not played]
    return [turn["content"] for turn in played["turns"] if turn["role"] == "user"][:PROMPTS], others


def play(program: str, prompts: list[str], history: list[list[dict]]) -> list[str]:
    """What is injected at the start, and at each prompt."""
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        (project / "history").mkdir(parents=True)
        env = os.environ | {"ICE_HOME": f"{folder}/home", "ICE_CAPTURE": "off"}

        def ice(*arguments: str, stdin: str = "") -> str:
            options = {"cwd": project, "env": env, "capture_output": True, "text": True, "check": True}
            return subprocess.run([program, *arguments], input=stdin, **options).stdout

        def fire(name: str, **more: str) -> str:
            event = {"hook_event_name": name, "session_id": "played", "cwd": str(project), **more}
            output = json.loads(ice("hook", "claude-code", stdin=json.dumps(event)))
            return output.get("hookSpecificOutput", {}).get("additionalContext", "")

        ice("init", "--here")
        (project / ".icevault/CONSTRAINTS.md").write_text("".join(f"- {rule}\n" for rule in RULES))
        for number, turns in enumerate(history):
            (project / f"history/{number}.json").write_text(json.dumps(turns))
        if history:
            ice("import", "history", "--embed", "none")
        injected = [fire("SessionStart", source="startup"), *(fire("UserPromptSubmit", prompt=p) for p in prompts)]
        if faults := json.loads(ice("status", "--json"))["faults"]:
            sys.exit(f"A hook was cut short, so the figures would be too low: {faults[0]}")
        return injected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("others", nargs="*")
    arguments = parser.parse_args()
    prompts, history = script(arguments.data)
    count_tokens, rows = load_token_counter(), []
    for vault, conversations in (("Ten rules", []), (f"Ten rules, {len(history)} conversations", history)):
        for program in (*arguments.others, str(Path(sys.executable).with_name("ice"))):
            injected = play(program, prompts, conversations)
            copies = sum(text.count(rule) for text in injected for rule in RULES) // len(RULES)
            sizes = [count_tokens(text) for text in injected]
            rows.append([vault, program, sum(sizes), copies, sizes[1:].count(0)])
    print_table(["Vault", "Program", "Tokens injected", "Copies of each rule", "Prompts that got nothing"], rows)


if __name__ == "__main__":
    main()
