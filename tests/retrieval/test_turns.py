from datetime import date, timedelta

import pytest
from helpers import filler, import_talk, jsonl, talk, write

from icecli.base.clock import now
from icecli.retrieval.query import find_period


@pytest.mark.parametrize(
    ("text", "start", "days"),
    [
        ("last Tuesday", "2026-12-22", 1),
        ("on Friday", "2026-12-18", 1),
        ("in May 2023", "2023-05-01", 31),
        ("on 8 May, 2023", "2023-05-08", 1),
        ("December 30th", "2025-12-30", 1),
        ("2024-02", "2024-02-01", 29),
        ("yesterday", "2026-12-24", 1),
        ("last week", "2026-12-14", 7),
        ("two months ago", "2026-10-01", 31),
        ("in the past 3 days", "2026-12-22", 4),
        ("in 2022", "2022-01-01", 365),
    ],
)
def test_periods(text, start, days):
    period = find_period(f"what happened {text}?", date(2026, 12, 25))
    assert (str(period.start), (period.end - period.start).days) == (start, days)


@pytest.mark.parametrize("text", ["it may fail", "port 2024", "the last test", "30 February"])
def test_what_is_no_period(text):
    assert find_period(text, date(2026, 12, 25)) is None


@pytest.mark.parametrize("depth", ["fast", "auto"])
def test_dates_choose_between_conversations(vault, depth):
    import_talk(vault, "We went camping at Lake Bled.", time="2023-05-08T10:00Z")
    import_talk(vault, "We went camping in the Alps.", time="2023-08-08T10:00Z")
    import_talk(vault, "The invoice job is flaky.", time=(now() - timedelta(1)).isoformat())
    assert "Bled" in vault.search("where did we camp in May 2023?", depth=depth)[0].text
    assert "Alps" in vault.search("where did we camp in August 2023?", depth=depth)[0].text
    assert "invoice" in vault.context("what did we discuss yesterday?", depth=depth).text


def test_turns_come_dated_named_whole_and_in_order(vault, project):
    messages = talk("Which puppy did you adopt?", "A beagle called Biscuit.\nShe is two.", time="2023-05-08")
    write(project, {"t": jsonl(m | {"name": name} for m, name in zip(messages, ("Ana", "Ben"), strict=True))})
    vault.import_transcripts("t")
    expected = "### 2023-05-08 - Ana: Which puppy did you adopt? - Ben: A beagle called Biscuit. She is two."
    assert expected in " ".join(vault.context("what is Ben's dog called?").text.split())
    assert vault.context("how do I renew a TLS certificate?").items == ()


def test_a_session_resolves_what_was_just_said(vault, project):
    write(project, {"thumbs.py": "def resize_thumbnail(image):\n    return image[0]\n", "mail.py": "def send(): pass"})
    vault.ingest(project)
    import_talk(vault, "I changed resize_thumbnail today.", "What happened?", session="work")
    assert "def resize" not in vault.context("why is it crashing?").text
    text = vault.context("why is it crashing?", session="work").text
    assert text.count("I changed") == 1 and "def resize" in text and "def send" not in text


@pytest.mark.parametrize("question", ["What was the order id?", "What was the order id again?"])
def test_a_short_question_may_change_the_subject(vault, question):
    import_talk(vault, "The order id is ZX-4471.", *map(filler, range(60)), session="work")
    assert "ZX-4471" in vault.context(question, session="work", budget=1000).text


def test_a_large_output_is_searchable_but_does_not_drown_the_talk(vault, project):
    log = "migration timeout\n" * 3000 + "request id zq81xk\n" + "migration timeout\n" * 3000
    write(project, {"t": jsonl([*talk("The migration timeout is 90 seconds."), {"role": "tool", "content": log}])})
    vault.import_transcripts("t")
    assert [hit.kind for hit in vault.search("migration timeout")] == ["turn", "tool"]
    hit = vault.search("zq81xk", kind="tool")[0]
    assert "request id zq81xk" in hit.text and len(hit.text) < 1000
    assert vault.show(hit.id).text == log


def test_a_long_turn_is_cut_to_its_matching_part(vault):
    long = "Filler about nothing much. " * 300 + "The kiln fires at 1260 degrees. " + "More filler here. " * 300
    import_talk(vault, long)
    assert "kiln fires at 1260" in vault.context("kiln degrees", budget=300).text
    assert long.strip() not in vault.context("kiln degrees", budget=8000).text


def test_the_briefing_says_where_the_last_conversation_stopped(vault):
    import_talk(vault, "Old business.", time="2020-01-01")
    import_talk(vault, "Next, port the parser.", time="2026-01-01")
    text = vault.context().text
    assert "port the parser" in text and "Old business" not in text
