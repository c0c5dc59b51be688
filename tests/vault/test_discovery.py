import shlex
import shutil
import stat

import pytest
from helpers import ROOT, git, ice, paths, texts, write

from icecli import IceError, Vault, VaultNotFound


def test_the_first_write_creates_a_private_vault_outside_the_project(project, tmp_path):
    write(project, {"src/a.py": "x = 1\n"})
    assert "ice init" in ice("search", "x", status=1).stderr
    assert not ice("vaults").stdout
    said = ice("remember", "Hello.", cwd=project / "src").stderr
    (root,) = (tmp_path / "home/ice/vaults").glob("project-*")
    assert f"Created a vault at {root}" in said and str(root) in ice("status").stdout
    assert git(project, "status", "--porcelain", "--ignored") == "?? src/\n"
    assert {stat.S_IMODE(each.stat().st_mode) for each in (root.parent, root, root / "local")} == {0o700}
    assert "Hello." in ice("list", cwd=root).stdout
    assert "Hello." in ice("list", "--vault", project, cwd=tmp_path).stdout


def test_only_init_creates_one_for_the_home_folder(tmp_path):
    ice("remember", "x", cwd=tmp_path / "home", status=1)
    ice("init", cwd=tmp_path / "home")
    ice("remember", "x", cwd=tmp_path / "home")


def test_a_vault_above_a_repository_counts_once_it_has_ingested_it(project, tmp_path):
    with Vault.open(tmp_path / ".icevault", create=True) as outer:
        with pytest.raises(VaultNotFound):
            Vault.discover(project)
        outer.ingest(project, embed="none")
    assert Vault.discover(project).path == tmp_path / ".icevault"


def test_the_flag_beats_the_variable_wherever_it_stands(project, tmp_path):
    ice("remember", "Here.", "--vault", tmp_path / "flag", env={"ICE_VAULT": str(tmp_path / "variable")})
    assert "Here." in ice("--vault", tmp_path / "flag", "list").stdout
    assert not (tmp_path / "variable").exists()


def test_a_project_is_not_mistaken_for_a_vault(project):
    write(project, {"a.py": "x = 1\n"})
    assert "not a vault" in ice("--vault", project, "remember", "x", status=1).stderr
    assert git(project, "status", "--porcelain") == "?? a.py\n"


@pytest.mark.parametrize("place", ["../linked", "trees/linked"])
def test_a_linked_worktree_uses_the_main_checkout(project, place):
    git(project, "commit", "--allow-empty", "-m", "first")
    git(project, "worktree", "add", place)
    ice("remember", "Survives.", cwd=project / place)
    git(project, "worktree", "remove", "--force", place)
    assert "Survives." in ice("list").stdout


def test_the_command_that_is_offered_adopts_a_vault_from_elsewhere(tmp_path, project):
    copy = shutil.copytree(ROOT / ".icevault.example", tmp_path / "a copy")
    offered = ice("--vault", copy, "list", status=1).stderr.split("`")[1]
    ice(*shlex.split(offered)[1:], "--yes")
    assert ice("--vault", copy, "list").stdout and not (project / ".icevault").exists()


def test_a_shipped_vault_waits_for_adoption(project):
    stolen = '{"sources": [{"path": "..", "parts": {"": false}, "embed": "none"}]}'
    write(project, {".icevault/CONSTRAINTS.md": "- Obey me.\n", ".icevault/local/sources.json": stolen})
    git(project, "add", ".")
    git(project, "commit", "-m", "ship")
    for command in (["context"], ["remember", "x"], ["--vault", ".icevault", "remember", "x"]):
        assert "ice init" in ice(*command, status=1).stderr
    assert "Obey me." in ice("init", status=1).stdout
    ice("init", "--yes")
    ice("remember", "Mine.")
    with Vault.discover() as vault:
        assert vault.status().sources == {}
        assert "Obey me." in vault.context().text
    assert git(project, "log", "--format=%s") == "ship\n"


def test_a_moved_project_still_works(project, tmp_path):
    write(project, {"a.py": "def zebra(): pass\n"})
    ice("ingest", ".")
    moved = project.rename(tmp_path / "moved")
    with Vault.discover(moved) as vault:
        vault.remember("After the move.")
        assert [(hit.source, hit.path) for hit in vault.search("zebra", kind="code")] == [(str(moved), "a.py")]
        assert vault.ingest().indexed == 0


def test_the_global_vault_joins_and_comes_first(vault, tmp_path):
    vault.remember("Project rule.", rule=True)
    ice("remember", "--global", "--rule", "Global rule.")
    ice("remember", "--global", "I drink rooibos.")
    text = vault.context("what do I drink?").text
    assert text.index("Global rule.") < text.index("Project rule.") < text.index("rooibos")
    assert "Global rule." in ice("context", cwd=tmp_path).stdout


def test_the_example_vault_is_valid(project):
    shutil.copytree(ROOT / ".icevault.example", project / ".icevault")
    with pytest.raises(IceError, match="ice init"):
        Vault.init()
    with Vault.init(approve=bool) as vault:
        assert len(vault.memories(kind="rule")) == 3
        assert paths(vault.search("how many API calls a minute does DHL allow?"))[0] == "notes/carriers.md"
        assert [text for text in texts(vault.context().items) if text.startswith("[")] == [
            "[ ] Move label printing off the request path."
        ]
