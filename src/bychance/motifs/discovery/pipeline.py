"""The motif discovery pipeline: fit motifs, test them on held-out sequences or null sets, and list their sites."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.errors import require
from bychance.inference.calibration import CalibrationCheck
from bychance.inference.roc import compare_auc
from bychance.motifs.check import compute_log_decoy_threshold, run_calibration_check
from bychance.motifs.contrast import Contrast
from bychance.motifs.controls import Controls, Shuffles
from bychance.motifs.discovery.bias import BIAS_SIGNIFICANCE_LEVEL
from bychance.motifs.discovery.null_searches import compute_search_log_pvalues
from bychance.motifs.discovery.postprocess import (
    limit_deviation,
    reconcile_matrix_with_sites,
    trim_uninformative_flanks,
)
from bychance.motifs.discovery.ranking import rank_discoveries, select_nonredundant_motifs
from bychance.motifs.discovery.refine import refine_matrix
from bychance.motifs.discovery.results import (
    SIGNIFICANCE_EVALUE,
    STRONG_MOTIF_EVALUE,
    Discoveries,
    Discovery,
    ReportedMotif,
)
from bychance.motifs.discovery.seme import MotifFit, run_seme
from bychance.motifs.discovery.training import TrainingSet
from bychance.motifs.duplicates import DUPLICATE_UNMASKED_FRACTION, find_duplicates
from bychance.motifs.model import BIN_COUNT, STRAND_FEATURE
from bychance.motifs.options import FindOptions
from bychance.motifs.site_fdr import SiteNull
from bychance.motifs.sites import NO_SITES, build_site_mask, find_sites
from bychance.progress import iter_results_with_progress
from bychance.sequences.dna_block import DnaBlock
from bychance.sequences.motif import (
    MotifMatrix,
    compute_information_content,
    is_compositional_tract,
    reverse_complement_matrix,
)
from bychance.sequences.repeats import find_repeats_in_block

_MIN_SEQUENCES_FOR_SPLIT = 100
_HELD_OUT_FRACTION = 0.2
_MAX_SAMPLE_BASES = 1_000_000
"""A larger sample increases the run time of a step without materially changing its result."""
_THRESHOLD_SAMPLE_BASES = 400_000
_EXTRA_FIT_COUNT = 2
_MIN_WIDTH_LIMIT = 12
_MAX_WIDTH_TO_LENGTH_RATIO = 0.55
_MIN_SPECIFIC_MOTIF_BITS = 10

_REFINEMENT_CONTROLS_PER_CASE = 2
_REFINEMENT_CONFIDENCE_LEVEL = 0.2
_COMMON_REPEAT_SITES_PER_SEQUENCE = 0.1
_MAX_DEVIATION_WITHOUT_SITES = 0.1

_COLUMN_PERMUTATION_COUNT = 7
_MIN_AUROC_EXCESS = 0.15
_TRACT_RETAINED_FRACTION = 0.5
"""With its columns permuted, a compositional tract retains over this fraction of its AUROC's excess over 0.5."""


@dataclass(frozen=True)
class _HeldOutContext:
    """The inputs shared by the tasks that evaluate and refine the fitted motifs."""

    test_contrast: Contrast
    training_controls: Controls
    repeat_mask: BoolArray
    """The training bases that refinement ignores."""
    log_decoy_threshold: float
    tested_motif_count: int


@dataclass(frozen=True)
class MotifSearch:
    """A de novo search for motifs that are enriched in `bases` relative to `controls`."""

    bases: DnaBlock
    rank_bins: Int64Array
    """Each sequence's rank decile; all 0 if the sequences are unranked."""
    controls: Controls
    strand_count: int
    options: FindOptions
    executor: Executor

    def run(self) -> Discoveries:
        """Fit, test and rank motifs, and list their sites.

        Motifs are tested on held-out sequences if there are at least `_MIN_SEQUENCES_FOR_SPLIT` independent ones, and
        otherwise against searches of null sets.
        """
        rng = np.random.default_rng(self.options.seed)
        group_ids, deduplicated = find_duplicates(self.bases)
        representatives = np.unique(group_ids)
        test_indices = np.empty(0, np.int64)
        if len(representatives) >= _MIN_SEQUENCES_FOR_SPLIT:
            test_indices = _select_test_sequences(group_ids, rng)
        if len(test_indices):
            discoveries, check = self._discover_with_held_out_test(deduplicated, group_ids, test_indices, rng)
        else:
            discoveries, check = self._discover_with_null_searches(deduplicated, representatives, rng)

        sample_indices = self._subsample_sequences(np.arange(self.bases.sequence_count), rng)
        site_null = SiteNull.from_controls(self.bases.take(sample_indices), self.controls, self.strand_count, rng)
        ranked_motifs = rank_discoveries(discoveries, site_null.contrast)
        selected_motifs = select_nonredundant_motifs(ranked_motifs, site_null.shuffle_contrast, self.options.count)
        reported_motifs = list(self._build_reported_motifs(selected_motifs, site_null, rng))
        return Discoveries(reported_motifs, check, len(representatives), len(test_indices))

    @cached_property
    def _max_width(self) -> int:
        """The maximum motif width, reduced for short sequences, where most sites of a wide motif would be truncated."""
        length_limit = int(_MAX_WIDTH_TO_LENGTH_RATIO * np.median(self.bases.lengths))
        return min(self.options.max_width, max(_MIN_WIDTH_LIMIT, length_limit))

    def _subsample_sequences(self, sequence_indices: Int64Array, rng: np.random.Generator) -> Int64Array:
        """Return a sorted random subset of `sequence_indices` whose sequences total about `_MAX_SAMPLE_BASES` bases.

        At least `_MIN_SEQUENCES_FOR_SPLIT` sequences are kept, however long they are.
        """
        permuted_indices = rng.permutation(sequence_indices)
        cumulative_lengths = np.cumsum(self.bases.lengths[permuted_indices])
        sample_size = max(np.searchsorted(cumulative_lengths, _MAX_SAMPLE_BASES), _MIN_SEQUENCES_FOR_SPLIT)
        return np.sort(permuted_indices[:sample_size])

    def _discover_with_held_out_test(
        self, deduplicated: DnaBlock, group_ids: Int64Array, test_indices: Int64Array, rng: np.random.Generator
    ) -> tuple[list[Discovery], CalibrationCheck]:
        """Fit motifs to the duplicate groups outside `test_indices`, and test them on the sequences in it.

        `group_ids` and `deduplicated` are the results of `find_duplicates`.
        """
        training_controls, test_controls = self.controls.split_train_test(rng)
        training_indices = self._subsample_sequences(np.flatnonzero(~np.isin(group_ids, test_indices)), rng)
        training_bases = deduplicated.take(training_indices)
        training_set = TrainingSet(
            bases=training_bases,
            rank_bins=self.rank_bins[training_indices],
            background=training_controls.fit_background(training_bases, self.strand_count == 2),
            strand_count=self.strand_count,
            max_width=self._max_width,
            unmasked_bases=self.bases.take(training_indices),
        )
        fits = run_seme(training_set, self.options.count + _EXTRA_FIT_COUNT, rng, self.executor.map)

        training_contrast = Contrast.from_controls(
            training_bases, training_controls, self.strand_count, rng, _THRESHOLD_SAMPLE_BASES
        )
        test_contrast = Contrast.from_controls(self.bases.take(test_indices), test_controls, self.strand_count, rng)
        log_pvalues, masked_test_contrast = _compute_held_out_log_pvalues(
            fits, training_contrast, training_set.rank_bins, test_contrast, self.rank_bins[test_indices]
        )
        check = run_calibration_check(masked_test_contrast, rng)

        context = _HeldOutContext(
            test_contrast=test_contrast,
            training_controls=training_controls,
            repeat_mask=_build_common_repeat_mask(training_bases, fits),
            log_decoy_threshold=compute_log_decoy_threshold(check),
            tested_motif_count=len(fits),
        )
        futures = [
            self.executor.submit(self._evaluate_fit, fit, log_pvalue, context, task_rng)
            for fit, log_pvalue, task_rng in zip(fits, log_pvalues, rng.spawn(len(fits)), strict=True)
        ]
        return list(iter_results_with_progress("Refining", futures)), check

    def _evaluate_fit(
        self, fit: MotifFit, log_pvalue: float, context: _HeldOutContext, rng: np.random.Generator
    ) -> Discovery:
        """Build the `Discovery` for `fit` from its held-out `log_pvalue`, and refine it if it is a strong finding."""
        # Real DNA differs slightly from any control, and a diffuse matrix can sum those differences to significance.
        is_diffuse = compute_information_content(fit.matrix).sum() < _MIN_SPECIFIC_MOTIF_BITS
        is_background_misfit = fit.evidence < 0 and is_diffuse
        discovery = Discovery(
            fit=fit,
            matrix=fit.matrix,
            log_pvalue=log_pvalue,
            log_evalue=log_pvalue + math.log(context.tested_motif_count),
            is_separated_from_decoys=log_pvalue < context.log_decoy_threshold and not is_background_misfit,
            held_out_roc=context.test_contrast.compute_roc(fit.matrix),
            is_tract=is_order_independent_tract(fit.matrix, fit.bases, self.strand_count, self.options.seed),
        )
        if discovery.log_evalue > math.log(STRONG_MOTIF_EVALUE) or discovery.verdict != "finding":
            return discovery
        return self._refine_discovery(discovery, context, rng)

    def _refine_discovery(self, discovery: Discovery, context: _HeldOutContext, rng: np.random.Generator) -> Discovery:
        """Refine the matrix on the training sequences, and keep the result only if the held-out AUROC improves.

        Where the EM model is correct, refinement can only add noise.
        """
        cases = discovery.fit.bases.mask_bases(context.repeat_mask)
        matched_sets = context.training_controls.match_sequences(cases, _REFINEMENT_CONTROLS_PER_CASE, rng)
        contrast = Contrast(*matched_sets, self.strand_count)
        refined_matrix = discovery.matrix
        if len(contrast.case_indices):
            refined_matrix = trim_uninformative_flanks(refine_matrix(discovery.matrix, contrast, rng))
        refined_roc = context.test_contrast.compute_roc(refined_matrix)
        if not refined_roc or not discovery.held_out_roc:
            return discovery
        auroc_difference = compare_auc(refined_roc, discovery.held_out_roc, _REFINEMENT_CONFIDENCE_LEVEL)
        if auroc_difference.low > 0:
            return replace(discovery, matrix=refined_matrix, held_out_roc=refined_roc)
        return discovery

    def _discover_with_null_searches(
        self, deduplicated: DnaBlock, representatives: Int64Array, rng: np.random.Generator
    ) -> tuple[list[Discovery], CalibrationCheck]:
        """Fit motifs to all of `deduplicated`, and test them by repeating the search on null sets.

        `representatives` are the indices of one sequence per duplicate group, on which the calibration check runs.
        """
        # A masked duplicate retains only a few bases at its ends.
        known_base_counts = deduplicated.count_known_bases()
        usable_indices = np.flatnonzero(
            known_base_counts > DUPLICATE_UNMASKED_FRACTION * self.bases.count_known_bases()
        )
        base_count = known_base_counts[usable_indices].sum()
        require(
            base_count <= _MAX_SAMPLE_BASES,
            f"a set of fewer than {_MIN_SEQUENCES_FOR_SPLIT} independent sequences is limited to "
            f"{_MAX_SAMPLE_BASES:,} bases in total; got {base_count:,}. Split the sequences into shorter ones, such as "
            "windows around peaks",
        )
        null_sets = self.controls.build_null_sets(deduplicated.take(usable_indices), self.strand_count == 2)
        training_set = TrainingSet(
            null_sets.cases, self.rank_bins[usable_indices], null_sets.background, self.strand_count, self._max_width
        )
        fits = run_seme(training_set, self.options.count, rng)

        def run_null_search(search_rng: np.random.Generator) -> float:
            """Search one null set, and return the maximum evidence of its motifs; minus infinity if it has none."""
            null_training_set = replace(training_set, bases=null_sets.draw_null_set(search_rng))
            null_fits = run_seme(null_training_set, self.options.count, search_rng)
            return max((fit.evidence for fit in null_fits), default=-math.inf)

        contrast = Contrast.from_controls(self.bases.take(representatives), self.controls, self.strand_count, rng)
        log_pvalues = np.zeros(len(fits))
        if fits and len(contrast.case_indices):
            evidence = np.array([fit.evidence for fit in fits])
            log_pvalues = compute_search_log_pvalues(evidence, run_null_search, rng, self.executor)
        discoveries = []
        for fit, log_pvalue in zip(fits, log_pvalues.tolist(), strict=True):
            is_tract = is_order_independent_tract(fit.matrix, fit.bases, self.strand_count, self.options.seed)
            # The null maxima already account for multiple testing, so the p-value serves as the E-value.
            discovery = Discovery(fit, fit.matrix, log_pvalue, log_evalue=log_pvalue, is_tract=is_tract)
            discoveries.append(discovery)
            if discovery.is_significant:
                threshold = contrast.select_threshold(contrast.score_best_sites(fit.matrix))
                contrast = contrast.mask_motif(fit.matrix, threshold)
        return discoveries, run_calibration_check(contrast, rng)

    def _build_reported_motifs(
        self, discoveries: list[Discovery], site_null: SiteNull, rng: np.random.Generator
    ) -> Iterator[ReportedMotif]:
        """Yield each of the `discoveries` with its final matrix, site list and estimated prevalence.

        The sites of a finding are masked for later motifs, whose matrices would otherwise drift towards them.
        """
        bases = self.bases
        for discovery in discoveries:
            fitted_matrix, matrix, bias = _orient_to_preferred_strand(discovery)
            sequence_fraction = site_null.estimate_sequence_fraction(fitted_matrix, rng)
            threshold = math.inf
            site_fdr = None
            if discovery.is_significant and discovery.is_separated_from_decoys:
                matrix, site_list = reconcile_matrix_with_sites(
                    matrix, sequence_fraction, site_null, self.options.site_fdr
                )
                sample_sites, threshold, site_fdr = site_list
            sites = NO_SITES
            control_fraction = 0.0
            if threshold < math.inf:
                sites = find_sites(bases, matrix, threshold, self.strand_count)
                contrast = site_null.contrast
                control_has_site = contrast.score_best_sites(matrix).controls >= threshold
                control_fraction = float(contrast.control_weights @ control_has_site)
                if discovery.verdict == "finding":
                    bases = bases.mask_bases(build_site_mask(bases, sites, len(matrix)))
                    sample_mask = build_site_mask(site_null.shuffle_contrast.cases, sample_sites, len(matrix))
                    site_null = site_null.mask_bases(sample_mask)
            elif len(matrix) == len(fitted_matrix):
                # With no listed site, the matrix must describe the sites that EM found.
                matrix = limit_deviation(matrix, fitted_matrix, _MAX_DEVIATION_WITHOUT_SITES)
            else:
                matrix = fitted_matrix
            yield ReportedMotif(
                discovery, matrix, bias, sites, threshold, site_fdr, sequence_fraction, control_fraction
            )


def _orient_to_preferred_strand(discovery: Discovery) -> tuple[MotifMatrix, MotifMatrix, Float64Array]:
    """Return the fitted matrix, the final matrix and the bias factors of `discovery`.

    All three are reverse-complemented if the sites significantly favour the minus strand.
    """
    fit = discovery.fit
    bias = fit.mixture.bias.copy()
    plus_factor, minus_factor = bias[STRAND_FEATURE, :2]
    if fit.bias_pvalues[STRAND_FEATURE] <= BIAS_SIGNIFICANCE_LEVEL and minus_factor > plus_factor:
        bias[STRAND_FEATURE, :2] = minus_factor, plus_factor
        return reverse_complement_matrix(fit.matrix), reverse_complement_matrix(discovery.matrix), bias
    return fit.matrix, discovery.matrix, bias


def _compute_held_out_log_pvalues(
    fits: list[MotifFit],
    training_contrast: Contrast,
    training_rank_bins: Int64Array,
    test_contrast: Contrast,
    test_rank_bins: Int64Array,
) -> tuple[list[float], Contrast]:
    """Test each of the `fits` in `test_contrast`, at a score threshold selected in `training_contrast`.

    The sites of each significant motif are masked before the next is tested, so that redundant motifs do not pass.
    Return the log p-values, and `test_contrast` with all those sites masked.
    """
    log_pvalues = []
    for fit in fits:
        training_scores = training_contrast.score_best_sites(fit.matrix, fit.mixture.bias, training_rank_bins)
        threshold = training_contrast.select_threshold(training_scores)
        test_scores = test_contrast.score_best_sites(fit.matrix, fit.mixture.bias, test_rank_bins)
        log_pvalue = test_contrast.compute_log_pvalue(test_scores.cases >= threshold, test_scores.controls >= threshold)
        log_pvalues.append(log_pvalue)
        if log_pvalue < math.log(SIGNIFICANCE_EVALUE / len(fits)):
            masking_threshold = training_contrast.select_threshold(training_contrast.score_best_sites(fit.matrix))
            training_contrast = training_contrast.mask_motif(fit.matrix, masking_threshold)
            test_contrast = test_contrast.mask_motif(fit.matrix, masking_threshold)
    return log_pvalues, test_contrast


def is_order_independent_tract(matrix: MotifMatrix, bases: DnaBlock, strand_count: int, seed: int) -> bool:
    """Return whether a weak, compositionally skewed `matrix` describes only base composition, and not base order.

    That holds if its AUROC for `bases` against shuffles is low, or is largely retained when its columns are permuted.
    The Shine-Dalgarno motif AGGAGG is skewed, but depends on order.
    """
    if not is_compositional_tract(matrix):
        return False
    rng = np.random.default_rng(seed)
    sample_size = max(_THRESHOLD_SAMPLE_BASES * bases.sequence_count // len(bases.codes), 1)
    sample = bases.take(rng.permutation(bases.sequence_count)[:sample_size])
    contrast = Contrast.from_controls(sample, Shuffles(), strand_count, rng, _THRESHOLD_SAMPLE_BASES)
    permuted_matrices = [rng.permutation(matrix) for _ in range(_COLUMN_PERMUTATION_COUNT)]
    curves = map(contrast.compute_roc, [matrix, *permuted_matrices])
    auroc_excess, *permuted_excesses = (curve.auc - 0.5 for curve in curves if curve)
    if auroc_excess < _MIN_AUROC_EXCESS:
        return True
    return float(np.median(permuted_excesses)) > _TRACT_RETAINED_FRACTION * auroc_excess


def _build_common_repeat_mask(bases: DnaBlock, fits: list[MotifFit]) -> BoolArray:
    """Return a mask of the simple repeats in `bases` if any of the `fits` is a common one, otherwise all false.

    Refinement would adapt a motif's flanks to match common repeats too.
    """
    for fit in fits:
        if fit.repeat == "simple" and len(fit.starts) > _COMMON_REPEAT_SITES_PER_SEQUENCE * fit.bases.sequence_count:
            return find_repeats_in_block(bases)
    return np.zeros(len(bases.codes), np.bool_)


def _select_test_sequences(group_ids: Int64Array, rng: np.random.Generator) -> Int64Array:
    """Hold out `_HELD_OUT_FRACTION` of the duplicate groups, and return the sorted index of each one's first sequence.

    Groups larger than both the median and 1% of the sequences stay in training, which can use all their members.
    """
    representatives, group_sizes = np.unique(group_ids, return_counts=True)
    max_group_size = max(np.median(group_sizes), len(group_ids) / 100)
    eligible_indices = representatives[group_sizes <= max_group_size]
    test_size = min(round(_HELD_OUT_FRACTION * len(representatives)), len(eligible_indices))
    return np.sort(rng.choice(eligible_indices, test_size, replace=False))


def assign_rank_bins(strengths: Float64Array | None, sequence_count: int) -> Int64Array:
    """Return each sequence's rank decile by decreasing `strengths`, or all 0 if `strengths` is None.

    Tied sequences get the same bin, so the result does not depend on the order of the input file.
    """
    if strengths is None:
        return np.zeros(sequence_count, np.int64)
    ranks = np.searchsorted(np.sort(-strengths), -strengths)
    return ranks * BIN_COUNT // sequence_count
