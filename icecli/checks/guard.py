"""Enforces a vault's checks in a live conversation. This runs before every tool, so it opens no index.

Each conversation has a log in the vault's `local/checks/`. A line is an event and an id. Lines are only appended, so
hooks that run side by side need no lock.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from icecli.base.clock import has_expired
from icecli.base.encoding import one_line, repair
from icecli.base.errors import NotFound
from icecli.base.git import enclosing_root, main_checkout
from icecli.base.ids import make_id
from icecli.vault.discovery import global_vault, is_adopted
from icecli.vault.folder import Folder
from icecli.vault.layout import RULES

if TYPE_CHECKING:
    from icecli.checks.judge import Judge, Rule

_LOGS = "local/checks"
_DUE, _DONE, _REFUSED, _LIFTED = "due", "done", "refused", "lifted"


class Refusal(NamedTuple):
    """`reason` is for the model. `notice` is for the user alone, since it tells how to lift the check."""

    reason: str
    notice: str


def checked_rules(vault: Folder, agent: str | None = None) -> list["Rule"]:
    """Return the rules that have checks, of this vault and of the global one."""
    folders = (
        [vault, Folder(global_vault())] if vault.root != global_vault() and is_adopted(global_vault()) else [vault]
    )
    return [rule for folder in folders for rule in _read_rules(folder, agent)]


def _read_rules(folder: Folder, agent: str | None) -> list["Rule"]:
    if b"[--" not in folder.read(RULES).replace(b"\0", b""):  # The file may be in UTF-16.
        return []
    from icecli.checks.judge import Rule
    from icecli.vault.checks import split_checks
    from icecli.vault.document import block_id
    from icecli.vault.layout import says_nothing_of_rules
    from icecli.vault.scope import split_scope

    rules = []
    for block in folder.document(RULES).blocks():
        scope, written = split_scope(repair(block.text))
        text, checks = split_checks(written)
        if checks and block.mark.get("agent", agent) == agent and not has_expired(block.mark):
            topic = "" if says_nothing_of_rules(block.heading) else f"{repair(block.heading)}: "
            rules.append(Rule(block_id(block), topic + text, scope, checks))
    return rules


def project_of(vault: Folder, workplace: Path) -> Path:
    """Return the folder where globs start. For a vault with no project, it is the repository that is worked in."""
    checkout = enclosing_root(workplace := workplace.resolve())
    return vault.project or (main_checkout(checkout) if checkout else workplace)


class Guard:
    """The checks of one conversation. With no `tool`, a call is read by the names of its arguments."""

    def __init__(self, vault: Folder, session: str, agent: str | None, folder: Path, warn: Callable[[str], None]):
        self._vault, self._agent, self._folder, self._warn = vault, agent, folder, warn
        self._log = _log_of(vault, session)

    def refusal(self, tool: str | None, arguments: object, call: str = "") -> Refusal | None:
        """Return why a call must not run, if it breaks a rule. A `call` that is judged twice is counted once."""
        if not (rules := checked_rules(self._vault, self._agent)):
            return None
        from icecli.checks.actions import read_call

        breaches = list(self._judge(rules).breaches(read_call(tool, arguments, str(self._folder))))
        if not breaches:
            return None
        from icecli.base.secrets import redact

        broken = {breach.rule.id: breach.rule for breach in breaches}
        self._note([f"{_REFUSED} {id_} {call or os.urandom(6).hex()}" for id_ in broken])
        problems = "; ".join(list(dict.fromkeys(map(str, breaches)))[:5])
        reason = [
            f"ice refused this call, and none of it ran: {problems}.",
            *(f"The user's rule: {rule.text}" for rule in broken.values()),
            "Follow the rule, and do not work around this check. If the task cannot be done that way, tell the user.",
        ]
        rule = breaches[0].rule
        notice = f'refused a call: "{one_line(rule.text, 80)}" To allow it here: `ice check --lift {rule.id}`'
        return Refusal(redact("\n".join(reason)), redact(notice))

    def follow(self, tool: str | None, arguments: object, has_failed: Callable[[], bool]) -> None:
        """Note the edits and the required commands of a call that has run. `has_failed` may read a transcript."""
        rules = [rule for rule in checked_rules(self._vault, self._agent) if any(each.before for each in rule.checks)]
        if not rules:
            return
        from icecli.checks.actions import read_call

        judge = self._judge(rules)
        was_due = set(judge.due)
        judge.follow(read_call(tool, arguments, str(self._folder)), has_failed())
        self._note([f"{_DUE if key in judge.due else _DONE} {key}" for key in judge.due ^ was_due])

    def _judge(self, rules: Sequence["Rule"]) -> "Judge":
        from icecli.checks.judge import Judge

        events = _events(self._log)
        holding = [rule for rule in rules if [_LIFTED, rule.id] not in events]
        judge = Judge(holding, project_of(self._vault, self._folder), self._warn)
        latest = {event[1]: event[0] for event in events}
        judge.due = {key for key, state in latest.items() if state == _DUE}
        return judge

    def _note(self, lines: list[str]) -> None:
        try:
            _append(self._vault, self._log, lines)
        except OSError as error:  # A refusal stands even if it cannot be counted.
            self._warn(f"{self._log} cannot be written ({error.strerror}).")


def lift(vault: Folder, rule: str, session: str | None) -> None:
    """Switch off a rule's checks in one conversation: by default, the latest in which they refused a call."""
    logs = [log for log in _logs(vault) if any(event[:2] == [_REFUSED, rule] for event in _events(log))]
    if not (session or logs):
        raise NotFound(f"Rule {rule} has refused no call.", "Name the conversation with --session.")
    _append(vault, _log_of(vault, session) if session else max(logs, key=os.path.getmtime), [f"{_LIFTED} {rule}"])


def count_refusals(vault: Folder) -> int:
    return len({event[-1] for log in _logs(vault) for event in _events(log) if event[0] == _REFUSED})


def _log_of(vault: Folder, session: str) -> Path:
    return vault.inside(f"{_LOGS}/{make_id('session', session)}")


def _logs(vault: Folder) -> list[Path]:
    return list(vault.inside(_LOGS).glob("*"))


def _events(log: Path) -> list[list[str]]:
    lines = log.read_text("utf-8", "replace").splitlines() if log.is_file() else []
    return [line.split() for line in lines if line.split()[1:]]


def _append(vault: Folder, log: Path, lines: list[str]) -> None:
    if lines:
        vault.private("local")
        log.parent.mkdir(exist_ok=True)
        with log.open("a", encoding="utf-8") as file:
            file.write("".join(f"{line}\n" for line in lines))
