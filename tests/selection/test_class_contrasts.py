"""`dnds cohort --within`, the accepted formats of regions, and the most influential genes."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from genes import AMINO_ACID_BY_CODON, format_mutation_table, format_vcf
from statsmodels.stats.contingency_tables import StratifiedTable

import bychance
from bychance import InputError
from bychance.inference.paired import PairedOdds

CLONE_PATIENT_COUNT = 6


class SimulatedTrials(NamedTuple):
    """The arguments of `PairedOdds.from_trials`."""

    is_success: np.ndarray
    null_probabilities: np.ndarray
    in_first_class: np.ndarray
    patient_indices: np.ndarray
    patient_count: int


def simulate_trials(rng, patient_count, trials_per_patient, get_odds_factors):
    """Draw Bernoulli trials of two classes, at their null odds times `get_odds_factors(patients, in_first_class)`."""
    patient_indices = np.repeat(np.arange(patient_count), trials_per_patient)
    trial_count = len(patient_indices)
    in_first_class = rng.random(trial_count) < 0.5
    null_probabilities = rng.uniform(0.02, 0.5, trial_count)
    odds = null_probabilities / (1 - null_probabilities) * get_odds_factors(patient_indices, in_first_class)
    is_success = rng.random(trial_count) < odds / (1 + odds)
    return SimulatedTrials(is_success, null_probabilities, in_first_class, patient_indices, patient_count)


def test_paired_odds_equals_mantel_haenszel_for_equal_null_probabilities(rng):
    trials = simulate_trials(rng, 30, 40, lambda _, in_first_class: 1 + in_first_class)
    contingency_tables = np.zeros((2, 2, trials.patient_count))
    np.add.at(contingency_tables, (1 - trials.in_first_class, 1 - trials.is_success, trials.patient_indices), 1)
    expected = StratifiedTable(contingency_tables)
    equal_probabilities = np.full_like(trials.null_probabilities, 0.3)
    odds = PairedOdds.from_trials(*trials._replace(null_probabilities=equal_probabilities))
    assert odds.log_ratio == pytest.approx(expected.logodds_pooled)
    assert odds.variance**0.5 == pytest.approx(expected.logodds_pooled_se, rel=0.05)


def test_paired_odds_is_not_confounded_by_differences_between_patients(rng):
    def get_odds_factors(patient_indices, in_first_class):
        return 0.3 * (1 + 5 * (patient_indices % 2)) / (1 + in_first_class)

    is_success, null_probabilities, in_first_class, patient_indices, patient_count = simulate_trials(
        rng, 4000, 20, get_odds_factors
    )
    # The odd patients, who have higher odds, keep mostly trials of the first class, which reverses the pooled effect.
    is_majority_class = in_first_class == (patient_indices % 2 == 1)
    keep_mask = is_majority_class | (rng.random(len(patient_indices)) < 0.3)
    odds = PairedOdds.from_trials(
        is_success[keep_mask],
        null_probabilities[keep_mask],
        in_first_class[keep_mask],
        patient_indices[keep_mask],
        patient_count,
    )
    assert np.exp(odds.log_ratio) == pytest.approx(0.5, rel=0.1)
    assert is_success[keep_mask & in_first_class].mean() > is_success[keep_mask & ~in_first_class].mean()


@pytest.fixture(scope="module")
def staged_mutations(dataset):
    """Each patient's (early, late) mutations. 90% of the early nonsynonymous mutations ON target are removed."""
    rng = np.random.default_rng(3)
    substitutions = dataset.enumerate_substitutions()
    patients = []
    for _ in range(CLONE_PATIENT_COUNT):
        mutations = [
            (position, ref, alt)
            for position, ref, alt in dataset.draw_mutations(rng, 900)
            if (position, alt) in substitutions
        ]
        is_edited = []
        for position, _, alt in mutations:
            _, _, target_name, _, ref_codon, alt_codon = substitutions[position, alt]
            is_nonsynonymous = AMINO_ACID_BY_CODON[ref_codon] != AMINO_ACID_BY_CODON[alt_codon]
            is_edited.append(target_name == "ON" and is_nonsynonymous and rng.random() < 0.9)
        early = [mutation for mutation, edited in zip(mutations[::2], is_edited[::2], strict=True) if not edited]
        late = mutations[1::2]
        patients.append((early, late))
    return patients


def build_staged_table(staged_mutations):
    """Return the calls as one table, with the stage given both by name (`Stage`) and by read counts."""
    rows = [
        (f"P{patient_index}", "1", *mutation, is_late)
        for patient_index, stages in enumerate(staged_mutations)
        for is_late, mutations in enumerate(stages)
        for mutation in mutations
    ]
    table = pl.DataFrame(rows, ["sample", "chr", "pos", "ref", "alt", "late"], orient="row")
    return table.with_columns(
        Stage=pl.when(late=1).then(pl.lit("late")).otherwise(pl.lit("early")),
        t_alt_count=40 - 30 * pl.col("late"),
        t_ref_count=60,
    )


def write_staged_vcfs(staged_mutations, output_directory):
    """Write one VCF per patient, with the early mutations in sample T1 and the late ones in sample T2."""
    output_directory.mkdir()
    tumour_fields_by_stage = ("0/1:60,40:0.9\t0/0:50,0:.", "0/0:50,0:.\t0/1:60,10:0.2")
    for patient_index, stages in enumerate(staged_mutations):
        text = format_vcf([], "\tFORMAT\tnormal\tT1\tT2")
        for mutations, tumour_fields in zip(stages, tumour_fields_by_stage, strict=True):
            genotype_fields = f"GT:AD:CCF\t0/0:50,0:.\t{tumour_fields}"
            for position, ref, alt in mutations:
                text += f"1\t{position}\t.\t{ref}\t{alt}\t.\tPASS\t.\t{genotype_fields}\n"
        (output_directory / f"P{patient_index}.vcf").write_text(text)


def test_class_contrast_is_independent_of_how_classes_are_specified(
    dataset, dataset_directory, staged_mutations, tmp_path
):
    def compute_contrast(mutations, within, **options):
        """Return the numeric columns of the nonsynonymous contrast, after checking that it is reported."""
        result = bychance.dnds_cohort(
            mutations, dataset.bed, dataset_directory / "ref", within=within, resamples=100, **options
        )
        assert result.finding.startswith("Inside patients, dN/dS ON over OFF is lower in")
        assert "Class against class" in result.build_page().sections[0].title
        return result.within.drop("Class", "Versus", "Kind").row(0, named=True)

    table = build_staged_table(staged_mutations)
    vcf_directory = tmp_path / "vcfs"
    write_staged_vcfs(staged_mutations, vcf_directory)
    expected = compute_contrast(table, "stage")
    assert expected["Ratio_of_Ratios"] < 0.3
    assert compute_contrast(table, "vaf", threshold=0.25) == pytest.approx(expected)

    # Adjacent mutations are detected per sample, so the results by sample are close but not equal.
    by_sample = compute_contrast(vcf_directory, "sample")
    assert by_sample["Ratio_of_Ratios"] == pytest.approx(expected["Ratio_of_Ratios"], rel=0.2)
    sheet_rows = "".join(
        f"{sample},P{patient_index},vcfs/P{patient_index}.vcf,{condition}\n"
        for patient_index in range(CLONE_PATIENT_COUNT)
        for sample, condition in (("T1", "a"), ("T2", "b"))
    )
    (tmp_path / "sheet.csv").write_text("sample,patient,file,condition\n" + sheet_rows)
    assert compute_contrast(tmp_path / "sheet.csv", "condition") == pytest.approx(by_sample)
    for field, threshold in (("VAF", 0.25), ("CCF", 0.5)):
        assert compute_contrast(vcf_directory, field, threshold=threshold) == pytest.approx(by_sample)

    invalid_options_by_message = {
        "have values for 'CCF'": {"within": "CCF"},
        "ranges from 0.14": {"within": "VAF", "threshold": 25},
        "specify --threshold": {"within": "pos"},
        "is not a number": {"within": "stage", "threshold": 1},
        "no patient has counted mutations of two": {"within": "sample"},
    }
    for message, options in invalid_options_by_message.items():
        with pytest.raises(InputError, match=message):
            compute_contrast(table, **options)


def test_mutation_in_two_classes_is_labelled_shared(dataset, dataset_directory, staged_mutations):
    early, late = staged_mutations[0]
    calls = format_mutation_table(early, "before")
    calls += format_mutation_table(early[:100] + late, "after", include_header=False)
    patients = {"before": "P", "after": "P"}
    result = bychance.dnds_cohort(
        calls, dataset.bed, dataset_directory / "ref", patients=patients, within="sample", resamples=100
    )
    assert result.mutations.filter(pl.col("class") == "shared", fate="counted").height == 100


def test_dnds_accepts_regions_by_gene_protein_or_genomic_coordinates(dataset, run_dnds, rng, tmp_path):
    gtf = "".join(
        gene.format_gtf().replace('";\n', f'"; protein_id "NP_{gene.name.removeprefix("ENST")}.1";\n')
        for gene in dataset.genes
    )
    (tmp_path / "genes.gtf").write_text(gtf)
    reference = bychance.build_reference(genome={"1": dataset.genome}, gtf=tmp_path / "genes.gtf")
    calls = format_vcf(dataset.draw_mutations(rng, 1500))
    genes_by_name = {gene.name: gene for gene in dataset.genes}
    target_positions = [
        position
        for name, start, end in dataset.regions
        for position in genes_by_name[name].positions[3 * start : 3 * end]
    ]
    by_gene_symbol = dataset.bed.replace("ENST", "senst")
    by_gene_id = dataset.bed.replace("ENST", "GENST")
    by_protein_id = dataset.bed.replace("ENST", "NP_")
    by_genomic_position = "".join(f"chr1\t{position}\t{position + 1}\n" for position in target_positions)
    domain_rows = "".join(f"a fold,S{name},{start + 1},{end}\n" for name, start, end in dataset.regions)
    domain_table = "Domain,Gene name,From,To\n" + domain_rows
    expected = run_dnds(calls, reference=reference).results
    for regions in (by_gene_symbol, by_gene_id, by_protein_id, by_genomic_position, domain_table):
        assert run_dnds(calls, regions, reference).results.equals(expected)


def test_most_influential_gene_is_the_one_with_excess_mutations(dataset, run_dnds, rng):
    # Substitutions at the second base of a codon are nonsynonymous.
    extra_mutations = [
        (position, dataset.genome[position - 1], alt)
        for (position, alt), (gene, cds_offset, target_name, *_) in dataset.enumerate_substitutions().items()
        if gene.name == "ENST004" and target_name == "ON" and cds_offset % 3 == 1
    ]
    calls = format_vcf(dataset.draw_mutations(rng, 600) + extra_mutations[::2])
    top_gene = run_dnds(calls, force=True).statistics["weightiest_genes"][0]
    assert top_gene["Gene"] == "SENST004"
    assert top_gene["Pull"] > 0


def test_paired_odds_ratio_is_significant_when_one_class_has_no_successes(rng):
    depleted_trials = simulate_trials(rng, 30, 40, lambda _, in_first_class: 1 - in_first_class)
    neutral_trials = simulate_trials(rng, 30, 40, lambda *_: 1)
    depleted_odds = PairedOdds.from_trials(*depleted_trials)
    estimate = depleted_odds.estimate_ratio_to(PairedOdds.from_trials(*neutral_trials), 0.95)
    assert estimate.high < 0.2
    assert estimate.pvalue < 0.01
