"""Sums of per-residue values over intervals that are placed at random, without overlap, within pools of residues."""

import math
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import Float64Array, Int64Array
from bychance.kernel import draw_random_below, inlined, kernel
from bychance.parallel import Workers, prefetch_tasks
from bychance.progress import track_stage
from bychance.selection.reference.substitution_classes import SiteTypeArray

PositionArray = NDArray[np.int32]
FixedPointArray = NDArray[np.unsignedinteger]
"""Sums in 32-bit fixed point. None can overflow, so the draws add them two at a time, as 64-bit words."""

SPARSE_COLUMN_COUNT = 4
"""The number of leading sums, which come from a pool's sparse entries."""
_DENSE_COLUMN_COUNT = 2
"""The number of trailing sums, which come from the site types of every residue."""
_COLUMN_COUNT = SPARSE_COLUMN_COUNT + _DENSE_COLUMN_COUNT
_WORDS_PER_ROW = _COLUMN_COUNT // 2
_FIXED_POINT_BITS = 31
_LANE_COUNT = 128
"""The number of draws that are made together, so that the inner loops vectorise."""
_MAX_INSERTION_INTERVALS = 256
"""With more intervals than this in a pool, placement by spacings (linear time) beats insertion (quadratic time)."""
_UNIFORM_RESOLUTION = 1 << 30
_PLACEMENTS_PER_TASK = 20_000_000
_MAX_DRAWS_PER_TASK = 10_000
_PREFETCHED_TASKS_PER_WORKER = 4


@dataclass(frozen=True, eq=False)
class IntervalPools:
    """Consecutive pools of residues, the intervals to place within each, and the values that each residue adds.

    A residue adds to six sums. To the first four it adds its sparse entries. To the last two it adds the rows of
    `site_type_values` for its three bases, times its capture weight.
    """

    site_types: SiteTypeArray
    """Of shape (residue, 3)."""
    capture_weights: NDArray[np.float32]
    site_type_values: Float64Array
    """Of shape (site type, 2)."""
    entry_residues: PositionArray
    """Sorted. Entry k adds `entry_values[k]` to sum `entry_columns[k]` if residue `entry_residues[k]` is covered."""
    entry_columns: NDArray[np.int8]
    entry_values: Float64Array
    residue_offsets: Int64Array
    """Pool k has the residues `residue_offsets[k]:residue_offsets[k + 1]`."""
    interval_offsets: Int64Array
    """Pool k has the intervals `interval_offsets[k]:interval_offsets[k + 1]` of `interval_lengths`."""
    interval_lengths: Int64Array

    def slice_pools(self, first_pool: int, end_pool: int) -> IntervalPools:
        """Return pools `first_pool:end_pool`, with their residues and intervals renumbered from 0."""
        residue_offsets = self.residue_offsets[first_pool : end_pool + 1]
        interval_offsets = self.interval_offsets[first_pool : end_pool + 1]
        residue_range = slice(residue_offsets[0], residue_offsets[-1])
        entry_range = slice(*np.searchsorted(self.entry_residues, residue_offsets[[0, -1]].astype(np.int32)))
        return IntervalPools(
            site_types=self.site_types[residue_range],
            capture_weights=self.capture_weights[residue_range],
            site_type_values=self.site_type_values,
            entry_residues=self.entry_residues[entry_range] - np.int32(residue_offsets[0]),
            entry_columns=self.entry_columns[entry_range],
            entry_values=self.entry_values[entry_range],
            residue_offsets=residue_offsets - residue_offsets[0],
            interval_offsets=interval_offsets - interval_offsets[0],
            interval_lengths=self.interval_lengths[interval_offsets[0] : interval_offsets[-1]],
        )

    @cached_property
    def _scaled_prefix_sums(self) -> tuple[FixedPointArray, Float64Array]:
        """The fixed-point prefix sums of the residues' values, and the scale factor of each column."""
        return _compute_prefix_sums(
            self.site_types,
            self.capture_weights,
            self.site_type_values,
            self.entry_residues,
            self.entry_columns,
            self.entry_values,
        )

    def sample_sums(self, draw_count: int, seed: tuple[int, ...]) -> Float64Array:
        """Place all intervals at random `draw_count` times, and return the covered residues' sums, shape (draw, 6)."""
        rng_states = np.random.default_rng(seed).integers(1 << 63, size=_LANE_COUNT)
        prefix_sums, scales = self._scaled_prefix_sums
        padded_draw_count = math.ceil(draw_count / _LANE_COUNT) * _LANE_COUNT
        packed_sums = np.zeros((padded_draw_count, _WORDS_PER_ROW), np.uint64)
        _accumulate_draws(
            prefix_sums.view(np.uint64).ravel(),
            self.residue_offsets,
            self.interval_offsets,
            self.interval_lengths,
            rng_states,
            packed_sums.ravel(),
        )
        return packed_sums[:draw_count].view(np.uint32) / scales


def sample_shuffled_sums(pools: IntervalPools, draw_count: int, seed: int, workers: Workers) -> Float64Array:
    """Shuffle the intervals within their pools `draw_count` times, and return the covered residues' sums per draw.

    The result has shape (draw, 6). The work is split into tasks by pool and by draw, each with its own seed, so the
    result does not depend on the number of `workers`.
    """
    shard_indices = pools.interval_offsets * _MAX_DRAWS_PER_TASK // _PLACEMENTS_PER_TASK
    pool_count = len(shard_indices) - 1
    shard_starts = np.flatnonzero(np.diff(shard_indices)) + 1
    shard_boundaries = np.union1d(shard_starts, [0, pool_count]).tolist()

    def submit_tasks() -> Iterator[tuple[int, int, Future[Float64Array]]]:
        """Submit one task per shard of pools and batch of draws; yield its first draw, interval count and future."""
        for first_pool, end_pool in pairwise(shard_boundaries):
            shard = pools.slice_pools(first_pool, end_pool)
            interval_count = len(shard.interval_lengths)
            lane_batch_count = max(2 * _PLACEMENTS_PER_TASK // max(interval_count, 1) // _LANE_COUNT, 1)
            batch_size = min(lane_batch_count * _LANE_COUNT, _MAX_DRAWS_PER_TASK)
            broadcast_shard = workers.broadcast_value(shard)
            for first_draw in range(0, draw_count, batch_size):
                task_draw_count = min(batch_size, draw_count - first_draw)
                task_seed = (seed, first_pool, first_draw)
                future = workers.submit(IntervalPools.sample_sums, broadcast_shard, task_draw_count, task_seed)
                yield first_draw, interval_count, future

    sums = np.zeros((draw_count, _COLUMN_COUNT))
    prefetch_count = _PREFETCHED_TASKS_PER_WORKER * workers.worker_count
    with track_stage("Shuffling the regions", draw_count * len(pools.interval_lengths)) as progress:
        for first_draw, interval_count, future in prefetch_tasks(submit_tasks(), prefetch_count):
            task_sums = future.result()
            sums[first_draw : first_draw + len(task_sums)] += task_sums
            progress.completed_count += len(task_sums) * interval_count
    return sums


@kernel
def _compute_prefix_sums(
    site_types: SiteTypeArray,
    capture_weights: NDArray[np.float32],
    site_type_values: Float64Array,
    entry_residues: PositionArray,
    entry_columns: NDArray[np.int8],
    entry_values: Float64Array,
) -> tuple[FixedPointArray, Float64Array]:
    """Return the prefix sums of the residues' six values in 32-bit fixed point, and the scale of each column.

    The arguments are the fields of `IntervalPools`. The prefix sums have shape (residue count + 1, 6). Each scale is
    the largest power of two that keeps an upper bound of its column's total within 2³¹.
    """
    upper_bounds = np.ones(_COLUMN_COUNT)
    for entry in range(len(entry_residues)):
        upper_bounds[entry_columns[entry]] += entry_values[entry]
    for k in range(_DENSE_COLUMN_COUNT):
        upper_bounds[SPARSE_COLUMN_COUNT + k] = 3 * site_type_values[:, k].max() * capture_weights.sum() + 1e-9
    scales = 2 ** np.floor(_FIXED_POINT_BITS - np.log2(upper_bounds))

    prefix_sums = np.zeros((len(site_types) + 1, _COLUMN_COUNT), np.uint32)
    running_sums = np.zeros(_COLUMN_COUNT)
    entry = 0
    for residue in range(len(site_types)):
        first_type = site_types[residue, 0]
        second_type = site_types[residue, 1]
        third_type = site_types[residue, 2]
        for k in range(_DENSE_COLUMN_COUNT):
            value = site_type_values[first_type, k] + site_type_values[second_type, k] + site_type_values[third_type, k]
            running_sums[SPARSE_COLUMN_COUNT + k] += capture_weights[residue] * value
        while entry < len(entry_residues) and entry_residues[entry] == residue:
            running_sums[entry_columns[entry]] += entry_values[entry]
            entry += 1
        for k in range(_COLUMN_COUNT):
            prefix_sums[residue + 1, k] = np.uint32(running_sums[k] * scales[k] + 0.5)
    return prefix_sums, scales


@inlined
def _place_by_insertion(
    lengths: Int64Array, uncovered_count: int, rng_states: Int64Array, slots: PositionArray, starts: PositionArray
) -> None:
    """Fill `starts[interval, lane]` with a uniformly random non-overlapping placement of the intervals in each lane.

    Each interval is shrunk to one residue and inserted at a random slot among the `uncovered_count` other residues and
    the earlier intervals. All are then expanded to their `lengths`. `slots` is scratch space. Time is quadratic.
    """
    for i in range(len(lengths)):
        for lane in range(_LANE_COUNT):
            slots[i, lane] = draw_random_below(rng_states, uncovered_count + i + 1, lane)
        for j in range(i):
            for lane in range(_LANE_COUNT):
                slots[j, lane] += np.int32(slots[j, lane] >= slots[i, lane])
    for i in range(len(lengths)):
        for lane in range(_LANE_COUNT):
            starts[i, lane] = slots[i, lane]
        for j in range(len(lengths)):
            expansion = np.int32(lengths[j] - 1)
            for lane in range(_LANE_COUNT):
                starts[i, lane] += expansion if slots[j, lane] < slots[i, lane] else np.int32(0)


@inlined
def _place_by_spacings(
    lengths: Int64Array,
    uncovered_count: int,
    rng_states: Int64Array,
    starts: PositionArray,
    cumulative_spacings: Float64Array,
) -> None:
    """Fill `starts[:, 0]` with one random non-overlapping placement of the intervals, in linear time.

    `lengths` is shuffled in place (Fisher-Yates), and the `uncovered_count` other residues are divided among the gaps
    in proportion to exponential variates. `cumulative_spacings` is scratch space with one entry per gap.
    """
    total_spacing = 0.0
    for i in range(len(lengths) + 1):
        uniform = (draw_random_below(rng_states, _UNIFORM_RESOLUTION) + 0.5) / _UNIFORM_RESOLUTION
        total_spacing -= math.log(uniform)
        cumulative_spacings[i] = total_spacing
    for i in range(len(lengths)):
        j = draw_random_below(rng_states, i + 1)
        lengths[i], lengths[j] = lengths[j], lengths[i]
    covered_before = 0
    scale = (uncovered_count + 1) / total_spacing
    for i in range(len(lengths)):
        uncovered_before = min(int(cumulative_spacings[i] * scale), uncovered_count)
        starts[i, 0] = covered_before + uncovered_before
        covered_before += lengths[i]


@inlined
def _add_interval_sums(
    prefix_sums: FixedPointArray, starts: PositionArray, lengths: Int64Array, lane_count: int, sums: FixedPointArray
) -> None:
    """Add to each lane's `sums` the values of the residues in its intervals, as differences of `prefix_sums`.

    Interval i of a lane begins at `starts[i, lane]`. `prefix_sums` and `sums` are flat, with `_WORDS_PER_ROW` words per
    residue and per lane. Unsigned indices avoid Numba's negative-index check.
    """
    for i in range(len(lengths)):
        interval_word_count = np.uint64(_WORDS_PER_ROW * lengths[i])
        for lane in range(lane_count):
            start_offset = np.uint64(_WORDS_PER_ROW * starts[i, lane])
            end_offset = start_offset + interval_word_count
            lane_offset = np.uint64(_WORDS_PER_ROW * lane)
            for k in range(_WORDS_PER_ROW):
                word = np.uint64(k)
                sums[lane_offset + word] += prefix_sums[end_offset + word] - prefix_sums[start_offset + word]


@kernel
def _accumulate_draws(
    prefix_sums: FixedPointArray,
    residue_offsets: Int64Array,
    interval_offsets: Int64Array,
    interval_lengths: Int64Array,
    rng_states: Int64Array,
    sums: FixedPointArray,
) -> None:
    """For each draw, place every pool's intervals at random and add the values of the covered residues to `sums`.

    The offsets and lengths are those of `IntervalPools`. `prefix_sums` and `sums` are flat, with `_WORDS_PER_ROW` words
    per residue and per draw. The number of draws must be a multiple of `_LANE_COUNT`.
    """
    slots = np.empty((_MAX_INSERTION_INTERVALS, _LANE_COUNT), np.int32)
    lane_starts = np.empty((_MAX_INSERTION_INTERVALS, _LANE_COUNT), np.int32)
    for pool in range(len(residue_offsets) - 1):
        lengths = interval_lengths[interval_offsets[pool] : interval_offsets[pool + 1]].copy()
        pool_prefix_sums = prefix_sums[_WORDS_PER_ROW * residue_offsets[pool] :]
        uncovered_count = residue_offsets[pool + 1] - residue_offsets[pool] - lengths.sum()
        if len(lengths) > _MAX_INSERTION_INTERVALS:
            sorted_starts = np.empty((len(lengths), 1), np.int32)
            cumulative_spacings = np.empty(len(lengths) + 1)
            for draw_offset in range(0, len(sums), _WORDS_PER_ROW):
                _place_by_spacings(lengths, uncovered_count, rng_states, sorted_starts, cumulative_spacings)
                _add_interval_sums(pool_prefix_sums, sorted_starts, lengths, 1, sums[draw_offset:])
        elif len(lengths):
            for draw_offset in range(0, len(sums), _WORDS_PER_ROW * _LANE_COUNT):
                _place_by_insertion(lengths, uncovered_count, rng_states, slots, lane_starts)
                _add_interval_sums(pool_prefix_sums, lane_starts, lengths, _LANE_COUNT, sums[draw_offset:])
