"""What Obsidian adds to markdown: comments, a page's other names, templates and queries."""

import re

from icecli.vault.markdown import Block, front_matter_end

_CODE_OR_COMMENT = re.compile(
    r"(?ms)^[ \t>]*+(?P<fence>`{3,}+|~{3,}+)[^`\n]*\n.*?(?:^[ \t>]*+(?P=fence)|\Z)|``[^\n]{1,500}?``|`[^`\n]*`"
    # `100%%` is a format's way to write a percent sign. Only a comment that opens its line may go unclosed.
    r"|(?P<comment>(?<![\d\\])%%.*?%%|^[ \t]*+%%.*)"
)
_NAMING_KEYS = ("title", "aliases", "alias", "tags", "tag")
_LONGEST_FRONT_MATTER = 20_000
_QUERY = re.compile(r"(?m)^[ \t>]*(?:```+|~~~+) *(?:dataview(?:js)?|query|tasks|base)[ \t]*$|\A`\$?=[^`]*`\Z")
_PLACEHOLDER = re.compile(r"\{\{ ?(?:date|time|title)\b[^{}\n]*\}\}|<%[*+_-]*\s*tp\.|<%\*")
_TICKED = re.compile(r"\[[xX-]\](?:\s|$)")
_TEMPLATES = re.compile(r"(?i)/[\W\d_]{0,6}templates?/")


def comments(text: str) -> list[tuple[int, int]]:
    """Where each `%%` comment starts and ends. There are none in code."""
    return [found.span() for found in _CODE_OR_COMMENT.finditer(text) if found["comment"]] if "%%" in text else []


def without_comments(text: str) -> str:
    """Every other line keeps its number."""
    kept, at = [], 0
    for start, end in comments(text):
        kept += [text[at:start], "\n" * text.count("\n", start, end)]
        at = end
    return "".join([*kept, text[at:]])


def page_names(lines: list[str]) -> tuple[str, str]:
    """The title in the front matter; and all that the page goes by there, aliases and tags too."""
    source = "\n".join(lines[1 : max(1, front_matter_end(lines) - 1)])
    if len(source) > _LONGEST_FRONT_MATTER or not any(key in source.lower() for key in _NAMING_KEYS):
        return "", ""
    import yaml

    try:
        fields = yaml.load(source, yaml.BaseLoader)  # Every value is text: a title may be `2024` or `No`.
    except (yaml.YAMLError, RecursionError):
        fields = dict(re.findall(r"(?m)^(\w+): *(.+)", source))  # Most often, a title with a colon in it.
    values = {str(key).lower(): value for key, value in fields.items()} if isinstance(fields, dict) else {}
    listed = [value if isinstance(value := values.get(key), list) else [value] for key in _NAMING_KEYS]
    title, *others = (" ".join(" ".join(n for n in names if isinstance(n, str)).split()) for names in listed)
    title = "" if _PLACEHOLDER.search(title) else title
    return title[:200], " ".join(filter(None, (title, *others)))[:1000]


def is_template(path: str) -> bool:
    return bool(_TEMPLATES.search(f"/{path}"))


def is_scaffolding(block: Block) -> bool:
    """A query, a template's placeholder or a ticked task: it says nothing of how things stand."""
    is_ticked = block.is_item and _TICKED.match(block.text) and "[ ]" not in block.text
    return bool(is_ticked or _QUERY.search(block.text) or _PLACEHOLDER.search(re.sub(r"`[^`\n]+`", "", block.text)))
