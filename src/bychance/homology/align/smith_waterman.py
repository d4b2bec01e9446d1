"""Smith-Waterman for one pair, with vectors along the query and checkpointed columns.

Rows are query positions and columns are target residues. The columns are divided into blocks and the rows into bands.
The scores that enter each tile are saved, so that it can be recomputed for a traceback or after cells are forbidden.
"""

from typing import NamedTuple, cast

import numpy as np

from bychance.arrays import BoolArray, Int64Array
from bychance.homology.align.gap_costs import (
    HORIZONTAL_FIRST,
    HORIZONTAL_NEXT,
    VERTICAL_LIFT,
    VERTICAL_RAMP,
    VERTICAL_TOTAL,
    GapCosts,
    get_gap_cost,
    locate_cost_vector,
)
from bychance.homology.model.arrays import LaneArray
from bychance.kernel import INTP_ZERO, inlined, inner_noalloc_kernel, ir_inlined, kernel, sum_array
from bychance.sequences.alphabet import CodeArray
from bychance.simd import (
    add,
    allocate_aligned,
    broadcast,
    broadcast_last,
    get_dtype_max,
    get_lane_count,
    is_any_greater,
    load,
    reduce_max,
    scan_max,
    select_if_greater,
    select_max,
    select_min,
    shift_in,
    store,
    subtract,
)

Rectangles = Int64Array
"""Shape (rectangle, side): half-open rectangles of cells in which no alignment may pair residues."""
TOP, BOTTOM, LEFT, RIGHT = range(4)
NO_EDGE = cast(int, np.intp(-1))
_MIN_BLOCK_WIDTH = 64
_BLOCK_WIDTHS_PER_BAND = 8


class Grid(NamedTuple):
    """The dynamic programming matrix of one pair."""

    scores: LaneArray
    """Flattened (target code, row). Its dtype is that of every cell."""
    height: int
    """The number of rows, rounded up to whole vectors."""
    target: CodeArray
    gap_costs: GapCosts
    block_width: int
    band_height: int
    checkpoints: LaneArray
    """Before each block: the previous column's scores, then its scores for ending in a horizontal gap."""
    band_edges: LaneArray
    """If there are several bands, for each band and column: the diagonal score and the vertical gap that enter it."""
    tile_maxima: Int64Array
    """Shape (block, band, 3): the best score, its row and its column."""
    is_band_changed: BoolArray
    """During `update_grid`, whether the scores that enter each band from the left have changed."""
    scratch: LaneArray
    """Three columns: scores, horizontal gap scores, and upper bounds that are 0 in forbidden rows."""


@inlined
def copy_cells(
    source: LaneArray, source_start: int, destination: LaneArray, destination_start: int, count: int
) -> None:
    for offset in range(0, count, get_lane_count(source)):
        store(destination, destination_start + offset, load(source, source_start + offset))


@inlined
def get_overflow_score(gap_costs: GapCosts) -> int:
    """Return the lowest score that saturation may have altered, in the dtype of `gap_costs`."""
    return get_dtype_max(gap_costs.planes) - get_lane_count(gap_costs.planes) * gap_costs.max_extension


@kernel
def create_grid(scores: LaneArray, height: int, target: CodeArray, gap_costs: GapCosts) -> Grid:
    """Allocate the grid of a query's `scores` (code, row) against `target`. No cell is computed yet."""
    lane_count = get_lane_count(scores)
    # This width balances the memory for checkpoints against that for one block's traceback.
    traced_width = min(len(target), max(height, len(target) // 64))
    block_width = max(_MIN_BLOCK_WIDTH, int((height * traced_width) ** (1 / 3) / 2))
    band_height = _BLOCK_WIDTHS_PER_BAND * block_width // lane_count * lane_count
    block_count = (len(target) + block_width - 1) // block_width
    band_count = (height + band_height - 1) // band_height
    checkpoints = allocate_aligned((block_count + 1) * 2 * height, scores)
    checkpoints[: 2 * height] = 0
    band_edges = np.empty((band_count + 1) * 2 * len(target) if band_count > 1 else 0, scores.dtype)
    band_edges[: 2 * len(target)] = 0
    return Grid(
        scores,
        height,
        target,
        gap_costs,
        block_width,
        band_height,
        checkpoints,
        band_edges,
        np.empty((block_count, band_count, 3), np.int64),
        np.empty(band_count, np.bool_),
        allocate_aligned(3 * height, scores),
    )


@inner_noalloc_kernel
def fill_tile(
    grid: Grid,
    forbidden: Rectangles,
    top: int,
    row_count: int,
    left: int,
    right: int,
    cells: LaneArray,
    stride: int,
    edge_offset: int,
) -> tuple[int, int, int]:
    """Compute columns `left:right` of `row_count` rows from `top`, and return the best score, its row and its column.

    `cells` starts with the column before `left`, and each new column is written `stride` elements after the previous.
    The second column of `grid.scratch` holds the horizontal gap scores on entry and on exit. `edge_offset` is the
    band's start in `grid.band_edges`; with `NO_EDGE`, nothing enters from above.
    """
    scores = grid.scores
    scratch = grid.scratch
    band_edges = grid.band_edges
    costs = grid.gap_costs
    lane_count = get_lane_count(cells)
    horizontal_offset = grid.height
    bound_offset = 2 * grid.height
    zero = broadcast(cells, 0)
    # Each lane keeps its best score, and the column and the vector of rows in which that was first reached.
    best = best_columns = best_vectors = zero
    previous_column = 0
    next_boundary = left
    # Rows `skip_start:skip_end` lie in a forbidden rectangle, and are skipped once the gaps that entered it are spent.
    skip_start = skip_end = row_count
    skip_cost = 0
    is_skipping = False

    for column in range(left, right):
        if column == next_boundary:
            next_boundary = right
            skip_start = skip_end = row_count
            is_skipping = False
            for row in range(0, row_count, lane_count):
                store(scratch, bound_offset + row, broadcast(cells, get_dtype_max(cells)))
            for k in range(len(forbidden)):
                if forbidden[k, LEFT] > column:
                    next_boundary = min(next_boundary, forbidden[k, LEFT])
                elif forbidden[k, RIGHT] > column:
                    next_boundary = min(next_boundary, forbidden[k, RIGHT])
                    first_row = max(forbidden[k, TOP] - top, 0)
                    end_row = min(forbidden[k, BOTTOM] - top, row_count)
                    for row in range(first_row, end_row):
                        scratch[bound_offset + row] = 0
                    first_row = -(-first_row // lane_count) * lane_count
                    end_row = end_row // lane_count * lane_count
                    if not stride and end_row - first_row > skip_end - skip_start:
                        skip_start = first_row
                        skip_end = end_row
        elif skip_start < skip_end and not is_skipping:
            is_skipping = True
            skip_cost = 0
            for row in range(skip_start, skip_end, lane_count):
                is_skipping &= not is_any_greater(load(scratch, horizontal_offset + row), zero)
                skip_cost += costs.planes[locate_cost_vector(costs, VERTICAL_TOTAL, top + row)]

        score_offset = grid.target[column] * grid.height + top
        above = vertical_carry = zero
        previous_best = best
        exit_offset = edge_offset + 2 * (column + len(grid.target))
        if edge_offset != NO_EDGE:
            above = broadcast(cells, band_edges[edge_offset + 2 * column])
            vertical_carry = broadcast(cells, band_edges[edge_offset + 2 * column + 1])
            band_edges[exit_offset] = cells[previous_column + row_count - 1]
        row = 0
        first_skipped_row = skip_start if is_skipping else row_count
        while row < row_count:
            if row == first_skipped_row:
                row = skip_end
                above = zero
                vertical_carry = subtract(vertical_carry, broadcast(cells, min(skip_cost, get_dtype_max(cells))))
                continue
            previous = load(cells, previous_column + row)
            bound = load(scratch, bound_offset + row)
            first_cost = load(costs.planes, locate_cost_vector(costs, HORIZONTAL_FIRST, top + row))
            next_cost = load(costs.planes, locate_cost_vector(costs, HORIZONTAL_NEXT, top + row))
            extended = subtract(load(scratch, horizontal_offset + row), next_cost)
            horizontal = select_max(extended, subtract(previous, first_cost))
            store(scratch, horizontal_offset + row, horizontal)
            matched = add(shift_in(above, previous), load(scores, score_offset + row))
            current = select_max(select_max(matched, horizontal), zero)
            current = select_min(current, bound) if len(forbidden) else current
            # With each lane raised by the cumulative extension cost, the best vertical gap is a prefix maximum.
            lifted = scan_max(add(current, load(costs.planes, locate_cost_vector(costs, VERTICAL_LIFT, top + row))))
            ramp = load(costs.planes, locate_cost_vector(costs, VERTICAL_RAMP, top + row))
            cell = select_max(current, subtract(select_max(lifted, vertical_carry), ramp))
            store(cells, previous_column + stride + row, select_min(cell, bound) if len(forbidden) else cell)
            vector_cost = load(costs.planes, locate_cost_vector(costs, VERTICAL_TOTAL, top + row))
            vertical_carry = subtract(select_max(vertical_carry, broadcast_last(lifted)), vector_cost)
            vector_index = broadcast(cells, np.uint64(row) // np.uint64(lane_count))
            best_vectors = select_if_greater(current, best, vector_index, best_vectors)
            best = select_max(best, current)
            above = previous
            row += lane_count
        previous_column += stride
        if edge_offset != NO_EDGE:
            band_edges[exit_offset + 1] = max(reduce_max(vertical_carry), 0)
        best_columns = select_if_greater(best, previous_best, broadcast(cells, column - left), best_columns)

    best_score = reduce_max(best)
    excluded = broadcast(cells, -get_dtype_max(cells))
    negated_columns = select_if_greater(best, broadcast(cells, best_score - 1), subtract(zero, best_columns), excluded)
    best_column = -reduce_max(negated_columns)
    first_vectors = select_if_greater(negated_columns, broadcast(cells, -best_column - 1), best_vectors, excluded)
    store(scratch, bound_offset, first_vectors)
    best_row = row_count
    for lane in range(lane_count):
        if scratch[bound_offset + lane] >= 0:
            best_row = min(best_row, scratch[bound_offset + lane] * lane_count + lane)
    return (best_score, top + best_row, left + best_column) if best_score else (0, 0, 0)


@ir_inlined
def do_entering_scores_vanish(grid: Grid, cutoff: int) -> bool:
    """Return whether every alignment that enters the grid with a score below `cutoff` has reached 0 by its last column.

    No alignment that starts inside the grid may reach `cutoff`.
    """
    state = grid.scratch
    height = grid.height
    # Entering alignments are raised by `cutoff`, which distinguishes them from those that start inside.
    state[: 2 * height] = 2 * cutoff
    no_rectangles = np.empty((0, 4), np.int64)
    fill_tile(grid, no_rectangles, INTP_ZERO, height, INTP_ZERO, len(grid.target), state, INTP_ZERO, NO_EDGE)
    row = 0
    while row < height and reduce_max(load(state, row)) <= cutoff:
        row += get_lane_count(state)
    return row == height


@inlined
def _save_checkpoint(checkpoints: LaneArray, start: int, state: LaneArray, state_start: int, count: int) -> bool:
    """Copy `count` scores into `checkpoints`, and return whether any decreased. Forbidding cells never raises one."""
    is_changed = False
    for offset in range(0, count, get_lane_count(state)):
        is_changed |= is_any_greater(load(checkpoints, start + offset), load(state, state_start + offset))
        store(checkpoints, start + offset, load(state, state_start + offset))
    return is_changed


@inlined
def _is_tile_empty(
    grid: Grid, forbidden: Rectangles, top: int, row_count: int, left: int, right: int, edge_offset: int
) -> bool:
    """Return whether a tile lies within a forbidden rectangle and no positive score enters it."""
    is_inside = False
    for rectangle in forbidden:
        contains_rows = rectangle[TOP] <= top and top + row_count <= rectangle[BOTTOM]
        is_inside |= contains_rows and rectangle[LEFT] <= left and right <= rectangle[RIGHT]
    if not is_inside:
        return False
    max_entering_score = 0
    for row in range(row_count):
        max_entering_score = max(max_entering_score, grid.scratch[row], grid.scratch[grid.height + row])
    for index in range(edge_offset + 2 * left, edge_offset + 2 * right):
        max_entering_score = max(max_entering_score, grid.band_edges[index])
    return max_entering_score <= 0


@inlined
def _partition_overlapping(rectangles: Rectangles, left: int, right: int) -> int:
    """Move the `rectangles` that overlap columns `left:right` to the front, and return their count."""
    count = 0
    for k in range(len(rectangles)):
        if rectangles[k, LEFT] < right and rectangles[k, RIGHT] > left:
            for side in range(4):
                rectangles[count, side], rectangles[k, side] = rectangles[k, side], rectangles[count, side]
            count += 1
    return count


@inner_noalloc_kernel
def update_grid(
    grid: Grid, forbidden: Rectangles, top: int, bottom: int, left: int, right: int
) -> tuple[int, int, int]:
    """Recompute the tiles that a change in one rectangle affects, and return the grid's best score, row and column.

    Ties go to the first column and then the first row. An overflow returns at once. `forbidden` may be reordered.
    """
    state = grid.scratch
    height = grid.height
    width = len(grid.target)
    block_count, band_count, _ = grid.tile_maxima.shape
    is_left_changed = grid.is_band_changed
    is_left_changed[:] = False
    is_propagating = False
    for block in range(left // grid.block_width, block_count):
        start = block * grid.block_width
        end = min(start + grid.block_width, width)
        if start >= right and not is_propagating:
            break
        overlapping = forbidden[: _partition_overlapping(forbidden, start, end)]
        is_propagating = is_above_changed = False
        for band in range(band_count):
            first_row = band * grid.band_height
            row_count = min(grid.band_height, height - first_row)
            is_in_rectangle = start < right and first_row < bottom and first_row + row_count > top
            if not (is_above_changed or is_left_changed[band] or is_in_rectangle):
                continue
            checkpoint = block * 2 * height + first_row
            edge_offset = band * 2 * width if band_count > 1 else NO_EDGE
            copy_cells(grid.checkpoints, checkpoint, state, 0, row_count)
            copy_cells(grid.checkpoints, checkpoint + height, state, height, row_count)
            exit_edge = grid.band_edges[edge_offset + 2 * (width + start) : edge_offset + 2 * (width + end)]
            previous_edge_sum = sum_array(exit_edge)
            if edge_offset != NO_EDGE and _is_tile_empty(
                grid, overlapping, first_row, row_count, start, end, edge_offset
            ):
                for row in range(row_count):
                    state[height + row] = -get_gap_cost(grid.gap_costs, HORIZONTAL_FIRST, first_row + row)
                exit_edge[:] = 0
                maximum = (0, 0, 0)
            else:
                maximum = fill_tile(grid, overlapping, first_row, row_count, start, end, state, INTP_ZERO, edge_offset)
            if maximum[0] >= get_overflow_score(grid.gap_costs):
                return maximum
            tile_maximum = grid.tile_maxima[block, band]
            tile_maximum[0], tile_maximum[1], tile_maximum[2] = maximum
            is_above_changed = sum_array(exit_edge) != previous_edge_sum
            is_left_changed[band] = False
            for half in (0, height):
                next_checkpoint = checkpoint + 2 * height + half
                is_left_changed[band] |= _save_checkpoint(grid.checkpoints, next_checkpoint, state, half, row_count)
            is_propagating |= is_left_changed[band]
    best_score = best_row = best_column = 0
    for block in range(block_count):
        for tile in grid.tile_maxima[block]:
            if tile[0] > best_score or (tile[0] == best_score and tile[2] < best_column):
                best_score, best_row, best_column = tile[0], tile[1], tile[2]
    return best_score, best_row, best_column
