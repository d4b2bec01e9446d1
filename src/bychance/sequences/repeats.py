"""Detection of low-complexity regions and short tandem repeats in DNA, with the HMM of Frith (2011)."""

from functools import cache

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.inference.karlin import solve_ungapped_lambda
from bychance.kernel import inner_kernel, kernel
from bychance.sequences.alphabet import DNA, CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock
from bychance.sequences.matrix import SubstitutionMatrix

_REPEAT_START_PROBABILITY = 0.005
_REPEAT_END_PROBABILITY = 0.05
_MAX_PERIOD = 100
_PERIOD_DECAY = 0.9
"""The ratio between the prior probabilities of consecutive periods."""
_MAX_REVERSE_PERIOD = _MAX_PERIOD // 4
"""A unit up to this length is no evidence of homology even once, so a reverse pass also masks its first copy."""
_EXTENSION_POSTERIOR = 0.5
_SEED_POSTERIOR = 0.95


@cache
def _build_repeat_model() -> tuple[Float64Array, Float64Array]:
    """Return the repeat HMM's emission odds and start probabilities.

    The odds are indexed by a base's code and the code one period earlier. The probabilities of entering each repeat
    state from the background are ordered from the longest period to the shortest.
    """
    matrix = SubstitutionMatrix.from_match(1, -1)
    ungapped_lambda = solve_ungapped_lambda(*matrix.background_score_distribution)
    emission_odds = np.exp(ungapped_lambda * matrix.scores)
    period_weights = _PERIOD_DECAY ** np.arange(_MAX_PERIOD)
    start_probabilities = _REPEAT_START_PROBABILITY * period_weights[::-1] / period_weights.sum()
    return emission_odds, start_probabilities


def find_repeats(codes: CodeArray, offsets: Int64Array | None = None) -> BoolArray:
    """Return a mask of the bases in the DNA `codes` that lie in tandem repeats, under the model of Frith (2011).

    `codes` is one sequence, or the sequences `codes[offsets[k]:offsets[k + 1]]`. A run of bases whose repeat posterior
    exceeds `_EXTENSION_POSTERIOR` is masked if the posterior of at least one of them exceeds `_SEED_POSTERIOR`.
    """
    return _mark_repeats(codes, np.array([0, len(codes)]) if offsets is None else offsets, *_build_repeat_model())


def find_repeats_in_block(bases: DnaBlock) -> BoolArray:
    """Return a mask over `bases.codes` of the tandem repeats, treating unknown bases and separators as N."""
    return find_repeats(np.where(bases.codes < UNKNOWN_BASE, bases.codes, DNA.encode(b"N")))


@kernel
def _mark_repeats(
    codes: CodeArray, offsets: Int64Array, emission_odds: Float64Array, start_probabilities: Float64Array
) -> BoolArray:
    """Implement `find_repeats` with the model from `_build_repeat_model`."""
    is_repeat = np.zeros(len(codes), np.bool_)
    for sequence_index in range(len(offsets) - 1):
        start = offsets[sequence_index]
        sequence = codes[start : offsets[sequence_index + 1]]
        forward_posteriors = _compute_background_posteriors(sequence, emission_odds, start_probabilities)
        reverse_posteriors = _compute_background_posteriors(
            sequence[::-1].copy(), emission_odds, start_probabilities[-_MAX_REVERSE_PERIOD:]
        )
        first_unmarked = 0
        has_seed = False
        for i in range(len(sequence)):
            repeat_posterior = 1 - min(forward_posteriors[i], reverse_posteriors[len(sequence) - 1 - i])
            has_seed = repeat_posterior > _SEED_POSTERIOR or (has_seed and repeat_posterior > _EXTENSION_POSTERIOR)
            if has_seed:
                is_repeat[start + first_unmarked : start + i + 1] = True
            if has_seed or repeat_posterior <= _EXTENSION_POSTERIOR:
                first_unmarked = i + 1
    return is_repeat


@inner_kernel
def _compute_background_posteriors(
    codes: CodeArray, emission_odds: Float64Array, start_probabilities: Float64Array
) -> Float64Array:
    """Return each position's posterior probability of the background state, by the forward-backward algorithm.

    The HMM has one background state and one repeat state per period. Repeat state k has period `period_count - k`,
    is entered with `start_probabilities[k]`, and emits with `emission_odds[code, code one period earlier]`.
    """
    length = len(codes)
    period_count = len(start_probabilities)
    posteriors = np.empty(length)
    repeat_states = np.empty(period_count)
    # Both passes use the same scale factors, which make the forward value of the background state 1.
    scale_factors = np.empty(length)

    repeat_states[:] = 0.0
    repeat_sum = 0.0
    for i in range(length):
        scale_factors[i] = 1 / (1 - _REPEAT_START_PROBABILITY + _REPEAT_END_PROBABILITY * repeat_sum)
        odds = emission_odds[codes[i]]
        repeat_sum = 0.0
        for k in range(max(period_count - i, 0), period_count):
            incoming = start_probabilities[k] + (1 - _REPEAT_END_PROBABILITY) * repeat_states[k]
            repeat_states[k] = incoming * scale_factors[i] * odds[codes[i - period_count + k]]
            repeat_sum += repeat_states[k]

    background_state = 1 / (1 + repeat_sum)
    repeat_states[:] = background_state
    for i in range(length - 1, -1, -1):
        posteriors[i] = background_state
        odds = emission_odds[codes[i]]
        repeat_sum = 0.0
        for k in range(max(period_count - i, 0), period_count):
            emitted = repeat_states[k] * odds[codes[i - period_count + k]]
            repeat_sum += start_probabilities[k] * emitted
            outgoing = _REPEAT_END_PROBABILITY * background_state + (1 - _REPEAT_END_PROBABILITY) * emitted
            repeat_states[k] = outgoing * scale_factors[i]
        background_state = ((1 - _REPEAT_START_PROBABILITY) * background_state + repeat_sum) * scale_factors[i]
    return posteriors
