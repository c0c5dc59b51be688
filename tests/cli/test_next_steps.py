"""`ice status` and each summary name the next useful step, and that step ends the advice."""

import json
import re
import shlex

from helpers import filler, ice, import_talk, jsonl, talk, write


def step(vault, about):
    """The arguments of the command that the advice names; None if there is no such advice."""
    advice = next((line for line in vault.status().advice if about in line), None)
    return advice and shlex.split(re.search(r"`ice ([^`]*)`", advice)[1])


def test_init_names_ingest_and_then_no_longer(project):
    first = ice("init").stderr
    assert "Next: Index your project with `ice ingest .`" in first and "`ice connect`" in first
    write(project, {"a.py": "x = 1\n"})
    ice("ingest", ".")
    assert "ice ingest" not in ice("init").stderr


def test_import_names_compact_and_compact_names_review(vault, project):
    write(project, {"chat.jsonl": jsonl(talk("and remember to use pagination", "I will."))})
    assert "Next: 1 conversation waits for `ice compact`." in ice("import", "chat.jsonl").stderr
    assert "without --dry-run" in ice("compact", "--model", "none", "--dry-run").stderr
    assert "1 conversation waits for `ice compact`." in ice("status").stdout
    said = ice("compact", "--model", "none").stderr
    assert "Next: 1 memory waits for `ice review`." in said and "ice compact" not in said
    assert ice("import", "chat.jsonl", "--json").stderr == ice("compact", "--json").stderr == ""


def test_a_conversation_waits_again_when_more_is_said(vault):
    import_talk(vault, "Hello.", session="talk")
    vault.compact(model="none")
    for session in ("talk", None):
        vault.finish_call(vault.start_call("ls", session=session).handle, "a.py")
    assert vault.status().uncompacted == 0
    vault.add_messages("talk", [{"role": "user", "content": "One more thing."}])
    assert json.loads(ice("status", "--json").stdout)["uncompacted"] == 1


def test_a_conversation_waits_until_the_chosen_model_has_read_it(vault, tmp_path):
    import_talk(vault, "The nightly export reads from the bucket named harbour.", "Understood.")
    vault.compact(model="none")
    write(tmp_path, {"model": """#!/bin/sh\ncat > /dev/null; echo '{"operations": []}'\n"""})
    (tmp_path / "model").chmod(0o755)
    ice("model", "use", f"command:{tmp_path / 'model'}", "--curator")
    assert vault.status().uncompacted == 1 and step(vault, "which calls command:") == ["compact"]
    ice("compact")
    assert vault.status().uncompacted == 0


def test_no_agent_is_connected_until_one_is(vault):
    assert step(vault, "No coding agent") == ["connect"]
    ice("connect", "claude-code", "--yes")
    assert step(vault, "No coding agent") is None


def test_the_global_vault_needs_no_project_and_no_agent(project):
    ice("remember", "--global", "Lunch is at noon.")
    assert "Next" not in ice("status", "--global").stdout


def test_missing_vectors_of_passages_are_counted(vault, project):
    write(project, {"chat.jsonl": jsonl(talk(*("\n\n".join(map(filler, range(n, n + 20))) for n in (0, 20))))})
    vault.import_transcripts(project / "chat.jsonl", embed="none")
    before = vault.status()
    assert (before.turns, before.passage_vectors) == (2, 0) and before.passages > 32
    assert f"Passages  {before.passages} in long turns, 0 with vectors" in ice("status").stdout
    ice(*step(vault, "words only"))
    assert vault.status().passage_vectors == before.passages and step(vault, "words only") is None


def test_the_step_for_vectors_reaches_a_folder_that_was_ingested_without(vault, project):
    write(project, {"my src/a.py": "x = 1\n", "other/b.py": "y = 2\n"})
    vault.ingest(project / "my src", embed="none")
    ice(*step(vault, "words only"))
    after = vault.status()
    assert (after.files, after.vectors) == (1, after.chunks) and step(vault, "words only") is None


def test_compact_does_not_credit_a_model_whose_replies_were_unreadable(vault):
    import_talk(vault, "Why does the nightly export fail on large accounts?", "It runs out of memory.")
    done = ice("compact", "--model", "command:echo nonsense", status=1)
    assert "by extraction alone" in done.stdout and "could not be read" in done.stderr
