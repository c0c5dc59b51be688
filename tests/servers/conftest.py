from dataclasses import dataclass

import pytest
from servers.running import MODEL, LlamaServer, Ollama, Server, Tripwire

ROUTES = {"ollama": (Ollama, "ollama"), "ollama-v1": (Ollama, "openai"), "llama-server": (LlamaServer, "openai")}


@dataclass
class Route:
    """A server, and the provider through which ice reaches it. `url` is where ice has been pointed."""

    server: Server
    provider: str
    patch: pytest.MonkeyPatch
    url: str = ""

    @property
    def model(self):
        return f"{self.provider}:{MODEL}"

    def point_at(self, url):
        self.url = url
        self.patch.setenv("OLLAMA_HOST", url)
        self.patch.setenv("OPENAI_BASE_URL", f"{url}/v1")


@pytest.fixture(scope="session")
def running(gguf, tmp_path_factory):
    """Gives a server of a kind and a window, which is started when it is first wanted and after it was killed."""
    servers = {}

    def server(kind, window):
        if (kind, window) not in servers:
            servers[kind, window] = kind(tmp_path_factory.mktemp(kind.__name__), gguf, window)
        servers[kind, window].start()
        return servers[kind, window]

    yield server
    for each in servers.values():
        each.kill()


@pytest.fixture
def window():
    """The server's. It is far below what ice assumes of a provider, and quick to fill."""
    return 768


@pytest.fixture(params=ROUTES)
def route(request, running, window, vault, monkeypatch):
    """Each in turn. A test also fails if the server has had to drop some of a prompt."""
    kind, provider = ROUTES[request.param]
    chosen = Route(running(kind, window), provider, monkeypatch)
    chosen.point_at(chosen.server.url)
    monkeypatch.delenv("OLLAMA_API_KEY", raising=False)
    start = len(chosen.server.log())
    yield chosen
    assert "truncating input" not in chosen.server.log()[start:]


@pytest.fixture
def tripwire(route):
    with Tripwire(route.server) as relay:
        route.point_at(relay.url)
        yield relay
        relay.shutdown()
