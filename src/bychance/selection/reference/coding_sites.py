"""The coding bases under analysis, and their partition into ON-target and OFF-target sites.

A site index is an index into `CodingSites.transcripts.codes`; its residue index is the site index divided by 3.
`substitution_classes` defines site types and categories.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.errors import require
from bychance.kernel import kernel
from bychance.selection.reference.region_matching import RegionSet
from bychance.selection.reference.substitution_classes import (
    EFFECT_COUNT,
    EXCLUDED_SITE_TYPE,
    FULL_CLASS_COUNT,
    SiteTypeArray,
    build_category_table,
    build_site_type_table,
    count_sites_by_category,
)
from bychance.sequences.genetic_code import encode_codons, encode_trinucleotides
from bychance.sequences.interval_set import IntervalSet
from bychance.sequences.transcripts import Transcripts

ON = 0
"""The target label of a site that a region covers."""
OFF = 1
"""The target label of an uncovered site in a transcript that has a region."""
OUTSIDE = -1
"""The target label of a site in a transcript that has no region."""

_BASE_CODE_COUNT = 5
"""A, C, G, T and unknown."""
OUTER_PAIR_COUNT = _BASE_CODE_COUNT**2
"""The number of combinations of the bases at offsets -2 and +2 from a site."""
_PREFETCH_BATCH_SIZE = 64

ResidueIndexArray = NDArray[np.int32]
TargetLabelArray = NDArray[np.int8]


class Partition(NamedTuple):
    """The partition of the coding sites into ON and OFF by one region set."""

    site_counts: Float64Array
    """Indexed by `[ON or OFF, class, effect]`."""
    covered_mask: BoolArray
    """Whether a region covers each residue."""
    get_target_labels: Callable[[Int64Array], TargetLabelArray]
    """Maps site indices to `ON`, `OFF` or `OUTSIDE`."""


class LabelledSites(NamedTuple):
    """A partition's site counts, and the target labels of selected sites."""

    site_counts: Float64Array
    """Indexed by `[ON or OFF, class, effect]`."""
    target_labels: TargetLabelArray
    """`ON`, `OFF` or `OUTSIDE`, for each selected site."""


@dataclass(frozen=True, eq=False)
class CodingSites:
    """The concatenated coding sequences of the analysed transcripts, with the site type of each base.

    A genomic base that several transcripts share is a site of the longest one only.
    """

    transcripts: Transcripts
    reference_indices: Int64Array
    """The index of each transcript in the reference, in ascending order."""
    site_types: SiteTypeArray
    representative_residues: ResidueIndexArray
    """For each residue, the index of the residue that represents it: itself, or the same codon in a longer
    transcript."""
    capture_weights: NDArray[np.float32]
    """For each residue, the weight of its sites: the relative probability of detecting a mutation there. Uniform
    weights are stored as one element, which reduces CPU cache misses."""

    @classmethod
    def from_reference(
        cls, reference: Transcripts, reference_indices: Int64Array, callable_spans: IntervalSet | None = None
    ) -> Self:
        """Build the sites of the transcripts at the ascending `reference_indices`, with uniform capture weights.

        Start codons, stop codons, bases of unknown context and bases outside `callable_spans` are excluded.
        """
        transcripts = reference.take(reference_indices)
        site_types = _compute_site_types(transcripts)
        start_codon_indices = transcripts.offsets[:-1] // 3
        site_types.reshape(-1, 3)[start_codon_indices] = EXCLUDED_SITE_TYPE
        representative_residues = np.arange(len(site_types) // 3, dtype=np.int32)
        if transcripts.models:
            cds_segments = transcripts.models.cds_segments
            if callable_spans:
                site_indices, coordinates = transcripts.map_cds_to_genome(cds_segments)
                site_types[site_indices[~callable_spans.contains(coordinates)]] = EXCLUDED_SITE_TYPE
            _deduplicate_shared_bases(transcripts, cds_segments, site_types, representative_residues)
        require(
            (site_types != EXCLUDED_SITE_TYPE).any(),
            "no coding base remains to analyse; check that --callable includes the exons",
        )
        return cls(transcripts, reference_indices, site_types, representative_residues, np.ones(1, np.float32))

    def drop_genome(self) -> Self:
        """Return a copy without gene models, which can be sent to workers: the genome holds an open file."""
        return replace(self, transcripts=replace(self.transcripts, models=None))

    def get_transcript_indices(self, site_indices: Int64Array) -> Int64Array:
        """Return the index in `self.transcripts` of the transcript that contains each site."""
        return np.searchsorted(self.transcripts.offsets, site_indices, "right") - 1

    @cached_property
    def _site_type_counts(self) -> NDArray[np.float32]:
        """Capture-weighted base counts, indexed by `[transcript, site type]`."""
        return _count_site_types_by_transcript(self.site_types, self.capture_weights, self.transcripts.offsets)

    def sum_by_transcript(self, values_by_site_type: NDArray[np.float32]) -> NDArray[np.float32]:
        """Sum the rows of `values_by_site_type` over the bases of each transcript, weighted by capture.

        The input has shape `(site types, columns)`, and the result `(transcripts, columns)`.
        """
        return self._site_type_counts @ values_by_site_type

    @cached_property
    def _site_type_totals(self) -> Float64Array:
        """The capture-weighted base count of each site type, over all transcripts."""
        return self._site_type_counts.sum(axis=0, dtype=float)

    @cached_property
    def outer_base_pairs(self) -> NDArray[np.uint8]:
        """For each site, the bases at offsets -2 and +2, encoded as `5 * upstream base + downstream base`."""
        get_neighbouring_bases = self.transcripts.get_neighbouring_bases
        return get_neighbouring_bases(-2) * np.uint8(_BASE_CODE_COUNT) + get_neighbouring_bases(2)

    def count_sites_by_context(self, transcript_weights: Float64Array) -> Float64Array:
        """Count the possible substitutions, indexed by `[192-class category, outer base pair]`.

        Each substitution contributes its transcript's entry of `transcript_weights`.
        """
        return _count_sites_by_context(
            self.site_types,
            self.outer_base_pairs,
            self.transcripts.offsets,
            transcript_weights,
            build_category_table(FULL_CLASS_COUNT),
        )

    def count_sites(self, class_count: int) -> Float64Array:
        """Return the capture-weighted site counts of all transcripts, with shape `(class_count, 3 effects)`."""
        return count_sites_by_category(self._site_type_totals, class_count)

    @cached_property
    def _overlapping_transcript_pairs(self) -> Int64Array:
        """Transcript index pairs, with shape `(2, pairs)`, in which the second represents residues of the first."""
        residue_indices = np.arange(len(self.representative_residues), dtype=np.int32)
        shared_residues = np.flatnonzero(self.representative_residues != residue_indices)
        representatives = self.representative_residues[shared_residues].astype(np.int64)
        represented_transcripts = self.get_transcript_indices(3 * shared_residues)
        representing_transcripts = self.get_transcript_indices(3 * representatives)
        return np.unique(np.stack([represented_transcripts, representing_transcripts]), axis=1)

    @cached_property
    def local_transcript_indices(self) -> Int64Array:
        """A lookup table from an analysed transcript's index in the reference to its index in `self.transcripts`."""
        return np.searchsorted(self.reference_indices, np.arange(self.reference_indices[-1] + 1))

    def compute_coverage(self, region_set: RegionSet) -> tuple[BoolArray, Float64Array]:
        """Return the mask of the residues that `region_set` covers, and their weighted base count per site type."""
        covered_mask = np.zeros(len(self.representative_residues), np.bool_)
        site_type_counts = np.zeros(EXCLUDED_SITE_TYPE + 1)
        for regions in region_set:
            transcript_indices = self.local_transcript_indices[regions.transcript]
            residue_offsets = self.transcripts.offsets[transcript_indices] // 3
            site_type_counts += _mark_covered_residues(
                residue_offsets + regions.start,
                residue_offsets + regions.end,
                self.representative_residues,
                self.site_types,
                self.capture_weights,
                covered_mask,
            )
        return covered_mask, site_type_counts

    def _build_transcript_mask(self, region_set: RegionSet) -> BoolArray:
        """Mark the transcripts that have a region in `region_set`, and those that represent residues of these."""
        transcript_mask = np.zeros(len(self.reference_indices), np.bool_)
        for regions in region_set:
            transcript_mask[self.local_transcript_indices[regions.transcript]] = True
        represented_transcripts, representing_transcripts = self._overlapping_transcript_pairs
        transcript_mask[representing_transcripts[transcript_mask[represented_transcripts]]] = True
        return transcript_mask

    def iter_partitions(self, region_sets: Sequence[RegionSet], class_count: int) -> Iterator[Partition]:
        """Yield each region set's partition: ON is what it covers, and OFF the rest of its transcripts."""
        transcript_masks = np.array([self._build_transcript_mask(region_set) for region_set in region_sets])
        # Without capture weights these are integers below 2²⁴, so single precision is exact.
        totals_by_set = (transcript_masks.astype(np.float32) @ self._site_type_counts).astype(float)
        for region_set, transcript_mask, total_counts in zip(region_sets, transcript_masks, totals_by_set, strict=True):
            covered_mask, covered_counts = self.compute_coverage(region_set)
            uncovered_counts = (total_counts - covered_counts).clip(0)
            on_sites = count_sites_by_category(covered_counts, class_count)
            off_sites = count_sites_by_category(uncovered_counts, class_count)
            get_target_labels = partial(self._get_target_labels, covered_mask, transcript_mask)
            yield Partition(np.stack([on_sites, off_sites]), covered_mask, get_target_labels)

    @cached_property
    def _transcript_index_by_residue(self) -> ResidueIndexArray:
        residue_counts = np.diff(self.transcripts.offsets) // 3
        return np.repeat(np.arange(len(self.reference_indices), dtype=np.int32), residue_counts)

    def _get_target_labels(
        self, covered_mask: BoolArray, transcript_mask: BoolArray, site_indices: Int64Array
    ) -> TargetLabelArray:
        """Label each site `ON` if its residue is covered, else `OFF` if in `transcript_mask`, else `OUTSIDE`."""
        residue_indices = site_indices // 3
        uncovered_labels: int | Int64Array = OFF
        if not transcript_mask.all():
            transcript_indices = self._transcript_index_by_residue[residue_indices]
            uncovered_labels = np.where(transcript_mask[transcript_indices], OFF, OUTSIDE)
        return np.where(covered_mask[residue_indices], ON, uncovered_labels).astype(np.int8)

    def label_sites(self, region_set: RegionSet, site_indices: Int64Array, class_count: int) -> LabelledSites:
        """Return the ON and OFF site counts of `region_set`, and the target label of each of `site_indices`."""
        partition = next(self.iter_partitions([region_set], class_count))
        return LabelledSites(partition.site_counts, partition.get_target_labels(site_indices))


def _compute_site_types(transcripts: Transcripts) -> SiteTypeArray:
    """Return the site type of each base of `transcripts.codes`, under the nuclear or mitochondrial genetic code."""
    trinucleotides = encode_trinucleotides(
        transcripts.get_neighbouring_bases(-1), transcripts.codes, transcripts.get_neighbouring_bases(1)
    )
    codons = encode_codons(transcripts.codes)
    site_types = _look_up_site_types(codons, trinucleotides, build_site_type_table(transcripts.codon_table))
    for codon_slice in transcripts.get_mitochondrial_codon_slices():
        base_slice = slice(3 * codon_slice.start, 3 * codon_slice.stop)
        site_type_table = build_site_type_table(transcripts.mitochondrial_codon_table)
        site_types[base_slice] = _look_up_site_types(codons[codon_slice], trinucleotides[base_slice], site_type_table)
    return site_types


def _deduplicate_shared_bases(
    transcripts: Transcripts,
    cds_segments: pl.DataFrame,
    site_types: SiteTypeArray,
    representative_residues: ResidueIndexArray,
) -> None:
    """Assign each genomic base that several transcripts share to the longest of them, in place.

    The other copies become `EXCLUDED_SITE_TYPE` in `site_types`. Where a copy has the retained base's strand and
    reading frame, its residue points to the retained residue in `representative_residues`.
    """
    start = pl.col("start")
    end = pl.col("end")
    overlaps_previous = start < end.cum_max().shift()
    overlaps_next = end > start.shift(-1)
    shared_segments = cds_segments.sort("start").filter(overlaps_previous | overlaps_next)
    site_indices, coordinates = transcripts.map_cds_to_genome(shared_segments)
    segment_lengths = (shared_segments["end"] - shared_segments["start"]).to_numpy()
    codon_counts = np.repeat(transcripts.codon_counts[shared_segments["transcript"]], segment_lengths)
    is_minus = np.repeat(shared_segments["minus"], segment_lengths)

    # Among the copies of one coordinate, the longest transcript's sorts first.
    order = np.lexsort((site_indices, -codon_counts, coordinates))
    order = order[site_types[site_indices[order]] != EXCLUDED_SITE_TYPE]
    site_indices = site_indices[order]
    is_minus = is_minus[order]
    is_retained = np.diff(coordinates[order], prepend=-1) > 0
    site_types[site_indices[~is_retained]] = EXCLUDED_SITE_TYPE

    retained_rows = np.flatnonzero(is_retained)[np.cumsum(is_retained) - 1]
    retained_sites = site_indices[retained_rows]
    are_both_middle_bases = (site_indices % 3 == 1) & (retained_sites % 3 == 1)
    is_same_codon = are_both_middle_bases & (is_minus == is_minus[retained_rows])
    representative_residues[site_indices[is_same_codon] // 3] = retained_sites[is_same_codon] // 3


@kernel
def _look_up_site_types(
    codons: NDArray[np.uint8], trinucleotides: NDArray[np.uint8], site_type_table: SiteTypeArray
) -> SiteTypeArray:
    """Return the site type of each base, from its codon, its position in the codon and its trinucleotide context."""
    site_types = np.empty(len(trinucleotides), np.uint16)
    for residue_index, codon in enumerate(codons):
        for codon_position in range(3):
            site_index = 3 * residue_index + codon_position
            site_types[site_index] = site_type_table[codon, codon_position, trinucleotides[site_index]]
    return site_types


@kernel
def _count_site_types_by_transcript(
    site_types: SiteTypeArray, capture_weights: NDArray[np.float32], offsets: Int64Array
) -> NDArray[np.float32]:
    """Return capture-weighted base counts, indexed by `[transcript, site type]`.

    `offsets` delimit the transcripts in `site_types`. `capture_weights` has an element per residue, or one for all.
    """
    counts = np.zeros((len(offsets) - 1, EXCLUDED_SITE_TYPE + 1), np.float32)
    for transcript_index in range(len(counts)):
        for residue_index in range(offsets[transcript_index] // 3, offsets[transcript_index + 1] // 3):
            weight_index = min(residue_index, len(capture_weights) - 1)
            for site_index in range(3 * residue_index, 3 * residue_index + 3):
                counts[transcript_index, site_types[site_index]] += capture_weights[weight_index]
    return counts


@kernel
def _count_sites_by_context(
    site_types: SiteTypeArray,
    outer_base_pairs: NDArray[np.uint8],
    offsets: Int64Array,
    transcript_weights: Float64Array,
    category_table: Int64Array,
) -> Float64Array:
    """Count the possible substitutions, weighted by transcript and indexed by `[category, outer base pair]`.

    `offsets` delimit the transcripts in `site_types`, and `category_table` is that of the 192-class model.
    """
    base_counts = np.zeros((EXCLUDED_SITE_TYPE + 1, OUTER_PAIR_COUNT))
    substitution_counts = np.zeros((EFFECT_COUNT * FULL_CLASS_COUNT, OUTER_PAIR_COUNT))
    for transcript_index in np.flatnonzero(transcript_weights):
        for site_index in range(np.uint32(offsets[transcript_index]), np.uint32(offsets[transcript_index + 1])):
            base_counts[site_types[site_index], outer_base_pairs[site_index]] += transcript_weights[transcript_index]
    for site_type in range(EXCLUDED_SITE_TYPE):
        for category in category_table[site_type]:
            for outer_pair in range(OUTER_PAIR_COUNT):
                substitution_counts[category, outer_pair] += base_counts[site_type, outer_pair]
    return substitution_counts


@kernel
def _mark_covered_residues(
    starts: Int64Array,
    ends: Int64Array,
    representative_residues: ResidueIndexArray,
    site_types: SiteTypeArray,
    capture_weights: NDArray[np.float32],
    covered_mask: BoolArray,
) -> Float64Array:
    """Set `covered_mask` for the representative of each residue in the half-open ranges `starts` to `ends`.

    Return the capture-weighted base count per site type of the residues that were not covered before.
    `capture_weights` has an element per residue, or one for all.
    """
    counts = np.zeros(EXCLUDED_SITE_TYPE + 1)
    last_weight_index = np.uint32(len(capture_weights) - 1)
    for batch_start in range(0, len(starts), _PREFETCH_BATCH_SIZE):
        batch = range(batch_start, min(batch_start + _PREFETCH_BATCH_SIZE, len(starts)))
        # Loading both ends of many regions together overlaps their cache misses, which is five times as fast.
        prefetch_sum = 0.0
        for region_index in batch:
            first_residue = np.uint32(starts[region_index])
            last_residue = np.uint32(max(ends[region_index] - 1, starts[region_index]))
            for boundary in (first_residue, last_residue):
                prefetch_sum += (
                    representative_residues[boundary]
                    + site_types[3 * boundary]
                    + covered_mask[boundary]
                    + capture_weights[min(boundary, last_weight_index)]
                )
        # The sum is never negative. Using it stops the compiler from removing the loads.
        counts[EXCLUDED_SITE_TYPE] += prefetch_sum < 0
        for region_index in batch:
            for residue_index in range(np.uint32(starts[region_index]), np.uint32(ends[region_index])):
                representative = np.uint32(representative_residues[residue_index])
                weight = capture_weights[min(representative, last_weight_index)] * (not covered_mask[representative])
                covered_mask[representative] = True
                for codon_position in range(3):
                    counts[site_types[np.uint32(3 * representative + codon_position)]] += weight
    return counts
