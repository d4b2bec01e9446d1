"""Measure the false discovery rate of a planted motif's sites, and the estimated fraction of sequences with a site."""

import argparse
from typing import NamedTuple

import numpy as np

import bychance
from benchmarks.common import format_target_status, print_table_header, print_table_row
from bychance.motifs.simulate import build_matrix_from_pattern, simulate_sequences


class SimulationCase(NamedTuple):
    width: int
    consensus_probability: float
    site_fraction: float
    """The fraction of sequences that have a planted site."""
    sequence_count: int
    sequence_length: int
    gc_fraction: float


CASES = [
    SimulationCase(8, 0.95, 0.6, 2000, 60, 0.45),
    SimulationCase(10, 0.9, 0.4, 2000, 100, 0.45),
    SimulationCase(10, 0.9, 0.5, 1000, 200, 0.35),
    SimulationCase(12, 0.85, 0.2, 2000, 100, 0.6),
    SimulationCase(16, 0.85, 0.05, 2000, 100, 0.45),
    SimulationCase(20, 0.75, 0.3, 300, 200, 0.45),
]
NOMINAL_FDR = 0.1
MAX_FDR_RATIO = 1.5


def simulate_planted_sites(case, seed):
    """Return random sequences with a motif planted as in `case`, and the centre of each site, both by sequence name."""
    rng = np.random.default_rng([case.width, seed])
    consensus = "".join(rng.choice(list("ACGT"), case.width))
    matrix = build_matrix_from_pattern(consensus, case.consensus_probability)
    matrices_by_strand = (matrix, matrix[::-1, ::-1])
    background_sequences = simulate_sequences(rng, case.sequence_count, case.sequence_length, [], case.gc_fraction)
    sequences = {str(index): sequence for index, sequence in enumerate(background_sequences)}
    site_count = round(case.site_fraction * case.sequence_count)
    site_centres = {}
    for name in map(str, rng.choice(case.sequence_count, site_count, replace=False)):
        start = rng.integers(case.sequence_length - case.width)
        strand_matrix = matrices_by_strand[rng.integers(2)]
        site = "".join(rng.choice(list("ACGT"), p=column) for column in strand_matrix)
        sequences[name] = sequences[name][:start] + site + sequences[name][start + case.width :]
        site_centres[name] = start + case.width / 2
    return sequences, site_centres


def run_trial(case, seed):
    """Return the first discovered motif's site count, false site count, and estimated fraction of sequences.

    A reported site is false unless its centre is within half the motif's width of a planted site's.
    """
    sequences, site_centres = simulate_planted_sites(case, seed)
    result = bychance.find_motifs(sequences, count=1, known="none", site_fdr=NOMINAL_FDR, threads=1)
    false_site_count = 0
    for name, start, end in result.sites.select("chrom", "start", "end").iter_rows():
        if name not in site_centres or abs(site_centres[name] - (start + end) / 2) > case.width / 2:
            false_site_count += 1
    return len(result.sites), false_site_count, result.motifs[0, "sequence_share"]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3, help="trials per row")
    parser.add_argument("--max-cases", type=int, help="run only this many rows (default: all)")
    options = parser.parse_args(arguments)

    print_table_header("Width", "Sequences", "Planted share", "Estimated share", "Sites listed", "False")
    false_discovery_rates = []
    for case in CASES[: options.max_cases]:
        outcomes = [run_trial(case, seed) for seed in range(options.trials)]
        site_count, false_site_count, estimated_fraction = np.mean(outcomes, axis=0)
        false_discovery_rate = false_site_count / max(site_count, 1)
        false_discovery_rates.append(false_discovery_rate)
        print_table_row(
            case.width,
            case.sequence_count,
            f"{case.site_fraction:.0%}",
            f"{estimated_fraction:.0%}",
            f"{site_count:.0f}",
            f"{false_discovery_rate:.1%}",
        )
    target_status = format_target_status(max(false_discovery_rates) <= MAX_FDR_RATIO * NOMINAL_FDR)
    print(f"\nAt most {MAX_FDR_RATIO} times the stated {NOMINAL_FDR:.0%}: {target_status}")


if __name__ == "__main__":
    main()
