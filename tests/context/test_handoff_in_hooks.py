import json
from pathlib import Path

from helpers import git, hear, ice, record_heard


def briefing(session, folder):
    event = {"hook_event_name": "SessionStart", "session_id": session, "cwd": str(folder), "source": "startup"}
    output = ice("hook", "codex", stdin=json.dumps(event), cwd=Path.home()).stdout
    return json.loads(output)["hookSpecificOutput"]["additionalContext"]


def test_each_worktree_is_briefed_on_its_own_work(vault, project, tmp_path):
    git(project, "init", "-q")
    git(project, "-c", "user.name=T", "-c", "user.email=t@example.com", "commit", "--allow-empty", "-qm", "Start")
    git(project, "worktree", "add", "-qb", "retries", str(tmp_path / "retries"))
    requests = {tmp_path / "retries": "Add retries to the uploader", project: "Rewrite the install guide"}
    for folder, request in requests.items():
        assert "`remember`" in briefing(folder.name, folder)
        hear(vault, "user", request, folder.name, "codex")
        hear(vault, "assistant", "I made the change.", folder.name, "codex")
        record_heard(vault, folder.name, "codex")
    for folder, request in requests.items():
        assert f"Last request: {request}" in briefing(f"next in {folder.name}", folder)
    assert "`remember`" not in vault.context().text
