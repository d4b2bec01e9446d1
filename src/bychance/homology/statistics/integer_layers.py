"""Dense network layers in 16-bit fixed point, which is twice as fast as floats and the same on every processor."""

import numpy as np

from bychance.arrays import Float64Array
from bychance.homology.model.arrays import Int32Array

VALUE_BITS = 10
"""The number of fractional bits of an activation."""
WEIGHT_BITS = 12
"""The number of fractional bits of a weight."""


def pack_layer(weights: Float64Array, biases: Float64Array, output_multiple: int) -> Int32Array:
    """Return `weights` (input, output) as pairs of 16-bit integers, flattened (input pair, output), then the `biases`.

    The outputs are padded to a multiple of `output_multiple`. Shifting a sum right by `WEIGHT_BITS` rounds it.
    """
    padded = np.pad(np.vstack([weights, biases]), ((0, 0), (0, -len(biases) % output_multiple))) * 2.0**WEIGHT_BITS
    if np.abs(padded[:-1]).max() >= 2**15 - 1:
        raise OverflowError(f"a weight of {np.abs(weights).max():.2f} does not fit {WEIGHT_BITS} fractional bits")
    pairs = np.rint(padded[:-1]).astype(np.int16).reshape(len(weights) // 2, 2, -1).transpose(0, 2, 1)
    integer_biases = np.rint(padded[-1] * 2**VALUE_BITS + 2 ** (WEIGHT_BITS - 1)).astype(np.int32)
    return np.append(pairs.ravel().view(np.int32), integer_biases)
