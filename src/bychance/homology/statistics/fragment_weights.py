"""How much of a test each fragment of translated DNA counts as.

The null model is that of proteins. Each stop codon in a random alignment multiplies its odds by a constant below 1, so
a fragment's weight is the mean of that product over its windows of the length of a random alignment.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from bychance.arrays import Float64Array, Int64Array
from bychance.homology.statistics.scoring_model import MIN_FORWARD_LENGTH, ScoringModel
from bychance.kernel import kernel
from bychance.sequences.alphabet import PROTEIN, CodeArray
from bychance.sequences.sequence_set import SequenceSet

STOP_CODE = PROTEIN.symbols.index("*")
_CONTEXT_WINDOW_LENGTH = 60
"""The context network's scores have little entropy. Random alignments of proteins are this long, or somewhat longer."""
_MIN_CONTEXT_WEIGHT = 0.01
_SHORT_WINDOW_LENGTH = 30
"""The same for a matrix, a profile or the best score. An alignment that short seldom recovers from a stop codon."""
_MIN_SHORT_WEIGHT = 0.15


@kernel
def _average_window_odds(
    residues: CodeArray, starts: Int64Array, lengths: Int64Array, window_lengths: Int64Array, stop_odds: float
) -> Float64Array:
    """Return each range's mean, over its windows, of `stop_odds` to the power of their number of stop codons."""
    means = np.empty(len(starts))
    for range_index in range(len(starts)):
        fragment = residues[starts[range_index] : starts[range_index] + lengths[range_index]]
        window_length = min(window_lengths[range_index], len(fragment))
        stop_count = 0
        for position in range(window_length):
            stop_count += fragment[position] == STOP_CODE
        total_odds = stop_odds**stop_count
        for position in range(window_length, len(fragment)):
            stop_count += fragment[position] == STOP_CODE
            stop_count -= fragment[position - window_length] == STOP_CODE
            total_odds += stop_odds**stop_count
        means[range_index] = total_odds / (len(fragment) - window_length + 1)
    return means


@dataclass(frozen=True)
class FragmentWeighting:
    window_length: int
    stop_odds: float
    min_weight: float
    is_dna_query: bool

    @classmethod
    def for_scoring(cls, scoring: ScoringModel, is_dna_query: bool, has_profiles: bool) -> Self:
        if scoring.uses_forward and scoring.uses_context and not has_profiles:
            stop_score = int(scoring.scheme.matrix.scores[STOP_CODE, : len(PROTEIN.standard_symbols)].max())
            stop_odds = math.exp(scoring.lambda_ * min(stop_score, 0))
            return cls(_CONTEXT_WINDOW_LENGTH, stop_odds, _MIN_CONTEXT_WEIGHT, is_dna_query)
        # The statistics of the best score allow for a query's stop codons themselves. An empty window has weight 1.
        window_length = 0 if is_dna_query and not scoring.uses_forward else _SHORT_WINDOW_LENGTH
        return cls(window_length, 0.0, _MIN_SHORT_WEIGHT, is_dna_query)

    def compute_weights(self, fragments: SequenceSet) -> Float64Array:
        """Return the rate of random hits of each of `fragments`, relative to a protein of its length."""
        return self._weigh_pairs(fragments, np.arange(len(fragments)), None)

    def compute_log_corrections(
        self, fragments: SequenceSet, fragment_indices: Int64Array, protein_lengths: Int64Array
    ) -> Float64Array:
        """Return what to add to the log count of each pair of a fragment and a protein.

        A protein that is shorter than the long window spans fewer stop codons than the fragment's weight assumes.
        """
        corrections = np.zeros(len(fragment_indices))
        if self.window_length > _SHORT_WINDOW_LENGTH:
            is_short = protein_lengths < self.window_length
            pair_weights = self._weigh_pairs(fragments, fragment_indices[is_short], protein_lengths[is_short])
            assumed_weights = self._weigh_pairs(fragments, fragment_indices[is_short], None)
            corrections[is_short] = np.log(pair_weights / assumed_weights).clip(0)
        return corrections

    def _weigh_pairs(
        self, fragments: SequenceSet, fragment_indices: Int64Array, protein_lengths: Int64Array | None
    ) -> Float64Array:
        lengths = fragments.lengths[fragment_indices]
        max_lengths = lengths if protein_lengths is None else np.minimum(lengths, protein_lengths)
        window_lengths = np.minimum(max_lengths, self.window_length)
        if self.is_dna_query:
            # So short a pair is judged by its best score.
            window_lengths[max_lengths < MIN_FORWARD_LENGTH] = 0
        starts = fragments.offsets[fragment_indices]
        means = _average_window_odds(fragments.codes, starts, lengths, window_lengths, self.stop_odds)
        return np.maximum(means, self.min_weight)
