"""Parse the parts of a mutation table that are specific to VCF: samples, genotypes, read counts and multiple ALTs."""

import re

import polars as pl

from bychance.errors import require
from bychance.formats.headers import Header
from bychance.formats.tables import Table
from bychance.sequences.mutations import GERMLINE, IN_NORMAL, NO_MUTANT_READS, NOT_IN_TUMOUR

TUMOUR_KEY_PREFIX = "tumour:"
"""A tumour's column is read under this prefix followed by the sample's name."""
VAF_LABEL = "VAF"
"""The label name that requests the variant allele fraction."""
_NORMAL_NAME_PATTERN = r"(?i)normal|germline|blood|-match$|^N$|^TCGA-\w\w-\w{4}-1\d"
# VarScan, MuSE and SomaticSniper write a somatic status code (SS): 1 is germline and 3 is loss of heterozygosity.
# VarDict writes the status as a word.
_GERMLINE_STATUS_CODES = ["1", "3"]
_GERMLINE_INFO_PATTERN = r"(?i)(^|;)(SS=[13]|(SS|STATUS)=(germline|\w*LOH|AFDiff))(;|$)"
_MIN_GERMLINE_READ_COUNT = 3
_MIN_GERMLINE_FRACTION = 0.25
_MAX_CONTAMINATION_FRACTION = 0.1
_MAX_SAMPLES_IN_MESSAGE = 10


def _find_declared_samples(sample_names: list[str], metadata: str, role_pattern: str) -> list[str]:
    """Return the `sample_names` that the VCF `metadata` declares in `##<role_pattern>_sample=` lines."""
    declared_names = re.findall(rf"(?m)^##{role_pattern}_sample=([^\t,;\n]*)", metadata)
    return [name for name in sample_names if name in declared_names]


def find_sample_columns(
    table: Table, header: Header, requested_tumour: str | None, is_single_patient: bool = False
) -> dict[str, int]:
    """Return the column index of each tumour, as `tumour:<name>`, and of the `normal` if it can be identified.

    The tumour is `requested_tumour`; or else the samples that the metadata declares, the only sample, or the one that
    the names identify. If `is_single_patient` and no tumour is declared, all samples but the normal are tumours.
    Raise `InputError` if no tumour is found.
    """
    first_sample_index = header.column_indices["format"] + 1
    sample_names = [name for name in header.column_names[first_sample_index:] if name]
    metadata = "\n".join(table.get_lines_above(header))
    declared_tumours = _find_declared_samples(sample_names, metadata, "tumou?r")
    normals = _find_declared_samples(sample_names, metadata, "normal")
    if not normals:
        normals = [name for name in sample_names if re.search(_NORMAL_NAME_PATTERN, name)]
    non_normals = [name for name in sample_names if name not in normals]
    tumours_by_name = [name for name in non_normals if re.search("(?i)tumou?r", name)]
    unique_candidates = (names for names in (sample_names, tumours_by_name, non_normals) if len(names) == 1)
    inferred_tumours = declared_tumours or next(unique_candidates, [])

    problem = "the tumour sample is ambiguous"
    if requested_tumour is not None:
        tumours = [name for name in sample_names if name.lower() == requested_tumour.lower()][:1]
        problem = f"no sample is named {requested_tumour!r}"
    elif is_single_patient and normals and not declared_tumours:
        tumours = non_normals
    else:
        tumours = inferred_tumours
    choices = ", ".join(sample_names[:_MAX_SAMPLES_IN_MESSAGE])
    require(tumours, f"{table.source}, line {header.line_number}: {problem}; set --tumour-sample to one of {choices}")

    # Of two samples, the other one is the normal only if the file itself identifies the tumour.
    if not normals and len(sample_names) == 2 and inferred_tumours == tumours:
        normals = sample_names
    normals = [name for name in normals if name not in tumours]
    column_indices = {TUMOUR_KEY_PREFIX + name: header.column_names.index(name, first_sample_index) for name in tumours}
    if len(normals) == 1:
        column_indices["normal"] = header.column_names.index(normals[0], first_sample_index)
    return column_indices


def is_carried_by_normal(mutant_read_count: pl.Expr, depth: pl.Expr, is_in_genotype: pl.Expr) -> pl.Expr:
    """Return whether the normal sample carries an allele, according to its read counts or its genotype.

    A normal sample may contain some tumour cells, so the genotype is ignored if the fraction of mutant reads is known
    and is below `_MAX_CONTAMINATION_FRACTION`.
    """
    mutant_fraction = mutant_read_count / pl.when(depth > 0).then(depth)
    has_germline_reads = (mutant_read_count >= _MIN_GERMLINE_READ_COUNT) & (mutant_fraction >= _MIN_GERMLINE_FRACTION)
    exceeds_contamination = (mutant_fraction >= _MAX_CONTAMINATION_FRACTION).fill_null(True)
    return has_germline_reads | (is_in_genotype & exceeds_contamination)


class _SampleColumn:
    """Builds expressions on one VCF sample column, for rows with `format`, one `alt` and its 1-based `alt_number`."""

    def __init__(self, column_key: str, format_strings: list[str]) -> None:
        """`format_strings` are the distinct values of the FORMAT column, such as `GT:AD:DP`."""
        self._values = pl.col(column_key).str.split(":")
        self._keys_by_format = {format_string: format_string.upper().split(":") for format_string in format_strings}

    def get_field(self, key: str) -> pl.Expr:
        """Return the sample's text for the upper-case FORMAT `key`, or null in rows that lack it."""
        index_by_format = {
            format_string: keys.index(key) for format_string, keys in self._keys_by_format.items() if key in keys
        }
        if not index_by_format:
            return pl.lit(None, pl.String)
        field_index = pl.col("format").replace_strict(index_by_format, default=None, return_dtype=pl.Int64)
        return self._values.list.get(field_index, null_on_oob=True)

    def _parse_counts(self, key: str) -> pl.Expr:
        """Parse the comma-separated FORMAT field `key` as a list of integers."""
        return self.get_field(key).str.split(",").cast(pl.List(pl.Int64), strict=False)

    def get_read_counts(self) -> tuple[pl.Expr, pl.Expr]:
        """Return the number of reads with the row's ALT allele, and the total depth.

        The standard AD field lists the reference and each ALT. VarScan puts the reference in RD instead, FreeBayes
        lists the ALTs in AO, and Strelka counts each base in AU, CU, GU and TU.
        """
        alt_number = pl.col("alt_number")
        allele_depths = self._parse_counts("AD")
        is_varscan = (allele_depths.list.len() == 1) & self.get_field("RD").is_not_null()
        varscan_mutant_count = pl.when(is_varscan).then(allele_depths.list.first())
        strelka_counts = {base: self._parse_counts(f"{base}U").list.first() for base in "ACGT"}
        mutant_read_count = pl.coalesce(
            allele_depths.list.get(alt_number, null_on_oob=True),
            varscan_mutant_count,
            self._parse_counts("AO").list.get(alt_number - 1, null_on_oob=True),
            *(pl.when(pl.col("alt") == base).then(count) for base, count in strelka_counts.items()),
        )
        depth = pl.coalesce(
            varscan_mutant_count + self._parse_counts("RD").list.first(),
            pl.when(allele_depths.list.len() > 1).then(allele_depths.list.sum()),
            self._parse_counts("DP").list.first(),
            pl.sum_horizontal(strelka_counts.values()),
        )
        return mutant_read_count, depth

    def get_label(self, key: str) -> pl.Expr:
        """Return the text of the FORMAT field `key`, which has one value or one for each ALT, for the row's allele.

        `VAF` is computed from the read counts if there are any, and otherwise read from the VAF or AF field.
        """
        values = self.get_field(key).str.split(",")
        value_for_allele = values.list.get(pl.col("alt_number") - 1, null_on_oob=True)
        field_value = pl.coalesce(value_for_allele, values.list.first())
        if key != VAF_LABEL:
            return field_value
        mutant_read_count, depth = self.get_read_counts()
        computed_vaf = (mutant_read_count / depth).fill_nan(None).cast(pl.String)
        return pl.coalesce(computed_vaf, field_value, self.get_label("AF"))

    def has_allele(self) -> pl.Expr:
        """Return whether the genotype (GT) contains the row's ALT allele, or null if there is no genotype."""
        genotype_alleles = self.get_field("GT").str.extract_all(r"\d+")
        contains_alt = genotype_alleles.list.contains(pl.col("alt_number").cast(pl.String))
        return pl.when(genotype_alleles.list.len() > 0).then(contains_alt)


def expand_vcf_alleles(rows: pl.DataFrame, label_field: str | None) -> pl.DataFrame:
    """Expand VCF `rows` to one row for each ALT allele and tumour, in line order.

    `fault` is set to the rejection reason if the allele is not a somatic mutation of that tumour. `sample` is the
    tumour's name if there are several. A null `label` is filled from the FORMAT field `label_field`.
    """
    alt_alleles = pl.col("alt").str.replace(r"^([ACGT])/([ACGT])", "$1,$2").str.split(",")
    alt_numbers = pl.int_ranges(1, alt_alleles.list.len() + 1)
    rows = rows.with_columns(alt=alt_alleles, alt_number=alt_numbers).explode("alt", "alt_number")
    is_germline_in_info = pl.col("info").str.contains(_GERMLINE_INFO_PATTERN)
    tumour_keys = [key for key in rows.columns if key.startswith(TUMOUR_KEY_PREFIX)]
    if not tumour_keys:
        return rows.with_columns(fault=pl.when(is_germline_in_info).then(pl.lit(GERMLINE)))

    format_strings = rows["format"].drop_nulls().unique().to_list()
    is_in_normal = pl.lit(False)
    if "normal" in rows.columns:
        normal = _SampleColumn("normal", format_strings)
        normal_mutant_count, normal_depth = normal.get_read_counts()
        is_in_normal = is_carried_by_normal(normal_mutant_count, normal_depth, normal.has_allele())

    tumour = _SampleColumn("tumour", format_strings)
    tumour_mutant_count, _ = tumour.get_read_counts()
    # Some callers leave every genotype empty; then each record counts as a call.
    has_no_genotypes = tumour.has_allele().is_null().all()
    condition_by_reason = {
        GERMLINE: is_germline_in_info | tumour.get_field("SS").is_in(_GERMLINE_STATUS_CODES),
        IN_NORMAL: is_in_normal,
        NOT_IN_TUMOUR: ~tumour.has_allele().fill_null(has_no_genotypes),
        NO_MUTANT_READS: tumour_mutant_count == 0,
    }
    tumour_columns = {
        "fault": pl.coalesce(
            pl.when(condition).then(pl.lit(reason)) for reason, condition in condition_by_reason.items()
        )
    }
    if label_field:
        tumour_columns["label"] = pl.coalesce("label", tumour.get_label(label_field.upper()))

    rows_by_tumour = []
    for key in tumour_keys:
        sample_name = key.removeprefix(TUMOUR_KEY_PREFIX) if len(tumour_keys) > 1 else None
        tumour_rows = rows.with_columns(tumour=rows[key], sample=pl.lit(sample_name, pl.String))
        rows_by_tumour.append(tumour_rows.lazy().with_columns(**tumour_columns).collect())
    if len(rows_by_tumour) == 1:
        return rows_by_tumour[0]
    return pl.concat(rows_by_tumour).sort("line", maintain_order=True)
