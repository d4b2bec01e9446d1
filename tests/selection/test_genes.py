"""Tests of `dnds genes`, against naive counts and statsmodels."""

from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from genes import AMINO_ACID_BY_CODON, SyntheticDataset, format_mutation_table
from scipy.stats import nbinom

import bychance
from bychance.inference.background import BackgroundRateModel
from bychance.report.calibration import build_calibration_section
from bychance.selection.genes.model import check_synonymous_calibration, estimate_overall_dnds
from bychance.selection.reference.coding_sites import CodingSites
from bychance.selection.reference.substitution_classes import EFFECT_COUNT, FULL_CLASS_COUNT, MISSENSE, NONSENSE
from bychance.selection.simulate import SubstitutionSampler, build_spectrum, simulate_genes

GENE_COUNT = 300
PATIENT_COUNT = 200
BACKGROUND_MUTATION_COUNT = 4000


@pytest.fixture(scope="module")
def exome():
    """The coding sites of simulated genes named GENE1, GENE2 and so on."""
    sequences, _ = simulate_genes(np.random.default_rng(0), GENE_COUNT)
    cds_by_name = {name: sequences.alphabet.decode(sequences[index]) for index, name in enumerate(sequences.titles)}
    return CodingSites.from_reference(bychance.build_reference(cds=cds_by_name), np.arange(GENE_COUNT))


def simulate_cohort(exome, rng, mutation_count=BACKGROUND_MUTATION_COUNT, gene_rates=None, planted_ids=()):
    """Return a table of neutral mutations and then `planted_ids`, assigned to the patients round-robin."""
    if gene_rates is None:
        gene_rates = rng.lognormal(0, 0.4, GENE_COUNT)
    sampler = SubstitutionSampler(exome, build_spectrum("ageing"), gene_rates)
    substitution_ids = np.append(sampler.draw_substitutions(rng, mutation_count), planted_ids).astype(int)
    patient = pl.format("P{}", pl.int_range(pl.len()) % PATIENT_COUNT)
    return sampler.build_mutation_table(substitution_ids, "").with_columns(sample=patient)


def draw_gene_substitutions(exome, rng, gene_index, effect, count):
    """Return the IDs of `count` random substitutions that have `effect` in one gene."""
    sampler = SubstitutionSampler(exome, build_spectrum("flat"), np.arange(GENE_COUNT) == gene_index)
    substitution_ids = sampler.draw_substitutions(rng, 3000)
    effects = sampler.get_categories(substitution_ids, FULL_CLASS_COUNT) % EFFECT_COUNT
    return substitution_ids[effects == effect][:count]


def get_significant_genes(result):
    return set(result.genes.filter(pl.col("Qvalue") < 0.1)["Gene"])


def format_one_call_per_patient(mutations):
    """Return a mutation table in which each of `mutations` belongs to a different patient."""
    rows = [
        format_mutation_table([mutation], f"P{index}", include_header=False) for index, mutation in enumerate(mutations)
    ]
    return format_mutation_table([]) + "".join(rows)


def classify_effect(substitution):
    """Return the name of the gene table's column that counts the coding `substitution`."""
    new_residue = AMINO_ACID_BY_CODON[substitution.new_codon]
    if new_residue == AMINO_ACID_BY_CODON[substitution.old_codon]:
        return "Synonymous"
    return "Nonsense" if new_residue == "*" else "Missense"


def test_dnds_genes_counts_match_naive_annotation(dataset_directory, dataset, rng):
    mutations = dataset.draw_mutations(rng, 1500)
    substitutions = dataset.enumerate_substitutions()
    coding_mutations = [
        substitutions[position, alt] for position, _, alt in mutations if (position, alt) in substitutions
    ]
    genes = bychance.dnds_genes(format_one_call_per_patient(mutations), dataset_directory / "ref").genes
    columns = ("Synonymous", "Missense", "Nonsense", "Splice")
    for gene in dataset.genes[:-1]:
        expected = Counter(classify_effect(mutation) for mutation in coding_mutations if mutation.gene is gene)
        splice_positions = gene.find_essential_splice_positions()
        expected["Splice"] = sum(position - 1 in splice_positions for position, _, _ in mutations)
        observed_row = genes.filter(Gene=f"S{gene.name}").select(columns).row(0)
        assert observed_row == tuple(expected[column] for column in columns)
    assert genes["Splice"].sum() > 5


def test_estimate_overall_dnds_matches_poisson_regression(rng):
    site_counts = rng.uniform(50, 500, (192, 4))
    class_rates = rng.uniform(0.002, 0.03, (192, 1))
    mutation_counts = rng.poisson(site_counts * class_rates * [1, 1.2, 3, 2]).astype(float)
    class_indicators = np.eye(192).repeat(4, axis=0)
    effect_indicators = np.tile(np.eye(4)[:, 1:], (192, 1))
    design = np.hstack([class_indicators, effect_indicators])
    fit = sm.GLM(mutation_counts.ravel(), design, sm.families.Poisson(), np.log(site_counts.ravel())).fit()
    expected = np.exp(np.column_stack([fit.params, fit.conf_int()])[-3:])
    overall = estimate_overall_dnds(site_counts, mutation_counts, 0.95)
    single_effects = overall.filter(pl.col("Kind").is_in(["missense", "nonsense", "essential splice"]))
    assert single_effects.select("dNdS", "Low_CI", "High_CI").to_numpy() == pytest.approx(expected, rel=1e-3)


def test_background_model_recovers_negative_binomial_regression(rng):
    covariates = rng.normal(size=(5000, 1))
    exposure = rng.uniform(2, 10, 5000)
    means = exposure * np.exp(0.4 * covariates[:, 0])
    counts = rng.poisson(means * rng.gamma(4, 1 / 4, 5000)).astype(float)
    background = BackgroundRateModel.fit(counts, exposure, covariates, exposure > 0)
    assert background.coefficient_of_variation == pytest.approx(0.5, rel=0.1)
    assert background.mean_rates * exposure == pytest.approx(means, rel=0.08)
    expected_pvalues = nbinom(4, 4 / (4 + means)).sf(counts - 1)
    assert background.compute_excess_pvalues(counts, exposure) == pytest.approx(expected_pvalues, abs=0.06)
    _, lower_bounds, upper_bounds = background.estimate_rate_ratios(counts, exposure, 0.9)
    coverage = ((lower_bounds < 1) & (upper_bounds > 1)).mean()
    assert 0.9 < coverage < 0.99


def test_dnds_genes_detects_drivers_but_not_genes_with_high_rates(exome, rng, tmp_path):
    gene_rates = rng.lognormal(0, 0.4, GENE_COUNT)
    gene_rates[2:12] = 4
    hotspot_ids = draw_gene_substitutions(exome, rng, 1, MISSENSE, 1).repeat(60)
    nonsense_ids = draw_gene_substitutions(exome, rng, 0, NONSENSE, 15)
    calls = simulate_cohort(exome, rng, gene_rates=gene_rates, planted_ids=[*nonsense_ids, *hotspot_ids])
    result = bychance.dnds_genes(calls, exome.transcripts)
    assert get_significant_genes(result) == {"GENE1", "GENE2"}
    assert result.genes.filter(Gene="GENE2")["Missense"].item() >= 60
    assert result.check.verdict == "holds"
    assert "mutation rates vary by about" in result.finding

    result.save(tmp_path)
    assert "Residue of GENE1" in (tmp_path / "genes.report.html").read_text()
    result_with_drivers = bychance.dnds_genes(calls, exome.transcripts, drivers=tmp_path / "genes.genes.tsv")
    assert get_significant_genes(result_with_drivers) == {"GENE1", "GENE2"}
    assert set(result_with_drivers.genes.filter("Listed_Driver")["Gene"]) == {"GENE1", "GENE2"}


def test_dnds_genes_reports_equal_rates_and_empty_driver_list(exome, rng, tmp_path):
    calls = simulate_cohort(exome, rng, gene_rates=np.ones(GENE_COUNT))
    drivers_path = tmp_path / "genes.tsv"
    drivers_path.write_text("Gene\tQvalue\nGENE1\t0.9\n")
    result = bychance.dnds_genes(calls, exome.transcripts, drivers=drivers_path)
    assert "do not show that genes' mutation rates vary" in result.finding
    (driver_warning,) = [warning for warning in result.warnings if "genes.tsv" in warning]
    assert "none with q < 0.1" in driver_warning


def test_dnds_genes_limits_mutations_per_patient(exome, rng):
    calls = simulate_cohort(exome, rng, planted_ids=draw_gene_substitutions(exome, rng, 0, NONSENSE, 15))
    is_planted = pl.int_range(pl.len()) >= BACKGROUND_MUTATION_COUNT
    calls = calls.with_columns(sample=pl.when(is_planted).then(pl.lit("P0")).otherwise("sample"))
    mutations = bychance.dnds_genes(calls, exome.transcripts).mutations
    assert len(mutations.filter(patient="P0", gene="GENE1", fate="counted")) == 3
    assert "GENE1" in get_significant_genes(bychance.dnds_genes(calls, exome.transcripts, max_per_gene=100))

    hypermutated_calls = simulate_cohort(exome, rng, 3500).with_columns(sample=pl.lit("POLE"))
    result = bychance.dnds_genes(pl.concat([calls, hypermutated_calls]), exome.transcripts)
    assert "(POLE)" in str(result.warnings)


def test_dnds_genes_infers_or_reads_gene_panel(exome, rng):
    panel_size = 40
    gene_rates = (np.arange(GENE_COUNT) < panel_size).astype(float)
    calls = simulate_cohort(exome, rng, 1500, gene_rates, draw_gene_substitutions(exome, rng, 0, NONSENSE, 25))
    names = [f"gene{gene_index + 1}" for gene_index in range(panel_size)]
    for panel in (None, names, "\n".join(names), pd.DataFrame({"Gene symbol": names}).to_csv()):
        result = bychance.dnds_genes(calls, exome.transcripts, genes=panel)
        assert len(result.genes) == panel_size
        assert get_significant_genes(result) == {"GENE1"}


def test_covariates_in_any_table_format_reduce_rate_dispersion(exome, rng):
    gene_rates = rng.lognormal(0, 0.8, GENE_COUNT)
    calls = simulate_cohort(exome, rng, 8000, gene_rates)
    covariates = pd.DataFrame(
        {"timing": np.log(gene_rates), "noise": rng.random(GENE_COUNT)}, index=exome.transcripts.table["id"].to_list()
    )
    covariate_inputs = (
        covariates,
        covariates.to_csv(),
        covariates.to_csv(sep=" ", index_label=False),
        covariates.reset_index(names="Gene").to_csv(sep=";", decimal=","),
    )
    for covariate_input in covariate_inputs:
        statistics = bychance.dnds_genes(calls, exome.transcripts, covariates=covariate_input).statistics
        assert statistics["covariates"] == 2
        assert statistics["rate_scatter"] < 0.25
    assert bychance.dnds_genes(calls, exome.transcripts).statistics["rate_scatter"] > 0.6


def test_dnds_genes_counts_distinct_indel_sites_in_vcf_and_maf_notation(rng, tmp_path):
    dataset = SyntheticDataset(gene_count=40)
    genome = dataset.genome
    (tmp_path / "genes.gtf").write_text(dataset.gtf)
    reference = bychance.build_reference(genome={"1": genome}, gtf=tmp_path / "genes.gtf")
    driver_positions = dataset.genes[0].positions[10:400:20]
    recurrent_positions = [dataset.genes[1].positions[50]] * 20
    passenger_positions = [gene.positions[70] for gene in dataset.genes[2:20]]
    deletions = []
    for index, position in enumerate(driver_positions + recurrent_positions + passenger_positions):
        vcf_deletion = (position, genome[position - 1 : position + 1], genome[position - 1])
        maf_deletion = (position + 1, genome[position], "-")
        deletions.append(vcf_deletion if index % 2 else maf_deletion)
    intergenic_deletion = (5, genome[4], "-")
    mutations = [*dataset.draw_mutations(rng, 800), *deletions, intergenic_deletion]
    result = bychance.dnds_genes(format_one_call_per_patient(mutations), reference)
    assert get_significant_genes(result) == {"SENST000"}
    assert result.genes.filter(Gene="SENST001")["Indels", "Indel_Sites"].row(0) == (20, 1)
    assert result.mutations["fate"][-1] == "indel outside the tested coding sequences"


def test_synonymous_calibration_fails_with_recurrent_passengers(rng):
    gene_indices = rng.integers(2000, size=6000)
    site_indices = np.arange(6000)
    expected = np.full(2000, 3.0)
    covariates = np.empty((2000, 0))
    assert check_synonymous_calibration(gene_indices, site_indices, expected, covariates, seed=0).verdict == "holds"
    occurrence_counts = np.where(site_indices < 60, 15, 1)
    check = check_synonymous_calibration(
        gene_indices.repeat(occurrence_counts), site_indices.repeat(occurrence_counts), expected, covariates, seed=0
    )
    assert check.verdict == "fails"


@pytest.mark.parametrize("mutation_count", [1, 8])
def test_synonymous_calibration_reports_too_little_data(mutation_count):
    indices = np.arange(mutation_count)
    expected = np.full(900, mutation_count / 900)
    check = check_synonymous_calibration(indices, indices, expected, np.empty((900, 0)), seed=0)
    assert check.verdict == "too little data"
    assert build_calibration_section(check)
