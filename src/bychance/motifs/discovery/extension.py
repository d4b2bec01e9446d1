"""Extending EM: growing a motif outwards, one column at a time, from each over-represented 5-mer (the seed).

A k-mer is encoded as a base-4 number whose most significant digit is its first base.
"""

import math
from typing import NamedTuple

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.kernel import kernel
from bychance.motifs.discovery.evidence import compute_column_evidence, compute_overfitting_penalty
from bychance.motifs.discovery.training import TrainingSet
from bychance.motifs.model import (
    BIN_COUNT,
    FEATURE_COUNT,
    POSITION_FEATURE,
    RANK_FEATURE,
    STRAND_FEATURE,
    extract_site_codes,
)
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.background import count_kmers_by_class, reverse_kmer_table
from bychance.sequences.dna_block import UNKNOWN_BASE, DnaBlock
from bychance.sequences.motif import MotifMatrix

SEED_LENGTH = 5
_SEED_KMER_COUNT = 4**SEED_LENGTH
_MIN_OCCURRENCE_COUNT = 3
_MAX_OCCURRENCE_COUNT = 3000
_MIN_EXCESS_FRACTION = 0.05

_PARTNER_LENGTH = 4
_PARTNER_KMER_COUNT = 4**_PARTNER_LENGTH
_NO_PARTNER_COLUMN = -1
_MIN_PARTNER_SCORE = 5.5
_MIN_PARTNER_ENRICHMENT = 2
_PARTNER_BACKGROUND_SAMPLE_SIZE = 50
_SITES_PER_PARTNER_OCCURRENCE = 1.5
_MAX_INITIAL_SITE_FRACTION = 0.9
_CONSENSUS_PROBABILITY = 0.88
_MISMATCH_PROBABILITY = 0.04

_MAX_ITERATIONS = 50
_INITIAL_ITERATIONS = 3
_ITERATIONS_AFTER_EXTENSION = 4
_MAX_SITE_FRACTION = 0.95
_NEGLIGIBLE_POSTERIOR = 0.003
_MIN_KNOWN_FRACTION = 0.5
_MIN_COLUMN_EVIDENCE = 1.0
_UNCONDITIONAL_COLUMN_COUNT = 2
"""The first columns are added whatever their evidence."""
_DISTANCE_PENALTY = 1.5
_COLUMN_PSEUDOCOUNT = 2
_BIAS_PSEUDOCOUNT = 6


class ExtendedSeed(NamedTuple):
    """A candidate motif, grown from one seed."""

    score: float
    """The log-likelihood ratio against the background, minus a penalty for each parameter."""
    matrix: MotifMatrix
    """The seed's columns are smoothed."""
    starts: Int64Array
    """The offsets in `DnaBlock.codes` of the seed occurrences whose posterior site probability exceeds 0.5."""
    site_count: float


@kernel
def _index_seed_occurrences(bases: DnaBlock) -> tuple[Int64Array, Int64Array, Int64Array]:
    """Build an inverted index of the 5-mers in `bases`, by counting sort.

    Return `(bounds, sequence_indices, starts)`. The occurrences of a k-mer are at `bounds[kmer]:bounds[kmer + 1]` in
    the other two arrays, and `starts` are offsets in `bases.codes`.
    """
    kmer_at_offset = np.full(len(bases.codes), _SEED_KMER_COUNT)
    bounds = np.zeros(_SEED_KMER_COUNT + 3, np.int64)
    previous_ends = np.zeros(_SEED_KMER_COUNT, np.int64)
    kmer = 0
    known_run_length = 0
    for i in range(len(bases.codes)):
        kmer = (kmer * 4 + (bases.codes[i] & 3)) % _SEED_KMER_COUNT
        known_run_length = known_run_length + 1 if bases.codes[i] < UNKNOWN_BASE else 0
        start = i + 1 - SEED_LENGTH
        # Skip self-overlapping occurrences, which would overcount mono- and dinucleotide repeats.
        if known_run_length >= SEED_LENGTH and start >= previous_ends[kmer]:
            kmer_at_offset[start] = kmer
            previous_ends[kmer] = i + 1
            bounds[kmer + 2] += 1
    for i in range(1, len(bounds)):
        bounds[i] += bounds[i - 1]
    sequence_indices = np.empty(bounds[-1], np.int64)
    starts = np.empty(bounds[-1], np.int64)
    # `bounds[kmer + 1]` is the k-mer's write cursor, and finishes as its end bound.
    for sequence_index in range(len(bases.offsets) - 1):
        for offset in range(bases.offsets[sequence_index], bases.offsets[sequence_index + 1]):
            kmer = kmer_at_offset[offset]
            if kmer < _SEED_KMER_COUNT:
                sequence_indices[bounds[kmer + 1]] = sequence_index
                starts[bounds[kmer + 1]] = offset
                bounds[kmer + 1] += 1
    return bounds, sequence_indices, starts


class Seeds:
    """The over-represented 5-mers of a training set, listed in `words`.

    In a two-strand search each is pooled with its reverse complement.
    """

    def __init__(self, training_set: TrainingSet) -> None:
        self._training_set = training_set
        self._bounds, self._sequence_indices, self._starts = _index_seed_occurrences(training_set.bases)
        background = training_set.background
        kmers = np.arange(_SEED_KMER_COUNT)
        self._reverse_complements = reverse_kmer_table(kmers[None].astype(float), SEED_LENGTH)[0, ::-1].astype(int)
        self._reversed_kmers = self._reverse_complements[::-1]
        self._reverse_transitions = background.compute_transitions(reverse=True)
        self._forward_transitions = background.compute_transitions()

        class_count = len(background.kmer_frequencies)
        counts_by_class = count_kmers_by_class(training_set.bases, training_set.gc_classes, class_count, SEED_LENGTH)
        class_totals = counts_by_class.sum(axis=1, keepdims=True)
        observed = counts_by_class.sum(axis=0)
        expected = (background.compute_kmer_frequencies(SEED_LENGTH) * class_totals).sum(axis=0)
        is_canonical = np.ones(_SEED_KMER_COUNT, bool)
        if training_set.strand_count == 2:
            observed = observed + observed[self._reverse_complements]
            expected = expected + expected[self._reverse_complements]
            is_canonical = kmers <= self._reverse_complements
        self._excess_fractions = 1 - expected / np.maximum(observed, 1)
        is_overrepresented = observed > np.maximum(expected, _MIN_OCCURRENCE_COUNT)
        self.words: list[int] = np.flatnonzero(is_canonical & is_overrepresented).tolist()

    def extend_seed(self, seed_kmer: int) -> ExtendedSeed | None:
        """Grow a motif from `seed_kmer` by EM, and return the best of up to three initialisations.

        EM starts from the seed alone if it is sufficiently over-represented, and from the seed with each enriched
        partner 4-mer. Return None if neither applies.
        """
        training_set = self._training_set
        bases = training_set.bases
        sequence_indices, starts, is_minus, stride = self._sample_occurrences(seed_kmer)
        flank_length = training_set.max_width - SEED_LENGTH
        site_codes = extract_site_codes(bases, sequence_indices, starts, is_minus, SEED_LENGTH, flank_length)
        reversed_seed = int(self._reversed_kmers[seed_kmer])
        flank_background = _compute_flank_background(
            self._reverse_transitions, self._forward_transitions, reversed_seed, seed_kmer, flank_length
        )
        sequence_starts = bases.offsets[sequence_indices]
        window_counts = bases.offsets[sequence_indices + 1] - sequence_starts - SEED_LENGTH
        position_bins = (starts - sequence_starts) * BIN_COUNT // window_counts
        bins = np.column_stack([position_bins, training_set.rank_bins[sequence_indices], is_minus])
        gc_classes = training_set.gc_classes[sequence_indices]

        initializations = _find_partner_initializations(site_codes, gc_classes, flank_background, bins)
        excess_fraction = float(self._excess_fractions[seed_kmer])
        if excess_fraction > _MIN_EXCESS_FRACTION:
            initializations.insert(0, (excess_fraction, _NO_PARTNER_COLUMN, 0))
        if not initializations:
            return None
        em_results = (
            _run_extending_em(site_codes, gc_classes, flank_background, bins, *initialization)
            for initialization in initializations
        )
        score, matrix, motif_start, motif_end, posteriors = max(em_results, key=lambda result: result[0])
        seed_columns = slice(flank_length, flank_length + SEED_LENGTH)
        one_hot_seed = np.eye(4)[site_codes[0, seed_columns]]
        matrix[seed_columns] = _MISMATCH_PROBABILITY + (_CONSENSUS_PROBABILITY - _MISMATCH_PROBABILITY) * one_hot_seed
        return ExtendedSeed(
            score * stride, matrix[motif_start:motif_end], starts[posteriors > 0.5], posteriors.sum() * stride
        )

    def _sample_occurrences(self, seed_kmer: int) -> tuple[Int64Array, Int64Array, BoolArray, int]:
        """Return `(sequence_indices, starts, is_minus, stride)` for every `stride`-th occurrence of `seed_kmer`.

        The stride is the smallest that leaves at most `_MAX_OCCURRENCE_COUNT` occurrences on the searched strands.
        """
        strand_kmers = (seed_kmer, self._reverse_complements[seed_kmer])[: self._training_set.strand_count]
        index_ranges = [slice(self._bounds[kmer], self._bounds[kmer + 1]) for kmer in strand_kmers]
        sequence_indices = np.concatenate([self._sequence_indices[index_range] for index_range in index_ranges])
        starts = np.concatenate([self._starts[index_range] for index_range in index_ranges])
        plus_count = index_ranges[0].stop - index_ranges[0].start
        is_minus = np.arange(len(starts)) >= plus_count
        stride = math.ceil(len(starts) / _MAX_OCCURRENCE_COUNT)
        return sequence_indices[::stride].copy(), starts[::stride].copy(), is_minus[::stride].copy(), stride


def _find_partner_initializations(
    site_codes: CodeArray, gc_classes: Int64Array, flank_background: Float64Array, bins: Int64Array
) -> list[tuple[float, int, int]]:
    """Return `(site_fraction, partner_column, partner_kmer)` for each 4-mer enriched at a fixed offset from a seed.

    The best partner is sought twice: among the seed's central occurrences in top-ranked sequences, where a motif too
    rare to detect overall may be concentrated, and among all occurrences. `bins` has shape (occurrences, features).
    """
    is_central = np.abs(bins[:, POSITION_FEATURE] - (BIN_COUNT - 1) / 2) < BIN_COUNT / 5
    is_central_and_top_ranked = is_central & (bins[:, RANK_FEATURE] < BIN_COUNT / 2)
    subset_masks = [np.ones(len(site_codes), np.bool_)]
    if is_central_and_top_ranked.any():
        subset_masks.insert(0, is_central_and_top_ranked)
    site_fractions = {}
    for mask in subset_masks:
        score, excess_count, column, kmer = _find_best_partner(site_codes[mask], gc_classes[mask], flank_background)
        if score > _MIN_PARTNER_SCORE:
            site_fraction = _SITES_PER_PARTNER_OCCURRENCE * excess_count / len(site_codes)
            site_fractions[column, kmer] = min(site_fraction, _MAX_INITIAL_SITE_FRACTION)
    return [(site_fraction, column, kmer) for (column, kmer), site_fraction in site_fractions.items()]


@kernel
def _compute_flank_background(
    reverse_transitions: Float64Array,
    forward_transitions: Float64Array,
    reversed_seed: int,
    seed_kmer: int,
    flank_length: int,
) -> Float64Array:
    """Return the background probability of each base in each flank column, conditional on the seed.

    The Markov transitions, of shape (GC classes, contexts, 4), are propagated outwards from both ends of the seed.
    The result has shape (GC classes, `2 * flank_length + SEED_LENGTH`, 5). Unknown bases and seed columns have 1.
    """
    class_count, context_count, _ = forward_transitions.shape
    flank_background = np.ones((class_count, 2 * flank_length + SEED_LENGTH, 5))
    context_probabilities = np.empty(context_count)
    next_probabilities = np.empty(context_count)
    for gc_class in range(class_count):
        for is_right_flank in range(2):
            transitions = forward_transitions[gc_class] if is_right_flank else reverse_transitions[gc_class]
            initial_context = (seed_kmer if is_right_flank else reversed_seed) % context_count
            context_probabilities[:] = 0
            context_probabilities[initial_context] = 1
            for distance in range(flank_length):
                column = flank_length + SEED_LENGTH + distance if is_right_flank else flank_length - 1 - distance
                base_probabilities = flank_background[gc_class, column]
                base_probabilities[:4] = 0
                next_probabilities[:] = 0
                for context in range(context_count):
                    for base in range(4):
                        probability = context_probabilities[context] * transitions[context, base]
                        base_probabilities[base] += probability
                        next_probabilities[(context * 4 + base) & (context_count - 1)] += probability
                context_probabilities, next_probabilities = next_probabilities, context_probabilities
    return flank_background


@kernel
def _find_best_partner(
    site_codes: CodeArray, gc_classes: Int64Array, flank_background: Float64Array
) -> tuple[float, float, int, int]:
    """Find the 4-mer that is most enriched at a fixed offset from the seed, which is central in `site_codes`.

    A rare motif shifts no single column detectably, but does enrich such a k-mer. Return its score (the Poisson
    log-likelihood ratio minus the log distance, in nats), its excess count, its first column, and the k-mer.
    """
    occurrence_count, column_count = site_codes.shape
    flank_length = (column_count - SEED_LENGTH) // 2
    kmer_counts = np.zeros((column_count, _PARTNER_KMER_COUNT))
    for i in range(occurrence_count):
        kmer = 0
        known_run_length = 0
        for j in range(column_count):
            kmer = (kmer * 4 + (site_codes[i, j] & 3)) % _PARTNER_KMER_COUNT
            known_run_length = known_run_length + 1 if site_codes[i, j] < UNKNOWN_BASE else 0
            if known_run_length >= _PARTNER_LENGTH:
                kmer_counts[j + 1 - _PARTNER_LENGTH, kmer] += 1
    mean_background = np.zeros((column_count, 4))
    stride = 1 + occurrence_count // _PARTNER_BACKGROUND_SAMPLE_SIZE
    sample_size = len(range(0, occurrence_count, stride))
    for i in range(0, occurrence_count, stride):
        for j in range(column_count):
            for base in range(4):
                mean_background[j, base] += flank_background[gc_classes[i], j, base] / sample_size

    best_partner = (0.0, 0.0, 0, 0)
    for column in range(column_count + 1 - _PARTNER_LENGTH):
        distance = max(flank_length - column - _PARTNER_LENGTH, column - flank_length - SEED_LENGTH) + 1
        if distance <= 0:
            continue
        for kmer in range(_PARTNER_KMER_COUNT):
            observed = kmer_counts[column, kmer]
            if observed < _MIN_OCCURRENCE_COUNT:
                continue
            expected = float(occurrence_count)
            for k in range(_PARTNER_LENGTH):
                base = (kmer >> 2 * (_PARTNER_LENGTH - 1 - k)) & 3
                expected *= mean_background[column + k, base]
            if observed > _MIN_PARTNER_ENRICHMENT * expected:
                score = observed * math.log(observed / expected) - observed + expected - math.log(distance)
                if score > best_partner[0]:
                    best_partner = (score, observed - expected, column, kmer)
    return best_partner


@kernel
def _run_extending_em(
    site_codes: CodeArray,
    gc_classes: Int64Array,
    flank_background: Float64Array,
    bins: Int64Array,
    site_fraction: float,
    partner_column: int,
    partner_kmer: int,
) -> tuple[float, MotifMatrix, int, int, Float64Array]:
    """Run EM over a seed's occurrences, adding the flank column with the highest evidence at each iteration.

    `site_codes` has one row per occurrence, with the seed at its centre; `gc_classes` and `bins` describe the same
    rows. `site_fraction` is the initial fraction that are sites. A non-negative `partner_column` initialises four
    columns from `partner_kmer`. Return the penalised log-likelihood ratio, the matrix over all columns (the seed's are
    left uniform), the motif's start and end columns, and each occurrence's posterior site probability.
    """
    occurrence_count, column_count = site_codes.shape
    class_count = len(flank_background)
    flank_length = (column_count - SEED_LENGTH) // 2
    seed_end = flank_length + SEED_LENGTH
    motif_start = flank_length
    motif_end = seed_end
    matrix = np.full((column_count, 4), 0.25)
    added_columns = np.empty(column_count, np.int64)
    added_count = 0
    is_in_motif = np.zeros(column_count, np.bool_)
    is_in_motif[motif_start:motif_end] = True
    if partner_column >= 0:
        added_count = _PARTNER_LENGTH
        motif_start = min(motif_start, partner_column)
        motif_end = max(motif_end, partner_column + _PARTNER_LENGTH)
        for k in range(_PARTNER_LENGTH):
            added_columns[k] = partner_column + k
            is_in_motif[partner_column + k] = True
            partner_base = (partner_kmer >> 2 * (_PARTNER_LENGTH - 1 - k)) & 3
            for base in range(4):
                matrix[partner_column + k, base] = (
                    _CONSENSUS_PROBABILITY if base == partner_base else _MISMATCH_PROBABILITY
                )

    base_counts = np.empty((column_count, 5))
    base_odds = np.ones(flank_background.shape)
    null_probabilities = np.empty(4)
    posteriors = np.empty(occurrence_count)
    class_site_counts = np.empty(class_count)
    bias = np.ones((FEATURE_COUNT, BIN_COUNT))
    bin_site_counts = np.empty((FEATURE_COUNT, BIN_COUNT))
    bin_occurrence_counts = np.zeros((FEATURE_COUNT, BIN_COUNT))
    for i in range(occurrence_count):
        for feature in range(FEATURE_COUNT):
            bin_occurrence_counts[feature, bins[i, feature]] += 1
    score = 0.0
    bias_penalty = 0.0
    remaining_iterations = _INITIAL_ITERATIONS

    for _ in range(_MAX_ITERATIONS):
        # E step. Only the columns that would keep the motif within the maximum width are counted.
        first_candidate = motif_end - seed_end
        candidates_end = motif_start + seed_end
        for k in range(added_count):
            column = added_columns[k]
            for gc_class in range(class_count):
                for base in range(4):
                    base_odds[gc_class, column, base] = matrix[column, base] / flank_background[gc_class, column, base]
        base_counts[:] = 0
        class_site_counts[:] = 0
        bin_site_counts[:] = 0
        score = 0.0
        site_count = 0.0
        for i in range(occurrence_count):
            site_likelihood = (
                site_fraction
                * bias[POSITION_FEATURE, bins[i, POSITION_FEATURE]]
                * bias[RANK_FEATURE, bins[i, RANK_FEATURE]]
                * bias[STRAND_FEATURE, bins[i, STRAND_FEATURE]]
            )
            codes = site_codes[i]
            class_odds = base_odds[gc_classes[i]]
            for k in range(added_count):
                site_likelihood *= class_odds[added_columns[k], codes[added_columns[k]]]
            mixture_likelihood = 1 - site_fraction + site_likelihood
            posteriors[i] = site_likelihood / mixture_likelihood
            score += math.log(mixture_likelihood)
            if posteriors[i] > _NEGLIGIBLE_POSTERIOR:
                site_count += posteriors[i]
                class_site_counts[gc_classes[i]] += posteriors[i]
                for feature in range(FEATURE_COUNT):
                    bin_site_counts[feature, bins[i, feature]] += posteriors[i]
                for j in range(first_candidate, candidates_end):
                    base_counts[j, codes[j]] += posteriors[i]
        score -= bias_penalty
        for k in range(added_count):
            score -= compute_overfitting_penalty(base_counts[added_columns[k]], matrix[added_columns[k]]) + 1
        remaining_iterations -= 1
        if remaining_iterations == 0 or site_count < _MIN_OCCURRENCE_COUNT:
            break

        # M step, which also scores each column that is not yet in the motif.
        site_fraction = min(site_count / occurrence_count, _MAX_SITE_FRACTION)
        best_column = -1
        best_evidence = -np.inf
        for j in range(first_candidate, candidates_end):
            known_count = site_count - base_counts[j, UNKNOWN_BASE]
            if flank_length <= j < seed_end or known_count < _MIN_KNOWN_FRACTION * site_count:
                continue
            for base in range(4):
                null_probabilities[base] = 0
                for gc_class in range(class_count):
                    class_fraction = class_site_counts[gc_class] / site_count
                    null_probabilities[base] += class_fraction * flank_background[gc_class, j, base]
                smoothed_count = base_counts[j, base] + _COLUMN_PSEUDOCOUNT * null_probabilities[base]
                matrix[j, base] = smoothed_count / (known_count + _COLUMN_PSEUDOCOUNT)
            if not is_in_motif[j]:
                # There are many distant columns, so their evidence needs a multiple-testing penalty.
                distance = max(motif_start - j, j + 1 - motif_end, 1)
                evidence = compute_column_evidence(base_counts[j], null_probabilities)
                evidence -= _DISTANCE_PENALTY * math.log(distance)
                if evidence > best_evidence:
                    best_column = j
                    best_evidence = evidence
        if best_column >= 0 and (added_count < _UNCONDITIONAL_COLUMN_COUNT or best_evidence > _MIN_COLUMN_EVIDENCE):
            added_columns[added_count] = best_column
            added_count += 1
            is_in_motif[best_column] = True
            motif_start = min(motif_start, best_column)
            motif_end = max(motif_end, best_column + 1)
            remaining_iterations = _ITERATIONS_AFTER_EXTENSION

        # All biases stay enabled, since they can reveal a weak motif. Position and rank are smoothed over adjacent
        # bins with weights 1:2:1, and every factor is shrunk towards 1.
        bias_penalty = 0.0
        for feature in range(FEATURE_COUNT):
            for bin_index in range(BIN_COUNT):
                bin_fraction = bin_occurrence_counts[feature, bin_index] / occurrence_count
                if bin_fraction:
                    smoothed_sites = 2 * bin_site_counts[feature, bin_index]
                    smoothed_fraction = 2 * bin_fraction
                    for neighbour in (bin_index - 1, bin_index + 1):
                        if feature != STRAND_FEATURE and 0 <= neighbour < BIN_COUNT:
                            smoothed_sites += bin_site_counts[feature, neighbour]
                            smoothed_fraction += bin_occurrence_counts[feature, neighbour] / occurrence_count
                    scaled_count = smoothed_sites / smoothed_fraction
                    bias[feature, bin_index] = (scaled_count + _BIAS_PSEUDOCOUNT) / (site_count + _BIAS_PSEUDOCOUNT)
                    bias_penalty += 0.5 * (1 - bin_fraction) * site_count / (site_count + _BIAS_PSEUDOCOUNT)
    return score, matrix, motif_start, motif_end, posteriors
