"""Any id that `ice` prints works in `show`, `why` and `undo`, or the error names a command that takes it."""

import json
import re
import shlex

import pytest
from helpers import git, ice, import_talk, write

from icecli import NotFound, Vault


@pytest.fixture
def printed(vault, project):
    """Each kind's id, and some of what `ice show` prints for it."""
    write(project, {"a.py": "x = 1\n"})
    git(project, "add", "a.py")
    git(project, "commit", "-m", "Add the first module")
    vault.ingest(project, embed="none")
    import_talk(vault, "Where is the okapi?")
    with Vault.open_global(create=True) as shared:
        rule, task = shared.remember("Answer in Welsh.", rule=True), shared.remember("Renew the visa.", kind="task")
        shared_operation = shared.log()[0]
    output = vault.finish_call(vault.start_call("ls").handle, "all of the output\n")
    return {
        "memory": (vault.remember("Lunch is at noon.").id, "Lunch is at noon."),
        "operation": (vault.log()[0].id, "+ NOTES.md: Lunch is at noon."),
        "instruction": (vault.remember("Be brief today.", session="today").id, "Be brief today."),
        "conversation": (vault.search("okapi", kind="turn")[0].session, "okapi"),
        "turn": (vault.search("okapi", kind="turn")[0].id, "okapi"),
        "output": (output.handle, "all of the output"),
        "commit": (vault.search("first module", kind="commit")[0].id, "Add the first module"),
        "global rule": (rule.id, "Welsh"),
        "global task": (task.id, "visa"),
        "global operation": (shared_operation.id, "+ TASKS.md: Renew the visa."),
    }


def commands_in(error):
    return [shlex.split(command) for command in re.findall(r"`ice ([^`]*)`", error)]


def test_show_takes_them_all(printed):
    for id_, text in printed.values():
        assert text in ice("show", id_).stdout
        assert json.loads(ice("show", id_[:7], "--json").stdout)["id"] == id_


def test_why_takes_a_memory_and_names_the_command_for_the_rest(printed):
    for kind, (id_, text) in printed.items():
        if kind in ("memory", "instruction", "global rule", "global task"):
            assert text in ice("why", id_).stdout
        else:
            assert id_ in commands_in(ice("why", id_, status=1).stderr)[0], kind


def test_undo_names_a_command_that_works(printed):
    commit = printed.pop("commit")[0]
    assert f"git revert {commit}" in ice("undo", commit, status=1).stderr
    assert "Undid remember" in ice("undo", printed.pop("operation")[0]).stdout
    del printed["memory"]
    assert "ice undo" in (error := ice("undo", printed.pop("global operation")[0], status=1).stderr)
    assert "Undid remember" in ice(*commands_in(error)[0]).stdout
    del printed["global task"]
    for kind in ("instruction", "output", "turn", "global rule"):
        ice(*commands_in(ice("undo", printed[kind][0], status=1).stderr)[0], "--yes")
        assert "forgotten" in ice("show", printed[kind][0], status=1).stderr, kind


def test_undo_of_a_conversation_names_forget(vault):
    (session,) = import_talk(vault, "Where is the okapi?").sessions
    ice(*commands_in(ice("undo", session, status=1).stderr)[0], "--yes")
    assert vault.sessions() == []


def test_undo_of_a_memory_names_its_operation(vault):
    memory = vault.remember("Lunch is at noon.")
    vault.remember("The printer is upstairs.")
    ice(*commands_in(ice("undo", memory.id, status=1).stderr)[1])
    assert [each.text for each in vault.memories()] == ["The printer is upstairs."]


def test_an_operation_of_the_project_is_not_undone_with_global(printed):
    id_ = printed["operation"][0]
    assert commands_in(ice("undo", id_, "--global", status=1).stderr) == [["undo", id_]]


def test_an_agent_cannot_read_what_was_forgotten_from_its_operation(vault):
    vault.forget(vault.remember("The door code is in the blue book.").id)
    with pytest.raises(NotFound):
        vault.show(vault.log()[0].id)


def test_an_unknown_id_is_not_found(printed):
    for command in ("show", "why", "undo"):
        assert "'0000000'" in ice(command, "0000000", status=1).stderr
