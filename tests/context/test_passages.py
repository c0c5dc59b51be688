import json

import pytest
from helpers import filler, ice, import_talk, recalled, write

from icecli.base.prose import split_passages
from icecli.context.build import HOOK
from icecli.context.seen import fingerprints, is_unchanged, shown_ids

CAUSE = "The uploader timed out because the proxy closes idle sockets after 45 seconds."
CURE = "Invoices are rounded half to even, since the auditors require it."
REPORT = "\n\n".join([filler(0), filler(1), CAUSE, *map(filler, range(2, 7)), CURE, filler(7)])
WHY = "why did the uploader time out?"


@pytest.fixture
def report(vault):
    import_talk(vault, "Write up the week.", REPORT, time="2026-03-02T12:00Z")
    return vault.search(WHY)[0]


@pytest.mark.parametrize("text", [REPORT, "x" * 3000, "word " * 900, "一句话。" * 400, "a\r\n" * 900, "# H\n" * 400])
def test_passages_hold_the_whole_text_and_are_small(text):
    passages = [text[start:end] for start, end in split_passages(text)]
    assert "".join("".join(passages).split()) == "".join(text.split())
    assert max(map(len, passages)) <= 550


@pytest.mark.parametrize("depth", ["fast", "auto", "deep"])
def test_a_long_turn_gives_its_passage_under_date_speaker_and_id(vault, report, depth):
    context = vault.context(WHY, budget=300, depth=depth)
    assert CAUSE in context.text and CURE not in context.text and context.tokens <= 300
    assert "### 2026-03-02\n" in context.text and f"- assistant (ice show {report.id}): […] " in context.text


def test_passages_of_one_turn_are_one_item_in_order(vault, report):
    items = vault.context("invoices rounded, uploader timed out", budget=600).items
    (text,) = [item.text for item in items if item.id == report.id]
    assert "[…]" in text[text.index(CAUSE) : text.index(CURE)]


def test_search_gives_the_whole_turn(vault, report):
    assert report.text == REPORT.strip()
    assert "passages" not in json.dumps(json.loads(ice("search", WHY, "--json", cwd=vault.path.parent).stdout))


def test_a_window_with_one_passage_can_still_get_another(vault, report):
    first = recalled(vault, WHY)[:1]
    known = shown_ids(first[0])
    assert CAUSE in first[0].text and is_unchanged(vault._store, fingerprints(first))
    assert not any(CAUSE in item.text for item in recalled(vault, WHY, known))
    assert CURE in recalled(vault, "how are invoices rounded?", known)[0].text


def test_an_agent_gets_no_loosely_related_turns_with_a_request_for_work(vault, report):
    request = "can you add a progress bar and a cancel button to the uploader page?"
    assert recalled(vault, request, policy=HOOK) == []


def test_forgetting_a_turn_removes_its_passages(vault, report):
    passages = vault._store.index.turns.passages
    assert len(passages) == len(passages.vectors) > 1
    vault.forget(report.id, purge=True)
    passages = vault._store.index.turns.passages
    assert len(passages) == len(passages.vectors) == 0 and vault.check() == []
    assert "proxy" not in vault.context(WHY).text


def test_it_stops_short_of_the_budget(vault, report):
    import_talk(vault, *(filler(n) * 3 for n in range(20)))
    context = vault.context(WHY, budget=4000)
    assert CAUSE in context.text and context.tokens < 1500


@pytest.mark.parametrize("said", ["{}", "Remember that {}", "{} Now go and have lunch."])
def test_a_sentence_comes_once_though_it_is_a_note_a_turn_and_a_digest_line(vault, said):
    sentence = "We decided to keep the ledger in Postgres."
    import_talk(vault, said.format(sentence), "Noted.")
    vault.compact()
    vault.remember(sentence)
    assert vault.context("where do we keep the ledger?").text.count("ledger in Postgres") == 1


def test_a_new_subject_does_not_pay_for_the_old_one(vault):
    vault.remember("The staging database listens on port 6543.")
    import_talk(vault, *map(filler, range(12)), session="long")
    new, old = (vault.context(asked, session="long").text for asked in ("staging database port?", "why was it odd?"))
    assert "6543" in new and new.count("\n- ") <= 3 < old.count("\n- ")


@pytest.mark.parametrize("kind", ["note", "turn", "doc"])
@pytest.mark.parametrize(
    "values",
    [
        ("1.8.20", "1.20.8", "8.1.20"),
        ("10.0.2.7", "10.2.0.7", "10.7.2.0"),
        ("2025-03-04", "2025-04-03"),
        ("OPS-12 and WEB-34", "OPS-34 and WEB-12"),
    ],
)
def test_the_order_of_parts_counts(vault, kind, values):
    for number, value in enumerate(values):
        text = f"Entry {'abc'[number]} mentions {value} today."
        if kind == "note":
            vault.remember(text)
        elif kind == "turn":
            import_talk(vault, text)
        else:
            write(vault.path.parent, {f"{'abc'[number]}.txt": text})
    if kind == "doc":
        vault.ingest(vault.path.parent)
    for value in values:
        assert value in vault.search(value.split()[0], kind=kind)[0].text
