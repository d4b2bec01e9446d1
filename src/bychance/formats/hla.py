"""Normalize HLA allele names, and read tables of their binders and the output of binding predictors."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache

import polars as pl

from bychance.errors import require
from bychance.formats.cells import is_number
from bychance.formats.headers import Header
from bychance.formats.intervals import BED_COLUMNS, parse_interval_rows, require_intervals_header
from bychance.formats.tables import Table, drop_invalid_rows, raise_on_invalid_row

_GENE_PATTERN = r"D[PQ][AB]\d|DRB\d|DRA|D[MO][AB]|[ABCEFG]"
_FIELDS_PATTERN = r"\d\d\d?(?:[:_]?\d\d\d?)+[NLSCAQGP]?"
_CHAIN_PATTERN = rf"(?:HLA[-_]?)?(?:(?:{_GENE_PATTERN})[*_]?|[HJKLNPSTUVWXY]\*){_FIELDS_PATTERN}"
_HETERODIMER_PATTERN = rf"(?:HLA[-_]?)?D[PQ]A\d[*_]?{_FIELDS_PATTERN}[-/](?:HLA[-_]?)?D[PQ]B\d[*_]?{_FIELDS_PATTERN}"
ALLELE_PATTERN = rf"(?i)\b(?:{_HETERODIMER_PATTERN}|{_CHAIN_PATTERN}|H-?2-?[KDL][a-z])\b"
"""An HLA allele with at least two fields, a DP or DQ heterodimer, or a mouse H-2 allele."""
_CHAIN_PARTS_PATTERN = rf"(?:HLA[-_]?)?({_GENE_PATTERN}|[A-Z](?=\*))[*_]?(\d[\d:_]+)([A-Z]?)"
"""Captures the gene, the fields and the expression suffix of an upper-case chain."""
_UNEXPRESSED_SUFFIXES = ("N", "S", "C")
"""The suffixes of null, secreted and cytoplasmic alleles, which are not expressed on the cell surface."""
_PREDICTION_COLUMN_ALIASES = {
    "peptide": "peptide",
    "rank": "rankel elrank rank mhcflurryaffinitypercentile affinitypercentile",
    "allele": "bestallele mhcflurrybestallele mhc hla allele",
    "name": "identity sequencename id",
    "pos": "pos",
}
_PEPTIDE_LIST_PATTERN = "^[A-Z,]{8,}$"


@lru_cache(10_000)
def normalize_allele_name(raw_name: str) -> str:
    """Return the canonical two-field name of an allele. Raise `InputError` if `raw_name` is not an allele.

    >>> {normalize_allele_name(name) for name in ("A*02:01", "HLA-A0201", "hla_a_02_01_01", "HLA-A02:01:01G")}
    {'HLA-A*02:01'}
    """
    require(
        re.fullmatch(ALLELE_PATTERN, raw_name),
        f"{raw_name!r} is not an allele name with at least two fields, such as A*02:01 or HLA-A0201",
    )
    uppercase_name = raw_name.upper()
    chains = re.findall(_CHAIN_PARTS_PATTERN, uppercase_name)
    if not chains:
        mouse_locus = uppercase_name[-2]
        mouse_haplotype = uppercase_name[-1].lower()
        return f"H-2-{mouse_locus}{mouse_haplotype}"
    chain_names = []
    for gene, field_text, suffix in chains:
        if field_text.isdigit():
            # Without delimiters, an odd number of digits means that the second field has three.
            second_field_end = 4 + len(field_text) % 2
            fields = [field_text[:2], field_text[2:second_field_end]]
        else:
            fields = re.split("[:_]", field_text)
        chain_name = f"{gene}*{fields[0]}:{fields[1]}"
        if suffix in _UNEXPRESSED_SUFFIXES:
            chain_name += suffix
        chain_names.append(chain_name)
    return "HLA-" + "-".join(chain_names)


def is_expressed(allele: str) -> bool:
    """Return whether the normalized `allele` is expressed on the cell surface: not null, secreted or cytoplasmic."""
    return not allele.endswith(_UNEXPRESSED_SUFFIXES)


def get_presenting_molecules(alleles: set[str]) -> set[str]:
    """Return the expressed `alleles`, and the DP and DQ heterodimers that their alpha and beta chains form.

    >>> sorted(get_presenting_molecules({"HLA-A*24:09N", "HLA-DQA1*05:01", "HLA-DQB1*02:01"}))
    ['HLA-DQA1*05:01', 'HLA-DQA1*05:01-DQB1*02:01', 'HLA-DQB1*02:01']
    """
    expressed_alleles = set(filter(is_expressed, alleles))
    alpha_chains = [name for name in expressed_alleles if re.fullmatch(r"HLA-D[PQ]A[^-]+", name)]
    beta_chains = [name for name in expressed_alleles if re.fullmatch(r"HLA-D[PQ]B[^-]+", name)]
    locus_prefix_length = len("HLA-DP")
    heterodimers = {
        f"{alpha_chain}-{beta_chain.removeprefix('HLA-')}"
        for alpha_chain in alpha_chains
        for beta_chain in beta_chains
        if alpha_chain[:locus_prefix_length] == beta_chain[:locus_prefix_length]
    }
    return expressed_alleles | heterodimers


def find_alleles_without_binders(alleles: set[str], molecules_with_binders: Collection[str]) -> list[str]:
    """Return, sorted, the `alleles` that present no binder, either alone or as a chain of a heterodimer."""
    presenting_molecules = [name for name in get_presenting_molecules(alleles) if name in molecules_with_binders]
    presenting_chains = {chain for name in presenting_molecules for chain in name.split("-")[1:]}
    alleles_without_binders = []
    for allele in sorted(alleles):
        presents_alone = allele in molecules_with_binders and is_expressed(allele)
        chain = allele[len("HLA-") :]
        if not presents_alone and chain not in presenting_chains:
            alleles_without_binders.append(allele)
    return alleles_without_binders


def _normalize_allele_column(rows: pl.DataFrame) -> pl.DataFrame:
    """Replace each name in the `allele` column with its canonical form."""
    canonical_names = {raw_name: normalize_allele_name(raw_name) for raw_name in rows["allele"].unique()}
    return rows.with_columns(pl.col("allele").replace_strict(canonical_names, return_dtype=pl.String))


def _is_prediction_row(row: dict[str, str]) -> bool:
    return is_number(row["rank"]) and row["peptide"].isalpha()


def read_binder_batches(table: Table) -> Iterator[pl.DataFrame]:
    """Yield batches of HLA binders, with one row for each binder and normalized allele.

    For NetMHCpan or MHCflurry output, the columns are `line`, `peptide`, `allele`, `name` (of the protein) and `rank`.
    For BED with alleles in any later column, they are `line`, `chrom` (the transcript), `start`, `end`, `peptides`
    (from the fourth column, or null) and `allele`.
    """
    header = table.find_header(
        _PREDICTION_COLUMN_ALIASES, {"peptide", "rank"}, is_ragged=True, is_data_row=_is_prediction_row
    )
    if header:
        yield from _read_prediction_batches(table, header)
    else:
        yield from _read_bed_binder_batches(table)


def _read_prediction_batches(table: Table, header: Header) -> Iterator[pl.DataFrame]:
    """Yield batches of `line`, `peptide`, `allele`, `name` and `rank` from NetMHCpan or MHCflurry output."""
    rank_index_by_allele = {} if "allele" in header.column_indices else _find_rank_columns(table, header)
    # NetMHCpan's text output has horizontal rules and summaries between the rows of different proteins.
    is_netmhcpan_text = header.separator == " " and header.column_indices.get("pos") == 0
    header = replace(
        header.with_columns(**rank_index_by_allele),
        allows_non_data_lines=is_netmhcpan_text or bool(rank_index_by_allele),
    )
    for rows in table.iter_row_batches(header):
        if is_netmhcpan_text:
            rows = rows.filter(pl.col("pos").str.contains(r"^\d+$"))
        if rank_index_by_allele:
            rows = pl.concat(
                rows.with_columns(rank=pl.nth(rows.columns.index(allele)), allele=pl.lit(allele))
                for allele in rank_index_by_allele
            )
        yield _parse_predictions(rows, table.source)


def _read_bed_binder_batches(table: Table) -> Iterator[pl.DataFrame]:
    """Yield batches of `line`, `chrom`, `start`, `end`, `peptides` and `allele` from BED, one row for each allele."""
    header = require_intervals_header(table)
    chrom_index = header.column_indices["chrom"]
    text_after_chrom = pl.col("all_cells").list.slice(chrom_index + 1).list.join(" ")
    fourth_cell = pl.col("all_cells").list.get(chrom_index + len(BED_COLUMNS), null_on_oob=True)
    is_peptide_list = pl.col("peptides").str.contains(_PEPTIDE_LIST_PATTERN)
    for rows in table.iter_row_batches(header, include_all_cells=True):
        rows = parse_interval_rows(rows, table.source)
        rows = rows.with_columns(allele=text_after_chrom.str.extract_all(ALLELE_PATTERN))
        has_no_allele = pl.col("allele").list.len() == 0
        raise_on_invalid_row(
            rows, has_no_allele, table.source, "expected an allele name after the transcript, start and end"
        )
        rows = rows.with_columns(peptides=fourth_cell)
        rows = rows.with_columns(peptides=pl.when(is_peptide_list).then("peptides"))
        binders = rows.select("line", "chrom", "start", "end", "peptides", "allele").explode("allele")
        yield _normalize_allele_column(binders)


def _find_rank_columns(table: Table, header: Header) -> dict[str, int]:
    """Return the index of each allele's rank column in NetMHCpan's spreadsheet output.

    That format repeats a group of columns for each allele, and names the alleles on the line above the header.
    """
    line_above_header = "".join(table.get_lines_above(header)[-1:])
    alleles = re.findall(ALLELE_PATTERN, line_above_header)
    rank_column_name = header.column_names[header.column_indices["rank"]]
    rank_indices = [index for index, name in enumerate(header.column_names) if name == rank_column_name]
    require(
        len(alleles) == len(rank_indices),
        f"{table.source}, line {header.line_number}: expected an allele column, "
        f"or one allele for each {rank_column_name!r} column on the line above",
    )
    return dict(zip(alleles, rank_indices, strict=True))


def _parse_predictions(rows: pl.DataFrame, source: str) -> pl.DataFrame:
    """Validate a predictor's text `rows`. Return `line`, `peptide`, normalized `allele`, `name` and float `rank`."""
    # MHCflurry leaves the rank empty for a peptide that it cannot score.
    rows = drop_invalid_rows(rows, pl.col("rank").eq_missing(""), source, "without a rank")
    rank = pl.col("rank").str.replace(",", ".").cast(pl.Float64, strict=False)
    raise_on_invalid_row(rows, rank.is_null(), source, "the rank {rank!r} is not a number")
    raise_on_invalid_row(rows, pl.col("peptide") == "", source, "has no peptide")
    is_allele = pl.col("allele").str.contains(f"^{ALLELE_PATTERN}$")
    raise_on_invalid_row(rows, ~is_allele, source, "{allele!r} is not an allele name, such as A*02:01")
    protein_name = pl.col("name") if "name" in rows.columns else pl.lit(None, pl.String)
    predictions = rows.select("line", pl.col("peptide").str.to_uppercase(), "allele", name=protein_name, rank=rank)
    return _normalize_allele_column(predictions)
