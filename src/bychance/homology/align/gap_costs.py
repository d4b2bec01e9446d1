"""Affine gap costs, uniform or position-specific, laid out for vectors that run along the query."""

from typing import NamedTuple

import numpy as np

from bychance.homology.model.arrays import Int32Array, LaneArray
from bychance.homology.model.query_set import DELETE_EXTEND, DELETE_OPEN, INSERT_EXTEND, INSERT_OPEN
from bychance.kernel import inlined, kernel
from bychance.simd import allocate_aligned, get_lane_count

# A horizontal gap consumes target residues after a row, and a vertical gap consumes rows.
HORIZONTAL_FIRST, HORIZONTAL_NEXT, VERTICAL_OPEN, VERTICAL_NEXT = range(4)
VERTICAL_RAMP, VERTICAL_LIFT, VERTICAL_TOTAL = range(4, 7)
"""Within a vector: the cumulative `VERTICAL_NEXT`; that less `VERTICAL_OPEN`; and the cost of crossing the vector."""
_PLANE_COUNT = 7


class GapCosts(NamedTuple):
    planes: LaneArray
    """For each vector of rows, one vector for each kind of cost."""
    row_mask: int
    """ANDed with a row to find its costs. With uniform costs, it maps every vector of rows to the first."""
    max_extension: int


@inlined
def locate_cost_vector(costs: GapCosts, plane: int, row: int) -> int:
    """Return the index in `costs.planes` of a plane's vector for the rows from `row`, a multiple of the lane count."""
    return (row & costs.row_mask) * _PLANE_COUNT + plane * get_lane_count(costs.planes)


@inlined
def get_gap_cost(costs: GapCosts, plane: int, row: int) -> int:
    lane = row % get_lane_count(costs.planes)
    return costs.planes[locate_cost_vector(costs, plane, row - lane) + lane]


@kernel
def build_gap_costs(position_costs: Int32Array, gap_open: int, gap_extend: int, like: LaneArray) -> GapCosts:
    """Lay out `position_costs` (position, transition), or the uniform costs if that is empty, in the dtype of `like`.

    The opening costs in `position_costs` exclude the cost of the gap's first residue, as `gap_open` does.
    """
    lane_count = get_lane_count(like)
    position_count = len(position_costs)
    vector_count = max(-(-position_count // lane_count), 1)
    planes = allocate_aligned(vector_count * _PLANE_COUNT * lane_count, like)
    max_extension = 0
    for vector_index in range(vector_count):
        base = vector_index * _PLANE_COUNT * lane_count
        ramp = 0
        # The last iteration only adds the cost of entering the next vector.
        for lane in range(lane_count + 1):
            row = vector_index * lane_count + lane
            horizontal_open = vertical_open = gap_open
            horizontal_next = vertical_next = gap_extend
            if row < position_count:
                horizontal_open = position_costs[row, INSERT_OPEN]
                horizontal_next = position_costs[row, INSERT_EXTEND]
                vertical_open = position_costs[row, DELETE_OPEN]
                vertical_next = position_costs[row, DELETE_EXTEND]
            max_extension = max(max_extension, vertical_next)
            if lane:
                ramp += vertical_next
            if lane < lane_count:
                planes[base + HORIZONTAL_FIRST * lane_count + lane] = horizontal_open + horizontal_next
                planes[base + HORIZONTAL_NEXT * lane_count + lane] = horizontal_next
                planes[base + VERTICAL_OPEN * lane_count + lane] = vertical_open
                planes[base + VERTICAL_NEXT * lane_count + lane] = vertical_next
                planes[base + VERTICAL_RAMP * lane_count + lane] = ramp
                planes[base + VERTICAL_LIFT * lane_count + lane] = ramp - vertical_open
        for lane in range(lane_count):
            planes[base + VERTICAL_TOTAL * lane_count + lane] = ramp
    return GapCosts(planes, np.intp(-1 if position_count else 0), max_extension)  # type: ignore[arg-type]
