"""The background model: the distribution of a protein's residue given the other residues around it.

A small network predicts each residue from its 64 neighbours on either side, so it expects hydrophobic residues in a
membrane helix, the heptad pattern in a coiled coil, and the composition of a biased segment. A copy term adds the
residues at the lags at which the neighbourhood repeats itself. The network is too small to learn protein families.
`training/networks.py` trains it.
"""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import Int64Array
from bychance.homology.model.arrays import Float32Array, Int32Array
from bychance.homology.statistics.integer_layers import VALUE_BITS, WEIGHT_BITS, pack_layer
from bychance.kernel import inlined, kernel
from bychance.sequences.alphabet import PROTEIN, CodeArray
from bychance.sequences.sequence_set import SequenceSet
from bychance.simd import (
    add,
    add_pair_products,
    allocate_aligned,
    broadcast,
    get_lane_count,
    load,
    select_max,
    store,
    subtract,
)

WEIGHTS_FILE = files("bychance.homology.statistics") / "background.npz"
AMINO_ACID_COUNT = len(PROTEIN.standard_symbols)
_UNKNOWN_SYMBOL, _OUTSIDE_SYMBOL, _SYMBOL_COUNT = 20, 21, 22
_NEAR_RADIUS = 21
_NEAR_TAP_COUNT = 2 * _NEAR_RADIUS + 1
_FAR_RADIUS = 64
_MATCH_RADIUS = 20
_MAX_TWO_SIDED_LAG = 12
_MAX_LAG = 64
_MARGIN = _MAX_LAG + _MATCH_RADIUS + 1
_FIRST_SIZE = 64
_SECOND_SIZE = 32
_MIN_PROBABILITY = 5e-4
"""Bounds the weight of one cell, so that the Forward algorithm cannot overflow between its rescalings."""
_EXP_TABLE_SHIFT = 2
_EXP_TABLE_SIZE = 10 << VALUE_BITS - _EXP_TABLE_SHIFT


class BackgroundNetwork(NamedTuple):
    first_layer: NDArray[np.int16]
    """Flattened (tap, symbol, unit): the near taps, whose centre holds the biases; then the two far windows."""
    later_layers: Int32Array
    """The hidden layer and then the output layer, from `pack_layer`."""
    copy_weights: Float32Array
    """Shape (lag - 1, match count)."""
    min_long_lag_matches: int
    """With fewer matches, no lag beyond `_MAX_TWO_SIDED_LAG` has any weight."""
    exp_table: Float32Array
    """exp(-x), for x in steps of 2^(_EXP_TABLE_SHIFT - VALUE_BITS)."""


@cache
def load_background_network() -> BackgroundNetwork:
    with WEIGHTS_FILE.open("rb") as handle, np.load(handle) as stored:
        weights = {name: stored[name].astype(float) for name in stored}
    near = np.einsum("se,teu->tsu", weights["embedding"], weights["near_weights"])
    near[_NEAR_RADIUS] = weights["near_biases"]
    first_values = np.rint(np.concatenate([near, weights["far_weights"]]) * 2**VALUE_BITS).astype(np.int16)
    first_layer = allocate_aligned(first_values.size, first_values.ravel())
    first_layer[:] = first_values.ravel()
    later_layers = [
        pack_layer(weights[f"{name}_weights"], weights[f"{name}_biases"], _SECOND_SIZE) for name in ("hidden", "output")
    ]
    copy_weights = np.ascontiguousarray(weights["copy_weights"], np.float32)
    min_long_lag_matches = int(copy_weights[_MAX_TWO_SIDED_LAG:].any(axis=0).argmax())
    exp_table = np.exp(-np.arange(_EXP_TABLE_SIZE) / 2 ** (VALUE_BITS - _EXP_TABLE_SHIFT)).astype(np.float32)
    return BackgroundNetwork(first_layer, np.concatenate(later_layers), copy_weights, min_long_lag_matches, exp_table)


@inlined
def _locate_unit_row(tap: int, symbol: int) -> int:
    return (tap * _SYMBOL_COUNT + symbol) * _FIRST_SIZE


@inlined
def _slide_far_window(table: NDArray[np.int16], sums: NDArray[np.int16], tap: int, entering: int, leaving: int) -> None:
    """Add the first-layer row of the `entering` symbol to `sums`, and subtract that of the `leaving` symbol."""
    for unit in range(0, _FIRST_SIZE, get_lane_count(table)):
        change = subtract(
            load(table, _locate_unit_row(tap, entering) + unit), load(table, _locate_unit_row(tap, leaving) + unit)
        )
        store(sums, unit, add(load(sums, unit), change))


@inlined
def _count_matches(symbols: CodeArray, position: int, counts: CodeArray, increment: int) -> None:
    """Add `increment` to `counts[_MAX_LAG - lag]` for each lag at which `symbols[position]` occurred before."""
    symbol = symbols[np.uint64(position)]
    if symbol < _UNKNOWN_SYMBOL:
        for k in range(_MAX_LAG):
            counts[k] += np.uint8(increment) if symbols[np.uint64(position - _MAX_LAG + k)] == symbol else np.uint8(0)


@inlined
def _apply_layer(layers: Int32Array, start: int, input_pairs: Int32Array, pair_count: int, sums: Int32Array) -> None:
    """Write the `_SECOND_SIZE` fixed-point sums of the layer at `layers[start]` for `pair_count` pairs of inputs."""
    lane_count = get_lane_count(layers)
    for unit in range(0, _SECOND_SIZE, 2 * lane_count):
        low = load(layers, start + pair_count * _SECOND_SIZE + unit)
        high = load(layers, start + pair_count * _SECOND_SIZE + unit + lane_count)
        for pair in range(pair_count):
            inputs = broadcast(layers, input_pairs[pair])
            low = add_pair_products(low, inputs, load(layers, start + pair * _SECOND_SIZE + unit))
            high = add_pair_products(high, inputs, load(layers, start + pair * _SECOND_SIZE + unit + lane_count))
        store(sums, unit, low)
        store(sums, unit + lane_count, high)


@kernel
def _predict_intervals(network: BackgroundNetwork, codes: CodeArray, intervals: Int64Array) -> Float32Array:
    """Implement `predict_backgrounds`. Each row of `intervals` is a sequence's start and end, then an interval's."""
    table = network.first_layer
    layers = network.later_layers
    copy_weights = network.copy_weights
    lane_count = get_lane_count(table)
    total_length = max_length = 0
    for interval in intervals:
        total_length += interval[3] - interval[2]
        max_length = max(max_length, interval[3] - interval[2])
    backgrounds = np.empty((total_length, AMINO_ACID_COUNT), np.float32)
    symbols = np.empty(max_length + 2 * _MARGIN, np.uint8)
    far_sums = allocate_aligned(_FIRST_SIZE, table)
    activations = allocate_aligned(_FIRST_SIZE, table)
    activation_pairs = activations.view(np.int32)
    sums = allocate_aligned(_SECOND_SIZE, layers)
    match_counts = np.empty(_MAX_LAG, np.uint8)
    weights = np.zeros(_SYMBOL_COUNT, np.float32)
    output_row = 0
    for interval in intervals:
        length = interval[3] - interval[2]
        for k in range(length + 2 * _MARGIN):
            index = interval[2] - _MARGIN + k
            symbols[k] = min(codes[index], _UNKNOWN_SYMBOL) if interval[0] <= index < interval[1] else _OUTSIDE_SYMBOL
        # The sliding sums start as they would be at the position before the interval.
        far_sums[:] = 0
        for distance in range(_NEAR_RADIUS + 1, _FAR_RADIUS + 1):
            before = _locate_unit_row(_NEAR_TAP_COUNT, symbols[_MARGIN - 1 - distance])
            after = _locate_unit_row(_NEAR_TAP_COUNT + 1, symbols[_MARGIN - 1 + distance])
            for unit in range(0, _FIRST_SIZE, lane_count):
                store(
                    far_sums,
                    unit,
                    add(load(far_sums, unit), add(load(table, before + unit), load(table, after + unit))),
                )
        match_counts[:] = 0
        for position in range(_MARGIN - _MATCH_RADIUS - 1, _MARGIN + _MATCH_RADIUS):
            _count_matches(symbols, position, match_counts, 1)

        for position in range(_MARGIN, _MARGIN + length):
            window = symbols[position - _FAR_RADIUS - 1 :]
            centre = _FAR_RADIUS + 1
            _slide_far_window(table, far_sums, _NEAR_TAP_COUNT, window[centre - _NEAR_RADIUS - 1], window[0])
            _slide_far_window(
                table, far_sums, _NEAR_TAP_COUNT + 1, window[centre + _FAR_RADIUS], window[centre + _NEAR_RADIUS]
            )
            for unit in range(0, _FIRST_SIZE, 2 * lane_count):
                low = load(far_sums, unit)
                high = load(far_sums, unit + lane_count)
                for tap in range(_NEAR_TAP_COUNT):
                    row = _locate_unit_row(tap, window[centre - _NEAR_RADIUS + tap]) + unit
                    low = add(low, load(table, row))
                    high = add(high, load(table, row + lane_count))
                store(activations, unit, select_max(low, broadcast(table, 0)))
                store(activations, unit + lane_count, select_max(high, broadcast(table, 0)))
            _apply_layer(layers, 0, activation_pairs, _FIRST_SIZE // 2, sums)
            for unit in range(_SECOND_SIZE):
                activations[unit] = min(max(sums[unit] >> WEIGHT_BITS, 0), 32767)
            _apply_layer(layers, (_FIRST_SIZE // 2 + 1) * _SECOND_SIZE, activation_pairs, _SECOND_SIZE // 2, sums)
            max_sum = sums[0]
            for code in range(AMINO_ACID_COUNT):
                max_sum = max(max_sum, sums[code])
            network_total = np.float32(0)
            for code in range(AMINO_ACID_COUNT):
                table_index = min(max_sum - sums[code] >> WEIGHT_BITS + _EXP_TABLE_SHIFT, _EXP_TABLE_SIZE - 1)
                weights[code] = network.exp_table[np.uint64(table_index)]
                network_total += weights[code]

            _count_matches(symbols, position + _MATCH_RADIUS, match_counts, 1)
            _count_matches(symbols, position - _MATCH_RADIUS - 1, match_counts, 255)
            max_count = np.uint8(0)
            for k in range(_MAX_LAG):
                max_count = max(max_count, match_counts[k])
            symbol = window[centre] if window[centre] < _UNKNOWN_SYMBOL else _SYMBOL_COUNT
            for lag in range(1, (_MAX_LAG if max_count >= network.min_long_lag_matches else _MAX_TWO_SIDED_LAG) + 1):
                earlier = window[np.uint64(centre - lag)]
                later = window[np.uint64(centre + lag)]
                # The predicted residue must not contribute to the count.
                count = (
                    match_counts[np.uint64(_MAX_LAG - lag)]
                    - (earlier == symbol)
                    - (later == symbol and lag <= _MATCH_RADIUS)
                )
                copy_weight = copy_weights[np.uint64(lag - 1), np.uint64(count)] * network_total
                weights[earlier] += copy_weight
                if lag <= _MAX_TWO_SIDED_LAG:
                    weights[later] += copy_weight
            weights[_UNKNOWN_SYMBOL] = weights[_OUTSIDE_SYMBOL] = total = np.float32(0)
            for code in range(AMINO_ACID_COUNT):
                total += weights[code]
            scale = np.float32(1 - AMINO_ACID_COUNT * _MIN_PROBABILITY) / total
            for code in range(AMINO_ACID_COUNT):
                backgrounds[output_row, code] = weights[code] * scale + np.float32(_MIN_PROBABILITY)
            output_row += 1
    return backgrounds


def predict_backgrounds(
    proteins: SequenceSet, sequence_indices: Int64Array, starts: Int64Array, ends: Int64Array
) -> Float32Array:
    """Return the background probabilities (residue, amino acid) for intervals of `proteins`, one after another."""
    first_residues = proteins.offsets[sequence_indices]
    bounds = [first_residues, proteins.offsets[sequence_indices + 1], first_residues + starts, first_residues + ends]
    return _predict_intervals(load_background_network(), proteins.codes, np.column_stack(bounds))
