"""Decorators that compile kernels with Numba for this processor, and the disk cache for their machine code."""

import hashlib
import logging
import os
import pickle
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core import caching, codegen, compiler, event, serialize
from numba.core.runtime import rtsys

from bychance.cache import get_cache_root
from bychance.errors import require
from bychance.source_hash import PACKAGE_DIRECTORY, hash_module_with_imports

INTP_ZERO = cast(int, np.intp(0))
"""A zero for one kernel to pass to another. For a literal 0, Numba would compile another overload of the callee."""

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_PRECOMPILE_POLL_INTERVAL_SECONDS = 0.02
_REQUIRED_CPU_FEATURES = {"avx512": "+avx512bw", "avx2": "+avx2"}
# Knuth's MMIX linear congruential generator.
_LCG_MULTIPLIER = 6364136223846793005
_LCG_INCREMENT = 1442695040888963407


def _read_cpu_features() -> list[str]:
    """Return the LLVM features that Numba targets, such as "+avx2". Unlike the CPU's, they follow NUMBA_ENABLE_AVX."""
    features = numba.config.CPU_FEATURES
    if features is None:
        features = codegen.get_host_cpu_features()
    return features.split(",")


CPU_FEATURES = _read_cpu_features()


def list_supported_instruction_sets() -> list[str]:
    """Return the vector instruction sets that this processor supports, widest first, ending with "plain"."""
    return [name for name, feature in _REQUIRED_CPU_FEATURES.items() if feature in CPU_FEATURES] + ["plain"]


def _select_instruction_set() -> str:
    """Return the instruction set that `BYCHANCE_SIMD` requests, or by default the widest supported one."""
    supported_sets = list_supported_instruction_sets()
    instruction_set = os.environ.get("BYCHANCE_SIMD") or supported_sets[0]
    require(
        instruction_set in supported_sets,
        f"BYCHANCE_SIMD={instruction_set}: expected one of {', '.join(supported_sets)} on this processor",
    )
    return instruction_set


INSTRUCTION_SET = _select_instruction_set()
BOUNDS_CHECK_ENABLED = bool(numba.config.BOUNDSCHECK)


@cache
def get_kernel_cache_directory(module_name: str) -> Path | None:
    """Create and return the cache directory for the kernels of `module_name`, or None if it is not writable.

    Its name depends on the instruction set, the bounds-check flag, the Python and Numba versions, and the source of
    the module and its transitive imports. Numba's own cache detects neither another vector width nor an edited import.
    """
    environment_key = f"{sys.version} {numba.__version__} {PACKAGE_DIRECTORY}".encode()
    digest = hashlib.sha256(environment_key + hash_module_with_imports(module_name)).hexdigest()
    target_name = f"{INSTRUCTION_SET}-checked" if BOUNDS_CHECK_ENABLED else INSTRUCTION_SET
    cache_directory = get_cache_root() / "kernels" / f"{target_name}-{digest[:16]}"
    with suppress(OSError):
        cache_directory.mkdir(parents=True, exist_ok=True)
    return cache_directory if os.access(cache_directory, os.W_OK) else None


class _KernelCache(caching.NullCache):  # type: ignore[misc]
    """The disk cache of one kernel, with one file per signature.

    Numba's own cache numbers its files in an index, which concurrent processes can corrupt. Errors here are never
    fatal: a corrupt file is recompiled, and a failed write is ignored. Since that would also hide a change in the
    private Numba APIs used here, tests/test_kernel_cache.py checks that a second run compiles nothing.
    """

    def __init__(self, cache_directory: Path, kernel_name: str) -> None:
        self._cache_directory = cache_directory
        self._kernel_name = kernel_name
        self.is_being_precompiled: Callable[[], bool] = lambda: False
        """Returns whether another process is compiling this kernel, in which case `load_overload` waits."""

    def is_empty(self) -> bool:
        """Return whether no signature of this kernel is cached."""
        return not any(self._cache_directory.glob(f"{self._kernel_name}-*.nbc"))

    def _get_overload_path(self, signature: Any, target_context: Any) -> Path:
        """Return the cache file for the argument types in `signature` and the CPU of `target_context`."""
        overload_key = f"{list(map(str, signature))} {target_context.codegen().magic_tuple()}"
        digest = hashlib.sha256(overload_key.encode()).hexdigest()
        return self._cache_directory / f"{self._kernel_name}-{digest[:32]}.nbc"

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the cached `CompileResult` for `signature`, or None if it is missing or corrupt. Numba calls this."""
        while self.is_being_precompiled() and self.is_empty():
            time.sleep(_PRECOMPILE_POLL_INTERVAL_SECONDS)
        with suppress(Exception):  # Unpickling can raise any exception.
            file_content = self._get_overload_path(signature, target_context).read_bytes()
            checksum = file_content[:_CHECKSUM_BYTES]
            payload = file_content[_CHECKSUM_BYTES:]
            # Corrupt machine code would crash the process.
            if hashlib.sha256(payload).digest() == checksum:
                # Initialise only the runtime. Numba's own cache imports the whole compiler first, which takes 0.25 s.
                rtsys.initialize(target_context)
                return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Atomically write `compile_result`, preceded by its SHA-256 checksum, to the cache. Numba calls this."""
        if compile_result.library.has_dynamic_globals:
            return
        overload_path = self._get_overload_path(signature, compile_result.target_context)
        temporary_path = overload_path.with_suffix(f".{os.getpid()}")
        with suppress(Exception):
            *result_fields, environments = compile_result._reduce()
            # Loading a callee's environment imports its module, and that of NumPy's `sum` would import SciPy.
            required_environments = [environment for environment in environments if environment.consts]
            payload = serialize.dumps((*result_fields, required_environments))
            try:
                temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
                temporary_path.replace(overload_path)
            finally:
                temporary_path.unlink(missing_ok=True)


def _create_cached_dispatcher[F: Callable[..., Any]](function: F, **jit_options: bool) -> F:
    """Wrap `function` with `numba.njit(nogil=True, **jit_options)`, and attach a `_KernelCache` if one is writable."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **jit_options)(function)
    if cache_directory := get_kernel_cache_directory(function.__module__):
        dispatcher._cache = _KernelCache(cache_directory, f"{function.__module__}.{function.__name__}")
    return dispatcher


def get_kernel_cache(dispatcher: Any) -> _KernelCache | None:
    """Return the disk cache of `dispatcher`, or None if it is not a kernel or the cache directory is not writable."""
    kernel_cache = getattr(dispatcher, "_cache", None)
    return kernel_cache if isinstance(kernel_cache, _KernelCache) else None


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first use, to run without the GIL, and cache its machine code on disk."""
    return _create_cached_dispatcher(function, _nrt=True)


def noalloc_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, for a function that allocates no array. It omits atomic reference counting, which is slow."""
    return _create_cached_dispatcher(function, _nrt=False)


def inner_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, without the Python wrapper, which can take as long to compile as the body.

    Only other kernels may call `function`: a call from Python crashes.
    """
    return _create_cached_dispatcher(function, _nrt=True, no_cpython_wrapper=True)


def inner_noalloc_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel that allocates no array and that only other kernels may call."""
    return _create_cached_dispatcher(function, _nrt=False, no_cpython_wrapper=True)


def ir_inlined[F: Callable[..., Any]](function: F) -> F:
    """Inline `function` into its caller's Numba IR. Compiled separately, it would optimise its callees once more."""
    return numba.njit(inline="always", error_model="numpy")(function)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Have LLVM inline `function`, a small helper that allocates no array, into each kernel that calls it."""
    return numba.njit(
        forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
    )(function)


@inlined
def draw_random_below(rng_states: Any, limit: int, stream_index: int = 0) -> int:
    """Advance the 64-bit LCG in `rng_states[stream_index]`, and return an integer in [0, `limit`), for limit ≤ 2³¹."""
    rng_states[stream_index] = rng_states[stream_index] * _LCG_MULTIPLIER + _LCG_INCREMENT
    high_bits = (rng_states[stream_index] >> 32) & 0xFFFFFFFF
    return high_bits * limit >> 32


@noalloc_kernel
def sum_array(values: Any) -> Any:
    """Return the sum of all `values`. In a kernel, NumPy's `sum` takes several times as long to compile."""
    total = 0
    for value in values.flat:
        total += value
    return total


@kernel
def ensure_capacity(array: Any, min_length: int) -> Any:
    """Return the 1-D `array` if it has `min_length` elements, or else a copy padded to twice that, uninitialised."""
    if min_length <= len(array):
        return array
    grown_array = np.empty(2 * min_length, array.dtype)
    for k in range(len(array)):
        grown_array[k] = array[k]
    return grown_array


class _FirstCompileLogger(event.Listener):  # type: ignore[misc]
    """Logs one message when the first of this package's kernels starts compiling, to explain the delay."""

    has_logged = False

    def on_start(self, compile_event: Any) -> None:
        if not self.has_logged and compile_event.data["dispatcher"].py_func.__module__.startswith("bychance."):
            self.has_logged = True
            logging.getLogger("bychance").info("compiling for this processor; later runs start at once")

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _FirstCompileLogger())
