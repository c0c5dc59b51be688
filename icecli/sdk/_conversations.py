"""The methods of `Vault` for conversations and tool calls."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icecli.base.encoding import repair
from icecli.base.errors import NotFound, require_choice
from icecli.sdk._base import AnyPath, Base, operation, resolved
from icecli.store.turns import find_session, session_header
from icecli.store.vectors import EMBED_MODES, embed_missing, fetch_models, seconds_for
from icecli.vault.layout import VAULT_NAME

if TYPE_CHECKING:
    from icecli.chat.history import History
    from icecli.memory.compact import CompactReport
    from icecli.models.language import LanguageModel
    from icecli.sdk._chat import Chat
    from icecli.store.importing import ImportReport
    from icecli.store.sessions import Session
    from icecli.store.tool_calls import ToolCall


class Conversations(Base):
    @operation
    def find_transcripts(self, project: AnyPath | None = None) -> dict[str, list[Path]]:
        """The history files that agents on this machine keep for a project, by default the vault's own."""
        from icecli.transcripts.histories import find_histories

        own = self.path.parent if self.path.name == VAULT_NAME else Path.cwd()
        return find_histories(Path(project or own).resolve())

    def import_transcripts(self, *paths: AnyPath, session: str | None = None, embed: str = "auto") -> ImportReport:
        """Add the conversations in files, folders and export ZIPs. Only what is new is added."""
        from icecli.store.importing import import_transcripts

        def work() -> ImportReport:
            report = import_transcripts(self._store, resolved(paths), session and repair(session))
            fetch_models(self._store, encoder=embed != "none")
            embed_missing(self._store, seconds_for(self._store, embed), files=False)
            return report

        require_choice("embed mode", embed, EMBED_MODES)
        return self._indexed(work)

    def sessions(self) -> list[Session]:
        """The conversations, latest first."""
        from icecli.store.sessions import list_sessions

        return self._indexed(lambda: list_sessions(self._store))

    def add_messages(self, session: str, messages: Sequence[dict[str, Any]]) -> None:
        """Append messages, in OpenAI's or Anthropic's shape, to a conversation."""
        from icecli.chat.messages import checked

        _, said = checked([*messages, {"role": "user", "content": ""}])
        self._indexed(lambda: self._history(session).add(*said))

    def messages(self, session: str) -> list[dict[str, Any]]:
        """A conversation in OpenAI's shape; nothing if it has not begun."""
        return self._indexed(lambda: self._history(session).whole())

    def compact(self, session: str | None = None, *, model: str | None = None) -> CompactReport:
        """Digest what is new in one conversation, or in all, and keep what should last."""
        from icecli.memory.compact import compact

        ids = [self._session_id(session)] if session else [each.id for each in reversed(self.sessions())]
        chosen = self._model_for_compaction(model) if ids else None
        return self._written(lambda: compact(self._store, ids, chosen))

    def chat(self, session: str | None = None, *, model: str | None = None, window: int | None = None) -> Chat:
        """Begin a conversation, or go on with one."""
        from icecli.sdk._chat import Chat

        return Chat(self, session, model, window)

    def copy_ledger(self, direction: str) -> int:
        """Copy the conversations `in` to the shared database, or `out` to the vault's files. Returns the new turns."""
        from icecli.store.moving import copy_ledger

        require_choice("direction", direction, ("in", "out"))
        return self._indexed(lambda: copy_ledger(self._store, direction == "in"))

    def start_call(self, tool: str, arguments: str = "", *, session: str | None = None) -> ToolCall:
        """Note that a tool is running."""
        from icecli.store.tool_calls import start_call

        fetch_models(self._store, insist=False)
        return self._indexed(lambda: start_call(self._store, repair(session or "terminal"), tool, arguments))

    def finish_call(self, handle: str, output: str | bytes, *, exit_code: int | None = None) -> ToolCall:
        """Keep its whole output, and get the digest."""
        from icecli.store.tool_calls import finish_call

        data = repair(output).encode() if isinstance(output, str) else output
        return self._indexed(lambda: finish_call(self._store, handle, data, exit_code))

    def tool_call(self, handle: str) -> ToolCall:
        from icecli.store.tool_calls import look_up

        return self._indexed(lambda: look_up(self._store, repair(handle)))

    def tool_output(self, handle: str) -> bytes:
        from icecli.store.tool_calls import whole_output

        return self._indexed(lambda: whole_output(self._store, repair(handle)))

    def _history(self, session: str) -> History:
        from icecli.chat.history import History

        return History(self._store, session_header(self._store, repair(session), "python"))

    def _session_id(self, name: str) -> str:
        if id_ := self._indexed(lambda: find_session(self._store, repair(name))):
            return id_
        raise NotFound(f"There is no conversation {name!r}.", "`ice sessions` lists them.")

    def _model_for_compaction(self, name: str | None) -> LanguageModel | None:
        """A model that was asked for by name must work. The one in use is passed over if it is not there."""
        from icecli.models import catalog

        if catalog.resolve(name) == "none" or not (name or catalog.is_ready(None)):
            return None
        return catalog.open_model(name, self._store.reporter)
