"""Writing search hits in BLAST's tabular formats."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Self, TextIO

import polars as pl

from bychance.errors import require
from bychance.formats.table_writers import ROW_BATCH_SIZE, format_column, write_rows
from bychance.version import __version__

_STANDARD_COLUMNS = (
    "qseqid", "sseqid", "pident", "length", "mismatch", "gapopen", "qstart", "qend", "sstart", "send", "evalue",
    "bitscore",
)  # fmt: skip
_BLAST_FIELD_NAMES = {
    "qseqid": "query id", "sseqid": "subject id", "qacc": "query acc.", "sacc": "subject acc.",
    "qaccver": "query acc.ver", "saccver": "subject acc.ver", "pident": "% identity", "length": "alignment length",
    "mismatch": "mismatches", "gapopen": "gap opens", "qstart": "q. start", "qend": "q. end", "sstart": "s. start",
    "send": "s. end", "bitscore": "bit score", "qlen": "query length", "slen": "subject length", "nident": "identical",
    "positive": "positives", "ppos": "% positives", "qseq": "query seq", "sseq": "subject seq", "qframe": "query frame",
    "sframe": "sbjct frame", "stitle": "subject title", "salltitles": "subject titles", "sstrand": "subject strand",
    "qcovs": "% query coverage per subject", "qcovhsp": "% query coverage per hsp",
}  # fmt: skip
_DECIMALS_BY_COLUMN = {"pident": 3, "bitscore": 1, "ppos": 2, "coverage": 2, "log10evalue": 3}


def _round_to_percent(fraction: pl.Expr) -> pl.Expr:
    """Convert `fraction` to the nearest integer percentage, except that a fraction below 1 never rounds to 100."""
    rounded_percent = (100 * fraction + 0.5).floor()
    return pl.when(fraction < 1).then(rounded_percent.clip(upper_bound=99)).otherwise(100).cast(int)


def _count_covered_query_residues() -> pl.Expr:
    """Return an expression for the number of query residues in the union of the HSPs of a query-target pair."""
    starts = pl.min_horizontal("qstart", "qend")
    ends = pl.max_horizontal("qstart", "qend")
    covered_through = ends.sort_by(starts).cum_max()
    previously_covered_through = covered_through.shift(fill_value=0)
    added_counts = covered_through - pl.max_horizontal(starts.sort() - 1, previously_covered_through)
    return added_counts.sum().over("qindex", "sindex")


def _build_derived_columns(has_accessions: bool = False) -> dict[str, pl.Expr]:
    """Return, by name, the expressions for the BLAST columns that are computed from the hit table when requested.

    With `has_accessions`, the table has the column `accession`: that of a profile HMM, or null.
    """
    accession = pl.col("accession") if has_accessions else pl.lit(None, pl.String)
    target_span = (pl.col("send") - pl.col("sstart")).abs() + 1
    return {
        "qacc": pl.coalesce(accession.str.replace(r"\.\d+$", ""), "qseqid"),
        "qaccver": pl.coalesce(accession, "qseqid"),
        "sacc": pl.col("sseqid"),
        "saccver": pl.col("sseqid"),
        "salltitles": pl.col("stitle"),
        "ppos": 100 * pl.col("positive") / pl.col("length"),
        "qcovhsp": _round_to_percent(pl.col("coverage") / 100),
        "qcovs": _round_to_percent(_count_covered_query_residues() / pl.col("qlen")),
        "scovhsp": _round_to_percent(target_span / pl.col("slen")),
    }


@dataclass(frozen=True)
class HitFormat:
    """A parsed `--outfmt` value."""

    columns: list[str] | None
    """The columns of the table, or None for the pairwise view."""
    has_comments: bool = False
    """True for BLAST's format 7."""

    def format_footer(self, query_count: int) -> str:
        """Return the last line of BLAST's format 7, whose exact wording parsers require; empty for other formats."""
        return f"# BLAST processed {query_count} queries\n" if self.has_comments else ""

    @classmethod
    def parse(cls, outfmt: str, table_columns: tuple[str, ...]) -> Self:
        """Parse a value of BLAST's `-outfmt`: 0, or 6 or 7 followed by optional column names.

        Valid names are `std`, the hit table's `table_columns`, and the columns that can be derived from those.
        """
        format_code, *requested_names = re.findall(r"[^\s,]+", outfmt.lower()) or [""]
        if format_code in ("0", "pairwise") and not requested_names:
            return cls(None)
        require(
            format_code in ("6", "7"),
            f"--outfmt {outfmt!r}: expected 0 for the pairwise view, or 6 or 7 followed by optional column names",
        )
        columns: list[str] = []
        for name in requested_names or ["std"]:
            columns.extend(_STANDARD_COLUMNS if name == "std" else [name])
        valid_columns = [*table_columns, *_build_derived_columns()]
        for column in columns:
            require(
                column in valid_columns,
                f"--outfmt: unknown column {column!r}; choose from std, {', '.join(valid_columns)}",
            )
        return cls(columns, has_comments=format_code == "7")


def write_hits(hits: pl.DataFrame, columns: list[str], handle: TextIO, header: bool) -> None:
    """Write the `columns` of `hits` as tab-separated lines, preceded by the column names if `header` is true.

    Sequence names are written verbatim, without quoting or escaping, as parsers of BLAST output expect.
    """
    if header:
        handle.write("\t".join(columns) + "\n")
    derived_columns = _build_derived_columns(has_accessions="accession" in hits.columns)
    hits = hits.with_columns(expression.alias(name) for name, expression in derived_columns.items() if name in columns)
    for batch in hits.iter_slices(ROW_BATCH_SIZE):
        formatted_columns = [format_column(batch[name], _DECIMALS_BY_COLUMN.get(name)) for name in columns]
        write_rows(formatted_columns, handle)


def write_commented_hits(
    hits: pl.DataFrame, columns: list[str], handle: TextIO, queries: Iterable[tuple[str, int]], database_name: str
) -> None:
    """Write `hits` in BLAST's format 7, which has comment lines before the rows of each query.

    `queries` yields each query's title and its number of rows, in the order of `hits`.
    """
    row_buffer = io.StringIO(newline="\n")
    write_hits(hits, columns, row_buffer, header=False)
    row_buffer.seek(0)
    field_names = [_BLAST_FIELD_NAMES.get(name, name) for name in columns]
    fields_line = f"# Fields: {', '.join(field_names)}\n"
    for title, row_count in queries:
        handle.write(f"# bychance {__version__}\n# Query: {title}\n# Database: {database_name}\n")
        if row_count:
            handle.write(fields_line)
        handle.write(f"# {row_count} hits found\n")
        handle.writelines(islice(row_buffer, row_count))
