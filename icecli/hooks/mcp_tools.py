"""The vault as an agent's tools. Their docstrings are what its model reads, and `mcp_server` serves them."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

from icecli import IceError, VaultNotFound
from icecli.base.encoding import decode, one_line
from icecli.hooks.plain_text import describe_hit, describe_story, page

if TYPE_CHECKING:
    from icecli import Memory, Vault
    from icecli.sdk import Forgetting

_MOST_TOKENS = 16_000  # Claude Code cuts a result at 25,000.
_MOST_CHARS = 40_000


class Tools:
    def __init__(self, agent: str | None) -> None:
        self._agent = agent

    def context(self, query: str = "", budget: int | None = None, deep: bool = False) -> str:
        """The project's rules, and the notes, earlier conversations and code that bear on a query. With none, a
        briefing.
        """
        with _opened() as (vault, _):
            depth = "deep" if deep else "auto"
            return vault.context(
                query, budget=budget and min(budget, _MOST_TOKENS), depth=depth, agent=self._agent
            ).text

    def search(self, query: str, limit: int = 8, kind: str | None = None) -> str:
        """Find notes, turns and code, best first, with ids for `show`. kind: code, doc, note, rule, task, turn,
        tool or commit.
        """
        with _opened() as (vault, _):
            hits = vault.search(query, limit=min(limit, 30), kind=kind, agent=self._agent)
        return "\n\n".join(describe_hit(hit, 1200) for hit in hits) or "No hits."

    def show(self, reference: str, lines: str | None = None, grep: str | None = None) -> str:
        """Read an id, a tool output's handle, PATH:FIRST-LAST, or all on a name. `lines` ("10-40") and `grep`
        narrow it.
        """
        with _opened() as (vault, _):
            text = page(vault.show(reference, around=3, agent=self._agent).text, lines, grep)
        return text if len(text) <= _MOST_CHARS else f"{text[:_MOST_CHARS]}\n[… cut: pass `lines` or `grep`]"

    def remember(
        self,
        text: str,
        kind: Literal["fact", "preference", "decision", "procedure", "task", "rule"] | None = None,
        rule: bool = False,
        key: str | None = None,
        replaces: str | None = None,
        ttl: str | None = None,
        paths: list[str] | None = None,
        quote: str | None = None,
        deny_command: Sequence[str] = (),
        deny_path: Sequence[str] = (),
        deny_text: Sequence[str] = (),
        require: Sequence[str] = (),
        before: Sequence[str] = (),
    ) -> str:
        """Keep one thing for later conversations, as a sentence that is clear by itself. If the user said it, start
        from their words: cut the one-off request, name what "it" stands for, keep each "not" and any reason, and pass
        their exact sentence as `quote`. A rule opens every future prompt, so it is only for how to work beyond this
        task, never for how one feature should turn out; `paths` (globs such as web/**) limits it to those files.
        Keep a dead end as a decision: what was tried, and why it was dropped. `replaces` (an id) or `key` corrects
        a memory. To propose enforcing a rule: `deny_command` ("git push -f"), `deny_path` (globs), `deny_text`
        (regexes), or `require` ("pytest") with `before` ("git commit").
        """
        with _opened(create=True) as (vault, notices):
            by, known = self._agent or "mcp", {item.id: item.kind for item in _current(vault)}
            memory = vault.remember(
                text,
                rule=rule,
                kind=kind,
                key=key,
                replaces=replaces,
                ttl=ttl,
                by=by,
                paths=paths or (),
                quote=quote,
                deny_command=deny_command,
                deny_path=deny_path,
                deny_text=deny_text,
                require=require,
                before=before,
            )
            lines = [f"Remembered {memory.id} in {memory.path}.", *notices]
            new = [item for item in vault.memories(kind="inbox") if item.id not in known]
            lines += [_how_to_ask(item) for item in new]
            if known.get(memory.id) == "inbox":
                lines.append("It still waits for the user, in `ice review`. Do not ask them again.")
            elif not (new or replaces or memory.id in known):
                lines += self._ask_about_close_ones(vault, memory)
        return "\n".join(lines)

    def review(self, id: str) -> str:
        """Settle an item that waits in the inbox, by the plain yes or no that the user has just given you. If you
        have not asked them yet, this returns the question to ask.
        """
        from icecli.learning.quoted import recorded_answer
        from icecli.memory.lookup import not_in_inbox
        from icecli.memory.review import question_about
        from icecli.sdk.operations import run_indexed

        with _opened() as (vault, notices):
            store = vault._store
            item = next((each for each in vault.memories(kind="inbox") if each.id == id), None)
            if item is None:
                raise run_indexed(store, not_in_inbox, store, id)
            answer = run_indexed(store, recorded_answer, store, question_about(item)[1])
            if answer is None:
                return f"No plain yes or no to this is recorded as the user's last message.\n{_how_to_ask(item)}"
            if not answer:
                vault.drop(id)
                return f"The user said no, so {id} is dismissed."
            kept = [f"Kept {memory.id} in {memory.path}." for memory in vault.accept(id)]
            return "\n".join(["The user said yes.", *kept, *notices])

    def forget(self, id: str) -> str:
        """Close a task that is done, or remove one note, by its id. Only the user can remove a rule."""
        from icecli.memory.upkeep import close_task
        from icecli.sdk.operations import run_changing

        with _opened() as (vault, _):
            if run_changing(vault._store, close_task, vault._store, id):
                return f"Closed the task {id}, which is now in the archive."
            outcome = vault.forget(id, approve=lambda preview: _spares_rules(id, preview))
        return (
            f"Forgot {', '.join(memory.id for memory in outcome.memories) or id}. Mentions in other words, and the "
            "vault's history, stay. If it was private, tell the user that `ice forget --match TEXT --purge` erases all."
        )

    def why(self, id: str) -> str:
        """Where a memory came from, who wrote it, and what it replaced."""
        with _opened() as (vault, _):
            return describe_story(vault.why(id))

    def _ask_about_close_ones(self, vault: "Vault", memory: "Memory") -> list[str]:
        from icecli.memory.lookup import may_be_replaced_by
        from icecli.sdk.operations import run_indexed

        close = run_indexed(vault._store, may_be_replaced_by, vault._store, memory, self._agent)
        question = (
            "Does it replace one of these? If so, repeat your call with that id as `replaces`, or both will stay."
        )
        return [question, *(f"{old.id} ({old.kind}) {one_line(old.text, 200)}" for old in close)] if close else []


def _current(vault: "Vault") -> list["Memory"]:
    from icecli.vault.layout import INBOX, NOTES, RULES, TASKS

    return [memory for name in (RULES, NOTES, TASKS, INBOX) for memory in vault._store.folder.memories(name)]


def _how_to_ask(item: "Memory") -> str:
    from icecli.learning.evidence import FROM_A_SCRIPT
    from icecli.memory.review import question_about, why_it_waits

    waits = f"{item.id} waits for the user because {why_it_waits(item)}. They can settle it in `ice review`."
    if why_it_waits(item) == FROM_A_SCRIPT:  # A script's yes would not count either.
        return waits
    return (
        f"{waits} Or ask them once, as the only question at the end of your reply, and call `review` after their "
        f"answer. Ask word for word:\n{question_about(item)[0]}"
    )


def run_tool(agent: str | None, name: str, arguments: dict[str, Any]) -> tuple[bool, str]:
    """Return whether the call succeeded, and its result or its error."""
    try:
        return True, getattr(Tools(agent), name)(**arguments)
    except IceError as error:
        return False, str(error)


def read_file(name: str) -> str:
    from icecli.base.secrets import redact

    with _opened() as (vault, _):
        path = vault.path / name
        if path.resolve() != path or path.suffix not in (".md", ".markdown"):
            raise IceError(f"{name} is no markdown file of the vault.", "Read one of the listed resources.")
        return redact(decode(path.read_bytes()) or "")


@contextmanager
def _opened(create: bool = False) -> Iterator[tuple["Vault", list[str]]]:
    from icecli import Vault

    notices: list[str] = []
    try:
        try:
            vault = Vault.discover(create=create, on_notice=notices.append)
        except VaultNotFound as missing:
            vault = _global_instead(missing, create)
        with vault:
            yield vault, notices
    finally:
        sys.stderr.writelines(f"{notice}\n" for notice in notices)


def _global_instead(missing: VaultNotFound, create: bool) -> "Vault":
    """Outside any project, the global vault can be read."""
    from icecli import Vault

    try:
        if not create:
            return Vault.open_global()
    except VaultNotFound:
        raise missing from None
    raise missing


def _spares_rules(id_: str, preview: "Forgetting") -> bool:
    named = {memory.kind for memory in preview.memories if memory.id.startswith(id_.lower())}
    if not named - {"instruction"} or any(memory.kind == "rule" for memory in preview.memories):
        raise IceError("An agent cannot remove a rule or a turn.", "The user can, with `ice forget`.")
    return True
