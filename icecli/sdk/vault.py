"""`Vault`, which every front end calls.

Each method checks its arguments and hands over to the package that does the work. That package is imported on use:
agents run `ice` before every prompt, and imports are most of a call.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from icecli.base.encoding import decode
from icecli.base.errors import IceError, NotFound, VaultNotFound, require_choice
from icecli.base.files import write_atomically
from icecli.base.report import OnNotice, OnProgress, Reporter
from icecli.context.build import COMMAND, build_context
from icecli.context.conversation import just_said
from icecli.context.item import Context
from icecli.context.request import Request
from icecli.conversations.requests import asks_where_we_left_off
from icecli.conversations.sessions import Session, conversation_id, find_session, list_sessions, session_header
from icecli.index.embedding import EMBED_MODES, embed_missing, fetch_models, seconds_for
from icecli.index.store import Store
from icecli.retrieval.filters import SearchFilter, kinds_named, read_moment
from icecli.retrieval.hit import Hit
from icecli.retrieval.search import search, validated_query
from icecli.sdk.operations import (
    AnyPath,
    changes_memories,
    exclusive,
    os_errors_explained,
    positive,
    reads_files,
    resolved,
    uses_index,
)
from icecli.vault import agents_md, discovery, opening
from icecli.vault.accidents import uncommitted_rules
from icecli.vault.document import Memory
from icecli.vault.layout import MEMORY_KINDS, USERS_FOLDER
from icecli.vault.scrub import shown_document
from icecli.workspace.files import old_scans

if TYPE_CHECKING:
    from icecli.apps.chat import Chat
    from icecli.conversations.importing import ImportReport
    from icecli.conversations.tool_output import ToolCall
    from icecli.learning.compact import CompactReport
    from icecli.learning.dream import Dream
    from icecli.memory.forget import Forgetting
    from icecli.memory.lookup import Provenance
    from icecli.memory.remember import Remembered, RememberRequest
    from icecli.memory.sync import SyncReport
    from icecli.sdk.status import Status
    from icecli.vault.history import Operation
    from icecli.workspace.ingest import IngestReport

_EMBED_AFTER_FORGETTING_SECONDS = 10  # A conversation that is rewritten loses its vectors.


class Vault:
    """An open vault. Get one from `open`, `discover`, `open_global` or `init`."""

    def __init__(self, _root: Path, _reporter: Reporter, _parent: Path | None = None) -> None:
        self._store = Store(_root, _reporter, parent=_parent)

    # Opening and closing

    @classmethod
    def open(
        cls,
        path: AnyPath,
        *,
        create: bool = False,
        on_notice: OnNotice | None = None,
        on_progress: OnProgress | None = None,
    ) -> Self:
        """Open the vault at `path`. Notices go to the `icecli` logger unless `on_notice` takes them."""
        reporter = Reporter(on_notice, on_progress)
        with os_errors_explained():
            return cls(opening.open_root(Path(path), create, reporter), reporter)

    @classmethod
    def discover(
        cls,
        start: AnyPath = ".",
        *,
        create: bool = False,
        on_notice: OnNotice | None = None,
        on_progress: OnProgress | None = None,
    ) -> Self:
        """Open the vault that `ICE_VAULT` names, or else that of the project that `start` is in."""
        reporter = Reporter(on_notice, on_progress)
        with os_errors_explained():
            return cls(opening.discover_root(Path(start).resolve(), create, reporter), reporter)

    @classmethod
    def open_global(
        cls, *, create: bool = False, on_notice: OnNotice | None = None, on_progress: OnProgress | None = None
    ) -> Self:
        """Open the vault whose rules and notes join every project's context."""
        if not create and not discovery.global_vault().exists():
            raise VaultNotFound(
                "There is no global vault yet.",
                "`ice remember --global TEXT` creates it.",
            )
        return cls.open(discovery.global_vault(), create=create, on_notice=on_notice, on_progress=on_progress)

    @classmethod
    def init(
        cls,
        path: AnyPath | None = None,
        *,
        approve: Callable[[Sequence[Memory]], bool] | None = None,
        on_notice: OnNotice | None = None,
        on_progress: OnProgress | None = None,
    ) -> Self:
        """Create a vault, or adopt one that came with a project once `approve` has seen its rules."""
        reporter = Reporter(on_notice, on_progress)
        with os_errors_explained():
            vault = cls(opening.init_root(Path(path) if path else None, approve, reporter), reporter)
            fetch_models(reporter)
        return vault

    def for_user(self, user: str) -> Self:
        """Open an end user's own vault. It also sees this vault's rules, notes and files, but no other user's."""
        import hashlib

        if not user.strip():
            raise IceError("The user's name is empty.", "Give a name.")
        name = hashlib.sha256(user.encode("utf-8", "surrogatepass")).hexdigest()[:32]
        with os_errors_explained():
            place = self._store.folder.inside(f"{USERS_FOLDER}/{name}")
            root = opening.open_root(place, create=True, reporter=Reporter(lambda _: None))
        return type(self)(root, Reporter(self._store.reporter.notice), self.path)

    @property
    def path(self) -> Path:
        return self._store.folder.root

    @property
    def project(self) -> Path | None:
        """Return the project's folder, or None for the global vault and for a vault opened outside any project."""
        return self._store.folder.project

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with exclusive(self._store):
            self._store.close()

    # The workspace

    @uses_index
    def ingest(self, *paths: AnyPath, embed: str = "auto", ignore: bool | None = None) -> IngestReport:
        """Index folders and files, by default all those ingested before. The `ignore` setting is saved."""
        from icecli.workspace.ingest import ingest

        return ingest(self._store, resolved(paths), embed, ignore)

    @uses_index
    def remove_source(self, *paths: AnyPath) -> IngestReport:
        """Drop ingested folders and files from the index. The files themselves are not touched."""
        from icecli.workspace.ingest import remove

        return remove(self._store, resolved(paths))

    def watch(self, stop: threading.Event | None = None, *, poll: bool = False) -> None:
        """Keep the index current until `stop` is set. It has connections of its own, so the vault stays usable."""
        from icecli.workspace.watch import watch

        watch(self.path, self._store.reporter, stop or threading.Event(), poll)

    @uses_index
    def check(self) -> list[str]:
        """Compare the index with the files, repair it, and return what was wrong."""
        from icecli.sdk.status import verify

        return verify(self._store)

    @uses_index
    def find_secrets(self) -> list[list[str]]:
        """Return the places that hold each secret found in the vault's files, history or conversations."""
        from icecli.memory.leaks import find_leaks

        return [leak.places for leak in find_leaks(self._store.folder, self._store.ledger)]

    @uses_index
    def purge_secrets(self) -> Forgetting:
        """Forget and purge what `find_secrets` finds. `purged` is true only if the vault holds none of it now."""
        from icecli.memory.leaks import combined, find_leaks

        leaks = find_leaks(self._store.folder, self._store.ledger)
        return combined([self.forget(match=leak.phrase, purge=True) for leak in leaks])

    @uses_index
    def status(self) -> Status:
        from icecli.sdk.status import status

        return status(self._store)

    # Recall

    @uses_index
    def search(
        self,
        query: str,
        *,
        limit: int = 10,
        kind: str | None = None,
        within: AnyPath | None = None,
        depth: str = "auto",
        agent: str | None = None,
        as_of: str | None = None,
    ) -> list[Hit]:
        """Search notes, turns and code, and return the best hits first."""
        require_choice("depth", depth, ("fast", "auto", "deep"))
        text, limit = validated_query(query), positive("limit", limit)
        filters = SearchFilter(
            kinds_named(kind),
            path=None if within is None else Path(within),
            vectors=depth != "fast",
            deep=depth == "deep",
            agent=agent,
            as_of=read_moment(as_of),
        )
        return search(self._store, text, limit, filters)[:limit]

    @reads_files
    def context(
        self,
        query: str | None = None,
        *,
        budget: int | None = None,
        depth: str = "auto",
        format: str = "markdown",
        session: str | None = None,
        agent: str | None = None,
        as_of: str | None = None,
    ) -> Context:
        """Build a prompt for `query` within `budget` tokens. With no query, build a briefing."""
        request = Request(
            query=validated_query(query or ""),
            budget=self._store.folder.config().budget if budget is None else positive("budget", budget),
            policy=COMMAND,
            depth=depth,
            format=format,
            agent=agent,
            as_of=read_moment(as_of),
            wants_briefing=not (query or "").strip() and depth != "pinned",
        )
        asks_for_handoff = depth != "pinned" and asks_where_we_left_off(request.query)
        if session or request.searches or request.wants_briefing or asks_for_handoff:
            return self._indexed_context(request, session)
        return build_context(self._store, request)  # Rules and tasks are read straight from the files.

    @uses_index
    def _indexed_context(self, request: Request, session: str | None) -> Context:
        store = self._store
        if session:
            id_ = conversation_id(store, session)
            request = replace(request, conversation=id_, recent=just_said(store, id_, request.query))
        context = build_context(store, request)
        for advice in old_scans(store.folder, store.index):
            store.reporter.notice_once(advice)
        return context

    @uses_index
    def show(self, reference: str, *, around: int = 0, agent: str | None = None) -> Hit:
        """Fetch a memory, a conversation, a turn with `around` neighbours each side, `PATH:FIRST-LAST`, or a name."""
        from icecli.retrieval.show import show

        return show(self._store, validated_query(reference), around, agent)

    # Memories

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
        paths: str | Sequence[str] = (),
        quote: str | None = None,
        private: bool = False,
        deny_command: str | Sequence[str] = (),
        deny_path: str | Sequence[str] = (),
        deny_text: str | Sequence[str] = (),
        require: str | Sequence[str] = (),
        before: str | Sequence[str] = (),
    ) -> Memory:
        """Add a memory, and commit it.

        `by` names an agent that asks: its rules wait for review, unless `quote` shows that the user stated them.
        `paths` are globs, relative to the project, that limit where a rule applies. A `private` memory reaches no
        teammate and no served user until it is shared. The arguments after it give a rule its checks.
        """
        from icecli.memory.remember import RememberRequest
        from icecli.vault.checks import checks_from

        request = RememberRequest(
            text,
            rule=rule,
            kind=kind,
            ttl=ttl,
            session=session,
            key=key,
            replaces=replaces,
            agent=agent,
            by=by,
            allow_secret=allow_secret,
            paths=[paths] if isinstance(paths, str) else list(paths),
            quote=quote,
            private=private,
            checks=checks_from(deny_command, deny_path, deny_text, require, before),
        )
        result = self._save(request)
        if result.is_duplicate:
            self._store.reporter.notice("That is in the vault already.")
        return result.memory

    @changes_memories
    def _save(self, request: RememberRequest) -> Remembered:
        """Do what `remember` does, for a front end that needs to know what happened."""
        from icecli.memory.remember import remember, validated

        request = validated(request, self.project)
        if request.checks:
            from icecli.checks.replay import preview

            for line in preview(self._store, request.checks, request.scope):
                self._store.reporter.notice(line)
        if request.by and request.quote and not request.session:
            from icecli.learning.quoted import remember_quoted

            return remember_quoted(self._store, request, request.quote)
        return remember(self._store, request)

    @changes_memories
    def forget(
        self,
        id: str | Sequence[str] | None = None,
        *,
        match: str | None = None,
        session: str | None = None,
        purge: bool = False,
        approve: Callable[[Forgetting], bool] | None = None,
    ) -> Forgetting:
        """Remove memories, a phrase or a conversation, and all that was derived from it. `approve` can veto that."""
        from icecli.memory.forget import forget
        from icecli.memory.removal import plan

        ids = [id] if isinstance(id, str) else list(id or ())
        removals = plan(self._store, ids, match, session)
        outcome = forget(self._store, removals, purging=purge, approve=approve)
        if outcome.turns:
            embed_missing(self._store, _EMBED_AFTER_FORGETTING_SECONDS, files=False)
        return outcome

    @reads_files
    def memories(self, *, kind: str | None = None) -> list[Memory]:
        """List the memories in file order. Archived ones are listed only for the kind `archive`."""
        from icecli.conversations.sessions import all_instructions

        if kind == "instruction":
            return all_instructions(self._store.ledger)
        require_choice("kind", kind or "note", (*MEMORY_KINDS, "instruction"))
        folder, reporter = self._store.folder, self._store.reporter
        documents = (shown_document(folder, reporter, name) for name in folder.stamps(digests=kind in (None, "digest")))
        found = [*(memory for each in documents for memory in each.memories()), *uncommitted_rules(folder)]
        return [memory for memory in found if memory.kind in kinds_named(kind)]

    @uses_index
    def why(self, id: str) -> Provenance:
        from icecli.memory.lookup import why

        return why(self._store, id)

    @changes_memories
    def accept(
        self, *ids: str, text: str | None = None, kind: str | None = None, keep: str | None = None
    ) -> list[Memory]:
        """Accept inbox items. Of two conflicting memories the newer wins, unless `keep` names the older."""
        from icecli.memory.remember import KINDS, validated_text
        from icecli.memory.review import accept

        require_choice("kind", kind or "fact", KINDS)
        return accept(self._store, ids, None if text is None else validated_text(text), kind, keep)

    @changes_memories
    def drop(self, *ids: str) -> list[Memory]:
        """Dismiss inbox items for good. Two conflicting memories both stay."""
        from icecli.memory.review import drop

        return drop(self._store, ids)

    @uses_index
    def dream(self, *, dry_run: bool = False, model: str | None = None) -> Dream:
        """Merge duplicates, archive what has expired and raise contradictions. A `model` also finds outdated notes."""
        from icecli.learning.dream import dream
        from icecli.models.catalog import open_curator

        chosen = open_curator(self.path, model, self._store.reporter) if model else None
        return dream(self._store, dry_run, chosen)

    @changes_memories
    def propose_checks(self, *, model: str | None = None) -> list[Memory]:
        """Have a model propose checks for the rules that have none. Return the proposals, which wait in the inbox."""
        from icecli.learning.proposed_checks import propose_checks
        from icecli.models.catalog import open_curator, open_model, require_chosen

        if not (chosen := open_curator(self.path, model, self._store.reporter)):
            require_chosen(model)
        return propose_checks(self._store, chosen or open_model(model, self._store.reporter))

    def announcements(self) -> list[Memory]:
        """Return the rules that were pinned in the background since the last call."""
        from icecli.learning.announcements import take_announcements

        with exclusive(self._store):  # Settings are not validated, so that `ice edit config` can fix them.
            self._store.refresh_agents_md()
            return take_announcements(self._store.folder)

    @changes_memories
    def import_agent_memories(self) -> list[Memory]:
        """Copy what coding agents have noted about this project, and return the notes that are new or changed."""
        from icecli.learning.agent_memory import import_memories

        return import_memories(self._store)

    @changes_memories
    def offer_rules(self, project: AnyPath) -> list[Memory]:
        """Put the rules of a project's CLAUDE.md, AGENTS.md and the like in the inbox."""
        from icecli.learning.offer import offer_rules

        return offer_rules(self._store, Path(project).resolve())

    @reads_files
    def keep_agents_md(self, path: AnyPath, *, remove: bool = False, dry_run: bool = False) -> tuple[str, str]:
        """Keep a marked block of the rules in this file from now on. Returns its old and new text."""
        file = Path(path).absolute()
        old = file.read_bytes() if file.exists() else b""
        new = agents_md.with_block(self._store.folder, old, remove)
        if not dry_run:
            agents_md.keep_current(self._store.folder, None if remove else file)
            if new:
                write_atomically(file.resolve(), new)
            else:
                file.unlink(missing_ok=True)
        return decode(old) or "", decode(new) or ""

    # History and sharing

    def commit_edits(self) -> bool:
        """Commit hand edits now, as an operation that `undo` takes back. False if there were none."""
        from icecli.vault.change import commit_hand_edits

        with exclusive(self._store), self._store.folder.lock():  # Even bad settings, so undo works.
            return commit_hand_edits(self._store.folder, self._store.reporter, "edit")

    @reads_files
    def log(self, *, limit: int = 20, id: str | None = None) -> list[Operation]:
        """List the latest operations, newest first, or only the one with this `id`."""
        from icecli.vault.history import find_operation, operations

        if id is not None:
            return [found] if (found := find_operation(self._store.folder, id)) else []
        return operations(self._store.folder, positive("limit", limit))

    @changes_memories
    def undo(self, operation: str | None = None) -> Operation:
        """Take back an operation, by default the user's last, and return it."""
        from icecli.vault.history import undo

        with self._store.changing("undo") as change:
            return undo(change, operation)

    @changes_memories
    def sync(
        self,
        remote: AnyPath | None = None,
        *,
        share_conversations: bool | None = None,
        adopt_purges: Callable[[int], bool] | None = None,
    ) -> SyncReport:
        """Pull, merge and push through a git remote. `adopt_purges(count)` must approve any purges made there."""
        from icecli.memory.sync import sync

        return sync(self._store, str(remote) if remote else None, share_conversations, adopt_purges)

    @reads_files
    def private_memories(self) -> list[Memory]:
        """Return the rules, notes and tasks that `sync` does not push: those extracted, or saved by an agent."""
        from icecli.memory.remote import private_memories

        return private_memories(self._store)

    @changes_memories
    def share(self, *ids: str) -> list[Memory]:
        """Let the next `sync` push these private memories, and return them."""
        from icecli.memory.remote import share

        return share(self._store, list(ids))

    @uses_index
    def copy_ledger(self, direction: str) -> int:
        """Copy the conversations `in` to the shared database, or `out` to the vault's files. Returns the new turns."""
        from icecli.conversations.recording import copy_ledger

        require_choice("direction", direction, ("in", "out"))
        return copy_ledger(self._store, inward=direction == "in")

    # Conversations

    @reads_files
    def find_transcripts(self, project: AnyPath | None = None) -> dict[str, list[Path]]:
        """Find the history files that agents on this machine keep for a project, by default the vault's own."""
        from icecli.conversations.sources import find_histories

        own = self.project or Path.cwd()
        return find_histories(Path(project or own).resolve())

    @uses_index
    def import_transcripts(self, *paths: AnyPath, session: str | None = None, embed: str = "auto") -> ImportReport:
        """Add the conversations in files, folders and export ZIPs. Only what is new is added."""
        from icecli.conversations.importing import import_transcripts

        require_choice("embed mode", embed, EMBED_MODES)
        report = import_transcripts(self._store, resolved(paths), session)
        fetch_models(self._store.reporter, encoder=embed != "none")
        embed_missing(self._store, seconds_for(self._store.folder, embed), files=False)
        return report

    @uses_index
    def sessions(self) -> list[Session]:
        """List the conversations, latest first."""
        return list_sessions(self._store)

    @uses_index
    def add_messages(self, session: str, messages: Sequence[dict[str, Any]]) -> None:
        """Append messages, in OpenAI's or Anthropic's shape, to a conversation."""
        from icecli.conversations.live import History
        from icecli.conversations.messages import checked

        _, said = checked([*messages, {"role": "user", "content": ""}])
        History(self._store, session_header(self._store.ledger, session, "python")).add(*said)

    @uses_index
    def messages(self, session: str) -> list[dict[str, Any]]:
        """Return a conversation in OpenAI's shape, or an empty list if it has not begun."""
        from icecli.conversations.live import History

        return History(self._store, session_header(self._store.ledger, session, "python")).whole()

    @changes_memories
    def compact(self, session: str | None = None, *, model: str | None = None, dry_run: bool = False) -> CompactReport:
        """Digest what is new in one conversation, or in all, and keep what should last. A dry run only counts."""
        from icecli.learning.compact import compact
        from icecli.models.catalog import open_curator

        if not session:
            ids = [each.id for each in reversed(list_sessions(self._store))]
        elif found := find_session(self._store, session):
            ids = [found]
        else:
            raise NotFound(f"There is no conversation {session!r}.", "`ice sessions` lists them.")
        return compact(
            self._store, ids, open_curator(self.path, model, self._store.reporter) if ids else None, dry_run=dry_run
        )

    def chat(self, session: str | None = None, *, model: str | None = None, window: int | None = None) -> Chat:
        """Begin a conversation, or go on with one."""
        from icecli.apps.chat import Chat

        return Chat(self._store, session, model, window)

    # Tool calls

    @uses_index
    def start_call(self, tool: str, arguments: str = "", *, session: str | None = None) -> ToolCall:
        """Record that a tool has started."""
        from icecli.conversations.tool_output import start_call

        fetch_models(self._store.reporter, insist=False)
        return start_call(self._store, session or "terminal", tool, arguments)

    @uses_index
    def finish_call(self, handle: str, output: str | bytes, *, exit_code: int | None = None) -> ToolCall:
        """Store a tool's whole output, and return the call with a digest of it."""
        from icecli.conversations.tool_output import finish_call

        data = output.encode() if isinstance(output, str) else output
        return finish_call(self._store, handle, data, exit_code)

    @uses_index
    def tool_call(self, handle: str) -> ToolCall:
        from icecli.conversations.tool_output import look_up

        return look_up(self._store, handle)

    @uses_index
    def tool_output(self, handle: str) -> bytes:
        from icecli.conversations.tool_output import whole_output

        return whole_output(self._store, handle)
