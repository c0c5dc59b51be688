"""Offers for review the rules that a project already gives its agents."""

import re
from pathlib import Path

from icecli.agents import KNOWN_AGENTS
from icecli.base import limits
from icecli.base.encoding import one_line
from icecli.base.errors import IceError
from icecli.base.ids import make_id
from icecli.base.secrets import REDACTED
from icecli.index.store import Store
from icecli.learning import marks
from icecli.learning.sentences import Sentence
from icecli.memory.editor import editing
from icecli.vault.agents_md import block_lines
from icecli.vault.document import Document, Memory
from icecli.vault.scope import SCOPE, globs_of, validated_scope, with_scope

_RULE_HEADING = re.compile(r"(?i)rule|convention|style|guideline|standard|constraint|important|\bdo\b|don't")
_RULE_WORDS = re.compile(r"(?i)\b(?:always|never|must|should|do not|don't|avoid|prefer)\b")
_FRONT_MATTER = re.compile(r"(?s)\s*---\n((?:#[^\n]*\n|\n)*[\w-]+:.*?)\n---\n")
_GLOBS = re.compile(r"(?m)^(?:globs|paths):(.*(?:\n(?:[ \t\]-].*)?$)*)")  # Cursor's field, and Claude Code's.
_LONGEST = 600


def offer_rules(store: Store, project: Path) -> list[Memory]:
    """Nobody typed these in a conversation, so none is pinned unreviewed."""
    globs = dict.fromkeys(glob for agent in KNOWN_AGENTS for glob in agent.instruction_files)
    paths = [path for name in globs for path in sorted(project.glob(name)) if path.is_file()]
    paths = [p for p in paths if p.resolve().is_relative_to(project) and p.stat().st_size < limits.FILE_BYTES]
    offered = []
    with editing(store, "connect") as editor:
        for path in paths:
            name, document = path.relative_to(project).as_posix(), Document(path.name, path.read_bytes())
            try:
                scope = validated_scope(_globs_in(_take_front_matter(document)), project)
            except IceError as error:
                editor.notices.append(f"The rules in {name} are not offered. {error}")
                continue
            for text in _rules_in(document, is_all_rules=bool(scope)):
                id_ = make_id("offer", with_scope(scope, one_line(text)))
                if not (editor.is_forgotten(text, id_) or editor.knows(id_, text, "", scope)):
                    meta = {"kind": "rule", "by": f"file:{name}", SCOPE: scope}
                    offered.append(editor.add(text, "inbox", meta, id_))
        editor.change.subject = f"{len(offered)} offered"
    return offered


def _take_front_matter(document: Document) -> str:
    """Without its comments."""
    found = _FRONT_MATTER.match("".join(line.rstrip() + "\n" for line in document.lines))
    if not found:
        return ""
    document.splice(0, found[0].count("\n"), [])
    return re.sub(r"(?m)(?:^|(?<![ \t])[ \t]+)#.*", "", found[1])


def _globs_in(header: str) -> list[str]:
    """Read by pattern, since Cursor writes `globs: *.ts,*.tsx`, which is not YAML."""
    field = _GLOBS.search(header)
    if not field or re.search(r"""(?mi)^alwaysApply:\s*["']?true""", header):
        return []
    value = re.sub(r"(?s)^\[(.*)\]$|^[>|]-?\n|^(?:null|~)$", r"\1", field[1].strip())
    lines = [re.sub(r"^\s*- ", "", line) for line in value.split("\n")]
    return [glob for line in lines for glob in globs_of(line)]


def _rules_in(document: Document, is_all_rules: bool) -> list[str]:
    document.splice(*block_lines(document), [])
    return [
        memory.text
        for memory in document.memories()
        if len(memory.text) <= _LONGEST
        and REDACTED not in memory.text
        and not memory.text.startswith(("```", "|", "@"))
        if is_all_rules
        or _RULE_HEADING.search(memory.heading)
        or _RULE_WORDS.search(memory.text)
        or marks.directs(Sentence(memory.text))
    ]
