"""The reportable HSPs of a block of queries, in the form in which a task returns them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bychance.homology.model.arrays import RecordArray, define_record
from bychance.sequences.alphabet import CodeArray

HIT = define_record(
    qindex=np.int64,
    sindex=np.int64,
    # One-based and inclusive, as in BLAST's table.
    qstart=np.int64,
    qend=np.int64,
    sstart=np.int64,
    send=np.int64,
    length=np.int64,
    nident=np.int64,
    positive=np.int64,
    gapopen=np.int64,
    gaps=np.int64,
    score=np.int64,
    maskedscore=np.int64,
    # The raw score by which the aligner ordered a target's HSPs.
    core_score=np.int64,
    bitscore=np.float64,
    log_expected=np.float64,
    log_expected_alone=np.float64,
    is_minus=np.bool_,
)
"""A column that the table of hits also has carries the name that it has there."""

PRUNED_TARGET = define_record(qindex=np.int64, log_expected=np.float64)
"""A target that `max_hits` removes. It has no rows, but counts towards its query's q-values and prior."""

TEXT_COLUMNS = ("cigar", "qseq", "sseq")
PAIR_COLUMNS = ("qindex", "sindex")


class HitBlock(NamedTuple):
    records: RecordArray
    """`HIT` records."""
    text: CodeArray
    """For each record, its `TEXT_COLUMNS` in ASCII, each followed by a space. Empty unless the plan requests them."""
    pruned_targets: RecordArray
    """`PRUNED_TARGET` records."""

    @classmethod
    def concatenate(cls, blocks: Sequence[Self]) -> Self:
        empty = cls(np.empty(0, HIT), np.empty(0, np.uint8), np.empty(0, PRUNED_TARGET))
        return cls(*map(np.concatenate, zip(empty, *blocks, strict=True)))
