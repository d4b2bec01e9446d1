"""Bayesian evidence for a motif column, which accounts for the free parameters fitted to its counts."""

import math

from bychance.arrays import Float64Array
from bychance.kernel import kernel

_DIRICHLET_ALPHA = 0.6


@kernel
def compute_column_evidence(counts: Float64Array, null_probabilities: Float64Array) -> float:
    """Return the log Bayes factor for free base frequencies against `null_probabilities`, given a column's `counts`.

    The free frequencies of A, C, G and T have a symmetric Dirichlet prior with parameter `_DIRICHLET_ALPHA`.
    """
    total_count = 0.0
    evidence = 0.0
    for base in range(4):
        total_count += counts[base]
        evidence += math.lgamma(counts[base] + _DIRICHLET_ALPHA) - counts[base] * math.log(null_probabilities[base])
    return (
        evidence
        - 4 * math.lgamma(_DIRICHLET_ALPHA)
        + math.lgamma(4 * _DIRICHLET_ALPHA)
        - math.lgamma(total_count + 4 * _DIRICHLET_ALPHA)
    )


@kernel
def compute_overfitting_penalty(counts: Float64Array, fitted_probabilities: Float64Array) -> float:
    """Return the log-likelihood of a column's `counts` under `fitted_probabilities`, minus the marginal one."""
    return -compute_column_evidence(counts, fitted_probabilities)
