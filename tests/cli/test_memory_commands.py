"""What the commands that change memory say: what happened, and what to do next."""

import json
import re
import shlex
from pathlib import Path

import pytest
from helpers import TOKEN, commits, every_byte, git, ice, import_talk, ledger, texts, write
from terminal import in_terminal

from icecli import Vault
from icecli.cli.edit import editor_command

RULE = "Never force-push to main."
CTRL_C = "\x03"


def propose(vault, *rules):
    return [vault.remember(rule, rule=True, by="codex") for rule in rules]


def raise_pair(vault):
    return vault.remember("CI runs on Linux."), vault.remember("CI runs on Windows.")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["a", "b", "c"], "a b c"),
        (["tabs", "-", "not", "spaces"], "tabs - not spaces"),
        (["-"], "piped"),
        (["Note:", "-"], "Note:\n\npiped"),
    ],
)
def test_remember_takes_words(vault, words, expected):
    ice("remember", *words, stdin="piped\n")
    assert texts(vault.memories()) == [expected]


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ([], RULE),
        ([], 'Don\'t ever run `rm -rf $HOME` in "CI"!'),
        ([], "- Never force-push to main."),
        (["--global"], RULE),
        (["--agent", "my agent", "--key", "pushing"], RULE),
        (["--vault", "other vault"], RULE),
        (["--allow-secret"], f"Never force-push to main.\nThe token is {TOKEN}"),
    ],
)
def test_the_hint_for_what_reads_like_a_rule_pins_that_memory(vault, flags, text):
    hint = ice("remember", *flags, "--", text).stderr.partition("To pin it:\n")[2]
    ice(*shlex.split(hint)[1:])
    where = flags if flags[:1] in (["--global"], ["--vault"]) else []
    (rule,) = json.loads(ice("list", "--json", *where).stdout)
    assert (rule["kind"], rule["text"]) == ("rule", text)
    assert (rule["meta"].get("agent"), rule["meta"].get("key")) == (
        ("my agent", "pushing") if "--agent" in flags else (None, None)
    )


@pytest.mark.parametrize(
    "arguments", [["The build never fails."], [RULE, "--rule"], [RULE, "--kind", "fact"], [RULE, "--json"]]
)
def test_there_is_no_hint_for_a_fact_or_a_kind_that_was_chosen(vault, arguments):
    assert ice("remember", *arguments).stderr == ""


def test_a_note_that_repeats_a_rule_names_it(vault):
    rule = vault.remember(RULE, rule=True)
    assert ice("remember", RULE).stderr == f"Rule {rule.id} says the same, and is pinned already.\n"


@pytest.mark.parametrize("flags", [[], ["--rule"], ["--global"], ["--session", "s"]])
def test_a_duplicate_was_already_remembered(vault, flags):
    id_ = ice("remember", "Tea is at four.", *flags).stdout.split()[2]
    again = ice("remember", "Tea is at four.", *flags)
    assert again.stdout.startswith("Already remembered") and id_ in again.stdout
    shown = in_terminal("remember", "Tea is at four.", *flags).text
    assert "Already remembered" in shown and id_ in shown and "already" not in shown


@pytest.mark.parametrize("width", [80, 120])
def test_list_in_a_terminal_is_a_table_without_digests(vault, width):
    import_talk(vault, "Why does the nightly export in jobs/export.py fail?", "The bucket was renamed.")
    vault.compact(model="none")
    write(vault.path, {"TASKS.md": "- Rotate the key. <!-- ice id=task000001 expires=2999-01-01T23:30:00Z -->\n"})
    vault.remember("[red]雪 is long. " * 30)
    vault.remember(RULE, rule=True)
    ice("remember", "--global", "--rule", "Answer briefly.")
    digests = vault.memories(kind="digest")

    header, *rows, hint = in_terminal("list", width=width, env={"TZ": "JST-9"}).lines
    assert header.split() == ["ID", "KIND", "MEMORY", "EXPIRES"]
    assert [re.split(" {2,}", row)[1] for row in rows] == ["global rule", "rule", "fact", "task"]
    assert "[red]雪" in rows[2] and rows[2].rstrip().endswith("…") and rows[3].endswith("2999-01-02 08:30")
    assert max(len(row) + row.count("雪") for row in rows) == width
    assert hint.startswith(f"{len(digests)} line") and "`ice list --kind digest`" in hint
    assert digests[0].id in in_terminal("list", "--kind", "digest", width=width).text

    ids = [memory.id for memory in vault.memories() if memory not in digests]
    assert [line.split()[0] for line in ice("list").stdout.splitlines()] == ids
    assert [memory["id"] for memory in json.loads(ice("list", "--json").stdout)] == [*ids, *(d.id for d in digests)]


def test_a_phrase_that_nothing_holds_is_explained_before_the_question(vault):
    lines = in_terminal("forget", "--match", "nothingatall", keys=[("[y/N]: ", "y\n")]).lines
    assert lines[0].startswith("No memory, turn or commit holds") and "will not be recorded" in lines[1]
    assert lines[2:] == ["Block it? [y/N]: y", "Blocked that text.", "`ice undo` lifts the block."]
    assert import_talk(vault, "Say nothingatall.").turns == 0
    ice("undo")
    assert import_talk(vault, "Say nothingatall.").turns == 1


def test_several_ids_go_in_one_operation_or_not_at_all(vault):
    one, two, _ = (vault.remember(text) for text in ("Tea is at four.", "Bikes go behind the shed.", "Keep me."))
    before, held = commits(vault), texts(vault.memories())
    assert "zzzz" in ice("forget", one.id, "zzzz", two.id, status=1).stderr and commits(vault) == before
    done = ice("forget", one.id, two.id, two.id[:6])
    assert "Forgot 2 memories." in done.stdout and "`ice undo` brings back" in done.stderr
    assert texts(vault.memories()) == ["Keep me."] and len(commits(vault)) == len(before) + 1
    assert in_terminal("forget", one.id).text == "That was forgotten already.\n"
    ice("undo")
    assert texts(vault.memories()) == held


@pytest.mark.parametrize("purge", [False, True])
def test_two_memories_from_one_turn_both_leave_it(vault, purge):
    said = ["Always deploy through Zanzibarquux pipelines.", "Never rename Quagmire billing tables."]
    import_talk(vault, f"{said[0]} {said[1]} The garden fence looks lovely today.")
    vault.compact(model="none")
    ids = [rule.id for rule in vault.memories(kind="rule")]
    outcome = vault.forget(ids, purge=purge)
    ((turn,),) = ledger(vault)
    assert len(ids) == 2 and len(outcome.turns) == 1 and outcome.purged == purge
    assert turn.text == "[forgotten] [forgotten] The garden fence looks lovely today."
    assert all(import_talk(vault, sentence).turns == 0 for sentence in said)
    assert bool(re.search(rb"(?i)zanzibarquux|quagmire", every_byte(vault.path))) != purge


def test_a_turn_that_is_named_goes_whole_beside_a_memory_from_it(vault):
    import_talk(vault, "Always deploy through Zanzibarquux pipelines. The garden fence looks lovely.", "Noted.")
    vault.compact(model="none")
    vault.forget([ledger(vault)[0][0].id, vault.memories(kind="rule")[0].id])
    assert texts(ledger(vault)[0]) == ["Noted."]


def test_the_id_of_something_else_names_the_command_that_takes_it(vault):
    import_talk(vault, "How far is the river?", "Two miles.")
    note, instruction = vault.remember("Tea is at four."), vault.remember("Be terse.", session="s")
    with Vault.open_global(create=True) as shared:
        inherited = shared.remember(RULE, rule=True)
    conversation, turn, operation = vault.sessions()[0].id, ledger(vault)[0][0].id, vault.log()[0].id
    remedies = {
        conversation: f"`ice forget --session {conversation}`",
        operation: f"`ice undo {operation}`",
        inherited.id: "--global",
        turn: f"`ice forget {turn}`",
        instruction.id: f"`ice forget {instruction.id}`",
    }
    for id_, remedy in remedies.items():
        commands = [["edit"], ["review", "--accept"], ["review", "--drop"], ["remember", "New.", "--replaces"]]
        for command in commands if id_ in (turn, instruction.id) else [*commands, ["forget"]]:
            assert remedy in ice(*command, id_, env={"VISUAL": "true"}, status=1).stderr
    assert f"`ice edit {note.id}`" in ice("review", "--drop", note.id, status=1).stderr
    older, _ = raise_pair(vault)
    assert vault.memories(kind="inbox")[0].id in ice("review", "--accept", older.id, status=1).stderr
    assert "Forgot 1 memory and 1 turn." in ice("forget", turn, instruction.id, "--yes").stdout


def test_the_help_says_that_undo_restores_a_forgotten_memory():
    assert "`ice undo` restores a memory" in ice("forget", "--help").stdout


@pytest.mark.parametrize(
    ("editor", "expected"),
    [
        ("vim", "vim +7 /v/NOTES.md"),
        ("/usr/bin/vim.basic", "/usr/bin/vim.basic +7 /v/NOTES.md"),
        ("nvim", "nvim +7 /v/NOTES.md"),
        ("nano -w", "nano -w +7 /v/NOTES.md"),
        ("emacsclient -t", "emacsclient -t +7 /v/NOTES.md"),
        ("'/My Apps/code' --wait", "'/My Apps/code' --wait --goto /v/NOTES.md:7"),
        ("cursor -w", "cursor -w --goto /v/NOTES.md:7"),
        ("subl -w", "subl -w /v/NOTES.md:7"),
        ("hx", "hx /v/NOTES.md:7"),
        ("idea.sh --wait", "idea.sh --wait --line 7 /v/NOTES.md"),
        ("ed", "ed /v/NOTES.md"),
    ],
)
def test_each_editor_is_given_the_line_in_its_own_way(editor, expected):
    assert editor_command(editor, Path("/v/NOTES.md"), 7) == shlex.split(expected)


def test_edit_opens_at_the_memory_in_whichever_file_holds_it(vault, tmp_path):
    write(tmp_path, {"vim": f'#!/bin/sh\nsed -n "${{1#+}}p" "$2" >> {tmp_path}/seen\n'})
    (tmp_path / "vim").chmod(0o755)
    ports = [vault.remember(f"The staging port is {port}.") for port in (5432, 6543)]
    wanted = [*ports, vault.remember("Tea is at four."), vault.remember(RULE, rule=True)]
    for memory in wanted:
        ice("edit", memory.id[:6], env={"VISUAL": str(tmp_path / "vim")})
    assert re.findall(r"- (.*) <!--", (tmp_path / "seen").read_text()) == texts(wanted)


def test_sync_counts_what_went_each_way(vault, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    write(vault.path, {"NOTES.md": "".join(f"- Shelf {n} is dusty.\n" for n in range(25))})
    first = in_terminal("sync", "--remote", tmp_path / "remote.git")
    assert "Synced: 25 memories went to the remote." in first.lines and "`ice sync` is enough" in first.text
    assert ice("sync").stdout == "Synced: no memory arrived, and there was nothing to push.\n"
    vault.remember("The ferry leaves at noon.")
    assert ice("sync").stdout == "Synced: 1 memory went to the remote.\n"
    with Vault.open(tmp_path / "other", create=True) as other:
        assert len(other.sync(str(tmp_path / "remote.git")).added) == 26
        other.remember("CI runs on Linux.")
        assert other.sync().sent == 1
    vault.forget(vault.memories()[0].id)
    vault.remember("CI runs on Windows.")
    later = in_terminal("sync").lines
    assert "Synced: 1 memory arrived, 1 went to the remote, 1 went from the remote." in later
    assert "1 conflict to settle in `ice review`." in later


def test_a_pipe_gets_the_lines_that_scripts_read(vault):
    (rule,) = propose(vault, RULE)
    assert ice("review", "--drop", rule.id).stdout.startswith(f"Dropped {rule.id}")
    purged = ice("forget", vault.remember("Tea is at four.").id, "--purge", "--yes").stdout.splitlines()
    assert {"Forgot 1 memory, and purged the history.", "Not reached: any remote or backup."} < set(purged)
    write(vault.path, {"NOTES.md": "- Lunch is at noon.\n- Lunch is at noon.\n"})
    assert ice("dream").stdout.endswith("0 proposed. `ice log` shows it, and `ice undo` takes it back.\n")


def test_each_key_of_a_review_says_what_happened(vault):
    rules = propose(vault, "Lint first.", "Sign tags.", "Pin versions.", "Squash merges.", "Water plants.")
    linux, windows = raise_pair(vault)
    keys = [("[s]:", f"{key}\n") for key in "xdsae"]
    keys += [("> Squash", f" {TOKEN}\r"), ("[s]:", "e\n"), ("> Squash", " Always.\r"), ("[s]:", "s\n"), ("[s]:", "b\n")]
    said = in_terminal("review", keys=keys, env={"PROMPT_TOOLKIT_NO_CPR": "1"}).text
    expected = [
        "Type one of",
        f"Dropped {rules[0].id}",
        "Skipped",
        f"Kept {rules[2].id}",
        "looks like a secret",
        f"Kept {rules[3].id}",
        "1. CI runs on Linux.",
        f"Kept both {linux.id} and {windows.id}.",
        "2 items still wait: `ice review`",
    ]
    assert re.search(".*".join(map(re.escape, expected)), said, re.DOTALL), said
    assert texts(vault.memories(kind="rule")) == ["Pin versions.", "Squash merges. Always."]


@pytest.mark.parametrize(
    ("key", "said", "left", "status"),
    [
        ("A\n", "Kept", 0, 0),
        ("D\n", "Dropped", 0, 0),
        ("q\n", "Stopped. What you decided is saved.", 2, 0),
        (CTRL_C, "Interrupted. What you decided is saved", 2, 130),
    ],
)
def test_the_end_of_a_review_says_what_is_kept(vault, key, said, left, status):
    propose(vault, "Lint first.", "Sign tags.", "Pin versions.")
    screen = in_terminal("review", keys=[("[s]:", "a\n"), ("[s]:", key)], status=status)
    assert said in screen.text.rpartition("[s]:")[2] and len(vault.memories(kind="inbox")) == left
    assert vault.memories(kind="rule")[0].text == "Lint first."


def test_settling_a_pair_names_both_sides(vault):
    linux, windows = raise_pair(vault)
    done = ice("review", "--all", "--keep", linux.id)
    assert done.stdout.startswith(f"Kept {linux.id}") and f"{windows.id} to the archive" in done.stderr
    assert "The inbox is empty" in done.stderr and "Nothing waits" in ice("review", "--all", "--drop").stderr


def test_dream_and_a_first_ingest_name_the_next_step(vault, project):
    write(vault.path, {"NOTES.md": "- CI runs on Linux.\n- CI runs on Windows.\n"})
    assert "without --dry-run" in ice("dream", "--dry-run").stderr
    dreamt = ice("dream")
    assert "`ice undo`" in dreamt.stdout and "`ice review`" in dreamt.stderr
    write(project, {"a.py": "def retry(): ...\n"})
    assert "`ice search" in ice("ingest", ".", "--embed", "none").stderr
    assert ice("ingest", "--embed", "none").stderr == ""


def test_ctrl_c_in_ingest_says_what_is_kept(vault, project, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write(project, {"a.py": "def retry_call(): ...\n"})
    monkeypatch.setattr("icecli.workspace.ingest.embed_missing", interrupt)
    assert "Interrupted. What was indexed is kept." in ice("ingest", ".", status=130).stderr
    assert vault.search("retry_call", depth="fast")[0].path == "a.py"


def test_ctrl_c_in_watch_says_what_is_kept(vault):
    screen = in_terminal("watch", keys=[("Ctrl-C stops", CTRL_C)], env={"ICE_WARM": "off"})
    assert "Stopped watching. The index is kept" in screen.text


def test_ctrl_c_in_sync_loses_nothing(vault, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    hook = tmp_path / "remote.git/hooks/pre-receive"
    write(hook.parent, {hook.name: "#!/bin/sh\necho receiving > /dev/tty\nexec sleep 600\n"})
    hook.chmod(0o755)
    vault.remember("Tea is at four.")
    screen = in_terminal("sync", "--remote", tmp_path / "remote.git", keys=[("receiving", CTRL_C)], status=130)
    assert "Interrupted. Nothing is lost." in screen.text
    hook.unlink()
    assert json.loads(ice("sync", "--json").stdout)["sent"] == 1


def test_a_purge_of_forgotten_text_does_not_call_the_history_clean(vault):
    vault.forget(vault.remember("Project Osprey ships in May.").id)
    assert "the vault's history may" in ice("forget", "--match", "Osprey", "--purge", "--yes").stderr
