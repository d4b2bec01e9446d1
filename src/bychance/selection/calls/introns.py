"""Intronic sites and mutations, which are added to the synonymous ones as neutral."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from bychance.arrays import Float64Array, concatenate_ranges
from bychance.selection.calls.cds_mapping import REFERENCE_MISMATCH, encode_alleles
from bychance.selection.calls.filter_status import COUNTED, NOT_CODING
from bychance.selection.reference.substitution_classes import (
    EXCLUDED_SITE_TYPE,
    SITE_TYPES_PER_TRINUCLEOTIDE,
    count_sites_by_category,
    get_categories,
)
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE, complement_bases
from bychance.sequences.genetic_code import UNKNOWN_CODON, encode_trinucleotides
from bychance.sequences.genome import GENOME_BLOCK_SIZE, Genome
from bychance.sequences.interval_set import IntervalSet
from bychance.sequences.transcripts import GeneModels

SPLICE_REGION_LENGTH = 8
"""The number of bases at each end of an intron that belong to the splice region."""
INTRONIC = "intronic"
_TRINUCLEOTIDE_OFFSETS = (-1, 0, 1)


@dataclass(frozen=True)
class Introns:
    """The introns of the analysed transcripts, without any transcript's exons and splice regions.

    A base that is intronic on both strands is assigned to the plus strand.
    """

    genome: Genome
    plus_spans: IntervalSet
    minus_spans: IntervalSet

    @classmethod
    def from_gene_models(
        cls, analysed_models: GeneModels, all_models: GeneModels, callable_spans: IntervalSet | None
    ) -> Self:
        """Find the introns of `analysed_models` within `callable_spans` and away from the exons of `all_models`."""
        exons = all_models.exons
        padded_exons = IntervalSet.from_intervals(
            exons["start"] - SPLICE_REGION_LENGTH, exons["end"] + SPLICE_REGION_LENGTH
        )
        loci = analysed_models.exons.group_by("transcript", "minus").agg(pl.col("start").min(), pl.col("end").max())
        plus_loci = loci.filter(minus=False)
        minus_loci = loci.filter(minus=True)
        plus_spans = IntervalSet.from_intervals(plus_loci["start"], plus_loci["end"]) - padded_exons
        minus_spans = IntervalSet.from_intervals(minus_loci["start"], minus_loci["end"]) - padded_exons
        if callable_spans:
            plus_spans &= callable_spans
            minus_spans &= callable_spans
        return cls(all_models.genome, plus_spans, minus_spans - plus_spans)

    def _encode_block_trinucleotides(self, block_index: int, is_minus: bool) -> CodeArray:
        """Return the trinucleotide centred on each base of a genome block, reverse-complemented if `is_minus`."""
        codes = np.concatenate([self.genome.unpack_block(block_index + step) for step in (-1, 0, 1)])
        context_bases = [
            codes[GENOME_BLOCK_SIZE + offset : 2 * GENOME_BLOCK_SIZE + offset] for offset in _TRINUCLEOTIDE_OFFSETS
        ]
        if is_minus:
            context_bases = [complement_bases(bases) for bases in reversed(context_bases)]
        return encode_trinucleotides(*context_bases)

    def count_sites(self, class_count: int) -> Float64Array:
        """Return the intronic site counts, with shape `(class_count, 3 effects)`. All the sites are synonymous."""
        site_type_counts = np.zeros(EXCLUDED_SITE_TYPE + 1)
        for spans, is_minus in ((self.plus_spans, False), (self.minus_spans, True)):
            first_blocks = spans.starts // GENOME_BLOCK_SIZE
            last_blocks = (spans.ends - 1) // GENOME_BLOCK_SIZE
            block_indices = np.unique(concatenate_ranges(first_blocks, last_blocks - first_blocks + 1))
            for block_index in block_indices.tolist():
                trinucleotides = self._encode_block_trinucleotides(block_index, is_minus)
                block_start = block_index * GENOME_BLOCK_SIZE
                is_intronic = spans.to_mask(block_start, block_start + GENOME_BLOCK_SIZE)
                trinucleotide_counts = np.bincount(trinucleotides[is_intronic], minlength=UNKNOWN_CODON + 1)
                # The first site type of each trinucleotide has three synonymous substitutions.
                site_type_counts[::SITE_TYPES_PER_TRINUCLEOTIDE] += trinucleotide_counts
        return count_sites_by_category(site_type_counts, class_count)

    def assign_intronic_calls(self, calls: pl.DataFrame, class_count: int) -> pl.DataFrame:
        """Set `fate`, `effect`, `site_index`, `new_base` and `category` on the noncoding calls in these introns.

        The `site_index` is `-1 - coordinate`, which cannot equal that of a coding site.
        """
        noncoding_calls = calls.filter(fate=NOT_CODING).drop_nulls("coordinate")
        coordinates = noncoding_calls["coordinate"].to_numpy()
        is_intronic = self.plus_spans.contains(coordinates) | self.minus_spans.contains(coordinates)
        intronic_calls = noncoding_calls.filter(is_intronic)
        coordinates = intronic_calls["coordinate"].to_numpy()

        context_bases = self.genome.get_bases(coordinates + np.array(_TRINUCLEOTIDE_OFFSETS)[:, None])
        genome_bases = context_bases[1]
        ref_codes, alt_codes = encode_alleles(intronic_calls)
        matches_reference = ((ref_codes == genome_bases) | (ref_codes == UNKNOWN_BASE)) & (alt_codes != genome_bases)
        is_minus = self.minus_spans.contains(coordinates)
        context_bases = np.where(is_minus, complement_bases(context_bases[::-1]), context_bases)
        trinucleotides = encode_trinucleotides(*context_bases)
        new_bases = np.where(is_minus, complement_bases(alt_codes), alt_codes).astype(np.int64)
        has_known_context = trinucleotides != UNKNOWN_CODON
        is_counted = has_known_context & matches_reference

        # Zeros keep the table lookup in range for the calls that do not count.
        site_types = SITE_TYPES_PER_TRINUCLEOTIDE * np.where(is_counted, trinucleotides, 0).astype(np.uint16)
        updates = intronic_calls.select("row").with_columns(
            fate=np.select([is_counted, has_known_context], [COUNTED, REFERENCE_MISMATCH], "intron with unknown bases"),
            effect=pl.lit(INTRONIC),
            site_index=-1 - coordinates,
            new_base=new_bases,
            category=get_categories(site_types, np.where(is_counted, new_bases, 0), class_count),
        )
        return calls.update(updates, on="row")
