"""The positions of each spaced seed in a block of targets."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import Float64Array, Int64Array
from bychance.homology.model.arrays import Int32Array
from bychance.homology.prefilter.lane_layout import PADDING_CODE
from bychance.kernel import kernel, noalloc_kernel
from bychance.sequences.alphabet import DNA, Alphabet, CodeArray
from bychance.sequences.sequence_set import SequenceSet
from bychance.simd import LOOKUP_TABLE_SIZE

PositionArray = NDArray[np.uint32]
SPACING_BITS = 7
SPACING = 1 << SPACING_BITS
"""The padding between targets, so that no window around a seed reaches into another target."""
_PROTEIN_CLASSES = ("KR", "EDQN", "C", "G", "H", "ILVM", "FYW", "P", "STA")
# `python -m training.seed_shapes` chooses the protein patterns and the frequency limit.
PROTEIN_PATTERNS = ("11111011", "1111110001", "11010010111", "111011101")
LIGHT_PROTEIN_PATTERNS = ("11111", "10111001", "10101000011", "101000010011")
MAX_MEAN_LOG_FREQUENCY = -11 / 7
DNA_PATTERNS = ("111010010100110111",)
"""PatternHunter's seed (Ma, Tromp and Li 2002)."""
_KEY_BATCH_SIZE = 4096
_LOW_KEY_BITS = 14


class SeedShapes(NamedTuple):
    """A seed is the sequence of the residue classes at some offsets from its start."""

    offsets: Int64Array
    """Shape (seed shape, weight)."""
    residue_classes: Int32Array
    """For each code, its class, or -1 if it occurs in no seed."""
    log_frequencies: Float64Array
    """For each class."""
    max_log_frequency: float
    """A more frequent seed is not looked up, since it would bring many hits and little evidence."""

    @classmethod
    def from_patterns(
        cls, alphabet: Alphabet, patterns: tuple[str, ...], max_mean_log_frequency: float = MAX_MEAN_LOG_FREQUENCY
    ) -> Self:
        """Build the shapes for `patterns` of equal weight, in which 1 marks a compared position."""
        residue_classes = np.full(LOOKUP_TABLE_SIZE, -1, np.int32)
        for class_index, symbols in enumerate(DNA.standard_symbols if alphabet is DNA else _PROTEIN_CLASSES):
            residue_classes[alphabet.encode(symbols.encode())] = class_index
        offsets = np.array([[offset for offset, mark in enumerate(pattern) if mark == "1"] for pattern in patterns])
        frequencies = np.bincount(residue_classes[: len(alphabet.standard_symbols)], alphabet.background)
        max_log_frequency = 0.0 if alphabet is DNA else max_mean_log_frequency * offsets.shape[1]
        return cls(offsets, residue_classes, np.log(frequencies), max_log_frequency)


class SeedIndex(NamedTuple):
    codes: CodeArray
    """The targets, with at least `SPACING` padding codes around each."""
    target_starts: Int64Array
    target_indices: Int32Array
    """For each run of `SPACING` codes, the target that has residues in it."""
    bucket_offsets: PositionArray
    """Shape (seed shape, key + 1): the start of each seed's entries in `positions`."""
    positions: PositionArray
    """Shape (seed shape, entry): indices into `codes`, grouped by key."""


@noalloc_kernel
def compute_seed_keys(classes: Int32Array, offsets: Int64Array, base: int, bucket_count: int, keys: Int32Array) -> None:
    """Write the key of the seed that starts at each position, or -1. `classes` must extend past the last seed's end.

    If `bucket_count` is less than the number of distinct seeds, it must be a power of two, and some seeds share a key.
    """
    keys[:] = 0
    for offset in offsets:
        for k in range(len(keys)):
            residue_class = classes[np.uint64(k + offset)]
            key = keys[k]
            keys[k] = -1 if (residue_class | key) < 0 else key * np.int32(base) + residue_class
    if bucket_count < base ** len(offsets):
        for k in range(len(keys)):
            keys[k] = -1 if keys[k] < 0 else (keys[k] ^ keys[k] >> 11) & bucket_count - 1


@kernel
def _sort_positions(
    codes: CodeArray,
    shapes: SeedShapes,
    bucket_offsets: PositionArray,
    positions: PositionArray,
    buffer: Int32Array,
    low_keys: NDArray[np.uint16],
) -> None:
    """Fill in `bucket_offsets` and `positions` by a radix sort for each shape.

    The first pass groups by the keys' high bits. The second sorts each group, which fits the processor's cache.
    """
    classes = np.empty(_KEY_BATCH_SIZE + SPACING, np.int32)
    position_count = len(codes) - SPACING
    bucket_count = bucket_offsets.shape[1] - 1
    for shape in range(len(shapes.offsets)):
        sorted_positions = positions[shape]
        group_ends = np.zeros((bucket_offsets.shape[1] >> _LOW_KEY_BITS) + 2, np.int64)
        for start in range(0, position_count, _KEY_BATCH_SIZE):
            keys = buffer[start : min(start + _KEY_BATCH_SIZE, position_count)]
            for k in range(len(keys) + SPACING):
                classes[k] = shapes.residue_classes[codes[np.uint64(start + k)]]
            compute_seed_keys(classes, shapes.offsets[shape], len(shapes.log_frequencies), bucket_count, keys)
            for key in keys:
                group_ends[np.uint64((key >> _LOW_KEY_BITS) + 1)] += 1
        total = 0
        for group in range(1, len(group_ends)):
            group_size = group_ends[group]
            group_ends[group] = total
            total += group_size
        for position in range(position_count):
            key = buffer[position]
            if key >= 0:
                entry = np.uint64(group_ends[np.uint64((key >> _LOW_KEY_BITS) + 1)])
                sorted_positions[entry] = position
                low_keys[entry] = key & ((1 << _LOW_KEY_BITS) - 1)
                group_ends[np.uint64((key >> _LOW_KEY_BITS) + 1)] += 1

        group_ends[0] = 0
        for group in range(len(group_ends) - 1):
            first_entry = total = group_ends[group]
            group_size = group_ends[group + 1] - first_entry
            bucket_ends = bucket_offsets[shape, (group << _LOW_KEY_BITS) + 1 :][: 1 << _LOW_KEY_BITS]
            unsorted = buffer[:group_size]
            group_keys = low_keys[first_entry : first_entry + group_size]
            for k in range(group_size):
                bucket_ends[group_keys[k]] += 1
                unsorted[k] = sorted_positions[first_entry + k]
            for k in range(len(bucket_ends)):
                bucket_size = bucket_ends[k]
                bucket_ends[k] = total
                total += bucket_size
            for k in range(group_size):
                sorted_positions[bucket_ends[group_keys[k]]] = unsorted[k]
                bucket_ends[group_keys[k]] += 1


@noalloc_kernel
def _copy_with_spacing(
    codes: CodeArray, offsets: Int64Array, starts: Int64Array, padded_codes: CodeArray, target_indices: Int32Array
) -> None:
    """Copy each target to its start in `padded_codes`, and record it in `target_indices`."""
    for target in range(len(starts)):
        source = codes[offsets[target] : offsets[target + 1]]
        destination = padded_codes[starts[target] :]
        for k in range(len(source)):
            destination[k] = source[k]
        target_indices[starts[target] >> SPACING_BITS : (starts[target] + len(source) >> SPACING_BITS) + 1] = target


def build_seed_index(targets: SequenceSet, shapes: SeedShapes) -> SeedIndex:
    starts = targets.offsets[:-1] + SPACING * np.arange(1, len(targets) + 1)
    codes = np.full(len(targets.codes) + SPACING * (len(targets) + 2), PADDING_CODE, np.uint8)
    target_indices = np.zeros((len(codes) >> SPACING_BITS) + 1, np.int32)
    _copy_with_spacing(targets.codes, targets.offsets, starts, codes, target_indices)
    shape_count, weight = shapes.offsets.shape
    # A few targets would leave nearly all of the buckets empty.
    bucket_count = min(len(shapes.log_frequencies) ** weight, 2 << len(codes).bit_length())
    bucket_offsets = np.zeros((shape_count, bucket_count + 1), np.uint32)
    positions = np.empty((shape_count, len(targets.codes)), np.uint32)
    buffer = np.empty(len(codes), np.int32)
    _sort_positions(codes, shapes, bucket_offsets, positions, buffer, np.empty(len(targets.codes), np.uint16))
    return SeedIndex(codes, starts, target_indices, bucket_offsets, positions)
