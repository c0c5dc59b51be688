"""`ice mcp`: the vault as MCP tools and resources, over stdio. Nothing is opened or loaded until it is asked for."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import TYPE_CHECKING, Literal

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ResourceError, ToolError
from mcp.types import ToolAnnotations

from icecli import IceError, VaultNotFound
from icecli.base.encoding import decode, one_line
from icecli.base.files import template
from icecli.hooks.plain_text import describe_hit, describe_story, page

if TYPE_CHECKING:
    from icecli import Memory, Vault
    from icecli.sdk import Forgetting

_INSTRUCTIONS = "This project's memory. Call `context` with the task before you start."
_NEAREST = 3
_FILES = ("CONSTRAINTS.md", "NOTES.md", "TASKS.md", "INBOX.md", "ARCHIVE.md")
_MOST_TOKENS = 16_000  # Claude Code cuts a result at 25,000.
_MOST_CHARS = 40_000
_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)


class Tools:
    def __init__(self, agent: str | None) -> None:
        self._agent = agent

    def context(self, query: str = "", budget: int | None = None, deep: bool = False) -> str:
        """The project's rules, and the notes, earlier conversations and code that bear on a query. With none, a
        briefing.
        """
        with _opened() as (vault, _):
            depth = "deep" if deep else "auto"
            return vault.context(
                query, budget=budget and min(budget, _MOST_TOKENS), depth=depth, agent=self._agent
            ).text

    def search(self, query: str, limit: int = 8, kind: str | None = None) -> str:
        """Find notes, turns and code, best first, with ids for `show`. kind: code, doc, note, rule, task, turn,
        tool or commit.
        """
        with _opened() as (vault, _):
            hits = vault.search(query, limit=min(limit, 30), kind=kind, agent=self._agent)
        return "\n\n".join(describe_hit(hit, 1200) for hit in hits) or "No hits."

    def show(self, reference: str, lines: str | None = None, grep: str | None = None) -> str:
        """Read an id, a tool output's handle, PATH:FIRST-LAST, or all on a name. `lines` ("10-40") and `grep`
        narrow it.
        """
        with _opened() as (vault, _):
            text = page(vault.show(reference, around=2, agent=self._agent).text, lines, grep)
        return text if len(text) <= _MOST_CHARS else f"{text[:_MOST_CHARS]}\n[… cut: pass `lines` or `grep`]"

    def remember(
        self,
        text: str,
        kind: Literal["fact", "preference", "decision", "procedure", "task", "rule"] | None = None,
        rule: bool = False,
        key: str | None = None,
        replaces: str | None = None,
        ttl: str | None = None,
        paths: list[str] | None = None,
        quote: str | None = None,
        deny_command: Sequence[str] = (),
        deny_path: Sequence[str] = (),
        deny_text: Sequence[str] = (),
        require: Sequence[str] = (),
        before: Sequence[str] = (),
    ) -> str:
        """Keep one thing for later conversations, as a sentence that is clear by itself. If the user said it, start
        from their words: cut the one-off request, name what "it" stands for, keep each "not" and any reason, and pass
        their exact sentence as `quote`. A rule opens every future prompt, so it is only for how to work beyond this
        task, never for how one feature should turn out; `paths` (globs such as web/**) limits it to those files.
        Keep a dead end as a decision: what was tried, and why it was dropped. `replaces` (an id) or `key` corrects
        a memory. To propose enforcing a rule: `deny_command` ("git push -f"), `deny_path` (globs), `deny_text`
        (regexes), or `require` ("pytest") with `before` ("git commit").
        """
        with _opened(create=True) as (vault, notices):
            by = self._agent or "mcp"
            memory = vault.remember(
                text,
                rule=rule,
                kind=kind,
                key=key,
                replaces=replaces,
                ttl=ttl,
                by=by,
                paths=paths or (),
                quote=quote,
                deny_command=deny_command,
                deny_path=deny_path,
                deny_text=deny_text,
                require=require,
                before=before,
            )
            told = list(notices)
            nearest = self._nearest(vault, memory)
        waits = " It does not count until the user accepts it in `ice review`." if memory.kind == "inbox" else ""
        return "\n".join([f"Remembered {memory.id} in {memory.path}.{waits}", *told, *nearest])

    def forget(self, id: str) -> str:
        """Remove one note or task by its id. Only the user can remove a rule."""
        with _opened() as (vault, _):
            outcome = vault.forget(id, approve=_spares_rules)
        return f"Forgot {', '.join(memory.id for memory in outcome.memories) or id}."

    def why(self, id: str) -> str:
        """Where a memory came from, who wrote it, and what it replaced."""
        with _opened() as (vault, _):
            return describe_story(vault.why(id))

    def _nearest(self, vault: "Vault", memory: "Memory") -> list[str]:
        kinds = ("task",) if memory.kind == "task" else ("rule", "note")
        query = one_line(memory.text, 500)
        hits = [hit for kind in kinds for hit in vault.search(query, limit=_NEAREST + 1, kind=kind, agent=self._agent)]
        others = sorted((hit for hit in hits if hit.id != memory.id), key=lambda hit: -hit.score)[:_NEAREST]
        lines = [f"{hit.id} ({hit.kind}) {one_line(hit.text, 200)}" for hit in others]
        advice = "Nearest memories. If yours updates one, call again with its id as `replaces`:"
        return [advice, *lines] if lines else []


def build_server(agent: str | None) -> MCPServer:
    instructions = f"{_INSTRUCTIONS}\n{template('prompts/keeping.md').strip()}"
    server = MCPServer("ice", instructions=instructions, version=version("icecli"), log_level="WARNING")
    tools = Tools(agent)
    for tool in (tools.context, tools.search, tools.show, tools.why):
        server.tool(annotations=_READS, structured_output=False)(tool)
    server.tool(annotations=ToolAnnotations(destructive_hint=False), structured_output=False)(tools.remember)
    server.tool(annotations=ToolAnnotations(destructive_hint=True), structured_output=False)(tools.forget)
    for name in _FILES:
        server.resource(f"ice://vault/{name}", name=name, mime_type="text/markdown")(_reader(name))
    server.resource("ice://vault/notes/{+path}", name="page", mime_type="text/markdown")(_page)
    server.resource("ice://vault/sessions/{name}", name="digest", mime_type="text/markdown")(_digest)
    return server


def serve(agent: str | None) -> None:
    build_server(agent).run("stdio")


@contextmanager
def _opened(create: bool = False) -> Iterator[tuple["Vault", list[str]]]:
    from icecli import Vault

    notices: list[str] = []
    try:
        try:
            vault = Vault.discover(create=create, on_notice=notices.append)
        except VaultNotFound as missing:
            vault = _global_instead(missing, create)
        with vault:
            yield vault, notices
    except IceError as error:
        raise ToolError(str(error)) from error
    finally:
        sys.stderr.writelines(f"{notice}\n" for notice in notices)


def _global_instead(missing: VaultNotFound, create: bool) -> "Vault":
    """Outside any project, the global vault can be read."""
    from icecli import Vault

    try:
        if not create:
            return Vault.open_global()
    except VaultNotFound:
        raise missing from None
    raise missing


def _spares_rules(preview: "Forgetting") -> bool:
    is_users = any(memory.kind in ("rule", "instruction") for memory in preview.memories)
    if is_users or not preview.memories:
        raise IceError("An agent cannot remove a rule or a turn.", "The user can, with `ice forget`.")
    return True


def _reader(name: str) -> Callable[[], str]:
    return lambda: _read(name)


def _page(path: str) -> str:
    return _read(f"notes/{path}")


def _digest(name: str) -> str:
    return _read(f"sessions/{name}")


def _read(name: str) -> str:
    from icecli.base.secrets import redact

    try:
        with _opened() as (vault, _):
            path = vault.path / name
            if path.resolve() != path or path.suffix not in (".md", ".markdown"):
                raise ResourceError(f"{name} is no markdown file of the vault.")
            return redact(decode(path.read_bytes()) or "")
    except (ToolError, OSError) as error:
        raise ResourceError(str(error)) from error
