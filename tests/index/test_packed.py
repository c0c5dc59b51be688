"""The packed word index must answer as FTS5 does, before and after merging."""

import random
import signal
import subprocess
import sys

import pytest
from helpers import ice, paths, write

from icecli.base.terms import index_terms
from icecli.index import packed
from icecli.index.database import IndexBroken
from icecli.index.files import TieredWords
from icecli.index.packed import term_codes, text_codes
from icecli.index.sqlite import SqliteDatabase
from icecli.retrieval.words import match_words
from icecli.workspace import scan

VOCABULARY = [f"w{number}" for number in range(300)]
ASKED = ["w0", "w1", "w17", "w250", "absent"]


def made_rows(count):
    chance = random.Random(1)
    often = [1 / (rank + 1) for rank in range(len(VOCABULARY))]
    return [
        (id_, chance.choice(VOCABULARY), " ".join(chance.choices(VOCABULARY, often, k=chance.randint(0, 40))))
        for id_ in range(1, count + 1)
    ]


def pack(words, rows):
    words.add_packed([(id_, term_codes(title.split()), term_codes(body.split())) for id_, title, body in rows])


def opened(path=None):
    db = SqliteDatabase(path)
    return db, TieredWords(db, "chunks", 3)


@pytest.fixture
def both():
    """The same rows in FTS5, and packed in three writes."""
    rows, (_, loose), (_, words) = made_rows(600), opened(), opened()
    loose.add(rows)
    for start in range(0, 600, 200):
        pack(words, rows[start : start + 200])
    return loose, words


@pytest.mark.parametrize(
    "text",
    ["retryBackoff MAX_RETRIES __init__ _ x", "v1.20.8 ABC-12 Yays2 flies_0x1f", "naïve Größe 数据库 ①", "a_" * 90, ""],
)
def test_codes_are_those_of_the_terms(text):
    assert text_codes(text) == term_codes(index_terms(text).split())


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("within", [None, {*range(100, 450, 3), 9999}])
def test_it_scores_as_fts5_does(both, merge, within):
    loose, words = both
    if merge:
        words.merge()
    assert words.frequencies(ASKED, 9999) == loose.frequencies(ASKED, 9999)
    assert words.holding(["w1", "w17"], 9999, within) == loose.holding(["w1", "w17"], 9999, within)
    for term, expected in loose.strengths(ASKED, within).items():
        assert dict(words.strengths([term], within)[term]) == pytest.approx(dict(expected), rel=1e-4)
    weights = dict.fromkeys(ASKED, 1.0)
    expected, match = match_words(loose, weights, within), match_words(words, weights, within, limit=10)
    assert match.scores == pytest.approx({id_: expected.scores[id_] for id_ in expected.best(10)}, rel=1e-4)
    assert match.present == pytest.approx({id_: expected.present[id_] for id_ in match.scores})


def test_common_terms_still_score_the_leaders(both, monkeypatch):
    loose, words = both
    monkeypatch.setattr(packed, "_SCORED_IN_FULL", 100)
    weights = dict.fromkeys(ASKED, 1.0)
    assert match_words(words, weights, limit=3).best(3) == match_words(loose, weights).best(3)


def test_removed_rows_are_gone_and_later_ones_join_merged_ones(both):
    loose, words = both
    later = made_rows(700)[600:]
    words.merge()
    for each in both:
        each.remove([*range(1, 220), 400, 600])
    loose.add(later)
    pack(words, later[:50])
    words.add(later[50:])
    for _ in range(2):
        assert len(words) == len(loose) and words.frequencies(ASKED, 9999) == loose.frequencies(ASKED, 9999)
        assert sorted(words.holding(["w0", "w1"], 9999)) == loose.holding(["w0", "w1"], 9999)
        words.merge()


@pytest.mark.parametrize("removed", [[2], [1, 2]])
def test_scrubbing_leaves_no_code_of_a_removed_row(tmp_path, removed):
    db, words = opened(tmp_path / "index.db")
    pack(words, [(1, "", "kept"), (2, "", "zebra")])
    db.scrub()
    stored = term_codes(["zebra"])[:5][::-1]  # Its leading bytes, in a little-endian number.
    assert stored in db.path.read_bytes()
    words.remove(removed)
    words.merge()
    db.scrub()
    assert not any(stored in path.read_bytes() for path in tmp_path.glob("index.db*"))


def test_a_reader_follows_other_writers_and_forgets_a_rollback(tmp_path):
    (db, words), (_, other) = opened(tmp_path / "index.db"), opened(tmp_path / "index.db")
    pack(words, [(1, "", "zebra")])
    with pytest.raises(KeyboardInterrupt), db.writing():
        words.remove([1])
        pack(words, [(2, "", "zebra")])
        assert words.holding(["zebra"], 9) == [2]
        raise KeyboardInterrupt
    pack(other, [(2, "", "pen"), (3, "", "zebra")])
    assert words.holding(["zebra"], 9) == [1, 3]


@pytest.mark.parametrize("damage", ["ids = x'00'", "mentions = x''", "codes = NULL"])
def test_a_damaged_page_asks_for_a_rebuild(damage):
    db, words = opened()
    pack(words, [(1, "", "zebra")])
    db.rows(f"UPDATE chunks_pages SET {damage}")
    with pytest.raises(IndexBroken):
        words.holding(["zebra"], 9)


def test_a_packed_folder_is_searched_edited_checked_and_removed(vault, project, monkeypatch):
    filler = {f"lib/part{number}.c": f"int part{number}(void)\n{{\n\treturn {number};\n}}\n" for number in range(20)}
    write(project, filler | {"net/retry.c": "/* Wait longer each time. */\nint retry_backoff(int tries)\n{\n}\n"})
    with monkeypatch.context() as patch:
        patch.setattr(scan, "_PARSE_UP_TO_BYTES", 0)
        vault.ingest(project, embed="none")
    files = vault._store.index.files
    assert len(files.words) == 21 and not len(files.words.loose)
    assert "defines retry_backoff" in vault.search("retry_backoff")[0].why
    assert paths(vault.search("waiting longer")) == ["net/retry.c"]
    assert not vault.search("waiting longer", within="lib")
    write(project, {"net/retry.c": "/* Give up at once. */\n", "lib/part3.c": "/* Wait longer here. */\n"})
    vault.ingest(embed="none")
    assert paths(vault.search("waiting longer")) == ["lib/part3.c"]
    assert len(files.words) == 21 and vault._store.index.is_sound()
    ice("ingest", "--remove", str(project))
    assert not vault.search("part7") and vault._store.index.is_sound()


def test_files_of_one_name_do_not_fill_the_hits_of_a_packed_folder(vault, project, monkeypatch):
    write(project, {f"part{number}/Build": "If unsure about the zebra, say no.\n" for number in range(150)})
    write(project, {"zoo.c": "/* If unsure, say zebra. */\nint feed(int hay, int water)\n{\n}\n"})
    monkeypatch.setattr(scan, "_PARSE_UP_TO_BYTES", 0)
    vault.ingest(project, embed="none")
    assert "zoo.c" in paths(vault.search("If unsure about the zebra, say no."))


KILLED_INGEST = """
import os, signal, sys
from icecli import Vault
from icecli.index.packed import PackedWords
from icecli.workspace import scan

scan._PARSE_UP_TO_BYTES, scan._BATCH_BYTES, scan._BATCHES_PER_COMMIT, scan._TIDY_AFTER_FILES = 0, 8000, 1, 0
write, writes = PackedWords._write, []

def write_and_die(self, codes, ids, mentions, bits, first_bucket):
    write(self, codes, ids, mentions, bits, first_bucket)
    writes.append("adding" if first_bucket else "merging")
    if writes.count(sys.argv[1]) == 5:
        os.kill(os.getpid(), signal.SIGKILL)

PackedWords._write = write_and_die
Vault.discover().ingest(".", embed="none")
"""


@pytest.mark.parametrize("moment", ["adding", "merging"])
def test_a_packed_ingest_that_is_killed_resumes(vault, project, moment):
    names = [f"part{number}" for number in range(40)]
    write(project, {f"{name}.c": f"int {name}_start(void)\n{{\n\treturn zebra;\n}}\n" for name in names})
    assert subprocess.run([sys.executable, "-c", KILLED_INGEST, moment], check=False).returncode == -signal.SIGKILL
    assert vault._store.index.is_sound()
    assert vault.ingest(project, embed="none").unchanged
    assert sorted(paths(vault.search("zebra", limit=99))) == sorted(f"{name}.c" for name in names)
    assert all(paths(vault.search(f"{name}_start"))[0] == f"{name}.c" for name in names)
