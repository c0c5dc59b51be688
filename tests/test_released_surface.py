"""What programs written against 474f635 rely on. Adding is free; a failure here means that one of them would break.

The snapshot is never edited. fixtures/surface.py made it, run by that release.
"""

import json

import pytest
from fixtures import surface
from helpers import ROOT

RELEASED = json.loads((ROOT / "tests/fixtures/surface-474f635.json").read_text())


@pytest.mark.parametrize("part", ["commands", "python", "mcp", "results"])
def test_nothing_released_is_gone(part, project):
    assert surface.broken(RELEASED[part], getattr(surface, part)()) == []


def test_the_snapshot_has_the_output_of_every_command_with_json():
    with_json = [name.removeprefix("ice ") for name, about in RELEASED["commands"].items() if "--json" in about]
    assert with_json and set(with_json) <= set(RELEASED["results"]["json"])


@pytest.mark.parametrize(
    ("later", "is_compatible"),
    [
        pytest.param(lambda a, b=1, *, c=2: None, True, id="same"),
        pytest.param(lambda a, b=1, d=0, *, c=2, e=3: None, True, id="added"),
        pytest.param(lambda a=0, b=1, c=2: None, True, id="loosened"),
        pytest.param(lambda a, b=1: None, False, id="removed"),
        pytest.param(lambda a, d=0, b=1, *, c=2: None, False, id="moved"),
        pytest.param(lambda a, *, b=1, c=2: None, False, id="only-by-name"),
        pytest.param(lambda a, /, b=1, *, c=2: None, False, id="only-by-position"),
        pytest.param(lambda a, b=5, *, c=2: None, False, id="other-default"),
        pytest.param(lambda a, b=1, *, c=2, d: None, False, id="newly-required"),
    ],
)
def test_only_an_incompatible_change_counts(later, is_compatible):
    released = surface.signature(lambda a, b=1, *, c=2: None)
    assert (surface.broken(released, surface.signature(later)) == []) == is_compatible
