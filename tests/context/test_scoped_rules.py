import json

import pytest
from helpers import git, recalled

from icecli import IceError, Vault
from icecli.apps import proxy
from icecli.apps.prompt import PromptBuilder
from icecli.base.errors import BudgetTooSmall
from icecli.context.pinned import paths_named
from icecli.context.seen import fingerprints, is_unchanged
from icecli.conversations.sessions import session_header
from icecli.hooks.mcp_tools import Tools
from icecli.sdk.operations import run_indexed
from icecli.vault.scope import matches

RULE = "Indent with tabs."


def applies(vault, request):
    return RULE in vault.context(request, depth="pinned").text


def scopes(vault, kind="rule"):
    return [(memory.scope, memory.text) for memory in vault.memories(kind=kind)]


@pytest.fixture
def shop(vault, project):
    (project / "web").mkdir()
    (project / "web/cart.py").write_text("def checkout_total(cart):\n    return sum(line.price for line in cart)\n")
    (project / "mail.py").write_text("def send_newsletter(readers):\n    return len(readers)\n")
    vault.ingest(project, embed="none")
    vault.remember(RULE, rule=True, paths="web/**")
    return vault


@pytest.mark.parametrize(
    ("scope", "inside", "outside"),
    [
        ("web/**", "web/a/b.ts", "api/web/b.ts"),
        ("web", "api/web/b.ts", "website/b.ts"),
        ("./web/", "web/b.ts", "api/web/b.ts"),
        ("*.{ts,tsx}", "a/b.tsx", "a/b.tsv"),
        ("{a,b/{c,d}}/*.py, *.md", "b/d/x.py", "b/x.py"),
        ("web/**, !web/vendor/**", "web/a.js", "web/vendor/a.js"),
        ("app/[id]/**", "app/[id]/page.tsx", "app/x/page.tsx"),
        ("*.[ch]", "src/a.h", "src/a.o"),
    ],
)
def test_globs(scope, inside, outside):
    assert matches(scope, [inside]) and not matches(scope, [outside])


@pytest.mark.parametrize(
    "text",
    [
        "fix web/a.ts.",
        "(web/a.ts:12:3)",
        "see @web/a.ts#L4",
        "web\\a.ts",
        "**web/a.ts**",
        "修改web/a.ts文件",
        "--- a/web/a.ts",
    ],
)
def test_a_path_is_found_as_people_write_it(text):
    assert "web/a.ts" in paths_named(text)


def test_unusual_paths_are_found_and_prose_is_not():
    found = paths_named('The Dockerfile, app/(shop)/[id]/page.tsx and "my docs/a b.md"')
    assert {"Dockerfile", "app/(shop)/[id]/page.tsx", "my docs/a b.md"} <= set(found)
    assert paths_named("Is the web slow? See https://example.com/web/a.ts") == []


def test_a_named_path_brings_its_rule_from_anywhere_in_the_project(shop, project, tmp_path, monkeypatch):
    assert f"### In `web/**`\n- {RULE}" in shop.context("fix web/new.ts").text
    assert json.loads(shop.context("fix web/new.ts", format="json").text)["items"][0]["paths"] == "web/**"
    assert applies(shop, f"fix {project}/web/new.ts") and applies(shop, "tidy web/") and applies(shop, "see ./web")
    assert not applies(shop, f"fix mail.py, {tmp_path}/web/a.ts, ../web/a.ts and /{'x' * 400}/a.ts")
    git(project, "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "--allow-empty", "-qm", "first")
    for worktree in (tmp_path / "beside", project / ".claude/worktrees/inside"):
        git(project, "worktree", "add", "-q", "--detach", str(worktree))
        assert applies(shop, f"fix {worktree}/web/new.ts")
    monkeypatch.chdir(project / "web")
    assert applies(shop, "fix cart.py") and not applies(shop, "fix mail.py and ../mail.py")


def test_a_global_rule_starts_from_each_project(vault, project):
    with Vault.open_global(create=True) as everywhere:
        everywhere.remember(RULE, rule=True, paths="web/**")
        assert applies(everywhere, f"{project}/web/a.ts")
    assert applies(vault, f"{project}/web/a.ts") and not applies(vault, "api/a.ts")


@pytest.mark.parametrize("format", ["markdown", "xml", "json"])
def test_a_recalled_file_never_appears_without_its_rules(shop, count_tokens, format):
    shown = set()
    for budget in range(50, 200, 7):
        text = shop.context("checkout_total", budget=budget, depth="fast", format=format).text
        assert count_tokens(text) <= budget and text.count(RULE) == int("cart.py" in text)
        shown.add(RULE in text)
    assert shown == {True, False}
    assert RULE not in shop.context("send_newsletter", depth="fast").text


def test_a_named_paths_rule_is_whole_or_an_error(vault):
    vault.remember("Mind the gap. " * 60, rule=True, paths="web/**")
    assert vault.context("fix api/a.ts", budget=60).tokens <= 60
    with pytest.raises(BudgetTooSmall):
        vault.context("fix web/a.ts", budget=60)


def test_a_briefing_has_the_scope_and_agents_md_the_rule_too(shop, project):
    briefing = shop.context().text
    assert "`web/**` (1 rule)" in briefing and RULE not in briefing
    assert f"- In `web/**`: {RULE}" in shop.keep_agents_md(project / "AGENTS.md")[1]


def test_a_chat_is_told_once_and_again_when_the_rule_has_left_the_window(shop):
    (rule,) = [item for item in recalled(shop, "fix web/new.ts") if item.kind == "rule"]
    assert not any(item.kind == "rule" or item.source.rules for item in recalled(shop, "fix web/cart.py", [rule.id]))
    assert recalled(shop, "thanks", ["web/cart.py:1-2"]) == [rule]
    held, file = fingerprints([rule]), shop.path / "CONSTRAINTS.md"
    assert is_unchanged(shop._store, held)
    file.write_text(file.read_text().replace("web/**", "api/**"))
    assert not run_indexed(shop._store, is_unchanged, shop._store, held)


@pytest.mark.parametrize("asked", ["Create web/new.ts", "What does checkout_total do?"])
def test_a_prompt_of_chat_or_the_proxy_has_the_rule_once(shop, count_tokens, asked):
    builder = PromptBuilder(shop._store, session_header(shop._store.ledger, "talk", "python"), 16000, count_tokens)
    for text, times in (("What does send_newsletter do?", 0), (asked, 1), ("Now fix web/cart.py", 1)):
        prompt = builder.prepare([{"role": "user", "content": text}], None, continues=True)
        assert f"{prompt.head}{prompt.messages}".count(RULE) == times
        builder.record({"role": "assistant", "content": "Done."})


def test_a_chat_gets_every_rule_of_a_named_path_though_they_pass_the_room_for_recall(vault, count_tokens):
    rules = [f"Keep widget {n} in its own folder, with its styles, its stories and its tests." for n in range(40)]
    (vault.path / "CONSTRAINTS.md").write_text("".join(f"- [--in web/**] {rule}\n" for rule in rules))
    builder = PromptBuilder(vault._store, session_header(vault._store.ledger, "talk", "python"), 16000, count_tokens)
    prompt = builder.prepare([{"role": "user", "content": "Create web/new.ts"}], None, continues=True)
    assert all(rule in str(prompt.messages) for rule in rules)


def test_only_the_flag_scopes_a_rule_typed_by_hand(vault):
    plain = ["[in web/**] One.", "In `web/**`: two.", "[--in ../x] Three.", "Four."]
    typed = ["[--in web/**] Same.", "[--in `*.[ch]`, {a,b}/] Same.", *plain]
    lines = "".join(f"- {line}\r\n" for line in typed)
    (vault.path / "CONSTRAINTS.md").write_text(f"## In web/**\r\n{lines}- Five. <!-- ice id=abc paths=web -->\r\n")
    assert scopes(vault) == [("web/**", "Same."), ("*.[ch], {a,b}/", "Same."), *(("", t) for t in [*plain, "Five."])]
    assert len({memory.id for memory in vault.memories()}) == 7


def test_rules_of_different_scopes_stand_side_by_side(vault):
    first = vault.remember("Keep lines under 80 columns.", rule=True, paths=["web/**", "*.css"])
    assert vault.remember("Keep lines under 80 columns.", rule=True, paths=["*.css", "web/**"]).id == first.id
    vault.remember("Keep lines under 80 columns.", rule=True, paths="api/**")
    vault.remember("Keep lines under 80 columns.", rule=True)
    vault.remember("Keep lines under 99 columns.", rule=True, paths="api/**")
    assert scopes(vault, "archive") == [("api/**", "Keep lines under 80 columns.")]
    assert not vault.dream().diff
    vault.forget(first.id)
    assert scopes(vault) == [("", "Keep lines under 80 columns."), ("api/**", "Keep lines under 99 columns.")]


def test_a_rule_that_is_reworded_keeps_its_scope(vault):
    old = vault.remember("Use spaces.", rule=True, paths="web/**")
    new = vault.remember(RULE, rule=True, replaces=old.id)
    assert new.scope == "web/**"
    assert vault.remember(RULE, rule=True, replaces=new.id).scope == ""


@pytest.mark.parametrize("glob", ["", "../x", "~/x", "*.{ts", "!web", "a\nb", "web\\src", "{a,b}" * 30])
def test_a_bad_glob_is_refused(vault, glob):
    with pytest.raises(IceError, match="scope"):
        vault.remember(RULE, rule=True, paths=[glob])
    assert not vault.memories()


def test_only_a_rule_has_a_scope(vault):
    with pytest.raises(IceError, match="Only a rule"):
        vault.remember(RULE, paths="web/**")


def test_agents_and_http_clients_give_a_scope(vault, project):
    Tools("codex").remember(RULE, rule=True, paths=["web/**"])
    assert not applies(vault, "web/a.ts")
    vault.accept(vault.memories(kind="inbox")[0].id, text="Use tabs.")
    proxy.call(vault, "remember", {"text": RULE, "rule": True, "paths": [f"{project}/api/**"]})
    assert scopes(vault) == [("web/**", "Use tabs."), ("/api/**", RULE)]
    with pytest.raises(IceError, match="paths"):
        proxy.call(vault, "remember", {"text": RULE, "rule": True, "paths": [1]})


@pytest.mark.parametrize(
    ("name", "header", "scope"),
    [
        (".cursor/rules/a.mdc", "description: x\nglobs: *.{ts,tsx},web/**\nalwaysApply: false", "*.{ts,tsx}, web/**"),
        (".cursor/rules/a.mdc", 'globs: ["*.ts", "web/**"]', "*.ts, web/**"),
        (".cursor/rules/a.mdc", 'globs: [\n  "*.ts",\n  "web/**"\n]', "*.ts, web/**"),
        (".cursor/rules/a.mdc", "globs: *.ts\nalwaysApply: true", ""),
        (".cursor/rules/a.mdc", "description:\nglobs:\nalwaysApply: false", ""),
        (
            ".claude/rules/x/a.md",
            '# Why\npaths:\n  - "src/**/*.{ts,tsx}" # UI\n\n  - lib/**',
            "src/**/*.{ts,tsx}, lib/**",
        ),
        (".claude/rules/a.md", "paths:\n- 'web/**'\nother: 1", "web/**"),
    ],
)
def test_rule_files_are_offered_with_their_scope(vault, project, name, header, scope):
    (project / name).parent.mkdir(parents=True)
    (project / name).write_text(f"---\n{header}\n---\n- Never use var.\n", encoding="utf-8-sig", newline="\r\n")
    vault.accept(*(memory.id for memory in vault.offer_rules(project)))
    assert scopes(vault) == [(scope, "Never use var.")]
    assert not vault.offer_rules(project)
