"""Tries checks on what has happened already: the recorded tool calls, and the changes staged in git."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from icecli.base.encoding import decode
from icecli.base.errors import IceError
from icecli.base.git import run_git
from icecli.base.report import count
from icecli.base.turn import CALL
from icecli.checks.actions import Edit, read_call
from icecli.checks.guard import project_of
from icecli.checks.judge import Breach, Judge, Rule
from icecli.conversations.sessions import list_sessions
from icecli.index.store import Store
from icecli.vault.checks import DENY_TEXT, Check

_PREVIEWED_CONVERSATIONS = 50
_EXAMPLES = 5


class Replay(NamedTuple):
    """`breaches` has one entry for each call and each rule that the call broke."""

    calls: int
    breaches: list[Breach]


def replay(store: Store, rules: Sequence[Rule], latest: int | None = None) -> Replay:
    """Judge the calls of the `latest` conversations, or of all, as if the rules had held then."""
    project, calls, breaches = project_of(store.folder, Path.cwd()), 0, list[Breach]()
    for session in sorted(list_sessions(store), key=lambda each: each.updated, reverse=True)[:latest]:
        turns = store.ledger.turns(session.id)
        failed = {turn.call_id for turn in turns if turn.status == "failed"}
        judge = Judge(rules, project, store.reporter.notice_once, reads_files=False)
        for turn in (turn for turn in turns if turn.role == CALL):
            actions = read_call(turn.speaker, _arguments(store.ledger.whole_text(turn)), str(project))
            breaches += {each.rule.id: each for each in judge.breaches(actions)}.values()
            judge.follow(actions, turn.call_id in failed)
            calls += 1
    return Replay(calls, breaches)


def preview(store: Store, checks: Sequence[Check], scope: str) -> list[str]:
    """Return lines that tell the user what some checks would have refused lately."""
    calls, breaches = replay(store, [Rule("", "", scope, checks)], _PREVIEWED_CONVERSATIONS)
    if not calls:
        return ["No tool calls are recorded yet to try this on."]
    summary = f"This would have refused {len(breaches) or 'none'} of {count(calls, 'recent tool call')}."
    return [summary, *(f"  {example}" for example in examples(breaches))]


def examples(breaches: Sequence[Breach]) -> list[str]:
    return list(dict.fromkeys(map(str, breaches)))[:_EXAMPLES]


def staged_edits(checkout: Path, rules: Sequence[Rule]) -> Iterator[Edit]:
    """Yield the changes in git's index. Their text is read only if a check needs it."""
    # During `git commit -a`, git names a temporary index to its hook.
    index = {name: os.path.abspath(os.environ[name]) for name in ("GIT_INDEX_FILE",) if name in os.environ}
    needs_text = any(check.kind == DENY_TEXT for rule in rules for check in rule.checks)

    def git(*arguments: str) -> bytes:
        status, output, error = run_git(list(arguments), checkout, env=index)
        if status:
            raise IceError(f"git cannot read the staged changes ({error}).", "Run this inside the repository.")
        return output

    def text(mode: str, blob: str) -> str:
        data = git("cat-file", "blob", blob) if needs_text and mode.lstrip(":").startswith("100") else b""
        return decode(data) or ""

    fields = map(os.fsdecode, git("diff", "--cached", "--raw", "-z", "--no-abbrev", "-M").split(b"\0")[:-1])
    for record in fields:
        old_mode, new_mode, old, new, change = record.split()
        if change.startswith("R"):
            yield Edit(str(checkout / next(fields)))
        yield Edit(str(checkout / next(fields)), text(old_mode, old), text(new_mode, new))


def _arguments(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text  # A patch is recorded as it is.
