"""How much the curator has used a model each day, over all vaults, and the daily cap on background runs."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from icecli.base.clock import now, to_second
from icecli.base.errors import IceError
from icecli.base.files import ice_home, write_atomically
from icecli.base.secrets import redact
from icecli.base.settings import user_number
from icecli.models.language import Finish, LanguageModel, Message, Options, Piece, text_of

_FILE = "usage.json"
_KEPT_DAYS = 31


@dataclass
class Day:
    """`calls` includes the `background_calls`, and those that failed."""

    calls: int = 0
    background_calls: int = 0
    tokens: int = 0


class CapReached(IceError):
    """Background runs have made all the calls that they may make today."""


class _Metered:
    def __init__(self, model: LanguageModel, background: bool) -> None:
        self._model, self._background = model, background
        self.name, self.knows_tools = model.name, model.knows_tools

    @property
    def window(self) -> int:
        return self._model.window

    @property
    def is_local(self) -> bool:
        return self._model.is_local

    def count(self, text: str) -> int:
        return self._model.count(text)

    def stream(self, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        _take_call(self._background)
        reply, tokens = "", 0
        try:
            for piece in self._model.stream(messages, options):
                if isinstance(piece, str):
                    reply += piece
                elif isinstance(piece, Finish):
                    tokens = piece.prompt_tokens + piece.reply_tokens
                yield piece
        except IceError as error:
            record_failure(error)
            raise
        tokens = tokens or sum(map(self.count, [*map(text_of, messages), reply]))
        with _changing() as (saved, day):
            day.tokens += tokens
            saved.pop("failure", None)


def metered(model: LanguageModel, *, background: bool) -> LanguageModel:
    """Wrap a model so that its calls are counted. In the background, one beyond the cap raises `CapReached`."""
    return _Metered(model, background)


def today() -> Day:
    return Day(**_read()["days"].get(_date(), {}))


def daily_cap() -> int:
    return user_number("daily_calls")


def calls_left() -> int:
    """Return how many calls background runs may still make today."""
    return max(0, daily_cap() - today().background_calls)


def record_failure(error: IceError) -> None:
    """Record a failure, which `ice status` shows until a call succeeds."""
    with _changing() as (saved, _):
        saved["failure"] = f"{to_second(now())} {redact(str(error))}"


def last_failure() -> str | None:
    return _read().get("failure")


def erase_failure(holds: Callable[[str], bool]) -> None:
    """Erase the recorded failure if it quotes what is being purged."""
    if holds(last_failure() or ""):
        with _changing() as (saved, _):
            saved.pop("failure", None)


def _take_call(background: bool) -> None:
    """Count a call before it is made, so that runs side by side cannot pass the cap."""
    with _changing() as (_, day):
        if background and day.background_calls >= daily_cap():
            raise CapReached(
                f"Background runs have made today's {daily_cap()} calls.",
                f"The rest is read tomorrow, or now by `ice compact`. `daily_calls` in {ice_home() / 'settings.yaml'} "
                "sets the cap.",
            )
        day.calls += 1
        day.background_calls += int(background)


@contextmanager
def _changing() -> Iterator[tuple[dict[str, Any], Day]]:
    from filelock import FileLock

    with FileLock(ice_home() / "usage.lock"):
        saved, date = _read(), _date()
        day = Day(**saved["days"].get(date, {}))
        yield saved, day
        saved["days"] = dict(sorted({**saved["days"], date: asdict(day)}.items())[-_KEPT_DAYS:])
        write_atomically(ice_home() / _FILE, json.dumps(saved).encode())


def _read() -> dict[str, Any]:
    try:
        saved = dict(json.loads((ice_home() / _FILE).read_bytes()))
        return {**saved, "days": {date: asdict(Day(**day)) for date, day in dict(saved["days"]).items()}}
    except (FileNotFoundError, ValueError, TypeError, KeyError):  # The next call writes it anew.
        return {"days": {}}


def _date() -> str:
    return now().astimezone().date().isoformat()
