import random
import runpy
import tracemalloc
from pathlib import Path

import pytest

from icecli.base.encoding import without_escapes
from icecli.base.secrets import has_secret, redact, secret_spans

SETS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/redaction.py"))


def fill(form):
    return SETS["fill"](form, random.Random(form))


def test_real_forms_are_blanked_once_and_in_place():
    assert [form for form in SETS["FORMS"] if not SETS["is_caught"](redact, form, random.Random(form))] == []
    text = "\n".join(map(fill, SETS["FORMS"])).replace("«", "").replace("»", "")
    blanked = redact(text)
    assert blanked.count("\n") == text.count("\n")
    assert not has_secret(blanked)


def test_lookalikes_are_kept():
    assert [text for text in map(fill, SETS["LOOKALIKES"]) if has_secret(text)] == []


@pytest.mark.parametrize("before", ["", "İ é 語 ", "a\0b ", "\udcff ", "x\r\n", "y" * 5000 + " "])
@pytest.mark.parametrize("form", ["use {} here", "DB_PASS={} make"])
def test_only_the_secret_goes_whatever_comes_before(before, form):
    assert redact(before + form.format(fill("gsk_<a52>"))) == before + form.format("[redacted]")


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("**Password:** `{}`", "Tr0ub4dor&3"),
        ("DB_PASSWORD={} make", "topsecret"),
        ("redis://:{}@cache/0", "p@ss1"),
        ('{{"cmd": "export DB_PASS=\\"{}\\""}}', "a8f3k2j9"),
    ],
)
def test_passwords_as_people_write_them(text, secret):
    assert redact(text.format(secret)) == text.format("[redacted]")


@pytest.mark.parametrize("form", ["gsk_<a52>", "DB_PASS=<h16>", "mysql -u root -p<h16>"])
def test_a_colour_code_hides_no_secret_wherever_it_falls(form):
    text = fill(form)
    for at in range(len(text) + 1):
        blanked = redact(f"\x1b[32mok\x1b[0m {text[:at]}\x1b[1;31m{text[at:]}\x1b[0m\nnext")
        assert without_escapes(blanked) == f"ok {redact(text)}\nnext" and blanked.startswith("\x1b[32mok\x1b[0m ")


@pytest.mark.parametrize("unit", ["<h64>", "<b64>", "<b76>\n"])
def test_an_encoded_file_is_kept_and_takes_little_memory(unit):
    draw = random.Random(0)
    text = "".join(SETS["fill"](unit, draw) for _ in range(8000))
    tracemalloc.start()
    try:
        assert redact(text) == text
        assert tracemalloc.get_traced_memory()[1] < 12 * len(text)
    finally:
        tracemalloc.stop()


def test_each_of_many_tables_is_read_once():
    assert len(list(secret_spans("user,token\nann,aB3dE5gH7jK9m\n" * 200))) <= 2 * 200
