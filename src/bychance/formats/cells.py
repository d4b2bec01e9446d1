"""Split delimited lines into cells, and parse cells as numbers."""

import re
from itertools import pairwise

import numpy as np
import polars as pl

SEPARATORS = "\t;, "
"""The supported cell separators. A space stands for any run of spaces and tabs."""
NUMBER_PATTERN = r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?inf(inity)?"
NA_VALUES = ["", "na", "n/a", "nan", "<na>", "#n/a"]
"""The lower-case spellings of a missing value that cannot be a category label."""
MISSING_VALUES = [*NA_VALUES, "null", "none", ".", "-"]
"""All lower-case spellings of a missing number."""
PADDING_CHARACTERS = " \t\r\N{NO-BREAK SPACE}"
# Spreadsheets escape a quotation mark inside a cell by doubling it; R's write.table escapes it with a backslash.
_QUOTED_CELL_PATTERN = r'"(?:[^"\\]|\\"|""|\\)*"'
_ODD_QUOTE_COUNT_PATTERN = r'^[^"]*(?:"[^"]*"[^"]*)*"[^"]*$'


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without whitespace or punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number. Decimal commas, the Unicode minus sign and infinity are accepted."""
    ascii_cell = cell.replace("\N{MINUS SIGN}", "-")
    return bool(re.fullmatch(NUMBER_PATTERN, ascii_cell, re.IGNORECASE))


def _build_cell_pattern(separator: str) -> str:
    """Return a regex for one quoted or unquoted cell. It includes the trailing `separator`, unless that is a space."""
    if separator == " ":
        return rf"{_QUOTED_CELL_PATTERN}|[^ \t\r]+"
    return rf"(?: *{_QUOTED_CELL_PATTERN} *|[^{separator}]*){separator}"


def _unquote_cell(quoted_cell: str) -> str:
    """Remove the enclosing quotation marks and the padding inside them, and unescape inner quotation marks."""
    unescaped_text = re.sub(r'["\\]"', '"', quoted_cell[1:-1])
    return unescaped_text.strip(PADDING_CHARACTERS)


def split_line(text: str, separator: str) -> list[str]:
    """Split one line into stripped, unquoted cells. The scalar equivalent of `split_lines` and `unquote_cells`."""
    if separator == " " or '"' in text:
        terminated_cells = re.findall(_build_cell_pattern(separator), text + separator)
        raw_cells = [cell.removesuffix(separator) for cell in terminated_cells]
    else:
        raw_cells = text.split(separator)
    cells = [cell.strip(PADDING_CHARACTERS) for cell in raw_cells]
    return [_unquote_cell(cell) if cell[:1] == '"' and cell[1:].endswith('"') else cell for cell in cells]


def split_lines(line_texts: pl.Series, separator: str) -> pl.Series:
    """Split each line into a list of cells, which keep their quotation marks and padding."""
    cell_pattern = _build_cell_pattern(separator)
    if separator == " ":
        return line_texts.str.extract_all(cell_pattern)
    quoted_separator_pattern = rf'(?:^|{separator}) *"(?:[^"{separator}]|""|\\")*{separator}'
    if not line_texts.str.contains(quoted_separator_pattern).any():
        return line_texts.str.split(separator)
    terminated_cells = (line_texts + separator).str.extract_all(cell_pattern)
    return terminated_cells.list.eval(pl.element().str.head(-1))


def unquote_cells(cells: pl.Expr, has_quotes: bool) -> pl.Expr:
    """Strip the padding from `cells`. If `has_quotes`, also remove enclosing quotation marks and unescape the rest."""
    cells = cells.str.strip_chars(PADDING_CHARACTERS)
    if not has_quotes:
        return cells
    inner_text = cells.str.strip_prefix('"').str.strip_suffix('"')
    unescaped_text = inner_text.str.replace_many(['""', '\\"'], ['"', '"'])
    is_quoted = cells.str.starts_with('"') & cells.str.ends_with('"') & (cells != '"')
    return pl.when(is_quoted).then(unescaped_text.str.strip_chars(PADDING_CHARACTERS)).otherwise(cells)


def join_multiline_rows(lines: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Merge the lines of each row in which a quoted cell contains line breaks, replacing each break with a space.

    `lines` and the result have the columns `text` and `line`. A merged row keeps the number of its first line.
    """
    line_texts = lines["text"]
    unbalanced_indices = line_texts.str.contains(_ODD_QUOTE_COUNT_PATTERN).arg_true().to_list()
    if len(unbalanced_indices) < 2:
        return lines
    opens_quote = line_texts.str.contains(rf'(?:^|{separator})"(?:[^"]|"")*$').to_numpy()
    closes_quote = line_texts.str.contains(rf'^(?:[^"]|"")*"(?:{separator}|$)').to_numpy()
    separator_counts = line_texts.str.count_matches(separator, literal=True).to_numpy()
    is_complete_row = (separator_counts == np.median(separator_counts)) & (separator_counts > 0)
    starts_row = np.ones(len(lines), np.bool_)
    for first_index, last_index in pairwise(unbalanced_indices):
        encloses_cell = starts_row[first_index] and opens_quote[first_index] and closes_quote[last_index]
        # Two complete rows with a stray quotation mark each must not be merged with the rows between them.
        if encloses_cell and not (is_complete_row[first_index] and is_complete_row[last_index]):
            starts_row[first_index + 1 : last_index + 1] = False
    lines_by_row = lines.group_by(pl.Series("row", starts_row.cumsum()), maintain_order=True)
    return lines_by_row.agg(pl.col("text").str.join(" "), pl.col("line").first()).drop("row")


def parse_integers(cells: pl.Expr) -> pl.Expr:
    """Parse the text `cells` as Int64, with null for a cell that is not an exact integer.

    R's `1e+05` is exact and is accepted. A spreadsheet's `1.2E+08` has lost digits and is rejected.
    """
    value = cells.cast(pl.Float64, strict=False)
    mantissa_decimal_count = cells.str.extract(r"^\d\.?(\d*)E").str.len_bytes()
    has_all_digits = (value < 10.0 ** (mantissa_decimal_count + 1)).fill_null(True)
    is_exact = (value == value.floor()) & has_all_digits
    return pl.when(is_exact).then(value.cast(pl.Int64, strict=False))
