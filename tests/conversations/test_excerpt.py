"""A digest keeps each distinct error with its place."""

import subprocess
import sys

import pytest

from icecli.conversations.tool_output import summarise_output

NOISE = "".join(f"working on item {n} of the build\n" for n in range(200))


def test_a_real_pytest_run(tmp_path, count_tokens):
    (tmp_path / "test_a.py").write_text(
        "import json, pytest\n"
        "@pytest.mark.parametrize('n', range(12))\n"
        "def test_many(n): assert n == -1\n"
        "def test_key(): {}['price']\n"
        "def test_json(): json.loads('{')\n"
        "def test_zero(): 1 / 0\n"
        "def test_key_again(): {}['price']\n"
    )
    output = subprocess.run([sys.executable, "-m", "pytest", "test_a.py"], capture_output=True, text=True).stdout
    short = summarise_output(output, 270, count_tokens)
    assert count_tokens(short) <= 270 and "16 failed" in short
    assert "assert 0 == -1 [test_a.py:3, 12 times]" in short
    assert "KeyError: 'price' [test_a.py:4, :7]" in short
    assert "[test_a.py:5]" in short and "division by zero [test_a.py:6]" in short


@pytest.mark.parametrize(
    ("output", "told"),
    [
        ("m.c:3:2: error: no x\n  3 | x;\nm.c:9:2: error: no x\n", "m.c:3:2: error: no x [:9]"),
        ("error[E0308]: mismatched types\n --> src/a.rs:1:14\n", "mismatched types [src/a.rs:1]"),
        ("thread 'a' panicked at src/a.rs:4:5:\nno such order\n", "src/a.rs:4:5:\nno such order"),
        ("a.ts(2,1): error TS2304: Cannot find name 'foo'.\n", "a.ts(2,1): error TS2304: Cannot find name 'foo'."),
        ("./a.go:3:2: undefined: x\n", "./a.go:3:2: undefined: x"),
        ("TypeError: no x\n    at f (/app/node_modules/b.js:1:1)\n    at g (/app/a.js:7:3)\n", "no x [/app/a.js:7]"),
        ('Traceback:\n  File "a.py", line 8, in f\n    g()\nValueError: bad\n', "ValueError: bad [a.py:8]"),
    ],
)
def test_an_error_in_the_middle_comes_with_its_place(count_tokens, output, told):
    assert told in summarise_output(NOISE + output + NOISE, 270, count_tokens)
