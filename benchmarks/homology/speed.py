"""Time the exact search beside its peers on one thread, and also on two threads, at start-up and on a long pair."""

import argparse
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

import bychance
from benchmarks.common import (
    BYCHANCE_COMMAND,
    check_peer_programs,
    count_residues,
    format_target_status,
    get_peer_python,
    has_peer_module,
    measure_command,
    print_table_header,
    print_table_row,
    read_search_records,
    read_search_sequences,
    report_missing_peer,
    write_fasta_records,
)
from benchmarks.homology import exact_peers
from benchmarks.sequences import generate_sequence, mutate_dna
from bychance.kernel import list_supported_instruction_sets
from bychance.sequences.alphabet import DNA

# The AVX2 run compiles for a processor without AVX-512, which also limits it to 16 vector registers.
_ENVIRONMENT_BY_INSTRUCTION_SET = {"avx512": {}, "avx2": {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+avx2"}}
_MIN_SPEEDUP_BY_INSTRUCTION_SET = {"avx512": 5, "avx2": 3}
_MIN_TWO_THREAD_SPEEDUP = 1.8
_MAX_THREAD_REPEATS = 2
_QUERY_FILENAMES = {"protein": "uniprot_queries.faa.gz", "dna": "bacillus_cp040672_genes.fna.gz"}
_DATABASE_FILENAMES = {"protein": "uniprot_sample.faa.gz", "dna": "bsubtilis_genome.fna.gz"}
_SCORING_OPTIONS = {"protein": {"matrix": "BLOSUM62", "gap_open": 11, "gap_extend": 1}, "dna": {}}
_SSEARCH_SCORING_FLAGS = {"protein": "-p -s BP62", "dna": "-n -r +2/-3 -f -5 -g -2"}


class Workload(NamedTuple):
    """The inputs of one search."""

    alphabet: str
    queries_path: Path
    database_path: Path


def build_search_command(workload, thread_count=1):
    """Return the bychance command that searches `workload` with the same scoring as the peers."""
    scoring_options = _SCORING_OPTIONS[workload.alphabet]
    scoring_flags = [f"--{name.replace('_', '-')}={value}" for name, value in scoring_options.items()]
    search_flags = ["--score=best", "--evalue=0.001", f"--threads={thread_count}"]
    return [*BYCHANCE_COMMAND, "search", workload.queries_path, workload.database_path, *scoring_flags, *search_flags]


def build_peer_commands(workload):
    """Return the command that searches `workload` for each installed peer, by name, and report the missing peers."""
    paths = workload.queries_path, workload.database_path
    libraries = [
        ("parasail", sys.executable, find_spec("parasail") is not None),
        ("pyopal", get_peer_python(), has_peer_module("pyopal")),
    ]
    command_by_peer = {}
    for library, interpreter, is_installed in libraries:
        if is_installed:
            command_by_peer[library] = [interpreter, exact_peers.__file__, library, workload.alphabet, *paths]
        else:
            report_missing_peer(library)
    if check_peer_programs("ssearch36"):
        flags = f"-q -T 1 -m 8 -E 0.001 {_SSEARCH_SCORING_FLAGS[workload.alphabet]}"
        command_by_peer["ssearch36"] = ["ssearch36", *flags.split(), *paths]
    return command_by_peer


def get_peer_output_path(workload, peer):
    return workload.queries_path.with_name(f"{workload.alphabet}.{peer}")


def write_workload(directory, alphabet, query_count):
    """Write the first `query_count` queries and the database for `alphabet`. Return the `Workload` and its DP cells."""
    queries = read_search_records(_QUERY_FILENAMES[alphabet])[:query_count]
    targets = read_search_records(_DATABASE_FILENAMES[alphabet])
    queries_path = write_fasta_records(queries, directory / f"{alphabet}_queries.fa")
    database_path = write_fasta_records(targets, directory / f"{alphabet}_database.fa")
    strand_count = 2 if alphabet == "dna" else 1
    cell_count = count_residues(queries) * count_residues(targets) * strand_count
    return Workload(alphabet, queries_path, database_path), cell_count


def print_peer_rows(workload, cell_count, instruction_sets, repeat_count):
    """Print the time and throughput on `workload` of each peer, and of bychance with each of `instruction_sets`."""

    def format_time_cells(seconds):
        return f"{seconds:.2f}", f"{cell_count / seconds / 1e9:.1f}"

    peer_seconds = []
    for peer, command in build_peer_commands(workload).items():
        seconds = measure_command(command, get_peer_output_path(workload, peer), repeats=1).cpu_seconds
        peer_seconds.append(seconds)
        print_table_row(workload.alphabet, peer, *format_time_cells(seconds), "", "")
    for instruction_set in instruction_sets:
        environment = _ENVIRONMENT_BY_INSTRUCTION_SET[instruction_set]
        usage = measure_command(build_search_command(workload), repeats=repeat_count, environment=environment)
        speedup_cells = "", ""
        if peer_seconds:
            speedup = min(peer_seconds) / usage.cpu_seconds
            min_speedup = _MIN_SPEEDUP_BY_INSTRUCTION_SET[instruction_set]
            speedup_cells = f"{speedup:.1f}", f"{min_speedup}: {format_target_status(speedup >= min_speedup)}"
        time_cells = format_time_cells(usage.cpu_seconds)
        print_table_row(workload.alphabet, f"bychance, {instruction_set}", *time_cells, *speedup_cells)


def print_thread_scaling_table(directory, protein_workload, dna_workload, long_query_length, repeat_count):
    """Print the elapsed time on one and two threads for few protein queries, many, and one long DNA query."""
    protein_queries = read_search_records(_QUERY_FILENAMES["protein"])
    protein_queries_path = write_fasta_records(protein_queries, directory / "all_protein_queries.fa")
    long_query = "".join(read_search_sequences(_QUERY_FILENAMES["dna"]))[:long_query_length]
    long_query_path = write_fasta_records([("genes", long_query)], directory / "long_query.fa")
    workload_by_name = {
        "The protein run": protein_workload,
        f"All {len(protein_queries)} protein queries": protein_workload._replace(queries_path=protein_queries_path),
        f"One {long_query_length / 1000:g} kb query, the genome": dna_workload._replace(queries_path=long_query_path),
    }
    print_table_header("Job", "One thread, s", "Two threads, s", "Ratio", "Target")
    for job_name, workload in workload_by_name.items():
        one_thread_seconds = measure_command(build_search_command(workload, 1), repeats=repeat_count).wall_seconds
        two_thread_seconds = measure_command(build_search_command(workload, 2), repeats=repeat_count).wall_seconds
        speedup = one_thread_seconds / two_thread_seconds
        target_cell = f"{_MIN_TWO_THREAD_SPEEDUP}: {format_target_status(speedup >= _MIN_TWO_THREAD_SPEEDUP)}"
        time_cells = f"{one_thread_seconds:.2f}", f"{two_thread_seconds:.2f}"
        print_table_row(job_name, *time_cells, f"{speedup:.2f}", target_cell)


def print_startup_and_memory_table(directory, pair_length, repeat_count):
    """Print the time of two tiny commands, and the peak memory for aligning two homologues of `pair_length` bases."""
    proteins = read_search_records(_QUERY_FILENAMES["protein"])
    protein_paths = [write_fasta_records([proteins[index]], directory / f"protein{index}.fa") for index in range(2)]
    rng = np.random.default_rng(0)
    ancestor = generate_sequence(rng, DNA, pair_length)
    ancestor_path = write_fasta_records([("x", ancestor)], directory / "ancestor.fa")
    homologue_path = write_fasta_records([("x", mutate_dna(rng, ancestor, 0.9))], directory / "homologue.fa")

    print_table_header("Job", "Seconds", "MB", "Target")
    startup_jobs = [("`--help`", ["--help"], 0.2), ("`align`, two proteins", ["align", *protein_paths], 1.5)]
    for job_name, job_arguments, max_seconds in startup_jobs:
        seconds = measure_command([*BYCHANCE_COMMAND, *job_arguments], repeats=repeat_count).wall_seconds
        target_cell = f"{max_seconds} s: {format_target_status(seconds <= max_seconds)}"
        print_table_row(job_name, f"{seconds:.2f}", "", target_cell)
    usage = measure_command([*BYCHANCE_COMMAND, "align", ancestor_path, homologue_path], repeats=repeat_count)
    print_table_row(
        f"`align`, two related {pair_length / 1000:g} kb sequences",
        f"{usage.wall_seconds:.2f}",
        f"{usage.peak_megabytes:.0f}",
        f"500 MB: {format_target_status(usage.peak_megabytes <= 500)}",
    )


def has_same_scores(workload, peer_output_path):
    """Return whether each query's unmasked maximum score, and for proteins its sum of scores, equals the peer's.

    `peer_output_path` is the output of `exact_peers.py` on `workload`.
    """
    expected_maxima, expected_sums = np.loadtxt(peer_output_path, int, ndmin=2).T.tolist()
    is_protein = workload.alphabet == "protein"
    hsps = bychance.search(
        workload.queries_path,
        workload.database_path,
        mask=False,
        score="best",
        evalue=np.inf if is_protein else 1000,
        **_SCORING_OPTIONS[workload.alphabet],
    ).hits
    pair_scores = hsps.select("qindex", "sindex", "score").group_by("qindex", "sindex").max()
    maxima = pair_scores.group_by("qindex").max().sort("qindex")["score"].to_list()
    sums = pair_scores.group_by("qindex").sum().sort("qindex")["score"].to_list()
    return maxima == expected_maxima and (not is_protein or sums == expected_sums)


def main(arguments=None):
    all_instruction_sets = list(_ENVIRONMENT_BY_INSTRUCTION_SET)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--protein-queries", type=int, default=50)
    parser.add_argument("--dna-queries", type=int, default=10)
    parser.add_argument("--long-query-length", type=int, default=20_000, help="bases in the two-thread DNA query")
    parser.add_argument("--pair-length", type=int, default=100_000, help="bases in each sequence of the long pair")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each bychance command; at most 2 for threads")
    parser.add_argument(
        "--instruction-sets",
        nargs="+",
        choices=all_instruction_sets,
        default=all_instruction_sets,
        help="time only these, if the processor supports them",
    )
    options = parser.parse_args(arguments)

    instruction_sets = [name for name in options.instruction_sets if name in list_supported_instruction_sets()]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        # This runs first, while this process is small, because a child's peak memory starts from its parent's.
        print_startup_and_memory_table(directory, options.pair_length, options.repeats)

        print_table_header("Run", "Tool", "CPU s", "10⁹ cells a second", "Times the fastest peer", "Target")
        workloads = []
        for alphabet, query_count in (("protein", options.protein_queries), ("dna", options.dna_queries)):
            workload, cell_count = write_workload(directory, alphabet, query_count)
            print_peer_rows(workload, cell_count, instruction_sets, options.repeats)
            workloads.append(workload)

        thread_repeat_count = min(options.repeats, _MAX_THREAD_REPEATS)
        print_thread_scaling_table(directory, *workloads, options.long_query_length, thread_repeat_count)
        for workload in workloads:
            parasail_output_path = get_peer_output_path(workload, "parasail")
            if parasail_output_path.exists():
                target_status = format_target_status(has_same_scores(workload, parasail_output_path))
                print(f"\nScores of the {workload.alphabet} run equal parasail's: {target_status}")


if __name__ == "__main__":
    main()
