"""What reaches the model from each real agent, after `ice connect` and the agent's own trust step alone."""

import json
import re
import sysconfig
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from agents import protocols
from agents.harness import Codex
from agents.mock import Reply
from context.test_episodes import OTHERS, REASON, REPORT, ROUNDING
from filelock import FileLock
from helpers import PATIENCE, eventually, git, import_talk, ledger, write

from icecli import Vault
from icecli.base.prose import without_narration

pytestmark = pytest.mark.agents

RULE = "Indent with three spaces."
MARKUP_RULE = "Return Result<T> when coverage >= 90%, and write &lt; in templates."
OTHER_RULE = "Write commit subjects in Dutch."
WEB_RULE = "Give every button an aria-label."
NOTE = "The staging database listens on port 6543."
QUESTION = "Which port does the staging database listen on?"
SUMMARY = "<summary>\n## Objective\nThey talked about a server.\n</summary>"  # OpenCode 2 wants one of its headings.


@pytest.fixture
def memory(agent):
    """The project's vault, with one rule and one note."""
    write(agent.project, {"web/app.js": "export const greeting = 'ahoy';\n", "api/main.py": "answer = 'forty-two'\n"})
    with Vault.open(agent.project / ".icevault", create=True) as vault:
        vault.remember(RULE, rule=True)
        vault.remember(NOTE)
        yield vault
        wait_for_job(vault)


def wait_for_job(vault):
    with FileLock(vault.path / "local/job", timeout=PATIENCE):
        pass


def commit(project, message):
    git(project, "-c", "user.name=T", "-c", "user.email=t@example.com", "commit", "-qm", message)


def recorded(vault, role):
    return [turn.text for turns in ledger(vault) for turn in turns if turn.role == role]


def asked(vault, prompts):
    """The user's turns, and those of `prompts` that count as a script's because the agent ran headless."""
    turns = [turn for turns in ledger(vault) for turn in turns]
    return [turn.text for turn in turns if turn.role == "user" or (turn.role == "delegate" and turn.text in prompts)]


def assert_captured(agent, vault, prompts):
    """The user's turns are these and no others, and an import finds nothing more to add to them."""
    eventually(lambda: not any((vault.path / "local/queue").glob("[!.]*.*")))  # A killed write leaves a dotfile.
    wait_for_job(vault)
    assert asked(vault, prompts) == prompts
    replies = recorded(vault, "assistant")
    assert "ice-context" not in "".join(replies)
    agent.ice("import")
    assert asked(vault, prompts) == prompts
    assert all(recorded(vault, "assistant").count(reply) == replies.count(reply) for reply in replies)


def own_words(request):
    """The user's messages, less what `ice` added: that may quote them."""
    return re.sub(r"(<|&lt;)ice-context.*?/ice-context(>|&gt;)", "", request.user_text, flags=re.DOTALL)


def test_first_prompt_resume_and_capture(agent, mock, memory):
    memory.remember(MARKUP_RULE, rule=True)
    agent.connect()
    prompts = [QUESTION, "And is <b>that</b> port open to the café?", "Thanks, what comes next?"]
    replies = ["Let me look it up.", "It is closed.", "The release."]
    for number, (prompt, reply) in enumerate(zip(prompts, replies, strict=True)):
        mock.default = reply
        agent.prompt(prompt, resume=number > 0)
        request = mock.requests[-1]
        assert request.text.count(RULE) == 1
        assert request.text.count(MARKUP_RULE) == 1
        assert request.text.count(NOTE) == 1
        assert all(own_words(request).count(said) == 1 for said in prompts[: number + 1])

    assert_captured(agent, memory, prompts)
    assert recorded(memory, "assistant") == replies


def test_later_prompts_tell_only_what_changed_in_the_rules(agent, mock, memory):
    agent.connect()
    with agent.conversation() as say:

        def copies_after(prompt):
            say(prompt)
            request = next(each for each in reversed(mock.requests) if prompt in each.user_text and each.tools)
            return request.text.count(RULE), request.text.count(OTHER_RULE)

        assert copies_after("Good morning.") == (1, 0)
        assert copies_after("How is the weather?") == (1, 0)
        added = memory.remember(OTHER_RULE, rule=True)
        assert copies_after("Is it lunchtime yet?") == (1, 1)
        assert copies_after("Any news?") == (1, 1)
        memory.forget(added.id)
        told = copies_after("Shall we go on?")
        # OpenCode's system prompt is written anew for each request. The others can only be told that a rule is gone.
        assert told == (1, 0 if agent.name == "opencode" else 2)
        assert copies_after("Good night.") == told


def test_rules_come_back_after_a_compaction(agent, mock, memory):
    agent.connect()
    prompts = ["Tell me a long story.", "Tell me another.", "Look at the server.", "What comes next?"]
    for number, prompt in enumerate(prompts[:2]):
        # Gemini keeps a summary only if it is shorter than the history, and drops a reply that repeats itself.
        mock.default = f"Story {number}: " + " ".join(str(n**3) for n in range(600))
        agent.prompt(prompt, resume=number > 0)

    # Gemini runs no hook after it compacts, so one request goes without rules. They return with the next tool result.
    afterwards = iter([agent.read("web/app.js")] if agent.name == "gemini" else [])

    def reply(request):
        wants_summary = not request.tools or "<template>" in json.dumps(request.messages[-1])
        return SUMMARY if wants_summary else next(afterwards, "Done.")

    mock.default = reply
    if agent.name == "claude-code":
        mock.default = SUMMARY
        agent.prompt("/compact", resume=True)
        mock.default = "Done."
    else:
        mock.replies = [replace(agent.read("api/main.py"), tokens=900_000)]
    for prompt in prompts[2:]:
        agent.prompt(prompt, resume=True)
        request = mock.requests[-1]
        assert "They talked about a server." in request.text
        assert request.text.count(RULE) == 1

    assert_captured(agent, memory, prompts)


def test_a_subagent_has_the_rules_and_is_not_taken_for_the_user(agent, mock, memory):
    agent.connect()
    prompt, task = "Have a helper look around.", "Count the files in this project."
    in_subagent, has_run = [], threading.Event()

    def reply(request):
        if prompt in own_words(request):
            has_run.wait(PATIENCE)  # Some agents run it in the background, and would end before it.
            return "The helper is done."
        in_subagent.append(request)
        has_run.set()
        report = f"There are two files. {QUESTION}"  # Were this taken for a prompt, it would recall the note.
        if "complete_task" in request.tools:
            return Reply(tool="complete_task", arguments={"result": {"response": report}})
        return report

    mock.replies, mock.default = [agent.delegate(task)], reply
    agent.prompt(prompt)

    assert task in in_subagent[0].user_text
    assert in_subagent[0].text.count(RULE) == 1
    first, *_, last = (request for request in mock.requests if request not in in_subagent)
    assert last.text.count(RULE) == 1
    assert last.text.count("ice-context") == first.text.count("ice-context")
    assert_captured(agent, memory, [prompt])


def test_reading_and_remember_need_no_approval_but_forget_does(agent, mock, memory):
    agent.connect()
    fact, (note,) = "The build cache lives in /var/kiln.", [each for each in memory.memories() if each.text == NOTE]
    mock.replies = [
        agent.mcp("remember", text=fact),
        agent.mcp("search", query="staging database port"),
        agent.mcp("forget", id=note.id),
    ]
    agent.prompt("Good morning.", status=None)  # A refused tool may end a headless run.

    assert "Remembered" in json.dumps(mock.requests[1].messages[len(mock.requests[0].messages) :])
    assert NOTE in json.dumps(mock.requests[2].messages[len(mock.requests[1].messages) :])
    assert {fact, NOTE} <= {each.text for each in memory.memories()}


def test_a_scoped_rule_arrives_when_a_tool_first_touches_its_paths(agent, mock, memory):
    agent.ice("remember", "--rule", "--in", "web/**", WEB_RULE)
    memory.remember(MARKUP_RULE, rule=True)  # Gemini CLI's requests are then rewritten, and must keep the results.
    write(agent.project, {"web/menu.js": "export const dish = 'soup';\n"})
    agent.connect()
    mock.replies = [agent.read("api/main.py"), agent.read("web/app.js"), agent.read("web/menu.js")]
    agent.prompt("Good morning.")

    assert all(word in mock.requests[-1].text for word in ("forty-two", "ahoy", "soup"))
    assert [request.text.count(WEB_RULE) for request in mock.requests] == [0, 0, 1, 1]
    assert [request.text.count(MARKUP_RULE) for request in mock.requests] == [1, 1, 1, 1]


def test_a_decision_comes_with_the_prompt_and_a_commits_reason_with_its_file(agent, mock, memory):
    for day, turns in enumerate((ROUNDING, *OTHERS), 1):
        import_talk(memory, *turns, session=f"talk{day}", time=f"2026-01-0{day}")
    memory.compact()
    git(agent.project, "add", "api")
    commit(agent.project, f"Have main send labels one by one\n\n{REASON}")
    memory.ingest(agent.project, embed="none")
    agent.connect()
    mock.replies = [agent.read("api/main.py")]
    agent.prompt(REPORT)

    assert all(without_narration(turn) in mock.requests[0].text for turn in ROUNDING)
    assert [request.text.count(REASON) for request in mock.requests] == [0, 1]


def test_a_hook_that_warns_of_a_merge_conflict_still_gives_the_rules(agent, mock, memory):
    agent.connect()
    conflict = f"- {RULE}\n<<<<<<< HEAD\n- {OTHER_RULE}\n=======\n- {WEB_RULE}\n>>>>>>> theirs\n"
    write(memory.path, {"CONSTRAINTS.md": conflict})
    flags = ("--output-format", "stream-json", "--verbose") if agent.name == "claude-code" else ()
    done = agent.prompt("Good morning.", *flags)

    request = mock.requests[-1]
    assert [request.text.count(rule) for rule in (RULE, OTHER_RULE, WEB_RULE)] == [1, 1, 1]
    assert "<<<<<<<" not in request.text
    warning = "CONSTRAINTS.md, line 2: a merge conflict"
    assert warning not in request.text
    if agent.name == "claude-code":  # It also echoes a hook's raw output, which shows nothing.
        events = map(json.loads, done.stdout.splitlines())
        assert any(warning in event["content"] for event in events if event.get("subtype") == "informational")
    elif agent.name == "gemini":  # `codex exec` prints no hook's message, and OpenCode is given none.
        assert warning in done.stderr


def test_a_broken_ice_does_not_stop_the_agent(agent, mock, memory):
    agent.ice("connect", agent.name)
    installed, broken = str(Path(sysconfig.get_path("scripts"), "ice")), agent.home / "broken-ice"
    settings = [path for path in agent.project.rglob("*.*") if path.is_file() and memory.path not in path.parents]
    for path in settings:
        path.write_text(path.read_text().replace(installed, str(broken)))
    agent.trust()

    assert "Noted." in agent.prompt("Is it uninstalled?").stdout

    # To most agents, a hook's status 2 means "refuse this". It is also what a program gives for unknown arguments.
    broken.write_text('#!/bin/sh\ntouch "$0.ran"\necho "No such command." >&2\nexit 2\n')
    broken.chmod(0o755)
    mock.replies = [agent.read("web/app.js"), "It says ahoy.", 400]
    assert "It says ahoy." in agent.prompt("Is it failing?").stdout
    assert "greeting = 'ahoy'" in mock.requests[-1].text
    assert broken.with_suffix(".ran").exists()


def test_it_works_where_the_projects_settings_are_the_teams(agent, mock, memory):
    shared = {".mcp.json": "{}", ".codex/config.toml": "# Ours.\n", ".gemini/settings.json": "{} // Ours."}
    write(agent.project, shared | {"opencode.jsonc": '{"permission": {"*": "ask"}} // Ours.'})
    git(agent.project, "add", "-A")
    agent.connect()
    mock.replies = [agent.mcp("search", query="staging database port")]
    agent.prompt("Good morning.")

    assert mock.requests[0].text.count(RULE) == 1
    assert NOTE in json.dumps(mock.requests[1].messages[len(mock.requests[0].messages) :])
    assert "/bin/ice" not in git(agent.project, "diff") and "??" not in git(agent.project, "status", "--porcelain")


@pytest.mark.parametrize("agent", [Codex], indirect=True, ids=["codex"])
def test_codex_runs_the_hooks_in_a_linked_worktree(agent, mock, memory, tmp_path):
    main, agent.project = agent.project, tmp_path / "linked"
    git(main, "add", "api", "web")
    commit(main, "Start")
    git(main, "worktree", "add", "-q", str(agent.project))
    agent.connect()
    agent.prompt("Good morning.")

    assert mock.requests[0].text.count(RULE) == 1
    assert ".codex" not in git(main, "status", "--porcelain") + git(agent.project, "status", "--porcelain")


@pytest.mark.parametrize("agent", [Codex], indirect=True, ids=["codex"])
def test_a_rewind_in_codex_brings_the_rules_again_and_takes_back_the_prompt(agent, mock, memory):
    agent.connect()
    with agent.served() as channel:
        say = protocols.app_server(channel, agent.project)
        say("Good morning.")
        memory.remember(OTHER_RULE, rule=True)
        ended = say("Tell me a story.")["params"]
        channel.call("thread/revert", threadId=ended["threadId"], beforeTurnId=ended["turn"]["id"])
        say("Tell me a joke.")
        eventually(lambda: "Tell me a joke." in recorded(memory, "user"))

    assert mock.requests[-1].text.count(OTHER_RULE) == 1
    prompts = {turn.text: turn.status for turns in ledger(memory) for turn in turns if turn.role == "user"}
    assert [text for text, status in prompts.items() if status == "rewound"] == ["Tell me a story."]
