"""Turns text into int8 vectors with an ONNX sentence encoder."""

import os
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from icecli.base.errors import IceError
from icecli.base.settings import user_setting
from icecli.base.terms import STOP_WORDS, is_latin
from icecli.models import hub
from icecli.models.tokens import load_token_counter

_BATCH_TOKENS = 1024
_QUERY_TOKENS = 128
_MOST_ENGLISH_TOKENS = 100_000  # A larger vocabulary is a multilingual encoder's.
_PLAIN_WORD = r"(?<![\w./`-])[^\W\d_][^\W\d_A-Z]*(?![\w/(`]|\.\w)"  # Not an identifier or a path.
_loading = threading.Lock()


def import_runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Must be set before the import.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _open_session(model: Path) -> Any:
    onnxruntime = import_runtime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Spinning crawls on a busy machine.
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Encoder:
    def __init__(self, model: Path, vocabulary: Path) -> None:
        from tokenizers import Tokenizer

        try:
            self._session = _open_session(model)
            self._tokenizer = Tokenizer.from_file(vocabulary).compile()
        except Exception as error:  # Neither library's errors share a base.
            raise IceError(
                f"The encoder {model} cannot be loaded ({str(error)[:120]}).",
                "Delete its folder, and `ice ingest` will download it again.",
            ) from error
        self._inputs = [given.name for given in self._session.get_inputs()]

    def encode(self, texts: Sequence[str], max_tokens: int = 256) -> list[bytes]:
        from tokenizers import Truncation

        limit = Truncation(max_length=max_tokens)
        ids = [self._tokenizer.encode(t[: 12 * max_tokens], padding=None, truncation=limit).ids for t in texts]
        waiting = sorted(range(len(ids)), key=lambda n: -len(ids[n]))  # Like lengths need little padding.
        vectors: dict[int, bytes] = {}
        while waiting:
            size = max(1, _BATCH_TOKENS // len(ids[waiting[0]]))
            batch, waiting = waiting[:size], waiting[size:]
            vectors.update(zip(batch, self._run([ids[n] for n in batch]), strict=True))
        return [vectors[n] for n in range(len(ids))]

    def encode_query(self, text: str) -> bytes | None:
        """Return the vector to search with, or None if only the query's words can be matched.

        An English encoder puts all the text of another language close together. The query's tokens in reverse order
        have its language and little of its meaning, so that direction is taken out. In another script, nothing is left.
        """
        import numpy as np

        (vector,), plain = self.encode([text], _QUERY_TOKENS), re.findall(_PLAIN_WORD, text[: 12 * _QUERY_TOKENS])
        if self._tokenizer.get_vocab_size() > _MOST_ENGLISH_TOKENS or self._is_english(plain):
            return vector
        if not is_latin("".join(plain)):
            return None
        first, *middle, last = self._tokenizer.encode(text[: 4 * _QUERY_TOKENS], padding=None).ids
        (backwards,) = self._run([[first, *middle[_QUERY_TOKENS::-1], last]])
        own, language = (np.frombuffer(each, np.int8).astype(np.float32) for each in (vector, backwards))
        rest = own - language * (own @ language) / (language @ language)
        return np.rint(rest * 127 / np.abs(rest).max()).astype(np.int8).tobytes() if rest.any() else None

    def _is_english(self, words: Sequence[str]) -> bool:
        """Return whether the vocabulary has most of the words whole. A few keywords, or jargon in a sentence, pass."""
        lower = [word.lower() for word in words]
        if len(lower) < 5 and all(map(str.isascii, lower)):
            return True
        if 10 * sum(len(word) > 2 and word in STOP_WORDS for word in lower) >= len(lower):
            return True
        whole = [word for word in lower if word.isascii() and self._tokenizer.token_to_id(word) is not None]
        return len("".join(whole)) > 0.55 * len("".join(lower))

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
    """Return `vector`, moved by `share` towards the mean of the others."""
    import numpy as np

    rows = np.array([np.frombuffer(each, np.int8) for each in (vector, *others)], np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    mixed = (1 - share) * rows[0] + share * rows[1:].mean(axis=0)
    return bytes(np.rint(mixed * 127 / np.abs(mixed).max()).astype(np.int8).tobytes())


def download_encoder() -> None:
    for name in (user_setting("encoder_file"), "tokenizer.json"):
        hub.download(user_setting("encoder"), name)


def installed_encoder() -> tuple[str, Path, Path] | None:
    """Return the chosen encoder's identity, model file and vocabulary, if they are on this machine."""
    repo, file = user_setting("encoder"), user_setting("encoder_file")
    model, vocabulary = hub.cached(repo, file), hub.cached(repo, "tokenizer.json")
    if not (model and vocabulary):
        return None
    status = model.stat()
    version = model.resolve().name[:12] if model.is_symlink() else f"{status.st_size}-{status.st_mtime_ns}"
    return f"{repo}/{file}@{version}", model, vocabulary


def load_encoder(identity: str, model: Path, vocabulary: Path) -> Encoder:
    """Load the encoder once for each process, however many vaults and threads use it."""
    with _loading:
        return _load(identity, model, vocabulary)


@lru_cache(maxsize=2)
def _load(identity: str, model: Path, vocabulary: Path) -> Encoder:
    return Encoder(model, vocabulary)


def preload(encoder: bool) -> None:
    """Start loading the encoder in another thread, if it is wanted, while the caller goes on importing."""
    faults = (IceError, OSError, ImportError)  # The call that needs the encoder meets the same fault, and reports it.

    def load(*installed: Any) -> None:
        with suppress(*faults):
            load_encoder(*installed)
            load_token_counter()

    with suppress(*faults):
        if encoder and (installed := installed_encoder()):
            threading.Thread(target=load, args=installed).start()
            import_runtime()  # This import holds the GIL. The rest of the loading does not, so it runs in parallel.
