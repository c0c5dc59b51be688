import re
import subprocess
import sys
import zipfile

from helpers import ROOT, write

import icecli
import icecli.sdk


def test_the_wheel_does_the_main_job_away_from_the_checkout(tmp_path, project):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path / "dist", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next((tmp_path / "dist").iterdir())).extractall(tmp_path / "site")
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
