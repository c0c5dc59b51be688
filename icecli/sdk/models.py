"""Getting and choosing language models. These need no vault."""

from typing import TYPE_CHECKING

from icecli.base.errors import IceError
from icecli.base.report import OnNotice, OnProgress, Reporter
from icecli.models import catalog
from icecli.models.catalog import ModelInfo

if TYPE_CHECKING:
    from icecli.learning.model_check import ModelCheck
    from icecli.sdk.vault import Vault

__all__ = ["available", "check", "pull", "use"]


def pull(
    name: str | None = None, *, on_notice: OnNotice | None = None, on_progress: OnProgress | None = None
) -> ModelInfo:
    """Download a model, by default the local one in use. A notice gives the size first."""
    return catalog.pull(name, Reporter(on_notice, on_progress))


def use(name: str, *, curator_for: "Vault | None" = None) -> ModelInfo:
    """Choose the chat model, or with `curator_for` the model that reads that vault's conversations."""
    return catalog.use(name, curator_for.path if curator_for else None)


def check(
    name: str | None = None,
    *,
    curator_for: "Vault | None" = None,
    on_notice: OnNotice | None = None,
    on_progress: OnProgress | None = None,
) -> "ModelCheck":
    """Test the named model, or else that vault's curator, on built-in conversations, and save the verdict."""
    from icecli.learning.model_check import check_model

    reporter = Reporter(on_notice, on_progress)
    if curator_for:
        model = catalog.open_curator(curator_for.path, name, reporter)
    else:
        model = catalog.open_model(name, reporter) if name else None
    if model is None:
        raise IceError("There is no curator to check.", "Name a model, as in `ice model check ollama:qwen3`.")
    return check_model(model, reporter)


def available() -> list[ModelInfo]:
    return catalog.list_models()
