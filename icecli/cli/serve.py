"""`ice serve`."""

import socket
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from icecli import IceError
from icecli.cli import terminal
from icecli.cli.common import Model
from icecli.cli.opening import open_vault


def serve_command(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on; 0 picks a free one.")] = 8765,
    upstream: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The provider to pass requests to, by the base URL that its SDK takes."),
    ] = None,
    model: Model = None,
    max_input_tokens: Annotated[
        int | None,
        typer.Option(
            min=256,
            help="Leave out old turns above this size: by default 16,000, or more for a long system prompt.",
        ),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on; any but loopback needs --tokens.")] = "127.0.0.1",
    tokens: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Who may call: a file with `USER TOKEN` on each line.")
    ] = None,
) -> None:
    """Serve OpenAI's and Anthropic's APIs with a memory: an application changes only its base URL."""
    import uvicorn

    from icecli.apps.gateway import Gateway
    from icecli.apps.proxy import Proxy
    from icecli.apps.proxy_access import Access, is_loopback, read_tokens
    from icecli.apps.proxy_upstream import Upstream
    from icecli.models.catalog import require_chosen

    if upstream and model:
        raise typer.BadParameter("Give --upstream or --model, not both.")
    if not (tokens or is_loopback(host)):
        raise IceError(
            f"Others could reach {host}, and read every memory.", "Pass --tokens FILE, with `USER TOKEN` lines."
        )
    access = Access(read_tokens(tokens) if tokens else {})
    provider = Upstream(upstream, access) if upstream else None
    if provider is None:
        require_chosen(model, "serve")  # Before a vault is made.
    with (
        _listen(host, port) as listener,
        closing(Gateway(open_vault(create=True), max_input_tokens, "proxy")) as gateway,
    ):
        if provider is None:
            gateway.model(model)
        app = Proxy(gateway, access, provider, model, terminal.warn).app()
        terminal.note(f"Serving on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}", "")
        settings = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5, proxy_headers=False)
        uvicorn.Server(settings).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise IceError(f"Cannot listen on {host}:{port} ({error.strerror}).", "Choose another with --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
