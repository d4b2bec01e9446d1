"""Read gene lists, and tables of gene covariates and protein domains."""

import re

import polars as pl

from bychance.errors import InputError, require, warn
from bychance.formats.cells import MISSING_VALUES, is_number, parse_integers
from bychance.formats.input_files import FilePath
from bychance.formats.lines import read_blocks, read_lines
from bychance.formats.tables import Table, drop_invalid_rows, raise_on_invalid_row, raise_on_invalid_utf8

_GENE_ALIASES = "gene genename genesymbol symbol hugosymbol hgncsymbol geneid genes transcript transcriptid"
_DOMAIN_COLUMN_ALIASES = {
    "chromosome": "chrom chr chromosome seqnames chromosomescaffoldname",
    "transcript": "transcript transcriptid transcriptstableid ensembltranscriptid",
    "protein": "proteinid proteinstableid ensemblpeptideid protein",
    "gene": "gene genename genesymbol symbol hugosymbol hgncsymbol hgnc geneid genestableid ensemblgeneid",
    "start": "domainstart aastart pfamstart interprostart proteinstart start begin from",
    "end": "domainend aaend pfamend interproend proteinend end stop to",
}
_DRIVER_COLUMN_ALIASES = {"gene": _GENE_ALIASES, "qvalue": "qvalue qglobalcv"}
_NON_GENE_CELL_PATTERN = r"^(\d*|x|#.*)$"
"""An empty cell, a row number, R's default column name `x`, or a comment."""
_TYPE_INFERENCE_ROW_COUNT = 200


def read_domains(table: Table) -> pl.DataFrame | None:
    """Read a table of protein domains as `line` and BED's `chrom`, `start` and `end`, in residues.

    `chrom` is the transcript, the protein or the gene. The table's coordinates are 1-based and inclusive, unless a
    start is 0. Return None if the header names no gene or protein column, or if the table is genomic or BED.
    """
    header = table.find_header(_DOMAIN_COLUMN_ALIASES, {"gene", "start", "end"}, {"protein", "start", "end"})
    if header is None or "chromosome" in header.column_indices:
        return None
    is_bed_with_gene_column = [header.column_indices.get(key) for key in ("transcript", "start", "end")] == [0, 1, 2]
    if is_bed_with_gene_column:
        return None

    identifier_keys = [key for key in ("transcript", "protein", "gene") if key in header.column_indices]
    identifier = pl.coalesce(pl.col(key).replace("", None) for key in identifier_keys)
    rows = table.read_rows(header).select("line", "start", "end", chrom=identifier)
    is_missing = pl.col("chrom", "start", "end").fill_null("").str.to_lowercase().is_in(MISSING_VALUES)
    rows = drop_invalid_rows(rows, pl.any_horizontal(is_missing), table.source, "without a name, a start or an end")
    require(len(rows), f"{table.source}: contains no regions")

    start = pl.col("start")
    end = pl.col("end")
    rows = rows.with_columns(start=parse_integers(start), end=parse_integers(end), raw_start=start, raw_end=end)
    raise_on_invalid_row(
        rows,
        ~start.is_between(0, end).fill_null(False),
        table.source,
        "expected integers with 0 <= start <= end; got start {raw_start!r} and end {raw_end!r}",
    )
    domains = rows.drop("raw_start", "raw_end")
    is_zero_based = (domains["start"] == 0).any()
    if is_zero_based:
        return domains
    warn(f"{table.source}: read as a table of domains, with 1-based residue positions and both ends included")
    return domains.with_columns(start - 1)


def read_gene_list(table: Table) -> pl.Series:
    """Return the gene names in the gene column of `table`, or in all of its cells if no header names such a column."""
    header = table.find_header({"gene": _GENE_ALIASES}, {"gene"})
    if header:
        return table.read_rows(header)["gene"].drop_nulls()
    header = table.find_header_by_position(["gene"], lambda cells: not cells[0].startswith("#"))
    if header is None:
        raise InputError(f"{table.source}: contains no gene names")
    all_cells = table.read_rows(header, include_all_cells=True)["all_cells"].explode()
    return all_cells.filter(~all_cells.str.contains(_NON_GENE_CELL_PATTERN))


def read_drivers(path: FilePath, qvalue_threshold: float) -> list[str]:
    """Return the names of the driver genes or transcripts in `path`.

    For a result table of `dnds genes` or dNdScv, these are the genes with a q-value below `qvalue_threshold`. For any
    other file, they are all words outside `#` comments.
    """
    source = str(path)
    lines = read_lines(path).with_columns(pl.col("text").str.replace("#.*", ""))
    mentions_qvalue = lines["text"].str.contains(r"(?i)\b(q.?value|qglobal_cv)\b").any()
    if mentions_qvalue:
        table = Table(read_blocks(path), source)
        header = table.find_header(_DRIVER_COLUMN_ALIASES, {"gene", "qvalue"})
        if header:
            rows = table.read_rows(header)
            qvalues = table.parse_numeric_column(rows, "qvalue", "the q-value", allow_missing=True)
            return rows["gene"].filter(qvalues < qvalue_threshold).to_list()
    words = lines.with_columns(pl.col("text").str.extract_all(r'[^\s,;"]+')).explode("text")
    raise_on_invalid_utf8(words, ["text"], source)
    return words["text"].to_list()


def _is_text_column(column: pl.Series) -> bool:
    """Return whether most non-missing cells in the first `_TYPE_INFERENCE_ROW_COUNT` rows are not numbers."""
    sample_cells = column.head(_TYPE_INFERENCE_ROW_COUNT).cast(pl.String)
    values = [cell for cell in sample_cells if cell and cell.lower() not in MISSING_VALUES]
    text_count = sum(not is_number(value) for value in values)
    return 2 * text_count > len(values)


def read_covariates(table: Table) -> pl.DataFrame:
    """Return a `gene` column, and a Float64 column for each covariate, with null for missing or infinite values.

    The genes come from the column whose header says so, or else from the first text column. Every numeric column is a
    covariate, except a row index that the header leaves unnamed.
    """
    invalid_layout_message = f"{table.source}: expected a column of genes and at least one numeric column"
    header = table.find_header({"gene": _GENE_ALIASES}, {"gene"}) or table.guess_header()
    if header is None:
        raise InputError(invalid_layout_message)
    column_indices = {f"column{index}": index for index in range(len(header.column_names))}
    rows = table.read_rows(header.with_columns(**column_indices), free_text_columns=column_indices)
    text_keys = [key for key in column_indices if _is_text_column(rows[key])]

    covariates = []
    for key, index in column_indices.items():
        column_name = header.column_names[index]
        is_row_index = header.has_header_line and re.fullmatch(r"|Unnamed: \d+", column_name)
        if key in text_keys or is_row_index:
            continue
        values = table.parse_numeric_column(rows, key, column_name or f"column {index + 1}", allow_missing=True)
        covariates.append(pl.when(values.is_finite()).then(values).alias(key))

    gene_keys = ["gene"] if "gene" in header.column_indices else text_keys
    require(gene_keys and covariates, invalid_layout_message)
    return rows.select(pl.col(gene_keys[0]).cast(pl.String).alias("gene"), *covariates)
