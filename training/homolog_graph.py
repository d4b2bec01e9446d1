"""Align a non-redundant set of proteins with each other, as the training data of `training/networks.py`.

    BYCHANCE_DATA=... python -m training.homolog_graph SWISS_PROT.fasta GRAPH.npz

Proteins with a hit to any SCOP40 domain of the benchmark's superfamilies are left out.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import bychance
from bychance.formats.sequences import read_records
from bychance.sequences.alphabet import PROTEIN
from training.null_samples import split_scop40
from training.redundancy import select_distinct

_BATCH_COUNT = 8
"""Each batch of queries is searched against itself and the later ones, so that few pairs are aligned twice."""


def select_training_proteins(path):
    proteins = [residues for _, residues in read_records(path)]
    shuffled = [proteins[index] for index in np.random.default_rng(0).permutation(len(proteins))]
    proteins = select_distinct(shuffled, 0.04, min_length=40, max_length=1500)
    held_out = set(bychance.search(split_scop40()[1], proteins, mode="fast", evalue=0.01, max_hsps=1).hits["sindex"])
    return [residues for index, residues in enumerate(proteins) if index not in held_out]


def align_all_pairs(proteins):
    """Return one HSP for each homologous pair of `proteins`."""
    batch_size = -(-len(proteins) // _BATCH_COUNT)
    tables = []
    for start in range(0, len(proteins), batch_size):
        queries = proteins[start : start + batch_size]
        result = bychance.search(
            queries, proteins[start:], mode="fast", evalue=0.002, db_size=len(proteins), max_hsps=1
        )
        hsps = result.hits.filter(pl.col("qindex") < pl.col("sindex"))
        tables.append(hsps.select(pl.col("qindex", "sindex") + start, "qstart", "sstart", "cigar"))
    return pl.concat(tables)


def write_graph(proteins, hsps, path):
    """Store `proteins`, and the ungapped segments of their `hsps`."""

    def compute_run_starts(start_column, skipped_operation):
        advances = pl.col("length") * (pl.col("operation") != skipped_operation)
        return (advances.cum_sum() - advances).over("pair") + pl.col(start_column) - 1

    segments = (
        hsps.with_row_index("pair")
        .with_columns(run=pl.col("cigar").str.extract_all(r"\d+\D"))
        .explode("run")
        .with_columns(length=pl.col("run").str.head(-1).cast(int), operation=pl.col("run").str.tail(1))
        .with_columns(first_start=compute_run_starts("qstart", "D"), second_start=compute_run_starts("sstart", "I"))
        .filter(operation="M")
    )
    np.savez_compressed(
        path,
        codes=PROTEIN.encode("".join(proteins).encode()),
        lengths=list(map(len, proteins)),
        first_proteins=hsps["qindex"],
        second_proteins=hsps["sindex"],
        segment_counts=np.bincount(segments["pair"]),
        first_starts=segments["first_start"],
        second_starts=segments["second_start"],
        segment_lengths=segments["length"],
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("proteins", type=Path)
    parser.add_argument("graph", type=Path)
    options = parser.parse_args(arguments)
    proteins = select_training_proteins(options.proteins)
    hsps = align_all_pairs(proteins)
    write_graph(proteins, hsps, options.graph)
    print(f"{len(proteins):,} proteins, {sum(map(len, proteins)):,} residues, {len(hsps):,} pairs")


if __name__ == "__main__":
    main()
