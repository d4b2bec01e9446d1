"""Posterior probabilities that a pair is related, and empirical Bayes estimates of their priors."""

import math

import numpy as np
from numpy.typing import ArrayLike

from bychance.arrays import Float64Array, Int64Array
from bychance.errors import InputError, require

_SIGNIFICANT_EVALUE = 0.01
_EM_ITERATIONS = 20
_CERTAIN_LOG_ODDS = 20
"""Above these log odds, at a prior of one related item per family, an item counts as related without iterating."""


def _compute_logit(probability: ArrayLike, parameter_name: str) -> Float64Array:
    """Return log(p / (1 - p)) for each p in `probability`, raising `InputError` unless 0 < p < 1."""
    probabilities = np.asarray(probability, float)
    is_valid = (probabilities > 0) & (probabilities < 1)
    invalid_values = probabilities[~is_valid]
    if len(invalid_values):
        raise InputError(f"{parameter_name} must lie strictly between 0 and 1; got {invalid_values[0]:g}")
    return np.log(probabilities) - np.log1p(-probabilities)


def posterior(log_odds: ArrayLike, prior: ArrayLike) -> Float64Array:
    """Return the posterior probability of being related, by Bayes' rule.

    `log_odds` is the log likelihood ratio of related to unrelated, in nats, and `prior` is the prior probability.

    >>> round(float(posterior(math.log(99), prior=0.01)), 3)
    0.5
    """
    log_odds_against = -np.asarray(log_odds, float) - _compute_logit(prior, "prior")
    return np.exp(-np.logaddexp(0, log_odds_against))


def compute_log_likelihood_ratio(log_expected: Float64Array, kappa: float) -> Float64Array:
    """Return log(κ·p^(κ-1)), the log likelihood ratio if related items' p-values follow a Beta(κ, 1) distribution.

    `log_expected`, the log of the expected number of random hits per test, approximates log p.
    """
    return math.log(kappa) + (kappa - 1) * log_expected


def compute_max_discoveries(log_expected: Float64Array, family_indices: Int64Array, test_count: float) -> Int64Array:
    """Return a cap on each family's discoveries: twice its number of items with an E-value ≤ 0.01, plus one.

    A family is a set of `test_count` tests, such as one query's targets, and an item's E-value is
    `test_count * exp(log_expected)`. The cap is needed because a family's tests are correlated: a short membrane
    protein weakly resembles all others, and those many weak hits would inflate their own prior.
    """
    is_significant = log_expected <= math.log(_SIGNIFICANT_EVALUE / test_count)
    family_count = family_indices.max(initial=-1) + 1
    return 2 * np.bincount(family_indices[is_significant], minlength=family_count) + 1


def estimate_priors(
    log_expected: Float64Array,
    family_indices: Int64Array,
    test_count: float,
    kappa: float,
    pseudocount: float,
    count_multiplier: float,
) -> Float64Array:
    """Estimate the fraction of related items in each family of `test_count` tests, by expectation maximisation.

    `log_expected` and `family_indices` describe the reported items; unreported ones count as unrelated. Related items'
    p-values follow Beta(`kappa`, 1). A family is expected to have `pseudocount` related items, plus `count_multiplier`
    for each related item that is reported. The estimate is capped by `compute_max_discoveries`.
    """
    log_ratios = compute_log_likelihood_ratio(log_expected, kappa)
    max_discoveries = compute_max_discoveries(log_expected, family_indices, test_count)
    family_count = family_indices.max(initial=-1) + 1
    is_certain = log_ratios > math.log(test_count) + _CERTAIN_LOG_ODDS
    certain_counts = np.bincount(family_indices[is_certain], minlength=family_count).astype(float)
    uncertain_log_ratios = log_ratios[~is_certain]
    uncertain_families = family_indices[~is_certain]
    smoothed_test_count = test_count + 2 * pseudocount
    related_counts = certain_counts
    for _ in range(_EM_ITERATIONS):
        priors = (np.minimum(count_multiplier * related_counts, test_count) + pseudocount) / smoothed_test_count
        posteriors = posterior(uncertain_log_ratios, priors[uncertain_families])
        related_counts = certain_counts + np.bincount(uncertain_families, posteriors, family_count)
    return np.minimum(priors, (max_discoveries + pseudocount) / smoothed_test_count)


def bayes_threshold(
    m: float, n: float, targets: float = 1, k: float = 1, lambda_: float = 1, probability: float = 0.5
) -> float:
    """Return the score at which a hit has the posterior `probability`, if one of `targets` is expected to be related.

    `m` and `n` are the sequence lengths, and `k` and `lambda_` the Karlin-Altschul parameters. For a probability of
    0.5 and N targets, the score is S* = log(m·n·N·K) / λ.

    >>> round(bayes_threshold(100, 100, targets=1000, k=0.1), 2)
    13.82
    """
    require(
        min(m, n, targets, k, lambda_) > 0,
        f"m, n, targets, k and lambda_ must be positive; got {m}, {n}, {targets}, {k} and {lambda_}",
    )
    log_search_space = sum(map(math.log, (m, n, targets, k)))
    return (log_search_space + float(_compute_logit(probability, "probability"))) / lambda_
