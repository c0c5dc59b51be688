"""`ice mcp`: serves the vault's tools and files over stdio.

The worker runs the tools if it can, so that the servers of several agents share one copy of the models.
"""

import json
from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ResourceError, ToolError
from mcp.types import ToolAnnotations

from icecli import IceError
from icecli.base.encoding import one_line
from icecli.base.files import template
from icecli.hooks.mcp_tools import Tools, read_file, run_tool
from icecli.hooks.worker_client import WorkerCall

_INSTRUCTIONS = "This project's memory. Call `context` with the task before you start."
_FILES = ("CONSTRAINTS.md", "NOTES.md", "TASKS.md", "INBOX.md", "ARCHIVE.md")
_TOOLS = {
    **dict.fromkeys(("context", "search", "show", "why"), ToolAnnotations(read_only_hint=True, open_world_hint=False)),
    **dict.fromkeys(("remember", "review"), ToolAnnotations(destructive_hint=False)),
    "forget": ToolAnnotations(destructive_hint=True),
}
_PATIENCE_SECONDS = 3.0  # A tool waits longer than a hook for a busy worker: a server never unloads the models.


def build_server(agent: str | None) -> MCPServer:
    instructions = f"{_INSTRUCTIONS}\n{template('prompts/keeping.md').strip()}"
    server = MCPServer("ice", instructions=instructions, version=version("icecli"), log_level="WARNING")
    for name, annotations in _TOOLS.items():
        tool = _tool(agent, name)
        description = one_line(tool.__doc__ or "")  # OpenCode 2 shows its model only the first line.
        server.tool(description=description, annotations=annotations, structured_output=False)(tool)
    for name in _FILES:
        server.resource(f"ice://vault/{name}", name=name, mime_type="text/markdown")(_reader(name))
    server.resource("ice://vault/notes/{+path}", name="page", mime_type="text/markdown")(_page)
    server.resource("ice://vault/sessions/{name}", name="digest", mime_type="text/markdown")(_digest)
    return server


def serve(agent: str | None) -> None:
    build_server(agent).run("stdio")


def _tool(agent: str | None, name: str) -> Callable[..., str]:
    @wraps(getattr(Tools(agent), name))
    def call(**arguments: Any) -> str:
        answer: list[bytes] = []
        worker = WorkerCall(write=answer.append, patience=_PATIENCE_SECONDS)
        is_answered = worker.ask("tool", [json.dumps([agent, name, arguments])]) is not None
        succeeded, text = json.loads(b"".join(answer)) if is_answered else run_tool(agent, name, arguments)
        if not succeeded:
            raise ToolError(text)
        return str(text)

    return call


def _reader(name: str) -> Callable[[], str]:
    return lambda: _read(name)


def _page(path: str) -> str:
    return _read(f"notes/{path}")


def _digest(name: str) -> str:
    return _read(f"sessions/{name}")


def _read(name: str) -> str:
    try:
        return read_file(name)
    except (IceError, OSError) as error:
        raise ResourceError(str(error)) from error
