"""BM25's term-frequency part, with the constants that FTS5 has."""

from typing import Any

K1, B = 1.2, 0.75


def strength(mentions: float, length: float, average_length: float) -> float:
    return mentions * (K1 + 1) / (mentions + K1 * (1 - B + B * length / average_length))


def fts5_strength(row: Any, title_weight: Any) -> float:
    """For a query of one term, on a table of a title and a body."""
    if (average_length := row.aux_data) is None:  # It is kept for the query's later rows.
        average_length = row.aux_data = row.column_total_size(-1) / row.row_count
    in_title, in_body = row.phrase_locations(0)
    mentions = title_weight * len(in_title) + len(in_body)
    return strength(mentions, row.column_size(-1), average_length)
