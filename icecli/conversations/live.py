"""Records a live conversation, and gives it back whole whether or not the client resent it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile

from icecli.agents import plain
from icecli.base.clock import now, to_second
from icecli.base.ids import make_id
from icecli.base.turn import ASSISTANT, CALL, DELEGATE, RESULT, USER, Turn
from icecli.conversations import messages
from icecli.conversations.branch import branch_to_record, record_branch
from icecli.conversations.messages import Memo
from icecli.conversations.recording import add_turns
from icecli.conversations.turns import before_and_after_redaction, content_id, fingerprint, numbered, timed
from icecli.index.ledger import Header
from icecli.index.refresh import sync_turns
from icecli.index.store import Store
from icecli.models.language import Message
from icecli.models.outcomes import after_thinking
from icecli.vault.blocklist import Blocklist

_MOST_TURNS = 1000
_texts_of, _id_of = Memo(before_and_after_redaction), Memo(content_id)  # Each searches a text for secrets.


@dataclass
class HistoryEntry:
    """One message. Its `key` is the same on every call."""

    key: str
    message: Message
    turns: list[Turn]

    @property
    def request(self) -> str:
        return "\n".join(turn.text for turn in self.turns if turn.role in (USER, DELEGATE))


@dataclass
class History:
    store: Store
    header: Header
    anthropic: bool = False
    is_delegated: bool = False  # The user's role is played by an agent.

    def resent(self, sent: Sequence[Message]) -> tuple[list[HistoryEntry], list[Turn]]:
        """Return the entries, and the turns that are new."""
        sync_turns(self.store, wait=10)
        turns = self._turns(sent, appended=False)
        return _entries(list(zip(sent, turns, strict=True))), self._save([turn for each in turns for turn in each])

    def continued(self, sent: Sequence[Message], since: Sequence[str]) -> tuple[list[HistoryEntry], list[Turn]]:
        """Do as `resent` does, when only the new messages came. Turns before the earliest of `since` are not read."""
        sync_turns(self.store, wait=10)
        earlier = self._earlier(since)
        turns = self._turns(sent, appended=True)
        flat = [turn for each in turns for turn in each]
        was, is_ = list(map(_content, earlier[-len(flat) :])), list(map(_content, flat))
        if again := next((n for n in range(min(len(was), len(is_)), 0, -1) if was[-n:] == is_[:n]), 0):  # Sent before.
            flat, earlier = earlier[-again:] + flat[again:], earlier[:-again]
            remaining = iter(flat)
            turns = [[next(remaining) for _ in each] for each in turns]
        fresh = {turn.id for turn in flat}
        rebuilt = [pair for pair in messages.rebuild(earlier + flat, self.anthropic) if pair[1][0].id not in fresh]
        return _entries([*rebuilt, *zip(map(_as_it_will_be, sent, turns), turns, strict=True)]), self._save(flat)

    def add(self, *sent: Message) -> list[Turn]:
        sync_turns(self.store, wait=10)
        turns = [turn for each in self._turns(sent, appended=True) for turn in each]
        self._save(turns)
        return turns

    def whole(self) -> list[Message]:
        """Return the whole conversation, including any last calls that still wait for their results."""
        turns = [replace(t, text=self.store.ledger.whole_text(t)) for t in self.store.ledger.turns(self.header.id)]
        rebuilt = messages.rebuild([*turns, *_awaited_results(turns)], anthropic=False)
        return [message for message, its_turns in rebuilt if its_turns[0].id]

    def _turns(self, sent: Sequence[Message], appended: bool) -> list[list[Turn]]:
        said = [(at, each) for at, message in enumerate(sent) for each in plain.message(message)]
        said = [
            (at, replace(each, text=after_thinking(each.text)) if each.role == ASSISTANT else each) for at, each in said
        ]
        place = {id(each): at for at, each in said}
        kept = list(timed((each for _, each in said), self.store.reporter.notice_once, _texts_of))
        turns: list[list[Turn]] = [[] for _ in sent]
        taken = Blocklist(self.store.folder).ids if appended else set()
        for each, turn in zip(kept, numbered(self.header.id, kept, to_second(now()), _id_of), strict=True):
            if appended:  # The id that it would have if the whole conversation were numbered.
                ids = (make_id(self.header.id, fingerprint(each, _id_of), str(times)) for times in count(1))
                turn = replace(
                    turn, id=next(i for i in ids if i not in taken and not self.store.index.turns.by_key([i]))
                )
                taken.add(turn.id)
            turns[place[id(each)]].append(
                replace(turn, role=DELEGATE) if self.is_delegated and turn.role == USER else turn
            )
        return turns

    def _earlier(self, since: Sequence[str]) -> list[Turn]:
        index = self.store.index.turns
        row = index.conversation(self.header.id)
        first = min((found.position for found in index.by_key(since)), default=0)
        rows = index.between(row.key, first or row.turns - _MOST_TURNS, 2**31 - 1) if row else []
        return [replace(each.turn, text=self.store.ledger.whole_text(each.turn), size=0) for each in rows]

    def _save(self, turns: list[Turn]) -> list[Turn]:
        known = self.store.index.turns.known_keys([turn.id for turn in turns])
        if new := [turn for turn in turns if turn.id not in known]:
            header = replace(self.header, branch=branch_to_record(self.store, self.header.id))
            with self.store.folder.lock():
                with self.store.index.writing():
                    add_turns(self.store, header, new)
                record_branch(self.store, header.id, header.branch)
        return new


def _awaited_results(turns: Sequence[Turn]) -> list[Turn]:
    """Return a placeholder, with no id, for each result that the last calls lack."""
    results = list(takewhile(lambda turn: turn.role == RESULT, reversed(turns)))
    calls = takewhile(lambda turn: turn.role == CALL, reversed(turns[: len(turns) - len(results)]))
    answered = {turn.call_id for turn in results}
    return [replace(call, id="", role=RESULT) for call in calls if call.call_id not in answered]


def _as_it_will_be(message: Message, turns: list[Turn]) -> Message:
    """Return a message as the ledger will rebuild it next time, so that spaces alone do not change the prefix."""
    content = message.get("content")
    is_same = len(turns) == 1 and isinstance(content, str) and content.split() == turns[0].text.split()
    return {**message, "content": turns[0].text} if is_same else message


def _content(turn: Turn) -> tuple[str, str, str]:
    return turn.role, turn.call_id, turn.text


def _entries(pairs: Sequence[tuple[Message, list[Turn]]]) -> list[HistoryEntry]:
    entries: list[HistoryEntry] = []
    for message, turns in pairs:
        key = turns[0].id if turns else make_id(entries[-1].key if entries else "", "next")
        entries.append(HistoryEntry(key, message, turns))
    return entries
