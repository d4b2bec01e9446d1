"""The within-protein ON/OFF ratio: against brute force, under confounding, and with its input validation."""

import math
from collections import Counter

import numpy as np
import polars as pl
import pytest
from genes import AMINO_ACID_BY_CODON, format_vcf
from scipy import optimize, stats

import bychance
from bychance import InputError
from bychance.api.selection.calls import load_protein_regions
from bychance.inference.odds import Trials, estimate_exact_ratio
from bychance.selection.reference.coding_sites import CodingSites
from bychance.selection.reference.region_matching import RegionMatcher
from bychance.selection.reference.substitution_classes import SYNONYMOUS
from bychance.selection.simulate import SubstitutionSampler, build_spectrum, simulate_genes

GENE_COUNT = 400
OVERSAMPLING_FACTOR = 25


class SyntheticExome:
    """Simulated genes, of which the first half ("region-rich") have three times as many regions as the rest.

    A substitution is encoded as 3 × site index + alternate base index, as in `SubstitutionSampler`.
    """

    def __init__(self):
        genes, epitopes = simulate_genes(np.random.default_rng(3), GENE_COUNT, regions_per_gene=9)
        is_region_rich = pl.col("transcript").str.strip_prefix("GENE").cast(int) <= GENE_COUNT // 2
        is_every_third_region = pl.int_range(pl.len()) % 3 == 0
        self.regions = epitopes.filter(is_region_rich | is_every_third_region)
        coding_sequences = dict(zip(genes.titles, map(genes.alphabet.decode, genes), strict=True))
        self.reference = bychance.build_reference(cds=coding_sequences)
        self.coding_sites = CodingSites.from_reference(self.reference, np.arange(GENE_COUNT))
        protein_regions = load_protein_regions(self.regions, RegionMatcher(self.reference, True))
        self.covered, _ = self.coding_sites.compute_coverage([protein_regions])
        self.sampler = SubstitutionSampler(self.coding_sites, build_spectrum("ageing"))

    def is_synonymous(self, substitutions):
        return self.sampler.get_categories(substitutions, 192) % 3 == SYNONYMOUS

    def draw_substitutions(self, rng, count, on_off_ratio=1.0, get_dnds=lambda _: 1.0, get_rate=lambda _: 1.0):
        """Draw `count` substitutions under selection, by weighted sampling from neutral ones.

        `get_dnds` and `get_rate` map site indices to their dN/dS and their relative mutation rate. ON target, dN/dS is
        also multiplied by `on_off_ratio`.
        """
        candidates = self.sampler.draw_substitutions(rng, OVERSAMPLING_FACTOR * count)
        site_indices = candidates // 3
        dnds = get_dnds(site_indices) * np.where(self.covered[site_indices // 3], on_off_ratio, 1)
        weights = get_rate(site_indices) * np.where(self.is_synonymous(candidates), 1, dnds)
        return rng.choice(candidates, count, replace=False, p=weights / weights.sum())

    def build_calls(self, substitutions, patient_count=1):
        """Return a table of calls in which `substitutions` are divided evenly, in order, among patients P0, P1, ..."""
        patient_substitutions = np.array_split(substitutions, patient_count)
        return pl.concat(
            self.sampler.build_mutation_table(part, f"P{index}") for index, part in enumerate(patient_substitutions)
        )

    def run_dnds(self, substitutions, patient_count=1, regions=None, samples=0, **options):
        calls = self.build_calls(substitutions, patient_count)
        regions = self.regions if regions is None else regions
        return bychance.dnds(calls, regions, self.reference, samples=samples, **options)

    def run_cohort(self, substitutions, patient_count=20, **options):
        calls = self.build_calls(substitutions, patient_count)
        return bychance.dnds_cohort(calls, self.regions, self.reference, resamples=200, **options)

    def build_gene_dnds_function(self, region_rich_dnds):
        """Return a `get_dnds` function that gives `region_rich_dnds` in the region-rich genes, and 1 in the others."""

        def get_dnds(site_indices):
            is_region_rich = self.coding_sites.get_transcript_indices(site_indices) < GENE_COUNT // 2
            return np.where(is_region_rich, region_rich_dnds, 1)

        return get_dnds


@pytest.fixture(scope="module")
def exome():
    return SyntheticExome()


def is_in_ratio_interval(row, value):
    return row["Ratio_Low_CI"] < value < row["Ratio_High_CI"]


def test_ratio_matches_brute_force(dataset, run_dnds, rng):
    mutations = dataset.draw_mutations(rng, 1500)
    # A stratum is a gene, a substitution class and an effect.
    stratum_and_region = {}
    for substitution, (gene, _, region, context, ref_codon, alt_codon) in dataset.enumerate_substitutions().items():
        if AMINO_ACID_BY_CODON[ref_codon] == AMINO_ACID_BY_CODON[alt_codon]:
            effect = "synonymous"
        else:
            effect = "nonsense" if AMINO_ACID_BY_CODON[alt_codon] == "*" else "missense"
        stratum_and_region[substitution] = ((gene.name, context, effect), region)
    site_counts = Counter(stratum_and_region.values())
    observed = [
        stratum_and_region[position, alt] for position, _, alt in mutations if (position, alt) in stratum_and_region
    ]

    def solve_odds_factor(effects):
        """Return the factor on the null odds at which the mutations with `effects` are ON as often as observed."""

        def compute_excess(odds_factor):
            excess = 0
            for stratum, region in observed:
                _, _, effect = stratum
                if effect in effects:
                    on_weight = odds_factor * site_counts[stratum, "ON"]
                    excess += (region == "ON") - on_weight / (on_weight + site_counts[stratum, "OFF"])
            return excess

        return optimize.brentq(compute_excess, 0.01, 100)

    expected_ratio = solve_odds_factor({"missense", "nonsense"}) / solve_odds_factor({"synonymous"})
    assert run_dnds(format_vcf(mutations)).results["Ratio"].item() == pytest.approx(expected_ratio, rel=0.02)


@pytest.mark.parametrize(
    ("first_successes", "first_total", "second_successes", "second_total"),
    [(3, 20, 7, 15), (0, 12, 5, 9), (6, 6, 1, 30), (300, 2500, 150, 800)],
)
def test_exact_ratio_interval_inverts_hypergeometric_test(first_successes, first_total, second_successes, second_total):
    even_odds = ([1], [1])
    first_trials = Trials.from_counts(even_odds, ([first_successes], [first_total - first_successes]))
    second_trials = Trials.from_counts(even_odds, ([second_successes], [second_total - second_successes]))
    estimate = estimate_exact_ratio(first_trials, second_trials, 0.95)
    trial_count = first_total + second_total
    success_count = first_successes + second_successes
    for bound, expected_mid_p in ((estimate.low, 0.975), (estimate.high, 0.025)):
        if 0 < bound < math.inf:
            distribution = stats.nchypergeom_fisher(trial_count, first_total, success_count, bound)
            mid_p = distribution.cdf(first_successes) - distribution.pmf(first_successes) / 2
            assert mid_p == pytest.approx(expected_mid_p, abs=1e-5)
    assert (estimate.low == 0) == (first_successes == 0)
    assert (estimate.high == math.inf) == (first_successes == first_total)
    assert (estimate.pvalue < 0.05) == (not estimate.low < 1 < estimate.high)


def test_ratio_is_not_confounded_by_dnds_differences_between_genes(exome, rng):
    substitutions = exome.draw_substitutions(rng, 20_000, get_dnds=exome.build_gene_dnds_function(0.3))
    run_result = exome.run_dnds(substitutions)
    cohort_result = exome.run_cohort(substitutions)
    assert run_result.results["Pooled_Pvalue"].item() < 0.001
    for result, table in ((run_result, run_result.results), (cohort_result, cohort_result.pooled)):
        assert is_in_ratio_interval(table.row(0, named=True), 1)
        assert "does not differ" in result.finding
        assert "Pooled over proteins" in result.finding
        assert result.check.verdict == "holds"
        assert result.pooled_check.verdict == "fails"
    assert "The pooled figures mislead here" in run_result.html()


def test_reported_direction_follows_within_protein_ratio_not_pooled_ratio(exome, rng):
    substitutions = exome.draw_substitutions(rng, 30_000, 0.7, get_dnds=exome.build_gene_dnds_function(8))
    result = exome.run_dnds(substitutions, samples=200, cv_log_steps=5)
    row = result.results.row(0, named=True)
    assert row["ON_dNdS"] > row["OFF_dNdS"]
    assert is_in_ratio_interval(row, 0.7)
    assert result.finding.startswith("dN/dS is lower")
    assert result.statistics["contrast"]["exonic_only"]["data"]["empirical_p_left"] < 0.02


def test_group_contrast_is_not_confounded_by_gene_level_dnds(exome, rng):
    group_substitutions = [
        exome.draw_substitutions(rng, 15_000, get_dnds=exome.build_gene_dnds_function(dnds)) for dnds in (0.25, 4)
    ]
    groups = {f"P{index}": "a" if index < 20 else "b" for index in range(40)}
    result = exome.run_cohort(np.concatenate(group_substitutions), patient_count=40, groups=groups)
    _, first_pooled_ratio, second_pooled_ratio = result.pooled.filter(Kind="nonsynonymous")["Pooled_Ratio"]
    contrast = result.contrasts.row(0, named=True)
    assert first_pooled_ratio / second_pooled_ratio < contrast["Low_CI"] < 1 < contrast["High_CI"]


def test_ratio_is_estimated_from_one_mutation_per_gene(exome, rng):
    ratios = []
    for _ in range(8):
        substitutions = exome.draw_substitutions(rng, 3000, on_off_ratio=0.2)
        transcript_indices = exome.coding_sites.get_transcript_indices(substitutions // 3)
        _, first_in_each_gene = np.unique(transcript_indices, return_index=True)
        ratios.append(exome.run_dnds(substitutions[first_in_each_gene]).results["Ratio"].item())
    assert np.exp(np.log(ratios).mean()) == pytest.approx(0.2, rel=0.35)


@pytest.mark.parametrize("on_off_ratio", [1, 0.5])
def test_ratio_corrects_for_five_base_context(exome, rng, on_off_ratio):
    """A third codon position with T at offset -2 is in a codon such as phenylalanine's, in which regions are rich."""

    def get_rate(site_indices):
        upstream_bases = exome.coding_sites.outer_base_pairs[site_indices] // 5
        return np.where(upstream_bases == "ACGT".index("T"), 12, 1)

    substitutions = exome.draw_substitutions(rng, 20_000, on_off_ratio, get_rate=get_rate)
    row = exome.run_dnds(substitutions, patient_count=20).results.row(0, named=True)
    assert is_in_ratio_interval(row, on_off_ratio)
    assert not is_in_ratio_interval(row, row["ON_dNdS"] / row["OFF_dNdS"])


def test_clustered_mutations_fail_calibration_and_inflate_standard_error(exome, rng):
    copy_count = 6
    substitutions = exome.draw_substitutions(rng, 1500, on_off_ratio=0.15)
    independent = exome.run_dnds(substitutions)
    duplicated = exome.run_dnds(np.tile(substitutions, copy_count), patient_count=copy_count, count_recurrent=True)
    assert independent.check.verdict == "holds"
    assert independent.statistics["widening"] == 1
    assert duplicated.check.verdict == "fails"
    assert duplicated.statistics["widening"] == pytest.approx(math.sqrt(copy_count), rel=0.2)
    expected_upper_bound = independent.results["Ratio_High_CI"].item()
    assert duplicated.results["Ratio_High_CI"].item() == pytest.approx(expected_upper_bound, rel=0.15)
    assert "were widened" in duplicated.finding


def test_run_and_cohort_count_recurrent_mutations_identically(exome, rng):
    substitutions = exome.draw_substitutions(rng, 30_000)
    # Plant a hotspot that each of the 20 patients has.
    substitutions[::1500] = substitutions[0]
    run_result = exome.run_dnds(substitutions, patient_count=20)
    cohort_result = exome.run_cohort(substitutions)
    assert run_result.statistics["mutations"] == cohort_result.statistics["mutations"]
    counted_calls = run_result.mutations.filter(fate="counted")
    recurrence_counts = counted_calls.group_by("chrom", "pos", "alt").len()["len"]
    assert (recurrence_counts == 2).sum() > 100
    assert recurrence_counts.max() < 10


def test_patients_without_synonymous_calls_are_excluded(exome, rng):
    substitutions = exome.draw_substitutions(rng, 3000)
    calls = exome.build_calls(substitutions, patient_count=30)
    depleted_patients = [f"P{index}" for index in range(8)]
    is_removed = pl.col("sample").is_in(depleted_patients) & pl.Series(exome.is_synonymous(substitutions))
    result = bychance.dnds_cohort(calls.filter(~is_removed), exome.regions, exome.reference, resamples=100)
    assert result.statistics["patients_set_aside"] == depleted_patients
    assert result.pooled["OFF_dNdS"][0] == pytest.approx(1, abs=0.12)
    assert len(result.samples) == 22

    # Among many patients with few mutations, some have no synonymous mutation by chance, and must be retained.
    unfiltered_substitutions = exome.draw_substitutions(rng, 1500, get_dnds=lambda _: 1.5)
    assert exome.run_dnds(unfiltered_substitutions, patient_count=300).statistics["patients_set_aside"] == []


@pytest.mark.parametrize(("dnds", "expects_warning"), [(0.5, True), (1, False)])
def test_low_off_target_dnds_warns_of_germline_contamination(exome, rng, dnds, expects_warning):
    substitutions = exome.draw_substitutions(rng, 3000, get_dnds=lambda _: dnds)
    for result in (exome.run_dnds(substitutions), exome.run_cohort(substitutions)):
        assert any("germline" in warning for warning in result.warnings) == expects_warning


@pytest.mark.parametrize("copy_count", [1, 4])
def test_regions_centred_on_mutations_are_rejected(exome, rng, copy_count):
    """The additional regions represent peptides that also occur at loci without a mutation."""
    substitutions = exome.draw_substitutions(rng, 1500)
    nonsynonymous_calls = exome.build_calls(substitutions[~exome.is_synonymous(substitutions)][:500])
    mutated_residue = (pl.col("pos") - 1) // 3
    start = (mutated_residue - 4).clip(0, 130)
    centred_regions = nonsynonymous_calls.filter(pl.col("pos") < 400).select("transcript", start=start, end=start + 9)
    additional_regions = exome.regions.sample((copy_count - 1) * len(centred_regions) // 3, seed=1)
    regions = pl.concat([centred_regions, additional_regions])
    with pytest.raises(InputError, match="selected around the mutations"):
        exome.run_dnds(substitutions, regions=regions)
    with pytest.raises(InputError, match="--force"):
        bychance.dnds_cohort(exome.build_calls(substitutions, patient_count=5), regions, exome.reference)
    assert exome.run_dnds(substitutions, regions=regions, force=True).results["Ratio"].item() > 3


@pytest.mark.parametrize("mutation_count", [200, 2000, 20_000])
def test_strong_positive_selection_is_not_rejected(exome, rng, mutation_count):
    substitutions = exome.draw_substitutions(rng, mutation_count, on_off_ratio=5)
    assert exome.run_dnds(substitutions).results["Ratio"].item() > 2


def test_gene_panel_is_detected_and_does_not_bias_pooled_dnds(rng):
    """The panel's genes consist of fourfold degenerate codons; the others have the same trinucleotides out of frame."""
    gene_count = 200
    panel_size = 40
    coding_sequences = {}
    for index in range(gene_count):
        codons = "".join(rng.choice(["GCC", "GGC", "CCG", "CGG", "GTC", "CTG"], 200))
        if index >= panel_size:
            codons = codons[1:] + "C"
        coding_sequences[f"T{index}"] = "ATG" + codons.replace("TGA", "TGC") + "TAA"
    reference = bychance.build_reference(cds=coding_sequences)
    region_lines = [f"{name}\t50\t80\n" for name in coding_sequences]
    regions = "".join(region_lines)
    panel_regions = "".join(region_lines[:panel_size])
    coding_sites = CodingSites.from_reference(reference, np.arange(gene_count))

    def draw_calls(sequenced_gene_count):
        is_sequenced = np.arange(gene_count) < sequenced_gene_count
        sampler = SubstitutionSampler(coding_sites, build_spectrum("flat"), is_sequenced)
        return sampler.build_mutation_table(sampler.draw_substitutions(rng, 3000), "S")

    panel_calls = draw_calls(panel_size)
    panel_result = bychance.dnds(panel_calls, regions, reference, samples=0)
    expected_dnds = bychance.dnds(panel_calls, panel_regions, reference, samples=0).results["OFF_dNdS"].item()
    assert panel_result.results["OFF_dNdS"].item() == pytest.approx(expected_dnds, rel=0.01)
    assert "about 20% of the coding bases look sequenced" in panel_result.finding
    exome_result = bychance.dnds(draw_calls(gene_count), regions, reference, samples=0)
    assert "Every coding base was taken as sequenced" in exome_result.finding


def test_unsequenced_exons_are_detected_or_read_from_callable_regions(dataset, dataset_directory, run_dnds, rng):
    unsequenced_positions = set()
    for gene in dataset.genes:
        middle_offset = gene.positions[len(gene.positions) // 2]
        exon_starts = np.flatnonzero(np.abs(np.diff(gene.positions)) > 1) + 1
        for exon_offsets in np.split(gene.positions, exon_starts):
            if middle_offset in exon_offsets:
                unsequenced_positions.update(exon_offsets + 1)
    mutations = dataset.draw_mutations(rng, 3000)
    calls = format_vcf(
        [(position, ref, alt) for position, ref, alt in mutations if position not in unsequenced_positions]
    )
    inferred_result = run_dnds(calls)
    assert "missing from some exons" in inferred_result.finding.replace("transcripts and ", "")

    callable_regions = "".join(
        f"1\t{offset}\t{offset + 1}\n"
        for offset in range(len(dataset.genome))
        if offset + 1 not in unsequenced_positions
    )
    callable_row = run_dnds(calls, callable_regions=callable_regions).results.row(0, named=True)
    cohort_result = bychance.dnds_cohort(
        calls, dataset.bed, dataset_directory / "ref", callable_regions=callable_regions, resamples=100
    )
    assert cohort_result.samples["OFF_NS"].item() == pytest.approx(callable_row["OFF_NS"])
    assert "--callable were taken as sequenced" in cohort_result.finding
    assert inferred_result.results["OFF_dNdS"].item() == pytest.approx(callable_row["OFF_dNdS"], rel=0.02)


def test_whole_genome_option_is_rejected_for_exome_calls(dataset, run_dnds, rng):
    coding_positions = {offset + 1 for gene in dataset.genes for offset in gene.positions}
    exome_mutations = [
        (position, ref, alt)
        for position, ref, alt in dataset.draw_mutations(rng, 1500)
        if position in coding_positions or rng.random() < 0.02
    ]
    calls = format_vcf(exome_mutations)
    with pytest.raises(InputError, match="look like exomes"):
        run_dnds(calls, whole_genome=True)
    assert len(run_dnds(calls, whole_genome=True, force=True).results) == 2
