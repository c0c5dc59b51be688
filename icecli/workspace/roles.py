"""What a file is for, judged by its path alone."""

import re

from icecli.index.files import ROLES

SOURCE, DOC, TEST, OTHER, HISTORY, BUILT = ROLES

PROSE = {"md", "markdown", "mdx", "rst", "txt", "adoc", "asciidoc", "org", "tex", "rdoc", "pod", "text"}
MARKDOWN = {"md", "markdown", "mdx"}
TABLES = {"csv", "tsv", "tab", "psv"}
CONVERTED = {"pdf", "docx"}  # Slow to read, so the index keeps their text.
MARKUP = {"html", "htm", "xhtml"}
_DATA = {"json", "jsonl", "ndjson", "csv", "tsv", "xml", "svg", "po", "pot", "log", "snap", "patch", "diff"}
_CONFIGURATION = {"yaml", "yml", "toml", "ini", "cfg", "conf", "properties"}
_PROSE_NAME = re.compile(r"(?i)(readme|changes|changelog|news|history|authors|license|copying|notice)[^.]*$")
_TEST = re.compile(
    r"(^|/)([Tt]ests?|[\w.]+[a-z.]Tests|testing|specs?|__tests__|testdata|fixtures|e2e)/|(^|/)(test_|conftest\.)[^/]*$"
    r"|[._-](tests?|spec)\.\w+$|[a-z]Tests?\.\w+$"
)
_BUILT = re.compile(
    r"(^|/)(dist|_build|build/lib|target/(debug|release|classes)|\.next|site-packages|\.idea)/"
    r"|\.(xcodeproj|xcworkspace|docset)/|\.sln$"
)
_HISTORY = re.compile(r"(?i)(^|/)(changes|changelog|news|history|releases?|release[_-]notes)(/|\.\w+$|$)")
_SIDELINE = re.compile(r"(?i)(^|/)(vendor(ed)?|third[_-]?party|examples?|samples?|docs?|bench(es|marks?))/")

_BOILERPLATE = re.compile(
    r"(?i)(^|/)(licen[sc]es/[^/]+|((\w+-)?(un)?licen[sc]e|copying|copyright|notice|patents|code[_-]of[_-]conduct|authors"
    r"|contributors|(issue|pull_request)_template)([._-][\w.-]+)?|issue_template/[^/]+)$"
)

_SECRET_NAME = re.compile(
    r"(?i)(^|/)(\.env(\.(?!example$|sample$|template$|dist$)[^/]+)?|[^/]+\.env|\.envrc|[._]netrc|\.npmrc|\.pypirc"
    r"|\.pgpass|\.htpasswd|\.git-credentials|id_(rsa|dsa|ecdsa|ed25519)|credentials(\.json)?"
    r"|secrets?\.(json|ya?ml|toml)|[^/]+\.(pem|key|p12|pfx|jks|keystore|ppk|tfstate|tfvars))$"
)
_GENERATED_NAME = re.compile(
    r"(?i)([.-]min\.(js|css)|\.([cm]?[jt]s|css)\.map|\.lock|-lock\.(json|yaml)|(^|/)go\.sum|_pb2(_grpc)?\.pyi?"
    r"|\.pb\.(go|cc|h)|\.egg-info/[^/]+|(^|/)\.aider\.[^/]+)$"
)
# The files in which `ice connect` sets up an agent.
AGENT_SETTINGS = re.compile(
    r"(^|/)(\.mcp\.json|opencode\.jsonc?|\.opencode/plugins/ice\.js|\.claude/settings\.local\.json"
    r"|\.codex/(hooks\.json|config\.toml)|\.cursor/(hooks|mcp)\.json|\.gemini/settings\.json)$"
)
_BINARY = {
    *("png", "jpg", "jpeg", "gif", "ico", "webp", "mp3", "mp4", "mov", "woff", "woff2", "ttf", "mo"),
    *("zip", "gz", "xz", "bz2", "tar", "jar", "whl", "so", "o", "a", "dll", "exe", "class", "pyc", "wasm"),
}


def extension(path: str) -> str:
    stem, _, ending = path.rpartition("/")[2].rpartition(".")
    return ending.lower() if stem else ""


def stem(path: str) -> str:
    name = path.rpartition("/")[2].lower()
    return name.rpartition(".")[0] or name


def is_prose(path: str) -> bool:
    name = path.rpartition("/")[2]
    return (extension(path) in PROSE and name != "CMakeLists.txt") or bool(_PROSE_NAME.match(name))


def role(path: str) -> str:
    if _BUILT.search(path):
        return BUILT
    if _TEST.search(path):
        return TEST
    if is_prose(path) or extension(path) in MARKUP or extension(path) in CONVERTED:
        return HISTORY if _HISTORY.search(path) else DOC
    return OTHER if extension(path) in _DATA | _CONFIGURATION or _SIDELINE.search(path) else SOURCE


def is_boilerplate(path: str) -> bool:
    """Return whether a file is a licence, a code of conduct, a list of authors or a form. `license.py` is not."""
    ending = extension(path)
    is_text = not ending or ending in PROSE or not path.endswith(ending) or not ending.isalpha()
    return bool(_BOILERPLATE.search(path)) and (is_text or "ISSUE_TEMPLATE/" in path or "LICENSE" in path)


def kind(role: str) -> str:
    """Return what a hit in a file of this role is called."""
    return "doc" if role in (DOC, HISTORY) else "code"


def reason_to_skip(path: str) -> str:
    if extension(path) in _BINARY:
        return "binary"
    if _SECRET_NAME.search(path):
        return "secret"
    if AGENT_SETTINGS.search(path):
        return "agent settings"
    return "generated" if _GENERATED_NAME.search(path) else ""
