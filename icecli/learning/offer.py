"""Offers for review the rules that a project already gives its agents."""

import os
import re
from pathlib import Path

from icecli.agents import KNOWN_AGENTS
from icecli.agents.agent import with_imports
from icecli.base.encoding import one_line
from icecli.base.errors import IceError
from icecli.base.git import run_git
from icecli.base.ids import make_id
from icecli.base.secrets import REDACTED
from icecli.index.store import Store
from icecli.learning import marks
from icecli.learning.sentences import Sentence
from icecli.memory.editor import editing
from icecli.vault.agents_md import block_lines
from icecli.vault.document import Document, Memory
from icecli.vault.layout import RULES, says_nothing_of_rules
from icecli.vault.scope import SCOPE, globs_of, validated_scope, with_scope

_RULE_HEADING = re.compile(
    r"(?i)rule|convention|style|guideline|standard|constraint|important|\bdo\b|don.?t|forbid|prohibit"
)
_RULE_WORDS = re.compile(r"(?i)\b(?:always|never|must|should|do not|don't|avoid|prefer)\b")
_ENGLISH = re.compile(r"(?i)the|and|to|of|is|are|it|for|with|use|this|that|each|every|not|you|we")
_FRONT_MATTER = re.compile(r"(?s)\s*---\n((?:#[^\n]*\n|\n)*[\w-]+:.*?)\n---\n")
_GLOBS = re.compile(r"(?m)^(?:globs|paths|applyTo):(.*(?:\n(?:[ \t\]-].*)?$)*)")  # Each agent has its own name.
_LONGEST = 600


def offer_rules(store: Store, project: Path) -> list[Memory]:
    """Put the rules of the project's instruction files in the inbox. Nobody typed them here, so none is pinned."""
    offered = []
    with editing(store, "connect") as editor:
        for path, folder in _instruction_files(project).items():
            # Read as a file of rules, so that each item gets all the headings above it.
            name, document = path.relative_to(project).as_posix(), Document(RULES, path.read_bytes())
            try:
                globs = _globs_in(_take_front_matter(document))
                inside = [f"{folder}/{glob if '/' in glob else f'**/{glob}'}" for glob in globs] or [f"{folder}/**"]
                scope = validated_scope(globs if folder == "." else inside, project)
            except IceError as error:
                editor.notices.append(f"The rules in {name} are not offered. {error}")
                continue
            for rule in _rules_in(document, is_all_rules=bool(globs)):
                text, id_ = _with_heading(rule), make_id("offer", with_scope(scope, one_line(rule.text)))
                if not (editor.is_forgotten(text, id_) or editor.knows(id_, text, "", scope)):
                    meta = {"kind": "rule", "by": f"file:{name}", SCOPE: scope}
                    offered.append(editor.add(text, "inbox", meta, id_))
        editor.change.subject = f"{len(offered)} offered"
    return offered


def _instruction_files(project: Path) -> dict[Path, str]:
    """Map each file to the folder that it is for. Git says which subfolders are the project's own."""
    globs = dict.fromkeys(glob for agent in KNOWN_AGENTS for glob in agent.instruction_files)
    _, listed, _ = run_git(["ls-files", "-z", "-co", "--exclude-standard", "*.md", "*.mdc"], project)
    folders = {folder for name in os.fsdecode(listed).split("\0") for folder in Path(name).parents}
    found: dict[Path, str] = {}
    for folder in sorted({Path(), *(each for each in folders if not any(part[0] == "." for part in each.parts))}):
        for path in with_imports(project, project / folder, globs):
            found.setdefault(path, folder.as_posix())
    return found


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


def _rules_in(document: Document, is_all_rules: bool) -> list[Memory]:
    """Pick what reads like a rule. The patterns are English, so of a file in another language all is offered."""
    document.splice(*block_lines(document), [])
    memories = [
        memory
        for memory in document.memories()
        if len(memory.text) <= _LONGEST and REDACTED not in memory.text
        if not memory.text.startswith(("```", "|", "@")) and not document.lines[memory.start_line - 1].startswith("#")
    ]
    words = re.findall(r"[^\W\d]+", " ".join(re.sub(r"`[^`]*`", "", memory.text) for memory in memories))
    is_english = 12 * sum(bool(_ENGLISH.fullmatch(word) or _RULE_WORDS.match(word)) for word in words) >= len(words)
    return [
        memory
        for memory in memories
        if is_all_rules
        or not (is_english and all(letter.isascii() for letter in memory.heading if letter.isalpha()))
        or _RULE_HEADING.search(memory.heading)
        or _RULE_WORDS.search(f"{memory.heading} {memory.text}")
        or marks.directs(Sentence(memory.text))
    ]


def _with_heading(rule: Memory) -> str:
    """Put the headings before a rule, since "Do not" or "When releasing" changes its sense, in any language."""
    headings = [each.rstrip(":") for each in rule.heading.split(" / ")]
    if _RULE_WORDS.match(rule.text) and not re.match(r"(?i)when|before|after|if |in |for ", headings[0]):
        del headings[0]  # Mostly the file's title, which a rule that says "always" or "never" does not need.
    heading = " / ".join(each for each in headings if not says_nothing_of_rules(each))
    return f"{heading}: {rule.text}" if heading else rule.text
