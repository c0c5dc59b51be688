"""What a person reads in a terminal, and that a pipe gets none of it."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest
from helpers import ICE, PATIENCE, has_vault, ice, import_talk, jsonl, write
from rich.cells import cell_len
from terminal import in_terminal
from transcripts import claude

from icecli.cli import terminal

TOKYO = {"TZ": "JST-9"}
SAID_AT, IN_TOKYO = "2026-03-01T20:30:00Z", "2026-03-02 05:30"
WIDE = "設定ファイルは必ず保存し、デプロイの前に確認すること。" * 3
CODE = f"class Log:\n    def redact(self):\n        return '{'x' * 150}' + self.redact\n"


@pytest.fixture
def stocked(vault, project):
    write(project, {"src/log.py": CODE, "docs/guide.md": "# Guide\n\nRead me.\n"})
    vault.ingest(project, embed="none")
    import_talk(vault, f"Zebras {WIDE}", "Well. " * 90 + "The okapi is no zebra.", time=SAID_AT)
    vault.remember(WIDE)
    return vault


@pytest.fixture
def long_output(vault):
    call = vault.start_call("seq")
    return vault.finish_call(call.handle, "".join(f"line {n}\n" for n in range(40_000))).handle


def python(code):
    return shlex.join([sys.executable, "-c", code])


def widest(screen):
    return max(map(cell_len, screen.lines))


@pytest.mark.parametrize("width", [24, 41, 80])
def test_a_table_cuts_its_text_and_never_an_id(monkeypatch, capsys, width):
    monkeypatch.setenv("COLUMNS", str(width))
    rows = [["0123456789", "", WIDE], ["abc", "", "[b]a\n\x1b"]]
    terminal.console().print(terminal.table(("id", "unused", "text"), rows, shrink="text"))
    header, wide, marked_up = capsys.readouterr().out.splitlines()
    assert header.split() == ["ID", "TEXT"] and wide.startswith("0123456789  設定") and wide.endswith("…")
    assert cell_len(wide) == width and marked_up.rstrip() == "abc         [b]a \\x1b"


@pytest.mark.parametrize("time", ["2026-03-01", "undated", "9999-12-31T23:59:00-10:00"])
def test_a_time_with_no_local_hour_keeps_its_day(time):
    assert terminal.local_time(time) == time[:10]


@pytest.mark.parametrize("width", [80, 120])
def test_sessions_and_log_have_headers_fit_and_show_local_times(stocked, width):
    sessions, log = (in_terminal(command, width=width, env=TOKYO) for command in ("sessions", "log"))
    assert sessions.lines[0].split() == ["ID", "UPDATED", "TURNS", "AGENT", "TITLE"]
    assert sessions.lines[1].startswith(f"{stocked.sessions()[0].id}  {IN_TOKYO}")
    latest = stocked.log()[0]
    hour = (int(latest.time[11:13]) + 9) % 24
    assert log.lines[0].split() == ["ID", "TIME", "OPERATION", "CHANGES"]
    assert re.match(rf"{latest.id}  \S+ {hour:02}:\d\d  remember +\+ NOTES.md: 設定", log.lines[1])
    assert widest(sessions) == widest(log) == width and sessions.is_coloured and log.is_coloured


def test_no_color_takes_only_the_colour(stocked):
    coloured, plain = (in_terminal("sessions", env={"NO_COLOR": value}) for value in (None, "1"))
    assert coloured.is_coloured and not plain.is_coloured and plain.text == coloured.text


def test_a_pipe_gets_whole_plain_lines_in_utc(stocked, project):
    env = {"COLUMNS": "40", "FORCE_COLOR": "1", "PAGER": "touch paged"}
    session, latest = stocked.sessions()[0], stocked.log()[0]
    assert (
        ice("sessions", env=env).stdout
        == f"{session.id}  2026-03-01T20:30      2 turns  messages     {session.title}\n"
    )
    assert ice("log", "-n", 1, env=env).stdout == f"{latest.id}  {latest.time}  remember\n  + NOTES.md: {WIDE}\n"
    assert f"  {SAID_AT}  user\n    Zebras {WIDE}\n" in ice("show", session.id, env=env).stdout
    assert f"Commit       {latest.id}  {latest.time}  remember\n" in ice("why", stocked.memories()[0].id).stdout
    found = ice("search", "redact", "--kind", "code", cwd=project / "docs", env=env).stdout
    assert re.match(r"src/log.py:1-3  code \d\.\d\d, .*words 100%", found) and "\n     2  def redact(self):\n" in found
    assert not (project / "paged").exists()


def test_json_is_the_same_in_a_terminal(stocked):
    env = {"PAGER": "false", **TOKYO}
    assert in_terminal("sessions", "--json", height=3, env=env).raw == ice("sessions", "--json").stdout


def test_code_keeps_its_indentation_and_its_path_opens_from_here(stocked, project):
    docs = project / "docs"
    screen = in_terminal("search", "redact", "--kind", "code", "--depth", "fast", cwd=docs)
    assert screen.lines[:3] == ["1 hit for redact", "", "../src/log.py:1-3  code  defines redact"]
    assert "     2      def redact(self):" in screen.lines and widest(screen) <= 80
    assert re.fullmatch(r" +3 {10}….*\+ self.redact", screen.lines[-1])
    assert ice("show", screen.lines[2].split()[0], cwd=docs).stdout == CODE


def test_a_turn_names_its_conversation_and_scores_come_on_request(stocked):
    plain, explained = (
        in_terminal("search", "okapi", "--depth", "fast", "-n", 1, *flags, env=TOKYO) for flags in ([], ["--explain"])
    )
    assert plain.lines[2].endswith(f"turn  {IN_TOKYO}  assistant")
    assert plain.lines[3].startswith(f"in conversation {stocked.sessions()[0].id} Zebras")
    assert "The okapi is no zebra." in " ".join(plain.text.split()) and widest(plain) <= 80
    assert "words" not in plain.text and re.search(r"score \d\.\d\d, words 100%", explained.text)


def test_show_and_why_give_local_times(vault):
    pasted = f"0123456789  {SAID_AT}  user"
    import_talk(vault, "Always run the linter before you commit.", f"{pasted}\n{'Gladly. ' * 30}", time=SAID_AT)
    rule = vault.compact(model="none").kept[0]
    shown = in_terminal("show", vault.sessions()[0].id, env=TOKYO)
    assert f"  {IN_TOKYO}  user\n    Always run" in shown.text and f"\n    {pasted}\n" in shown.text
    assert shown.text.count("Gladly.") == 30 and widest(shown) <= 80
    story = in_terminal("why", rule.id, env=TOKYO)
    assert (
        " ".join(story.text.split()).count(IN_TOKYO) == 2
        and not re.search(r"\d\dZ", story.text)
        and widest(story) <= 80
    )


def test_the_offer_to_import_is_a_table(vault, project, tmp_path):
    folder = re.sub(r"\W|_", "-", str(project))
    history = f"home/.claude/projects/{folder}/s-1.jsonl"
    write(tmp_path, {history: jsonl([claude("u1", "user", "Where am I?", cwd=str(project))])})
    os.utime(tmp_path / history, (1772397000, 1772397000))
    screen = in_terminal("import", "--embed", "none", keys=[("Import them?", "y\n")], env=TOKYO)
    assert screen.lines[0].split() == ["AGENT", "FILES", "SIZE", "LATEST", "FOLDER"]
    assert re.match(rf"Claude Code +1  \d+ bytes  {IN_TOKYO}  ~/.claude/projects/", screen.lines[1])
    assert cell_len(screen.lines[1]) <= 80 and "Imported 1 new turn" in screen.text


def test_wrapping_keeps_short_lines_indentation_and_paths():
    assert terminal.wrap("a   b\n  one two /a/long-path/b c", 12) == "a   b\n  one two\n  /a/long-path/b\n  c"


def test_an_error_breaks_between_words_and_only_in_a_terminal(stocked):
    arguments = ("search", "x", "--kind", "bogus")
    screen, piped = in_terminal(*arguments, width=40, status=2), ice(*arguments, status=2, env={"COLUMNS": "40"}).stderr
    assert widest(screen) <= 40 and screen.text.split() == piped.split() and piped.count("\n") == 2


def test_a_command_to_copy_stays_on_one_line(vault):
    rule = "Always run the whole test suite and the linter before you push anything."
    assert in_terminal("remember", rule, width=50).lines[-1].endswith(f'"{rule}"')


def test_a_name_and_the_reasons_for_a_context_fit(stocked):
    stocked.remember("The `redact` method " + "hides whatever is secret, " * 9 + "always.")
    assert "hides whatever" in (shown := in_terminal("show", "redact")).text
    assert all(cell_len(line) <= 80 for line in shown.lines if "xxx" not in line)
    lines = in_terminal("context", "redact", "--depth", "fast", "--explain").lines
    reasons = [line for line in lines if re.match(r" +\d+  note ", line)]
    assert reasons and all(cell_len(line) <= 80 and line.endswith(")") for line in reasons)


@pytest.mark.parametrize("arguments", [[], ["--help"], ["help", "search"], ["model", "list", "--help"]])
def test_a_reader_that_has_gone_is_no_error(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*ICE, *arguments], stdout=writing, stderr=subprocess.PIPE, timeout=PATIENCE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["remember", "--ttl", "tomorrow", "x"], 2),
        (["remember", "--in", "web/**", "x"], 2),
        (["remember", "--session", "s", "--key", "k", "x"], 2),
        (["remember", "--replaces", "abcd", "x"], 1),
        (["remember", " "], 1),
        (["edit", "nothing"], 1),
        (["chat", "--model", "bogus:x"], 2),
        (["serve", "--port", "0", "--model", "bogus:x"], 2),
        (["sync", "--remote", ""], 1),
    ],
)
def test_a_mistake_makes_no_vault(project, arguments, status):
    ice(*arguments, env={"VISUAL": "true"}, status=status)
    assert not has_vault(project)


def test_only_long_output_is_paged(long_output):
    env = {"PAGER": python("import sys; print('paged', len(sys.stdin.readlines()))")}
    assert in_terminal("show", long_output, env=env).text == "paged 40002\n"
    assert in_terminal("show", long_output, "--lines", "1-2", env=env).lines[2:] == ["line 0", "line 1"]


def test_the_default_pager_is_less(long_output, tmp_path):
    write(tmp_path, {"bin/less": '#!/bin/sh\necho "less $*"\n'})  # It also quits before it has read anything.
    (tmp_path / "bin/less").chmod(0o755)
    env = {"PAGER": None, "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    assert in_terminal("show", long_output, env=env).text == "less -FRX\n"


@pytest.mark.parametrize("env", [{"PAGER": ""}, {"PAGER": "cat"}, {"PAGER": "no-such-pager -R"}, {"TERM": "dumb"}])
def test_with_no_pager_all_is_printed(long_output, env):
    lines = in_terminal("show", long_output, "--lines", "1-50", env={"PAGER": "true"} | env).lines
    assert lines[2:] == [f"line {n}" for n in range(50)]


def test_nothing_is_paged_when_nobody_can_type(long_output):
    no_keyboard = "import os; os.dup2(os.open(os.devnull, os.O_RDONLY), 0)"
    screen = in_terminal("show", long_output, "--lines", "1-50", env={"PAGER": "true"}, setup=no_keyboard)
    assert screen.lines[-1] == "line 49"


def test_ctrl_c_belongs_to_the_pager(long_output):
    pager = "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, {2}); print('ready'); signal.sigwait({2})"
    env = {"PAGER": python(f"{pager}; print('still here')")}
    assert "still here" in in_terminal("show", long_output, keys=[("ready", "\x03")], env=env).text


def test_a_context_is_paged_only_in_a_terminal(stocked):
    env = {"PAGER": "echo paged", "LINES": "2"}
    assert in_terminal("context", height=2, env=env).lines[0] == "paged"
    assert ice("context", env=env).stdout == stocked.context().text


def test_status_fits_and_shows_local_times(stocked):
    screen = in_terminal("status", width=60, env=TOKYO)
    assert re.search(r"\(scanned\s+[\d-]+\s+\d\d:\d\d\)", screen.text)
    assert all(cell_len(line) <= 60 for line in screen.lines if "/" not in line)
    assert json.loads(ice("status", "--json").stdout)["advice"][0] in screen.text
