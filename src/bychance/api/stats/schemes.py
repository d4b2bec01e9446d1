"""The statistics of a scoring scheme, which need no sequences."""

from collections.abc import Mapping
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from bychance.api.common.signatures import accepts_options
from bychance.api.search.scoring import (
    infer_alphabet,
    load_calibration,
    load_requested_matrix,
    resolve_matrix,
    resolve_scheme,
)
from bychance.arrays import Float64Array
from bychance.errors import require
from bychance.homology.keywords import ScoringKeywords
from bychance.homology.model.scheme import Scheme
from bychance.homology.options import ScoringOptions
from bychance.homology.statistics.pair_null import PairNull
from bychance.inference.karlin import KarlinAltschul, karlin_altschul
from bychance.sequences.alphabet import PROTEIN, Alphabet
from bychance.sequences.matrix import SubstitutionMatrix

Frequencies = Mapping[str, float] | ArrayLike
_PRECISE_SIMULATION_EFFORT = 12


def _resolve_matrix(options: ScoringOptions) -> SubstitutionMatrix:
    """Return the substitution matrix that `options` specify, assuming protein unless they imply another alphabet."""
    requested_matrix = load_requested_matrix(options)
    alphabet = infer_alphabet(options, requested_matrix) or PROTEIN
    return resolve_matrix(options, requested_matrix, alphabet)


@accepts_options(ScoringOptions)
def scoring_scheme(**scoring: Unpack[ScoringKeywords]) -> Scheme:
    """Return the substitution matrix and gap costs that the scoring options specify, with defaults applied."""
    options = ScoringOptions(**scoring)
    return resolve_scheme(options, _resolve_matrix(options))


def _normalize_frequencies(frequencies: Frequencies, alphabet: Alphabet, parameter_name: str) -> Float64Array:
    """Validate `frequencies` or counts, and return them as probabilities of the standard symbols of `alphabet`.

    They are an array in the order of those symbols, or a mapping in which an omitted symbol has frequency 0.
    """
    symbols = alphabet.standard_symbols
    if isinstance(frequencies, Mapping):
        frequency_by_symbol = {
            alphabet.synonyms.get(symbol.upper(), symbol.upper()): frequency
            for symbol, frequency in frequencies.items()
        }
        unknown_symbols = sorted(set(frequency_by_symbol) - set(symbols))
        require(
            not unknown_symbols, f"{parameter_name} must use the symbols {symbols}; got {', '.join(unknown_symbols)}"
        )
        frequencies = [frequency_by_symbol.get(symbol, 0) for symbol in symbols]
    weights = np.asarray(frequencies, float)
    require(
        weights.shape == alphabet.background.shape,
        f"{parameter_name} must have one frequency or count for each of {symbols}; got shape {weights.shape}",
    )
    total_weight = weights.sum()
    require(
        weights.min() >= 0 and 0 < total_weight < np.inf,
        f"{parameter_name} must have non-negative values with a positive, finite sum; "
        f"got minimum {weights.min():g} and sum {total_weight:g}",
    )
    return weights / total_weight


@accepts_options(ScoringOptions)
def ungapped_statistics(
    background: Frequencies | None = None,
    target_background: Frequencies | None = None,
    **scoring: Unpack[ScoringKeywords],
) -> KarlinAltschul:
    """Compute exact ungapped λ, K and H from a substitution matrix and residue frequencies or counts.

    `background` defaults to Robinson and Robinson's frequencies for proteins, and to uniform ones for DNA.
    `target_background` defaults to `background`.

    >>> round(ungapped_statistics(matrix="BLOSUM62").lambda_, 4)
    0.3176
    """
    matrix = _resolve_matrix(ScoringOptions(**scoring))
    query_frequencies = matrix.alphabet.background
    if background is not None:
        query_frequencies = _normalize_frequencies(background, matrix.alphabet, "background")
    target_frequencies = query_frequencies
    if target_background is not None:
        target_frequencies = _normalize_frequencies(target_background, matrix.alphabet, "target_background")
    scores, probabilities = matrix.compute_score_distribution(query_frequencies, target_frequencies)
    return karlin_altschul(scores, probabilities)


@accepts_options(ScoringOptions)
def gapped_statistics(**scoring: Unpack[ScoringKeywords]) -> KarlinAltschul:
    """Estimate gapped λ, K and H for the default background, from a longer simulation than a search runs."""
    scheme = scoring_scheme(**scoring)
    seed = ScoringOptions(**scoring).seed
    return load_calibration(scheme, seed, _PRECISE_SIMULATION_EFFORT).gapped


@accepts_options(ScoringOptions)
def alignment_null(m: int, n: int, **scoring: Unpack[ScoringKeywords]) -> PairNull:
    """Return the search's null distribution of the best local score of random sequences of lengths `m` and `n`."""
    scheme = scoring_scheme(**scoring)
    seed = ScoringOptions(**scoring).seed
    return PairNull(load_calibration(scheme, seed), m, n)
