"""Which model a name means, where it is kept, and how to get it."""

import json
import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from icecli.base.errors import BadArgument, IceError
from icecli.base.files import ice_home
from icecli.base.report import Reporter
from icecli.base.settings import DEFAULT_GGUF, origin_of, save_user_settings, user_number, user_setting
from icecli.models import hub, llama, programs
from icecli.models.language import LanguageModel

PROVIDERS = ("ollama", "openai", "anthropic", "gemini")
SMALL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
_HUB_NAME = re.compile(r"hf:(\w[\w.-]*/\w[\w.-]*)(?:/((?:\w[\w.-]*/)*\w[\w.+-]*\.gguf))?")
_SMALL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


@dataclass(frozen=True)
class ModelInfo:
    name: str
    path: str | None
    bytes: int
    in_use: bool


class ModelMissing(IceError):
    """The model that would be used has not been downloaded."""


def resolve(name: str | None) -> str:
    """The full name, checked. None means the one in use."""
    setting = ""
    if not name:
        name = user_setting(setting := "model")
    if name == "local":
        name = user_setting(setting := "local_model")
    kind, _, rest = name.partition(":")
    if programs.is_program(name):
        return programs.open_program(name).name
    if name == "none" or (kind in PROVIDERS and rest) or _HUB_NAME.fullmatch(name):
        return name
    if name.lower().endswith(".gguf") and kind != "hf":
        return str(Path(name).expanduser().absolute())
    place = f"{origin_of(setting)}: " if setting else ""
    raise (IceError if setting else BadArgument)(
        f"{place}{name!r} names no model.",
        "Give none, local, a .gguf path, hf:OWNER/REPO[/FILE.gguf], command:PROGRAM ARGS, or agent:, ollama:, "
        "openai:, anthropic: or gemini: and a name.",
    )


def open_if_ready(name: str | None, reporter: Reporter) -> LanguageModel | None:
    """A model that was asked for by name must work. The one in use is passed over if it is not there."""
    is_wanted = resolve(name) != "none" if name else ready_name() is not None
    return open_model(name, reporter) if is_wanted else None


def ready_name() -> str | None:
    """The model in use, unless that is none, or a local one that is not there."""
    full = resolve(None)
    is_ready = not _is_local(full) or (_file(full) is not None and llama.is_installed())
    return full if is_ready and full != "none" else None


def open_model(name: str | None, reporter: Reporter, window: int | None = None) -> LanguageModel:
    """A hub model that is named outright is downloaded; the default, which is large, only by `pull`."""
    full = resolve(name)
    if full == "none":
        raise IceError(
            "This needs a language model.",
            "Pass `model`, or choose one with `ice model use`.",
            command_remedy="Pass --model, or choose one with `ice model use`.",
        )
    if programs.is_program(full):
        return programs.open_program(full, window)
    if not _is_local(full):
        provider = import_module(f"icecli.models.providers.{full.partition(':')[0]}")
        model: LanguageModel = provider.Model(full, window or user_number("window"))
        return model
    llama.require_llama()
    path = _file(full) or (_download(full, reporter) if name == full and full.startswith("hf:") else None)
    if path is None and full.startswith("hf:"):
        raise ModelMissing(
            f"{full} is not downloaded.",
            "Run `ice model pull`, or pass `model`.",
            command_remedy="Run `ice model pull`, or pass --model.",
        )
    if path is None:
        raise IceError(f"{full} does not exist.", "Check the path.")
    reporter.progress(f"Loading {path.name}", 0, 0)
    return llama.load_llama(path, window or user_number("local_window"))


def pull(name: str | None, reporter: Reporter) -> ModelInfo:
    """The first model pulled becomes the one in use."""
    full = resolve(name or "local")
    if not full.startswith("hf:"):
        raise BadArgument(f"{full} is nothing to download.", f"Name a hub model, such as {SMALL}.")
    try:
        path = _file(full) or _download(full, reporter)
    except hub.DownloadFailed as error:
        offer = f" To try a small one (270 MB), run `ice model pull {SMALL}`." if full == DEFAULT_GGUF else ""
        raise IceError(error.problem, error.remedy + offer) from error
    if user_setting("model") == "local" and _file(resolve("local")) is None:
        use(full)
    return _info(full, path)


def use(name: str) -> ModelInfo:
    full = resolve(name)
    if programs.is_program(full):
        full = programs.for_any_folder(full)
        programs.open_program(full).require_installed()
    is_local = _is_local(full)
    if is_local and _file(full) is None:
        remedy = f"Run `ice model pull {full}`." if full.startswith("hf:") else "Check the path."
        raise IceError(f"{full} is not on this machine.", remedy)
    save_user_settings({"model": "local", "local_model": full} if is_local else {"model": full})
    return _info(full, _file(full))


def list_models() -> list[ModelInfo]:
    converted = [f"hf:{path.stem.replace('--', '/', 1)}" for path in sorted((ice_home() / "models").glob("*.gguf"))]
    names = [resolve(None), resolve("local"), DEFAULT_GGUF, *converted]
    names += [f"hf:{repo}/{file}" for repo, file in hub.cached_files("*.gguf")]
    names += programs.installed_agents()
    return [_info(name, _file(name)) for name in dict.fromkeys(names)]


def _info(name: str, path: Path | None) -> ModelInfo:
    return ModelInfo(name, str(path) if path else None, path.stat().st_size if path else 0, name == resolve(None))


def _is_local(name: str) -> bool:
    return name != "none" and name.partition(":")[0] not in PROVIDERS and not programs.is_program(name)


def _file(name: str) -> Path | None:
    if not (found := _HUB_NAME.fullmatch(name)):
        return Path(name) if name.lower().endswith(".gguf") and Path(name).is_file() else None
    repo, file = found.groups()
    if not file and _converted(repo).is_file():
        return _converted(repo)
    file = file or _best_gguf([file for owner, file in hub.cached_files("*.gguf") if owner == repo])
    return hub.cached(repo, file) if file else None


def _converted(repo: str) -> Path:
    return ice_home() / "models" / f"{repo.replace('/', '--')}.gguf"


def _best_gguf(files: list[str]) -> str | None:
    whole = [f for f in files if f.endswith(".gguf") and "mmproj" not in f and not re.search(r"-\d+-of-\d+", f)]
    return min(whole, key=lambda f: ("Q4_K_M" not in f.upper(), "Q8_0" not in f.upper(), f), default=None)


def _download(name: str, reporter: Reporter) -> Path:
    found = _HUB_NAME.fullmatch(name)
    assert found
    repo, file = found.groups()
    files = [file] if file else hub.list_files(repo)
    if gguf := _best_gguf(files) or file:
        return _fetch(repo, [gguf], reporter)[0]
    llama.require_llama()
    from icecli.models.convert import check_convertible, convert

    weights = [file for file in files if re.fullmatch(r"model[\w-]*\.safetensors", file)]
    if not weights or not set(_SMALL_FILES[:2]) <= set(files):
        raise IceError(f"{repo} has no GGUF, and no safetensors with a tokenizer.json.", "Name another repository.")
    small = [hub.download(repo, file) for file in _SMALL_FILES if file in files]
    check_convertible(repo, *(json.loads(path.read_bytes()) for path in small[:2]))
    convert(_fetch(repo, weights, reporter)[0].parent, _converted(repo), reporter)
    return _converted(repo)


def _fetch(repo: str, files: list[str], reporter: Reporter) -> list[Path]:
    if size := sum(hub.remote_size(repo, file) for file in files if not hub.cached(repo, file)):
        reporter.notice(f"Downloading {size / 1e6:,.0f} MB from {repo}.")
    return [hub.download(repo, file, reporter) for file in files]
