"""Compare EM on an importance sample of windows with EM on every window: CPU time, and the difference in the result."""

import argparse
import math
import time
from typing import NamedTuple

import numpy as np

from benchmarks.common import print_table_header, print_table_row
from benchmarks.motifs.common import get_dataset_path
from bychance.api.motifs.peaks import load_peaks
from bychance.motifs.discovery.em import create_unbiased_mixture, run_em, sample_windows
from bychance.motifs.discovery.seme import SAMPLING_RATE
from bychance.motifs.discovery.training import TrainingSet
from bychance.motifs.options import FindOptions
from bychance.motifs.simulate import build_matrix_from_pattern

CONSENSUS_BY_DATASET = {"FOXA1": "TGTTTACWYW", "ESR1": "AGGTCANNNTGACCT", "REST": "TCAGCACCNNGGACAG"}
INITIAL_CONSENSUS_PROBABILITY = 0.85
INITIAL_SITE_FRACTION = 0.002
BIAS_FEATURE_COUNT = 3


class EmMeasurement(NamedTuple):
    window_count: int
    cpu_seconds: float
    matrix: np.ndarray


def load_training_set(name):
    """Return the real data set `name` as an unranked, double-stranded `TrainingSet`."""
    peaks, controls = load_peaks(get_dataset_path(name), None, None, FindOptions())
    rank_bins = np.zeros(peaks.bases.sequence_count, np.int64)
    background = controls.fit_background(peaks.bases, True)
    return TrainingSet(peaks.bases, rank_bins, background, strand_count=2, max_width=30)


def measure_em(training_set, initial_matrix, sampling_rate):
    """Sample windows at `sampling_rate` (infinite for all) and run EM from `initial_matrix`, without bias features."""
    start_time = time.process_time()
    sample = sample_windows(training_set, initial_matrix, sampling_rate, np.random.default_rng(0))
    initial_mixture = create_unbiased_mixture(initial_matrix, INITIAL_SITE_FRACTION)
    is_bias_enabled = np.zeros(BIAS_FEATURE_COUNT, bool)
    mixture = run_em(sample, initial_mixture, is_bias_enabled, prior_site_count=0.0)
    return EmMeasurement(len(sample.start), time.process_time() - start_time, mixture.matrix)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    dataset_names = list(CONSENSUS_BY_DATASET)
    parser.add_argument("--datasets", nargs="+", choices=dataset_names, default=dataset_names, help="default: all")
    options = parser.parse_args(arguments)

    print_table_header("Set", "Windows sampled", "Plain EM, s", "Re-sampling, s", "Largest difference in a probability")
    for name in options.datasets:
        training_set = load_training_set(name)
        initial_matrix = build_matrix_from_pattern(CONSENSUS_BY_DATASET[name], INITIAL_CONSENSUS_PROBABILITY)
        measure_em(training_set, initial_matrix, 1.0)  # Load the kernels and fill the caches before timing.
        exhaustive = measure_em(training_set, initial_matrix, math.inf)
        sampled = measure_em(training_set, initial_matrix, SAMPLING_RATE)
        print_table_row(
            name,
            f"{sampled.window_count / exhaustive.window_count:.1%}",
            f"{exhaustive.cpu_seconds:.2f}",
            f"{sampled.cpu_seconds:.3f}",
            f"{np.abs(exhaustive.matrix - sampled.matrix).max():.3f}",
        )


if __name__ == "__main__":
    main()
