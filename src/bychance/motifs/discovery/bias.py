"""Permutation tests for position, rank and strand bias in the sites of a motif.

Sites in one sequence are not independent, so each chi-square statistic is compared with permutations of whole
sequences: ranks are shuffled, strands are flipped, and positions are rotated cyclically.
"""

import numpy as np

from bychance.arrays import Float64Array, Int64Array
from bychance.kernel import draw_random_below, kernel
from bychance.motifs.discovery.em import Mixture, WindowSample, compute_posteriors, create_unbiased_mixture
from bychance.motifs.model import BIN_COUNT, FEATURE_COUNT, POSITION_FEATURE, RANK_FEATURE, STRAND_FEATURE

BIAS_SIGNIFICANCE_LEVEL = 0.05
_PERMUTATION_COUNT = 999
_MAX_EXCEEDANCE_COUNT = 20
_INTERIM_PERMUTATION_COUNT = 100
_DECISIVE_RATIO = 5
"""A statistic this many times the largest of the interim permutations is assumed to exceed all the others too."""
_TIE_TOLERANCE = 1e-9
_MIN_EXPECTED_SITES = 1e-3


def compute_bias_pvalues(
    sample: WindowSample, mixture: Mixture, rank_bins: Int64Array, rng: np.random.Generator
) -> Float64Array:
    """Return the p-values for position, rank and strand bias, from posteriors computed without any bias.

    `rank_bins` is each sequence's rank decile. The rank p-value is NaN for unranked sequences, and the strand p-value
    for a single-strand search.
    """
    unbiased_mixture = create_unbiased_mixture(mixture.matrix, mixture.site_fraction)
    # Cap the weighted posteriors: the large weight of a rarely sampled window would only add noise.
    posteriors = np.minimum(compute_posteriors(sample, unbiased_mixture), 1)
    sequence_count = len(rank_bins)
    position_cells = sample.sequence_index * BIN_COUNT + sample.bins[:, POSITION_FEATURE]
    sites_by_position = np.bincount(position_cells, posteriors, sequence_count * BIN_COUNT).reshape(-1, BIN_COUNT)
    strand_cells = sample.sequence_index * 2 + sample.is_minus
    sites_by_strand = np.bincount(strand_cells, posteriors, sequence_count * 2).reshape(-1, 2)
    sites_per_sequence = sites_by_position.sum(axis=1)
    windows_per_sequence = sample.sequence_window_counts.sum(axis=1)
    has_sites = sites_per_sequence > _MIN_EXPECTED_SITES

    rng_state = rng.integers(1 << 62, size=1)
    no_rank_bins = rank_bins[:0]
    pvalues = np.full(FEATURE_COUNT, np.nan)
    sites_per_window = sites_per_sequence / np.maximum(windows_per_sequence, 1)
    position_residuals = sites_by_position - sample.sequence_window_counts * sites_per_window[:, None]
    pvalues[POSITION_FEATURE] = _compute_permutation_pvalue(
        position_residuals[has_sites], sample.bin_window_counts[POSITION_FEATURE], no_rank_bins, rng_state
    )
    if rank_bins.any():
        expected_sites = windows_per_sequence * sites_per_sequence.sum() / windows_per_sequence.sum()
        rank_residuals = sites_per_sequence - expected_sites
        pvalues[RANK_FEATURE] = _compute_permutation_pvalue(
            rank_residuals[:, None], sample.bin_window_counts[RANK_FEATURE], rank_bins.copy(), rng_state
        )
    has_minus_strand = sample.bin_window_counts[STRAND_FEATURE, 1] > 0
    if has_minus_strand:
        strand_residuals = sites_by_strand - sites_per_sequence[:, None] / 2
        pvalues[STRAND_FEATURE] = _compute_permutation_pvalue(
            strand_residuals[has_sites], sample.bin_window_counts[STRAND_FEATURE, :2], no_rank_bins, rng_state
        )
    return pvalues


@kernel
def _compute_permutation_pvalue(
    residuals: Float64Array, bin_window_counts: Float64Array, rank_bins: Int64Array, rng_state: Int64Array
) -> float:
    """Return the permutation p-value of the statistic sum over bins of (summed residuals)² / `bin_window_counts`.

    `residuals` holds observed minus expected site counts, one row per sequence. If `rank_bins` is empty, its columns
    are the bins and each permutation rotates every row at random. Otherwise it has one column, which is added to the
    sequence's rank bin, and `rank_bins` is shuffled in place. Sampling stops early once the outcome is clear (Besag
    and Clifford 1991).
    """
    sequence_count, column_count = residuals.shape
    bin_count = len(bin_window_counts)
    # The second half receives the rotated columns that wrap around.
    bin_sums = np.empty(2 * bin_count)
    observed_statistic = 0.0
    max_permuted_statistic = 0.0
    exceedance_count = 0
    # Permutation 0 is the identity, which gives the observed statistic.
    for permutation in range(_PERMUTATION_COUNT + 1):
        bin_sums[:] = 0
        for i in range(sequence_count):
            bin_offset = 0
            if len(rank_bins):
                swap_index = i + draw_random_below(rng_state, sequence_count - i) if permutation else i
                rank_bins[i], rank_bins[swap_index] = rank_bins[swap_index], rank_bins[i]
                bin_offset = rank_bins[i]
            elif permutation:
                bin_offset = draw_random_below(rng_state, column_count)
            for column in range(column_count):
                bin_sums[bin_offset + column] += residuals[i, column]
        statistic = 0.0
        for bin_index in range(bin_count):
            bin_sum = bin_sums[bin_index] + bin_sums[bin_index + bin_count]
            statistic += bin_sum**2 / max(bin_window_counts[bin_index], 1)
        if permutation == 0:
            observed_statistic = statistic
            continue
        if statistic >= observed_statistic * (1 - _TIE_TOLERANCE):
            exceedance_count += 1
            if exceedance_count == _MAX_EXCEEDANCE_COUNT:
                return exceedance_count / permutation
        max_permuted_statistic = max(max_permuted_statistic, statistic)
        if permutation == _INTERIM_PERMUTATION_COUNT and observed_statistic > _DECISIVE_RATIO * max_permuted_statistic:
            break
    return (exceedance_count + 1) / (_PERMUTATION_COUNT + 1)
