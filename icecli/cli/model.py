"""`ice model pull`, `use` and `list`."""

from contextlib import nullcontext
from typing import Annotated

import typer

from icecli.cli import tables, terminal
from icecli.cli.common import MODEL_NAMES, Json
from icecli.cli.wrapping import width

model_command = typer.Typer(help="Get and choose language models.")

_MODELS = (tables.Column("Use", "green"), tables.Column("Size", right=True), tables.Column("Model"))


@model_command.command()
def pull(
    name: Annotated[
        str | None,
        typer.Argument(
            help="hf:OWNER/REPO[/FILE.gguf]; by default, the local model, which at first is a 2.5 GB Qwen3."
        ),
    ] = None,
) -> None:
    """Download a GGUF from Hugging Face, or convert a Llama-architecture repository to one."""
    from icecli.sdk import models

    model = models.pull(name, on_notice=terminal.warn, on_progress=terminal.progress)
    advice = "It is in use." if model.in_use else f"`ice model use {model.name}` makes it the one in use."
    terminal.say(f"{model.name} is at {model.path}. {advice}")


@model_command.command()
def use(
    name: Annotated[str, typer.Argument(help=MODEL_NAMES)],
    curator: Annotated[
        bool, typer.Option("--curator", help="Choose the model that reads this project's conversations instead.")
    ] = False,
) -> None:
    """Choose the model for `ice chat` and `ice serve`, or this project's curator. Its address is saved with it."""
    from icecli.base.secrets import redact
    from icecli.cli.opening import open_vault
    from icecli.sdk import models

    with open_vault(create=True) if curator else nullcontext() as vault:
        model = models.use(name, curator_for=vault)
    chosen = model.name + (f" at {redact(model.address)}" if model.address else "")
    if model.name == "none":
        terminal.out("This project's curator is off." if curator else "Using none. Every project's curator is off.")
    elif curator:
        terminal.out(f"This project's curator is {chosen}.")
        terminal.note("It is sent conversations as they end, and by `ice compact`.")
        terminal.note("`ice model use none --curator` stops that.")
    else:
        terminal.out(f"Using {chosen}.")
        terminal.note("To have a model read this project's conversations, run `ice model use NAME --curator`.")


@model_command.command("list")
def list_models(as_json: Json = False) -> None:
    """List the models on this machine; * marks the one in use."""
    from icecli.sdk import models

    found = models.available()
    if as_json:
        terminal.out_json(found)
        return
    rows = [
        ("*" if model.in_use else "", _size(model.name, model.bytes if model.path else None), model.name)
        for model in found
    ]
    if not tables.wanted():
        terminal.out("\n".join(f"{mark:1} {size:>10}  {name}" for mark, size, name in rows))
        return
    table = tables.table(_MODELS, rows)
    if all(line.cell_len <= width() for line in table.split()):
        tables.page(table)
    else:  # A name is copied, so it is never cut. Its size goes beneath it.
        tables.page(*(f"{mark:1} {name}" + (f"\n    {size}" if size else "") for mark, size, name in rows))
    terminal.note(f"`ice model use NAME` chooses one: {MODEL_NAMES}")


def _size(name: str, size: int | None) -> str:
    if size is None:
        return "not pulled" if name.startswith("hf:") else ""
    return f"{size / 1e6:,.0f} MB"
