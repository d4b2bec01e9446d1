"""Helpers for the motif benchmarks: the real data sets, their scoring module, STREME, and selection of parts."""

import csv
import functools
import importlib.util
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.common import get_data_path, measure_command
from bychance.formats.sequences import read_records

SIGNIFICANCE_LEVEL = 0.05
MAX_FALSE_POSITIVE_RATE = 0.07
"""The target for the fraction of null data sets that have any result at `SIGNIFICANCE_LEVEL`."""
LARGE_DATASET = "FOXA1_large"


@functools.cache
def read_dataset_index():
    """Return the rows of the real data's `index.tsv` as dictionaries, by data set name, except `LARGE_DATASET`."""
    with get_data_path("motifs", "data", "index.tsv").open() as index_file:
        rows = csv.DictReader(index_file, delimiter="\t")
        return {row["name"]: row for row in rows if row["name"] != LARGE_DATASET}


def select_datasets(requested_names):
    """Return the entries of `read_dataset_index()` in `requested_names`, or all if that is None, in index order."""
    datasets = read_dataset_index()
    if requested_names is None:
        return datasets
    unknown_names = sorted(set(requested_names) - set(datasets))
    if unknown_names:
        sys.exit(f"--datasets: unknown {', '.join(unknown_names)}; expected any of {', '.join(datasets)}")
    return {name: dataset for name, dataset in datasets.items() if name in requested_names}


def select_chip_seq_datasets(requested_names):
    """Return the entries of `select_datasets(requested_names)` that are ChIP-seq experiments."""
    datasets = select_datasets(requested_names)
    return {name: dataset for name, dataset in datasets.items() if dataset["kind"].startswith("chip-seq")}


def add_datasets_option(parser):
    parser.add_argument("--datasets", nargs="+", metavar="NAME", help="use only these real data sets of index.tsv")


def get_dataset_path(name):
    """Return the path of the FASTA file of the real data set `name`."""
    return get_data_path("motifs", "data", f"{name}.fa.gz")


def get_yeast_genome_path():
    return get_data_path("motifs", "data", "genome", "yeast_R64.fa.gz")


def read_yeast_genome():
    """Return the yeast genome as a dictionary from chromosome name to sequence."""
    return dict(read_records(get_yeast_genome_path()))


@functools.cache
def load_scoring_module():
    """Import the real data's `score.py`, which reads, shuffles and scores sequences independently of bychance."""
    spec = importlib.util.spec_from_file_location("score", get_data_path("motifs", "score.py"))
    module = importlib.util.module_from_spec(spec)
    previous_setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # Keep `__pycache__` out of the data directory.
    try:
        spec.loader.exec_module(module)
    finally:
        sys.dont_write_bytecode = previous_setting
    return module


def has_significant_evalue(table):
    """Return whether any row of the data frame `table` has an `evalue` below `SIGNIFICANCE_LEVEL`."""
    return (table["evalue"] < SIGNIFICANCE_LEVEL).any()


def has_significant_qvalue(table):
    """Return whether any row of the data frame `table` has a `qvalue` of at most `SIGNIFICANCE_LEVEL`."""
    return (table["qvalue"] <= SIGNIFICANCE_LEVEL).any()


def check_peer_program(program):
    """Return whether `program` is on PATH. If it is not, print that its results are omitted."""
    if shutil.which(program):
        return True
    print(f"\n{program} is not on PATH, so its results are omitted.")
    return False


def run_streme(fasta_path, output_path):
    """Write STREME's first three motifs in `fasta_path` to `output_path` in MEME format; return its `ResourceUsage`."""
    command = ["streme", "--p", fasta_path, "--dna", "--nmotifs", 3, "--text", "--verbosity", 1]
    return measure_command(command, output_path, repeats=1)


def run_selected_parts(parser, benchmarks_by_part, arguments):
    """Add the positional argument `parts` to `parser`, parse `arguments`, and run the selected parts (default: all).

    Each function in `benchmarks_by_part` is called with the parsed options and a shared temporary directory.
    """
    parser.add_argument("parts", nargs="*", choices=list(benchmarks_by_part), help="the parts to run (default: all)")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as work_directory:
        for part in options.parts or benchmarks_by_part:
            benchmarks_by_part[part](options, Path(work_directory))
