"""Resolving the `executor` argument to threads, the caller's executor or a Dask cluster."""

import os
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from bychance.api.common.fork_guard import SPAWN_HINT
from bychance.errors import require
from bychance.parallel import Workers, open_thread_pool, resolve_thread_count
lazy from bychance.dask_executor import connect_to_scheduler, open_dask_workers

ExecutorSpec = Any
"""None for threads; a Dask client, or its scheduler's address or file; or any `concurrent.futures.Executor`."""


@contextmanager
def open_workers(executor: ExecutorSpec, threads: int | None) -> Iterator[Workers]:
    """Yield `Workers` that run tasks on `executor`, or on a new pool of `threads` threads if it is None."""
    is_scheduler_address = isinstance(executor, str | os.PathLike)
    # A Dask client's executor cannot broadcast data, so its client is used instead.
    client = getattr(executor, "_client", executor)
    with ExitStack() as stack:
        if executor is None:
            yield stack.enter_context(open_thread_pool(threads))
        elif is_scheduler_address or hasattr(client, "scheduler_info"):
            require(find_spec("distributed"), 'a cluster requires Dask; run pip install ".[cluster]" in the repository')
            if is_scheduler_address:
                client = stack.enter_context(connect_to_scheduler(os.fspath(executor)))
            yield stack.enter_context(open_dask_workers(client))
        else:
            require(
                isinstance(executor, Executor),
                f"executor: expected an Executor, a Dask client or a scheduler address; got {type(executor).__name__}",
            )
            process_context = getattr(executor, "_mp_context", None)
            require(
                process_context is None or process_context.get_start_method() != "fork",
                f"executor: workers that are forked during an analysis can deadlock; {SPAWN_HINT}",
            )
            yield stack.enter_context(Workers(executor, resolve_thread_count(threads)))
