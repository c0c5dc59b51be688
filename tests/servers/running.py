"""The real Ollama and llama-server, each on a loopback port of its own, with a throwaway home and one thread."""

import os
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import httpx2
from helpers import PATIENCE, ROOT, eventually

MODEL = "small"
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

    def __init__(self, folder, gguf, window):
        self.folder, self.gguf, self.window, self.process = folder, gguf, window, None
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

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def _is_ready(self):
        assert self.process.poll() is None, self.log()[-3000:]
        with suppress(httpx2.TransportError):
            return httpx2.get(self.url + self.health, timeout=PATIENCE, verify=False, trust_env=False).is_success
        return False


class Ollama(Server):
    health = "/api/version"

    def __init__(self, folder, gguf, window):
        super().__init__(folder, gguf, window)
        self.env |= {
            "OLLAMA_HOST": self.url,
            "OLLAMA_MODELS": str(folder / "models"),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_DEBUG": "1",  # Only its debug log tells that it has dropped messages.
            "OLLAMA_NUM_PARALLEL": "1",
        }

    def command(self):
        return [program("ollama"), "serve"]

    def start(self):
        super().start()
        if not (self.folder / "Modelfile").exists():
            self._create_model()

    def _create_model(self):
        """From our own file, which is made to say that it was trained on a short window."""
        from gguf import GGUFReader

        copy = shutil.copy(self.gguf, self.folder / "model.gguf")
        reader = GGUFReader(copy, "r+")
        length = reader.get_field("llama.context_length")
        length.parts[length.data[0]][0] = self.window
        reader.data.flush()
        settings = {"num_thread": 1, "top_k": 1, "repeat_penalty": 1}  # Its /v1 would override a temperature.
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
        frugal = f"--ctx-size {self.window} --parallel 1 --threads 1 --poll 0 --no-warmup --fit off --cache-ram 0"
        return [program("llama-server"), "--model", self.gguf, *f"{place} {frugal} --top-k 1".split()]


class Tripwire(ThreadingTCPServer):
    """Relays a server's bytes, and kills it at the fourth piece of a reply: a test that waited for it might be late."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target, self.is_armed = target, True
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def restart_target(self):
        assert not self.is_armed, "The server was not killed."
        self.target.start()


class Relay(BaseRequestHandler):
    def handle(self):
        tripwire, seen = self.server, b""
        with suppress(OSError), socket.create_connection(("127.0.0.1", tripwire.target.port)) as target:
            threading.Thread(target=self._pass_on, args=(target,), daemon=True).start()
            while data := target.recv(65536):
                seen += data
                pieces = seen.split(b'"content":"', 4)
                if tripwire.is_armed and len(pieces) > 4:
                    tripwire.is_armed = False
                    tripwire.target.kill()
                    self.request.sendall(data[: len(data) - len(pieces[-1])])
                    return
                self.request.sendall(data)

    def _pass_on(self, target):
        with suppress(OSError):
            while data := self.request.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)
