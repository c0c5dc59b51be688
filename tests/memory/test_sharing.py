"""What a sync pushes, and what it leaves to each teammate."""

import pytest
from helpers import every_byte, git, ice, import_talk, texts, write

from icecli import Vault

SECRET = "Remember that I am interviewing at Zanzibarquux next month."


@pytest.fixture
def remote(tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    return tmp_path / "remote.git"


@pytest.fixture
def team(tmp_path, remote):
    with Vault.open(tmp_path / "a", create=True) as a, Vault.open(tmp_path / "b", create=True) as b:
        a.sync(str(remote)), b.sync(str(remote))
        yield a, b


def settle(*vaults):
    for vault in (*vaults, *vaults):
        vault.sync()
    assert not any(vault.sync().pushed for vault in vaults)


def test_what_was_extracted_stays_private_until_it_is_shared(team, remote):
    a, b = team
    import_talk(a, f"{SECRET} From now on, never mention Zanzibarquux. We still need to call Zanzibarquux back.")
    a.compact()
    a.remember("Tea is free."), b.remember("The linter hangs on Quuxdoubt.", by="codex")
    settle(a, b)
    assert b"Zanzibarquux" not in every_byte(remote) and b"Quuxdoubt" not in every_byte(remote)
    assert "Tea is free." in texts(b.memories())
    said = ice("--vault", a.path, "sync").stderr
    assert "3 memories stay private" in said and "`ice share" in said
    assert SECRET in ice("--vault", a.path, "share").stdout
    assert SECRET in ice("--vault", a.path, "share", "--all", status=1).stderr
    (fact,) = (memory for memory in a.private_memories() if memory.kind == "fact")
    assert SECRET in ice("--vault", a.path, "share", fact.id[:6]).stdout
    settle(a, b)
    assert [text for text in texts(b.memories()) if "Zanzibarquux" in text] == [SECRET]
    ice("--vault", a.path, "share", "--all", "--yes")
    assert a.sync().private == 0 and len(b.sync().added) == 2


def test_a_private_memory_reaches_neither_the_archive_nor_a_shared_inbox(team, remote):
    a, _ = team
    old = a.remember("The codename is Zanzibarquux.", by="codex")
    a.remember("The codename is Osprey.", replaces=old.id)
    a.remember("The quota is 5 GB.", key="quota"), a.remember("The quota is Quuxdoubt.", key="quota", by="codex")
    assert a.memories(kind="inbox")
    a.sync(share_conversations=True)
    pushed = every_byte(remote)
    assert b"Osprey" in pushed and b"Zanzibarquux" not in pushed and b"Quuxdoubt" not in pushed


def test_teammates_keep_what_a_private_memory_replaces_until_that_is_shared(team, remote):
    a, b = team
    b.remember("Tea is free."), b.remember("The staging port is 5432."), b.remember("Docs use Hugo.")
    settle(b, a)
    for port in ("65431", "76541"):
        import_talk(a, f"Remember that the staging port is {port}.", session=port)
        a.compact()
    (new,) = a.private_memories()
    if "The staging port is 5432." in texts(a.memories()):
        a.accept(*(item.id for item in a.memories(kind="inbox")))
    a.remember("Lunch is at noon."), b.remember("The wiki has moved.")
    settle(a, b)
    assert "The staging port is 5432." not in texts(a.memories())
    assert texts(b.memories())[:3] == ["Tea is free.", "The staging port is 5432.", "Docs use Hugo."]
    assert len(b.memories()) == 5 and not b.memories(kind="archive")
    a.share(new.id)
    settle(a, b)
    assert new.text in texts(b.memories()) and texts(b.memories(kind="archive")) == ["The staging port is 5432."]
    assert b"port is 65431" not in every_byte(remote)


def test_what_an_earlier_version_pushed_stays_with_the_team(team, monkeypatch):
    a, b = team
    pushed = a.remember("The linter hangs on large files.", by="codex")
    with monkeypatch.context() as patch:
        patch.setattr("icecli.memory.sync.unshared_ids", lambda *_: (set(), set()))
        a.sync()
    later = a.remember("Docs use Hugo.", by="codex")
    settle(a, b)
    assert texts(b.memories()) == [pushed.text]
    assert texts(a.private_memories()) == [later.text] and not b.private_memories()


def test_agents_md_gains_no_private_rule_and_loses_no_shared_one(vault, project):
    path = project / "AGENTS.md"
    tabs = vault.remember("Indent with tabs.", rule=True)
    vault.keep_agents_md(path)
    before = path.read_text()
    import_talk(vault, "From now on, never mention Zanzibarquux.")
    vault.compact()
    (rule,) = vault.private_memories()
    vault.accept(vault.remember("Indent with spaces.", rule=True, by="codex").id)
    for pair in vault.memories(kind="inbox"):
        vault.accept(pair.id)
    assert tabs.id in [memory.id for memory in vault.memories(kind="archive")]
    assert path.read_text() == before
    vault.share(*(memory.id for memory in vault.private_memories()))
    assert rule.text in path.read_text() and "spaces" in path.read_text() and "tabs" not in path.read_text()


@pytest.mark.parametrize("has_arrived", [False, True])
def test_a_blocked_phrase_deletes_no_teammates_note(team, has_arrived):
    a, b = team
    a.remember("Ann is on leave until May.")
    b.remember("Ask Ann about billing."), b.remember("Alerts go to the oncall channel.")
    write(b.path, {"notes/people.md": "# Ann\n\n- Ann owns the ledger.\n\n# Bo\n\n- Bo owns the wiki.\n"})
    page = (b.path / "notes/people.md").read_text()
    if has_arrived:
        settle(a, b)
    a.forget(match="Ann")
    forgetting = a.log()[0].id
    settle(b, a)
    assert texts(a.memories()) == ["Alerts go to the oncall channel.", "Bo owns the wiki."]
    assert texts(b.memories(kind="fact")) == ["Ask Ann about billing.", "Alerts go to the oncall channel."]
    assert (b.path / "notes/people.md").read_text() == page
    a.undo(forgetting)
    settle(a, b)
    assert all({"Ask Ann about billing.", "Ann owns the ledger."} <= set(texts(each.memories())) for each in team)
    assert (b.path / "notes/people.md").read_text() == page


def test_forgetting_by_id_and_purging_reach_a_teammates_note(team):
    a, b = team
    note, _ = b.remember("Docs use Hugo."), b.remember("Ask Ann about billing.")
    settle(b, a)
    a.forget(note.id), a.forget(match="Ann")
    settle(a, b)
    assert texts(b.memories()) == ["Ask Ann about billing."]
    a.forget(match="Ann", purge=True)
    a.sync(), b.sync(adopt_purges=lambda _: True)
    assert not b.memories()
