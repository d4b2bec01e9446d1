"""Read patients' HLA genotypes from tables and from the output of HLA typing tools."""

import json
import re
from typing import NamedTuple

import polars as pl

from bychance.errors import InputError, require
from bychance.formats.hla import ALLELE_PATTERN, normalize_allele_name
from bychance.formats.input_files import FilePath
from bychance.formats.lines import read_lines
from bychance.formats.sample_sheets import MISSING_NAME_VALUES, PATIENT_ALIASES, SAMPLE_ALIASES, derive_patient_key
from bychance.formats.tables import Table, drop_invalid_rows, raise_on_invalid_utf8

UNNAMED_PATIENT = ""
"""The patient key of a genotype whose file names no patient."""
_HLA_GENE_PATTERN = r"(?i)(HLA-)?([A-Z]|D[MOPQR][AB]\d?|MIC[AB]|TAP[12]|HFE)"
_CLASS_I_PREFIX_PATTERN = r"(?i)(HLA[-_]?[ABC]\*?|[ABC]\*)\d"
_TOKEN_SEPARATOR_PATTERN = r"[\s,;/|\"'\[\]{}]+"
_NO_ALLELES_MESSAGE = "contains no alleles; expected each patient, followed by alleles such as A*02:01 or HLA-A0201"


class _GenotypeRow(NamedTuple):
    """One table row: the patient's name, and the other cells, which may contain alleles."""

    line_number: int
    name: str
    cells: list[str]


def _extract_alleles(cells: list[str], source_location: str) -> set[str]:
    """Return the normalized alleles that occur in `cells`.

    A malformed class I allele raises an `InputError` that starts with `source_location`. A malformed allele of another
    gene is ignored, since it would most likely have had no binders.
    """
    alleles = set()
    for token in re.split(_TOKEN_SEPARATOR_PATTERN, " ".join(cells)):
        if re.fullmatch(ALLELE_PATTERN, token):
            alleles.add(normalize_allele_name(token))
        elif re.match(_CLASS_I_PREFIX_PATTERN, token):
            raise InputError(
                f"{source_location}: {token!r} is not an allele name with at least two fields, such as A*02:01"
            )
    return alleles


def read_arcashla(path: FilePath) -> dict[str, set[str]]:
    """Read arcasHLA's `genotype.json`, which lists alleles by gene, as `{UNNAMED_PATIENT: alleles}`."""
    try:
        alleles_by_gene = json.loads("".join(read_lines(path)["text"]))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: is not valid JSON ({error.msg}); expected arcasHLA's genotype.json") from None
    is_genotype = isinstance(alleles_by_gene, dict) and all(
        re.fullmatch(_HLA_GENE_PATTERN, gene) for gene in alleles_by_gene
    )
    alleles = _extract_alleles([str(alleles_by_gene)], str(path)) if is_genotype else set()
    require(alleles, f"{path}: contains no alleles listed by gene; expected arcasHLA's genotype.json")
    return {UNNAMED_PATIENT: alleles}


def _is_genotype_row(cells: list[str]) -> bool:
    """Return whether there are several `cells`, and one contains an allele, even a malformed one such as `A*02`."""
    return len(cells) > 1 and bool(re.search(ALLELE_PATTERN + r"|\*\d", " ".join(cells)))


def _guess_patient_name(cells: list[str], first_column_index: int) -> str:
    """Return the first TCGA barcode in `cells`, or else the first cell that is neither missing nor an allele, or "".

    Cells before `first_column_index` are row names, which are considered last.
    """
    ordered_cells = cells[first_column_index:] + cells[:first_column_index]
    names = [cell for cell in ordered_cells if cell not in MISSING_NAME_VALUES and not re.search(ALLELE_PATTERN, cell)]
    barcodes = [name for name in names if name.upper().startswith("TCGA")]
    return next(iter(barcodes or names), "")


def _is_gene_row(row: _GenotypeRow) -> bool:
    """Return whether `row` is named for an HLA gene and contains only that gene's alleles.

    A patient can be called A, but then has alleles of other genes too.
    """
    alleles = map(normalize_allele_name, re.findall(ALLELE_PATTERN, " ".join(row.cells)))
    genes = {allele[len("HLA-") :].split("*")[0] for allele in alleles}
    return bool(re.fullmatch(_HLA_GENE_PATTERN, row.name)) and genes <= {row.name.upper().removeprefix("HLA-")}


def _read_genotype_rows(table: Table) -> list[_GenotypeRow]:
    """Read each row of `table` as a patient's name and the other cells.

    For single-sample output of OptiType, Polysolver or HLA-HD, keep only the best solution, as `UNNAMED_PATIENT`.
    """
    named_header = table.find_header(
        {"name": f"{PATIENT_ALIASES} {SAMPLE_ALIASES}"},
        {"name"},
        is_ragged=True,
        is_data_row=lambda row: not re.search(ALLELE_PATTERN, row["name"]),
    )
    header = named_header
    is_optitype = False
    if header is None:
        optitype_header = table.find_header({"a1": "a1", "objective": "objective"}, {"a1", "objective"})
        if optitype_header:
            is_optitype = True
            header = optitype_header.with_columns(name=0)
    header = header or table.find_header_by_position(["name"], _is_genotype_row)
    if header is None:
        raise InputError(f"{table.source}: {_NO_ALLELES_MESSAGE}")

    table_rows = table.read_rows(header, include_all_cells=True)
    rows = []
    for line_number, name, cells in table_rows.select("line", "name", "all_cells").iter_rows():
        if named_header is None:
            name = _guess_patient_name(cells, header.column_indices["name"])
        other_cells = [cell for cell in cells if cell != name]
        rows.append(_GenotypeRow(line_number, name or UNNAMED_PATIENT, other_cells))

    # OptiType numbers its solutions from 0, the best first.
    if is_optitype and all(row.name == str(index) for index, row in enumerate(rows)):
        return [row._replace(name=UNNAMED_PATIENT) for row in rows[:1]]
    # Polysolver and HLA-HD write one line for each gene, with the best pair of alleles first.
    if named_header is None and all(map(_is_gene_row, rows)):
        return [row._replace(name=UNNAMED_PATIENT, cells=row.cells[:2]) for row in rows]
    return rows


def read_hla_types(table: Table) -> dict[str, set[str]]:
    """Return each patient's normalized alleles by patient key. They may be in any columns, on any number of lines.

    Without a header, the patient is the TCGA barcode, or else the first cell that is not an allele. A typing tool's
    output for a single sample has the key `UNNAMED_PATIENT`.
    """
    records = []
    for line_number, name, cells in _read_genotype_rows(table):
        row_alleles = _extract_alleles(cells, f"{table.source}, line {line_number}")
        records.append((line_number, name, sorted(row_alleles)))
    rows = pl.DataFrame(records, {"line": pl.Int64, "name": pl.String, "alleles": pl.List(pl.String)}, orient="row")
    raise_on_invalid_utf8(rows, ["name"], table.source)

    has_no_allele = pl.col("alleles").list.len() == 0
    # An unnamed row without alleles, such as an untyped gene, is dropped without a warning.
    rows = rows.filter(~has_no_allele | (pl.col("name") != UNNAMED_PATIENT))
    rows = drop_invalid_rows(rows, has_no_allele, table.source, "without an allele")
    require(len(rows), f"{table.source}: {_NO_ALLELES_MESSAGE}")

    alleles_by_patient: dict[str, set[str]] = {}
    for name, alleles in rows.select("name", "alleles").iter_rows():
        alleles_by_patient.setdefault(derive_patient_key(name), set()).update(alleles)
    return alleles_by_patient
