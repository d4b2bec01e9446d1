"""Helpers for all benchmarks: access to real data, resource usage of subprocesses, and Markdown tables."""

import compileall
import functools
import math
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import bychance
from bychance.formats.sequences import read_records

BYCHANCE_COMMAND = [sys.executable, "-m", "bychance"]
# Part of the notice that bychance writes to stderr when its kernel cache is cold.
COMPILATION_NOTICE = "compiling for this processor"


class ResourceUsage(NamedTuple):
    """One process's user plus system CPU time, elapsed time, and peak resident memory."""

    cpu_seconds: float
    wall_seconds: float
    peak_megabytes: float


def get_data_path(*parts):
    """Return the path `parts` under the directory `BYCHANCE_DATA`, or exit if that variable is unset."""
    if "BYCHANCE_DATA" not in os.environ:
        sys.exit("set BYCHANCE_DATA to the directory of real data")
    return Path(os.environ["BYCHANCE_DATA"], *parts)


def get_peer_python():
    """Return the interpreter that runs peer libraries: `BYCHANCE_PEER_PYTHON`, or else the current one.

    pyopal, lightmotif and MOODS have no wheel for Python 3.15, so they may be installed in an older environment.
    """
    return os.environ.get("BYCHANCE_PEER_PYTHON") or sys.executable


def has_peer_module(module_name):
    """Return whether the interpreter of `get_peer_python()` can import `module_name`."""
    command = [get_peer_python(), "-c", f"import {module_name}"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def report_missing_peer(name):
    """Say on stderr that the peer `name` is not installed."""
    print(f"{name} is not installed, so its results are omitted", file=sys.stderr, flush=True)


def check_peer_programs(*programs):
    """Return whether all `programs` are on `PATH`, and report each one that is not."""
    missing_programs = [program for program in programs if not shutil.which(program)]
    for program in missing_programs:
        report_missing_peer(program)
    return not missing_programs


def matches_keywords(job_name, keywords):
    """Return whether `job_name` contains one of `keywords`. An empty list of keywords matches every name."""
    return not keywords or any(keyword in job_name for keyword in keywords)


def read_search_records(name):
    """Return the `(title, sequence)` records of the file `name` in the real data's `search/data` directory."""
    return list(read_records(get_data_path("search", "data", name)))


def read_search_sequences(name):
    """Return the sequences, without titles, of the file `name` in the real data's `search/data` directory."""
    return [sequence for _, sequence in read_search_records(name)]


def count_residues(records):
    """Return the total length of the sequences in the `(title, sequence)` `records`."""
    return sum(len(sequence) for _, sequence in records)


def write_fasta_records(pairs, path, max_count=None):
    """Write the first `max_count` (default: all) `(title, sequence)` `pairs` to `path` as FASTA, and return `path`."""
    path.write_text("".join(f">{title}\n{sequence}\n" for title, sequence in islice(pairs, max_count)))
    return path


@functools.cache
def _byte_compile_package():
    """Byte-compile bychance as pip does. Under PYTHONDONTWRITEBYTECODE, each timed run would otherwise recompile it."""
    compileall.compile_dir(Path(bychance.__file__).parent, quiet=2)


def _measure_single_run(command, output_path, environment, cpu_timeout):
    """Run `command` once with stdout sent to `output_path`, and return `(ResourceUsage, stderr text)`.

    Exit if it fails. A process killed after `cpu_timeout` CPU seconds has infinite `cpu_seconds` instead.
    """
    with Path(output_path).open("w") as stdout_file, tempfile.TemporaryFile("w+", errors="replace") as stderr_file:
        process_environment = os.environ | (environment or {})
        start_time = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=stdout_file, stderr=stderr_file, env=process_environment
        )
        if cpu_timeout:
            cpu_limit = math.ceil(cpu_timeout)
            resource.prlimit(process.pid, resource.RLIMIT_CPU, (cpu_limit, cpu_limit))
        _, wait_status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start_time
        # wait4 reaped the process, so Popen must be told that it has ended.
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        stderr_file.seek(0)
        stderr_text = stderr_file.read()
    has_timed_out = bool(cpu_timeout) and process.returncode == -signal.SIGKILL
    if process.returncode and not has_timed_out:
        sys.exit(f"command failed with status {process.returncode}: {command}\n{stderr_text}")
    cpu_seconds = math.inf if has_timed_out else usage.ru_utime + usage.ru_stime
    return ResourceUsage(cpu_seconds, wall_seconds, usage.ru_maxrss / 1024), stderr_text


def measure_command(command, output=os.devnull, repeats=3, environment=None, cpu_timeout=None, repeat_if_compiled=True):
    """Run `command` `repeats` times, and return the `ResourceUsage` of the run with the least elapsed time.

    Stdout goes to the path `output`, and `environment` is added to the inherited variables. A run that is killed after
    `cpu_timeout` CPU seconds has infinite `cpu_seconds`; any other failure exits. With `repeat_if_compiled`, the first
    run in which bychance compiled kernels is discarded and repeated.
    """
    _byte_compile_package()
    usages = []
    while len(usages) < repeats:
        usage, stderr_text = _measure_single_run(command, output, environment, cpu_timeout)
        if repeat_if_compiled and COMPILATION_NOTICE in stderr_text:
            repeat_if_compiled = False
        else:
            usages.append(usage)
    return min(usages, key=lambda usage: usage.wall_seconds)


def measure_first_run(command):
    """Return the `ResourceUsage` of `command` with an empty kernel cache, including its subprocesses' CPU time."""
    with tempfile.TemporaryDirectory() as cache_directory:
        return measure_command(
            command, repeats=1, environment={"BYCHANCE_CACHE": cache_directory}, repeat_if_compiled=False
        )


def print_table_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_table_header(*names):
    """Start a Markdown table with the columns `names`, after a blank line."""
    print()
    print_table_row(*names)
    print_table_row(*["---"] * len(names))


def format_target_status(met):
    """Return the table cell that says whether a benchmark's target was `met`."""
    return "met" if met else "MISSED"
