"""Assigning each call its filter status: counted, or the reason for its exclusion.

The status is stored in the public column `fate`. Until it is assigned, `fault` has any reason to reject the call.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from bychance.errors import format_count, format_truncated_list, require
from bychance.selection.calls.cds_mapping import (
    CALL_BATCH_SIZE,
    REFERENCE_MISMATCH,
    UNKNOWN_CHROMOSOME,
    add_genome_coordinates,
    map_calls_to_cds,
    normalize_substitutions,
)
from bychance.selection.calls.recurrence import DOUBLET, HOTSPOT, mark_doublets
from bychance.selection.options import CountOptions
from bychance.selection.reference.coding_sites import CodingSites
from bychance.selection.reference.region_matching import RegionMatcher
from bychance.selection.reference.substitution_classes import (
    EFFECT_COUNT,
    EFFECT_NAMES,
    EXCLUDED_SITE_TYPE,
    get_categories,
)
from bychance.sequences.interval_set import IntervalSet
from bychance.sequences.mutations import (
    GERMLINE,
    IN_NORMAL,
    MISSING_POSITION_OR_ALLELE,
    NO_MUTANT_READS,
    NOT_IN_TUMOUR,
    cast_categoricals_to_string,
    cast_strings_to_categorical,
    format_call_locations,
    select_first_label,
)
from bychance.sequences.transcripts import Transcripts

COUNTED = "counted"
NO_REGION = "transcript has no region"
NOT_CODING = "not coding"
_DUPLICATE = "repeat of a counted substitution"
_HYPERMUTATED = "sample over --max-mutations"
_UNCALLABLE = "outside --callable"
CALL_OUTPUT_COLUMNS = (
    "file", "line", "sample", "chrom", "pos", "ref", "alt", "transcript", "cds_position", "residue", "effect",
    "region", "fate", "adjacent",
)  # fmt: skip

_EXON_MARGIN = 10
"""In bases."""
_MAX_SAMPLED_CALLS = 50_000
_VARIANT_KEY_COLUMNS = ("file", "sample", "chrom", "pos", "alt")

# The ranks of a call's CDS hits. The lowest is selected.
_RANK_COUNTED, _RANK_ANALYSED, _RANK_EXCLUDED_DRIVER, _RANK_NO_REGION = range(4)


def _reject_hypermutated_samples(calls: pl.DataFrame, max_mutations: int) -> pl.DataFrame:
    """Set `fault` on the usable calls of each sample that has over `max_mutations` distinct usable substitutions."""
    is_usable = pl.col("fault").is_null()
    sample_mutation_count = pl.struct("chrom", "pos", "alt").filter(is_usable).n_unique().over("sample")
    is_rejected = is_usable & (sample_mutation_count > max_mutations)
    calls = calls.with_columns(
        fault=pl.when(is_rejected).then(pl.lit(_HYPERMUTATED, pl.Categorical)).otherwise("fault")
    )
    require(
        calls["fault"].null_count(), f"every sample has over {max_mutations:,} substitutions; raise --max-mutations"
    )
    return calls


def _select_best_hits(
    hits: pl.DataFrame, coding_sites: CodingSites, matcher: RegionMatcher, class_count: int
) -> pl.DataFrame:
    """Keep one CDS hit per call, and add its `site_index`, `category`, `hit_rank` and transcript `codon_count`.

    The order of preference is a transcript in which the call counts, another analysed transcript, an excluded driver
    that has a region, and any other transcript. Ties go to the longest. `category` is valid only for counted hits.
    """
    transcript_indices = hits["transcript_index"].to_numpy()
    is_analysed = np.isin(transcript_indices, coding_sites.reference_indices)
    local_indices = np.searchsorted(coding_sites.reference_indices, transcript_indices)
    transcript_offsets = coding_sites.transcripts.offsets[local_indices]
    site_indices = np.where(is_analysed, transcript_offsets + hits["cds_offset"].to_numpy(), 0)
    site_types = coding_sites.site_types[site_indices]
    is_counted = is_analysed & (site_types != EXCLUDED_SITE_TYPE) & hits["matches_reference"].to_numpy()
    # Zeros keep the table lookup in range for the hits that do not count.
    counted_site_types = np.where(is_counted, site_types, 0)
    counted_new_bases = np.where(is_counted, hits["new_base"].to_numpy(), 0)
    hit_ranks = np.select(
        [is_counted, is_analysed, matcher.has_region[transcript_indices]],
        [_RANK_COUNTED, _RANK_ANALYSED, _RANK_EXCLUDED_DRIVER],
        _RANK_NO_REGION,
    )
    hits = hits.with_columns(
        site_index=site_indices,
        category=get_categories(counted_site_types, counted_new_bases, class_count),
        hit_rank=hit_ranks,
        codon_count=matcher.reference.codon_counts[transcript_indices],
    )
    hits = hits.sort("row", "hit_rank", -pl.col("codon_count"), "transcript_index")
    return hits.unique("row", keep="first", maintain_order=True)


def _build_unmapped_status_conditions(
    calls: pl.DataFrame, reference: Transcripts, callable_spans: IntervalSet | None
) -> dict[str, pl.Expr]:
    """Return the condition for each filter status of a call that counts in no transcript, in order of precedence."""
    is_uncallable = pl.lit(False)
    if callable_spans:
        coordinates = calls["coordinate"].fill_null(-1).to_numpy()
        is_uncallable = pl.lit((coordinates >= 0) & ~callable_spans.contains(coordinates))
    lacks_coordinate = pl.col("coordinate").is_null()
    return {
        _UNCALLABLE: is_uncallable,
        "transcript not in the reference": lacks_coordinate & pl.col("cds_position").is_not_null(),
        UNKNOWN_CHROMOSOME: lacks_coordinate & (reference.models is not None),
        NOT_CODING: pl.lit(True),
    }


def _select_candidate_calls(
    calls: pl.DataFrame,
    reference: Transcripts,
    callable_spans: IntervalSet | None,
    included_spans: Sequence[IntervalSet],
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `(candidate_calls, all_calls)`: the calls that need mapping, and all calls with a provisional `fate`.

    Most of a genome's calls are far from any exon, and their provisional status is final. A candidate is near a CDS,
    is in `included_spans`, has its own annotation, or is in an evenly spaced sample that is kept to be checked
    against the reference. Its `source_row` is its index in `all_calls`.
    """
    if reference.models:
        starts, ends = reference.models.cds_segments["start", "end"]
        included_spans = [*included_spans, IntervalSet.from_intervals(starts - _EXON_MARGIN, ends + _EXON_MARGIN)]
    checkable_rows = (calls["fault"].is_null() | (calls["fault"] == DOUBLET)).arg_true()
    sampled_rows = checkable_rows.gather_every(len(checkable_rows) // _MAX_SAMPLED_CALLS + 1).implode()
    has_annotation = pl.col("transcript", "cds_position").is_not_null()
    is_sampled = pl.col("source_row").is_in(sampled_rows)
    candidate_batches = []
    status_batches = []
    for batch_index, batch in enumerate(calls.iter_slices(CALL_BATCH_SIZE)):
        batch = add_genome_coordinates(cast_categoricals_to_string(batch), reference)
        batch = batch.with_columns(source_row=pl.col("row") + batch_index * CALL_BATCH_SIZE)
        coordinates = batch["coordinate"].fill_null(-1).to_numpy()
        span_conditions = [pl.lit(spans.contains(coordinates)) for spans in included_spans]
        is_candidate = pl.any_horizontal(has_annotation, is_sampled, *span_conditions)
        candidate_batches.append(cast_strings_to_categorical(batch.filter(is_candidate)))
        status_conditions = _build_unmapped_status_conditions(batch, reference, callable_spans)
        filter_status = select_first_label(status_conditions, "fault")
        status_batches.append(batch.select(filter_status.cast(pl.Categorical)).to_series())
    candidate_calls = cast_categoricals_to_string(pl.concat(candidate_batches)).with_columns(row=pl.int_range(pl.len()))
    all_calls = calls.drop("codons").with_columns(fault=pl.concat(status_batches)).rename({"fault": "fate"})
    return candidate_calls, all_calls


def merge_call_annotations(candidate_calls: pl.DataFrame, all_calls: pl.DataFrame, *extra_columns: str) -> pl.DataFrame:
    """Copy the CDS annotation, `fate` and `extra_columns` of `candidate_calls` to their rows of `all_calls`.

    Both tables come from `assign_filter_status`. The other calls keep their `fate`, and are null in the other columns.
    """
    annotations = candidate_calls.select("transcript", "cds_position", "residue", "effect", "fate", *extra_columns)
    annotations = cast_strings_to_categorical(annotations)
    if len(candidate_calls) == len(all_calls):
        return all_calls.with_columns(annotations)
    candidate_indices = pl.Series(dtype=pl.UInt32).extend_constant(None, len(all_calls))
    candidate_indices.scatter(candidate_calls["source_row"], np.arange(len(candidate_calls), dtype=np.uint32))
    for column in annotations:
        values = pl.lit(column.gather(candidate_indices))
        if column.name == "fate":
            values = pl.coalesce(values, "fate")
        all_calls = all_calls.with_columns(values)
    return all_calls


def _annotate_candidates(
    calls: pl.DataFrame, reference: Transcripts, callable_spans: IntervalSet | None
) -> pl.DataFrame:
    """Set `fate`, `transcript`, `cds_position`, `effect` and `residue` on `calls` joined to their best CDS hits."""
    # VEP writes a variant on one line for each of its transcripts, and only the best line is used.
    hit_rank = pl.col("hit_rank")
    calls = calls.sort(hit_rank, -pl.col("codon_count"), "row", nulls_last=True)
    calls = calls.with_columns(best_transcript=pl.col("transcript").first().over(_VARIANT_KEY_COLUMNS)).sort("row")

    unmapped_conditions = _build_unmapped_status_conditions(calls, reference, callable_spans)
    is_uncallable = unmapped_conditions.pop(_UNCALLABLE)
    status_conditions = {
        "same variant on another transcript": pl.col("transcript").ne_missing(pl.col("best_transcript")),
        REFERENCE_MISMATCH: ~pl.col("matches_reference"),
        COUNTED: hit_rank == _RANK_COUNTED,
        _UNCALLABLE: is_uncallable,
        "start, stop or unknown codon": hit_rank == _RANK_ANALYSED,
        "driver gene": hit_rank == _RANK_EXCLUDED_DRIVER,
        NO_REGION: hit_rank == _RANK_NO_REGION,
        **unmapped_conditions,
    }
    has_verified_position = pl.col("coordinate").is_not_null() | pl.col("matches_reference")
    effect_name = (pl.col("category") % EFFECT_COUNT).replace_strict(dict(enumerate(EFFECT_NAMES)), default=None)
    calls = calls.with_columns(
        fate=select_first_label(status_conditions, "fault"),
        transcript=reference.table["id"].gather(calls["transcript_index"]).fill_null(calls["transcript"]),
        cds_position=pl.when(has_verified_position).then(pl.col("cds_offset") + 1).otherwise("cds_position"),
        effect=pl.when(hit_rank == _RANK_COUNTED).then(effect_name),
    )
    return calls.with_columns(residue=(pl.col("cds_position") + 2) // 3)


def assign_filter_status(
    calls: pl.DataFrame,
    coding_sites: CodingSites,
    matcher: RegionMatcher,
    options: CountOptions,
    callable_spans: IntervalSet | None = None,
    included_spans: Sequence[IntervalSet] = (),
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Map `calls` to `coding_sites`, set each filter status in `fate`, and return `(candidate_calls, all_calls)`.

    The candidates include every call in or near a CDS or in `included_spans`. The counted ones have a `site_index`, a
    `new_base` and a `category`. `merge_call_annotations` later copies the candidates' results into `all_calls`.
    """
    reference = matcher.reference
    calls = normalize_substitutions(calls, options.all_calls)
    if options.max_mutations:
        calls = _reject_hypermutated_samples(calls, options.max_mutations)
    calls, all_calls = _select_candidate_calls(mark_doublets(calls), reference, callable_spans, included_spans)
    # Doublets do not count, but they are checked against the reference too.
    hits = map_calls_to_cds(calls.with_columns(pl.col("fault").replace(DOUBLET, None)), reference)
    usable_rows = calls.filter(pl.col("fault").is_null())["row"]
    hits = hits.filter(pl.col("row").is_in(usable_rows.implode()))
    hits = _select_best_hits(hits, coding_sites, matcher, options.class_count)
    calls = calls.join(hits, on="row", how="left", maintain_order="left")
    return _annotate_candidates(calls, reference, callable_spans), all_calls


def exclude_counted_calls(calls: pl.DataFrame, condition: pl.Expr, filter_status: str) -> pl.DataFrame:
    """Set `fate` to `filter_status` for the counted calls that satisfy `condition`."""
    is_excluded = condition & (pl.col("fate") == COUNTED)
    return calls.with_columns(fate=pl.when(is_excluded).then(pl.lit(filter_status)).otherwise("fate"))


def mark_duplicate_calls(
    calls: pl.DataFrame, *group_columns: str, candidate_mask: pl.Expr | bool = True
) -> pl.DataFrame:
    """Exclude each counted call in `candidate_mask` that repeats an earlier one's site, base and `group_columns`."""
    is_duplicate = ~pl.struct("fate", "site_index", "new_base", *group_columns).is_first_distinct()
    return exclude_counted_calls(calls, is_duplicate & candidate_mask, _DUPLICATE)


def format_filter_status_warnings(
    calls: pl.DataFrame, duplicate_note: str = "which --count-recurrent would count"
) -> list[str]:
    """Return a warning, with a count and source lines, for each filter status in `calls` that may indicate a problem.

    `duplicate_note` ends the warning about duplicate substitutions.
    """
    status = pl.col("fate")
    # Each rule has a condition, the noun that is counted, and a template for that count.
    rules = [
        (status == REFERENCE_MISMATCH, "mutation", "excluded {} whose reference allele does not match the reference"),
        (status == NOT_IN_TUMOUR, "call", "excluded {} absent from the tumour's genotype"),
        (status == NO_MUTANT_READS, "call", "excluded {} with no mutant read in the sample"),
        (status == GERMLINE, "call", "excluded {} marked as germline"),
        (status == IN_NORMAL, "call", "excluded {} present in the normal sample"),
        (status == MISSING_POSITION_OR_ALLELE, "call", "excluded {} with no valid position or allele to count"),
        (status == _HYPERMUTATED, "mutation", "excluded {} in samples that exceed --max-mutations"),
        (status == _DUPLICATE, "duplicate", "excluded {} of a substitution, " + duplicate_note),
        (
            status == HOTSPOT,
            "recurrence",
            "pooled each hotspot once, and excluded {} in other patients, which --count-recurrent would count",
        ),
        (status == DOUBLET, "substitution", "excluded {} adjacent to another in the same sample, as part of a doublet"),
        (
            pl.col("adjacent") & (status == COUNTED),
            "substitution",
            "counted {} adjacent to another, in samples whose mutation density explains the adjacency",
        ),
    ]
    warnings = []
    for condition, noun, template in rules:
        matching_calls = calls.lazy().filter(condition).select("file", "line").collect()
        if len(matching_calls):
            message = template.format(format_count(len(matching_calls), noun))
            warnings.append(f"{message} ({format_call_locations(matching_calls)})")
    unmapped_calls = calls.lazy().filter(status == UNKNOWN_CHROMOSOME)
    unknown_chromosomes = unmapped_calls.select("chrom").drop_nulls().collect().to_series()
    if len(unknown_chromosomes):
        mutation_count = format_count(len(unknown_chromosomes), "mutation")
        names = format_truncated_list(unknown_chromosomes.unique().cast(pl.String).sort())
        warnings.append(f"excluded {mutation_count} on chromosomes that the reference lacks ({names})")
    return warnings
