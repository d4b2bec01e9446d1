"""Measure the single-threaded CPU time of `motifs find`, report included, by input size and against STREME."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import (
    BYCHANCE_COMMAND,
    format_target_status,
    measure_command,
    print_table_header,
    print_table_row,
    write_fasta_records,
)
from benchmarks.motifs.common import (
    LARGE_DATASET,
    add_datasets_option,
    check_peer_program,
    get_dataset_path,
    load_scoring_module,
    run_streme,
    select_datasets,
)

SMALL_PEAK_COUNT = 50
REDRAWN_BASE_STRIDE = 8
MIN_SPEEDUP = 6


def measure_motif_discovery(fasta_path, work_directory, repeats):
    """Return the `ResourceUsage` of the fastest of `repeats` runs of `motifs find` for three motifs in `fasta_path`."""
    flags = ["-o", work_directory / "out", "--count=3", "--threads=1"]
    return measure_command([*BYCHANCE_COMMAND, "motifs", "find", fasta_path, *flags], repeats=repeats)


def simulate_diverged_copies(peaks, copy_count):
    """Return `copy_count` copies of `peaks` with every eighth base redrawn, so that none counts as a duplicate."""
    rng = np.random.default_rng(0)
    copies = []
    for peak in peaks * copy_count:
        ascii_codes = np.frombuffer(peak.encode(), np.uint8).copy()
        redrawn_codes = ascii_codes[rng.integers(REDRAWN_BASE_STRIDE) :: REDRAWN_BASE_STRIDE]
        redrawn_codes[:] = rng.choice(list(b"ACGT"), len(redrawn_codes))
        copies.append(ascii_codes.tobytes().decode())
    return copies


def benchmark_input_sizes(options, work_directory):
    """Print the CPU time and memory for 50 FOXA1 peaks, for half of the large data set, and for copies of that half."""
    all_peaks = load_scoring_module().read_fasta(get_dataset_path(LARGE_DATASET))
    peaks = all_peaks[::2][: options.max_peaks]
    copies = simulate_diverged_copies(peaks, options.copies)
    print_table_header("FOXA1 peaks", "CPU s", "MB", "Target")
    for sequences, max_cpu_seconds in ((peaks[:SMALL_PEAK_COUNT], 2), (peaks, 5), (copies, 50)):
        fasta_path = write_fasta_records(enumerate(sequences), work_directory / "peaks.fa")
        usage = measure_motif_discovery(fasta_path, work_directory, options.repeats)
        target_cell = f"{max_cpu_seconds} s: {format_target_status(usage.cpu_seconds <= max_cpu_seconds)}"
        print_table_row(f"{len(sequences):,}", f"{usage.cpu_seconds:.1f}", f"{usage.peak_megabytes:.0f}", target_cell)


def benchmark_against_streme(options, work_directory):
    """Print the CPU time of bychance and of STREME on the training half of each real data set but the tiny ones."""
    print_table_header("Half of the set", "CPU s", "STREME's")
    training_path = work_directory / "train.fa"
    timings = []
    for name, dataset in select_datasets(options.datasets).items():
        if "tiny" in dataset["kind"]:
            continue
        load_scoring_module().split(get_dataset_path(name), work_directory)
        cpu_seconds = measure_motif_discovery(training_path, work_directory, options.repeats).cpu_seconds
        streme_seconds = run_streme(training_path, work_directory / "streme").cpu_seconds
        timings.append((cpu_seconds, streme_seconds))
        print_table_row(name, f"{cpu_seconds:.1f}", f"{streme_seconds:.1f}")
    mean_seconds, mean_streme_seconds = np.mean(timings, axis=0)
    print_table_row("Mean", f"{mean_seconds:.2f}", f"{mean_streme_seconds:.2f}")
    speedup = mean_streme_seconds / mean_seconds
    print(f"\n{speedup:.1f} times as fast; six: {format_target_status(speedup >= MIN_SPEEDUP)}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-peaks", type=int, help="FOXA1 peaks in the second row (default: half of the data set)")
    parser.add_argument("--copies", type=int, default=10, help="copies of those peaks in the third row")
    parser.add_argument("--repeats", type=int, default=2, help="runs of each bychance command")
    add_datasets_option(parser)
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as work_directory:
        benchmark_input_sizes(options, Path(work_directory))
        if check_peer_program("streme"):
            benchmark_against_streme(options, Path(work_directory))


if __name__ == "__main__":
    main()
