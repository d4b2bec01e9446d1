"""Read and write the default text output of Ensembl's Variant Effect Predictor (VEP)."""

import re
from typing import TextIO

import polars as pl

from bychance.formats.table_writers import format_column, write_rows

VEP_COLUMNS = (
    "variant", "location", "allele", "gene", "transcript", "feature_type", "consequence", "cdna_position",
    "cds_position", "protein_position", "amino_acids", "codons", "existing_variation", "extra",
)  # fmt: skip
_HEADER_NAMES = (
    "#Uploaded_variation", "Location", "Allele", "Gene", "Feature", "Feature_type", "Consequence", "cDNA_position",
    "CDS_position", "Protein_position", "Amino_acids", "Codons", "Existing_variation", "Extra",
)  # fmt: skip
_MIN_COLUMN_COUNT = VEP_COLUMNS.index("codons") + 1
_VARIANT_ID_PATTERN = r"^(?P<chrom>\S+)_(?P<pos>\d+)_(?P<ref>[-A-Za-z]+)/(?P<alt>[-A-Za-z/*]+)$"
_LOCATION_PATTERN = r"^(?P<chrom>\S+):(?P<pos>\d+)(?P<end>-\d+)?$"


def is_vep_row(cells: list[str]) -> bool:
    """Return whether `cells` start with a variant ID such as `1_100_A/C`, or are a full row with a location."""
    if re.match(_VARIANT_ID_PATTERN, cells[0]):
        return True
    return len(cells) >= _MIN_COLUMN_COUNT and bool(re.fullmatch(r"\S+:[-\d]+", cells[1]))


def parse_vep_alleles(rows: pl.DataFrame) -> pl.DataFrame:
    """Set the text columns `chrom`, `pos`, `ref`, `alt` and `sample` of VEP `rows`.

    The position and alleles come from the variant ID if it has the form `1_100_A/C`. Otherwise they come from
    `location` and `allele`, and `ref` is null, or `-` if the location is a range.
    """
    rows = rows.with_columns(
        id_fields=pl.col("variant").str.extract_groups(_VARIANT_ID_PATTERN),
        location_fields=pl.col("location").str.extract_groups(_LOCATION_PATTERN),
    )
    get_id_field = pl.col("id_fields").struct.field
    get_location_field = pl.col("location_fields").struct.field

    # With VEP's --minimal, the ID keeps its padded alleles, and only Location and Allele give the substitution.
    has_padded_id = (
        (get_id_field("ref").str.len_bytes() > 1)
        & pl.col("allele").str.contains("^[ACGT]$")
        & get_location_field("end").is_null()
        & get_location_field("pos").is_not_null()
    )
    rows = rows.with_columns(id_fields=pl.when(~has_padded_id.fill_null(False)).then("id_fields"))

    id_ref = get_id_field("ref").str.to_uppercase()
    id_alt = get_id_field("alt").str.to_uppercase()
    has_single_alt = id_alt.str.contains("/").not_()
    is_range = get_location_field("end").is_not_null()
    sample_in_extra = pl.col("extra").str.extract(r"(?:^|;)(?:SAMPLE|IND)=([^;]+)")
    return rows.with_columns(
        chrom=pl.coalesce(get_id_field("chrom"), get_location_field("chrom")),
        pos=pl.coalesce(get_id_field("pos"), get_location_field("pos"), "variant"),
        ref=pl.coalesce(id_ref, pl.when(is_range).then(pl.lit("-"))),
        alt=pl.when(has_single_alt).then(id_alt).otherwise("allele"),
        sample=pl.coalesce("sample", sample_in_extra),
    )


def write_vep(annotations: pl.DataFrame, handle: TextIO) -> None:
    """Write `annotations`, as `annotate_mutations` returns them, in VEP's default format, with `-` for nulls."""
    extra_columns = {"STRAND": pl.col("strand"), "SYMBOL": pl.col("symbol"), "SAMPLE": pl.col("sample")}
    extra_fields = [
        f"{key}=" + column.cast(pl.String).str.replace_all(";", "_") for key, column in extra_columns.items()
    ]
    table = annotations.with_columns(
        variant=pl.format("{}_{}_{}/{}", "chrom", "pos", pl.col("ref").fill_null("N"), "alt"),
        location=pl.format("{}:{}", "chrom", "pos"),
        allele="alt",
        feature_type=pl.when(pl.col("transcript").is_not_null()).then(pl.lit("Transcript")),
        existing_variation=None,
        extra=pl.concat_str(extra_fields, separator=";", ignore_nulls=True),
    )
    handle.write("\t".join(_HEADER_NAMES) + "\n")
    write_rows([format_column(table[key].cast(pl.String).fill_null("-")) for key in VEP_COLUMNS], handle)
