"""The prefilter of `--mode exact`, which scores every target."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from bychance.arrays import Float64Array, Int64Array, concatenate_ranges
from bychance.homology.model.arrays import RecordArray, build_records
from bychance.homology.model.candidate_block import (
    CANDIDATE,
    UNKNOWN_SCORE,
    CandidateBlock,
    SearchLimits,
    concatenate_candidates,
)
from bychance.homology.model.profile_block import ProfileBlock
from bychance.homology.model.target_block import TargetBlock
from bychance.homology.prefilter.lane_layout import LaneLayout, build_lane_layout
from bychance.homology.prefilter.limits import MAX_LANE_CUTOFF_NATS, mark_byte_profiles, mark_short_overlaps
from bychance.homology.prefilter.scan import build_score_tables, scan_targets
from bychance.homology.prefilter.window_edges import MERGE_DISTANCES_PER_OVERLAP, extend_across_window_edges
from bychance.inference.karlin import KarlinAltschul
from bychance.simd import VECTOR_BYTES

ALIGNED_CELL_COST = 12
"""The time to align one cell, in units of the time to scan one."""
_MIN_LANE_OCCUPANCY = 0.15
"""With a smaller fraction of a batch's lanes occupied, aligning its targets one by one is faster than scanning them."""


class Shard(NamedTuple):
    """One of `shard_count` equal parts of the work on a block of targets."""

    shard_index: int = 0
    shard_count: int = 1


WHOLE_BLOCK = Shard()


@dataclass(frozen=True)
class ScanBatches:
    """A layout's batches, divided into those that are scanned and those whose segments are aligned directly."""

    layout: LaneLayout
    scanned_indices: Int64Array
    unscanned_indices: Int64Array
    work_fractions: Float64Array
    """For each scanned batch, the fraction of the scan that precedes it."""

    @classmethod
    def build(cls, targets: TargetBlock, lane_count: int, overlap: int) -> Self:
        sequences = targets.sequences
        layout = build_lane_layout(sequences.codes, sequences.offsets, lane_count, overlap, targets.min_batch_count)
        sizes = np.diff(layout.batch_column_offsets) * lane_count
        is_scanned = np.add.reduceat(layout.lengths, layout.batch_segment_offsets[:-1]) >= _MIN_LANE_OCCUPANCY * sizes
        sizes = sizes[is_scanned]
        work_fractions = (np.cumsum(sizes) - sizes) / max(sizes.sum(), 1)
        return cls(layout, np.flatnonzero(is_scanned), np.flatnonzero(~is_scanned), work_fractions)

    def list_segments(self, batch_indices: Int64Array) -> RecordArray:
        """Return the segments of some batches as unscanned candidates of profile 0."""
        offsets = self.layout.batch_segment_offsets
        segments = concatenate_ranges(offsets[batch_indices], offsets[batch_indices + 1] - offsets[batch_indices])
        starts = self.layout.target_starts[segments]
        return build_records(
            CANDIDATE,
            len(segments),
            target_index=self.layout.target_indices[segments],
            start=starts,
            end=starts + self.layout.lengths[segments],
            score=UNKNOWN_SCORE,
        )


def repeat_for_profiles(candidates: RecordArray, profile_indices: Int64Array) -> RecordArray:
    """Return a copy of all `candidates` for each of the `profile_indices`."""
    repeated = np.tile(candidates, len(profile_indices))
    repeated["profile_index"] = np.repeat(profile_indices, len(candidates))
    return repeated


def _choose_overlaps(targets: TargetBlock, lane_counts: Int64Array, min_overlaps: Int64Array) -> Int64Array:
    """Round each of `min_overlaps` up to a third of an octave, so that profiles of similar length share a layout."""
    max_length = int(targets.max_class_lengths[-1])
    rounded = np.ceil(2 ** (np.ceil(3 * np.log2(min_overlaps)) / 3)).astype(np.int64)
    # Targets that fill the lanes well are left whole, and one layout then serves every profile.
    must_split = 2 * max_length * lane_counts * targets.min_batch_count > len(targets.sequences.codes)
    return np.where(must_split, np.minimum(rounded, max_length), max_length)


@dataclass(frozen=True)
class ExhaustiveScan:
    """Finds every interval in which an alignment reaches its cutoff. `gapped` describes the scoring scheme."""

    gapped: KarlinAltschul
    cell_cost = 1.0
    """The time for one pair of residues, relative to the other prefilters."""

    def find_candidates(
        self,
        profiles: ProfileBlock,
        targets: TargetBlock,
        limits: SearchLimits,
        shard: Shard = WHOLE_BLOCK,
        profile_indices: Int64Array | None = None,
    ) -> CandidateBlock:
        """Scan one `shard` of `targets` with all profiles, or with those at `profile_indices`."""
        if profile_indices is None:
            profile_indices = np.arange(len(profiles))
        max_cutoffs = np.minimum(limits.cutoffs.max(axis=1), MAX_LANE_CUTOFF_NATS / self.gapped.lambda_)
        lane_counts = np.where(mark_byte_profiles(profiles, max_cutoffs), VECTOR_BYTES, VECTOR_BYTES // 2)
        has_short_overlaps = mark_short_overlaps(profiles, targets, limits.cutoffs, limits.max_spans, self.gapped)
        short_overlaps = MERGE_DISTANCES_PER_OVERLAP * limits.merge_distances
        overlaps = _choose_overlaps(
            targets, lane_counts, np.where(has_short_overlaps, short_overlaps, limits.max_spans)
        )
        settings = np.column_stack([lane_counts, overlaps, has_short_overlaps])[profile_indices]
        distinct_settings, setting_indices = np.unique(settings, axis=0, return_inverse=True)
        parts = []
        for index, (lane_count, overlap, is_short) in reversed(list(enumerate(distinct_settings.tolist()))):
            build = partial(ScanBatches.build, targets, lane_count, overlap)
            batches = targets.lane_layouts.get_or_create((lane_count, overlap), build)
            dtype = np.int8 if lane_count == VECTOR_BYTES else np.int16
            group = profile_indices[setting_indices == index]
            parts.append(_scan_group(profiles, group, targets, limits, batches, dtype, shard, is_short))
        return concatenate_candidates(*parts)


def _scan_group(
    profiles: ProfileBlock,
    profile_indices: Int64Array,
    targets: TargetBlock,
    limits: SearchLimits,
    batches: ScanBatches,
    dtype: type[np.signedinteger],
    shard: Shard,
    has_short_overlaps: bool,
) -> RecordArray:
    """Scan one shard of `batches` with the profiles that share their layout. Shard 0 adds the unscanned ones."""
    is_in_shard = (batches.work_fractions * shard.shard_count).astype(int) == shard.shard_index
    batch_indices = batches.scanned_indices[is_in_shard]
    tables = build_score_tables(profiles.pssms.score_rows, dtype)
    candidates = scan_targets(tables, profiles.pssms, profile_indices, batches.layout, batch_indices, limits)
    if shard.shard_index == 0 and len(batches.unscanned_indices):
        unscanned = repeat_for_profiles(batches.list_segments(batches.unscanned_indices), profile_indices)
        candidates = np.concatenate([candidates, unscanned])
        batch_indices = np.append(batch_indices, batches.unscanned_indices)
    is_overflowed = candidates["score"] == 256**tables.itemsize - 1
    if not has_short_overlaps:
        candidates["end"] += is_overflowed * limits.max_spans[candidates["profile_index"]]
        return candidates
    segments = batches.list_segments(batch_indices)
    inner_windows = segments[segments["end"] < targets.sequences.lengths[segments["target_index"]]]
    inner_windows = repeat_for_profiles(inner_windows, profile_indices)
    return extend_across_window_edges(
        profiles.pssms, targets.sequences, candidates, is_overflowed, inner_windows, limits
    )
