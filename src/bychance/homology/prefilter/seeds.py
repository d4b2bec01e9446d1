"""The prefilter of `--mode fast`, which finds candidates by spaced seeds."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from bychance.arrays import BoolArray, Int64Array
from bychance.homology.model.arrays import RecordArray, mark_group_starts
from bychance.homology.model.candidate_block import CandidateBlock, SearchLimits, concatenate_candidates
from bychance.homology.model.profile_block import ProfileBlock
from bychance.homology.model.target_block import TargetBlock
from bychance.homology.prefilter.exhaustive import ALIGNED_CELL_COST, WHOLE_BLOCK, ExhaustiveScan, Shard
from bychance.homology.prefilter.limits import MAX_LANE_CUTOFF_NATS, mark_byte_profiles, sort_candidates
from bychance.homology.prefilter.scan import build_score_tables
from bychance.homology.prefilter.seed_extension import (
    DIAGONAL_TOLERANCE,
    assemble_homolog_words,
    find_anchors,
    look_up_seeds,
    select_anchors,
)
from bychance.homology.prefilter.seed_index import (
    DNA_PATTERNS,
    LIGHT_PROTEIN_PATTERNS,
    PROTEIN_PATTERNS,
    SPACING_BITS,
    SeedIndex,
    SeedShapes,
    build_seed_index,
)
from bychance.inference.karlin import KarlinAltschul
from bychance.sequences.alphabet import DNA, Alphabet, CodeArray

SMALL_DATABASE_RESIDUES = 1 << 22
"""Up to this size, lighter seeds and filters cost no more than preparing the queries does."""
_MIN_QUERY_LENGTH = 40
"""A shorter query has too few seeds to rely on, and is quick to scan."""
_MAX_INDEX_SIZE = 1 << 31
_CODING_FRAGMENT_PVALUE = 3e-6
_HOMOLOG_NATS = 19.0
"""A window with this ungapped score belongs to a homologue, whose seeds are looked up too."""
_HOMOLOG_WORD_COUNT = 2
_MIN_DIFFERING_FRACTION = 0.1
"""If a profile's best residues differ in class from its consensus more often, their seeds are looked up too."""
_DIFFERENCE_SAMPLE_STEP = 5
_SEED_HIT_COST = 500
"""The time to extend one seed hit, in units of the time to scan one cell."""


class SeedFilters(NamedTuple):
    ungapped_nats: float
    """The score that a seed hit must reach without gaps."""
    pvalue: float
    """A target is a candidate if an alignment near a seed hit has at most this p-value."""


PROTEIN_FILTERS = SeedFilters(12.5, 1e-4)
LIGHT_PROTEIN_FILTERS = SeedFilters(11.0, 1e-3)
DNA_FILTERS = SeedFilters(20.0, 3e-3)


@dataclass(frozen=True, eq=False)
class SeedSearch:
    """Finds the targets that share a promising seed with a profile, and scans wherever that is faster."""

    alphabet: Alphabet
    shapes: SeedShapes
    filters: SeedFilters
    ungapped: KarlinAltschul
    gapped: KarlinAltschul
    cell_cost = 0.03
    """The time for one pair of residues, relative to the exhaustive scan."""

    @classmethod
    def create(cls, alphabet: Alphabet, ungapped: KarlinAltschul, gapped: KarlinAltschul, is_small: bool) -> Self:
        """Choose the seeds and filters for an alphabet, and for whether the database `is_small`."""
        patterns: tuple[str, ...]
        if alphabet is DNA:
            patterns, filters = DNA_PATTERNS, DNA_FILTERS
        elif is_small:
            patterns, filters = LIGHT_PROTEIN_PATTERNS, LIGHT_PROTEIN_FILTERS
        else:
            patterns, filters = PROTEIN_PATTERNS, PROTEIN_FILTERS
        return cls(alphabet, SeedShapes.from_patterns(alphabet, patterns), filters, ungapped, gapped)

    def find_candidates(
        self, profiles: ProfileBlock, targets: TargetBlock, limits: SearchLimits, shard: Shard = WHOLE_BLOCK
    ) -> CandidateBlock:
        """Return the candidates of one `shard`. The first shard has all that the seeds find."""
        is_seeded = self._mark_seedable(profiles, targets)
        seeded = concatenate_candidates()
        if is_seeded.any():
            buckets = self._look_up(profiles.codes, profiles, np.flatnonzero(is_seeded), targets)
            is_seeded &= ~self._mark_crowded(profiles, targets, buckets)
            seeded = self._extend_seeds(
                profiles, np.flatnonzero(is_seeded), targets, buckets, self.filters.pvalue, True
            )
            if self.alphabet is DNA:
                is_seeded &= ~_mark_dense(len(profiles), seeded, targets)
            seeded = CandidateBlock(seeded[is_seeded[seeded["profile_index"]] & (shard.shard_index == 0)])
        if is_seeded.all():
            return seeded
        scanned = ExhaustiveScan(self.gapped).find_candidates(
            profiles, targets, limits, shard, np.flatnonzero(~is_seeded)
        )
        return concatenate_candidates(seeded, scanned)

    def mark_possible_genes(self, fragments: ProfileBlock, targets: TargetBlock) -> BoolArray:
        """Return which translated `fragments` have a candidate under the plain matrix, or are too short to tell."""
        is_possible = ~self._mark_seedable(fragments, targets)
        if not is_possible.all():
            seeded_indices = np.flatnonzero(~is_possible)
            buckets = self._look_up(fragments.codes, fragments, seeded_indices, targets)
            candidates = self._extend_seeds(fragments, seeded_indices, targets, buckets, _CODING_FRAGMENT_PVALUE, False)
            is_possible[candidates["profile_index"]] = True
        return is_possible

    def _mark_seedable(self, profiles: ProfileBlock, targets: TargetBlock) -> BoolArray:
        """Return which profiles are long enough for seeds and fit 8-bit lanes, if `targets` fit the index."""
        index_size = len(targets.sequences.codes) + (len(targets) << SPACING_BITS)
        fits_lanes = mark_byte_profiles(profiles, MAX_LANE_CUTOFF_NATS / self.gapped.lambda_)
        return (profiles.lengths >= _MIN_QUERY_LENGTH) & fits_lanes & (index_size < _MAX_INDEX_SIZE)

    def _mark_crowded(self, profiles: ProfileBlock, targets: TargetBlock, buckets: Int64Array) -> BoolArray:
        """Return which proteins have so many seed hits, as in a database of their own family, that a scan is faster."""
        residue_count = len(targets.sequences.codes)
        if self.alphabet is DNA or residue_count > SMALL_DATABASE_RESIDUES:
            return np.zeros(len(profiles), np.bool_)
        hit_counts = np.add.reduceat((buckets[..., 1] - buckets[..., 0]).sum(axis=1), profiles.pssms.offsets[:-1])
        return hit_counts * _SEED_HIT_COST > profiles.lengths * residue_count

    def _get_index(self, targets: TargetBlock) -> SeedIndex:
        build = partial(build_seed_index, targets.sequences, self.shapes)
        return targets.seed_indexes.get_or_create(self.shapes.offsets.tobytes(), build)

    def _look_up(
        self, words: CodeArray, profiles: ProfileBlock, profile_indices: Int64Array, targets: TargetBlock
    ) -> Int64Array:
        offsets = profiles.pssms.offsets
        index = self._get_index(targets)
        return look_up_seeds(words, profiles.is_low_complexity, offsets, profile_indices, self.shapes, index)

    def _extend_seeds(
        self,
        profiles: ProfileBlock,
        profile_indices: Int64Array,
        targets: TargetBlock,
        buckets: Int64Array,
        pvalue: float,
        uses_related_words: bool,
    ) -> CandidateBlock:
        """Return the candidates at `pvalue` of some profiles, from the seed hits in `buckets`.

        With `uses_related_words`, a protein also takes seeds from its profile's best residues and from its homologues.
        """
        index = self._get_index(targets)
        pssms = profiles.pssms
        tables = build_score_tables(pssms.score_rows, np.int8)
        min_score = min(math.ceil(self.filters.ungapped_nats / self.ungapped.lambda_), 255)
        anchors = find_anchors(tables, pssms, profile_indices, buckets, index, min_score)
        is_protein = self.alphabet is not DNA
        if is_protein and uses_related_words:
            parts = [anchors]
            for words, indices in self._list_related_words(profiles, profile_indices, anchors, index):
                parts.append(
                    find_anchors(
                        tables, pssms, indices, self._look_up(words, profiles, indices, targets), index, min_score
                    )
                )
            anchors = np.concatenate(parts)
            anchors = anchors[np.lexsort((anchors["row"], anchors["profile_index"]))]
        log_search_spaces = np.log(self.gapped.k * profiles.lengths / pvalue)
        offsets = targets.sequences.offsets
        return CandidateBlock(
            select_anchors(tables, pssms, anchors, index, offsets, self.gapped.lambda_, log_search_spaces, is_protein)
        )

    def _list_related_words(
        self, profiles: ProfileBlock, profile_indices: Int64Array, anchors: RecordArray, index: SeedIndex
    ) -> list[tuple[CodeArray, Int64Array]]:
        """Return further residues to take seeds from, each with the profiles for which it has any.

        A homologue that shares no seed with the query often shares one with another remote homologue.
        """
        homolog_anchors = anchors[anchors["score"] * self.ungapped.lambda_ >= _HOMOLOG_NATS]
        remote_first = homolog_anchors[np.argsort(homolog_anchors["score"], kind="stable")]
        homolog_words = assemble_homolog_words(remote_first, index.codes, profiles.pssms.offsets, _HOMOLOG_WORD_COUNT)
        with_homologs = np.unique(homolog_anchors["profile_index"])
        related_words = [(words, with_homologs) for words in homolog_words]
        if not profiles.is_sequence:
            standard_scores = profiles.pssms.score_rows[:, : len(self.alphabet.standard_symbols)]
            best_codes = standard_scores.argmax(axis=1).astype(np.uint8)[profiles.pssms.unmasked_rows]
            classes = self.shapes.residue_classes
            positions = np.arange(len(best_codes)) - np.repeat(profiles.pssms.offsets[:-1], profiles.lengths)
            is_sampled = positions % _DIFFERENCE_SAMPLE_STEP == 0
            differing_counts = profiles.count_positions(is_sampled & (classes[best_codes] != classes[profiles.codes]))
            is_different = differing_counts > _MIN_DIFFERING_FRACTION * profiles.count_positions(is_sampled)
            related_words.insert(0, (best_codes, profile_indices[is_different[profile_indices]]))
        return related_words


def _mark_dense(profile_count: int, candidates: RecordArray, targets: TargetBlock) -> BoolArray:
    """Return which long DNA profiles would take longer to align with their `candidates` than to scan `targets`."""
    widths = np.zeros(profile_count, np.int64)
    first_candidates = candidates[mark_group_starts(candidates["profile_index"])]
    widths[first_candidates["profile_index"]] = first_candidates["end"] - first_candidates["start"]
    ordered = sort_candidates(candidates)
    profile_indices = ordered["profile_index"]
    starts = targets.sequences.offsets[ordered["target_index"]] + ordered["start"]
    new_lengths = np.minimum(np.diff(starts, prepend=0), widths[profile_indices])
    new_lengths = np.where(mark_group_starts(profile_indices), widths[profile_indices], new_lengths)
    aligned_lengths = np.bincount(profile_indices, new_lengths, profile_count)
    return (widths >= 16 * DIAGONAL_TOLERANCE) & (aligned_lengths * ALIGNED_CELL_COST > len(targets.sequences.codes))
