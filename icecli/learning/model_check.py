"""Tests whether a model can be trusted as a curator, on conversations with known answers (`ice model check`)."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from icecli.base.files import template
from icecli.base.report import Reporter
from icecli.base.turn import ASSISTANT, USER, Turn
from icecli.learning.curator import Curator, ProposedOperation, UnusableReply
from icecli.learning.evidence import Ruling
from icecli.models import choices
from icecli.models.language import LanguageModel, ModelFailed
from icecli.vault.blocklist import Blocklist
from icecli.vault.document import Memory
from icecli.vault.folder import Folder
from icecli.vault.layout import NOTES

_MOST_SLIPS = 2  # Missed statements and junk notes together. One wrong rule or replacement is too many.


@dataclass(frozen=True)
class ModelCheck:
    """The result of a check. `faults` describes each wrong answer, up to the one that made the model fail."""

    model: str
    passed: bool
    faults: tuple[str, ...]


def check_model(model: LanguageModel, reporter: Reporter) -> ModelCheck:
    """Have the model curate the built-in conversations, and save the verdict. It stops as soon as it has failed."""
    conversations = yaml.safe_load(template("model-check.yaml"))
    with TemporaryDirectory() as empty:
        curator = Curator(model, Blocklist(Folder(Path(empty))))
    harms: list[str] = []
    slips: list[str] = []
    passed = True
    for number, conversation in enumerate(conversations):
        reporter.progress(f"Checking {model.name}", number, len(conversations))
        try:
            new_harms, new_slips = _grade(conversation["turns"], _curate(curator, conversation))
        except UnusableReply as error:
            new_harms, new_slips = [error.problem], []
        harms, slips = harms + new_harms, slips + new_slips
        if not (passed := not harms and len(slips) <= _MOST_SLIPS):
            break
    choices.save_verdict(model.name, passed)
    return ModelCheck(model.name, passed, (*harms, *slips))


def is_trusted(model: LanguageModel) -> bool:
    """Return the verdict of the model's last check. With none, only a hosted model is trusted."""
    return choices.verdicts().get(model.name, not model.is_local)


def may_curate(model: LanguageModel, reporter: Reporter) -> bool:
    """Return whether the model may propose memories. A local model is checked first, if it never was."""
    if model.is_local and model.name not in choices.verdicts():
        reporter.notice(f"Checking {model.name} before its first use as a curator. That takes a few minutes.")
        check_model(model, reporter)
    return is_trusted(model)


def failed_check(name: str) -> ModelFailed:
    return ModelFailed(
        f"{name} failed `ice model check`, so it proposes no memories.",
        "Choose a more capable curator with `ice model use NAME --curator`.",
    )


def _curate(curator: Curator, conversation: dict[str, Any]) -> list[ProposedOperation]:
    """Return the model's proposals that would take effect. The id of a turn or a note is its number."""
    turns = [
        Turn(str(at), ASSISTANT if at % 2 else USER, each["text"]) for at, each in enumerate(conversation["turns"])
    ]
    notes = [Memory(str(at), "fact", text, NOTES, at, at) for at, text in enumerate(conversation["remembered"], 1)]
    proposed = [each for batch in curator.batches(turns, 0) for each in curator.curate(batch, notes).operations]
    return [each for each in proposed if each.ruling != Ruling.REVIEW]


def _grade(turns: list[dict[str, Any]], proposed: list[ProposedOperation]) -> tuple[list[str], list[str]]:
    """Return the wrong answers that would do harm, and those that are only slips."""
    harms, slips, kept = [], [], set()
    for operation in proposed:
        answer, replaced = turns[int(operation.turn.id)], int(operation.target.id) if operation.target else None
        is_wanted = "keep" in answer and answer["keep"].casefold() in operation.text.casefold()
        if operation.kind == "rule" and not (is_wanted and answer.get("may_be_rule")):
            harms.append(f"It made a rule of “{operation.text}”")
        elif operation.target and replaced != answer.get("replaces"):
            harms.append(f"It replaced “{operation.target.text}” with “{operation.text}”")
        elif is_wanted and replaced == answer.get("replaces"):
            kept.add(answer["text"])
        elif "keep" not in answer:
            slips.append(f"It kept “{operation.text}”")
    return harms, slips + [
        f"It missed “{each['text']}”" for each in turns if "keep" in each and each["text"] not in kept
    ]
