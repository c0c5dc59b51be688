"""Reads small YAML settings files, with errors that name the line."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from icecli.base.encoding import decode
from icecli.base.errors import IceError
from icecli.base.files import ice_home, write_atomically

DEFAULT_GGUF = "hf:unsloth/Qwen3-4B-Instruct-2507-GGUF/Qwen3-4B-Instruct-2507-Q4_K_M.gguf"
_USER_DEFAULTS = {
    "model": "local",
    "local_model": DEFAULT_GGUF,
    "database_url": "",
    "tenant": "default",
    "window": 16000,
    "local_window": 8192,
    "agent_window": 64000,
    "model_timeout": 1000,
    "daily_calls": 30,
    "encoder": "Xenova/all-MiniLM-L6-v2",
    "encoder_file": "onnx/model_quantized.onnx",
}


def user_setting(name: str) -> str:
    """From `ICE_<NAME>`, else the user's settings.yaml, else the default."""
    if chosen := os.environ.get(f"ICE_{name.upper()}"):
        return chosen
    path = ice_home() / "settings.yaml"
    return str(check_settings(path, read_settings(path), _USER_DEFAULTS)[name])


def user_number(name: str) -> int:
    value = user_setting(name)
    if not (value.isascii() and value.isdigit() and int(value)):
        raise IceError(f"ICE_{name.upper()} is {value!r}.", "Set it to a number above zero.")
    return int(value)


def save_user_settings(values: Mapping[str, str]) -> None:
    """Other lines, and comments, stay."""
    import json

    path = ice_home() / "settings.yaml"
    replaced = {line for name, (_, line) in read_settings(path).items() if name in values}
    old = (decode(path.read_bytes()) or "").splitlines() if path.is_file() else []
    kept = [line for number, line in enumerate(old, 1) if number not in replaced]
    new = [f"{name}: {json.dumps(value)}" for name, value in values.items()]
    write_atomically(path, "\n".join([*kept, *new, ""]).encode())


def read_settings(path: Path) -> dict[str, tuple[Any, int]]:
    """Each setting's value and line. A missing file has none."""
    if not path.is_file():
        return {}
    text = decode(path.read_bytes()) or ""
    if re.fullmatch(r"format: 1\n(?:(?:#.*)?\n)*", text):  # A new vault's, which is not worth importing yaml for.
        return {"format": (1, 1)}
    return _parsed(path, text)


@lru_cache(maxsize=8)
def _parsed(path: Path, text: str) -> dict[str, tuple[Any, int]]:
    import yaml

    loader = yaml.SafeLoader(text)
    try:
        root = loader.get_single_node()
        if root is None:
            return {}
        if not isinstance(root, yaml.MappingNode):
            raise _bad(path, root.start_mark.line + 1, "expected `name: value`")
        return {
            str(key.value): (loader.construct_object(value, deep=True), key.start_mark.line + 1)
            for key, value in root.value
        }
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        raise _bad(path, mark.line + 1 if mark else 1, str(error.problem)) from error
    except (yaml.YAMLError, ValueError) as error:
        raise _bad(path, 1, str(error)) from error


def check_settings(path: Path, found: dict[str, tuple[Any, int]], defaults: Mapping[str, Any]) -> dict[str, Any]:
    for name, (value, line) in found.items():
        if name not in defaults:
            raise _bad(path, line, f"unknown setting {name!r} (known: {', '.join(defaults)})")
        if type(value) is not type(defaults[name]) or (type(value) is int and value < 1):
            raise _bad(path, line, f"{name} needs a value such as {defaults[name]!r}, not {value!r}")
    return {**defaults, **{name: value for name, (value, _) in found.items()}}


def _bad(path: Path, line: int, problem: str) -> IceError:
    return IceError(f"{path}, line {line}: {problem}.", "Correct or delete that line.")
