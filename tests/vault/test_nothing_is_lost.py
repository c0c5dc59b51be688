"""Whole words in forgetting, rules that an old copy dropped, tasks with no deadline, and undoing a hand edit."""

import pytest
from helpers import git, ice, texts, write

from icecli.vault.phrase import Phrase, blank

RULES = "CONSTRAINTS.md"


@pytest.mark.parametrize(
    ("phrase", "text", "left"),
    [
        ("Ann", "Annual planning cannot wait for Joann.", None),
        ("Ann", "Annual plans are Ann's, says Joann.", "Annual plans are [forgotten]'s, says Joann."),
        ("Ann", "x" * 60 + " Annual ann_notes.md", "x" * 60 + " Annual [forgotten]_notes.md"),
        ("port 80", "Use port 8080.", None),
        ("Иван", "Иванов ушёл.", None),
        ("राम", "रामायण", None),
        ("张伟", "请问张伟在吗", "请问[forgotten]在吗"),
        ("Ann", "请问Ann在吗", "请问[forgotten]在吗"),
        ("김민수", "김민수는 휴가", "[forgotten]는 휴가"),
        ("สมชาย", "คุณสมชายลา", "คุณ[forgotten]ลา"),
        ("k8Zq2vX9wL4mN7pR", "mysql -pk8Zq2vX9wL4mN7pR db", "mysql -[forgotten] db"),
    ],
)
def test_a_phrase_matches_whole_words(phrase, text, left):
    assert blank(text, Phrase.of(phrase).search) == (left or text)


def flags(vault):
    return {item.text: item.flag for item in vault.context().items if item.kind == "rule"}


@pytest.mark.parametrize("is_committed", [False, True])
def test_rules_that_an_old_copy_dropped_hold_until_the_user_confirms(vault, is_committed):
    vault.remember("Be brief.", rule=True)
    copy = (vault.path / RULES).read_text()
    cents, deploy = (vault.remember(text, rule=True) for text in ("Write prices in cents.", "Ask before deploying."))
    write(vault.path, {RULES: copy + "- Use tabs.\n"})
    if is_committed:
        vault.remember("Tea is free.")
    assert {text: "old copy" in flag for text, flag in flags(vault).items()} == {
        "Be brief.": False, "Use tabs.": False, cents.text: True, deploy.text: True,
    }  # fmt: skip
    assert cents.id in ice("review").stdout
    vault.drop(deploy.id), vault.accept(cents.id)
    assert flags(vault) == dict.fromkeys(["Be brief.", "Use tabs.", cents.text], "")
    assert not any(cents.id in advice for advice in vault.status().advice)


def test_a_dropped_rule_keeps_its_scope_and_can_be_forgotten(vault):
    copy = (vault.path / RULES).read_text()
    vault.remember("Indent with tabs.", rule=True, paths="web/**")
    write(vault.path, {RULES: copy + "- Be brief.\n"})
    vault.commit_edits()
    assert "Indent with tabs." in vault.context("fix web/app.css", depth="fast").text
    assert "Indent with tabs." not in flags(vault)
    vault.forget(match="tabs")
    assert "tabs" not in vault.context("fix web/app.css", depth="fast").text


def test_a_dropped_rule_stays_on_the_remote_until_the_user_confirms(vault, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    copy = (vault.path / RULES).read_text()
    rule = vault.remember("Ask before deploying.", rule=True)
    vault.sync(str(tmp_path / "remote.git"))
    write(vault.path, {RULES: copy + "- Be brief.\n"})
    report = vault.sync()
    assert (report.sent, report.withdrawn) == (1, 0)
    vault.drop(rule.id)
    assert vault.sync().withdrawn == 1


@pytest.mark.parametrize("at", range(3))
def test_a_rule_that_is_deleted_by_hand_goes_at_once(vault, at):
    rules = [vault.remember(text, rule=True) for text in ("Be brief.", "Use cents.", "Ask before deploying.")]
    lines = (vault.path / RULES).read_text().splitlines(keepends=True)
    gone = rules.pop(at)
    write(vault.path, {RULES: "".join(line for line in lines if gone.id not in line)})
    assert list(flags(vault)) == texts(rules)
    vault.commit_edits()
    assert list(flags(vault)) == texts(rules)


def test_a_task_expires_only_if_a_time_was_given(vault):
    marks = "at=2020-01-01T09:00Z from=t expires=2020-01-08T09:00Z"
    tasks = f"- Rotate the key. <!-- ice id=a by=model {marks} -->\n- Call Bo. <!-- ice id=b by=agent:x {marks} -->\n"
    write(vault.path, {"TASKS.md": tasks})
    assert vault.dream().expired == 1
    assert texts(vault.context().items) == ["Rotate the key."]


def test_a_bare_undo_takes_back_a_hand_edit_first(vault):
    vault.remember("Tea is free.")
    write(vault.path, {"NOTES.md": (vault.path / "NOTES.md").read_text().replace("Tea", "Coffee")})
    assert vault.undo().name == "hand edit"
    assert texts(vault.memories()) == ["Tea is free."]
    assert vault.undo().name == "remember"
