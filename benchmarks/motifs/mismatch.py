"""Measure the false positive rates of `motifs find` and `enrich` when the controls have a different GC content."""

import argparse

import numpy as np

import bychance
from benchmarks.common import format_target_status, print_table_header, print_table_row
from benchmarks.motifs.common import MAX_FALSE_POSITIVE_RATE, has_significant_evalue, has_significant_qvalue
from bychance.motifs.simulate import simulate_sequences

SEQUENCE_LENGTH = 150
GC_FRACTION = 0.5
CONTROLS_PER_SEQUENCE = 3


def run_trial(gc_difference, seed, sequence_count, known_motifs):
    """Return whether `find_motifs`, and whether `enrich_motifs`, reports a significant motif in random DNA.

    The controls' GC content is `gc_difference` percentage points higher for an even `seed`, and lower for an odd one.
    """
    rng = np.random.default_rng([gc_difference, seed])
    sign = -1 if seed % 2 else 1
    control_gc_fraction = GC_FRACTION + sign * gc_difference / 100
    sequences = simulate_sequences(rng, sequence_count, SEQUENCE_LENGTH, [], GC_FRACTION)
    controls = simulate_sequences(rng, CONTROLS_PER_SEQUENCE * sequence_count, SEQUENCE_LENGTH, [], control_gc_fraction)
    discovery = bychance.find_motifs(sequences, controls, count=3, known="none", threads=1)
    enrichment = bychance.enrich_motifs(sequences, controls, known=known_motifs, threads=1)
    return has_significant_evalue(discovery.motifs), has_significant_qvalue(enrichment.motifs)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=12, help="data sets per GC difference")
    parser.add_argument("--sequences", type=int, default=500, help="sequences per data set, excluding controls")
    parser.add_argument("--gc-differences", type=int, nargs="+", default=[2, 4, 6, 8, 10], help="in percentage points")
    options = parser.parse_args(arguments)
    known_motifs = bychance.load_motifs("vertebrates")[::4]

    print_table_header("Points of GC apart", "Sets", "`find`", "`enrich`")
    total_counts = np.zeros(2, int)
    for gc_difference in options.gc_differences:
        outcomes = [run_trial(gc_difference, seed, options.sequences, known_motifs) for seed in range(options.sets)]
        false_positive_counts = np.sum(outcomes, axis=0)
        print_table_row(gc_difference, options.sets, *false_positive_counts)
        total_counts += false_positive_counts
    total_set_count = options.sets * len(options.gc_differences)
    false_positive_rates = total_counts / total_set_count
    print_table_row("All", total_set_count, *(f"{rate:.1%}" for rate in false_positive_rates))
    print(f"\nAt most 7%: {format_target_status(false_positive_rates.max() <= MAX_FALSE_POSITIVE_RATE)}")


if __name__ == "__main__":
    main()
