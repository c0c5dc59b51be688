"""Finds the histories that agents on this machine have kept for one project."""

import os
from pathlib import Path

from icecli.agents import KNOWN_AGENTS
from icecli.base.git import common_dir, enclosing_root, main_checkout


def find_histories(project: Path) -> dict[str, list[Path]]:
    from icecli.conversations.sources import holds_only_other_projects  # It loads every reader.

    folders = checkouts(project)
    found = {}
    for agent in KNOWN_AGENTS:
        paths = {path for folder in folders for path in agent.histories(folder)}
        if files := sorted(path for path in paths if not holds_only_other_projects(path, folders)):
            found[agent.title] = files
    return found


def checkouts(project: Path) -> list[Path]:
    """The project's folder in each of its repository's worktrees."""
    root = enclosing_root(project)
    if root is None:
        return [project]
    roots = [root, main_checkout(root)]
    for pointer in sorted(common_dir(root).glob("worktrees/*/gitdir")):
        roots.append((pointer.parent / os.fsdecode(pointer.read_bytes()).strip()).parent)
    return list(dict.fromkeys((each / project.relative_to(root)).resolve() for each in roots))
