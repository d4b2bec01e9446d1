"""The table of mutation calls that every input format is converted to, and expressions over it."""

from pathlib import PurePath

import polars as pl

from bychance.errors import format_truncated_list

CALL_SCHEMA = pl.Schema(
    {
        "file": pl.Categorical(),
        "line": pl.Int64(),
        "sample": pl.Categorical(),
        "chrom": pl.Categorical(),
        "pos": pl.Int64(),
        "ref": pl.Categorical(),
        "alt": pl.Categorical(),
        "transcript": pl.Categorical(),
        "cds_position": pl.Int64(),
        "codons": pl.Categorical(),
        "fault": pl.Categorical(),
    }
)
"""Positions are 1-based, and alleles are on the plus strand. `transcript`, `cds_position` and `codons` are the input
file's own annotation, if any. `fault` is the reason for rejecting the call, or null. Strings are stored as
categoricals, which need a quarter of the memory."""

# Rejection reasons: the values of the `fault` column.
FAILED_FILTER = "failed a filter"
NOT_IN_TUMOUR = "not called in the tumour"
NO_MUTANT_READS = "no mutant read in this sample"
GERMLINE = "marked as germline"
IN_NORMAL = "carried by the normal"
MISSING_POSITION_OR_ALLELE = "no position or allele"


def cast_strings_to_categorical(calls: pl.DataFrame) -> pl.DataFrame:
    return calls.cast({pl.String: pl.Categorical})


def cast_categoricals_to_string(calls: pl.DataFrame) -> pl.DataFrame:
    return calls.with_columns(pl.selectors.categorical().cast(pl.String))


def is_candidate_substitution() -> pl.Expr:
    """Return an expression that is true for calls that are not rejected and may substitute one or more bases."""
    ref = pl.col("ref").cast(pl.String).fill_null("N")
    alt = pl.col("alt").cast(pl.String)
    has_equal_lengths = ref.str.len_bytes() == alt.str.len_bytes()
    has_only_bases = (ref + alt).str.contains("^[ACGTN]+$")
    return pl.col("fault").is_null() & (has_equal_lengths & has_only_bases)


def is_indel() -> pl.Expr:
    """Return an expression that is true where the string columns `ref` and `alt` differ in length (`-` is empty)."""
    ref = pl.col("ref")
    alt = pl.col("alt")
    has_only_bases = (ref + alt).str.contains("^[-ACGTN]+$")
    ref_length = ref.str.strip_chars("-").str.len_bytes()
    alt_length = alt.str.strip_chars("-").str.len_bytes()
    return (has_only_bases & (ref_length != alt_length)).fill_null(False)


def select_first_label(condition_by_label: dict[str, pl.Expr], *priority_columns: str) -> pl.Expr:
    """Return an expression for the first non-null of `priority_columns`, or else the first label that applies.

    A label applies to a row if its condition in `condition_by_label` is true. The result is null if none does.
    """
    labels = [pl.when(condition).then(pl.lit(label)) for label, condition in condition_by_label.items()]
    return pl.coalesce(*priority_columns, *labels)


def format_call_locations(calls: pl.DataFrame) -> str:
    """List the source files and line numbers of `calls` for a message, as in `a.vcf, lines 3, 8`.

    Directories are omitted, because the message can appear in a report that is shared.
    """
    locations = calls.select("file", "line").unique(maintain_order=True)
    line_noun = "lines" if len(locations) > 1 else "line"
    entries = []
    previous_path = None
    for path, line_number in locations.iter_rows():
        entries.append(line_number if path == previous_path else f"{PurePath(path).name}, {line_noun} {line_number}")
        previous_path = path
    return format_truncated_list(entries)
