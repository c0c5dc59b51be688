"""Which calls a check refuses, and which lookalikes it lets through."""

import pytest
from helpers import git, write

from icecli.checks.actions import read_call
from icecli.checks.judge import Judge, Rule
from icecli.vault.checks import Check, split_checks, unreadable


def refuses(project, check, *calls, warn=pytest.fail):
    """Each call is a shell command, or a tool and its arguments. All but the last succeed."""
    judge = Judge([Rule("id", "A rule.", "", [check])], project, warn)
    tools = [("Bash", {"command": call}) if isinstance(call, str) else call for call in calls]
    *earlier, last = (read_call(*tool, str(project)) for tool in tools)
    for actions in earlier:
        judge.follow(actions)
    return bool(list(judge.breaches(last)))


def wrongly_judged(project, check, refused, allowed):
    return [call for call in (*refused, *allowed) if refuses(project, check, call) != (call in refused)]


def test_a_command_is_found_wherever_the_shell_would_run_it(project):
    refused = [
        "git push origin main -f",
        "git -C web push -uf origin x",
        'A=1 sudo -u me env B=2 timeout -s INT 5 /usr/bin/git "push" -f',
        "make 2>&1 | tail && git push -f > log",
        "git push 2>&1 -f",
        "git \\\n  push \\\n  -f",
        'echo "$(git push -f)"',
        "X=`git push -f`",
        "ice run --session s -- git push -f",
        "export X=$(git push -f)",
        "bash -lc 'cd x; git push -f'",
        "bash -euo pipefail <<'EOF'\ngit push -f\nEOF",
        "cat <<EOF | sh\ngit push -f\nEOF",
        "cat > a <<EOF && git push -f\nhi\nEOF",
        "cat > a <<'EOF'\nit's\nEOF\ngit push -f",
        "cat <<EOF\n$(git push -f)\nEOF",
        "for r in a b; do if true; then git push -f $r; fi; done",
        "while read r; do git push -f $r; done < list",
        "case $x in a) git push -f;; esac",
        "up() { git push -f; }; up",
        "echo a | xargs -n 1 git push -f",
        "find . -name .git -execdir git push -f \\;",
        'CMD="git push -f"; $CMD',
        "eval 'git push -f'",
        "(git push -f) &",
        "time git push -f",
        "! git push -f",
    ]
    allowed = [
        "git push --force-with-lease",
        "git push && rm -f x",
        "git push -f --dry-run",
        "git push -nf",
        "git stash push -f",
        "echo git push -f",
        "# git push -f\nls",
        "echo '$(git push -f)'",
        "git commit -m \"$(cat <<'EOF'\nDon't\ngit push -f\n$(git push -f)\nEOF\n)\"",
        "cat > a.sh <<EOF\ngit push -f\nEOF",
        "cat <<A; cat <<B\ngit push -f\nA\ngit push -f\nB",
        "python - <<'EOF'\ngit push -f\nEOF",
        "up() { git push -f; }",
        "bash -n -c 'git push -f'",
        "echo 'never closed\ngit push -f",
        "legit push -f",
        "f() { f; }; f",
        "",
    ]
    assert not wrongly_judged(project, Check("deny-command", "git push -f"), refused, allowed)


@pytest.mark.parametrize(
    ("pattern", "refused", "allowed"),
    [
        ("npm", ["npm ci", "command npm i"], ["pnpm i", "command -v npm", "npm --version", "which npm"]),
        ("sudo", ["sudo ls"], ["man sudo"]),
        ("git stash", ["git stash", "git stash -u"], ["git stash list", "git log --grep stash", "git stash --help"]),
        ("git commit -n", ["git commit -anm x"], ["git commit -m -n"]),
        ("rm -rf /", ["rm -fr /", "rm -r -f /"], ["rm -rf /tmp/x", "rm -r /"]),
        ("go test -r", ["go test -r"], ["go test -race"]),
        ("cargo test !--release", ["cargo test"], ["cargo test --release"]),
        (
            "scripts/ship.sh",
            ["bash ./scripts/ship.sh", "cd scripts && ./ship.sh"],
            ["cat scripts/ship.sh", "./ship.sh"],
        ),
    ],
)
def test_words(project, pattern, refused, allowed):
    assert not wrongly_judged(project, Check("deny-command", pattern), refused, allowed)


def test_paths(project):
    write(project, {"src/gen/a.py": "", "src/b.py": ""})
    git(project, "add", ".")
    git(project, "commit", "-qm", "Start")
    git(project, "worktree", "add", "-q", "../side")
    patch = "*** Begin Patch\n*** Update File: {}\n@@\n-a\n+src/gen/a.py\n*** End Patch"
    refused = [
        ("Write", {"file_path": str(project.parent / "side/src/gen/new.py"), "content": ""}),
        ("edit", {"filePath": "src/gen/a.py", "oldString": "a", "newString": "b"}),
        ("apply_patch", {"command": patch.format("src/gen/a.py")}),
        ("run_shell_command", {"command": "rm a.py", "dir_path": "src/gen"}),
        f"apply_patch <<'EOF'\n{patch.format('src/gen/a.py')}\nEOF",
        "cd src && echo x >> gen/a.py",
        "cat <<EOF > src/gen/a.py\nx\nEOF",
        "{ echo a; echo b; } > src/gen/a.py",
        "> src/gen/a.py",
        "make | tee -a src/gen/log",
        "sed -i '' -e s/a/b/ src/*/a.py",
        "perl -pi -e 's/a/b/' src/gen/a.py",
        "cp src/b.py src/gen",
        "cp -t src/gen src/b.py",
        "git mv src/gen/a.py src/c.py",
        "rm -rf src",
        'for f in src/gen/*.py; do rm "$f"; done',
    ]
    allowed = [
        ("Read", {"file_path": "src/gen/a.py"}),
        ("mcp__other__write", {"path": "src/gen/a.py", "content": ""}),
        ("apply_patch", {"command": patch.format("src/b.py")}),
        "cp src/gen/a.py src/c.py",
        "sed -n 1p src/gen/a.py > out",
        "wc < src/gen/a.py 2>&1",
        "cd /tmp && rm -r src/gen",
        'cd "$SOMEWHERE" && rm -r src/gen',
        "(cd src); rm gen/a.py",
        f"rm {'a' * 5000} b\0c",
        "git rm --cached src/gen/a.py",
        "protoc --python_out=src/gen a.proto",
    ]
    assert not wrongly_judged(project, Check("deny-path", "src/gen/**"), refused, allowed)


def test_only_added_text_counts(project):
    write(project, {"old.py": "a: Optional[int]\nb: Opt[int]\n"})
    refused = [
        ("Write", {"file_path": "new.py", "content": "a: Optional[int]"}),
        ("Edit", {"file_path": "old.py", "old_string": "b: Opt", "new_string": "b: Optional"}),
        ("MultiEdit", {"file_path": "a.py", "edits": [{"old_string": "x", "new_string": "Optional[x]"}]}),
        "cat >> old.py <<'EOF'\nc: Optional[int]\nEOF",
        "sed -i 's/Opt\\[/Optional[/' old.py",
    ]
    allowed = [
        ("Write", {"file_path": "old.py", "content": "z: Optional[str]"}),
        ("Write", {"file_path": "a.md", "content": "Optional[int]"}),
        ("Write", {"file_path": "/tmp/elsewhere.py", "content": "Optional[int]"}),
        "sed -i 's/Optional\\[int]/int | None/' old.py",
    ]
    assert not wrongly_judged(project, Check("deny-text", r"Optional\[", paths="*.py"), refused, allowed)


def test_a_slow_pattern_is_skipped_and_reported(project):
    warnings, call = [], ("Write", {"file_path": "a", "content": "a" * 80 + "!"})
    assert not refuses(project, Check("deny-text", r"^(a|aa)+$"), call, warn=warnings.append)
    assert "took too long" in warnings[0]


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        (["git commit"], True),
        (["uv run pytest -q | tail", "git commit"], False),
        (["pytest", "sed -i s/a/b/ a.py", "git commit"], True),
        (["pytest > log", "rm -r cache", "echo x > /tmp/message", "git commit"], False),
        (["uv pip install pytest", "pytest --version", "git commit"], True),
        (["python -m pytest 2>&1 && git add . && git commit"], False),
        (["ice run -- pytest -q", "git commit"], False),
        (["pytest; git commit"], True),
        (["pytest || git commit"], True),
        (["pytest || exit 1\ngit commit"], False),
        (["set -e\npytest\ngit commit"], False),
        (["if pytest; then git commit; fi"], False),
        (["pytest && echo x >> a.py && git commit"], True),
    ],
)
def test_a_required_command(project, calls, expected):
    check = Check("require", "pytest", "git commit")
    assert refuses(project, check, ("Write", {"file_path": "a.py", "content": ""}), *calls) == expected
    assert not refuses(project, check, "git commit")


@pytest.mark.parametrize("pattern", ["a]b", "`", " a ", "``x` ", "x [--require 'y']", "<!-- a -->"])
def test_any_pattern_can_be_written(pattern):
    check = Check("deny-text", pattern, paths="*.md")
    assert split_checks(f"Words. {check} More.") == ("Words. More.", [check])


@pytest.mark.parametrize(
    "written",
    [
        "[--deny-command git push]",
        "[--deny-comand 'git push']",
        "[--deny-command 'a && b']",
        "[--deny-command '\"']",
        "[--deny-text '(']",
        "[--deny-text '(a{9999}){9999}']",
        "[--deny-path '*a*a*a*a*a*a*b']",
        "[--deny-path '../x']",
        "[--require 'pytest']",
        "[--deny]",
    ],
)
def test_a_faulty_check_stays_in_the_words(written):
    assert split_checks(f"Words. {written}") == (f"Words. {written}", [])
    assert unreadable(written)
