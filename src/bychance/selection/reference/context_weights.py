"""The five-base context model: how the bases at offsets -2 and +2 change a substitution's rate."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, softmax

from bychance.arrays import Float64Array, Int64Array
from bychance.selection.reference.coding_sites import OUTER_PAIR_COUNT
from bychance.selection.reference.substitution_classes import (
    ALTERNATIVE_BASE_COUNT,
    EFFECT_COUNT,
    FULL_CLASS_COUNT,
    get_central_bases,
)

_GAMMA_SHAPES = np.array([0.25, 1, 4, 16, 1e6])[:, None, None]
"""The shapes of the unit-mean gamma priors on a weight. The last represents outer bases that have no effect."""
_SHAPE_PSEUDOCOUNTS = np.array([[0.1], [0.1], [0.1], [0.1], [2]])
_EM_ITERATION_COUNT = 20
_MIN_SITE_COUNT = 1e-12
_CLASS_INDICES = np.arange(FULL_CLASS_COUNT)
_CENTRAL_BASE_BY_CLASS = get_central_bases(_CLASS_INDICES // ALTERNATIVE_BASE_COUNT)
_BASE_CHANGE_BY_CLASS = _CENTRAL_BASE_BY_CLASS * ALTERNATIVE_BASE_COUNT + _CLASS_INDICES % ALTERNATIVE_BASE_COUNT
"""For each class, the index of its base change, such as C>T, among the 12."""


class ContextWeights(NamedTuple):
    """Relative mutation rates within each class, indexed by `[class, outer base pair]`."""

    fitted: Float64Array
    leave_one_out: Float64Array
    """The weights with one mutation of that context removed, so that no mutation raises its own site's weight."""


def _estimate_rate_ratios(observed: Float64Array, expected: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the posterior means of `observed / expected`, and the same with each nonzero count reduced by one.

    Both inputs have shape `(groups, outer base pairs)`. Counts are Poisson, and the ratios of one group share a
    unit-mean gamma prior with one of `_GAMMA_SHAPES`. EM fits the mixture weights of the shapes over all groups.
    """
    log_terms = gammaln(observed + _GAMMA_SHAPES) - gammaln(_GAMMA_SHAPES) - observed * np.log(expected + _GAMMA_SHAPES)
    log_likelihoods = (log_terms - _GAMMA_SHAPES * np.log1p(expected / _GAMMA_SHAPES)).sum(axis=2)
    likelihoods = softmax(log_likelihoods, axis=0)
    mixture_weights = _SHAPE_PSEUDOCOUNTS
    for _ in range(_EM_ITERATION_COUNT):
        shape_posteriors = mixture_weights * likelihoods
        shape_posteriors /= shape_posteriors.sum(axis=0)
        mixture_weights = _SHAPE_PSEUDOCOUNTS + shape_posteriors.sum(axis=1, keepdims=True)
    increase_per_mutation = shape_posteriors[:, :, None] / (expected + _GAMMA_SHAPES)
    posterior_means = (increase_per_mutation * (observed + _GAMMA_SHAPES)).sum(axis=0)
    leave_one_out_means = posterior_means - increase_per_mutation.sum(axis=0) * (observed > 0)
    return posterior_means, leave_one_out_means


def fit_context_weights(site_counts: Float64Array, categories: Int64Array, outer_pairs: Int64Array) -> ContextWeights:
    """Fit the relative mutation rate of each outer base pair within each of the 192 classes.

    `site_counts` is indexed by `[category, outer base pair]`; `categories` and `outer_pairs` describe the mutations.
    The weights are fitted for each of the 12 base changes, and then refined for each class as far as its mutations
    support. Both steps condition on each mutation's effect, so selection is not mistaken for a context effect.
    """
    category_counts = np.bincount(categories, minlength=len(site_counts)).reshape(FULL_CLASS_COUNT, EFFECT_COUNT, 1)
    context_indices = categories // EFFECT_COUNT * OUTER_PAIR_COUNT + outer_pairs
    context_counts = np.bincount(context_indices, minlength=FULL_CLASS_COUNT * OUTER_PAIR_COUNT)
    observed = context_counts.reshape(FULL_CLASS_COUNT, OUTER_PAIR_COUNT)
    fitted, leave_one_out = np.ones((2, FULL_CLASS_COUNT, OUTER_PAIR_COUNT))
    for group_by_class in (_BASE_CHANGE_BY_CLASS, _CLASS_INDICES):
        weighted_sites = site_counts.reshape(FULL_CLASS_COUNT, EFFECT_COUNT, OUTER_PAIR_COUNT) * fitted[:, None]
        category_sites = weighted_sites.sum(axis=2, keepdims=True).clip(_MIN_SITE_COUNT)
        expected = (category_counts * weighted_sites / category_sites).sum(axis=1)
        observed_by_group, expected_by_group = np.zeros((2, group_by_class.max() + 1, OUTER_PAIR_COUNT))
        np.add.at(observed_by_group, group_by_class, observed)
        np.add.at(expected_by_group, group_by_class, expected)
        ratios, leave_one_out_ratios = _estimate_rate_ratios(observed_by_group, expected_by_group)
        fitted = fitted * ratios[group_by_class]
        leave_one_out = leave_one_out * leave_one_out_ratios[group_by_class]
    return ContextWeights(fitted, leave_one_out)
