"""Labels what was said on a git branch whose work the caller's checkout does not have."""

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cache, lru_cache
from pathlib import Path

from icecli.base.clock import from_iso, now
from icecli.base.git import GitFailed, checked_out_branch, read_git
from icecli.conversations.branch import current_checkout
from icecli.index.store import Store
from icecli.retrieval.hit import Hit

_SHARED = ("", "HEAD", "main", "master")  # What is said on these holds for every branch.
_DELETED_LABEL_LASTS = timedelta(days=14)  # Git cannot tell whether a deleted branch was merged.
_DIFF = ("--no-color", "--no-ext-diff", "--no-textconv", "--no-renames", "--unified=0")
_LATEST_COMMITS = "--max-count=100"
_MOST_PATHS = 200


def label_branches(store: Store, hits: Sequence[Hit]) -> list[Hit]:
    """Flag each turn or digest line from a branch that is not merged here. Git runs only if one is from another."""

    @cache
    def branch_of(conversation: str) -> str:
        header = store.ledger.header(conversation) if conversation else None
        return header.branch if header and header.branch not in _SHARED else ""

    branches = [branch_of(Path(hit.path).stem if hit.kind == "digest" else hit.session or "") for hit in hits]
    root = current_checkout(store.folder, store.workplace) if any(branches) else None
    if root is None or not (others := set(branches) - {"", checked_out_branch(root)}):
        return list(hits)
    try:
        tips = _tips(root)
        merged = {name: _is_merged(root, tips["HEAD"], tips[name]) for name in others if name in tips}
    except GitFailed:
        return list(hits)  # A repository with no commits has nothing to merge.

    def label(hit: Hit, branch: str) -> str:
        if branch in merged:
            return "" if merged[branch] else f"said on branch {branch}, which is not merged here"
        said = from_iso(hit.time or "")
        is_recent = branch in others and said and now() - said < _DELETED_LABEL_LASTS
        return f"said on branch {branch}, since merged or deleted" if is_recent else ""

    return [replace(hit, flag=hit.flag or label(hit, branch)) for hit, branch in zip(hits, branches, strict=True)]


def _tips(root: Path) -> dict[str, str]:
    """Return the commit of HEAD, and of each local branch by its name."""
    lines = os.fsdecode(read_git(["show-ref", "--head", "--heads"], root)).splitlines()
    return {"HEAD": ""} | {name.removeprefix("refs/heads/"): commit for commit, name in (n.split(" ") for n in lines)}


@lru_cache(maxsize=256)
def _is_merged(root: Path, head: str, tip: str) -> bool:
    """Return whether `head` has the work of `tip`: as its own commits, rebased, or squashed into one."""
    span = f"{head}...{tip}"
    if not read_git(["rev-list", "--cherry-pick", "--right-only", "--no-merges", "--max-count=1", span], root):
        return True
    if not read_git(["rev-list", "--max-count=1", f"{tip}..{head}"], root):
        return False
    try:
        changed = os.fsdecode(read_git(["diff", "--name-only", "--no-renames", "-z", span], root)).split("\0")[:-1]
    except GitFailed:
        return False  # The two have no commit in common.
    paths = ["--", *(f":(literal){path}" for path in changed[:_MOST_PATHS])]
    whole = read_git(["diff", *_DIFF, span, *paths], root)
    since = read_git(["log", "--patch", "--format=commit %H", _LATEST_COMMITS, *_DIFF, f"{tip}..{head}", *paths], root)
    wanted, present = (set(read_git(["patch-id"], root, stdin=patch).split()[::2]) for patch in (whole, since))
    return wanted <= present
