"""Measure the search of a database that is larger than memory, and the costs of a search on a cluster."""

import argparse
import pickle
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from unittest import mock

from distributed import Client

import bychance
from benchmarks.common import (
    BYCHANCE_COMMAND,
    count_residues,
    format_target_status,
    measure_command,
    print_table_header,
    print_table_row,
    read_search_records,
)
from benchmarks.everything.inputs import ensure_inputs

UNIREF_TARGET_COUNT = 65_000_000
_FRAGMENT_LENGTH = 100
# The search estimates one fragment against 10 others at its length times (set-up cost + target residues). On Dask
# the task size is 10 times this constant, so each query becomes one task.
_CELLS_PER_TASK = _FRAGMENT_LENGTH * (200_000 + 1100) / 10


class PayloadMeasuringExecutor(ThreadPoolExecutor):
    """Records the pickled sizes of the first search task's job and target chunk, and the total of all results."""

    def __init__(self):
        super().__init__(max_workers=1)
        self.job_bytes = 0
        self.chunk_bytes = 0
        self.result_bytes = 0

    def submit(self, task, job, chunk, *other_arguments):
        # Measured before any task runs, because tasks fill the job's caches.
        if not self.job_bytes:
            self.job_bytes = len(pickle.dumps(job))
            self.chunk_bytes = len(pickle.dumps(chunk))
        future = super().submit(task, job, chunk, *other_arguments)
        future.add_done_callback(self._add_result_size)
        return future

    def _add_result_size(self, future):
        self.result_bytes += len(pickle.dumps(future.result()))


def measure_cpu_seconds(function, *arguments, **keyword_arguments):
    """Return the CPU seconds that all threads of this process spend on the call of `function`."""
    start_time = time.process_time()
    function(*arguments, **keyword_arguments)
    return time.process_time() - start_time


def print_streaming_table(query_path, database_path):
    """Print the time and peak memory of the `search` command, on one thread and on two."""
    print_table_header("Threads", "CPU s", "Elapsed s", "MB", "Under 1 GB")
    for thread_count in (1, 2):
        command = [*BYCHANCE_COMMAND, "search", query_path, database_path, f"--threads={thread_count}"]
        usage = measure_command(command, repeats=1)
        print_table_row(
            thread_count,
            f"{usage.cpu_seconds:.0f}",
            f"{usage.wall_seconds:.0f}",
            f"{usage.peak_megabytes:.0f}",
            format_target_status(usage.peak_megabytes < 1000),
        )


def print_throughput_rows(queries, targets):
    """Print each score's dynamic-programming cells per CPU second, with E-values for UniRef's size."""
    cell_count = count_residues(queries) * count_residues(targets)
    for score in ("sum", "best"):
        # An untimed call loads the kernels.
        bychance.search(queries[:10], targets, score=score)
        seconds = measure_cpu_seconds(
            bychance.search, queries, targets, score=score, db_size=UNIREF_TARGET_COUNT, threads=1
        )
        print_table_row(f"Billion cells a second, `--score {score}`", f"{cell_count / seconds / 1e9:.0f}")


def print_payload_rows(queries, targets):
    """Print the pickled sizes of what a search of `queries` against `targets` sends to its workers and receives."""
    with PayloadMeasuringExecutor() as executor:
        hits = bychance.search(queries, targets, db_size=UNIREF_TARGET_COUNT, executor=executor).hits
    bytes_per_residue = executor.chunk_bytes / count_residues(targets)
    print_table_row("MB sent once, for the queries and their statistics", f"{executor.job_bytes / 1e6:.1f}")
    print_table_row("Bytes sent once, for each letter of the targets", f"{bytes_per_residue:.2f}")
    print_table_row("Bytes returned for each alignment reported", f"{executor.result_bytes / len(hits):,.0f}")


def print_task_overhead_row(proteins, max_task_count):
    """Print Dask's CPU time per task, for up to `max_task_count` queries cut from the `(title, sequence)` `proteins`.

    The scheduler runs in this process, so its time is included with the client's.
    """
    fragments = [sequence[:_FRAGMENT_LENGTH] for _, sequence in proteins if len(sequence) >= _FRAGMENT_LENGTH]
    queries = fragments[:max_task_count]
    with (
        Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client,
        mock.patch("bychance.homology.scheduler._CELLS_PER_TASK", _CELLS_PER_TASK),
    ):
        seconds = measure_cpu_seconds(
            bychance.search, queries, queries[-10:], score="best", evalue=1e-6, executor=client
        )
        (task_count,) = client.run(lambda dask_worker: dask_worker.state.executed_count).values()
    print_table_row(
        "Milliseconds a task, in the client and the scheduler together",
        f"{1000 * seconds / task_count:.1f} ({task_count:,} tasks)",
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, help="keeps the simulated databases (2.3 GB) for later runs")
    parser.add_argument("--search-millions", type=int, default=2000, help="millions of residues to search")
    parser.add_argument("--read-millions", type=int, default=300, help="millions of residues to time the reader on")
    parser.add_argument("--queries", type=int, default=100, help="queries for the throughput and payload rows")
    parser.add_argument("--tasks", type=int, default=2000, help="single-query tasks to run on Dask")
    options = parser.parse_args(arguments)

    read_database_name = f"database_{options.read_millions}"
    search_database_name = f"database_{options.search_millions}"
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(options.directory or temporary_directory):
        ensure_inputs(["proteins_1", read_database_name, search_database_name])
        print_streaming_table("proteins_1", search_database_name)

        queries = read_search_records("uniprot_queries.faa.gz")[: options.queries]
        targets = read_search_records("uniprot_sample.faa.gz")
        print_table_header("Cost", "Measured")
        print_throughput_rows(queries, targets)
        print_payload_rows(queries, targets)
        millions_per_second = options.read_millions / measure_cpu_seconds(bychance.open_database, read_database_name)
        print_table_row("Million letters that the client reads a second", f"{millions_per_second:.0f}")
        print_task_overhead_row(targets, options.tasks)


if __name__ == "__main__":
    main()
