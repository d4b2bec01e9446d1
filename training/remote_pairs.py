"""Select the deep search's training set: unlabelled proteins with remote homologues that the default search finds.

    python -m training.remote_pairs DIRECTORY

The other training scripts run this with its default sizes if DIRECTORY does not contain its output.
"""

import argparse
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from Bio.Seq import Seq

import bychance
from benchmarks.common import read_search_records
from bychance.formats.sequences import read_records
from bychance.sequences.alphabet import PROTEIN
from bychance.sequences.sequence_set import SequenceSet
from training.redundancy import select_distinct

MAX_PROTEIN_LENGTH = 480
_MAX_EVALUE = 0.005
_MAX_REMOTE_IDENTITY = 35
_MIN_REMOTE_LENGTH = 40
_FAMILY_SIZE_EXPONENT = 1.5
_PROTEINS_FILE_NAME = "train.fa"
_HITS_FILE_NAME = "pairs.pq"


class TrainingSet(NamedTuple):
    proteins: SequenceSet
    hits: pl.DataFrame
    """The best HSP of each significant pair, in one direction. `qindex` and `sindex` are indices into `proteins`."""


def pack_proteins(proteins, titles=()):
    """Return the strings `proteins` as a `SequenceSet`."""
    return SequenceSet.pack(PROTEIN, titles, [residues.encode() for residues in proteins])


def read_proteins(*file_names):
    """Return the proteins in these files of the real data, followed by the translated genes of *B. subtilis*."""
    proteins = [residues for file_name in file_names for _, residues in read_search_records(file_name)]
    for _, gene in read_search_records("bsubtilis_genes.fna.gz"):
        codons = gene[: len(gene) // 3 * 3]
        proteins.append(str(Seq(codons).translate()).rstrip("*"))
    return proteins


def select_remote_hits(hits):
    return hits.filter(pl.col("pident") <= _MAX_REMOTE_IDENTITY, pl.col("length") >= _MIN_REMOTE_LENGTH)


def search_all_pairs(proteins, block_count):
    """Search each block of `proteins` against itself and the later blocks, so that most pairs are aligned only once."""
    tables = []
    block_size = math.ceil(len(proteins) / block_count)
    for start in range(0, len(proteins), block_size):
        queries = proteins[start : start + block_size]
        hits = bychance.search(queries, proteins[start:], evalue=_MAX_EVALUE, db_size=len(proteins), threads=1).hits
        hits = hits.filter(pl.col("qindex") < pl.col("sindex")).unique(["qindex", "sindex"], keep="first")
        pair_indices = pl.col("qindex", "sindex") + start
        tables.append(hits.select(pair_indices, "qstart", "sstart", "pident", "length", "evalue", "cigar"))
    return pl.concat(tables).sort("qindex", "sindex")


def select_proteins(proteins, hits, max_residue_count, unpaired_count):
    """Return the indices of `unpaired_count` random proteins, then of remote pairs, small families first."""
    remote_pairs = select_remote_hits(hits).select("qindex", "sindex").to_numpy()
    homologue_counts = np.bincount(hits.select("qindex", "sindex").to_numpy().ravel())
    family_sizes = homologue_counts[remote_pairs].max(axis=1)
    order = np.argsort(np.random.default_rng(0).random(len(remote_pairs)) * family_sizes**_FAMILY_SIZE_EXPONENT)
    ranked_indices = [*range(min(unpaired_count, len(proteins))), *remote_pairs[order].ravel().tolist()]
    protein_indices = np.array(list(dict.fromkeys(ranked_indices)))
    cumulative_lengths = np.cumsum([len(proteins[index]) for index in protein_indices])
    return protein_indices[cumulative_lengths <= max_residue_count]


def load_training_set(directory):
    """Return the training set in `directory`, after selecting one of the default size if there is none."""
    if not (directory / _HITS_FILE_NAME).exists():
        main([str(directory)])
    proteins = [residues for _, residues in read_records(directory / _PROTEINS_FILE_NAME)]
    return TrainingSet(pack_proteins(proteins), pl.read_parquet(directory / _HITS_FILE_NAME))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--residues", type=int, default=1_900_000, help="maximum total length of the proteins")
    parser.add_argument("--unpaired", type=int, default=500, help="proteins that are selected at random")
    parser.add_argument("--blocks", type=int, default=8, help="searches into which the comparison is divided")
    options = parser.parse_args(arguments)
    pool = select_distinct(read_proteins("ecoli_k12.faa.gz", "uniprot_sample.faa.gz"), max_length=MAX_PROTEIN_LENGTH)
    pool = [pool[index] for index in np.random.default_rng(0).permutation(len(pool))]
    hits = search_all_pairs(pool, options.blocks)
    protein_indices = select_proteins(pool, hits, options.residues, options.unpaired)
    new_indices = pl.col("qindex", "sindex").replace_strict(
        protein_indices, np.arange(len(protein_indices)), default=None
    )
    options.directory.mkdir(parents=True, exist_ok=True)
    fasta_records = (f">{new_index}\n{pool[index]}\n" for new_index, index in enumerate(protein_indices))
    (options.directory / _PROTEINS_FILE_NAME).write_text("".join(fasta_records))
    hits.with_columns(new_indices).drop_nulls().write_parquet(options.directory / _HITS_FILE_NAME)


if __name__ == "__main__":
    main()
