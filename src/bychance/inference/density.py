"""Gaussian kernel density estimation for draws of a ratio, which may be 0 or infinite."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from bychance.arrays import Float64Array
from bychance.errors import InputError
from bychance.inference.bisection import find_lower_bound
from bychance.inference.empirical import Tails, compute_empirical_tails
from bychance.inference.options import DensityOptions
from bychance.kernel import kernel

# Bin widths, in bandwidths, for screening the whole grid and for re-evaluating its best candidates.
_COARSE_BIN_WIDTH = 1 / 4
_FINE_BIN_WIDTH = 1 / 128
_REFINED_CANDIDATE_COUNT = 5
_SQUARED_DISTANCE_CUTOFF = 40.0
"""A bin is ignored if its squared distance, in bandwidths, exceeds that of the nearest neighbour by more than this."""


@kernel
def _compute_leave_one_out_log_likelihood(
    sorted_values: Float64Array, prefix_sums: Float64Array, bandwidth: float, bin_width: float
) -> float:
    """Return the sum of each value's log kernel density under all the other values, up to an additive constant.

    `prefix_sums[i]` is the sum of `sorted_values[:i]`. Values within `bin_width * bandwidth` of the start of a bin are
    merged at their mean.
    """
    value_count = len(sorted_values)
    bin_centres = np.empty(value_count)
    bin_sizes = np.empty(value_count)
    bin_count = 0
    start = 0
    while start < value_count:
        end = find_lower_bound(sorted_values, sorted_values[start] + bin_width * bandwidth, start + 1, value_count)
        mean = (prefix_sums[end] - prefix_sums[start]) / (end - start)
        # Rounding in the prefix sums can move the mean outside its bin.
        mean = min(max(mean, sorted_values[start]), sorted_values[end - 1])
        bin_centres[bin_count] = mean / bandwidth
        bin_sizes[bin_count] = end - start
        bin_count += 1
        start = end
    log_likelihood = -value_count * math.log(bandwidth)
    for k in range(bin_count):
        left_gap = bin_centres[k] - bin_centres[k - 1] if k else np.inf
        right_gap = bin_centres[k + 1] - bin_centres[k] if k + 1 < bin_count else np.inf
        # The density is scaled by the nearest neighbour's kernel, so that it does not underflow for an outlier.
        min_squared_distance = 0.0 if bin_sizes[k] > 1 else min(left_gap, right_gap) ** 2
        scaled_density = bin_sizes[k] - 1
        for direction in (-1, 1):
            neighbour = k + direction
            while 0 <= neighbour < bin_count:
                squared_distance = (bin_centres[neighbour] - bin_centres[k]) ** 2
                if not squared_distance <= min_squared_distance + _SQUARED_DISTANCE_CUTOFF:
                    break
                scaled_density += bin_sizes[neighbour] * math.exp((min_squared_distance - squared_distance) / 2)
                neighbour += direction
        log_likelihood += bin_sizes[k] * (math.log(scaled_density) - min_squared_distance / 2)
    return log_likelihood


def _select_bandwidth(values: Float64Array, bandwidth_grid: Float64Array) -> float:
    """Return the bandwidth in `bandwidth_grid` that maximises the leave-one-out likelihood of `values`."""
    if len(values) < 2:
        return float(bandwidth_grid[0])
    sorted_values = np.sort(values)
    prefix_sums = np.append(0, sorted_values.cumsum())

    def score_bandwidth(bandwidth: float, bin_width: float) -> float:
        return _compute_leave_one_out_log_likelihood(sorted_values, prefix_sums, bandwidth, bin_width)

    coarse_scores = [score_bandwidth(bandwidth, _COARSE_BIN_WIDTH) for bandwidth in bandwidth_grid]
    candidates = bandwidth_grid[np.argsort(coarse_scores)[-_REFINED_CANDIDATE_COUNT:]]
    return float(max(candidates, key=lambda bandwidth: score_bandwidth(bandwidth, _FINE_BIN_WIDTH)))


@dataclass(frozen=True, eq=False)
class KernelDensity:
    """Gaussian kernels at the positive, finite draws, reflected at zero. Draws of 0 and infinity are point masses."""

    draws: Float64Array
    options: DensityOptions

    @cached_property
    def _kernel_centres(self) -> Float64Array:
        return self.draws[(self.draws > 0) & (self.draws < np.inf)]

    @cached_property
    def bandwidth(self) -> float:
        """The kernels' standard deviation, chosen by leave-one-out cross-validation on a logarithmic grid."""
        bandwidth_grid = np.logspace(
            self.options.resolve_setting("cv_log_min"),
            self.options.resolve_setting("cv_log_max"),
            int(self.options.resolve_setting("cv_log_steps")),
        )
        return _select_bandwidth(self._kernel_centres, bandwidth_grid)

    def __call__(self, value: float) -> float:
        """Return the density at `value`, which is 0 if `value` is negative."""
        if value < 0:
            return 0.0
        distances = np.append(value - self._kernel_centres, value + self._kernel_centres)
        squared_z_scores = (distances / self.bandwidth) ** 2
        normaliser = math.sqrt(2 * math.pi) * self.bandwidth * max(len(self.draws), 1)
        return float(np.exp(-squared_z_scores / 2).sum() / normaliser)

    def _find_bound(self, start: float, step: float) -> float:
        """Move from `start` in increments of `step`, and return the first point at which the density is negligible.

        If `kde_max_iter` steps find none, return infinity for a positive `step` and 0 otherwise.
        """
        absolute_tolerance = self.options.resolve_setting("kde_abs_tol")
        relative_tolerance = self.options.resolve_setting("kde_rel_tol")
        density_cutoff = max(absolute_tolerance, relative_tolerance * self(start))
        max_steps = int(self.options.resolve_setting("kde_max_iter"))
        for step_count in range(1, max_steps + 1):
            position = start + step_count * step
            if self(position) <= density_cutoff:
                return max(position, 0)
        return math.inf if step > 0 else 0

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The lower and upper limits of integration, beyond which the density is negligible."""
        if not len(self._kernel_centres):
            return 0, math.inf
        min_centre = float(self._kernel_centres.min())
        max_centre = float(self._kernel_centres.max())
        step = self.options.resolve_setting("kde_step_pct") * max(max_centre - min_centre, self.bandwidth)
        return self._find_bound(min_centre, -step), self._find_bound(max_centre, step)

    def _integrate_kernels(self, low: float, high: float) -> float:
        """Return the total mass of the kernels and their reflections from `low` to `high`, in units of draws."""
        centres = np.append(self._kernel_centres, -self._kernel_centres)
        masses = ndtr((high - centres) / self.bandwidth) - ndtr((low - centres) / self.bandwidth)
        return max(float(masses.sum()), 0)

    def tails(self, observed: float) -> Tails:
        """Return the probability mass to the left and to the right of `observed`, each at least 1 / (1 + draws)."""
        if not 0 < observed < math.inf or not len(self._kernel_centres):
            return compute_empirical_tails(observed, self.draws)
        lower_bound, upper_bound = self.bounds
        left_mass = np.count_nonzero(self.draws == 0) + self._integrate_kernels(lower_bound, observed)
        right_mass = np.count_nonzero(self.draws == np.inf) + self._integrate_kernels(observed, upper_bound)
        draw_count = len(self.draws)
        min_pvalue = 1 / (1 + draw_count)

        def to_pvalue(mass: float) -> float:
            return min(max(mass / draw_count, min_pvalue), 1)

        return Tails(to_pvalue(float(left_mass)), to_pvalue(float(right_mass)))


def kernel_density(draws: ArrayLike, options: DensityOptions | None = None) -> KernelDensity:
    """Estimate the density of `draws`, which range from 0 to infinity, with a cross-validated bandwidth.

    NaN draws are excluded.

    >>> density = kernel_density(np.random.default_rng(0).lognormal(0, 0.2, 1000))
    >>> round(density.tails(1.0).left, 1), density.tails(100.0).right == 1 / 1001
    (0.5, True)
    """
    values = np.asarray(draws, float).ravel()
    if (values < 0).any():
        raise InputError(f"draws must not be negative; got {np.nanmin(values):g}")
    return KernelDensity(values[~np.isnan(values)], options or DensityOptions())
