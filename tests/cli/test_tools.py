import json
import re
import subprocess
import sys

import pytest
from helpers import ICE, TOKEN, eventually, every_byte, ice, import_talk

NOISY = "for n in range(3000): print('step', n, 'fine')\nprint('KeyError: user_id')\nprint('job id 81723')\nexit(3)"


def handle_of(output):
    return re.search(r"ice show (\w+)", output)[1]


def test_run_prints_a_digest_and_pages_the_whole_output_back(vault, count_tokens):
    digest = ice("run", "--session", "s", "--", sys.executable, "-c", NOISY, status=3).stdout
    assert count_tokens(digest) <= 300 and all(part in digest for part in ("KeyError: user_id", "81723", "exit 3"))
    handle = handle_of(digest)
    assert ice("show", handle, "--state").stdout == "failed\n"
    assert (
        ice("show", handle, "--lines", "2-3").stdout
        == ice("show", f"{handle}:2-3").stdout
        == "step 1 fine\nstep 2 fine\n"
    )
    assert ice("show", handle, "--grep", "step 299[89]").stdout == "2999: step 2998 fine\n3000: step 2999 fine\n"
    assert "KeyError" in ice("context", "--session", "s", "--depth", "pinned").stdout
    assert (
        f"repeat of call {handle}" in ice("run", "--session", "s", "--", sys.executable, "-c", NOISY, status=3).stdout
    )


def test_run_uses_no_shell_and_reports_a_missing_program(vault):
    assert ice("run", "echo", "-n", "$HOME; ls").stdout.startswith("$HOME; ls\n")
    assert "No such file" in ice("run", "--", "no-such-program", status=127).stdout


@pytest.mark.parametrize(
    "data", [b"", b"a\r\n\x1b[31mred\xff\0 no end", "雪".encode() * 9000, b"x" * 3_000_000], ids=len
)
def test_any_bytes_come_back_exactly(vault, count_tokens, data):
    digest = subprocess.run([*ICE, "record", "--tool", "t"], input=data, capture_output=True).stdout.decode()
    assert count_tokens(digest) <= 300 and "\x1b" not in digest
    assert subprocess.run([*ICE, "show", handle_of(digest)], capture_output=True).stdout == data


def test_json_keeps_its_shape_and_key_values_and_secrets_are_blanked(vault):
    rows = [{"id": n, "blob": "x" * 200, "status": "failed" if n == 70 else "ok"} for n in range(99)]
    digest = ice(
        "record", "--tool", "api", stdin=json.dumps({"rows": rows, "order_id": "ZX-4471", "key": TOKEN})
    ).stdout
    shape = json.loads(digest.split("\n")[0])
    assert shape["order_id"] == "ZX-4471" and shape["rows"][-2]["id"] == 70 and "more" in shape["rows"][-1]
    assert TOKEN.encode() not in every_byte(vault.path)


def test_a_call_is_running_until_it_ends_or_is_killed(vault):
    with subprocess.Popen([*ICE, "run", "--", "cat"], stdin=subprocess.PIPE) as process:
        handle = eventually(lambda: [i.id for i in vault.context(session="terminal").items if i.kind == "tool"])[0]
        assert vault.tool_call(handle).status == "running"
        process.kill()
    assert vault.tool_call(handle).status == "failed"


def test_a_secret_that_colour_codes_split_is_stored_nowhere(vault):
    output = f"\x1b[32mfound\x1b[0m \x1b[1;31m{TOKEN[:8]}\x1b[m\x1b[K{TOKEN[8:]}\n"
    handle = handle_of(ice("record", "--tool", "grep", stdin=output).stdout)
    import_talk(vault, f"What is this? {output}", "A token.")
    assert TOKEN[8:].encode() not in every_byte(vault.path)
    assert "found" in ice("show", handle).stdout
