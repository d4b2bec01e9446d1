"""Counting each gene's sites and mutations by substitution class and effect."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.errors import format_truncated_list, require, warn
from bychance.selection.calls.capture import detect_unsequenced_units
from bychance.selection.calls.cds_mapping import NOT_A_SUBSTITUTION, REFERENCE_MISMATCH, encode_alleles
from bychance.selection.calls.filter_status import (
    COUNTED,
    NO_REGION,
    NOT_CODING,
    assign_filter_status,
    exclude_counted_calls,
    mark_duplicate_calls,
    merge_call_annotations,
)
from bychance.selection.calls.input_validation import detect_synonymous_depleted_patients
from bychance.selection.options import CountOptions, GenesOptions
from bychance.selection.reference.coding_sites import CodingSites
from bychance.selection.reference.region_matching import RegionMatcher
from bychance.selection.reference.substitution_classes import (
    ALTERNATIVE_BASE_COUNT,
    EFFECT_COUNT,
    EFFECT_NAMES,
    EXCLUDED_SITE_TYPE,
    FULL_CLASS_COUNT,
    build_category_table,
    get_alternative_indices,
    get_central_bases,
    has_central_gc,
)
from bychance.selection.regions.preprocessing import SYNONYMOUS_CALLS_REMOVED
from bychance.sequences.dna_block import UNKNOWN_BASE, complement_bases
from bychance.sequences.genetic_code import UNKNOWN_CODON
from bychance.sequences.interval_set import IntervalSet, find_position_overlaps
from bychance.sequences.mutations import cast_categoricals_to_string, is_indel
from bychance.sequences.transcripts import Transcripts

# These effect indices follow SYNONYMOUS, MISSENSE and NONSENSE.
SPLICE = 3
INDEL = 4
SUBSTITUTION_EFFECT_COUNT = SPLICE + 1
_GENE_EFFECT_NAMES = (*EFFECT_NAMES, "essential splice", "indel")

_NOT_IN_CANONICAL_TRANSCRIPT = "not in a tested gene's main transcript"
_NONCODING_INDEL = "indel outside the tested coding sequences"
_MIN_PER_GENE_LIMIT = 3
_PER_GENE_LIMIT_FACTOR = 5
_INDEL_EXON_MARGIN = 2
"""In bases."""
_MUTATION_PSEUDOCOUNT = 0.1


@dataclass(frozen=True)
class GeneCounts:
    """The sites and the annotated calls of the genes under analysis."""

    transcripts: Transcripts
    """The canonical transcript of each gene."""
    site_counts: NDArray[np.float32]
    """The possible substitutions, indexed by `[gene, class, effect]`. The last effect is `SPLICE`."""
    is_sequenced: BoolArray
    capture_note: str
    """The summary sentence that says which genes were assumed to be sequenced."""
    calls: pl.DataFrame
    """The candidate calls. The counted ones have a `gene_index`, an `effect_index` and, unless they are indels, a
    `class_index`."""
    all_calls: pl.DataFrame
    depleted_patients: list[str]
    """The patients who were excluded because their synonymous calls appear to have been removed."""


def _select_gene_transcripts(calls: pl.DataFrame, reference: Transcripts, panel: Int64Array | None) -> Int64Array:
    """Return the sorted reference indices of the canonical transcripts of the genes in `panel`, or of all genes."""
    preferred_indices = None
    if not reference.models:
        # Without gene models, a call can be mapped only to the transcript in its own annotation.
        preferred_indices = reference.find_indices_by_id(calls["transcript"].unique()).drop_nulls().to_numpy()
    canonical_indices = reference.select_canonical_transcripts(preferred_indices)
    return np.unique(canonical_indices if panel is None else canonical_indices[panel])


def _count_coding_sites(coding_sites: CodingSites) -> NDArray[np.float32]:
    """Count the possible substitutions, indexed by `[transcript, class, effect]`, with zeros for `SPLICE`."""
    site_type_count = EXCLUDED_SITE_TYPE + 1
    class_indices, effect_indices = np.divmod(build_category_table(FULL_CLASS_COUNT), EFFECT_COUNT)
    counts_by_site_type = np.zeros((site_type_count, FULL_CLASS_COUNT, SUBSTITUTION_EFFECT_COUNT), np.float32)
    np.add.at(counts_by_site_type, (np.arange(EXCLUDED_SITE_TYPE)[:, None], class_indices, effect_indices), 1)
    site_counts = coding_sites.sum_by_transcript(counts_by_site_type.reshape(site_type_count, -1))
    return site_counts.reshape(-1, FULL_CLASS_COUNT, SUBSTITUTION_EFFECT_COUNT)


def _annotate_coding_calls(calls: pl.DataFrame, coding_sites: CodingSites) -> pl.DataFrame:
    """Add `gene_index`, `effect_index` and `class_index`, which are null unless the call is counted."""
    when_counted = pl.when(pl.col("fate") == COUNTED)
    gene_indices = coding_sites.get_transcript_indices(calls["site_index"].fill_null(0).to_numpy())
    return calls.with_columns(
        gene_index=when_counted.then(pl.lit(pl.Series(gene_indices))),
        effect_index=when_counted.then(pl.col("category") % EFFECT_COUNT),
        class_index=when_counted.then(pl.col("category") // EFFECT_COUNT),
    )


def _find_callable_splice_sites(transcripts: Transcripts, callable_spans: IntervalSet | None) -> pl.DataFrame:
    """Return the distinct essential splice sites that have a known context and are in `callable_spans`.

    The columns are `coordinate`, `minus`, the trinucleotide `context` and `gene_index`.
    """
    splice_sites = transcripts.find_splice_sites().filter(pl.col("context") != UNKNOWN_CODON)
    splice_sites = splice_sites.unique("coordinate", keep="first")
    if callable_spans:
        splice_sites = splice_sites.filter(callable_spans.contains(splice_sites["coordinate"].to_numpy()))
    return splice_sites.select("coordinate", "minus", pl.col("context").cast(pl.Int64), gene_index="transcript")


def _add_splice_site_counts(site_counts: NDArray[np.float32], splice_sites: pl.DataFrame) -> None:
    """Add the three substitutions of each of `splice_sites` to `site_counts[gene, class, SPLICE]`, in place."""
    trinucleotides = splice_sites["context"].to_numpy()[:, None]
    class_indices = ALTERNATIVE_BASE_COUNT * trinucleotides + np.arange(ALTERNATIVE_BASE_COUNT)
    gene_indices = splice_sites["gene_index"].to_numpy()[:, None]
    np.add.at(site_counts, (gene_indices, class_indices, np.array(SPLICE)), 1)


def _annotate_splice_calls(calls: pl.DataFrame, splice_sites: pl.DataFrame) -> pl.DataFrame:
    """Count the otherwise uncounted substitutions at `splice_sites`, or mark them as reference mismatches.

    Their `site_index` is `-1 - coordinate`, which cannot equal that of a coding site.
    """
    uncounted_calls = calls.filter(pl.col("fate").is_in([NOT_CODING, NO_REGION]))
    splice_calls = uncounted_calls.select("row", "coordinate", "ref", "alt").join(splice_sites, on="coordinate")
    ref_codes, alt_codes = encode_alleles(splice_calls)
    old_bases = np.where(splice_calls["minus"], complement_bases(ref_codes), ref_codes).astype(np.int64)
    new_bases = np.where(splice_calls["minus"], complement_bases(alt_codes), alt_codes).astype(np.int64)
    site_bases = get_central_bases(splice_calls["context"].to_numpy())
    matches_reference = ((old_bases == site_bases) | (old_bases == UNKNOWN_BASE)) & (new_bases != site_bases)
    alternative_indices = pl.Series(get_alternative_indices(site_bases, new_bases))
    updates = splice_calls.select(
        "row",
        "gene_index",
        class_index=ALTERNATIVE_BASE_COUNT * pl.col("context") + alternative_indices,
        fate=pl.when(pl.Series(matches_reference)).then(pl.lit(COUNTED)).otherwise(pl.lit(REFERENCE_MISMATCH)),
        effect_index=pl.lit(SPLICE, pl.Int64),
        site_index=-1 - pl.col("coordinate"),
        new_base=pl.Series(new_bases),
    )
    return calls.update(updates, on="row")


def _annotate_indel_calls(
    calls: pl.DataFrame, transcripts: Transcripts, callable_spans: IntervalSet | None
) -> pl.DataFrame:
    """Count the indels that start in or at the edge of a CDS segment, or, without a coordinate, are annotated in one.

    Their `site_index` is their position and their `new_base` is `-1 - gene_index`, so that indels at one position of
    one gene are duplicates of each other and of no substitution.
    """
    indels = calls.filter(is_indel(), fate=NOT_A_SUBSTITUTION)
    annotated_indels = indels.filter(pl.col("coordinate").is_null(), pl.col("cds_position").is_not_null())
    annotated_genes = transcripts.find_indices_by_id(annotated_indels["transcript"])
    coding_indels = [annotated_indels.select("row", "pos", gene_index=annotated_genes).drop_nulls()]
    if transcripts.models:
        # A VCF starts an indel's alleles with the preceding, unchanged base.
        has_anchor_base = (pl.col("ref").str.head(1) == pl.col("alt").str.head(1)).fill_null(False)
        indels = indels.drop_nulls("coordinate")
        indels = indels.with_columns(pl.col("coordinate", "pos") + has_anchor_base.cast(pl.Int64))
        if callable_spans:
            indels = indels.filter(callable_spans.contains(indels["coordinate"].to_numpy()))
        cds_segments = transcripts.models.cds_segments
        segment_indices, indel_indices = find_position_overlaps(
            cds_segments["start"].to_numpy() - _INDEL_EXON_MARGIN,
            cds_segments["end"].to_numpy() + _INDEL_EXON_MARGIN,
            indels["coordinate"].to_numpy(),
        )
        gene_indices = pl.Series(cds_segments["transcript"].to_numpy()[segment_indices], dtype=pl.Int64)
        coding_indels.append(indels[indel_indices].select("row", "pos", gene_index=gene_indices))
    distinct_indels = pl.concat(coding_indels).unique("row", keep="first")
    updates = distinct_indels.select(
        "row",
        "gene_index",
        fate=pl.lit(COUNTED),
        effect_index=pl.lit(INDEL, pl.Int64),
        site_index="pos",
        new_base=-1 - pl.col("gene_index"),
    )
    return calls.update(updates, on="row")


def _relabel_uncounted_indels(calls: pl.DataFrame) -> pl.DataFrame:
    """Change the `fate` of uncounted indels from `NOT_A_SUBSTITUTION`, which is no reason here, to their location."""
    non_substitutions = calls.select("fate", "ref", "alt").with_row_index().filter(fate=NOT_A_SUBSTITUTION)
    indel_rows = cast_categoricals_to_string(non_substitutions).filter(is_indel())["index"]
    is_uncounted_indel = pl.int_range(pl.len(), dtype=pl.UInt32).is_in(indel_rows.implode())
    filter_status = pl.when(is_uncounted_indel).then(pl.lit(_NONCODING_INDEL, pl.Categorical)).otherwise("fate")
    return calls.with_columns(fate=filter_status)


def _find_depleted_patients(calls: pl.DataFrame, coding_sites: CodingSites) -> list[str]:
    """Return the sorted names of the patients whose synonymous calls appear to have been removed."""
    coding_calls = calls.filter(pl.col("effect_index") < SPLICE, fate=COUNTED)
    patient_names = coding_calls["patient"].unique().sort()
    patient_indices = coding_calls["patient"].rank("dense").to_numpy().astype(np.int64) - 1
    is_depleted = detect_synonymous_depleted_patients(
        coding_sites.count_sites(FULL_CLASS_COUNT),
        coding_calls["category"].to_numpy(),
        patient_indices,
        len(patient_names),
    )
    return patient_names.filter(is_depleted).to_list()


def _exclude_hypermutated_patients(calls: pl.DataFrame, counted_calls: pl.DataFrame, max_coding: int) -> pl.DataFrame:
    """Exclude from `calls`, with a warning, the patients whose `mutation_count` in `counted_calls` is over the limit.

    Raise `InputError` if every patient exceeds `max_coding`.
    """
    patient_names = counted_calls.filter(pl.col("mutation_count") > max_coding)["patient"].unique().sort().to_list()
    if not patient_names:
        return calls
    require(
        len(patient_names) < counted_calls["patient"].n_unique(),
        f"every patient has over {max_coding:,} coding mutations; raise --max-coding",
    )
    warn(
        f"excluded the patients with over {max_coding:,} coding mutations; raise --max-coding to include them "
        f"({format_truncated_list(patient_names)})"
    )
    return exclude_counted_calls(calls, pl.col("patient").is_in(patient_names), "patient over --max-coding")


def _apply_mutation_limits(calls: pl.DataFrame, site_fractions: Float64Array, options: GenesOptions) -> pl.DataFrame:
    """Exclude patients over `options.max_coding`, and randomly chosen calls over the limit per patient and gene.

    That limit is `options.max_per_gene`. By default it is 5 times the count expected from the patient's total and
    from the gene's fraction of all sites, `site_fractions`, and at least 3.
    """
    counted_calls = calls.filter(fate=COUNTED).select(
        "row", "patient", "gene_index", mutation_count=pl.len().over("patient")
    )
    calls = _exclude_hypermutated_patients(calls, counted_calls, options.max_coding)
    expected_count = pl.col("mutation_count") * pl.Series(site_fractions[counted_calls["gene_index"].to_numpy()])
    max_per_gene = options.max_per_gene or (_PER_GENE_LIMIT_FACTOR * expected_count).clip(_MIN_PER_GENE_LIMIT)
    random_order = pl.Series(np.random.default_rng(options.seed).permutation(len(counted_calls)))
    shuffled_calls = counted_calls.with_columns(order=random_order, max_per_gene=max_per_gene).sort("order")
    rank_in_gene = pl.int_range(1, pl.len() + 1).over("patient", "gene_index")
    excess_rows = shuffled_calls.filter(rank_in_gene > pl.col("max_per_gene"))["row"]
    return exclude_counted_calls(calls, pl.col("row").is_in(excess_rows.implode()), "too many in one patient's gene")


def _infer_sequenced_genes(site_counts: NDArray[np.float32], counted_calls: pl.DataFrame) -> tuple[BoolArray, str]:
    """Return the mask of the genes that have sites and appear to have been sequenced, and a summary sentence.

    `site_counts` is indexed by `[gene, class, effect]`.
    """
    gene_count = len(site_counts)
    sites_by_class = site_counts.sum(axis=2)
    mutations_by_class = np.bincount(counted_calls["class_index"].drop_nulls(), minlength=FULL_CLASS_COUNT)
    class_rates = (mutations_by_class + _MUTATION_PSEUDOCOUNT) / (sites_by_class.sum(axis=0, dtype=float) + 1)
    expected = sites_by_class @ class_rates.astype(np.float32)
    observed = np.bincount(counted_calls["gene_index"], minlength=gene_count)
    is_gc_class = has_central_gc(np.arange(FULL_CLASS_COUNT) // ALTERNATIVE_BASE_COUNT)
    gc_fractions = sites_by_class[:, is_gc_class].sum(axis=1) / sites_by_class.sum(axis=1).clip(1)
    has_sites = sites_by_class.any(axis=1)
    is_unsequenced = np.zeros(gene_count, np.bool_)
    is_unsequenced[has_sites] = detect_unsequenced_units(
        observed[has_sites], expected[has_sites], gc_fractions[has_sites]
    )
    if not is_unsequenced.any():
        return has_sites, "Every gene was taken as sequenced: the mutations show no sign of a panel."
    capture_note = (
        f"{is_unsequenced.sum():,} genes without a mutation look unsequenced, as with a panel, and were left out; "
        "--genes or --callable would be surer."
    )
    return has_sites & ~is_unsequenced, capture_note


def count_by_gene(
    calls: pl.DataFrame,
    reference: Transcripts,
    panel: Int64Array | None,
    callable_spans: IntervalSet | None,
    options: GenesOptions,
) -> GeneCounts:
    """Count the sites of each gene's canonical transcript, and assign each call its gene, effect and filter status.

    `panel` has the reference index of any transcript of each gene to test. If neither it nor `callable_spans` is
    specified, the sequenced genes are inferred from the mutations.
    """
    reference_indices = _select_gene_transcripts(calls, reference, panel)
    coding_sites = CodingSites.from_reference(reference, reference_indices, callable_spans)
    transcripts = coding_sites.transcripts
    matcher = RegionMatcher(reference, keep_drivers=True)
    count_options = CountOptions(all_calls=options.all_calls)
    calls, all_calls = assign_filter_status(calls, coding_sites, matcher, count_options, callable_spans)

    site_counts = _count_coding_sites(coding_sites)
    calls = _annotate_coding_calls(calls, coding_sites)
    if transcripts.models:
        splice_sites = _find_callable_splice_sites(transcripts, callable_spans)
        _add_splice_site_counts(site_counts, splice_sites)
        calls = _annotate_splice_calls(calls, splice_sites)
    calls = _annotate_indel_calls(calls, transcripts, callable_spans)
    calls = calls.with_columns(pl.col("fate").replace(NO_REGION, _NOT_IN_CANONICAL_TRANSCRIPT))
    calls = mark_duplicate_calls(calls, "patient")
    require((calls["fate"] == COUNTED).any(), "no usable mutation is in a tested gene")

    depleted_patients = [] if options.force else _find_depleted_patients(calls, coding_sites)
    calls = exclude_counted_calls(calls, pl.col("patient").is_in(depleted_patients), SYNONYMOUS_CALLS_REMOVED)
    gene_site_totals = site_counts.sum(axis=(1, 2), dtype=float)
    if panel is None and callable_spans is None:
        is_sequenced, capture_note = _infer_sequenced_genes(site_counts, calls.filter(fate=COUNTED))
    else:
        is_sequenced = gene_site_totals > 0
        capture_note = "The genes that were given were taken as sequenced."
    calls = _apply_mutation_limits(calls, gene_site_totals / gene_site_totals[is_sequenced].sum(), options)

    calls = calls.with_columns(
        effect=pl.col("effect_index").replace_strict(dict(enumerate(_GENE_EFFECT_NAMES)), default=None),
        transcript=transcripts.table["id"].gather(calls["gene_index"]).fill_null(calls["transcript"]),
    )
    gene_names = transcripts.gene_names.gather(calls["gene_index"])
    all_calls = merge_call_annotations(calls.with_columns(gene=gene_names), all_calls, "gene")
    all_calls = _relabel_uncounted_indels(all_calls)
    return GeneCounts(transcripts, site_counts, is_sequenced, capture_note, calls, all_calls, depleted_patients)
