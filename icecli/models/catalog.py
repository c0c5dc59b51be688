"""Which model a name means, where it is kept, and how to get it."""

import json
import os
import re
import shutil
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from icecli.base.errors import BadArgument, IceError
from icecli.base.files import ice_home
from icecli.base.report import Reporter
from icecli.base.settings import DEFAULT_GGUF, origin_of, save_user_settings, user_number, user_setting
from icecli.models import choices, hub, llama, programs
from icecli.models.choices import Choice
from icecli.models.language import LanguageModel

PROVIDERS = tuple(choices.ADDRESSES)
SMALL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
_HUB_NAME = re.compile(r"hf:(\w[\w.-]*/\w[\w.-]*)(?:/((?:\w[\w.-]*/)*\w[\w.+-]*\.gguf))?")
_SHARD = re.compile(r"-\d{5}(?=-of-(\d{5})\.gguf$)")
_SMALL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_KEY_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
}


@dataclass(frozen=True)
class ModelInfo:
    name: str
    path: str | None
    bytes: int
    in_use: bool
    address: str = ""


class ModelMissing(IceError):
    """The model that would be used has not been downloaded."""


def resolve(name: str | None) -> str:
    """Return the full name, checked. None means the one in use."""
    setting = ""
    if not name:
        name = user_setting(setting := "model")
    if name == "local":
        name = user_setting(setting := "local_model")
    kind, _, rest = name.partition(":")
    if programs.is_program(name):
        return programs.open_program(name).name
    if name == "none" or (kind in PROVIDERS and rest):
        return name
    if _HUB_NAME.fullmatch(name):
        return _first_shard(name)
    if name.lower().endswith(".gguf") and kind != "hf":
        return _first_shard(str(Path(name).expanduser().absolute()))
    place = f"{origin_of(setting)}: " if setting else ""
    raise (IceError if setting else BadArgument)(
        f"{place}{name!r} names no model.",
        "Give none, local, a .gguf path, hf:OWNER/REPO[/FILE.gguf], command:PROGRAM ARGS, or agent:, ollama:, "
        "openai:, anthropic: or gemini: and a name.",
    )


def open_curator(vault: Path, name: str | None, reporter: Reporter) -> LanguageModel | None:
    """Open the named model, or else this vault's curator if it has one. The chat model never stands in for it."""
    full = resolve(name) if name else curator_name(vault)
    if full in (None, "none"):
        return None
    saved = choices.curator_of(vault)
    return open_model(name or full, reporter, address=saved.address if saved and saved.name == full else "")


def curator_name(vault: Path) -> str | None:
    """Return this vault's curator, or None if it has none or its local model is gone."""
    saved = choices.curator_of(vault)
    return saved.name if saved and _is_ready(saved.name) else None


def ready_name() -> str | None:
    """Return the chat model, or None if there is none or its local model is gone."""
    full = resolve(None)
    return full if _is_ready(full) else None


def _is_ready(full: str) -> bool:
    return full != "none" and (not _is_local(full) or (_file(full) is not None and llama.is_installed()))


def open_model(name: str | None, reporter: Reporter, window: int | None = None, address: str = "") -> LanguageModel:
    """Open a model. A hub model that is named outright is downloaded; the default, which is large, only by `pull`."""
    full = resolve(name)
    if full == "none":
        raise IceError(
            "This needs a language model.",
            "Name a model, or choose a default with `ice model use`.",
        )
    if programs.is_program(full):
        return programs.open_program(full, window)
    if not _is_local(full):
        provider = import_module(f"icecli.models.providers.{full.partition(':')[0]}")
        model: LanguageModel = provider.Model(
            full, window or user_number("window"), address or _address(full, bool(name), reporter)
        )
        return model
    llama.require_llama()
    path = _file(full) or (_download(full, reporter) if name == full and full.startswith("hf:") else None)
    if path is None and full.startswith("hf:"):
        raise ModelMissing(
            f"{full} is not downloaded.",
            "Run `ice model pull`, or name another model.",
        )
    if path is None:
        raise _no_such_file(full)
    reporter.progress(f"Loading {path.name}", 0, 0)
    return llama.load_llama(path, window or user_number("local_window"))


def _address(full: str, is_named: bool, reporter: Reporter) -> str:
    """Return the saved address for the model that was chosen, and this shell's address for any other."""
    provider, here = full.partition(":")[0], choices.address_in_environment(full)
    variable = choices.ADDRESSES[provider][0]
    if (saved := choices.chat_choice()) and saved.name == full:
        if os.environ.get(variable) and here != saved.address:
            reporter.notice(f"{variable} is ignored: {full} was chosen at another address. `ice model use` changes it.")
        return saved.address
    is_on_this_machine = provider == "ollama" and not os.environ.get(variable)
    if is_named or os.environ.get("ICE_MODEL") or is_on_this_machine:
        return here
    raise IceError(
        f"No address is saved for {full}, so it was not called.",
        f"Run `ice model use {full}` once, with {variable} set if it is on a server of your own.",
    )


def pull(name: str | None, reporter: Reporter) -> ModelInfo:
    """Download a model. The first one pulled becomes the chat model."""
    full = resolve(name or "local")
    if not full.startswith("hf:"):
        raise BadArgument(f"{full} is nothing to download.", f"Name a hub model, such as {SMALL}.")
    try:
        path = _download_best(full, reporter)
    except hub.DownloadFailed as error:
        offer = f" To try a small one (270 MB), run `ice model pull {SMALL}`." if full == DEFAULT_GGUF else ""
        raise IceError(error.problem, error.remedy + offer) from error
    if user_setting("model") == "local" and _file(resolve("local")) is None:
        use(full)
    return _info(full, path)


def use(name: str, curator_for: Path | None = None) -> ModelInfo:
    """Choose the chat model, or else one vault's curator. Its address is saved with it."""
    full = resolve(name)
    if programs.is_program(full):
        full = programs.for_any_folder(full)
        programs.open_program(full).require_installed()
    is_local = _is_local(full)
    if is_local and _file(full) is None:
        if not full.startswith("hf:"):
            raise _no_such_file(full)
        raise IceError(f"{full} is not on this machine.", f"Run `ice model pull {full}`.")
    address = choices.address_in_environment(full)
    if curator_for:
        choices.save_curator(curator_for, Choice(full, address))
    else:
        choices.save_chat_choice(Choice(full, address))
        save_user_settings({"model": "local", "local_model": full} if is_local else {"model": full})
    if full == "none" and not curator_for:
        choices.turn_off_curators()
    return replace(_info(full, _file(full)), address=address)


def list_models() -> list[ModelInfo]:
    converted = [f"hf:{path.stem.replace('--', '/', 1)}" for path in sorted((ice_home() / "models").glob("*.gguf"))]
    names = [resolve(None), resolve("local"), DEFAULT_GGUF, *converted]
    names += [f"hf:{repo}/{_first_shard(file)}" for repo, file in hub.cached_files("*.gguf")]
    names += programs.installed_agents()
    return [_info(name, _file(name)) for name in dict.fromkeys(names)]


def _info(name: str, path: Path | None) -> ModelInfo:
    size = sum(Path(shard).stat().st_size for shard in _shards(str(path))) if path else 0
    return ModelInfo(name, str(path) if path else None, size, name == resolve(None))


def _is_local(name: str) -> bool:
    return name != "none" and name.partition(":")[0] not in PROVIDERS and not programs.is_program(name)


def _file(name: str) -> Path | None:
    """Return the file to load, if the whole model is on this machine."""
    if not (found := _HUB_NAME.fullmatch(name)):
        return Path(name) if name.lower().endswith(".gguf") and not _missing_shard(name) else None
    repo, file = found.groups()
    if not file and _converted(repo).is_file():
        return _converted(repo)
    file = file or _best_gguf([file for owner, file in hub.cached_files("*.gguf") if owner == repo])
    path = hub.cached(repo, file) if file else None
    return path if path and not _missing_shard(str(path)) else None


def _first_shard(name: str) -> str:
    """A large GGUF is split into NAME-00001-of-00003.gguf and so on. llama.cpp opens the first, and finds the rest."""
    return _SHARD.sub("-00001", name)


def _shards(name: str) -> list[str]:
    total = int(found[1]) if (found := _SHARD.search(name)) else 0
    return [_SHARD.sub(f"-{number:05}", name) for number in range(1, total + 1)] or [name]


def _missing_shard(path: str) -> str | None:
    return next((shard for shard in _shards(path) if not Path(shard).is_file()), None)


def _no_such_file(path: str) -> IceError:
    remedy = "Put all the shards in one folder." if _SHARD.search(path) else "Check the path."
    return IceError(f"{_missing_shard(path)} does not exist.", remedy)


def _converted(repo: str) -> Path:
    return ice_home() / "models" / f"{repo.replace('/', '--')}.gguf"


def _best_gguf(files: list[str]) -> str | None:
    def rank(file: str) -> tuple[bool, bool, int, str]:
        return "Q4_K_M" not in file.upper(), "Q8_0" not in file.upper(), len(_shards(file)), file

    models = {_first_shard(file) for file in files if file.endswith(".gguf") and "mmproj" not in file}
    return min((model for model in models if set(_shards(model)) <= set(files)), key=rank, default=None)


def _download_best(name: str, reporter: Reporter) -> Path:
    """A repository's file that is here already may not be its best one."""
    found, path = _HUB_NAME.fullmatch(name), _file(name)
    assert found
    repo, file = found.groups()
    if path and (file or path == _converted(repo) or "Q4_K_M" in path.name.upper()):
        return path
    try:
        return _download(name, reporter)
    except hub.DownloadFailed as error:
        if path is None:
            raise
        reporter.notice(f"{error.problem} Keeping {path.name}.")
        return path


def _download(name: str, reporter: Reporter) -> Path:
    found = _HUB_NAME.fullmatch(name)
    assert found
    repo, file = found.groups()
    files = [] if file else hub.list_files(repo)
    if gguf := file or _best_gguf(files):
        return _fetch(repo, _shards(gguf), reporter)
    llama.require_llama()
    from icecli.models.convert import convert, require_convertible

    weights = [file for file in files if re.fullmatch(r"model[\w-]*\.safetensors", file)]
    if not weights or not set(_SMALL_FILES[:2]) <= set(files):
        raise IceError(f"{repo} has no GGUF, and no safetensors with a tokenizer.json.", "Name another repository.")
    require_convertible(repo, *(json.loads(hub.download(repo, file).read_bytes()) for file in _SMALL_FILES[:2]))
    small = [file for file in _SMALL_FILES if file in files]
    convert(_fetch(repo, [*small, *weights], reporter).parent, _converted(repo), reporter)
    return _converted(repo)


def _fetch(repo: str, files: list[str], reporter: Reporter) -> Path:
    """Return the path of the first file, which has the others beside it."""
    if size := sum(hub.remote_size(repo, file) for file in files if not hub.cached(repo, file)):
        reporter.notice(f"Downloading {size / 1e6:,.0f} MB from {repo}.")
    for file in files:
        hub.download_weights(repo, file, reporter)
    # If the repository has changed since an earlier try, that try's files are in another revision's folder.
    paths = [hub.download_weights(repo, file, reporter) for file in files]
    return paths[0]


def require_chosen(name: str | None, command: str = "chat") -> None:
    """Raise an error that lists the usable models, if none is named or chosen. No model is run or contacted."""
    if resolve(name) not in ("none", DEFAULT_GGUF) or name or ready_name():
        return
    choices = _usable_models()
    commands = {f"ice {command} --model {model}": about for model, about in choices.items()}
    if command == "serve":
        commands = {"ice serve --upstream URL": "passes requests on to a provider", **commands}
    width = max(map(len, commands))
    listed = [f"  {command:{width}}  {about}" for command, about in commands.items()]
    raise IceError(
        "No language model is chosen.",
        "\n".join(["Name a model, as in one of these:", *listed, "`ice model use MODEL` makes one the default."]),
    )


def _usable_models() -> dict[str, str]:
    choices = dict.fromkeys(programs.installed_agents(), "installed; uses your own quota")
    choices["ollama:NAME"] = (
        "installed; see `ollama list`" if shutil.which("ollama") else "needs Ollama, from ollama.com"
    )
    for provider, variables in _KEY_VARIABLES.items():
        key = next(filter(os.environ.get, variables), None)
        choices[f"{provider}:NAME"] = f"{key} is set" if key else f"needs {variables[0]}"
    choices["local"] = (
        "after `ice model pull` (2.5 GB)" if llama.is_installed() else "says what to install to run one here"
    )
    return choices
