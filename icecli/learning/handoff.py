"""Keeps a model's handoff in the conversation's digest, where forgetting and syncing treat it as any other line."""

from icecli.base.encoding import one_line
from icecli.base.ids import make_id
from icecli.base.secrets import redact
from icecli.base.turn import Turn
from icecli.conversations.handoff import Handoff
from icecli.vault.change import Change
from icecli.vault.layout import HANDOFF_SECTIONS, HANDOFF_UNTIL, digest_path

_LONGEST_LINE = 300
_MOST_LINES = 4


def write_handoff(change: Change, conversation: str, handoff: Handoff, until: Turn) -> None:
    """Replace the conversation's handoff. `until` is the last turn that its writer read."""
    document, forgotten = change.document(digest_path(conversation)), change.forgotten().ids
    document.remove({memory.id for memory in document.memories() if HANDOFF_UNTIL in memory.meta})
    parts = [handoff.request] if handoff.request else [], handoff.done, handoff.open
    for heading, lines in zip(HANDOFF_SECTIONS, parts, strict=True):
        sources = {one_line(redact(line.text), _LONGEST_LINE): line.turn for line in lines[:_MOST_LINES]}
        for text, turn in sources.items():
            id_ = make_id("handoff", heading, turn.id, text)
            if not text or id_ in forgotten or turn.id in forgotten:
                continue
            if not document.lines:
                document.splice(0, 0, [f"# Conversation {conversation}"])
            mark = {"id": id_, "at": f"{turn.time[:16]}Z", "from": turn.id, HANDOFF_UNTIL: until.id}
            document.append(text, mark, heading)
