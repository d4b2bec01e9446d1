"""The queries of a search, before they are converted to scores."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import Float64Array, Int64Array, concatenate_ranges
from bychance.homology.model.arrays import lengths_to_offsets
from bychance.sequences.sequence_set import SequenceSet

INSERT_OPEN, INSERT_EXTEND, DELETE_OPEN, DELETE_EXTEND = range(4)
"""The columns of a transition array: the probabilities M→I, I→I, M→D and D→D out of a profile position."""
TRANSITION_COUNT = 4


@dataclass(frozen=True)
class QuerySet:
    """Query sequences, or profiles with their consensus sequences. The arrays cover the concatenated positions."""

    sequences: SequenceSet
    emissions: Float64Array | None = None
    """For profiles, the probabilities (position, standard residue) in a homologue. NaN for an empty column."""
    transitions: NDArray[np.floating] | None = None
    """For profiles, the gap probabilities (position, transition). None if the scheme's gap costs determine them."""
    is_hmm: bool = False
    """Whether the profiles are HMMs, whose transitions also replace the scheme's gap costs in the alignment."""
    trial_counts: Float64Array | None = None
    """For fragments of translated DNA, the effective number of fragments of each one's record."""

    def __len__(self) -> int:
        return len(self.sequences)

    def take(self, query_indices: Int64Array) -> Self:
        """Return the queries at `query_indices`, without titles."""
        starts = self.sequences.offsets[query_indices]
        segments = self.extract_segments(starts, self.sequences.lengths[query_indices])
        if self.trial_counts is None:
            return segments
        return replace(segments, trial_counts=self.trial_counts[query_indices])

    def extract_segments(self, starts: Int64Array, lengths: Int64Array) -> Self:
        """Return ranges of the concatenated positions as queries of their own, without titles or trial counts."""
        positions = concatenate_ranges(starts, lengths)
        offsets = lengths_to_offsets(lengths)
        return type(self)(
            SequenceSet(self.sequences.alphabet, (), self.sequences.codes[positions], offsets),
            None if self.emissions is None else self.emissions[positions],
            None if self.transitions is None else self.transitions[positions],
            self.is_hmm,
        )

    def drop_titles(self) -> Self:
        return replace(self, sequences=self.sequences.drop_titles())
