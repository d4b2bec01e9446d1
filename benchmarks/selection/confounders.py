"""Mutation models whose rates are confounded with the coverage by regions, for `benchmarks.selection.confounding`."""

import numpy as np

from benchmarks.selection.common import SUBSTITUTIONS_PER_RESIDUE
from bychance.selection.reference.substitution_classes import (
    ALTERNATIVE_BASE_COUNT,
    EFFECT_COUNT,
    EXCLUDED_SITE_TYPE,
    FULL_CLASS_COUNT,
    SYNONYMOUS,
    build_category_table,
)
from bychance.selection.simulate import build_spectrum

LOG_DNDS_SIGMA = 0.7
COVERAGE_CORRELATION = -0.7
"""The correlation of a gene's log dN/dS with the normal score of its coverage by regions."""
PANEL_GENE_FRACTION = 0.1
CAPTURED_GC_QUANTILE = 0.8
BASE_A, BASE_C, BASE_G, BASE_T = range(4)
BASE_CODE_COUNT = 5
"""A, C, G, T and unknown."""


def build_substitution_categories(coding_sites):
    """Return the category (3 × class + effect) of every substitution, of shape (site, 3); 0 at excluded sites."""
    excluded_site_row = np.zeros(ALTERNATIVE_BASE_COUNT, int)
    categories_by_site_type = np.vstack([build_category_table(FULL_CLASS_COUNT), excluded_site_row])
    return categories_by_site_type[coding_sites.site_types]


def build_trinucleotide_rates(coding_sites, spectrum_name):
    """Return the relative rate of every substitution, of shape (site, 3), under the 192-class `spectrum_name`."""
    class_indices = build_substitution_categories(coding_sites) // EFFECT_COUNT
    return build_spectrum(spectrum_name)[class_indices]


def build_pentanucleotide_rates(coding_sites, spectrum_name):
    """Return `build_trinucleotide_rates`, scaled by the bases at offsets -2 and +2 on the pyrimidine's strand.

    A T at offset -2 multiplies the rate by 6, and a T at offset +2 by 4.
    """
    upstream_bases, downstream_bases = np.divmod(coding_sites.outer_base_pairs, BASE_CODE_COUNT)
    is_purine = np.isin(coding_sites.transcripts.codes, (BASE_A, BASE_G))
    has_upstream_t = np.where(is_purine, downstream_bases == BASE_A, upstream_bases == BASE_T)
    has_downstream_t = np.where(is_purine, upstream_bases == BASE_A, downstream_bases == BASE_T)
    site_factors = np.where(has_upstream_t, 6, 1) * np.where(has_downstream_t, 4, 1)
    return build_trinucleotide_rates(coding_sites, spectrum_name) * site_factors[:, None]


def build_gc_dropout_rates(coding_sites, spectrum_name):
    """Return `build_trinucleotide_rates`, set to 0 for the fifth of the sites whose exons have the most GC."""
    transcripts = coding_sites.transcripts
    segment_starts, _ = transcripts.locate_cds_segments(transcripts.models.cds_segments)
    exon_starts = np.union1d(segment_starts, transcripts.offsets[:-1])
    exon_lengths = np.diff(exon_starts, append=len(coding_sites.site_types))
    exon_gc_counts = np.add.reduceat(np.isin(transcripts.codes, (BASE_C, BASE_G)), exon_starts, dtype=int)
    gc_fraction_by_site = np.repeat(exon_gc_counts / exon_lengths, exon_lengths)
    is_captured = gc_fraction_by_site < np.quantile(gc_fraction_by_site, CAPTURED_GC_QUANTILE)
    return build_trinucleotide_rates(coding_sites, spectrum_name) * is_captured[:, None]


def draw_coverage_scores(rng, coding_sites, covered_mask):
    """Return one standard normal draw per gene, in the rank order of the genes' fractions of covered residues."""
    offsets = coding_sites.transcripts.offsets
    covered_residue_counts = np.add.reduceat(covered_mask, offsets[:-1] // 3, dtype=int)
    coverage_ranks = (covered_residue_counts / np.diff(offsets)).argsort().argsort()
    return np.sort(rng.normal(size=len(coverage_ranks)))[coverage_ranks]


class MutationModel:
    """Draws substitutions from the relative `substitution_rates`, of shape (site, 3), with a dN/dS for each gene.

    There are two strata per gene: first each gene's synonymous substitutions, then each gene's nonsynonymous ones.
    The genes' log dN/dS is correlated with `coverage_scores`; if that is None, every dN/dS is 1. With `is_panel`, a
    random tenth of the genes is sequenced.
    """

    def __init__(self, coding_sites, substitution_rates, coverage_scores, is_panel=False):
        self.coverage_scores = coverage_scores
        self.sequenced_gene_fraction = PANEL_GENE_FRACTION if is_panel else 1
        self.gene_count = len(coding_sites.reference_indices)
        self.substitution_count = substitution_rates.size
        is_synonymous = build_substitution_categories(coding_sites) % EFFECT_COUNT == SYNONYMOUS
        included_rates = substitution_rates * (coding_sites.site_types != EXCLUDED_SITE_TYPE)[:, None]
        # Every substitution has two entries, one in each half, and the rate is 0 in the half of the other effect.
        self.cumulative_rates = np.append(
            0, np.cumsum([included_rates * is_synonymous, included_rates * ~is_synonymous])
        )
        gene_offsets = ALTERNATIVE_BASE_COUNT * coding_sites.transcripts.offsets
        stratum_offsets = np.append(gene_offsets[:-1], self.substitution_count + gene_offsets)
        self.stratum_bounds = self.cumulative_rates[stratum_offsets]

    def draw_stratum_probabilities(self, rng):
        """Draw each gene's log-normal dN/dS (mean 1) and the panel, and return each stratum's mutation probability."""
        noise = rng.normal(size=self.gene_count)
        if self.coverage_scores is None:
            gene_dnds = np.ones(self.gene_count)
        else:
            z_scores = COVERAGE_CORRELATION * self.coverage_scores + np.sqrt(1 - COVERAGE_CORRELATION**2) * noise
            gene_dnds = np.exp(LOG_DNDS_SIGMA * z_scores - LOG_DNDS_SIGMA**2 / 2)
        is_sequenced = rng.random(self.gene_count) < self.sequenced_gene_fraction
        stratum_rates = np.diff(self.stratum_bounds) * np.append(is_sequenced, is_sequenced * gene_dnds)
        return stratum_rates / stratum_rates.sum()

    def draw_substitutions(self, rng, stratum_probabilities, mutation_count, covered_mask, true_ratio):
        """Return up to `mutation_count` substitution IDs, drawn by rejection sampling.

        In the residues of `covered_mask`, nonsynonymous substitutions are `true_ratio` times as frequent.
        """
        max_weight = max(true_ratio, 1)
        rejection_margin = 0 if true_ratio == 1 else 0.3 * mutation_count + 100
        proposal_count = round(mutation_count * max_weight + rejection_margin)
        stratum_counts = rng.multinomial(proposal_count, stratum_probabilities)
        strata = np.repeat(np.arange(len(stratum_counts)), stratum_counts)
        uniform_draws = rng.uniform(self.stratum_bounds[strata], self.stratum_bounds[strata + 1])
        entry_indices = rng.permutation(np.searchsorted(self.cumulative_rates, uniform_draws, "right") - 1)
        substitution_ids = entry_indices % self.substitution_count
        is_nonsynonymous = entry_indices >= self.substitution_count
        is_on_target = covered_mask[substitution_ids // SUBSTITUTIONS_PER_RESIDUE]
        weights = np.where(is_nonsynonymous & is_on_target, true_ratio, 1)
        is_accepted = rng.random(len(substitution_ids)) * max_weight < weights
        return substitution_ids[is_accepted][:mutation_count]


def iter_confounded_models(coding_sites, coverage_scores):
    """Yield `(table label, MutationModel)` for gene-level dN/dS alone, then combined with each further confounder."""
    for label, build_rates, spectrum_name, is_panel in (
        ("Gene dN/dS", build_trinucleotide_rates, "ageing", False),
        ("And five-base POLE", build_pentanucleotide_rates, "POLE", False),
        ("And five-base ageing", build_pentanucleotide_rates, "ageing", False),
        ("And a panel", build_trinucleotide_rates, "ageing", True),
        ("And lost GC-rich exons", build_gc_dropout_rates, "ageing", False),
    ):
        yield label, MutationModel(coding_sites, build_rates(coding_sites, spectrum_name), coverage_scores, is_panel)
