"""An exact conditional test for matched case-control sets."""

import math

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import BoolArray, Float64Array
from bychance.kernel import kernel

_NEGLIGIBLE_MASS = 1e-16
_MAX_TILT_ITERATIONS = 200
_MAX_LOG_TILT_STEP = 0.5


def compute_poisson_binomial_log_tail(probabilities: Float64Array, success_count: int) -> float:
    """Return log P(at least `success_count` successes) in independent trials with these success `probabilities`."""
    certain_count = int((probabilities >= 1).sum())
    required_count = success_count - certain_count
    if required_count <= 0:
        return 0.0
    uncertain_probabilities = probabilities[(probabilities > 0) & (probabilities < 1)]
    if required_count >= len(uncertain_probabilities):
        return float(np.log(uncertain_probabilities).sum())
    odds = uncertain_probabilities / (1 - uncertain_probabilities)
    return min(_compute_tilted_log_tail(odds, required_count), 0.0)


@kernel
def _compute_tilted_log_tail(odds: Float64Array, success_count: int) -> float:
    """Return log P(at least `success_count` successes) in independent trials with these `odds` of success.

    Requires 0 < `success_count` < len(`odds`). The odds are exponentially tilted until `success_count` is near the
    mean, so that its probability is far above the rounding error of the convolution; the tilt is then divided out.
    """
    tilt = 1.0
    for _ in range(_MAX_TILT_ITERATIONS):
        mean = 0.0
        variance = 0.0
        for trial_odds in odds:
            probability = trial_odds * tilt / (1 + trial_odds * tilt)
            mean += probability
            variance += probability * (1 - probability)
        if mean > success_count - 0.5:
            break
        tilt *= math.exp(min((success_count - mean) / variance, _MAX_LOG_TILT_STEP))

    # Convolve one trial at a time. `masses[k]` is P(k - 1 successes), and is negligible outside [low, high].
    masses = np.zeros(len(odds) + 3)
    previous_masses = np.zeros(len(odds) + 3)
    masses[1] = 1
    low = 1
    high = 1
    log_untilt_factor = -success_count * math.log(tilt)
    for trial_odds in odds:
        probability = trial_odds * tilt / (1 + trial_odds * tilt)
        log_untilt_factor += math.log((1 + trial_odds * tilt) / (1 + trial_odds))
        masses, previous_masses = previous_masses, masses
        high += 1
        previous_masses[low - 1] = 0
        previous_masses[high] = 0
        band = masses[low : high + 1]
        previous_band = previous_masses[low - 1 :]
        for k in range(len(band)):
            band[k] = previous_band[k] * probability + previous_band[k + 1] * (1 - probability)
        if masses[low] < _NEGLIGIBLE_MASS:
            low += 1
        if masses[high] < _NEGLIGIBLE_MASS:
            high -= 1
    tail = 0.0
    for k in range(high, max(low, success_count + 1) - 1, -1):
        tail += masses[k] * tilt ** float(success_count + 1 - k)
    return math.log(tail) + log_untilt_factor


def compute_matched_log_pvalue(
    case_hits: BoolArray, control_hits: NDArray[np.number], case_fractions: Float64Array
) -> float:
    """Return the one-sided log p-value that cases have more hits than their controls, given each matched set's total.

    Each array has one element per matched set: whether its case is a hit, the number of hits in its controls, and the
    case's fraction of the set's exposure, which is 1 / (1 + controls) if all exposures are equal.
    """
    null_probabilities = (case_hits + control_hits) * case_fractions
    return compute_poisson_binomial_log_tail(null_probabilities, int(case_hits.sum()))
