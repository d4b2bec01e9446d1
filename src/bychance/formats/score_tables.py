"""Read tables of scores, labels and p-values, whose columns the user chooses."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bychance.errors import InputError, require, warn
from bychance.formats.cells import MISSING_VALUES, NA_VALUES, normalize_column_name
from bychance.formats.input_files import REPLACEMENT_CHARACTER, SAVE_AS_UTF8_HINT
from bychance.formats.tables import FRAME_FIRST_LINE_NUMBER, FrameTable, Table, raise_on_invalid_utf8

_POSITIVE_NEGATIVE_LABEL_PAIRS = [
    ("1", "0"), ("1", "-1"), ("true", "false"), ("t", "f"), ("yes", "no"), ("y", "n"), ("+", "-"),
    ("positive", "negative"), ("pos", "neg"), ("related", "unrelated"), ("target", "decoy"),
]  # fmt: skip
_MAX_LABELS_IN_MESSAGE = 10


def _get_numeric_key(column_index: int) -> str:
    """Return the name under which `ScoreTable` stores a column that it parsed as numbers."""
    return f"numeric_{column_index}"


def _get_raw_key(column_index: int) -> str:
    """Return the name under which `ScoreTable` stores a column that it read without parsing."""
    return f"raw_{column_index}"


class ScoreTable:
    """A table with user-chosen columns. Locate them with `find_column_index`, and then call `read_columns` once.

    In `column_names`, an unnamed column has its 1-based number as its name.
    """

    def __init__(self, table: Table, expected_names: Iterable[str | None]) -> None:
        """Find the header: the line with the most of `expected_names`, or else the line above the numeric rows."""
        column_aliases = {}
        for index, name in enumerate(expected_names):
            normalized_name = normalize_column_name(name or "")
            if normalized_name and not normalized_name.isdigit():
                column_aliases[str(index)] = normalized_name
        header = None
        if column_aliases:
            header = table.find_header(column_aliases, *({key} for key in column_aliases))
        header = header or table.guess_header()
        if header is None:
            raise InputError(f"{table.source}: contains no rows with numbers; expected a table with a numeric column")
        self._table = table
        self._header = header
        self.source = table.source
        self.column_names = [name or str(number) for number, name in enumerate(header.column_names, 1)]

    def find_column_index(self, requested_column: str | None, option_name: str, default_names: Iterable[str]) -> int:
        """Return the 0-based index of `requested_column`, which is a column name or a 1-based column number.

        If it is None, return the only column whose normalized name is in `default_names`, or else the only column.
        Unless exactly one matches, raise an `InputError` that asks for the command-line option `option_name`.
        """
        names = self.column_names
        all_indices = range(len(names))
        named_indices = [index for index in all_indices if self._header.column_names[index]] or list(all_indices)
        if requested_column is None:
            matches = [index for index in all_indices if normalize_column_name(names[index]) in default_names]
            matches = matches or named_indices
        else:
            normalized_request = normalize_column_name(requested_column)
            matches = (
                [index for index in all_indices if names[index] == requested_column]
                or [index for index in all_indices if normalize_column_name(names[index]) == normalized_request]
                or [index for index in all_indices if str(index + 1) == requested_column]
            )
        if len(matches) == 1:
            return matches[0]
        if len({names[index] for index in matches}) == 1:
            raise InputError(
                f"{self.source}: two columns are named {names[matches[0]]!r}; set {option_name} to a column number"
            )
        problem = f"no unique column matches {requested_column!r}" if requested_column else "the column is ambiguous"
        choices = ", ".join(names[index] for index in named_indices)
        raise InputError(f"{self.source}: {problem}; set {option_name} to one of {choices}")

    def read_columns(
        self, numeric_indices: Sequence[int], raw_indices: Iterable[int] = (), allow_missing: bool = False
    ) -> None:
        """Read and store the columns at `numeric_indices` as floats, and those at `raw_indices` without parsing.

        Raise `InputError` if there are no rows, or if a numeric cell is malformed, or is missing without
        `allow_missing`.
        """
        column_indices = {_get_numeric_key(index): index for index in numeric_indices}
        column_indices |= {_get_raw_key(index): index for index in raw_indices}
        if isinstance(self._table, FrameTable):
            # A data frame's columns keep their dtypes.
            columns = {key: pl.nth(index) for key, index in column_indices.items()}
            line_number = pl.int_range(pl.len()) + FRAME_FIRST_LINE_NUMBER
            batches = iter([self._table.frame.select(line=line_number, **columns)])
        else:
            header = replace(self._header, column_indices=column_indices)
            batches = self._table.iter_row_batches(header, free_text_columns=column_indices)
        parsed_batches = []
        for rows in batches:
            numeric_columns = [
                self._table.parse_numeric_column(rows, _get_numeric_key(index), self.column_names[index], allow_missing)
                for index in set(numeric_indices)
            ]
            parsed_batches.append(rows.select("line", *column_indices).with_columns(numeric_columns))
        self._rows = pl.concat(parsed_batches)
        require(len(self._rows), f"{self.source}: contains no rows below its header")

    def get_numeric_column(self, column_index: int) -> NDArray[np.float64]:
        """Return a column that `read_columns` parsed as numbers, with NaN for missing values."""
        return self._rows[_get_numeric_key(column_index)].to_numpy()

    def parse_labels(self, column_index: int, positive_label: str | None) -> NDArray[np.bool_]:
        """Return a mask of the rows whose label, in the raw column `column_index`, is `positive_label`.

        Case is ignored, and 1.0 equals 1. If `positive_label` is None, the labels must be a recognized pair such as
        1/0, true/false or yes/no. Raise `InputError` for a missing label, or if the positive label cannot be found.
        """
        cells = self._rows[_get_raw_key(column_index)].cast(pl.String).fill_null("")
        raw_labels = cells.unique()
        lowercase_labels = raw_labels.str.strip_chars().str.to_lowercase()
        normalized_labels = lowercase_labels.str.replace(r"^\+?(-?\d+)([.,]0*)?$", "$1")
        missing_labels = raw_labels.filter(normalized_labels.is_in(NA_VALUES))
        is_missing = cells.is_in(missing_labels.implode())
        self.raise_on_invalid_row(column_index, is_missing, "is missing; fill it in or remove the row")

        observed_labels = set(normalized_labels)
        if positive_label is None:
            matching_pairs = (pair for pair in _POSITIVE_NEGATIVE_LABEL_PAIRS if observed_labels <= set(pair))
            normalized_positive = next((positive for positive, _ in matching_pairs), None)
            is_resolved = normalized_positive is not None
            problem = "the positive label is ambiguous"
        else:
            normalized_positive = positive_label.strip().lower()
            is_resolved = normalized_positive in observed_labels
            problem = f"no row has the label {positive_label!r}"
        choices = ", ".join(sorted(observed_labels)[:_MAX_LABELS_IN_MESSAGE])
        require(
            is_resolved,
            f"{self.source}, column {self.column_names[column_index]}: {problem}; set --positive to one of {choices}",
        )
        positive_raw_labels = raw_labels.filter(normalized_labels == normalized_positive)
        return cells.is_in(positive_raw_labels.implode()).to_numpy()

    def raise_on_invalid_row(self, column_index: int, is_invalid: pl.Series | NDArray[np.bool_], problem: str) -> None:
        """Raise `InputError` for the first row in the mask `is_invalid`, if there is one.

        The message gives the line number, the name of the column `column_index`, the row's cell in it, and `problem`.
        """
        invalid_indices = np.flatnonzero(np.asarray(is_invalid))
        if not len(invalid_indices):
            return
        row_index = int(invalid_indices[0])
        key = _get_raw_key(column_index)
        if key not in self._rows.columns:
            key = _get_numeric_key(column_index)
        cell = self._rows[row_index, key]
        line_number = self._rows[row_index, "line"]
        raise InputError(f"{self.source}, line {line_number}: {self.column_names[column_index]} {cell!r} {problem}")

    def get_passthrough_columns(self) -> dict[int, pl.Series]:
        """Return the columns that were read without parsing, by column index and named for output.

        For a text table, columns that are both unnamed and empty are dropped, and duplicate names are made unique.
        """
        raw_columns = {
            index: self._rows[_get_raw_key(index)]
            for index in range(len(self.column_names))
            if _get_raw_key(index) in self._rows.columns
        }
        if isinstance(self._table, FrameTable):
            return {index: column.alias(self.column_names[index]) for index, column in raw_columns.items()}
        text_columns = {
            index: column.fill_null("")
            for index, column in raw_columns.items()
            if self._header.column_names[index] or (column != "").any()
        }
        if self._table.has_invalid_utf8:
            self._report_invalid_utf8(text_columns)
        return {index: column.alias(self.get_unique_name(index)) for index, column in text_columns.items()}

    def _report_invalid_utf8(self, text_columns: dict[int, pl.Series]) -> None:
        """Raise `InputError` for invalid UTF-8 in the first non-numeric of `text_columns`; warn for it in the others.

        That first column identifies the rows, so it must be written out unchanged.
        """
        affected_names = [
            self.column_names[index]
            for index, column in text_columns.items()
            if column.str.contains(REPLACEMENT_CHARACTER, literal=True).any()
        ]
        if not affected_names:
            return
        identifier_index = next(
            index for index, column in text_columns.items() if column.str.contains(r"[^\d\s.,eE+-]").any()
        )
        raise_on_invalid_utf8(self._rows, [_get_raw_key(identifier_index)], self.source)
        warn(
            f"{self.source}: bytes that are not valid UTF-8 were replaced with {REPLACEMENT_CHARACTER} in "
            f"{', '.join(affected_names)}; to keep them, {SAVE_AS_UTF8_HINT}"
        )

    def get_unique_name(self, column_index: int) -> str:
        """Return the column's name, with its 1-based number appended if an earlier column has the same name."""
        name = self.column_names[column_index]
        is_duplicate = name in self.column_names[:column_index]
        return f"{name}_{column_index + 1}" if is_duplicate else name


def cast_to_numeric_if_possible(column: pl.Series) -> pl.Series:
    """Cast a string `column` to Int64 or Float64 if all its non-missing cells are numbers; otherwise return it as is.

    A column with identifiers such as 007, or with integers of 16 or more digits, remains text.
    """
    if column.dtype != pl.String or column.str.contains(r"^[-+]?(0\d|\d{16,}$)").any():
        return column
    is_missing = column.str.to_lowercase().is_in(MISSING_VALUES)
    cells = column.set(is_missing, None)
    for dtype in (pl.Int64, pl.Float64):
        values = cells.cast(dtype, strict=False)
        if values.count() == cells.count() > 0:
            return values
    return column
