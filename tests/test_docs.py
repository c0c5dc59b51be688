"""The user docs are the promise to programs: their examples must run, and the names that they show must exist."""

import ast
import asyncio
import inspect
import os
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import httpx2
import pytest
from helpers import ICE, ROOT, git, ice, import_talk, jsonl, mcp_session, serving, talk, write

import icecli.sdk
from icecli import Vault
from icecli.sdk import models

ALL_PAGES = {path.name: path for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]}
PAGES = {
    name: path.read_text()
    for name, path in ALL_PAGES.items()
    if name not in ("CHANGELOG.md", "design.md", "benchmarks.md")
}
# These need a download, a database, a signed-in agent or a second terminal, and have tests of their own.
NOT_RUN = re.compile(r"ice (model pull|db|serve|watch)\b|agent:")


def blocks(text, *languages):
    found = re.findall(r"^(`{3,})(\w*)\n(.*?)^\1$", text, re.DOTALL | re.MULTILINE)
    return [code for _, language, code in found if language in languages]


def code_spans(text):
    return re.findall(r"`([^`\n]+)`", re.sub(r"^(`{3,}).*?^\1$", "", text, flags=re.DOTALL | re.MULTILINE))


def section(page, title):
    return PAGES[page].split(f"\n## {title}\n")[1].split("\n## ")[0]


def rows(text):
    """Return the cells of each table row that starts with code."""
    return [re.split(r"(?<!\\)\|", line)[1:-1] for line in text.splitlines() if line.startswith("| `")]


def shell_examples(page):
    lines = "\n".join(blocks(PAGES[page], "sh", "console")).splitlines()
    return [found[1] for line in lines if (found := re.search(r"(?:^|^\$ |\| )(ice .*)", line))]


@pytest.fixture
def example(project, provider, monkeypatch):
    """A repository with a commit, a conversation and a vault. Every model is the loopback provider."""
    programs = Path.home() / "bin"  # No coding agent is on this PATH.
    programs.mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(programs))
    code = "def retry_call():\n    return 2\n"
    write(project, {"src/net.py": code, "repo/net.py": code, "project/net.py": code})
    git(project, "add", ".")
    git(project, "commit", "-qm", "Raise the retry limit")
    with Vault.discover(create=True) as vault:
        vault.ingest(".")
        import_talk(vault, "Why does retry_call stop?", "It gives up after two tries.", session="first")
        yield vault


@pytest.mark.parametrize("page", [page for page in PAGES if shell_examples(page)])
def test_the_shell_examples_run(page, example, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as export:
        export.writestr("chat.jsonl", jsonl(talk("How many retries?", "Two.")))
    stand_ins = {
        "git@example.com:team/memory.git": tmp_path / "remote.git",
        "~/Downloads/export.zip": tmp_path / "export.zip",
        "k3f9a2mq7x": example.remember("The cache holds 40 entries.", by="codex").id,
        "3f2a9c1": git(".", "rev-parse", "--short", "HEAD").strip(),
        "HANDLE": example.finish_call(example.start_call("api").handle, b"AssertionError\n").handle,
    }
    for line in shell_examples(page):
        if not NOT_RUN.search(line):
            words = shlex.split(line.replace("-- pytest", "-- git --version"), comments=True)[1:]
            if words == ["connect"]:
                words.append("claude-code")
            ice(*(stand_ins.get(word, word) for word in words), stdin="Hello.\n")


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page}-{number}")
        for page, text in PAGES.items()
        for number, code in enumerate(blocks(text, "python"), 1)
    ],
)
def test_the_python_examples_run(code, example):
    # Top-level `await` makes the code a coroutine, as in `python -m asyncio`.
    result = eval(compile(code, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {})
    if result:
        asyncio.run(result)


def test_the_commands_and_flags_exist(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    spans = [span for text in PAGES.values() for span in code_spans(text)]
    calls = [span for span in spans if span.startswith("ice ")] + [c for page in PAGES for c in shell_examples(page)]
    helps = {"": ice("--help").stdout}
    for call in calls:
        name = re.match(r"ice ((?:model|db) [a-z-]+|[a-z]*)", call)[1]
        if name not in helps:
            helps[name] = ice(*name.split(), "--help").stdout
        own_words = re.split(r" -- | #", re.sub(r"'[^']*'", "", call))[0]
        for flag in re.findall(r"--[a-z][a-z-]+", own_words):
            assert re.search(rf"{flag}(?![\w-])", helps[name] + " --vault"), call
    every_flag = set(re.findall(r"--[a-z][a-z-]+", "".join(helps.values())))
    bare_flags = {found[1] for span in spans if (found := re.match(r"(--[a-z][a-z-]+)( |$)", span))}
    assert bare_flags and not bare_flags - every_flag


def documented_signatures():
    for cells in rows(PAGES["python.md"]):
        for span in code_spans(cells[0]):
            if found := re.fullmatch(r"(?:await )?([\w.]+)(\(.*\))", span):
                yield pytest.param(found[1], found[2], id=found[1])


@pytest.mark.parametrize(("name", "arguments"), list(documented_signatures()))
def test_a_documented_signature_is_the_real_one(name, arguments):
    owner, _, attribute = name.rpartition(".")
    if owner:
        function = getattr({"Vault": Vault, "models": models}[owner], attribute)
    elif name in icecli.sdk.__all__:
        function = getattr(icecli.sdk, name)
    else:
        function = getattr(Vault, name).__get__(object())  # Binding drops `self`.
    documented = inspect.signature(eval(f"lambda {arguments[1:-1]}: None")).parameters.values()
    real = inspect.signature(function).parameters
    for position, each in enumerate(documented):
        assert (real[each.name].kind, real[each.name].default) == (each.kind, each.default), each.name
        assert each.kind == each.KEYWORD_ONLY or list(real)[position] == each.name


def test_the_documented_fields_exist(example, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    memory, context = example.remember("The cache holds 40 entries."), example.context("retry_call")
    chat = example.chat(model="openai:big")
    assert "".join(chat.say("Hello.")) == "Noted."
    values = {
        "Hit": example.search("retry_call")[0],
        "Context": context,
        "Item": context.items[0],
        "Memory": memory,
        "Provenance": example.why(memory.id),
        "Forgetting": example.forget(memory.id),
        "Operation": example.log()[0],
        "Chat": chat,
        "ingest": example.ingest(),
        "dream": example.dream(dry_run=True),
        "sync": example.sync(str(tmp_path / "remote.git")),
        "import_transcripts": import_talk(example, "How many retries?"),
        "sessions": example.sessions()[0],
        "compact": example.compact(),
        "start_call": example.start_call("api"),
        "models.pull": models.available()[0],
    }
    described = {code_spans(cells[0])[0].split("(")[0]: cells[1] for cells in rows(PAGES["python.md"])}
    for name, value in values.items():
        first_sentence = described[name] if name == "Chat" else described[name].split(". ")[0]
        fields = [span for span in code_spans(first_sentence) if re.fullmatch("[a-z_]+", span)]
        assert fields and [field for field in fields if not hasattr(value, field)] == [], name


def test_the_documented_settings_are_accepted(vault):
    """An unknown setting is an error, so a context shows that both files were understood."""
    files = (vault.path / "config.yaml", Path(os.environ["ICE_HOME"], "settings.yaml"))
    for path, table in zip(files, section("vault.md", "Settings").split("| Setting |")[1:], strict=True):
        lines = []
        for names, default, _ in rows(table):
            value = 1 if re.match(r" [0-9]", default) else "off" if "`on`" in default else "none"
            lines += [f"{name}: {value}" for name in code_spans(names)]
        assert lines
        path.write_text("\n".join(line for line in lines if not line.startswith("database_url")))
    vault.context(budget=500)
    assert models.available()


def test_the_documented_variables_are_read():
    source = "".join(path.read_text() for path in ROOT.glob("icecli/**/*.py"))
    settings = {name for cells in rows(section("vault.md", "Settings")) for name in code_spans(cells[0])}
    variables = set(re.findall(r"\bICE_([A-Z_]+)", "".join(PAGES.values())))
    assert (
        variables and [each for each in variables if f"ICE_{each}" not in source and each.lower() not in settings] == []
    )


def test_the_documented_mcp_tools_and_resources_exist(vault):
    text = section("agents.md", "MCP")
    with mcp_session([*ICE, "mcp"]) as ask:
        tools = {tool["name"] for tool in ask("tools/list")["tools"]}
        resources = {each["uri"] for each in ask("resources/list")["resources"]}
    assert set(code_spans(re.search(r"The tools are [^.]+", text)[0])) == tools
    assert {span for span in code_spans(text) if span.startswith("ice://")} <= resources


def test_the_documented_routes_exist(vault, provider):
    provider.default = 418  # The upstream's refusal shows that a route reached it.
    routes = [cells[0] for cells in rows(section("applications.md", "Proxy")) if "/" in cells[0]]
    with serving("--upstream", f"{provider.url}/v1") as url, httpx2.Client(base_url=url, timeout=60) as client:
        for span in code_spans(" ".join(routes)):
            if " " in span:
                method = span.split()[0]
            response = client.request(method, span.split()[-1], json={} if method == "POST" else None)
            assert response.status_code in (200, 400, 418), span


@pytest.mark.parametrize("page", ALL_PAGES)
def test_the_links_lead_somewhere(page):
    path = ALL_PAGES[page]
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / name if name else path
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor
