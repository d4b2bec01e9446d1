"""Simulation of random DNA with planted motif sites."""

from dataclasses import dataclass

import numpy as np

from bychance.sequences.alphabet import DNA, reverse_complement
from bychance.sequences.motif import MotifMatrix

_RANK_DECAY_RATE = 5
_CENTRAL_STANDARD_DEVIATIONS = 12
"""The range of start positions, in standard deviations of the start of a central site."""


def build_matrix_from_pattern(pattern: str, fidelity: float = 0.9) -> MotifMatrix:
    """Return a probability matrix whose sites match each symbol of the IUPAC `pattern` with probability `fidelity`."""
    allowed_bases = [DNA.ambiguity_codes.get(symbol, symbol) for symbol in pattern]
    is_allowed = np.array([[base in allowed for base in DNA.standard_symbols] for allowed in allowed_bases])
    allowed_counts = is_allowed.sum(axis=1, keepdims=True)
    match_probabilities = fidelity / allowed_counts
    mismatch_probabilities = (1 - fidelity) / np.maximum(4 - allowed_counts, 1)
    probabilities = np.where(is_allowed, match_probabilities, mismatch_probabilities)
    return np.where(allowed_counts == 4, 0.25, probabilities)


@dataclass(frozen=True)
class PlantedMotifParameters:
    """A motif to plant, and the frequency and biases of its sites."""

    matrix: MotifMatrix
    sequence_fraction: float
    """The fraction of the sequences that receive one site."""
    is_central: bool = False
    """Whether start positions are normally distributed around the centre, instead of uniformly."""
    is_top_ranked: bool = False
    """Whether the probability of receiving a site decays exponentially with the sequence index."""
    plus_fraction: float = 0.5
    """The probability that a site is on the plus strand."""


def simulate_sequences(
    rng: np.random.Generator, count: int, length: int, planted_motifs: list[PlantedMotifParameters], gc: float = 0.45
) -> list[str]:
    """Return `count` sequences of `length` independent bases with GC fraction `gc`, and sites of `planted_motifs`.

    The motifs are planted in order, so a later site may overwrite an earlier one.
    """
    base_frequencies = np.array([1 - gc, gc, gc, 1 - gc]) / 2
    codes = rng.choice(4, (count, length), p=base_frequencies).astype(np.uint8)
    for motif in planted_motifs:
        width = len(motif.matrix)
        max_start = length - width
        cumulative_probabilities = motif.matrix.cumsum(axis=1)[:, :3]
        decay_rate = _RANK_DECAY_RATE if motif.is_top_ranked else 0
        weights = np.exp(-decay_rate * np.arange(count) / count)
        site_count = round(motif.sequence_fraction * count)
        for sequence_index in rng.choice(count, site_count, replace=False, p=weights / weights.sum()):
            site_codes = (rng.random((width, 1)) > cumulative_probabilities).sum(axis=1).astype(np.uint8)
            if motif.is_central:
                position = rng.normal(max_start / 2, max_start / _CENTRAL_STANDARD_DEVIATIONS)
                start = int(np.clip(position, 0, max_start))
            else:
                start = int(rng.integers(max_start + 1))
            is_plus = rng.random() < motif.plus_fraction
            codes[sequence_index, start : start + width] = site_codes if is_plus else reverse_complement(site_codes)
    return [DNA.decode(sequence_codes) for sequence_codes in codes]
