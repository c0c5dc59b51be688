"""The names inside a vault, and which kind of memory lives where."""

VAULT_NAME = ".icevault"
VAULTS_FOLDER = "vaults"  # Under ICE_HOME.
FORMAT = 1

RULES = "CONSTRAINTS.md"
NOTES = "NOTES.md"
TASKS = "TASKS.md"
INBOX = "INBOX.md"
ARCHIVE = "ARCHIVE.md"
CONFIG = "config.yaml"
NOTES_FOLDER = "notes"
DIGESTS_FOLDER = "sessions"
USERS_FOLDER = "local/users"  # A vault for each user who is served.
PROJECT_FILE = "local/project"  # The folder from which a vault under ICE_HOME was last used.
RELEASED_FILE = "local/released"  # In a vault that version 0.2 or earlier made: the path that it had then.
STAYS_FILE = "local/stays"  # `ice init --here` has chosen to keep such a vault in the project.
MOVING_FILE = "local/moving"  # In both halves of a move between file systems.

SCOPED_FILES = (RULES, INBOX, ARCHIVE)  # Where a rule can be, and so have a scope.
FILE_KINDS = {RULES: "rule", NOTES: "note", TASKS: "task", INBOX: "inbox", ARCHIVE: "archive"}
SECTIONS = {"fact": "Facts", "preference": "Preferences", "decision": "Decisions", "procedure": "Procedures"}
DIGEST_SECTIONS = ("Goal", "Decisions", "Open problems", "Files touched", "Exact values")
HANDOFF_SECTIONS = ("Last request", "Done", "Open or next")  # In a digest too, once a model has read it.
HANDOFF_UNTIL = "until"  # In the mark of a handoff's line: the last turn that it covers.
AGENT_MEMORY = "memory:"  # In a mark's `by`, before the name of the agent whose own memory the note was copied from.
GENERAL = "General"  # The heading of what must not fall under another.
NOTE_KINDS = (*SECTIONS, "note")
MEMORY_KINDS = ("rule", *NOTE_KINDS, "task", "inbox", "digest", "archive")

_STANDARD_HEADINGS = {"constraints", "rules", "general", "notes", "tasks", "inbox", "archive", ""}
_SECTION_KINDS = {name: kind for kind, heading in SECTIONS.items() for name in (kind, heading.lower())}


def digest_path(conversation: str) -> str:
    return f"{DIGESTS_FOLDER}/{conversation}.md"


def kind_of(path: str, heading: str) -> str:
    if path == NOTES:
        return _SECTION_KINDS.get(heading.lower(), "note")
    return FILE_KINDS.get(path) or ("digest" if path.startswith(f"{DIGESTS_FOLDER}/") else "note")


def says_nothing_of_rules(heading: str) -> bool:
    return heading.lower() in ("constraints", "rules", "general", "")


def topic(heading: str) -> str:
    """Return the heading, if it says something about what is under it."""
    return "" if heading.lower() in _STANDARD_HEADINGS or heading.lower() in _SECTION_KINDS else heading
