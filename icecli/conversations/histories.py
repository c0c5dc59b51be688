"""Finds the histories that agents on this machine have kept for one project."""

from pathlib import Path

from icecli.agents import KNOWN_AGENTS


def find_histories(project: Path) -> dict[str, list[Path]]:
    return {agent.title: files for agent in KNOWN_AGENTS if (files := sorted(agent.histories(project)))}
