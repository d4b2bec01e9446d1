"""The Forward score of a whole matrix of odds, with the recurrence of `forward.py` and no band.

The rows are striped: each lane has one segment of them (Farrar 2007). Vertical gaps are linear in the odds, so those
that enter a segment from the segments above are added when the column is next read.
"""

import math
from typing import Any

import numpy as np

from bychance.arrays import Float64Array
from bychance.homology.model.arrays import Float32Array
from bychance.kernel import inlined, kernel
from bychance.simd import (
    add_floats,
    allocate_aligned,
    broadcast,
    get_lane_count,
    is_any_greater,
    load,
    multiply_floats,
    scan_decaying_sum,
    shift_in,
    store,
)

_RESCALE_THRESHOLD = 2.0**50
"""After a column whose sum exceeds this, the state is divided by it."""
_MIN_START_ODDS = 2.0**-60
"""The floor of the rescaled odds of starting an alignment. It avoids slow denormals, and caps a gap near 100 bits."""
_VERTICAL_CARRY, _TOTAL, _START_ODDS = range(3)
"""A state has two vectors for each stripe, its cells' sums and its horizontal gaps, followed by these."""
_TRAILING_VECTOR_COUNT = 3


@inlined
def _advance_column(
    state: Float32Array, odds: Float32Array, column_start: int, decays: Float32Array, opening: Any, extension: Any
) -> bool:
    """Advance `state` by the column of `odds` at `column_start`, and return whether it must be rescaled.

    `decays[k]` is the odds of extending a gap k times.
    """
    lane_count = get_lane_count(state)
    stripe_count = len(decays) - 1
    trailing_start = 2 * lane_count * stripe_count
    zero = broadcast(state, 0)
    vertical_carry = load(state, trailing_start + _VERTICAL_CARRY * lane_count)
    start_odds = load(state, trailing_start + _START_ODDS * lane_count)
    last_carry = multiply_floats(vertical_carry, broadcast(state, decays[stripe_count - 1]))
    diagonal = shift_in(zero, add_floats(load(state, trailing_start - 2 * lane_count), last_carry))
    column_total = vertical = zero
    for stripe in range(stripe_count):
        offset = 2 * lane_count * stripe
        previous = load(state, offset)
        horizontal = load(state, offset + lane_count)
        matched = multiply_floats(load(odds, column_start + lane_count * stripe), add_floats(diagonal, start_odds))
        opened = multiply_floats(matched, opening)
        store(state, offset, add_floats(add_floats(matched, horizontal), vertical))
        store(state, offset + lane_count, add_floats(multiply_floats(horizontal, extension), opened))
        column_total = add_floats(column_total, matched)
        vertical = add_floats(multiply_floats(vertical, extension), opened)
        diagonal = add_floats(previous, multiply_floats(vertical_carry, broadcast(state, decays[stripe])))
    next_carry = shift_in(zero, scan_decaying_sum(vertical, broadcast(state, decays[stripe_count])))
    store(state, trailing_start + _VERTICAL_CARRY * lane_count, next_carry)
    total_offset = trailing_start + _TOTAL * lane_count
    store(state, total_offset, add_floats(load(state, total_offset), column_total))
    return is_any_greater(column_total, broadcast(state, _RESCALE_THRESHOLD))


@kernel
def _rescale_state(state: Float32Array) -> float:
    """Divide `state` by `_RESCALE_THRESHOLD`, and return the log of that divisor."""
    start_odds = max(state[-1] / _RESCALE_THRESHOLD, _MIN_START_ODDS)
    for index in range(len(state)):
        state[index] /= _RESCALE_THRESHOLD
    store(state, len(state) - get_lane_count(state), broadcast(state, start_odds))
    return math.log(_RESCALE_THRESHOLD)


@kernel
def sum_alignments_in_both_orders(
    odds: Float32Array, row_count: int, opening_odds: float, extension_odds: float, scores: Float64Array
) -> None:
    """Write the Forward score of `odds` (column, striped row) to `scores[0]`, and that of its reverse to `scores[1]`.

    The two recurrences are interleaved, so that each hides the other's latency.
    """
    lane_count = get_lane_count(odds)
    decays = np.ones(row_count // lane_count + 1, np.float32)
    for k in range(1, len(decays)):
        decays[k] = decays[k - 1] * extension_odds
    state_size = 2 * row_count + _TRAILING_VECTOR_COUNT * lane_count
    states = allocate_aligned(2 * state_size, odds)
    states[:] = 0
    state = states[:state_size]
    reversed_state = states[state_size:]
    state[-lane_count:] = 1
    reversed_state[-lane_count:] = 1
    opening = broadcast(odds, opening_odds)
    extension = broadcast(odds, extension_odds)
    scores[:] = 0
    for column_start in range(0, len(odds), row_count):
        if _advance_column(state, odds, column_start, decays, opening, extension):
            scores[0] += _rescale_state(state)
        if _advance_column(reversed_state, odds, len(odds) - row_count - column_start, decays, opening, extension):
            scores[1] += _rescale_state(reversed_state)
    total_offset = 2 * row_count + _TOTAL * lane_count
    scores[0] += math.log(state[total_offset : total_offset + lane_count].sum())
    scores[1] += math.log(reversed_state[total_offset : total_offset + lane_count].sum())
