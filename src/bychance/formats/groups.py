"""Read a table that assigns sequences, peaks or genes to groups."""

import polars as pl

from bychance.errors import InputError
from bychance.formats.cells import parse_integers
from bychance.formats.intervals import BED_COLUMNS, INTERVAL_COLUMN_ALIASES, starts_with_interval
from bychance.formats.tables import Table, raise_on_invalid_row

_COLUMN_ALIASES = {
    "name": "name id peak peakid peakname sequence sequenceid sequencename seq region gene geneid symbol",
    "group": "group cluster class module set label timepoint time condition",
    **INTERVAL_COLUMN_ALIASES,
}


def _is_interval_and_group(cells: list[str]) -> bool:
    """Return whether `cells` are a chromosome, a start, an end and at least one more cell."""
    return len(cells) > len(BED_COLUMNS) and starts_with_interval(cells)


def _is_name_and_group(cells: list[str]) -> bool:
    """Return whether the first two `cells` exist and are not empty."""
    return len(cells) > 1 and all(cells[:2])


def read_groups(table: Table) -> dict[str, str]:
    """Return the group of each name in `table`. Raise `InputError` if a name is in two groups.

    A row with a chromosome, a start and an end instead of a name gets a name of the form `chr1:100-200`.
    """
    header = (
        table.find_header(_COLUMN_ALIASES, {"name", "group"}, {*BED_COLUMNS, "group"})
        or table.find_header_by_position((*BED_COLUMNS, "group"), _is_interval_and_group)
        or table.find_header_by_position(("name", "group"), _is_name_and_group)
    )
    if header is None:
        raise InputError(f"{table.source}: expected two columns, with each sequence's name and its group")
    rows = table.read_rows(header)
    if "name" not in header.column_indices:
        start = parse_integers(pl.col("start"))
        end = parse_integers(pl.col("end"))
        rows = rows.with_columns(name=pl.format("{}:{}-{}", "chrom", start, end))
    rows = rows.drop_nulls(["name", "group"])
    rows = rows.with_columns(first_group=pl.col("group").first().over("name"))
    is_conflicting = pl.col("group") != pl.col("first_group")
    raise_on_invalid_row(rows, is_conflicting, table.source, "{name} is in two groups, {first_group} and {group}")
    return dict(rows.select("name", "group").rows())
