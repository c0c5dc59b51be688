"""What is learned from the agents' own files: their memories, and the project's instructions for them."""

import re

import pytest
from helpers import TOKEN, ice, texts, write


def test_each_agents_memory_of_this_project_serves_the_others(vault, project, tmp_path, monkeypatch):
    home = tmp_path / "agents"
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.setenv(name, str(home))
    claude = f"projects/{re.sub('[^A-Za-z0-9]', '-', str(project))}/memory"
    group = (
        "# Task Group: x\napplies_to: cwd={}; reuse_rule=y\n\n## Task 1: z\n\n- log\n\n## Knowledge\n\n- {} [Task 1]\n"
    )
    files = {
        f"{claude}/MEMORY.md": "# Memory\n\n- [Staging](staging.md) - its port\n",
        f"{claude}/staging.md": f"---\ntype: project\n---\nStaging listens on 6543.\n\n**Why:** {TOKEN}\n",
        "memories/MEMORY.md": group.format(project, "Builds need Java.") + group.format(f"{project}, /else", "No."),
        ".gemini/tmp/a/.project_root": str(project),
        ".gemini/tmp/a/memory/MEMORY.md": "- Always feed the lions.\n",
        ".gemini/tmp/b/.project_root": f"{project}-other",
        ".gemini/tmp/b/memory/MEMORY.md": "- Not ours.\n",
    }
    write(home, files)
    assert "3 notes" in ice("import", "--embed", "none").stderr
    staging, java, lions = vault.memories()
    assert (java.text, lions.kind) == ("Knowledge: Builds need Java.", "fact") and TOKEN not in staging.text
    assert "6543" in vault.context(agent="codex").text and "6543" not in vault.context(agent="claude-code").text
    assert not vault.import_agent_memories()

    write(home, {f"{claude}/staging.md": "---\ntype: project\n---\nStaging listens on 7000.\n"})
    (home / ".gemini/tmp/a/memory/MEMORY.md").unlink()
    vault.forget(java.id)
    vault.import_agent_memories()
    assert texts(vault.memories()) == ["Staging listens on 7000."]


@pytest.mark.parametrize("codec", ["utf-8", "utf-16"])
def test_an_offered_rule_keeps_its_heading_and_goes_only_to_agents_that_lack_it(vault, project, codec):
    files = {"CLAUDE.md": "@docs/style.md\n", "docs/style.md": "# Verboten\n\n- Kartennummern loggen\n"}
    write(project, {name: text.encode(codec) for name, text in files.items()})
    vault.accept(*(memory.id for memory in vault.offer_rules(project)))
    assert "Verboten: Kartennummern loggen" in vault.context(agent="codex", depth="pinned").text
    assert "Kartennummern" not in vault.context(agent="claude-code", depth="pinned").text
    write(project, {"docs/style.md": "# Verboten\n"})
    assert "Kartennummern" in vault.context(agent="claude-code", depth="pinned").text
