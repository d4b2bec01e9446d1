"""The standard normal CDF without SciPy, whose import would add a sixth to the run time of a small search."""

import math

import numpy as np

from bychance.arrays import Float64Array
from bychance.kernel import noalloc_kernel


@noalloc_kernel
def _apply_normal_cdf_in_place(z_scores: Float64Array) -> None:
    for k in range(len(z_scores)):
        z_scores[k] = math.erfc(-z_scores[k] / math.sqrt(2)) / 2


def compute_normal_cdf(z_scores: Float64Array) -> Float64Array:
    """Return the standard normal CDF of each of `z_scores`, as a new array of the same shape."""
    probabilities = np.array(z_scores, float, order="C")
    _apply_normal_cdf_in_place(probabilities.reshape(-1))
    return probabilities
