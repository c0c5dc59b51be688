"""`ice model pull`, against a loopback hub: the real one has no repository with these faults."""

import hashlib
import json
import os
import random
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import ICE, PATIENCE, SMALL_MODEL, eventually, ice, write
from huggingface_hub.constants import DOWNLOAD_CHUNK_SIZE
from servers.running import program

from icecli import IceError
from icecli.base.report import Reporter
from icecli.models import catalog
from icecli.models.hub import cached
from icecli.models.language import Options
from icecli.sdk import models

REPO = "hf:some/model"
SHARDS = [f"Q4_K_M/m-Q4_K_M-0000{number}-of-00003.gguf" for number in (1, 2, 3)]


class Hub(ThreadingHTTPServer):
    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), Handler)
        self.cache, self.commit = cache, "a" * 40
        self.files, self.downloads, self.forbidden = {}, [], set()
        self.stalls_after, self.released = None, threading.Event()
        self.env = {"HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}", "HF_HUB_CACHE": str(cache)}

    def pull(self, name=REPO, status=0):
        return ice("model", "pull", name, env=self.env, status=status)

    def incomplete(self):
        return list(self.cache.rglob("*.incomplete"))


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        data = self.server.files.get(self.path.partition("/resolve/main/")[2])
        if data is None:
            return self.start(404, 0)
        about = {"X-Repo-Commit": self.server.commit, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
        return self.start(200, len(data), about)

    def do_GET(self):
        hub = self.server
        if "/tree/" in self.path:
            listed = [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in hub.files.items()]
            data = json.dumps(listed).encode()
            self.start(200, len(data))
            self.wfile.write(data)
            return
        name = self.path.partition("/resolve/main/")[2]
        if name in hub.forbidden or name not in hub.files:
            self.start(403, 0)
            return
        first = int(self.headers.get("Range", "0").removeprefix("bytes=").partition("-")[0])
        data = hub.files[name]
        hub.downloads.append((name, first))
        span = {"Content-Range": f"bytes {first}-{len(data) - 1}/{len(data)}"} if first else {}
        self.start(206 if first else 200, len(data) - first, span)
        self.wfile.write(data[first : hub.stalls_after])
        if hub.stalls_after:
            hub.released.wait(PATIENCE)

    def start(self, status, length, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(length), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub(tmp_path / "hub") as server:
        monkeypatch.setenv("HF_HUB_CACHE", str(server.cache))
        monkeypatch.delenv("HF_TOKEN", raising=False)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture
def sharded(hub):
    hub.files = {name: name.encode() for name in ("m-Q2_K.gguf", "mmproj-Q4_K_M.gguf", *SHARDS)}
    return hub


@pytest.mark.parametrize("name", [REPO, f"{REPO}/{SHARDS[1]}"], ids=["repository", "one-shard"])
def test_a_model_in_shards_is_pulled_whole(sharded, name):
    assert "in use" in sharded.pull(name).stdout
    assert [file for file, _ in sharded.downloads] == SHARDS
    [used] = [model for model in models.available() if model.in_use]
    assert used.path.endswith(SHARDS[0]) and used.bytes == sum(map(len, SHARDS))
    assert {model.path for model in models.available()} == {used.path, None}


def test_some_of_the_shards_are_no_model_and_are_not_pulled_twice(sharded):
    sharded.forbidden = {SHARDS[2]}
    assert "pull it again to resume" in sharded.pull(status=1).stderr
    assert not any(model.path for model in models.available()) and catalog.ready_name() is None
    for name in (REPO, f"{REPO}/{SHARDS[0]}"):
        with pytest.raises(IceError, match="ice model pull"):
            models.use(name)

    sharded.forbidden, sharded.commit = set(), "b" * 40  # Its README, say, has changed meanwhile.
    assert "in use" in sharded.pull().stdout
    assert [file for file, _ in sharded.downloads] == SHARDS
    assert sorted(os.listdir(Path(models.use(REPO).path).parent)) == [Path(shard).name for shard in SHARDS]


def test_a_worse_file_that_is_here_does_not_stand_in_for_the_best(sharded):
    sharded.pull(f"{REPO}/m-Q2_K.gguf")
    sharded.forbidden = {SHARDS[1]}
    assert "Keeping m-Q2_K.gguf" in sharded.pull().stderr
    sharded.forbidden = set()
    assert SHARDS[0] in sharded.pull().stdout


def test_a_shard_that_is_missing_from_a_folder_is_named(tmp_path):
    write(tmp_path, dict.fromkeys(SHARDS[:2], "x"))
    with pytest.raises(IceError, match=r"00003-of-00003\.gguf does not exist"):
        models.use(str(tmp_path / SHARDS[0]))
    write(tmp_path, {SHARDS[2]: "x"})
    assert models.use(str(tmp_path / SHARDS[2])).path == str(tmp_path / SHARDS[0])


@pytest.mark.extra
def test_llama_cpp_runs_the_shards_that_were_pulled(gguf, hub, tmp_path):
    split = [program("llama-gguf-split"), "--split-max-size", "100M", gguf, tmp_path / "m-Q8_0"]
    subprocess.run(split, check=True, capture_output=True)
    hub.files = {path.name: path.read_bytes() for path in tmp_path.glob("*.gguf")}
    assert len(hub.files) == 2
    hub.pull()
    asked = [{"role": "user", "content": "What is the capital of France?"}]
    *texts, _ = catalog.open_model(None, Reporter(), 256).stream(asked, Options(12, temperature=0))
    assert "Paris" in "".join(texts)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda ending: ending.name)
def test_an_interrupted_pull_resumes(hub, ending):
    data = hub.files["m.gguf"] = random.Random(1).randbytes(DOWNLOAD_CHUNK_SIZE + 2000)
    hub.stalls_after = DOWNLOAD_CHUNK_SIZE + 1000
    with subprocess.Popen(
        [*ICE, "model", "pull", REPO],
        env=os.environ | hub.env,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it ignored.
    ) as pulling:
        eventually(lambda: any(part.stat().st_size == DOWNLOAD_CHUNK_SIZE for part in hub.incomplete()))
        pulling.send_signal(ending)
        assert "Traceback" not in pulling.stderr.read()
    assert not any(model.path for model in models.available())

    hub.stalls_after = None
    assert "Resuming m.gguf: 10 MB" in hub.pull().stderr
    assert hub.downloads == [("m.gguf", 0), ("m.gguf", DOWNLOAD_CHUNK_SIZE)]
    assert Path(models.use(REPO).path).read_bytes() == data and not hub.incomplete()


def test_a_damaged_download_is_not_kept(hub):
    data = hub.files["m.gguf"] = b"the weights"
    blob = f"models--some--model/blobs/{hashlib.sha256(data).hexdigest()}"
    write(hub.cache, {f"{blob}.incomplete": "oops", f"{blob}.1a2b3c4d.incomplete": "left by the hub's client"})
    assert "arrived damaged" in hub.pull(status=1).stderr
    assert not hub.incomplete()
    hub.pull()
    assert Path(models.use(REPO).path).read_bytes() == data


TOKENIZER = {"pre_tokenizer": {"type": "ByteLevel"}, "model": {"type": "BPE"}}


@pytest.mark.extra
@pytest.mark.parametrize(
    "rope",
    [
        {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500000.0}},
        {"rope_scaling": {"type": "linear", "factor": 2.0}},
    ],
    ids=lambda rope: next(iter(rope)),
)
def test_scaled_positions_are_refused_before_the_weights_are_downloaded(hub, rope):
    described = {"config.json": {"model_type": "llama", **rope}, "tokenizer.json": TOKENIZER}
    hub.files = {"model.safetensors": b"weights"} | {name: json.dumps(it).encode() for name, it in described.items()}
    assert "scales its positions" in hub.pull(status=1).stderr
    assert {name for name, _ in hub.downloads} == set(described)


@pytest.mark.extra
@pytest.mark.parametrize(
    ("rope", "theta"),
    [
        ({"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}, 500),
        ({"rope_parameters": {"rope_type": "default"}, "rope_theta": 600.0}, 600),
        ({"rope_parameters": None, "rope_scaling": None, "rope_theta": 700.0}, 700),
        ({}, 10000),
    ],
)
def test_rope_theta_is_read_wherever_it_is(gguf, tmp_path, rope, theta):
    from gguf import GGUFReader

    from icecli.models.convert import convert, require_convertible

    real = json.loads(cached(SMALL_MODEL.removeprefix("hf:"), "config.json").read_bytes())
    config = {key: value for key, value in real.items() if not key.startswith("rope")} | rope | {"vocab_size": 1}
    tokenizer = TOKENIZER | {"model": {"type": "BPE", "vocab": {"a": 0}, "merges": ["a a"]}, "added_tokens": []}
    header = json.dumps({"model.norm.weight": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    weights = len(header).to_bytes(8, "little") + header + bytes(4)
    files = {"config.json": json.dumps(config), "tokenizer.json": json.dumps(tokenizer), "model.safetensors": weights}
    write(tmp_path, files)
    require_convertible("some/model", config, tokenizer)
    convert(tmp_path, tmp_path / "m.gguf", Reporter())
    assert GGUFReader(tmp_path / "m.gguf").get_field("llama.rope.freq_base").contents() == theta
