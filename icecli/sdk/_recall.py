"""The methods of `Vault` that find things."""

from pathlib import Path

from icecli.base.encoding import repair
from icecli.base.errors import require_choice
from icecli.context.assemble import Request, assemble
from icecli.context.item import Context
from icecli.retrieval.hit import Hit
from icecli.retrieval.scope import Scope, kinds_named, read_moment
from icecli.retrieval.search import checked_query, search
from icecli.sdk._base import AnyPath, Base, operation, positive


class Recall(Base):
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
        """Notes, turns and code, best first."""
        require_choice("depth", depth, ("fast", "auto", "deep"))
        text, limit, path = checked_query(query), positive("limit", limit), None if within is None else Path(within)
        scope = Scope(kinds_named(kind), path, depth != "fast", depth == "deep", agent=agent, as_of=read_moment(as_of))
        return self._indexed(lambda: search(self._store, text, limit, scope))[:limit]

    @operation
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
        """A complete prompt for `query` within `budget` tokens; with no query, a briefing."""
        budget = self._store.folder.config().budget if budget is None else positive("budget", budget)
        asked = checked_query(query or ""), budget, depth, format, session and repair(session)
        return assemble(self._store, Request(*asked, agent, read_moment(as_of)))

    def show(self, reference: str, *, around: int = 0, agent: str | None = None) -> Hit:
        """A memory, a conversation, a turn with `around` neighbours each side, `PATH:FIRST-LAST`, or a name."""
        from icecli.retrieval.show import show

        return self._indexed(lambda: show(self._store, checked_query(reference), around, agent))
