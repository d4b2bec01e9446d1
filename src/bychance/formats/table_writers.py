"""Write data frames as tab-separated text, and summary statistics as JSON."""

import json
import math
from typing import Any, TextIO

import numpy as np
import polars as pl

from bychance.formats.cells import NUMBER_PATTERN

ROW_BATCH_SIZE = 50_000
_TABLE_SIGNIFICANT_DIGITS = 10
_MIN_POSITIONAL_MAGNITUDE = 1e-4
"""Python's `g` format writes smaller magnitudes with an exponent."""
_FORMULA_PREFIXES = "-+=@"
_FORMULA_START_PATTERN = rf"^\s*[{_FORMULA_PREFIXES}]"


def format_column(column: pl.Series, decimals: int | None = None, significant_digits: int = 4) -> pl.Series:
    """Format `column` as strings for a tab-separated file. Nulls and NaNs become `NA`, and tabs become spaces.

    Floats get `decimals` decimal places, or `significant_digits` in Python's `g` format if `decimals` is None.
    """
    if not column.dtype.is_float():
        return column.cast(pl.String).str.replace_all("\t", " ").fill_null("NA")
    format_spec = f".{significant_digits}g" if decimals is None else f".{decimals}f"
    values = column.cast(pl.Float64).fill_nan(None)
    # Where the `g` format needs no exponent, Polars writes the same text five times as fast as Python.
    is_positional = values.abs().is_between(_MIN_POSITIONAL_MAGNITUDE, 10 ** (significant_digits - 1))
    uses_fast_path = is_positional & (decimals is None)
    cells = values.round_sig_figs(significant_digits).cast(pl.String).str.strip_suffix(".0")
    slow_path_indices = (~uses_fast_path).arg_true()
    slow_path_cells = [format(value, format_spec) for value in values.gather(slow_path_indices).to_list()]
    return cells.scatter(slow_path_indices, pl.Series(slow_path_cells, dtype=pl.String)).fill_null("NA")


def write_rows(formatted_columns: list[pl.Series], handle: TextIO) -> None:
    """Write columns from `format_column` for programs to parse: tab-separated, with no header and no quoting."""
    table = pl.DataFrame([column.alias(str(index)) for index, column in enumerate(formatted_columns)])
    handle.write(table.write_csv(separator="\t", include_header=False, quote_style="never"))


def escape_spreadsheet_formulas(column: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each cell that a spreadsheet would evaluate as a formula.

    Signed numbers, lone signs and columns that are not strings are unchanged.
    """
    if column.dtype != pl.String:
        return column
    is_formula = column.str.contains(f"{_FORMULA_START_PATTERN}.")
    if not is_formula.any():
        return column
    is_formula &= ~column.str.contains(rf"(?i)^\s*({NUMBER_PATTERN})\s*$")
    escaped_cells = "'" + column
    return escaped_cells.zip_with(is_formula, column).alias(column.name)


def _prepare_table_column(column: pl.Series, full_precision: bool) -> pl.Series:
    """Prepare `column` for unquoted TSV output: round floats unless `full_precision`, and escape and quote text."""
    if column.dtype.is_float():
        if full_precision:
            return column.fill_nan(None)
        return format_column(column, significant_digits=_TABLE_SIGNIFICANT_DIGITS)
    if column.dtype.is_integer():
        return column
    cells = column.cast(pl.String)
    # One joined string is searched several times as fast as its separate cells.
    joined_text = cells.str.join("\0").item()
    has_formula_prefix = any(prefix in joined_text for prefix in _FORMULA_PREFIXES)
    may_contain_formula = has_formula_prefix and cells.str.contains(_FORMULA_START_PATTERN).any()
    if not (may_contain_formula or any(character in joined_text for character in '"\t\r\n')):
        return cells
    cells = escape_spreadsheet_formulas(format_column(cells))
    # Polars could do the quoting, but it would also quote every empty cell and every NA.
    quoted_cells = ('"' + cells.str.replace_all('"', '""') + '"').alias(cells.name)
    needs_quotes = cells.str.contains('["\r\n]')
    return quoted_cells.zip_with(needs_quotes, cells)


def write_table(table: pl.DataFrame, handle: TextIO, full_precision: bool = False, include_header: bool = True) -> None:
    """Write `table` as tab-separated text that is safe to open in a spreadsheet, with `NA` for missing values.

    Floats get ten significant digits, unless `full_precision`.
    """
    column_names = _prepare_table_column(pl.Series(table.columns, dtype=pl.String), full_precision).to_list()
    # An empty table still takes one iteration, which writes its header.
    for start_index in range(0, max(len(table), 1), ROW_BATCH_SIZE):
        batch = table.slice(start_index, ROW_BATCH_SIZE)
        cells = pl.DataFrame([_prepare_table_column(column, full_precision) for column in batch])
        cells.columns = column_names
        needs_header = include_header and start_index == 0
        handle.write(cells.write_csv(separator="\t", include_header=needs_header, null_value="NA", quote_style="never"))


def _to_json_value(value: Any) -> Any:
    """Recursively convert NumPy scalars to Python's, NaN to None, and infinities to "inf" and "-inf"."""
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def write_json(statistics: dict[str, Any], handle: TextIO) -> None:
    """Write `statistics` as indented JSON. JSON has neither NaN nor infinity, so they become null and "inf"."""
    handle.write(json.dumps(_to_json_value(statistics), indent=2) + "\n")
