"""Helpers for the selection benchmarks: the real genes of chromosomes 20 and X, and one HLA allele's real epitopes.

A substitution ID is 3 × the index of its site, plus the rank (0 to 2) of the new base among the three alternatives.
"""

import functools

import numpy as np
import polars as pl

from benchmarks.common import get_data_path
from bychance import build_reference
from bychance.api.selection.calls import load_protein_regions
from bychance.selection.reference.coding_sites import CodingSites
from bychance.selection.reference.region_matching import RegionMatcher
from bychance.selection.reference.substitution_classes import ALTERNATIVE_BASE_COUNT

SIGNIFICANCE_LEVEL = 0.05
CONFIDENCE_LEVEL = 0.95
SUBSTITUTIONS_PER_RESIDUE = 3 * ALTERNATIVE_BASE_COUNT
HYPERMUTATOR_PROBABILITY = 0.05
HYPERMUTATOR_FACTOR = 20
"""The factor by which a hypermutator's mutation count is raised."""


def get_selection_data_path(*parts):
    return get_data_path("selection", "data", *parts)


def get_genome_path():
    return get_selection_data_path("reference", "genome_chr20_chrX_masked.fa.gz")


def get_breast_maf_path():
    return get_selection_data_path("mutations", "tcga_brca.maf.gz")


def read_text_table(path):
    """Read a tab-separated file with `#` comments, such as a MAF, with every column as strings."""
    return pl.read_csv(path, separator="\t", comment_prefix="#", infer_schema=False)


@functools.cache
def build_genome_reference():
    """Return the reference of chromosomes 20 and X, built from the genome and a GTF, and so with gene models."""
    gtf_path = get_selection_data_path("reference", "genes_chr20_chrX.gtf.gz")
    return build_reference(genome=get_genome_path(), gtf=gtf_path)


def load_epitope_genes(reference=None):
    """Return the `CodingSites` of the genes that have HLA-A*02:01 epitopes, and those epitopes as `ProteinRegions`.

    The default `reference` is built from coding sequences, and has no gene models.
    """
    if reference is None:
        reference = build_reference(cds=get_selection_data_path("reference", "cds_real_chr20_chrX.fa.gz"))
    matcher = RegionMatcher(reference, keep_drivers=True)
    regions = load_protein_regions(get_selection_data_path("cases", "brca-chr20X", "regions.bed.gz"), matcher)
    return CodingSites.from_reference(matcher.reference, matcher.get_analysed_indices()), regions


def sample_regions(rng, regions, probability):
    """Return a random subset of the `ProteinRegions` `regions`, which includes each one with `probability`."""
    return regions.select_rows(rng.random(len(regions.start)) < probability)


def get_covered_mask(coding_sites, regions):
    """Return whether `regions` cover each residue of `coding_sites`."""
    covered_mask, _ = coding_sites.compute_coverage([regions])
    return covered_mask


def get_site_indices(substitution_ids):
    return substitution_ids // ALTERNATIVE_BASE_COUNT


def draw_seed(rng):
    return int(rng.integers(1 << 30))


def compute_geometric_mean(ratios):
    """Return the geometric mean of the array `ratios`, excluding those that are 0, infinite or NaN."""
    is_usable = (ratios > 0) & np.isfinite(ratios)
    return np.exp(np.log(ratios[is_usable]).mean())
