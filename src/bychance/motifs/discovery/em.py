"""Expectation maximisation (EM) for the two-component mixture (TCM) of sites and background.

EM runs on every window, or on an importance-weighted sample of the windows.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.kernel import kernel, sum_array
from bychance.motifs.discovery.training import TrainingSet
from bychance.motifs.model import (
    BIN_COUNT,
    FEATURE_COUNT,
    NO_SITE_SCORE,
    POSITION_FEATURE,
    RANK_FEATURE,
    STRAND_FEATURE,
    WindowScores,
    count_column_bases,
    extract_site_codes,
    score_windows,
)
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.motif import MotifMatrix

_MIN_SAMPLE_SIZE = 3000
_MIN_LIKELIHOOD_RATIO = 0.1
"""The minimum sampling probability of a window, as a fraction of the sampling rate. It bounds the weights."""
_MAX_ITERATIONS = 50
_CONVERGENCE_TOLERANCE = 0.001
_BASE_PSEUDOCOUNT = 0.1
_BIAS_PSEUDOCOUNT = 10
_WEIGHT_CAP_DIVISOR = 300
"""One sampled window represents at most one site plus 1/300 of all the expected sites."""
_NEGLIGIBLE_ODDS = 1e-3
_MIN_TOTAL_SITE_COUNT = 1e-3
_MAX_SITES_PER_SEQUENCE = 1.5
_SITE_FRACTION_CAP_RANGE = (1e-3, 0.1)


class WindowSample(NamedTuple):
    """A weighted sample of windows, sorted by offset. All but the last two fields have one row per window."""

    sequence_index: Int64Array
    start: Int64Array
    """The offset in `DnaBlock.codes`."""
    is_minus: BoolArray
    base_codes: CodeArray
    """Shape (windows, width), read along the window's strand."""
    weight: Float64Array
    """The inverse of the sampling probability."""
    log_background: Float64Array
    """The log probability under the background model."""
    bins: Int64Array
    """Shape (windows, features): the bins of position, rank and strand."""
    bin_window_counts: Float64Array
    """Shape (features, bins): the number of windows in each bin, whether sampled or not."""
    sequence_window_counts: Float64Array
    """Shape (sequences, position bins): the number of windows on one strand, whether sampled or not."""


@dataclass(frozen=True, eq=False)
class Mixture:
    """The parameters of the two-component mixture."""

    matrix: MotifMatrix
    site_fraction: float
    """The mixing weight λ: the fraction of windows that are sites."""
    bias: Float64Array
    """Shape (features, bins): the factor on a site's prior odds; 1 for a disabled feature."""
    log_likelihood_ratio: float = 0.0
    """Relative to the background model alone."""


def create_unbiased_mixture(matrix: MotifMatrix, site_fraction: float) -> Mixture:
    """Return a mixture with no position, rank or strand bias."""
    return Mixture(matrix, site_fraction, np.ones((FEATURE_COUNT, BIN_COUNT)))


@kernel
def _draw_systematic_sample(
    scores: WindowScores, offsets: Int64Array, width: int, strand_count: int, sampling_rate: float, random_start: float
) -> tuple[Int64Array, Float64Array, Float64Array]:
    """Sample windows with probability min(1, `sampling_rate` * max(exp(score), `_MIN_LIKELIHOOD_RATIO`)).

    A window is selected whenever the running sum of probabilities, which begins at `random_start` in [0, 1), passes
    an integer. Return rows of (sequence index, offset, strand, position bin), their inverse-probability weights, and
    the counts of all valid windows by sequence and position bin.
    """
    sequence_count = len(offsets) - 1
    sampled_windows = np.empty((len(scores) * strand_count, 4), np.int64)
    weights = np.empty(len(scores) * strand_count)
    sequence_window_counts = np.zeros((sequence_count, BIN_COUNT))
    min_probability = min(sampling_rate * _MIN_LIKELIHOOD_RATIO, 1.0)
    running_sum = random_start
    sample_size = 0
    for sequence_index in range(sequence_count):
        window_count = offsets[sequence_index + 1] - offsets[sequence_index] - width
        if window_count <= 0:
            continue
        for position_bin in range(BIN_COUNT):
            # -(-a // b) is ceiling division.
            bin_start = offsets[sequence_index] - (-position_bin * window_count // BIN_COUNT)
            bin_end = offsets[sequence_index] - (-(position_bin + 1) * window_count // BIN_COUNT)
            for start in range(bin_start, bin_end):
                if scores[start, 0] <= NO_SITE_SCORE:
                    continue
                sequence_window_counts[sequence_index, position_bin] += 1
                for strand in range(strand_count):
                    probability = min_probability
                    if scores[start, strand] > math.log(_MIN_LIKELIHOOD_RATIO):
                        probability = min(sampling_rate * math.exp(scores[start, strand]), 1.0)
                    running_sum += probability
                    if running_sum >= 1:
                        sampled_windows[sample_size, 0] = sequence_index
                        sampled_windows[sample_size, 1] = start
                        sampled_windows[sample_size, 2] = strand
                        sampled_windows[sample_size, 3] = position_bin
                        weights[sample_size] = 1 / probability
                        sample_size += 1
                        running_sum -= 1
    return sampled_windows[:sample_size], weights[:sample_size].copy(), sequence_window_counts


def sample_windows(
    training_set: TrainingSet, matrix: MotifMatrix, sampling_rate: float, rng: np.random.Generator
) -> WindowSample:
    """Sample each window with probability min(1, `sampling_rate` * 4^width * P(window | smoothed `matrix`)).

    The rate is raised if it would yield fewer than about `_MIN_SAMPLE_SIZE` windows. An infinite rate selects every
    window, which gives standard EM.
    """
    bases = training_set.bases
    strand_count = training_set.strand_count
    width = len(matrix)
    sampling_rate = max(sampling_rate, _MIN_SAMPLE_SIZE / (strand_count * len(bases.codes)))
    smoothed_matrix = 0.9 * matrix + 0.025  # A 10% admixture of uniform frequencies.
    scores = score_windows(bases.codes, np.log(4 * smoothed_matrix))
    sampled_windows, weights, sequence_window_counts = _draw_systematic_sample(
        scores, bases.offsets, width, strand_count, sampling_rate, rng.random()
    )
    sequence_indices, starts, strands, position_bins = sampled_windows.T.copy()
    is_minus = strands == 1

    windows_per_sequence = sequence_window_counts.sum(axis=1)
    bin_window_counts = np.zeros((FEATURE_COUNT, BIN_COUNT))
    bin_window_counts[POSITION_FEATURE] = sequence_window_counts.sum(axis=0) * strand_count
    bin_window_counts[RANK_FEATURE] = (
        np.bincount(training_set.rank_bins, windows_per_sequence, BIN_COUNT) * strand_count
    )
    bin_window_counts[STRAND_FEATURE, :strand_count] = sequence_window_counts.sum()
    cumulative_log_background = training_set.cumulative_log_background
    return WindowSample(
        sequence_index=sequence_indices,
        start=starts,
        is_minus=is_minus,
        base_codes=extract_site_codes(bases, sequence_indices, starts, is_minus, width, 0),
        weight=weights,
        log_background=cumulative_log_background[starts + width] - cumulative_log_background[starts],
        bins=np.column_stack([position_bins, training_set.rank_bins[sequence_indices], strands]),
        bin_window_counts=bin_window_counts,
        sequence_window_counts=sequence_window_counts,
    )


@kernel
def _run_e_step(
    sample: WindowSample, matrix: MotifMatrix, site_fraction: float, bias: Float64Array
) -> tuple[Float64Array, float, Float64Array]:
    """Run the expectation step of EM for the mixture with parameters `matrix`, `site_fraction` and `bias`.

    Return each window's posterior site probability times its sampling weight, the log-likelihood ratio against the
    background, and the sums of those posteriors with shape (features, bins).
    """
    sample_size, width = sample.base_codes.shape
    base_codes = sample.base_codes
    bins = sample.bins
    starts = sample.start
    log_matrix = np.log(matrix)
    prior_odds = site_fraction / (1 - site_fraction)
    odds = np.empty(sample_size)
    for i in range(sample_size):
        log_odds = -sample.log_background[i]
        for j in range(width):
            log_odds += log_matrix[j, base_codes[i, j]]
        odds[i] = (
            prior_odds
            * math.exp(log_odds)
            * bias[POSITION_FEATURE, bins[i, POSITION_FEATURE]]
            * bias[RANK_FEATURE, bins[i, RANK_FEATURE]]
            * bias[STRAND_FEATURE, bins[i, STRAND_FEATURE]]
        )

    # At most one of a set of overlapping windows is a site, so each is normalised by their total odds.
    posteriors = np.empty(sample_size)
    bin_site_counts = np.zeros((FEATURE_COUNT, BIN_COUNT))
    log_likelihood_ratio = sum_array(sample.weight) * math.log1p(-site_fraction)
    expected_site_count = site_fraction * sum_array(sample.bin_window_counts[POSITION_FEATURE])
    max_sites_per_window = 1 + expected_site_count / _WEIGHT_CAP_DIVISOR
    first_overlapping = 0
    for i in range(sample_size):
        while starts[first_overlapping] <= starts[i] - width:
            first_overlapping += 1
        overlapping_odds = 0.0
        k = first_overlapping
        while k < sample_size and starts[k] < starts[i] + width:
            overlapping_odds += odds[k]
            k += 1
        # Without this cap, one rarely sampled window could represent hundreds of sites and dominate the motif.
        weight = min(sample.weight[i], max_sites_per_window * (1 + overlapping_odds) / (odds[i] + 1e-300))
        posteriors[i] = weight * odds[i] / (1 + overlapping_odds)
        # The overlapping windows divide log(1 + total odds) in proportion to their odds.
        log_gain_per_odds = (
            math.log1p(overlapping_odds) / overlapping_odds if overlapping_odds > _NEGLIGIBLE_ODDS else 1.0
        )
        log_likelihood_ratio += weight * odds[i] * log_gain_per_odds
        for feature in range(FEATURE_COUNT):
            bin_site_counts[feature, bins[i, feature]] += posteriors[i]
    return posteriors, log_likelihood_ratio, bin_site_counts


@kernel
def _iterate_em(
    sample: WindowSample,
    initial_matrix: MotifMatrix,
    site_fraction: float,
    initial_bias: Float64Array,
    is_feature_enabled: BoolArray,
    max_site_fraction: float,
    prior_site_count: float,
) -> tuple[MotifMatrix, float, Float64Array, float]:
    """Alternate E and M steps until no matrix entry changes by `_CONVERGENCE_TOLERANCE`, or for `_MAX_ITERATIONS`.

    `initial_matrix` is also a prior with the weight of `prior_site_count` sites. Return the fields of `Mixture`: the
    matrix, the site fraction, the bias factors, and the log-likelihood ratio of the last E step.
    """
    matrix = initial_matrix.copy()
    bias = initial_bias.copy()
    window_count = sum_array(sample.weight)
    log_likelihood_ratio = 0.0
    for _ in range(_MAX_ITERATIONS):
        posteriors, log_likelihood_ratio, bin_site_counts = _run_e_step(sample, matrix, site_fraction, bias)
        base_counts = count_column_bases(sample.base_codes, posteriors)
        site_count = sum_array(posteriors)
        site_fraction = min(max(site_count, _MIN_TOTAL_SITE_COUNT) / window_count, max_site_fraction)
        column_total = site_count + prior_site_count + 4 * _BASE_PSEUDOCOUNT
        max_change = 0.0
        for j in range(len(matrix)):
            for base in range(4):
                base_count = base_counts[j, base] + prior_site_count * initial_matrix[j, base] + _BASE_PSEUDOCOUNT
                probability = base_count / column_total
                max_change = max(max_change, abs(probability - matrix[j, base]))
                matrix[j, base] = probability
        for feature in range(FEATURE_COUNT):
            for bin_index in range(BIN_COUNT):
                bin_window_count = sample.bin_window_counts[feature, bin_index]
                if is_feature_enabled[feature] and bin_window_count:
                    scaled_count = bin_site_counts[feature, bin_index] * window_count / bin_window_count
                    bias[feature, bin_index] = (scaled_count + _BIAS_PSEUDOCOUNT) / (site_count + _BIAS_PSEUDOCOUNT)
        if max_change < _CONVERGENCE_TOLERANCE:
            break
    return matrix, site_fraction, bias, log_likelihood_ratio


def compute_posteriors(sample: WindowSample, mixture: Mixture) -> Float64Array:
    """Return each sampled window's posterior probability of being a site, multiplied by its sampling weight."""
    return _run_e_step(sample, mixture.matrix, mixture.site_fraction, mixture.bias)[0]


def run_em(sample: WindowSample, mixture: Mixture, is_feature_enabled: BoolArray, prior_site_count: float) -> Mixture:
    """Run EM from `mixture` until the matrix converges, fitting the bias of each feature in `is_feature_enabled`.

    The initial matrix has the weight of `prior_site_count` sites, which stops a weak motif from drifting towards the
    background.
    """
    # With more than one or two sites per sequence, the motif component would become a second background model.
    window_count = sample.bin_window_counts[POSITION_FEATURE].sum()
    sequence_count = len(sample.sequence_window_counts)
    lowest_cap, highest_cap = _SITE_FRACTION_CAP_RANGE
    max_site_fraction = min(max(_MAX_SITES_PER_SEQUENCE * sequence_count / window_count, lowest_cap), highest_cap)
    matrix, site_fraction, bias, log_likelihood_ratio = _iterate_em(
        sample,
        np.ascontiguousarray(mixture.matrix),
        min(mixture.site_fraction, max_site_fraction),
        mixture.bias,
        is_feature_enabled,
        max_site_fraction,
        prior_site_count,
    )
    return Mixture(matrix, site_fraction, bias, log_likelihood_ratio)
