"""`dream` with a model, and its clearing up after an earlier version."""

import json

import pytest
from helpers import texts, write

from icecli import IceError
from icecli.learning import dream

MODEL = "openai:big"
OLD, NEW = "The plumber is coming on Wednesday.", "Our pipes get fixed Friday after all."


def replacing(*pairs, sure=True):
    return json.dumps({"replace": [{"old": old.id, "new": new.id, "sure": sure} for old, new in pairs]})


def test_a_replacement_takes_effect_is_asked_once_and_stays_undone(vault, provider, notices):
    old, new = vault.remember(OLD), vault.remember(NEW)
    provider.replies = [replacing((old, new))] * 2
    assert vault.dream(model=MODEL, dry_run=True).replaced == 1 and texts(vault.memories()) == [OLD, NEW]
    assert vault.dream(model=MODEL).replaced == 1 and OLD in notices[-1]
    assert texts(vault.memories()) == [NEW] and texts(vault.why(new.id).replaced) == [OLD]
    vault.undo()
    assert vault.dream(model=MODEL).diff == "" and len(provider.requests) == 1
    vault.remember("The oak table seats eight.")
    assert vault.dream(model=MODEL).diff == "" and len(provider.requests) == 2


@pytest.mark.parametrize("case", ["rule", "page", "typed", "finding", "backwards", "unsure", "small"])
def test_these_only_raise_a_pair(vault, provider, monkeypatch, case):
    if case in ("page", "typed"):
        write(vault.path, {"notes/house.md" if case == "page" else "NOTES.md": f"- {OLD}\n"})
    else:
        vault.remember(OLD, rule=case == "rule")
    (old,) = vault.memories()
    new = vault.remember(NEW, rule=case == "rule", by="codex" if case == "finding" else None)
    monkeypatch.setattr(dream, "is_trusted", lambda _: case != "small")
    provider.replies = [replacing((new, old) if case == "backwards" else (old, new), sure=case != "unsure")]
    report = vault.dream(model=MODEL)
    assert (report.replaced, report.raised) == (0, 1) and not vault.memories(kind="archive")


@pytest.mark.parametrize("reply", ["I would rather not.", '{"replace": 3}'])
def test_an_unreadable_reply_is_asked_for_again(vault, provider, notices, reply):
    old, new = vault.remember(OLD), vault.remember(NEW)
    provider.replies = [reply, '{"replace": [7, {"old": "nothing", "new": []}, ' + replacing((old, new))[13:]]
    assert vault.dream(model=MODEL).diff == "" and any("could not be read" in notice for notice in notices)
    assert vault.dream(model=MODEL).replaced == 1


def test_many_notes_are_read_in_groups_of_near_ones_and_a_failure_loses_no_answer(vault, provider, monkeypatch):
    others = "".join(f"- Shelf {n} of the library holds {n * 7} atlases.\n" for n in range(30))
    write(vault.path, {"NOTES.md": others})
    old, new = vault.remember(OLD), vault.remember("The plumber moved the visit to Friday after all.")
    monkeypatch.setattr(dream, "_GROUP_TOKENS", 450)
    provider.replies = [replacing((old, new)), 401]
    with pytest.raises(IceError):
        vault.dream(model=MODEL)
    provider.replies = ['{"replace": []}'] * 20
    assert vault.dream(model=MODEL).replaced == 1
    asked = len(provider.requests)
    assert vault.dream(model=MODEL).diff == "" and len(provider.requests) == asked > 2


@pytest.mark.extra
def test_a_real_small_model_is_understood_and_archives_nothing(vault, gguf, notices):
    vault.remember(OLD), vault.remember(NEW)
    assert vault.dream(model=str(gguf)).replaced == 0 and texts(vault.memories(kind="note")) == [OLD, NEW]
    assert not any("could not be read" in notice for notice in notices)
