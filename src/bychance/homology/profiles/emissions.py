"""The emission and transition probabilities of queries: from the context network, from counts, or from a matrix."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.homology.model.arrays import Float32Array, lengths_to_offsets
from bychance.homology.model.query_set import DELETE_OPEN, INSERT_OPEN, TRANSITION_COUNT, QuerySet
from bychance.homology.profiles.context_network import Int16Array, encode_columns, encode_residues, predict_logits
from bychance.homology.statistics.scoring_model import MIN_FORWARD_LENGTH, ScoringModel
from bychance.kernel import kernel
from bychance.sequences.alignment import MultipleAlignment, compute_column_frequencies
from bychance.sequences.alphabet import Alphabet, CodeArray
from bychance.sequences.sequence_set import SequenceSet

_PSEUDOCOUNTS = 4.0
_MIN_EMISSION = 1e-5
_MIN_GAP_OPEN, _MAX_GAP_OPEN = 1e-6, 0.2
_IDENTITY_MARGIN_NATS = 0.1


def _predict_profiles(
    scoring: ScoringModel, inputs: Int16Array, offsets: Int64Array
) -> tuple[Float32Array, Float32Array]:
    """Return the context network's emissions (position, amino acid) and transitions (position, transition)."""
    parameters = scoring.parameters.profile
    log_odds, gap_logits = predict_logits(inputs, offsets)
    emissions = np.exp(np.float32(parameters.sharpness) * log_odds) * scoring.alphabet.background.astype(np.float32)
    emissions /= np.einsum("pa->p", emissions)[:, None]
    transitions = np.full((len(inputs), TRANSITION_COUNT), parameters.gap_extension, np.float32)
    gap_probabilities = parameters.gap_open_factor / (1 + np.exp(-gap_logits))
    transitions[:, [INSERT_OPEN, DELETE_OPEN]] = gap_probabilities.clip(_MIN_GAP_OPEN, _MAX_GAP_OPEN)
    return emissions, transitions


def compute_scheme_transitions(scoring: ScoringModel) -> Float32Array:
    """Return the transition probabilities that the scheme's gap costs imply for every position."""
    gap_odds = scoring.parameters.profile.matrix_gap_factor * scoring.scheme.compute_gap_odds(scoring.lambda_)
    transitions = np.full(TRANSITION_COUNT, math.exp(-scoring.lambda_ * scoring.scheme.gap_extend), np.float32)
    transitions[[INSERT_OPEN, DELETE_OPEN]] = min(max(gap_odds / 2, _MIN_GAP_OPEN), _MAX_GAP_OPEN)
    return transitions


def build_alignment_queries(scoring: ScoringModel, alignments: Sequence[MultipleAlignment]) -> QuerySet:
    """Return the profiles of `alignments`. The context network, or else the matrix, supplies the pseudocounts."""
    alphabet = scoring.alphabet
    size = len(alphabet.standard_symbols)
    offsets = lengths_to_offsets(np.array([len(alignment.consensus) for alignment in alignments]))
    consensus = np.concatenate([alignment.consensus for alignment in alignments])
    sequences = SequenceSet(alphabet, [alignment.title for alignment in alignments], consensus, offsets)
    columns = [compute_column_frequencies(alignment.rows, size) for alignment in alignments]
    frequencies, diversities = map(np.concatenate, zip(*columns, strict=True))
    transitions = None
    if scoring.uses_context:
        predicted, transitions = _predict_profiles(scoring, encode_columns(frequencies, diversities), offsets)
        emissions = predicted.astype(float)
    else:
        substitutions = alphabet.background * np.exp(scoring.lambda_ * scoring.scheme.matrix.scores[:size, :size])
        substitutions /= substitutions.sum(axis=1, keepdims=True)
        observed_weights = ((diversities - 1) / (diversities - 1 + _PSEUDOCOUNTS))[:, None]
        emissions = observed_weights * frequencies + (1 - observed_weights) * frequencies @ substitutions
    emissions[~frequencies.any(axis=1)] = np.nan
    return QuerySet(sequences, emissions, transitions)


@cache
def _build_code_weights(alphabet: Alphabet) -> Float32Array:
    """Return the weights (code, standard residue) of each code's mean log odds; 0 if it stands for none or all."""
    meanings = [alphabet.ambiguity_codes.get(symbol, symbol) for symbol in alphabet.symbols]
    is_member = np.array([[symbol in meaning for symbol in alphabet.standard_symbols] for meaning in meanings])
    is_member[is_member.all(axis=1)] = False
    return (is_member / is_member.sum(axis=1, keepdims=True).clip(1)).astype(np.float32)


@kernel
def _expand_log_odds(
    standard_log_odds: Float32Array,
    is_known: BoolArray,
    code_weights: Float32Array,
    matrix_log_odds: Float64Array,
    codes: CodeArray,
    favours_identity: bool,
) -> Float64Array:
    """Extend `standard_log_odds` to every target code. The matrix scores unknown positions and uninformative codes.

    With `favours_identity`, no residue scores as well as the query's own, so no sequence outscores an identical one.
    """
    code_count, standard_count = code_weights.shape
    log_odds = np.empty((len(codes), code_count))
    for position in range(len(codes)):
        row = log_odds[position]
        for code in range(code_count):
            row[code] = matrix_log_odds[codes[position], code]
        if not is_known[position]:
            continue
        for code in range(standard_count):
            row[code] = standard_log_odds[position, code]
        for code in range(standard_count, code_count):
            mean = total_weight = np.float32(0)
            for member in range(standard_count):
                mean += code_weights[code, member] * standard_log_odds[position, member]
                total_weight += code_weights[code, member]
            if total_weight:
                row[code] = mean
        if favours_identity:
            identity_score = row[codes[position]]
            for code in range(code_count):
                row[code] = min(row[code], identity_score - _IDENTITY_MARGIN_NATS)
            row[codes[position]] = identity_score
    return log_odds


def compute_log_odds(scoring: ScoringModel, queries: QuerySet) -> tuple[Float64Array, Float32Array]:
    """Return the log odds (position, code) of `queries` in nats, and their transitions (position, transition)."""
    sequences = queries.sequences
    alphabet = scoring.alphabet
    matrix_log_odds = scoring.lambda_ * scoring.scheme.matrix.scores.astype(float)
    transitions = np.tile(compute_scheme_transitions(scoring), (len(sequences.codes), 1))
    if queries.emissions is not None:
        emissions = queries.emissions.astype(np.float32)
        is_known = ~np.isnan(emissions[:, 0])
        if queries.transitions is not None:
            transitions[:] = queries.transitions
    elif scoring.uses_context:
        emissions, predicted_transitions = _predict_profiles(
            scoring, encode_residues(sequences.codes), sequences.offsets
        )
        is_predicted = np.repeat(sequences.lengths >= MIN_FORWARD_LENGTH, sequences.lengths)
        np.copyto(transitions, predicted_transitions, where=is_predicted[:, None])
        is_known = is_predicted & (sequences.codes < len(alphabet.standard_symbols))
    else:
        return matrix_log_odds[sequences.codes], transitions
    standard_log_odds = np.log(
        np.maximum(emissions, np.float32(_MIN_EMISSION)) / alphabet.background.astype(np.float32)
    )
    code_weights = _build_code_weights(alphabet)
    is_sequence = queries.emissions is None
    return _expand_log_odds(
        standard_log_odds, is_known, code_weights, matrix_log_odds, sequences.codes, is_sequence
    ), transitions
