"""One turn of a conversation, as the ledger keeps it."""

from dataclasses import dataclass

USER, ASSISTANT = "user", "assistant"
DELEGATE = "delegate"  # A prompt from an agent or a script: it has the user's role, but is not the user.
CALL, RESULT = "call", "tool"
SPOKEN = (USER, ASSISTANT, DELEGATE)
REWOUND = "rewound"  # The status of a turn that the user took back. It can be searched, but teaches nothing.
# How agents name our MCP tools. Their calls and results only repeat what is stored, perhaps as it once was.
OUR_TOOLS = ("mcp__ice__", "mcp_ice_", "ice_")


@dataclass(frozen=True, slots=True)
class Turn:
    """A tool's call and its result share a `call_id`. With a `size`, `text` is a digest of a longer output."""

    id: str
    role: str
    text: str
    time: str = ""
    speaker: str = ""  # A person's name, or the tool's.
    call_id: str = ""
    status: str = ""
    size: int = 0

    @property
    def author(self) -> str:
        if self.role in (CALL, RESULT):
            return f"{self.speaker or 'tool'} {'call' if self.role == CALL else self.status or 'result'}"
        return (self.speaker or self.role) + (f", {REWOUND}" if self.status == REWOUND else "")
