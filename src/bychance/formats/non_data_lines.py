"""Detect the comment lines and the footer among the lines below a table's header."""

import re

import polars as pl

from bychance.formats.cells import is_number, normalize_column_name, split_line
from bychance.formats.header_detection import SPREADSHEET_ERROR_PATTERN
from bychance.formats.headers import Header

FOOTER_SEARCH_LINE_COUNT = 40
_SUMMARY_LABEL_PATTERN = re.compile(
    r"(grand|sub|overall)?(totals?|sum|mean|average|avg|median)|stdd?ev|standarddeviation"
)
_AMBIGUOUS_LABEL_PATTERN = re.compile(r"min(imum)?|max(imum)?|sd|se|sem|std|count|n")
"""These labels mark a footer only next to a `_SUMMARY_LABEL_PATTERN` row, since MAX is also a gene symbol."""


def find_comment_lines(lines: pl.DataFrame, header: Header) -> list[int]:
    """Return the line numbers of the `lines` that start with `#` and do not have the cells of a data row.

    `lines` has the columns `text` and `line`. A row whose first cell is an identifier such as `#1` is not a comment.
    """
    column_count = len(header.column_names)
    is_cell_count_uninformative = column_count == 1 or header.separator == " "
    comment_line_numbers = []
    for text, line_number in lines.filter(pl.col("text").str.contains('^"?#')).iter_rows():
        cells = split_line(text, header.separator)
        has_comment_prefix = re.match('"?#([ #]|$)', text)
        is_prose = has_comment_prefix and (len(cells) != column_count or is_cell_count_uninformative)
        has_only_first_cell = column_count > 1 and not any(cells[1:])
        if is_prose or (has_only_first_cell and not re.match(SPREADSHEET_ERROR_PATTERN, text)):
            comment_line_numbers.append(line_number)
    return comment_line_numbers


def _get_row_label(cells: list[str]) -> str:
    """Return the first text among the first two `cells`, normalized and cut at any `(`: "Total (n = 5)" is "total"."""
    label = next((cell for cell in cells[:2] if cell and not is_number(cell)), "")
    return normalize_column_name(label.partition("(")[0])


def _is_note(cells: list[str]) -> bool:
    """Return whether a row is a free-text note: one cell of text, with three or more words if empty cells follow."""
    return not any(cells[1:]) and (len(cells) == 1 or cells[0].count(" ") > 1) and not is_number(cells[0])


def find_footer_lines(lines: pl.DataFrame, header: Header) -> list[int]:
    """Return the line numbers of the footer at the end of `lines`: summary rows such as "Total", and then notes.

    `lines` has the columns `text` and `line`. A table with a single column has no footer.
    """
    if len(header.column_names) < 2:
        return []
    last_lines = lines[-FOOTER_SEARCH_LINE_COUNT:]
    rows = [split_line(text, header.separator) for text in last_lines["text"]]
    labels = [_get_row_label(cells) for cells in rows]

    # The first row is always data.
    notes_start = len(rows)
    while notes_start > 1 and _is_note(rows[notes_start - 1]):
        notes_start -= 1
    summary_start = notes_start
    while summary_start > 1:
        label = labels[summary_start - 1]
        if not (_SUMMARY_LABEL_PATTERN.fullmatch(label) or _AMBIGUOUS_LABEL_PATTERN.fullmatch(label)):
            break
        summary_start -= 1
    # MAX directly below the data is taken for the gene.
    while summary_start < notes_start and labels[summary_start] == "max":
        summary_start += 1

    summary_labels = labels[summary_start:notes_start]
    has_summary_label = any(map(_SUMMARY_LABEL_PATTERN.fullmatch, summary_labels))
    # A label that earlier rows have too is data.
    is_summary = has_summary_label and set(summary_labels).isdisjoint(labels[:summary_start])
    footer_start = summary_start if is_summary else notes_start
    return last_lines["line"].to_list()[footer_start:]
