"""Everyday operations and accidents in any order, on a real vault, against a model of what it must hold.

A longer run: `pytest tests/test_state_machine.py --steps 2000 --seed 7`. A failure prints the steps that led to it.
The seed also settles the clock and every id, so a run ends in the same commits on any machine.
"""

import functools
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import unicodedata
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import chardet
from helpers import git, jsonl, talk, write
from hypothesis import HealthCheck, Phase, assume, seed, settings, stateful
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition
from hypothesis.stateful import run_state_machine_as_test as run_machine

from icecli import IceError, Vault
from icecli.base.git import git_process
from icecli.base.ids import make_id
from icecli.base.report import Reporter
from icecli.index.index import stand_in
from icecli.index.refresh import current_notes, sync_conversation
from icecli.index.store import Store
from icecli.vault.folder import Folder

CI_STEPS, STEPS_A_VAULT = 240, 40
RULES, NOTES, ARCHIVE, PAGE = "CONSTRAINTS.md", "NOTES.md", "ARCHIVE.md", "notes/printing.md"
PAGE_OPENING = "format: A4 paper\n"  # As config.yaml opens.
DELETED = "deleted"
THINGS = ("boiler", "payroll", "garden", "wiki", "canteen", "printer", "library", "garage", "website", "kiln", "ferry")
NAMES = ("Zoë Müller", "Acme Rockets", "José Núñez")
LAYOUTS = {"item": "- {} {}\n", "wrapped item": "- {}\n  {}\n", "paragraph": "{}\n{}\n", "quote": "> {}\n> {}\n"}

forms = st.sampled_from(("NFC", "NFD"))
files = st.sampled_from((NOTES, RULES, PAGE))
layouts = st.sampled_from(tuple(LAYOUTS))
# Keep integers under 100: from there on, Hypothesis also draws constants from whichever modules are imported.
picks = st.integers(0, 5)  # Counted from the newest, so that steps often meet on one statement.


@dataclass(frozen=True)
class Ban:
    """One forgetting. `commit` counts from the first, since a purge changes the ids."""

    commit: int
    by_phrase: bool
    purged: bool = False


@dataclass
class Statement:
    """A sentence about one name. The name ends in a `tag` of its own, which shows in any form, case or wrapping."""

    text: str
    name: str
    tag: str
    place: str | None = None  # The file that must hold it, or DELETED; None where nothing is promised.
    in_turn: bool = False
    is_repeated: bool = False  # It stands in other words too, which forgetting by id leaves alone.
    is_private: bool = False  # It was extracted, and has not been shared.
    bans: list[Ban] = field(default_factory=list)

    def is_in(self, text):
        return self.tag in text.lower()

    def among(self, memories):
        return next((m for m in memories if m.path == self.place and self.is_in(m.text)), None)

    def typed(self, layout):
        """With any line break in the middle of the name."""
        cut = self.text.rindex(" ", 0, self.text.index(self.tag))
        return "\n" + LAYOUTS[layout].format(self.text[:cut], self.text[cut + 1 :])


def newest(candidates, pick):
    return candidates[-1 - pick % len(candidates)]


class Chance:
    """The clock and the salts. Ids are made from them, and how ids sort can change what an operation does."""

    def __init__(self, monkeypatch, chosen_seed):
        self.seed = chosen_seed
        self.restart(0)

        class Clock(datetime):
            now = staticmethod(lambda _: self.time)

        def dated_git(arguments, cwd, env):
            dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), self.time.isoformat())
            return git_process(arguments, cwd, env | dates)

        monkeypatch.setattr("icecli.base.clock.datetime", Clock)
        monkeypatch.setattr("icecli.base.git.git_process", dated_git)
        monkeypatch.setattr("icecli.vault.phrase.os", SimpleNamespace(urandom=self.salt))

    def restart(self, number):
        self.random = random.Random(f"{self.seed} {number}")
        self.time = datetime(2026, 1, 1, tzinfo=UTC)
        self.tick()

    def tick(self):
        """Steps fall in the same second, the same minute, or apart."""
        self.time += timedelta(seconds=self.random.choice((0, 5, 90)), microseconds=self.random.randint(1, 9999))

    def salt(self, size):
        return self.random.randbytes(size)


@dataclass
class Record:
    """What the runs of one test have done."""

    steps: Counter = field(default_factory=Counter)
    last_commits: list[str] = field(default_factory=list)
    first_failure: list[str] = field(default_factory=list)  # Hypothesis prints the steps only if they fail again.


def logged(step):
    @functools.wraps(step)
    def logging_step(self, **arguments):
        listed = ", ".join(f"{name}={value!r}" for name, value in sorted(arguments.items()))
        self.log.append(f"state.{step.__name__}({listed})")
        step(self, **arguments)

    return logging_step


def rule(**strategies):
    return lambda step: stateful.rule(**strategies)(logged(step))


class VaultMachine(RuleBasedStateMachine):
    def __init__(self, blank, count_tokens, chance, record):
        super().__init__()
        self.count_tokens, self.chance, self.record = count_tokens, chance, record
        self.log = []
        self.root = Path(tempfile.mkdtemp(dir=blank.parent))
        shutil.copytree(blank, self.root, dirs_exist_ok=True)
        self.notices, self.last_step = [], None
        self.vault = self.open()
        self.teammate = Vault.open(self.root / "theirs", on_notice=lambda _: None)
        self.statements = []
        self.uncompacted, self.transcripts = [], []
        self.arriving, self.leaving = [], []  # What the teammate has pushed, and we have yet to pull.
        self.copies = {}  # What an editor has open.

    def open(self):
        return Vault.open(self.root / "ours", on_notice=self.notices.append)

    def teardown(self):
        if self.statements and isinstance(sys.exc_info()[1], Exception):
            self.record.first_failure = self.record.first_failure or self.log
        self.record.last_commits += self.commits()[-1:]
        self.vault.close()
        self.teammate.close()
        shutil.rmtree(self.root)

    def begin(self, step):
        """Each step opens the vault anew, as a command does, so a notice that is given once is given again."""
        self.record.steps[step] += 1
        self.chance.tick()
        self.last_step = step
        self.notices.clear()
        self.vault.close()
        self.vault = self.open()

    def new_statement(self, file, form):
        number = self.first_number + len(self.statements)
        tag = "qz" + "".join("bcdfghjklm"[int(digit)] for digit in f"{number:03}") + "vox"
        name, thing = NAMES[number % len(NAMES)] + tag, f"{THINGS[number % len(THINGS)]} {number}"
        text = f"Always ask {name} about {thing}." if file == RULES else f"The contract for {thing} went to {name}."
        self.statements.append(statement := Statement(unicodedata.normalize(form, text), name, tag))
        return statement

    def held(self, *places):
        return [each for each in self.statements if each.place in (places or (RULES, NOTES, PAGE, ARCHIVE))]

    def memory_of(self, statement):
        return statement.among(Folder(self.vault.path).memories(statement.place))

    def read(self, file):
        path = self.vault.path / file
        return path.read_text("utf-8") if path.exists() else PAGE_OPENING

    def commits(self):
        return git(self.vault.path, "rev-list", "--reverse", "HEAD").split()

    # Steps

    @initialize(form=forms, first_number=st.integers(0, 99))
    @logged
    def start(self, form, first_number):
        """A vault in use: a note and a rule, each since corrected, and an editor that has their files open."""
        assume(first_number)  # Hypothesis first tries all zeros, which would spend a whole run on the same two steps.
        self.first_number = first_number
        self.chance.restart(first_number)
        for file in (NOTES, RULES):
            self.replace(self.remember_new(file, form), form)
        self.copies = {file: self.read(file) for file in (NOTES, RULES, PAGE)}

    def remember_new(self, file, form, replaces=None):
        statement = self.new_statement(file, form)
        self.vault.remember(statement.text, rule=file == RULES, replaces=replaces)
        statement.place = file
        return statement

    def replace(self, old, form):
        self.remember_new(old.place, form, replaces=self.memory_of(old).id)
        old.place = ARCHIVE

    @rule(file=st.sampled_from((NOTES, RULES)), form=forms)
    def remember(self, file, form):
        self.begin("remember")
        self.remember_new(file, form)

    @precondition(lambda self: self.held(NOTES, RULES))
    @rule(pick=picks, form=forms)
    def correct(self, pick, form):
        self.begin("correct")
        self.replace(newest(self.held(NOTES, RULES), pick), form)

    @rule(file=files, layout=layouts, form=forms, commit=st.booleans())
    def type_by_hand(self, file, layout, form, commit):
        self.begin("hand edit")
        statement = self.new_statement(file, form)
        write(self.vault.path, {file: self.read(file) + statement.typed(layout)})
        statement.place = file
        if commit:
            self.vault.commit_edits()
            self.copies[file] = self.read(file)

    @precondition(lambda self: self.held(NOTES, RULES, PAGE))
    @rule(pick=picks)
    def delete_by_hand(self, pick):
        self.begin("hand edit")
        statement = newest(self.held(NOTES, RULES, PAGE), pick)
        while memory := self.memory_of(statement):
            lines = self.read(memory.path).splitlines(keepends=True)
            del lines[memory.start_line - 1 : memory.end_line]
            write(self.vault.path, {memory.path: "".join(lines)})
        self.vault.commit_edits()
        assert not self.memory_of(statement), "A deletion by hand did not hold."
        statement.place = DELETED

    @rule(file=files, layout=layouts, form=forms, follow_advice=st.booleans(), reopen=st.booleans())
    def save_stale_copy(self, file, layout, form, follow_advice, reopen):
        """An editor saves its old copy with one more line, and the next command finds that."""
        self.begin("stale save")
        memories = Folder(self.vault.path).memories(file)
        before = {each.tag: each.among(memories) for each in self.held(file)}
        for statement in self.held(file):
            if not (before[statement.tag].meta or statement.is_in(self.copies[file])):
                statement.place = None  # It was typed by hand, so `ice` never confirmed it.
        added = self.new_statement(file, form)
        self.copies[file] += added.typed(layout)
        write(self.vault.path, {file: self.copies[file]})
        if any(each.bans and each.is_in(self.copies[file]) for each in self.statements):
            self.check_context(pinned=[])  # A reader may come before any writer.
        self.remember_new(NOTES, form)
        memories = Folder(self.vault.path).memories(file)
        if dropped := [each for each in self.held(file) if not each.among(memories)]:
            said = "\n".join(self.notices)
            remedy = re.search(r"`ice undo (\w+)`", said)
            unnamed = [each for each in dropped if before[each.tag].id not in said]
            assert remedy and (not unnamed or ", and more" in said), f"Went in silence: {dropped}. Notices: {said}"
            waiting = [item for item in self.vault.memories(kind="inbox") if item.is_dropped_rule]
            self.check_context(pinned=[each for each in dropped if each.is_in(str(waiting))])
            if follow_advice:
                self.vault.undo(remedy[1])
            elif waiting:
                self.vault.drop(*(item.id for item in waiting))
            for statement in dropped:
                statement.place = file if follow_advice else DELETED
        added.place = file
        if reopen:
            self.copies[file] = self.read(file)

    @rule(file=st.sampled_from((NOTES, RULES)), form=forms)
    def import_new(self, file, form):
        self.begin("import")
        statement = self.new_statement(file, form)
        opening = "From now on, " if file == RULES else "Remember that "
        self.import_talk(opening + statement.text[0].lower() + statement.text[1:])
        statement.in_turn = statement.is_private = True
        self.uncompacted.append((statement, file))

    @rule(pick=picks, form=forms)
    def import_mention(self, pick, form):
        """A later conversation names it again. All the earlier ones are imported again too."""
        self.begin("import")
        statement = newest(self.statements, pick)
        if all(ban.by_phrase for ban in statement.bans):
            statement.is_repeated = True
            self.import_talk(unicodedata.normalize(form, f"Has {statement.name} called back yet?"))
        if self.transcripts:
            self.vault.import_transcripts(*self.transcripts, embed="none")

    def import_talk(self, said):
        self.transcripts.append(path := self.root / f"talk-{len(self.transcripts)}.jsonl")
        path.write_text(jsonl(talk(said, "I will look into it.")))
        os.utime(path, (self.chance.time.timestamp(),) * 2)  # Its turns are dated by this.
        self.vault.import_transcripts(path, embed="none")

    @precondition(lambda self: self.transcripts and self.last_step != "compact")
    @rule()
    def compact(self):
        self.begin("compact")
        self.vault.compact(model="none")
        for statement, file in self.uncompacted:
            if statement.in_turn:
                statement.place = file
        self.uncompacted.clear()

    @precondition(lambda self: any(each.is_private for each in self.held(NOTES, RULES)))
    @rule(pick=picks)
    def share(self, pick):
        self.begin("share")
        statement = newest([each for each in self.held(NOTES, RULES) if each.is_private], pick)
        self.vault.share(self.memory_of(statement).id)
        statement.is_private = False

    @precondition(lambda self: self.held())
    @rule(pick=picks, purge=st.booleans())
    def forget_by_id(self, pick, purge):
        self.begin("purge" if purge else "forget")
        statement = newest(self.held(), pick)
        self.vault.forget(self.memory_of(statement).id, purge=purge)
        self.ban(statement, Ban(len(self.commits()), by_phrase=False, purged=purge))

    @rule(pick=picks, form=forms, spell=st.sampled_from(("strip", "lower", "upper")), purge=st.booleans())
    def forget_by_phrase(self, pick, form, spell, purge):
        self.begin("purge" if purge else "forget")
        statement = newest(self.statements, pick)
        self.vault.forget(match=unicodedata.normalize(form, getattr(statement.name, spell)()), purge=purge)
        self.ban(statement, Ban(len(self.commits()), by_phrase=True, purged=purge))

    def ban(self, statement, ban):
        statement.place, statement.in_turn = None, False
        if ban.by_phrase or not statement.is_repeated:
            statement.bans.append(ban)
        self.arriving = [(each, file) for each, file in self.arriving if each is not statement]

    @rule(pick=picks)
    def undo(self, pick):
        self.take_back(newest(self.commits()[1:], pick))

    @precondition(lambda self: any(each.bans for each in self.statements))
    @rule(pick=picks)
    def undo_what_touched_the_forgotten(self, pick):
        """These are the likeliest to bring it back, and chance alone seldom picks them."""
        tags = "|".join(each.tag for each in self.statements if each.bans)
        touching = git(self.vault.path, "log", "--reverse", "--format=%H", f"-G{tags}").split()
        self.take_back(newest(touching or self.commits()[1:], pick))

    def take_back(self, commit):
        self.begin("undo")
        commits = self.commits()
        try:
            undone = self.vault.undo(commit)
        except IceError as refusal:
            assert re.search("cannot be undone|Nothing is left|forgotten", refusal.problem), refusal
            return
        for statement in self.statements:
            lifted = [ban for ban in statement.bans if ban.commit == commits.index(commit) + 1 and not ban.purged]
            statement.bans = [ban for ban in statement.bans if ban not in lifted]
            was, became = (self.file_in(lines, statement) for lines in (undone.removed, undone.added))
            if statement.bans or was == became == DELETED:
                continue
            # Where later steps have moved it on, either outcome can be defended.
            statement.place = was if lifted or statement.place == became else None

    @staticmethod
    def file_in(lines, statement):
        named = [line.partition(": ")[0] for line in lines if statement.is_in(line)]
        return next((file for file in named if file in (RULES, NOTES, PAGE, ARCHIVE)), DELETED)

    @precondition(lambda self: self.last_step != "sync")
    @rule()
    def sync(self):
        self.begin("sync")
        self.vault.sync(str(self.root / "remote.git"))
        for where, data in stored_bytes(self.root / "remote.git"):
            leaked = [each for each in self.statements if each.is_private and each.tag.encode() in data]
            assert not leaked, f"Private, and pushed to {where}: {leaked}"
        for statement, file in self.arriving:
            statement.place = None if statement.bans else file
        for statement in self.leaving:
            if not statement.bans:
                self.ban(statement, Ban(len(self.commits()), by_phrase=False))
        self.arriving, self.leaving = [], []

    @rule(action=st.sampled_from(("remember", "reword", "forget")), pick=picks, form=forms)
    def teammate_syncs(self, action, pick, form):
        """They work on what they had at their last sync, which may since have been forgotten here."""
        self.begin("teammate's sync")
        memories = self.teammate.memories()
        theirs = [(each, m) for each in self.statements for m in memories if each.is_in(m.text)]
        statement, memory = newest(theirs, pick) if theirs else (None, None)
        if action == "reword" and memory and all(ban.by_phrase for ban in statement.bans):
            path = self.teammate.path / memory.path
            lines = path.read_text("utf-8").splitlines(keepends=True)
            lines[memory.start_line - 1] = re.sub("(ask|contract) ", r"\1 only ", lines[memory.start_line - 1])
            path.write_text("".join(lines), "utf-8")
            statement.is_repeated = True
        elif action == "forget" and memory and statement.place == memory.path:
            self.teammate.forget(memory.id)
            self.leaving.append(statement)
        else:
            file = (NOTES, RULES)[pick % 2]
            statement = self.new_statement(file, form)
            self.teammate.remember(statement.text, rule=file == RULES)
            self.arriving.append((statement, file))
        self.teammate.sync(str(self.root / "remote.git"), adopt_purges=lambda _: True)

    @precondition(lambda self: self.last_step != "delete cache")
    @rule()
    def delete_cache(self):
        self.begin("delete cache")
        shutil.rmtree(self.vault.path / "cache")

    # What holds after each step

    @invariant()
    def promises_are_kept(self):
        self.check_context(pinned=self.held(RULES))
        memories = list(Folder(self.vault.path).all_memories())
        index = contents(self.vault._store.index)
        assert index == rebuilt_contents(self.vault.path), "The index differs from a rebuilt one."
        turns, everything = str(index["turns"]), f"{memories} {index}"
        for statement in self.statements:
            if statement.place not in (None, DELETED):
                assert statement.among(memories), f"Lost: {statement}"
            if statement.in_turn:
                assert statement.is_in(turns), f"Its turn is lost: {statement}"
            if statement.bans:
                assert not statement.is_in(everything), f"Forgotten, and still held: {statement}"
        if purged := [each for each in self.statements if any(ban.purged for ban in each.bans)]:
            for where, data in stored_bytes(self.vault.path):
                left = [each for each in purged if each.tag.encode() in data]
                assert not left, f"Purged, and still in {where}: {left}"

    def check_context(self, pinned):
        """It asks for what was forgotten. The budget has room for the rules, and for few of the notes that match."""
        banned = [each for each in self.statements if each.bans]
        query = " ".join(["Who has the contract?", *(each.name for each in banned)])
        rules = [memory.text for memory in Folder(self.vault.path).memories(RULES)]
        rules += [f"{item.text} {'flag ' * 40}" for item in self.vault.memories(kind="inbox") if item.is_dropped_rule]
        budget = 120 + self.count_tokens("\n- ".join([query, *rules]))
        context = self.vault.context(query, budget=budget, depth="fast")
        assert self.count_tokens(context.text) <= budget
        shown = context.text.replace(query, "")
        for statement in pinned:
            assert statement.is_in(shown), f"Not in the context: {statement}"
        for statement in banned:
            assert not statement.is_in(shown), f"Forgotten, and recalled: {statement}"


def stored_bytes(root):
    """Every file, and git's objects unpacked, in lower case."""
    objects = subprocess.check_output(["git", "-C", root, "cat-file", "--batch-all-objects", "--batch"])
    yield "a git object", objects.lower()
    for folder, _, names in os.walk(root):
        if not folder.startswith(f"{root}/.git/objects"):
            yield from ((f"{folder}/{name}", Path(folder, name).read_bytes().lower()) for name in names)


def contents(index):
    """The rows and their words, without the row numbers, which depend on the order of events."""
    db, found = index._db, {}
    for table in ("notes", "turns"):
        db.rows(f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.{table}_terms USING fts5vocab(main, {table}_words, instance)")
        rows = {row[0]: [row[1:]] for row in db.rows(f"SELECT * FROM {table}")}
        for id_, *term in db.rows(f"SELECT doc, col, offset, term FROM {table}_terms ORDER BY 1, 2, 3, 4"):
            rows.setdefault(id_, ["no row"]).append(term)
        found[table] = sorted(rows.values(), key=str)
    found["conversations"] = sorted(db.rows("SELECT * FROM conversations"))
    found["sizes"] = len(index.notes.words), len(index.turns.words)
    return found


def rebuilt_contents(root):
    """Built in memory, from the same files."""
    fresh = Store(root, Reporter(lambda _: None))
    fresh._index = index = stand_in()
    current_notes(fresh)
    with index.writing():
        for id_ in fresh.ledger.extents():
            sync_conversation(index.turns, fresh.ledger, id_)
    with closing(fresh):
        return contents(index)


def test_promises_hold_through_any_order_of_operations(tmp_path, monkeypatch, count_tokens, pytestconfig, capsys):
    # Vectors, and detecting the encoding of the same bytes again, would take most of the time.
    monkeypatch.setattr(Store, "encoder", lambda _: None)
    monkeypatch.setattr(chardet, "detect", functools.lru_cache(chardet.detect))
    wanted, chosen_seed = pytestconfig.getoption("--steps"), pytestconfig.getoption("--seed")
    chance, record = Chance(monkeypatch, chosen_seed), Record()
    blank = tmp_path / "blank"
    for name in ("ours", "theirs"):
        Vault.open(blank / name, create=True).close()
    git(blank, "init", "--quiet", "--bare", "--template=", "remote.git")
    options = settings(
        max_examples=max(1, (wanted or CI_STEPS) // STEPS_A_VAULT),
        stateful_step_count=STEPS_A_VAULT + 1,  # `start` counts as one.
        phases=[Phase.generate] if wanted else [Phase.generate, Phase.shrink],
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    try:
        run_machine(seed(chosen_seed)(lambda: VaultMachine(blank, count_tokens, chance, record)), settings=options)
    finally:
        if record.first_failure:
            sys.stdout.write("\n".join(["The steps of the first failure:", *record.first_failure, ""]))
        steps, ending = record.steps, make_id(*record.last_commits)
        kinds = ", ".join(f"{step} {number}" for step, number in steps.most_common())
        with capsys.disabled():
            sys.stdout.write(f"\nSeed {chosen_seed} ran {steps.total()} steps, to {ending}: {kinds}\n")
