"""Opens an ONNX model. Optimising its graph is most of that, so the result is kept beside the download."""

import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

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
