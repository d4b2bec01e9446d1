"""Proteins with their language model embeddings: 16 bytes for each residue, and 96 for each block of about 48."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bychance.arrays import Float64Array, Int64Array, concatenate_ranges
from bychance.homology.model.arrays import Float32Array, lengths_to_offsets
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.sequence_set import SequenceSet

SIGN_BYTES = 16
BLOCK_RESIDUES = 48
BLOCK_BYTES = 96
MAX_LEVEL = 15
"""A coordinate of a block's vector is quantised to a level from 0 to this."""


def count_blocks(lengths: Int64Array) -> Int64Array:
    """Return the number of equally long blocks into which each protein is divided."""
    return np.maximum((lengths + BLOCK_RESIDUES // 2) // BLOCK_RESIDUES, 1)


def compute_block_offsets(lengths: Int64Array) -> Int64Array:
    """Return the start of each block in the concatenated proteins, followed by the end of the last."""
    block_counts = count_blocks(lengths)
    protein_offsets = lengths_to_offsets(lengths)
    protein_indices = np.repeat(np.arange(len(lengths)), block_counts)
    block_indices = concatenate_ranges(np.zeros_like(block_counts), block_counts)
    relative_starts = lengths[protein_indices] * block_indices // block_counts[protein_indices]
    return np.append(protein_offsets[protein_indices] + relative_starts, protein_offsets[-1])


def _select_rows(row_counts: Int64Array, protein_indices: Int64Array) -> Int64Array:
    """Return the rows of some proteins in an array that has `row_counts` consecutive rows for each protein."""
    return concatenate_ranges(lengths_to_offsets(row_counts)[protein_indices], row_counts[protein_indices])


class Embeddings(NamedTuple):
    """The stored embeddings of concatenated proteins. Indexes and the cache name their arrays after these fields."""

    signs: CodeArray
    """Shape (residue, `SIGN_BYTES`): the signs of the residue's vector, eight to a byte."""
    blocks: CodeArray
    """Shape (block, `BLOCK_BYTES`): a vector that describes the block's domain, at four bits per coordinate."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Windows(NamedTuple):
    """Every two adjacent blocks of some proteins. A protein with a single block has one window."""

    vectors: Float32Array
    """Shape (window, coordinate), with unit length."""
    centres: Int64Array
    """Each window's middle position in its protein."""
    offsets: Int64Array
    """Protein k has the windows `offsets[k]:offsets[k + 1]`."""

    @classmethod
    def from_blocks(cls, blocks: CodeArray, lengths: Int64Array) -> Self:
        block_counts = count_blocks(lengths)
        window_counts = np.maximum(block_counts - 1, 1)
        first_blocks = concatenate_ranges(lengths_to_offsets(block_counts)[:-1], window_counts)
        second_blocks = first_blocks + np.repeat(block_counts > 1, window_counts)
        levels = np.stack([blocks & MAX_LEVEL, blocks >> 4], axis=2).reshape(len(blocks), -1)
        vectors = (levels[first_blocks] + levels[second_blocks]).astype(np.float32) - MAX_LEVEL
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1)
        block_offsets = compute_block_offsets(lengths)
        absolute_centres = (block_offsets[first_blocks] + block_offsets[second_blocks + 1]) // 2
        protein_starts = np.repeat(lengths_to_offsets(lengths)[:-1], window_counts)
        return cls(vectors, absolute_centres - protein_starts, lengths_to_offsets(window_counts))

    def compute_protein_means(self) -> Float64Array:
        """Return the mean of each protein's window vectors."""
        sums = np.add.reduceat(self.vectors, self.offsets[:-1], dtype=float)
        return sums / np.diff(self.offsets)[:, None]


@dataclass(frozen=True, eq=False)
class EmbeddedProteins:
    """Non-empty proteins with their stored embeddings, which is all that a target needs."""

    sequences: SequenceSet
    embeddings: Embeddings

    def __len__(self) -> int:
        return len(self.sequences)

    @property
    def lengths(self) -> Int64Array:
        return self.sequences.lengths

    @cached_property
    def windows(self) -> Windows:
        return Windows.from_blocks(self.embeddings.blocks, self.lengths)

    def take(self, protein_indices: Int64Array) -> Self:
        signs = self.embeddings.signs[_select_rows(self.lengths, protein_indices)]
        blocks = self.embeddings.blocks[_select_rows(count_blocks(self.lengths), protein_indices)]
        return type(self)(self.sequences.take(protein_indices), Embeddings(signs, blocks))


@dataclass(frozen=True, eq=False)
class EmbeddedQueries:
    """Embedded proteins, with the arrays over their concatenated positions that only a query needs."""

    proteins: EmbeddedProteins
    vectors: Float32Array
    """Shape (position, coordinate), with unit length."""
    weights: Float32Array
    """For each position, from 0 to 1. It is low in segments that match many unrelated proteins."""

    def __len__(self) -> int:
        return len(self.proteins)

    def take(self, query_indices: Int64Array) -> Self:
        positions = _select_rows(self.proteins.lengths, query_indices)
        return type(self)(self.proteins.take(query_indices), self.vectors[positions], self.weights[positions])
