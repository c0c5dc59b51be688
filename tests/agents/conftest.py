import pytest
from agents.harness import CONNECTED
from agents.mock import Mock


@pytest.fixture
def mock():
    with Mock() as server:
        yield server


@pytest.fixture(params=CONNECTED, ids=lambda agent: agent.__name__)
def agent(request, tmp_path, project, mock):
    """Each agent in turn, pointed at the mock and not yet connected."""
    return request.param(tmp_path / "home", project, mock.url)
