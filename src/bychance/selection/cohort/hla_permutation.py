"""The permutation test that swaps regions, and so HLA types, between patients."""

import math
from collections.abc import Sequence

import numpy as np

from bychance.arrays import Float64Array
from bychance.inference.clustered import Resampler
from bychance.inference.empirical import compute_empirical_tails
from bychance.inference.odds import compute_contrast_score
from bychance.selection.reference.substitution_classes import SYNONYMOUS

_MIN_STANDARD_DEVIATION = 1e-9


def _compute_pairing_scores(
    block_components: Sequence[Float64Array], rng: np.random.Generator | None, permutation_count: int
) -> Float64Array:
    """Return the ON/OFF score statistic for `permutation_count` random pairings of patients with region sets.

    Regions are permuted within each block, whose array has shape (excess or variance, nonsynonymous or synonymous,
    patient whose mutations are scored, patient whose regions are used). If `rng` is None, the pairing is the real one.
    """
    sums = np.zeros((2, 2, permutation_count))
    for components in block_components:
        patient_count = components.shape[-1]
        patient_indices = np.tile(np.arange(patient_count), (permutation_count, 1))
        region_indices = rng.permuted(patient_indices, axis=1) if rng else patient_indices
        sums += components[:, :, patient_indices, region_indices].sum(axis=-1)
    excess, variance = sums
    return compute_contrast_score(excess, variance)


def run_hla_permutation_test(
    block_components: Sequence[Float64Array], effects: Sequence[int], resampler: Resampler
) -> tuple[float, float]:
    """Test whether the ON/OFF score of mutations with `effects` depends on pairing patients with their own regions.

    Each block of patients has an array of `OnTargetTrials.compute_score_components`, with shape (excess or variance,
    effect, patient whose mutations are scored, patient whose regions are used).

    Return the two-sided p-value, and the z-score of the real pairing among the permuted ones. The z-score is NaN if
    permuting changes nothing, as with one patient or one HLA type.
    """
    synonymy_components = []
    for components in block_components:
        nonsynonymous = components[:, list(effects)].sum(axis=1)
        synonymy_components.append(np.stack([nonsynonymous, components[:, SYNONYMOUS]], axis=1))
    patient_count = sum(components.shape[-1] for components in synonymy_components)
    permuted_scores = resampler.run_batches(_compute_pairing_scores, patient_count, synonymy_components)
    observed_score = _compute_pairing_scores(synonymy_components, rng=None, permutation_count=1).item()
    standard_deviation = float(permuted_scores.std())
    z_score = math.nan
    if standard_deviation > _MIN_STANDARD_DEVIATION:
        z_score = (observed_score - float(permuted_scores.mean())) / standard_deviation
    return compute_empirical_tails(observed_score, permuted_scores).two_sided, z_score
