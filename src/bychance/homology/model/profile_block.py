"""The position-specific scores of a block of queries."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.homology.model.arrays import Float32Array, Int32Array
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.sequence_set import SequenceSet

_MIN_MOMENT = 0.05


class PssmBlock(NamedTuple):
    """Integer scores as the kernels read them. Profile k has the positions `offsets[k]:offsets[k + 1]`.

    Position i scores `score_rows[masked_rows[i], code]` against a target residue. Positions may share a row.
    """

    offsets: Int64Array
    score_rows: Int32Array
    """Shape (row, `LOOKUP_TABLE_SIZE`). The columns past the alphabet are 0."""
    masked_rows: Int32Array
    """The rows that determine significance. A DNA repeat or a purification tag has no positive score in its row."""
    unmasked_rows: Int32Array
    """The rows of the reported alignment. They differ from `masked_rows` exactly at the masked positions."""
    gap_costs: Int32Array
    """Shape (position, transition), or empty if `gap_open` and `gap_extend` apply everywhere."""
    gap_open: int
    gap_extend: int
    symbol_count: int
    """The size of the alphabet."""


class ForwardProfiles(NamedTuple):
    """Unrounded scores as the Forward algorithm reads them. Profile k has the positions `offsets[k]:offsets[k + 1]`."""

    odds: Float32Array
    """Shape (position, code): the masked odds, whose mean under the constant background is at most 1."""
    transitions: Float32Array
    """Shape (position, transition)."""
    offsets: Int64Array


class ScoreRanges(NamedTuple):
    """For each profile, bounds on its unmasked scores."""

    min_pair_scores: Int64Array
    max_pair_scores: Int64Array
    max_alignment_scores: Int64Array


@dataclass(frozen=True)
class ProfileBlock:
    """One profile for each searched strand of each query in a block. No profile is empty."""

    sequences: SequenceSet
    """Each profile's residues or consensus, along its strand."""
    pssms: PssmBlock
    query_indices: Int64Array
    """Each profile's index in the search's `QuerySet`."""
    is_minus: BoolArray
    is_low_complexity: BoolArray
    """For each position, whether it is masked, or the background model explains most of its score against itself."""
    explained_nats: Float64Array
    """For each profile, the score against itself that the background model explains."""
    is_sequence: bool
    """Whether the queries are single sequences, as opposed to alignments or HMMs."""
    forward: ForwardProfiles | None = None
    diagonal_counts: Float64Array | None = None
    """Where every pair is judged by its best score, each profile's `compute_diagonal_counts`."""

    def __len__(self) -> int:
        return len(self.query_indices)

    @property
    def lengths(self) -> Int64Array:
        return self.sequences.lengths

    @cached_property
    def score_ranges(self) -> ScoreRanges:
        rows = self.pssms.unmasked_rows
        starts = self.pssms.offsets[:-1]
        min_scores = self.pssms.score_rows.min(axis=1).astype(np.int64)[rows]
        max_scores = self.pssms.score_rows.max(axis=1).astype(np.int64)[rows]
        return ScoreRanges(
            np.minimum.reduceat(min_scores, starts),
            np.maximum.reduceat(max_scores, starts),
            np.add.reduceat(max_scores, starts),
        )

    @cached_property
    def moments(self) -> tuple[Float64Array, Float64Array, Int64Array]:
        """Each profile's mean and variance of a homologous pair's score in nats, and its informative length."""
        assert self.forward
        frequencies = self.sequences.alphabet.background.astype(np.float32)
        odds = self.forward.odds[:, : len(frequencies)]
        log_odds = np.log(odds.clip(1e-20))
        is_informative = log_odds.max(axis=1) > 0
        weights = is_informative / np.einsum("pa,a->p", odds, frequencies)
        counts = self.count_positions(is_informative).clip(1)
        starts = self.pssms.offsets[:-1]
        first_terms = odds * log_odds
        means = np.add.reduceat(np.einsum("pa,a->p", first_terms, frequencies) * weights, starts, dtype=float) / counts
        second_terms = np.einsum("pa,pa,a->p", first_terms, log_odds, frequencies)
        variances = np.add.reduceat(second_terms * weights, starts, dtype=float) / counts - means**2
        return means.clip(_MIN_MOMENT), variances.clip(_MIN_MOMENT), counts

    def count_positions(self, is_counted: BoolArray) -> Int64Array:
        """Return the number of each profile's positions for which `is_counted` is true."""
        return np.add.reduceat(is_counted, self.pssms.offsets[:-1], dtype=np.int64)

    @property
    def codes(self) -> CodeArray:
        return self.sequences.codes
