import pytest
from helpers import jsonl, ledger, talk, write

from icecli.conversations import importing


@pytest.mark.parametrize("turns", [2, 20])
def test_a_batch_may_fill_after_a_file_was_read_to_its_end(vault, project, monkeypatch, turns):
    monkeypatch.setattr(importing, "_BATCH_CHARS", 500)
    chats = {f"chats/{n}.jsonl": jsonl(talk(*(f"Module {n}, step {at}." for at in range(turns)))) for n in range(6)}
    write(project, chats)
    assert vault.import_transcripts("chats", embed="none").turns == 6 * turns
    assert vault.import_transcripts("chats", embed="none").turns == 0
    assert [len(each) for each in ledger(vault)] == [turns] * 6
