"""Recovering an alignment's path from its last cell, one recomputed tile at a time."""

from bychance.homology.align.gap_costs import (
    HORIZONTAL_FIRST,
    HORIZONTAL_NEXT,
    VERTICAL_NEXT,
    VERTICAL_OPEN,
    get_gap_cost,
)
from bychance.homology.align.smith_waterman import NO_EDGE, Grid, Rectangles, copy_cells, fill_tile
from bychance.homology.model.hsp_block import DELETION, INSERTION, MATCH
from bychance.kernel import INTP_ZERO, inner_kernel
from bychance.sequences.alphabet import CodeArray
from bychance.simd import allocate_aligned, get_lane_count

_MAX_TILE_CELLS = 1 << 22


@inner_kernel
def trace_path(
    grid: Grid, forbidden: Rectangles, score: int, row: int, column: int, steps: CodeArray
) -> tuple[int, int, int]:
    """Write the path of the alignment that ends at (`row`, `column`) with `score` to the start of `steps`.

    Returns its first row, its first column and its number of steps.
    """
    lane_count = get_lane_count(grid.scores)
    height = grid.height
    costs = grid.gap_costs
    step_count = 0
    is_in_deletion = False
    margin = grid.block_width + lane_count
    while score > 0:
        # Only the rows near the path are computed. That cannot raise a score, so if this cell still reaches its
        # score, those rows contain an optimal path.
        block = column // grid.block_width
        block_start = block * grid.block_width
        top = max(row - margin, 0) // lane_count * lane_count
        row_count = (row - top) // lane_count * lane_count + lane_count
        checkpoint = block * 2 * height + top
        left = max(block_start, column - _MAX_TILE_CELLS // row_count)
        tile = allocate_aligned((column - left + 2) * row_count, grid.scores)
        copy_cells(grid.checkpoints, checkpoint, tile, 0, row_count)
        copy_cells(grid.checkpoints, checkpoint + height, grid.scratch, height, row_count)
        fill_tile(grid, forbidden, top, row_count, block_start, left, tile, INTP_ZERO, NO_EDGE)
        fill_tile(grid, forbidden, top, row_count, left, column + 1, tile, row_count, NO_EDGE)
        reached = grid.scratch[height + row - top] if is_in_deletion else tile[len(tile) - row_count + row - top]
        if reached != score:
            if top == 0:
                raise AssertionError("the recomputed tile does not contain the alignment's path")
            margin *= 2
            continue
        margin = grid.block_width + lane_count

        while score > 0 and column >= left:
            cell_index = (column - left + 1) * row_count + row - top
            if is_in_deletion:
                first_cost = get_gap_cost(costs, HORIZONTAL_FIRST, row)
                is_in_deletion = tile[cell_index - row_count] - first_cost != score
                score += get_gap_cost(costs, HORIZONTAL_NEXT, row) if is_in_deletion else first_cost
                steps[step_count] = DELETION
                step_count += 1
                column -= 1
                continue
            diagonal = tile[cell_index - row_count - 1] if row > top else 0
            if diagonal + grid.scores[grid.target[column] * height + row] == score:
                steps[step_count] = MATCH
                step_count += 1
                score = diagonal
                row -= 1
                column -= 1
                continue
            is_in_deletion = True
            extension_cost = 0
            for gap_length in range(1, row - top + 1):
                extension_cost += get_gap_cost(costs, VERTICAL_NEXT, row - gap_length + 1)
                opening_cost = get_gap_cost(costs, VERTICAL_OPEN, row - gap_length)
                if tile[cell_index - gap_length] - opening_cost - extension_cost == score:
                    for k in range(gap_length):
                        steps[step_count + k] = INSERTION
                    step_count += gap_length
                    score = tile[cell_index - gap_length]
                    row -= gap_length
                    is_in_deletion = False
                    break
    for k in range(step_count // 2):
        steps[k], steps[step_count - 1 - k] = steps[step_count - 1 - k], steps[k]
    return row + 1, column + 1, step_count
