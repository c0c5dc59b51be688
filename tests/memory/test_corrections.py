import json
from datetime import UTC, datetime, timedelta

import pytest
from helpers import commits, git, ice, import_talk, texts, write

from icecli import IceError, Vault


def live(vault):
    return [memory.text for memory in vault.memories() if memory.kind not in ("digest", "inbox")]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("the staging port is 5432", "the staging port is 6543"),
        ("The request timeout is 30 seconds.", "The request timeout is now 60 seconds."),
        ("Uploads are capped at 5 MB.", "Uploads are capped at 20 MB."),
        ("The wiki's address is wiki.example.org.", "The wiki's address is docs.example.org."),
        ("The default browser is Chrome.", "The default browser is Firefox."),
        ("The cache is shared.", "The cache is not shared."),
    ],
)
def test_a_correction_wins(vault, old, new):
    first, second = vault.remember(old), vault.remember(new)
    assert live(vault) == [new]
    (archived,) = vault.memories(kind="archive")
    assert (archived.id, archived.meta["next"], archived.meta["until"]) == (first.id, second.id, second.meta["at"])
    vault.undo()
    assert live(vault) == [old]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("The staging port is 5432.", "The production port is 6543."),
        ("Mara lives in Oslo.", "Tom lives in Bergen."),
        ("I'm allergic to peanuts.", "I'm allergic to shellfish."),
        ("Server 1 is in Oslo.", "Server 2 is in Oslo."),
        ("Service svc-1 listens on 8001.", "Service svc-2 listens on 8002."),
        ("A hook fires when a booking is created.", "A hook fires when a booking is cancelled."),
        ("I collect records.", "I no longer collect stamps."),
        ("I edit videos in Premiere.", "I edit photos in Darktable these days."),
        ("The firewall allows traffic on 443.", "The firewall allows traffic on 22."),
        ("The unit we rent is number 118.", "The unit we rent is actually heated."),
        ("My wife is vegan.", "My wife is a civil engineer."),
        ("The emails queue has four consumers.", "Scaled the exports queue down to one consumer."),
        ("Gareth joined the company in 2019.", "Gareth became a team lead in 2022."),
        ("note number 1", "note number 2"),
        ("Writer 3 saved line 1", "Writer 3 saved line 2"),
        ("Fact 17: zebras graze.", "Fact 18: zebras graze."),
        ("This is note 4.", "This is note 5."),
    ],
)
def test_a_lookalike_is_kept(vault, old, new):
    vault.remember(old), vault.remember(new)
    assert live(vault) == [old, new]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("CI runs on Linux", "CI runs on Windows"),
        ("Billing listens on port 80.", "Billing listens on port 443."),
        ("Staging Postgres listens on 5432.", "The staging Postgres port is now 6543."),
        ("We use Jenkins for CI.", "We switched CI from Jenkins to Buildkite."),
        ("Mara is the release manager.", "Tom is the release manager."),
        ("I live in Oslo.", "I live in Bergen."),
    ],
)
def test_a_doubtful_pair_stays_and_is_flagged(vault, old, new):
    first, second = vault.remember(old), vault.remember(new)
    assert live(vault) == [old, new] and len(vault.memories(kind="inbox")) == 1
    for query in ("", f"{old}?"):
        assert {item.id: item.flag for item in vault.context(query).items}[first.id].endswith(second.id)


def test_a_doubtful_rule_stays_pinned_and_is_flagged_until_reviewed(vault):
    _, new = vault.remember("Open port 80", rule=True), vault.remember("Open port 443", rule=True)
    assert f"- [may be replaced by {new.id}] Open port 80\n- Open port 443" in vault.context(depth="pinned").text
    ice("review", "--drop", "--all")
    assert "- Open port 80\n- Open port 443" in vault.context(depth="pinned").text


def test_accepting_the_newer_ends_the_older_on_the_newers_date(vault):
    notes = "- CI runs on Linux. <!-- ice id=aaaaaaaaaa at=2025-01-01T00:00Z -->\n"
    write(vault.path, {"NOTES.md": notes + "- CI runs on Windows. <!-- ice id=bbbbbbbbbb at=2025-02-01T00:00Z -->\n"})
    vault.dream()
    ice("review", "--accept", "--all")
    assert [(m.id, m.meta["until"]) for m in vault.memories(kind="archive")] == [("aaaaaaaaaa", "2025-02-01T00:00Z")]


def test_near_identical_notes_are_said_once(vault):
    said = "We decided on gRPC for internal calls."
    for text in (said, said.replace("for", "for our"), said.lower(), "Decided: gRPC for internal calls."):
        vault.remember(text)
    for opening in ("We chose", "We've settled on", "Decision:"):
        vault.remember(f"{opening} gRPC for internal calls.")
    vault.remember("We decided on gRPC for external calls.")
    for query in ("", "what did we decide on for internal and external calls?"):
        text = vault.context(query).text
        assert text.count("internal calls.") == text.count("external calls.") == 1


def test_a_list_of_like_notes_raises_no_question(vault):
    write(vault.path, {"NOTES.md": "".join(f"- Service svc{n} listens on port {10_000 + n}.\n" for n in range(200))})
    assert vault.dream().diff == ""


def test_a_dream_finds_a_rival_far_back_among_notes_with_the_same_words(vault):
    old, new = (f"The search service of the billing team listens on port {port}." for port in (5433, 6432))
    words = ("search", "service", "team", "listens", "port")
    between = [f"Ticket T{n} mentions {words[n % len(words)]}, as did T{n + 1}." for n in range(200)]
    write(vault.path, {"NOTES.md": "".join(f"- {text}\n" for text in (old, *between, new))})
    assert vault.dream().raised == 1 and f"“{old}” and “{new}”" in vault.memories(kind="inbox")[0].text


def test_in_doubt_both_stay_and_the_user_decides(vault):
    old, new = vault.remember("Mara owns billing."), vault.remember("Tom owns billing.")
    (question,) = vault.memories(kind="inbox")
    assert "Do both" not in vault.context("who owns billing?").text
    ice("review", question.id, "--keep", old.id)
    assert live(vault) == [old.text] and vault.why(new.id).replaced_by[0].id == old.id


def test_a_vague_correction_of_two_notes_replaces_neither(vault):
    for text in ("The staging port is 5432.", "The production port is 5433.", "The port is now 7000."):
        vault.remember(text)
    assert len(live(vault)) == 3 and len(vault.memories(kind="inbox")) == 1


def test_keys_and_ids_replace_outright(vault):
    vault.remember("Green.", key="team colour")
    second = vault.remember("It is a shade of blue.", key="team colour")
    third = vault.remember("Something else.", replaces=second.id[:6])
    assert live(vault) == [third.text] and third.meta["key"] == "team colour"


def test_three_values_in_three_conversations(vault):
    for port, month in ((7000, 3), (5432, 1), (6543, 2)):  # Imported out of order.
        import_talk(vault, f"Remember that the port is {port}.", f"Got it: {port}.", time=f"2026-0{month}-10T10:00Z")
        vault.compact()
    assert live(vault) == ["Remember that the port is 7000."]
    context = vault.context("what is the port?").text
    assert all("outdated" in line for line in context.split("\n") if "5432" in line or "6543" in line)
    assert not any("outdated" in line for line in context.split("\n") if "7000" in line)
    story = ice("why", vault.memories(kind="fact")[0].id).stdout
    assert all(part in story for part in ("7000", "6543", "5432", "extraction", "Quote", "compact"))
    assert texts(vault.search("port", kind="note", as_of="2026-01-20")) == ["Remember that the port is 5432."]
    then = ice("context", "what is the port?", "--as-of", "2026-02-20").stdout
    assert "the port is 6543" in then and "7000" not in then


@pytest.mark.parametrize(
    ("old", "new", "replaced"),
    [
        ("End method names with `_b`.", "End method names with `_n`.", True),
        ("I want you to always end method names with '_b'.", "From now on, end method names with '_n'.", True),
        ("Keep lines under 80 characters.", "Keep lines under 100 characters.", True),
        ("Always use semicolons.", "Never use semicolons.", True),
        ("End method names with `_b`.", "Start method names with `x_`.", False),
        ("End function names with `_b`.", "End function argument names with `_n`.", False),
        ("Use pytest for tests.", "Use fixtures for tests.", False),
        ("Use tabs for indentation.", "Use spaces for indentation.", False),
        ("Open port 80", "Open port 443", False),
        ("Never deploy on Fridays.", "Never deploy on Mondays.", False),
        ("Always add @timer to all functions.", "Always add @retry to all functions.", False),
        ("Rule 1: be brief.", "Rule 2: be brief.", False),
        ("Never touch table 1.", "Never touch table 2.", False),
    ],
)
def test_a_rule_gives_way_only_to_a_rule_on_its_subject(vault, notices, old, new, replaced):
    vault.remember(old, rule=True), vault.remember(new, rule=True)
    assert texts(vault.memories(kind="rule")) == [old] * (not replaced) + [new]
    assert any("Replaced rule" in notice for notice in notices) == replaced


def test_neither_a_note_nor_an_agent_replaces_a_rule(vault):
    rule = vault.remember("The limit is 80.", rule=True, key="limit")
    vault.remember("The limit is 100.")
    assert vault.remember("The limit is 120.", rule=True, by="codex").kind == "inbox"
    for how in ({"replaces": rule.id}, {"key": "limit"}):
        with pytest.raises(IceError, match="rule"):
            vault.remember("No limit.", **how)
    assert texts(vault.memories(kind="rule")) == [rule.text]


def test_a_task_expires_and_an_agents_memory_is_its_own(vault, monkeypatch):
    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return moment

    moment = datetime.now(UTC)
    monkeypatch.setattr("icecli.base.clock.datetime", Clock)
    vault.remember("Rotate the zebra keys.", ttl="2s")
    vault.remember("Zebra answers are terse.", rule=True, agent="codex")
    vault.remember("The zebra lives in pen 4.", agent="codex")
    assert "Rotate" in vault.context().text
    moment += timedelta(seconds=2.1)
    assert not vault.context("zebra").items and not vault.search("zebra")
    assert len(vault.context("zebra", agent="codex").items) == 2
    assert "Invalid" in ice("remember", "x", "--ttl", "soon", status=2).stderr


def test_the_projects_own_notes_win_over_global_ones(vault):
    with Vault.open_global(create=True) as shared:
        shared.remember("I prefer tabs.")
    assert "this project's own win" in vault.context("tabs or spaces, which do I prefer?").text


def test_deep_follows_a_shared_name_among_thousands_of_notes(vault):
    lines = [f"- Service{n} runs on the Zone{n} cluster." for n in range(1000)]
    lines += [f"- Person{n} owns service{n}." for n in range(1000)]
    write(vault.path, {"NOTES.md": "\n".join([*lines, "- Mara owns billing.", "- billing runs on the Oslo cluster."])})
    context = vault.context("which cluster does Mara's service use?", budget=300, depth="deep").text
    assert "Mara owns billing" in context and "Oslo" in context
    assert ice("show", "billing").stdout.count("billing") == 2


def test_a_note_is_flagged_when_its_code_changes(vault, project):
    write(
        project, {"src/net.py": "def retry_call():\n    return 2\n\ndef other():\n    pass\n", "src/old.py": "x = 1\n"}
    )
    vault.ingest(project)
    symbol, path = vault.remember("retry_call tries twice."), vault.remember("Settings are in src/old.py for now.")
    vault.remember("retry_call must give up in the end.", kind="decision")
    write(project, {"src/net.py": "def retry_call():\n    return 2\n\ndef other():\n    return 9\n"})
    assert vault.status().stale == {}
    write(project, {"src/net.py": "def retry_call():\n    return 3\n"})
    (project / "src/old.py").unlink()
    assert vault.status().stale == {symbol.id: "retry_call has changed", path.id: "src/old.py has gone"}
    assert "[may be stale: retry_call has changed] retry_call tries" in vault.context("how often does it retry?").text


def test_dream_tidies_once_and_can_be_undone(vault):
    notes = "- The wiki is at wiki.example.org.\n- the wiki is at wiki.example.org\n- Twice.\n- Twice.\n"
    notes += "- The quota is 5 GB.\n- The quota is 9 GB.\n"
    write(
        vault.path,
        {"NOTES.md": notes, "TASKS.md": "- Old work. <!-- ice id=aaaaaaaaaa expires=2020-01-01T00:00Z -->\n"},
    )
    for n in range(3):
        import_talk(
            vault, f"Question {n}?", "Yes.", "Our tests need the fixtures loaded first, annoyingly", session=f"s{n}"
        )
    vault.commit_edits()
    before = commits(vault)
    assert "-- Old work." in ice("dream", "--dry-run").stdout and commits(vault) == before
    report = json.loads(ice("dream", "--json").stdout)
    assert [report[name] for name in ("merged", "expired", "raised", "proposed")] == [2, 1, 1, 1]
    assert live(vault) == ["The wiki is at wiki.example.org.", "Twice.", "The quota is 5 GB.", "The quota is 9 GB."]
    assert vault.dream().diff == ""
    vault.undo()
    assert (vault.path / "NOTES.md").read_text() == notes


def test_reading_changes_no_memory(vault):
    memory = vault.remember("The quota is 5 GB.")
    before = commits(vault)
    vault.context("quota"), vault.search("quota", depth="deep"), vault.why(memory.id), vault.show("quota")
    assert commits(vault) == before and not git(vault.path, "status", "--porcelain")


def test_a_recent_episode_outranks_an_old_one(vault):
    import_talk(vault, "The zebra meeting went badly", time="2020-01-01T10:00Z", session="old")
    import_talk(vault, "The zebra meeting went badly", session="new")
    first, second = vault.search("zebra meeting")
    assert first.time > second.time and first.score > second.score
