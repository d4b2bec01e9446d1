"""Katz's confidence interval for a ratio of two proportions, and the normal approximations behind it."""

import math
from statistics import NormalDist
from typing import NamedTuple

from bychance.errors import require
from bychance.inference.logspace import MAX_EXP_ARGUMENT

_ROUNDED_95_PERCENT_Z = 1.96


def _validate_confidence_level(level: float) -> None:
    require(0 < level < 1, f"level must lie strictly between 0 and 1; got {level:g}")


def compute_critical_z(level: float) -> float:
    """Return the half-width, in standard deviations, of a two-sided normal interval at confidence `level`."""
    _validate_confidence_level(level)
    return NormalDist().inv_cdf((1 + level) / 2)


def compute_normal_pvalue(z_score: float) -> float:
    """Return the two-sided p-value of `z_score` under the standard normal distribution."""
    return math.erfc(abs(z_score) / math.sqrt(2))


def compute_katz_interval(ratio: float, log_ratio_variance: float, level: float) -> tuple[float, float]:
    """Return the interval of `ratio` at confidence `level`, if its logarithm is normal with `log_ratio_variance`."""
    log_half_width = compute_critical_z(level) * math.sqrt(log_ratio_variance)
    error_factor = math.exp(min(log_half_width, MAX_EXP_ARGUMENT))
    return ratio / error_factor, ratio * error_factor


class KatzRatio(NamedTuple):
    """A ratio of two proportions, with the limits of its confidence interval."""

    ratio: float
    low: float
    high: float


def katz_ratio(count: float, total: float, other_count: float, other_total: float, level: float = 0.95) -> KatzRatio:
    """Return (count / total) / (other_count / other_total), with its interval (Katz, Baptista, Azen and Pike 1978).

    With a zero count the interval is one-sided, and ends at the ratio for which that count has probability 1 - `level`.

    >>> [round(value, 5) for value in katz_ratio(2, 1974270, 4, 673405)]
    [0.17055, 0.03124, 0.93114]
    """
    _validate_confidence_level(level)
    require(min(total, other_total) > 0, f"total and other_total must be positive; got {total} and {other_total}")
    require(0 <= count <= total, f"count must be from 0 to total, {total}; got {count}")
    require(
        0 <= other_count <= other_total, f"other_count must be from 0 to other_total, {other_total}; got {other_count}"
    )
    if count and other_count:
        ratio = count / total / (other_count / other_total)
        log_ratio_variance = 1 / count - 1 / total + 1 / other_count - 1 / other_total
        if level == 0.95:
            # Reproduce published 95% intervals, which use the rounded critical value.
            log_ratio_variance *= (_ROUNDED_95_PERCENT_Z / compute_critical_z(level)) ** 2
        return KatzRatio(ratio, *compute_katz_interval(ratio, log_ratio_variance, level))
    if not count + other_count:
        return KatzRatio(math.nan, math.nan, math.nan)
    # The odds of an event falling in the empty group, at which it stays empty with probability 1 - level.
    limiting_odds = math.expm1(-math.log1p(-level) / (count + other_count))
    if count:
        return KatzRatio(math.inf, other_total / total / limiting_odds, math.inf)
    return KatzRatio(0.0, 0.0, limiting_odds * other_total / total)
