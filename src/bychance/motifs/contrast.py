"""Testing whether a motif occurs in more input sequences (cases) than matched controls.

Only the best site of each sequence counts: the model is zero or one occurrence per sequence (ZOOPS).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.inference.matched import compute_matched_log_pvalue
from bychance.inference.roc import Roc, roc
from bychance.motifs.controls import GC_BIN_COUNT, Controls, RealControls, assign_gc_bins
from bychance.motifs.duplicates import select_independent_sequences
from bychance.motifs.model import (
    FEATURE_COUNT,
    NO_SITE_SCORE,
    POSITION_FEATURE,
    RANK_FEATURE,
    STRAND_FEATURE,
    build_pwm,
    find_best_sites,
)
from bychance.motifs.sites import mask_motif_sites
from bychance.sequences.dna_block import DnaBlock
from bychance.sequences.motif import MotifMatrix

SCORE_TOLERANCE = 1e-3
"""Subtracted from thresholds, so that a site passes on either strand despite floating-point rounding."""
MIN_OVERLAP = 0.04
"""The minimum fraction of the smaller of cases and controls that must have a match in the other set."""
_DEFAULT_MAX_CONTROL_BASES = 1_000_000
_MAX_CONTROLS_PER_CASE = 20
_MAX_CONTROL_HIT_RATE = 0.35


def sum_weights_at_thresholds(scores: Float64Array, weights: Float64Array, thresholds: Float64Array) -> Float64Array:
    """Return, for each of the `thresholds`, the sum of the `weights` whose `scores` are at least that threshold."""
    ascending_order = np.argsort(scores)
    tail_sums = np.cumsum(weights[ascending_order][::-1])[::-1]
    first_passing_indices = np.searchsorted(scores[ascending_order], thresholds)
    return np.append(tail_sums, 0)[first_passing_indices]


def select_usable_controls(controls: Controls, cases: DnaBlock) -> tuple[Controls, float]:
    """Deduplicate `controls`, and return them with their overlap with `cases`.

    The overlap is the fraction of the smaller set that has a GC- and length-matched sequence in the other; 1 for
    shuffles. Below `MIN_OVERLAP` the few matched sequences are unrepresentative, so all controls are dropped.
    """
    if not isinstance(controls, RealControls):
        return controls, 1.0
    if controls.kind != "genome":
        controls = RealControls(select_independent_sequences(controls.bases), controls.kind)
    matched_sets = controls.match_sequences(cases, 1, np.random.default_rng(0))
    smaller_set_size = min(cases.sequence_count, controls.bases.sequence_count)
    overlap = len(matched_sets.case_indices) / max(smaller_set_size, 1)
    if overlap < MIN_OVERLAP:
        no_sequences = controls.bases.take(np.arange(0))
        controls = RealControls(no_sequences, controls.kind)
    return controls, overlap


class BestScores(NamedTuple):
    """The score of the best site in each case and in each control, in nats."""

    cases: Float64Array
    controls: Float64Array


@dataclass(frozen=True)
class Contrast:
    """A matched case-control design. The first three fields are those of `MatchedSets`."""

    cases: DnaBlock
    controls: DnaBlock
    case_indices: Int64Array
    """The index of the case that each control is matched to."""
    strand_count: int
    masked_motifs: tuple[MotifMatrix, ...] = ()
    """The motifs whose sites have been replaced by unknown bases."""

    @classmethod
    def from_controls(
        cls,
        cases: DnaBlock,
        controls: Controls,
        strand_count: int,
        rng: np.random.Generator,
        max_control_bases: int = _DEFAULT_MAX_CONTROL_BASES,
    ) -> Self:
        """Match `controls` to `cases`, requesting as many per case as fit in `max_control_bases`, but at least one."""
        controls_per_case = int(np.clip(max_control_bases // len(cases.codes), 1, _MAX_CONTROLS_PER_CASE))
        return cls(*controls.match_sequences(cases, controls_per_case, rng), strand_count)

    @cached_property
    def _control_counts(self) -> Int64Array:
        """The number of controls matched to each case."""
        return np.bincount(self.case_indices, minlength=self.cases.sequence_count)

    @cached_property
    def control_known_base_counts(self) -> Int64Array:
        """The number of unambiguous, unmasked bases in each control."""
        return self.controls.count_known_bases()

    @cached_property
    def _weights(self) -> tuple[Float64Array, Float64Array]:
        """The weights of the cases and of the controls, post-stratified by the GC bin of the case."""
        case_bins = assign_gc_bins(self.cases)
        control_bins = case_bins[self.case_indices]
        cases_per_bin = np.bincount(case_bins, minlength=GC_BIN_COUNT)
        controls_per_bin = np.bincount(control_bins, minlength=GC_BIN_COUNT)
        has_no_controls = not len(self.case_indices)
        is_included = (controls_per_bin[case_bins] > 0) | has_no_controls
        included_count = is_included.sum()
        cases_per_control = cases_per_bin / controls_per_bin.clip(1)
        return is_included / included_count, cases_per_control[control_bins] / included_count

    @property
    def case_weights(self) -> Float64Array:
        """Weights for computing fractions of the cases: uniform, but 0 for a case whose GC bin has no control."""
        return self._weights[0]

    @property
    def control_weights(self) -> Float64Array:
        """Weights for computing fractions of the controls, which give them the GC distribution of weighted cases."""
        return self._weights[1]

    def score_best_sites(
        self, matrix: MotifMatrix, bias: Float64Array | None = None, rank_bins: Int64Array | None = None
    ) -> BestScores:
        """Return the best PWM score of `matrix` in each case and in each control.

        `bias`, of shape (features, bins), holds odds factors whose logs are added for a site's position and strand,
        and for its rank if the cases' `rank_bins` are specified. A control takes the rank of its case.
        """
        log_bias = np.zeros((FEATURE_COUNT, 1)) if bias is None else np.log(bias)
        bias_scores = log_bias[POSITION_FEATURE, :, None] + np.resize(log_bias[STRAND_FEATURE], 2)
        pwm = build_pwm(matrix)
        case_scores = find_best_sites(self.cases, pwm, self.strand_count, bias_scores).score
        control_scores = find_best_sites(self.controls, pwm, self.strand_count, bias_scores).score
        rank_scores = np.zeros(len(case_scores)) if rank_bins is None else log_bias[RANK_FEATURE, rank_bins]
        return BestScores(case_scores + rank_scores, control_scores + rank_scores[self.case_indices])

    def compute_roc(self, matrix: MotifMatrix) -> Roc | None:
        """Return the ROC curve of best-site scores for matched cases against controls, or None without controls.

        If the cases have unequal numbers of controls, only the first control of each is used.
        """
        if not len(self.case_indices):
            return None
        matched_cases, first_controls = np.unique(self.case_indices, return_index=True)
        case_scores, control_scores = self.score_best_sites(matrix)
        if np.ptp(self._control_counts[matched_cases]):
            control_scores = control_scores[first_controls]
        scores = np.append(case_scores[matched_cases], control_scores)
        is_case = np.arange(len(scores)) < len(matched_cases)
        return roc(scores, is_case)

    def select_threshold(self, scores: BestScores) -> float:
        """Return the score threshold that maximises the likelihood ratio of unequal hit rates in cases and controls.

        A threshold is eligible if the cases' rate is the higher one and the controls' is at most
        `_MAX_CONTROL_HIT_RATE`. Fall back to the highest case score, or to infinity if no case has a valid window.
        """
        thresholds = np.unique(scores.cases[scores.cases > NO_SITE_SCORE])
        if not len(thresholds):
            return np.inf
        # Row 0 is the cases and row 1 the controls. There is one column per threshold.
        set_sizes = np.array([[np.count_nonzero(self.case_weights)], [self.controls.sequence_count]])
        hit_counts = set_sizes * [
            sum_weights_at_thresholds(scores.cases, self.case_weights, thresholds),
            sum_weights_at_thresholds(scores.controls, self.control_weights, thresholds),
        ]
        hit_rates = (hit_counts + 0.5) / (set_sizes + 1)
        pooled_rates = (hit_counts.sum(axis=0) + 1) / (set_sizes.sum() + 2)
        hit_terms = hit_counts * np.log(hit_rates / pooled_rates)
        miss_terms = (set_sizes - hit_counts) * np.log((1 - hit_rates) / (1 - pooled_rates))
        log_likelihood_ratios = (hit_terms + miss_terms).sum(axis=0)

        case_rates, control_rates = hit_rates
        is_eligible = (case_rates > control_rates) & (control_rates <= _MAX_CONTROL_HIT_RATE)
        best_index = np.where(is_eligible, log_likelihood_ratios, -np.inf).argmax() if is_eligible.any() else -1
        return float(thresholds[best_index]) - SCORE_TOLERANCE

    def mask_motif(self, matrix: MotifMatrix, threshold: float) -> Self:
        """Return a copy with the sites of `matrix` that reach `threshold` nats masked in cases and controls."""
        return replace(
            self,
            cases=mask_motif_sites(self.cases, matrix, threshold, self.strand_count),
            controls=mask_motif_sites(self.controls, matrix, threshold, self.strand_count),
            masked_motifs=(*self.masked_motifs, matrix),
        )

    def compute_log_pvalue(self, case_has_site: BoolArray, control_has_site: BoolArray) -> float:
        """Return the log p-value of the one-sided exact test of each case against its matched controls."""
        control_hit_counts = np.bincount(self.case_indices[control_has_site], minlength=len(case_has_site))
        case_exposure_fractions = 1 / (1 + self._control_counts)
        return compute_matched_log_pvalue(case_has_site, control_hit_counts, case_exposure_fractions)
