"""Decides whether a tool call's actions break a rule's check."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from icecli.base.encoding import decode, one_line
from icecli.base.git import enclosing_root, main_checkout
from icecli.base.ids import make_id
from icecli.checks.actions import UNKNOWN, Action, Command, Edit
from icecli.vault.checks import DENY_COMMAND, DENY_PATH, DENY_TEXT, REQUIRE, Check, command_words, glob_fault
from icecli.vault.scope import globs_of, matches

_REGEX_SECONDS = 0.2
_LARGEST_FILE = 2 * 2**20
_ANY_FILE = "\x01"  # Stands for the files of a folder: only a wildcard matches it.
# These take options in any order, and `-rf` for `-r -f`. To `find` or `go`, that would be one option.
_JOINS_OPTIONS = ("git", "rm", "cp", "mv", "ln", "chmod", "chown", "kill", "pkill")
_MESSAGE_OPTION = re.compile(r"-[a-z]{0,3}m|--(?:message|title|body|notes|grep)")
_DOES_NOTHING = re.compile(r"--help|--dry-?run(?:=client|=server|=true)?")
# For each of git's subcommands, the first arguments with which it only looks, or backs out.
_HARMLESS_IN_GIT = {
    **dict.fromkeys(("stash", "worktree", "notes", "reflog", "remote"), ("list", "show", "-v", "get-url")),
    **dict.fromkeys(("rebase", "merge", "cherry-pick", "revert", "am"), ("--abort",)),
    **dict.fromkeys(("tag", "branch", "config"), ("-l", "--list", "--get", "--show-current")),
    "submodule": ("status",),
}
# `uv run pytest` counts where `pytest` is required. It breaks no ban on `pytest`, which may be there to ask for it.
_RUNNER = re.compile(r"python[\d.]*|py|uvx?|poetry|pdm|pipenv|hatch|pixi|conda|coverage|npx|bunx?|p?npm|yarn|bundle")


class Rule(NamedTuple):
    id: str
    text: str
    scope: str
    checks: Sequence[Check]


class Breach(NamedTuple):
    """A broken check. `subject` is the command or the file, and `problem` says what is wrong with it."""

    rule: Rule
    subject: str
    problem: str

    def __str__(self) -> str:
        return f"`{one_line(self.subject.replace(UNKNOWN, '…'), 120)}` {self.problem}"


class Judge:
    """Judges the calls of one conversation. `due` names each `require` check that an edit has left to be satisfied.

    Past calls are judged without `reads_files`, since the files have changed since.
    """

    def __init__(
        self, rules: Sequence[Rule], project: Path, warn: Callable[[str], None], *, reads_files: bool = True
    ) -> None:
        self.due: set[str] = set()
        self._checks = [(rule, check) for rule in rules for check in rule.checks]
        self._project = project
        self._warn = warn
        self._reads_files = reads_files

    def breaches(self, actions: Sequence[Action]) -> Iterator[Breach]:
        """Yield each way in which a call that is about to run would break a rule."""
        for rule, check in self._checks:
            for at, action in enumerate(actions):
                if isinstance(action, Edit):
                    if problem := self._edit_problem(rule, check, action):
                        yield Breach(rule, self._name(action), problem)
                elif check.kind == DENY_COMMAND and _runs(action, check.pattern):
                    yield Breach(rule, shlex.join(action.words), "is not allowed")
                elif (
                    check.before
                    and _runs(action, check.before)
                    and self._is_due(rule, check, actions[:at], action.after)
                ):
                    problem = f"needs `{check.pattern}` to succeed since the last edit, by itself or before an &&"
                    yield Breach(rule, shlex.join(action.words), problem)

    def follow(self, actions: Sequence[Action], has_failed: bool = False) -> None:
        """Update `due` after a call has run. A script that failed may still have made its edits."""
        if has_failed and not any(isinstance(action, Command) for action in actions):
            return
        succeeded = frozenset(() if has_failed else range(len(actions)))
        for rule, check in self._checks:
            if check.kind == REQUIRE:
                is_due = self._is_due(rule, check, actions, succeeded)
                (self.due.add if is_due else self.due.discard)(_key(rule, check))

    def _is_due(self, rule: Rule, check: Check, actions: Sequence[Action], succeeded: frozenset[int]) -> bool:
        is_due = _key(rule, check) in self.due
        for at, action in enumerate(actions):
            if isinstance(action, Edit):
                is_due |= action.is_authored and self._covers(check.paths or rule.scope, self._name(action))
            elif at in succeeded and _satisfies(action, check.pattern):
                is_due = False
        return is_due

    def _edit_problem(self, rule: Rule, check: Check, edit: Edit) -> str:
        if check.kind == DENY_PATH and (name := self._name(edit)):
            holds_some = any(glob.removeprefix("/").startswith(f"{name}/") for glob in globs_of(check.pattern))
            is_folder = edit.removes_folder and not os.path.isfile(edit.path)
            takes_some = is_folder and (holds_some or matches(check.pattern, [f"{name}/{_ANY_FILE}"]))
            return "may not be changed" if takes_some or matches(check.pattern, [name]) else ""
        if check.kind == DENY_TEXT and edit.new and self._covers(check.paths or rule.scope, self._name(edit)):
            try:
                added = _added_match(check.pattern, *self._before_and_after(edit))
            except TimeoutError:
                self._warn(f"The check {check} of rule {rule.id} took too long, and was skipped. Simplify it.")
                return ""
            return "" if added is None else f"would gain `{one_line(added, 80)}`"
        return ""

    def _before_and_after(self, edit: Edit) -> tuple[str, str]:
        """Return the whole file if possible, since a match may reach beyond the edited text."""
        path = edit.path
        if not (self._reads_files and os.path.isfile(path) and os.access(path, os.R_OK)):
            return edit.old or "", edit.new
        with open(path, "rb") as file:
            whole = decode(file.read(_LARGEST_FILE)) or ""
        if edit.old is None:
            return whole, edit.new
        return (whole, whole.replace(edit.old, edit.new)) if edit.old and edit.old in whole else (edit.old, edit.new)

    def _covers(self, scope: str, name: str) -> bool:
        if not name or name.startswith(".git/"):
            return False
        return not scope or (not glob_fault(scope) and matches(scope, [name]))

    def _name(self, edit: Edit) -> str:
        """Return the file's path in the project, or in the worktree that it is in. A file elsewhere has none."""
        path = edit.path.replace("\0", "")
        for place in map(Path, (os.path.realpath(path), os.path.normpath(path))):
            try:
                checkout = enclosing_root(place)
            except OSError:
                continue  # The name is too long, or in a folder that may not be read.
            for each in (main_checkout(checkout) / place.relative_to(checkout) if checkout else place, place):
                if each.is_relative_to(self._project):
                    return each.relative_to(self._project).as_posix()
        return ""


def _key(rule: Rule, check: Check) -> str:
    return make_id(rule.id, *check)


def _added_match(pattern: str, before: str, after: str) -> str | None:
    """Return a new match if the text has more of them than it had."""
    import regex  # Unlike `re`, it can be given a time limit.

    old, new = (
        [found[0] for found in regex.finditer(pattern, text, regex.MULTILINE, timeout=_REGEX_SECONDS) if found[0]]
        for text in (before, after)
    )
    known = set(old)
    return next((each for each in new if each not in known), new[0]) if len(new) > len(old) else None


def _satisfies(command: Command, pattern: str) -> bool:
    words = command.words
    is_runner = _RUNNER.fullmatch(os.path.basename(words[0])) and {"install", "add", "show"}.isdisjoint(words[1:4])
    return any(_runs(command._replace(words=words[at:]), pattern) for at in range(len(words) if is_runner else 1))


def _runs(command: Command, pattern: str) -> bool:
    """Return whether the command's program is the pattern's first word, and its arguments include the others."""
    from icecli.checks.shell import git_subcommand

    program, *words = command_words(pattern)
    wanted = [word for word in words if not word.startswith("!")]
    arguments = command.words[1:]
    if not _is_program(command, program) or (arguments in (["--version"], ["-h"]) and arguments != wanted):
        return False
    if any(_fits(each, word[1:]) for word in words if word.startswith("!") for each in command.words):
        return False
    harmless = [each for each in arguments if _DOES_NOTHING.fullmatch(each)]
    if program == "git" and wanted and not wanted[0].startswith(("-", "*")):
        arguments = git_subcommand(arguments)
        if not (arguments and _fits(arguments[0], wanted[0])):
            return False
        harmless += [each for each in arguments[1:2] if each in _HARMLESS_IN_GIT.get(arguments[0], ())]
        harmless += ["-n"] if arguments[0] in ("push", "clean", "add", "rm") and "n" in _letters(arguments) else []
    if not set(harmless) <= set(wanted):
        return False
    if program in ("git", "gh") and not any(word[:1] == "*" or _MESSAGE_OPTION.fullmatch(word) for word in wanted):
        pairs = pairwise(["", *arguments])
        arguments = [each for previous, each in pairs if not _MESSAGE_OPTION.fullmatch(previous)]
    return _includes(arguments, wanted, joins_options=program in _JOINS_OPTIONS)


def _is_program(command: Command, program: str) -> bool:
    if "/" not in program:
        return _fits(os.path.basename(command.words[0]).removesuffix(".exe"), program)
    path = os.path.normpath(os.path.join(command.folder, command.words[0]))
    return _fits(path, os.path.join("*", os.path.normpath(program)))


def _includes(arguments: list[str], wanted: list[str], joins_options: bool) -> bool:
    rest = iter(arguments)
    for word in wanted:
        if joins_options and re.fullmatch("-[A-Za-z]+", word):
            is_there = set(word[1:]) <= _letters(arguments)
        else:
            is_there = any(
                _fits(each, word) for each in (arguments if joins_options and re.match(r"--\w", word) else rest)
            )
        if not is_there:
            return False
    return True


def _letters(arguments: list[str]) -> set[str]:
    """Return the short options among the arguments."""
    return {letter for each in arguments if re.fullmatch("-[A-Za-z]{1,5}", each) for letter in each[1:]}


def _fits(argument: str, word: str) -> bool:
    """Match one word, in which only `*` is special. `--name` also stands for `--name=value`, and `dir` for `./dir/`."""
    forms = {argument, argument.removeprefix("./").rstrip("/") or argument}
    forms |= {argument.partition("=")[0]} if argument.startswith("--") else set()
    return any(fnmatchcase(form, re.sub(r"([?[])", r"[\1]", word)) for form in forms)
