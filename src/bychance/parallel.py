"""Running independent tasks on any `concurrent.futures` executor."""

import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import lru_cache, partial
from typing import Any
from weakref import WeakSet


class Workers(Executor):
    """A wrapper for an executor that runs `worker_count` tasks concurrently. On exit it cancels its pending tasks."""

    task_scale = 1
    """The recommended task duration, as a multiple of that for local threads."""

    def __init__(self, executor: Executor, worker_count: int) -> None:
        self.worker_count = worker_count
        self._executor = executor
        self._futures: WeakSet[Future[Any]] = WeakSet()
        self._lock = threading.Lock()
        self._is_open = True

    def submit[T](self, task: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Schedule `task(*args, **kwargs)` on the wrapped executor, and track its future for cancellation."""
        with self._lock:
            if not self._is_open:
                raise RuntimeError("cannot submit a task after shutdown")
            if isinstance(self._executor, ThreadPoolExecutor):
                # The caller's context routes the task's warnings to the caller's `collect_warnings` block.
                task = partial(copy_context().run, task)
            future = self._executor.submit(task, *args, **kwargs)
            self._futures.add(future)
        return future

    def broadcast_value[T](self, value: T) -> T:
        """Return a handle to pass to `submit` instead of a large `value` that several tasks use.

        The tasks receive `value` itself. For a local executor the handle is the value.
        """
        return value

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Reject new tasks and cancel pending ones. The wrapped executor stays open, since the caller may own it."""
        with self._lock:
            self._is_open = False
        for future in list(self._futures):
            if not future.done():
                future.cancel()


def resolve_thread_count(requested_threads: int | None) -> int:
    """Return `requested_threads`, or by default the number of CPUs that this process may use."""
    return requested_threads or os.process_cpu_count() or 1


@contextmanager
def open_thread_pool(requested_threads: int | None) -> Iterator[Workers]:
    """Yield `Workers` backed by a new thread pool. On exit, cancel pending tasks without waiting for running ones."""
    thread_count = resolve_thread_count(requested_threads)
    pool = ThreadPoolExecutor(thread_count)
    try:
        with Workers(pool, thread_count) as workers:
            yield workers
    finally:
        pool.shutdown(wait=False)


def prefetch_tasks[T](tasks: Iterable[T], prefetch_count: int) -> Iterator[T]:
    """Yield `tasks` in order, consuming the iterable up to `prefetch_count` items ahead.

    If `tasks` is a generator that submits each task as it is consumed, this bounds the number of tasks in flight.
    """
    pending_tasks: deque[T] = deque()
    for task in tasks:
        pending_tasks.append(task)
        if len(pending_tasks) > prefetch_count:
            yield pending_tasks.popleft()
    while pending_tasks:
        yield pending_tasks.popleft()


class LruCache[T]:
    """A thread-safe, per-process LRU cache for values that tasks derive from broadcast data."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        # An entry is a lock and a list that contains the value once it has been created.
        self._get_entry: Callable[[Hashable], tuple[threading.Lock, list[T]]] = lru_cache(max_size)(
            lambda _key: (threading.Lock(), [])
        )

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """Pickle as an empty cache, so that cached values are never sent to another process."""
        return LruCache, (self._max_size,)

    def get_or_create(self, key: Hashable, create_value: Callable[[], T]) -> T:
        """Return the value cached for `key`. On a miss, one thread calls `create_value` while the others wait."""
        lock, value_slot = self._get_entry(key)
        with lock:
            if not value_slot:
                value_slot.append(create_value())
        return value_slot[0]
