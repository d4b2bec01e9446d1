"""Extending candidates to where the scan's scores are exact again.

A lane that overflows loses score, and a window of a long target lacks the alignments that enter it. Either can matter
for the length of the longest alignment, which for a long query is much of a genome. The exact scores are therefore
computed from that point until everything that the scan lost has decayed to zero.
"""

import numpy as np

from bychance.arrays import BoolArray, Int64Array
from bychance.homology.align.gap_costs import build_gap_costs
from bychance.homology.align.hsps import build_score_columns, find_first_column
from bychance.homology.align.smith_waterman import (
    NO_EDGE,
    create_grid,
    do_entering_scores_vanish,
    fill_tile,
    get_overflow_score,
)
from bychance.homology.model.arrays import RecordArray, mark_group_starts
from bychance.homology.model.candidate_block import SearchLimits
from bychance.homology.model.profile_block import PssmBlock
from bychance.homology.prefilter.limits import sort_candidates
from bychance.kernel import INTP_ZERO, kernel
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.sequence_set import SequenceSet

MERGE_DISTANCES_PER_OVERLAP = 2
"""The overlap that `extend_across_window_edges` requires between windows."""


def _to_global(candidates: RecordArray, column: str, targets: SequenceSet) -> Int64Array:
    """Return a coordinate column as positions in the concatenated targets, with a separate range for each profile."""
    profile_stride = 1 << 40
    return (
        candidates["profile_index"] * profile_stride + targets.offsets[candidates["target_index"]] + candidates[column]
    )


def _merge_runs(candidates: RecordArray, targets: SequenceSet, limits: SearchLimits) -> RecordArray:
    """Merge the candidates within the merge distance: one alignment through many windows has a candidate in each."""
    ordered = sort_candidates(candidates)
    is_start = mark_group_starts(ordered["profile_index"], ordered["target_index"])
    gaps = _to_global(ordered, "start", targets)[1:] - np.maximum.accumulate(_to_global(ordered, "end", targets))[:-1]
    is_start[1:] |= gaps > limits.merge_distances[ordered["profile_index"][1:]]
    runs = ordered[is_start]
    for column in ("end", "score"):
        runs[column] = np.maximum.reduceat(ordered[column], np.flatnonzero(is_start))
    return runs


def extend_across_window_edges(
    pssms: PssmBlock,
    targets: SequenceSet,
    candidates: RecordArray,
    is_overflowed: BoolArray,
    inner_windows: RecordArray,
    limits: SearchLimits,
) -> RecordArray:
    """Lengthen and add to `candidates` so that no alignment that reaches its cutoff ends outside them.

    `inner_windows` lists, for each profile, the scanned windows that end before their target does.
    """
    starts = _to_global(candidates, "start", targets)
    ends = _to_global(candidates, "end", targets)
    edges = _to_global(inner_windows, "end", targets)
    sorted_edges = np.sort(edges)
    padded_ends = ends + limits.merge_distances[candidates["profile_index"]]
    is_at_edge = np.searchsorted(sorted_edges, starts) < np.searchsorted(sorted_edges, padded_ends, "right")
    is_inexact = is_overflowed | is_at_edge
    runs = _merge_runs(candidates[is_inexact], targets, limits)
    runs["end"] = _find_exact_columns(pssms, targets.codes, targets.offsets, runs, limits)

    # No candidate ends near the other edges, so what crosses them is below the cutoff, and nearly always decays.
    earlier_edges = edges - limits.merge_distances[inner_windows["profile_index"]]
    is_clear = np.searchsorted(np.sort(starts), edges, "right") == np.searchsorted(np.sort(ends), earlier_edges)
    clear_windows = inner_windows[is_clear]
    persistent = clear_windows[~_mark_decayed_edges(pssms, targets.codes, targets.offsets, clear_windows, limits)]
    persistent["start"] = persistent["end"] - 1
    persistent["end"] += limits.max_spans[persistent["profile_index"]]
    return np.concatenate([candidates[~is_inexact], runs, persistent])


@kernel
def _mark_decayed_edges(
    pssms: PssmBlock, codes: CodeArray, offsets: Int64Array, windows: RecordArray, limits: SearchLimits
) -> BoolArray:
    """Return, for each window, whether all scores below the cutoff decay to 0 within its last merge distance."""
    like = np.empty(0, np.int16)
    gap_costs = build_gap_costs(pssms.gap_costs[:0], pssms.gap_open, pssms.gap_extend, like)
    scores, height = build_score_columns(pssms, pssms.masked_rows[:0], like)
    is_decayed = np.empty(len(windows), np.bool_)
    for k in range(len(windows)):
        profile_index = windows[k]["profile_index"]
        target_index = windows[k]["target_index"]
        if k == 0 or profile_index != windows[k - 1]["profile_index"]:
            rows = pssms.masked_rows[pssms.offsets[profile_index] : pssms.offsets[profile_index + 1]]
            scores, height = build_score_columns(pssms, rows, like)
        target = codes[offsets[target_index] : offsets[target_index + 1]]
        end = windows[k]["end"]
        grid = create_grid(scores, height, target[end - limits.merge_distances[profile_index] : end], gap_costs)
        is_decayed[k] = do_entering_scores_vanish(
            grid, limits.cutoffs[profile_index, limits.length_classes[target_index]]
        )
    return is_decayed


@kernel
def _find_exact_columns(
    pssms: PssmBlock, codes: CodeArray, offsets: Int64Array, runs: RecordArray, limits: SearchLimits
) -> Int64Array:
    """Return, for each of the candidates `runs`, a column from which the scan's scores are exact again."""
    like = np.empty(0, np.int16)
    gap_costs = build_gap_costs(pssms.gap_costs[:0], pssms.gap_open, pssms.gap_extend, like)
    scores, height = build_score_columns(pssms, pssms.masked_rows[:0], like)
    no_rectangles = np.empty((0, 4), np.int64)
    exact_columns = np.empty(len(runs), np.int64)
    for k in range(len(runs)):
        profile_index = runs[k]["profile_index"]
        target_index = runs[k]["target_index"]
        if k == 0 or profile_index != runs[k - 1]["profile_index"]:
            rows = pssms.masked_rows[pssms.offsets[profile_index] : pssms.offsets[profile_index + 1]]
            scores, height = build_score_columns(pssms, rows, like)
        target = codes[offsets[target_index] : offsets[target_index + 1]]
        cutoff = limits.cutoffs[profile_index, limits.length_classes[target_index]]
        max_span = limits.max_spans[profile_index]
        step = limits.merge_distances[profile_index]
        start = runs[k]["start"]
        column = runs[k]["end"]
        exact_columns[k] = column + max_span
        stop = min(exact_columns[k], len(target))
        # Following the scores costs as much as aligning, so it must be able to save much more.
        if 4 * (column - start + 3 * step) > stop - column:
            continue
        left = find_first_column(scores, height, gap_costs, target, start, cutoff, max_span, step)
        grid = create_grid(scores, height, target[left:stop], gap_costs)
        state = grid.scratch
        state[: 2 * height] = 0
        best = fill_tile(grid, no_rectangles, INTP_ZERO, height, INTP_ZERO, column - left, state, INTP_ZERO, NO_EDGE)[0]
        while best < get_overflow_score(gap_costs) and column + step <= stop:
            previous_best = best
            first = column - left
            best = fill_tile(grid, no_rectangles, INTP_ZERO, height, first, first + step, state, INTP_ZERO, NO_EDGE)[0]
            column += step
            if max(previous_best, best) < cutoff:
                last_step_grid = create_grid(scores, height, target[column - step : column], gap_costs)
                if do_entering_scores_vanish(last_step_grid, cutoff):
                    exact_columns[k] = column
                    break
    return exact_columns
