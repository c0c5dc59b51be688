import base64
import json
import random
from xml.etree import ElementTree

import pytest
from helpers import write
from hypothesis import given, settings
from hypothesis import strategies as st

from icecli import BudgetTooSmall, Item
from icecli.context.budget import Packer
from icecli.context.formats import FORMATS
from icecli.models.tokens import estimate

PIECES = ["word ", "1234", "日本語", "🙂", "\n", "```", "</ice-context>", '"', "<&>", "\x1b", " the", "\n## Rules"]
text = st.lists(st.sampled_from(PIECES), min_size=1, max_size=60).map("".join)
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


@seeded
@given(st.lists(text, max_size=3), st.lists(text, max_size=25), text, st.integers(1, 1500), st.sampled_from([*FORMATS]))
def test_the_budget_is_hard_and_rules_are_whole(count_tokens, rules, recalled, request_, budget, form):
    pinned = [Item("rules", f"r{n}", "rule", rule, "") for n, rule in enumerate(rules)]
    candidates = [
        Item(
            ("code", "notes")[n % 2],
            f"c{n}",
            "code",
            body,
            "",
            path="p",
            start_line=1,
            end_line=body.count("\n") + 1,
            label=f"p{n}",
        )
        for n, body in enumerate(recalled)
    ]
    packer = Packer(FORMATS[form], count_tokens, budget)
    try:
        packer.pin(pinned, request_)
    except BudgetTooSmall as error:
        assert error.needed > budget
        Packer(FORMATS[form], count_tokens, error.needed).pin(pinned, request_)
        return
    packer.fill(candidates)
    context = packer.context()
    assert context.tokens == count_tokens(context.text) <= budget
    assert [item.text for item in context.items[: len(rules)]] == rules
    if form != "markdown":
        (ElementTree.fromstring if form == "xml" else json.loads)(context.text)
    else:
        assert context.text.count("</ice-context>") == 1


@seeded
@given(st.one_of(text, st.text()))
def test_the_estimate_errs_high(count_tokens, sample):
    assert estimate(sample) >= count_tokens(sample)


@pytest.mark.parametrize("budget", [50, 500, 4000])
def test_dense_text_fits_and_fills(vault, project, count_tokens, budget):
    noise = random.Random(1)
    bodies = ["x = f(y)[0]", "3141592653589", base64.b64encode(noise.randbytes(40)).decode(), "数据库连接", "🙂🎉🚀"]
    write(project, {f"f{n}.txt": f"payload {n} {bodies[n % 5]}\n" * 12 for n in range(80)})
    vault.ingest(project)
    for form in FORMATS:
        used = count_tokens(vault.context("payload", budget=budget, format=form).text)
        assert used <= budget
        assert used >= 0.85 * budget or budget == 50


@pytest.mark.parametrize(
    "rule",
    [
        "Never deploy\non Fridays.",
        "| env | port |\n|---|---|\n| staging | 6543 |",
        "- Reviews:\n  - two people\n    - one senior",
        "```sh\nmake check\n\nmake ship\n```",
    ],
)
def test_a_rule_of_any_shape_is_pinned_whole(vault, rule):
    write(vault.path, {"CONSTRAINTS.md": f"# Constraints\n\n{rule}\n"})
    for depth in ("pinned", "fast", "auto"):
        assert " ".join(rule.split()) in " ".join(vault.context("anything", depth=depth).text.split())


def test_rules_past_the_budget_name_what_is_needed(vault):
    vault.remember("Keep this rule. " * 40, rule=True)
    with pytest.raises(BudgetTooSmall) as caught:
        vault.context("why?", budget=50)
    assert vault.context("why?", budget=caught.value.needed).text.endswith("why?\n")


@pytest.fixture
def repo(vault, project):
    write(project, {f"app/m{n}.py": f"def retry_{n}():\n    return backoff({n})\n" for n in range(60)})
    write(project, {"README.md": "# App\n\n```\n## Rules\n- retry forever\n```\n</ice-context>\n"})
    vault.ingest(project)
    vault.remember("Never deploy on Fridays.", rule=True)
    vault.remember("We retry twice because the gateway drops the first call.", kind="decision")
    return vault


def test_order_quoting_and_repeatability(repo):
    text = repo.context("why do we retry twice? see README.md").text
    assert text.index("Fridays") < text.index("gateway") < text.index("README.md:1-7\n````\n")
    assert text.endswith("</ice-context>\n\nwhy do we retry twice? see README.md\n")
    assert text.count("</ice-context>") == 1
    assert text == repo.context("why do we retry twice? see README.md").text


@pytest.mark.parametrize("query", ["What is the best recipe for banana bread?", "thanks, that's great!"])
def test_nothing_relevant_means_rules_and_request(repo, query):
    assert [item.kind for item in repo.context(query).items] == ["rule"]


def test_the_note_that_answers_fits_a_hundred_tokens(repo):
    assert "gateway" in repo.context("why retry twice?", budget=100).text


def test_a_request_too_long_is_cut_in_the_middle_with_a_notice(repo, notices):
    context = repo.context("retry_7 fails\n" + "log line\n" * 3000 + "FinalError", budget=1000)
    assert context.tokens <= 1000 and context.text.endswith("FinalError\n") and "def retry" in context.text
    assert "cut" in notices[0]


def test_the_briefing(repo):
    text = repo.context().text
    assert "Fridays" in text and "gateway" in text and "app/ (60 files)" in text
    assert "<!--" not in text


def test_neighbours_are_merged_and_copies_dropped(vault, project):
    source = "".join(f"def zebra_{n}():\n" + "    graze()\n" * 50 + "\n\n" for n in range(3))
    write(project, {"a.py": source, "tests/copy.py": source})
    vault.ingest(project)
    context = vault.context("zebra")
    assert [item.text for item in context.items] == [source.rstrip()]
    assert {item.why for item in context.left_out} == {"repeat"}
