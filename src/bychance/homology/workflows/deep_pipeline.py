"""The stages of the deep search for one block of embedded queries and one block of embedded targets.

`pairs` are always `WINDOW_PAIR` records in order of profile and target, and `profiles` are those of the exact search.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from bychance.arrays import BoolArray, Float64Array, Int64Array, concatenate_ranges, split_by_cost
from bychance.homology.align.describe import build_hit_records, format_alignments
from bychance.homology.align.embedded import IS_KNOWN_RESIDUE, VectorProfile, build_vector_profile
from bychance.homology.engine import compute_limits, consolidate_candidates, evaluate_candidates
from bychance.homology.hit_table import build_hsp_table
from bychance.homology.model.arrays import Float32Array, RecordArray, lengths_to_offsets, mark_group_starts
from bychance.homology.model.candidate_block import CandidateBlock, SearchLimits, concatenate_candidates
from bychance.homology.model.embedded_block import EmbeddedProteins, EmbeddedQueries
from bychance.homology.model.hit_block import PRUNED_TARGET, HitBlock
from bychance.homology.model.hsp_block import HspBlock, Significance
from bychance.homology.model.profile_block import ProfileBlock
from bychance.homology.model.query_set import QuerySet
from bychance.homology.model.target_block import TargetBlock
from bychance.homology.plan import SearchPlan
from bychance.homology.prefilter.embedding_windows import (
    compute_log_trials,
    find_best_window_pairs,
    mark_candidate_pairs,
)
from bychance.homology.prefilter.exhaustive import ExhaustiveScan
from bychance.homology.profiles.build import build_profiles
from bychance.homology.profiles.masks import mark_predictable_positions
from bychance.homology.statistics.embedded_null import EmbeddedNull, WindowTerms, build_features
from bychance.homology.statistics.scoring_model import ScoringModel
from bychance.sequences.sequence_set import SequenceSet

_PAIRS_PER_BLOCK = 1 << 20
_MIN_UNFILTERED_EXPECTED = 0.01
"""From this limit on a pair's expected count, a target without a similar window may be reported."""
_MAX_SEQUENCE_EXPECTED = 2e-3
"""The exact search's expected count is evidence below this."""
_MAX_SEQUENCE_EVIDENCE = 15
_REGION_LENGTH = 640
"""Of a longer protein, only this many residues around its best window are aligned."""
_QUERY_REGION_STEP = 160
"""A query's regions start at multiples of this, so that many targets share one region's lookup table."""


def compute_mean_weights(weights: Float32Array, offsets: Int64Array, hsps: pl.DataFrame) -> Float64Array:
    """Return the mean residue weight in each HSP's query range. Query k's `weights` start at `offsets[k]`."""
    starts = offsets[hsps["qindex"].to_numpy()] + hsps["qstart"].to_numpy() - 1
    lengths = (hsps["qend"] - hsps["qstart"]).to_numpy() + 1
    sums = np.add.reduceat(weights[concatenate_ranges(starts, lengths)], lengths_to_offsets(lengths)[:-1], dtype=float)
    return sums / lengths


def _scan_pairs(
    scan: ExhaustiveScan, profiles: ProfileBlock, targets: SequenceSet, limits: SearchLimits, pairs: RecordArray
) -> CandidateBlock:
    """Return the exact search's candidates among the non-empty `pairs`.

    Each profile scans only its own targets. That is faster than aligning every pair, or than one scan of their union.
    """
    parts = []
    for profile_pairs in np.split(pairs, np.flatnonzero(mark_group_starts(pairs["profile_index"]))[1:]):
        target_indices = profile_pairs["target_index"]
        own_targets = TargetBlock(QuerySet(targets).take(target_indices).sequences)
        own_limits = limits._replace(length_classes=limits.length_classes[target_indices])
        profile_indices = profile_pairs["profile_index"][:1].copy()
        candidates = scan.find_candidates(profiles, own_targets, own_limits, profile_indices=profile_indices)
        candidates["target_index"] = target_indices[candidates["target_index"]]
        parts.append(candidates)
    return concatenate_candidates(*parts)


class _Region(NamedTuple):
    """A region of one query, and the segments of the targets that are aligned with it."""

    profile: VectorProfile
    query_start: int
    pair_indices: Int64Array
    segment_starts: Int64Array
    """In the concatenated targets."""
    segment_ends: Int64Array


@dataclass(frozen=True, eq=False)
class DeepScorer:
    """Scores and aligns pairs of `queries` and `targets`. `scoring` is that of the exact search."""

    scoring: ScoringModel
    queries: EmbeddedQueries
    targets: EmbeddedProteins

    @cached_property
    def profiles(self) -> ProfileBlock:
        return build_profiles(self.scoring, QuerySet(self.queries.proteins.sequences), np.arange(len(self.queries)))

    def get_pair_lengths(self, pairs: RecordArray) -> tuple[Int64Array, Int64Array]:
        """Return the length of each pair's query, and of its target."""
        return self.queries.proteins.lengths[pairs["profile_index"]], self.targets.lengths[pairs["target_index"]]

    def compute_features(self, pairs: RecordArray) -> Float64Array:
        """Return the null model's features (pair, feature)."""
        forward_scores = np.empty((len(pairs), 2))
        for region in self._iter_regions(pairs):
            forward_scores[region.pair_indices] = region.profile.compute_forward_scores(
                self.targets.embeddings.signs, self.targets.sequences.codes, region.segment_starts, region.segment_ends
            )
        sequence_evidence = self._compute_sequence_evidence(pairs)
        return build_features(forward_scores, pairs["similarity"], sequence_evidence, *self.get_pair_lengths(pairs))

    def align_pairs(self, pairs: RecordArray) -> HspBlock:
        """Return the best alignment of each of the non-empty `pairs` that has one. `candidate_index` names the pair."""
        sequences = self.targets.sequences
        blocks = []
        for region in self._iter_regions(pairs):
            hsps = region.profile.align_segments(
                self.targets.embeddings.signs, sequences.codes, region.segment_starts, region.segment_ends
            )
            records = hsps.records
            records["candidate_index"] = region.pair_indices
            for name in ("profile_index", "target_index"):
                records[name] = pairs[name][region.pair_indices]
            target_shifts = region.segment_starts - sequences.offsets[records["target_index"]]
            for side in ("start", "end"):
                records[f"query_{side}"] += region.query_start
                records[f"target_{side}"] += target_shifts
            blocks.append(hsps.take(records["step_count"] > 0))
        return HspBlock.concatenate(blocks)

    def _iter_regions(self, pairs: RecordArray) -> Iterator[_Region]:
        """Group `pairs` by the region of the query that contains their best window."""
        if not len(pairs):
            return
        query_lengths, target_lengths = self.get_pair_lengths(pairs)
        query_centres = self.queries.proteins.windows.centres[pairs["query_window"]]
        step_counts = (query_centres - (_REGION_LENGTH - _QUERY_REGION_STEP) // 2) // _QUERY_REGION_STEP
        query_starts = np.minimum(step_counts * _QUERY_REGION_STEP, query_lengths - _REGION_LENGTH).clip(0)
        target_centres = self.targets.windows.centres[pairs["target_window"]]
        target_starts = np.minimum(target_centres - _REGION_LENGTH // 2, target_lengths - _REGION_LENGTH).clip(0)
        segment_starts = self.targets.sequences.offsets[pairs["target_index"]] + target_starts
        segment_ends = segment_starts + np.minimum(target_lengths, _REGION_LENGTH)

        first_positions = self.profiles.pssms.offsets[pairs["profile_index"]] + query_starts
        order = np.argsort(first_positions, kind="stable")
        group_starts = np.flatnonzero(mark_group_starts(first_positions[order]))
        for pair_indices in np.split(order, group_starts[1:]):
            first_pair = pair_indices[0]
            start = first_positions[first_pair]
            profile = self._build_profile(slice(start, start + min(query_lengths[first_pair], _REGION_LENGTH)))
            yield _Region(
                profile,
                query_starts[first_pair],
                pair_indices,
                segment_starts[pair_indices],
                segment_ends[pair_indices],
            )

    @cached_property
    def _is_masked(self) -> BoolArray:
        """For each query position. Embeddings have no background model, so what that model predicts is masked."""
        is_masked = self.profiles.is_low_complexity | ~IS_KNOWN_RESIDUE[self.profiles.codes]
        if self.scoring.uses_background:
            is_masked |= mark_predictable_positions(self.profiles.sequences)
        return is_masked

    def _build_profile(self, positions: slice) -> VectorProfile:
        codes = self.profiles.codes[positions]
        is_masked = self._is_masked[positions]
        matrix_rows = self.scoring.scheme.matrix.scores[codes]
        return build_vector_profile(
            self.queries.vectors[positions], matrix_rows, self.queries.weights[positions], is_masked
        )

    def _compute_sequence_evidence(self, pairs: RecordArray) -> Float64Array:
        """Return the nats by which each pair's best HSP in the exact search passes `_MAX_SEQUENCE_EXPECTED`.

        They reveal homologues that the language model misses. An HSP counts by the mean weight of its residues.
        """
        evidence = np.zeros(len(pairs))
        if not len(pairs):
            return evidence
        hsps = self._search_exactly(pairs)
        mean_weights = compute_mean_weights(self.queries.weights, self.profiles.pssms.offsets, hsps)
        hsp_evidence = math.log(_MAX_SEQUENCE_EXPECTED) - hsps["log_expected"].to_numpy() * mean_weights
        pair_keys = pairs["profile_index"] * len(self.targets) + pairs["target_index"]
        hsp_keys = (hsps["qindex"] * len(self.targets) + hsps["sindex"]).to_numpy()
        np.maximum.at(evidence, np.searchsorted(pair_keys, hsp_keys), hsp_evidence)
        return np.minimum(evidence, _MAX_SEQUENCE_EVIDENCE)

    def _search_exactly(self, pairs: RecordArray) -> pl.DataFrame:
        """Return the exact search's HSPs of `pairs`, down to `_MAX_SEQUENCE_EXPECTED`."""
        scan = ExhaustiveScan(self.scoring.calibration.gapped)
        plan = SearchPlan(self.scoring, scan, math.inf, includes_text=False)
        targets = TargetBlock(self.targets.sequences)
        log_limits = np.full(len(self.profiles), math.log(_MAX_SEQUENCE_EXPECTED))
        limits = compute_limits(self.scoring, self.profiles, targets, log_limits)
        candidates = _scan_pairs(scan, self.profiles, targets.sequences, limits, pairs)
        candidates = consolidate_candidates(self.scoring, candidates, limits, targets)
        hits = evaluate_candidates(plan, self.profiles, targets.sequences, candidates, limits, log_limits)
        return build_hsp_table(hits, QuerySet(self.profiles.sequences), targets.sequences, includes_text=False)


@dataclass(frozen=True, eq=False)
class DeepJob:
    """What every task for one chunk of `targets` needs besides its queries."""

    plan: SearchPlan
    null: EmbeddedNull
    targets: EmbeddedProteins

    @cached_property
    def _target_terms(self) -> WindowTerms:
        return self.null.predict_window_terms(self.targets)

    def search_queries(self, queries: EmbeddedQueries, query_indices: Int64Array, max_expected: float) -> HitBlock:
        """Return one HSP for each pair within `max_expected`. `query_indices` number the `queries` in the search."""
        blocks = []
        pair_counts = np.full(len(queries), len(self.targets))
        for members in split_by_cost(np.arange(len(queries)), pair_counts, _PAIRS_PER_BLOCK):
            hits = self._search_block(queries.take(members), max_expected)
            hits.records["qindex"] = query_indices[members][hits.records["qindex"]]
            blocks.append(hits)
        return HitBlock.concatenate(blocks)

    def score_all_pairs(self, queries: EmbeddedQueries) -> Float64Array:
        """Return the log of the expected count (query, target), without the prefilter."""
        pairs = find_best_window_pairs(queries.proteins.windows, self.targets.windows)
        scorer = DeepScorer(self.plan.scoring, queries, self.targets)
        return self._compute_log_expected(scorer, pairs.ravel()).reshape(pairs.shape)

    def _search_block(self, queries: EmbeddedQueries, max_expected: float) -> HitBlock:
        pairs = find_best_window_pairs(queries.proteins.windows, self.targets.windows)
        is_candidate = mark_candidate_pairs(pairs, queries.proteins.lengths, self.targets.lengths)
        pairs = pairs[is_candidate | (max_expected >= _MIN_UNFILTERED_EXPECTED)]
        scorer = DeepScorer(self.plan.scoring, queries, self.targets)
        log_expected = self._compute_log_expected(scorer, pairs)
        is_reportable = log_expected <= math.log(max_expected)
        if not is_reportable.any():
            return HitBlock.concatenate([])
        return self._report_pairs(scorer, pairs[is_reportable], log_expected[is_reportable])

    def _compute_log_expected(self, scorer: DeepScorer, pairs: RecordArray) -> Float64Array:
        query_terms = self.null.predict_window_terms(scorer.queries.proteins)
        evidence = self.null.compute_evidence(scorer.compute_features(pairs), pairs, query_terms, self._target_terms)
        return self.null.compute_log_expected(evidence, compute_log_trials(*scorer.get_pair_lengths(pairs)))

    def _report_pairs(self, scorer: DeepScorer, pairs: RecordArray, log_expected: Float64Array) -> HitBlock:
        """Align `pairs`, and describe their HSPs under the exact search's scores."""
        hsps = scorer.align_pairs(pairs)
        query_lengths, target_lengths = scorer.get_pair_lengths(pairs)
        # The bit score is the one that the expected count implies: count = m·n·2^-bits.
        bit_scores = (np.log(query_lengths * target_lengths) - log_expected) / math.log(2)
        significance = Significance(log_expected, log_expected, bit_scores, np.zeros(len(pairs), np.int64))
        sequences = self.targets.sequences
        records = build_hit_records(
            scorer.profiles, sequences, hsps, significance.take(hsps.records["candidate_index"])
        )
        records["maskedscore"] = records["score"]
        text = format_alignments(scorer.profiles, sequences, hsps) if self.plan.includes_text else np.empty(0, np.uint8)
        return HitBlock(records, text, np.empty(0, PRUNED_TARGET))
