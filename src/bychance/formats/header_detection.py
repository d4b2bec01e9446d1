"""Detect a table's separator and header from a sample of its first lines."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from bychance.errors import require
from bychance.formats.cells import (
    MISSING_VALUES,
    NUMBER_PATTERN,
    SEPARATORS,
    is_number,
    normalize_column_name,
    split_line,
)
from bychance.formats.headers import Header, match_column_aliases

SPREADSHEET_ERROR_PATTERN = r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"
_MALFORMED_NUMBER_PATTERN = re.compile(
    rf"(?i){SPREADSHEET_ERROR_PATTERN}|[<>≤≥~] ?({NUMBER_PATTERN})|({NUMBER_PATTERN})\*+"
)
_EMBEDDED_DECIMAL_PATTERN = re.compile(r"(?<![\w.])\d+[.,\N{FULLWIDTH FULL STOP}]\d")
_IDENTIFIER_COLUMN_NAMES = {"gene", "geneid", "symbol", "id", "name", "sample"}
_MAX_HEADER_SEARCH_LINES = 100
_MIN_FULL_ROW_CELLS = 3
"""A line with this many cells counts as a header or a row even if the table is wider."""


class Line(NamedTuple):
    text: str
    line_number: int


def _count_nonempty_cells(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _find_first_nonempty_index(cells: Sequence[str]) -> int:
    """Return the index of the first non-empty cell, or 0 if all are empty."""
    return next((index for index, cell in enumerate(cells) if cell), 0)


def _drop_comment_lines(lines: Sequence[Line]) -> Sequence[Line]:
    """Return the lines that do not start with `#`, or all of `lines` if every one does."""
    return [line for line in lines if not line.text.startswith("#")] or lines


def _is_single_numeric_column(line_texts: Sequence[str], body_texts: Sequence[str]) -> bool:
    """Return whether the lines are one column of numbers, in which any commas are decimal marks.

    `body_texts` is the last part of `line_texts`, which is assumed to contain no titles or header.
    """
    if not all(is_number(text.strip('"')) for text in body_texts):
        return False
    non_numeric_texts = [text for text in line_texts if not is_number(text.strip('"'))]
    if non_numeric_texts:
        header_text = non_numeric_texts[-1]
        return "," not in header_text
    return all(re.match(r"-?0,\d\d", text) for text in body_texts)


def guess_separator(lines: Sequence[Line]) -> str:
    """Return the separator that splits the most `lines` into the same number of cells, or a tab for a single column.

    A separator is a candidate if it splits most lines in the second half of the sample. A tab that does so is always
    chosen, and a space only if there is no other candidate.
    """
    line_texts = [line.text.strip(" ") for line in _drop_comment_lines(lines)]
    body_texts = line_texts[len(line_texts) // 2 :]
    if _is_single_numeric_column(line_texts, body_texts):
        return "\t"
    consistent_line_counts = {}
    for separator in SEPARATORS:
        cell_counts = [len(split_line(text, separator)) for text in line_texts]
        body_cell_counts = cell_counts[-len(body_texts) :]
        split_line_count = sum(count > 1 for count in body_cell_counts)
        if 2 * split_line_count <= len(body_texts):
            continue
        if separator == "\t":
            return separator
        modal_cell_count = Counter(body_cell_counts).most_common(1)[0][0]
        # A header may be one cell shorter than its rows.
        consistent_cell_counts = (modal_cell_count, max(modal_cell_count - 1, 2))
        consistent_line_counts[separator] = sum(count in consistent_cell_counts for count in cell_counts)
    if not consistent_line_counts:
        return "\t"
    punctuation_separators = [separator for separator in consistent_line_counts if separator != " "]
    return max(punctuation_separators, key=consistent_line_counts.__getitem__, default=" ")


def _has_row_number_column(rows: Sequence[list[str]]) -> bool:
    """Return whether the first column numbers two or more `rows`, from 1 as R does or from 0 as pandas does."""
    first_cells = [row[0] for row in rows if row]
    if len(first_cells) < 2:
        return False
    return any(first_cells == [str(start + index) for index in range(len(first_cells))] for start in (0, 1))


def _omits_row_name_column(column_names: Sequence[str], rows: Sequence[list[str]], separator: str) -> bool:
    """Return whether `rows` start with row names for which `column_names` has no entry, as from R's write.table."""
    wider_rows = [row for row in rows if len(row) == len(column_names) + 1]
    are_most_rows_wider = 2 * len(wider_rows) > len(rows)
    are_first_cells_unique = len({row[0] for row in wider_rows}) == len(wider_rows)
    if not (are_most_rows_wider and are_first_cells_unique):
        return False
    has_last_cell = any(row[-1] for row in wider_rows)
    if _has_row_number_column(wider_rows):
        # An empty last cell in every row is a trailing separator, unless the cells before it fill the header.
        return has_last_cell or (all(row[1] for row in wider_rows) and len(column_names) > 2)
    if separator == "," and all(re.search(r",-?\d+,\d+(,|$)", ",".join(row)) for row in wider_rows):
        return False  # The extra cell may come from a decimal comma.
    return has_last_cell


def _find_best_named_header(
    lines: Sequence[Line],
    guessed_separator: str,
    column_aliases: Mapping[str, str],
    required_column_sets: Sequence[set[str]],
) -> Header | None:
    """Return the most plausible of the `lines` that name all columns of one of `required_column_sets`, or None.

    Each line is tried with every separator. One other than `guessed_separator` must yield at least two known columns.
    """
    required_keys = set.union(*required_column_sets)
    required_aliases = [alias for key in required_keys for alias in column_aliases[key].split()]
    alias_pattern = re.compile("|".join(map(normalize_column_name, required_aliases)))
    ranked_headers = []
    for text, line_number in lines[:_MAX_HEADER_SEARCH_LINES]:
        if not alias_pattern.search(normalize_column_name(text)):
            continue
        uncommented_text = re.sub(r"^# +", "", text)
        for separator in SEPARATORS:
            column_names = split_line(uncommented_text, separator)
            column_indices = match_column_aliases(column_names, column_aliases)
            is_plausible = separator == guessed_separator or len(column_indices) > 1
            if is_plausible and any(keys <= column_indices.keys() for keys in required_column_sets):
                # A title may contain a column name too, but it matches fewer columns and has fewer cells.
                name_count = 0 if any(map(is_number, column_names)) else _count_nonempty_cells(column_names)
                is_comment = text.startswith("# ")
                rank = (separator == guessed_separator, len(column_indices), not is_comment, name_count)
                ranked_headers.append((rank, Header(line_number, separator, column_names, column_indices)))
    if not ranked_headers:
        return None
    _, best_header = max(ranked_headers, key=lambda ranked_header: ranked_header[0])
    return best_header


def _is_false_header(header: Header, rows: Sequence[list[str]]) -> bool:
    """Return whether the line that matched as `header` is really a title or a data row, given the `rows` below it."""
    column_names = header.column_names
    has_only_first_cell = _count_nonempty_cells(column_names) == 1 and column_names[0]
    if has_only_first_cell:
        wide_row_count = sum(_count_nonempty_cells(row) >= _MIN_FULL_ROW_CELLS for row in rows)
        if 2 * wide_row_count > len(rows):
            return True
    if len(header.column_indices) != 1:
        return False
    # A name that recurs in the same column of other rows is a value, such as a group called "cohort".
    (index,) = header.column_indices.values()
    return any(row[index : index + 1] == [column_names[index]] and row != column_names for row in rows)


def detect_header_by_names(
    lines: Sequence[Line],
    guessed_separator: str,
    column_aliases: Mapping[str, str],
    required_column_sets: Sequence[set[str]],
    is_data_row: Callable[[dict[str, str]], object] | None,
) -> Header | None:
    """Return the header among `lines` that names all columns of one of `required_column_sets`, or None.

    `column_aliases` maps each column key to its space-separated names. If the rows start with R's unnamed row names,
    the columns are shifted by one, provided that `is_data_row` is None or accepts a shifted row, given by key.
    """
    header = _find_best_named_header(lines, guessed_separator, column_aliases, required_column_sets)
    if header is None:
        return None
    lines_below = _drop_comment_lines([line for line in lines if line.line_number > header.line_number])
    rows = [split_line(line.text, header.separator) for line in lines_below]
    if _is_false_header(header, rows):
        return None
    if _omits_row_name_column(header.column_names, rows, header.separator):
        shifted_indices = {key: index + 1 for key, index in header.column_indices.items()}
        wider_row = next(row for row in rows if len(row) > len(header.column_names))
        cell_by_key = {key: wider_row[index] for key, index in shifted_indices.items()}
        if is_data_row is None or is_data_row(cell_by_key):
            return replace(header, column_names=["", *header.column_names], column_indices=shifted_indices)
    return header


def _split_by_best_separator(
    lines: Sequence[Line], is_data_row: Callable[[list[str]], bool]
) -> tuple[str, list[list[str]]]:
    """Return the separator with which `is_data_row` accepts the most `lines`, and the lines split by it.

    A row is tested without its leading empty cells, and without its first cell, which may be a row name.
    """

    def count_data_rows(rows: list[list[str]]) -> int:
        return sum(is_data_row(row[_find_first_nonempty_index(row) :]) or is_data_row(row[1:]) for row in rows)

    separators = ["\t"]
    # If tabs separate the cells of every line, a space is part of a cell, as in 1 500.
    is_tab_separated = all(line.text.count("\t") > 1 for line in _drop_comment_lines(lines))
    if not is_tab_separated:
        separators += [separator for separator in SEPARATORS[1:] if any(separator in line.text for line in lines)]
    rows_by_separator = {separator: [split_line(line.text, separator) for line in lines] for separator in separators}
    best_separator = "\t"
    if len(separators) > 1:
        best_separator = max(separators, key=lambda separator: count_data_rows(rows_by_separator[separator]))
    return best_separator, rows_by_separator[best_separator]


def _find_first_data_index(rows: Sequence[list[str]], first_valid_index: int) -> int:
    """Return the index at which the data start: `first_valid_index`, moved up over rows that are malformed data.

    Such a row has enough cells, one of them a number. It must raise an error later, and not be skipped as a title.
    """
    min_cell_count = min(_count_nonempty_cells(rows[first_valid_index]), _MIN_FULL_ROW_CELLS)
    start_index = first_valid_index
    while start_index > 0:
        previous_row = rows[start_index - 1]
        if len(previous_row) < min_cell_count or _count_nonempty_cells(previous_row) < 2:
            break
        # Whitespace is removed, so that 1 500 counts as a number.
        has_number = any(is_number("".join(cell.split())) for cell in previous_row)
        is_comment = previous_row[0].startswith("#")
        is_pandas_header = previous_row[:2] == ["0", "1"]
        if not has_number or is_comment or is_pandas_header:
            break
        start_index -= 1
    return start_index


def detect_header_by_position(
    lines: Sequence[Line], column_keys: Sequence[str], is_data_row: Callable[[list[str]], object], source: str
) -> Header | None:
    """Return the layout of a table whose columns are `column_keys` in that order, or None if no line fits.

    The rows start at the first line whose cells pass `is_data_row`, after any empty columns or row names. Raise
    `InputError`, naming `source`, if the first column could be either data or row numbers.
    """

    def is_valid_row(cells: list[str]) -> bool:
        return bool(cells and is_data_row(cells))

    separator, rows = _split_by_best_separator(lines, is_valid_row)
    for row_index, cells in enumerate(rows):
        first_column = _find_first_nonempty_index(cells)
        rows_below = rows[row_index + 1 :]
        is_pandas_header = cells[first_column:] == [str(index) for index in range(len(cells) - first_column)]
        is_header = (is_pandas_header or not any(map(is_number, cells))) and _count_nonempty_cells(cells) > 1
        has_row_names = rows_below and (
            (first_column == 1 and rows_below[0][0]) or _omits_row_name_column(cells, rows_below, separator)
        )
        is_quoted = lines[row_index].text.startswith('"')
        if is_header and has_row_names and is_valid_row(rows_below[0][1:]):
            start_index = row_index + 1
            first_column = 1
            column_count = len(rows_below[0])
        elif _has_row_number_column(rows[row_index:]) and is_valid_row(cells[1:]) and (is_quoted or cells[1].isdigit()):
            # R quotes its row names. Unquoted numbers could also be patients or chromosomes.
            require(
                is_quoted or not is_valid_row(cells),
                f"{source}: the first column may be either row numbers or data; add a header line",
            )
            start_index = row_index
            first_column = 1
            column_count = len(cells)
        elif is_valid_row(cells[first_column:]) and not is_pandas_header:
            start_index = _find_first_data_index(rows, row_index)
            column_count = len(cells)
        else:
            continue
        column_indices = {key: first_column + offset for offset, key in enumerate(column_keys)}
        min_name_count = max(min(column_count - first_column, _MIN_FULL_ROW_CELLS), 2)
        has_header_line = start_index > 0 and _count_nonempty_cells(rows[start_index - 1]) >= min_name_count
        line_number = lines[start_index - 1].line_number if has_header_line else lines[start_index].line_number - 1
        column_names = [""] * column_count
        return Header(
            line_number, separator, column_names, column_indices, is_ragged=True, has_header_line=has_header_line
        )
    return None


def _is_number_like(cell: str) -> bool:
    """Return whether `cell` is a number or a malformed one, such as `<0.001`, `0.01**` or `#DIV/0!`."""
    return is_number(cell) or bool(_MALFORMED_NUMBER_PATTERN.fullmatch(cell))


def _is_text(cell: str) -> bool:
    """Return whether `cell` is neither a missing value nor a number, valid or malformed."""
    return cell.lower() not in MISSING_VALUES and not _is_number_like(cell)


def _is_numeric_column(rows: Sequence[list[str]], column_index: int) -> bool:
    """Return whether the column has values in `rows`, and at least half of them look like numbers."""
    cells = [row[column_index] for row in rows if column_index < len(row)]
    values = [cell for cell in cells if cell.lower() not in MISSING_VALUES]
    return 2 * sum(map(_is_number_like, values)) >= len(values) > 0


class _RowClassifier:
    """Classifies the sampled rows of a numeric table as header or data, by their cells in the numeric columns."""

    def __init__(self, rows: list[list[str]], body_rows: list[list[str]], separator: str) -> None:
        """Find the column count and the numeric columns from `body_rows`, the non-empty rows at the end of `rows`."""
        self._rows = rows
        self._body_rows = body_rows
        self._separator = separator
        self.column_count = Counter(map(len, body_rows)).most_common(1)[0][0]
        numeric_indices = [index for index in range(self.column_count) if _is_numeric_column(body_rows, index)]
        self.numeric_column_cells = [[row[index] for index in numeric_indices if index < len(row)] for row in rows]

    def omits_row_name_column(self, row_index: int) -> bool:
        """Return whether the row, as a header, has no name for a first column of row names in the rows below it."""
        return _omits_row_name_column(self._rows[row_index], self._rows[row_index + 1 :], self._separator)

    def is_header(self, row_index: int) -> bool:
        """Return whether the row could be the header, which normally has text in a numeric column."""
        row = self._rows[row_index]
        if len(row) < self.column_count:
            return bool(row) and not any(map(_is_number_like, row)) and self.omits_row_name_column(row_index)
        if 2 * _count_nonempty_cells(row) < self.column_count:
            return False
        if any(map(_is_text, self.numeric_column_cells[row_index])):
            return True
        # Column names may be numbers too, such as time points. Then only the first cell identifies the header.
        names_identifier_column = normalize_column_name(row[0]) in _IDENTIFIER_COLUMN_NAMES
        has_unnamed_index = not row[0] and all(row[1:]) and all(body_row[0] for body_row in self._body_rows)
        return row_index == 0 and (names_identifier_column or has_unnamed_index)

    def is_data_row(self, row_index: int) -> bool:
        """Return whether the row has a number and no text in the numeric columns, and is not a possible header."""
        cells = self.numeric_column_cells[row_index]
        return any(map(_is_number_like, cells)) and not any(map(_is_text, cells)) and not self.is_header(row_index)

    def rank_header(self, row_index: int) -> tuple[int, bool, bool, int]:
        """Return a sort key that is greatest for the most plausible header: the fullest row, and on a tie the last.

        Of two equally full rows, one with a number, or with a cell like "about 0.01", is a title or malformed data.
        """
        row = self._rows[row_index]
        name_count = min(_count_nonempty_cells(row), self.column_count)
        has_number = any(map(_is_number_like, row))
        has_embedded_decimal = bool(_EMBEDDED_DECIMAL_PATTERN.search(" ".join(row)))
        return name_count, not has_number, not has_embedded_decimal, row_index


def detect_header_by_numbers(lines: Sequence[Line], separator: str) -> Header | None:
    """Return the layout of a table of numbers with arbitrary column names or none, or None if no line is a data row.

    A header has text in the columns that contain numbers further down. The result selects no columns to read.
    """
    rows = []
    for line in lines:
        cells = split_line(line.text, separator)
        # In a space-separated table, the words of a comment would be taken for column names.
        is_comment = line.text.startswith("# ") and (separator == " " or len(cells) == 1)
        rows.append([] if is_comment else cells)
    body_rows = [row for row in rows[len(rows) // 2 :] if row]
    if not body_rows:
        return None
    classifier = _RowClassifier(rows, body_rows, separator)
    start_index = next(filter(classifier.is_data_row, range(len(rows))), None)
    if start_index is None:
        return None
    header_indices = list(filter(classifier.is_header, range(start_index)))
    if header_indices:
        header_index = max(header_indices, key=classifier.rank_header)
        column_names = rows[header_index]
        if classifier.omits_row_name_column(header_index):
            column_names = ["", *column_names]
        return Header(lines[header_index].line_number, separator, column_names, {})
    # The first data rows may have missing values in every numeric column.
    while (
        start_index > 0
        and len(rows[start_index - 1]) == classifier.column_count
        and any(classifier.numeric_column_cells[start_index - 1])
    ):
        start_index -= 1
    column_names = [""] * classifier.column_count
    return Header(lines[start_index].line_number - 1, separator, column_names, {}, has_header_line=False)
