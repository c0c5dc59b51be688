"""`ice model pull`, `use` and `list`."""

from typing import Annotated

import typer

from icecli.cli import terminal
from icecli.cli.common import Json

model_command = typer.Typer(help="Get and choose language models.")


@model_command.command()
def pull(
    name: Annotated[str | None, typer.Argument(help="hf:REPO[/FILE]; by default, a 2.5 GB Qwen3.")] = None,
) -> None:
    """Download a GGUF, or convert a Llama-architecture repository to one."""
    from icecli.sdk import models

    model = models.pull(name, on_notice=terminal.warn, on_progress=terminal.progress)
    advice = "It is in use." if model.in_use else f"`ice model use {model.name}` makes it the one in use."
    terminal.out(f"{model.name} is at {model.path}. {advice}")


@model_command.command()
def use(name: Annotated[str, typer.Argument(help="As for --model.")]) -> None:
    """Choose the model for `compact`, `chat` and the background curator."""
    from icecli.sdk import models

    chosen = models.use(name).name
    terminal.out(f"Using {chosen}.")
    if chosen != "none":
        terminal.note("It also reads connected agents' conversations as they end. `ice model use none` stops that.")


@model_command.command("list")
def list_models(as_json: Json = False) -> None:
    """List the models on this machine; * marks the one in use."""
    from icecli.sdk import models

    found = models.available()
    if as_json:
        terminal.out_json(found)
        return
    for model in found:
        if model.path:
            size = f"{model.bytes / 1e6:,.0f} MB"
        else:
            size = "not pulled" if model.name.startswith("hf:") else ""
        terminal.out(f"{'*' if model.in_use else ' '} {size:>10}  {model.name}")
