"""Empirical p-values from draws of a null distribution."""

from typing import NamedTuple

import numpy as np

from bychance.arrays import Float64Array

_TIE_ABSOLUTE_TOLERANCE = 1e-10


class Tails(NamedTuple):
    """The one-sided p-values P(X ≤ observed) and P(X ≥ observed)."""

    left: float
    right: float

    @property
    def two_sided(self) -> float:
        """Twice the smaller tail, capped at 1."""
        return min(1.0, 2 * min(self))


def compute_empirical_tails(observed: float, draws: Float64Array, relative_tolerance: float = 1e-8) -> Tails:
    """Return (1 + k) / (1 + n) for each tail, where k of the n `draws` are at least as extreme as `observed`.

    Draws within `relative_tolerance` of `observed` count in both tails. NaN draws are excluded, and both tails of a NaN
    observation are 1.
    """
    if np.isnan(observed):
        return Tails(1.0, 1.0)
    valid_draws = draws[~np.isnan(draws)]
    is_tied = np.isclose(valid_draws, observed, rtol=relative_tolerance, atol=_TIE_ABSOLUTE_TOLERANCE)
    left_count = int(((valid_draws < observed) | is_tied).sum())
    right_count = int(((valid_draws > observed) | is_tied).sum())
    denominator = 1 + len(valid_draws)
    return Tails((1 + left_count) / denominator, (1 + right_count) / denominator)
