"""P-value calibration checks for dN/dS. Their null data preserve every protein's dN/dS and coverage by regions."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import erfc

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.inference.calibration import CalibrationCheck
from bychance.inference.odds import compute_contrast_score
from bychance.kernel import draw_random_below, kernel
from bychance.selection.estimate import split_by_synonymy
from bychance.selection.reference.coding_sites import OFF, ON, OUTSIDE, CodingSites, LabelledSites
from bychance.selection.reference.substitution_classes import EFFECT_COUNT, SYNONYMOUS
from bychance.selection.regions.equivalent_sites import EquivalentSites

_MIN_REPLICATES = 100
_MAX_REPLICATES = 200
_EVALUATION_BUDGET = 1_000_000
"""The target for replicates × mutations."""
_MAX_DECOY_MUTATIONS = 50_000
_MIN_SITE_COUNT = 1e-9
_MIN_MEAN_VARIANCE = 1
"""With less null variance than this in either set of trials, scores are too discrete for a normal p-value."""
_UNIFORM_RESOLUTION = 1 << 30
_DECOY_DESCRIPTION = "decoy regions, made by sliding yours along each protein and scored on the mutations outside yours"
_RELOCATION_DESCRIPTION = "your mutations, each moved at random to a like site in its own protein"


@dataclass(frozen=True)
class NullSimulator:
    """Generates the null replicates of both calibration checks, with parameters that all patients share.

    The within-protein test is checked on decoy regions. The pooled test is checked on mutations that are relocated at
    random among their equivalent sites.
    """

    rotations: Float64Array
    """Two uniform variates per replicate, which determine how far its decoy regions are rotated in each protein."""
    transcript_stride: int
    """Decoys are scored only in transcripts whose index is a multiple of this, to bound the work."""
    overall_dnds: float
    seed: int

    @classmethod
    def from_mutation_count(cls, mutation_count: int, overall_dnds: float, seed: int) -> Self:
        """Choose the number of replicates and the transcript stride that bound the work for `mutation_count`."""
        affordable_count = _EVALUATION_BUDGET // max(mutation_count, 1)
        replicate_count = int(np.clip(affordable_count, _MIN_REPLICATES, _MAX_REPLICATES))
        rotations = np.random.default_rng(seed).random((replicate_count, 2))
        transcript_stride = mutation_count // _MAX_DECOY_MUTATIONS + 1
        return cls(rotations, transcript_stride, overall_dnds, seed)

    def compute_score_components(
        self,
        coding_sites: CodingSites,
        covered: BoolArray,
        labelled_sites: LabelledSites,
        equivalent_sites: EquivalentSites,
        categories: Int64Array,
        stream: int = 0,
    ) -> Float64Array:
        """Return the contribution to each null replicate's score of the mutations that share the regions `covered`.

        `labelled_sites`, `equivalent_sites` and `categories` describe the same mutations, and `stream` selects an
        independent random stream. The result has shape (check, excess or variance, set of trials, replicate), and can
        be summed over region sets. The first check (decoys) contrasts nonsynonymous with synonymous mutations, and the
        second (relocated mutations) contrasts ON with OFF.
        """
        decoy_sites = equivalent_sites.take(equivalent_sites.transcript_indices % self.transcript_stride == 0)
        decoy_components = decoy_sites.compute_decoy_score_components(
            covered, coding_sites.transcripts.offsets, self.rotations
        )

        # What each mutation would contribute to the pooled test, were it ON (row 0) or OFF (row 1).
        nonsynonymous_sites, synonymous_sites = split_by_synonymy(labelled_sites.site_counts)
        nonsynonymous_exposure = nonsynonymous_sites * self.overall_dnds
        total_exposure = np.maximum(nonsynonymous_exposure + synonymous_sites, _MIN_SITE_COUNT)
        nonsynonymous_probabilities = (nonsynonymous_exposure / total_exposure)[:, categories // EFFECT_COUNT]
        is_nonsynonymous = categories % EFFECT_COUNT != SYNONYMOUS
        excess = is_nonsynonymous - nonsynonymous_probabilities
        variance = nonsynonymous_probabilities * (1 - nonsynonymous_probabilities)
        is_counted = labelled_sites.target_labels != OUTSIDE
        contributions = np.ascontiguousarray(np.array([excess, variance]) * is_counted)

        rng_state = np.random.default_rng([self.seed, stream]).integers(1 << 63, size=1)
        on_probabilities = equivalent_sites.build_on_target_trials(covered).null_probabilities
        relocation_components = _sum_relocated_contributions(
            on_probabilities, contributions, len(self.rotations), rng_state
        )
        return np.array([decoy_components, relocation_components])


@kernel
def _sum_relocated_contributions(
    on_probabilities: Float64Array, contributions: Float64Array, replicate_count: int, rng_state: Int64Array
) -> Float64Array:
    """In each replicate, label every mutation ON with its probability or else OFF, and sum its contributions by label.

    `contributions` has shape (excess or variance, ON or OFF, mutation), and the result has shape
    (excess or variance, ON or OFF, replicate).
    """
    sums = np.zeros((2, 2, replicate_count))
    for mutation in range(len(on_probabilities)):
        for replicate in range(replicate_count):
            variate = draw_random_below(rng_state, _UNIFORM_RESOLUTION)
            target_label = ON if variate < on_probabilities[mutation] * _UNIFORM_RESOLUTION else OFF
            sums[0, target_label, replicate] += contributions[0, target_label, mutation]
            sums[1, target_label, replicate] += contributions[1, target_label, mutation]
    return sums


def _check_null_scores(z_scores: Float64Array, variances: Float64Array, description: str) -> CalibrationCheck:
    """Test whether the two-sided normal p-values of the null replicates' `z_scores` are calibrated.

    `variances` has shape (set of trials, replicate). If the mean variance of either set is too small for the normal
    approximation, the check is given no p-values. `description` names the null data in the report.
    """
    has_enough_variance = variances.mean(axis=1).min() >= _MIN_MEAN_VARIANCE
    usable_scores = z_scores if has_enough_variance else z_scores[:0]
    pvalues = erfc(np.abs(usable_scores) / math.sqrt(2))
    return CalibrationCheck.from_pvalues(pvalues, len(usable_scores), description)


@dataclass(frozen=True)
class CalibrationChecks:
    """The calibration of the two tests of ON against OFF."""

    within: CalibrationCheck
    """Of the within-protein test. It fails if mutations or selection cluster along proteins."""
    pooled: CalibrationCheck
    """Of the test on pooled counts. It fails if proteins differ in dN/dS, or substitution classes are too coarse."""
    inflation_factor: float
    """The multiplier of the within-protein standard error: 1, or the decoys' RMS z-score if their check fails."""

    @classmethod
    def from_score_components(cls, components: Float64Array) -> Self:
        """Check the within-protein test on decoy regions, and the pooled test on relocated mutations.

        `components` is the sum over all region sets of `NullSimulator.compute_score_components`.
        """
        (decoy_excess, decoy_variances), (relocation_excess, relocation_variances) = components
        decoy_scores = compute_contrast_score(decoy_excess, decoy_variances)
        relocation_scores = compute_contrast_score(relocation_excess, relocation_variances)
        within_check = _check_null_scores(decoy_scores, decoy_variances, _DECOY_DESCRIPTION)
        pooled_check = _check_null_scores(relocation_scores, relocation_variances, _RELOCATION_DESCRIPTION)
        inflation_factor = 1.0
        if within_check.verdict == "fails":
            rms_score = math.sqrt(np.mean(decoy_scores**2))
            inflation_factor = max(rms_score, 1.0)
        return cls(within_check, pooled_check, inflation_factor)
