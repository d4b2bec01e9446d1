"""Simulated genes, regions and mutations with a known dN/dS."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.selection.reference.coding_sites import CodingSites
from bychance.selection.reference.substitution_classes import (
    ALTERNATIVE_BASE_COUNT,
    EFFECT_COUNT,
    EXCLUDED_SITE_TYPE,
    FULL_CLASS_COUNT,
    SYNONYMOUS,
    build_category_table,
    get_categories,
    get_class_names,
)
from bychance.sequences.alphabet import DNA
from bychance.sequences.genetic_code import build_codon_table
from bychance.sequences.sequence_set import SequenceSet

_RATE_FACTORS_BY_SPECTRUM: dict[str, dict[str, float]] = {
    "flat": {},
    "ageing": {r".\[C>T\]G": 15, r".\[(C>T|T>C)\].": 2},
    "UV": {r"[CT]\[C>T\].": 60, r"T\[C>T\][CG]": 3},
    "APOBEC": {r"T\[C>[GT]\][AT]": 100, r"T\[C>[GT]\][CG]": 20},
    "POLE": {r"T\[C>A\]T": 300, r"T\[C>T\]G": 300, r"T\[T>G\]T": 60},
    "smoking": {r".\[C>A\].": 10, r"C\[C>A\].": 2, r".\[C>A\]G": 2},
}
"""Simplified mutational signatures: a rate factor for the classes that match each pattern, on either strand."""

_CODON_COUNT = 64
_CODON_DIGIT_WEIGHTS = [16, 4, 1]
_HYDROPHOBIC_RESIDUES = list("FILMV")
_HYDROPHOBIC_WEIGHT = 4
_GENE_LENGTH_RANGE = (150, 700)
"""In codons, half-open."""
_REGION_LENGTH_RANGE = (9, 13)
"""In residues, half-open."""
_OVERSAMPLING_FACTOR = 6
_EXTRA_PROPOSAL_COUNT = 100


def build_spectrum(name: str) -> Float64Array:
    """Return the relative mutation rate of each of the 192 classes under the named signature, such as `"UV"`."""
    rates = np.ones(FULL_CLASS_COUNT)
    for class_index, class_name in enumerate(get_class_names(FULL_CLASS_COUNT)):
        complemented_bases = class_name[::2].translate(str.maketrans("ACGT", "TGCA"))
        previous_base, base, new_base, next_base = list(complemented_bases)
        reverse_strand_name = f"{next_base}[{base}>{new_base}]{previous_base}"
        for pattern, factor in _RATE_FACTORS_BY_SPECTRUM[name].items():
            if re.fullmatch(pattern, class_name) or re.fullmatch(pattern, reverse_strand_name):
                rates[class_index] *= factor
    return rates


def _compute_codon_probabilities(hydrophobic_weight: float) -> Float64Array:
    """Return a distribution over the 64 codons: weight 0 for stops, `hydrophobic_weight` for FILMV, and 1 otherwise."""
    amino_acids = np.array(list(build_codon_table(1)[:_CODON_COUNT]))
    weights = (amino_acids != "*") * np.where(np.isin(amino_acids, _HYDROPHOBIC_RESIDUES), hydrophobic_weight, 1.0)
    return weights / weights.sum()


def simulate_genes(
    rng: np.random.Generator, gene_count: int, regions_per_gene: int = 4
) -> tuple[SequenceSet, pl.DataFrame]:
    """Return random coding sequences, and BED regions in them that are enriched in hydrophobic residues, like epitopes.

    The region columns are `transcript`, and `start` and `end` in residues.
    """
    background_probabilities = _compute_codon_probabilities(1)
    region_probabilities = _compute_codon_probabilities(_HYDROPHOBIC_WEIGHT)
    names = [f"GENE{gene_index + 1}" for gene_index in range(gene_count)]
    codon_counts = rng.integers(*_GENE_LENGTH_RANGE, gene_count)
    coding_sequences = []
    region_rows = []
    for name, codon_count in zip(names, codon_counts, strict=True):
        codons = rng.choice(_CODON_COUNT, codon_count, p=background_probabilities)
        region_starts = rng.integers(1, codon_count - _REGION_LENGTH_RANGE[1], regions_per_gene)
        for start in np.sort(region_starts):
            end = start + rng.integers(*_REGION_LENGTH_RANGE)
            codons[start:end] = rng.choice(_CODON_COUNT, end - start, p=region_probabilities)
            region_rows.append((name, int(start), int(end)))
        base_codes = (codons[1:, None] // _CODON_DIGIT_WEIGHTS % 4).astype(np.uint8).ravel()
        coding_sequences.append(f"ATG{DNA.decode(base_codes)}TAA".encode())
    regions = pl.DataFrame(region_rows, ["transcript", "start", "end"], orient="row")
    return SequenceSet.pack(DNA, names, coding_sequences), regions


@dataclass(frozen=True, eq=False)
class SubstitutionSampler:
    """Draws substitutions at coding sites. A substitution's ID is `3 * site index + alternative index`."""

    coding_sites: CodingSites
    class_rates: Float64Array
    """The relative rate of each of the 192 classes."""
    gene_rates: Float64Array | float = 1.0
    """The relative rate of each transcript."""

    @cached_property
    def _cumulative_rates(self) -> Float64Array:
        """The cumulative sum of the neutral mutation rates, indexed by substitution ID."""
        class_table = build_category_table(FULL_CLASS_COUNT) // EFFECT_COUNT
        # The appended row is for EXCLUDED_SITE_TYPE.
        rates_by_site_type = np.vstack([self.class_rates[class_table], np.zeros(ALTERNATIVE_BASE_COUNT)])
        cds_lengths = np.diff(self.coding_sites.transcripts.offsets)
        gene_rate_by_site = np.repeat(np.broadcast_to(self.gene_rates, len(cds_lengths)), cds_lengths)
        return np.cumsum(rates_by_site_type[self.coding_sites.site_types] * gene_rate_by_site[:, None])

    def draw_substitutions(
        self,
        rng: np.random.Generator,
        count: int,
        covered_mask: BoolArray | None = None,
        on_dnds: float = 1,
        off_dnds: float = 1,
    ) -> Int64Array:
        """Draw `count` substitution IDs, with replacement.

        Given `covered_mask`, rejection sampling gives a dN/dS of `on_dnds` in the covered residues and of `off_dnds`
        in the others.
        """
        max_weight = max(on_dnds, off_dnds, 1)
        if on_dnds == off_dnds == 1:
            proposal_count = count
        else:
            proposal_count = round(_OVERSAMPLING_FACTOR * max_weight * count) + _EXTRA_PROPOSAL_COUNT
        total_rate = self._cumulative_rates[-1]
        substitution_ids = np.searchsorted(self._cumulative_rates, rng.random(proposal_count) * total_rate, "right")
        if covered_mask is not None:
            is_synonymous = self.get_categories(substitution_ids, FULL_CLASS_COUNT) % EFFECT_COUNT == SYNONYMOUS
            residue_indices = substitution_ids // (3 * ALTERNATIVE_BASE_COUNT)
            dnds = np.where(covered_mask[residue_indices], on_dnds, off_dnds)
            weights = np.where(is_synonymous, 1, dnds)
            is_accepted = rng.random(proposal_count) * max_weight < weights
            substitution_ids = substitution_ids[is_accepted]
        return substitution_ids[:count]

    def get_new_bases(self, substitution_ids: Int64Array) -> Int64Array:
        """Return the code of the mutant base of each substitution."""
        alternative_indices = substitution_ids % ALTERNATIVE_BASE_COUNT
        reference_bases = self.coding_sites.transcripts.codes[substitution_ids // ALTERNATIVE_BASE_COUNT]
        return alternative_indices + (alternative_indices >= reference_bases)

    def get_categories(self, substitution_ids: Int64Array, class_count: int) -> Int64Array:
        """Return the category, `3 * class + effect`, of each substitution. It is arbitrary at an excluded site."""
        site_types = self.coding_sites.site_types[substitution_ids // ALTERNATIVE_BASE_COUNT] % EXCLUDED_SITE_TYPE
        return get_categories(site_types, self.get_new_bases(substitution_ids), class_count)

    def build_mutation_table(self, substitution_ids: Int64Array, sample: str) -> pl.DataFrame:
        """Return the substitutions as annotated calls of `sample`, with each transcript as its own chromosome."""
        transcripts = self.coding_sites.transcripts
        base_symbols = np.array(list("ACGT"))
        site_indices = substitution_ids // ALTERNATIVE_BASE_COUNT
        transcript_indices = self.coding_sites.get_transcript_indices(site_indices)
        transcript_ids = transcripts.table["id"].gather(transcript_indices)
        cds_positions = site_indices - transcripts.offsets[transcript_indices] + 1
        columns = {
            "chr": transcript_ids,
            "pos": cds_positions,
            "ref": base_symbols[transcripts.codes[site_indices]],
            "alt": base_symbols[self.get_new_bases(substitution_ids)],
            "transcript": transcript_ids,
            "cds_position": cds_positions,
        }
        return pl.DataFrame(columns).select(pl.lit(sample).alias("sample"), pl.all())
