"""The analysis of `dnds run`: dN/dS ON and OFF target for one set of mutations and one set of regions."""

from dataclasses import dataclass

import polars as pl

from bychance.inference.odds import Estimate, Trials, estimate_exact_ratio
from bychance.parallel import Workers
from bychance.selection.calls.filter_status import COUNTED
from bychance.selection.calls.input_validation import (
    MIN_CIRCULAR_ENRICHMENT,
    check_germline_contamination,
    check_synonymous_depletion,
    require_independent_regions,
    require_sequenced_introns,
)
from bychance.selection.calls.introns import INTRONIC, Introns
from bychance.selection.estimate import RegionCounts, check_zero_counts, count_on_and_off
from bychance.selection.options import DndsOptions
from bychance.selection.reference.coding_sites import LabelledSites
from bychance.selection.reference.region_matching import ProteinRegions, RegionMatcher
from bychance.selection.reference.substitution_classes import SYNONYMOUS, count_by_category
from bychance.selection.regions.calibration import CalibrationChecks, NullSimulator
from bychance.selection.regions.diagnostics import Diagnostics
from bychance.selection.regions.gene_influence import find_influential_genes
from bychance.selection.regions.preprocessing import add_region_column, preprocess_calls
from bychance.selection.regions.randomisation import NullDistribution, ShuffleLayout, sample_null_distributions
from bychance.sequences.interval_set import IntervalSet

EXONIC_ONLY = "Exonic_Only"
EXONIC_INTRONIC = "Exonic_Intronic"
"""The values of the `Coverage` column. With introns, their sites and mutations count as synonymous and OFF target."""


@dataclass(frozen=True)
class RegionAnalysis:
    """The result of `analyse_regions`."""

    within_protein_trials: tuple[Trials, Trials]
    """The nonsynonymous and the synonymous mutations, as trials in which a success is a mutation ON target."""
    counts_by_coverage: dict[str, tuple[RegionCounts, RegionCounts]]
    """The ON and OFF counts, pooled over proteins."""
    nulls_by_coverage: dict[str, NullDistribution]
    """Empty if no draws were requested."""
    diagnostics: Diagnostics

    def estimate_ratio(self, level: float) -> Estimate:
        """Return the within-protein ratio of dN/dS ON to dN/dS OFF, with an interval at the confidence `level`.

        Its standard error is inflated if the calibration check on decoy regions failed.
        """
        ratio = estimate_exact_ratio(*self.within_protein_trials, level)
        return ratio.inflate_standard_error(self.diagnostics.checks.inflation_factor)


def _count_intronic(calls: pl.DataFrame, introns: Introns, class_count: int) -> RegionCounts:
    """Return the site counts of `introns` and the counts of the counted intronic `calls`."""
    categories = calls.filter(fate=COUNTED, effect=INTRONIC)["category"].to_numpy()
    return RegionCounts(introns.count_sites(class_count), count_by_category(categories, class_count))


def analyse_regions(
    calls: pl.DataFrame,
    matcher: RegionMatcher,
    regions: ProteinRegions,
    random_regions: ProteinRegions | None,
    callable_spans: IntervalSet | None,
    options: DndsOptions,
    workers: Workers,
) -> RegionAnalysis:
    """Count the mutations ON and OFF `regions`, compare them within proteins, check calibration, and sample the null.

    The null shuffles the regions within `random_regions`, or within their own proteins if that is None.
    `callable_spans` are the sequenced genomic intervals. Unless `options.force` is set, raise `InputError` if the
    regions appear to have been chosen around the mutations, or the introns appear not to have been sequenced.
    """
    class_count = options.class_count
    include_introns = options.whole_genome or callable_spans is not None
    patient_names = calls["patient"].unique(maintain_order=True).to_list()
    preprocessed = preprocess_calls(calls, matcher, patient_names, options, callable_spans, include_introns)
    coding_sites = preprocessed.coding_sites
    is_pooled = preprocessed.mutations.is_pooled
    mutations = preprocessed.mutations.take(is_pooled)
    equivalent_sites = preprocessed.equivalent_sites.take(is_pooled)

    site_counts, covered, get_target_labels = next(coding_sites.iter_partitions([[regions]], class_count))
    labelled_sites = LabelledSites(site_counts, get_target_labels(mutations.site_indices))
    calls = add_region_column(preprocessed.candidate_calls, mutations.call_rows, labelled_sites.target_labels)
    on_counts, off_counts = count_on_and_off(labelled_sites, mutations.categories)
    exonic_counts = on_counts + off_counts
    trials = equivalent_sites.build_on_target_trials(covered)
    nonsynonymous_trials, synonymous_trials = trials.split_trials()
    influential_genes = find_influential_genes(trials, equivalent_sites.transcript_indices, coding_sites.transcripts)
    warnings = [
        *check_synonymous_depletion(exonic_counts.trials, calls["file"][0]),
        *check_germline_contamination(off_counts.trials),
        *check_zero_counts(on_counts, off_counts),
    ]
    if nonsynonymous_trials.odds_factor > MIN_CIRCULAR_ENRICHMENT and not options.force:
        nonsynonymous_residues = equivalent_sites.residue_indices[equivalent_sites.effects != SYNONYMOUS]
        require_independent_regions([(covered, nonsynonymous_residues)])

    intronic_by_coverage = {EXONIC_ONLY: RegionCounts(0 * on_counts.sites, 0 * on_counts.sites)}
    if preprocessed.introns:
        intronic_counts = _count_intronic(calls, preprocessed.introns, class_count)
        intronic_by_coverage[EXONIC_INTRONIC] = intronic_counts
        if not options.force:
            require_sequenced_introns(exonic_counts, intronic_counts, options.whole_genome)

    overall_dnds = preprocessed.overall_counts.finite_dnds
    null_simulator = NullSimulator.from_mutation_count(len(mutations.site_indices), overall_dnds, options.seed)
    null_components = null_simulator.compute_score_components(
        coding_sites, covered, labelled_sites, equivalent_sites, mutations.categories
    )
    checks = CalibrationChecks.from_score_components(null_components)

    nulls_by_coverage = {}
    if options.samples:
        allowed = None
        total_counts = exonic_counts
        if random_regions:
            allowed, _ = coding_sites.compute_coverage([random_regions])
            # The totals must include the transcripts that only `random_regions` names, since regions can move there.
            union_sites = coding_sites.label_sites([regions, random_regions], mutations.site_indices, class_count)
            union_on_counts, union_off_counts = count_on_and_off(union_sites, mutations.categories)
            total_counts = union_on_counts + union_off_counts
        layout = ShuffleLayout.from_coverage(coding_sites, covered, allowed)
        totals_by_coverage = {coverage: total_counts + intronic for coverage, intronic in intronic_by_coverage.items()}
        nulls_by_coverage = sample_null_distributions(
            coding_sites,
            layout,
            covered,
            equivalent_sites,
            on_counts,
            totals_by_coverage,
            options.samples,
            options.seed,
            workers,
        )
    return RegionAnalysis(
        within_protein_trials=(nonsynonymous_trials, synonymous_trials),
        counts_by_coverage={
            coverage: (on_counts, off_counts + intronic) for coverage, intronic in intronic_by_coverage.items()
        },
        nulls_by_coverage=nulls_by_coverage,
        diagnostics=Diagnostics.from_analysis(preprocessed, matcher, calls, influential_genes, checks, warnings),
    )
