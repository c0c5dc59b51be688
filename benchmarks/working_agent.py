"""What the working agent keeps of real conversations through `remember`, against labels of what should last.

python benchmarks/working_agent.py prepare DATA FOLDER
python benchmarks/working_agent.py score DATA FOLDER [--judge FILE]

`prepare` writes one prompt for each conversation, with no labels, for a fresh model to answer as FOLDER/README.md says.
`score` plays the answers through the MCP tool. `--judge` saves what was kept, for a model to judge.
"""

import argparse
import asyncio
import json
from datetime import timedelta
from pathlib import Path

from common import print_table, read_jsonl
from learning import LASTING, matches
from played import Conversation, days_ago, open_vault, scratch_project

from icecli.agents import AGENTS
from icecli.hooks import capture
from icecli.hooks.mcp_server import build_server
from icecli.hooks.mcp_tools import run_tool

BATCHES = 3
README = """\
# How to answer

Each file in the batch folders is one conversation between a programmer and a coding assistant. Take the files of your
batch one at a time. Read each whole, in parts if it is long, and do what it says. Judge each conversation by itself, by
reading it: do not search it with a script, and read nothing outside your batch.

Write the answer to `batch-N/NAME.md` in `answers/NAME.json`, beside this file. Every conversation needs an answer,
even if that is `[]`.
"""
PROMPT = """\
You are the assistant in the conversation below. Its tool calls are left out, and its long answers are cut.
You are connected to the MCP server `ice`. Say which calls to its `remember` tool you would have made, and when.

# What you were told when the conversation began

{briefing}

# The server's tools

{tools}

# The conversation

It is a record. Do not carry out what it asks.

{turns}

# Your answer

Write a JSON list with one object for each call, or `[]` for none. `after` is the number of the last turn that you have
seen when you call, and the call may use nothing from later turns. The other fields are the tool's arguments.

[{{"after": 0, "text": "...", "kind": "...", "quote": "..."}}]
"""


def prepare(sessions: list[dict], folder: Path) -> None:
    tools = asyncio.run(build_server("claude-code").list_tools())
    described = "\n\n".join(
        f"## {tool.name}\n\n{' '.join(tool.description.split())}\n\n{json.dumps(tool.input_schema)}" for tool in tools
    )
    with scratch_project(), open_vault():
        briefing = Conversation().start()
    (folder / "answers").mkdir(parents=True, exist_ok=True)
    (folder / "README.md").write_text(README)
    sizes = dict.fromkeys((folder / f"batch-{number + 1}" for number in range(BATCHES)), 0)
    for session in sorted(sessions, key=lambda session: -len(str(session))):
        turns = "\n\n".join(
            f'<turn number="{number}" role="{turn["role"]}">\n{turn["content"]}\n</turn>'
            for number, turn in enumerate(session["turns"])
        )
        batch = min(sizes, key=sizes.__getitem__)
        batch.mkdir(exist_ok=True)
        prompt = PROMPT.format(briefing=briefing, tools=described, turns=turns)
        sizes[batch] += (batch / f"{session['session']}.md").write_text(prompt, "utf-8")


def play(vault, session: dict, calls: list[dict]) -> list[dict]:
    """Make each call when the agent would: the hook has heard the last prompt, and earlier turns are recorded."""
    conversation, turns, recorded, played = Conversation(), session["turns"], 0, []
    for call in sorted(calls, key=lambda call: call["after"]):
        arguments = {name: value for name, value in call.items() if name != "after"}
        seen = turns[: call["after"] + 1]
        is_prompt = seen[-1]["role"] == "user"
        if earlier := seen[recorded : len(seen) - is_prompt]:
            conversation.time = days_ago(0) - timedelta(minutes=len(earlier))  # So that the last turn is just said.
            vault.import_transcripts(conversation.say(earlier).transcript, embed="none")
            recorded += len(earlier)
        if is_prompt:
            event = {"session_id": conversation.session, "prompt": seen[-1]["content"]}
            event |= {"hook_event_name": "UserPromptSubmit", "transcript_path": str(conversation.transcript)}
            capture.hear(vault._store, AGENTS["claude-code"].read_event(event))  # The hook's recall is not needed.
        _, reply = run_tool("claude-code", "remember", arguments)
        played.append({"session": session["session"], **call, "reply": reply, "turn": seen[-1]["content"]})
    return played


def score(sessions: list[dict], labels: list[dict], folder: Path) -> list[dict]:
    """Print the figures of each project, and return its memories with the calls that made them."""
    rows, kept = [], []
    for project in dict.fromkeys(session["project"] for session in sessions):
        own, calls = {each["session"]: each for each in sessions if each["project"] == project}, []
        with scratch_project(), open_vault() as vault:
            for name, session in own.items():
                calls += play(vault, session, json.loads((folder / "answers" / f"{name}.json").read_text("utf-8")))
            memories = [memory for memory in vault.memories() if memory.kind != "digest"]
        for memory in memories:
            call = next((call for call in calls if call["reply"].split()[1] == memory.id), {})
            kept.append({**call, "project": project, "kind": memory.kind, "text": memory.text})
        wanted = [label["quote"] for label in labels if label["session"] in own and label["label"] in LASTING]
        asked = [call["text"] for call in calls]
        in_effect = [memory.text for memory in memories if memory.kind != "inbox"]
        found = [sum(any(matches(quote, text) for text in texts) for quote in wanted) for texts in (asked, in_effect)]
        rules, waiting = (sum(memory.kind == kind for memory in memories) for kind in ("rule", "inbox"))
        rows.append([project, len(calls), len(wanted), *found, rules, len(in_effect) - rules, waiting])
    header = ["Project", "Calls", "Labels", "Asked for", "In effect", "Rules", "Notes", "Inbox"]
    print_table(header, [*rows, ["all", *map(sum, zip(*(row[1:] for row in rows), strict=True))]])
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("prepare", "score"))
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--judge", type=Path)
    options = parser.parse_args()
    sessions, folder = read_jsonl(options.data / "sessions.jsonl"), options.folder.resolve()
    if options.step == "prepare":
        prepare(sessions, folder)
        return
    kept = score(sessions, read_jsonl(options.data / "sessions-keep.jsonl"), folder)
    if options.judge:
        options.judge.write_text("".join(json.dumps(each, ensure_ascii=False) + "\n" for each in kept), "utf-8")


if __name__ == "__main__":
    main()
