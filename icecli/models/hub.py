"""Finds model files in the Hugging Face cache, and downloads them. Finding touches no network."""

import os
import threading
from pathlib import Path

from icecli.base.errors import IceError

_PROBE_SECONDS = 5.0


class DownloadFailed(IceError):
    def __init__(self, repo: str, cause: object) -> None:
        reason = " ".join(str(cause).split())[:160].rstrip(".")
        super().__init__(f"Could not download {repo} ({reason}).", "Check the name and your connection.")


def cached(repo: str, name: str) -> Path | None:
    """`repo` is a repository's name or a folder. The hub client is too slow to import for this."""
    if Path(repo).expanduser().is_absolute():
        path = Path(repo).expanduser() / name
    else:
        folder = _cache_root() / f"models--{repo.replace('/', '--')}"
        head = folder / "refs" / "main"
        path = folder / "snapshots" / (head.read_text().strip() if head.is_file() else "-") / name
    return path if path.is_file() else None


def remote_size(repo: str, name: str) -> int:
    """Gives up within seconds, where the client would retry for minutes."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    outcome: list[int | Exception] = []

    def probe() -> None:
        try:
            outcome.append(get_hf_file_metadata(hf_hub_url(repo, name), timeout=_PROBE_SECONDS).size or 0)
        except Exception as error:  # noqa: BLE001 - the client's errors share no base; raised below.
            outcome.append(error)

    thread = threading.Thread(target=probe, daemon=True)  # A name lookup ignores timeouts.
    thread.start()
    thread.join(_PROBE_SECONDS)
    result = outcome[0] if outcome else TimeoutError("no answer")
    if isinstance(result, Exception):
        raise DownloadFailed(repo, result) from result
    return result


def download(repo: str, name: str) -> Path:
    if path := cached(repo, name):
        return path
    if Path(repo).expanduser().is_absolute():
        raise IceError(f"{repo} has no file {name}.", "Correct the path in your settings.")
    remote_size(repo, name)
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(hf_hub_download(repo, name, cache_dir=_cache_root()))
    except Exception as error:  # The client's errors share no base.
        raise DownloadFailed(repo, error) from error


def _cache_root() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    home = Path(os.environ.get("HF_HOME") or caches / "huggingface")
    return Path(os.environ.get("HF_HUB_CACHE") or home / "hub").expanduser()
