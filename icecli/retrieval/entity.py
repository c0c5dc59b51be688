"""What is known about a name: a person, a service, a page or a symbol."""

import re
from itertools import islice

from icecli.base.clock import local_date
from icecli.base.encoding import one_line
from icecli.retrieval.filters import SearchFilter
from icecli.retrieval.hit import Hit
from icecli.retrieval.links import WIKILINK
from icecli.retrieval.search import search
from icecli.retrieval.symbols.lookup import find_definitions, find_uses
from icecli.store.store import Store
from icecli.workspace.files import Workspace

_SHOWN = {"Notes": 40, "Said": 8, "Defined in": 5}
_WHOLE_DEFINITIONS = 3
_MOST_USES = 30


def entity(store: Store, name: str, agent: str | None) -> Hit | None:
    name = name.strip("[] ")
    pattern = re.compile(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", re.I)
    groups: dict[str, list[str]] = {heading: [] for heading in _SHOWN}
    links: list[str] = []
    for hit in search(store, name, 200, SearchFilter(vectors=False, agent=agent), file_limit=10):
        flag = f"[{hit.flag}] " if hit.flag else ""
        if hit.kind in ("code", "doc"):
            if hit._defines:
                groups["Defined in"].append(hit.id)
        elif hit.session and (pattern.search(hit.text) or pattern.search(hit.label)):
            groups["Said"].append(f"{hit.id}  {local_date(hit.time)}  {flag}{hit.label}: {one_line(hit.text, 160)}")
        elif hit.kind != "digest" and pattern.search(f"{hit.label} {hit.text}"):
            groups["Notes"].append(f"{hit.id}  {flag}{one_line(hit.text, 400)}")
            links += [link for link in WIKILINK.findall(hit.text) if not pattern.fullmatch(link)]
    if code := _code(store, name):
        del groups["Defined in"]
    lines = [
        line for heading, found in groups.items() if found for line in (heading, *_indented(found[: _SHOWN[heading]]))
    ]
    lines += ["Linked", *_indented([", ".join(dict.fromkeys(links))])] if links else []
    lines += code
    return Hit(name, "entity", str(store.folder.root), "", 0, 0, "\n".join(lines), 1.0, label=name) if lines else None


def _code(store: Store, name: str) -> list[str]:
    """The whole of what is defined by this name, and who calls it."""
    workspace, files = Workspace(store), store.index.files
    defined = find_definitions(workspace, files, name)
    if not defined:
        return []
    places = [f"{workspace.label(file)}:{each.start}-{each.end}" for file, _, each in defined]
    lines = []
    for place, (_, text, each) in zip(places, defined[:_WHOLE_DEFINITIONS], strict=False):
        lines += [f"Defined in {place}", *_indented(text[each.start - 1 : each.end])]
    if others := places[_WHOLE_DEFINITIONS:]:
        lines += ["Also defined in", *_indented(others)]
    uses = list(islice(find_uses(workspace, files, defined, tests_only=False), _MOST_USES + 1))
    listed = [f"{workspace.label(use.file)}:{use.line}: {use.text}" for use in uses[:_MOST_USES]]
    listed += ["… and more"] if len(uses) > _MOST_USES else []
    return [*lines, "Called or used by", *_indented(listed or ["No use was found."])]


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}".rstrip() for line in lines]
