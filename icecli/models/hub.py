"""Finds model files in the Hugging Face cache, and downloads them. Finding touches no network."""

import io
import os
import re
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from icecli.base.errors import IceError
from icecli.base.report import Reporter

T = TypeVar("T")
_PROBE_SECONDS = 5.0
# The default language model is a third party's, who could change `main` at any time.
_REVISIONS = {"unsloth/Qwen3-4B-Instruct-2507-GGUF": "a06e946bb6b655725eafa393f4a9745d460374c9"}


class DownloadFailed(IceError):
    def __init__(self, repo: str, cause: object, remedy: str = "Check the name and your connection.") -> None:
        reason = " ".join(str(cause).split())[:160].rstrip(".")
        super().__init__(f"Could not download {repo} ({reason}).", remedy)


def cached(repo: str, name: str) -> Path | None:
    """Return a downloaded file of a repository or folder, if present, without importing the slow hub client."""
    if Path(repo).expanduser().is_absolute():
        folders = [Path(repo).expanduser()]
    else:
        head = _folder(repo) / "refs" / "main"
        revisions = (_REVISIONS.get(repo), head.is_file() and head.read_text().strip())
        folders = [_folder(repo) / "snapshots" / revision for revision in revisions if revision]
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def cached_files(pattern: str) -> list[tuple[str, str]]:
    """Return the repository and name of each cached file that matches."""
    found = (
        path.relative_to(_cache_root()).parts for path in _cache_root().glob(f"models--*/snapshots/*/**/{pattern}")
    )
    return sorted({(parts[0].removeprefix("models--").replace("--", "/"), "/".join(parts[3:])) for parts in found})


def remote_size(repo: str, name: str) -> int:
    return _metadata(repo, name).size or 0


def list_files(repo: str) -> list[str]:
    return list(_promptly(repo, partial(_client().list_repo_files, repo, revision=_REVISIONS.get(repo))))


def download(repo: str, name: str, reporter: Reporter | None = None) -> Path:
    if path := cached(repo, name):
        return path
    if Path(repo).expanduser().is_absolute():
        raise IceError(f"{repo} has no file {name}.", "Correct the path in your settings.")
    remote_size(repo, name)
    try:
        fetch = partial(_client().hf_hub_download, revision=_REVISIONS.get(repo), cache_dir=_cache_root())
        return Path(fetch(repo, name, tqdm_class=_bar(name, reporter)))
    except Exception as error:  # The client's errors share no base.
        raise DownloadFailed(repo, error) from error


def download_weights(repo: str, name: str, reporter: Reporter) -> Path:
    """Download a large file, resuming an earlier attempt, which the hub's client cannot do."""
    if path := cached(repo, name):
        return path
    about = _metadata(repo, name)
    has_checksum = re.fullmatch(r"[0-9a-f]{64}", about.etag or "")  # Every large file is named by its SHA-256.
    if has_checksum and 0 < (about.size or 0) <= _client().constants.MAX_HTTP_DOWNLOAD_SIZE:
        from filelock import FileLock

        blob = _folder(repo) / "blobs" / about.etag
        blob.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(_cache_root() / ".locks" / _folder(repo).name / f"{about.etag}.lock"):  # The client's own lock.
            if not blob.exists():
                _download_blob(repo, name, blob, about.size, reporter)
        if not (path := download(repo, name, reporter)).is_symlink():  # The client finds the blob, and links it.
            blob.unlink(missing_ok=True)  # It had to copy it, as is usual on Windows.
        return path
    return download(repo, name, reporter)


def _download_blob(repo: str, name: str, blob: Path, size: int, reporter: Reporter) -> None:
    import hashlib

    client = _client()
    for abandoned in blob.parent.glob(f"{blob.name}.*.incomplete"):  # The client's, from when it was killed.
        abandoned.unlink()
    part = blob.with_suffix(".incomplete")
    with part.open("a+b") as file:
        if done := file.tell():
            reporter.notice(f"Resuming {name}: {done / 1e6:,.0f} MB are here already.")
        try:
            if done < size:
                client.file_download.http_get(
                    client.hf_hub_url(repo, name, revision=_REVISIONS.get(repo)),
                    file,
                    resume_size=done,
                    headers=client.utils.build_hf_headers(),
                    expected_size=size,
                    tqdm_class=_bar(name, reporter),
                )
        except Exception as error:  # The client's errors share no base.
            if isinstance(error, OSError) and error.errno:  # A full disk, for instance.
                raise
            raise DownloadFailed(repo, error, "Check your connection, and pull it again to resume.") from error
        file.seek(0)
        is_intact = hashlib.file_digest(file, "sha256").hexdigest() == blob.name
    if not is_intact:
        part.unlink()
        raise DownloadFailed(repo, f"{name} arrived damaged", "Pull it again, which starts from the beginning.")
    part.replace(blob)


def _metadata(repo: str, name: str) -> Any:
    client = _client()
    return _promptly(
        repo, partial(client.get_hf_file_metadata, client.hf_hub_url(repo, name, revision=_REVISIONS.get(repo)))
    )


def _client() -> Any:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub

    return huggingface_hub


def _promptly(repo: str, ask: Callable[[], T]) -> T:
    """Call `ask` with a limit of seconds, since the client would retry for minutes. Do slow imports before it."""
    outcome: list[T | Exception] = []

    def probe() -> None:
        try:
            outcome.append(ask())
        except Exception as error:  # noqa: BLE001 - the client's errors share no base; raised below.
            outcome.append(error)

    thread = threading.Thread(target=probe, daemon=True)  # A name lookup ignores timeouts.
    thread.start()
    thread.join(_PROBE_SECONDS)
    result = outcome[0] if outcome else TimeoutError("no answer")
    if isinstance(result, Exception):
        raise DownloadFailed(repo, result) from result
    return result


def _bar(name: str, reporter: Reporter | None) -> type:
    """Return a progress bar class that reports to `reporter` and not to the terminal."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **{**options, "file": io.StringIO(), "disable": False})

        def display(self, *_: Any, **__: Any) -> None:
            if reporter:
                reporter.progress(f"Downloading {name}", int(self.n), int(self.total or 0))

    return Bar


def _folder(repo: str) -> Path:
    return _cache_root() / f"models--{repo.replace('/', '--')}"


def _cache_root() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    home = Path(os.environ.get("HF_HOME") or caches / "huggingface")
    return Path(os.environ.get("HF_HUB_CACHE") or home / "hub").expanduser()
