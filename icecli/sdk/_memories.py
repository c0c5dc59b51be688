"""The methods of `Vault` that change memories, and tell their history."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from icecli.base.encoding import decode, repair
from icecli.base.errors import require_choice
from icecli.base.files import write_atomically
from icecli.retrieval.scope import kinds_named
from icecli.sdk._base import AnyPath, Base, operation, positive
from icecli.store import agents_md
from icecli.store.vectors import embed_missing
from icecli.vault.document import Memory
from icecli.vault.layout import MEMORY_KINDS

if TYPE_CHECKING:
    from icecli.memory.dream import DreamReport
    from icecli.memory.forget import Forgetting
    from icecli.memory.provenance import Provenance
    from icecli.memory.sync import SyncReport
    from icecli.vault.history import Operation


class Memories(Base):
    def remember(
        self,
        text: str,
        *,
        rule: bool = False,
        kind: str | None = None,
        ttl: str | None = None,
        session: str | None = None,
        key: str | None = None,
        replaces: str | None = None,
        agent: str | None = None,
        by: str | None = None,
        allow_secret: bool = False,
    ) -> Memory:
        """Add a memory, and commit it. `by` names an agent that asks: its rules wait for review."""
        from icecli.memory.remember import Wish, checked_kind, checked_text, remember

        checked = checked_text(text, allow_secret), checked_kind(kind, rule, ttl is not None)
        wish = Wish(*checked, ttl, session and repair(session), key, replaces and repair(replaces), agent, by)
        return self._written(lambda: remember(self._store, wish))

    def forget(
        self,
        id: str | None = None,
        *,
        match: str | None = None,
        session: str | None = None,
        purge: bool = False,
        approve: Callable[[Forgetting], bool] | None = None,
    ) -> Forgetting:
        """Remove a memory, a phrase or a conversation, with all derived from it, once `approve` has seen what goes."""
        from icecli.memory.forget import forget
        from icecli.memory.removal import plan

        def work() -> Forgetting:
            removal = plan(self._store, *(given and repair(given) for given in (id, match, session)))
            outcome = forget(self._store, removal, purging=purge, approve=approve)
            embed_missing(self._store, 10 * bool(outcome.turns), files=False)
            return outcome

        return self._written(work)

    @operation
    def memories(self, *, kind: str | None = None) -> list[Memory]:
        """What this vault holds, in file order. The archive is listed only when asked for."""
        from icecli.store.instructions import all_instructions

        if kind == "instruction":
            return all_instructions(self._store)
        require_choice("kind", kind or "note", (*MEMORY_KINDS, "instruction"))
        return [memory for memory in self._store.folder.all_memories() if memory.kind in kinds_named(kind)]

    def why(self, id: str) -> Provenance:
        from icecli.memory.provenance import why

        return self._indexed(lambda: why(self._store, repair(id)))

    def accept(
        self, *ids: str, text: str | None = None, kind: str | None = None, keep: str | None = None
    ) -> list[Memory]:
        """Move inbox items to their places. Of a pair, the second replaces the first, unless `keep` names the first."""
        from icecli.memory.remember import KINDS, checked_text
        from icecli.memory.review import accept

        require_choice("kind", kind or "fact", KINDS)
        return self._written(lambda: accept(self._store, ids, None if text is None else checked_text(text), kind, keep))

    def drop(self, *ids: str) -> list[Memory]:
        """Take items out of the inbox for good. Of a pair, both memories stay."""
        from icecli.memory.review import drop

        return self._written(lambda: drop(self._store, ids))

    def sync(
        self,
        remote: str | None = None,
        *,
        share_conversations: bool | None = None,
        adopt_purges: Callable[[int], bool] | None = None,
    ) -> SyncReport:
        """Pull, merge and push through a git remote. If it has had purges, `adopt_purges(count)` must agree to them."""
        from icecli.memory.sync import sync

        return self._written(lambda: sync(self._store, remote, share_conversations, adopt_purges))

    def dream(self, *, dry_run: bool = False, model: str | None = None) -> DreamReport:
        """Tidy the vault. A `model` also looks for contradictions that the wording does not show."""
        from icecli.memory.dream import dream
        from icecli.models.catalog import open_model

        chosen = open_model(model, self._store.reporter) if model and model != "none" else None
        return self._indexed(lambda: dream(self._store, dry_run, chosen))

    @operation
    def announcements(self) -> list[Memory]:
        """Rules that were pinned in the background since this was last called."""
        from icecli.store.announcements import take_announcements

        self._store.refresh_agents_md()
        return take_announcements(self._store)

    def offer_rules(self, project: AnyPath) -> list[Memory]:
        """Put the rules of a project's CLAUDE.md, AGENTS.md and the like in the inbox."""
        from icecli.memory.offer import offer_rules

        return self._written(lambda: offer_rules(self._store, Path(project).resolve()))

    @operation
    def keep_agents_md(self, path: AnyPath, *, remove: bool = False, dry_run: bool = False) -> tuple[str, str]:
        """Keep a marked block of the rules in this file from now on. Returns its old and new text."""
        file = Path(path).absolute()
        old = file.read_bytes() if file.exists() else b""
        new = agents_md.with_block(self._store.folder, old, remove)
        if not dry_run:
            agents_md.keep_current(self._store.folder, None if remove else file)
            write_atomically(file.resolve(), new) if new else file.unlink(missing_ok=True)
        return decode(old) or "", decode(new) or ""

    @operation
    def commit_edits(self) -> bool:
        """Commit hand edits now, as an operation that `undo` takes back. False if there were none."""
        from icecli.vault.change import commit_hand_edits

        with self._store.folder.lock():
            return commit_hand_edits(self._store.folder, self._store.reporter, "edit")

    @operation
    def log(self, *, limit: int = 20) -> list[Operation]:
        """The latest operations, newest first."""
        from icecli.vault.history import operations

        return operations(self._store.folder, positive("limit", limit))

    def undo(self, operation: str | None = None) -> Operation:
        """Take back an operation, by default the user's last, and return it."""
        from icecli.vault.history import undo

        def work() -> Operation:
            with self._store.changing("undo") as change:
                return undo(change, operation)

        return self._written(work)
