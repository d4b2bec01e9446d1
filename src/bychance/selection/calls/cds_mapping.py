"""Mapping substitutions to coding sequences, and checking their alleles against the reference.

A call is usable while its `fault` column, the reason for rejecting it, is null.
"""

import numpy as np
import polars as pl

from bychance.arrays import BoolArray, Int64Array
from bychance.errors import InputError, format_count, require
from bychance.selection.reference.mismatch import exceeds_mismatch_limit
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE, complement_bases
from bychance.sequences.genome import Genome, normalize_chromosome_name
from bychance.sequences.interval_set import find_position_overlaps
from bychance.sequences.mutations import (
    FAILED_FILTER,
    cast_categoricals_to_string,
    cast_strings_to_categorical,
    format_call_locations,
)
from bychance.sequences.transcripts import GeneModels, Transcripts

NOT_A_SUBSTITUTION = "not a single-base substitution"
REFERENCE_MISMATCH = "reference mismatch"
UNKNOWN_CHROMOSOME = "chromosome not in the reference"
CALL_BATCH_SIZE = 250_000

_CODE_BY_BASE = {base: code for code, base in enumerate("ACGT")}
_MAX_NONCODING_CHECKS = 300
_SEX_CHROMOSOME_BY_NUMBER = {"23": "X", "24": "Y"}
_HUMAN_AUTOSOME_COUNT = 22
_CODON_CHANGE_PATTERN = r"^([ACGT]{3}/[ACGT]{3})$"
_CODON_CHANGE_LENGTH = len("ACG/ATG")
_NEW_CODON_OFFSET = len("ACG/")


def _encode_bases(bases: pl.Expr) -> pl.Expr:
    """Map the strings A, C, G and T to the codes 0 to 3, and any other value to `UNKNOWN_BASE`."""
    return bases.replace_strict(_CODE_BY_BASE, default=UNKNOWN_BASE, return_dtype=pl.UInt8)


def encode_alleles(calls: pl.DataFrame) -> tuple[CodeArray, CodeArray]:
    """Return the base codes of the `ref` and `alt` columns, on the plus strand."""
    ref_codes, alt_codes = calls.select(_encode_bases(pl.col("ref")), _encode_bases(pl.col("alt")))
    return ref_codes.to_numpy(), alt_codes.to_numpy()


def _split_multibase_substitutions(calls: pl.DataFrame) -> pl.DataFrame:
    """Replace each call whose alleles have equal length above 1 with a row for each base that differs.

    A doublet on one line then equals a doublet on two. A call that yields several rows loses its CDS annotation.
    """
    ref = pl.col("ref")
    alt = pl.col("alt")
    allele_length = ref.str.len_bytes()
    has_equal_lengths = allele_length == alt.str.len_bytes()
    is_multibase = (allele_length > 1) & has_equal_lengths & (ref != alt) & (ref + alt).str.contains("^[ACGT]+$")
    if not calls.select(is_multibase.any()).item():
        return calls
    calls = calls.with_row_index("call_index")
    allele_offset = pl.col("allele_offset")
    has_one_difference = pl.len().over("call_index") == 1
    split_calls = (
        calls.filter(is_multibase)
        .with_columns(allele_offset=pl.int_ranges(allele_length))
        .explode("allele_offset")
        .with_columns(pl.col("pos") + allele_offset, ref.str.slice(allele_offset, 1), alt.str.slice(allele_offset, 1))
        .filter(ref != alt)
        .with_columns(pl.when(has_one_difference).then(pl.col("cds_position", "codons")))
        .drop("allele_offset")
    )
    other_calls = calls.filter(~is_multibase.fill_null(False))
    return pl.concat([other_calls, split_calls]).sort("call_index", maintain_order=True).drop("call_index")


def _normalize_batch(calls: pl.DataFrame, all_calls: bool) -> pl.DataFrame:
    """Split multi-base substitutions, and set `fault` on the usable calls that are not single-base substitutions.

    With `all_calls`, a failed VCF FILTER no longer rejects a call.
    """
    has_valid_ref = pl.col("ref").str.contains("^[ACGT]$").fill_null(True)
    has_valid_alt = pl.col("alt").is_in(list(_CODE_BY_BASE))
    is_substitution = has_valid_ref & has_valid_alt & pl.col("ref").ne_missing(pl.col("alt"))
    rejection_reason = pl.col("fault")
    if all_calls:
        rejection_reason = rejection_reason.replace(FAILED_FILTER, None)
    rejection_reason = pl.coalesce(rejection_reason, pl.when(~is_substitution).then(pl.lit(NOT_A_SUBSTITUTION)))
    normalized = _split_multibase_substitutions(cast_categoricals_to_string(calls)).with_columns(fault=rejection_reason)
    is_unsplit = len(normalized) == len(calls) and normalized["ref"].equals(calls["ref"].cast(pl.String))
    if is_unsplit:
        # The other columns can then share memory with the input.
        normalized = calls.with_columns(normalized["fault"])
    return cast_strings_to_categorical(normalized)


def normalize_substitutions(calls: pl.DataFrame, all_calls: bool) -> pl.DataFrame:
    """Return `calls` with a row per substituted base, and with the first reason to reject each row in `fault`.

    With `all_calls`, a failed VCF FILTER no longer rejects a call. Raise `InputError` if every call is rejected.
    """
    batches = [_normalize_batch(batch, all_calls) for batch in calls.iter_slices(CALL_BATCH_SIZE)]
    if batches:
        calls = pl.concat(batches)
    rejection_reasons = calls["fault"]
    if rejection_reasons.null_count():
        return calls
    source = calls["file"][0] if calls["file"].n_unique() == 1 else "the input"
    call_count = format_count(len(calls), "call")
    message = f"{source}: dN/dS requires single-base substitutions, and found none usable in {call_count}"
    reason_counts = [f"{count:,} {reason}" for reason, count in rejection_reasons.value_counts(sort=True).iter_rows()]
    if reason_counts:
        message += f" ({', '.join(reason_counts)})"
    if (rejection_reasons == FAILED_FILTER).any():
        message += "; --all-calls ignores FILTER"
    raise InputError(message)


def resolve_chromosome_offsets(names: pl.Series, genome: Genome) -> pl.Series:
    """Return the genome coordinate of the first base of each named chromosome, or null if `genome` lacks it.

    The names 23 and 24 mean X and Y, unless `genome` has a chromosome numbered above 22.
    """
    genome_keys = map(normalize_chromosome_name, genome.chromosomes)
    if any(key.isdecimal() and int(key) > _HUMAN_AUTOSOME_COUNT for key in genome_keys):
        return genome.get_chromosome_offsets(names)
    key_by_name = {name: normalize_chromosome_name(name) for name in names.drop_nulls().unique()}
    replacements = {
        name: _SEX_CHROMOSOME_BY_NUMBER[key] for name, key in key_by_name.items() if key in _SEX_CHROMOSOME_BY_NUMBER
    }
    if replacements:
        names = names.replace(replacements)
    return genome.get_chromosome_offsets(names)


def add_genome_coordinates(calls: pl.DataFrame, reference: Transcripts) -> pl.DataFrame:
    """Add each call's `row` index and 0-based genome `coordinate`, which is null on an unknown chromosome."""
    chromosome_offsets: pl.Series | pl.Expr = pl.lit(None, pl.Int64)
    if reference.models:
        chromosome_offsets = resolve_chromosome_offsets(calls["chrom"], reference.models.genome)
    return calls.with_columns(row=pl.int_range(pl.len()), coordinate=pl.col("pos") - 1 + chromosome_offsets)


def _encode_codon_changes(calls: pl.DataFrame) -> tuple[CodeArray, BoolArray]:
    """Parse the `codons` column, whose values are like `ACG/ATG`.

    Return the base code of each character, with shape `(calls, 7)`, and the mask of the calls that have such a value.
    """
    codon_changes = calls["codons"].str.extract(_CODON_CHANGE_PATTERN).fill_null("")
    code_columns = (
        _encode_bases(pl.col("codons").str.slice(position, 1)).alias(str(position))
        for position in range(_CODON_CHANGE_LENGTH)
    )
    return codon_changes.to_frame().select(code_columns).to_numpy(), (codon_changes != "").to_numpy()


def _build_cds_hits(
    calls: pl.DataFrame,
    transcript_indices: Int64Array,
    cds_offsets: Int64Array,
    reference: Transcripts,
    is_minus: BoolArray | None,
) -> pl.DataFrame:
    """Check each call's alleles against the base at its 0-based CDS offset, and return a row per call.

    The columns are `row`, `transcript_index`, `cds_offset`, `new_base` (on the transcript's strand) and
    `matches_reference`. An unknown reference base matches any call. If `is_minus` is None, each transcript's strand
    is inferred from the reference allele, or else from the annotated codons, which must also match.
    """
    call_count = len(cds_offsets)
    site_indices = reference.offsets[transcript_indices] + cds_offsets
    cds_bases = reference.codes[site_indices]
    ref_codes, alt_codes = encode_alleles(calls)
    matches_reference = np.ones(call_count, np.bool_)
    annotated_new_bases = np.full(call_count, UNKNOWN_BASE, np.uint8)
    if is_minus is None:
        codon_changes, has_codons = _encode_codon_changes(calls)
        codon_positions = cds_offsets % 3
        codon_starts = site_indices - codon_positions
        reference_codons = reference.codes[codon_starts[:, None] + np.arange(3)]
        codon_bases_match = (reference_codons == codon_changes[:, :3]) | (reference_codons == UNKNOWN_BASE)
        annotated_new_bases = codon_changes[np.arange(call_count), _NEW_CODON_OFFSET + codon_positions]
        has_ref = ref_codes < UNKNOWN_BASE
        is_minus = np.where(has_ref, ref_codes != cds_bases, annotated_new_bases != alt_codes)
        matches_reference = np.where(has_codons, codon_bases_match.all(axis=1), has_ref)
    old_bases = np.where(is_minus, complement_bases(ref_codes), ref_codes)
    new_bases = np.where(is_minus, complement_bases(alt_codes), alt_codes)
    matches_reference &= (old_bases == cds_bases) | (old_bases == UNKNOWN_BASE)
    matches_reference &= new_bases != cds_bases
    matches_reference &= (annotated_new_bases == new_bases) | (annotated_new_bases == UNKNOWN_BASE)
    return pl.DataFrame(
        {
            "row": calls["row"],
            "transcript_index": transcript_indices,
            "cds_offset": cds_offsets,
            "new_base": new_bases.astype(np.int64),
            "matches_reference": matches_reference | (cds_bases == UNKNOWN_BASE),
        }
    )


def _map_by_coordinate(calls: pl.DataFrame, reference: Transcripts, models: GeneModels) -> pl.DataFrame:
    """Return a CDS hit (see `map_calls_to_cds`) for each call and each CDS segment that contains its `coordinate`."""
    cds_segments = models.cds_segments
    coordinates = calls["coordinate"].to_numpy()
    segment_indices, call_indices = find_position_overlaps(
        cds_segments["start"].to_numpy(), cds_segments["end"].to_numpy(), coordinates
    )
    transcript_indices, is_minus, starts, ends, segment_cds_offsets = (
        cds_segments[column].to_numpy()[segment_indices] for column in ("transcript", "minus", "start", "end", "at")
    )
    hit_coordinates = coordinates[call_indices]
    offsets_in_segment = np.where(is_minus, ends - 1 - hit_coordinates, hit_coordinates - starts)
    cds_offsets = segment_cds_offsets + offsets_in_segment
    return _build_cds_hits(calls[call_indices], transcript_indices, cds_offsets, reference, is_minus)


def _map_by_annotation(calls: pl.DataFrame, reference: Transcripts) -> pl.DataFrame:
    """Return a CDS hit (see `map_calls_to_cds`) for each call that has a known `transcript` and a `cds_position`.

    A position outside the coding sequence is a mismatch, at offset 0.
    """
    calls = calls.with_columns(transcript_index=reference.find_indices_by_id(calls["transcript"]))
    calls = calls.drop_nulls(["transcript_index", "cds_position"])
    transcript_indices = calls["transcript_index"].to_numpy()
    cds_offsets = calls["cds_position"].to_numpy() - 1
    is_in_cds = (cds_offsets >= 0) & (cds_offsets < 3 * reference.codon_counts[transcript_indices])
    hits = _build_cds_hits(calls, transcript_indices, np.where(is_in_cds, cds_offsets, 0), reference, None)
    return hits.with_columns(pl.col("matches_reference") & is_in_cds)


def _check_noncoding_sample(calls: pl.DataFrame, models: GeneModels) -> pl.DataFrame:
    """Return `row` and `matches_reference` for an evenly spaced sample of the noncoding `calls`.

    Few calls from another assembly fall in exons, so the coding calls alone might not reveal it.
    """
    calls = calls.drop_nulls("ref")
    sampled_calls = calls.gather_every(len(calls) // _MAX_NONCODING_CHECKS + 1)
    genome_bases = pl.Series(models.genome.get_bases(sampled_calls["coordinate"].to_numpy()))
    allele_checks = sampled_calls.select("row", matches_reference=_encode_bases(pl.col("ref")) == genome_bases)
    return allele_checks.filter(genome_bases < UNKNOWN_BASE)


def _require_mappable_calls(usable_calls: pl.DataFrame, reference: Transcripts) -> None:
    """Raise `InputError` unless some call is on a chromosome or a transcript of `reference`."""
    if usable_calls["coordinate"].count() or reference.find_indices_by_id(usable_calls["transcript"]).count():
        return
    source = usable_calls["file"][0]
    require(
        reference.models or usable_calls["cds_position"].count(),
        f"{source}: contains no CDS positions, so it needs a reference with gene models; "
        "build one with --genome and --gtf, or with --download",
    )
    if reference.models:
        example = f"chromosome {usable_calls['chrom'][0]!r}"
    else:
        example = f"transcript {usable_calls['transcript'].max()!r}"
    raise InputError(f"{source}: {reference.label} has no {example}, nor any other in this input")


def _require_matching_assembly(calls: pl.DataFrame, allele_checks: pl.DataFrame, reference_label: str) -> None:
    """Raise `InputError` if too many calls mismatch the reference.

    `allele_checks` has `matches_reference` for one or more checks of each checked `row` of `calls`.
    """
    checked_calls = allele_checks.group_by("row").agg(pl.col("matches_reference").all())
    mismatched_rows = checked_calls.filter(~pl.col("matches_reference"))["row"].sort()
    mismatched_calls = calls[mismatched_rows]
    if not len(mismatched_calls) or not exceeds_mismatch_limit(len(mismatched_calls), len(checked_calls)):
        return
    if mismatched_calls["coordinate"].count():
        probable_origin = "another assembly (GRCh37 instead of GRCh38, or the reverse)"
    else:
        probable_origin = "another Ensembl release or assembly"
    raise InputError(
        f"{format_call_locations(mismatched_calls)}: {len(mismatched_calls):,} of {len(checked_calls):,} mutations "
        f"checked do not match the bases of {reference_label}; they are probably from {probable_origin}"
    )


def map_calls_to_cds(calls: pl.DataFrame, reference: Transcripts) -> pl.DataFrame:
    """Return the CDS hits: a row for each usable call and each transcript whose coding sequence contains it.

    The columns are the call's `row`, `transcript_index`, the 0-based `cds_offset`, `new_base` on the transcript's
    strand, and `matches_reference`. A call is mapped by its `coordinate` if the reference has its chromosome, and
    otherwise by its own annotation. Raise `InputError` if the calls appear to belong to a different reference.
    """
    usable_calls = calls.filter(pl.col("fault").is_null())
    _require_mappable_calls(usable_calls, reference)
    has_coordinate = pl.col("coordinate").is_not_null()
    hits = _map_by_annotation(usable_calls.filter(~has_coordinate), reference)
    allele_checks = [hits.select("row", "matches_reference")]
    if reference.models:
        genomic_calls = usable_calls.filter(has_coordinate)
        genomic_hits = _map_by_coordinate(genomic_calls, reference, reference.models)
        noncoding_calls = genomic_calls.join(genomic_hits, on="row", how="anti", maintain_order="left")
        allele_checks.append(genomic_hits.select("row", "matches_reference"))
        allele_checks.append(_check_noncoding_sample(noncoding_calls, reference.models))
        hits = pl.concat([hits, genomic_hits])
    _require_matching_assembly(calls, pl.concat(allele_checks), reference.label)
    return hits
