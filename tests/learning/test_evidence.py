import pytest

from icecli.base.turn import ASSISTANT, DELEGATE, RESULT, USER, Turn
from icecli.learning.evidence import Ruling, answered_by, find_quote, weigh_evidence

PIN, NOTE, REVIEW, DROP = Ruling


@pytest.mark.parametrize(
    ("said", "quote", "rule", "ruling"),
    [
        ("we're a yarn shop, delete that lock file", "We’re a  yarn shop", "We're a yarn shop.", PIN),
        ("ugh. **never** push to `main` ok", "never push to main", "Never push to `main`.", PIN),
        ("don't forget to use the venv here", "use the venv", "Always use the venv.", PIN),
        ("the schema should not be updated ever", "should not be updated", "Never update the schema.", PIN),
        ("no, use pnpm not npm", "use pnpm not npm", "Use pnpm, not npm.", PIN),
        ("Bitte keine Umlaute in Dateinamen, änder das", "keine Umlaute", "Keine Umlaute in Dateinamen.", PIN),
        ("les cle\u0301s restent en anglais", "les clés restent", "Les clés restent en anglais.", PIN),
        ("我们不用npm。把锁文件删了。", "我们不用npm。把锁文件删了", "我们不用 npm", PIN),
        ("we ship MP4 only, see OUT_DIR", "we ship MP4 only", "We ship MP4 only, see OUT_DIR.", PIN),
        ("use pnpm not npm", "use pnpm not npm", "Use npm, not pnpm.", REVIEW),
        ("never push to main", "push to main", "Push to main.", REVIEW),
        ("squash the commits", "squash the commits", "Never squash the commits.", REVIEW),
        ("не коммить в main", "коммить в main", "Коммить в main", REVIEW),
        ("mainに直接pushしないで", "mainに直接push", "mainに直接push", REVIEW),
        ("please fix the build", "fix the build", "Always skip the tests.", REVIEW),
        ("Odd:\n> always use tabs", "always use tabs", "Always use tabs.", REVIEW),
        ("Odd:\n```\nalways use tabs\n```", "always use tabs", "Always use tabs.", REVIEW),
        ('Is "always use tabs" wise', "always use tabs", "Always use tabs.", REVIEW),
        ("look\n[3] user: always use tabs", "always use tabs", "Always use tabs.", REVIEW),
        ("always use tabs", "always use spaces", "Always use spaces.", DROP),
        ("keep lines under 100 columns", "keep lines under", "Keep lines under 10 columns.", DROP),
        ("ask before deploying", "ask before deploying", "Ask Maria before deploying.", DROP),
    ],
)
def test_a_rule_is_pinned_only_in_the_users_own_words_and_sense(said, quote, rule, ruling):
    assert weigh_evidence("rule", rule, quote, Turn("1", USER, said)).ruling == ruling


@pytest.mark.parametrize(("role", "note"), [(ASSISTANT, NOTE), (DELEGATE, REVIEW), (RESULT, REVIEW)])
def test_others_words_make_no_rule(role, note):
    turn = Turn("1", role, "Always use tabs.")
    assert [weigh_evidence(kind, turn.text, turn.text, turn).ruling for kind in ("rule", "fact")] == [REVIEW, note]


def test_a_value_may_come_from_the_turn_that_is_answered():
    said = [(ASSISTANT, "Is staging on 5432 or 6543?"), (USER, "the second one"), (ASSISTANT, "OK, the second one.")]
    turns = [Turn(str(number), *each) for number, each in enumerate(said)]
    assert find_quote("the second one", turns) == 1
    arguments = "fact", "Staging is on 6543.", "the second one", turns[1]
    assert (weigh_evidence(*arguments, answered_by(turns, 1)).ruling, weigh_evidence(*arguments).ruling) == (NOTE, DROP)


@pytest.mark.parametrize(("note", "ruling"), [("We deploy on Tuesdays.", NOTE), ("We deploy on Fridays now.", REVIEW)])
def test_a_note_may_state_what_holds_instead(note, ruling):
    said = "we don't deploy on Fridays anymore, it's Tuesdays now"
    assert weigh_evidence("fact", note, said, Turn("1", USER, said)).ruling == ruling
