"""Which query positions are masked, and which the background model explains."""

import numpy as np

from bychance.arrays import BoolArray, Float64Array
from bychance.homology.model.arrays import Float32Array
from bychance.homology.model.profile_block import PssmBlock
from bychance.homology.statistics.background import AMINO_ACID_COUNT, predict_backgrounds
from bychance.homology.statistics.background_scores import compute_row_odds
from bychance.homology.statistics.scoring_model import ScoringModel
from bychance.sequences.alphabet import DNA, PROTEIN
from bychance.sequences.repeats import find_repeats
from bychance.sequences.sequence_set import SequenceSet
from bychance.sequences.tags import find_purification_tags

_WINDOW_RADIUS = 7
_MIN_PREDICTABLE_NATS = 0.35


def find_masked_positions(scoring: ScoringModel, sequences: SequenceSet) -> BoolArray:
    """Return which positions can lose score but never gain it: DNA repeats, or a protein's purification tags."""
    if not scoring.uses_masks:
        return np.zeros(len(sequences.codes), np.bool_)
    if scoring.alphabet is DNA:
        return find_repeats(sequences.codes, sequences.offsets)
    return find_purification_tags(sequences)


def _predict_whole_proteins(proteins: SequenceSet) -> Float32Array:
    return predict_backgrounds(proteins, np.arange(len(proteins)), np.zeros(len(proteins), np.int64), proteins.lengths)


def _mark_positive_windows(proteins: SequenceSet, nats: Float64Array) -> BoolArray:
    """Return the positions around which the sum of `nats`, within `_WINDOW_RADIUS` in the same protein, is positive."""
    # Integer sums are exact, so a protein's result does not depend on the proteins before it.
    cumulative = np.append(0, np.cumsum(np.rint(1024 * nats), dtype=np.int64))
    positions = np.arange(len(proteins.codes))
    window_starts = np.maximum(positions - _WINDOW_RADIUS, np.repeat(proteins.offsets[:-1], proteins.lengths))
    window_ends = np.minimum(positions + _WINDOW_RADIUS + 1, np.repeat(proteins.offsets[1:], proteins.lengths))
    return cumulative[window_ends] > cumulative[window_starts]


def mark_predictable_positions(proteins: SequenceSet) -> BoolArray:
    """Return the positions around which the background model gains `_MIN_PREDICTABLE_NATS` for each residue."""
    codes = proteins.codes.clip(max=AMINO_ACID_COUNT - 1)
    gains = np.log(_predict_whole_proteins(proteins)[np.arange(len(codes)), codes] / PROTEIN.background[codes])
    return _mark_positive_windows(proteins, gains * (codes == proteins.codes) - _MIN_PREDICTABLE_NATS)


def measure_explained_scores(
    scoring: ScoringModel, proteins: SequenceSet, pssms: PssmBlock
) -> tuple[BoolArray, Float64Array]:
    """Compare each protein's score against itself with what its own background explains.

    Returns the positions in whose window that is over half, and the nats that are explained in each protein.
    """
    row_odds = compute_row_odds(pssms, scoring.lambda_)[pssms.unmasked_rows]
    explained_nats = np.log(np.einsum("pa,pa->p", row_odds, _predict_whole_proteins(proteins)))
    self_nats = scoring.lambda_ * pssms.score_rows[pssms.unmasked_rows, proteins.codes].clip(0)
    is_explained = _mark_positive_windows(proteins, 2 * explained_nats - self_nats)
    return is_explained, np.add.reduceat(explained_nats.clip(0), proteins.offsets[:-1], dtype=float)
