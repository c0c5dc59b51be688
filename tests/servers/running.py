"""The real Ollama and llama-server, each on a loopback port of its own, with a throwaway home and one thread."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress

import httpx
from helpers import PATIENCE, ROOT, eventually

MODEL = "small"
WINDOW = 1280  # Far below the 16,000 that ice assumes of a provider, and just enough for the curator's prompt.
# Ollama crashes on llama.cpp's libraries, so each has its own folder.
HOW = """Ollama and llama.cpp are needed. Get them with
    micromamba create -y -p .venv/servers/ollama -c conda-forge 'ollama=0.24.0=cpu_*'
    micromamba create -y -p .venv/servers/llama.cpp -c conda-forge 'llama.cpp=9222=cpu_*'
or set MODEL_SERVERS_PATH to the folders that hold your own ollama, llama-server and llama-gguf-split."""


def program(name):
    installed = os.pathsep.join(str(ROOT / ".venv/servers" / package / "bin") for package in ("ollama", "llama.cpp"))
    found = shutil.which(name, path=os.environ.get("MODEL_SERVERS_PATH") or installed)
    assert found, HOW
    return found


class Server:
    health = ""

    def __init__(self, folder, gguf):
        self.folder, self.gguf, self.process = folder, gguf, None
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {"HOME": str(folder), "TMPDIR": str(folder), "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

    def start(self):
        """Does nothing if it is running."""
        if self.process is None:
            with (self.folder / "log").open("ab") as log:
                self.process = subprocess.Popen(
                    self.command(), env=self.env, stdout=log, stderr=log, start_new_session=True
                )
            eventually(self._is_ready)

    def kill(self):
        """The whole group, as Ollama runs the model in a child."""
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def _is_ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text(errors="replace")[-3000:]
        with suppress(httpx.TransportError):
            return httpx.get(self.url + self.health, timeout=PATIENCE, verify=False, trust_env=False).is_success
        return False


class Ollama(Server):
    health = "/api/version"

    def __init__(self, folder, gguf):
        super().__init__(folder, gguf)
        self.env |= {
            "OLLAMA_HOST": self.url,
            "OLLAMA_MODELS": str(folder / "models"),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NUM_PARALLEL": "1",
        }

    def command(self):
        return [program("ollama"), "serve"]

    def create_model(self):
        """From our own file, which is made to say that it was trained on a short window."""
        from gguf import GGUFReader

        copy = shutil.copy(self.gguf, self.folder / "model.gguf")
        reader = GGUFReader(copy, "r+")
        length = reader.get_field("llama.context_length")
        length.parts[length.data[0]][0] = WINDOW
        reader.data.flush()
        settings = {"num_thread": 1, "temperature": 0, "seed": 1}
        lines = [f"FROM {copy}", *(f"PARAMETER {name} {value}" for name, value in settings.items())]
        (self.folder / "Modelfile").write_text("\n".join(lines))
        command = [program("ollama"), "create", MODEL]
        done = subprocess.run(command, env=self.env, cwd=self.folder, capture_output=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr.decode()
        copy.unlink()


class LlamaServer(Server):
    health = "/health"

    def command(self):
        place = f"--host 127.0.0.1 --port {self.port} --alias {MODEL} --offline --no-ui"
        frugal = f"--ctx-size {WINDOW} --parallel 1 --threads 1 --poll 0 --no-warmup --fit off --cache-ram 0"
        return [program("llama-server"), "--model", self.gguf, *f"{place} {frugal} --temp 0 --seed 1".split()]
