"""Opening table arguments, which may be files, text or data frames."""

import os
from typing import Any

import polars as pl

from bychance.errors import InputError, format_truncated_list, require
from bychance.formats.input_files import FilePath
from bychance.formats.lines import read_blocks, split_numbered_lines
from bychance.formats.tables import FrameTable, Table

TableInput = FilePath | Any
"""A file, its text, or a Polars or pandas data frame with the file's columns."""


def is_path(value: object) -> bool:
    """Return whether `value` is a path object or a single-line string. A multi-line string is a file's content."""
    return isinstance(value, os.PathLike) or (isinstance(value, str) and "\n" not in value)


def _convert_from_pandas(frame: Any, argument_name: str) -> pl.DataFrame:
    """Convert a pandas data frame or series to Polars. A named or non-integer index becomes the first column."""
    if frame.ndim == 1:
        frame = frame.to_frame()
    if any(frame.index.names) or frame.index.dtype.kind != "i":
        is_index_in_columns = set(frame.index.names) <= set(frame.columns)
        frame = frame.reset_index(drop=is_index_in_columns, allow_duplicates=True)
    frame = frame.rename(columns=str)
    if not frame.columns.is_unique:
        duplicate_names = format_truncated_list(frame.columns[frame.columns.duplicated()].unique())
        raise InputError(f"{argument_name}: the data frame has duplicate column names ({duplicate_names}); rename them")
    # A column of Python objects may mix numbers and strings, which Polars rejects.
    string_dtypes = {name: "string" for name, dtype in frame.dtypes.items() if dtype == "object"}
    return pl.from_pandas(frame.astype(string_dtypes))


def open_table(table_input: TableInput, argument_name: str) -> Table:
    """Open a path, a file's text or a data frame as a `Table`. `argument_name` names in-memory data in messages."""
    if is_path(table_input):
        return Table(read_blocks(table_input), os.fspath(table_input))
    if isinstance(table_input, str):
        lines = split_numbered_lines(table_input.removeprefix("\N{BYTE ORDER MARK}"), argument_name)
        require(len(lines), f"{argument_name}: is empty")
        return Table([lines], argument_name)
    is_pandas = hasattr(table_input, "iloc")
    frame = _convert_from_pandas(table_input, argument_name) if is_pandas else table_input
    if not isinstance(frame, pl.DataFrame):
        raise InputError(
            f"{argument_name}: expected a file, its text or a data frame; got {type(table_input).__name__}"
        )
    return FrameTable(frame, argument_name)
