"""A SIMD vector type for Numba kernels, as wide as the processor's registers, and its operations.

Each operation is a Numba intrinsic of a few LLVM instructions. Its Python function receives the Numba types of the
arguments and returns a signature and a code generator; its docstring describes the call as a kernel sees it, without
the first parameter. A vector's lanes have the dtype of its source array, so one kernel serves signed integers of 8, 16
and 32 bits, or both sizes of float.
"""

from collections.abc import Callable
from itertools import batched
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _numba_intrinsic
from numba.extending import models, register_model
from numpy.typing import NDArray

from bychance.kernel import BOUNDS_CHECK_ENABLED, CPU_FEATURES, INSTRUCTION_SET, kernel

VECTOR_BYTES = {"avx512": 64, "avx2": 32, "plain": 16}[INSTRUCTION_SET]
LOOKUP_TABLE_SIZE = 32
VECTORS_PER_TILE = 16
_BLOCK_BYTES = 16
"""x86 byte shuffles and interleaves operate on each 128-bit block of a register separately."""
_PSHUFB_INTRINSIC = {"avx512": "llvm.x86.avx512.pshuf.b.512", "avx2": "llvm.x86.avx2.pshuf.b"}.get(INSTRUCTION_SET)
_HAS_BYTE_PERMUTE = INSTRUCTION_SET == "avx512" and "+avx512vbmi" in CPU_FEATURES
_INT8 = ir.IntType(8)
_INT32 = ir.IntType(32)

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = _numba_intrinsic


class Vector(types.Type):  # type: ignore[misc]
    """The Numba type of one SIMD register, with `lane_count` lanes of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lane_count = VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"{dtype}x{self.lane_count}")

    @property
    def llvm_type(self) -> Any:
        float_types = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}
        element_type = float_types.get(self.dtype, ir.IntType(self.dtype.bitwidth))
        return ir.VectorType(element_type, self.lane_count)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """The Numba data model that represents a `Vector` as an LLVM vector value."""

    def __init__(self, manager: Any, vector_type: Vector) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


def _emit_call(builder: Any, function_name: str, return_type: Any, *args: Any) -> Any:
    """Emit a call of the LLVM function `function_name`, declaring it in the module if necessary."""
    function_type = ir.FunctionType(return_type, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, function_type, function_name)
    return builder.call(function, args)


def _emit_lanewise_call(builder: Any, operation_name: str, left: Any, right: Any) -> Any:
    """Emit the binary LLVM intrinsic `operation_name`, such as "smax", on two integer vectors."""
    function_name = f"llvm.{operation_name}.v{left.type.count}i{left.type.element.width}"
    return _emit_call(builder, function_name, left.type, left, right)


def _emit_shuffle(builder: Any, left: Any, right: Any, lane_indices: list[int]) -> Any:
    """Emit a vector of the lanes at `lane_indices` in the concatenation of `left` and `right`."""
    mask = ir.VectorType(_INT32, len(lane_indices))(lane_indices)
    return builder.shuffle_vector(left, right, mask)


def _emit_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any, llvm_type: Any) -> Any:
    """Emit a pointer to a vector of `llvm_type` at flat `index` of a C-contiguous `array`.

    If bounds checks are enabled, check the indices of its first and last lanes.
    """
    assert array_type.layout == "C"
    array_struct = context.make_array(array_type)(context, builder, array)
    if BOUNDS_CHECK_ENABLED:
        last_index = builder.add(index, index.type(llvm_type.count - 1))
        for checked_index in (index, last_index):
            cgutils.do_boundscheck(context, builder, checked_index, array_struct.nitems)
    element_pointer = builder.gep(array_struct.data, [index])
    return builder.bitcast(element_pointer, llvm_type.as_pointer())


def _emit_load(context: Any, builder: Any, array_type: Any, array: Any, index: Any, llvm_type: Any) -> Any:
    """Emit an unaligned load of a vector of `llvm_type` from flat `index` of `array`."""
    return builder.load(_emit_pointer(context, builder, array_type, array, index, llvm_type), align=1)


def _emit_store(context: Any, builder: Any, array_type: Any, array: Any, index: Any, vector: Any) -> None:
    """Emit an unaligned store of `vector` at flat `index` of `array`."""
    builder.store(vector, _emit_pointer(context, builder, array_type, array, index, vector.type), align=1)


@intrinsic
def load(_typing_context: Any, array: Any, index: Any) -> Any:
    """Return the vector that starts at flat `index` of `array`."""
    vector_type = Vector(array.dtype)

    def emit_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        array_value, index_value = args
        return _emit_load(context, builder, array, array_value, index_value, vector_type.llvm_type)

    return vector_type(array, types.intp), emit_code


@intrinsic
def store(_typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to `array`, starting at flat `index`."""

    def emit_code(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        array_value, index_value, vector_value = args
        _emit_store(context, builder, array, array_value, index_value, vector_value)

    return types.void(array, types.intp, Vector(array.dtype)), emit_code


@intrinsic
def prefetch(_typing_context: Any, array: Any, index: Any) -> Any:
    """Prefetch the element at flat `index` of `array` into the CPU cache. An out-of-bounds index is harmless."""

    def emit_code(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        array_value, index_value = args
        array_struct = context.make_array(array)(context, builder, array_value)
        element_pointer = builder.gep(array_struct.data, [index_value])
        byte_pointer = builder.bitcast(element_pointer, _INT8.as_pointer())
        read_access = _INT32(0)
        max_locality = _INT32(3)
        data_cache = _INT32(1)
        _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), byte_pointer, read_access, max_locality, data_cache)

    return types.void(array, types.intp), emit_code


@intrinsic
def broadcast(_typing_context: Any, like: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane and the dtype of the array `like`."""
    vector_type = Vector(like.dtype)

    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        _, scalar_value = args
        vector = builder.insert_element(vector_type.llvm_type(None), scalar_value, _INT32(0))
        return _emit_shuffle(builder, vector, vector, [0] * vector_type.lane_count)

    return vector_type(like, like.dtype), emit_code


@intrinsic
def get_lane_count(_typing_context: Any, like: Any) -> Any:
    """Return the number of lanes in a vector with the dtype of the array `like`, as a compile-time constant."""

    def emit_code(context: Any, _builder: Any, _signature: Any, _args: Any) -> Any:
        return context.get_constant(types.intp, Vector(like.dtype).lane_count)

    return types.intp(like), emit_code


@intrinsic
def get_dtype_max(_typing_context: Any, like: Any) -> Any:
    """Return the maximum value of the integer dtype of the array `like`, as a compile-time constant."""

    def emit_code(context: Any, _builder: Any, _signature: Any, _args: Any) -> Any:
        return context.get_constant(types.intp, like.dtype.maxval)

    return types.intp(like), emit_code


def _define_integer_operation(operation_name: str, int32_instruction: str | None = None) -> Callable[..., Any]:
    """Return a lanewise binary intrinsic that calls `llvm.<operation_name>`, or `int32_instruction` on 32-bit lanes."""

    def apply_operation(_typing_context: Any, left: Any, right: Any) -> Any:
        def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            if int32_instruction and left.dtype.bitwidth == 32:
                return getattr(builder, int32_instruction)(*args)
            return _emit_lanewise_call(builder, operation_name, *args)

        return left(left, left), emit_code

    return intrinsic(apply_operation)


# 8- and 16-bit lanes saturate. 32-bit lanes wrap: no score overflows them, and x86 has no saturating 32-bit addition.
add = _define_integer_operation("sadd.sat", int32_instruction="add")
subtract = _define_integer_operation("ssub.sat", int32_instruction="sub")
select_max = _define_integer_operation("smax")
select_min = _define_integer_operation("smin")


def _define_float_operation(instruction: str) -> Callable[..., Any]:
    """Return a lanewise binary intrinsic for a float `instruction`, which LLVM may fuse into a multiply-add."""

    def apply_operation(_typing_context: Any, left: Any, right: Any) -> Any:
        def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=["contract"])

        return left(left, left), emit_code

    return intrinsic(apply_operation)


add_floats = _define_float_operation("fadd")
multiply_floats = _define_float_operation("fmul")
divide_floats = _define_float_operation("fdiv")


@intrinsic
def select_max_floats(_typing_context: Any, left: Any, right: Any) -> Any:
    """Return the lanewise maximum of two float vectors without NaNs."""

    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return left(left, left), emit_code


@intrinsic
def is_any_greater(_typing_context: Any, left: Any, right: Any) -> Any:
    """Return whether `left > right` in any lane."""

    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        compare = builder.fcmp_ordered if isinstance(left.dtype, types.Float) else builder.icmp_signed
        bitmask = builder.bitcast(compare(">", *args), ir.IntType(left.lane_count))
        return builder.icmp_unsigned("!=", bitmask, bitmask.type(0))

    return types.boolean(left, left), emit_code


@intrinsic
def select_if_greater(_typing_context: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true if left > right else if_false` in each lane of four integer vectors."""

    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        left_value, right_value, true_value, false_value = args
        is_greater = builder.icmp_signed(">", left_value, right_value)
        return builder.select(is_greater, true_value, false_value)

    return left(left, left, left, left), emit_code


@intrinsic
def reduce_max(_typing_context: Any, vector: Any) -> Any:
    """Return the maximum over all lanes of an integer `vector`, as a scalar."""

    def emit_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        function_name = f"llvm.vector.reduce.smax.v{vector.lane_count}i{vector.dtype.bitwidth}"
        maximum = _emit_call(builder, function_name, vector.llvm_type.element, *args)
        return context.cast(builder, maximum, vector.dtype, types.intp)

    return types.intp(vector), emit_code


@intrinsic
def shift_in(_typing_context: Any, previous: Any, vector: Any) -> Any:
    """Return `vector` shifted up by one lane, with the last lane of `previous` in lane 0."""

    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        previous_value, vector_value = args
        lane_indices = list(range(vector.lane_count - 1, 2 * vector.lane_count - 1))
        return _emit_shuffle(builder, previous_value, vector_value, lane_indices)

    return vector(vector, vector), emit_code


@intrinsic
def transpose_into(_typing_context: Any, tile: Any, codes: Any, lane_starts: Any, offset: Any) -> Any:
    """Write `VECTORS_PER_TILE` byte vectors to `tile`. Lane k of vector t is `codes[lane_starts[k] + offset + t]`."""
    block_type = ir.VectorType(_INT8, VECTORS_PER_TILE)

    def emit_code(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        tile_value, codes_value, lane_starts_value, offset_value = args
        starts_pointer = context.make_array(lane_starts)(context, builder, lane_starts_value).data
        index_type = offset_value.type
        rows = []
        for row_index in range(VECTORS_PER_TILE):
            blocks = []
            for lane in range(row_index, VECTOR_BYTES, VECTORS_PER_TILE):
                lane_start = builder.load(builder.gep(starts_pointer, [index_type(lane)]))
                block_start = builder.add(lane_start, offset_value)
                blocks.append(_emit_load(context, builder, codes, codes_value, block_start, block_type))
            rows.append(_emit_concatenation(builder, blocks))
        for vector_index, vector in enumerate(_emit_block_transpose(builder, rows)):
            _emit_store(context, builder, tile, tile_value, index_type(vector_index * VECTOR_BYTES), vector)

    return types.void(tile, codes, lane_starts, types.intp), emit_code


def _emit_concatenation(builder: Any, vectors: list[Any]) -> Any:
    """Emit the concatenation of `vectors`, which have equal lengths and whose number is a power of 2."""
    while len(vectors) > 1:
        lane_indices = list(range(2 * vectors[0].type.count))
        vectors = [
            _emit_shuffle(builder, left, right, lane_indices) for left, right in batched(vectors, 2, strict=True)
        ]
    return vectors[0]


def _emit_block_transpose(builder: Any, rows: list[Any]) -> list[Any]:
    """Emit the transpose of each 16 × 16 block of bytes in 16 vectors, as log2(16) rounds of interleaving."""
    half_block = _BLOCK_BYTES // 2
    # x86 interleaves the low or the high halves of the blocks of two vectors in one instruction.
    low_indices = []
    for lane in range(VECTOR_BYTES):
        block_index, block_lane = divmod(lane, _BLOCK_BYTES)
        source_lane, source_vector = divmod(block_lane, 2)
        low_indices.append(source_vector * VECTOR_BYTES + block_index * _BLOCK_BYTES + source_lane)
    high_indices = [index + half_block for index in low_indices]
    for _ in range(4):
        row_pairs = zip(rows[:half_block], rows[half_block:], strict=True)
        rows = [
            _emit_shuffle(builder, left, right, lane_indices)
            for left, right in row_pairs
            for lane_indices in (low_indices, high_indices)
        ]
    return rows


@intrinsic
def add_pair_products(_typing_context: Any, sums: Any, left: Any, right: Any) -> Any:
    """Return `sums` plus the dot product of the two 16-bit integers in each 32-bit lane of `left` and `right`."""
    half_lane_count = 2 * sums.lane_count
    int16_type = ir.VectorType(ir.IntType(16), half_lane_count)
    widened_type = ir.VectorType(_INT32, half_lane_count)

    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        sums_value, left_value, right_value = args
        widened_left = builder.sext(builder.bitcast(left_value, int16_type), widened_type)
        widened_right = builder.sext(builder.bitcast(right_value, int16_type), widened_type)
        products = builder.mul(widened_left, widened_right)
        even_products = _emit_shuffle(builder, products, products, list(range(0, half_lane_count, 2)))
        odd_products = _emit_shuffle(builder, products, products, list(range(1, half_lane_count, 2)))
        return builder.add(sums_value, builder.add(even_products, odd_products))

    return sums(sums, sums, sums), emit_code


@intrinsic
def broadcast_last(_typing_context: Any, vector: Any) -> Any:
    """Return a vector with the last lane of `vector` in every lane."""

    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        (vector_value,) = args
        return _emit_shuffle(builder, vector_value, vector_value, [vector.lane_count - 1] * vector.lane_count)

    return vector(vector), emit_code


@intrinsic
def scan_max(_typing_context: Any, vector: Any) -> Any:
    """Return the inclusive prefix maximum of an integer `vector`: lane k is the maximum of lanes 0 to k."""

    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        (maxima,) = args
        stride = 1
        while stride < vector.lane_count:
            # In each group of 2 × stride lanes, the upper half is combined with the last lane of the lower half.
            source_lanes = [lane // stride * stride - 1 if lane & stride else lane for lane in range(vector.lane_count)]
            carried_maxima = _emit_shuffle(builder, maxima, maxima, source_lanes)
            maxima = _emit_lanewise_call(builder, "smax", maxima, carried_maxima)
            stride *= 2
        return maxima

    return vector(vector), emit_code


@intrinsic
def scan_decaying_sum(_typing_context: Any, vector: Any, decay: Any) -> Any:
    """Return the float vector with `result[k] = vector[k] + decay[k] * result[k - 1]`."""
    lane_count = vector.lane_count

    def emit_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        sums, decay_power = args
        zeros = vector.llvm_type([0] * lane_count)
        sqrt_min_normal = float(np.sqrt(np.finfo(vector.dtype.name).tiny))
        underflow_limit = vector.llvm_type([sqrt_min_normal] * lane_count)
        stride = 1
        while stride < lane_count:
            source_lanes = list(range(lane_count - stride, 2 * lane_count - stride))
            shifted_sums = _emit_shuffle(builder, zeros, sums, source_lanes)
            decayed_sums = builder.fmul(shifted_sums, decay_power, flags=["contract"])
            sums = builder.fadd(sums, decayed_sums, flags=["contract"])
            # Flush the power to zero before its product becomes denormal, which would be slow.
            has_normal_product = builder.fcmp_ordered(">", decay_power, underflow_limit)
            decay_power = builder.select(has_normal_product, decay_power, zeros)
            decay_power = builder.fmul(decay_power, _emit_shuffle(builder, zeros, decay_power, source_lanes))
            stride *= 2
        return sums

    return vector(vector, vector), emit_code


@intrinsic
def look_up_entries(_typing_context: Any, tables: Any, table_start: Any, codes: Any, code_start: Any) -> Any:
    """Return the vector whose lane k is `tables[table_start + codes[code_start + k]]`.

    `codes` are bytes below `LOOKUP_TABLE_SIZE`. The calling kernel must write to neither array: their loads are marked
    invariant, so that LLVM can hoist them out of loops.
    """
    vector_type = Vector(tables.dtype)

    def emit_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        tables_value, table_start_value, codes_value, code_start_value = args
        table_type = ir.VectorType(vector_type.llvm_type.element, LOOKUP_TABLE_SIZE)
        keys_type = ir.VectorType(_INT8, vector_type.lane_count)
        table = _emit_load(context, builder, tables, tables_value, table_start_value, table_type)
        keys = _emit_load(context, builder, codes, codes_value, code_start_value, keys_type)
        for load_instruction in (table, keys):
            load_instruction.set_metadata("invariant.load", builder.module.add_metadata([]))
        return _emit_table_lookup(builder, table, keys)

    return vector_type(tables, types.intp, codes, types.intp), emit_code


@intrinsic
def look_up_scores(_typing_context: Any, tables: Any, table_start: Any, codes: Any, like: Any) -> Any:
    """Return the vector whose lane k is `tables[table_start + codes[k]]`, sign-extended to the dtype of `like`.

    `tables` is an int8 array and `codes` is a byte vector. If the result has fewer lanes, the first codes are used.
    """
    vector_type = Vector(like.dtype)

    def emit_code(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        tables_value, table_start_value, codes_value, _ = args
        table_type = ir.VectorType(_INT8, LOOKUP_TABLE_SIZE)
        table = _emit_load(context, builder, tables, tables_value, table_start_value, table_type)
        scores = _emit_table_lookup(builder, table, codes_value)
        if vector_type.lane_count == VECTOR_BYTES:
            return scores
        first_scores = _emit_shuffle(builder, scores, scores, list(range(vector_type.lane_count)))
        return builder.sext(first_scores, vector_type.llvm_type)

    return vector_type(tables, types.intp, codes, like), emit_code


def _emit_table_lookup(builder: Any, table: Any, keys: Any) -> Any:
    """Emit the vector whose lane k is `table[keys[k]]`: by VPERMB or PSHUFB if possible, or else lane by lane."""
    if _HAS_BYTE_PERMUTE and table.type.element.width == 8:
        lane_indices = [lane % LOOKUP_TABLE_SIZE for lane in range(VECTOR_BYTES)]
        repeated_table = _emit_shuffle(builder, table, table, lane_indices)
        return _emit_call(builder, "llvm.x86.avx512.permvar.qi.512", keys.type, repeated_table, keys)
    if _PSHUFB_INTRINSIC and table.type.element.width == 8:
        return _emit_pshufb_lookup(builder, table, keys)
    entries = ir.VectorType(table.type.element, keys.type.count)(None)
    for lane in map(_INT32, range(keys.type.count)):
        key = builder.zext(builder.extract_element(keys, lane), _INT32)
        entry = builder.extract_element(table, key)
        entries = builder.insert_element(entries, entry, lane)
    return entries


def _emit_pshufb_lookup(builder: Any, table: Any, keys: Any) -> Any:
    """Emit `table[keys[k]]` for a 32-byte `table`, as the bitwise OR of one PSHUFB per half.

    PSHUFB indexes 16 entries, and returns 0 for a key whose top bit is set. A bias sets that bit in the keys that
    belong to the other half.
    """
    half_results = []
    for half_start, key_bias in ((0, 0x70), (_BLOCK_BYTES, -_BLOCK_BYTES)):
        lane_indices = [half_start + lane % _BLOCK_BYTES for lane in range(VECTOR_BYTES)]
        repeated_half = _emit_shuffle(builder, table, table, lane_indices)
        biased_keys = builder.add(keys, keys.type([key_bias] * VECTOR_BYTES))
        half_results.append(_emit_call(builder, str(_PSHUFB_INTRINSIC), keys.type, repeated_half, biased_keys))
    return builder.or_(*half_results)


@kernel
def allocate_aligned(length: int, like: NDArray[Any]) -> NDArray[Any]:
    """Return an uninitialised array with the dtype of `like`, aligned so that no vector spans two cache lines."""
    padded_array = np.empty(length + VECTOR_BYTES, like.dtype)
    padding_bytes = -np.intp(padded_array.ctypes.data) % VECTOR_BYTES
    start = padding_bytes // like.itemsize
    return padded_array[start : start + length]
