"""Read mutation calls from VEP text, VCF, MAF, or a table of sample, chromosome, position, ref and alt."""

import re
from pathlib import Path

import polars as pl

from bychance.errors import InputError, require
from bychance.formats.cells import MISSING_VALUES, normalize_column_name, parse_integers
from bychance.formats.headers import Header
from bychance.formats.input_files import FilePath
from bychance.formats.tables import Table, raise_on_invalid_row, raise_on_invalid_utf8
from bychance.formats.vcf import (
    TUMOUR_KEY_PREFIX,
    VAF_LABEL,
    expand_vcf_alleles,
    find_sample_columns,
    is_carried_by_normal,
)
from bychance.formats.vep import VEP_COLUMNS, is_vep_row, parse_vep_alleles
from bychance.sequences.mutations import (
    CALL_SCHEMA,
    FAILED_FILTER,
    GERMLINE,
    IN_NORMAL,
    MISSING_POSITION_OR_ALLELE,
    NO_MUTANT_READS,
    cast_strings_to_categorical,
    is_indel,
    select_first_label,
)

MAX_MUTATIONS = 20_000_000
_MAX_POSITION = 1 << 39
_COLUMN_ALIASES = {
    "sample": "tumorsamplebarcode tumoursamplebarcode sampleid sample samplename icgcsampleid ind patientid patient "
    "donorid donor icgcdonorid caseid subjectid subject individual",
    "chrom": "chromosome chrom chr contig",
    "pos": "startposition position pos start",
    "ref": "referenceallele refallele ref reference",
    "alt": "tumorseqallele2 mutantallele alternateallele altallele alt mut mutant",
    "other_alt": "tumorseqallele1",
    "filter": "filter",
    "format": "format",
    "info": "info",
    "status": "mutationstatus somaticstatus",
    "tumour_mutant_reads": "taltcount",
    "tumour_reference_reads": "trefcount",
    "normal_mutant_reads": "naltcount",
    "normal_reference_reads": "nrefcount",
    "normal_allele": "matchnormseqallele1",
    "other_normal_allele": "matchnormseqallele2",
    "transcript": "transcriptid feature transcript",
    "cds_position": "cdsposition",
    "codons": "codons",
    "consequence": "consequence",
    "hgvs": "hgvsc",
    "variant": "uploadedvariation",
    "location": "location",
    "allele": "allele",
    "extra": "extra",
}
_REQUIRED_COLUMNS = ("chrom", "pos", "ref", "alt")
_FIVE_COLUMN_LAYOUT = ("sample", *_REQUIRED_COLUMNS)
_PASSING_FILTER_VALUES = ["PASS", ".", "", "-", "NA"]
_ALLELE_PATTERN = r"^([ACGTNRYKMSWBDHV]+|[-.*0]|DEL|INS)$|[<\[\]]|^\.[ACGTN]|[ACGTN]\.$"
"""IUPAC bases, a placeholder for no bases, a symbolic allele or a breakend."""
_BASES_PATTERN = "^[ACGTN]+$"
_COMPRESSION_SUFFIX_PATTERN = r"(\.(gz|bgz|bz2|xz|zst))?$"
_FORMAT_SUFFIXES_PATTERN = r"(\.(vcf|maf|vep|anno|annotated|bed|txt|tsv|csv))*"


def derive_sample_name(path: FilePath) -> str:
    """Return the file name of `path` without its format and compression extensions: `P1.vcf.gz` gives `P1`."""
    return re.sub(f"(?i){_FORMAT_SUFFIXES_PATTERN}{_COMPRESSION_SUFFIX_PATTERN}", "", Path(path).name, count=1)


def list_input_files(path: FilePath, extension: str) -> list[Path]:
    """Return `[path]`, or if `path` is a directory, its non-hidden files with `extension`, compressed or not, sorted.

    Raise `InputError` if the directory has none.
    """
    if not Path(path).is_dir():
        return [Path(path)]
    filename_pattern = rf"(?i)[^.].*\.{extension}{_COMPRESSION_SUFFIX_PATTERN}"
    matching_paths = sorted(entry for entry in Path(path).iterdir() if re.match(filename_pattern, entry.name))
    require(matching_paths, f"{path}: contains no .{extension} file")
    return matching_paths


def _is_five_column_row(cells: list[str]) -> bool:
    """Return whether the third to fifth `cells` are a position and two alleles, as after a sample and a chromosome."""
    return bool(re.fullmatch(r"(?i)\d+ [-ACGTN]+ [-ACGTN]+", " ".join(cells[2:5])))


def _describe_unrecognized_table(table: Table) -> str:
    """Return the error message for a `table` in no mutation format. It names a missing column if others are there."""
    partial_header = table.find_header(_COLUMN_ALIASES, {"chrom", "pos"}, {"ref", "alt"}, {"chrom", "ref"})
    if partial_header is None:
        return (
            f"{table.source}: is not VEP text, VCF or MAF, nor a table of sample, chr, pos, ref and alt; "
            "if it is one of these, add its header line"
        )
    missing_column = next(key for key in _REQUIRED_COLUMNS if key not in partial_header.column_indices)
    return (
        f"{table.source}, line {partial_header.line_number}: "
        f"the header has no column for {missing_column}; add or rename it"
    )


def find_mutations_header(table: Table, tumour_sample: str | None, is_single_patient: bool = False) -> Header:
    """Return the header of a mutation table in any supported format, or raise `InputError`.

    VEP text and the five-column format need no header line. In a VCF, `tumour_sample` selects the tumour's column,
    and `is_single_patient` lets every sample but the normal be a tumour.
    """
    header = (
        table.find_header(_COLUMN_ALIASES, set(_REQUIRED_COLUMNS), {"variant"})
        or table.find_header_by_position(VEP_COLUMNS, is_vep_row)
        or table.find_header_by_position(_FIVE_COLUMN_LAYOUT, _is_five_column_row)
    )
    if header is None:
        raise InputError(_describe_unrecognized_table(table))
    format_index = header.column_indices.get("format")
    has_sample_columns = format_index is not None and any(header.column_names[format_index + 1 :])
    if has_sample_columns:
        header = header.with_columns(**find_sample_columns(table, header, tumour_sample, is_single_patient))
        header.column_indices.pop("sample", None)
    return header


def is_vcf(header: Header) -> bool:
    """Return whether the first three columns of `header` are VCF's CHROM, POS and ID."""
    return [normalize_column_name(name) for name in header.column_names[:3]] == ["chrom", "pos", "id"]


def _is_missing(cell: pl.Expr) -> pl.Expr:
    return cell.str.to_lowercase().is_in(MISSING_VALUES)


def _parse_maf_read_counts(sample_role: str) -> tuple[pl.Expr, pl.Expr]:
    """Return a MAF's mutant and reference read counts for `sample_role`, which is "tumour" or "normal"."""
    mutant_count = parse_integers(pl.col(f"{sample_role}_mutant_reads"))
    reference_count = parse_integers(pl.col(f"{sample_role}_reference_reads"))
    return mutant_count, reference_count


def _select_rejection_reason() -> pl.Expr:
    """Return each call's existing `fault`, or else the first rejection reason in its FILTER or MAF columns, or null."""
    tumour_mutant_count, tumour_reference_count = _parse_maf_read_counts("tumour")
    normal_mutant_count, normal_reference_count = _parse_maf_read_counts("normal")
    normal_depth = normal_mutant_count + normal_reference_count
    normal_alleles = pl.col("normal_allele", "other_normal_allele").str.to_uppercase()
    is_in_normal_genotype = pl.any_horizontal(normal_alleles == pl.col("alt")) & (pl.col("alt") != "-")
    condition_by_reason = {
        GERMLINE: pl.col("status").str.contains("(?i)^(germline|loh)"),
        IN_NORMAL: is_carried_by_normal(normal_mutant_count, normal_depth, is_in_normal_genotype),
        # Read counts of 0 and 0 are placeholders.
        NO_MUTANT_READS: (tumour_mutant_count == 0) & tumour_reference_count.ne_missing(0),
        FAILED_FILTER: ~pl.col("filter").fill_null("").is_in(_PASSING_FILTER_VALUES),
    }
    return select_first_label(condition_by_reason, "fault")


def _parse_positions(rows: pl.DataFrame, source: str) -> pl.DataFrame:
    """Parse `pos` as an integer, and validate it, `ref` and `alt`.

    A malformed cell raises `InputError` only if its row might have been a counted substitution. Any other malformed
    row gets a null `pos` and the `fault` `MISSING_POSITION_OR_ALLELE`.
    """
    ref = pl.col("ref").fill_null("N")
    alt = pl.col("alt").fill_null("")
    position = parse_integers(pl.col("pos"))
    is_valid_position = position.is_between(0, _MAX_POSITION).fill_null(False)
    condition_by_message = {
        f"the position {{pos!r}} is not an integer from 0 to {_MAX_POSITION:,}": ~is_valid_position,
        "{ref!r} is not a valid reference allele": ~ref.str.contains(_ALLELE_PATTERN),
        "{alt!r} is not a valid mutant allele": ~alt.str.contains(_ALLELE_PATTERN),
    }
    rows = rows.with_columns(is_malformed=pl.any_horizontal(condition_by_message.values()))

    changes_length = (ref + alt).str.contains(_BASES_PATTERN) & (ref.str.len_bytes() != alt.str.len_bytes())
    is_structural = alt.str.contains(r"^[A-Z_]{3}|[<\[\]]|^[-+][ACGTN]") & ~alt.str.contains(_BASES_PATTERN)
    has_missing_cell = pl.any_horizontal(_is_missing(cell) for cell in (pl.col("pos"), ref, alt))
    may_be_substitution = ~(changes_length | is_structural | has_missing_cell)
    malformed_candidates = rows.filter("is_malformed", pl.col("fault").is_null(), may_be_substitution)
    for message, condition in condition_by_message.items():
        raise_on_invalid_row(malformed_candidates, condition, source, message)
    return rows.with_columns(
        pos=pl.when(~pl.col("is_malformed")).then(position),
        fault=pl.when("is_malformed").then(pl.lit(MISSING_POSITION_OR_ALLELE)).otherwise("fault"),
    )


def _select_label(label_name: str) -> pl.Expr:
    """Return the text column `label`, with null for a missing value.

    A null in the existing `label` column is filled from the key `label_name` in a VCF's INFO or VEP's Extra, and then,
    if `label_name` is VAF, from a MAF's read counts.
    """
    key_value_pattern = rf"(?i)(?:^|;){re.escape(label_name)}=([^;]*)"
    candidates = [
        pl.col("label"),
        pl.col("info").str.extract(key_value_pattern),
        pl.col("extra").str.extract(key_value_pattern),
    ]
    if label_name.upper() == VAF_LABEL:
        mutant_count, reference_count = _parse_maf_read_counts("tumour")
        mutant_fraction = mutant_count / (mutant_count + reference_count)
        candidates.append(mutant_fraction.fill_nan(None).cast(pl.String))
    label = pl.coalesce(candidates)
    return pl.when(~_is_missing(label)).then(label).alias("label")


def _select_maf_alt() -> pl.Expr:
    """Return a MAF's mutant allele: Tumor_Seq_Allele2 (`alt`), or Tumor_Seq_Allele1 (`other_alt`) if that has none."""
    alt = pl.col("alt")
    other_alt = pl.col("other_alt")
    is_other_mutant = other_alt.str.contains("^[ACGT]+$") & (other_alt != pl.col("ref"))
    prefers_other = (alt == pl.col("ref")) | (alt == "") | (_is_missing(alt) & is_other_mutant)
    return pl.when(prefers_other).then(other_alt).otherwise(alt)


def _parse_cds_position() -> pl.Expr:
    """Return each call's annotated 1-based CDS position, from `cds_position` or else from HGVS notation, or null.

    An indel's range gives its start. `cds_position` is ignored for splice-site and intronic calls, to which some tools
    assign the position of the nearest codon.
    """
    consequence = pl.col("consequence").str.to_lowercase()
    has_coding_term = consequence.str.contains("missense|synonymous|stop_|start_|coding_sequence")
    has_intronic_term = consequence.str.contains("splice|intron")
    is_coding = pl.coalesce(has_coding_term | ~has_intronic_term, pl.col("codons") != "", True)
    position_text = pl.when(is_coding).then("cds_position")
    single_position = position_text.str.extract(r"^(\d{1,9})(/|\.0*$|$)")
    indel_start = pl.when(is_indel()).then(position_text).str.extract(r"^(\d{1,9})-")
    hgvs_position = pl.col("hgvs").str.extract(r"(?i)c\.(\d{1,9})[ACGTN]>[ACGT]$")
    return pl.coalesce(single_position, indel_start, hgvs_position).cast(pl.Int64)


def _raise_on_truncated_row(rows: pl.DataFrame, header: Header, source: str) -> None:
    """Raise `InputError` if a row ends before its position, its alleles, a tumour's column or VEP's CDS position."""
    last_required_index = max(
        index
        for key, index in header.column_indices.items()
        if key in (*_REQUIRED_COLUMNS, "variant") or key.startswith(TUMOUR_KEY_PREFIX)
    )
    if "variant" in header.column_indices and len(header.column_names) > 1:
        last_required_index = header.column_indices.get("cds_position", last_required_index)
    min_cell_count = last_required_index + 1
    raise_on_invalid_row(
        rows,
        pl.col("cells") < min_cell_count,
        source,
        f"has too few columns (got {{cells}}, expected at least {min_cell_count}); check whether the file is truncated",
    )


def _parse_calls(rows: pl.DataFrame, header: Header, source: str, label_name: str | None) -> pl.DataFrame:
    """Convert a batch of text `rows` in any mutation format to the columns of `CALL_SCHEMA`, with strings as text.

    If `label_name` is given, add the column `label`.
    """
    _raise_on_truncated_row(rows, header, source)
    absent_keys = [key for key in (*_COLUMN_ALIASES, "fault", "label") if key not in rows.columns]
    rows = rows.with_columns(pl.lit(None, pl.String).alias(key) for key in absent_keys)
    rows = rows.with_columns(pl.col("ref", "alt", "other_alt", "allele", "codons", "filter").str.to_uppercase())
    if "chrom" not in header.column_indices:
        rows = parse_vep_alleles(rows)
    elif "other_alt" in header.column_indices:
        rows = rows.with_columns(alt=_select_maf_alt())
    else:
        rows = expand_vcf_alleles(rows, label_name)
    raise_on_invalid_utf8(rows, ["sample"], source)
    rows = rows.with_columns(fault=_select_rejection_reason())
    rows = _parse_positions(rows, source)
    rows = rows.with_columns(
        pl.col("sample", "transcript").replace(["", "-", "NA"], None),
        cds_position=_parse_cds_position(),
        file=pl.lit(source),
    )
    output_columns = [pl.col(name) for name in CALL_SCHEMA.names()]
    if label_name:
        output_columns.append(_select_label(label_name))
    return rows.select(output_columns)


def read_mutations(table: Table, header: Header, label_name: str | None = None) -> pl.DataFrame:
    """Read one row of `CALL_SCHEMA` for each mutant allele, using a `header` from `find_mutations_header`.

    `sample` is null if the file names none, as in a VCF with one tumour. If `label_name` is the name of a column or of
    a VCF or VEP field, its text is added as `label`. Raise `InputError` for more than `MAX_MUTATIONS` rows.
    """
    header = header.with_named_column("label", label_name)
    free_text_columns = header.column_indices.keys() - {"chrom", "transcript", "label"}
    call_batches = []
    call_count = 0
    for rows in table.iter_row_batches(header, free_text_columns=free_text_columns):
        calls = cast_strings_to_categorical(_parse_calls(rows, header, table.source, label_name))
        call_batches.append(calls)
        call_count += len(calls)
        require(
            call_count <= MAX_MUTATIONS, f"{table.source}: exceeds the limit of {MAX_MUTATIONS:,} mutations; filter it"
        )
    return pl.concat(call_batches)
