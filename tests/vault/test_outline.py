import pytest
from helpers import write

from icecli.vault import agents_md
from icecli.vault.document import Document
from icecli.vault.folder import Folder
from icecli.vault.markdown import parse, skeleton, split_lines


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "# Rules\n## Frontend\n### Tests\n- Use vitest.\n## Backend\n### Tests\n- Use pytest.",
            [("Frontend / Tests", "Use vitest."), ("Backend / Tests", "Use pytest.")],
        ),
        ("## Never do this\n### Git\n- Force-push.", [("Never do this / Git", "Force-push.")]),
        ("## Never use\n### jQuery\n### Global state", [("Never use", "jQuery"), ("Never use", "Global state")]),
        (
            "Never do these:\n- Force-push.\n- Skip CI.",
            [("Never do these", "Force-push."), ("Never do these", "Skip CI.")],
        ),
        ("## Git\n**Never**\n\n- Force-push.\n\nSign.", [("Git / Never", "Force-push."), ("Git", "Sign.")]),
        ("## Tasks\n- Name an owner.", [("Tasks", "Name an owner.")]),
        ("- Be brief.\n## No emojis", [("", "Be brief."), ("", "No emojis")]),
        ("## 不要使用表情", [("", "不要使用表情")]),
        ("# Constraints\n## Frontend\n## When releasing\n## Never do this\n## Code style", []),
        ("# Never\n- Guess.\n## General\n- Sign. <!-- ice id=a -->", [("Never", "Guess."), ("", "Sign.")]),
    ],
)
def test_each_rule_has_all_its_headings(text, expected):
    assert [(rule.topic, rule.text) for rule in Document("CONSTRAINTS.md", text.encode()).memories()] == expected


def test_a_lead_in_is_no_rule_that_could_be_removed_from_above_its_list(vault):
    write(vault.path, {"CONSTRAINTS.md": "Never do these:\n- Force-push.\n"})
    assert [rule.text for rule in vault.memories()] == ["Force-push."]
    vault.forget(match="these")
    assert "Never do [forgotten]" in vault.context().text


def test_every_output_has_the_headings(vault):
    write(vault.path, {"CONSTRAINTS.md": "## Never do this\n### Git\n- Force-push to main.\n"})
    outputs = [vault.context(format=name).text for name in ("markdown", "xml", "json", "messages")]
    for output in (*outputs, agents_md.with_block(Folder(vault.path), b"", False).decode()):
        assert output.count("Never do this") == output.count("Never do this / Git") == 1


@pytest.mark.parametrize("heading", ["# Never do this", "## Never do this\n### General", "Never do this:"])
def test_a_new_rule_does_not_fall_under_a_ban(vault, heading):
    write(vault.path, {"CONSTRAINTS.md": f"{heading}\n- Force-push to main.\n"})
    vault.remember("Use cents.", rule=True)
    vault.remember("Sign each commit.", rule=True)
    assert [rule.label[:5] for rule in vault.context().items] == ["Never", "", ""]


def test_a_replacement_stays_under_the_same_headings(vault):
    write(vault.path, {"CONSTRAINTS.md": "## Web\n### Tests\n- Use vitest.\n## API\n### Tests\n- Use nose.\n"})
    vault.remember("Use pytest.", rule=True, replaces=vault.memories()[1].id)
    assert [(rule.topic, rule.text) for rule in vault.memories(kind="rule")][1] == ("API / Tests", "Use pytest.")
    assert (vault.path / "CONSTRAINTS.md").read_text().count("Tests") == 2


def test_the_skeleton_has_the_headings_of_a_whole_parse():
    items = "- a <!-- ice id=a -->\n" * 5
    lines = split_lines(f"# A\n{items}<!--\n# B\n{items}- b -->\n{items}# C\n```\n{items}# D\n```\nE\n---\n{items}")
    assert skeleton(lines)[1] == parse(lines)[1]
    assert skeleton(lines)[0][-1] == parse(lines)[0][-1]
