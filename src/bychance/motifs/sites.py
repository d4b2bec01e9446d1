"""Locating, masking and profiling the sites of a motif."""

from typing import NamedTuple

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.kernel import kernel
from bychance.motifs.model import BIN_COUNT, build_pwm, score_windows
from bychance.sequences.dna_block import DnaBlock
from bychance.sequences.motif import MotifMatrix

_BASE_BATCH_SIZE = 1 << 20


class Sites(NamedTuple):
    """Motif sites as parallel arrays."""

    sequence_index: Int64Array
    start: Int64Array
    """The zero-based position within the sequence."""
    is_minus: BoolArray
    score: Float64Array
    """The PWM score in nats."""


NO_SITES = Sites(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.bool_), np.empty(0))


def find_sites(bases: DnaBlock, matrix: MotifMatrix, threshold: float, strand_count: int) -> Sites:
    """Return the windows that score at least `threshold` nats, excluding any that overlaps a higher-scoring site."""
    width = len(matrix)
    pwm = build_pwm(matrix)
    batches = []
    for batch_start in range(0, len(bases.codes), _BASE_BATCH_SIZE):
        batch_codes = bases.codes[batch_start : batch_start + _BASE_BATCH_SIZE + width - 1]
        window_scores = score_windows(batch_codes, pwm)[:_BASE_BATCH_SIZE, :strand_count]
        hit_starts, hit_strands = np.divmod(np.flatnonzero(window_scores >= threshold), strand_count)
        hit_scores = window_scores[hit_starts, hit_strands].astype(float)
        batches.append((batch_start + hit_starts, hit_strands, hit_scores))
    starts, strands, scores = map(np.concatenate, zip(*batches, strict=True))

    priority_order = np.argsort(-scores.round(3), kind="stable")
    keep_mask = _select_nonoverlapping_windows(starts, priority_order, width)
    sequence_indices = np.searchsorted(bases.offsets, starts[keep_mask], side="right") - 1
    positions = starts[keep_mask] - bases.offsets[sequence_indices]
    return Sites(sequence_indices, positions, strands[keep_mask] == 1, scores[keep_mask])


def build_site_mask(bases: DnaBlock, sites: Sites, width: int) -> BoolArray:
    """Return a mask over `bases.codes` that is true within each of the `sites`, which are `width` bases long."""
    return bases.build_window_mask(bases.offsets[sites.sequence_index] + sites.start, width)


def mask_motif_sites(bases: DnaBlock, matrix: MotifMatrix, threshold: float, strand_count: int) -> DnaBlock:
    """Return a copy of `bases` in which the sites that score at least `threshold` nats are unknown bases."""
    sites = find_sites(bases, matrix, threshold, strand_count)
    return bases.mask_bases(build_site_mask(bases, sites, len(matrix)))


def compute_site_profiles(
    sites: Sites, width: int, bases: DnaBlock, rank_bins: Int64Array, strand_count: int
) -> dict[str, Float64Array]:
    """Return the ratio of observed to uniformly distributed sites in each bin of `position`, `rank` and `strand`.

    `rank_bins` is each sequence's rank decile. The `rank` key is omitted for unranked sequences and `strand` for a
    single-strand search. With no `sites` the result is empty.
    """
    if not len(sites.start):
        return {}
    window_counts = np.maximum(bases.lengths - width + 1, 0)
    # Each start position is a unit interval, which is divided between two bins if it spans their edge.
    bin_edges = np.arange(BIN_COUNT + 1) / BIN_COUNT * window_counts[sites.sequence_index, None]
    cumulative_fractions = (bin_edges - sites.start[:, None]).clip(0, 1)
    profiles = {"position": np.diff(cumulative_fractions).mean(axis=0) * BIN_COUNT}
    if rank_bins.any():
        expected = np.bincount(rank_bins, window_counts, BIN_COUNT) / window_counts.sum()
        observed = np.bincount(rank_bins[sites.sequence_index], minlength=BIN_COUNT) / len(sites.start)
        profiles["rank"] = np.divide(observed, expected, out=np.full(BIN_COUNT, np.nan), where=expected > 0)
    if strand_count == 2:
        minus_fraction = sites.is_minus.mean()
        profiles["strand"] = 2 * np.array([1 - minus_fraction, minus_fraction])
    return profiles


@kernel
def _select_nonoverlapping_windows(starts: Int64Array, priority_order: Int64Array, width: int) -> BoolArray:
    """Return a mask of the windows that remain when each, in `priority_order`, suppresses those that overlap it.

    `starts` must be sorted, and all windows have the same `width`.
    """
    keep_mask = np.ones(len(starts), np.bool_)
    for index in priority_order:
        for direction in (-1, 1):
            neighbour = index + direction
            while keep_mask[index] and 0 <= neighbour < len(starts) and abs(starts[neighbour] - starts[index]) < width:
                keep_mask[neighbour] = False
                neighbour += direction
    return keep_mask
