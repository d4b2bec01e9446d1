"""Encoded sequences concatenated into one array."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bychance.arrays import Int64Array
from bychance.sequences.alphabet import Alphabet, CodeArray


@dataclass(frozen=True, eq=False)
class SequenceSet:
    """Concatenated sequences. Sequence k is `codes[offsets[k]:offsets[k + 1]]`."""

    alphabet: Alphabet
    titles: Sequence[str]
    """Each sequence's name, followed by an optional description. Empty after `drop_titles`."""
    codes: CodeArray
    offsets: Int64Array

    @classmethod
    def pack(cls, alphabet: Alphabet, titles: Sequence[str], sequences: Sequence[bytes]) -> Self:
        """Encode and concatenate upper-case ASCII `sequences`, without validating their symbols."""
        offsets = np.cumsum([0, *map(len, sequences)], dtype=np.int64)
        codes = alphabet.encode(b"".join(sequences))
        return cls(alphabet, titles, codes, offsets)

    def with_codes(self, codes: CodeArray, lengths: Int64Array) -> Self:
        """Return a set in the same alphabet that splits `codes` into sequences of `lengths`, titled by index."""
        titles = list(map(str, range(len(lengths))))
        offsets = np.append(0, np.cumsum(lengths))
        return type(self)(self.alphabet, titles, codes, offsets)

    @classmethod
    def concatenate(cls, sequence_sets: Sequence[Self]) -> Self:
        """Join one or more `sequence_sets` of the same alphabet, in order."""
        titles = [title for sequences in sequence_sets for title in sequences.titles]
        codes = np.concatenate([sequences.codes for sequences in sequence_sets])
        length_arrays = [sequences.lengths for sequences in sequence_sets]
        offsets = np.cumsum(np.concatenate([[0], *length_arrays]))
        return cls(sequence_sets[0].alphabet, titles, codes, offsets)

    def take(self, indices: Int64Array) -> Self:
        """Copy the sequences at `indices` into a new set, with their titles if this set has titles."""
        index_list = indices.tolist()
        titles = [self.titles[index] for index in index_list] if len(self.titles) else ()
        # The empty slice lets `np.concatenate` succeed when there are no indices.
        codes = np.concatenate([self.codes[:0], *map(self.__getitem__, index_list)])
        offsets = np.append(0, np.cumsum(self.lengths[indices]))
        return type(self)(self.alphabet, titles, codes, offsets)

    def drop_titles(self) -> Self:
        """Return the sequences without titles, for transfer to workers, which do not need them."""
        return replace(self, titles=())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> CodeArray:
        return self.codes[self.offsets[index] : self.offsets[index + 1]]

    def __iter__(self) -> Iterator[CodeArray]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def lengths(self) -> Int64Array:
        return np.diff(self.offsets)


def get_sequence_name(title: str) -> str:
    """Return the first word of a non-blank FASTA `title`."""
    return title.split(maxsplit=1)[0]
