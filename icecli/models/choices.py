"""Where the user chose to send conversations: the chat model's address, and each vault's curator.

Both are kept under ICE_HOME, so neither can sync or arrive with someone else's vault.
"""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from icecli.base.errors import IceError
from icecli.base.files import ice_home, write_atomically
from icecli.base.ids import make_id

# The variable that names each provider's address, and the address when it is not set.
ADDRESSES = {
    "ollama": ("OLLAMA_HOST", "http://127.0.0.1:11434"),
    "openai": ("OPENAI_BASE_URL", "https://api.openai.com/v1"),
    "anthropic": ("ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
    "gemini": ("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com/"),
}
_CHAT_FILE = "chat-model.json"
_VERDICTS_FILE = "model-checks.json"


@dataclass(frozen=True)
class Choice:
    """A model's full name, and its server's address. A local model or a program has no address."""

    name: str
    address: str = ""


def address_in_environment(name: str) -> str:
    """Return the address that this shell gives to a model's provider, or "" if the model has no provider."""
    variable, default = ADDRESSES.get(name.partition(":")[0], ("", ""))
    return os.environ.get(variable, "").strip() or default


def chat_choice() -> Choice | None:
    """Return what `ice model use` last chose. settings.yaml has the name too, which may have been edited since."""
    return _read(ice_home() / _CHAT_FILE, "ice model use NAME")


def save_chat_choice(choice: Choice) -> None:
    _write(ice_home() / _CHAT_FILE, choice)


def curator_of(vault: Path) -> Choice | None:
    """Return the model that may read this vault's conversations, if the user has chosen one."""
    return _read(_curator_file(vault), "ice model use NAME --curator")


def has_curator_choice(vault: Path) -> bool:
    """Return whether the user has chosen a curator for this vault, counting `none` as a choice."""
    return _curator_file(vault).exists()


def save_curator(vault: Path, choice: Choice) -> None:
    _write(_curator_file(vault), choice)


def turn_off_curators() -> None:
    for path in (ice_home() / "curators").glob("*.json"):
        _write(path, Choice("none"))


def verdicts() -> dict[str, bool]:
    """Return whether each model that `ice model check` has tested passed, by its name."""
    path = ice_home() / _VERDICTS_FILE
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise IceError(f"{path} is damaged.", "Delete it, and run `ice model check`.") from error


def save_verdict(name: str, passed: bool) -> None:
    write_atomically(ice_home() / _VERDICTS_FILE, json.dumps({**verdicts(), name: passed}).encode())


def _read(path: Path, command: str) -> Choice | None:
    try:
        saved = json.loads(path.read_bytes())
        return Choice(str(saved["name"]), str(saved["address"]))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError) as error:
        raise IceError(f"{path} is damaged.", f"Choose the model again: `{command}`.") from error


def _write(path: Path, choice: Choice) -> None:
    write_atomically(path, json.dumps(asdict(choice)).encode())


def _curator_file(vault: Path) -> Path:
    return ice_home() / "curators" / f"{make_id(ascii(str(vault.resolve())))}.json"
