"""Getting and choosing language models. These need no vault."""

from icecli.base.report import OnNotice, OnProgress, Reporter
from icecli.models import catalog
from icecli.models.catalog import ModelInfo

__all__ = ["available", "pull", "use"]


def pull(
    name: str | None = None, *, on_notice: OnNotice | None = None, on_progress: OnProgress | None = None
) -> ModelInfo:
    """Download a model, by default the local one in use. A notice gives the size first."""
    return catalog.pull(name, Reporter(on_notice, on_progress))


def use(name: str) -> ModelInfo:
    return catalog.use(name)


def available() -> list[ModelInfo]:
    return catalog.list_models()
