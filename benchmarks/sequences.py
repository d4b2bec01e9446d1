"""Real and simulated sequences that several benchmarks use as input."""

import numpy as np
from Bio.Seq import translate

from benchmarks.common import read_search_sequences
from bychance.homology.simulate import generate_random_codes, simulate_homolog
from bychance.sequences.alphabet import DNA
from bychance.sequences.matrix import SubstitutionMatrix


def sample_items(items, count):
    """Return `count` of `items` in a fixed random order, so that a smaller sample is a prefix of a larger one."""
    sample_indices = np.random.default_rng(1).permutation(len(items))[:count]
    return [items[index] for index in sample_indices]


def generate_sequence(rng, alphabet, length):
    """Return a string of `length` independent residues with the background frequencies of `alphabet`."""
    return alphabet.decode(generate_random_codes(rng, alphabet, length))


def mutate_dna(rng, sequence, identity):
    """Return a gapped homologue of the DNA string `sequence`, with about the fraction `identity` conserved."""
    matrix = SubstitutionMatrix.from_match(2, -3)
    return DNA.decode(simulate_homolog(rng, DNA.encode(sequence.encode()), matrix, identity))


def read_bacillus_genome():
    """Return the B. subtilis genome as an upper-case string."""
    return read_search_sequences("bsubtilis_genome.fna.gz")[0].upper()


def read_bacillus_contig(start, length):
    """Return `length` bases of the B. subtilis genome from offset `start`, or its last `length` if it ends sooner."""
    return read_bacillus_genome()[: start + length][-length:]


def sample_bacillus_proteins(count):
    """Return `(title, protein)` records for a fixed random sample of `count` translated B. subtilis genes."""
    genes = [gene for gene in read_search_sequences("bsubtilis_genes.fna.gz") if len(gene) % 3 == 0]
    return [(f"p{index}", translate(gene).replace("*", "")) for index, gene in enumerate(sample_items(genes, count))]
