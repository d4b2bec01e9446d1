"""Karlin-Altschul parameters for sums of independent integer scores."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bychance.arrays import Float64Array
from bychance.errors import require

_MAX_MEAN_SCORE = -1e-6
_LAMBDA_RELATIVE_TOLERANCE = 1e-12
_MAX_SERIES_TERMS = 5000
_SERIES_TOLERANCE = 1e-7
_NEGLIGIBLE_CONTRIBUTION = _SERIES_TOLERANCE * 1e-6
_MAX_UNCONVERGED_TERM = 1e-3
"""If the series for K is truncated at `_MAX_SERIES_TERMS`, its last term must be below this."""


@dataclass(frozen=True)
class KarlinAltschul:
    """The parameters of E = K·m·n·exp(-λ·S), the expected number of random HSPs with score ≥ S in long sequences."""

    lambda_: float
    """The scale λ, in nats per unit of score."""
    k: float
    h: float
    """The relative entropy H, in nats per aligned pair."""

    def to_bit_score(self, score: ArrayLike) -> Float64Array:
        """Convert the raw `score` S to bits: (λ·S - ln K) / ln 2."""
        return (self.lambda_ * np.asarray(score) - math.log(self.k)) / math.log(2)


def solve_ungapped_lambda(scores: NDArray[np.integer], probabilities: Float64Array) -> float:
    """Return the positive root λ of Σ probabilities·exp(λ·scores) = 1, or raise `InputError` if there is none."""
    is_possible = probabilities > 0
    scores = scores[is_possible]
    probabilities = probabilities[is_possible]
    max_score = scores.max()
    require(max_score > 0, f"no score is positive (the maximum is {max_score}), so no local alignment exists")
    mean_score = (scores * probabilities).sum()
    require(
        mean_score < _MAX_MEAN_SCORE,
        f"the mean score of a random pair is {mean_score:.3g}, not negative, so random alignment scores grow linearly "
        "with length and there is no local regime; lower the mismatch scores",
    )
    # The log of the sum is convex, so Newton's method converges monotonically from any λ above the root.
    lambda_ = -math.log(probabilities[scores.argmax()]) / float(max_score)
    step = lambda_
    while step > _LAMBDA_RELATIVE_TOLERANCE * lambda_:
        terms = probabilities * np.exp(lambda_ * scores)
        total = terms.sum()
        step = math.log(total) * total / (terms * scores).sum()
        lambda_ -= step
    return float(lambda_)


def karlin_altschul(scores: NDArray[np.integer], probabilities: Float64Array) -> KarlinAltschul:
    """Compute ungapped λ, K and H for integer `scores` drawn with `probabilities` (Karlin and Altschul 1990)."""
    is_possible = probabilities > 0
    scores = scores[is_possible]
    probabilities = probabilities[is_possible]
    lambda_ = solve_ungapped_lambda(scores, probabilities)
    relative_entropy = lambda_ * float((probabilities * scores * np.exp(lambda_ * scores)).sum())
    lattice_step = int(np.gcd.reduce(scores))
    lattice_lambda = lambda_ * lattice_step
    series_sum = _sum_spitzer_series(scores // lattice_step, probabilities, lattice_lambda)
    k = lattice_lambda * math.exp(-2 * series_sum) / (relative_entropy * -math.expm1(-lattice_lambda))
    return KarlinAltschul(lambda_, k, relative_entropy)


def _sum_spitzer_series(scores: NDArray[np.integer], probabilities: Float64Array, lambda_: float) -> float:
    """Return Σ_j (E[exp(λ·S_j); S_j < 0] + P(S_j ≥ 0)) / j, where S_j is a sum of j independent draws of `scores`."""
    min_score = int(scores.min())
    score_masses = np.bincount(scores - min_score, probabilities)
    # `sum_masses[i]` is P(S_j = min_sum + i).
    sum_masses = np.ones(1)
    min_sum = 0
    series_sum = 0.0
    for walk_length in range(1, _MAX_SERIES_TERMS + 1):
        sum_masses = np.convolve(sum_masses, score_masses)
        min_sum += min_score
        sum_values = min_sum + np.arange(len(sum_masses))
        contributions = sum_masses * np.exp(lambda_ * np.minimum(sum_values, 0))
        term = contributions.sum()
        series_sum += term / walk_length
        if term < _SERIES_TOLERANCE:
            break
        support_indices = np.flatnonzero(contributions > _NEGLIGIBLE_CONTRIBUTION)
        sum_masses = sum_masses[support_indices[0] : support_indices[-1] + 1]
        min_sum += int(support_indices[0])
    require(
        term < _MAX_UNCONVERGED_TERM,
        "the series for K does not converge, because the mean score of a random pair is too near zero; "
        "lower the mismatch scores",
    )
    return series_sum
