"""A chunk of the database, with the data structures that prefilters derive from it."""

from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from bychance.parallel import LruCache
from bychance.sequences.sequence_set import SequenceSet

_LENGTH_CLASSES_PER_OCTAVE = 4
_BLOCKS_BY_SEQUENCES: WeakKeyDictionary[SequenceSet, Any] = WeakKeyDictionary()


class TargetBlock:
    """Target sequences, grouped into classes of similar length that share a score cutoff.

    `min_batch_count` is the number of parts into which a scan of one long target must be divisible.
    """

    def __init__(self, sequences: SequenceSet, min_batch_count: int = 1) -> None:
        self.sequences = sequences
        self.min_batch_count = min_batch_count
        self.lane_layouts: LruCache[Any] = LruCache(2)
        self.seed_indexes: LruCache[Any] = LruCache(1)
        lengths = sequences.lengths
        log_lengths = (np.log2(lengths) * _LENGTH_CLASSES_PER_OCTAVE).astype(np.int64)
        classes, self.length_classes = np.unique(log_lengths, return_inverse=True)
        self.min_class_lengths = np.full(len(classes), lengths.max())
        self.max_class_lengths = np.zeros(len(classes), np.int64)
        np.minimum.at(self.min_class_lengths, self.length_classes, lengths)
        np.maximum.at(self.max_class_lengths, self.length_classes, lengths)

    @classmethod
    def get_or_create(cls, sequences: SequenceSet, min_batch_count: int) -> Self:
        """Return the same block while `sequences` lives, so that later searches reuse its layouts and seeds."""
        block = _BLOCKS_BY_SEQUENCES.get(sequences)
        if block is None or block.min_batch_count != min_batch_count:
            block = _BLOCKS_BY_SEQUENCES[sequences] = cls(sequences.drop_titles(), min_batch_count)
        return block

    def __len__(self) -> int:
        return len(self.sequences)
