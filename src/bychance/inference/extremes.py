"""Null distributions of maximum scores: tail probabilities, the best of N, thresholds and Gumbel fitting."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.optimize import minimize

from bychance.arrays import Float64Array, Int64Array
from bychance.errors import InputError, require
from bychance.inference.logspace import MAX_EXP_ARGUMENT, compute_log_complement, compute_log_poisson_tail

_MIN_SCORE_COUNT = 5
_MIN_DISTINCT_SCORES = 3
_MAX_UNBINNED_SCORES = 50_000
_BIN_WIDTH = 1e-4
"""In standard deviations. Merging the scores of each bin at their mean changes a fit by about 1e-8."""
_MAX_EXACT_INTEGER = 2**53
_MAX_LOG_EXPECTED = 300
"""Keeps the log likelihood finite while the optimiser is far from the optimum."""
_INITIAL_PARAMETERS = (-0.45, 0.25)
"""The method-of-moments location and log λ of a Gumbel distribution with mean 0 and variance 1."""
_OPTIMISER_OPTIONS = {"xatol": 1e-8, "fatol": 1e-12, "maxiter": 2000}


def _validate_target_count(targets: float) -> None:
    require(targets >= 1, f"targets must be 1 or more; got {targets}")


class BestScores(ABC):
    """The null distribution of one comparison's best score, where the number of high-scoring events is Poisson."""

    @abstractmethod
    def log_expected(self, score: ArrayLike) -> Float64Array:
        """Return the log of the expected number of events with at least `score` in one comparison."""

    @abstractmethod
    def score_at(self, log_expected: float) -> float:
        """Return the lowest score whose log expected number of events is at most `log_expected`."""

    def compute_log_evalue(self, score: ArrayLike, targets: float = 1) -> Float64Array:
        """Return the log of the expected number of events with at least `score` in `targets` comparisons."""
        _validate_target_count(targets)
        return self.log_expected(score) + math.log(targets)

    def log_tail(self, score: ArrayLike, targets: float = 1) -> Float64Array:
        """Return log P(the best of `targets` null scores ≥ `score`)."""
        return compute_log_poisson_tail(self.compute_log_evalue(score, targets))

    def tail(self, score: ArrayLike, targets: float = 1) -> Float64Array:
        """Return P(the best of `targets` null scores ≥ `score`)."""
        return np.exp(self.log_tail(score, targets))

    def threshold(self, alpha: float, targets: float = 1) -> float:
        """Return the lowest score that the best of `targets` null scores reaches with probability at most `alpha`."""
        require(0 < alpha < 1, f"alpha must lie strictly between 0 and 1; got {alpha:g}")
        _validate_target_count(targets)
        log_evalue = math.log(-math.log1p(-alpha))
        return self.score_at(log_evalue - math.log(targets))


@dataclass(frozen=True)
class ExtremeValue(BestScores):
    """The Gumbel distribution: P(S ≥ x) = 1 - exp(-exp(-λ·(x - location))).

    >>> null = ExtremeValue.of_alignments(lambda_=0.267, k=0.041, m=300, n=300)
    >>> round(null.threshold(0.05, targets=1000), 1)
    67.8
    """

    location: float
    lambda_: float

    def __post_init__(self) -> None:
        if not 0 < self.lambda_ < math.inf:
            raise InputError(f"lambda must be positive and finite; got {self.lambda_}")
        if not math.isfinite(self.location):
            raise InputError(f"location must be finite; got {self.location}")

    @classmethod
    def of_alignments(cls, lambda_: float, k: float, m: float, n: float) -> Self:
        """Return the distribution with E = K·m·n·exp(-λ·S) for sequence lengths m and n, without edge correction."""
        require(min(lambda_, k, m, n) > 0, f"lambda, k, m and n must be positive; got {lambda_}, {k}, {m} and {n}")
        return cls(math.log(k * m * n) / lambda_, lambda_)

    @classmethod
    def fit(
        cls,
        scores: ArrayLike,
        censor_below: float = -math.inf,
        censor_above: float = math.inf,
        unreported: int = 0,
    ) -> Self:
        """Fit the distribution to `scores` by maximum likelihood.

        Scores below `censor_below` or above `censor_above` are censored: only their number counts, so that a non-Gumbel
        bulk or true hits do not bias the fit. `unreported` is the number of further left-censored scores that are not
        in `scores`. If all scores are integers, each represents the interval up to the next, so the tail is P(S ≥ x).
        """
        sample = _CensoredSample.from_scores(scores, censor_below, censor_above, unreported)

        def unstandardise_parameters(standardised_parameters: Float64Array) -> tuple[float, float]:
            standardised_location, standardised_log_lambda = standardised_parameters
            location = sample.mean + standardised_location * sample.standard_deviation
            lambda_ = math.exp(standardised_log_lambda) / sample.standard_deviation
            return float(location), float(lambda_)

        def compute_loss(standardised_parameters: Float64Array) -> float:
            distribution = cls(*unstandardise_parameters(standardised_parameters))
            return -sample.compute_log_likelihood(distribution) / sample.uncensored_count

        optimum = minimize(compute_loss, _INITIAL_PARAMETERS, method="Nelder-Mead", options=_OPTIMISER_OPTIONS)
        return cls(*unstandardise_parameters(optimum.x))

    def log_expected(self, score: ArrayLike) -> Float64Array:
        return -self.lambda_ * (np.asarray(score, float) - self.location)

    def score_at(self, log_expected: float) -> float:
        return self.location - log_expected / self.lambda_

    def best_of(self, targets: float) -> Self:
        """Return the distribution of the maximum of `targets` independent scores."""
        return type(self)(self.location + math.log(targets) / self.lambda_, self.lambda_)

    def compute_density(self, score: ArrayLike) -> Float64Array:
        """Return the probability density at `score`."""
        log_expected = np.minimum(self.log_expected(score), MAX_EXP_ARGUMENT)
        return self.lambda_ * np.exp(log_expected - np.exp(log_expected))


@dataclass(frozen=True, eq=False)
class _CensoredSample:
    """Scores summarised for a Gumbel fit: the distinct uncensored values, and the number censored on each side."""

    values: Float64Array
    value_counts: Int64Array
    lattice_step: float
    """The spacing of integer scores, or 0 for continuous scores."""
    left_limit: float
    left_censored_count: int
    right_limit: float
    right_censored_count: int
    uncensored_count: int
    mean: float
    standard_deviation: float

    @classmethod
    def from_scores(cls, scores: ArrayLike, censor_below: float, censor_above: float, unreported_count: int) -> Self:
        """Validate and censor `scores`. The `unreported_count` scores that it omits are left-censored."""
        all_scores = np.asarray(scores, float).ravel()
        is_finite = np.isfinite(all_scores)
        if not is_finite.all():
            raise InputError(f"scores must be finite; got {all_scores[~is_finite][0]}")
        require(unreported_count >= 0, f"unreported must not be negative; got {unreported_count}")
        uncensored_scores = all_scores[(all_scores >= censor_below) & (all_scores <= censor_above)]
        values, value_counts = np.unique(uncensored_scores, return_counts=True)
        require(
            len(uncensored_scores) >= _MIN_SCORE_COUNT and len(values) >= _MIN_DISTINCT_SCORES,
            f"scores must have at least {_MIN_SCORE_COUNT} uncensored values, {_MIN_DISTINCT_SCORES} of them distinct; "
            f"got {len(uncensored_scores)}, {len(values)} distinct",
        )
        left_censored_count = unreported_count + int((all_scores < censor_below).sum())
        right_censored_count = int((all_scores > censor_above).sum())
        left_limit = censor_below if censor_below > -math.inf else values[0]
        right_limit = censor_above
        standard_deviation = uncensored_scores.std()

        lattice_step = 0.0
        if (values == values.round()).all() and np.abs(values).max() < _MAX_EXACT_INTEGER:
            lattice_step = float(np.gcd.reduce(np.diff(values).astype(np.int64)))
            # Round the limits to the lowest uncensored lattice point and the lowest right-censored one.
            left_limit = values[0] - (values[0] - left_limit) // lattice_step * lattice_step
            if right_censored_count:
                right_limit = values[-1] + ((right_limit - values[-1]) // lattice_step + 1) * lattice_step
        elif len(values) > _MAX_UNBINNED_SCORES:
            values, value_counts = _merge_into_bins(values, value_counts, _BIN_WIDTH * standard_deviation)
        return cls(
            values=values,
            value_counts=value_counts,
            lattice_step=lattice_step,
            left_limit=left_limit,
            left_censored_count=left_censored_count,
            right_limit=right_limit,
            right_censored_count=right_censored_count,
            uncensored_count=len(uncensored_scores),
            mean=uncensored_scores.mean(),
            standard_deviation=standard_deviation,
        )

    def compute_log_likelihood(self, distribution: ExtremeValue) -> float:
        """Return the log likelihood of the uncensored and censored scores under the Gumbel `distribution`."""
        log_expected = np.minimum(distribution.log_expected(self.values), _MAX_LOG_EXPECTED)
        if self.lattice_step:
            # P(x ≤ S < x + step) is the probability of some event in that interval and of none above it.
            log_step_decay = -distribution.lambda_ * self.lattice_step
            expected_above = np.exp(log_expected + log_step_decay)
            log_expected_within = log_expected + compute_log_complement(log_step_decay)
            log_probabilities = compute_log_poisson_tail(log_expected_within) - expected_above
        else:
            log_probabilities = math.log(distribution.lambda_) + log_expected - np.exp(log_expected)
        log_left_cdf = -np.exp(min(float(distribution.log_expected(self.left_limit)), _MAX_LOG_EXPECTED))
        log_likelihood = (self.value_counts * log_probabilities).sum() + self.left_censored_count * log_left_cdf
        if self.right_censored_count:
            log_likelihood += self.right_censored_count * distribution.log_tail(self.right_limit)
        return float(log_likelihood)


def _merge_into_bins(
    sorted_values: Float64Array, value_counts: Int64Array, bin_width: float
) -> tuple[Float64Array, Int64Array]:
    """Return the count-weighted mean and the total count of `sorted_values` in each non-empty bin of `bin_width`."""
    bin_starts = np.flatnonzero(np.diff(sorted_values // bin_width, prepend=np.inf))
    bin_sums = np.add.reduceat(sorted_values * value_counts, bin_starts)
    bin_counts = np.add.reduceat(value_counts, bin_starts)
    return bin_sums / bin_counts, bin_counts
