"""Precompiling kernels in a subprocess, since Numba compiles on one thread. The results arrive via the disk cache."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Any

from bychance.kernel import get_kernel_cache
from bychance.parallel import resolve_thread_count

# The subprocess exits when its stdin closes, which happens even if the parent process is killed.
_SUBPROCESS_TEMPLATE = """
import gc, os, sys, threading

def exit_when_stdin_closes():
    os.read(0, 1)
    os._exit(0)

threading.Thread(target=exit_when_stdin_closes).start()
gc.set_threshold(1_000_000)
try:
    from {module_name} import {function_name}
    {function_name}(*sys.argv[1:])
finally:
    os._exit(0)
"""


def list_module_kernels(module: ModuleType) -> list[Any]:
    """Return the disk-cached kernels that `module` defines, in order of definition, excluding imported ones."""
    cached_kernels = [value for value in vars(module).values() if get_kernel_cache(value)]
    return [kernel for kernel in cached_kernels if kernel.__module__ == module.__name__]


@contextmanager
def precompile_in_subprocess(
    requested_threads: int | None, kernels: Sequence[Any], precompile: Callable[..., object], *arguments: str
) -> Iterator[None]:
    """Run `precompile(*arguments)` in a subprocess if the first of `kernels` has no cached machine code.

    `precompile` must be a module-level function that calls all of `kernels`. Inside the block, the first call of each
    kernel waits for the subprocess; any signature that it fails to cache is compiled in this process. No subprocess
    is started if only one thread or CPU is available. It is killed when the block exits.
    """
    caches = [cache for cache in map(get_kernel_cache, kernels) if cache]
    usable_threads = min(resolve_thread_count(requested_threads), resolve_thread_count(None))
    has_interpreter = sys.executable and not getattr(sys, "frozen", False)
    with ExitStack() as stack:
        if usable_threads > 1 and has_interpreter and caches and caches[0].is_empty():
            with suppress(OSError):
                process = stack.enter_context(_start_subprocess(precompile, arguments))
                stack.callback(process.kill)
                for cache in caches:
                    cache.is_being_precompiled = lambda: process.poll() is None
        yield


def _start_subprocess(function: Callable[..., object], arguments: Sequence[str]) -> subprocess.Popen[bytes]:
    """Start a Python process, with the same `sys.path` and no output, that calls `function(*arguments)`."""
    program = _SUBPROCESS_TEMPLATE.format(module_name=function.__module__, function_name=function.__name__)
    python_path = os.pathsep.join(map(str, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-c", program, *arguments],
        env=os.environ | {"PYTHONPATH": python_path, "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
