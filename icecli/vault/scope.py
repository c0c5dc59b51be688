"""A rule's scope: the globs of the paths that it is for, written before its text as [--in `web/**`, `*.css`]."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from icecli.base.errors import BadArgument
from icecli.base.system import with_slashes

SCOPE = "paths"  # Its name in a memory's `meta`, where the globs are joined by commas.

# The flag's own name, which nobody's prose begins with. Headings such as "In web/" stay what they were.
_WRITTEN = re.compile(r"\[--in[ \t]++([^\n]+?)\]:?\s+(?=\S)")
_GLOB = re.compile(r"(?:\{(?:[^{}]|\{[^{}]*\})*\}|[^,])+")  # A comma inside braces does not end one.
_BRACES = re.compile(r"\{([^{}]*)\}")
_MOST_ALTERNATIVES = 256


def split_scope(text: str) -> tuple[str, str]:
    """Return the scope and the rule. What cannot be read as a scope stays in the text, so the rule holds everywhere."""
    if found := _WRITTEN.match(text):
        scope = ", ".join(globs_of(re.sub(r"\s--in\s", ",", found[1])))
        if scope and not scope_fault(scope):
            return scope, text[found.end() :]
    return "", text


def with_scope(scope: str, text: str) -> str:
    return f"[--in {quoted(scope)}] {text}" if scope else text


def quoted(scope: str) -> str:
    """Write a scope as code, since markdown would take its stars for emphasis."""
    return ", ".join(f"`{glob}`" for glob in globs_of(scope))


def globs_of(scope: str) -> list[str]:
    return list(dict.fromkeys(filter(None, (glob.strip(" \t`'\"") for glob in _GLOB.findall(scope)))))


def same_scope(one: dict[str, str], other: dict[str, str]) -> bool:
    return set(globs_of(one.get(SCOPE, ""))) == set(globs_of(other.get(SCOPE, "")))


def validated_scope(given: Iterable[str], project: Path | None) -> str:
    """Validate a scope.

    An absolute path into the project is made relative, since the vault is shared between machines.
    """
    globs = [glob for each in given for glob in globs_of(with_slashes(each)) or [""]]
    if project:
        root = project.as_posix()
        globs = [glob.removeprefix(root) if glob.startswith(f"{root}/") else glob for glob in globs]
    scope = ", ".join(dict.fromkeys(globs))
    if fault := "has an empty glob" if "" in globs else scope_fault(scope):
        raise BadArgument(f"The scope {scope!r} {fault}.", "Give a glob from the project's folder, such as 'web/**'.")
    return scope


def matches(scope: str, paths: Iterable[str]) -> bool:
    """Return whether a scope covers any path. As in a .gitignore, the last matching glob decides, and `!` excludes."""
    # Compiling thousands of globs is slow, and few can match: a path must have the first word that one spells out.
    spelt = [re.match(r"[*/.?]*([\w-]*)", glob) for glob in globs_of(scope) if not glob.startswith("!")]
    paths = [path for path in paths if any(each and each[1] in path for each in spelt)]
    patterns = _patterns(scope) if paths else []
    return any(next((wanted for regex, wanted in patterns if regex.search(path)), False) for path in paths)


def scope_fault(scope: str) -> str:
    globs = globs_of(scope)
    if re.search(r"[`\x00-\x1f]|\]:?\s", scope):
        return "has a character that cannot be written in a scope"
    if any(re.search(r"^!?~/|(?:^!?|/)\.\.(?:/|$)", glob) for glob in globs):
        return "leads out of the project"
    if any(glob.count("{") != glob.count("}") for glob in globs):
        return "has a brace that does not pair up"
    if any(len(_alternatives(glob)) > _MOST_ALTERNATIVES for glob in globs):
        return f"has over {_MOST_ALTERNATIVES} alternatives in braces"
    if any(re.search(r"\\(?:\w|$)", glob) for glob in globs):
        return "has a backslash, but folders are parted by /"
    return "only excludes paths" if globs and all(glob.startswith("!") for glob in globs) else ""


def _alternatives(glob: str) -> list[str]:
    done: list[str] = []
    waiting = [glob]
    while waiting and len(done) <= _MOST_ALTERNATIVES:
        each = waiting.pop()
        if found := _BRACES.search(each):
            waiting += [each[: found.start()] + part.strip() + each[found.end() :] for part in found[1].split(",")]
        else:
            done.append(each)
    return done


@lru_cache(maxsize=1024)
def _patterns(scope: str) -> list[tuple[re.Pattern[str], bool]]:
    """Compile a scope's globs, the last one first."""
    from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

    patterns = []
    for glob in reversed(globs_of(scope)):
        for each in _alternatives(glob.removeprefix("!")):
            anchored = "**" if each in (".", "./", "/") else re.sub(r"^\./", "/", each)
            # Web frameworks name folders such as [id], so brackets also stand for themselves.
            for form in {anchored, re.sub(r"(?<!\\)([\[\]])", r"\\\1", anchored)}:
                try:
                    regex = GitIgnoreBasicPattern(re.sub("^#", r"\\#", form)).regex
                except (ValueError, re.error):
                    continue  # Git, too, lets a malformed pattern match nothing.
                patterns += [(regex, not glob.startswith("!"))] if regex else []
    return patterns
