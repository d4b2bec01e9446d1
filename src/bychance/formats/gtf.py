"""Read gene annotations in GTF."""

import polars as pl

from bychance.errors import require
from bychance.formats.input_files import FilePath
from bychance.formats.lines import read_line_batches
from bychance.formats.tables import raise_on_invalid_row, raise_on_invalid_utf8

_FIELD_NAMES = ("chrom", "source", "feature", "start", "end", "score", "strand", "phase", "attributes")
_ATTRIBUTE_KEY_PATTERNS = {
    "id": "transcript_id",
    "gene": "gene_id",
    "symbol": "gene(?:_name)?",
    "protein": "protein_id",
}
"""A regex for the GTF attribute key from which each output column is read."""


def split_gtf_fields(lines: pl.DataFrame) -> pl.DataFrame:
    """Split GTF or GFF3 `lines` (`text`, `line`) into `line` and the nine text fields, with `feature` in lower case.

    Comments are dropped. A line without tabs is split at spaces.
    """
    text = pl.col("text")
    lines = lines.filter(~text.str.contains(r"^\s*#"))
    has_tabs = lines["text"].str.contains("\t", literal=True)
    if not has_tabs.all():
        single_spaced_text = text.str.replace_all(" +", " ")
        tab_separated_text = single_spaced_text.str.replace(" ", "\t", literal=True, n=len(_FIELD_NAMES) - 1)
        lines = lines.with_columns(text=pl.when(has_tabs).then(text).otherwise(tab_separated_text))
    fields = text.str.splitn("\t", len(_FIELD_NAMES)).struct.rename_fields(_FIELD_NAMES)
    rows = lines.select("line", fields).unnest("text")
    return rows.with_columns(pl.col("feature").str.strip_chars().str.to_lowercase())


def _parse_transcript_features(lines: pl.DataFrame, path: FilePath) -> pl.DataFrame:
    """Parse and validate the exon, CDS and stop codon `lines` of the GTF file `path`, as `read_gtf` returns them."""
    attribute_columns = {
        column: pl.col("attributes").str.extract(rf'\b{key_pattern} +"*([^";]+)')
        for column, key_pattern in _ATTRIBUTE_KEY_PATTERNS.items()
    }
    rows = split_gtf_fields(lines).filter(pl.col("feature").is_in(["exon", "cds", "stop_codon"]))
    features = rows.select(
        "line",
        "chrom",
        "feature",
        start=pl.col("start").cast(pl.Int64, strict=False) - 1,
        end=pl.col("end").cast(pl.Int64, strict=False),
        minus=pl.col("strand").replace_strict({"+": False, "-": True}, default=None),
        phase=pl.col("phase").cast(pl.Int64, strict=False).fill_null(0),
        **attribute_columns,
        raw_start="start",
        raw_end="end",
        raw_strand="strand",
    )
    raise_on_invalid_row(
        features,
        (pl.col("start") >= pl.col("end")) | (pl.col("start") < 0),
        path,
        "expected integers with 1 <= start <= end; got start {raw_start!r} and end {raw_end!r}",
    )
    raise_on_invalid_row(
        features, pl.col("id").is_null(), path, "has no transcript_id; expected GTF (gffread -T converts GFF3)"
    )
    is_unstranded_cds = pl.col("minus").is_null() & (pl.col("feature") == "cds")
    raise_on_invalid_row(features, is_unstranded_cds, path, "the strand must be + or -; got {raw_strand!r}")
    raise_on_invalid_utf8(features, ["chrom", *_ATTRIBUTE_KEY_PATTERNS], str(path))
    return features.drop("line", "raw_start", "raw_end", "raw_strand")


def read_gtf(path: FilePath) -> pl.DataFrame:
    """Read the exon, CDS and stop codon features of a GTF file. Raise `InputError` if it has no CDS.

    The columns are `chrom`, `feature`, `start` (0-based), `end` (exclusive), `minus` (the strand), `phase`, `id` (of
    the transcript), `gene`, `symbol` and `protein`.
    """
    features = pl.concat(_parse_transcript_features(lines, path) for lines in read_line_batches(path))
    has_cds = (features["feature"] == "cds").any()
    require(has_cds, f"{path}: contains no CDS lines; expected a GTF file of protein-coding genes")
    return features
