"""Test known motifs in each of many groups of sequences against the others, stratified by GC content and length."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bychance.arrays import Float64Array, Int64Array
from bychance.inference.calibration import CalibrationCheck
from bychance.inference.corrections import adjust
from bychance.inference.options import ALPHA
from bychance.inference.stratified import GroupTests, Strata
from bychance.motifs.check import scan_decoy_words
from bychance.motifs.controls import extract_central_segments
from bychance.motifs.duplicates import find_duplicates
from bychance.motifs.known.best_sites import create_scanner
from bychance.motifs.known.redundancy import adjust_qvalues_for_redundancy, cluster_motifs
from bychance.progress import iter_results_with_progress
from bychance.sequences.dna_block import DnaBlock, compute_base_frequencies
from bychance.sequences.motif import KnownMotif

_SITE_PVALUE_THRESHOLDS = (5e-4, 1e-4, 1e-5)
_VERDICT_ORDER = ("finding", "like null data", "echo", "chance")
_GC_BIN_SCALE = 0.15
_LOG_LENGTH_BIN_SCALE = 4.0
_MAX_GC_BIN_WIDTH = 0.04
_MAX_LOG_LENGTH_BIN_WIDTH = 0.2
_STRATA_PER_LENGTH_BIN = 1000
_MAX_MEDIAN_LENGTH_RATIO = 1.1
_MASKED_MOTIFS_PER_GROUP = 2
_SHORT_MOTIF_WIDTH = 8
"""Motifs narrower than this are masked at the most lenient site threshold, and others at the second."""
_DECOY_BATCH_COUNT = 10
_MIN_OVERLAP_BASES = 3
"""A site is attributed to stronger motifs if at least this many of its bases lie in their sites."""
_MIN_RETAINED_EXCESS = 0.45
"""A motif is redundant if its unattributed sites retain less than this fraction of its excess over other groups."""
_WINDOWS_PER_TASK = 4e8
_MAX_MOTIFS_PER_TASK = 100
_OUTPUT_COLUMNS = (
    "motif", "group", "odds_ratio", "pvalue", "qvalue", "name", "family", "cluster", "verdict", "echo_of",
    "sequence_share", "others_share", "log10pvalue", "site_pvalue",
)  # fmt: skip
_DECOY_DESCRIPTION = (
    "random six-letter words unlike the leading motifs, each tested in every group as if it were a motif"
)


class GroupEnrichment(NamedTuple):
    """The enrichment tests of all motifs in all groups, with the calibration check of their p-values."""

    table: pl.DataFrame
    """One row per group and motif, sorted by group index, then verdict (`finding` first), then p-value."""
    check: CalibrationCheck
    sequence_counts: Int64Array
    """The number of independent sequences per group."""
    compared_counts: Int64Array
    """Per group, the number of those that share a stratum with another group."""
    trimmed_length: int | None
    """The length to which the sequences were trimmed, if the groups' lengths differ."""


def _sample_independent_indices(sequences: DnaBlock, rng: np.random.Generator) -> Int64Array:
    """Return sorted indices of one sequence from each set of duplicate or overlapping `sequences`.

    The choice is random, so that no group loses more sequences than another.
    """
    order = rng.permutation(sequences.sequence_count)
    duplicate_groups = find_duplicates(sequences)[0]
    _, first_indices = np.unique(duplicate_groups[order], return_index=True)
    return np.sort(order[first_indices])


def _choose_trimmed_length(sequences: DnaBlock, group_indices: Int64Array) -> int | None:
    """Return the smallest of the groups' upper-quartile lengths if their median lengths differ, otherwise None."""
    lengths = sequences.lengths
    quantiles = [np.quantile(lengths[group_indices == group], [0.5, 0.75]) for group in np.unique(group_indices)]
    medians, upper_quartiles = np.transpose(quantiles)
    if medians.max() > _MAX_MEDIAN_LENGTH_RATIO * medians.min():
        return int(upper_quartiles.min())
    return None


def _build_strata(sequences: DnaBlock, group_indices: Int64Array) -> Strata:
    """Stratify `sequences` by GC fraction and log length.

    For n sequences, the bin widths shrink as n^(-1/4) and n^(-1/2) respectively, so that the differences that remain
    within a stratum stay well below the sampling noise at any n.
    """
    gc_bin_width = min(_GC_BIN_SCALE / sequences.sequence_count**0.25, _MAX_GC_BIN_WIDTH)
    length_bin_width = min(_LOG_LENGTH_BIN_SCALE / sequences.sequence_count**0.5, _MAX_LOG_LENGTH_BIN_WIDTH)
    gc_bins = sequences.compute_gc_fractions() // gc_bin_width
    length_bins = np.log1p(sequences.count_known_bases()) // length_bin_width
    stratum_ids = (_STRATA_PER_LENGTH_BIN * length_bins + gc_bins).astype(np.int64)
    return Strata(stratum_ids, group_indices)


def _test_motif_batch(
    motifs: Sequence[KnownMotif],
    sequences: DnaBlock,
    sequence_indices: NDArray[np.int32],
    strata: Strata,
    background: Float64Array,
    strand_count: int,
) -> pl.DataFrame:
    """Test each motif in each group, and return one row per pair, ordered by motif and then group.

    `sequence_indices` maps each position of `sequences.codes` to its sequence. `log_pvalue` is the minimum over
    `_SITE_PVALUE_THRESHOLDS`, with a Bonferroni correction.
    """
    thresholds = _SITE_PVALUE_THRESHOLDS
    scanner = create_scanner([motif.matrix for motif in motifs], background, strand_count, thresholds[0])
    hits = scanner.find_hits(sequences.codes)
    best_pvalues = np.ones(len(motifs) * sequences.sequence_count)
    flat_indices = hits.pattern // strand_count * sequences.sequence_count + sequence_indices[hits.position]
    np.minimum.at(best_pvalues, flat_indices, scanner.pvalues[hits.score_level])
    sequences_with_site = [
        np.flatnonzero(motif_pvalues <= threshold)
        for motif_pvalues in best_pvalues.reshape(len(motifs), -1)
        for threshold in thresholds
    ]
    flat_tests = strata.test_features(sequences_with_site)
    tests = GroupTests(*(column.reshape(len(motifs), len(thresholds), -1) for column in flat_tests))
    log_pvalues = (tests.log_pvalue.min(axis=1) + math.log(len(thresholds))).clip(None, 0)

    # Without significant enrichment, the threshold with the largest difference is reported, so that depletion shows.
    most_significant_indices = tests.log_pvalue.argmin(axis=1)
    largest_difference_indices = np.abs(tests.fraction - tests.other_groups_fraction).argmax(axis=1)
    threshold_indices = np.where(log_pvalues < math.log(ALPHA), most_significant_indices, largest_difference_indices)
    fractions, other_fractions, odds_ratios = (
        np.take_along_axis(column, threshold_indices[:, None], 1).ravel()
        for column in (tests.fraction, tests.other_groups_fraction, tests.odds_ratio)
    )
    return pl.DataFrame(
        {
            "odds_ratio": odds_ratios,
            "log_pvalue": log_pvalues.ravel(),
            "sequence_share": fractions,
            # A difference of sums leaves about 1e-17 where there are no sites.
            "others_share": other_fractions.round(12),
            "site_pvalue": np.take(thresholds, threshold_indices.ravel()),
        }
    )


def _test_motifs(
    motifs: Sequence[KnownMotif],
    sequences: DnaBlock,
    strata: Strata,
    background: Float64Array,
    strand_count: int,
    executor: Executor,
) -> pl.DataFrame:
    """Test `motifs` in batches on `executor`; return one row per motif and group with q-values, sorted by p-value."""
    sequence_indices = np.repeat(np.arange(sequences.sequence_count, dtype=np.int32), sequences.lengths + 1)
    batch_size = int(np.clip(_WINDOWS_PER_TASK / len(sequences.codes), 1, _MAX_MOTIFS_PER_TASK))
    batches = [motifs[start : start + batch_size] for start in range(0, len(motifs), batch_size)]
    futures = [
        executor.submit(_test_motif_batch, batch, sequences, sequence_indices, strata, background, strand_count)
        for batch in batches
    ]
    table = pl.concat(list(iter_results_with_progress("Testing motifs", futures)))
    group_count = len(strata.compared_counts)
    table = table.with_columns(
        motif_index=pl.int_range(pl.len()) // group_count,
        group=pl.int_range(pl.len()) % group_count,
        qvalue=np.exp(adjust(table["log_pvalue"], log=True)),
    )
    return table.sort("log_pvalue", "motif_index")


def _add_motif_annotations(table: pl.DataFrame, motifs: Sequence[KnownMotif], strand_count: int) -> pl.DataFrame:
    """Add the columns `motif`, `name`, `family` and `cluster` to `table`, which must be sorted by p-value.

    Motifs that are significant in any group are clustered, in the order of their best p-value.
    """
    ranking = table.group_by("motif_index", maintain_order=True).agg(is_significant=(pl.col("qvalue") <= ALPHA).any())
    ranked_motifs = [motifs[index] for index in ranking["motif_index"]]
    representative_ids = cluster_motifs(ranked_motifs, ranking["is_significant"].to_numpy(), strand_count == 2)
    annotations = ranking.select(
        "motif_index",
        motif=pl.Series([motif.id for motif in ranked_motifs]),
        name=pl.Series([motif.name for motif in ranked_motifs]),
        family=pl.Series([motif.family for motif in ranked_motifs]),
        cluster=pl.Series(representative_ids),
    )
    return table.join(annotations, on="motif_index", maintain_order="left")


def _find_redundant_motifs(
    motifs: Sequence[KnownMotif], tests: pl.DataFrame, sequences: DnaBlock, background: Float64Array, strand_count: int
) -> list[str | None]:
    """Return, for each row of one group's `tests`, the id of the stronger motif that it is redundant with, or None.

    `tests` is in rank order, and `sequences` are the group's. A motif is redundant if most of its excess over the
    other groups comes from sites that overlap those of higher-ranked independent motifs.
    """
    covering_motifs = np.full(len(sequences.codes), -1, np.int32)
    known_base_count = sequences.count_known_bases().sum()
    redundant_with: list[str | None] = []
    rows = tests["motif_index", "site_pvalue", "sequence_share", "others_share"].rows()
    for motif_index, max_pvalue, fraction, other_fraction in rows:
        matrix = motifs[motif_index].matrix
        width = len(matrix)
        scanner = create_scanner([matrix], background, strand_count)
        hits = scanner.find_hits(sequences.codes)
        positions = hits.position[scanner.pvalues[hits.score_level] <= max_pvalue]
        overlapped_motifs = covering_motifs[positions[:, None] + np.arange(width)]
        is_unattributed = (overlapped_motifs >= 0).sum(axis=1) < _MIN_OVERLAP_BASES
        site_sequences = np.searchsorted(sequences.offsets, positions, "right")
        retained_count = len(np.unique(site_sequences[is_unattributed]))
        retained_fraction = fraction * retained_count / max(len(np.unique(site_sequences)), 1)

        # Masking also removes random sites, so the null fraction is rescaled to the windows that remain.
        is_masked = covering_motifs >= 0
        masked_run_count = np.count_nonzero(is_masked[1:] > is_masked[:-1])
        masked_window_count = is_masked.sum() + masked_run_count * max(width - 2 * _MIN_OVERLAP_BASES + 1, 0)
        unmasked_fraction = max(1 - masked_window_count / known_base_count, 0)
        null_fraction = 1 - max(1 - other_fraction, 0) ** unmasked_fraction

        retained_excess = retained_fraction - null_fraction
        if not is_unattributed.all() and retained_excess < _MIN_RETAINED_EXCESS * (fraction - other_fraction):
            source_index = int(np.bincount(overlapped_motifs[overlapped_motifs >= 0]).argmax())
            redundant_with.append(motifs[source_index].id)
        else:
            redundant_with.append(None)
            covering_motifs[sequences.build_window_mask(hits.position, width) & ~is_masked] = motif_index
    return redundant_with


def _mark_redundant_motifs(
    table: pl.DataFrame,
    motifs: Sequence[KnownMotif],
    sequences: DnaBlock,
    group_indices: Int64Array,
    background: Float64Array,
    strand_count: int,
) -> pl.DataFrame:
    """Add the `echo_of` column to `table`, which must be sorted by p-value, and correct its q-values accordingly.

    Within a group, a significant motif is redundant with the best motif of its cluster. That best motif is itself
    redundant if the sites of stronger motifs explain its enrichment.
    """
    is_significant = pl.col("qvalue") <= ALPHA
    is_best_in_cluster = pl.int_range(pl.len()).over("group", "cluster") == 0
    best_in_cluster = pl.col("motif").first().over("group", "cluster")
    table = table.with_row_index()
    table = table.with_columns(echo_of=pl.when(is_significant, ~is_best_in_cluster).then(best_in_cluster))
    for (group,), tests in table.filter(is_significant, is_best_in_cluster).group_by("group"):
        group_sequences = sequences.take(np.flatnonzero(group_indices == group))
        redundant_with = _find_redundant_motifs(motifs, tests, group_sequences, background, strand_count)
        table = table.with_columns(table["echo_of"].scatter(tests["index"], pl.Series(redundant_with, dtype=pl.String)))
    return adjust_qvalues_for_redundancy(table, "motif", "group")


def _compute_decoy_pvalues(
    sequences: DnaBlock,
    group_indices: Int64Array,
    masked_motifs: list[KnownMotif],
    background: Float64Array,
    strand_count: int,
    seed: int,
) -> Float64Array:
    """Mask the sites of `masked_motifs`, test random k-mers, and return their p-values, of shape (k-mers, groups)."""
    matrices = [motif.matrix for motif in masked_motifs]
    for matrix in matrices:
        max_pvalue = _SITE_PVALUE_THRESHOLDS[0 if len(matrix) < _SHORT_MOTIF_WIDTH else 1]
        hits = create_scanner([matrix], background, strand_count, max_pvalue).find_hits(sequences.codes)
        sequences = sequences.mask_bases(sequences.build_window_mask(hits.position, len(matrix)))
    (contains_decoy,) = scan_decoy_words([sequences], matrices, strand_count, np.random.default_rng(seed))
    strata = _build_strata(sequences, group_indices)
    log_pvalues = []
    for batch in np.array_split(contains_decoy, _DECOY_BATCH_COUNT):
        sequences_with_decoy = list(map(np.flatnonzero, batch))
        log_pvalues.append(strata.test_features(sequences_with_decoy).log_pvalue)
    return np.exp(np.vstack(log_pvalues))


def find_group_enrichment(
    motifs: Sequence[KnownMotif],
    sequences: DnaBlock,
    group_indices: Int64Array,
    strand_count: int,
    seed: int,
    executor: Executor,
) -> GroupEnrichment:
    """Test each motif in each group of `sequences` against the other groups, and assign verdicts.

    `group_indices` has each sequence's 0-based group. Duplicates count once, and the sequences are trimmed if the
    groups' lengths differ. The verdict `finding` requires a lower p-value than that of every decoy in the group.
    """
    group_count = int(group_indices.max()) + 1
    independent_indices = _sample_independent_indices(sequences, np.random.default_rng(seed))
    sequences = sequences.take(independent_indices)
    group_indices = group_indices[independent_indices]
    trimmed_length = _choose_trimmed_length(sequences, group_indices)
    if trimmed_length:
        segment_lengths = sequences.lengths.clip(None, trimmed_length)
        sequences = extract_central_segments(sequences, np.arange(sequences.sequence_count), segment_lengths)
    strata = _build_strata(sequences, group_indices)
    background = compute_base_frequencies(sequences.count_bases() + 1, strand_count)

    table = _test_motifs(motifs, sequences, strata, background, strand_count, executor)
    table = _add_motif_annotations(table, motifs, strand_count)
    table = _mark_redundant_motifs(table, motifs, sequences, group_indices, background, strand_count)

    is_significant = pl.col("qvalue") <= ALPHA
    is_redundant = pl.col("echo_of").is_not_null()
    independent_tests = table.filter(is_significant, ~is_redundant)
    top_tests = independent_tests.group_by("group", maintain_order=True).head(_MASKED_MOTIFS_PER_GROUP)
    top_motifs = [motifs[index] for index in top_tests["motif_index"].unique(maintain_order=True)]
    decoy_pvalues = _compute_decoy_pvalues(sequences, group_indices, top_motifs, background, strand_count, seed)
    min_decoy_log_pvalues = pl.Series(np.log(decoy_pvalues.min(axis=0).clip(1e-300)))
    decoy_threshold = pl.lit(min_decoy_log_pvalues).gather(pl.col("group"))
    verdict = (
        pl.when(~is_significant).then(pl.lit("chance"))
        .when(is_redundant).then(pl.lit("echo"))
        .when(pl.col("log_pvalue") >= decoy_threshold).then(pl.lit("like null data"))
        .otherwise(pl.lit("finding"))
    )  # fmt: skip
    table = table.with_columns(
        pvalue=pl.col("log_pvalue").exp(), log10pvalue=pl.col("log_pvalue") / math.log(10), verdict=verdict
    )
    table = table.select(*_OUTPUT_COLUMNS)
    table = table.sort("group", pl.col("verdict").cast(pl.Enum(_VERDICT_ORDER)), maintain_order=True)

    null_pvalues = decoy_pvalues[:, strata.compared_counts > 0]
    check = CalibrationCheck.from_pvalues(null_pvalues.ravel(), null_pvalues.size, _DECOY_DESCRIPTION)
    # Removing duplicates can empty the last groups, which `strata` then omits.
    omitted_group_count = group_count - len(strata.compared_counts)
    compared_counts = np.pad(strata.compared_counts.astype(np.int64), (0, omitted_group_count))
    sequence_counts = np.bincount(group_indices, minlength=group_count)
    return GroupEnrichment(table, check, sequence_counts, compared_counts, trimmed_length)
