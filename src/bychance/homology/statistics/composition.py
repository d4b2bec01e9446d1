"""Composition-based statistics for best scores.

The null model draws targets from the constant background. If residues are drawn from this target instead, each aligned
query position's mean odds change, and the expected count changes by their product. Proteins get a second term for the
periodicity of hydrophobic residues, which unrelated helices and strands share.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import Float64Array, Int64Array
from bychance.homology.model.arrays import Int32Array, RecordArray
from bychance.homology.model.hsp_block import HspBlock
from bychance.homology.model.parameters import CompositionParameters
from bychance.homology.model.profile_block import PssmBlock
from bychance.homology.options import DEFAULT_PROTEIN_MATRIX
from bychance.homology.statistics.scoring_model import ScoringModel
from bychance.homology.statistics.ungapped import add_scaled
from bychance.inference.karlin import solve_ungapped_lambda
from bychance.kernel import INTP_ZERO, inner_noalloc_kernel, kernel
from bychance.sequences.alphabet import PROTEIN, CodeArray
from bychance.sequences.matrix import SubstitutionMatrix
from bychance.sequences.sequence_set import SequenceSet
from bychance.simd import LOOKUP_TABLE_SIZE

_WINDOWS_PER_FLANK = 20
_MIN_PAIR_NATS = -30


class _RowStatistics(NamedTuple):
    frequencies: Float64Array
    """The constant background."""
    odds: Float64Array
    """Shape (standard residue, score row), with a mean of 1 under `frequencies`."""
    row_hydrophobicity: Float64Array
    """For each score row, the mean hydrophobicity of the residues that it favours."""
    hydrophobicity: Float64Array
    """For each code; empty for DNA."""


@cache
def compute_hydrophobicity_scale() -> Float64Array:
    """Return the first principal axis of the default matrix's odds, for each code, with unit variance."""
    matrix = SubstitutionMatrix.from_name(DEFAULT_PROTEIN_MATRIX)
    size = len(PROTEIN.standard_symbols)
    odds = np.exp(solve_ungapped_lambda(*matrix.background_score_distribution) * matrix.scores[:size, :size])
    roots = np.sqrt(PROTEIN.background)
    axis = np.linalg.eigh(roots[:, None] * (odds - 1) * roots)[1][:, -1] / roots
    axis *= np.sign(axis[PROTEIN.standard_symbols.index("L")])
    # Rounding keeps the last digits of a processor's arithmetic out of the results.
    return np.pad(axis.round(3), (0, LOOKUP_TABLE_SIZE - size))


@inner_noalloc_kernel
def _update_frequencies(frequencies: Float64Array, counts: Float64Array, pseudocounts: float) -> None:
    """Replace `frequencies` by the posterior mean given `counts`, with `pseudocounts` distributed as `frequencies`."""
    total = pseudocounts
    for code in range(len(frequencies)):
        total += counts[code]
    for code in range(len(frequencies)):
        frequencies[code] = (counts[code] + pseudocounts * frequencies[code]) / total


@inner_noalloc_kernel
def _sum_log_mean_odds(odds: Float64Array, rows: Int32Array, frequencies: Float64Array, means: Float64Array) -> float:
    """Return the sum over `rows` of the log of their mean `odds` under `frequencies`. `means` is scratch space."""
    first_row = len(means)
    end_row = 0
    for row in rows:
        first_row = min(first_row, row)
        end_row = max(end_row, row + 1)
    used_means = means[first_row:end_row]
    used_means[:] = 0
    for code in range(len(frequencies)):
        add_scaled(used_means, INTP_ZERO, odds[code], first_row, end_row - first_row, frequencies[code])
    log_total = 0.0
    product = 1.0
    for row in rows:
        product *= means[row]
        if not 1e-100 < product < 1e100:
            log_total += np.log(product)
            product = 1.0
    return log_total + np.log(product)


@inner_noalloc_kernel
def _measure_periodicity(
    values: Float64Array,
    indices: NDArray[np.integer],
    aligned_start: int,
    aligned_end: int,
    model: CompositionParameters,
) -> float:
    """Return the projection of the autocovariance of `values[indices]` on the typical one, at lags 1 to 6.

    The positions `aligned_start:aligned_end` have the aligned residues' weight.
    """
    mean = 0.0
    for index in indices:
        mean += values[index]
    mean /= len(indices)
    typical = model.hydrophobicity_autocorrelation
    strength = lag1 = lag2 = lag3 = lag4 = lag5 = lag6 = 0.0
    for position in range(len(indices)):
        value = values[indices[position]] - mean
        predicted = typical[0] * lag1 + typical[1] * lag2 + typical[2] * lag3
        predicted += typical[3] * lag4 + typical[4] * lag5 + typical[5] * lag6
        strength += value * predicted * (model.aligned_weight if aligned_start <= position < aligned_end else 1.0)
        lag1, lag2, lag3, lag4, lag5, lag6 = value, lag1, lag2, lag3, lag4, lag5
    return strength


@kernel
def _compute_corrections(
    model: CompositionParameters,
    statistics: _RowStatistics,
    pssms: PssmBlock,
    codes: CodeArray,
    offsets: Int64Array,
    hsps: RecordArray,
) -> Float64Array:
    """Implement `compute_composition_corrections` for the targets `codes[offsets[k]:offsets[k + 1]]`."""
    size = len(statistics.frequencies)
    pseudocounts = model.pseudocounts * size
    window_radius = int(model.window_radius)
    flank_radius = int(_WINDOWS_PER_FLANK * model.window_radius)
    counts = np.zeros(LOOKUP_TABLE_SIZE)
    means = np.empty(len(pssms.score_rows))
    corrections = np.empty(len(hsps))
    for hsp_index in range(len(hsps)):
        hsp = hsps[hsp_index]
        target = codes[offsets[hsp["target_index"]] : offsets[hsp["target_index"] + 1]]
        first_position = pssms.offsets[hsp["profile_index"]]
        rows = pssms.masked_rows[first_position + hsp["core_query_start"] : first_position + hsp["core_query_end"]]
        start = hsp["core_target_start"]
        end = hsp["core_target_end"]
        window_start = max(start - window_radius, 0)
        window_end = min(end + window_radius, len(target))

        frequencies = statistics.frequencies.copy()
        for flank in (target[max(start - flank_radius, 0) : window_start], target[window_end : end + flank_radius]):
            for code in flank:
                counts[code] += 1
        _update_frequencies(frequencies, counts, pseudocounts)
        counts[:] = 0
        for column in range(window_start, window_end):
            counts[target[column]] += model.aligned_weight if start <= column < end else 1.0
        # Most sequences are near the background and a few are far from it, so the larger correction is used.
        raw_frequencies = frequencies.copy()
        _update_frequencies(frequencies, counts, pseudocounts)
        _update_frequencies(raw_frequencies, counts, 1.0)
        counts[:] = 0
        corrections[hsp_index] = max(
            _sum_log_mean_odds(statistics.odds, rows, frequencies, means),
            _sum_log_mean_odds(statistics.odds, rows, raw_frequencies, means) - model.strong_bias_nats,
        )
        if len(statistics.hydrophobicity):
            window = target[window_start:window_end]
            query_strength = _measure_periodicity(statistics.row_hydrophobicity, rows, start, start, model)
            target_strength = _measure_periodicity(
                statistics.hydrophobicity, window, start - window_start, end - window_start, model
            )
            window_weight = len(window) - (1 - model.aligned_weight) * (end - start)
            corrections[hsp_index] += (
                query_strength * target_strength / (window_weight + model.periodicity_pseudocounts)
            )
    return corrections


def compute_composition_corrections(
    scoring: ScoringModel, pssms: PssmBlock, targets: SequenceSet, hsps: HspBlock
) -> Float64Array:
    """Return the log of the factor by which the target's local composition multiplies each HSP's expected count."""
    frequencies = scoring.alphabet.background
    scores = pssms.score_rows[:, : len(frequencies)].clip(int(_MIN_PAIR_NATS / scoring.lambda_))
    odds = np.exp(scoring.lambda_ * scores)
    odds /= np.einsum("ra,a->r", odds, frequencies)[:, None]
    hydrophobicity = compute_hydrophobicity_scale() if scoring.alphabet is PROTEIN else np.empty(0)
    row_hydrophobicity = np.empty(0)
    if scoring.alphabet is PROTEIN:
        row_hydrophobicity = np.einsum("ra,a->r", odds, frequencies * hydrophobicity[: len(frequencies)])
    statistics = _RowStatistics(frequencies, np.ascontiguousarray(odds.T), row_hydrophobicity, hydrophobicity)
    model = scoring.parameters.composition
    return _compute_corrections(model, statistics, pssms, targets.codes, targets.offsets, hsps.records)
