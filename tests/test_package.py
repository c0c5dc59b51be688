import re
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT, write

import icecli
import icecli.sdk


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.iterdir())) as archive:
        yield archive


def test_the_wheel_has_every_file_of_the_package_and_every_template(wheel):
    """Modules and templates load on use, so no one run would miss them all."""
    files = [path for folder in ("icecli", "templates") for path in (ROOT / folder).rglob("[!.]*") if path.is_file()]
    sources = {path.relative_to(ROOT).as_posix() for path in files if "__pycache__" not in path.parts}
    expected = {f"icecli/{name.removeprefix('icecli/')}" for name in sources}
    assert "icecli/templates/vault/NOTES.md" in expected and not expected - set(wheel.namelist())


def test_the_wheel_does_the_main_job_away_from_the_checkout(wheel, tmp_path, project):
    wheel.extractall(tmp_path / "site")
    write(project, {"a.py": "def zebra(): pass\n"})
    program = (
        f"import sys; sys.path.insert(0, {str(tmp_path / 'site')!r}); import icecli; print(icecli.__file__);"
        "v = icecli.Vault.open('.icevault', create=True); v.ingest('.'); print(v.context('zebra').text)"
    )
    output = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout
    assert output.startswith(str(tmp_path / "site")) and "def zebra" in output


def test_the_public_api_is_documented():
    page = (ROOT / "docs/python.md").read_text()
    for name in [
        *icecli.__all__,
        *icecli.sdk.__all__,
        *(name for name in dir(icecli.Vault) if not name.startswith("_")),
    ]:
        assert re.search(rf"[`.]{name}\b", page), name
