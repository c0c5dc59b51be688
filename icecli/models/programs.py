"""Programs as models: `command:PROGRAM ARGS`, and the user's own coding agent as `agent:NAME[:MODEL]`.

These run what their name says, so a name must come from the user: never from a vault, or from a request.
"""

import json
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from icecli.agents import AGENTS
from icecli.agents.one_shot import Answer, NoAnswer, OneShotAgent, Question
from icecli.base.encoding import one_line
from icecli.base.errors import BadArgument
from icecli.base.files import ice_home
from icecli.base.programs import run_program
from icecli.base.secrets import redact
from icecli.base.settings import user_number
from icecli.base.system import split_command, with_slashes
from icecli.models.language import Finish, Message, ModelFailed, Options, Piece, split_system, text_of, unsupported
from icecli.models.outcomes import checked
from icecli.models.tokens import load_token_counter

KINDS = ("agent", "command")
_AGENTS = {name: agent for name, agent in AGENTS.items() if isinstance(agent, OneShotAgent)}
_PLAIN_SYSTEM = "Answer the user's message."  # With none, an agent would use its own, which is long and about coding.
# Programs mostly report a refusal in words alone.
_SIGNS = {
    429: re.compile(
        r"(?i)\b429\b|rate.?limit|usage limit|hit your .{0,40}limit|quota|too many requests|credit balance"
    ),
    401: re.compile(r"(?i)\b40[13]\b|unauthori[sz]ed|authenticat|auth method|\blog(?:ged)? ?in\b|sign in|api.?key"),
}


class _Program:
    knows_tools = False
    is_local = False
    login = "Sign in again with that program."

    def __init__(self, name: str, window: int, program: str) -> None:
        self.name, self.window, self.program = name, window, program

    def count(self, text: str) -> int:
        return load_token_counter()(text)

    def require_installed(self) -> None:
        if not shutil.which(self.program):
            raise ModelFailed(
                f"{self.name} needs `{self.program}`, which is not installed or cannot be run.",
                "Install it, check its path and PATH, or choose another model with `ice model use`.",
            )

    @checked
    def stream(self, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        self.require_installed()
        self._refuse_unsupported(messages, options)
        system, said = split_system(messages)
        prompt, seconds = _as_one_prompt(said, options), user_number("model_timeout")
        try:
            answer = self._answer(system, prompt, seconds)
        except subprocess.TimeoutExpired as error:
            raise ModelFailed(
                f"{self.name} gave no reply in {seconds} seconds, and was stopped.",
                f"Try again, or raise `model_timeout` in {ice_home() / 'settings.yaml'}.",
            ) from error
        except OSError as error:
            raise ModelFailed(
                f"{self.name} could not be run ({error.strerror}).", f"Check that `{self.program}` runs by itself."
            ) from error
        except NoAnswer as error:
            raise self._failure(error) from error
        text = answer.text.strip()
        if not text:
            raise self._failure(NoAnswer("its reply was empty"))
        for stop in filter(None, options.stop):
            text = text.partition(stop)[0]
        yield text
        prompt_tokens = answer.prompt_tokens or self.count(system) + self.count(prompt)
        yield Finish(prompt_tokens=prompt_tokens, reply_tokens=answer.reply_tokens or self.count(text))

    def _refuse_unsupported(self, messages: Sequence[Message], options: Options) -> None:
        """A program takes text, and nothing else."""
        if options.tools and not options.tools_are_optional and options.tool_choice != "none":
            raise unsupported(self.name, "tools")
        for name, value in (("temperature", options.temperature), ("top_p", options.top_p)):
            if value not in (None, 1):
                raise unsupported(self.name, name)
        for message in messages:
            for part in message["content"] if isinstance(message.get("content"), list) else ():
                if part.get("type", "text") != "text":
                    raise unsupported(self.name, f"a part of type {part['type']!r}")

    def _answer(self, system: str, prompt: str, seconds: int) -> Answer:
        raise NotImplementedError

    def _failure(self, error: NoAnswer) -> ModelFailed:
        status = error.status or next((code for code, sign in _SIGNS.items() if sign.search(error.reason)), 502)
        signed_out = f"Its login is missing or has expired. {self.login}"
        remedies = {
            401: signed_out,
            403: signed_out,
            404: "Check the model's name.",
            429: "That is a rate limit or a used-up quota: wait, and try again.",
        }
        failure = ModelFailed(
            f"{self.name} failed ({one_line(redact(error.reason), 300).rstrip('.')}).",
            remedies.get(status, f"Check that `{self.program}` works by itself, and try again."),
        )
        failure.status = status
        return failure


class _Command(_Program):
    def __init__(self, name: str, window: int | None) -> None:
        try:
            words = split_command(name.removeprefix("command:"))
        except ValueError as error:
            raise BadArgument(f"{name!r} cannot be split into words ({error}).", "Close its quotes.") from error
        if not words:
            raise BadArgument(f"{name!r} names no program.", "Give command:PROGRAM ARGS.")
        self.words = [str(Path.home() / word[2:]) if word.startswith("~/") else word for word in words]
        super().__init__(name, window or user_number("window"), self.words[0])

    def _answer(self, system: str, prompt: str, seconds: int) -> Answer:
        finished = run_program(self.words, f"{system}\n\n{prompt}\n".lstrip(), seconds)
        if finished.returncode:
            raise NoAnswer.of(finished)
        return Answer(finished.stdout)


class _Agent(_Program):
    def __init__(self, name: str, window: int | None) -> None:
        agent, _, self._model = name.removeprefix("agent:").partition(":")
        if agent not in _AGENTS:
            raise BadArgument(
                f"{name!r} names no agent that can be a model.",
                f"Give agent:NAME or agent:NAME:MODEL, where NAME is one of {', '.join(_AGENTS)}.",
            )
        self._agent = _AGENTS[agent]
        self.login = self._agent.login
        super().__init__(name, window or user_number("agent_window"), self._agent.program)

    def _answer(self, system: str, prompt: str, seconds: int) -> Answer:
        # Not in the shared temporary folder: agents read settings from the folders above theirs.
        folder = ice_home() / "one-shot" / f"ice-{self._agent.name}"
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            question = Question(system or _PLAIN_SYSTEM, prompt, self._model, folder, Path(scratch), seconds)
            return self._agent.answer(question)


def is_program(name: str) -> bool:
    return name.startswith(tuple(f"{kind}:" for kind in KINDS))


def open_program(name: str, window: int | None = None) -> _Program:
    """Checks the name, and runs nothing."""
    return _Agent(name, window) if name.startswith("agent:") else _Command(name, window)


def for_any_folder(name: str) -> str:
    """The name with its relative paths made absolute, so that no project's own file can stand in for them."""
    if name.startswith("agent:"):
        return name
    program, *arguments = _Command(name, None).words
    words = [str(Path(program).absolute()) if "/" in with_slashes(program) else program]
    words += [str(Path(word).absolute()) if _is_path(word) else word for word in arguments]
    return f"command:{shlex.join(words)}"


def installed_agents() -> list[str]:
    return [f"agent:{name}" for name, agent in _AGENTS.items() if shutil.which(agent.program)]


def _is_path(word: str) -> bool:
    return word.startswith(("./", "../")) or (
        bool(re.fullmatch(r"[\w./-]{1,200}[./]\w+", word)) and Path(word).exists()
    )


def _as_one_prompt(said: Sequence[Message], options: Options) -> str:
    if len(said) == 1:
        parts = [text_of(said[0])]
    else:
        parts = [f"<{message['role']}>\n{text_of(message)}\n</{message['role']}>" for message in said]
        parts.append("That is the conversation so far. Write the assistant's next message, with no tags around it.")
    if options.schema:
        parts.append(f"Reply with one JSON object and nothing else. Its JSON Schema:\n{json.dumps(options.schema)}")
    elif options.json_object:
        parts.append("Reply with one JSON object and nothing else.")
    return "\n\n".join(parts)
