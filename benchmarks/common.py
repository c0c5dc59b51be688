"""What the benchmarks share: data, scratch vaults, the token counter and the plain FTS5 baseline."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import apsw
import numpy as np

from icecli import Vault
from icecli.models.encoder import download_encoder, installed_encoder, load_encoder

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def read_jsonl(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line.strip()]


@contextmanager
def scratch_vault(keep: Path | None = None) -> Iterator[Vault]:
    """With a home of its own, so that the user's global vault stays out. In the folder `keep`, it lasts."""
    with nullcontext(keep.resolve()) if keep else tempfile.TemporaryDirectory() as folder:
        os.environ.update(ICE_HOME=f"{folder}/home", ICE_TENANT=Path(folder).name)
        with Vault.init(Path(folder, "vault"), on_notice=lambda _: None) as vault:
            yield vault


def tool_outputs(folder: Path) -> list[str]:
    """Those in a folder of trajectories, in OpenAI's or Anthropic's shape."""
    records = [record for path in sorted(folder.iterdir()) for record in read_jsonl(path)]
    blocks = [block for record in records if isinstance(record["content"], list) for block in record["content"]]
    results = [each for each in (*records, *blocks) if each.get("role") == "tool" or each.get("type") == "tool_result"]
    return [result["content"] for result in results]


def import_messages(vault: Vault, messages: list[dict], embed: str = "auto") -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "chat.json").write_text(json.dumps(messages))
        vault.import_transcripts(folder, embed=embed)


def loopback_provider():
    """The tests' stand-in for a paid provider, with the OpenAI client pointed at it."""
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    from provider import Provider

    provider = Provider()
    os.environ.update(OPENAI_BASE_URL=f"{provider.url}/v1", OPENAI_API_KEY="none")
    return provider


def load_token_counter():
    """Loaded here, apart from the product, so that it checks the product's count."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")).compile()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))


def text_chunks(root: Path) -> Iterator[tuple[str, str]]:
    """Each text file under 1 MB, cut at line ends into about 1,500 characters."""
    for folder, _, names in os.walk(root):
        for path in (Path(folder, name) for name in names):
            if path.is_symlink() or path.stat().st_size >= 1_000_000 or b"\0" in (data := path.read_bytes())[:8192]:
                continue
            text, start, name = data.decode("utf-8", "replace"), 0, path.relative_to(root).as_posix()
            while start < len(text):
                end = text.find("\n", start + 1500) + 1 or len(text)
                yield name, text[start:end]
                start = end


class PlainBm25:
    """A contentless porter table, searched with an OR of the query's words."""

    def __init__(self, texts: Iterable[str], path: str = ":memory:") -> None:
        self.db = apsw.Connection(path)
        self.db.execute("CREATE VIRTUAL TABLE t USING fts5 (body, content='', tokenize='porter')")
        with self.db:
            self.db.executemany("INSERT INTO t (rowid, body) VALUES (?, ?)", enumerate(texts))

    def search(self, query: str, limit: int) -> list[int]:
        match = " OR ".join(f'"{word}"' for word in dict.fromkeys(re.findall(r"[^\W_]+", query.lower())))
        return [row for (row,) in self.db.execute("SELECT rowid FROM t(?) ORDER BY rank LIMIT ?", (match, limit))]


class PlainVectors:
    """The product's encoder with nothing around it: cosine on each text as it is."""

    def __init__(self, texts: list[str]) -> None:
        download_encoder()
        self._encoder = load_encoder(*installed_encoder())
        self._matrix = self._encode(texts)

    def search(self, query: str, limit: int) -> list[int]:
        return np.argsort(-(self._matrix @ self._encode([query])[0]))[:limit].tolist()

    def _encode(self, texts: list[str]) -> np.ndarray:
        rows = np.array([np.frombuffer(vector, np.int8) for vector in self._encoder.encode(texts)], np.float32)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def print_table(header: list[str], rows: Iterable[Iterable[object]]) -> None:
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(f'{cell:.3f}' if isinstance(cell, float) else str(cell) for cell in row)} |")
    print(flush=True)
