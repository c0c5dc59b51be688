import pytest
from helpers import ROOT

from icecli.base.secrets import redact
from icecli.workspace import definitions
from icecli.workspace.chunk import split_into_chunks
from icecli.workspace.definitions import parsed_outline
from icecli.workspace.outline import quick_outline


@pytest.mark.parametrize(
    ("name", "source", "expected"),
    [
        ("a.py", "N = 1\n@dec\nclass A:\n    x = 1\n    def f(self): pass", ["N", "A", "A.f"]),
        ("a.js", "const fs = require('fs')\nexport const f = () => 1\nclass A { g() {} }", ["f", "A", "A.g"]),
        ("a.ts", "interface I { x: 1 }\ntype T = I\nexport function f<T>(a: T) {}", ["I", "T", "f"]),
        ("a.go", "package p\ntype S struct{}\nfunc (s *S) Close() {}\nfunc New() {}", ["S", "S.Close", "New"]),
        ("a.rs", "struct S;\nimpl<T> Drop for S<T> { fn drop(&mut self) {} }", ["S", "S", "S.drop"]),
        ("A.java", "class A { A() {} int f() { return 1; } }", ["A", "A.A", "A.f"]),
        ("a.c", "#define N 1\nstruct s { int x; };\nstatic char *f(void) { return 0; }", ["N", "s", "f"]),
        ("a.cc", "namespace n { class A { void g() {} };\nint A::f() { return 1; } }", ["n", "A", "A.g", "A.f"]),
        ("a.rb", "class A\n N = 1\n x = 2\n def self.f; end\n private def ok?; end\nend", ["A", "A.N", "A.f", "A.ok?"]),
        ("a.cs", "namespace N { class A { int P { get; } void F() {} } }", ["N", "A", "A.P", "A.F"]),
        ("a.php", "<?php\nclass A { const N = 1; public $p = 2; function f() {} }", ["A", "A.N", "A.p", "A.f"]),
        ("a.kt", "val n: Int = 1\nclass A {\n companion object {\n  fun f() {}\n }\n}\n", ["n", "A", "A.f"]),
        ("a.swift", "extension A {\n var p: Int { 1 }\n init() {}\n func f() {}\n}", ["A", "A.p", "A.init", "A.f"]),
        ("a.sh", "export N=1\ndo-it() { local x=1; }\nfunction f { :; }", ["N", "do-it", "f"]),
    ],
)
def test_grammars_find_definitions(name, source, expected):
    assert [entry.name for entry in parsed_outline(name, source.split("\n"))] == expected


@pytest.mark.parametrize(
    ("name", "source", "expected"),
    [
        ("a.rb", "class Cart\n  def self.total\n  end\nend", [(0, "Cart"), (1, "total")]),
        ("a.c", "/* Starts. */\nstatic int start(void)\n{\n\tcall(1);\n}", [(0, "start")]),
        ("Kconfig", "config NR_CPUS\n\tint", [(0, "NR_CPUS")]),
        ("a.md", "# One\n```\n# no\n```\nTwo\n---", [(0, "One"), (4, "Two")]),
        ("a.sql", "\nCREATE TABLE users (id int);", [(1, "users")]),
    ],
)
def test_patterns_find_definitions_and_headings(name, source, expected):
    assert [(entry.line, entry.name) for entry in quick_outline(name, source.split("\n"))] == expected


AWKWARD_PYTHON = [
    'def f():\n    s = """\ndef no():\n    pass\n"""\n    return s\nN = 1',
    "S = '''\ndef no():\n    pass\n'''\ndef f(\n    a='#',  # it's\n) -> int: ...\ndef g(): ...",
    "def f():\n    x = [\n1,\ng(a=2),\n]\n    y = 1\nN = 1",
    "def f():\n    x = 1 + \\\n2\n# out\n\f\n    return x\n\n    # last\n\n# next\ndef g():\n  pass\n # between",
    "class A:\n    x = f(\n        1,\n    )\n    @d\n    async def m(self):\n        def no(): ...\n    # end",
    "A = [\n    1,\n]; B = 2\nC = f(\n    a = (\n        1\n    ),\n    b = 2)\nD = {}",
    "class A:\n        def f(self):\n\t\tx = 1\n\tdef g(self):\n\t\ty = 2",
    "def f():\n    return 1\nclass (:\n    x = 'open\ndef g():\n    pass",
]


def test_skipping_the_insides_of_python_functions_changes_no_outline(monkeypatch):
    sources = [*AWKWARD_PYTHON, *(path.read_text() for path in sorted(ROOT.glob("icecli/workspace/*.py")))]
    hollowed = [parsed_outline("a.py", source.split("\n")) for source in sources]
    assert "return" not in definitions._python_skeleton("def f():\n    return 1")
    monkeypatch.setattr(definitions, "_python_skeleton", str)
    assert hollowed == [parsed_outline("a.py", source.split("\n")) for source in sources]


def test_chunks_hold_every_line_once():
    for path in [*ROOT.glob("icecli/**/*.py"), *ROOT.glob("docs/*.md")]:
        lines = path.read_text().split("\n")
        chunks = split_into_chunks(lines, parsed_outline(path.name, lines) or quick_outline(path.name, lines))
        covered = [at for chunk in chunks for at in range(chunk.start, chunk.end) if lines[at].strip()]
        assert covered == [at for at, line in enumerate(lines) if line.strip()], path


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("postgres://app:{}@db/app", "s3cr3tpw"),
        ('DB_PASSWORD = "{}"', "hunter2hunter2"),
        ("the password is {} now", "hunter2hunter2"),
        ('{{"api_key": "{}"}}', "9f8e7d6c5b4a39281706"),
        ("aws_secret_access_key={}", "wJalrXUtnFEMI/K7MDENG/bPxRfiCY9"),
        ("Authorization: Bearer {}", "a1b2c3d4e5f6a7b8c9d0e1f2"),
        ("key {}", "sk-ant-" + "api03-abcdefghijklmnopqrstuvwxyz"),
    ],
)
def test_secrets_are_blanked(text, secret):
    assert redact(text.format(secret)) == text.format("[redacted]")


@pytest.mark.parametrize(
    "text",
    [
        "password = make_password(raw1)",
        "token = self.request_token_v2",
        'SECRET_KEY = os.environ["SECRET_KEY"]',
        "postgres://app:${PASSWORD}@db",
        "The password is rotated monthly.",
        "commit 9f8e7d6c5b4a392817069f8e7d6c5b4a39281706",
        "the task-scheduler-configuration-and-more module",
    ],
)
def test_code_and_prose_are_no_secrets(text):
    assert redact(text) == text
