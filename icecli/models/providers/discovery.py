"""Asks a server with an OpenAI-style `/models` route for a model's window. The proxy and the provider share this."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from icecli.models.providers.base import Facts, positive

# Takes a path relative to the base URL, and a body if it is a POST. Returns the JSON, or {} if there is no such route.
Fetch = Callable[[str, dict[str, Any] | None], Any]
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length", "max_input_tokens")


def server_facts(fetch: Fetch, model: str) -> Facts:
    """Return the model's window, whether it takes tools, and the kind of server as its one feature."""
    listed = fetch("models", None).get("data") or []
    is_alone = len(listed) == 1 and listed[0].get("owned_by") == "llamacpp"  # It answers to any name.
    names = (model, f"{model}:latest")
    entry: dict[str, Any] = next((entry for entry in listed if is_alone or entry["id"] in names), {})
    windows, server, takes_tools = [entry.get(name) for name in _WINDOW_FIELDS], str(entry.get("owned_by")), True
    if server == "llamacpp":
        props = fetch(f"../props?{urlencode({'model': model})}", None)
        windows += [(entry.get("meta") or {}).get(name) for name in ("n_ctx", "n_ctx_train")]
        windows.append(props.get("default_generation_settings", {}).get("n_ctx"))
        takes_tools = props.get("chat_template_caps", {}).get("supports_tools", True)
    elif (server == "library" or ":" in entry.get("id", "")) and not any(windows):  # As Ollama lists its models.
        loaded = _loaded_in_ollama(fetch)
        if loaded is not None and entry["id"] not in loaded:  # Only a loaded model shows its window.
            fetch("../api/generate", {"model": entry["id"]})
            loaded = _loaded_in_ollama(fetch)
        if loaded is not None:
            windows, server = [loaded.get(entry["id"])], "ollama"
    window = min(filter(None, map(positive, windows)), default=None)
    return Facts(window, takes_tools=takes_tools, features=frozenset({server}))


def _loaded_in_ollama(fetch: Fetch) -> dict[str, object] | None:
    """Return the window of each loaded model, or None if the server is not Ollama."""
    models = fetch("../api/ps", None).get("models")
    return None if models is None else {model["name"]: model.get("context_length") for model in models}
