"""Reads a shell script, without running it, into the commands that it would run and the files that it would change.

What cannot be told from the text is left out, since a false refusal is worse than a missed one.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from icecli.checks.actions import UNKNOWN, Action, Command, Edit, read_patch

Succeeded = frozenset[int]  # As `Command.after`.

_SHELLS = ("bash", "sh", "zsh", "dash", "ksh")
# Programs that run another one, each with those of its options that take a value.
_WRAPPERS = {
    "sudo": "-u -g -h -p -C -D -U --user --group",
    "doas": "-u",
    "env": "-u -C --unset --chdir",
    "time": "-f -o",
    "timeout": "-s -k --signal --kill-after",
    "xargs": "-I -n -P -L -d -a -E -s --max-args --max-procs",
    "nice": "-n",
    "watch": "-n",
    "stdbuf": "-i -o -e",
    **dict.fromkeys(("nohup", "exec", "command", "builtin", "setsid"), ""),
}
_SEQUENCES = ("program", "compound_statement", "do_group", "subshell", "command_substitution", "process_substitution")
_MOST_DEPTH = 8
_MOST_ROUNDS = 8  # Of a loop.


def read_script(script: str, folder: str) -> list[Action]:
    reader = _Reader(folder)
    with suppress(RecursionError):  # A chain of a thousand commands is judged as far as it was read.
        reader.script(script.replace("\0", ""), frozenset())
    return reader.actions


class _Reader:
    """Walks a script in the order in which it runs.

    Each step takes the commands that must have succeeded to reach it, and returns those that have if it succeeds too.
    """

    def __init__(self, folder: str) -> None:
        self.actions: list[Action] = []
        self._folder = os.path.normpath(folder)
        self._variables = {"HOME": os.path.expanduser("~")}
        self._functions: dict[str, Node] = {}
        self._output = UNKNOWN  # What the last command printed.
        self._piped = UNKNOWN  # What the next command is given to read.
        self._stops_on_error = False
        self._depth = 0

    def script(self, text: str, after: Succeeded) -> Succeeded:
        parser = Parser(Language(tree_sitter_bash.language()))
        return self._nested(parser.parse(text.encode("utf-8", "replace")).root_node, after)

    def _nested(self, node: Node, after: Succeeded) -> Succeeded:
        self._depth += 1
        after = self._walk(node, after) if self._depth < _MOST_DEPTH else after
        self._depth -= 1
        return after

    def _walk(self, node: Node, after: Succeeded, redirects: Sequence[Node] = ()) -> Succeeded:
        """Read one statement. The grammar puts the `redirects` of a chain's last command around the whole chain."""
        parts = [child for child in node.named_children if child.type != "comment"]
        if node.type == "command":
            return self._command(node, after, [*node.children_by_field_name("redirect"), *redirects])
        if node.type == "redirected_statement" and (body := node.child_by_field_name("body")):
            return self._redirected(body, after, [*parts[1:], *redirects])
        if node.type == "list":
            left = self._walk(parts[0], after)
            is_and = any(child.type == "&&" for child in node.children)
            right = self._walk(parts[-1], left if is_and else after, redirects)
            return right if is_and else after
        if node.type == "pipeline":
            for at, part in enumerate(parts):
                self._piped = self._output if at or node.children[0].type == "|" else UNKNOWN
                after |= self._walk(part, after, redirects if part is parts[-1] else ())
            return after
        self._write(redirects or (parts if node.type == "redirected_statement" else ()), UNKNOWN, after)
        return self._block(node, parts, after)

    def _block(self, node: Node, parts: list[Node], after: Succeeded) -> Succeeded:
        name = _source(node.child_by_field_name("name") or node.child_by_field_name("variable"))
        values, body = node.children_by_field_name("value"), node.child_by_field_name("body")
        if node.type in _SEQUENCES:
            folder, after = self._folder, self._sequence(parts, after)
            self._folder = folder if node.type in _SEQUENCES[3:] else self._folder
        elif node.type == "function_definition" and body:
            self._functions[name] = body
        elif node.type == "variable_assignment":
            self._variables[name] = self._word(values[0], after) if values else ""
        elif node.type == "for_statement" and body:
            for value in [self._word(each, after) for each in values][:_MOST_ROUNDS] or [UNKNOWN]:
                self._variables[name] = value
                after = self._nested(body, after)
        elif node.type != "ERROR":
            start = after
            for part in parts:  # The body of an `if` or a `while` runs once its condition has succeeded.
                after = self._walk(part, start if part.type in ("else_clause", "elif_clause") else after)
        return after

    def _sequence(self, statements: list[Node], after: Succeeded) -> Succeeded:
        last = after
        for statement in statements:
            if statement.type == "ERROR" or (statement.has_error and "<<" in _source(statement)):
                break  # What follows may be the inside of a string or of a here-document.
            start = len(self.actions)
            last = self._walk(statement, after)
            if any(isinstance(each, Command) and each.words[0] == "exit" for each in self.actions[start:]):
                last |= frozenset(range(start, len(self.actions)))  # As in `make || exit 1`.
                after = last
            after = last if self._stops_on_error else after
        return last

    def _redirected(self, body: Node, after: Succeeded, redirects: list[Node]) -> Succeeded:
        """Read a statement, and then the rest of its line, which the grammar puts inside a here-document's node."""
        heredocs = [each for each in redirects if each.type == "heredoc_redirect"]
        inner = [each for heredoc in heredocs for each in heredoc.children_by_field_name("redirect")]
        done = self._walk(body, after, [*redirects, *inner])
        for heredoc in heredocs if body.type != "redirected_statement" else ():
            for rest in heredoc.named_children:
                if rest.type == "pipeline" or rest == heredoc.child_by_field_name("right"):
                    is_or = _source(heredoc.child_by_field_name("operator")) == "||"
                    done = self._walk(rest, after if is_or else done)
        return done

    def _command(self, node: Node, after: Succeeded, redirects: list[Node]) -> Succeeded:
        stdin, self._piped = self._piped, UNKNOWN
        nodes = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        for part in (*node.named_children, *redirects):
            if part.type == "variable_assignment":
                self._word(part, after)
            elif part.type == "herestring_redirect":
                stdin = self._word(part.named_children[-1], after)
            elif part.type == "heredoc_redirect":
                nodes += part.children_by_field_name("argument")
                stdin = "".join(self._word(each, after) for each in part.children if each.type == "heredoc_body")
            elif part.type == "file_redirect":
                nodes += part.children_by_field_name("destination")[1:]  # Arguments that follow a redirection.
        words = []
        for each in nodes:
            word = self._word(each, after)
            words += word.split() if _source(each).startswith("$") and each.type != "ansi_c_string" else [word]
        done = self._run(words, stdin, after)
        self._output = _printed(words, stdin)
        self._write(redirects, self._output, after)
        return done

    def _run(self, words: list[str], stdin: str, after: Succeeded) -> Succeeded:
        """Record a command, and whatever it runs or changes in its turn."""
        if not words:
            return after
        program, arguments = os.path.basename(words[0]), words[1:]
        if program in self._functions:
            return self._nested(self._functions[program], after)
        done = after | {len(self.actions)}
        self.actions.append(Command(words, self._folder, after))
        if program in ("cd", "pushd", "popd"):
            target = next(iter(_operands(arguments)), "~" if program == "cd" and "-" not in arguments else UNKNOWN)
            self._folder = self._path(target)
        elif program == "set":
            self._stops_on_error |= any(re.fullmatch(r"-[a-z]*e[a-z]*|errexit", each) for each in arguments)
        elif program == "eval":
            done |= self.script(" ".join(arguments), after)
        elif program in _SHELLS:
            done |= self._shell(arguments, stdin, after)
        elif program == "apply_patch":
            self.actions += read_patch(arguments[0] if arguments else stdin, self._folder)
        elif inner := _wrapped(program, arguments):
            done |= self._run(inner, stdin, after)
        else:
            for edit in _edits(program, arguments, stdin, self._folder):
                self._edit(edit)
        return done

    def _shell(self, arguments: list[str], stdin: str, after: Succeeded) -> Succeeded:
        operands = _from_first_operand(arguments, ("-o", "-O", "-eo", "-euo"))
        letters = "".join(each for each in arguments[: len(arguments) - len(operands)] if re.match(r"-\w", each))
        if "n" in letters:
            return after  # It only checks the syntax.
        if operands and "c" not in letters:
            return self._run(operands, stdin, after)
        outer = self._folder, self._stops_on_error
        self._stops_on_error = "e" in letters
        done = self.script(operands[0] if operands else stdin, after)
        self._folder, self._stops_on_error = outer
        return done

    def _write(self, redirects: Sequence[Node], text: str, after: Succeeded) -> None:
        for redirect in redirects:
            operator = next((child.type for child in redirect.children if not child.is_named), "")
            if operator in (">", ">>", ">|", "&>", "&>>") and (target := redirect.child_by_field_name("destination")):
                written = UNKNOWN if _source(redirect).startswith("2") else text
                old = "" if operator.endswith(">>") else None
                self._edit(Edit(self._word(target, after), old, written, is_authored=written != UNKNOWN))

    def _edit(self, edit: Edit) -> None:
        paths = [self._path(edit.path)]
        if "*" in edit.path:
            import glob

            paths = glob.glob(paths[0]) or paths
        self.actions += [edit._replace(path=path) for path in paths if os.path.isabs(path)]

    def _path(self, word: str) -> str:
        if word.startswith(UNKNOWN):
            return UNKNOWN
        path = os.path.join(self._folder, os.path.expanduser(word))
        return UNKNOWN if path.startswith(UNKNOWN) else os.path.normpath(path)

    def _word(self, node: Node, after: Succeeded) -> str:
        """Return a word as the program gets it, and record the commands that are substituted in it."""
        text = _source(node)
        if node.type in ("command_substitution", "process_substitution"):
            self._walk(node, after)
            return self._folder if text == "$(pwd)" else self._output
        if node.type in ("simple_expansion", "expansion"):
            return {"PWD": self._folder, **self._variables}.get(text.strip("${}"), UNKNOWN)
        if node.type in ("raw_string", "ansi_c_string"):
            return text.removeprefix("$")[1:-1]
        if node.type in ("word", "string_content"):
            return re.sub(r"\\(.)" if node.type == "word" else r'\\([$`"\\])', r"\1", text)
        data, parts, at = node.text or b"", [], 0
        for child in node.named_children:
            parts += [data[at : child.start_byte - node.start_byte].decode(), self._word(child, after)]
            at = child.end_byte - node.start_byte
        whole = "".join(parts) + data[at:].decode()
        return whole[1:-1] if node.type == "string" else whole


def _source(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def _operands(arguments: list[str], valued: Sequence[str] = ()) -> list[str]:
    """Return the arguments that are neither options nor the values of the `valued` options."""
    pairs = pairwise(["", *arguments])
    return [each for previous, each in pairs if each and not each.startswith("-") and previous not in valued]


def _from_first_operand(arguments: list[str], valued: Sequence[str]) -> list[str]:
    at = 0
    while at < len(arguments) and re.match(r"-|\w+=", arguments[at]):
        at += 2 if arguments[at] in valued else 1
    return arguments[at:]


def git_subcommand(arguments: list[str]) -> list[str]:
    """Return git's arguments from the subcommand on."""
    return _from_first_operand(arguments, ("-C", "-c", "--git-dir", "--work-tree", "--namespace"))


def _wrapped(program: str, arguments: list[str]) -> list[str]:
    """Return the command that a program such as `sudo` runs, if it runs one."""
    if program == "find":
        start = next((at + 1 for at, each in enumerate(arguments) if each in ("-exec", "-execdir")), len(arguments))
        return [UNKNOWN if each == "{}" else each for each in arguments[start:] if each not in (";", "+")]
    if program == "ice" and (rest := _from_first_operand(arguments, ["--vault"]))[:1] == ["run"]:
        return _from_first_operand(rest[1:], ["--vault", "--session"])
    if program not in _WRAPPERS or (program == "command" and arguments[:1] in (["-v"], ["-V"])):
        return []
    inner = _from_first_operand(arguments, _WRAPPERS[program].split())
    return inner[1:] if program == "timeout" else inner


def _printed(words: list[str], stdin: str) -> str:
    if words[:1] in (["echo"], ["printf"]):
        return " ".join(_from_first_operand(words[1:], ()) or words[1:]).replace("\\n", "\n")
    return stdin if words == ["cat"] or words[:1] == ["tee"] else UNKNOWN


def _edits(program: str, arguments: list[str], stdin: str, folder: str) -> Iterator[Edit]:
    """Yield the changes that a plain file command makes, with their paths as they were typed."""
    if program == "git" and (rest := git_subcommand(arguments))[:1] in (["rm"], ["mv"]):
        if {"--cached", "-n", "--dry-run"}.isdisjoint(rest) and "-C" not in arguments:
            yield from _edits(rest[0], rest[1:], stdin, folder)
    elif program == "tee":
        old = "" if {"-a", "--append"} & set(arguments) else None
        yield from (Edit(path, old, stdin, is_authored=stdin != UNKNOWN) for path in _operands(arguments))
    elif program in ("rm", "unlink", "touch", "truncate"):
        is_recursive = program == "rm" and any(re.match(r"-[a-z]*[rR]|--recursive", each) for each in arguments)
        for path in _operands(arguments, () if program == "rm" else ("-s", "-r", "-d", "-t")):
            yield Edit(path, is_authored=False, removes_folder=is_recursive)
    elif program in ("cp", "mv") and len(paths := _operands(arguments)) > 1:
        target = next((each for previous, each in pairwise(arguments) if previous == "-t" and each in paths), paths[-1])
        paths.remove(target)
        is_folder = (
            "-t" in arguments or target.endswith("/") or paths[1:] or os.path.isdir(os.path.join(folder, target))
        )
        for path in paths:
            name = os.path.basename(path.rstrip("/"))
            yield Edit(os.path.join(target, name) if is_folder else target, is_authored=False)
            if program == "mv":
                yield Edit(path, is_authored=False, removes_folder=True)
    elif program in ("sed", "gsed", "perl") and any(re.match(r"-[0Enprsuz]*i|--in-place", each) for each in arguments):
        yield from _substitutions(arguments)


def _substitutions(arguments: list[str]) -> Iterator[Edit]:
    """Yield the changes of `sed -i` or `perl -i`. Their text is known only for a plain `s/old/new/`."""
    valued = ("-e", "-f", "-pe", "--expression")
    paths = _operands(arguments, valued)
    scripts = [each for previous, each in pairwise(arguments) if previous in valued]
    for script in scripts or paths[:1]:
        parts = script[2:].split(script[1]) if re.match(r"s\W", script) else []
        old, new = (part.replace("\\", "") for part in parts[:2]) if len(parts) == 3 else ("", "")
        yield from (Edit(path, old, new) for path in (paths if scripts else paths[1:]))
