"""Numerically stable operations on log probabilities."""

import math

import numpy as np
from numpy.typing import ArrayLike

from bychance.arrays import Float64Array

MAX_EXP_ARGUMENT = 700
"""A cap on the argument of `exp`, which overflows float64 above about 709."""
_LINEAR_REGIME_LOG_LIMIT = -36.0
"""For log p below this, p and the expected count -log(1 - p) are equal in float64."""


def compute_log_complement(log_p: ArrayLike) -> Float64Array:
    """Return log(1 - p) from log p, accurately for p near 0 and near 1."""
    log_p = np.asarray(log_p, float)
    with np.errstate(divide="ignore"):
        return np.where(log_p > -math.log(2), np.log(-np.expm1(log_p)), np.log1p(-np.exp(log_p)))


def compute_log_poisson_tail(log_expected: ArrayLike) -> Float64Array:
    """Return log P(X ≥ 1) = log(1 - exp(-E)) for a Poisson count X with mean E = exp(`log_expected`)."""
    log_expected = np.asarray(log_expected, float)
    log_zero_probability = -np.exp(np.minimum(log_expected, MAX_EXP_ARGUMENT))
    return np.where(log_expected < _LINEAR_REGIME_LOG_LIMIT, log_expected, compute_log_complement(log_zero_probability))


def _compute_log_poisson_mean(log_p: ArrayLike) -> Float64Array:
    """Return log(-log(1 - p)), the log mean of a Poisson count X with P(X ≥ 1) = exp(`log_p`)."""
    log_p = np.asarray(log_p, float)
    with np.errstate(divide="ignore"):
        return np.where(log_p < _LINEAR_REGIME_LOG_LIMIT, log_p, np.log(-compute_log_complement(log_p)))


def log_any_of(log_p: ArrayLike, tries: float) -> Float64Array:
    """Return log(1 - (1 - p)^tries), the log probability of at least one success in `tries` independent trials."""
    return compute_log_poisson_tail(_compute_log_poisson_mean(log_p) + math.log(tries))
