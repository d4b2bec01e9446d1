"""Rerun the kernel tests in subprocesses, with bounds checks and with each supported instruction set."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from bychance.kernel import list_supported_instruction_sets

VECTOR_KERNEL_TESTS = [
    "homology/test_alignment_kernels.py",
    "homology/test_exact_mode.py",
    "homology/test_forward.py",
    "homology/test_embedded.py",
    "homology/test_fast_mode.py::test_find_anchors_matches_naive_seed_search",
    "motifs/test_known.py::test_scan_motifs_matches_naive_scan_in_memory_and_streamed",
]
MOTIF_AND_SELECTION_TESTS = [
    "selection/test_randomisation.py::test_shuffle_is_restricted_to_random_regions",
    "selection/test_randomisation.py::test_shuffle_of_many_intervals_preserves_coverage_and_is_uniform",
    "selection/test_run.py::test_dnds_counts_bases_shared_by_isoforms_once",
    "api/test_motifs.py::test_find_command_reports_sites_in_genomic_coordinates",
    "api/test_motifs.py::test_find_motifs_accepts_ten_base_sequences_and_requires_two_controls",
    "motifs/test_known.py::test_compare_motifs_reports_offset_and_strand",
]
OUT_OF_BOUNDS_PROGRAM = """
import numba
import numpy as np
from bychance.simd import VECTOR_BYTES, load, reduce_max

@numba.njit
def load_past_end(array):
    return reduce_max(load(array, 1))

load_past_end(np.zeros(VECTOR_BYTES, np.int8))
"""


def assert_tests_pass_with_bounds_checks(test_ids, instruction_set):
    """Run pytest on `test_ids`, which are relative to this directory, with `instruction_set` and bounds checks."""
    environment = os.environ | {"BYCHANCE_SIMD": instruction_set, "NUMBA_BOUNDSCHECK": "1"}
    absolute_test_ids = [f"{Path(__file__).parent}/{test_id}" for test_id in test_ids]
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", "-k", "not 30000", *absolute_test_ids]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout[-4000:] + process.stderr[-4000:]


@pytest.mark.parametrize("instruction_set", list_supported_instruction_sets())
def test_vector_kernels_are_exact_and_in_bounds(instruction_set):
    assert_tests_pass_with_bounds_checks(VECTOR_KERNEL_TESTS, instruction_set)


def test_out_of_bounds_vector_load_raises_index_error_with_bounds_checks():
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    command = [sys.executable, "-c", OUT_OF_BOUNDS_PROGRAM]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert "IndexError" in process.stderr


def test_motif_and_selection_kernels_stay_in_bounds():
    widest_instruction_set = list_supported_instruction_sets()[0]
    assert_tests_pass_with_bounds_checks(MOTIF_AND_SELECTION_TESTS, widest_instruction_set)
