"""The vault's shareable settings. None may name an endpoint, key, command or folder."""

from dataclasses import asdict, dataclass
from pathlib import Path

from icecli.base.errors import IceError
from icecli.base.settings import check_settings, read_settings
from icecli.vault.layout import FORMAT


@dataclass(frozen=True)
class Config:
    format: int = FORMAT
    budget: int = 4000
    embed_seconds: int = 30


def load_config(path: Path) -> Config:
    found = read_settings(path)
    version, line = found.get("format", (FORMAT, 0))
    if isinstance(version, int) and version > FORMAT:
        raise IceError(
            f"{path}, line {line}: the vault has format {version}, and this ice reads format {FORMAT}.",
            "Upgrade ice to open it.",
        )
    return Config(**check_settings(path, found, asdict(Config())))
