"""Random sequence generators and independent reference implementations for the tests."""

import re
from itertools import pairwise

import numpy as np
import parasail
from Bio.Data.CodonTable import standard_dna_table

from bychance.homology.simulate import generate_random_codes, simulate_homolog
from bychance.sequences.alphabet import DNA, PROTEIN
from bychance.sequences.dna_block import to_dna_block
from bychance.sequences.matrix import SubstitutionMatrix
from bychance.sequences.sequence_set import SequenceSet

BLOSUM62_OPTIONS = {"matrix": "BLOSUM62", "gap_open": 11, "gap_extend": 1}


def generate_protein(rng, length):
    """Return a string of `length` amino acids drawn independently from the background frequencies."""
    return PROTEIN.decode(generate_random_codes(rng, PROTEIN, length))


def generate_dna(rng, length):
    """Return a string of `length` bases drawn independently and uniformly."""
    return DNA.decode(generate_random_codes(rng, DNA, length))


def mutate_sequence(rng, sequence, identity, alphabet=PROTEIN):
    """Return a simulated homologue of the string `sequence`, with about the fraction `identity` conserved."""
    matrix = SubstitutionMatrix.from_match(2, -3) if alphabet is DNA else SubstitutionMatrix.from_name("BLOSUM62")
    codes = alphabet.encode(sequence.encode())
    return alphabet.decode(simulate_homolog(rng, codes, matrix, identity))


def back_translate(rng, protein):
    """Return DNA that encodes `protein` in the standard genetic code, choosing among synonymous codons uniformly."""
    codons = []
    for residue in protein:
        synonymous_codons = [
            codon for codon, amino_acid in standard_dna_table.forward_table.items() if amino_acid == residue
        ]
        codons.append(rng.choice(synonymous_codons))
    return "".join(codons)


def reverse_complement_text(sequence):
    return sequence[::-1].translate(str.maketrans("ACGT", "TGCA"))


def format_fasta(sequence_by_name):
    return "".join(f">{name}\n{sequence}\n" for name, sequence in sequence_by_name.items())


def create_parasail_scorer(scheme):
    """Return a function of `(query, target)` that computes the Smith-Waterman score under `scheme` with parasail."""
    symbols = scheme.matrix.alphabet.standard_symbols
    matrix = parasail.matrix_create(symbols, 0, 0)
    for (row, column), score in np.ndenumerate(scheme.matrix.scores[: len(symbols), : len(symbols)]):
        matrix.set_value(column, row, int(score))
    # parasail's gap opening penalty includes the gap's first residue.
    gap_open = scheme.gap_open + scheme.gap_extend
    return lambda query, target: parasail.sw(query, target, gap_open, scheme.gap_extend, matrix).score


def _expand_cigar(cigar_runs, query, target):
    """Return the alignment's columns as symbol pairs, asserting that `cigar_runs` consume both sequences entirely."""
    query_residues = iter(query)
    target_residues = iter(target)
    columns = []
    for run_length, operation in cigar_runs:
        for _ in range(run_length):
            query_symbol = "-" if operation == "D" else next(query_residues)
            target_symbol = "-" if operation == "I" else next(target_residues)
            columns.append((query_symbol, target_symbol))
    assert not [*query_residues, *target_residues]
    return columns


def assert_hit_is_consistent(hit, query, target, scheme):
    """Assert that the coordinates, CIGAR string, score and counts of `hit` describe one alignment under `scheme`."""
    query_segment = query[hit["qstart"] - 1 : hit["qend"]]
    if hit["sstrand"] == "minus":
        target_segment = reverse_complement_text(target[hit["send"] - 1 : hit["sstart"]])
    else:
        target_segment = target[hit["sstart"] - 1 : hit["send"]]
    cigar_runs = [(int(length), operation) for length, operation in re.findall(r"(\d+)([MID])", hit["cigar"])]
    assert cigar_runs[0][1] == cigar_runs[-1][1] == "M"
    columns = _expand_cigar(cigar_runs, query_segment, target_segment)

    encode_symbol = scheme.matrix.alphabet.symbols.index
    pair_scores = [
        int(scheme.matrix.scores[encode_symbol(query_symbol), encode_symbol(target_symbol)])
        for query_symbol, target_symbol in columns
        if "-" not in (query_symbol, target_symbol)
    ]
    gap_lengths = [length for length, operation in cigar_runs if operation != "M"]
    gap_penalty = len(gap_lengths) * scheme.gap_open + sum(gap_lengths) * scheme.gap_extend
    assert hit["score"] == sum(pair_scores) - gap_penalty
    assert hit["length"] == len(columns)
    assert hit["gapopen"] == len(gap_lengths)
    assert hit["gaps"] == sum(gap_lengths)
    assert hit["nident"] == sum(query_symbol == target_symbol for query_symbol, target_symbol in columns)
    assert hit["positive"] == sum(score > 0 for score in pair_scores)
    assert hit["mismatch"] == len(pair_scores) - hit["nident"]
    assert hit["qseq"] == "".join(query_symbol for query_symbol, _ in columns)
    assert hit["sseq"] == "".join(target_symbol for _, target_symbol in columns)


def encode_dna_block(sequences):
    """Convert a list of DNA strings to a `DnaBlock`."""
    titles = ["x"] * len(sequences)
    return to_dna_block(SequenceSet.pack(DNA, titles, [sequence.encode() for sequence in sequences]))


def decode_dna_block(bases):
    """Convert the `DnaBlock` `bases` to a list of strings, with N for an unknown base."""
    return ["".join("ACGTN"[code] for code in bases.codes[start : end - 1]) for start, end in pairwise(bases.offsets)]
