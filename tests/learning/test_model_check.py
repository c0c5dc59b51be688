"""`ice model check`, and what its verdict lets a local model do."""

import json

import pytest
import yaml
from helpers import ice, import_talk, texts

from icecli.base.files import template
from icecli.models.providers.openai import Model

MODEL = "openai:mine"
YARN = "we're a yarn shop"


def operation(turn, text, kind, target=0):
    action = "replace" if target else "add"
    return {"op": action, "target": target, "turn": turn, "quote": text, "kind": kind, "text": text}


def replies(answer):
    """Return a reply for each built-in conversation, made of what `answer` gives for each of the user's turns."""
    conversations = [list(enumerate(each["turns"], 1))[::2] for each in yaml.safe_load(template("model-check.yaml"))]
    return [json.dumps({"operations": [answer(*turn) for turn in turns]}) for turns in conversations]


def right(number, turn):
    kind = "rule" if turn.get("may_be_rule") else "fact"
    return "keep" in turn and operation(number, turn["text"], kind, turn.get("replaces", 0))


@pytest.fixture
def local(monkeypatch, provider):
    monkeypatch.setattr(Model, "is_local", True)
    return provider


def test_a_local_model_that_passes_when_it_is_chosen_pins_rules(vault, local):
    local.replies = [*replies(right), json.dumps({"operations": [operation(1, YARN, "rule")]})]
    assert "passed" in ice("model", "use", MODEL, "--curator").stdout
    import_talk(vault, f"{YARN}, delete that lock file")
    vault.compact()
    assert texts(vault.memories(kind="rule")) == [YARN]


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (lambda number, turn: None, "It missed"),
        (lambda number, turn: operation(number, turn["text"], "fact"), "It kept"),
        (lambda number, turn: right(number, turn) or operation(number, turn["text"], "rule"), "It made a rule"),
        (lambda number, turn: right(number, {"replaces": 2, **turn}), "It replaced"),
    ],
)
def test_each_kind_of_wrong_answer_fails(provider, answer, fault):
    provider.replies = replies(answer)
    assert fault in ice("model", "check", MODEL, status=1).stdout


def test_a_local_model_is_checked_before_its_first_use_and_one_that_fails_reads_nothing(vault, local):
    import_talk(vault, f"{YARN}, delete that lock file")
    local.replies = ["I would rather not."]
    for _ in range(2):
        assert "proposes no memories" in ice("compact", "--model", MODEL).stderr
    assert len(local.requests) == 1 and not vault.memories(kind="inbox")
