"""The deep search's null model: how often unrelated proteins have as much evidence as a given pair.

`python -m training.deep_null` fits it. docs/deep-search.md describes the terms.
"""

import math
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from bychance.arrays import Float64Array, Int64Array
from bychance.homology.model.arrays import Float32Array, RecordArray
from bychance.homology.model.embedded_block import EmbeddedProteins
from bychance.homology.prefilter.embedding_windows import DOMAIN_LENGTH, compute_log_trials

EMBEDDED_NULL_FILE = files("bychance.homology.statistics") / "embedded_null.npz"
_MAX_ALIGNED_LOG_TRIALS = 2 * math.log(2)
"""The aligned regions span about two trials of each protein."""
_MIN_LOG_CELLS = 8.5
_TYPICAL_LOG_CELLS = 9.7
_TYPICAL_REVERSED_NATS = 2.0
"""A reversed target scores more than this only through composition or repeats."""
_REVERSED_SCORE_WEIGHT = 3.5
"""Repeats and biased segments score about three times as much in their own order as in reverse."""
_ROOT_OFFSET = 2
_QUERY_SCALE_EXPONENT = 0.6
_TARGET_SCALE_EXPONENT = 0.3
_MIN_LOG_SCALE = -0.2


def build_features(
    forward_scores: Float64Array,
    similarities: Float64Array,
    sequence_evidence: Float64Array,
    query_lengths: Int64Array,
    target_lengths: Int64Array,
) -> Float64Array:
    """Return the features (pair, feature) whose weighted sum is a pair's evidence. The last is `sequence_evidence`.

    `forward_scores` (pair, 2) are in nats, against the target and against its reverse.
    """
    log_cells = np.log(np.minimum(query_lengths, DOMAIN_LENGTH) * np.minimum(target_lengths, DOMAIN_LENGTH))
    aligned_log_trials = np.minimum(compute_log_trials(query_lengths, target_lengths), _MAX_ALIGNED_LOG_TRIALS)
    scores, reversed_scores = forward_scores.T - log_cells - aligned_log_trials
    corrected_scores = scores - _REVERSED_SCORE_WEIGHT * np.maximum(reversed_scores - _TYPICAL_REVERSED_NATS, 0)
    roots = np.sign(corrected_scores) * (np.sqrt(np.abs(corrected_scores) + _ROOT_OFFSET**2) - _ROOT_OFFSET)
    # Similarity and length multiply the alignment's evidence. As additive terms they would relate any two peptides.
    similarity_terms = roots.clip(0) * similarities
    length_terms = roots.clip(0) * (log_cells.clip(_MIN_LOG_CELLS) - _TYPICAL_LOG_CELLS)
    return np.column_stack([roots, similarity_terms, length_terms, sequence_evidence])


class WindowTerms(NamedTuple):
    """What the null model predicts for each window of some proteins."""

    log_scales: Float64Array
    """The log of the relative size of the evidence that its false hits have."""
    loadings: Float32Array
    """Shape (window, category): its membership of each category of proteins that are similar without being related."""


def predict_log_scales(coefficients: Float64Array, proteins: EmbeddedProteins) -> Float64Array:
    """Return each window's log scale: its protein's, or if that may have several domains, its own, floored at 0."""
    windows = proteins.windows
    slopes = coefficients[:-1]
    intercept = coefficients[-1]
    protein_log_scales = (windows.compute_protein_means() @ slopes + intercept).clip(_MIN_LOG_SCALE)
    window_log_scales = (windows.vectors @ slopes + intercept).clip(0)
    window_counts = np.diff(windows.offsets)
    is_multidomain = np.repeat(proteins.lengths > DOMAIN_LENGTH, window_counts)
    return np.where(is_multidomain, window_log_scales, np.repeat(protein_log_scales, window_counts))


def compute_scaled_evidence(
    features: Float64Array,
    feature_weights: Float64Array,
    query_log_scales: Float64Array,
    target_log_scales: Float64Array,
) -> Float64Array:
    """Return each pair's evidence before the discount for shared categories. The sequence evidence is not scaled."""
    factors = np.exp(-_QUERY_SCALE_EXPONENT * query_log_scales - _TARGET_SCALE_EXPONENT * target_log_scales)
    return factors * (features[:, :-1] @ feature_weights[:-1]) + features[:, -1] * feature_weights[-1]


class EmbeddedNull(NamedTuple):
    feature_weights: Float64Array
    scale_coefficients: Float64Array
    """The linear regression of the log scale on a window's vector. The last element is the intercept."""
    hidden_layer: Float32Array
    """The first layer of the network that predicts a window's loadings. The last row is the bias."""
    output_layer: Float32Array
    tail_evidence: Float64Array
    """The ascending knots of the piecewise linear tail."""
    tail_log_counts: Float64Array
    """The log of the expected count for one trial, at each knot."""
    posterior_parameters: Float64Array
    """The fields of `PosteriorParameters`."""

    def predict_window_terms(self, proteins: EmbeddedProteins) -> WindowTerms:
        activations = (proteins.windows.vectors @ self.hidden_layer[:-1] + self.hidden_layer[-1]).clip(0)
        loadings = np.logaddexp(0, activations @ self.output_layer[:-1] + self.output_layer[-1])
        return WindowTerms(predict_log_scales(self.scale_coefficients, proteins), loadings.astype(np.float32))

    def compute_evidence(
        self, features: Float64Array, pairs: RecordArray, query_terms: WindowTerms, target_terms: WindowTerms
    ) -> Float64Array:
        """Return the evidence of `WINDOW_PAIR` records with these `features`."""
        query_windows = pairs["query_window"]
        target_windows = pairs["target_window"]
        scaled_evidence = compute_scaled_evidence(
            features,
            self.feature_weights,
            query_terms.log_scales[query_windows],
            target_terms.log_scales[target_windows],
        )
        discounts = (query_terms.loadings[query_windows] * target_terms.loadings[target_windows]).sum(axis=1)
        return scaled_evidence - discounts

    def compute_log_expected(self, evidence: Float64Array, log_trials: Float64Array) -> Float64Array:
        """Return the log of each pair's expected count. Beyond the last knot, the tail keeps its final slope."""
        final_slope = np.diff(self.tail_log_counts)[-1] / np.diff(self.tail_evidence)[-1]
        extrapolation = final_slope * np.maximum(evidence - self.tail_evidence[-1], 0)
        return np.interp(evidence, self.tail_evidence, self.tail_log_counts) + extrapolation + log_trials


@cache
def load_embedded_null() -> EmbeddedNull:
    with EMBEDDED_NULL_FILE.open("rb") as handle, np.load(handle) as arrays:
        return EmbeddedNull(**arrays)
