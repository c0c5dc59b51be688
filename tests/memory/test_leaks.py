import json
import os
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from helpers import every_byte, git, ice, jsonl, ledger, talk, texts, write

from icecli import IceError
from icecli.base import stored_hashes
from icecli.conversations.hook_state import changing_hook_state

FORMS = ["DB_PASS={}", "mysql -u root -p{}", "curl -u admin:{} localhost"]
RULE = "Every password is argon2id-hashed"


def new_secret():
    return os.urandom(8).hex()


@contextmanager
def as_released():
    with patch("icecli.base.secrets.secret_spans", stored_hashes.spans):
        yield


@pytest.mark.parametrize("form", FORMS)
def test_a_password_is_refused_or_if_typed_blanked_and_not_committed(vault, form):
    secret = new_secret()
    with pytest.raises(IceError, match="secret"):
        vault.remember(form.format(secret))
    write(vault.path, {"CONSTRAINTS.md": f"- Connect with {form.format(secret)}\n"})
    assert form.format("[redacted]") in ice("context", "connect").stdout
    vault.remember("The cache is in Redis")
    assert secret not in git(vault.path, "log", "--all", "-p")


def test_a_rule_about_passwords_is_pinned_word_for_word(vault):
    write(vault.path, {"CONSTRAINTS.md": "- The token is sha256-hashed\n"})
    vault.remember(RULE, rule=True)
    context = ice("context", "anything").stdout
    assert RULE in context and "The token is sha256-hashed" in context


def test_new_rules_revise_imported_turns_and_do_not_repeat_them(vault, project):
    write(project, {"t.jsonl": jsonl(talk(f"Run DB_PASS={new_secret()} make", RULE))})
    with as_released():
        vault.import_transcripts("t.jsonl")
    assert texts(ledger(vault)[0])[1] == "Every password is [redacted]"
    assert vault.import_transcripts("t.jsonl").turns == 0
    assert [texts(turns) for turns in ledger(vault)] == [["Run DB_PASS=[redacted] make", RULE]]
    assert len(vault.find_secrets()) == 1  # The earlier revision is still in the file.


def test_check_names_old_secrets_and_its_command_purges_them(vault, project):
    noted, deleted, said, allowed = (new_secret() for _ in range(4))
    write(project, {"t.jsonl": jsonl(talk(f"Try curl -u admin:{said} localhost", "It answers."))})
    with as_released():
        vault.remember(f"Staging starts with DB_PASS={noted} make")
        vault.forget(vault.remember(f"Log in by mysql -u root -p{deleted}").id)
        vault.remember("Locally set PGPASSWORD=postgres first")
        vault.remember("We store orders in postgres")
        vault.import_transcripts("t.jsonl")
    vault.remember(f"The demo has DB_PASS={allowed}", allow_secret=True)

    report = ice("status", "--check").stdout
    assert all(each in report for each in (".md:", "the history of", "turn ", "4 secrets", "status --purge-secrets"))
    assert not any(secret in report for secret in (noted, deleted, said))
    ice("status", "--purge-secrets", status=1)
    assert json.loads(ice("status", "--purge-secrets", "--yes", "--json").stdout)["secrets"] == []
    left = every_byte(vault.path)
    assert not any(secret.encode() in left for secret in (noted, deleted, said, "PGPASSWORD=postgres"))
    kept = ice("list").stdout
    assert allowed in kept and "We store orders in postgres" in kept


@pytest.mark.parametrize("field", ["said", "prompts", "told"])
def test_a_secret_that_only_a_hook_kept_is_found_and_purged(vault, field):
    secret = new_secret()
    text = f"Run DB_PASS={secret} make"
    with changing_hook_state(vault._store, "0123456789") as state:
        setattr(
            state, field, {"": {"rule": text}} if field == "told" else [{"id": "1", "role": "user", "content": text}]
        )
    assert vault.find_secrets() == [["what hooks keep of conversation 0123456789"]]
    assert vault.purge_secrets().purged
    assert secret.encode() not in every_byte(vault.path)


@pytest.mark.parametrize("is_in_vault", [True, False])
def test_a_failed_purge_of_secrets_is_told_from_a_copy_out_of_reach(vault, project, is_in_vault):
    def leak():
        text = f"Run DB_PASS={new_secret()} make"
        write(project, {"t.jsonl": jsonl(talk(text, "Done."))})
        with as_released():
            vault.import_transcripts("t.jsonl")
        if is_in_vault:
            write(vault.path, {"local/copy.txt": text})

    leak()
    outcome = vault.purge_secrets()
    assert outcome.purged is not is_in_vault
    assert outcome.turns and any("t.jsonl" in place for place in outcome.unreachable)
    leak()
    report = ice("status", "--purge-secrets", "--yes", status=int(is_in_vault)).stdout
    assert ("still holds" in report) is ("copy.txt" in report) is is_in_vault


@pytest.mark.parametrize(
    "form", ["the password for staging is {}", "- name: API_TOKEN\n  value: {}", "db:5432:app:deploy:{}"]
)
def test_check_finds_a_value_near_a_name_in_what_is_already_stored(vault, project, form):
    secret = "q7Rk2mX9vB4tLz"
    write(project, {"t.jsonl": jsonl(talk(form.format(secret), "Noted."))})
    with as_released():
        vault.import_transcripts("t.jsonl")
    assert secret in texts(ledger(vault)[0])[0] and len(vault.find_secrets()) == 1
    ice("status", "--purge-secrets", "--yes")
    assert not vault.find_secrets() and secret.encode() not in every_byte(vault.path)
