"""Finds the definitions in a file, each from its first line to its last, with tree-sitter."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from icecli.workspace import roles
from icecli.workspace.outline import OutlineEntry, lead_in, quick_outline

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

_GRAMMARS = {
    **dict.fromkeys(("py", "pyi"), ("python", "language")),
    **dict.fromkeys(("js", "jsx", "mjs", "cjs"), ("javascript", "language")),
    **dict.fromkeys(("ts", "mts", "cts"), ("typescript", "language_typescript")),
    "tsx": ("typescript", "language_tsx"),
    "go": ("go", "language"),
    "rs": ("rust", "language"),
    "java": ("java", "language"),
    "c": ("c", "language"),
    **dict.fromkeys(("h", "cc", "cpp", "cxx", "hpp", "hh", "hxx"), ("cpp", "language")),
    **dict.fromkeys(("rb", "rake"), ("ruby", "language")),
    "cs": ("c_sharp", "language"),
    "php": ("php", "language_php"),
    **dict.fromkeys(("kt", "kts"), ("kotlin", "language")),
    "swift": ("swift", "language"),
    **dict.fromkeys(("sh", "bash"), ("bash", "language")),
}
# Definitions that hold other definitions.
_CONTAINERS = {
    *("class_definition", "class_declaration", "abstract_class_declaration", "class_specifier"),
    *("interface_declaration", "enum_declaration", "record_declaration", "struct_specifier"),
    *("impl_item", "trait_item", "mod_item", "namespace_definition", "internal_module"),
    *("class", "module", "namespace_declaration", "struct_declaration", "trait_declaration"),
    *("object_declaration", "protocol_declaration"),
}
_DEFINITIONS = {
    *("function_definition", "function_declaration", "generator_function_declaration", "function_item"),
    *("method_definition", "method_declaration", "constructor_declaration", "function_signature_item"),
    *(
        "type_spec",
        "type_alias",
        "type_alias_declaration",
        "type_definition",
        "type_item",
        "alias_declaration",
    ),
    *("struct_item", "enum_item", "union_item", "enum_specifier", "union_specifier"),
    *("const_item", "static_item", "const_spec", "var_spec", "variable_declarator", "init_declarator"),
    *("macro_definition", "preproc_def", "preproc_function_def", "annotation_type_declaration"),
    *("assignment", "assignment_expression", "public_field_definition"),
    *("method", "singleton_method", "property_declaration", "delegate_declaration", "const_element"),
    *("init_declaration", "deinit_declaration", "subscript_declaration", "secondary_constructor"),
    *("protocol_function_declaration", "typealias_declaration", "variable_assignment"),
}
# Nodes to look through on the way to a definition.
_WRAPPERS = {
    *("decorated_definition", "export_statement", "ambient_declaration", "expression_statement"),
    *("lexical_declaration", "variable_declaration", "type_declaration", "const_declaration"),
    *(
        "var_declaration",
        "var_spec_list",
        "template_declaration",
        "linkage_specification",
        "declaration_list",
    ),
    *("declaration", "enum_body_declarations", "if_statement", "try_statement", "else_clause", "block"),
    *("preproc_if", "preproc_ifdef", "preproc_else", "preproc_elif", "ERROR"),
    *("singleton_class", "body_statement", "call", "argument_list", "if", "unless", "then", "else", "begin"),
    *("companion_object", "class_body", "declaration_command", "field_declaration"),
}
_NAMESPACES = {"namespace_definition", "namespace_declaration"}
_CALLED = {
    "init_declaration": "init",
    "deinit_declaration": "deinit",
    "subscript_declaration": "subscript",
    "secondary_constructor": "constructor",
}
# Where a grammar has no field for the name: the kinds of child that hold it.
_NAME_HOLDERS = {
    "property_declaration": ("variable_declaration", "property_element"),
    "const_element": ("name",),
    "type_alias": ("identifier",),
}
_NEEDS_BODY = {"struct_specifier", "class_specifier", "enum_specifier", "union_specifier"}
_AS_LETTERS = str.maketrans(".$-", "___")
_DEEPEST = 40

# Atomic groups, since a possessive repeat of a group misbehaves before Python 3.11.5.
_STRING = "|".join(
    rf"{q * 3}(?>(?:[^{q}\\]++|\\.|{q}(?!{q * 2}))*){q * 3}|{q}(?>(?:[^{q}\\\n]++|\\.)*){q}" for q in "\"'"
)
_REST_OF_LINE = rf"""(?>(?:[^\n"'#\\]++|{_STRING}|#[^\n]*+|\\.|["'\\])*)"""
_BLANKS_AND_COMMENTS = r"(?>(?:\n[ \t\f\r]*+(?:#[^\n]*+)?(?=\n))*)"
_OPENING = r"(?:async )?def \w++(?=\()|\w++ = (?=[\w.]*+[(\[{])"
# Any lines, then a function or an assignment with the lines that are indented under it or close its brackets.
_PYTHON_STATEMENT = (
    rf"(?s)(?P<before>(?>(?:\n(?![ \t]*+(?:{_OPENING})){_REST_OF_LINE})*))"
    rf"(?:\n(?P<indent>[ \t]*+)(?P<opening>{_OPENING})"
    rf"(?P<inside>{_REST_OF_LINE}(?>(?:{_BLANKS_AND_COMMENTS}\n(?P=indent)[ \t)\]}}]{_REST_OF_LINE})*))"
    r"(?=(?P<comment>\s*\n(?P=indent)[ \t]+#)?))?"
)

_PARSE_UP_TO_LINES = 20_000
_SIGNATURE_LINES = 8
_CLOSER = re.compile(r"(end|\})[\s;,)]*$")


def parsed_outline(path: str, lines: list[str]) -> list[OutlineEntry] | None:
    """Return a file's outline by tree-sitter, or None if it has no grammar or does not parse."""
    grammar = _GRAMMARS.get(roles.extension(path))
    if grammar is None:
        return None
    root = _parse(grammar, "\n".join(lines))
    entries = [
        OutlineEntry(lead_in(lines, node.start_point[0]), name, _last_line(node), not _extends(node), head)
        for node, name, head in _defining_nodes(root, "", 0)
    ]
    return entries or None


def _parse(grammar: tuple[str, str], source: str) -> Node:
    parser = _parser(*grammar)
    if grammar[0] == "python":
        root = parser.parse(_python_skeleton(source).encode()).root_node
        if not root.has_error:
            return root
    return parser.parse(source.encode()).root_node


def _python_skeleton(source: str) -> str:
    """Blank the insides of functions and long values. Each keeps its name, first line and last line.

    Those are most of a file, and a pattern passes over them several times faster than the parser.
    Brackets are not counted, so a line that is outdented within them leaves a syntax error: parse the source then.
    """
    if "\n\t" in source and "\n " in source:  # Indents of tabs and of spaces do not compare as text.
        return source
    return re.sub(_PYTHON_STATEMENT, _hollowed, f"\n{source}\n")[1:-1]


def _hollowed(match: re.Match[str]) -> str:
    before, indent, opening, inside, comment = match.groups("")
    breaks = "\n" * inside.count("\n")
    # The grammar decides whose a last comment is, and a semicolon may begin another definition.
    if not breaks or comment or ";" in inside.rpartition("\n")[2]:
        return match[0]
    if opening.endswith("= "):
        return f"{before}\n{indent}{opening}({breaks})"
    return f"{before}\n{indent}{opening}():{breaks}{indent} 0"


@cache
def _parser(package: str, function: str) -> Parser:
    from tree_sitter import Language, Parser  # Hooks import this module, and most of them parse nothing.

    return Parser(Language(getattr(import_module(f"tree_sitter_{package}"), function)()))


def _defining_nodes(parent: Node, scope: str, depth: int) -> Iterator[tuple[Node, str, int]]:
    """Yield each node that defines something, with its qualified name and the line that the name is on."""
    if depth >= _DEEPEST:
        return
    for node in parent.named_children:
        kind = node.type
        if kind in _WRAPPERS:
            yield from _defining_nodes(node, scope, depth + 1)
        elif kind in _CONTAINERS or kind in _DEFINITIONS:
            body = _body(node) if kind in _CONTAINERS or kind in _NEEDS_BODY else None
            if (kind in _NEEDS_BODY and body is None) or (scope and _is_attribute(node)) or _is_import(node):
                continue
            name, head = _name(node)
            if name:
                yield node, f"{scope}.{name}" if scope else name, head
            if body and kind in _CONTAINERS:
                yield from _defining_nodes(body, "" if kind in _NAMESPACES else name, depth + 1)


def _body(node: Node) -> Node | None:
    unlabelled = (child for child in node.named_children if child.type.endswith("class_body"))  # As in Kotlin.
    return node.child_by_field_name("body") or next(unlabelled, None)


def _name(node: Node) -> tuple[str, int]:
    if node.type in _CALLED:
        return _CALLED[node.type], node.start_point[0]
    fields = ("type",) if node.type == "impl_item" else ("name", "declarator", "left")
    named = node
    while child := next(filter(None, map(named.child_by_field_name, fields)), None):
        named = child
        if named.type == "qualified_identifier":
            break
    if named is node and (holders := _NAME_HOLDERS.get(node.type)):
        named = next((child for child in node.named_children if child.type in holders), node)
    name = _text(named).split("<")[0].split("(")[0].replace("::", ".").replace(".prototype", "")
    name = name.partition(":")[0].partition("=")[0].strip("&*#~ ")
    name = name.lstrip("$") if named.type == "property_element" else name
    is_plain = named is not node and name.rstrip("?!").translate(_AS_LETTERS).isidentifier()
    return _receiver(node) + name if is_plain else "", named.start_point[0]


def _is_attribute(node: Node) -> bool:
    """Return whether a node is an assignment in a class, other than to one of Ruby's constants."""
    left = node.child_by_field_name("left") if node.type == "assignment" else None
    return left is not None and left.type != "constant"


def _extends(node: Node) -> bool:
    """Return whether a node adds to a type that is defined elsewhere, as Rust's `impl` and Swift's `extension` do."""
    keyword = node.child_by_field_name("declaration_kind") if node.type == "class_declaration" else None
    return node.type == "impl_item" or (keyword is not None and keyword.type == "extension")


def _receiver(node: Node) -> str:
    """Return the prefix of a Go method, such as `Server.` for `func (s *Server) Close()`."""
    receiver = node.child_by_field_name("receiver")
    found = receiver and re.search(r"\b(\w+)(\[[^\[\]]*\])?\s*\)$", _text(receiver))
    return f"{found[1]}." if found else ""


def _is_import(node: Node) -> bool:
    value = node.child_by_field_name("value") if node.type == "variable_declarator" else None
    return value is not None and _text(value).startswith("require(")


def _text(node: Node) -> str:
    return (node.text or b"")[:200].decode("utf-8", "replace")


def _last_line(node: Node) -> int:
    row, column = node.end_point
    return row + 1 if column > 0 else row


class Definition(NamedTuple):
    """Lines count from 1. Comments and decorators run from `start` up to `head`, which has the name."""

    name: str
    start: int
    head: int
    end: int

    def is_called(self, name: str) -> bool:
        return f".{self.name}".rstrip("?!").endswith(f".{name.rstrip('?!')}")


def outline(path: str, lines: list[str], parse: bool = True) -> list[OutlineEntry]:
    if parse and len(lines) <= _PARSE_UP_TO_LINES and (entries := parsed_outline(path, lines)):
        return entries
    return quick_outline(path, lines)


def definitions(path: str, lines: Sequence[str]) -> list[Definition]:
    """Return a file's definitions in order, so that a class comes before its methods."""
    return _definitions(path, tuple(lines))


@lru_cache(maxsize=64)
def _definitions(path: str, lines: tuple[str, ...]) -> list[Definition]:
    entries = outline(path, list(lines))
    return [
        Definition(entry.name, entry.line + 1, entry.head + 1, min(entry.end, len(lines)) or _end(entries, at, lines))
        for at, entry in enumerate(entries)
        if entry.is_symbol
    ]


def innermost(found: Sequence[Definition], line: int) -> Definition | None:
    return next((each for each in reversed(found) if each.start <= line <= each.end), None)


def signature_end(definition: Definition, lines: Sequence[str]) -> int:
    """Return the line on which the parameters close."""
    still_open = 0
    for line in range(definition.head, min(definition.head + _SIGNATURE_LINES, definition.end + 1)):
        still_open += lines[line - 1].count("(") - lines[line - 1].count(")")
        if still_open <= 0:
            return line
    return definition.head


def _end(entries: list[OutlineEntry], at: int, lines: Sequence[str]) -> int:
    """Guess where a definition ends: at a line that closes it, or before the next one that is indented no deeper."""
    head = entries[at].head
    later = (entries[n] for n in range(at + 1, len(entries)))
    end = next((each.line for each in later if _indent(lines[each.head]) <= _indent(lines[head])), len(lines))
    closers = (n + 1 for n in range(head + 1, end) if _CLOSER.match(lines[n], _indent(lines[head])))
    end = next((line for line in closers if _indent(lines[line - 1]) == _indent(lines[head])), end)
    while end > head + 1 and not lines[end - 1].strip():
        end -= 1
    return max(end, head + 1)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
