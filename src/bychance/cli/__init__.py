"""The command line interface: parse options, call the API, write the results."""

import gc
import io
import logging
import os
import signal
import sys
import threading
from _thread import interrupt_main
from collections.abc import Sequence
from typing import NoReturn, cast

from cyclopts import App, CycloptsError

from bychance import InputError, __version__
from bychance.cli.align import run_align
from bychance.cli.blast_syntax import reject_blast_syntax
from bychance.cli.demo import run_demo
from bychance.cli.dnds import dnds_app
from bychance.cli.index import run_index
from bychance.cli.motifs import motifs_app
from bychance.cli.progress import StderrLogHandler, show_progress_bars
from bychance.cli.search import run_search
from bychance.cli.stats import stats_app

_EXIT_SUCCESS = 0
_EXIT_INVALID_INPUT = 2
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141
_INTERRUPT_DELAY_SECONDS = 0.05
_GC_ALLOCATION_THRESHOLD = 1_000_000

app = App(
    name="bychance",
    help="Find signal in sequences, and say whether it could be chance.",
    version=__version__,
    suppress_keyboard_interrupt=False,
    result_action="return_none",
)
app.command(run_demo, name="demo")
app.command(run_search, name="search")
app.command(run_align, name="align")
app.command(run_index, name="index")
app.command(motifs_app)
app.command(dnds_app)
app.command(stats_app)


def run(arguments: Sequence[str]) -> int:
    """Run the command in `arguments`, which exclude the program name, and return its exit status.

    An input, usage or I/O error is printed to standard error as one line.
    """
    try:
        reject_blast_syntax(arguments)
        with show_progress_bars():
            app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except BrokenPipeError:
        return _EXIT_BROKEN_PIPE
    except (InputError, CycloptsError, OSError) as error:
        message = str(error).replace("\n", " ")
        print(f"bychance: {message}", file=sys.stderr)
        return _EXIT_INVALID_INPUT
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    return _EXIT_SUCCESS


def _handle_unraisable_exception(unraisable: sys.UnraisableHookArgs) -> None:
    """Raise a swallowed `KeyboardInterrupt` again in the main thread; pass other exceptions to the default hook.

    Ctrl-C during JIT compilation often arrives inside an LLVM callback, where Python would print it and continue.
    """
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(_INTERRUPT_DELAY_SECONDS, interrupt_main, [signal.SIGTERM]).start()
    else:
        sys.__unraisablehook__(unraisable)


def _install_signal_handlers() -> None:
    """Make SIGTERM, and SIGHUP unless it is ignored, raise `KeyboardInterrupt`, so that temporary files are removed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    sys.unraisablehook = _handle_unraisable_exception


def _configure_stdout() -> None:
    """Make standard output buffered UTF-8, as `-o` files are, unless it is a terminal.

    Unbuffered output (PYTHONUNBUFFERED) ignores a short write, whereas a buffer retries it and so raises the error.
    A terminal keeps its encoding, and shows ? for the characters that it cannot encode.
    """
    if sys.stdout.isatty():
        cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="replace")
    else:
        sys.stdout = os.fdopen(sys.stdout.fileno(), "w", encoding="utf-8", errors="replace", closefd=False)


def _configure_logging() -> None:
    """Send this package's messages of level INFO and above to standard error, and silence Dask's client."""
    logger = logging.getLogger("bychance")
    logger.setLevel(logging.INFO)
    logger.addHandler(StderrLogHandler())
    # A lost scheduler is reported as a one-line error, without Dask's tracebacks.
    logging.getLogger("distributed.client").disabled = True


def main() -> NoReturn:
    """Configure the process, run the command in `sys.argv`, and exit without interpreter finalisation."""
    # Garbage collection during the imports, and finalisation at exit, would each add 0.1 seconds.
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    # No command benefits from BLAS threads, and starting them takes time.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    _install_signal_handlers()
    _configure_stdout()
    _configure_logging()
    exit_status = run(sys.argv[1:])
    os._exit(exit_status)
