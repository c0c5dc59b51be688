"""Offers for review the rules that a project already gives its agents."""

import re
from pathlib import Path

from icecli.agents import KNOWN_AGENTS
from icecli.base import limits
from icecli.base.encoding import one_line
from icecli.base.ids import make_id
from icecli.base.secrets import REDACTED
from icecli.learning import rules
from icecli.learning.sentences import Sentence
from icecli.memory.editor import editing
from icecli.store.store import Store
from icecli.vault.agents_md import block_lines
from icecli.vault.document import Document, Memory

_RULE_HEADING = re.compile(r"(?i)rule|convention|style|guideline|standard|constraint|important|\bdo\b|don't")
_RULE_WORDS = re.compile(r"(?i)\b(?:always|never|must|should|do not|don't|avoid|prefer)\b")
_LONGEST = 600


def offer_rules(store: Store, project: Path) -> list[Memory]:
    """Nobody typed these in a conversation, so none is pinned unreviewed."""
    globs = dict.fromkeys(glob for agent in KNOWN_AGENTS for glob in agent.instruction_files)
    paths = [path for name in globs for path in sorted(project.glob(name)) if path.is_file()]
    paths = [p for p in paths if p.resolve().is_relative_to(project) and p.stat().st_size < limits.FILE_BYTES]
    offered = []
    with editing(store, "connect") as editor:
        for path in paths:
            for text in _rules_in(path):
                id_ = make_id("offer", one_line(text))
                if not (editor.is_forgotten(text, id_) or editor.knows(id_, text, "")):
                    meta = {"kind": "rule", "by": f"file:{path.relative_to(project).as_posix()}"}
                    offered.append(editor.add(text, "inbox", meta, id_))
        editor.change.subject = f"{len(offered)} offered"
    return offered


def _rules_in(path: Path) -> list[str]:
    document = Document(path.name, path.read_bytes())
    document.splice(*block_lines(document), [])
    return [
        memory.text
        for memory in document.memories()
        if len(memory.text) <= _LONGEST
        and REDACTED not in memory.text
        and not memory.text.startswith(("```", "|", "@"))
        if _RULE_HEADING.search(memory.heading)
        or _RULE_WORDS.search(memory.text)
        or rules.directs(Sentence(memory.text))
    ]
