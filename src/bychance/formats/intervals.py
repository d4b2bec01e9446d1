"""Read and write BED intervals, and write the sites of a motif scan."""

import re
from typing import TextIO

import polars as pl

from bychance.errors import InputError, require
from bychance.formats.cells import parse_integers
from bychance.formats.headers import Header
from bychance.formats.table_writers import escape_spreadsheet_formulas, format_column, write_rows
from bychance.formats.tables import Table, drop_invalid_rows, raise_on_invalid_row

BED_COLUMNS = ("chrom", "start", "end")
INTERVAL_COLUMN_ALIASES = {
    "chrom": "chrom chr chromosome seqnames transcript transcriptid",
    "start": "start chromstart",
    "end": "end chromend stop",
}
_COORDINATE_PATTERN = r"[0-9]+(\.[0-9]*)?([eE]\+?[0-9]+)?"
_NO_INTERVALS_MESSAGE = "contains no line with a name, a start and an end; expected a BED file"


def starts_with_interval(cells: list[str]) -> bool:
    """Return whether `cells` start like a BED row: any name, and then two non-negative numbers."""
    return len(cells) >= len(BED_COLUMNS) and all(re.fullmatch(_COORDINATE_PATTERN, cell) for cell in cells[1:3])


def find_intervals_header(table: Table, column_keys: tuple[str, ...]) -> Header | None:
    """Return a header that reads `column_keys`, which start with `BED_COLUMNS`, or None if `table` has no intervals.

    A header line may put the name, start and end in any columns. The other keys are read from the columns that follow
    them if those three are consecutive, as in BED, and are null otherwise.
    """
    header = table.find_header(
        INTERVAL_COLUMN_ALIASES,
        set(INTERVAL_COLUMN_ALIASES),
        is_ragged=True,
        is_data_row=lambda row: starts_with_interval([*row.values()]),
    )
    if header is None:
        return table.find_header_by_position(column_keys, starts_with_interval)
    chrom_index = header.column_indices["chrom"]
    is_bed_order = [*header.column_indices.values()] == [chrom_index, chrom_index + 1, chrom_index + 2]
    out_of_range_index = len(header.column_names)
    extra_indices = {
        column_keys[offset]: chrom_index + offset if is_bed_order else out_of_range_index
        for offset in range(len(BED_COLUMNS), len(column_keys))
    }
    return header.with_columns(**extra_indices)


def require_intervals_header(table: Table, column_keys: tuple[str, ...] = BED_COLUMNS) -> Header:
    """Return the result of `find_intervals_header`. Raise `InputError` if `table` has no intervals."""
    header = find_intervals_header(table, column_keys)
    if header is None:
        raise InputError(f"{table.source}: {_NO_INTERVALS_MESSAGE}")
    return header


def parse_interval_rows(rows: pl.DataFrame, source: str, allow_zero_length: bool = False) -> pl.DataFrame:
    """Parse the text columns `start` and `end` of `rows` as integers, and drop comment, track and browser lines.

    Raise `InputError`, naming `source` and the line, for an empty `chrom` or invalid coordinates.
    """
    start = pl.col("start")
    end = pl.col("end")
    is_comment = pl.col("chrom").fill_null("").str.contains(r"^(#|(track|browser)\b)")
    rows = drop_invalid_rows(rows, is_comment, source, "of comments")
    rows = rows.with_columns(start=parse_integers(start), end=parse_integers(end), raw_start=start, raw_end=end)
    raise_on_invalid_row(
        rows,
        (start < 0) | end.is_null() | (pl.col("chrom") == ""),
        source,
        "expected a name, then a start and an end that are non-negative integers; "
        "got {chrom!r}, {raw_start!r} and {raw_end!r}",
    )
    is_too_short = start > end if allow_zero_length else start >= end
    raise_on_invalid_row(
        rows, is_too_short, source, "the end must be greater than the start; got start {start} and end {end}"
    )
    return rows.drop("raw_start", "raw_end")


def read_intervals(table: Table, column_keys: tuple[str, ...] = BED_COLUMNS) -> pl.DataFrame:
    """Read the first columns of a BED table as `column_keys`, with integer `start` and `end`.

    The result also has `line` (the line number) and `cells` (the number of cells from `chrom` onwards).
    """
    header = require_intervals_header(table, column_keys)
    rows = table.read_rows(header, free_text_columns=column_keys[len(BED_COLUMNS) :])
    intervals = parse_interval_rows(rows, table.source)
    require(len(intervals), f"{table.source}: {_NO_INTERVALS_MESSAGE}")
    return intervals.with_columns(pl.col("cells") - header.column_indices["chrom"])


def write_bed(intervals: pl.DataFrame, handle: TextIO) -> None:
    """Write the columns of `intervals` in their order: chrom, start, end, and optionally name, score and strand."""
    write_rows([format_column(column, decimals=2) for column in intervals], handle)


def write_sites(sites: pl.DataFrame, handle: TextIO, as_bed: bool, include_header: bool) -> None:
    """Write the `sites` of a motif scan, which have FIMO's columns, as TSV; or as BED6 with no header if `as_bed`.

    Scores are rounded to four decimal places, and p-values and q-values to four significant digits.
    """
    rounded_sites = sites.with_columns(
        pl.col("score").round(4), pl.col("p-value", "q-value").round_sig_figs(4).cast(pl.Float32)
    )
    if as_bed:
        bed_rows = rounded_sites.select("sequence_name", pl.col("start") - 1, "stop", "motif_id", "score", "strand")
        handle.write(bed_rows.write_csv(separator="\t", include_header=False, quote_style="never"))
    else:
        escaped_sites = rounded_sites.select(map(escape_spreadsheet_formulas, rounded_sites))
        handle.write(escaped_sites.write_csv(separator="\t", include_header=include_header))
