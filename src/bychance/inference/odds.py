"""Estimating a common factor on the odds of Bernoulli trials with known null odds, and comparing two such factors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, ndtri, softmax

from bychance.arrays import Float64Array, Int64Array
from bychance.inference.katz import compute_katz_interval, compute_normal_pvalue
from bychance.inference.logspace import MAX_EXP_ARGUMENT

_MAX_NEWTON_ITERATIONS = 200
_NEWTON_TOLERANCE = 1e-7
_MIN_POSITIVE = 1e-300
# A success count is negligibly likely beyond this many standard deviations, plus this margin, from its mean.
_SUPPORT_STANDARD_DEVIATIONS = 12
_SUPPORT_MARGIN = 20
_MAX_LOG_ATTENUATION = 40
"""Frequencies at which the characteristic function is below exp(-40) are skipped."""
_MIN_LOG1P_ARGUMENT = -1 + 1e-16
_FFT_NOISE_FLOOR = 1e-13
_MIN_INFORMATION = 1e-9
_ZERO_COUNT_LOG_HALF_WIDTH = 2
"""The half-width assumed for an interval with no finite centre: about 95% limits for a standard error of 1."""


def _find_root(compute_value_and_slope: Callable[[float], tuple[float, float]], initial_guess: float = 0.0) -> float:
    """Return the root of an increasing function by Newton's method. Steps are capped at 1, since it may plateau."""
    root = initial_guess
    for _ in range(_MAX_NEWTON_ITERATIONS):
        value, slope = compute_value_and_slope(root)
        step = value / max(slope, abs(value), _MIN_POSITIVE)
        root -= step
        if abs(step) < _NEWTON_TOLERANCE:
            break
    return root


@dataclass(frozen=True, eq=False)
class Trials:
    """Binomial counts by class: `successes` out of `totals`, with odds of exp(`log_odds`) times a common factor."""

    log_odds: Float64Array
    successes: Float64Array
    totals: Float64Array

    @classmethod
    def from_counts(cls, opportunities: tuple[ArrayLike, ArrayLike], counts: tuple[ArrayLike, ArrayLike]) -> Self:
        """Build trials from per-class `(success, failure)` pairs of `opportunities` and of observed `counts`.

        The ratio of a class's opportunities is its null odds. A class with no trials or with only one possible outcome
        is uninformative, and is dropped.
        """
        success_opportunities, failure_opportunities = (np.asarray(values, float) for values in opportunities)
        successes, failures = (np.asarray(values, float) for values in counts)
        totals = successes + failures
        is_informative = (success_opportunities > 0) & (failure_opportunities > 0) & (totals > 0)
        log_odds = np.log(success_opportunities[is_informative] / failure_opportunities[is_informative])
        return cls(log_odds, successes[is_informative], totals[is_informative])

    @classmethod
    def concatenate(cls, trial_sets: Sequence[Trials]) -> Self:
        """Return one set that contains the classes of all `trial_sets`."""
        return cls(
            np.concatenate([trials.log_odds for trials in trial_sets]),
            np.concatenate([trials.successes for trials in trial_sets]),
            np.concatenate([trials.totals for trials in trial_sets]),
        )

    @cached_property
    def success_count(self) -> int:
        return round(self.successes.sum())

    @cached_property
    def trial_count(self) -> int:
        return round(self.totals.sum())

    def compute_moments(self, log_factor: float) -> tuple[float, float]:
        """Return the mean and variance of the success count when all odds are multiplied by exp(`log_factor`)."""
        probabilities = expit(self.log_odds + log_factor)
        class_means = self.totals * probabilities
        return float(class_means.sum()), float((class_means * (1 - probabilities)).sum())

    def solve_log_factor(self, expected_successes: float) -> float:
        """Return the log factor at which the mean success count is `expected_successes`, in (0, `trial_count`)."""

        def compute_excess_and_slope(log_factor: float) -> tuple[float, float]:
            mean, variance = self.compute_moments(log_factor)
            return mean - expected_successes, variance

        mean_log_odds = float((self.log_odds * self.totals).sum()) / self.trial_count
        target_log_odds = math.log(expected_successes / (self.trial_count - expected_successes))
        return _find_root(compute_excess_and_slope, target_log_odds - mean_log_odds)

    def solve_finite_log_factor(self) -> float:
        """Return the maximum-likelihood log factor, with a zero count of successes or failures replaced by 0.5."""
        return self.solve_log_factor(min(max(self.success_count, 0.5), self.trial_count - 0.5))

    def compute_log_partition(self, log_factor: float) -> float:
        """Return the log partition function at `log_factor`, which equals -log P(no successes)."""
        return float((self.totals * np.logaddexp(0, self.log_odds + log_factor)).sum())

    @cached_property
    def log_factor(self) -> float:
        """The maximum-likelihood log factor: -inf without successes, +inf without failures, and NaN without trials."""
        if 0 < self.success_count < self.trial_count:
            return self.solve_log_factor(self.success_count)
        if not self.trial_count:
            return math.nan
        return math.inf if self.success_count else -math.inf

    @property
    def odds_factor(self) -> float:
        """The maximum-likelihood factor on the null odds."""
        return math.exp(self.log_factor)

    @property
    def variance(self) -> float:
        """The asymptotic variance of `log_factor`: the inverse Fisher information, or infinity with a zero count."""
        if not math.isfinite(self.log_factor):
            return math.inf
        _, information = self.compute_moments(self.log_factor)
        return 1 / information

    def compute_interval(self, level: float) -> tuple[float, float]:
        """Return the Katz (log-scale Wald) interval of `odds_factor` at confidence `level`.

        With a zero count it is one-sided, and ends at the factor for which that count has probability 1 - `level`.
        """
        if not self.trial_count:
            return math.nan, math.nan
        if self.success_count == self.trial_count:
            complementary_trials = Trials(-self.log_odds, np.zeros_like(self.totals), self.totals)
            _, complementary_upper_limit = complementary_trials.compute_interval(level)
            return 1 / complementary_upper_limit, math.inf
        if self.success_count == 0:

            def compute_excess_and_slope(log_factor: float) -> tuple[float, float]:
                mean, _ = self.compute_moments(log_factor)
                return self.compute_log_partition(log_factor) + math.log1p(-level), mean

            return 0, math.exp(_find_root(compute_excess_and_slope))
        return compute_katz_interval(self.odds_factor, self.variance, level)

    def compute_count_probabilities(self, log_factor: float, success_counts: Int64Array) -> Float64Array:
        """Return the Poisson-binomial probability of each of `success_counts` at `log_factor`.

        This inverts the characteristic function by FFT, over a window around the mean. Results are accurate near the
        mean, dominated by rounding error in the far tails, and 0 outside the window.
        """
        mean, variance = self.compute_moments(log_factor)
        support_width = round(2 * _SUPPORT_STANDARD_DEVIATIONS * math.sqrt(variance)) + 2 * _SUPPORT_MARGIN
        window_size = min(self.trial_count + 1, support_width)
        frequencies = 2 * np.pi / window_size * np.arange(window_size // 2 + 1)
        frequencies = frequencies[variance * (1 - np.cos(frequencies)) < _MAX_LOG_ATTENUATION]
        probabilities = expit(self.log_odds + log_factor)
        # One trial's characteristic function is 1 + probability * phasor_offset. Its modulus and phase are computed
        # separately, since complex logarithms are slow.
        phasor_offsets = np.expm1(-1j * frequencies)[:, None]
        squared_modulus_offsets = 2 * probabilities * (1 - probabilities) * phasor_offsets.real
        log_moduli = np.log1p(squared_modulus_offsets.clip(_MIN_LOG1P_ARGUMENT)) / 2
        phases = np.arctan2(probabilities * phasor_offsets.imag, 1 + probabilities * phasor_offsets.real)
        characteristic_function = np.exp(((log_moduli + 1j * phases) * self.totals).sum(axis=1))
        wrapped_masses = np.fft.irfft(characteristic_function, window_size)
        window_start = min(max(round(mean) - window_size // 2, 0), self.trial_count + 1 - window_size)
        is_in_window = (success_counts >= window_start) & (success_counts < window_start + window_size)
        return np.where(is_in_window, wrapped_masses[success_counts % window_size].clip(0), 0)


def compute_exact_mid_p(first: Trials, second: Trials) -> float:
    """Return the two-sided exact mid-p-value that `first` and `second` share one odds factor.

    The test is conditional on their total success count. It returns 1 if that leaves only one possible outcome.
    """
    combined = Trials.concatenate([first, second])
    if not (first.trial_count and second.trial_count and math.isfinite(combined.log_factor)):
        return 1.0
    common_log_factor = combined.log_factor
    first_mean, _ = first.compute_moments(common_log_factor)
    if first.success_count < first_mean:
        first, second = second, first
    # Each outcome in the upper tail of `first` transfers some successes to it from `second`.
    max_transfer = min(first.trial_count - first.success_count, second.success_count)
    transfers = np.arange(max_transfer + 1)
    joint_log_probabilities = np.zeros(len(transfers))
    for trials, counts in ((first, first.success_count + transfers), (second, second.success_count - transfers)):
        # Exponential tilting keeps far tails precise: evaluate at a factor that makes the counts likely, then convert.
        tilt = trials.solve_finite_log_factor()
        with np.errstate(divide="ignore"):
            joint_log_probabilities += np.log(trials.compute_count_probabilities(tilt, counts))
        joint_log_probabilities += (
            (common_log_factor - tilt) * counts
            + trials.compute_log_partition(tilt)
            - trials.compute_log_partition(common_log_factor)
        )
    total_probability = combined.compute_count_probabilities(common_log_factor, np.array([combined.success_count]))
    conditional_probabilities = np.exp(joint_log_probabilities) / total_probability
    mid_tail = float(conditional_probabilities.sum() - conditional_probabilities[0] / 2)
    return 2 * min(mid_tail, 1 - mid_tail)


def compute_min_mid_p(first: Trials, second: Trials) -> float:
    """Return the smallest exact mid-p-value that any split of the total successes between the two sets could give."""
    total_successes = first.success_count + second.success_count

    def replace_success_count(trials: Trials, success_count: int) -> Trials:
        return replace(trials, successes=trials.totals * success_count / max(trials.trial_count, 1))

    min_first_count = max(total_successes - second.trial_count, 0)
    max_first_count = min(total_successes, first.trial_count)
    pvalues = []
    for first_count in (min_first_count, max_first_count):
        extreme_first = replace_success_count(first, first_count)
        extreme_second = replace_success_count(second, total_successes - first_count)
        pvalues.append(compute_exact_mid_p(extreme_first, extreme_second))
    return min(pvalues)


class Estimate(NamedTuple):
    """An estimated odds factor or ratio of odds factors, with its confidence limits."""

    value: float
    low: float
    high: float
    pvalue: float
    """Two-sided, for the null hypothesis that the true value is 1."""

    @classmethod
    def from_log_interval(cls, log_value: float, log_half_width: float, pvalue: float) -> Self:
        """Return the estimate exp(`log_value`), with the limits exp(`log_value` ± `log_half_width`)."""
        log_half_width = min(log_half_width, MAX_EXP_ARGUMENT)
        low = math.exp(log_value - log_half_width)
        high = math.exp(log_value + log_half_width)
        return cls(math.exp(log_value), low, high, pvalue)

    def inflate_standard_error(self, inflation_factor: float) -> Estimate:
        """Return this estimate with its log-scale standard error multiplied by `inflation_factor`."""
        if inflation_factor == 1 or math.isnan(self.value):
            return self
        if 0 < self.value < math.inf:
            low_log_offset = math.log(max(self.low, _MIN_POSITIVE) / self.value)
            high_log_offset = math.log(self.high / self.value)
        else:
            low_log_offset = -_ZERO_COUNT_LOG_HALF_WIDTH
            high_log_offset = _ZERO_COUNT_LOG_HALF_WIDTH
        low = self.low * math.exp(min((inflation_factor - 1) * low_log_offset, MAX_EXP_ARGUMENT))
        high = self.high * math.exp(min((inflation_factor - 1) * high_log_offset, MAX_EXP_ARGUMENT))
        z_score = ndtri(max(self.pvalue, _MIN_POSITIVE) / 2)
        return Estimate(self.value, low, high, compute_normal_pvalue(z_score / inflation_factor))


UNDEFINED_ESTIMATE = Estimate(math.nan, math.nan, math.nan, 1.0)


def estimate_exact_ratio(first: Trials, second: Trials, level: float) -> Estimate:
    """Return the odds factor of `first` divided by that of `second`, with its exact mid-p-value and interval.

    The interval contains the ratios that the conditional mid-p test does not reject at 1 - `level`.
    """
    # Given the total success count, each outcome transfers some successes from `second` to `first`.
    min_transfer = -min(first.success_count, second.trial_count - second.success_count)
    max_transfer = min(first.trial_count - first.success_count, second.success_count)
    if min_transfer == max_transfer:
        return UNDEFINED_ESTIMATE
    first_tilt = first.solve_finite_log_factor()
    second_tilt = second.solve_finite_log_factor()
    _, first_variance = first.compute_moments(first_tilt)
    _, second_variance = second.compute_moments(second_tilt)
    standard_deviation = math.sqrt(1 / (1 / first_variance + 1 / second_variance))
    support_radius = round(_SUPPORT_STANDARD_DEVIATIONS * standard_deviation) + _SUPPORT_MARGIN
    transfers = np.arange(max(min_transfer, -support_radius), min(max_transfer, support_radius) + 1)
    first_probabilities = first.compute_count_probabilities(first_tilt, first.success_count + transfers)
    second_probabilities = second.compute_count_probabilities(second_tilt, second.success_count - transfers)
    # Probabilities below the rounding error are noise, which a large ratio would amplify.
    is_accurate = np.minimum(first_probabilities, second_probabilities) > _FFT_NOISE_FLOOR
    transfers = transfers[is_accurate]
    log_probabilities = np.log(first_probabilities[is_accurate] * second_probabilities[is_accurate])

    def find_limit(direction: int) -> float:
        log_offset = _solve_mid_p_limit(transfers, log_probabilities, max(standard_deviation, 1), direction, level)
        return math.exp(first_tilt - second_tilt + log_offset)

    ratio = math.exp(first.log_factor - second.log_factor)
    low = find_limit(-1) if min_transfer else 0.0
    high = find_limit(1) if max_transfer else math.inf
    return Estimate(ratio, low, high, compute_exact_mid_p(first, second))


def _solve_mid_p_limit(
    outcomes: Int64Array, log_probabilities: Float64Array, scale: float, direction: int, level: float
) -> float:
    """Return the exponential tilt θ of a distribution at which outcome 0 has a mid-p tail of (1 - `level`) / 2.

    The tilted probabilities are proportional to exp(`log_probabilities` + θ·`outcomes`). `direction` is 1 for the upper
    confidence limit, which uses the lower tail, and -1 for the lower limit. Newton steps are at most 1 / `scale`.
    """
    tail_weights = (direction * outcomes < 0) + (outcomes == 0) / 2

    def compute_log_deficit_and_slope(scaled_tilt: float) -> tuple[float, float]:
        probabilities = softmax(log_probabilities + direction * scaled_tilt / scale * outcomes)
        tail = probabilities @ tail_weights
        tail_mean = (probabilities * tail_weights) @ outcomes / tail
        slope = (probabilities @ outcomes - tail_mean) * direction / scale
        return math.log((1 - level) / 2 / tail), slope

    return direction * _find_root(compute_log_deficit_and_slope) / scale


def compute_katz_pvalue(first: Trials, second: Trials) -> float:
    """Return the two-sided Katz (log-scale Wald) p-value that `first` and `second` share one odds factor.

    It is 1 if either set has no trials, and otherwise NaN with a zero count.
    """
    log_ratio = first.log_factor - second.log_factor
    if math.isfinite(log_ratio):
        return compute_normal_pvalue(log_ratio / math.sqrt(first.variance + second.variance))
    return math.nan if first.trial_count and second.trial_count else 1.0


def compute_contrast_score(residuals: Any, information: Any) -> Float64Array:
    """Return the score-test z statistic for the odds factor of one set against another's; 0 where either set is empty.

    Each argument is a pair of arrays, one per set: `residuals` are observed minus expected successes under a common
    factor, and `information` is their variance.
    """
    first_residual, second_residual = residuals
    first_information, second_information = information
    variance = first_information * second_information * (first_information + second_information)
    standard_deviation = np.sqrt(np.maximum(variance, 0))
    score = first_residual * second_information - second_residual * first_information
    has_both_sets = np.minimum(first_information, second_information) > _MIN_INFORMATION
    return np.divide(score, standard_deviation, out=np.zeros(np.shape(score)), where=has_both_sets)
