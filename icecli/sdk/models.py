"""Getting and choosing language models. These need no vault."""

import os
import shutil
from typing import TYPE_CHECKING

from icecli.base.errors import IceError
from icecli.base.report import OnNotice, OnProgress, Reporter
from icecli.base.settings import DEFAULT_GGUF
from icecli.models import catalog, llama, programs
from icecli.models.catalog import ModelInfo

if TYPE_CHECKING:
    from icecli.sdk.vault import Vault

__all__ = ["available", "pull", "use"]

_KEYS = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
}


def pull(
    name: str | None = None, *, on_notice: OnNotice | None = None, on_progress: OnProgress | None = None
) -> ModelInfo:
    """Download a model, by default the local one in use. A notice gives the size first."""
    return catalog.pull(name, Reporter(on_notice, on_progress))


def use(name: str, *, curator_for: "Vault | None" = None) -> ModelInfo:
    """Choose the chat model, or with `curator_for` the model that reads that vault's conversations."""
    return catalog.use(name, curator_for.path if curator_for else None)


def available() -> list[ModelInfo]:
    return catalog.list_models()


def require_chosen(name: str | None, command: str = "chat") -> None:
    """With no model named or in use, raises an error that lists those at hand. Nothing is run or connected to."""
    if catalog.resolve(name) not in ("none", DEFAULT_GGUF) or name or catalog.ready_name():
        return
    choices = _choices()
    named = "; ".join(f"{model} ({about})" for model, about in choices.items())
    commands = {f"ice {command} --model {model}": about for model, about in choices.items()}
    if command == "serve":
        commands = {"ice serve --upstream URL": "passes requests on to a provider", **commands}
    width = max(map(len, commands))
    listed = [f"  {command:{width}}  {about}" for command, about in commands.items()]
    raise IceError(
        "No language model is chosen.",
        f"Pass `model`, as one of: {named}.",
        command_remedy="\n".join(["Run one of these:", *listed, "`ice model use MODEL` makes one the default."]),
    )


def _choices() -> dict[str, str]:
    choices = dict.fromkeys(programs.installed_agents(), "installed; uses your own quota")
    choices["ollama:NAME"] = (
        "installed; see `ollama list`" if shutil.which("ollama") else "needs Ollama, from ollama.com"
    )
    for provider, variables in _KEYS.items():
        key = next(filter(os.environ.get, variables), None)
        choices[f"{provider}:NAME"] = f"{key} is set" if key else f"needs {variables[0]}"
    choices["local"] = (
        "after `ice model pull` (2.5 GB)" if llama.is_installed() else "says what to install to run one here"
    )
    return choices
