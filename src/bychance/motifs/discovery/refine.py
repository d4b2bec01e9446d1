"""Discriminative refinement: stochastic gradient ascent on a smoothed AUROC of cases against controls."""

import numpy as np

from bychance.arrays import Float64Array
from bychance.kernel import kernel
from bychance.motifs.contrast import Contrast
from bychance.motifs.discovery.postprocess import limit_deviation, preserve_consensus
from bychance.motifs.model import (
    NO_BIAS_SCORES,
    NO_SITE_SCORE,
    PWM_PSEUDOCOUNT,
    build_pwm,
    count_column_bases,
    extract_site_codes,
    find_best_sites,
)
from bychance.sequences.dna_block import DnaBlock
from bychance.sequences.motif import MotifMatrix

_STEP_COUNT = 60
_BASES_PER_BATCH = 30_000
_MIN_BATCH_SIZE = 16
_CONTROLS_PER_CASE = 24
_SIGMOID_SCALE = 0.8
"""The score difference, in nats, over which the smoothed indicator of a case outscoring a control rises."""
_LEARNING_RATE = 0.08
_MAX_NORMALIZED_STEP = 2
# Each weight is written out, since 1 - decay would round differently.
_MOMENTUM_DECAY = 0.8
_MOMENTUM_UPDATE_WEIGHT = 0.2
_SECOND_MOMENT_DECAY = 0.95
_SECOND_MOMENT_UPDATE_WEIGHT = 0.05
_L1_STANDARD_ERRORS = 1.0
_L1_SMOOTHING = 0.05
_L2_PENALTY = 0.1
_MAX_PROBABILITY_CHANGE = 0.2


@kernel
def _compute_score_gradients(
    case_scores: Float64Array, control_scores: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Return the derivatives of the smoothed AUROC with respect to `case_scores` and to `control_scores`.

    The smoothed AUROC is the mean of sigmoid((case - control) / `_SIGMOID_SCALE`) over pairs. Each case is paired with
    `_CONTROLS_PER_CASE` controls.
    """
    case_gradients = np.zeros(len(case_scores))
    control_gradients = np.zeros(len(control_scores))
    for i in range(len(case_scores)):
        for shift in range(_CONTROLS_PER_CASE):
            j = (i + shift) % len(control_scores)
            if min(case_scores[i], control_scores[j]) > NO_SITE_SCORE:
                exponential = np.exp(-abs(case_scores[i] - control_scores[j]) / _SIGMOID_SCALE)
                sigmoid_slope = exponential / (1 + exponential) ** 2
                gradient = sigmoid_slope / (_SIGMOID_SCALE * _CONTROLS_PER_CASE * len(case_scores))
                case_gradients[i] += gradient
                control_gradients[j] -= gradient
    return case_gradients, control_gradients


def _compute_logit_gradient(
    matrix: MotifMatrix, cases: DnaBlock, controls: DnaBlock, strand_count: int
) -> Float64Array:
    """Return the gradient of the smoothed AUROC of best-site scores with respect to the logits of `matrix`."""
    pwm = build_pwm(matrix)
    case_sites = find_best_sites(cases, pwm, strand_count, NO_BIAS_SCORES)
    control_sites = find_best_sites(controls, pwm, strand_count, NO_BIAS_SCORES)
    case_gradients, control_gradients = _compute_score_gradients(case_sites.score, control_sites.score)
    pwm_gradient = np.zeros(matrix.shape)
    for bases, sites, gradients in ((cases, case_sites, case_gradients), (controls, control_sites, control_gradients)):
        sequence_indices = np.arange(bases.sequence_count)
        site_codes = extract_site_codes(bases, sequence_indices, sites.start, sites.is_minus, len(matrix), 0)
        pwm_gradient += count_column_bases(site_codes, gradients)
    # Apply the chain rule through the PWM's pseudocount, and then through the softmax.
    log_probability_gradient = pwm_gradient * matrix / (matrix + PWM_PSEUDOCOUNT)
    return log_probability_gradient - matrix * log_probability_gradient.sum(axis=1, keepdims=True)


def refine_matrix(matrix: MotifMatrix, contrast: Contrast, rng: np.random.Generator) -> MotifMatrix:
    """Return a matrix with the width and consensus of `matrix` that better separates the cases from their controls.

    Adam-style steps on mini-batches of matched pairs update the logits, with L1 and L2 penalties on their distance
    from the initial values. The result is the average over the second half of the steps.
    """
    cases = contrast.cases
    case_count = cases.sequence_count
    smoothed_matrix = 0.98 * matrix + 0.005  # A 2% admixture of uniform frequencies.
    initial_logits = np.log(smoothed_matrix)
    logits = initial_logits.copy()
    averaged_logits = np.zeros_like(logits)
    averaged_step_count = _STEP_COUNT - _STEP_COUNT // 2
    momentum = np.zeros_like(logits)
    second_moment = np.zeros_like(logits)
    target_batch_size = _BASES_PER_BATCH * case_count / len(cases.codes)
    batch_size = int(np.clip(target_batch_size, min(case_count, _MIN_BATCH_SIZE), case_count))
    for step in range(1, _STEP_COUNT + 1):
        control_indices = rng.integers(len(contrast.case_indices), size=batch_size)
        batch_cases = cases.take(contrast.case_indices[control_indices])
        batch_controls = contrast.controls.take(control_indices)
        gradient = _compute_logit_gradient(_apply_softmax(logits), batch_cases, batch_controls, contrast.strand_count)
        second_moment = _SECOND_MOMENT_DECAY * second_moment + _SECOND_MOMENT_UPDATE_WEIGHT * gradient**2
        gradient_scale = np.sqrt(second_moment / (1 - _SECOND_MOMENT_DECAY**step)) + 1e-9

        # The L1 term lets an entry move only while its gradient exceeds the sampling error of this set of sequences.
        standard_error = gradient_scale * np.sqrt(batch_size / case_count / 2)
        displacement = logits - initial_logits
        l1_gradient = _L1_STANDARD_ERRORS * standard_error * displacement / (np.abs(displacement) + _L1_SMOOTHING)
        l2_gradient = _L2_PENALTY / case_count * displacement
        gradient -= l1_gradient + l2_gradient

        momentum = _MOMENTUM_DECAY * momentum + _MOMENTUM_UPDATE_WEIGHT * gradient
        logits += _LEARNING_RATE * np.clip(momentum / gradient_scale, -_MAX_NORMALIZED_STEP, _MAX_NORMALIZED_STEP)
        if 2 * step > _STEP_COUNT:
            averaged_logits += logits / averaged_step_count
    refined_matrix = limit_deviation(_apply_softmax(averaged_logits), matrix, _MAX_PROBABILITY_CHANGE)
    return preserve_consensus(refined_matrix, matrix)


def _apply_softmax(logits: Float64Array) -> MotifMatrix:
    """Convert `logits` of shape (width, 4) to base probabilities that sum to 1 for each motif column."""
    weights = np.exp(logits)
    return weights / weights.sum(axis=1, keepdims=True)
