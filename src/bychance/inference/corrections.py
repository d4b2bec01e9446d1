"""Multiple-testing corrections."""

import math
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import digamma

from bychance.arrays import Float64Array
from bychance.errors import InputError, require
from bychance.inference.logspace import log_any_of
from bychance.inference.options import CorrectionMethod

_METHODS = get_args(CorrectionMethod)


def adjust(
    pvalues: ArrayLike, method: CorrectionMethod = "bh", tests: int | None = None, log: bool = False
) -> Float64Array:
    """Adjust p-values by Bonferroni, Šidák, Holm, Benjamini-Hochberg (`bh`) or Benjamini-Yekutieli (`by`).

    `tests` is the total number of tests, reported or not; unreported tests count as p = 1. A NaN is excluded from the
    test count, and stays NaN. With `log`, the input and output are natural logarithms.

    >>> adjust([0.001, 0.02, 0.04], "bh", tests=10).round(3).tolist()
    [0.01, 0.1, 0.133]
    """
    require(method in _METHODS, f"method must be one of {', '.join(_METHODS)}; got {method!r}")
    input_pvalues = np.asarray(pvalues, float)
    adjusted_pvalues = input_pvalues.flatten()
    pvalue_count = int(np.count_nonzero(~np.isnan(adjusted_pvalues)))
    if not pvalue_count:
        return adjusted_pvalues.reshape(input_pvalues.shape)
    # NaNs sort last.
    sort_order = np.argsort(adjusted_pvalues)[:pvalue_count]
    sorted_pvalues = adjusted_pvalues[sort_order]
    _validate_pvalue_range(sorted_pvalues[0], sorted_pvalues[-1], log)
    test_count = pvalue_count if tests is None else tests
    require(test_count >= pvalue_count, f"tests must be at least the number of p-values, {pvalue_count}; got {tests}")

    if method == "sidak":
        with np.errstate(divide="ignore"):
            if log:
                sorted_pvalues = log_any_of(sorted_pvalues, test_count)
            else:
                sorted_pvalues = np.exp(log_any_of(np.log(sorted_pvalues), test_count))
    else:
        # Work in place: with millions of p-values, allocation takes as long as the sort.
        multipliers = _compute_multipliers(method, pvalue_count, test_count)
        if log:
            sorted_pvalues += np.log(multipliers)
        else:
            sorted_pvalues *= multipliers
        np.minimum(sorted_pvalues, 0 if log else 1, out=sorted_pvalues)
        if method == "holm":
            np.maximum.accumulate(sorted_pvalues, out=sorted_pvalues)
        else:
            np.minimum.accumulate(sorted_pvalues[::-1], out=sorted_pvalues[::-1])
    adjusted_pvalues[sort_order] = sorted_pvalues
    return adjusted_pvalues.reshape(input_pvalues.shape)


def _validate_pvalue_range(min_value: float, max_value: float, is_log: bool) -> None:
    """Raise `InputError` unless the range from `min_value` to `max_value` is valid for p-values or their logarithms."""
    if is_log:
        if max_value > 0:
            raise InputError(f"with log=True, pvalues must be at most 0; got {max_value}")
    elif min_value < 0 or max_value > 1:
        raise InputError(f"pvalues must be from 0 to 1; got values from {min_value} to {max_value}")


def _compute_multipliers(method: CorrectionMethod, pvalue_count: int, test_count: int) -> Float64Array:
    """Return the factors by which `method` multiplies the `pvalue_count` smallest of `test_count` p-values, by rank."""
    if method == "bonferroni":
        return np.full(pvalue_count, float(test_count))
    ranks = np.arange(1.0, pvalue_count + 1)
    if method == "holm":
        return test_count - ranks + 1
    dependence_factor = _compute_harmonic_number(test_count) if method == "by" else 1.0
    return np.divide(test_count * dependence_factor, ranks, out=ranks)


def _compute_harmonic_number(term_count: int) -> float:
    """Return 1 + 1/2 + ... + 1/`term_count`."""
    return float(digamma(term_count + 1.0)) + np.euler_gamma


def per_test_level(alpha: float, tests: float, method: Literal["bonferroni", "sidak"] = "sidak") -> float:
    """Return the per-test significance level that limits the family-wise error rate of `tests` tests to `alpha`.

    >>> round(per_test_level(0.05, 10), 6), round(per_test_level(0.05, 20), 6)
    (0.005116, 0.002561)
    """
    require(0 < alpha < 1, f"alpha must lie strictly between 0 and 1; got {alpha:g}")
    require(tests >= 1, f"tests must be 1 or more; got {tests}")
    require(method in ("bonferroni", "sidak"), f"method must be bonferroni or sidak; got {method!r}")
    if method == "bonferroni":
        return alpha / tests
    return -math.expm1(math.log1p(-alpha) / tests)
