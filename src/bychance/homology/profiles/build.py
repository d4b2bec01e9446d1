"""Converting queries to a `ProfileBlock`."""

from dataclasses import replace

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.homology.model.arrays import Float32Array, Int32Array, lengths_to_offsets
from bychance.homology.model.profile_block import ForwardProfiles, ProfileBlock, PssmBlock
from bychance.homology.model.query_set import (
    DELETE_EXTEND,
    DELETE_OPEN,
    INSERT_EXTEND,
    INSERT_OPEN,
    TRANSITION_COUNT,
    QuerySet,
)
from bychance.homology.profiles.emissions import compute_log_odds
from bychance.homology.profiles.masks import find_masked_positions, measure_explained_scores
from bychance.homology.statistics.best_score import compute_diagonal_counts
from bychance.homology.statistics.scoring_model import ScoringModel
from bychance.sequences.alphabet import COMPLEMENT_CODES
from bychance.sequences.sequence_set import SequenceSet
from bychance.simd import LOOKUP_TABLE_SIZE

_UNIFORM_GAP_COSTS = np.empty((0, TRANSITION_COUNT), np.int32)
_MIN_EXTENSION, _MAX_EXTENSION = 0.05, 0.999
_MIN_OPENING = 1e-9


def _convert_transitions_to_costs(transitions: Float32Array, lambda_: float) -> Int32Array:
    """Return an HMM's gap costs (position, transition), where a gap of k residues costs its opening plus k extensions.

    An insertion lies after its position. A deletion opens at its position, and pays each skipped one's extension.
    """
    insert_extend = transitions[:, INSERT_EXTEND].clip(_MIN_EXTENSION, _MAX_EXTENSION)
    delete_extend = transitions[:, DELETE_EXTEND].clip(_MIN_EXTENSION, _MAX_EXTENSION)
    # An HMM's last position has no deletion, so its value for the next profile's first position is never used.
    next_delete_extend = np.roll(delete_extend, -1)
    odds = np.empty_like(transitions)
    odds[:, INSERT_OPEN] = transitions[:, INSERT_OPEN] * (1 - insert_extend) / insert_extend
    odds[:, INSERT_EXTEND] = insert_extend
    odds[:, DELETE_OPEN] = transitions[:, DELETE_OPEN] * (1 - next_delete_extend) / next_delete_extend
    odds[:, DELETE_EXTEND] = delete_extend
    return np.rint(-np.log(odds.clip(_MIN_OPENING, 1)) / lambda_).astype(np.int32)


def _build_pssms(
    scoring: ScoringModel, offsets: Int64Array, scores: Int32Array, rows: Int32Array, is_masked: BoolArray
) -> PssmBlock:
    """Return the PSSMs whose positions score `scores[rows]`, with a capped copy of each masked row."""
    capped_rows, capped_indices = np.unique(rows[is_masked], return_inverse=True)
    score_rows = np.zeros((len(scores) + len(capped_rows), LOOKUP_TABLE_SIZE), np.int32)
    score_rows[: len(scores), : scores.shape[1]] = scores
    score_rows[len(scores) :] = np.minimum(score_rows[capped_rows], 0)
    masked_rows = rows.copy()
    masked_rows[is_masked] = len(scores) + capped_indices
    scheme = scoring.scheme
    return PssmBlock(
        offsets, score_rows, masked_rows, rows, _UNIFORM_GAP_COSTS, scheme.gap_open, scheme.gap_extend, scores.shape[1]
    )


def _normalize_forward_odds(
    scoring: ScoringModel, log_odds: Float64Array, transitions: Float32Array, offsets: Int64Array, is_masked: BoolArray
) -> ForwardProfiles:
    odds = np.exp(log_odds, dtype=np.float32)
    odds[is_masked] = np.minimum(odds[is_masked], 1)
    frequencies = scoring.alphabet.background.astype(np.float32)
    odds /= np.maximum(np.einsum("pa,a->p", odds[:, : len(frequencies)], frequencies), 1)[:, None]
    return ForwardProfiles(odds, transitions, offsets)


def build_forward_profiles(scoring: ScoringModel, queries: QuerySet) -> ForwardProfiles:
    """Return only what the Forward algorithm needs of protein `queries`."""
    is_masked = find_masked_positions(scoring, queries.sequences)
    return _normalize_forward_odds(scoring, *compute_log_odds(scoring, queries), queries.sequences.offsets, is_masked)


def _select_strands(profiles: ProfileBlock, minus_flags: tuple[bool, ...]) -> ProfileBlock:
    """Return the searched strands of plus-strand DNA `profiles`, with each query's strands adjacent."""
    pssms = profiles.pssms
    source_indices = np.repeat(np.arange(len(profiles)), len(minus_flags))
    is_minus = np.tile(minus_flags, len(profiles))
    lengths = profiles.lengths[source_indices]
    offsets = lengths_to_offsets(lengths)
    is_minus_position = np.repeat(is_minus, lengths)
    distances = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
    origins = np.where(is_minus, pssms.offsets[source_indices + 1] - 1, pssms.offsets[source_indices])
    positions = np.repeat(origins, lengths) + np.where(is_minus_position, -distances, distances)
    complemented_rows = np.zeros_like(pssms.score_rows)
    complemented_rows[:, : len(COMPLEMENT_CODES)] = pssms.score_rows[:, COMPLEMENT_CODES]
    row_shifts = is_minus_position * np.int32(len(pssms.score_rows))
    codes = profiles.codes[positions]
    return ProfileBlock(
        SequenceSet(
            profiles.sequences.alphabet, (), np.where(is_minus_position, COMPLEMENT_CODES[codes], codes), offsets
        ),
        pssms._replace(
            offsets=offsets,
            score_rows=np.concatenate([pssms.score_rows, complemented_rows]),
            masked_rows=pssms.masked_rows[positions] + row_shifts,
            unmasked_rows=pssms.unmasked_rows[positions] + row_shifts,
        ),
        profiles.query_indices[source_indices],
        is_minus,
        profiles.is_low_complexity[positions],
        profiles.explained_nats[source_indices],
        profiles.is_sequence,
    )


def build_matrix_profiles(
    scoring: ScoringModel, sequences: SequenceSet, query_indices: Int64Array, is_masked: BoolArray
) -> ProfileBlock:
    """Return plus-strand profiles in which the substitution matrix scores `sequences`, without any null model."""
    rows = sequences.codes.astype(np.int32)
    pssms = _build_pssms(scoring, sequences.offsets, scoring.scheme.matrix.scores, rows, is_masked)
    is_minus = np.zeros(len(sequences), np.bool_)
    return ProfileBlock(sequences, pssms, query_indices, is_minus, is_masked, np.zeros(len(sequences)), True)


def build_profiles(scoring: ScoringModel, all_queries: QuerySet, query_indices: Int64Array) -> ProfileBlock:
    """Return the profiles of the queries at `query_indices`, none of which may be empty."""
    queries = all_queries.take(query_indices)
    sequences = queries.sequences
    is_masked = find_masked_positions(scoring, sequences)
    profiles = build_matrix_profiles(scoring, sequences, query_indices, is_masked)
    is_position_specific = queries.emissions is not None or scoring.uses_context
    if is_position_specific or scoring.uses_forward:
        log_odds, transitions = compute_log_odds(scoring, queries)
    if is_position_specific:
        scores = np.rint(log_odds * (1 / scoring.lambda_)).astype(np.int32)
        pssms = _build_pssms(scoring, sequences.offsets, scores, np.arange(len(scores), dtype=np.int32), is_masked)
        if queries.is_hmm and scoring.uses_forward:
            pssms = pssms._replace(gap_costs=_convert_transitions_to_costs(transitions, scoring.lambda_))
        profiles = replace(profiles, pssms=pssms, is_sequence=queries.emissions is None)
    if scoring.uses_background:
        is_explained, explained_nats = measure_explained_scores(scoring, sequences, profiles.pssms)
        profiles = replace(profiles, is_low_complexity=is_masked | is_explained, explained_nats=explained_nats)
    if scoring.uses_forward:
        return replace(
            profiles, forward=_normalize_forward_odds(scoring, log_odds, transitions, sequences.offsets, is_masked)
        )
    if any(scoring.minus_flags):
        profiles = _select_strands(profiles, scoring.minus_flags)
    return replace(profiles, diagonal_counts=compute_diagonal_counts(scoring, profiles, np.arange(len(profiles))))
