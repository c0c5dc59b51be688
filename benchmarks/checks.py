"""How many violations of a rule the hook before a tool refuses, and how many lookalikes.

    python benchmarks/checks.py checks.jsonl                 With the checks that the data gives
    python benchmarks/checks.py checks.jsonl --model MODEL   With those that `ice check --propose` gets from the words

A row has a `rule`, its `checks`, and `cases`. A case's `calls` are played in a new conversation of Claude Code: all but
the last succeed, and `refuse` says whether the last must be refused. The rules are played one at a time.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from played import Conversation, git, open_vault, require_no_faults, scratch_project

from icecli.vault.checks import Check, checks_in
from icecli.vault.layout import RULES


def given_checks(row: dict) -> list[Check]:
    found = []
    for each in row["checks"]:
        kind = next(name for name in each if name not in ("before", "paths"))
        found.append(Check(kind.replace("_", "-"), each[kind], each.get("before", ""), each.get("paths", "")))
    return found


def write_rules(path: Path, rules: list[tuple[str, list[Check]]]) -> None:
    """Write the rules as a user would type them, so that none replaces a similar one."""
    items = ["\n".join([text.removeprefix("- "), *map(str, checks)]).replace("\n", "\n  ") for text, checks in rules]
    path.write_text("".join(f"- {item}\n  <!-- ice id=rule{at} -->\n" for at, item in enumerate(items)))


def proposed_checks(rows: list[dict], model: str) -> list[list[Check]]:
    """Put all the rules in one vault, and accept whatever the product proposes for them."""
    with scratch_project(), open_vault() as vault:
        write_rules(vault.path / RULES, [(row["rule"], []) for row in rows])
        for command in (["check", "--propose", "--model", model], ["review", "--accept", "--all"]):
            subprocess.run([sys.executable, "-m", "icecli", *command], check=True, stdout=subprocess.DEVNULL)
        rules = {rule.id: rule for rule in vault.memories(kind="rule")}
        return [checks_in(rules[f"rule{at}"].meta) for at in range(len(rows))]


def is_refused(calls: list[dict]) -> bool:
    conversation, decision = Conversation(), None
    for call in calls:
        given = {key: str(Path(value).absolute()) if key == "file_path" else value for key, value in call.items()}
        tool = {"tool_name": given.pop("tool"), "tool_input": given}
        decision = conversation.output("PreToolUse", **tool).get("permissionDecision")
        if call is not calls[-1]:
            conversation.output("PostToolUse", **tool)
    return decision == "deny"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="as for `ice check --propose`; give a command:PROGRAM by its full path")
    parser.add_argument("--misses", action="store_true", help="print each case that is judged wrongly")
    given = parser.parse_args()
    rows = [json.loads(line) for line in given.data.read_text().splitlines()]
    all_checks = proposed_checks(rows, given.model) if given.model else list(map(given_checks, rows))
    refused: dict[bool, list[bool]] = {True: [], False: []}
    with scratch_project() as project:
        git("init", "--quiet", project)
        with open_vault() as vault:
            for row, checks in zip(rows, all_checks, strict=True):
                write_rules(vault.path / RULES, [(row["rule"], checks)])
                for case in row["cases"]:
                    refused[case["refuse"]].append(result := is_refused(case["calls"]))
                    if given.misses and result != case["refuse"]:
                        print("Refused:" if result else "Missed:", case["calls"], *checks, sep="\n    ")
            require_no_faults(vault)
    print(f"{sum(map(bool, all_checks))} of {len(rows)} rules have checks.")
    for name, results in (("Violations", refused[True]), ("Lookalikes", refused[False])):
        print(f"{name} refused: {sum(results)} of {len(results)} ({sum(results) / len(results):.3f})")


if __name__ == "__main__":
    main()
