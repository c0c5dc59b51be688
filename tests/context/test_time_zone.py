import json
import time

import pytest

from icecli.base.clock import local_date


@pytest.fixture(autouse=True)
def eight_hours_west():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "PST8")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("2026-05-04T02:00Z", "2026-05-03"),
        ("2026-05-04", "2026-05-04"),
        ("0001-01-01T00:00Z", "0001-01-01"),
        ("last spring", "last sprin"),
        (None, ""),
    ],
)
def test_local_date(stored, shown):
    assert local_date(stored) == shown


def test_dates_are_the_users_but_as_of_is_utc(vault, project):
    for name, at in (("otters", "2026-05-04T02:00:00Z"), ("herons", "2026-05-03T02:00:00Z")):
        turn = {"role": "user", "content": f"We counted the {name}.", "timestamp": at}
        (project / f"{name}.jsonl").write_text(json.dumps(turn))
        vault.import_transcripts(project / f"{name}.jsonl", embed="none")
    (vault.path / "NOTES.md").write_text("- Otters eat fish. <!-- ice id=abc at=2026-05-04T02:00Z -->\n")
    text = vault.context("otters", depth="fast").text
    assert "### 2026-05-03" in text and "fish. (2026-05-03)" in text
    assert "2026-05-04" not in vault.context("otters", depth="fast", format="json").text
    best = vault.search("What did we count on 3 May 2026?", depth="fast")[0]
    assert (best.text, best.time) == ("We counted the otters.", "2026-05-04T02:00:00Z")
    assert not vault.search("otters", depth="fast", as_of="2026-05-03")
