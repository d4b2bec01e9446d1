"""The context network: what a remote homologue has at each position of a protein, given the positions around it.

It is a residual network of dilated convolutions, which `training/networks.py` trains.
"""

from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import Float64Array, Int64Array
from bychance.homology.model.arrays import Float32Array, Int32Array, RecordArray, define_record
from bychance.homology.statistics.background import AMINO_ACID_COUNT
from bychance.homology.statistics.integer_layers import VALUE_BITS, WEIGHT_BITS, pack_layer
from bychance.kernel import inlined, kernel
from bychance.sequences.alphabet import CodeArray
from bychance.simd import LOOKUP_TABLE_SIZE, add_pair_products, allocate_aligned, broadcast, get_lane_count, load, store

WEIGHTS_FILE = files("bychance.homology.profiles") / "context.npz"
Int16Array = NDArray[np.int16]
_TAP_COUNT = 5
_INPUT_COUNT = 2 * AMINO_ACID_COUNT + 2
"""The frequencies; half the column's log diversity; 1, which marks the protein's extent; the log frequencies."""
_OUTPUT_COUNT = AMINO_ACID_COUNT + 2
_FREQUENCY_FLOOR = 0.02
_ROWS_PER_TILE = 4
_OUTPUTS_PER_TILE = 48
_LAYER = define_record(
    first_pair=np.int64,
    pair_count=np.int64,
    first_weight=np.int64,
    output_count=np.int64,
    destination=np.int64,
    is_rectified=np.bool_,
    is_residual=np.bool_,
)


class ContextNetwork(NamedTuple):
    """The layers read and write one row of values for each position: state, inputs, inner activations and outputs."""

    layers: RecordArray
    weights: Int32Array
    """Each layer's `pack_layer`."""
    pair_offsets: Int64Array
    """For each layer's pairs of inputs, their offset in pairs from the start of the position's row."""
    row_width: int
    input_column: int
    output_column: int
    margin: int
    """The number of zero rows that the widest convolution needs on either side."""


@cache
def load_context_network() -> ContextNetwork:
    with WEIGHTS_FILE.open("rb") as handle, np.load(handle) as stored:
        arrays = {name: stored[name].astype(float) for name in stored}
    dilations = arrays["dilations"].astype(int).tolist()
    input_column = len(arrays["embed.bias"])
    inner_column = input_column + _OUTPUTS_PER_TILE
    output_column = inner_column + max(len(arrays["hidden.bias"]), input_column)
    row_width = output_column + _OUTPUTS_PER_TILE
    # Each layer's name, first input column, dilation, first output column, and whether it is rectified and residual.
    specifications = [("embed", input_column, 0, 0, False, False)]
    for index, dilation in enumerate(dilations):
        specifications.append((f"convolve.{index}", 0, dilation, inner_column, True, False))
        specifications.append((f"mix.{index}", inner_column, 0, 0, False, True))
    specifications.append(("hidden", 0, 0, inner_column, True, False))
    specifications.append(("output", inner_column, 0, output_column, False, False))

    layers = []
    packed_layers: list[Int32Array] = []
    pair_offsets: list[Int64Array] = []
    for name, source_column, dilation, *output_settings in specifications:
        packed = pack_layer(arrays[f"{name}.weight"], arrays[f"{name}.bias"], _OUTPUTS_PER_TILE)
        pair_count = len(arrays[f"{name}.weight"]) // 2
        first_pair = sum(map(len, pair_offsets))
        layers.append(
            (first_pair, pair_count, sum(map(len, packed_layers)), len(packed) // (pair_count + 1), *output_settings)
        )
        packed_layers.append(packed)
        tap_count = _TAP_COUNT if dilation else 1
        taps, pairs = np.divmod(np.arange(pair_count), pair_count // tap_count)
        pair_offsets.append(((taps - tap_count // 2) * dilation * row_width + source_column) // 2 + pairs)
    weights = allocate_aligned(sum(map(len, packed_layers)), packed_layers[0])
    np.concatenate(packed_layers, out=weights)
    margin = _TAP_COUNT // 2 * max(dilations)
    return ContextNetwork(
        np.array(layers, _LAYER), weights, np.concatenate(pair_offsets), row_width, input_column, output_column, margin
    )


@inlined
def _load_three(source: Int32Array, index: int) -> Any:
    lane_count = get_lane_count(source)
    return load(source, index), load(source, index + lane_count), load(source, index + 2 * lane_count)


@inlined
def _accumulate_three(sums: Any, values: Any, weights: Any) -> Any:
    return (
        add_pair_products(sums[0], values, weights[0]),
        add_pair_products(sums[1], values, weights[1]),
        add_pair_products(sums[2], values, weights[2]),
    )


@kernel
def _run_network(network: ContextNetwork, inputs: Int16Array, offsets: Int64Array) -> Int16Array:
    """Return the fixed-point outputs (position, output) for the sequences `inputs[offsets[k]:offsets[k + 1]]`."""
    weights = network.weights
    lane_count = get_lane_count(weights)
    width = network.row_width
    pair_width = width // 2
    sums = allocate_aligned(_ROWS_PER_TILE * 3 * lane_count, weights)
    outputs = np.empty((len(inputs), _OUTPUT_COUNT), np.int16)
    for sequence in range(len(offsets) - 1):
        length = offsets[sequence + 1] - offsets[sequence]
        end_row = network.margin + length
        values = np.zeros((end_row + network.margin + _ROWS_PER_TILE) * width, np.int16)
        pairs = values.view(np.int32)
        for position in range(length):
            for k in range(_INPUT_COUNT):
                values[(network.margin + position) * width + network.input_column + k] = inputs[
                    offsets[sequence] + position, k
                ]
        for layer in network.layers:
            pair_offsets = network.pair_offsets[layer["first_pair"] :][: layer["pair_count"]]
            output_count = layer["output_count"]
            min_value = np.int32(0 if layer["is_rectified"] else -32768)
            residual_mask = np.int32(-1 if layer["is_residual"] else 0)
            for column in range(0, output_count, 3 * lane_count):
                first_weight = layer["first_weight"] + column
                for row in range(network.margin, end_row, _ROWS_PER_TILE):
                    sums0 = sums1 = sums2 = sums3 = _load_three(
                        weights, first_weight + len(pair_offsets) * output_count
                    )
                    for k in range(len(pair_offsets)):
                        index = row * pair_width + pair_offsets[k]
                        pair_weights = _load_three(weights, first_weight + k * output_count)
                        sums0 = _accumulate_three(sums0, broadcast(pairs, pairs[np.uint64(index)]), pair_weights)
                        sums1 = _accumulate_three(
                            sums1, broadcast(pairs, pairs[np.uint64(index + pair_width)]), pair_weights
                        )
                        sums2 = _accumulate_three(
                            sums2, broadcast(pairs, pairs[np.uint64(index + 2 * pair_width)]), pair_weights
                        )
                        sums3 = _accumulate_three(
                            sums3, broadcast(pairs, pairs[np.uint64(index + 3 * pair_width)]), pair_weights
                        )
                    for tile_row, row_sums in enumerate((sums0, sums1, sums2, sums3)):
                        for k in range(3):
                            store(sums, (3 * tile_row + k) * lane_count, row_sums[k])
                    for tile_row in range(min(_ROWS_PER_TILE, end_row - row)):
                        start = (row + tile_row) * width + layer["destination"] + column
                        for k in range(3 * lane_count):
                            destination = np.uint64(start + k)
                            rounded = sums[np.uint64(3 * tile_row * lane_count + k)] >> WEIGHT_BITS
                            value = np.int32(rounded + (values[destination] & residual_mask))
                            values[destination] = min(max(value, min_value), np.int32(32767))
        for position in range(length):
            for k in range(_OUTPUT_COUNT):
                outputs[offsets[sequence] + position, k] = values[
                    (network.margin + position) * width + network.output_column + k
                ]
    return outputs


def encode_columns(frequencies: Float64Array, diversities: Float64Array) -> Int16Array:
    """Return the network's inputs for columns with these `frequencies` and effective numbers of residues."""
    log_frequencies = np.log(frequencies + _FREQUENCY_FLOOR) / 4
    inputs = np.column_stack([frequencies, np.log(diversities) / 2, np.ones(len(frequencies)), log_frequencies])
    return np.rint(inputs * 2**VALUE_BITS).astype(np.int16)


_RESIDUE_INPUTS = encode_columns(np.eye(LOOKUP_TABLE_SIZE, AMINO_ACID_COUNT), np.ones(LOOKUP_TABLE_SIZE))


def encode_residues(codes: CodeArray) -> Int16Array:
    return _RESIDUE_INPUTS[codes]


def predict_logits(inputs: Int16Array, offsets: Int64Array) -> tuple[Float32Array, Float32Array]:
    """Return a homologue's unnormalised log odds (position, amino acid), and its logits of an insertion and a deletion.

    Sequence k has the positions `offsets[k]:offsets[k + 1]` of `inputs`.
    """
    outputs = _run_network(load_context_network(), inputs, offsets).astype(np.float32) / 2**VALUE_BITS
    return outputs[:, :AMINO_ACID_COUNT], outputs[:, AMINO_ACID_COUNT:]
