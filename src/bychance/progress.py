"""Progress counters for long-running work. Analyses only update them; a display, if any, polls `ACTIVE_STAGES`."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(eq=False)
class Stage:
    """The progress of one stage of work. Both counts are in the same unit, which the stage chooses."""

    label: str
    total_count: float
    poll_completed_count: Callable[[], float] | None = None
    """If set, the display calls this instead of reading `completed_count`."""
    completed_count: float = 0
    start_time: float = field(default_factory=time.monotonic)


ACTIVE_STAGES: list[Stage] = []


@contextmanager
def track_stage(
    label: str, total_count: float, poll_completed_count: Callable[[], float] | None = None
) -> Iterator[Stage]:
    """Yield a new `Stage`, which is listed in `ACTIVE_STAGES` for the duration of the block."""
    stage = Stage(label, total_count, poll_completed_count)
    ACTIVE_STAGES.append(stage)
    try:
        yield stage
    finally:
        ACTIVE_STAGES.remove(stage)


def iter_results_with_progress[T](label: str, futures: Sequence[Future[T]]) -> Iterator[T]:
    """Yield the results of `futures` in order, counting them in a progress stage named `label`."""
    with track_stage(label, len(futures)) as stage:
        for future in futures:
            yield future.result()
            stage.completed_count += 1
