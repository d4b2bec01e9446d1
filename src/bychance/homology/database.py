"""What a search requires of its targets."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from bychance.arrays import Int64Array
from bychance.sequences.alphabet import Alphabet
from bychance.sequences.sequence_set import SequenceSet


class Database(Protocol):
    """Non-empty targets that can be read in chunks, as often as necessary."""

    alphabet: Alphabet

    @property
    def size(self) -> int | None:
        """The number of targets, if that is known before they are read."""

    @property
    def letters(self) -> int:
        """Their total length, if their number is known."""

    @property
    def is_one_chunk(self) -> bool:
        """Whether they are in memory as one chunk, so that reading them again costs nothing."""

    def __iter__(self) -> Iterator[SequenceSet]: ...


class InMemoryDatabase:
    is_one_chunk = True

    def __init__(self, targets: SequenceSet) -> None:
        self._targets = targets
        self.alphabet = targets.alphabet
        self.size = len(targets)
        self.letters = len(targets.codes)

    def __iter__(self) -> Iterator[SequenceSet]:
        yield self._targets


def fetch_targets(database: Database, target_indices: Int64Array) -> SequenceSet:
    """Return the targets at the ascending `target_indices`."""
    parts = []
    first_index = 0
    for chunk in database:
        start, end = np.searchsorted(target_indices, [first_index, first_index + len(chunk)])
        parts.append(chunk.take(target_indices[start:end] - first_index))
        first_index += len(chunk)
    return SequenceSet.concatenate(parts)
