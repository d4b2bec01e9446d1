"""Selecting sites at a false discovery rate (FDR), and estimating the fraction of sequences with a true site."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bychance.arrays import BoolArray, Float64Array
from bychance.motifs.contrast import SCORE_TOLERANCE, Contrast, sum_weights_at_thresholds
from bychance.motifs.controls import Controls, Shuffles
from bychance.motifs.model import build_pwm
from bychance.motifs.sites import Sites, find_sites
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock
from bychance.sequences.motif import MotifMatrix, compute_information_content

_MIN_SITE_SCORE = 2.0
_MAX_LOCAL_FDR = 0.87
"""The list ends where further windows would be nearly all false positives, even if the overall FDR allows more."""
_MAX_CONTROL_TO_SHUFFLE_RATIO = 2.0
_MIN_BITS_FOR_POWER_CORRECTION = 8
"""Below this information content, a motif's weaker sites are indistinguishable from background and are not imputed."""
_SIMULATED_SITE_COUNT = 2000
_MISSED_SITE_FRACTION = 0.3
_MAX_SHUFFLE_HIT_RATE = 0.5
_MAX_MEAN_EXTRA_SITES = 10
_EXTRA_SITE_GRID_SIZE = 201


class SiteList(NamedTuple):
    """The sites of a motif that pass an FDR threshold."""

    sites: Sites
    threshold: float
    """The minimum score in nats; infinite if no threshold achieves the requested FDR."""
    fdr: float
    """The estimated FDR of the list; for an empty list, the lowest FDR that any threshold achieves."""


@dataclass(frozen=True)
class SiteNull:
    """Sequences, with the controls that estimate the null distribution of their window scores."""

    shuffle_contrast: Contrast
    real_dna_contrast: Contrast | None

    @classmethod
    def from_controls(cls, cases: DnaBlock, controls: Controls, strand_count: int, rng: np.random.Generator) -> Self:
        """Match `cases` with their shuffles, and also with `controls` if those are real DNA."""
        shuffle_contrast = Contrast.from_controls(cases, Shuffles(), strand_count, rng)
        if isinstance(controls, Shuffles):
            return cls(shuffle_contrast, None)
        return cls(shuffle_contrast, Contrast.from_controls(cases, controls, strand_count, rng))

    @property
    def contrast(self) -> Contrast:
        """The contrast with the controls that the user selected: real DNA if there is any, otherwise shuffles."""
        return self.real_dna_contrast or self.shuffle_contrast

    def _estimate_false_site_counts(
        self, matrix: MotifMatrix, thresholds: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """Return two estimates of the number of random sites in the cases at each of the `thresholds`.

        The first uses real-DNA controls if there are any, and otherwise equals the second, which uses shuffles.
        """
        shuffle_counts = self._count_scaled_control_sites(self.shuffle_contrast, matrix, thresholds)
        if self.real_dna_contrast is None or not len(self.real_dna_contrast.case_indices):
            return shuffle_counts, shuffle_counts
        control_counts = self._count_scaled_control_sites(self.real_dna_contrast, matrix, thresholds)
        # A count far above the shuffles' includes true sites. One far below it comes from too small a sample.
        min_counts = shuffle_counts / _MAX_CONTROL_TO_SHUFFLE_RATIO
        max_counts = shuffle_counts * _MAX_CONTROL_TO_SHUFFLE_RATIO
        return control_counts.clip(min_counts, max_counts), shuffle_counts

    def _count_scaled_control_sites(
        self, contrast: Contrast, matrix: MotifMatrix, thresholds: Float64Array
    ) -> Float64Array:
        """Count the sites in `contrast.controls` at each of the `thresholds`, scaled to the cases' known bases.

        A pseudocount of one site is added, since observing no site does not imply a rate of zero.
        """
        sites = find_sites(contrast.controls, matrix, float(thresholds.min()), contrast.strand_count)
        weights = contrast.control_weights
        case_base_count = np.count_nonzero(self.shuffle_contrast.cases.codes < UNKNOWN_BASE)
        scale = case_base_count / (weights @ contrast.control_known_base_counts)
        weighted_counts = sum_weights_at_thresholds(sites.score, weights[sites.sequence_index], thresholds)
        return scale * (weighted_counts + weights.mean())

    def select_sites(self, matrix: MotifMatrix, max_fdr: float, min_site_count: float) -> SiteList:
        """Return the sites of `matrix` in the cases, at a threshold whose estimated FDR is at most `max_fdr`.

        A threshold must yield at least `min_site_count` sites: a shorter list could pass through sampling noise, and
        would not represent the motif.
        """
        sites = find_sites(self.shuffle_contrast.cases, matrix, _MIN_SITE_SCORE, self.shuffle_contrast.strand_count)
        thresholds = np.append(np.unique(sites.score) - SCORE_TOLERANCE, np.inf)
        observed_counts = sum_weights_at_thresholds(sites.score, np.ones(len(sites.score)), thresholds)
        false_counts, _ = self._estimate_false_site_counts(matrix, thresholds)
        fdrs = np.where(observed_counts >= min_site_count, false_counts / observed_counts.clip(1), 1).clip(None, 1)
        if fdrs.min() <= max_fdr:
            # The utility peaks at the threshold where the local FDR reaches `max_local_fdr`.
            max_local_fdr = max(_MAX_LOCAL_FDR, max_fdr)
            utilities = np.where(fdrs <= max_fdr, observed_counts - false_counts / max_local_fdr, -np.inf)
            # Take the highest threshold within one site of the peak, so that a single window cannot lower it.
            best_index = np.flatnonzero(utilities >= utilities.max() - 1)[-1]
            threshold = thresholds[best_index]
            fdr = fdrs[best_index]
        else:
            threshold = np.inf
            fdr = fdrs.min()
        keep_mask = sites.score >= threshold
        selected_sites = Sites(*(column[keep_mask] for column in sites))
        return SiteList(selected_sites, float(threshold), float(fdr))

    def estimate_sequence_fraction(self, matrix: MotifMatrix, rng: np.random.Generator) -> float:
        """Estimate the fraction of the cases that contain a true site of `matrix`.

        The estimate is the excess fraction of cases with a hit, at a threshold that most true sites reach, divided by
        the power to detect a sequence at that threshold. The power is higher if sequences have several sites.
        """
        contrast = self.shuffle_contrast
        cases = contrast.cases
        uniform_draws = rng.random((_SIMULATED_SITE_COUNT, len(matrix), 1))
        simulated_codes = (uniform_draws > matrix.cumsum(axis=1)[:, :3]).sum(axis=2)
        simulated_scores = build_pwm(matrix)[np.arange(len(matrix)), simulated_codes].sum(axis=1)
        best_scores = contrast.score_best_sites(matrix)
        threshold = max(
            np.quantile(simulated_scores, _MISSED_SITE_FRACTION),
            np.quantile(best_scores.controls, 1 - _MAX_SHUFFLE_HIT_RATE),
        )
        threshold = min(threshold, simulated_scores.max()) - SCORE_TOLERANCE

        false_counts, shuffle_counts = self._estimate_false_site_counts(matrix, np.array([threshold]))
        false_site_count = false_counts.item()
        unmasked_fraction = cases.count_known_bases().mean() / contrast.control_known_base_counts.mean()
        # With Poisson hits, multiplying the rate by a factor raises the probability of no hit to that power.
        rate_ratio = unmasked_fraction * false_site_count / shuffle_counts.item()
        null_miss_probability = (best_scores.controls < threshold).mean() ** rate_ratio
        excess_fraction = 1 - (best_scores.cases < threshold).mean() / max(null_miss_probability, 1e-9)
        if excess_fraction <= 0 or compute_information_content(matrix).sum() < _MIN_BITS_FOR_POWER_CORRECTION:
            return max(float(excess_fraction), 0.0)

        observed_site_count = len(find_sites(cases, matrix, threshold, contrast.strand_count).start)
        excess_site_count = observed_site_count - false_site_count
        hits_per_detected_sequence = excess_site_count / (excess_fraction * cases.sequence_count)
        site_sensitivity = (simulated_scores >= threshold).mean()
        power = _estimate_detection_power(site_sensitivity, hits_per_detected_sequence)
        return min(float(excess_fraction / power), 1.0)

    def mask_bases(self, mask: BoolArray) -> Self:
        """Return a copy in which the cases of the shuffle contrast have unknown bases where `mask` is true."""
        masked_cases = self.shuffle_contrast.cases.mask_bases(mask)
        return replace(self, shuffle_contrast=replace(self.shuffle_contrast, cases=masked_cases))


def _estimate_detection_power(site_sensitivity: float, hits_per_detected_sequence: float) -> float:
    """Return the probability of detecting at least one site in a sequence that has true sites.

    Such a sequence has 1 + Poisson(m) sites, each detected with probability s = `site_sensitivity`, so the power is
    1 - (1 - s) exp(-m s). The mean m is interpolated from `hits_per_detected_sequence` = (1 + m) s / power.
    """
    mean_extra_sites = np.linspace(0, _MAX_MEAN_EXTRA_SITES, _EXTRA_SITE_GRID_SIZE)
    powers = 1 - (1 - site_sensitivity) * np.exp(-mean_extra_sites * site_sensitivity)
    expected_hits = (1 + mean_extra_sites) * site_sensitivity / powers
    return float(np.interp(hits_per_detected_sequence, expected_hits, powers))
