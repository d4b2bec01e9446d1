"""Samples of a search's inputs, which its checks search again."""

import math
from typing import NamedTuple, Self

import numpy as np

from bychance.arrays import Int64Array, concatenate_ranges
from bychance.homology.model.query_set import QuerySet
from bychance.homology.plan import SearchPlan
from bychance.homology.prefilter.seeds import SeedSearch
from bychance.sequences.sequence_set import SequenceSet

_MAX_DECOY_CELLS = 4e9
_MAX_DECOY_QUERIES = 30
_MAX_DECOY_QUERY_RESIDUES = 10_000
_MAX_DECOY_TARGET_RESIDUES = 2e6
_MIN_SEGMENT_LENGTH, _MAX_SEGMENT_LENGTH = 500, 3000
_MAX_RECALL_CELLS = 1e11
_MAX_RECALL_QUERIES = 100
_MAX_RECALL_TARGET_RESIDUES = 10_000_000


class InputSample(NamedTuple):
    queries: QuerySet
    targets: SequenceSet


class CheckSamples(NamedTuple):
    decoys: InputSample
    """Queries, and reversed targets, which have real compositions and repeats but no homology."""
    recall: InputSample | None
    """For a search by seeds, queries and targets to search exhaustively as well."""

    @classmethod
    def draw(cls, plan: SearchPlan, queries: QuerySet, targets: SequenceSet) -> Self:
        is_seeded = isinstance(plan.prefilter, SeedSearch)
        recall = _draw_recall_sample(queries, targets, plan.seed) if is_seeded else None
        return cls(_draw_decoys(queries, targets, plan.seed), recall)


def _draw_segments(
    sequences: SequenceSet, residue_count: float, max_count: float, rng: np.random.Generator
) -> tuple[Int64Array, Int64Array]:
    """Return the starts and lengths of random sequences, with long ones divided, of about `residue_count` in total."""
    segment_length = int(np.clip(len(sequences.codes) // _MAX_DECOY_QUERIES, _MIN_SEGMENT_LENGTH, _MAX_SEGMENT_LENGTH))
    segment_counts = -(-sequences.lengths // segment_length)
    sequence_indices = np.repeat(np.arange(len(segment_counts)), segment_counts)
    segment_indices = concatenate_ranges(np.zeros_like(segment_counts), segment_counts)
    starts = sequences.offsets[sequence_indices] + segment_indices * segment_length
    order = rng.permutation(len(starts))
    lengths = np.minimum(sequences.offsets[sequence_indices + 1] - starts, segment_length)[order]
    kept_count = int(min(float(np.searchsorted(np.cumsum(lengths), residue_count)) + 1, max_count))
    return starts[order][:kept_count], lengths[:kept_count]


def _draw_decoys(queries: QuerySet, targets: SequenceSet, seed: int) -> InputSample:
    rng = np.random.default_rng(seed)
    segments = queries.extract_segments(
        *_draw_segments(queries.sequences, _MAX_DECOY_QUERY_RESIDUES, _MAX_DECOY_QUERIES, rng)
    )
    residue_count = min(_MAX_DECOY_CELLS / max(len(segments.sequences.codes), 1), _MAX_DECOY_TARGET_RESIDUES)
    starts, lengths = _draw_segments(targets, residue_count, math.inf, rng)
    reversed_codes = targets.codes[concatenate_ranges(starts, lengths)][::-1].copy()
    return InputSample(segments, targets.with_codes(reversed_codes, lengths[::-1]))


def _draw_recall_sample(queries: QuerySet, targets: SequenceSet, seed: int) -> InputSample:
    rng = np.random.default_rng(seed)
    if len(targets.codes) > _MAX_RECALL_TARGET_RESIDUES:
        order = rng.permutation(len(targets))
        target_count = np.searchsorted(np.cumsum(targets.lengths[order]), _MAX_RECALL_TARGET_RESIDUES) + 1
        targets = targets.take(np.sort(order[:target_count]))
    lengths = queries.sequences.lengths
    order = rng.permutation(np.flatnonzero(lengths))[:_MAX_RECALL_QUERIES]
    query_count = np.searchsorted(np.cumsum(lengths[order]), _MAX_RECALL_CELLS / len(targets.codes)) + 1
    return InputSample(queries.take(order[:query_count]), targets)
