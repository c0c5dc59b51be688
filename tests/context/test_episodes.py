"""What hooks give at a prompt and at a file's first read: a whole decision, a pointer, or nothing."""

import json

import pytest
from helpers import git, ice, import_talk, write

from icecli.base.prose import without_narration
from icecli.context.prompts import subject_of
from icecli.hooks import runner
from icecli.hooks.mcp_tools import Tools

ROUNDING = (
    "Invoice totals are a cent off from the bank's. Can you look at round_total in billing/totals.py?",
    "Let me read the file:\nIt rounds each line and then sums. I propose to round half up, once, on the invoice total.",
    "Not half up. The bank rounds half to even, so we must too, and yen have no decimals at all.",
    "Settled: round_total sums the lines unrounded, then rounds half to even, to two places, or to none for yen.",
)
AMENDED = (
    "An amendment to how invoice totals are rounded: the bank now wants Swiss francs in steps of five cents.",
    "So round_total still sums the lines unrounded and rounds half to even, but francs go to the nearest 0.05.",
)
DEAD_END = (
    "Customer names are matched badly when there is a typo. Try a fuzzy matching library.",
    "I tried the fuzzy matching library rapidfuzz for the names. It merged Jon Smith with Jan Smith.",
    "That is unsafe. Take it out again, we match names exactly.",
    "Removed it.",
)
OTHERS = [
    ("Add a dark theme to the settings page.", "The settings page now follows the system's colour scheme."),
    ("The nightly backup job is slow.", "It compressed every file twice. The backup now takes four minutes."),
    ("Translate the welcome email into French.", "The welcome email is now sent in the customer's language."),
]
REPORT = (
    "Finance says that invoice totals differ from the bank statement by a cent. Fix round_total so that they agree."
)
REASON = "The carrier's API drops a request that is sent within two seconds of the last, and reports no error, so each "
REASON += "label now waits for the one before it. Do not send them in parallel."


def fire(name, session="now", **more):
    outputs = []
    event = {"hook_event_name": name, "session_id": session, "cwd": ".", **more}
    runner.answer_hook(
        ["claude-code"], runner.HookCall(deliver=lambda text, _: outputs.append(json.loads(text or "{}"))), event
    )
    return outputs[0].get("hookSpecificOutput", {}).get("additionalContext", ""), outputs[0].get("systemMessage", "")


def prompt(text, session="now"):
    return fire("UserPromptSubmit", session, prompt=text)[0]


def read(path, session="now"):
    return fire("PostToolUse", session, tool_name="Read", tool_input={"file_path": path})[0]


@pytest.fixture
def shop(vault, monkeypatch):
    monkeypatch.setattr(runner, "_SECONDS", dict.fromkeys(runner.Step, 60))  # A busy machine must not cut a hook short.
    for day, turns in enumerate((ROUNDING, DEAD_END, *OTHERS), 1):
        import_talk(vault, *turns, session=f"talk{day}", time=f"2026-01-0{day}")
    vault.compact()
    fire("SessionStart", source="startup")
    return vault


def test_a_decision_comes_whole_and_once_and_the_user_is_told(shop):
    given, line = fire("UserPromptSubmit", prompt=REPORT)
    assert all(without_narration(turn) in given for turn in ROUNDING)
    assert "Let me" not in given and "Goal" not in given and "backup" not in given
    assert line.startswith('ice: recalled "Invoice totals') and "\n" not in line
    assert prompt(REPORT) == ""


def test_a_later_decision_comes_after_it_and_wins(shop):
    import_talk(shop, *AMENDED, session="later", time="2026-02-01")
    given = prompt(REPORT)
    assert given.index(ROUNDING[2]) < given.index("this one holds") < given.index(AMENDED[1])


def test_an_episode_ends_with_its_subject_and_a_change_of_mind_follows_it(shop):
    decided = (
        "slugify gives us 300-character URLs for long titles. Can you add a way to cap it?",
        "I can add a max_length parameter to slugify, defaulting to 80, that cuts the slug at that length.",
        "No, default it to None, since people store slugs as keys. And cut at the delimiter, not mid-word.",
        "Done. slugify takes max_length=None and cuts at the last delimiter that fits.",
    )
    changed = (
        "Actually I changed my mind on the slug thing: cut mid-word after all, since one-word titles come back empty.",
        "slugify now hard-cuts at max_length.",
    )
    aside, chore = ("What time is it in Berlin?", "I can't tell."), ("commit this", "Committed.")
    import_talk(shop, *decided, *aside, *chore, session="slugs", time="2026-02-01")
    import_talk(shop, *aside, *changed, *chore, session="slugs again", time="2026-02-03")
    given = prompt("Slugs end in half a word, looks ugly. Fix slugify's truncation.")
    assert given.index(decided[2]) < given.index("this one holds") < given.index(changed[0])
    assert "Berlin" not in given and "ommit" not in given


@pytest.mark.parametrize(("is_ruling", "is_terse"), [(True, False), (False, True), (False, False)])
def test_a_likely_episode_comes_whole_only_after_a_ruling_or_a_terse_prompt(vault, monkeypatch, is_ruling, is_terse):
    monkeypatch.setattr(runner, "_SECONDS", dict.fromkeys(runner.Step, 60))
    opening = "No, never" if is_ruling else "Maybe we could"
    ending = "Done. upload_blob retries on 502 and 503, twice, and raises on anything else."
    import_talk(
        vault,
        "Uploads to the storage gateway time out now and then. Can you add retries?",
        "I can retry every failed upload three times, with backoff.",
        f"{opening} retry on a 409: the gateway bills those twice. Only 502 and 503, two tries at most.",
        ending,
        session="uploads",
    )
    fire("SessionStart", source="startup")
    monkeypatch.setattr("icecli.context.prompts._BRIEF_CHARS", 120 if is_terse else 0)
    given = prompt("Some uploads still fail with a 409 from the gateway. Make them more reliable.")
    is_whole = is_ruling or is_terse
    assert (ending in given, "Perhaps related" in given) == (is_whole, not is_whole)


@pytest.mark.parametrize(
    "text",
    [
        "proceed",
        "remove it",
        "fix those 2 invoice issues",
        "commit the invoice rounding and open a PR",
        "Add keyboard shortcuts to the calendar widget.",
        "переименуй переменную внутри этого цикла",
    ],
)
def test_most_prompts_get_nothing(shop, text):
    prompt("Show me the open tickets.")
    assert prompt(text) == ""


@pytest.mark.parametrize("is_first", [True, False])
def test_a_dead_end_is_brought_up_before_it_is_tried_again(shop, is_first):
    if not is_first:
        prompt("Show me the open tickets.")
    given = prompt("is there a better fuzzy lib?")
    assert "rapidfuzz" in given and "Take it out again" in given


@pytest.mark.parametrize("question", ["why did we have slow backups?", "why was the backup slow again?"])
def test_a_question_about_the_past_gets_its_answer(shop, question):
    prompt("Show me the open tickets.")
    assert "compressed every file twice" in prompt(question)


def test_a_paste_is_searched_for_its_error():
    log = "".join(f"12:00:{n:02} INFO GET https://example.com/page/{n} 200\n" for n in range(40))
    subject = subject_of(f"Why does this fail?\n\n{log}KeyError: 'currency'\n{log}")
    assert subject.split("\n") == ["Why does this fail?", "KeyError: 'currency'"]


def test_a_first_read_brings_the_reasons_for_a_file(shop, project):
    git(project, "init", "-q")
    for name, message in (("labels.py", f"Have send_labels send one by one\n\n{REASON}"), ("plain.py", "Add a helper")):
        write(project, {name: f"def send_{name[:-3]}():\n    pass\n"})
        git(project, "add", name)
        git(project, "-c", "user.name=T", "-c", "user.email=t@example.com", "commit", "-qm", message)
    write(project, {"billing/totals.py": "def round_total():\n    pass\n"})
    shop.ingest(project, embed="none")
    shop.remember("We tried a queue in send_labels, and it lost orders.", kind="decision")
    given = read("labels.py")
    assert REASON in given and "lost orders" in given
    assert read("labels.py") == read("plain.py") == ""
    assert "Invoice totals are a cent off" in (pointer := read("billing/totals.py")) and "half to even" not in pointer
    assert REASON in shop.context("make send_labels faster").text
    fire("PreCompact")
    assert REASON in fire("PostToolUse", tool_input={"command": "sed -n 1,9p labels.py"})[0]


@pytest.mark.parametrize(
    ("said", "is_given"),
    [
        ("dispatch() is too slow", True),
        ("Can the labels go to the carrier in parallel, and not wait?", True),
        ("weigh() gives pounds", False),
    ],
)
def test_a_long_file_brings_only_the_commits_that_bear_on_the_work(shop, project, said, is_given):
    git(project, "init", "-q")
    for body, message in (("pass", "Add shipping"), ("wait()", f"Go one by one\n\n{REASON}")):
        write(project, {"ship.py": "def weigh():\n" + "    pass\n" * 300 + f"\n\ndef dispatch():\n    {body}\n"})
        git(project, "add", ".")
        git(project, "-c", "user.name=T", "-c", "user.email=t@example.com", "commit", "-qm", message)
    shop.ingest(project, embed="none")
    given = prompt(said) + prompt("go ahead") + read("ship.py")
    assert (REASON in given) is is_given


def test_what_the_agent_saved_is_not_given_back_to_it_or_found_in_its_calls(shop):
    said = "Labels are printed on the Zebra printer in the warehouse."
    prompt(said)
    Tools("claude-code").remember(said, quote=said)
    work = "Make the warehouse printer print labels twice."
    assert "Zebra" not in prompt(work)
    call = {"id": "c", "type": "function", "function": {"name": "mcp__ice__remember", "arguments": json.dumps([said])}}
    shop.add_messages("now", [{"role": "assistant", "content": None, "tool_calls": [call]}])
    assert [hit.kind for hit in shop.search("Zebra printer") if "Zebra" in hit.text] == ["note"]


def test_what_the_briefing_gave_does_not_come_again(shop):
    write(shop.path, {"notes/release.md": "1. Merge the branches.\n2. Sign the installer.\n3. Publish the tag.\n"})
    briefing = fire("SessionStart", "next", source="startup")[0]
    assert "Sign the installer" in briefing and "Last request" in briefing
    assert prompt("ok where were we?", "next") == prompt("Sign the installer with the new key.", "next") == ""


def test_following_a_pointer_shows_what_was_said_and_not_the_tool_calls(vault):
    turns = [{"role": "user", "content": "Why is the export slow?"}]
    for id_ in "abcd":
        call = {"id": id_, "type": "function", "function": {"name": "ls", "arguments": "{}"}}
        turns += [{"role": "assistant", "content": f"Now let me look at {id_}:", "tool_calls": [call]}]
        turns += [{"role": "tool", "tool_call_id": id_, "content": "ok"}]
    vault.add_messages("talk", [*turns, {"role": "assistant", "content": "It sorts each page twice."}])
    question = next(hit for hit in vault.search("export slow") if hit.label == "user")
    shown = Tools(None).show(question.id)
    assert "sorts each page twice" in shown and "let me" not in shown and "ls call" not in shown


def test_a_terse_prompt_gets_the_one_episode_that_wrote_its_name_and_no_other_subject(shop):
    turns = (
        "add an orders.interleave(*lists), round robin",
        "Added interleave. It stops at the shortest, as zip does.",
    )
    turns += ("dropping items silently is how we lost some last year. drain the longer ones", "It drains every input.")
    turns += ("and add a mask(s) that hides card numbers", "Added mask.", "no, always 8 stars", "It uses eight now.")
    import_talk(shop, *turns, session="small", time="2026-02-01")
    given = prompt("simplify interleave, the zip_longest thing is ugly. just zip?")
    assert "drain the longer ones" in given and "mask" not in given and "stars" not in given


def test_a_later_word_on_the_same_identifier_comes_with_the_episode(shop):
    first = ("write round_to(x, step) for prices", "Added round_to.", "finance wants halves to go up")
    import_talk(shop, *first, "Halves round up now: round_to(25, 10) is 30.", session="old", time="2026-02-01")
    second = ("SAP got reconfigured. round_to should do bankers rounding", "Ties go to the even multiple.")
    import_talk(shop, *second, session="new", time="2026-02-02")
    given = prompt("round_to(25, 10) returns 20, expected 30. customer complaint")
    assert given.index("Halves round up") < given.index("this one holds") < given.index("bankers")


def test_a_prompt_that_got_no_reply_is_not_recalled_when_it_is_sent_again(shop):
    import_talk(shop, text := "Add keyboard shortcuts to the calendar widget.", session="failed")
    assert prompt(text) == ""


def test_injections_are_listed_without_their_text_and_can_be_muted(shop):
    prompt(REPORT)
    (episode,) = [item for item in json.loads(ice("injected", "--json").stdout)["items"] if item["kind"] == "episode"]
    assert episode["tokens"] > 50 and "Invoice totals" in ice("injected").stdout
    assert not any(b"Invoice" in path.read_bytes() for path in (shop.path / "local").rglob("injected/*"))
    ice("injected", "--mute", episode["id"][:6])
    fire("SessionStart", "next")
    assert prompt(REPORT, "next") == ""
    ice("injected", "--unmute", episode["id"])
    assert ROUNDING[2] in prompt(REPORT, "next")


def test_recall_at_prompts_can_be_turned_off(shop, monkeypatch):
    shop.remember("Be brief.", rule=True)
    monkeypatch.setenv("ICE_RECALL", "off")
    given = prompt(REPORT)
    assert "Be brief." in given and "half to even" not in given
