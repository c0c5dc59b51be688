"""Which git branch the work is on."""

from dataclasses import replace
from pathlib import Path

from icecli.base.encoding import repair
from icecli.base.git import checked_out_branch, checkouts, enclosing_root
from icecli.conversations.hook_state import hook_state
from icecli.index.ledger import Header
from icecli.index.refresh import sync_conversation
from icecli.index.store import Store
from icecli.vault.blocklist import Blocklist
from icecli.vault.folder import Folder


def project_checkouts(folder: Folder) -> list[Path]:
    return checkouts(folder.project or Path.cwd())


def current_checkout(folder: Folder, workplace: Path | None = None) -> Path | None:
    """Return the project's worktree that holds `workplace` or the current folder, or else its first."""
    here = enclosing_root(workplace or Path.cwd())
    roots = [enclosing_root(each) for each in project_checkouts(folder)]
    return here if here in roots else roots[0]


def current_branch(folder: Folder, workplace: Path | None = None) -> str:
    root = current_checkout(folder, workplace)
    return repair(checked_out_branch(root)) if root else ""


def branch_to_record(store: Store, conversation: str) -> str:
    """Return the branch of the folder that the agent works in, which a hook noted for the background job."""
    workplace = hook_state(store.ledger, conversation).workplace
    branch = current_branch(store.folder, Path(workplace) if workplace else None)
    return "" if Blocklist(store.folder).blocks(branch) else branch


def record_branch(store: Store, conversation: str, branch: str | None = None) -> None:
    """Update the branch of a conversation that has gained turns.

    Work often begins on one branch and moves to its own.
    """
    branch = branch_to_record(store, conversation) if branch is None else branch
    if not branch or (store.ledger.header(conversation) or Header(conversation)).branch == branch:
        return
    with store.folder.lock():
        if header := store.ledger.header(conversation):
            with store.index.writing():
                store.ledger.rewrite(replace(header, branch=branch), store.ledger.turns(conversation))
                sync_conversation(store.index.turns, store.ledger, conversation)
