"""Which agents are connected, and what their hooks last did."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from icecli.agents import AGENTS
from icecli.agents.agent import HookedAgent
from icecli.base.clock import now, to_second
from icecli.base.files import write_atomically
from icecli.base.report import count
from icecli.context.item import TURN_SECTIONS, Item


@dataclass(frozen=True)
class Connection:
    """`injected` counts what a hook last gave the agent, and `remedy` is there if the user must do something.

    `settings` is the file with the hooks. `works` is None unless `ice status` has run the command in that file.
    """

    agent: str
    last_ran: str | None
    last_injected: str | None
    injected: str | None
    remedy: str | None
    settings: str = ""
    works: bool | None = None


def record_activity(vault: Path, agent: str, items: Sequence[Item]) -> None:
    """Only counts are kept, so there is nothing here to forget."""
    activity = _activity(vault, agent) | {"ran": to_second(now())}
    if items := [item for item in items if item.kind != "guide"]:  # Our own advice is no memory.
        kinds = ", ".join(count(number, noun) for noun, number in Counter(map(_noun, items)).items())
        activity |= {"injected_at": activity["ran"], "injected": kinds}
    write_atomically(_path(vault, agent), json.dumps(activity).encode(), durable=False)


def connections(vault: Path, projects: Sequence[Path]) -> list[Connection]:
    found = []
    for agent in AGENTS.values():
        places = [place for place in (*projects, None) if agent.is_connected(place)]
        if places or str(vault) in agent.listed_vaults():
            activity = _activity(vault, agent.name)
            file = agent.hooks_file(places[0] if places else None)
            times = activity.get("ran"), activity.get("injected_at")
            remedy = _remedy(agent, file, has_run="ran" in activity)
            found.append(Connection(agent.name, *times, activity.get("injected"), remedy, str(file)))
    return found


def reconnect_command(agent: HookedAgent, file: Path) -> str:
    is_global = file == agent.hooks_file(None) and agent.is_connected(None)
    return f"`ice connect {agent.name}{' --global' if is_global else ''}`"


def _remedy(agent: HookedAgent, file: Path, has_run: bool) -> str | None:
    settings = file.read_bytes() if file.is_file() else b""
    if not all(f'"{name}"'.encode() in settings for name in (*agent.events, *agent.matchers.values())):
        return f"Some of {agent.title}'s hooks are not set. {reconnect_command(agent, file)} adds them."
    return None if has_run else agent.advice


def _noun(item: Item) -> str:
    if item.section in TURN_SECTIONS:
        return "turn"
    if item.section == "code":
        return "file excerpt"
    return item.kind if item.kind in ("rule", "instruction", "task", "folder", "scope") else "note"


def _activity(vault: Path, agent: str) -> dict[str, str]:
    try:
        return dict(json.loads(_path(vault, agent).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):  # The next hook writes it anew.
        return {}


def _path(vault: Path, agent: str) -> Path:
    return vault / "local" / "activity" / f"{agent}.json"
