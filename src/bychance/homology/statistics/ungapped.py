"""The exact expected number of random ungapped alignments that reach each score.

Along one diagonal against a random target, the local score is a random walk with a reflecting barrier at zero. Each
separate alignment that reaches a score leaves it for the last time exactly once. Their expected number is therefore a
sum over positions of the probability of being at or above the score, from a forward pass, times the probability of
never returning, from a backward pass.
"""

import math
from typing import NamedTuple

import numpy as np

from bychance.arrays import Float64Array, Int64Array
from bychance.homology.model.arrays import Int32Array
from bychance.kernel import INTP_ZERO, inlined, kernel

_MIN_LEVEL_NATS = 0.12
_OVERSHOOT_NATS = 8
_MAX_SEGMENT_LENGTH = 8192


class ScoreLattice(NamedTuple):
    """The discrete score levels of the random walk."""

    unit: int
    """The score of one level. It exceeds 1 if all scores share a factor, or are on a fine scale."""
    level_count: int
    """The top `overshoot` levels are distorted by the end of the lattice, and are never reported."""
    overshoot: int
    """The number of levels above a score from which one step can, with appreciable probability, fall below it."""
    lambda_: float
    """The ungapped λ."""


class RandomWalk(NamedTuple):
    """A position with row r moves by `moves[k]` levels with the probability `probabilities[r, k]`."""

    moves: Int64Array
    probabilities: Float64Array


def build_lattice(lambda_: float, scores: Int32Array, max_score: float) -> ScoreLattice:
    """Return a lattice up to `max_score` for a scheme with these pair `scores`."""
    common_factor = int(np.gcd.reduce(scores, axis=None))
    unit = common_factor * max(1, round(_MIN_LEVEL_NATS / lambda_ / common_factor))
    overshoot = math.ceil(min(-int(scores.min()), _OVERSHOOT_NATS / lambda_) / unit)
    return ScoreLattice(unit, math.ceil(max_score / unit) + overshoot, overshoot, lambda_)


def build_walk(scores: Int32Array, probabilities: Float64Array, lattice: ScoreLattice) -> RandomWalk:
    """Return the walk in which row r scores `scores[r, k]` with the probability `probabilities[k]`."""
    moves, remainders = np.divmod(scores, lattice.unit)
    # A score between two levels is divided between them in the proportion that preserves λ.
    upper_fractions = np.expm1(lattice.lambda_ * remainders) / math.expm1(lattice.lambda_ * lattice.unit)
    moves = np.clip([moves, moves + (remainders > 0)], 1 - lattice.level_count, lattice.level_count - 1)
    min_move = moves.min()
    move_count = moves.max() - min_move + 1
    cells = np.arange(len(scores))[:, None] * move_count + moves - min_move
    weights = np.array([1 - upper_fractions, upper_fractions]) * probabilities
    move_probabilities = np.bincount(cells.ravel(), weights.ravel(), len(scores) * move_count).reshape(-1, move_count)
    return RandomWalk(np.arange(min_move, min_move + move_count, dtype=np.int64), np.asarray(move_probabilities, float))


@inlined
def add_scaled(
    totals: Float64Array, total_start: int, source: Float64Array, source_start: int, count: int, factor: float
) -> None:
    """Add `factor` times `count` elements of `source` to as many of `totals`."""
    # Unsigned indices avoid the check for negative ones, which would prevent vectorisation.
    for k in range(count):
        totals[np.uint64(total_start + k)] += factor * source[np.uint64(source_start + k)]


@kernel
def _compute_occupancy(walk: RandomWalk, rows: Int32Array, level_count: int) -> Float64Array:
    """Return the probability (position, level) that the walk is at each level after each position."""
    occupancy = np.zeros((len(rows) + 1, level_count))
    occupancy[0, 0] = 1
    for position in range(len(rows)):
        before = occupancy[position]
        after = occupancy[position + 1]
        for k in range(len(walk.moves)):
            move = walk.moves[k]
            probability = walk.probabilities[rows[position], k]
            if probability > 0:
                add_scaled(after, max(move, 0), before, max(-move, 0), level_count - abs(move), probability)
                first_clipped = 0 if move < 0 else level_count - move
                clipped = 0.0
                for level in range(first_clipped, first_clipped + abs(move)):
                    clipped += before[level]
                after[0 if move < 0 else level_count - 1] += probability * clipped
    return occupancy[1:]


@kernel
def _compute_escape(walk: RandomWalk, rows: Int32Array, level_count: int, overshoot: int) -> Float64Array:
    """Return the probability (position, d) that all sums after each position but the last stay below -d levels."""
    escape = np.empty((len(rows) - 1, overshoot))
    depth = min(level_count, 2 * overshoot + level_count // 8)
    # The probability that no later sum exceeds each height, with `level_count` elements of padding on both sides.
    stays_below = np.zeros(2 * level_count + overshoot + depth)
    earlier = np.empty(overshoot + depth)
    origin = level_count + overshoot
    stays_below[origin:] = 1
    for position in range(len(rows) - 1, 0, -1):
        earlier[:] = 0
        for k in range(len(walk.moves)):
            probability = walk.probabilities[rows[position], k]
            if probability > 0:
                add_scaled(earlier, INTP_ZERO, stays_below, level_count - walk.moves[k], len(earlier), probability)
        for d in range(overshoot):
            escape[position - 1, d] = earlier[overshoot - 1 - d]
        for height in range(depth):
            stays_below[origin + height] = earlier[overshoot + height]
    return escape


@kernel
def _count_last_exits(occupancy: Float64Array, escape: Float64Array) -> Float64Array:
    """Return, for each level, the expected number of the walk's final exits from it or from a higher one."""
    level_count = occupancy.shape[1]
    exits = np.empty(level_count)
    total = 0.0
    for level in range(level_count - 1, -1, -1):
        total += occupancy[-1, level]
        exits[level] = total
    for position in range(len(escape)):
        for d in range(escape.shape[1]):
            add_scaled(exits, INTP_ZERO, occupancy[position], d, level_count - d, escape[position, d])
    return exits


@kernel
def count_diagonal_alignments(
    walk: RandomWalk, all_rows: Int32Array, starts: Int64Array, lengths: Int64Array, lattice: ScoreLattice
) -> Float64Array:
    """Return the expected alignments (profile, level) at or above each level, on one diagonal across each profile.

    Profile k has the `lengths[k]` rows from `all_rows[starts[k]]`. A long profile is summed in equal segments.
    """
    counts = np.zeros((len(starts), lattice.level_count - lattice.overshoot))
    for profile in range(len(starts)):
        segment_count = -(-lengths[profile] // _MAX_SEGMENT_LENGTH)
        start = starts[profile]
        for segment in range(segment_count):
            length = lengths[profile] // segment_count + (segment < lengths[profile] % segment_count)
            rows = all_rows[start : start + length]
            start += length
            occupancy = _compute_occupancy(walk, rows, lattice.level_count)
            exits = _count_last_exits(occupancy, _compute_escape(walk, rows, lattice.level_count, lattice.overshoot))
            for level in range(counts.shape[1]):
                counts[profile, level] += exits[level]
    return counts


def count_alignments_by_length(walk: RandomWalk, max_length: int, lattice: ScoreLattice) -> Float64Array:
    """Return the expected alignments (length, level) on diagonals of 0 to `max_length` pairs, for a walk of one row."""
    rows = np.zeros(max_length, np.int32)
    occupancy = _compute_occupancy(walk, rows, lattice.level_count)
    escape = _compute_escape(walk, rows, lattice.level_count, lattice.overshoot)
    counts = [
        _count_last_exits(occupancy[:length], escape[max_length - length :]) for length in range(1, max_length + 1)
    ]
    return np.array([np.zeros(lattice.level_count), *counts])[:, : lattice.level_count - lattice.overshoot].copy()
