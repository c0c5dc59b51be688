import random

import pytest
from helpers import every_byte, git, ice, import_talk, texts, write

from icecli import IceError, Vault
from icecli.memory import remote as remote_module

SHARED = ("CONSTRAINTS.md", "NOTES.md", "TASKS.md", "ARCHIVE.md", "config.yaml", "forgotten.txt", "notes/page.md")


@pytest.fixture
def remote(tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    return tmp_path / "remote.git"


@pytest.fixture
def clones(tmp_path, remote):
    vaults = [Vault.open(tmp_path / name, create=True) for name in "abc"]
    for vault in vaults:
        vault.sync(str(remote))
    yield vaults
    for vault in vaults:
        vault.close()


def settle(*vaults):
    for vault in (*vaults, *vaults):
        vault.sync()
    assert len({tuple(vault._store.folder.read(name) for name in SHARED) for vault in vaults}) == 1


def retype(vault, old, new, name="NOTES.md"):
    path = vault.path / name
    path.write_text(path.read_text().replace(old, new))


def test_vaults_that_were_started_apart_join(tmp_path, remote):
    for name in "ab":
        ice("--vault", name, "remember", "--rule", f"Never touch {name}_table.")
        ice("--vault", name, "remember", "Both know this.")
    first = ice("--vault", "a", "sync", "--remote", "remote.git")
    assert "Sharing" in first.stderr and "CONSTRAINTS.md" in first.stderr and "INBOX" not in first.stderr
    assert "New rule: Never touch a_table." in ice("--vault", "b", "sync", "--remote", remote).stdout
    assert "b_table" in ice("--vault", "a", "sync").stdout
    assert (tmp_path / "a/NOTES.md").read_text().count("Both know") == 1
    assert (tmp_path / "a/CONSTRAINTS.md").read_bytes() == (tmp_path / "b/CONSTRAINTS.md").read_bytes()


@pytest.mark.parametrize("marked", [True, False])
def test_two_edits_of_one_memory_both_survive_for_review(clones, marked):
    a, b, _ = clones
    a.remember("The quota is 5 GB.") if marked else retype(a, "## Facts\n", "## Facts\n\n- The quota is 5 GB.\n")
    settle(a, b)
    retype(a, "5 GB", "6 GB"), retype(b, "5 GB", "7 GB")
    a.sync()
    assert b.sync().raised == 1
    assert sorted(texts(b.memories(kind="fact"))) == ["The quota is 6 GB.", "The quota is 7 GB."]
    assert a.sync().raised == marked
    b.accept(b.memories(kind="inbox")[0].id)
    settle(b, a)
    assert texts(a.memories()) == ["The quota is 7 GB."]


def test_a_deletion_stays_deleted_and_an_edit_of_it_is_not_lost(clones):
    a, b, c = clones
    gone, _ = a.remember("Delete me."), a.remember("The wiki is old.")
    settle(a, b, c)
    a.forget(gone.id), retype(a, "- The wiki is old.", "<!-- -->"), retype(b, "wiki is old", "wiki has moved")
    c.remember("Meanwhile.")
    settle(a, b, c)
    assert texts(c.memories()) == ["Meanwhile."] and texts(b.memories(kind="inbox")) == ["The wiki has moved."]


def test_conversations_reach_no_pushed_commit_unless_asked(clones, remote):
    a, b, _ = clones
    import_talk(a, "Please help with Zanzibarquux. Don't touch the Quuxdoubt tables.")
    a.compact()
    settle(a, b)
    assert b"Zanzibarquux" not in every_byte(remote) and b"Quuxdoubt" not in every_byte(remote)
    a.sync(share_conversations=True), b.sync(), b.sync(share_conversations=True)
    assert b.memories(kind="digest") and b.memories(kind="inbox") and not b.sessions()
    assert "stays there" in ice("--vault", a.path, "sync", "--no-share-conversations").stderr


def test_a_clone_that_is_behind_a_purge_must_adopt_it(clones, remote):
    a, b, _ = clones
    purged = a.remember("The codename is Zanzibarquux.")
    settle(a, b)
    a.forget(match="Zanzibarquux", purge=True)
    assert a.sync().purges == 1
    b.remember("Written meanwhile.")
    refusal = ice("--vault", b.path, "sync", status=1).stderr
    assert "--yes" in refusal and purged.id in refusal
    assert "1 went" in ice("--vault", b.path, "sync", "--yes").stdout
    settle(a, b)
    git(remote, "gc", "-q", "--prune=now")
    assert texts(a.memories()) == ["Written meanwhile."]
    assert all(b"zanzibarq" not in every_byte(root).lower() for root in (a.path, b.path, remote))


@pytest.mark.parametrize("held", ["never", "now", "once"])
def test_a_vault_that_joins_after_a_purge_is_asked_only_if_it_has_held_the_memory(tmp_path, remote, held):
    with Vault.open(tmp_path / "a", create=True) as a, Vault.open(tmp_path / "b", create=True) as b:
        for vault in (a,) if held == "never" else (a, b):
            retype(vault, "## Facts\n", "## Facts\n\n- The codename is Zanzibarquux.\n")
        a.remember("The wiki has moved.")
        a.forget(match="Zanzibarquux", purge=True)
        a.sync(str(remote))
        if held == "once":
            b.commit_edits()
            retype(b, "- The codename is Zanzibarquux.\n", "")
            b.commit_edits()
        asked = []
        report = b.sync(str(remote), adopt_purges=lambda purges: asked.append(purges) or True)
        assert asked == ([] if held == "never" else [1])
        assert report.purges == 1 and texts(b.memories()) == ["The wiki has moved."]
        assert b"zanzibarq" not in every_byte(b.path).lower()


def test_a_failed_or_interrupted_sync_loses_nothing(clones, remote, monkeypatch):
    a, b, _ = clones
    memory = a.remember("Pushed, but never confirmed.")
    with pytest.raises(IceError, match="Nothing is lost"):
        a.sync(str(remote) + "-gone")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        online = remote_module.Remote._online

        def cut_off(self, *arguments):
            result = online(self, *arguments)
            if arguments[0] == "push":
                raise KeyboardInterrupt
            return result

        patch.setattr(remote_module.Remote, "_online", cut_off)
        a.sync()
    assert texts(b.sync().added) == [memory.text]
    retype(b, f"- {memory.text}", "- Reworded.")
    settle(b, a)
    assert texts(a.memories()) == ["Reworded."]


def test_a_remote_that_was_emptied_deletes_nothing(clones, remote):
    a, b, _ = clones
    a.remember("Kept.")
    a.sync()
    git(remote, "update-ref", "-d", "refs/heads/main")
    settle(b, a)
    assert texts(b.memories()) == ["Kept."]


def test_markers_from_someones_own_merge_reach_no_context(vault):
    write(vault.path, {"CONSTRAINTS.md": "<<<<<<< HEAD\n- Use tabs.\n=======\n- Use spaces.\n>>>>>>> theirs\n"})
    assert texts(vault.context().items) == ["Use tabs.", "Use spaces."]


@pytest.mark.parametrize("seed", range(3))
def test_three_clones_with_random_edits_converge(clones, seed):
    chance, written, ended = random.Random(seed), set(), set()
    for step in range(45):
        vault, word = chance.choice(clones), f"item{step}x"
        memories = [memory for memory in vault.memories() if memory.kind != "inbox"]
        action = chance.choice(["add", "add", "type", "sync", "sync", *["edit", "edit", "forget"] * bool(memories)])
        target = chance.choice(memories) if memories else None
        if action == "sync":
            vault.sync()
        elif action == "add":
            vault.remember(word, kind=chance.choice(["fact", "rule", "decision", "task"]))
        elif action == "type":
            write(vault.path, {"notes/page.md": vault._store.folder.read("notes/page.md") + f"\n{word}\n".encode()})
        else:
            retype(vault, target.text, word, target.path) if action == "edit" else vault.forget(target.id)
            ended.add(target.text)
        written |= {word} if action in ("add", "type", "edit") else set()
    settle(*clones)
    kept = set(texts(memory for vault in clones for memory in vault.memories()))
    shared = texts(memory for memory in clones[0].memories() if memory.kind != "inbox")
    assert written - ended <= kept and not ended & set(shared) and len(shared) == len(set(shared))
