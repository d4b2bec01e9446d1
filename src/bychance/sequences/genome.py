"""A sparse, bit-packed genome with one coordinate system across all chromosomes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from bychance.arrays import Int64Array
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE

CHROMOSOME_STRIDE = 1 << 40
"""A genome coordinate is `chromosome_index * CHROMOSOME_STRIDE + position`, where the position is 0-based."""
GENOME_BLOCK_SIZE = 1 << 17
"""The number of bases in each of `Genome.blocks`."""
_UNPACK_BATCH_BYTES = 1 << 14


def normalize_chromosome_name(name: str) -> str:
    """Return a lookup key that is equal for `chr1` and `1`, and for `chrM` and `MT`.

    `1.0` also matches `1`, because pandas writes an integer column with missing values as floats.
    """
    key = name.lower().removeprefix("chr")
    key = re.sub(r"^(\d+)\.0$", r"\1", key)
    return "m" if key == "mt" else key


def pack_bit_planes(codes: CodeArray) -> CodeArray:
    """Pack base codes (0 to `UNKNOWN_BASE`) into three bit planes, of shape (3, ceil(len(codes) / 8))."""
    return np.stack([np.packbits(codes & bit) for bit in (1, 2, 4)])


def unpack_bit_planes(planes: CodeArray, length: int) -> CodeArray:
    """Return the first `length` base codes from the output of `pack_bit_planes`."""
    # Each 64-bit word contains eight codes, and the batches are small enough to stay in the CPU cache.
    words = np.empty(planes.shape[1], np.uint64)
    for start in range(0, len(words), _UNPACK_BATCH_BYTES):
        batch = slice(start, start + _UNPACK_BATCH_BYTES)
        low_bits, high_bits, unknown_bits = (np.unpackbits(plane[batch]).view(np.uint64) for plane in planes)
        words[batch] = low_bits | high_bits << 1 | unknown_bits << 2
    return words.view(np.uint8)[:length]


@dataclass(frozen=True, eq=False)
class Genome:
    """A genome stored in fixed-size blocks. Positions in a missing block read as `UNKNOWN_BASE`."""

    chromosomes: list[str]
    blocks: Mapping[int, CodeArray] = field(repr=False)
    """Maps a block index, `coordinate // GENOME_BLOCK_SIZE`, to the output of `pack_bit_planes`."""

    def unpack_block(self, block_index: int) -> CodeArray:
        """Return the `GENOME_BLOCK_SIZE` base codes of a block, which are all unknown if it is not stored."""
        if block_index in self.blocks:
            return unpack_bit_planes(self.blocks[block_index], GENOME_BLOCK_SIZE)
        return np.full(GENOME_BLOCK_SIZE, UNKNOWN_BASE, np.uint8)

    def get_bases(self, coordinates: Int64Array) -> CodeArray:
        """Return the base codes at genome `coordinates`, in the same shape. Each block is unpacked once."""
        flat_coordinates = coordinates.ravel()
        block_indices = flat_coordinates // GENOME_BLOCK_SIZE
        order = np.argsort(block_indices, kind="stable")
        block_indices = block_indices[order]
        run_starts = np.flatnonzero(np.diff(block_indices, prepend=block_indices[:1] - 1))
        indices_by_block = np.split(order, run_starts[1:])
        codes = np.empty(len(flat_coordinates), np.uint8)
        for block_index, indices in zip(block_indices[run_starts].tolist(), indices_by_block, strict=False):
            codes[indices] = self.unpack_block(block_index)[flat_coordinates[indices] % GENOME_BLOCK_SIZE]
        return codes.reshape(coordinates.shape)

    def get_chromosome_offsets(self, names: pl.Series) -> pl.Series:
        """Return the genome coordinate of the first base of each chromosome in `names`, or null if it is unknown."""
        offset_by_key = {
            normalize_chromosome_name(name): chromosome_index * CHROMOSOME_STRIDE
            for chromosome_index, name in enumerate(self.chromosomes)
        }
        unique_names = names.drop_nulls().unique().to_list()
        offsets = [offset_by_key.get(normalize_chromosome_name(name)) for name in unique_names]
        return names.replace_strict(
            pl.Series(unique_names, dtype=pl.String),
            pl.Series(offsets, dtype=pl.Int64),
            default=None,
            return_dtype=pl.Int64,
        )
