"""The agent is given its own checkout's code, the latest notes, and the rules and open work that it lacks."""

import json
from pathlib import Path

import pytest
from helpers import git, hear, ice, import_talk, jsonl, record_heard, texts, write

from icecli.agents import AGENTS


def commit(folder, files):
    write(folder, files)
    git(folder, "add", *files)
    git(folder, "commit", "-qm", "Work")


def hook(name, agent="claude-code", **fields):
    event = {"hook_event_name": name, "session_id": "s", "cwd": str(Path.cwd()), **fields}
    return ice("hook", agent, stdin=json.dumps(event)).stdout


def test_each_worktree_reads_its_own_files(vault, project):
    commit(project, {"retry.py": "def retry_limit():\n    return 3\n", "old.py": "def legacy_path():\n    pass\n"})
    tree = project / "trees" / "feature"
    git(project, "worktree", "add", "-qb", "feature", tree)
    write(tree, {"retry.py": "def retry_limit():\n    return 99\n"})
    (tree / "old.py").unlink()
    vault.ingest(project, embed="none")
    for folder, own, other in [(tree, "return 99", "return 3"), (project, "return 3", "return 99")]:
        found = ice("search", "retry_limit legacy_path", "--json", cwd=folder).stdout
        assert own in found
        assert other not in found
        assert ("def legacy_path" in found) == (folder == project)


def test_an_agents_settings_are_not_indexed(vault, project):
    write(project, {".mcp.json": '{"mcpServers": {}}', ".opencode/plugins/ice.js": "const mcpServers = 1\n"})
    assert vault.ingest(project, embed="none").skipped == {"agent settings": 2}


@pytest.mark.parametrize("merge", ["--no-ff", "--squash"])
def test_a_turn_carries_its_branch_until_that_is_merged(vault, project, merge):
    commit(project, {"a.py": "a = 1\n"})
    git(project, "checkout", "-qb", "queue")
    for number in (1, 2):
        commit(project, {"queue.py": f"size = {number}\n"})
    hear(vault, "user", "The queue now runs on Redis streams")
    record_heard(vault)

    def flag():
        return vault.search("Redis streams")[0].flag

    assert not flag()
    git(project, "checkout", "-q", "-")
    commit(project, {"b.py": "b = 1\n"})
    assert flag() == "said on branch queue, which is not merged here"
    assert flag() in vault.context("What does the queue run on, Redis streams?").text
    assert flag() in hook("UserPromptSubmit", session_id="new", prompt="Make the queue run on Redis streams")
    git(project, "merge", "-q", "--no-commit", merge, "queue")
    git(project, "commit", "-qm", "Merge")
    commit(project, {"queue.py": "size = 3\n"})
    assert not flag()
    git(project, "branch", "-qD", "queue")
    assert flag() == "said on branch queue, since merged or deleted"


def test_a_newer_note_comes_with_the_one_that_it_may_change(vault):
    notes = ["The staging database listens on port 5432", "Lunch is at noon", "We moved staging Postgres to 6543"]
    for note in notes:
        vault.remember(note)
    for found in (vault.context().items, vault.context("database port").items, vault.search("database port")):
        by_text = {each.text: each for each in found}
        assert by_text[notes[0]].flag == f"may have changed: see {by_text[notes[2]].id}"
        assert [each.text for each in found if each.flag] == notes[:1]
    assert not vault.memories(kind="archive")


@pytest.mark.parametrize(
    ("notes", "related", "unrelated"),
    [
        (["支付网关的超时时间是十秒。", "数据库每天晚上备份。"], "网关超时是多少？", "重命名这个循环里的变量"),
        (
            ["El tiempo de espera de la pasarela es de diez segundos.", "Los correos a clientes salen de una cola."],
            "¿cuál es el tiempo de espera de la pasarela?",
            "añade una prueba para el analizador",
        ),
    ],
)
def test_a_shared_language_is_no_match(vault, notes, related, unrelated):
    vault.remember(notes[0])
    import_talk(vault, notes[1])
    assert notes[0] in texts(vault.context(related).items)
    assert not vault.context(unrelated).items


@pytest.mark.parametrize(
    ("agent", "name", "arguments"),
    [
        ("claude-code", "PostToolUseFailure", {"command": "cd web && npm test"}),
        ("codex", "PostToolUse", {"command": "(cd 'web'; sed -i s/a/b/ src/a.ts)"}),
        ("cursor", "postToolUse", {"command": "cat src/a.ts", "working_directory": "web"}),
        ("gemini", "AfterTool", {"include": ["web/src/a.ts"]}),
    ],
)
def test_a_scoped_rule_comes_wherever_the_event_tells_the_folder(vault, project, agent, name, arguments):
    write(project, {"web/src/a.ts": "a\n"})
    ice("remember", "--rule", "--in", "web/**", "Use pnpm.")
    assert "Use pnpm." not in hook(name, agent, tool_input={"command": "cat src/a.ts"})
    assert "Use pnpm." in hook(name, agent, tool_input=arguments)


def test_a_rewind_is_a_prompt_that_does_not_follow_the_last_reply(tmp_path):
    agent, path, records = AGENTS["claude-code"], tmp_path / "s.jsonl", []

    def mark_after(*added):
        records.extend({"type": kind, "uuid": id_, "parentUuid": parent} for kind, id_, parent in added)
        path.write_text(jsonl(records))
        return agent.window_mark(agent.read_event({"transcript_path": str(path)}))

    assert not mark_after(("user", "a", None), ("assistant", "b", "a"), ("system", "c", "b"), ("user", "d", "c"))
    rewound = mark_after(("assistant", "e", "d"), ("user", "f", "c"))
    assert rewound
    assert mark_after(("assistant", "g", "f"), ("user", "h", "g")) == rewound


@pytest.mark.parametrize("is_users", [True, False])
def test_open_work_is_briefed_until_it_is_done(vault, is_users):
    left = "Left for tomorrow: migrate the refund webhooks."
    ending = ["I added retries.", left, "Noted."] if is_users else [f"I added retries. {left}"]
    import_talk(vault, "Add retries to the uploader", *ending, time="2025-03-01T10:00Z")
    assert vault.context().text.count(left) == 1
    said = ["Rewrite the install guide", "I rewrote it.", "Make its title shorter", "Now let me check the title."]
    import_talk(vault, *said, time="2025-03-02T10:00Z")
    assert left in vault.context().text
    assert "let me check" not in vault.context().text
    import_talk(vault, "Do the refund webhooks", "I migrated the refund webhooks.", time="2025-03-03T10:00Z")
    assert left not in vault.context().text
    assert "Rewrite the install guide" in vault.context().text
