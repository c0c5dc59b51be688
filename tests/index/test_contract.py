"""One suite for both stores."""

import random

import pytest
from helpers import import_talk, jsonl, ledger, paths, talk, texts, write

from icecli import Vault
from icecli.base.turn import Turn
from icecli.index.ledger import Header


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.extra)])
def vault(request, project):
    if request.param == "postgres":
        request.getfixturevalue("database")
    with Vault.open(project / ".icevault", create=True) as opened:
        assert opened.status().store == request.param
        yield opened


def test_the_ledger_appends_revises_and_rewrites(vault):
    raw, header = vault._store.ledger, Header("a" * 10, "name", "title")
    first, second = Turn("t1", "user", "nul \0 and '雪' %s ?"), Turn("t2", "tool", "cut", size=9)
    versions = [raw.version()]
    raw.append(header, [first, second])
    generation, end = raw.extent(header.id)
    raw.append(header, [revised := Turn("t2", "tool", "again", size=9)])
    assert raw.header(header.id) == header and raw.turns(header.id) == [first, revised]
    assert [turn for turn, _ in raw.read(header.id, end)] == [revised] and raw.version() not in versions
    raw.save_output("t2", b"\xff\0whole")
    assert raw.output("t2") == b"\xff\0whole"
    raw.remove_outputs(["t2"])
    raw.rewrite(header, [first])
    assert raw.output("t2") is None and raw.turns(header.id) == [first] and raw.extent(header.id)[0] != generation
    raw.rewrite(header, [])
    assert raw.extents() == {} and raw.header(header.id) is None


def test_the_ledger_keeps_states(vault):
    raw = vault._store.ledger
    for value in ({"a": [1]}, {"b": "雪"}):
        raw.set_state("c1", "prompt", value)
        assert raw.state("c1", "prompt") == value and raw.having("prompt") == ["c1"]
    raw.set_state("c1", "prompt", None)
    assert raw.state("c1", "prompt") is None and raw.having("prompt") == []


def test_words_score_alike(vault):
    index = vault._store.index
    words = index.files.words
    with index.writing():
        words.add([(1, "", "zebra a b c"), (2, "", "zebra zebra zebra c"), (3, "zebra", "a b c"), (4, "", "a b c d")])
    assert dict(words.strengths(["zebra", "a"])["zebra"]) == pytest.approx({1: 1.0, 2: 11 / 7, 3: 11 / 7}, rel=1e-3)
    assert dict(words.strengths(["zebra"], [2, 4])["zebra"]) == pytest.approx({2: 11 / 7}, rel=1e-3)
    assert words.frequencies(["it's", "a"], 99) == {"it's": 0, "a": 3}
    assert words.holding(["zebra", "a"], 9, titled=True) == [3]
    with index.writing():
        words.remove([1, 3])
    assert (len(words), words.holding(["zebra"], 9)) == (2, [2])


def test_a_failed_transaction_leaves_nothing(vault):
    index = vault._store.index
    with pytest.raises(ZeroDivisionError), index.writing():
        index.put("key", 1)
        raise ZeroDivisionError
    assert index.get("key") is None


def test_the_nearest_of_many_vectors(vault):
    index, chance = vault._store.index, random.Random(1)
    vectors = [(n, chance.randbytes(384)) for n in range(1, 3500)]
    with index.writing():
        index._db.many("INSERT INTO chunks VALUES (?, ?, ?, ?, ?)", [(n, 0, 1, 1, "") for n, _ in vectors])
        index.files.vectors.add(vectors)
    near = index.files.vectors.nearest(vectors[7][1], 50)
    assert len(near) == 50 and near[8] == pytest.approx(1) and index.files.vectors.by_id([8]) == dict(vectors[7:8])


def test_the_workspace_is_searched_and_kept_current(vault, project):
    write(project, {"src/net.py": "def retry_backoff():\n    return 2\n", "docs/it's 100%.md": "# 雪だるま\n\nSnow.\n"})
    assert vault.ingest(project, embed="all").vectors == 2
    assert paths(vault.search("retryBackoff"))[0] == "src/net.py" and vault.search("だる", depth="fast")
    for query in ("don't", '"', "a & !b | (c", "100%", "\\", "?1 %(1)s"):
        vault.search(query), vault.search(query, within="docs")
    write(project, {"src/net.py": "def retry_backoff():\n    return 3\n"})
    assert "return 3" in vault.context("retry_backoff").text and "src/" in vault.context().text
    assert vault.remove_source(project).chunks == 0 and vault.check() == []


def test_notes_are_corrected_and_conversations_compacted_and_forgotten(vault, project):
    vault.remember("The staging port is 5432.", key="port")
    said = talk(
        "Never deploy on Fridays. Remember the staging port is 6543.",
        "Noted.",
        "Zanzibarquux is a secret.",
        time="2030-01-02",
    )
    write(project, {"chat.jsonl": jsonl(said)})
    assert [vault.import_transcripts("chat.jsonl").turns for _ in range(2)] == [3, 0]
    vault.compact()
    session = vault.sessions()[0].id
    context = vault.context("what is the staging port, as of January 2030?", session=session[:5], depth="deep").text
    assert "Fridays" in context and "6543" in context and "5432" not in context
    assert vault.why(vault.memories(kind="fact")[0].id).turn.session == session
    vault.forget(match="Zanzibarquux", purge=True)
    assert len(ledger(vault)[0]) == 2 and not vault.search("Zanzibarquux", depth="fast") and vault.check() == []


def test_tool_outputs_page_back_and_a_damaged_index_is_rebuilt(vault):
    output = b"\xff" + b"line\n" * 999
    call = vault.finish_call(vault.start_call("t").handle, output)
    import_talk(vault, "A zebra ran.")
    vault._store.index._db.rows("DELETE FROM turns")
    assert vault.check() and vault.tool_output(call.handle) == output
    assert texts(vault.search("zebra", kind="turn")) == ["A zebra ran."]


def test_words_score_the_same_within_a_few_scattered_rows(vault):
    index, few = vault._store.index, {1, 2, 700, 4000, 9000, 9001}
    with index.writing():
        index.files.words.add([(id_, "", "zebra " * (id_ % 3) + "pen") for id_ in range(1, 9100)])
    expected = {id_: score for id_, score in index.files.words.strengths(["zebra"])["zebra"] if id_ in few}
    assert len(expected) == 5 and dict(index.files.words.strengths(["zebra"], few)["zebra"]) == pytest.approx(expected)
