"""The search engine's blocks, built directly from scores and strings, for the tests of its kernels."""

import numpy as np

from bychance.homology.align.hsps import UNLIMITED_DROP, find_hsps
from bychance.homology.model.arrays import build_records, lengths_to_offsets
from bychance.homology.model.candidate_block import CANDIDATE, SearchLimits
from bychance.homology.model.hsp_block import HspBlock
from bychance.homology.model.profile_block import PssmBlock
from bychance.homology.model.query_set import TRANSITION_COUNT
from bychance.sequences.sequence_set import SequenceSet
from bychance.simd import LOOKUP_TABLE_SIZE

UNREACHABLE_CUTOFF = 1 << 30


def pack_sequences(alphabet, sequences):
    return SequenceSet.pack(alphabet, (), [sequence.encode() for sequence in sequences])


def build_pssm_block(scores, rows_by_profile, gap_open, gap_extend, position_costs=None):
    """Return unmasked PSSMs in which the positions of profile k score `scores[rows_by_profile[k]]`."""
    row_count, symbol_count = scores.shape
    score_rows = np.zeros((row_count, LOOKUP_TABLE_SIZE), np.int32)
    score_rows[:, :symbol_count] = scores
    offsets = lengths_to_offsets(np.array([len(rows) for rows in rows_by_profile]))
    rows = np.concatenate(rows_by_profile).astype(np.int32)
    gap_costs = np.empty((0, TRANSITION_COUNT)) if position_costs is None else position_costs
    return PssmBlock(offsets, score_rows, rows, rows, gap_costs.astype(np.int32), gap_open, gap_extend, symbol_count)


def build_uniform_limits(pssms, targets, cutoff=1, secondary_cutoff=UNREACHABLE_CUTOFF):
    """Return the same cutoffs for every pair, with each profile's exact bound on the span of an alignment."""
    profile_count = len(pssms.offsets) - 1
    max_scores = np.add.reduceat(pssms.score_rows.max(axis=1)[pssms.masked_rows], pssms.offsets[:-1], dtype=np.int64)
    max_spans = np.diff(pssms.offsets) + np.maximum(max_scores - pssms.gap_open, 0) // pssms.gap_extend
    cutoffs = np.full((profile_count, 1), cutoff)
    secondary_cutoffs = np.full((profile_count, 1), secondary_cutoff)
    return SearchLimits(cutoffs, secondary_cutoffs, np.zeros(len(targets), np.int64), max_spans, max_spans)


def align_all_pairs(pssms, targets, limits, dtype, max_drop=UNLIMITED_DROP):
    """Return the HSPs of every profile with every whole target, computed in lanes of `dtype`."""
    profile_count = len(pssms.offsets) - 1
    profile_indices, target_indices = np.divmod(np.arange(profile_count * len(targets)), len(targets))
    candidates = build_records(
        CANDIDATE,
        len(profile_indices),
        profile_index=profile_indices,
        target_index=target_indices,
        end=targets.lengths[target_indices],
    )
    max_pair_scores = np.full(profile_count, pssms.score_rows.max(), np.int64)
    records, steps, is_overflowed = find_hsps(
        pssms, targets.codes, targets.offsets, candidates, limits, max_pair_scores, max_drop, np.empty(0, dtype)
    )
    assert not is_overflowed.any()
    return HspBlock(records, steps)


def get_path(hsps, hsp):
    """Return the steps of the record `hsp` of the block `hsps` as a string of M, I and D."""
    return hsps.steps[hsp["first_step"] : hsp["first_step"] + hsp["step_count"]].tobytes().decode()
