"""An undo does the same whatever order the lines have come to stand in."""

from itertools import permutations

import pytest
from helpers import git, texts, write

from icecli.vault.blocklist import FORGOTTEN, Forgotten

TEA, WIKI, LUNCH = "Tea is free.", "The wiki is on Confluence.", "Lunch is at noon."


def head(vault):
    return git(vault.path, "rev-parse", "HEAD").strip()


def save(vault, name, text):
    write(vault.path, {name: text})
    vault.commit_edits()
    return head(vault)


def forget(vault, id_):
    vault.forget(id_)
    return head(vault)


def save_notes(vault, ids):
    pairs = zip((TEA, WIKI, LUNCH), ids, strict=True)
    save(vault, "NOTES.md", "".join(f"- {text} <!-- ice id={id_} -->\n" for text, id_ in pairs))


@pytest.mark.parametrize("ids", list(permutations(("0" * 10, "m" * 10, "z" * 10))), ids=lambda ids: "".join(ids)[::10])
def test_a_forget_is_undone_however_the_ids_sort(vault, ids):
    save_notes(vault, ids)
    tea, wiki, lunch = ids
    vault.forget(match="Tea is")  # It records the phrase's id too.
    vault.undo()
    undoing = head(vault)
    forgetting = forget(vault, wiki)
    vault.undo(undoing)
    forget(vault, lunch)
    vault.undo(forgetting)
    assert texts(vault.memories()) == [WIKI]
    assert Forgotten.parse((vault.path / FORGOTTEN).read_bytes()).ids & set(ids) == {tea, lunch}


@pytest.mark.parametrize("order", ["bca", "cab"])
def test_ids_that_an_operation_only_put_in_order_stay_forgotten_when_it_is_undone(vault, order):
    save_notes(vault, ("x" * 10, "y" * 10, "z" * 10))
    save(vault, FORGOTTEN, "".join(f"forgot {letter * 10}\n" for letter in order))
    sorting = forget(vault, "x" * 10)
    forget(vault, "y" * 10)
    vault.undo(sorting)
    assert Forgotten.parse((vault.path / FORGOTTEN).read_bytes()).ids == {letter * 10 for letter in "abcy"}


def test_undoing_a_move_puts_the_line_back(vault):
    save(vault, "NOTES.md", f"- {TEA}\n- {WIKI}\n- {LUNCH}\n")
    moving = save(vault, "NOTES.md", f"- {WIKI}\n- {LUNCH}\n- {TEA}\n")
    vault.remember("Docs use Hugo.")
    vault.undo(moving)
    assert texts(vault.memories()) == [TEA, WIKI, LUNCH, "Docs use Hugo."]
