import pytest
from helpers import texts

from icecli import IceError


@pytest.mark.parametrize("between", [False, True])
def test_undoing_an_old_forget_again_leaves_a_newer_one_standing(vault, between):
    memory = vault.remember("The door word is zebrafish.")
    vault.forget(memory.id)
    first = vault.undo().id
    if between:
        vault.remember("Lunch is at noon.")
    vault.forget(memory.id)
    with pytest.raises(IceError, match="Nothing is left"):
        vault.undo(first)
    assert memory.text not in texts(vault.memories())
    vault.undo()
    assert memory.text in texts(vault.memories())
