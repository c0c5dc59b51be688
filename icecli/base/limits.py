"""Size limits, all well above real use. docs/limits.md states them."""

from icecli.base.errors import IceError

FILE_BYTES = 4 * 2**20
NOTEBOOK_BYTES = 64 * 2**20  # Mostly outputs, which are not indexed.
DOCUMENT_BYTES = 64 * 2**20  # A PDF or Word file, and the XML in the latter once unpacked.
DOCUMENT_CHARS = 8_000_000
PARSER_BYTES = 2**30
PARSER_SECONDS = 60
VAULT_FILE_BYTES = 64 * 2**20
RECORD_CHARS = 100_000_000  # One line of a transcript, or one conversation of an export.
OUTPUT_BYTES = 64 * 2**20  # Of `ice run`. Past it, only the end is kept as well.
REQUEST_BYTES = 32 * 2**20
NOTE_CHARS = 50_000
QUERY_CHARS = 200_000
SEARCHED_CHARS = 30_000  # Of a longer query, only the two ends are searched.
_GAP = "\n[…]\n"


def both_ends(text: str, keep: int) -> str:
    """Return about `keep` characters from the start and the end, where a report has its title and its error."""
    if len(text) <= keep + len(_GAP):
        return text
    return text[: keep - keep // 3] + _GAP + text[len(text) - keep // 3 :]


def require_within(what: str, text: str, limit: int, remedy: str) -> None:
    if len(text) > limit:
        raise IceError(f"The {what} is longer than the limit of {limit:,} characters.", remedy)
