"""The analysis of `dnds cohort`: each patient against their own regions, individually, pooled and between groups."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.inference.odds import Trials, compute_min_mid_p, estimate_exact_ratio
from bychance.inference.options import ALPHA
from bychance.parallel import Workers
from bychance.progress import iter_results_with_progress
from bychance.selection.calls.input_validation import (
    MIN_CIRCULAR_ENRICHMENT,
    check_germline_contamination,
    check_synonymous_depletion,
    require_independent_regions,
)
from bychance.selection.cohort.class_contrasts import compute_class_contrasts, create_empty_class_contrasts
from bychance.selection.cohort.tables import PatientResult, build_cohort_tables
from bychance.selection.estimate import build_result_row, count_on_and_off
from bychance.selection.options import CohortOptions
from bychance.selection.reference.coding_sites import CodingSites, LabelledSites
from bychance.selection.reference.region_matching import RegionMatcher, RegionSet
from bychance.selection.reference.substitution_classes import EFFECT_COUNT, NONSYNONYMOUS_EFFECTS, SYNONYMOUS
from bychance.selection.regions.analysis import EXONIC_ONLY
from bychance.selection.regions.calibration import CalibrationChecks, NullSimulator
from bychance.selection.regions.diagnostics import Diagnostics
from bychance.selection.regions.equivalent_sites import EquivalentSites, OnTargetTrials
from bychance.selection.regions.gene_influence import find_influential_genes
from bychance.selection.regions.preprocessing import CodingMutations, add_region_column, preprocess_calls
from bychance.sequences.interval_set import IntervalSet

_MAX_BLOCK_SIZE = 64
"""Patients are analysed in random blocks of at most this size. The HLA permutation test permutes within blocks."""


class Patient(NamedTuple):
    name: str
    group: str | None
    regions: RegionSet


class _BlockResult(NamedTuple):
    """The result of `_analyse_block`."""

    patient_results: list[PatientResult]
    target_labels: np.ndarray
    """ON, OFF or OUTSIDE, for each of the block's mutations."""
    swap_components: Float64Array
    """The score components of each patient's mutations against each patient's regions; zero if not requested."""
    null_components: Float64Array
    """The block's contribution to the null replicates of the calibration checks."""


@dataclass(frozen=True)
class CohortAnalysis:
    """The result of `analyse_cohort`."""

    samples: pl.DataFrame
    pooled: pl.DataFrame
    group_contrasts: pl.DataFrame
    class_contrasts: pl.DataFrame
    """Empty unless `options.within` is set."""
    diagnostics: Diagnostics


def analyse_cohort(
    calls: pl.DataFrame,
    matcher: RegionMatcher,
    patients: Sequence[Patient],
    callable_spans: IntervalSet | None,
    permute_regions: bool,
    options: CohortOptions,
    workers: Workers,
) -> CohortAnalysis:
    """Estimate dN/dS ON and OFF each patient's own regions, then pool the patients and contrast groups and classes.

    `callable_spans` are the sequenced genomic intervals. `permute_regions` adds the HLA permutation test, which swaps
    regions between the patients of a group. Unless `options.force` is set, raise `InputError` if the regions appear to
    have been chosen around the mutations.
    """
    patient_names = [patient.name for patient in patients]
    patient_groups = [patient.group for patient in patients]
    preprocessed = preprocess_calls(
        calls, matcher, patient_names, options, callable_spans, patient_groups=patient_groups
    )
    coding_sites = preprocessed.coding_sites
    retained_indices = np.flatnonzero(~np.isin(patient_names, preprocessed.excluded_patients))
    renumbered_indices = np.searchsorted(retained_indices, preprocessed.mutations.patient_indices)
    mutations = preprocessed.mutations._replace(patient_indices=renumbered_indices)
    patients = [patients[index] for index in retained_indices.tolist()]

    blocks = _split_into_blocks(patients, options.seed)
    block_mutation_indices = [np.flatnonzero(np.isin(mutations.patient_indices, block)) for block in blocks]
    pooled_count = int(mutations.is_pooled.sum())
    overall_dnds = preprocessed.overall_counts.finite_dnds
    null_simulator = NullSimulator.from_mutation_count(pooled_count, overall_dnds, options.seed)
    broadcast_sites = workers.broadcast_value(coding_sites.drop_genome())
    broadcast_patients = workers.broadcast_value(patients)
    broadcast_equivalent_sites = workers.broadcast_value(preprocessed.equivalent_sites)
    futures = [
        workers.submit(
            _analyse_block,
            broadcast_sites,
            broadcast_patients,
            broadcast_equivalent_sites,
            block,
            mutation_indices,
            mutations.take(mutation_indices),
            null_simulator,
            permute_regions,
            options,
        )
        for block, mutation_indices in zip(blocks, block_mutation_indices, strict=True)
    ]
    block_results = list(iter_results_with_progress("Patients", futures))

    # Restore the original order of the patients and of the mutations.
    results_by_block = [result for block_result in block_results for result in block_result.patient_results]
    patient_results = [results_by_block[index] for index in np.argsort(np.concatenate(blocks))]
    labels_by_block = np.concatenate([block_result.target_labels for block_result in block_results])
    target_labels = labels_by_block[np.argsort(np.concatenate(block_mutation_indices))]
    calls = add_region_column(preprocessed.candidate_calls, mutations.call_rows, target_labels)

    warnings = _check_cohort_counts(patients, patient_results)
    if not options.force and _estimate_on_target_enrichment(patient_results) > MIN_CIRCULAR_ENRICHMENT:
        require_independent_regions(_iter_coverage_and_mutated_residues(coding_sites, patients, mutations))

    null_components = np.sum([block_result.null_components for block_result in block_results], axis=0)
    checks = CalibrationChecks.from_score_components(null_components)
    swap_components = {}
    if permute_regions:
        for block, block_result in zip(blocks, block_results, strict=True):
            swap_components[int(block[0])] = block_result.swap_components
    retained_groups = [patient.group for patient in patients]
    samples, pooled, group_contrasts = build_cohort_tables(
        retained_groups, patient_results, swap_components, checks.inflation_factor, options, workers
    )

    # The concatenated trials are the pooled mutations, stably sorted by patient.
    trials = OnTargetTrials.concatenate([result.trials for result in patient_results])
    patient_order = np.argsort(mutations.patient_indices, kind="stable")
    trial_order = patient_order[mutations.is_pooled[patient_order]]
    transcript_indices = preprocessed.equivalent_sites.transcript_indices[trial_order]
    influential_genes = find_influential_genes(trials, transcript_indices, coding_sites.transcripts)
    class_contrasts = create_empty_class_contrasts()
    if options.within:
        class_labels = calls["label"].gather(mutations.call_rows[trial_order])
        class_contrasts = compute_class_contrasts(
            trials, mutations.patient_indices[trial_order], class_labels, checks.inflation_factor, options.level
        )
    diagnostics = Diagnostics.from_analysis(preprocessed, matcher, calls, influential_genes, checks, warnings)
    return CohortAnalysis(samples, pooled, group_contrasts, class_contrasts, diagnostics)


def _split_into_blocks(patients: Sequence[Patient], seed: int) -> list[Int64Array]:
    """Split each group of `patients` at random into blocks of at most `_MAX_BLOCK_SIZE` sorted patient indices."""
    rng = np.random.default_rng(seed)
    blocks = []
    for group in dict.fromkeys(patient.group for patient in patients):
        members = [index for index, patient in enumerate(patients) if patient.group == group]
        block_count = math.ceil(len(members) / _MAX_BLOCK_SIZE)
        blocks += [np.sort(block) for block in np.array_split(rng.permutation(members), block_count)]
    return blocks


def _group_by_region_set(patients: Sequence[Patient]) -> list[list[int]]:
    """Return lists of the indices of the `patients` whose region sets consist of the same objects (by identity)."""
    indices_by_region_set: dict[tuple[int, ...], list[int]] = {}
    for index, patient in enumerate(patients):
        region_set_key = tuple(map(id, patient.regions))
        indices_by_region_set.setdefault(region_set_key, []).append(index)
    return list(indices_by_region_set.values())


def _check_cohort_counts(patients: Sequence[Patient], patient_results: Sequence[PatientResult]) -> list[str]:
    """Check the pooled counts for removed synonymous calls and for germline contamination, and return the warnings."""
    on_trials = [result.on_counts.trials for result in patient_results]
    off_trials = [result.off_counts.trials for result in patient_results]
    named_off_trials = [(patient.name, trials) for patient, trials in zip(patients, off_trials, strict=True)]
    return [
        *check_synonymous_depletion(Trials.concatenate(on_trials + off_trials), "the cohort"),
        *check_germline_contamination(Trials.concatenate(off_trials), named_off_trials),
    ]


def _estimate_on_target_enrichment(patient_results: Sequence[PatientResult]) -> float:
    """Return the factor by which the cohort's nonsynonymous mutations exceed their null odds of being ON target."""
    patient_trials = [result.trials.build_trials(NONSYNONYMOUS_EFFECTS) for result in patient_results]
    return Trials.concatenate(patient_trials).odds_factor


def _iter_coverage_and_mutated_residues(
    coding_sites: CodingSites, patients: Sequence[Patient], mutations: CodingMutations
) -> Iterator[tuple[BoolArray, Int64Array]]:
    """Yield, per distinct region set, its residue mask and the residues of its patients' nonsynonymous mutations."""
    is_nonsynonymous = mutations.categories % EFFECT_COUNT != SYNONYMOUS
    nonsynonymous_mutations = mutations.take(mutations.is_pooled & is_nonsynonymous)
    for members in _group_by_region_set(patients):
        covered, _ = coding_sites.compute_coverage(patients[members[0]].regions)
        is_member_mutation = np.isin(nonsynonymous_mutations.patient_indices, members)
        yield covered, nonsynonymous_mutations.site_indices[is_member_mutation] // 3


def _is_underpowered(nonsynonymous_trials: Trials, synonymous_trials: Trials) -> bool:
    """Return whether no split of the ON-target mutations between the two sets of trials could be significant."""
    # The variance test only saves time: a precise estimate is never underpowered.
    is_imprecise = nonsynonymous_trials.variance + synonymous_trials.variance > 1
    return is_imprecise and compute_min_mid_p(nonsynonymous_trials, synonymous_trials) > ALPHA


def _analyse_patient(
    name: str,
    site_counts: Float64Array,
    target_labels: np.ndarray,
    categories: Int64Array,
    is_pooled: BoolArray,
    trials: OnTargetTrials,
    level: float,
) -> PatientResult:
    """Return one patient's row of results, from all their mutations, and their counts of the pooled mutations only.

    `site_counts` has shape (ON or OFF, substitution class, effect). `target_labels`, `categories`, `is_pooled` and
    `trials` have one entry per mutation of the patient. `level` is the confidence level.
    """
    on_counts, off_counts = count_on_and_off(LabelledSites(site_counts, target_labels), categories)
    nonsynonymous_trials, synonymous_trials = trials.split_trials()
    ratio = estimate_exact_ratio(nonsynonymous_trials, synonymous_trials, level)
    row = {
        "Sample": name,
        "Coverage": EXONIC_ONLY,
        **build_result_row(on_counts, off_counts, ratio, level),
        "Too_Small": _is_underpowered(nonsynonymous_trials, synonymous_trials),
    }
    pooled_sites = LabelledSites(site_counts, target_labels[is_pooled])
    pooled_on_counts, pooled_off_counts = count_on_and_off(pooled_sites, categories[is_pooled])
    return PatientResult(row, pooled_on_counts, pooled_off_counts, trials.take(is_pooled))


def _analyse_block(
    coding_sites: CodingSites,
    all_patients: Sequence[Patient],
    all_equivalent_sites: EquivalentSites,
    block: Int64Array,
    mutation_indices: Int64Array,
    mutations: CodingMutations,
    null_simulator: NullSimulator,
    permute_regions: bool,
    options: CohortOptions,
) -> _BlockResult:
    """Score the `mutations` of one block of patients against each patient's regions. This runs as one worker task.

    `block` has the sorted indices of those patients in `all_patients`, and `mutation_indices` has the indices of their
    mutations in `all_equivalent_sites`. With `permute_regions`, each patient's mutations are also scored against the
    regions of every other patient in the block.
    """
    patients = [all_patients[index] for index in block]
    block_size = len(block)
    patient_indices = np.searchsorted(block, mutations.patient_indices)
    equivalent_sites = all_equivalent_sites.take(mutation_indices)
    is_pooled = mutations.is_pooled
    region_set_members = _group_by_region_set(patients)
    region_sets = [patients[members[0]].regions for members in region_set_members]
    partitions = coding_sites.iter_partitions(region_sets, options.class_count)

    results_by_patient = {}
    target_labels = np.empty(len(mutation_indices), np.int8)
    swap_components = np.zeros((2, EFFECT_COUNT, block_size, block_size))
    null_components = []
    for members, (site_counts, covered, get_target_labels) in zip(region_set_members, partitions, strict=True):
        for patient_index in members:
            patient_rows = np.flatnonzero(patient_indices == patient_index)
            target_labels[patient_rows] = get_target_labels(mutations.site_indices[patient_rows])
            results_by_patient[patient_index] = _analyse_patient(
                patients[patient_index].name,
                site_counts,
                target_labels[patient_rows],
                mutations.categories[patient_rows],
                is_pooled[patient_rows],
                equivalent_sites.take(patient_rows).build_on_target_trials(covered),
                options.level,
            )

        pooled_rows = np.flatnonzero(np.isin(patient_indices, members) & is_pooled)
        region_set_components = null_simulator.compute_score_components(
            coding_sites,
            covered,
            LabelledSites(site_counts, target_labels[pooled_rows]),
            equivalent_sites.take(pooled_rows),
            mutations.categories[pooled_rows],
            stream=int(block[members[0]]),
        )
        null_components.append(region_set_components)
        if permute_regions:
            block_trials = equivalent_sites.build_on_target_trials(covered).take(is_pooled)
            patient_components = block_trials.compute_score_components(patient_indices[is_pooled], block_size)
            swap_components[..., members] = patient_components[..., None]

    patient_results = [results_by_patient[index] for index in range(block_size)]
    return _BlockResult(patient_results, target_labels, swap_components, np.sum(null_components, axis=0))
