"""The exception for invalid input, warning collection, shared option validation and message formatting."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_WARNING_COLLECTORS: ContextVar[tuple[list[str], ...]] = ContextVar("warnings", default=())
"""One list of messages for each active `collect_warnings` block, outermost first."""


class InputError(ValueError):
    """A file, value or option is invalid. The message states the location, the cause and the fix."""


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless `condition` is true."""
    if not condition:
        raise InputError(message)


def warn(message: str) -> None:
    """Log `message` as a warning, and add it, without duplicates, to every active `collect_warnings` block."""
    for collected_warnings in _WARNING_COLLECTORS.get():
        if message not in collected_warnings:
            collected_warnings.append(message)
    logging.getLogger("bychance").warning("%s", message)


@contextmanager
def collect_warnings() -> Iterator[None]:
    """Collect the `warn` messages of this block, including those of tasks that it submits to threads.

    The list is context-local, so concurrent calls do not share warnings. Read it with `get_collected_warnings`.
    """
    reset_token = _WARNING_COLLECTORS.set((*_WARNING_COLLECTORS.get(), []))
    try:
        yield
    finally:
        _WARNING_COLLECTORS.reset(reset_token)


def get_collected_warnings() -> list[str]:
    """Return the live list of the innermost `collect_warnings` block, or a new empty list outside any block."""
    collectors = _WARNING_COLLECTORS.get()
    return collectors[-1] if collectors else []


def validate_seed(seed: int) -> None:
    require(seed >= 0, f"--seed must not be negative; got {seed}")


def validate_thread_count(threads: int | None) -> None:
    require(threads is None or threads > 0, f"--threads must be 1 or more; got {threads}")


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Format `count` with its noun, as in "1 hit" or "1,200 hits". `plural` defaults to `singular` plus "s"."""
    if count == 1:
        return f"{count:,} {singular}"
    return f"{count:,} {plural or singular + 's'}"


def format_truncated_list(names: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` of `names` with commas and count the rest; join all if `BYCHANCE_LIST` is set."""
    all_names = list(map(str, names))
    omitted_count = len(all_names) - max_count
    if omitted_count <= 0 or os.environ.get("BYCHANCE_LIST"):
        return ", ".join(all_names)
    return f"{', '.join(all_names[:max_count])} and {omitted_count:,} more; BYCHANCE_LIST=1 lists all"
