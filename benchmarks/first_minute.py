"""Time a tiny search and the demo, with an empty kernel cache and with a warm one. Needs no real data."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import (
    BYCHANCE_COMMAND,
    format_target_status,
    matches_keywords,
    measure_command,
    measure_first_run,
    print_table_header,
    print_table_row,
)
from bychance.formats.sequences import write_fasta
from bychance.homology.simulate import simulate_families
from bychance.stats import scoring_scheme


def write_search_inputs(directory):
    """Write one protein query, and a database of 2 homologues and 50 decoys, to `directory`. Return both paths."""
    paths = directory / "queries.fa", directory / "database.fa"
    sequence_sets = simulate_families(np.random.default_rng(0), scoring_scheme().matrix, 1, (0.8, 0.5), 50)
    for path, sequences in zip(paths, sequence_sets, strict=True):
        with path.open("w") as fasta_file:
            write_fasta(sequences, fasta_file)
    return paths


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keywords", nargs="*", help="run only the jobs whose names contain one of these")
    parser.add_argument("--search-repeats", type=int, default=7, help="runs of the search with a warm cache")
    parser.add_argument("--demo-repeats", type=int, default=3, help="runs of the demo with a warm cache")
    options = parser.parse_args(arguments)

    with tempfile.TemporaryDirectory() as directory:
        search_command = [*BYCHANCE_COMMAND, "search", *write_search_inputs(Path(directory))]
        demo_command = [*BYCHANCE_COMMAND, "demo", "-o", Path(directory, "demo")]
        jobs = [
            ("First search", partial(measure_first_run, search_command), 8.5),
            ("First search, one thread", partial(measure_first_run, [*search_command, "--threads", 1]), None),
            ("Later search", partial(measure_command, search_command, repeats=options.search_repeats), 0.6),
            ("First demo", partial(measure_first_run, demo_command), 90),
            ("Later demo", partial(measure_command, demo_command, repeats=options.demo_repeats), 10),
        ]
        print_table_header("Job", "Seconds", "CPU seconds", "Target")
        for job_name, measure_job, max_seconds in jobs:
            if not matches_keywords(job_name, options.keywords):
                continue
            usage = measure_job()
            target_cell = ""
            if max_seconds:
                target_cell = f"{max_seconds} s: {format_target_status(usage.wall_seconds <= max_seconds)}"
            print_table_row(job_name, f"{usage.wall_seconds:.2f}", f"{usage.cpu_seconds:.2f}", target_cell)


if __name__ == "__main__":
    main()
