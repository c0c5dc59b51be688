"""Finds the histories that agents on this machine have kept for one project."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from icecli.conversations.readers import aider, claude_code, codex, gemini


def find_histories(project: Path) -> dict[str, list[Path]]:
    found = {
        claude_code.NAME: _claude_code(project),
        codex.NAME: _codex(project),
        gemini.NAME: _gemini(project),
        aider.NAME: project.glob(".aider.chat.history.md"),
    }
    return {agent: files for agent, paths in found.items() if (files := sorted(paths))}


def _claude_code(project: Path) -> Iterator[Path]:
    home = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    encoded = re.sub(r"[^A-Za-z0-9]", "-", str(project))[:200]  # Lossy, so each file's own `cwd` decides.
    return (path for path in home.glob(f"projects/{encoded}*/**/*.jsonl") if _ran_in(path, project))


def _codex(project: Path) -> Iterator[Path]:
    home = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    for folder in ("sessions", "archived_sessions"):
        yield from (path for path in home.glob(f"{folder}/**/rollout-*.jsonl") if _ran_in(path, project))


def _gemini(project: Path) -> Iterator[Path]:
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()
    for path in Path.home().glob(".gemini/tmp/*/chats/**/*.json*"):
        if digest in path.parts or any(digest.encode() in line for line in _first_lines(path, 5)):
            yield path


def _ran_in(path: Path, project: Path) -> bool:
    for line in _first_lines(path, 50):
        if found := re.search(rb'(?<!\\)"cwd"\s*:\s*("(?:[^"\\\x00-\x1f]|\\["\\/]|\\u[0-9a-fA-F]{4})*")', line):
            return Path(json.loads(found[1].decode("utf-8", "replace"))).is_relative_to(project)
    return False


def _first_lines(path: Path, count: int) -> list[bytes]:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return []
    with path.open("rb") as file:
        return list(islice(iter(lambda: file.readline(2**20), b""), count))
