"""A project finds its vault under ICE_HOME, whatever happens to its folder, and never another project's."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import git, ice, ice_process, import_talk, write

from icecli import Vault, VaultNotFound

RULE = "Never deploy on Fridays."


def repository(folder, text="x = 1\n"):
    write(folder, {"src/a.py": text})
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Start")
    return folder


def clone(source, name, *options):
    git(source.parent, "clone", *options, f"file://{source}", name)
    return source.parent / name


def root_of(folder, create=False):
    try:
        with Vault.discover(folder, create=create) as vault:
            return vault.path
    except VaultNotFound:
        return None


@pytest.fixture
def origin(tmp_path):
    return repository(tmp_path / "origin", "def zebra(): pass\n")


@pytest.mark.parametrize("name", ["shop", "fresh"])
@pytest.mark.parametrize("options", [[], ["--depth", "1"]])
def test_a_fresh_clone_has_the_vault_and_its_sources(origin, name, options):
    shop = clone(origin, "shop")
    ice("ingest", ".", "--embed", "none", cwd=shop)
    shutil.rmtree(shop)
    fresh = clone(origin, name, *options)
    with Vault.discover(fresh / "src") as vault:
        assert [hit.source for hit in vault.search("zebra", kind="code")] == [str(fresh)]


def test_two_clones_share_a_vault_and_scoped_rules_hold_in_both(origin):
    one, two = clone(origin, "one"), clone(origin, "two")
    ice("remember", "--rule", RULE, "--in", "src/**", cwd=one)
    for folder in (two, one):
        assert RULE in ice("context", f"change {folder}/src/a.py", cwd=folder).stdout


def test_ssh_and_https_name_one_remote_and_no_login_is_kept(origin):
    one, two = clone(origin, "one"), clone(origin, "two")
    git(one, "remote", "set-url", "origin", "https://me:hunter2@example.invalid/team/Shop")
    git(two, "remote", "set-url", "origin", "git@example.invalid:team/shop.git")
    root = root_of(one, create=True)
    assert root_of(two) == root and b"hunter2" not in (root / "local/place.json").read_bytes()


@pytest.mark.parametrize("way", ["clone", "copy"])
def test_projects_from_one_template_share_nothing(origin, way):
    one = clone(origin, "one")
    root = root_of(one, create=True)
    git(one, "remote", "set-url", "origin", "https://example.invalid/one")
    two = clone(origin, "two") if way == "clone" else shutil.copytree(one, origin.parent / "two")
    if way == "copy":
        git(two, "remote", "remove", "origin")
    assert root_of(two) is None
    assert root_of(two, create=True) != root == root_of(one)


def test_another_repository_at_the_same_path_gets_its_own(origin):
    root = root_of(origin, create=True)
    shutil.rmtree(origin)
    assert root_of(repository(origin, "y = 2\n"), create=True) != root


def test_a_submodule_uses_the_projects_vault_also_in_a_worktree(origin, tmp_path):
    shop = repository(tmp_path / "shop")
    git(shop, "-c", "protocol.file.allow=always", "submodule", "add", origin, "libs/pay")
    git(shop, "commit", "-m", "Add")
    git(shop, "worktree", "add", "../tree")
    git(tmp_path / "tree", "-c", "protocol.file.allow=always", "submodule", "update", "--init")
    root = root_of(shop / "libs/pay/src", create=True)
    assert root_of(shop) == root == root_of(tmp_path / "tree/libs/pay")


def test_the_worktrees_of_a_bare_repository_share_a_vault(origin):
    bare = clone(origin, "bare.git", "--bare")
    for name in ("a", "b"):
        git(bare, "worktree", "add", f"../{name}")
    assert root_of(bare.parent / "a", create=True) == root_of(bare.parent / "b")


def test_a_folder_outside_git_keeps_its_vault_through_a_rename_and_git_init(tmp_path):
    write(tmp_path, {"notes/sub/a.md": "Hello\n", "other/b.md": "Hi\n"})
    root = root_of(tmp_path / "notes", create=True)
    renamed = (tmp_path / "notes").rename(tmp_path / "renamed")
    assert root_of(tmp_path / "other") is None
    assert root_of(renamed / "sub") == root
    git(renamed, "init", "-q")
    assert root_of(renamed) == root


def test_finding_a_vault_runs_no_git(origin, monkeypatch):
    one, two = clone(origin, "one"), clone(origin, "two")
    root = root_of(one, create=True)
    root_of(two)
    monkeypatch.setenv("PATH", "")
    assert root_of(one / "src") == root_of(two) == root
    assert root_of(origin) is None


def test_first_writes_at_the_same_time_make_one_vault(project):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda n: ice_process("remember", f"Locker {n}.", "--key", n, cwd=project), "abc"))
    assert len(json.loads(ice("vaults", "--json").stdout)) == 1
    assert ice("list").stdout.count("Locker") == 3


def test_a_vault_whose_project_is_gone_is_listed_and_can_be_given_to_another(origin, project):
    ice("remember", "--rule", RULE, cwd=origin)
    root = root_of(origin)
    assert ice("vaults").stdout == f"{root}  {origin}\n"
    shutil.rmtree(origin)
    assert ice("vaults").stdout == f"{root}  {origin} (gone)\n"
    ice("init", "--vault", root)
    assert RULE in ice("context").stdout


def test_a_vault_made_here_stays(project):
    ice("init", "--here")
    ice("remember", RULE)
    assert RULE in (project / ".icevault/NOTES.md").read_text()
    assert ice("vaults").stdout == f"{project / '.icevault'}  {project}\n"


def test_the_remedy_of_init_here_brings_a_vault_into_the_project(project):
    ice("remember", RULE)
    assert "already has a vault" in ice("init", "--here", status=1).stderr
    root_of(project).rename(project / ".icevault")
    ice("init", "--here")
    ice("remember", "Another.")
    assert root_of(project) == project / ".icevault" and not git(project, "status", "--porcelain")


def test_a_plain_folder_at_a_renamed_repositorys_path_gets_its_own(origin):
    root = root_of(origin, create=True)
    renamed = origin.rename(origin.with_name("renamed"))
    origin.mkdir()
    assert root_of(origin, create=True) != root == root_of(renamed)


def test_ingesting_a_folder_above_ice_home_reads_no_other_projects_vault(project, tmp_path):
    ice("remember", "The code word is zanzibarquux.")
    with Vault.open(tmp_path / "other", create=True) as other:
        other.ingest(tmp_path / "home", embed="none")
        assert not other.search("zanzibarquux")


@pytest.mark.extra
def test_each_project_has_a_tenant_that_its_teammates_share(database, origin, project, tmp_path, monkeypatch):
    with Vault.discover(clone(origin, "mine"), create=True) as vault:
        import_talk(vault, "When does it close?", "In March.")
    monkeypatch.setenv("ICE_HOME", str(tmp_path / "teammate"))
    for folder, expected in ((clone(origin, "theirs"), 1), (project, 0), (origin, 0)):
        with Vault.discover(folder, create=True) as vault:
            assert len(vault.sessions()) == expected
