"""Rescoring HSPs against their targets' own backgrounds."""

import math
from typing import NamedTuple

import numpy as np

from bychance.arrays import Float64Array, Int64Array, split_by_cost
from bychance.homology.align.describe import get_step_cost
from bychance.homology.align.forward import NO_BIAS_PENALTY, BiasPenalty, compute_forward_scores
from bychance.homology.model.arrays import Float32Array, RecordArray
from bychance.homology.model.hsp_block import DELETION, INSERTION, MATCH, HspBlock
from bychance.homology.model.profile_block import ForwardProfiles, PssmBlock
from bychance.homology.statistics.background import AMINO_ACID_COUNT, predict_backgrounds
from bychance.homology.statistics.scoring_model import ScoringModel
from bychance.kernel import kernel
from bychance.sequences.alphabet import PROTEIN, CodeArray
from bychance.sequences.sequence_set import SequenceSet
from bychance.simd import LOOKUP_TABLE_SIZE

_COLUMN_BATCH_SIZE = 1 << 14
_NO_BACKGROUNDS = np.empty((0, AMINO_ACID_COUNT), np.float32)


class RescoredHsps(NamedTuple):
    constant_forward: Float64Array
    """The Forward score under the constant background, in nats."""
    background_forward: Float64Array
    """The same under the target's own background."""
    corrected_scores: Int64Array
    """The raw score of the path's best segment under the target's own background."""

    @property
    def forward_scores(self) -> Float64Array:
        """The lower of the two Forward scores."""
        return np.minimum(self.constant_forward, self.background_forward)


def compute_row_odds(pssms: PssmBlock, lambda_: float) -> Float32Array:
    """Return each score row's odds (row, amino acid), scaled to a mean of 1 under the constant background."""
    odds = np.exp(np.float32(lambda_) * pssms.score_rows[:, :AMINO_ACID_COUNT].clip(-30 / lambda_).astype(np.float32))
    return odds / np.einsum("ra,a->r", odds, PROTEIN.background.astype(np.float32))[:, None]


@kernel
def _adapt_backgrounds(
    backgrounds: Float32Array,
    target_codes: CodeArray,
    target_offsets: Int64Array,
    hsps: RecordArray,
    pseudocounts: float,
) -> None:
    """Scale each HSP's `backgrounds`, in place, by each amino acid's observed over its predicted count in the interval.

    The network underestimates a bias that is rare in real proteins, and random hits favour just such intervals.
    """
    observed = np.empty(LOOKUP_TABLE_SIZE, np.float32)
    ratios = np.empty(AMINO_ACID_COUNT, np.float32)
    first_row = 0
    for hsp in hsps:
        target_start = target_offsets[hsp["target_index"]] + hsp["target_start"]
        length = hsp["target_end"] - hsp["target_start"]
        observed[:] = ratios[:] = pseudocounts
        for column in range(length):
            observed[target_codes[target_start + column]] += 1
            for code in range(AMINO_ACID_COUNT):
                ratios[code] += backgrounds[first_row + column, code]
        for code in range(AMINO_ACID_COUNT):
            ratios[code] = observed[code] / ratios[code]
        for row in range(first_row, first_row + length):
            total = np.float32(0)
            for code in range(AMINO_ACID_COUNT):
                total += backgrounds[row, code] * ratios[code]
            scale = np.float32(1) / total
            for code in range(AMINO_ACID_COUNT):
                backgrounds[row, code] *= ratios[code] * scale
        first_row += length


@kernel
def _correct_path_scores(
    pssms: PssmBlock,
    row_odds: Float32Array,
    lambda_: float,
    bias_penalty: BiasPenalty,
    target_codes: CodeArray,
    target_offsets: Int64Array,
    hsps: RecordArray,
    all_steps: CodeArray,
    backgrounds: Float32Array,
) -> Int64Array:
    """Return `RescoredHsps.corrected_scores`. `backgrounds` covers the HSPs' target intervals one after another."""
    corrected_scores = np.empty(len(hsps), np.int64)
    background_index = 0
    for hsp_index in range(len(hsps)):
        hsp = hsps[hsp_index]
        position = pssms.offsets[hsp["profile_index"]] + hsp["query_start"]
        column = target_offsets[hsp["target_index"]] + hsp["target_start"]
        score = best_score = 0.0
        previous_step = np.uint8(MATCH)
        for step in all_steps[hsp["first_step"] : hsp["first_step"] + hsp["step_count"]]:
            if step == MATCH:
                row = pssms.masked_rows[position]
                mean_odds = np.float32(0)
                for code in range(AMINO_ACID_COUNT):
                    mean_odds += row_odds[row, code] * backgrounds[background_index, code]
                divisor = mean_odds + bias_penalty[0] * max(float(mean_odds) - bias_penalty[1], 0.0)
                pair_score = pssms.score_rows[row, target_codes[column]] - math.log(divisor) / lambda_
                # A masked position can lose score but never gain it.
                score += pair_score if row == pssms.unmasked_rows[position] else min(pair_score, 0)
            else:
                score -= get_step_cost(pssms, position, step, previous_step)
            score = max(score, 0.0)
            best_score = max(best_score, score)
            position += step != DELETION
            column += step != INSERTION
            background_index += step != INSERTION
            previous_step = step
        corrected_scores[hsp_index] = round(best_score)
    return corrected_scores


def _get_bias_penalty(scoring: ScoringModel, pssms: PssmBlock | None) -> BiasPenalty:
    """An HMM, which has its own gap costs, needs none: dividing by d already overcorrects its odds."""
    if pssms and len(pssms.gap_costs):
        return NO_BIAS_PENALTY
    return scoring.parameters.profile.bias_penalty, scoring.parameters.profile.bias_onset


def rescore_hsps(
    scoring: ScoringModel,
    pssms: PssmBlock | None,
    forward: ForwardProfiles | None,
    targets: SequenceSet,
    hsps: HspBlock,
) -> RescoredHsps:
    """Score protein `hsps` under both backgrounds: the paths if there are `pssms`, and the sums if there is `forward`.

    What is not computed is NaN, or the masked score. Without masks, a constant stands in for the background.
    """
    records = hsps.records
    bias_penalty = _get_bias_penalty(scoring, pssms)
    target_arrays = (targets.codes, targets.offsets)
    constant_forward = np.full(len(records), np.nan)
    if forward:
        constant_forward = compute_forward_scores(*forward, *target_arrays, *hsps, _NO_BACKGROUNDS, NO_BIAS_PENALTY)
    background_forward = constant_forward - scoring.parameters.profile.mean_explained_nats
    result = RescoredHsps(constant_forward, background_forward, records["masked_score"].copy())
    if not scoring.uses_background:
        return result
    if pssms:
        row_odds = compute_row_odds(pssms, scoring.lambda_)
    pseudocounts = scoring.parameters.profile.adaptation_pseudocounts
    column_counts = records["target_end"] - records["target_start"]
    for batch in split_by_cost(np.arange(len(records)), column_counts, _COLUMN_BATCH_SIZE):
        part = hsps.take(batch)
        starts = part.records["target_start"]
        backgrounds = predict_backgrounds(targets, part.records["target_index"], starts, part.records["target_end"])
        _adapt_backgrounds(backgrounds, *target_arrays, part.records, pseudocounts)
        if forward:
            result.background_forward[batch] = compute_forward_scores(
                *forward, *target_arrays, *part, backgrounds, bias_penalty
            )
        if pssms:
            result.corrected_scores[batch] = _correct_path_scores(
                pssms, row_odds, scoring.lambda_, bias_penalty, *target_arrays, *part, backgrounds
            )
    return result
