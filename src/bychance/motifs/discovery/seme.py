"""The SEME algorithm: extend every seed, then fit the best candidates by re-sampling EM with significant biases."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.motifs.discovery.bias import BIAS_SIGNIFICANCE_LEVEL, compute_bias_pvalues
from bychance.motifs.discovery.em import (
    Mixture,
    WindowSample,
    compute_posteriors,
    create_unbiased_mixture,
    run_em,
    sample_windows,
)
from bychance.motifs.discovery.evidence import compute_column_evidence, compute_overfitting_penalty
from bychance.motifs.discovery.extension import SEED_LENGTH, ExtendedSeed, Seeds
from bychance.motifs.discovery.postprocess import find_best_column_range, trim_uninformative_flanks
from bychance.motifs.discovery.training import TrainingSet
from bychance.motifs.interspersed_repeats import REPEAT_MASK_RADIUS, is_in_interspersed_repeat
from bychance.motifs.model import BIN_COUNT, count_column_bases, extract_site_codes
from bychance.motifs.options import MIN_MOTIF_WIDTH
from bychance.sequences.background import MarkovBackground
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock
from bychance.sequences.motif import MotifMatrix, compute_column_homogeneity, is_simple_repeat
from bychance.sequences.repeats import find_repeats_in_block

# Selecting candidates.
_MAX_SEEDING_ROUNDS = 3
_FIT_ATTEMPTS_PER_MOTIF = 2
_MAX_MASKED_SITE_FRACTION = 0.4
_MAX_ALTERNATIVE_FITS = 2
_MOTIFS_WITH_ALTERNATIVES = 2
_SIMILAR_WIDTH_TOLERANCE = 3

# Re-sampling EM.
SAMPLING_RATE = 0.01
_WEAK_MOTIF_SAMPLING_RATE = 0.06
"""The likelihood of a weak motif is nearly flat, so EM would fit the noise of a smaller sample."""
_STRONG_CANDIDATE_SCORE = 200
_WEAK_PRIOR_SITE_COUNT = 4.0
_STRONG_PRIOR_MULTIPLIER = 2.0
"""The weight of the strong prior, as a multiple of the candidate's site count."""
_BIAS_DEGREES_OF_FREEDOM = (BIN_COUNT - 1, BIN_COUNT - 1, 1)

# Selecting the width.
_MAX_RESIZE_ROUNDS = 3
_RESIZE_FLANK_LENGTH = 12
_MIN_COLUMN_COST = 1.5
_COLUMN_COST_PER_SITE = 0.02
"""In nats. A column's evidence must exceed this times the site count, and `_MIN_COLUMN_COST`."""
_SPACER_COST_FRACTION = 0.2
_MIN_SPACER_COST = 0.7
_MIN_POSTERIOR = 0.01
_MIN_KNOWN_FRACTION = 0.6
_LOCAL_COMPOSITION_FLANK_LENGTH = 8

# Handling repeats.
_MAX_REPORTED_REPEATS = 2
_RESEEDING_REPEAT_FRACTION = 0.02
_MARKOV_ORDER_WITH_REPEATS = 3
_MAX_NONREPEAT_HOMOGENEITY = 0.3
_DEFAULT_MAX_WIDTH = 30
_CONSERVED_FLANK_LENGTH = 25
_CONSERVED_EVIDENCE_PER_SITE = 0.2
_MIN_CONSERVED_EVIDENCE = 2
_CONSERVED_WIDTH_MARGIN = 2

RepeatKind = Literal["simple", "interspersed"] | None


@dataclass(frozen=True, eq=False)
class MotifFit:
    """A motif fitted by re-sampling EM."""

    mixture: Mixture
    matrix: MotifMatrix
    """The mixture's matrix without its uninformative flanks."""
    bias_pvalues: Float64Array
    """For position, rank and strand; NaN where the feature does not apply."""
    starts: Int64Array
    """The offsets in `bases.codes` of the windows whose posterior site probability exceeds 0.5."""
    evidence: float
    """The log-likelihood ratio against the background, minus the penalties for overfitting."""
    repeat: RepeatKind
    bases: DnaBlock
    """The sequences at the time of the fit, with the sites of earlier motifs masked."""

    def build_site_mask(self) -> BoolArray:
        """Return a mask over `bases.codes` of the sites, widened by `REPEAT_MASK_RADIUS` for an interspersed repeat."""
        radius = REPEAT_MASK_RADIUS if self.repeat == "interspersed" else 0
        return self.bases.build_window_mask(self.starts - radius, len(self.mixture.matrix) + 2 * radius)


def run_seme(
    training_set: TrainingSet, motif_count: int, rng: np.random.Generator, map_function: Callable[..., Any] = map
) -> list[MotifFit]:
    """Fit up to `motif_count` motifs and `_MAX_REPORTED_REPEATS` repeats, and return them by decreasing evidence.

    The sites of each motif are masked before the next is fitted. `map_function`, such as `Executor.map`, runs the
    seed extensions.
    """
    unmasked_bases = training_set.unmasked_bases or training_set.bases
    training_set = replace(training_set, bases=_copy_codes(training_set.bases), unmasked_bases=unmasked_bases)
    codes = training_set.bases.codes
    motifs: list[MotifFit] = []
    repeats: list[MotifFit] = []
    for seeding_round in range(_MAX_SEEDING_ROUNDS):
        candidates = _generate_candidates(training_set, map_function)
        # Repeats distort many seed extensions, so seeding is repeated once enough bases are masked as repeats.
        is_last_round = seeding_round + 1 == _MAX_SEEDING_ROUNDS
        known_base_count = np.count_nonzero(codes < UNKNOWN_BASE)
        max_repeat_bases = math.inf if is_last_round else _RESEEDING_REPEAT_FRACTION * known_base_count
        repeat_base_count = 0
        remaining_attempts = _FIT_ATTEMPTS_PER_MOTIF * motif_count + _MAX_REPORTED_REPEATS
        while candidates and len(motifs) < motif_count and remaining_attempts and repeat_base_count <= max_repeat_bases:
            candidate = candidates.pop(0)
            if len(repeats) >= _MAX_REPORTED_REPEATS and is_simple_repeat(candidate.matrix):
                continue
            remaining_attempts -= 1
            max_alternatives = _MAX_ALTERNATIVE_FITS if len(motifs) < _MOTIFS_WITH_ALTERNATIVES else 0
            fit = _fit_best_variant(training_set, candidate, candidates, max_alternatives, rng)
            if fit is None:
                continue
            site_mask = fit.build_site_mask()
            if fit.repeat:
                repeats.append(fit)
                repeat_base_count += int((codes[site_mask] < UNKNOWN_BASE).sum())
            else:
                motifs.append(fit)
            codes[site_mask] = UNKNOWN_BASE
            is_masked = codes == UNKNOWN_BASE
            candidates = [other for other in candidates if not _has_sites_in_mask(other, is_masked)]
        if repeat_base_count <= max_repeat_bases or len(motifs) == motif_count:
            break
        if seeding_round == 0:
            codes[find_repeats_in_block(training_set.bases)] = UNKNOWN_BASE
            markov_order = max(training_set.background.order, _MARKOV_ORDER_WITH_REPEATS)
            background = MarkovBackground.fit(training_set.bases, markov_order, training_set.strand_count == 2)
            training_set = replace(training_set, background=background)
    repeats.sort(key=lambda fit: -fit.evidence)
    return sorted(motifs + repeats[:_MAX_REPORTED_REPEATS], key=lambda fit: -fit.evidence)


def _copy_codes(bases: DnaBlock) -> DnaBlock:
    """Return `bases` with its own copy of the codes, so that masking in place affects no other block."""
    return bases._replace(codes=bases.codes.copy())


def _generate_candidates(training_set: TrainingSet, map_function: Callable[..., Any]) -> list[ExtendedSeed]:
    """Extend every over-represented seed, and return those at least `MIN_MOTIF_WIDTH` wide by decreasing score."""
    seeds = Seeds(training_set)
    extensions = map_function(seeds.extend_seed, seeds.words)
    candidates = [extension for extension in extensions if extension and len(extension.matrix) >= MIN_MOTIF_WIDTH]
    return sorted(candidates, key=lambda candidate: -candidate.score)


def _has_sites_in_mask(candidate: ExtendedSeed, mask: BoolArray) -> bool:
    """Return whether `mask` covers the seed's centre in over `_MAX_MASKED_SITE_FRACTION` of the candidate's sites."""
    masked_site_count = int(mask[candidate.starts + SEED_LENGTH // 2].sum())
    return masked_site_count > _MAX_MASKED_SITE_FRACTION * len(candidate.starts)


def _fit_best_variant(
    training_set: TrainingSet,
    candidate: ExtendedSeed,
    other_candidates: list[ExtendedSeed],
    max_alternatives: int,
    rng: np.random.Generator,
) -> MotifFit | None:
    """Fit `candidate` and up to `max_alternatives` of `other_candidates`, and return the fit with the most evidence.

    An alternative must lie on the same sites but have a different width. None is tried if `candidate` fits a repeat.
    """
    best_fit = _fit_avoiding_repeats(training_set, candidate, rng)
    if best_fit is None or best_fit.repeat or not max_alternatives:
        return best_fit
    site_mask = best_fit.build_site_mask()
    tried_widths = [len(best_fit.mixture.matrix)]
    for alternative in other_candidates:
        if len(tried_widths) > max_alternatives:
            break
        has_new_width = all(abs(len(alternative.matrix) - width) > _SIMILAR_WIDTH_TOLERANCE for width in tried_widths)
        if alternative.score > 0 and has_new_width and _has_sites_in_mask(alternative, site_mask):
            tried_widths.append(len(alternative.matrix))
            fit = _fit_avoiding_repeats(training_set, alternative, rng)
            if fit and not fit.repeat and fit.evidence > best_fit.evidence:
                best_fit = fit
    return best_fit


def _fit_avoiding_repeats(
    training_set: TrainingSet, candidate: ExtendedSeed, rng: np.random.Generator
) -> MotifFit | None:
    """Fit `candidate`, and refit it under a strong prior if it was a strong motif that converged to a simple repeat.

    EM can drift from a specific motif into a stronger adjacent repeat. The refit is used only if it is not repetitive.
    """
    fit = _fit_candidate(training_set, candidate, _WEAK_PRIOR_SITE_COUNT, rng)
    if fit is None or fit.repeat != "simple":
        return fit
    if candidate.score > _STRONG_CANDIDATE_SCORE and not is_simple_repeat(candidate.matrix):
        refit = _fit_candidate(training_set, candidate, _STRONG_PRIOR_MULTIPLIER * candidate.site_count, rng)
        if refit and not refit.repeat and compute_column_homogeneity(refit.mixture.matrix) < _MAX_NONREPEAT_HOMOGENEITY:
            return refit
    return fit


def _fit_candidate(
    training_set: TrainingSet, candidate: ExtendedSeed, prior_site_count: float, rng: np.random.Generator
) -> MotifFit | None:
    """Fit `candidate` by re-sampling EM, drawing a new sample of windows each time that the motif is resized.

    Each round's initial matrix is a prior with the weight of `prior_site_count` sites. Return None if a sample is
    empty.
    """
    window_count = training_set.strand_count * len(training_set.bases.codes)
    mixture = create_unbiased_mixture(candidate.matrix, max(candidate.site_count, 1) / window_count)
    sampling_rate = SAMPLING_RATE if candidate.score > _STRONG_CANDIDATE_SCORE else _WEAK_MOTIF_SAMPLING_RATE
    for resize_round in range(_MAX_RESIZE_ROUNDS + 1):
        sample = sample_windows(training_set, mixture.matrix, sampling_rate, rng)
        if not len(sample.start):
            return None
        # The biases are tested before this round's EM, and only the significant ones are fitted.
        bias_pvalues = compute_bias_pvalues(sample, mixture, training_set.rank_bins, rng)
        is_feature_enabled = bias_pvalues <= BIAS_SIGNIFICANCE_LEVEL
        initial_bias = np.where(is_feature_enabled[:, None], mixture.bias, 1.0)
        mixture = run_em(sample, replace(mixture, bias=initial_bias), is_feature_enabled, prior_site_count)
        posteriors = compute_posteriors(sample, mixture)
        resized_matrix = _resize_matrix(training_set, sample, posteriors)
        is_width_stable = resize_round > 0 and len(resized_matrix) == len(mixture.matrix)
        if resize_round == _MAX_RESIZE_ROUNDS or is_width_stable:
            break
        mixture = replace(mixture, matrix=resized_matrix)

    # Sites may lie in regions of skewed composition, such as the AU-rich parts of a transcript.
    local_frequencies = _estimate_local_frequencies(training_set, sample, posteriors)
    core_matrix = trim_uninformative_flanks(mixture.matrix, local_frequencies)
    is_site = posteriors > 0.5 * sample.weight
    site_starts = sample.start[is_site]
    unmasked_bases = training_set.unmasked_bases or training_set.bases
    repeat: RepeatKind = None
    if is_simple_repeat(mixture.matrix) or is_simple_repeat(core_matrix):
        repeat = "simple"
    elif is_in_interspersed_repeat(
        unmasked_bases, site_starts, sample.is_minus[is_site], len(mixture.matrix)
    ) or _has_conserved_flanks(training_set, sample, posteriors):
        repeat = "interspersed"
    return MotifFit(
        mixture=mixture,
        matrix=trim_uninformative_flanks(mixture.matrix) if repeat else core_matrix,
        bias_pvalues=bias_pvalues,
        starts=site_starts,
        evidence=_compute_fit_evidence(mixture, sample, posteriors, is_feature_enabled),
        repeat=repeat,
        bases=_copy_codes(training_set.bases),
    )


def _compute_fit_evidence(
    mixture: Mixture, sample: WindowSample, posteriors: Float64Array, is_feature_enabled: BoolArray
) -> float:
    """Return the mixture's log-likelihood ratio, minus penalties for its columns and its enabled bias features.

    Each bias parameter has a BIC-style penalty: half the log of one plus the number of sites per bin.
    """
    base_counts = count_column_bases(sample.base_codes, posteriors)
    matrix_penalty = sum(map(compute_overfitting_penalty, base_counts, mixture.matrix, strict=True))
    bias_parameter_count = (is_feature_enabled * _BIAS_DEGREES_OF_FREEDOM).sum()
    bias_penalty = bias_parameter_count * 0.5 * math.log1p(posteriors.sum() / BIN_COUNT)
    return mixture.log_likelihood_ratio - matrix_penalty - bias_penalty


def _estimate_flanked_columns(
    training_set: TrainingSet, sample: WindowSample, posteriors: Float64Array, flank_length: int
) -> tuple[MotifMatrix, Float64Array]:
    """Return the posterior-weighted base frequencies of the sites plus `flank_length` columns on each side.

    Also return each column's evidence against the background, which is 0 if too many of its bases are unknown.
    """
    site_indices = np.flatnonzero(posteriors >= min(_MIN_POSTERIOR, posteriors.max()))
    sequence_indices = sample.sequence_index[site_indices]
    weights = posteriors[site_indices] + 1e-9
    width = sample.base_codes.shape[1]
    site_codes = extract_site_codes(
        training_set.bases,
        sequence_indices,
        sample.start[site_indices],
        sample.is_minus[site_indices],
        width,
        flank_length,
    )
    base_counts = count_column_bases(site_codes, weights)
    site_backgrounds = training_set.background.base_frequencies[training_set.gc_classes[sequence_indices]]
    null_probabilities = np.average(site_backgrounds, axis=0, weights=weights)
    known_counts = base_counts.sum(axis=1)
    frequencies = (base_counts + null_probabilities) / (known_counts[:, None] + 1)
    evidence = np.array([compute_column_evidence(column_counts, null_probabilities) for column_counts in base_counts])
    has_enough_known_bases = known_counts > _MIN_KNOWN_FRACTION * weights.sum()
    return frequencies, np.where(has_enough_known_bases, evidence, 0.0)


def _estimate_local_frequencies(
    training_set: TrainingSet, sample: WindowSample, posteriors: Float64Array
) -> Float64Array:
    """Return the mean frequencies of A, C, G and T in the flanks of the sites, weighted by their `posteriors`."""
    flank_length = _LOCAL_COMPOSITION_FLANK_LENGTH
    frequencies, _ = _estimate_flanked_columns(training_set, sample, posteriors, flank_length)
    return (frequencies[:flank_length] + frequencies[-flank_length:]).mean(axis=0) / 2


def _has_conserved_flanks(training_set: TrainingSet, sample: WindowSample, posteriors: Float64Array) -> bool:
    """Return whether the sites and their flanks have more conserved columns than a motif may have, as adapters do."""
    max_width = max(training_set.max_width, _DEFAULT_MAX_WIDTH)
    flank_length = max_width - sample.base_codes.shape[1] + _CONSERVED_FLANK_LENGTH
    _, evidence = _estimate_flanked_columns(training_set, sample, posteriors, flank_length)
    min_evidence = max(_CONSERVED_EVIDENCE_PER_SITE * posteriors.sum(), _MIN_CONSERVED_EVIDENCE)
    conserved_count = int(np.count_nonzero(evidence > min_evidence))
    return conserved_count > max_width + _CONSERVED_WIDTH_MARGIN


def _resize_matrix(training_set: TrainingSet, sample: WindowSample, posteriors: Float64Array) -> MotifMatrix:
    """Return the range of site and flank columns, up to the maximum width, that maximises evidence minus cost."""
    frequencies, evidence = _estimate_flanked_columns(training_set, sample, posteriors, _RESIZE_FLANK_LENGTH)
    column_cost = max(_MIN_COLUMN_COST, _COLUMN_COST_PER_SITE * posteriors.sum())
    # The cost of an uninformative column is capped, so that a motif can span a spacer between its half-sites.
    spacer_cost = max(_SPACER_COST_FRACTION * column_cost, _MIN_SPACER_COST)
    column_scores = np.maximum(evidence - column_cost, -spacer_cost)
    return frequencies[find_best_column_range(column_scores, training_set.max_width)]
