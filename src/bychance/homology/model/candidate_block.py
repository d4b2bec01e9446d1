"""The target intervals that a prefilter passes on to the aligner, and the limits that both apply."""

from typing import NamedTuple, NewType

import numpy as np

from bychance.arrays import Int64Array
from bychance.homology.model.arrays import RecordArray, define_record

CANDIDATE = define_record(
    profile_index=np.int64,
    target_index=np.int64,
    start=np.int64,
    end=np.int64,
    score=np.int64,
)
"""An alignment that reaches its cutoff may end in `start:end` of the target. `score` is the best that the scan saw."""

CandidateBlock = NewType("CandidateBlock", RecordArray)
"""An array of `CANDIDATE` records."""

UNKNOWN_SCORE = 1 << 40
"""The `score` of a candidate that was not scanned."""


class SearchLimits(NamedTuple):
    """The scores that a block's alignments must reach, and bounds on their lengths."""

    cutoffs: Int64Array
    """Shape (profile, length class): the lowest raw score of a target's best HSP that could be reported."""
    secondary_cutoffs: Int64Array
    """The same for a target's other HSPs."""
    length_classes: Int64Array
    """Each target's column in the cutoffs."""
    max_spans: Int64Array
    """For each profile, the most target residues that an alignment with a positive score can span."""
    merge_distances: Int64Array
    """For each profile, the residues within which an alignment nearly always rises to the cutoff."""


def concatenate_candidates(*blocks: RecordArray) -> CandidateBlock:
    return CandidateBlock(np.concatenate([np.empty(0, CANDIDATE), *blocks]))
