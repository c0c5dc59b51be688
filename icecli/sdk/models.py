"""Getting and choosing language models. These need no vault."""

from typing import TYPE_CHECKING

from icecli.base.report import OnNotice, OnProgress, Reporter
from icecli.models import catalog
from icecli.models.catalog import ModelInfo

if TYPE_CHECKING:
    from icecli.sdk.vault import Vault

__all__ = ["available", "pull", "use"]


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
