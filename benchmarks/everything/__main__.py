"""Time every command and its Python function on a small input, a typical one, and one ten times as large."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from benchmarks.common import (
    BYCHANCE_COMMAND,
    check_peer_programs,
    get_peer_python,
    has_peer_module,
    matches_keywords,
    measure_command,
    print_table_header,
    print_table_row,
    report_missing_peer,
)
from benchmarks.everything.jobs import JOBS, expand_template, list_input_names

PEER_TIMEOUT_FACTOR = 5
"""A peer is killed once it has used this multiple of bychance's CPU time."""
_REPOSITORY_DIRECTORY = Path(__file__).resolve().parents[2]
_TIMING_PROGRAM = """import time, numpy, bychance
bychance.{warm_up_call}
for call in [{lambdas}]:
    start_time = time.process_time()
    call()
    print(time.process_time() - start_time)"""


def build_environment():
    """Return the variables that limit a subprocess to one thread, and let it import `benchmarks` from any directory."""
    import_paths = [str(_REPOSITORY_DIRECTORY), os.environ.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, import_paths)),
        "POLARS_MAX_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "NUMBA_NUM_THREADS": "1",
    }


def measure_once(command, **options):
    """Return the `ResourceUsage` of one single-threaded run of `command`. `options` go to `measure_command`."""
    return measure_command(command, repeats=1, environment=build_environment(), **options)


def write_missing_inputs(input_names):
    """Write those of `input_names` that are not in the current directory.

    A subprocess writes them, because a measured command's peak memory starts from that of this process.
    """
    missing_names = [name for name in dict.fromkeys(input_names) if not Path(name).exists()]
    if missing_names:
        command = [sys.executable, "-m", "benchmarks.everything.inputs", *missing_names]
        subprocess.run(command, check=True, env=os.environ | build_environment())


def prepare_template(template, sizes):
    """Write the inputs of a job's command or call `template`, and return its expansion at each of `sizes`.

    The `uncached_proteins` inputs are generated again each time, because bychance caches their embeddings.
    """
    for path in Path().glob("uncached_proteins_*"):
        path.unlink()
    write_missing_inputs(list_input_names(template, sizes))
    return [expand_template(template, size) for size in sizes]


def measure_calls(job):
    """Return the CPU seconds of the Python call of `job` at each of its sizes, after one untimed warm-up call."""
    warm_up_call, *timed_calls = prepare_template(job.call, [job.warm_up_size or job.sizes[0], *job.sizes])
    lambdas = ", ".join(f"lambda: bychance.{call}" for call in timed_calls)
    program = _TIMING_PROGRAM.format(warm_up_call=warm_up_call, lambdas=lambdas)
    timings_path = Path("timings")
    measure_once([sys.executable, "-c", program], output=timings_path)
    return [float(seconds) for seconds in timings_path.read_text().split()]


@cache
def check_peer(requirement, runner):
    """Return whether a peer's `requirement` is installed for its `runner` (see `Peer`), and report it if not."""
    if runner == "program":
        return check_peer_programs(requirement)
    is_installed = has_peer_module(requirement) if runner == "peer python" else find_spec(requirement) is not None
    if not is_installed:
        report_missing_peer(requirement)
    return is_installed


def describe_fastest_peer(peers, size, cpu_timeout):
    """Run `peers` at `size`, and return the fastest one's name and CPU seconds, or that all exceeded `cpu_timeout`."""
    description = f"over {cpu_timeout:.0f}"
    for peer in peers:
        (argument_line,) = prepare_template(peer.arguments, [size])
        executable = {"program": peer.requirement, "python": sys.executable, "peer python": get_peer_python()}
        usage = measure_once([executable[peer.runner], *argument_line.split()], cpu_timeout=cpu_timeout)
        if usage.cpu_seconds < cpu_timeout:
            cpu_timeout = usage.cpu_seconds
            description = f"{peer.name} {usage.cpu_seconds:.1f}"
    return description


def measure_job(job, include_peers):
    """Time the Python call and the command of `job` at each of its sizes, and print its table row."""
    # The calls run first, and compile most of the kernels that the commands need.
    call_seconds = measure_calls(job) if job.call else []
    peers = [peer for peer in job.peers if include_peers and check_peer(peer.requirement, peer.runner)]
    command_cells = []
    peak_memory_cell = ""
    if job.command:
        for size, command_line in zip(job.sizes, prepare_template(job.command, job.sizes), strict=True):
            usage = measure_once([*BYCHANCE_COMMAND, *command_line.split()])
            command_cell = f"{usage.cpu_seconds:.1f}"
            if peers:
                command_cell += f" ({describe_fastest_peer(peers, size, PEER_TIMEOUT_FACTOR * usage.cpu_seconds)})"
            command_cells.append(command_cell)
            peak_memory_cell = f"{usage.peak_megabytes:,.0f}"
    print_table_row(
        job.name,
        "; ".join(f"{size:,}" for size in job.sizes),
        "; ".join(command_cells),
        "; ".join(f"{seconds:.2f}" for seconds in call_seconds),
        peak_memory_cell,
    )


def check_job_requirement(job):
    """Return whether the module or program that `job` requires, if any, is installed, and report it if not."""
    if not job.requirement or find_spec(job.requirement) or shutil.which(job.requirement):
        return True
    print(f"{job.requirement} is not installed, so this job is omitted: {job.name}", file=sys.stderr)
    return False


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keywords", nargs="*", help="run only the jobs whose names contain one of these")
    parser.add_argument("--inputs", type=Path, help="keep the inputs in this existing directory, for later runs")
    parser.add_argument("--sizes", type=int, nargs="+", help="use these sizes instead of each job's defaults")
    parser.add_argument("--peers", action="store_true", help="also time the fastest peer, which doubles the run time")
    options = parser.parse_args(arguments)

    start_time = time.perf_counter()
    jobs = [
        job._replace(sizes=options.sizes or job.sizes)
        for job in JOBS
        if matches_keywords(job.name, options.keywords) and check_job_requirement(job)
    ]
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(options.inputs or temporary_directory):
        write_missing_inputs(name for job in jobs for name in list_input_names(f"{job.command} {job.call}", job.sizes))
        print_table_header("Job", "Sizes", "Command, CPU s", "Function, CPU s", "MB")
        for job in jobs:
            measure_job(job, options.peers)
    print(f"\nThe run took {(time.perf_counter() - start_time) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
