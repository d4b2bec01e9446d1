"""The p-value calibration check passes under a correct null model, and fails under one that is known to be wrong."""

import numpy as np
import polars as pl
import pytest
from helpers import generate_dna, generate_protein

import bychance
from bychance.inference.calibration import CalibrationCheck
from bychance.selection.reference.coding_sites import CodingSites
from bychance.selection.simulate import SubstitutionSampler, build_spectrum, simulate_genes


def check_pvalues(pvalues):
    return CalibrationCheck.from_pvalues(pvalues, len(pvalues), "x")


def test_check_fails_only_for_anticonservative_pvalues(rng):
    uniform_pvalues = rng.random(5000)
    assert check_pvalues(uniform_pvalues).verdict == "holds"
    assert check_pvalues(uniform_pvalues**0.5).verdict == "holds"
    assert check_pvalues(uniform_pvalues / 4).verdict == "fails"
    assert check_pvalues(uniform_pvalues[:20]).verdict == "too little data"
    assert check_pvalues(uniform_pvalues).tested_range == (0.001, 0.2)
    null_verdicts = [check_pvalues(rng.random(200)).verdict for _ in range(300)]
    assert "fails" not in null_verdicts


def generate_proteins_with_repeats(rng, protein_count):
    """Return random proteins, of which every fourth ends in a tandem repeat and its reverse."""
    proteins = [generate_protein(rng, 150) for _ in range(protein_count)]
    for index in range(0, protein_count, 4):
        proteins[index] += "WCHF" * 6 + "FHCW" * 6
    return proteins


@pytest.mark.parametrize(("mask", "expected_verdict"), [(True, "holds"), (False, "fails")])
def test_search_check_fails_for_unmasked_repeats(rng, mask, expected_verdict):
    queries = generate_proteins_with_repeats(rng, 20)
    targets = generate_proteins_with_repeats(rng, 400)
    assert bychance.search(queries, targets, mask=mask, evalue=1e-20).check.verdict == expected_verdict


def test_motif_check_fails_for_shuffled_controls_of_kmer_biased_dna(rng):
    kmers = [generate_dna(rng, 6) for _ in range(150)]
    sequences = ["".join(rng.choice(kmers, 15)) for _ in range(400)]
    controls = ["".join(rng.choice(kmers, 15)) for _ in range(1500)]
    assert bychance.find_motifs(sequences, count=1).check.verdict == "fails"
    assert bychance.find_motifs(sequences, controls, count=1).check.verdict == "holds"


@pytest.mark.parametrize(("model", "expected_verdict"), [(192, "holds"), (7, "fails")])
def test_pooled_dnds_check_fails_for_seven_class_model_under_uv_spectrum(rng, model, expected_verdict):
    gene_count = 800
    genes, epitopes = simulate_genes(rng, gene_count, regions_per_gene=8)
    coding_sequences = dict(zip(genes.titles, map(genes.alphabet.decode, genes), strict=True))
    reference = bychance.build_reference(cds=coding_sequences)
    coding_sites = CodingSites.from_reference(reference, np.arange(gene_count))
    sampler = SubstitutionSampler(coding_sites, build_spectrum("UV"))
    mutations = pl.concat(
        sampler.build_mutation_table(sampler.draw_substitutions(rng, 500), f"P{index}") for index in range(20)
    )
    for result in (
        bychance.dnds(mutations, epitopes, reference, model=model, samples=0),
        bychance.dnds_cohort(mutations, epitopes, reference, model=model, resamples=100),
    ):
        assert result.pooled_check.verdict == expected_verdict
        assert result.check.verdict == "holds"
