"""Raising an error, instead of deadlocking, in a process that was forked while Polars had worker threads.

A forked process inherits Polars' thread pools without their threads, so its first query would wait forever.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bychance.errors import require

SPAWN_HINT = 'start the workers with multiprocessing.get_context("spawn") or "forkserver"'
_THREAD_DIRECTORY = Path("/proc/self/task")
_POLARS_WORKER_NAME = re.compile(rb"polars-\d|async-executor")


def _has_polars_workers() -> bool:
    """Return whether Polars has started its worker threads or, where threads cannot be listed, whether it may have."""
    if "polars" not in sys.modules:
        return False
    if not _THREAD_DIRECTORY.is_dir():
        return True
    for thread_directory in _THREAD_DIRECTORY.iterdir():
        # A thread may exit after it is listed.
        with suppress(OSError):
            if _POLARS_WORKER_NAME.match((thread_directory / "comm").read_bytes()):
                return True
    return False


@dataclass
class _ForkState:
    had_workers_at_fork: bool = False
    has_lost_workers: bool = False

    def record_in_parent(self) -> None:
        self.had_workers_at_fork = _has_polars_workers()

    def record_in_child(self) -> None:
        self.has_lost_workers |= self.had_workers_at_fork


_FORK_STATE = _ForkState()
if sys.platform != "win32":
    os.register_at_fork(before=_FORK_STATE.record_in_parent, after_in_child=_FORK_STATE.record_in_child)


@contextmanager
def guard_against_fork() -> Iterator[None]:
    """As a decorator, raise `InputError` before each call in a process in which Polars would deadlock."""
    require(
        not _FORK_STATE.has_lost_workers,
        f"this process was forked after its parent had used Polars, which would deadlock here; {SPAWN_HINT}",
    )
    yield
