"""Progress bars and log messages on standard error. The bars appear only on a terminal."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import override

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from bychance.progress import ACTIVE_STAGES, Stage

_DISPLAY_DELAY_SECONDS = 1.0
"""A stage gets a progress bar once it has run for this long."""
_POLL_INTERVAL_SECONDS = 0.2


class StderrLogHandler(logging.Handler):
    """Writes each record to the current `sys.stderr`, which Rich replaces in order to print above its progress bars."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        print(f"bychance: {record.getMessage()}", file=sys.stderr, flush=True)


def _list_slow_stages() -> list[Stage]:
    """Return the active stages that have a non-zero total and have run for over `_DISPLAY_DELAY_SECONDS`."""
    now = time.monotonic()
    # The list is copied because other threads modify it.
    stages = ACTIVE_STAGES.copy()
    return [stage for stage in stages if stage.total_count and now - stage.start_time > _DISPLAY_DELAY_SECONDS]


def _format_remaining_time(stage: Stage, completed_count: float) -> str:
    """Return "M:SS left", extrapolated from the rate of `stage` so far, or "" if that is unknown or zero."""
    if not completed_count:
        return ""
    elapsed_seconds = time.monotonic() - stage.start_time
    remaining_seconds = round(elapsed_seconds * (stage.total_count - completed_count) / completed_count)
    if remaining_seconds <= 0:
        return ""
    minutes, seconds = divmod(remaining_seconds, 60)
    return f"{minutes}:{seconds:02} left"


def _create_progress_display() -> Progress:
    """Create a Rich display on standard error that erases its bars when it stops."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        "{task.fields[remaining_time]}",
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
    )


def _replace_bars(display: Progress, stages: list[Stage]) -> None:
    """Replace the bars of `display` with one for each of `stages`."""
    for task_id in display.task_ids:
        display.remove_task(task_id)
    for stage in stages:
        # Polling can fail if the stage has just ended and closed its file.
        with suppress(OSError, ValueError, AttributeError):
            completed_count = stage.poll_completed_count() if stage.poll_completed_count else stage.completed_count
            display.add_task(
                stage.label,
                total=stage.total_count,
                completed=completed_count,  # type: ignore[arg-type]
                remaining_time=_format_remaining_time(stage, completed_count),
            )


def _run_display_loop(stop_event: threading.Event) -> None:
    """Poll the active stages and show a bar for each slow one, until `stop_event` is set."""
    while not stop_event.wait(_POLL_INTERVAL_SECONDS):
        if not _list_slow_stages():
            continue
        with _create_progress_display() as display:
            while stages := _list_slow_stages():
                _replace_bars(display, stages)
                if stop_event.wait(_POLL_INTERVAL_SECONDS):
                    break


@contextmanager
def show_progress_bars() -> Iterator[None]:
    """Show progress bars from a background thread during the `with` block, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    stop_event = threading.Event()
    display_thread = threading.Thread(target=_run_display_loop, args=(stop_event,), daemon=True)
    display_thread.start()
    try:
        yield
    finally:
        stop_event.set()
        display_thread.join()
