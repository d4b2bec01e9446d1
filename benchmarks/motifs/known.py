"""Benchmark known motifs: scanning speed against MOODS, lightmotif and memelite, and the accuracy of enrichment."""

import argparse
import importlib.util
import json
import sys
import time
from pathlib import Path

import numpy as np

import bychance
from benchmarks.common import (
    BYCHANCE_COMMAND,
    get_peer_python,
    has_peer_module,
    measure_command,
    print_table_header,
    print_table_row,
)
from benchmarks.motifs.common import (
    add_datasets_option,
    get_dataset_path,
    get_yeast_genome_path,
    has_significant_qvalue,
    run_selected_parts,
    select_chip_seq_datasets,
)
from benchmarks.motifs.scan_peers import MAX_PVALUE
from bychance.api.common.sequence_inputs import read_sequence_batch
from bychance.motifs.known.scan import build_log2_odds_pwm
from bychance.motifs.known.scanner import PwmScanner
from bychance.sequences.alphabet import DNA
from bychance.sequences.dna_block import to_dna_block

PEERS = ("MOODS", "lightmotif", "memelite")
BACKGROUND_COUNTS = {"A": 5, "C": 3, "G": 3, "T": 5}
"""Approximately the base composition of the yeast genome."""
STRAND_COUNT = 2
TOP_GROUP_COUNT = 3
MAX_NULL_PEAK_COUNT = 600


def find_peer_interpreters(peers):
    """Return the Python interpreter that runs each installed library in `peers`, and print which are missing."""
    interpreters = {}
    for peer in peers:
        if has_peer_module(peer):
            interpreters[peer] = get_peer_python()
        elif importlib.util.find_spec(peer):
            interpreters[peer] = sys.executable
        else:
            print(f"{peer} is not installed, so its rows are omitted. BYCHANCE_PEER_PYTHON can name its interpreter.")
    return interpreters


def measure_scanner(pwms, background, base_codes):
    """Return the hit count of `pwms` on both strands of `base_codes`, and the CPU seconds of the scan alone."""
    scanner = PwmScanner.from_pwms(pwms, background, MAX_PVALUE, STRAND_COUNT)
    scanner.find_hits(base_codes[:100])  # Load the kernels before timing.
    start_time = time.process_time()
    hit_count = len(scanner.find_hits(base_codes).position)
    return hit_count, time.process_time() - start_time


def benchmark_scan(options, work_directory):
    """Print each tool's site count, and the CPU time of its whole process and of its scan alone, for each motif set."""
    genome_path = options.genome or get_yeast_genome_path()
    base_codes = to_dna_block(read_sequence_batch(genome_path, "genome").pack(DNA)).codes
    background = np.array(list(BACKGROUND_COUNTS.values())) / sum(BACKGROUND_COUNTS.values())
    background_path = work_directory / "background"
    background_path.write_text("".join(f"{base} {count}\n" for base, count in BACKGROUND_COUNTS.items()))
    pwm_path = work_directory / "motifs.json"
    peer_output_path = work_directory / "peer"
    peer_interpreters = find_peer_interpreters(options.peers)

    print_table_header("Motifs", "Tool", "Sites", "Whole process, CPU s", "The scan alone, s")
    for motif_set in options.motifs:
        pwms = [build_log2_odds_pwm(motif, background) for motif in bychance.load_motifs(motif_set)]
        pwm_path.write_text(json.dumps([[pwm.tolist() for pwm in pwms], background.tolist()]))
        flags = ["--threads", 1, "--background", background_path]
        command = [*BYCHANCE_COMMAND, "motifs", "scan", motif_set, genome_path, *flags]
        usage = measure_command(command, repeats=options.repeats)
        site_count, scan_seconds = measure_scanner(pwms, background, base_codes)
        print_table_row(motif_set, "bychance", f"{site_count:,}", f"{usage.cpu_seconds:.1f}", f"{scan_seconds:.3f}")
        for peer, interpreter in peer_interpreters.items():
            command = [interpreter, "-m", "benchmarks.motifs.scan_peers", peer, pwm_path, genome_path]
            usage = measure_command(command, peer_output_path, repeats=1, environment={"NUMBA_NUM_THREADS": "1"})
            count_text, seconds_text = peer_output_path.read_text().split()
            print_table_row("", peer, f"{int(count_text):,}", f"{usage.cpu_seconds:.1f}", f"{float(seconds_text):.3f}")


def is_expected_family_enriched(dataset):
    """Return whether the JASPAR family of the index row `dataset` is in the top three groups of enriched motifs."""
    unversioned_ids = [matrix_id.split(".")[0] for matrix_id in dataset["expected_jaspar"].split(",")]
    expected_families = {motif.family for motif in bychance.load_motifs(unversioned_ids)}
    taxon = "fungi" if "yeast" in dataset["kind"] else "vertebrates"
    result = bychance.enrich_motifs(get_dataset_path(dataset["name"]), known=taxon, threads=1)
    top_group_ids = result.groups["id"].head(TOP_GROUP_COUNT).implode()
    top_motifs = result.motifs.filter(result.motifs["group"].is_in(top_group_ids))
    return not expected_families.isdisjoint(top_motifs["family"])


def count_false_enrichments(dataset_names):
    """Return how many data sets have a significant motif between random halves of their peaks.

    The result has one count for each parameter of `enrich_motifs` that can take the second half.
    """
    rng = np.random.default_rng(0)
    false_positive_counts = {"control": 0, "versus": 0}
    for name in dataset_names:
        peaks = read_sequence_batch(get_dataset_path(name), "peaks").sequences
        sampled_peaks = rng.permutation(peaks)[:MAX_NULL_PEAK_COUNT].tolist()
        for parameter in false_positive_counts:
            result = bychance.enrich_motifs(sampled_peaks[::2], **{parameter: sampled_peaks[1::2]}, threads=1)
            false_positive_counts[parameter] += has_significant_qvalue(result.motifs)
    return false_positive_counts


def benchmark_enrichment(options, work_directory):
    """Print the ChIP-seq sets in which `motifs enrich` misses the factor, its CPU time, and its false positives."""
    datasets = select_chip_seq_datasets(options.datasets)
    missed_names = [name for name, dataset in datasets.items() if not is_expected_family_enriched(dataset)]
    print(f"\nOf {len(datasets)} sets, those without the family in the first three groups: {missed_names}")

    peaks_path = get_dataset_path(options.timed_dataset)
    peak_count = len(read_sequence_batch(peaks_path, "peaks").sequences)
    command = [*BYCHANCE_COMMAND, "motifs", "enrich", peaks_path, "-o", work_directory, "--threads", 1]
    usage = measure_command(command, repeats=options.repeats)
    print(f"{peak_count:,} peaks take {usage.cpu_seconds:.1f} s.")

    false_positive_counts = count_false_enrichments(datasets)
    print(f"Of {len(datasets)} pairs of random halves, those with anything significant: {false_positive_counts}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--motifs", nargs="+", default=["vertebrates", "MA0139.2"], help="scan: JASPAR taxa or IDs")
    parser.add_argument("--genome", type=Path, help="scan: the FASTA file to scan (default: the yeast genome)")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="scan: the libraries to compare")
    add_datasets_option(parser)
    parser.add_argument("--timed-dataset", default="FOXA1", help="enrichment: the data set to time")
    parser.add_argument("--repeats", type=int, default=2, help="runs of each timed bychance command")
    run_selected_parts(parser, {"scan": benchmark_scan, "enrichment": benchmark_enrichment}, arguments)


if __name__ == "__main__":
    main()
