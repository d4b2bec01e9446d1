"""Test known motifs for enrichment over controls, for central enrichment, or for a difference between two sets."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import betainc

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.errors import require
from bychance.inference.calibration import CalibrationCheck
from bychance.inference.corrections import adjust
from bychance.inference.options import ALPHA
from bychance.motifs.check import compute_log_decoy_threshold, run_calibration_check
from bychance.motifs.contrast import Contrast, select_usable_controls
from bychance.motifs.controls import RealControls
from bychance.motifs.duplicates import find_duplicates
from bychance.motifs.interspersed_repeats import REPEAT_MASK_RADIUS, is_in_interspersed_repeat
from bychance.motifs.known.best_sites import MAX_SITE_PVALUE, create_scanner, find_best_sites
from bychance.motifs.known.redundancy import adjust_qvalues_for_redundancy, cluster_motifs
from bychance.motifs.known.scanner import PwmScanner
from bychance.progress import iter_results_with_progress
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock, compute_base_frequencies, concatenate_dna_blocks
from bychance.sequences.motif import SAME_MOTIF_SIMILARITY, KnownMotif, compute_similarity

_SITE_PVALUE_THRESHOLDS = (MAX_SITE_PVALUE, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6)
_CENTRAL_SITE_PVALUE_THRESHOLDS = (MAX_SITE_PVALUE, 1e-4)
_CENTRAL_FRACTIONS = (0.05, 0.1, 0.2, 0.35, 0.5)
"""The widths of the central regions that are tested, as fractions of the sequence."""
_STRICT_RETAINED_FRACTION = 0.1
"""A motif is redundant if it retains less than this fraction of its log p-value once stronger motifs are masked."""
_LENIENT_RETAINED_FRACTION = 0.5
"""The limit for a motif that is no longer significant, or that is near-identical to the stronger motif, whose weakest
sites are not masked."""
_CALIBRATION_MASKED_MOTIF_COUNT = 5
_MAX_REPEAT_SITE_PVALUE = 3e-5
"""The rest of an interspersed repeat is masked only around sites with at most this p-value."""
_VERDICT_ORDER = ("finding", "like null data", "repeat", "echo", "chance")
_WINDOWS_PER_TASK = 1e8
_MAX_MOTIFS_PER_TASK = 100
_OUTPUT_COLUMNS = (
    "id", "name", "family", "group", "sequence_share", "control_share", "odds_ratio", "pvalue", "qvalue",
    "log10pvalue", "site_pvalue", "central_pvalue", "central_qvalue", "verdict", "echo_of",
)  # fmt: skip


class Enrichment(NamedTuple):
    """The enrichment tests of all motifs, with the calibration check of their p-values."""

    table: pl.DataFrame
    """One row per motif, sorted by verdict (`finding` first, `chance` last) and then by p-value."""
    check: CalibrationCheck


def build_paired_contrast(
    first_set: DnaBlock, second_set: DnaBlock, strand_count: int, rng: np.random.Generator
) -> tuple[Contrast, float, int]:
    """Pair sequences of `first_set` and `second_set` by GC content and length, for a two-sided test.

    Duplicates within a set count once, and sequences that occur in both sets are excluded. Return the pairs, the
    fraction of the smaller set that has a match, and the number of sequences excluded for being in both sets.
    """
    combined = concatenate_dna_blocks([first_set, second_set])
    sequence_indices = np.arange(combined.sequence_count)
    duplicate_groups = find_duplicates(combined)[0]
    is_second = sequence_indices >= first_set.sequence_count
    occurs_in_first = np.isin(duplicate_groups, duplicate_groups[~is_second])
    occurs_in_second = np.isin(duplicate_groups, duplicate_groups[is_second])
    is_shared = occurs_in_first & occurs_in_second
    is_usable = ~is_shared & (duplicate_groups == sequence_indices)
    first_set = combined.take(np.flatnonzero(is_usable & ~is_second))
    second_set = combined.take(np.flatnonzero(is_usable & is_second))
    require(
        first_set.sequence_count and second_set.sequence_count,
        "the input and --versus must each contain sequences that the other lacks; got "
        f"{first_set.sequence_count:,} and {second_set.sequence_count:,}. Is one set a copy of the other?",
    )

    control_pool, overlap = select_usable_controls(RealControls(second_set, "given"), first_set)
    cases, controls, case_indices = control_pool.match_sequences(first_set, 1, rng)
    if len(case_indices):
        # The test is two-sided, so both members of a pair must have the same number of scannable windows.
        cases = cases.take(case_indices)
        is_unknown = np.maximum(cases.codes, controls.codes) == UNKNOWN_BASE
        cases = cases.mask_bases(is_unknown)
        controls = controls.mask_bases(is_unknown)
    contrast = Contrast(cases, controls, np.arange(len(case_indices)), strand_count)
    return contrast, overlap, int(is_shared.sum())


def _compute_central_pvalue(site_starts: Int64Array, window_counts: Int64Array, has_site: BoolArray) -> float:
    """Test whether the sequences' best sites are concentrated at their centres, and return the p-value.

    The arrays have one element per sequence; `window_counts` is its number of possible starts. The result is the
    smallest binomial upper tail over `_CENTRAL_FRACTIONS`, times their number (Bonferroni), so it can exceed 1.
    """
    window_counts = window_counts[has_site]
    site_count = len(window_counts)
    if not site_count:
        return 1.0
    # Distances from the centre are doubled, so that they are integers.
    doubled_distances = np.abs(2 * site_starts[has_site] - window_counts + 1)
    region_widths = np.array(_CENTRAL_FRACTIONS)[:, None] * window_counts
    central_site_counts = (doubled_distances < region_widths).sum(axis=1)
    central_window_counts = np.where(
        window_counts % 2, 2 * np.ceil(region_widths / 2) - 1, 2 * np.ceil((region_widths - 1) / 2)
    )
    null_probabilities = (central_window_counts / window_counts).mean(axis=1)
    tails = betainc(central_site_counts.clip(1), site_count - central_site_counts + 1, null_probabilities)
    pvalues = np.where(central_site_counts, tails, 1)
    return float(pvalues.min()) * len(_CENTRAL_FRACTIONS)


def _run_zoops_test(
    case_pvalues: Float64Array, control_pvalues: Float64Array, contrast: Contrast, two_sided: bool
) -> dict[str, float]:
    """Test whether more cases than controls have a site (zero or one occurrence per sequence), and return a table row.

    `case_pvalues` and `control_pvalues` have the p-value of each sequence's best site. The test uses the threshold
    with the largest arcsine-transformed effect (`site_pvalue`), with a Bonferroni correction for thresholds and
    directions. `mask_pvalue` is the threshold at which the two fractions differ most.
    """
    thresholds = np.array(_SITE_PVALUE_THRESHOLDS)[:, None]
    case_has_site = case_pvalues <= thresholds
    control_has_site = control_pvalues <= thresholds
    # Row 0 is for the cases and row 1 for the controls, with one column per threshold.
    fractions = np.array([case_has_site @ contrast.case_weights, control_has_site @ contrast.control_weights])
    set_sizes = np.array([[len(case_pvalues)], [len(control_pvalues)]])
    smoothed_fractions = (fractions * set_sizes + 0.5) / (set_sizes + 1)
    effects = -np.diff(np.arcsin(np.sqrt(smoothed_fractions)), axis=0)[0]
    best_index = int((np.abs(effects) if two_sided else effects).argmax())

    if two_sided and effects[best_index] < 0 and len(control_pvalues):
        # In a paired contrast, cases and controls are interchangeable.
        log_pvalue = contrast.compute_log_pvalue(control_has_site[best_index], case_has_site[best_index])
    else:
        log_pvalue = contrast.compute_log_pvalue(case_has_site[best_index], control_has_site[best_index])
    test_count = len(_SITE_PVALUE_THRESHOLDS) * (2 if two_sided else 1)
    case_odds, control_odds = smoothed_fractions[:, best_index] / (1 - smoothed_fractions[:, best_index])
    return {
        "sequence_share": fractions[0, best_index],
        "control_share": fractions[1, best_index],
        "odds_ratio": case_odds / control_odds,
        "log_pvalue": min(log_pvalue + math.log(test_count), 0.0),
        "site_pvalue": _SITE_PVALUE_THRESHOLDS[best_index],
        "mask_pvalue": _SITE_PVALUE_THRESHOLDS[np.abs(fractions[0] - fractions[1]).argmax()],
    }


def _test_motif_batch(
    motifs: Sequence[KnownMotif], contrast: Contrast, background: Float64Array, two_sided: bool, seed: list[int]
) -> list[dict[str, float]]:
    """Return one table row per motif, with its enrichment test and its Bonferroni-corrected `central_pvalue`."""
    rng = np.random.default_rng(seed)
    scanner = create_scanner([motif.matrix for motif in motifs], background, contrast.strand_count)
    case_sites = find_best_sites(scanner, contrast.cases, rng)
    control_sites = find_best_sites(scanner, contrast.controls, rng)
    rows = []
    for motif_index, width in enumerate(scanner.widths):
        case_pvalues = case_sites.pvalues[motif_index]
        window_counts = contrast.cases.lengths - width + 1
        central_pvalues = [
            _compute_central_pvalue(case_sites.starts[motif_index], window_counts, case_pvalues <= threshold)
            for threshold in _CENTRAL_SITE_PVALUE_THRESHOLDS
        ]
        row = _run_zoops_test(case_pvalues, control_sites.pvalues[motif_index], contrast, two_sided)
        row["central_pvalue"] = min(min(central_pvalues) * len(central_pvalues), 1.0)
        rows.append(row)
    return rows


def _find_sites(scanner: PwmScanner, sequences: DnaBlock, max_pvalue: float) -> tuple[Int64Array, BoolArray]:
    """Return the positions of a single-motif `scanner`'s sites up to `max_pvalue`, and a mask of minus-strand ones."""
    hits = scanner.find_hits(sequences.codes)
    keep_mask = scanner.pvalues[hits.score_level] <= max_pvalue
    return hits.position[keep_mask], hits.pattern[keep_mask] == 1


class _SiteMasks:
    """Records, for each base of a contrast, the rank of the first motif whose site covers it, or -1."""

    def __init__(self, contrast: Contrast) -> None:
        self._contrast = contrast
        self.case_ranks = np.full(len(contrast.cases.codes), -1, np.int32)
        self.control_ranks = np.full(len(contrast.controls.codes), -1, np.int32)

    def mask_contrast(self, rank_limit: float = math.inf) -> Contrast:
        """Return the contrast with the sites of the motifs whose rank is less than `rank_limit` made unknown."""
        cases = self._contrast.cases.mask_bases((self.case_ranks >= 0) & (self.case_ranks < rank_limit))
        controls = self._contrast.controls.mask_bases((self.control_ranks >= 0) & (self.control_ranks < rank_limit))
        return replace(self._contrast, cases=cases, controls=controls)

    def add_sites(self, rank: int, scanner: PwmScanner, max_pvalue: float, flank_length: int = 0) -> None:
        """Assign `rank` to the unassigned bases within `flank_length` of `scanner`'s sites up to `max_pvalue`."""
        window_width = scanner.widths[0] + 2 * flank_length
        for sequences, ranks in (
            (self._contrast.cases, self.case_ranks),
            (self._contrast.controls, self.control_ranks),
        ):
            positions, _ = _find_sites(scanner, sequences, max_pvalue)
            is_covered = sequences.build_window_mask(positions - flank_length, window_width)
            ranks[is_covered & (ranks < 0)] = rank


def _is_redundant(
    test: dict[str, float], masked_test: dict[str, float], is_near_identical: bool, log_significance_cutoff: float
) -> bool:
    """Return whether a motif loses most of its log p-value from `test` to `masked_test`, which masks stronger motifs.

    A smaller loss suffices if the motif `is_near_identical` to the stronger one, or if its masked log p-value exceeds
    `log_significance_cutoff`. An effect that changes direction counts as a total loss.
    """
    retained_fraction = masked_test["log_pvalue"] / test["log_pvalue"]
    if (masked_test["odds_ratio"] < 1) != (test["odds_ratio"] < 1):
        retained_fraction = 0.0
    if is_near_identical or masked_test["log_pvalue"] > log_significance_cutoff:
        return retained_fraction < _LENIENT_RETAINED_FRACTION
    return retained_fraction < _STRICT_RETAINED_FRACTION


def _classify_significant_motifs(
    motifs: Sequence[KnownMotif],
    tests: pl.DataFrame,
    contrast: Contrast,
    background: Float64Array,
    two_sided: bool,
    seed: int,
) -> tuple[list[str | None], list[bool], CalibrationCheck]:
    """Retest each significant motif, in rank order, with the sites of the stronger independent motifs masked.

    `tests` has a row for every tested motif, and its first rows are those of `motifs`. Return, per motif, the id of
    the motif that it is redundant with (or None) and whether it is part of an interspersed repeat; and the
    calibration check on the sequences with the strongest independent motifs masked.
    """
    rng = np.random.default_rng(seed)
    site_masks = _SiteMasks(contrast)
    masked_contrast = contrast
    log_significance_cutoff = math.log(ALPHA * max(len(motifs), 1) / len(tests))
    redundant_with: list[str | None] = []
    repeat_flags = []
    independent_ranks = []
    for rank, (motif, test) in enumerate(zip(motifs, tests.iter_rows(named=True), strict=False)):
        width = len(motif.matrix)
        scanner = create_scanner([motif.matrix], background, contrast.strand_count)
        is_depleted = two_sided and test["odds_ratio"] < 1
        enriched_set = contrast.controls if is_depleted else contrast.cases
        base_ranks = site_masks.control_ranks if is_depleted else site_masks.case_ranks
        positions, is_minus = _find_sites(scanner, enriched_set, test["site_pvalue"])
        case_pvalues = find_best_sites(scanner, masked_contrast.cases, rng).pvalues[0]
        control_pvalues = find_best_sites(scanner, masked_contrast.controls, rng).pvalues[0]
        masked_test = _run_zoops_test(case_pvalues, control_pvalues, contrast, two_sided)

        site_base_ranks = base_ranks[positions[:, None] + np.arange(width)]
        overlapped_ranks = site_base_ranks[site_base_ranks >= 0]
        if len(overlapped_ranks):
            source = motifs[int(np.bincount(overlapped_ranks).argmax())]
            similarity = compute_similarity(motif.matrix, source.matrix, contrast.strand_count == 2)
            if _is_redundant(test, masked_test, similarity > SAME_MOTIF_SIMILARITY, log_significance_cutoff):
                redundant_with.append(source.id)
                repeat_flags.append(False)
                continue

        is_repeat = is_in_interspersed_repeat(enriched_set, positions, is_minus, width)
        redundant_with.append(None)
        repeat_flags.append(is_repeat)
        independent_ranks.append(rank)
        site_masks.add_sites(rank, scanner, test["mask_pvalue"])
        if is_repeat:
            site_masks.add_sites(rank, scanner, min(test["site_pvalue"], _MAX_REPEAT_SITE_PVALUE), REPEAT_MASK_RADIUS)
        masked_contrast = site_masks.mask_contrast()

    top_ranks = independent_ranks[:_CALIBRATION_MASKED_MOTIF_COUNT]
    null_contrast = site_masks.mask_contrast(rank_limit=max(top_ranks, default=0) + 1)
    null_contrast = replace(null_contrast, masked_motifs=tuple(motifs[rank].matrix for rank in top_ranks))
    return redundant_with, repeat_flags, run_calibration_check(null_contrast, rng)


def _test_motifs(
    motifs: Sequence[KnownMotif],
    contrast: Contrast,
    background: Float64Array,
    two_sided: bool,
    seed: int,
    executor: Executor,
) -> pl.DataFrame:
    """Test `motifs` in batches on `executor`, and return one row per motif with q-values, sorted by p-value."""
    base_count = len(contrast.cases.codes) + len(contrast.controls.codes)
    batch_size = int(np.clip(_WINDOWS_PER_TASK / base_count, 1, _MAX_MOTIFS_PER_TASK))
    futures = []
    for start in range(0, len(motifs), batch_size):
        batch = motifs[start : start + batch_size]
        futures.append(executor.submit(_test_motif_batch, batch, contrast, background, two_sided, [seed, start]))
    table = pl.DataFrame([row for rows in iter_results_with_progress("Testing motifs", futures) for row in rows])
    table = table.with_columns(
        id=pl.Series([motif.id for motif in motifs]),
        name=pl.Series([motif.name for motif in motifs]),
        family=pl.Series([motif.family for motif in motifs]),
        motif_index=pl.int_range(pl.len()),
        pvalue=pl.col("log_pvalue").exp(),
        log10pvalue=pl.col("log_pvalue") / math.log(10),
        qvalue=np.exp(adjust(table["log_pvalue"], log=True)),
        central_qvalue=adjust(table["central_pvalue"]),
    )
    return table.sort("log_pvalue", "central_pvalue", "motif_index")


def find_enrichment(
    motifs: Sequence[KnownMotif], contrast: Contrast, two_sided: bool, seed: int, executor: Executor
) -> Enrichment:
    """Test each of `motifs` in `contrast`, assign it a verdict, and cluster the significant ones into `group`s.

    With `two_sided`, the contrast must be paired, and depletion is tested as well as enrichment.
    """
    base_counts = contrast.cases.count_bases() + contrast.controls.count_bases()
    background = compute_base_frequencies(base_counts + 1, contrast.strand_count)
    table = _test_motifs(motifs, contrast, background, two_sided, seed, executor)

    significant_motifs = [motifs[index] for index in table.filter(pl.col("qvalue") <= ALPHA)["motif_index"]]
    redundant_with, repeat_flags, check = _classify_significant_motifs(
        significant_motifs, table, contrast, background, two_sided, seed
    )
    nonsignificant_count = len(table) - len(significant_motifs)
    is_repeat = pl.Series(repeat_flags + [False] * nonsignificant_count)
    table = table.with_columns(echo_of=pl.Series(redundant_with + [None] * nonsignificant_count, dtype=pl.String))
    verdict = (
        pl.when(pl.col("qvalue") > ALPHA).then(pl.lit("chance"))
        .when(pl.col("echo_of").is_not_null()).then(pl.lit("echo"))
        .when(is_repeat).then(pl.lit("repeat"))
        .when(pl.col("log_pvalue") >= compute_log_decoy_threshold(check)).then(pl.lit("like null data"))
        .otherwise(pl.lit("finding"))
    )  # fmt: skip
    table = adjust_qvalues_for_redundancy(table, "id").with_columns(verdict=verdict)
    table = table.sort(pl.col("verdict").cast(pl.Enum(_VERDICT_ORDER)), maintain_order=True)

    is_significant = table["qvalue"] <= ALPHA
    if not two_sided:
        is_significant |= table["central_qvalue"] <= ALPHA
    ranked_motifs = [motifs[index] for index in table["motif_index"]]
    representative_ids = cluster_motifs(ranked_motifs, is_significant.to_numpy(), contrast.strand_count == 2)
    table = table.with_columns(group=pl.Series(representative_ids))
    return Enrichment(table.select(*_OUTPUT_COLUMNS), check)
