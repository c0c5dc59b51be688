"""The count without the library is the library's, or there is none."""

import random
import sys
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from icecli.base.errors import IceError
from icecli.models import hub, tokens
from icecli.models.byte_pairs import load_piece_counter

PARTS = [
    *" \t\n\r'_.,;:()[]{}<>|=-+*/\\\"#`0179aeIsStdm",
    *("  ", "    ", "\n\n", "\r\n", "'re", "'ll", "'ve", "the", " the", "ing", "tion", "self", "aaa", "====", "..."),
    *("é", "e\u0301", "ß", "Ж", "да", "中", "一二", "です", "한", "ไทย", "हिन्दी", "—", "…", "“", "→", "😀", "❤\ufe0f"),
]
ODD_PARTS = [*"\x00\x04\x0b\x1c\x7f\x85\xa0\xad\u2003\u2028\u200d\ufeff²½٣Ⅷ〇\U00031350\U000e0001"]


@pytest.fixture(scope="module")
def path(real_models):
    return hub.cached(tokens._REPO, tokens._FILE)


@pytest.fixture(scope="module")
def tokenizer(path):
    return Tokenizer.from_file(path).compile()


@pytest.fixture
def counter(path):
    return load_piece_counter(path)


def true_count(tokenizer, text):
    return len(tokenizer.encode(text, add_special_tokens=False))


def mixtures(parts, number):
    chance = random.Random(1)
    return ["".join(chance.choices(parts, k=chance.randrange(14))) for _ in range(number)]


def test_ordinary_text_is_counted_exactly(counter, tokenizer):
    for text in [*mixtures(PARTS, 20_000), Path(hub.__file__).read_text("utf-8")]:
        assert counter.count(text) == true_count(tokenizer, text), repr(text)


def test_odd_text_is_counted_exactly_or_not_at_all(counter, tokenizer):
    special = [token.content for token in tokenizer.added_tokens.values()]
    for text in [*special, *mixtures(PARTS * 2 + ODD_PARTS + special[:2], 20_000), "a" * 100_000]:
        assert counter.count(text) in (None, true_count(tokenizer, text)), repr(text)


def test_every_token_is_what_its_own_text_merges_to(counter, tokenizer):
    """This is what lets the vocabulary stand for the list of merges."""
    for id_ in range(tokenizer.get_vocab_size()):
        text = tokenizer.decode([id_])
        assert counter.count(text) in (None, true_count(tokenizer, text)), repr(text)


def test_characters_of_every_script(counter, tokenizer):
    codes = [*range(0x3400), *range(0x3400, 0xD800, 37), *range(0xE000, sys.maxunicode, 37)]
    for text in (f"a{c}'s  {c}{c}.\n {c}1" for c in map(chr, codes)):
        assert counter.count(text) in (None, true_count(tokenizer, text)), repr(text)


def test_the_count_is_the_same_before_and_after_the_library_loads(path, tokenizer):
    count, text = tokens._Counter(path), "Use tabs, not 4 spaces — always."
    for each in (text, "non\xa0breaking", text, text * 20_000):
        assert count(each) == true_count(tokenizer, each)


@pytest.mark.parametrize("damage", [b"", b"\xff", b"a 1\nb 2"])
def test_a_damaged_table_of_ranks_is_made_again(path, tokenizer, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    (own := tmp_path / "tokenizer.json").symlink_to(path)
    load_piece_counter(own)
    [table] = hub.derived_folder(own).iterdir()
    intact = table.read_bytes()
    table.write_bytes(damage)
    assert load_piece_counter(own).count("unbelievably so") == true_count(tokenizer, "unbelievably so")
    assert table.read_bytes() == intact


def test_another_tokenizer_is_left_to_the_library(path, tmp_path):
    (other := tmp_path / "tokenizer.json").write_bytes(path.read_bytes().replace(b'digits": true', b'digits": false'))
    assert load_piece_counter(other) is None


def test_a_damaged_tokenizer_is_reported(path, tmp_path):
    (damaged := tmp_path / "tokenizer.json").write_bytes(path.read_bytes()[:-100])
    with pytest.raises(IceError, match="cannot be loaded"):
        tokens._Counter(damaged)("text")
