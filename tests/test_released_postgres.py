"""A PostgreSQL database as 474f635 set it up and filled it, which every release must open whole."""

import json
import os
import shutil
import subprocess

import psycopg
import pytest
from fixtures import format_1
from helpers import filler, ice, import_talk, texts, write
from postgres import programs
from test_format_1 import (
    assert_has_the_held_prompt,
    assert_has_the_served_user,
    assert_keeps_the_pause,
    assert_opens_whole,
    said,
)

from icecli import Vault

pytestmark = pytest.mark.extra


@pytest.fixture
def restored(postgres):
    """The administrator's URL of a new copy of the dump. Roles belong to the server, so a dump has none."""
    name = f"released_{os.urandom(4).hex()}"
    with psycopg.connect(f"{postgres}/postgres", autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        if not admin.execute("SELECT 1 FROM pg_roles WHERE rolname = 'ice'").fetchall():
            admin.execute("CREATE ROLE ice LOGIN")
    url = f"{postgres}/{name}"
    command = [programs() / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", format_1.DUMP, url]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return url


@pytest.fixture
def url(restored):
    return restored.replace("//admin@", "//ice@")


@pytest.fixture
def root(project):
    """The vault's files, less all that such a vault keeps in the database."""
    root = format_1.unpack(project)
    for pattern in ("cache", "local/turns", "local/outputs", "local/state"):
        for folder in list(root.rglob(pattern)):
            shutil.rmtree(folder)
    return root


@pytest.fixture
def shop(url, root, monkeypatch):
    monkeypatch.setenv("ICE_DATABASE_URL", url)
    monkeypatch.setenv("ICE_TENANT", "shop")
    with Vault.open(root) as vault:
        yield vault


def test_it_opens_whole(shop):
    assert shop.status().store == "postgres"
    assert_opens_whole(shop)
    assert_has_the_served_user(shop)
    shop.ingest()
    assert shop.check() == []


def test_it_is_whole_after_another_setup(restored, shop):
    ice("db", "setup", restored)
    assert_opens_whole(shop)


def test_its_conversations_go_on(shop):
    assert_keeps_the_pause(shop)
    assert_has_the_held_prompt(shop)
    assert import_talk(shop, "The crane needs oil.").turns == 1
    assert "The crane needs oil." in texts(shop.search("crane"))


def test_tenants_stay_apart_and_settings_yaml_chooses_one(url, root, tmp_path):
    def settings(tenant):
        write(os.environ["ICE_HOME"], {"settings.yaml": f"database_url: {json.dumps(url)}\ntenant: {tenant}\n"})

    settings("other")
    with Vault.open(tmp_path / "other", create=True) as other:
        assert [session.name for session in other.sessions()] == ["other"]
        assert said(other, "other") == ["The lighthouse needs paint.", "Noted."]
        assert "To the outbox folder." not in other.context("outbox folder").text
    settings("shop")
    with Vault.open(root) as shop:
        context = shop.context("lighthouse paint, outbox folder").text
        assert "To the outbox folder." in context and "needs paint" not in context


def test_ice_database_password(restored, monkeypatch):
    monkeypatch.setenv("ICE_DATABASE_PASSWORD", "chosen-for-this-test")
    role = f"app_{os.urandom(4).hex()}"
    assert f"//{role}:chosen-for-this-test@" in ice("db", "setup", restored, "--role", role).stdout


def test_long_turns_from_before_the_setup_get_their_passages(restored, shop):
    import_talk(shop, "".join(map(filler, range(4))) + "The crane needs oil.")
    assert "The crane needs oil." in shop.context("crane oil", budget=400).text
    ice("db", "setup", restored)
    shop.ingest(embed="all")
    passages = shop._store.index.turns.passages
    assert len(passages) == len(passages.vectors) > 1 and shop.check() == []
    assert "The crane needs oil." in shop.context("crane oil", budget=400).text
    shop.forget(shop.search("crane oil")[0].id, purge=True)
    assert len(shop._store.index.turns.passages.vectors) == 0
