"""What the base install weighs, by the metadata of the packages that are installed.

python benchmarks/install_size.py [--all]

A package goes only if every requirement that brings it in does.
"""

import argparse
import tomllib
from collections.abc import Iterable
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from common import print_table
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

SMALL_MB = 4


def closure(requirements: Iterable[Requirement]) -> set[str]:
    """The names of the packages that pip installs for these, on this platform."""
    waiting, seen = list(requirements), set()
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        for extra in {"", *requirement.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                needed = map(Requirement, distribution(name).requires or ())
                waiting += [each for each in needed if not each.marker or each.marker.evaluate({"extra": extra})]
    return {name for name, _ in seen}


@cache
def megabytes(name: str) -> float:
    """Bytecode is left out, since only some installers write it."""
    return sum(file.size or 0 for file in distribution(name).files or () if file.suffix != ".pyc") / 1e6


def bytecode_megabytes(name: str) -> float:
    paths = (file.locate() for file in distribution(name).files or () if file.suffix == ".pyc")
    return sum(path.stat().st_size for path in paths if path.exists()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--all", action="store_true", help=f"also list those under {SMALL_MB} MB")
    options = parser.parse_args()
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
    direct = [Requirement(line) for line in project["dependencies"]]
    brings = {requirement.name: closure([requirement]) for requirement in direct}
    whole = sorted(closure(direct), key=megabytes, reverse=True)
    listed = [name for name in whole if options.all or megabytes(name) >= SMALL_MB]
    rows = [[name, f"{megabytes(name):.1f}", ", ".join(by for by in brings if name in brings[by])] for name in listed]
    if rest := whole[len(listed) :]:
        rows.append([f"{len(rest)} smaller ones", f"{sum(map(megabytes, rest)):.1f}", ""])
    print_table(["Package", "MB", "Brought in by"], rows)
    total = sum(map(megabytes, whole))
    print(f"{len(whole)} packages, {total:.1f} MB, and {sum(map(bytecode_megabytes, whole)):.0f} MB of bytecode.")


if __name__ == "__main__":
    main()
