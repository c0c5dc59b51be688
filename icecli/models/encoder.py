"""Turns text into int8 vectors with an ONNX sentence encoder."""

import os
import threading
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from icecli.base.errors import IceError
from icecli.base.settings import user_setting
from icecli.models import hub


def import_runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Must be set before the import.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def open_session(model: Path) -> Any:
    version = import_runtime().__version__
    if folder := hub.derived_folder(model):
        name = f"{model.name}-{model.stat().st_size}-{version}"
        with suppress(Exception):  # The copy is only a cache: if the model is at fault, it fails again below.
            return _session(_intact_copy(folder, name) or _save_copy(model, folder, name), "ORT_DISABLE_ALL")
    return _session(model, "ORT_ENABLE_ALL")


def _intact_copy(folder: Path, name: str) -> Path | None:
    """Damaged weights would load, and give wrong vectors. So a copy has its checksum in its name."""
    for copy in folder.glob("*.ort"):
        if copy.name.startswith(f"{name}-"):
            if copy.name == _with_checksum(name, copy):
                return copy
            copy.unlink(missing_ok=True)
    return None


def _save_copy(model: Path, folder: Path, name: str) -> Path:
    folder.mkdir(exist_ok=True)
    for left in folder.glob("*.tmp"):  # By a process that ended before it needed the model.
        left.unlink(missing_ok=True)
    temporary = folder / f"{os.urandom(6).hex()}.tmp"
    temporary.touch()  # In a read-only cache, fail before the work.
    try:
        _session(model, "ORT_ENABLE_EXTENDED", save_as=temporary)  # The level above ties it to this processor.
        return temporary.replace(folder / _with_checksum(name, temporary))
    finally:
        temporary.unlink(missing_ok=True)


def _with_checksum(name: str, copy: Path) -> str:
    return f"{name}-{zlib.crc32(copy.read_bytes()):08x}.ort"


def _session(model: Path, level: str, save_as: Path | None = None) -> Any:
    onnxruntime = import_runtime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Crawls on a busy machine.
    if save_as:
        options.optimized_model_filepath = str(save_as)
        options.add_session_config_entry("session.save_model_format", "ORT")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


_BATCH_TOKENS = 1024
_loading = threading.Lock()


class Encoder:
    def __init__(self, model: Path, vocabulary: Path) -> None:
        from tokenizers import Tokenizer

        compiled: list[Any] = []

        def compile_vocabulary() -> None:
            with suppress(Exception):  # It is tried again below, and reported.
                compiled.append(Tokenizer.from_file(vocabulary).compile())

        beside = threading.Thread(target=compile_vocabulary)  # It needs no GIL, so it runs on another core.
        beside.start()
        try:
            self._session = open_session(model)
            beside.join()
            self._tokenizer = compiled[0] if compiled else Tokenizer.from_file(vocabulary).compile()
        except Exception as error:  # Neither library's errors share a base.
            raise IceError(
                f"The encoder {model} cannot be loaded ({str(error)[:120]}).",
                "Delete its folder, and `ice ingest` will download it again.",
            ) from error
        self._inputs = [given.name for given in self._session.get_inputs()]

    def encode(self, texts: Sequence[str], max_tokens: int = 256) -> list[bytes]:
        from tokenizers import Truncation

        cut = Truncation(max_length=max_tokens)
        ids = [self._tokenizer.encode(t[: 12 * max_tokens], padding=None, truncation=cut).ids for t in texts]
        waiting = sorted(range(len(ids)), key=lambda n: -len(ids[n]))  # Like lengths need little padding.
        vectors: dict[int, bytes] = {}
        while waiting:
            size = max(1, _BATCH_TOKENS // len(ids[waiting[0]]))
            batch, waiting = waiting[:size], waiting[size:]
            vectors.update(zip(batch, self._run([ids[n] for n in batch]), strict=True))
        return [vectors[n] for n in range(len(ids))]

    def _run(self, batch: list[list[int]]) -> list[bytes]:
        import numpy as np

        ids = np.zeros((len(batch), len(batch[0])), np.int64)
        mask = np.zeros_like(ids)
        for row, tokens in enumerate(batch):
            ids[row, : len(tokens)] = tokens
            mask[row, : len(tokens)] = 1
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        output = self._session.run(None, {name: given[name] for name in self._inputs})[0]
        pooled = np.nan_to_num((output * mask[:, :, None]).sum(axis=1) if output.ndim == 3 else output)
        pooled = np.pad(pooled, ((0, 0), (0, -pooled.shape[1] % 8)))  # Bit vectors come in whole bytes.
        peak = np.abs(pooled).max(axis=1, keepdims=True)
        scaled = np.where(peak > 0, pooled * 127 / np.maximum(peak, 1e-9), 1)
        return [row.tobytes() for row in np.rint(scaled).astype(np.int8)]


def blend(vector: bytes, others: Sequence[bytes], share: float) -> bytes:
    """`vector`, moved by `share` towards the mean of the others."""
    import numpy as np

    rows = np.array([np.frombuffer(each, np.int8) for each in (vector, *others)], np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    mixed = (1 - share) * rows[0] + share * rows[1:].mean(axis=0)
    return bytes(np.rint(mixed * 127 / np.abs(mixed).max()).astype(np.int8).tobytes())


def download_encoder() -> None:
    for name in (user_setting("encoder_file"), "tokenizer.json"):
        hub.download(user_setting("encoder"), name)


def installed_encoder() -> tuple[str, Path, Path] | None:
    """The chosen encoder's identity, model file and vocabulary, if they are on this machine."""
    repo, file = user_setting("encoder"), user_setting("encoder_file")
    model, vocabulary = hub.cached(repo, file), hub.cached(repo, "tokenizer.json")
    if not (model and vocabulary):
        return None
    status = model.stat()
    version = model.resolve().name[:12] if model.is_symlink() else f"{status.st_size}-{status.st_mtime_ns}"
    return f"{repo}/{file}@{version}", model, vocabulary


def load_encoder(identity: str, model: Path, vocabulary: Path) -> Encoder:
    """One copy a process, however many vaults and threads there are."""
    with _loading:
        return _load(identity, model, vocabulary)


@lru_cache(maxsize=2)
def _load(identity: str, model: Path, vocabulary: Path) -> Encoder:
    return Encoder(model, vocabulary)
