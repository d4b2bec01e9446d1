"""Read sample sheets, and tables that map samples to patients or patients to groups."""

import re
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from bychance.errors import InputError, require
from bychance.formats.headers import Header
from bychance.formats.tables import Table, drop_invalid_rows, raise_on_invalid_row

SAMPLE_ALIASES = "sample sampleid samplename tumorsamplebarcode barcode id name"
PATIENT_ALIASES = "patient patientid bcrpatientbarcode donor donorid individual subject subjectid caseid"
_GROUP_ALIASES = "group subtype condition cohort"
_SAMPLE_SHEET_COLUMN_ALIASES = {
    "sample": SAMPLE_ALIASES,
    "patient": PATIENT_ALIASES,
    "mutations": "mutations vcf file path maf",
    "regions": "regions bed",
    "group": _GROUP_ALIASES,
    "tumour": "tumoursample tumorsample",
}
MISSING_NAME_VALUES = ["", "NA", "N/A", "#N/A", "na"]
"""The spellings of a missing name, path or group."""
_TCGA_BARCODE_PATTERN = r"(?i)TCGA[-._](?P<site>[0-9A-Z]{2})[-._](?P<participant>[0-9A-Z]{4})($|[-._])"


def derive_patient_id(sample: str) -> str:
    """Return the participant part (`TCGA-XX-XXXX`) of `sample` if it is a TCGA barcode, and otherwise `sample`."""
    barcode = re.match(_TCGA_BARCODE_PATTERN, sample)
    if not barcode:
        return sample
    return f"TCGA-{barcode['site']}-{barcode['participant']}".upper()


def normalize_name(name: str) -> str:
    """Return `name` in lower case and in Unicode NFC form, for comparison."""
    return unicodedata.normalize("NFC", name).lower()


def derive_patient_key(name: str) -> str:
    """Return the key by which a patient or sample `name` is matched between files: its normalized patient ID."""
    return normalize_name(derive_patient_id(name))


class SampleSheetRow(NamedTuple):
    """One sample of a sample sheet. Optional fields are None if their column is absent or their cell is missing."""

    sample: str
    patient: str
    mutations_path: Path
    regions_path: Path | None
    group: str | None
    tumour_sample: str | None
    """The name of the tumour's column in a VCF with several samples."""
    label: str | None
    """The cell in the column that the caller of `read_sample_sheet` named."""


def read_sample_sheet(
    table: Table, base_directory: Path, label_column: str | None = None
) -> list[SampleSheetRow] | None:
    """Read `table` as a sample sheet, or return None if it is not one.

    Relative paths are resolved against `base_directory`. `label_column` names an extra column to read as `label`.
    """
    # A table with an `alt` column is a mutation table, whatever other columns it has.
    column_aliases = _SAMPLE_SHEET_COLUMN_ALIASES | {"alt": "alt"}
    header = table.find_header(column_aliases, {"sample", "mutations"}, {"patient", "mutations"})
    if header is None or "alt" in header.column_indices:
        return None
    header = header.with_named_column("label", label_column)
    column_indices = header.column_indices
    if "label" in column_indices and column_indices.get("group") == column_indices["label"]:
        del column_indices["group"]

    rows = table.read_rows(header).with_columns(
        pl.col(key).replace(MISSING_NAME_VALUES, None) if key in column_indices else pl.lit(None, pl.String).alias(key)
        for key in (*_SAMPLE_SHEET_COLUMN_ALIASES, "label")
    )
    is_incomplete = pl.col("mutations").is_null() | pl.coalesce("sample", "patient").is_null()
    raise_on_invalid_row(rows, is_incomplete, table.source, "expected a sample or patient name and a mutation file")
    require(len(rows), f"{table.source}: contains no samples")
    return [
        SampleSheetRow(
            sample=row["sample"] or row["patient"],
            patient=derive_patient_id(row["patient"] or row["sample"]),
            mutations_path=base_directory / row["mutations"],
            regions_path=base_directory / row["regions"] if row["regions"] else None,
            group=row["group"],
            tumour_sample=row["tumour"],
            label=row["label"],
        )
        for row in rows.iter_rows(named=True)
    ]


def _is_name_value_row(cells: list[str]) -> bool:
    """Return whether the first two `cells`, and no others, are non-empty."""
    return sum(map(bool, cells)) == 2 and all(cells[:2])


def _find_mapping_header(table: Table, value_kind: str) -> Header:
    """Return a header that reads `name` and `value`, where `value_kind` is "group" or "patient".

    The header line may name both columns or one, or be absent if there are only two. Otherwise raise `InputError`.
    """
    if value_kind == "group":
        column_aliases = {"name": f"{PATIENT_ALIASES} {SAMPLE_ALIASES}", "value": _GROUP_ALIASES}
    else:
        column_aliases = {"name": SAMPLE_ALIASES, "value": PATIENT_ALIASES}
    header = table.find_header(column_aliases, {"name"}, {"value"})
    if header is None:
        positional_header = table.find_header_by_position(("name", "value"), _is_name_value_row)
        if positional_header:
            return replace(positional_header, is_ragged=False)
    elif len(header.column_indices) == len(column_aliases):
        return header
    else:
        # The unmatched column is the only other one with a name, or else R's row names or pandas's index.
        matched_indices = header.column_indices.values()
        other_indices = [index for index in range(len(header.column_names)) if index not in matched_indices]
        candidate_indices = [index for index in other_indices if header.column_names[index]] or other_indices[:1]
        if len(candidate_indices) == 1:
            unmatched_key = "value" if "name" in header.column_indices else "name"
            return header.with_columns(**{unmatched_key: candidate_indices[0]})
    raise InputError(f"{table.source}: expected two columns, or columns named sample and {value_kind}")


def read_name_mapping(table: Table, value_kind: str) -> dict[str, str]:
    """Read each patient's group if `value_kind` is "group", or each sample's patient if it is "patient".

    The keys are patient keys or normalized sample names, respectively. The columns are found by name, or else must be
    the only two. Raise `InputError` if a name has two different values.
    """
    rows = table.read_rows(_find_mapping_header(table, value_kind))
    is_incomplete = pl.col("value").is_in(MISSING_NAME_VALUES) | (pl.col("name") == "")
    rows = drop_invalid_rows(rows, is_incomplete, table.source, f"without a name or a {value_kind}")
    value_by_key: dict[str, str] = {}
    for line_number, name, value in rows.select("line", "name", "value").iter_rows():
        key = derive_patient_key(name) if value_kind == "group" else normalize_name(name)
        first_value = value_by_key.setdefault(key, value)
        require(
            normalize_name(first_value) == normalize_name(value),
            f"{table.source}, line {line_number}: {name} has two {value_kind}s, {first_value} and {value}",
        )
    return value_by_key
