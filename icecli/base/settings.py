"""Reads small YAML settings files, with errors that name the line."""

import os
import re
import reprlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from icecli.base.encoding import decode
from icecli.base.errors import IceError
from icecli.base.files import ice_home, write_atomically

NO_HOOKS = "ICE_HOOK_JOB"  # Where this variable is set, `ice hook` does nothing: the work is ice's own.
DEFAULT_GGUF = "hf:unsloth/Qwen3-4B-Instruct-2507-GGUF/Qwen3-4B-Instruct-2507-Q4_K_M.gguf"
_LARGEST = 10**12
_SWITCH = {"on": True, "1": True, "true": True, "yes": True, "off": False, "0": False, "false": False, "no": False}
_USER_DEFAULTS = {
    "model": "local",
    "local_model": DEFAULT_GGUF,
    "database_url": "",
    "tenant": "",
    "window": 16000,
    "local_window": 8192,
    "agent_window": 64000,
    "model_timeout": 1000,
    "daily_calls": 30,
    "recall": True,
    "encoder": "Xenova/all-MiniLM-L6-v2",
    "encoder_file": "onnx/model_quantized.onnx",
}


def user_setting(name: str) -> str:
    """Read a setting from `ICE_<NAME>`, or else the user's settings.yaml, or else the defaults."""
    if chosen := os.environ.get(f"ICE_{name.upper()}"):
        return chosen
    path = ice_home() / "settings.yaml"
    return str(validate_settings(path, read_settings(path), _USER_DEFAULTS)[name])


def origin_of(name: str) -> str:
    """Return where the user set this setting, for use in an error message."""
    variable, path = f"ICE_{name.upper()}", ice_home() / "settings.yaml"
    return variable if os.environ.get(variable) else f"{path}, line {read_settings(path)[name][1]}"


def user_number(name: str) -> int:
    value = user_setting(name)
    if not (re.fullmatch("[0-9]{1,20}", value) and 0 < int(value) <= _LARGEST):
        raise IceError(
            f"ICE_{name.upper()} is {reprlib.repr(value)}.", "Set it to a number above zero, of at most 12 digits."
        )
    return int(value)


def is_switched_on(variable: str) -> bool:
    """Read a switch, which is on unless this variable or the user's setting of that name says otherwise."""
    name = variable.removeprefix("ICE_").lower()
    value = user_setting(name) if name in _USER_DEFAULTS else os.environ.get(variable) or "on"
    if (is_on := _SWITCH.get(value.strip().lower())) is None:
        raise IceError(f"{variable} is {reprlib.repr(value)}.", "Set it to on or off.")
    return is_on


def save_user_settings(values: Mapping[str, str]) -> None:
    """Save these settings, keeping the file's other lines and comments."""
    import json

    path = ice_home() / "settings.yaml"
    replaced = {line for name, (_, line) in read_settings(path).items() if name in values}
    old = (decode(path.read_bytes()) or "").splitlines() if path.is_file() else []
    kept = [line for number, line in enumerate(old, 1) if number not in replaced]
    new = [f"{name}: {json.dumps(value)}" for name, value in values.items()]
    write_atomically(path, "\n".join([*kept, *new, ""]).encode())


def read_settings(path: Path) -> dict[str, tuple[Any, int]]:
    """Return each setting's value and line number. A missing file has no settings."""
    if not path.is_file():
        return {}
    data = path.read_bytes()
    # What looks binary gets an error with its line.
    text = decode(data) or data.decode("utf-8", "replace")
    if re.fullmatch(r"format: 1\n(?:(?:#.*)?\n)*", text):  # A new vault's, which is not worth importing yaml for.
        return {"format": (1, 1)}
    return _parsed(path, text)


@lru_cache(maxsize=8)
def _parsed(path: Path, text: str) -> dict[str, tuple[Any, int]]:
    import yaml

    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.reader.ReaderError as error:
        raise _bad(path, text.count("\n", 0, error.position) + 1, "it holds a control character") from error
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        raise _bad(path, mark.line + 1 if mark else 1, str(error.problem)) from error
    except (RecursionError, ValueError, OverflowError) as error:  # Endless brackets, or an escape past Unicode.
        lines = enumerate(text.split("\n"), 1)
        line = next((n for n, each in lines if re.search(r"\\U|[\[{]", each.partition("#")[0])), 1)
        raise _bad(path, line, "that value cannot be read") from error
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise _bad(path, root.start_mark.line + 1, "expected `name: value`")
    found = {}
    for key, node in root.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise _bad(path, line, "expected `name: value`")
        try:
            value = yaml.SafeLoader("").construct_object(node, deep=True)
        except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError, ArithmeticError) as error:
            raise _bad(path, line, f"the value of {key.value!r} cannot be read") from error  # Each tag fails its way.
        if type(value) is int and abs(value) > _LARGEST:
            raise _bad(path, line, f"the value of {key.value!r} is too large")
        found[key.value] = value, line
    return found


def validate_settings(path: Path, found: dict[str, tuple[Any, int]], defaults: Mapping[str, Any]) -> dict[str, Any]:
    for name, (value, line) in found.items():
        if name not in defaults:
            raise _bad(path, line, f"unknown setting {name!r} (known: {', '.join(defaults)})")
        if type(value) is not type(defaults[name]) or (type(value) is int and value < 1):
            raise _bad(path, line, f"{name} needs a value such as {defaults[name]!r}, not {reprlib.repr(value)}")
        if type(value) is str and re.search(r"[\x00-\x08\x0b-\x1f\ud800-\udfff]", value):
            raise _bad(path, line, "it holds a control character")
    return {**defaults, **{name: value for name, (value, _) in found.items()}}


def _bad(path: Path, line: int, problem: str) -> IceError:
    return IceError(f"{path}, line {line}: {problem}.", "Correct or delete that line.")
