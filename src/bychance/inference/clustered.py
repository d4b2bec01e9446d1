"""Odds factors pooled over clusters of correlated trials, such as patients, with bootstrap and permutation tests."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from bychance.arrays import Float64Array, Int64Array
from bychance.inference.empirical import compute_empirical_tails
from bychance.inference.katz import compute_critical_z, compute_normal_pvalue
from bychance.inference.odds import Estimate, Trials, estimate_exact_ratio
from bychance.parallel import Workers
from bychance.progress import iter_results_with_progress

_GRID_STEP = 0.1
_LOG_FACTOR_GRID = np.arange(-80, 81) * _GRID_STEP
_MIN_GRID_INCREMENT = 1e-12
_MIN_LEVERAGE_COMPLEMENT = 0.01
_WEIGHTS_PER_TASK = 250_000
"""The number of resamples in one task times the number of clusters."""
_RATIO_INDEX = 2
"""The index of the log ratio on the first axis of the result of `_fit_factors_and_ratio`."""


class _WeightedFit(NamedTuple):
    """A log odds factor fitted once for each row of cluster weights."""

    log_factors: Float64Array
    model_variances: Float64Array
    """The variances of `log_factors` if all trials were independent."""
    influences: Float64Array
    """Each cluster's leverage-corrected effect on the log factor, with the shape (rows, clusters)."""


class _GridRoots(NamedTuple):
    """The solutions of `expected successes = observed successes`, by linear interpolation on `_LOG_FACTOR_GRID`."""

    log_factors: Float64Array
    lower_indices: Int64Array
    """The grid point below each solution."""
    step_fractions: Float64Array
    """The distance above that grid point, in grid steps."""
    information: Float64Array
    """The slope of the expected successes at each solution, which is the Fisher information."""


@dataclass(frozen=True, eq=False)
class ClusteredTrials:
    """Trials grouped by cluster. Expected successes are tabulated, so that a refit is a sum and an interpolation."""

    trials: Sequence[Trials]
    success_counts: Float64Array
    expected_successes: Float64Array
    """For each cluster (row) and each log factor in `_LOG_FACTOR_GRID` (column)."""

    @classmethod
    def from_trials(cls, trials: Sequence[Trials]) -> Self:
        """Tabulate the expected successes over `_LOG_FACTOR_GRID`. Each element of `trials` is one cluster."""
        expected_successes = []
        for cluster in trials:
            probabilities = expit(cluster.log_odds + _LOG_FACTOR_GRID[:, None])
            expected_successes.append((cluster.totals * probabilities).sum(axis=1))
        success_counts = np.array([float(cluster.success_count) for cluster in trials])
        return cls(trials, success_counts, np.array(expected_successes))

    def take(self, cluster_indices: Int64Array) -> ClusteredTrials:
        """Return the subset of clusters at `cluster_indices`."""
        trials = [self.trials[index] for index in cluster_indices]
        return ClusteredTrials(trials, self.success_counts[cluster_indices], self.expected_successes[cluster_indices])

    def concatenate(self, other: ClusteredTrials) -> ClusteredTrials:
        """Return these clusters followed by those of `other`."""
        return ClusteredTrials(
            [*self.trials, *other.trials],
            np.append(self.success_counts, other.success_counts),
            np.vstack([self.expected_successes, other.expected_successes]),
        )

    @property
    def cluster_count(self) -> int:
        return len(self.trials)

    @cached_property
    def pooled_trials(self) -> Trials:
        """The trials of all clusters, as one set."""
        return Trials.concatenate(self.trials)

    def fit_weighted(self, weights: Float64Array) -> _WeightedFit:
        """Fit the common log odds factor for each row of `weights`, which has the shape (rows, clusters)."""
        roots = _solve_on_grid(weights @ self.expected_successes, weights @ self.success_counts)
        lower_expected = self.expected_successes.T[roots.lower_indices]
        upper_expected = self.expected_successes.T[roots.lower_indices + 1]
        increments = upper_expected - lower_expected
        residuals = self.success_counts - lower_expected - roots.step_fractions[:, None] * increments
        # A cluster with high leverage shrinks its own residual. This is the HC2 correction for that.
        leverages = increments / _GRID_STEP / roots.information[:, None]
        shrinkage = np.sqrt((1 - leverages).clip(_MIN_LEVERAGE_COMPLEMENT))
        influences = residuals / shrinkage / roots.information[:, None]
        return _WeightedFit(roots.log_factors, 1 / roots.information, influences)

    def compute_jackknife_log_factors(self) -> Float64Array:
        """Return the pooled log odds factor with each cluster omitted in turn.

        It is -inf if no success remains, +inf if no failure remains, and NaN if no trial remains.
        """
        total_expected = self.expected_successes.sum(axis=0, keepdims=True)
        total_successes = self.success_counts.sum(keepdims=True)
        remaining_successes = total_successes - self.success_counts
        jackknife_roots = _solve_on_grid(total_expected - self.expected_successes, remaining_successes)
        # Shifting the exact estimate by a difference of two interpolated ones cancels most of the grid error.
        shifts = jackknife_roots.log_factors - _solve_on_grid(total_expected, total_successes).log_factors
        failure_counts = np.array([cluster.trial_count - cluster.success_count for cluster in self.trials])
        remaining_failures = self.pooled_trials.trial_count - total_successes - failure_counts
        return np.select(
            [remaining_successes + remaining_failures == 0, remaining_successes == 0, remaining_failures == 0],
            [np.nan, -np.inf, np.inf],
            self.pooled_trials.log_factor + shifts,
        )


def _solve_on_grid(expected_successes: Float64Array, success_counts: Float64Array) -> _GridRoots:
    """Find the log factor at which each increasing row of `expected_successes` equals its entry of `success_counts`.

    The columns correspond to `_LOG_FACTOR_GRID`, and solutions are clipped to its range.
    """
    lower_point_counts = (expected_successes < success_counts[:, None]).sum(axis=1)
    lower_indices = (lower_point_counts - 1).clip(0, len(_LOG_FACTOR_GRID) - 2)
    row_indices = np.arange(len(success_counts))
    lower_expected = expected_successes[row_indices, lower_indices]
    increments = (expected_successes[row_indices, lower_indices + 1] - lower_expected).clip(_MIN_GRID_INCREMENT)
    step_fractions = ((success_counts - lower_expected) / increments).clip(0, 1)
    log_factors = _LOG_FACTOR_GRID[lower_indices] + step_fractions * _GRID_STEP
    return _GridRoots(log_factors, lower_indices, step_fractions, increments / _GRID_STEP)


def _fit_factors_and_ratio(first: ClusteredTrials, second: ClusteredTrials, weights: Float64Array) -> Float64Array:
    """Fit the log factors of `first` and `second`, and their difference, for each row of cluster `weights`.

    Return an array of shape (3, 2, rows), whose second axis is the estimate and its variance. The variance is the
    larger of the cluster-robust (sandwich) variance and that of independent trials.
    """
    first_fit = first.fit_weighted(weights)
    second_fit = second.fit_weighted(weights)
    ratio_fit = _WeightedFit(
        first_fit.log_factors - second_fit.log_factors,
        first_fit.model_variances + second_fit.model_variances,
        first_fit.influences - second_fit.influences,
    )
    estimates = []
    for fit in (first_fit, second_fit, ratio_fit):
        robust_variances = (weights * fit.influences**2).sum(axis=1)
        estimates.append((fit.log_factors, np.maximum(fit.model_variances, robust_variances)))
    return np.array(estimates)


@dataclass(frozen=True)
class Resampler:
    """Runs `resample_count` resamples on `workers`, in batches whose seeds do not depend on the number of workers."""

    resample_count: int
    seed: tuple[int, ...]
    workers: Workers

    def run_batches(self, task: Callable[..., Float64Array], cluster_count: int, *arguments: object) -> Float64Array:
        """Call `task(*arguments, rng, batch_size)` for each batch, and concatenate the results along the last axis.

        The batch size is inversely proportional to `cluster_count`.
        """
        max_batch_size = max(_WEIGHTS_PER_TASK // cluster_count, 1)
        broadcast_arguments = [self.workers.broadcast_value(argument) for argument in arguments]
        futures = []
        for batch_start in range(0, self.resample_count, max_batch_size):
            rng = np.random.default_rng([*self.seed, batch_start])
            batch_size = min(max_batch_size, self.resample_count - batch_start)
            futures.append(self.workers.submit(task, *broadcast_arguments, rng, batch_size))
        return np.concatenate(list(iter_results_with_progress("Resampling", futures)), axis=-1)

    def spawn_substream(self, *spawn_key: int) -> Resampler:
        """Return a resampler with an independent random stream, identified by the non-negative `spawn_key`."""
        # NumPy ignores trailing zeros in a seed, so the key is offset by 1.
        seed = (*self.seed, *(key_part + 1 for key_part in spawn_key))
        return Resampler(self.resample_count, seed, self.workers)


def _compute_bootstrap_t_estimate(log_value: float, variance: float, pivots: Float64Array, level: float) -> Estimate:
    """Return exp(`log_value`) with its symmetric bootstrap-t interval at confidence `level` and its p-value.

    `pivots` are the studentised bootstrap replicates. The normal approximation is used where it is more conservative.
    """
    absolute_pivots = np.abs(pivots)
    standard_error = math.sqrt(variance)
    critical_value = max(compute_critical_z(level), float(np.quantile(absolute_pivots, level)))
    normal_pvalue = compute_normal_pvalue(log_value / standard_error)
    bootstrap_pvalue = compute_empirical_tails(abs(log_value) / standard_error, absolute_pivots).right
    return Estimate.from_log_interval(log_value, standard_error * critical_value, max(normal_pvalue, bootstrap_pvalue))


def _run_bootstrap_batch(
    first: ClusteredTrials, second: ClusteredTrials, rng: np.random.Generator, batch_size: int
) -> Float64Array:
    """Return `_fit_factors_and_ratio` for `batch_size` resamples of the clusters, drawn with replacement."""
    cluster_count = first.cluster_count
    weights = rng.multinomial(cluster_count, np.full(cluster_count, 1 / cluster_count), batch_size)
    return _fit_factors_and_ratio(first, second, weights.astype(float))


@dataclass(frozen=True, eq=False)
class ClusterBootstrap:
    """A cluster bootstrap of two odds factors, measured in the same clusters, and of their ratio."""

    first: ClusteredTrials
    second: ClusteredTrials
    observed_fits: Float64Array
    """The result of `_fit_factors_and_ratio` on the data, with the shape (3, 2, 1)."""
    resampled_fits: Float64Array
    """The same for the bootstrap replicates, with the shape (3, 2, resamples)."""

    @classmethod
    def from_clusters(cls, first: ClusteredTrials, second: ClusteredTrials, resampler: Resampler) -> Self:
        """Fit both factors and their ratio to the data and to each bootstrap resample of the clusters."""
        observed_fits = _fit_factors_and_ratio(first, second, np.ones((1, first.cluster_count)))
        resampled_fits = resampler.run_batches(_run_bootstrap_batch, first.cluster_count, first, second)
        return cls(first, second, observed_fits, resampled_fits)

    @property
    def log_ratio(self) -> float:
        """The log of the first pooled odds factor divided by the second."""
        return self.first.pooled_trials.log_factor - self.second.pooled_trials.log_factor

    def compute_estimates(self, level: float) -> list[Estimate]:
        """Return the first factor, the second factor and their ratio, with bootstrap-t intervals at confidence `level`.

        A zero count makes a log estimate non-finite and resampling useless; its trials are then treated as independent.
        """
        first = self.first.pooled_trials
        second = self.second.pooled_trials
        estimates = []
        for index, trials in enumerate((first, second)):
            if math.isfinite(trials.log_factor):
                estimates.append(self._compute_resampled_estimate(index, trials.log_factor, level))
            else:
                estimates.append(Estimate(trials.odds_factor, *trials.compute_interval(level), math.nan))
        if math.isfinite(self.log_ratio):
            estimates.append(self._compute_resampled_estimate(_RATIO_INDEX, self.log_ratio, level))
        else:
            estimates.append(estimate_exact_ratio(first, second, level))
        return estimates

    def _compute_resampled_estimate(self, fit_index: int, log_value: float, level: float) -> Estimate:
        """Return the bootstrap-t estimate around `log_value`, from the observed and resampled fits at `fit_index`."""
        observed_value, observed_variance = self.observed_fits[fit_index]
        resampled_values, resampled_variances = self.resampled_fits[fit_index]
        pivots = (resampled_values - observed_value) / np.sqrt(resampled_variances)
        return _compute_bootstrap_t_estimate(log_value, observed_variance.item(), pivots, level)


def _compute_group_z_scores(first: ClusteredTrials, second: ClusteredTrials, memberships: Float64Array) -> Float64Array:
    """Return the z-score of the difference between two groups' log ratios, for each row of `memberships`.

    `memberships` has the shape (rows, clusters), with 1 for a cluster in one group and 0 for a cluster in the other.
    """
    group_ratios, group_variances = _fit_factors_and_ratio(first, second, memberships)[_RATIO_INDEX]
    other_ratios, other_variances = _fit_factors_and_ratio(first, second, 1 - memberships)[_RATIO_INDEX]
    return (group_ratios - other_ratios) / np.sqrt(group_variances + other_variances)


def _run_permutation_batch(
    first: ClusteredTrials, second: ClusteredTrials, membership: Float64Array, rng: np.random.Generator, batch_size: int
) -> Float64Array:
    """Return the between-group z-score for `batch_size` random permutations of the 0/1 group `membership`."""
    permuted_memberships = rng.permuted(np.tile(membership, (batch_size, 1)), axis=1)
    return _compute_group_z_scores(first, second, permuted_memberships)


def compare_groups(group: ClusterBootstrap, other: ClusterBootstrap, level: float, resampler: Resampler) -> Estimate:
    """Return the ratio of `group` divided by that of `other`, with a bootstrap-t interval at confidence `level`.

    The two-sided p-value comes from permuting the clusters between the groups. With a zero count the interval is NaN.
    """
    first = group.first.concatenate(other.first)
    second = group.second.concatenate(other.second)
    membership = np.repeat([1.0, 0.0], [group.first.cluster_count, other.first.cluster_count])
    permuted_scores = resampler.run_batches(_run_permutation_batch, len(membership), first, second, membership)
    observed_score = _compute_group_z_scores(first, second, membership[None]).item()
    pvalue = compute_empirical_tails(abs(observed_score), np.abs(permuted_scores)).right
    log_difference = group.log_ratio - other.log_ratio
    if not math.isfinite(log_difference):
        return Estimate(math.exp(log_difference), math.nan, math.nan, 1.0 if math.isnan(log_difference) else pvalue)
    group_ratio, group_variance = group.observed_fits[_RATIO_INDEX]
    other_ratio, other_variance = other.observed_fits[_RATIO_INDEX]
    group_replicates, group_replicate_variances = group.resampled_fits[_RATIO_INDEX]
    other_replicates, other_replicate_variances = other.resampled_fits[_RATIO_INDEX]
    deviations = group_replicates - group_ratio - (other_replicates - other_ratio)
    pivots = deviations / np.sqrt(group_replicate_variances + other_replicate_variances)
    estimate = _compute_bootstrap_t_estimate(log_difference, (group_variance + other_variance).item(), pivots, level)
    return estimate._replace(pvalue=pvalue)
