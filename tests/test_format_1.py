"""A vault as the first release wrote it. The fixture is never regenerated: every release must open it whole."""

import shutil

from helpers import ROOT, git, import_talk, ledger, texts, write

from icecli import Vault


def test_a_format_1_vault_opens_whole(project):
    write(project, {"src/net.py": "def retry_call():\n    return 2\n"})
    root = shutil.copytree(ROOT / "tests/fixtures/format-1", project / ".icevault")
    git(root, "init", "-q")
    with Vault.open(root) as vault:
        memories = {memory.text: memory for memory in vault.memories() if memory.kind != "digest"}
        assert {text: memory.kind for text, memory in memories.items()} == {
            "Never deploy on Fridays.": "rule",
            "The staging port is 6543.": "fact",
            "Answer tersely.": "fact",
            "I prefer short answers.": "preference",
            "retry_call tries twice.\nIt never waits <!-- at all -->.": "decision",
            "Rotate the keys.": "task",
            "Don't touch the billing tables.": "inbox",
            "[[Mara]] owns the carrier list.": "note",
        }
        assert texts(vault.why(memories["The staging port is 6543."].id).replaced) == ["The staging port is 5432."]
        assert vault.why(memories["I prefer short answers."].id).turn and vault.status().stale == {}
        assert [turn.role for turn in ledger(vault)[0]] == ["user", "assistant", "call", "tool"]
        assert vault.tool_output(ledger(vault)[0][-1].id) == b"ok\n" * 900 + b"KeyError: 'id'\n"
        context = vault.context("retry_call", session="first").text
        assert (
            all(part in context for part in ("skip the slow tests", "Rotate", "return 2")) and "tersely" not in context
        )
        assert vault.compact().turns == 0 and import_talk(vault, "Zanzibarquux again").turns == 0
