import pytest
from helpers import paths, texts, write

from icecli import IceError, NotFound

FILES = {
    "app/retry.py": 'def computeBackoff(attempt):\n    """Seconds until the next try."""\n    return 2**attempt\n',
    "app/client.py": "def send():\n" + "    computeBackoff(1)\n" * 8,
    "tests/test_retry.py": "def test_backoff():\n    assert computeBackoff(1) == 2\n",
    "docs/a/b.md": "# Agents\n\nDon't use agents for C++ work. See ABC-12, status: done.\n",
    "docs/zh.md": "我们使用向量数据库保存长期记忆。\n東京タワーに行きました。\n",
}


@pytest.fixture
def repo(vault, project):
    write(project, FILES)
    vault.ingest(project)
    return vault


@pytest.mark.parametrize("query", ["don't use agents", "status: done", "a/b.md", "C++", "ABC-12", 'agents" OR'])
def test_punctuation_is_just_text(repo, query):
    assert repo.search(query, depth="fast")[0].path == "docs/a/b.md"


@pytest.mark.parametrize("query", ['"', "", "  ", "*", "\0", "\udcff"])
def test_a_query_of_no_words_finds_nothing(repo, query):
    assert repo.search(query, depth="fast") == []


@pytest.mark.parametrize("query", ["数据", "记", "タワ", "长期记忆在哪里"])
def test_unspaced_scripts(repo, query):
    assert paths(repo.search(query, depth="fast")) == ["docs/zh.md"]


@pytest.mark.parametrize("depth", ["fast", "auto"])
@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("computeBackoff", "app/retry.py"),
        ("compute_backoff", "app/retry.py"),
        ("what is in client.py?", "app/client.py"),
        ("which tests cover backoff", "tests/test_retry.py"),
        ('It hangs\n\nTraceback:\n  File "/srv/x/app/client.py", line 3, in send\nTimeoutError', "app/client.py"),
    ],
)
def test_names_go_straight_to_their_place(repo, query, first, depth):
    assert repo.search(query, depth=depth)[0].path == first


def test_a_named_line_or_version_picks_its_chunk(vault, project):
    source = "".join(f"def step{n}():\n" + "    work()\n" * 99 for n in range(4))
    changes = "".join(f"## 1.{n}.0\n" + "- a fix\n" * 99 for n in range(4))
    write(project, {"jobs.py": source, "dist/jobs.py": source, "CHANGELOG.md": changes})
    vault.ingest(project)
    assert vault.search("TypeError\n  at run (/srv/jobs.py:250:3)")[0].id == "jobs.py:201-300"
    assert vault.search("step1")[0].id == "jobs.py:101-200"
    assert vault.search("what changed in 1.2.0?")[0].id == "CHANGELOG.md:201-300"


def test_vectors_find_a_paraphrase(repo):
    repo.remember("I am allergic to shellfish.")
    assert repo.search("seafood restaurants", depth="fast") == []
    assert repo.search("seafood restaurants")[0].text == "I am allergic to shellfish."


def test_filters(repo):
    repo.remember("Backoff is capped.", kind="decision")
    assert paths(repo.search("backoff", within="tests")) == ["tests/test_retry.py"]
    assert texts(repo.search("backoff", kind="decision")) == texts(repo.search("backoff", kind="note"))
    assert {hit.kind for hit in repo.search("backoff agents", kind="doc")} == {"doc"}
    with pytest.raises(NotFound):
        repo.search("backoff", within="nowhere")
    with pytest.raises(IceError, match="Choose one of"):
        repo.search("backoff", kind="nonsense")


def test_more_hits_than_sqlite_vec_allows_neighbours(vault):
    write(vault.path, {"NOTES.md": "".join(f"- fruit {n}\n" for n in range(4200))})
    vault.ingest(embed="all")
    assert len(vault.search("fruit", limit=5000)) == 4200
    assert len(vault.search("apples and bananas", limit=10)) == 10


def test_show_takes_the_id_of_any_hit(repo):
    repo.remember("Backoff is capped.")
    for hit in repo.search("backoff"):
        assert repo.show(hit.id).text == hit.text
    with pytest.raises(IceError, match="1-3"):
        repo.show("app/retry.py:9-12")


def test_limits_are_refused(vault):
    with pytest.raises(IceError, match="200,000"):
        vault.search("x " * 200_000)
    with pytest.raises(IceError, match="50,000"):
        vault.remember("x " * 50_000)


def test_a_rare_word_beside_common_ones_in_a_large_collection(vault):
    notes = [f"- common filler words {n}" for n in range(12_000)]
    write(vault.path, {"NOTES.md": "\n".join(["- rare common filler words", *notes])})
    assert vault.search("rare common filler", depth="fast")[0].text.startswith("rare")
