"""The public functions and results. Only this layer reads inputs and saves outputs."""

import signal

import polars  # noqa: F401

# Polars installs a SIGINT handler with SA_RESTART, so a blocking wait on a task or a pipe would resume after Ctrl-C.
# Restore Python's default, in which the signal interrupts system calls.
if hasattr(signal, "siginterrupt"):
    signal.siginterrupt(signal.SIGINT, True)
