"""Scoring the segments of an alignment's path."""

from typing import Any

import numpy as np

from bychance.homology.align.gap_costs import (
    HORIZONTAL_FIRST,
    HORIZONTAL_NEXT,
    VERTICAL_NEXT,
    VERTICAL_OPEN,
    GapCosts,
    get_gap_cost,
)
from bychance.homology.model.arrays import LaneArray
from bychance.homology.model.hsp_block import DELETION, INSERTION, MATCH
from bychance.kernel import inner_noalloc_kernel
from bychance.sequences.alphabet import CodeArray


@inner_noalloc_kernel
def find_best_segment(
    scores: LaneArray, height: int, costs: GapCosts, target: CodeArray, hsp: Any, steps: CodeArray, max_drop: int
) -> tuple[int, int, int]:
    """Return the score, first step and end step of the best segment of an HSP's path that has no drop over `max_drop`.

    A drop is a fall of the running score below its earlier maximum. `scores` is flattened (code, row), with `height`
    rows, and `steps` is the path of the record `hsp`.
    """
    row = hsp["query_start"]
    column = hsp["target_start"]
    best_score = best_start = best_end = 0
    score = peak_score = segment_start = 0
    previous_step = np.uint8(MATCH)
    for step_index in range(hsp["step_count"]):
        step = steps[step_index]
        if step == MATCH:
            score += scores[target[column] * height + row]
        elif step == DELETION:
            score -= get_gap_cost(costs, HORIZONTAL_NEXT if previous_step == step else HORIZONTAL_FIRST, row - 1)
        else:
            score -= get_gap_cost(costs, VERTICAL_NEXT, row)
            if previous_step != step:
                score -= get_gap_cost(costs, VERTICAL_OPEN, row - 1)
        row += step != DELETION
        column += step != INSERTION
        previous_step = step
        if score <= 0 or peak_score - score > max_drop:
            score = peak_score = 0
            segment_start = step_index + 1
        peak_score = max(peak_score, score)
        if score > best_score:
            best_score = score
            best_start = segment_start
            best_end = step_index + 1
    return best_score, best_start, best_end


@inner_noalloc_kernel
def trim_path(hsp: Any, steps: CodeArray, first_step: int, end_step: int) -> None:
    """Reduce the record `hsp` and its path `steps`, in place, to `steps[first_step:end_step]`."""
    for step in steps[:first_step]:
        hsp["query_start"] += step != DELETION
        hsp["target_start"] += step != INSERTION
    for step in steps[end_step : hsp["step_count"]]:
        hsp["query_end"] -= step != DELETION
        hsp["target_end"] -= step != INSERTION
    hsp["step_count"] = end_step - first_step
    for step_index in range(end_step - first_step):
        steps[step_index] = steps[first_step + step_index]
