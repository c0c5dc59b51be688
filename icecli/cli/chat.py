"""`ice chat`."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated

import typer

from icecli import IceError, Item, Vault
from icecli.base.encoding import one_line, printable, repair
from icecli.cli import terminal
from icecli.cli.common import Model, Session, confirm, memory_line, open_vault
from icecli.cli.conversations import print_kept
from icecli.cli.forget import print_preview
from icecli.models.catalog import require_chosen
from icecli.models.outcomes import after_thinking
from icecli.sdk import Chat, Forgetting
from icecli.sdk.models import available

_HELP = """\
  /remember TEXT      Keep a note
  /rule TEXT          Pin a rule
  /forget ID or TEXT  Forget it
  /context            Show the prompt
  /compact            Keep what should last, now
  /exit, or Ctrl-D    Leave"""
_SOURCES_SHOWN = 6


def chat_command(
    session: Session = None,
    model: Model = None,
    window: Annotated[int | None, typer.Option(min=256, help="The model's window, in tokens.")] = None,
) -> None:
    """Talk to a model that remembers.

    In a pipe, it answers each line of stdin.

    \b
    Examples:
      ice chat --model ollama:qwen3
      # Begin a conversation of this name, or go on with it
      ice chat --session planning
    """
    require_chosen(model)  # Before a vault is made, or the encoder fetched.
    has_failed = False
    with open_vault(create=True) as vault:
        chat = vault.chat(session, model=model, window=window)
        is_live = terminal.is_interactive() and sys.stdout.isatty()
        if is_live:
            terminal.note(f"Talking to {chat.model}. /help lists commands; Ctrl-D leaves.")
        try:
            lines = _typed(chat) if is_live else _piped()
            for line in lines:
                if line in ("/exit", "/quit"):
                    break
                if not _take(vault, chat, model, line, is_live):
                    has_failed = True
        finally:
            _leave(vault, chat)
    if has_failed and not is_live:
        raise typer.Exit(1)


def _piped() -> Iterator[str]:
    lines = (repair(raw.decode("utf-8-sig", "surrogateescape")).strip() for raw in sys.stdin.buffer)
    return filter(None, lines)


def _typed(chat: Chat) -> Iterator[str]:
    """Read lines from the keyboard. History comes from the ledger, so that no other file holds forgotten text."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import WordCompleter
    from prompt_toolkit.history import InMemoryHistory

    commands = WordCompleter([word for word in _HELP.replace(",", "").split() if word[0] == "/"], sentence=True)
    prompt: PromptSession[str] = PromptSession(
        history=InMemoryHistory(chat.history()), completer=commands, complete_while_typing=False
    )
    while True:
        try:
            if line := prompt.prompt([("bold ansicyan", "> ")]).strip():
                yield line
        except KeyboardInterrupt:
            continue
        except EOFError:
            return


def _take(vault: Vault, chat: Chat, model: str | None, line: str, is_live: bool) -> bool:
    """Handle one line, and return whether it succeeded. In a pipe, an error ends the chat unless one reply failed."""
    command, _, text = line.partition(" ")
    is_command = command[0] == "/" and command[1:].isalpha()
    try:
        if is_command:
            _run(vault, chat, model, command[1:], text.strip())
        else:
            _answer(chat, line, is_live)
    except (IceError, typer.Exit, typer.Abort) as error:
        if not is_live and (is_command or chat.usage.succeeded):
            raise
        if isinstance(error, IceError):
            terminal.fail(error.problem, error.remedy)
        return False
    return True


def _answer(chat: Chat, line: str, is_live: bool) -> None:
    terminal.end_progress()
    try:
        with closing(chat.say(line, whole=True)) as pieces:
            _render(pieces) if is_live else _relay(pieces)
    except KeyboardInterrupt:
        if not is_live:
            raise
        terminal.note("Stopped.")
    finally:
        for memory in chat.pinned:
            terminal.note(f"Pinned {memory_line(memory)}", "green")
    names = list(dict.fromkeys(_name(item) for item in chat.sources))
    if names:
        more = "; …" if len(names) > _SOURCES_SHOWN else ""
        terminal.note(f"Sources: {'; '.join(names[:_SOURCES_SHOWN])}{more}")


def _name(item: Item) -> str:
    return item.id if item.section == "code" else f"{item.kind} {item.id} ({one_line(item.text, 30)})"


def _relay(pieces: Iterator[str]) -> None:
    """Print the reply once it ends. A pipe cannot take back text that a later `</think>` shows to be thinking."""
    text = ""
    try:
        for piece in pieces:
            text += piece
    finally:
        if text:
            terminal.out(after_thinking(text))


def _render(pieces: Iterator[str]) -> None:
    """Stream the end of the reply, then print all of it. Only what fits on the screen can be redrawn."""
    from rich.live import Live
    from rich.markdown import Markdown
    from rich.segment import SegmentLines
    from rich.spinner import Spinner

    text = ""

    def view() -> SegmentLines | Spinner:
        if not text:
            return waiting
        lines = console.render_lines(Markdown(printable(after_thinking(text)), hyperlinks=False))
        return SegmentLines(lines[-max(1, console.height - 2) :], new_lines=True)

    waiting = Spinner("dots")
    console = terminal.console()
    console.soft_wrap = False
    try:
        with _without_echo(), Live(console=console, get_renderable=view, refresh_per_second=10, transient=True):
            for piece in pieces:
                text += piece
    finally:
        if text:
            console.print(Markdown(printable(after_thinking(text)), hyperlinks=False))


@contextmanager
def _without_echo() -> Iterator[None]:
    """Turn off echo. An echoed key moves the cursor, so the reply would be redrawn in the wrong place."""
    if sys.platform == "win32":  # It echoes only while a line is read.
        yield
        return
    import termios
    import tty

    before, quiet = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    quiet[tty.LFLAG] &= ~termios.ECHO
    try:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, before)


def _run(vault: Vault, chat: Chat, model: str | None, command: str, text: str) -> None:
    if command in ("remember", "rule"):
        terminal.note(f"Remembered {memory_line(vault.remember(text, rule=command == 'rule'))}", "green")
    elif command == "forget":
        _forget(vault, text)
    elif command == "context":
        sent = "\n\n".join(f"[{message['role']}]\n{message.get('content') or ''}" for message in chat.prompt)
        terminal.out(sent or vault.context(session=chat.session, depth="pinned").text)
    elif command == "compact":
        _compact(vault, chat, model or next(each.name for each in available() if each.in_use))
    else:
        terminal.note(_HELP if command == "help" else f"There is no /{command}.\n{_HELP}", "")


def _forget(vault: Vault, text: str) -> None:
    is_id = len(text) >= 4 and any(memory.id.startswith(text) for memory in vault.memories())

    def approve(preview: Forgetting) -> bool:
        print_preview(preview)
        confirm("Forget it?", yes=not terminal.is_interactive())
        return True

    vault.forget(text, approve=approve) if is_id else vault.forget(match=text, approve=approve)
    terminal.note("Forgotten.", "green")


def _compact(vault: Vault, chat: Chat, model: str | None) -> None:
    if any(session.id == chat.session for session in vault.sessions()):
        kept = vault.compact(chat.session, model=model).kept
        terminal.note("Kept:" if kept else "Nothing new to keep.")
        print_kept(kept, terminal.note)


def _leave(vault: Vault, chat: Chat) -> None:
    """Compact the chat without a model, so that leaving is quick. `ice compact` can use one later."""
    _compact(vault, chat, "none")
    if chat.prompt:
        terminal.note(f"Go on with: ice chat --session {chat.session}")
