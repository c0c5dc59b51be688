"""The tool loop: each step recalls, acts and records, until the model answers or the steps run out."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from icecli.chat.tools import Toolbox
from icecli.chat.turn_loop import TurnLoop
from icecli.models.language import Call, Message, Options, Piece, arguments_of

_REFLECT = (
    "\n\nThat step made no progress. Before you go on, say what you have learned, why it did not help, "
    "and what you will do differently."
)
_LAST_STEP = "\n\nNo steps are left. Answer now with what you have, and say what is not done."


@dataclass(frozen=True)
class Step:
    """One call of a tool. Its `status` is succeeded, failed or refused."""

    number: int
    tool: str
    arguments: dict[str, object]
    result: str
    status: str


def run_loop(
    loop: TurnLoop, system: Sequence[Message], request: str, toolbox: Toolbox, options: Options, steps: int
) -> Iterator[Piece | Step]:
    said: list[Message] = [{"role": "user", "content": request}]
    done: dict[str, Step] = {}
    for number in range(1, steps + 2):
        calls = []
        for piece in loop.reply(system, said, replace(options, tools=toolbox.schemas), continues=True):
            calls += [piece] if isinstance(piece, Call) else []
            yield piece
        if not calls or number > steps:
            return
        seen = {step.result for step in done.values()}
        taken = [_take(toolbox, call, number, done) for call in calls]
        yield from taken
        said = [{"role": "tool", "tool_call_id": c.id, "content": s.result} for c, s in zip(calls, taken, strict=True)]
        if number == steps:
            said[-1]["content"] += _LAST_STEP
        elif not any(
            step.status == "succeeded" and (step.result not in seen or len(step.result) < 20) for step in taken
        ):
            said[-1]["content"] += _REFLECT


def _take(toolbox: Toolbox, call: Call, number: int, done: dict[str, Step]) -> Step:
    arguments = arguments_of(call)
    key = json.dumps([call.name, arguments], sort_keys=True)
    if earlier := done.get(key):
        result = f"Refused: this same call was made at step {earlier.number}. It gave: {earlier.result[:500]}"
        return Step(number, call.name, arguments, result, "refused")
    result, worked = toolbox.run(call)
    done[key] = Step(number, call.name, arguments, result, "succeeded" if worked else "failed")
    return done[key]
