"""Read transcription start sites (TSSs) from GTF or GFF3, and split gene lists into columns."""

import re

import polars as pl

from bychance.errors import require
from bychance.formats.gtf import split_gtf_fields
from bychance.formats.input_files import FilePath
from bychance.formats.lines import read_line_batches
from bychance.formats.tables import raise_on_invalid_row

_CANONICAL_TRANSCRIPT_RANK = 0
_FEATURE_RANKS = {"transcript": 1, "mrna": 1, "gene": 2, "ncrna_gene": 2, "pseudogene": 2, "exon": 3, "cds": 4}
"""A gene's TSS is taken from its features of the lowest rank."""
_CANONICAL_TRANSCRIPT_PATTERN = "Ensembl_canonical|MANE[_ ]Select|RefSeq Select"
_LIST_SEPARATOR_PATTERN = r"[\t,;]| +(?!.*[\t,;])"
"""A tab, a comma or a semicolon; or spaces, if none of those follows on the line."""


def _extract_attribute(*keys: str) -> pl.Expr:
    """Return the value of the first of `keys` that the `attributes` column has, in GTF or GFF3 syntax, or null."""
    return pl.coalesce(pl.col("attributes").str.extract(rf'(?:^|;)\s*{key}(?: +"*|=)([^";]+)') for key in keys)


def _parse_tss_candidates(lines: pl.DataFrame, path: FilePath) -> pl.DataFrame:
    """Return the best TSS of each gene in one batch of `lines` from the GTF or GFF3 file `path`, with its `rank`."""
    feature_rank = pl.col("feature_rank")
    rows = split_gtf_fields(lines)
    rows = rows.with_columns(feature_rank=pl.col("feature").replace_strict(_FEATURE_RANKS, default=None))
    rows = rows.filter(feature_rank.is_not_null(), pl.col("strand") != ".")

    is_gene = feature_rank == _FEATURE_RANKS["gene"]
    is_transcript = feature_rank == _FEATURE_RANKS["transcript"]
    is_canonical = is_transcript & pl.col("attributes").str.contains(_CANONICAL_TRANSCRIPT_PATTERN)
    gff_gene_id = pl.when(is_gene).then(_extract_attribute("ID")).when(is_transcript).then(_extract_attribute("Parent"))
    gff_symbol = pl.when(is_gene).then(_extract_attribute("Name"))
    gff_biotype = pl.when(is_gene).then(_extract_attribute("biotype"))
    five_prime_end = pl.when(pl.col("strand") == "-").then("end").otherwise("start")
    candidates = rows.select(
        "line",
        "chrom",
        "strand",
        "start",
        "end",
        id=pl.coalesce(_extract_attribute("gene_id"), gff_gene_id.str.replace("^gene[:-]", "")),
        symbol=pl.coalesce(_extract_attribute("gene_name", "gene"), gff_symbol),
        biotype=pl.coalesce(_extract_attribute("gene_biotype", "gene_type"), gff_biotype),
        rank=pl.when(is_canonical).then(_CANONICAL_TRANSCRIPT_RANK).otherwise(feature_rank),
        tss=five_prime_end.cast(pl.Int64, strict=False) - 1,
    )
    raise_on_invalid_row(
        candidates, pl.col("tss") < 0, path, "the start and end must be positive integers; got {start!r} and {end!r}"
    )
    return _select_best_tss(candidates.drop("start", "end").drop_nulls("id"))


def _select_best_tss(candidates: pl.DataFrame) -> pl.DataFrame:
    """Reduce `candidates` to one row for each gene `id` and `chrom`: the most upstream `tss` of the lowest `rank`."""
    stranded_position = pl.when(pl.col("strand") == "-").then(-pl.col("tss")).otherwise("tss")
    sorted_candidates = candidates.sort("rank", stranded_position)
    return sorted_candidates.group_by("id", "chrom", maintain_order=True).agg(
        pl.col("line").min(),
        pl.col("strand", "rank", "tss").first(),
        pl.col("symbol", "biotype").drop_nulls().first(),
    )


def read_gene_starts(path: FilePath) -> pl.DataFrame:
    """Read each gene's `line`, `id`, `symbol`, `biotype`, `chrom`, `strand` and 0-based `tss` from GTF or GFF3.

    The transcription start site is that of the canonical transcript if the file marks one, and otherwise the most
    upstream start. A gene on several chromosomes keeps the first in the file.
    """
    candidates = pl.concat(_parse_tss_candidates(lines, path) for lines in read_line_batches(path))
    genes = _select_best_tss(candidates)
    require(
        len(genes),
        f"{path}: contains no gene, transcript, exon or CDS line with a gene_id; expected a GTF or GFF3 file",
    )
    return genes.sort("line").unique("id", keep="first", maintain_order=True).drop("rank")


def split_list_columns(lines: list[str]) -> list[list[str]]:
    """Split the `lines` of a gene list, which may be a table, into columns of cells. A single line is one column."""
    rows = []
    for line in lines:
        cells = re.split(_LIST_SEPARATOR_PATTERN, line.strip(" "))
        rows.append([cell.strip("\"' ") for cell in cells])
    if len(rows) == 1:
        return rows
    column_count = max(map(len, rows), default=0)
    return [[row[index] for row in rows if len(row) > index] for index in range(column_count)]
