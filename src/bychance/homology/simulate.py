"""Random sequences and simulated homologues."""

from collections.abc import Sequence

import numpy as np

from bychance.inference.karlin import solve_ungapped_lambda
from bychance.sequences.alphabet import Alphabet, CodeArray
from bychance.sequences.matrix import SubstitutionMatrix
from bychance.sequences.sequence_set import SequenceSet

_GAPS_PER_SUBSTITUTION = 0.03


def build_typical_codes(alphabet: Alphabet, length: int) -> CodeArray:
    """Return `length` sorted codes, each as near to its background frequency as possible."""
    ends = np.round(np.cumsum(alphabet.background) * length).astype(int)
    return np.repeat(np.arange(len(ends), dtype=np.uint8), np.diff(ends, prepend=0))


def generate_random_codes(rng: np.random.Generator, alphabet: Alphabet, length: int) -> CodeArray:
    """Return `length` independent residues at the alphabet's background frequencies."""
    pool = build_typical_codes(alphabet, 1 << 14)
    return pool[rng.integers(0, len(pool), length, np.uint16)]


def simulate_homolog(
    rng: np.random.Generator, codes: CodeArray, matrix: SubstitutionMatrix, identity: float
) -> CodeArray:
    """Return a copy of `codes` with about this `identity`, with gaps and with `matrix`'s substitutions."""
    alphabet = matrix.alphabet
    size = len(alphabet.standard_symbols)
    lambda_ = solve_ungapped_lambda(*matrix.background_score_distribution)
    weights = alphabet.background * np.exp(lambda_ * matrix.scores[:size, :size])
    np.fill_diagonal(weights, 0)
    cumulative = (weights.cumsum(axis=1) / weights.sum(axis=1, keepdims=True))[:, :-1]
    substitutes = (rng.random((len(codes), 1)) > cumulative[codes]).sum(axis=1).astype(np.uint8)
    substituted = np.where(rng.random(len(codes)) < identity, codes, substitutes)

    gap_positions = np.flatnonzero(rng.random(len(codes)) < _GAPS_PER_SUBSTITUTION * (1 - identity))
    segments = np.split(substituted, gap_positions)
    for index, gap_length in enumerate(rng.geometric(0.4, len(gap_positions)), 1):
        with_insertion = np.concatenate([generate_random_codes(rng, alphabet, gap_length), segments[index]])
        segments[index] = with_insertion if rng.random() < 0.5 else segments[index][gap_length:]
    return np.concatenate(segments)


def simulate_families(
    rng: np.random.Generator,
    matrix: SubstitutionMatrix,
    family_count: int,
    identities: Sequence[float],
    decoy_count: int,
) -> tuple[SequenceSet, SequenceSet]:
    """Return queries `family1`, ..., and a database of their homologues, `family1_...`, among `decoy...` sequences."""
    alphabet = matrix.alphabet

    def generate_unrelated(min_length: int, max_length: int) -> CodeArray:
        return generate_random_codes(rng, alphabet, int(rng.integers(min_length, max_length)))

    queries = {f"family{index + 1}": generate_unrelated(120, 300) for index in range(family_count)}
    targets = {f"decoy{index + 1}": generate_unrelated(60, 600) for index in range(decoy_count)}
    for name, query in queries.items():
        for identity in identities:
            prefix = generate_unrelated(0, 100)
            homolog = simulate_homolog(rng, query, matrix, identity)
            targets[f"{name}_{100 * identity:.0f}"] = np.concatenate([prefix, homolog, generate_unrelated(0, 100)])
    return _pack_named_codes(alphabet, queries), _pack_named_codes(alphabet, targets)


def _pack_named_codes(alphabet: Alphabet, codes_by_name: dict[str, CodeArray]) -> SequenceSet:
    residues = [alphabet.decode(codes).encode() for codes in codes_by_name.values()]
    return SequenceSet.pack(alphabet, list(codes_by_name), residues)
