"""High-scoring segment pairs (HSPs) with their alignment paths."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.homology.model.arrays import RecordArray, define_record, lengths_to_offsets, mark_group_starts
from bychance.sequences.alphabet import CodeArray

MATCH, INSERTION, DELETION = b"MID"
"""The steps of a path, as in a CIGAR string: an insertion is a query residue against a gap."""

HSP = define_record(
    profile_index=np.int64,
    target_index=np.int64,
    # Zero-based and half-open, along the profile's strand.
    query_start=np.int64,
    query_end=np.int64,
    target_start=np.int64,
    target_end=np.int64,
    # The same for the alignment under the masked scores, before it was extended through masked positions.
    core_query_start=np.int64,
    core_query_end=np.int64,
    core_target_start=np.int64,
    core_target_end=np.int64,
    masked_score=np.int64,
    # A lower bound on the score that the scan gives this HSP.
    filter_score=np.int64,
    # The HSP's path is `steps[first_step : first_step + step_count]`.
    first_step=np.int64,
    step_count=np.int64,
    candidate_index=np.int64,
)


class HspBlock(NamedTuple):
    """`HSP` records and the steps of their paths. The HSPs of one candidate are adjacent, in descending raw score."""

    records: RecordArray
    steps: CodeArray

    def take(self, selection: Int64Array | BoolArray | slice) -> Self:
        return self._replace(records=self.records[selection])

    def mark_pair_starts(self) -> BoolArray:
        """Return which HSPs are the first of a run with the same profile and target."""
        return mark_group_starts(self.records["profile_index"], self.records["target_index"])

    @classmethod
    def concatenate(cls, blocks: Sequence[Self]) -> Self:
        if len(blocks) == 1:
            return blocks[0]
        records = np.concatenate([block.records for block in blocks])
        step_offsets = lengths_to_offsets(np.array([len(block.steps) for block in blocks]))
        records["first_step"] += np.repeat(step_offsets[:-1], [len(block.records) for block in blocks])
        return cls(records, np.concatenate([block.steps for block in blocks]))


class Significance(NamedTuple):
    """The statistics of each HSP of a block.

    An expected count is the mean number of HSPs at least as good that one unrelated target like this one would have.
    """

    log_expected: Float64Array
    """The log of the expected count, including the evidence of the target's other HSPs."""
    log_expected_alone: Float64Array
    """The same for the HSP by itself."""
    bit_scores: Float64Array
    corrected_scores: Int64Array
    """The masked raw score, less what the background model explains."""

    def take(self, selection: Int64Array | BoolArray) -> Self:
        return type(self)(*(column[selection] for column in self))  # type: ignore[arg-type]
