"""`ice model` and `ice serve`, which choose language models and serve them."""

import socket
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from icecli import IceError, Vault
from icecli.base.report import Reporter
from icecli.base.secrets import redact
from icecli.cli import completion, terminal
from icecli.cli.common import MODEL_NAMES, Json, Model, open_vault

model_command = typer.Typer(help="Get and choose language models.")


@model_command.command()
def pull(
    name: Annotated[
        str | None,
        typer.Argument(
            help="hf:OWNER/REPO[/FILE.gguf]; by default, the local model, which at first is a 2.5 GB Qwen3."
        ),
    ] = None,
) -> None:
    """Download a model to run on this machine.

    It takes a GGUF from Hugging Face, or converts a Llama-architecture repository to one.

    \b
    Examples:
      ice model pull
      ice model pull hf:HuggingFaceTB/SmolLM2-135M-Instruct  # A small one, to try
    """
    from icecli.sdk import models

    model = models.pull(name, on_notice=terminal.warn, on_progress=terminal.progress)
    advice = "It is in use." if model.in_use else f"`ice model use {model.name}` makes it the one in use."
    terminal.say(f"{model.name} is at {model.path}. {advice}")


@model_command.command()
def use(
    name: Annotated[str, typer.Argument(autocompletion=completion.models, help=MODEL_NAMES)],
    curator: Annotated[
        bool, typer.Option("--curator", help="Choose the model that reads this project's conversations instead.")
    ] = False,
) -> None:
    """Choose the chat model, or a curator.

    The chat model serves `ice chat` and `ice serve`. The provider's address is saved with the model.

    \b
    Examples:
      # A coding agent that you have, on its own login
      ice model use agent:claude-code --curator
      ice model use ollama:qwen3
      ice model use none
    """
    from icecli.sdk import models

    with open_vault(create=True) if curator else nullcontext() as vault:
        model = models.use(name, curator_for=vault)
        is_fit = vault is None or _check_if_local(vault)
    chosen = model.name + (f" at {redact(model.address)}" if model.address else "")
    if model.name == "none":
        terminal.out("This project's curator is off." if curator else "Using none. Every project's curator is off.")
    elif curator:
        terminal.out(f"This project's curator is {chosen}.")
        if is_fit:
            terminal.note("It is sent conversations as they end, and by `ice compact`.")
            terminal.note("`ice model use none --curator` stops that.")
    else:
        terminal.out(f"Using {chosen}.")
        terminal.note("To have a model read this project's conversations, run `ice model use NAME --curator`.")


@model_command.command()
def check(
    name: Annotated[
        str | None, typer.Argument(autocompletion=completion.models, help="By default, this project's curator.")
    ] = None,
) -> None:
    """Test whether a model can be a curator.

    It reads four short built-in conversations with known answers. A model that fails proposes no memories.

    \b
    Examples:
      ice model check ollama:qwen3
    """
    with nullcontext() if name else open_vault() as vault:
        if not _check(name, vault):
            raise typer.Exit(1)


def _check_if_local(vault: Vault) -> bool:
    """Check a curator that was just chosen, unless it is hosted. Return False if it failed."""
    from icecli.models.catalog import open_curator

    try:
        model = open_curator(vault.path, None, Reporter())
        return not (model and model.is_local) or _check(None, vault)
    except IceError as error:  # The choice stands: its server may be started later.
        terminal.warn(f"The model could not be checked now. {error}")
        return True


def _check(name: str | None, vault: Vault | None) -> bool:
    from icecli.learning.model_check import failed_check
    from icecli.sdk import models

    terminal.note("Checking the model on built-in conversations. That may take a few minutes.")
    result = models.check(name, curator_for=vault, on_notice=terminal.warn, on_progress=terminal.progress)
    for fault in result.faults:
        terminal.say(fault)
    if result.passed:
        terminal.say(f"{result.model} passed, and is trusted as a curator.")
    else:
        terminal.warn(str(failed_check(result.model)))
    return result.passed


@model_command.command("list")
def list_models(as_json: Json = False) -> None:
    """List the models on this machine; * marks the one in use."""
    from icecli.sdk import models

    found = models.available()
    if as_json:
        terminal.out_json(found)
        return
    for model in found:
        size = _size(model.name, model.bytes if model.path else None)
        terminal.out(f"{'*' if model.in_use else ' '} {size:>10}  {model.name}")
    if terminal.is_tty():
        terminal.note(f"`ice model use NAME` chooses one: {MODEL_NAMES}")


def _size(name: str, size: int | None) -> str:
    if size is None:
        return "not pulled" if name.startswith("hf:") else ""
    return f"{size / 1e6:,.0f} MB"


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
    """Serve OpenAI's and Anthropic's APIs, with a memory.

    An application changes only its base URL.

    \b
    Examples:
      # Then point the application at http://127.0.0.1:8765/v1
      ice serve --upstream https://api.openai.com/v1
      ice serve --model ollama:qwen3 --port 9000
    """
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
