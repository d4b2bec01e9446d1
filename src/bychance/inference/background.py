"""A gamma-Poisson model of counts per unit, such as a gene, whose rates vary around a regression on covariates."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import betainc, betaincinv, gammaln, softmax

from bychance.arrays import BoolArray, Float64Array

_CV_GRID = np.geomspace(0.05, 4, 27)
"""Candidate coefficients of variation (CV) of the rates. The gamma shape parameter is 1 / CV²."""
_CV_LOG_PRIOR = -(np.log(_CV_GRID / 0.5) ** 2) / 2
"""A log-normal prior on the CV, with median 0.5."""
_INITIAL_SHAPE = 4.0
_RIDGE_GRID = (10.0, 100.0, 1000.0, 1e5)
"""Candidate precisions of the normal prior on each standardised covariate's coefficient."""
_INTERCEPT_PRIOR_PRECISION = 0.01
_MAX_SCORING_ITERATIONS = 50
_COEFFICIENT_TOLERANCE = 1e-3
_MIN_COMPONENT_WEIGHT = 1e-4
_OVERDISPERSION_THRESHOLD = 2.71
"""The required gain in log evidence over the smallest CV. With equal rates it is exceeded in about 1% of data sets."""
_OUTLIER_FRACTION = 0.1
"""The weight of a component with twice the CV, since real rates have a heavier tail than a gamma distribution."""
_MIN_PROBABILITY = 1e-300


def _compute_log_likelihood(counts: Float64Array, means: Float64Array, shape: float) -> float:
    """Return the negative binomial log likelihood of `counts`, omitting terms that depend on `counts` alone."""
    is_nonzero = counts > 0
    nonzero_counts = counts[is_nonzero]
    log_rising_factorials = gammaln(nonzero_counts + shape) - gammaln(shape)
    nonzero_terms = log_rising_factorials + nonzero_counts * np.log(means[is_nonzero] / shape)
    return float(nonzero_terms.sum() - (counts + shape) @ np.log1p(means / shape))


class _RidgeRegression(NamedTuple):
    """A negative binomial regression with a log link and a ridge penalty."""

    coefficients: Float64Array
    precision_matrix: Float64Array
    log_evidence: float
    """The marginal log likelihood, with the coefficients integrated out by Laplace's approximation."""

    @classmethod
    def fit(
        cls,
        design_matrix: Float64Array,
        counts: Float64Array,
        exposure: Float64Array,
        shape: float,
        ridge_precision: float,
        initial_coefficients: Float64Array,
    ) -> Self:
        """Fit `counts` with means `exposure * exp(design_matrix @ coefficients)` and fixed `shape` by Fisher scoring.

        Column 0 of `design_matrix` is the intercept; the other coefficients have prior precision `ridge_precision`.
        """
        covariate_count = design_matrix.shape[1] - 1
        prior_precisions = np.append(_INTERCEPT_PRIOR_PRECISION, np.full(covariate_count, ridge_precision))
        coefficients = initial_coefficients.copy()
        for _ in range(_MAX_SCORING_ITERATIONS):
            means = exposure * np.exp(design_matrix @ coefficients)
            mean_to_variance = 1 / (1 + means / shape)
            information_matrix = (design_matrix.T * (means * mean_to_variance)) @ design_matrix
            precision_matrix = information_matrix + np.diag(prior_precisions)
            gradient = design_matrix.T @ ((counts - means) * mean_to_variance) - prior_precisions * coefficients
            step = np.linalg.solve(precision_matrix, gradient)
            if np.abs(step).max() < _COEFFICIENT_TOLERANCE:
                break
            # Limit the step so that no log mean changes by more than 1.
            coefficients += step / max(1, np.abs(design_matrix @ step).max())
        log_determinant_ratio = np.log(prior_precisions).sum() - np.linalg.slogdet(precision_matrix)[1]
        log_occam_factor = (log_determinant_ratio - prior_precisions @ coefficients**2) / 2
        return cls(coefficients, precision_matrix, _compute_log_likelihood(counts, means, shape) + log_occam_factor)


def _fit_cv_grid(
    design_matrix: Float64Array, counts: Float64Array, exposure: Float64Array, has_covariates: bool
) -> tuple[list[_RidgeRegression], Float64Array]:
    """Return a regression for each CV in `_CV_GRID`, and the posterior probability of each CV.

    With covariates, two rounds alternate between choosing the ridge precision by log evidence and refitting the grid.
    """
    ridge_grid = _RIDGE_GRID if has_covariates else _RIDGE_GRID[:1]
    round_count = 2 if has_covariates else 1
    coefficients = np.zeros(design_matrix.shape[1])
    best_shape = _INITIAL_SHAPE
    for _ in range(round_count):
        ridge_fits = [
            _RidgeRegression.fit(design_matrix, counts, exposure, best_shape, ridge_precision, coefficients)
            for ridge_precision in ridge_grid
        ]
        best_ridge, best_ridge_fit = max(
            zip(ridge_grid, ridge_fits, strict=True), key=lambda pair: pair[1].log_evidence
        )
        cv_fits = [
            _RidgeRegression.fit(design_matrix, counts, exposure, shape, best_ridge, best_ridge_fit.coefficients)
            for shape in _CV_GRID**-2
        ]
        cv_posterior = softmax(_CV_LOG_PRIOR + [fit.log_evidence for fit in cv_fits])
        best_index = cv_posterior.argmax()
        coefficients = cv_fits[best_index].coefficients
        best_shape = _CV_GRID[best_index] ** -2
    return cv_fits, cv_posterior


@dataclass(frozen=True, eq=False)
class BackgroundRateModel:
    """The distribution of each unit's rate: a mixture of gamma distributions, with one component per plausible CV.

    The arrays have, or broadcast to, the shape (components, units).
    """

    shapes: Float64Array
    inverse_scales: Float64Array
    """The gamma rate parameters: a component's mean is `shapes / inverse_scales`."""
    weights: Float64Array
    coefficient_of_variation: float
    """The most probable CV of the rates, after accounting for the covariates."""
    is_overdispersed: bool
    """Whether the counts show that the rates differ. If not, `coefficient_of_variation` mostly reflects its prior."""

    @classmethod
    def fit(
        cls, counts: Float64Array, exposure: Float64Array, covariates: Float64Array, training_mask: BoolArray
    ) -> Self:
        """Fit to the units in `training_mask`, and return the prior distribution of the rate of every unit.

        Each of `counts` is Poisson with mean `exposure * rate`. `covariates` has the shape (units, covariates).
        """
        design_matrix = np.column_stack([np.ones(len(counts)), covariates])
        cv_fits, cv_posterior = _fit_cv_grid(
            design_matrix[training_mask], counts[training_mask], exposure[training_mask], covariates.size > 0
        )
        plausible_indices = np.flatnonzero(cv_posterior > _MIN_COMPONENT_WEIGHT)
        best_index = cv_posterior.argmax()
        components = [(cv_fits[index], _CV_GRID[index]) for index in plausible_indices]
        outlier_component = (cv_fits[best_index], 2 * _CV_GRID[best_index])
        shapes = []
        inverse_scales = []
        for fit, coefficient_of_variation in [*components, outlier_component]:
            # The uncertainty of the regression's log mean widens each unit's distribution.
            prediction_variances = ((design_matrix @ np.linalg.inv(fit.precision_matrix)) * design_matrix).sum(axis=1)
            unit_shapes = 1 / (coefficient_of_variation**2 * (1 + prediction_variances) + prediction_variances)
            shapes.append(unit_shapes)
            inverse_scales.append(unit_shapes / np.exp(design_matrix @ fit.coefficients))
        plausible_weights = cv_posterior[plausible_indices]
        weights = np.append((1 - _OUTLIER_FRACTION) * plausible_weights / plausible_weights.sum(), _OUTLIER_FRACTION)
        log_evidence_gain = cv_fits[best_index].log_evidence - cv_fits[0].log_evidence
        return cls(
            shapes=np.array(shapes),
            inverse_scales=np.array(inverse_scales),
            weights=weights[:, None],
            coefficient_of_variation=float(_CV_GRID[best_index]),
            is_overdispersed=bool(log_evidence_gain > _OVERDISPERSION_THRESHOLD),
        )

    def condition_on(self, counts: Float64Array, exposure: Float64Array) -> Self:
        """Return the posterior model after observing each unit's Poisson count with mean `exposure * rate`."""
        shapes = self.shapes + counts
        inverse_scales = self.inverse_scales + exposure
        log_normalisers = gammaln(shapes) - shapes * np.log(inverse_scales)
        log_likelihoods = log_normalisers - gammaln(self.shapes) + self.shapes * np.log(self.inverse_scales)
        weights = softmax(np.log(self.weights) + log_likelihoods, axis=0)
        return replace(self, shapes=shapes, inverse_scales=inverse_scales, weights=weights)

    def _average_components(self, values: Float64Array) -> Float64Array:
        """Return each unit's mixture-weighted mean of `values`, which has the shape (components, units)."""
        return (self.weights * values).sum(axis=0)

    @property
    def mean_rates(self) -> Float64Array:
        """The mean of each unit's rate distribution."""
        return self._average_components(self.shapes / self.inverse_scales)

    def compute_excess_pvalues(self, counts: Float64Array, exposure: Float64Array) -> Float64Array:
        """Return P(X ≥ `counts`) for each unit, under the negative binomial mixture predicted for `exposure`."""
        probabilities = exposure / (exposure + self.inverse_scales)
        is_nonzero = counts > 0
        tails = np.ones_like(probabilities)
        tails[:, is_nonzero] = betainc(counts[is_nonzero], self.shapes[:, is_nonzero], probabilities[:, is_nonzero])
        pvalues = self._average_components(tails).clip(_MIN_PROBABILITY, 1)
        return np.where(is_nonzero, pvalues, 1)

    def estimate_rate_ratios(
        self, counts: Float64Array, exposure: Float64Array, level: float
    ) -> tuple[Float64Array, Float64Array, Float64Array]:
        """Return each unit's ratio of observed to expected count, and its lower and upper limits at confidence `level`.

        The limits are exact for one gamma distribution with the mixture's mean and variance. All three are NaN where
        `exposure` is 0.
        """
        mean_rates = self.mean_rates
        second_moments = self._average_components(self.shapes * (self.shapes + 1) / self.inverse_scales**2)
        matched_shapes = mean_rates**2 / (second_moments - mean_rates**2)
        tail_probability = (1 - level) / 2
        upper_odds = 1 / betaincinv(matched_shapes, counts + 1, tail_probability).clip(_MIN_PROBABILITY) - 1
        is_nonzero = counts > 0
        lower_quantiles = betaincinv(counts[is_nonzero], matched_shapes[is_nonzero], tail_probability)
        lower_odds = np.zeros(len(counts))
        lower_odds[is_nonzero] = lower_quantiles / (1 - lower_quantiles)
        expected_counts = np.where(exposure > 0, mean_rates * exposure, np.nan)
        lower_limits = matched_shapes * lower_odds / expected_counts
        upper_limits = matched_shapes * upper_odds / expected_counts
        return counts / expected_counts, lower_limits, upper_limits
