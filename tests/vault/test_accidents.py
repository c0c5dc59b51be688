"""Stale saves, merge conflicts, a repository left half way, wrong settings and a killed hook."""

import json
import re
import shlex
import subprocess

import pytest
from helpers import commits, every_byte, git, hear, ice, ice_process, record_heard, texts, write

from icecli import IceError
from icecli.base.settings import user_number
from icecli.index.ledger import session_id

CONFLICT = "- Be brief.\n<<<<<<< HEAD\n- Indent with tabs.\n=======\n- Indent with spaces.\n>>>>>>> theirs\n"
TYPED = {
    "a": "Be brief.",
    "b": "Indent with tabs, in every language.",
    "c": "Write prices in cents, never as floats.",
    "d": "Ask before deploying.",
    "B": "Indent with tabs in every language.",
    "C": "Write all prices in cents, never as floats.",
}
AS_A_PERSON = ("-c", "user.name=A", "-c", "user.email=a@localhost")


def start_hook(project, **env):
    event = {"hook_event_name": "SessionStart", "session_id": "s", "cwd": str(project), "source": "startup"}
    return json.loads(ice_process("hook", "claude-code", stdin=json.dumps(event), env=env).stdout)


@pytest.mark.parametrize(("name", "rule"), [("NOTES.md", False), ("CONSTRAINTS.md", True)])
def test_a_stale_save_names_what_it_dropped_and_the_undo_keeps_what_was_typed(vault, notices, name, rule):
    copy = (vault.path / name).read_text()
    wiki = vault.remember("The wiki is on Confluence.", rule=rule)
    write(vault.path, {name: copy + "\n- Typed by hand.\n"})
    vault.remember("Tea is free.")
    (notice,) = notices
    assert f"{wiki.id} (The wiki is on Confluence.)" in notice
    assert any(wiki.id in advice for advice in vault.status().advice)
    vault.undo(re.search(r"ice undo (\w+)", notice)[1])
    assert sorted(texts(vault.memories())) == ["Tea is free.", "The wiki is on Confluence.", "Typed by hand."]
    assert not any(wiki.id in advice for advice in vault.status().advice)


def test_undoing_a_stale_save_takes_away_the_replaced_value_that_it_brought_back(vault, notices):
    vault.remember("The API port is 8080.")
    copy = (vault.path / "NOTES.md").read_text()
    vault.remember("The API port is 9090.")
    write(vault.path, {"NOTES.md": copy})
    vault.remember("Docs use Hugo.")
    vault.undo(re.search(r"ice undo (\w+)", notices[-1])[1])
    assert sorted(texts(vault.memories())) == ["Docs use Hugo.", "The API port is 9090."]


@pytest.mark.parametrize(("name", "rule"), [("NOTES.md", False), ("CONSTRAINTS.md", True)])
def test_readers_name_what_a_stale_save_dropped_before_anything_writes(vault, project, name, rule):
    copy = (vault.path / name).read_text()
    wiki = vault.remember("The wiki is on Confluence.", rule=rule)
    write(vault.path, {name: copy + "\n- Typed by hand.\n"})
    before, named = commits(vault), f"{wiki.id} (The wiki is on Confluence.)"
    assert named in start_hook(project)["systemMessage"]
    assert "systemMessage" not in start_hook(project)
    assert any(named in advice for advice in vault.status().advice)
    said = " ".join(ice("context", "wiki", "--depth", "fast").stderr.split())
    assert named in said
    assert commits(vault) == before
    ice(*shlex.split(re.search("`ice (undo .*)`", said)[1]))
    assert sorted(texts(vault.memories())) == ["The wiki is on Confluence.", "Typed by hand."]
    assert wiki.id not in ice("context", "wiki", "--depth", "fast").stderr


def test_readers_run_git_only_once_after_a_save(vault, notices, monkeypatch):
    def read_without_git():
        with monkeypatch.context() as patch:
            patch.setattr("icecli.base.git.git_process", lambda *_: pytest.fail("git ran"))
            vault.context("tea", depth="fast")

    vault.remember("Tea is free.")
    read_without_git()
    write(vault.path, {"NOTES.md": (vault.path / "NOTES.md").read_text() + "- Typed by hand.\n"})
    assert vault.context("tea", depth="fast").items
    read_without_git()
    assert notices == []


def test_a_reader_says_nothing_of_a_move_or_of_a_write_that_is_half_way(vault, notices):
    vault.remember("Tea is free.")
    notes = (vault.path / "NOTES.md").read_text()
    with vault._store.folder.lock():
        write(vault.path, {"NOTES.md": "# Notes\n"})
        vault.context("tea", depth="fast")
    write(vault.path, {"notes/a.md": notes})
    vault.context("tea", depth="fast")
    assert notices == []


def test_a_purge_leaves_nothing_of_what_a_reader_named(vault):
    vault.remember("The zebra is fed at noon.")
    write(vault.path, {"NOTES.md": "# Notes\n"})
    vault.context("tea", depth="fast")
    assert vault.forget(match="zebra", purge=True).purged
    assert b"zebra" not in every_byte(vault.path)


def save_in_turn(vault, name, versions):
    """Each letter of a version stands for a line typed by hand."""
    for version in versions.split():
        write(vault.path, {name: "".join(f"- {TYPED[letter]}\n" for letter in version)})
        vault.commit_edits()


@pytest.mark.parametrize("name", ["CONSTRAINTS.md", "notes/office.md"])
@pytest.mark.parametrize(
    ("versions", "saved", "named"),
    [
        ("a ab abc", "ad", "bc"),  # Two commits are undone.
        ("ab ac", "abd", "c"),  # What was removed is back.
        ("a ab abc", "ab", ""),  # The newest line is deleted.
        ("a ab abc", "acd", ""),  # An older one is.
        ("a abc", "ad", ""),
        ("a ab abc", "aBC", ""),  # Both are reworded.
    ],
)
def test_typed_lines_are_named_where_an_old_copy_dropped_them(vault, notices, name, versions, saved, named):
    save_in_turn(vault, name, versions)
    notices.clear()
    write(vault.path, {name: "".join(f"- {TYPED[letter]}\n" for letter in saved)})
    vault.remember("Docs use Hugo.")
    assert "".join(letter for letter, text in TYPED.items() if text in str(notices)) == named
    if named:
        vault.undo(re.search(r"ice undo (\w+)", notices[0])[1])
        assert {TYPED[letter] for letter in saved + named} <= set(texts(vault.memories()))


def test_a_page_that_is_written_anew_is_no_old_copy(vault, notices):
    save_in_turn(vault, "notes/office.md", "a ab abc d")
    assert notices == []


def test_a_typed_line_is_named_with_the_confirmed_one_that_went_too(vault, notices):
    copy = (vault.path / "NOTES.md").read_text()
    write(vault.path, {"NOTES.md": copy + "\n- Typed by hand.\n"})
    vault.remember("Tea is free.")
    write(vault.path, {"NOTES.md": copy})
    vault.context("tea", depth="fast")
    assert all(text in notices[0] for text in ("Typed by hand.", "Tea is free."))


def test_deleting_by_hand_still_deletes_and_moving_is_no_loss(vault, notices):
    vault.remember("Tea is free.")
    write(vault.path, {"notes/a.md": (vault.path / "NOTES.md").read_text(), "NOTES.md": ""})
    vault.remember("Lunch is at noon.")
    assert notices == []
    (vault.path / "notes/a.md").unlink()
    assert vault.commit_edits()
    assert texts(vault.memories()) == ["Lunch is at noon."]
    assert "Tea is free." in notices[0]


@pytest.mark.parametrize("text", [CONFLICT, CONFLICT.replace("<<<<<<< HEAD\n", ""), CONFLICT.replace("\n", "\r\n")])
def test_conflict_markers_are_neither_committed_nor_pinned(vault, notices, text):
    write(vault.path, {"CONSTRAINTS.md": text.encode()})
    vault.remember("Use cents.", rule=True)
    context = vault.context()
    assert not re.search("[<=>]{7}", git(vault.path, "log", "-p") + context.text)
    assert re.search(r"CONSTRAINTS.md, line \d: a merge conflict", notices[0])
    flagged = [item.text for item in context.items if "conflict" in item.flag]
    assert "Indent with spaces." in flagged
    assert "Be brief." not in flagged
    assert any("merge conflict" in advice for advice in vault.status().advice)


def test_a_page_may_show_what_markers_look_like(vault, notices):
    write(vault.path, {"notes/git.md": f"```\n{CONFLICT}```\n"})
    vault.commit_edits()
    assert CONFLICT in git(vault.path, "show", "HEAD:notes/git.md")
    assert notices == []


def test_a_hook_shows_its_user_the_warnings(vault, project):
    tea = vault.remember("Tea is free.")
    write(vault.path, {"CONSTRAINTS.md": CONFLICT, "NOTES.md": ""})
    vault.commit_edits()
    said = start_hook(project, ICE_CAPTURE="paused")["systemMessage"]
    assert all(part in said for part in ("merge conflict", tea.id, "ICE_CAPTURE is 'paused'"))
    write(vault.path, {"CONSTRAINTS.md": "- Be brief.\n", "config.yaml": "format: 1\nbudget: x\n"})
    output = start_hook(project)
    assert "config.yaml, line 2" in output["systemMessage"]
    assert tea.id not in output["systemMessage"]
    assert "Be brief." in output["hookSpecificOutput"]["additionalContext"]


def test_a_detached_head_is_put_back_on_its_branch(vault, notices):
    git(vault.path, "checkout", "-q", "--detach")
    assert "detached" in vault.check()[0]
    git(vault.path, "checkout", "-q", "--detach")
    vault.remember("Lunch is at noon.")
    assert "detached" in notices[0]
    assert "Lunch is at noon." in git(vault.path, "show", "main:NOTES.md")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (("checkout", "HEAD~"), "checkout main"),
        (("merge", "other"), "merge --continue"),
        (("rebase", "other"), "rebase --continue"),
        (("cherry-pick", "other"), "cherry-pick --continue"),
    ],
)
def test_a_repository_left_half_way_is_refused(vault, command, message):
    git(vault.path, "checkout", "-q", "-b", "other")
    vault.remember("Tea is free.")
    git(vault.path, "checkout", "-q", "main")
    vault.remember("Lunch is at noon.")
    subprocess.run(["git", *AS_A_PERSON, *command], cwd=vault.path, capture_output=True, check=False)
    before = commits(vault)
    with pytest.raises(IceError, match=message):
        vault.remember("The wiki is on Confluence.")
    assert commits(vault) == before
    assert message in ice("status", "--check").stdout


@pytest.mark.parametrize(
    "value",
    [
        *("!!bool x", '!!int ""', "!!timestamp x", "!!float ''", "!thing 1", "*gone", "a\x01b", "\0", '"\\0"'),
        *("9" * 400, "9" * 5000, "0x" + "f" * 5000, "2026-13-45", "[" * 3000, '"\\UFFFFFFFF"', "&a [*a]", "-1", ""),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_a_wrong_setting_names_its_file_and_line(vault, tmp_path, value):
    write(vault.path, {"config.yaml": f"format: 1\n# Mine.\nbudget: {value}\n"})
    with pytest.raises(IceError, match=r"config\.yaml, line 3"):
        vault.context("tea")
    write(tmp_path, {"home/ice/settings.yaml": f"tenant: a\nwindow: {value}\n"})
    with pytest.raises(IceError, match=r"settings\.yaml, line 2"):
        user_number("window")


@pytest.mark.parametrize("value", ["0", "x", "²", "9" * 5000], ids=lambda value: ascii(value[:4]))
def test_a_wrong_variable_is_named(monkeypatch, value):
    monkeypatch.setenv("ICE_WINDOW", value)
    with pytest.raises(IceError, match="ICE_WINDOW"):
        user_number("window")


class Killed(BaseException):
    pass


@pytest.mark.parametrize("at", ["icecli.conversations.live.add_turns", "icecli.conversations.live.record_branch"])
def test_a_hook_killed_before_or_after_its_write_records_each_turn_once(vault, monkeypatch, at):
    def die(*arguments):
        raise Killed

    hear(vault, "user", "Why is the build red?")
    hear(vault, "assistant", "A test fails.")
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(at, die)
        record_heard(vault)
    hear(vault, "user", "Why is the build red?")
    record_heard(vault)
    recorded = texts(vault._store.ledger.turns(session_id("s")))
    assert recorded == ["Why is the build red?", "A test fails.", "Why is the build red?"]


def test_ingest_ignores_case_where_git_does(vault, project):
    write(project, {".gitignore": "private/\n", "Private/plan.md": "zebrafish"})
    git(project, "config", "core.ignorecase", "false")
    vault.ingest(project, embed="none")
    assert vault.search("zebrafish", depth="fast")
    git(project, "config", "core.ignorecase", "true")
    vault.ingest(project, embed="none")
    assert not vault.search("zebrafish", depth="fast")
