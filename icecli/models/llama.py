"""A GGUF model, run in this process by llama.cpp."""

import os
import re
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from icecli.base.errors import IceError
from icecli.models import llama_tools
from icecli.models.language import Finish, Message, ModelFailed, Options, Piece, split_system, text_of, unsupported
from icecli.models.outcomes import checked

_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
_MAY_BE_SPECIAL = re.compile(r"<[^\s<>]{1,40}>|\[/?[A-Z_]{2,30}\]")
# The samplers that a model's makers recommend, by its architecture. Requests may set `temperature` and `top_p`.
_SAMPLING = {"qwen3": {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "min_p": 0.0}}
_OTHER_SAMPLING = {"temperature": 0.2, "top_p": 0.95}


def is_installed() -> bool:
    return find_spec("llama_cpp") is not None


def require_llama() -> None:
    if not is_installed():
        raise IceError(
            "Local models need llama-cpp-python, which is not installed.",
            "In your clone of ice, run:\n"
            '  pip install ".[local]" --extra-index-url https://abetlen.github.io/llama-cpp-python/whl/cpu\n'
            "Those are its makers' prebuilt wheels; without that option it compiles.\n"
            "Or use a model that runs elsewhere: ollama:NAME, openai:NAME, anthropic:NAME or gemini:NAME.",
        )


@lru_cache(maxsize=1)
def load_llama(path: Path, window: int) -> "LlamaModel":
    """One copy a process, which also keeps its cache of the last prompt."""
    return LlamaModel(path, window)


class LlamaModel:
    is_local = True

    def __init__(self, path: Path, window: int) -> None:
        require_llama()
        import llama_cpp
        from llama_cpp.llama_chat_format import Jinja2ChatFormatter

        self._llama = llama = _open(path, window)
        self._lock = threading.Lock()
        weakref.finalize(self, _close, llama, self._lock)
        self.name = path.stem
        self.window = min(window, llama_cpp.llama_model_n_ctx_train(llama.model) or window)
        self._sampling = _SAMPLING.get(llama.metadata.get("general.architecture"), _OTHER_SAMPLING)
        template = llama.metadata.get("tokenizer.chat_template", _CHATML)
        self.knows_tools = "<tool_call>" in template and "<function=" not in template
        ends = (llama.token_eos(), llama.token_bos())
        self._eos, self._bos = (llama.detokenize([end], special=True).decode() if end >= 0 else "" for end in ends)
        self._format = Jinja2ChatFormatter(template, self._eos, self._bos)

    def count(self, text: str) -> int:
        return len(self._llama.tokenize(text.encode("utf-8", "replace"), add_bos=False))

    @checked
    def stream(self, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        self._refuse_unsupported(messages, options)
        if options.json_object and not options.schema:
            options = replace(options, schema={"type": "object"})
        if not options.tools or options.tool_choice == "none":
            return self._generate(messages, replace(options, tools=()))
        if self.knows_tools and options.tool_choice in (None, "auto") and not options.schema:
            return llama_tools.by_tags(self._generate, messages, options)
        return llama_tools.by_grammar(self._generate, messages, options)

    def _refuse_unsupported(self, messages: Sequence[Message], options: Options) -> None:
        parts = (
            part for message in messages if isinstance(message.get("content"), list) for part in message["content"]
        )
        if kind := next((part.get("type") for part in parts if "text" not in part), None):
            error = unsupported(self.name, "images" if "image" in kind else f"content of type `{kind}`")
            error.blames_message = True
            raise error
        if options.thinking:
            raise unsupported(self.name, "a request for thinking")

    def _generate(self, messages: Sequence[Message], options: Options) -> Iterator[Piece]:
        from llama_cpp import Llama

        prompt = self._prompt(messages, options)
        if len(prompt) >= self.window:
            overflow = ModelFailed(
                f"The prompt has {len(prompt):,} tokens, and {self.name} takes {self.window:,}.",
                "Send less, or raise local_window in your settings.",
            )
            overflow.status, overflow.blames_message = 400, True
            raise overflow
        try:  # Through response_format, a schema that cannot be converted would silently be ignored.
            grammar = llama_tools.from_schema(options.schema, self._llama) if options.schema else None
        except ValueError as error:
            raise unsupported(self.name, f"that JSON schema ({error})") from error
        room, asked = self.window - len(prompt), {"temperature": options.temperature, "top_p": options.top_p}
        sampling: dict[str, Any] = self._sampling | {name: value for name, value in asked.items() if value is not None}
        with self._lock:
            cached = Llama.longest_token_prefix(self._llama.input_ids[: self._llama.n_tokens].tolist(), prompt)
            reply, reason = "", None
            chunks: Any = self._llama.create_completion(
                prompt,
                max_tokens=min(options.max_tokens, room),
                stop=list(filter(None, (self._eos, *options.stop))),
                grammar=grammar,
                stream=True,
                **sampling,
            )
            try:
                for chunk in chunks:
                    text, reason = chunk["choices"][0]["text"], chunk["choices"][0]["finish_reason"]
                    reply += text
                    yield text
            except RuntimeError as error:
                raise ModelFailed(f"llama.cpp failed ({error}).", "Free some memory, or lower local_window.") from error
        finish = Finish("finished", len(prompt), cached, self.count(reply))
        is_window_full = room < options.max_tokens
        yield replace(finish, outcome="cut_off", is_window_full=is_window_full) if reason == "length" else finish

    def _prompt(self, messages: Sequence[Message], options: Options) -> list[int]:
        system, rest = split_system(messages)
        shaped = [{"role": "system", "content": system}] if system else []
        shaped += llama_tools.for_template(rest, native=self.knows_tools)
        shaped = [{**message, "content": self._as_text(text_of(message))} for message in shaped]
        given: dict[str, Any] = {"messages": shaped, "tools": list(options.tools) or None, "enable_thinking": False}
        try:
            text = self._format(**given).prompt
        except Exception as error:  # A template may raise anything.
            raise ModelFailed(f"The chat template of {self.name} failed ({error}).", "Choose another model.") from error
        if text.rstrip().endswith("<think>"):  # Some templates open a thought whatever they are told.
            text += "\n</think>\n\n"
        needs_bos = not (self._bos and text.startswith(self._bos))
        return list(self._llama.tokenize(text.encode("utf-8", "replace"), add_bos=needs_bos, special=True))

    def _as_text(self, text: str) -> str:
        """What someone wrote must not end their turn, or open another's."""

        def broken_up(match: re.Match[str]) -> str:
            is_special = len(self._llama.tokenize(match[0].encode("utf-8", "replace"), False, special=True)) == 1
            return f"{match[0][0]}\u200b{match[0][1:]}" if is_special else match[0]

        return _MAY_BE_SPECIAL.sub(broken_up, text)


def _close(llama: Any, in_use: threading.Lock) -> None:
    """Left to `Llama.__del__` at exit, this may run after its module is gone, and print a traceback."""
    if in_use.acquire(blocking=False):
        llama.close()


def _open(path: Path, window: int) -> Any:
    from llama_cpp import Llama

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = cores if cores <= 4 else cores // 2  # Past that, they are mostly hyperthreads.
    try:
        return Llama(
            str(path), n_ctx=window, n_gpu_layers=-1, n_threads=threads, n_threads_batch=cores, verbose=False, seed=1
        )
    except (ValueError, RuntimeError) as error:
        raise ModelFailed(
            f"{path} cannot be loaded: it is damaged, too new for this llama.cpp, or too large for memory.",
            "Delete it and run `ice model pull` again, or choose another with `ice model use`.",
        ) from error
