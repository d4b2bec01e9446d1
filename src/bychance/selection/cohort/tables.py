"""The per-patient, pooled and between-group tables of `dnds cohort`."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bychance.arrays import Float64Array, Int64Array
from bychance.inference.clustered import ClusterBootstrap, ClusteredTrials, Resampler, compare_groups
from bychance.inference.corrections import adjust
from bychance.parallel import Workers
from bychance.selection.cohort.hla_permutation import run_hla_permutation_test
from bychance.selection.estimate import TRAILING_COLUMNS, RegionCounts, split_by_synonymy
from bychance.selection.options import CohortOptions
from bychance.selection.reference.substitution_classes import EFFECT_GROUPS, SYNONYMOUS
from bychance.selection.regions.equivalent_sites import OnTargetTrials
from bychance.selection.regions.preprocessing import TARGET_NAMES

ALL_PATIENTS_GROUP = "all"
_BOOTSTRAP_STREAM, _HLA_PERMUTATION_STREAM, _GROUP_PERMUTATION_STREAM = range(3)
_CONTRAST_SCHEMA = {
    **dict.fromkeys(("Group", "Versus", "Kind"), pl.String),
    **dict.fromkeys(("Ratio_of_Ratios", "Low_CI", "High_CI", "Pvalue", "Holm_Pvalue"), pl.Float64),
}


class PatientResult(NamedTuple):
    """One patient's row of the samples table, and the patient's contribution to the pooled estimates."""

    row: dict[str, Any]
    on_counts: RegionCounts
    """Like `off_counts` and `trials`, of the pooled mutations only: a hotspot's duplicates are excluded."""
    off_counts: RegionCounts
    trials: OnTargetTrials


class CohortTables(NamedTuple):
    samples: pl.DataFrame
    """One row per patient."""
    pooled: pl.DataFrame
    """One row per effect group and patient group."""
    contrasts: pl.DataFrame
    """One row per effect group and pair of patient groups."""


def _build_on_off_columns(
    bootstrap: ClusterBootstrap, mutation_counts: Float64Array, effects: Sequence[int], level: float
) -> dict[str, Any]:
    """Return a group's patient count, and its pooled dN/dS, interval and mutation counts ON and OFF target.

    `bootstrap` has the ON and the OFF trials of the group's patients, and `mutation_counts` has shape
    (patient, ON or OFF, effect). `effects` are the effects that count as nonsynonymous.
    """
    columns: dict[str, Any] = {"Patients": len(mutation_counts)}
    on_dnds, off_dnds, _ = bootstrap.compute_estimates(level)
    for (target_label, target_name), dnds in zip(TARGET_NAMES.items(), (on_dnds, off_dnds), strict=True):
        nonsynonymous_counts, synonymous_counts = split_by_synonymy(mutation_counts[:, target_label], effects)
        columns |= {
            f"{target_name}_dNdS": dnds.value,
            f"{target_name}_Low_CI": dnds.low,
            f"{target_name}_High_CI": dnds.high,
            f"{target_name}_na": int(nonsynonymous_counts.sum()),
            f"{target_name}_ns": int(synonymous_counts.sum()),
        }
    return columns


def _compute_jackknife_ratios(bootstrap: ClusterBootstrap) -> Float64Array:
    """Return the ratio of the two odds factors of `bootstrap` with each patient left out in turn."""
    with np.errstate(invalid="ignore"):
        numerator_logs = bootstrap.first.compute_jackknife_log_factors()
        denominator_logs = bootstrap.second.compute_jackknife_log_factors()
        return np.exp(numerator_logs - denominator_logs)


def _build_contrast_rows(
    group_bootstraps: dict[str, ClusterBootstrap], effect_group: str, resampler: Resampler, level: float
) -> list[tuple[Any, ...]]:
    """Compare the within-protein ON/OFF ratios of each pair of patient groups, and return rows of `_CONTRAST_SCHEMA`.

    The group of all patients is skipped. The p-values are adjusted over the pairs by Holm's method.
    """
    group_names = [name for name in group_bootstraps if name != ALL_PATIENTS_GROUP]
    group_pairs = list(combinations(group_names, 2))
    contrasts = []
    for pair_index, (first_group, second_group) in enumerate(group_pairs):
        pair_resampler = resampler.spawn_substream(_GROUP_PERMUTATION_STREAM, pair_index)
        contrast = compare_groups(group_bootstraps[first_group], group_bootstraps[second_group], level, pair_resampler)
        contrasts.append(contrast)
    holm_pvalues = adjust([contrast.pvalue for contrast in contrasts], "holm")
    return [
        (*group_pair, effect_group, *contrast, holm_pvalue)
        for group_pair, contrast, holm_pvalue in zip(group_pairs, contrasts, holm_pvalues, strict=True)
    ]


def _build_samples_table(
    patient_results: Sequence[PatientResult],
    patient_groups: Sequence[str | None],
    members_by_group: dict[str, Int64Array],
    group_bootstraps: dict[str, ClusterBootstrap],
) -> pl.DataFrame:
    """Return NAME.samples.tsv: each patient's row, with a q-value and the ON/OFF ratios without that patient.

    `members_by_group` has the patient indices of each group, and `group_bootstraps` its within-protein trials.
    """
    group_jackknife_ratios = np.full(len(patient_results), math.nan)
    for group_name, members in members_by_group.items():
        if group_name != ALL_PATIENTS_GROUP:
            group_jackknife_ratios[members] = _compute_jackknife_ratios(group_bootstraps[group_name])
    samples = pl.DataFrame([result.row for result in patient_results], infer_schema_length=None)
    return samples.select(
        pl.exclude("Too_Small", *TRAILING_COLUMNS),
        Qvalue=adjust(samples["Pvalue"]),
        Too_Small="Too_Small",
        Group=pl.Series(patient_groups, dtype=pl.String),
        ON_Share=pl.col("ON_Mutations") / pl.col("ON_Mutations").sum(),
        Ratio_Without=_compute_jackknife_ratios(group_bootstraps[ALL_PATIENTS_GROUP]),
        Group_Ratio_Without=group_jackknife_ratios,
        **{name: name for name in TRAILING_COLUMNS},
    )


def build_cohort_tables(
    patient_groups: Sequence[str | None],
    patient_results: Sequence[PatientResult],
    swap_components: dict[int, Float64Array],
    inflation_factor: float,
    options: CohortOptions,
    workers: Workers,
) -> CohortTables:
    """Pool `patient_results` over all patients and within each group, and compare the groups, by resampling patients.

    `patient_groups` has each patient's group, or None. `swap_components` has each block's input to
    `run_hla_permutation_test`, keyed by the index of its first patient; if it is empty, that test is skipped.
    The standard error of each pooled within-protein ratio is multiplied by `inflation_factor`.
    """
    group_labels = np.array(patient_groups)
    members_by_group = {ALL_PATIENTS_GROUP: np.arange(len(patient_results))}
    for group_name in sorted({*group_labels} - {None}):
        members_by_group[group_name] = np.flatnonzero(group_labels == group_name)
    mutation_counts = np.array(
        [
            (result.on_counts.mutations.sum(axis=0), result.off_counts.mutations.sum(axis=0))
            for result in patient_results
        ]
    )
    synonymous_trials = ClusteredTrials.from_trials(
        [result.trials.build_trials([SYNONYMOUS]) for result in patient_results]
    )

    bootstraps_by_effect_group = {}
    pooled_rows = []
    contrast_rows = []
    for effect_group_index, (effect_group, effects) in enumerate(EFFECT_GROUPS.items()):
        resampler = Resampler(options.resamples, (options.seed, effect_group_index), workers)
        on_trials = ClusteredTrials.from_trials([result.on_counts.build_trials(effects) for result in patient_results])
        off_trials = ClusteredTrials.from_trials(
            [result.off_counts.build_trials(effects) for result in patient_results]
        )
        nonsynonymous_trials = ClusteredTrials.from_trials(
            [result.trials.build_trials(effects) for result in patient_results]
        )
        group_bootstraps = {}
        for group_index, (group_name, members) in enumerate(members_by_group.items()):
            # Both bootstraps use one random stream, so they resample the same patients.
            bootstrap_resampler = resampler.spawn_substream(_BOOTSTRAP_STREAM, group_index)
            on_off_bootstrap = ClusterBootstrap.from_clusters(
                on_trials.take(members), off_trials.take(members), bootstrap_resampler
            )
            within_protein_bootstrap = ClusterBootstrap.from_clusters(
                nonsynonymous_trials.take(members), synonymous_trials.take(members), bootstrap_resampler
            )
            group_bootstraps[group_name] = within_protein_bootstrap
            _, _, ratio = within_protein_bootstrap.compute_estimates(options.level)
            ratio = ratio.inflate_standard_error(inflation_factor)
            row = {
                "Group": group_name,
                "Kind": effect_group,
                **_build_on_off_columns(on_off_bootstrap, mutation_counts[members], effects, options.level),
                "Ratio": ratio.value,
                "Ratio_Low_CI": ratio.low,
                "Ratio_High_CI": ratio.high,
                "Pvalue": ratio.pvalue,
            }
            if swap_components:
                block_components = [
                    components for first_patient, components in swap_components.items() if first_patient in members
                ]
                permutation_resampler = resampler.spawn_substream(_HLA_PERMUTATION_STREAM, group_index)
                swap_pvalue, swap_z_score = run_hla_permutation_test(block_components, effects, permutation_resampler)
                row["HLA_Swap_Pvalue"] = swap_pvalue
                row["HLA_Swap_Score"] = swap_z_score
            row["Pooled_Ratio"] = math.exp(on_off_bootstrap.log_ratio)
            pooled_rows.append(row)
        contrast_rows += _build_contrast_rows(group_bootstraps, effect_group, resampler, options.level)
        bootstraps_by_effect_group[effect_group] = group_bootstraps

    nonsynonymous_bootstraps = bootstraps_by_effect_group["nonsynonymous"]
    return CohortTables(
        samples=_build_samples_table(patient_results, patient_groups, members_by_group, nonsynonymous_bootstraps),
        pooled=pl.DataFrame(pooled_rows, infer_schema_length=None),
        contrasts=pl.DataFrame(contrast_rows, _CONTRAST_SCHEMA, orient="row"),
    )
