import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from icecli.memory.remember import validated_text
from icecli.vault.document import Document

FRAGMENTS = ["- ", "* ", "1. ", "  ", "\t", "# ", "## Facts", "```", "~~~", "---", "===", "<!--", "-->", "| a |", "> "]
FRAGMENTS += ["<!-- ice id=x -->", "&#60;", "\n", "\n", "\n\n", "word", "é", "日本", "\x1b[31m", "\x0c", "`", "a: b"]
markdown = st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join)
seeded = settings(derandomize=True, max_examples=1500, deadline=None, database=None)


def read(text, name="NOTES.md"):
    return [memory.text for memory in Document(name, text.encode()).memories()]


@seeded
@given(st.binary(max_size=200).map(lambda data: b"# " + data.replace(b"\0", b"")))
def test_any_bytes_survive_reading(data):
    document = Document("NOTES.md", data)
    document.memories()
    assert document.to_bytes() == data


@seeded
@given(markdown, markdown.filter(str.strip), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8-sig", "utf-16"]))
def test_an_appended_memory_reads_back_and_leaves_the_rest(existing, text, line_end, codec):
    text = validated_text(text)
    before = existing.replace("\n", line_end).encode(codec)
    document = Document("NOTES.md", before)
    old = [memory.text for memory in document.memories()]
    document.append(text, {"id": "new"})
    after = document.to_bytes()
    assert after.startswith(before)
    memories = Document("NOTES.md", after).memories()
    assert [memory.text for memory in memories] == [*old, text]
    assert memories[-1].id == "new"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("---\ntitle: a: b\n---\nBody.", ["Body."]),
        ("* a\n+ b\n1. c\n2) d", ["a", "b", "c", "d"]),
        ("- a\n  - b\n    - c\n- d", ["a\n- b\n  - c", "d"]),
        ("One\ntwo.\n\nThree.", ["One\ntwo.", "Three."]),
        ("<!-- hidden\n- also hidden <!-- ice id=a -->\n-->\n- shown", ["shown"]),
        ("<!-- never closed\n\n- kept <!-- ice id=a -->", ["<!-- never closed", "kept"]),
        ("Use `<!-- x -->` for comments.", ["Use `<!-- x -->` for comments."]),
        ("```sh\n# not a heading\n\n- nor an item\n```", ["```sh\n# not a heading\n\n- nor an item\n```"]),
        ("- a <!-- ice id=a -->\n  - b <!-- ice id=b -->", ["a", "b"]),
        ("Title\n=====\ntext", ["text"]),
    ],
)
def test_blocks(text, expected):
    assert read(text) == expected


def test_a_rule_typed_as_a_heading_counts():
    assert read("# Constraints\n\n## Never deploy on Fridays\n", "CONSTRAINTS.md") == ["Never deploy on Fridays"]


def test_unknown_keys_are_kept():
    document = Document("NOTES.md", b"- a <!-- ice id=k3 colour=red -->\n")
    assert document.memories()[0].meta == {"colour": "red"}


def test_an_unmarked_id_follows_the_text():
    first, second = (Document("NOTES.md", data).memories()[0].id for data in (b"- a  b", b"\n\n* a b\r\n"))
    assert first == second
