"""Running tasks on a Dask cluster."""

import logging
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any, cast

from distributed import Client, KilledWorker
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError

from bychance.errors import InputError, require
from bychance.parallel import Workers
from bychance.version import __version__

# Dask recommends `scatter` for large data, but scattered data are lost when their worker dies.
warnings.filterwarnings("ignore", "Sending large graph", UserWarning, "distributed.client")

_WORKER_POLL_INTERVAL_SECONDS = 2.0


class _OpaqueValue:
    """A wrapper that prevents Dask from traversing `value` in search of futures."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def unwrap(self) -> Any:
        return self.value


class DaskWorkers(Workers):
    """`Workers` backed by a Dask client."""

    task_scale = 10
    """Tasks are longer than on threads, because the scheduler's task throughput is limited."""

    def submit[T](self, task: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Schedule `task` as an impure Dask task, so that its arguments are not hashed and it is not deduplicated."""
        return super().submit(task, *args, pure=False, **kwargs)

    def broadcast_value[T](self, value: T) -> T:
        """Return a future for `value`, to pass to `submit` instead of the value.

        As a task's result, it is transferred between workers, and the scheduler can recompute it if they die.
        """
        return cast(T, self.submit(_OpaqueValue.unwrap, _OpaqueValue(value)))


def _validate_worker_versions(client: Client, scheduler_address: str) -> None:
    """Raise `InputError` unless every worker has the same bychance version as this process."""

    # A nested function is pickled by value, so it also runs on workers that lack this package.
    def describe_installed_version() -> str:
        if not find_spec("bychance"):
            return "no bychance"
        return f"bychance {import_module('bychance').__version__}"

    for worker_address, installed_version in client.run(describe_installed_version).items():
        require(
            installed_version == f"bychance {__version__}",
            f"{scheduler_address}: worker {worker_address} has {installed_version}; "
            f"install version {__version__} on that worker",
        )


@contextmanager
def _monitor_worker_loss(client: Client, scheduler_address: str) -> Iterator[None]:
    """Log a warning whenever the cluster loses its last worker, since Dask silently queues tasks until one joins."""
    stop_event = threading.Event()

    def poll_workers() -> None:
        had_workers = True
        # A lost scheduler is reported by `open_dask_workers`.
        with suppress(Exception):
            while not stop_event.wait(_WORKER_POLL_INTERVAL_SECONDS):
                has_workers = bool(client.nthreads())
                if had_workers and not has_workers:
                    logging.getLogger("bychance").warning(
                        "%s: all workers have disconnected; waiting for one to join", scheduler_address
                    )
                had_workers = has_workers

    threading.Thread(target=poll_workers, daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()


@contextmanager
def open_dask_workers(client: Client) -> Iterator[DaskWorkers]:
    """Yield `DaskWorkers` for `client` once it has a worker, and convert cluster failures to `InputError`."""
    scheduler_address = client.scheduler.address
    try:
        if not client.nthreads():
            logging.getLogger("bychance").warning("%s: waiting for a worker", scheduler_address)
            client.wait_for_workers(1)
        _validate_worker_versions(client, scheduler_address)
        with _monitor_worker_loss(client, scheduler_address):
            thread_count = sum(client.nthreads().values())
            with DaskWorkers(client, max(thread_count, 1)) as workers:
                yield workers
    except KilledWorker:
        raise InputError(
            f"{scheduler_address}: workers died repeatedly on the same task; increase their memory limit"
        ) from None
    except FutureCancelledError, CommClosedError:
        raise InputError(
            f"{scheduler_address}: lost the connection to the scheduler; restart it and run the command again"
        ) from None


def connect_to_scheduler(address: str) -> Client:
    """Return a Dask client for `address`, which is a scheduler's address or the path of its scheduler file."""
    is_scheduler_file = os.path.isfile(address)  # noqa: PTH113
    require(
        is_scheduler_file or ":" in address,
        f"--cluster {address}: expected a scheduler address such as tcp://host:8786, or an existing scheduler file",
    )
    try:
        if is_scheduler_file:
            return Client(scheduler_file=address, set_as_default=False)
        return Client(address=address, set_as_default=False)
    except (OSError, ValueError, KeyError, RuntimeError, TypeError) as error:
        raise InputError(f"--cluster {address}: cannot connect ({error}); is the scheduler running?") from None
