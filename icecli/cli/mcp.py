"""`ice mcp`. Agents wait for it at each start, so a well-formed call skips typer."""

import signal

from icecli.cli.warm.keeper import Keeper
from icecli.hooks.mcp_server import serve

_LISTING_SECONDS = 0.5  # The client asks for the tools first, and the worker's loading must not slow that.


def serve_mcp(agent: str | None) -> None:
    with Keeper(after_seconds=_LISTING_SECONDS) as keeper:

        def end(number: int, _: object) -> None:
            keeper.close()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

        signal.signal(signal.SIGTERM, end)
        serve(agent)
