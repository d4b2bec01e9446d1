"""Detection of whether sequences are proteins or nucleic acids, from their residue composition."""

from typing import NamedTuple

import numpy as np

from bychance.errors import InputError
from bychance.formats.sequences import RecordBatch
from bychance.sequences.alphabet import DNA, PROTEIN, Alphabet

MIXED_ALPHABETS_HINT = "search DNA and proteins in separate runs, or specify --alphabet protein if all are proteins"
_MAX_SAMPLED_RECORDS = 1024
_MAX_SAMPLED_RESIDUES = 1 << 18
_MIN_DNA_BASE_COUNT = 40
_MIN_DNA_DISTINCT_BASES = 3
_CERTAIN_DNA_RATIO = 9
"""The ratio of bases to other residues at which a sample is certainly DNA."""
_PROBABLE_DNA_RATIO = 2
_MIN_DNA_RECORD_LENGTH = 60
"""A shorter record that consists of A, C, G and T could be a peptide."""


class _AlphabetEvidence(NamedTuple):
    base_count: int
    """The number of sampled residues that are A, C, G, T or U."""
    other_count: int
    """The number of other sampled residues, excluding N and X, which are placeholders in both alphabets."""
    certain_alphabet: Alphabet | None
    """None if the composition is inconclusive."""


def _count_sampled_symbols(batch: RecordBatch) -> np.ndarray:
    """Return the count of each of the 256 byte values in an evenly spaced sample of the residues of `batch`."""
    # The sample spans the whole batch, because its start may be a telomere or a run of N.
    record_step = 1 + len(batch.sequences) // _MAX_SAMPLED_RECORDS
    sampled_sequences = batch.sequences[::record_step]
    residue_step = 1 + sum(map(len, sampled_sequences)) // _MAX_SAMPLED_RESIDUES
    sample = b"".join(sequence[::residue_step] for sequence in sampled_sequences)
    return np.bincount(np.frombuffer(sample, np.uint8), minlength=256)


def _collect_evidence(batch: RecordBatch | Alphabet | None) -> _AlphabetEvidence:
    """Summarize the residue composition of `batch`. An `Alphabet` is taken as certain, and None as no evidence."""
    if not isinstance(batch, RecordBatch):
        return _AlphabetEvidence(0, 0, batch)
    symbol_counts = _count_sampled_symbols(batch)
    counts_by_base = symbol_counts[list(b"ACGTU")]
    base_count = int(counts_by_base.sum())
    placeholder_count = int(symbol_counts[list(b"NX")].sum())
    other_count = int(symbol_counts.sum()) - base_count - placeholder_count

    has_enough_bases = base_count >= max(_MIN_DNA_BASE_COUNT, _CERTAIN_DNA_RATIO * other_count)
    has_protein_only_symbol = symbol_counts[list(b"EFJLOPQZ")].any()
    # In a sample that is mostly bases, I is inosine.
    has_isoleucine = symbol_counts[ord("I")] > 0 and base_count < other_count
    certain_alphabet = None
    if has_enough_bases and np.count_nonzero(counts_by_base) >= _MIN_DNA_DISTINCT_BASES:
        certain_alphabet = DNA
    elif has_protein_only_symbol or has_isoleucine:
        certain_alphabet = PROTEIN
    return _AlphabetEvidence(base_count, other_count, certain_alphabet)


def detect_alphabets(
    first: RecordBatch | None, second: RecordBatch | Alphabet | None, default_alphabet: Alphabet | None
) -> tuple[Alphabet, Alphabet]:
    """Return the alphabets of the inputs `first` and `second`.

    An inconclusive input, such as a primer or a short peptide, takes the other input's alphabet. If both are
    inconclusive, they take `default_alphabet` or, if that is None, the alphabet that their pooled composition favours.
    """
    first_evidence = _collect_evidence(first)
    second_evidence = _collect_evidence(second)
    base_count = first_evidence.base_count + second_evidence.base_count
    other_count = first_evidence.other_count + second_evidence.other_count
    probable_alphabet = DNA if base_count >= _PROBABLE_DNA_RATIO * other_count else PROTEIN
    first_alphabet = first_evidence.certain_alphabet
    second_alphabet = second_evidence.certain_alphabet
    fallback_alphabet = first_alphabet or second_alphabet or default_alphabet or probable_alphabet
    return first_alphabet or fallback_alphabet, second_alphabet or fallback_alphabet


def require_no_dna(batch: RecordBatch) -> None:
    """Raise `InputError` if a record in a `batch` of proteins is DNA.

    Such a record would be read as alanines, cysteines, glycines and threonines, and would silently have no hits.
    """
    for record_index, sequence in enumerate(batch.sequences):
        if len(sequence) < _MIN_DNA_RECORD_LENGTH or sequence.lstrip(b"ACGTUN"):
            continue
        distinct_bases = set(sequence) - set(b"N")
        if len(distinct_bases) >= len(DNA.standard_symbols):
            location = batch.format_location(record_index)
            raise InputError(f"{location}: is DNA, but the other records are proteins; {MIXED_ALPHABETS_HINT}")
