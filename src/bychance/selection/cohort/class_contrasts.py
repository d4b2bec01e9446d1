"""Classes of mutations within each patient, such as clonal and subclonal, and the paired contrasts between them."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import polars as pl

from bychance.arrays import BoolArray, Int64Array
from bychance.errors import format_count, format_truncated_list, require, warn
from bychance.inference.corrections import adjust
from bychance.inference.paired import PairedOdds
from bychance.selection.reference.substitution_classes import EFFECT_GROUPS, SYNONYMOUS
from bychance.selection.regions.equivalent_sites import OnTargetTrials, has_effect
from bychance.sequences.mutations import format_call_locations, is_candidate_substitution

_SHARED_CLASS = "shared"
_MIN_CLASSES = 2
_MAX_CLASSES = 12
_MUTATION_KEY = ("patient", "chrom", "pos", "alt")
"""The columns that identify one mutation across the samples of a patient."""
_CONTRAST_SCHEMA = pl.Schema(
    dict.fromkeys(("Class", "Versus", "Kind"), pl.String)
    | dict.fromkeys(("Patients", "Class_Mutations", "Versus_Mutations"), pl.Int64)
    | dict.fromkeys(("Class_Ratio", "Versus_Ratio", "Ratio_of_Ratios", "Low_CI", "High_CI", "Pvalue"), pl.Float64)
)


def _classify_by_name(calls: pl.DataFrame) -> pl.DataFrame:
    """Use each call's `label` as its class, ignoring case. A mutation with several labels gets the class "shared"."""
    label = pl.col("label")
    first_spelling = label.first().over(label.str.to_lowercase())
    calls = calls.with_columns(label=first_spelling)
    has_several_labels = label.drop_nulls().n_unique().over(_MUTATION_KEY) > 1
    class_name = pl.when(has_several_labels, label.is_not_null()).then(pl.lit(_SHARED_CLASS)).otherwise(label)
    return calls.with_columns(label=class_name)


def _classify_by_threshold(calls: pl.DataFrame, column: str, threshold: float) -> tuple[pl.DataFrame, str]:
    """Replace each call's numeric `label` by a class: at least `threshold`, or below it.

    A mutation that is in several samples of a patient is classified by its lowest value. Percentages and decimal commas
    are accepted. Also return the range of the values as text for an error message, in which `column` is their name.
    """
    label = pl.col("label")
    number = label.str.strip_suffix("%").str.replace(",", ".").cast(pl.Float64, strict=False)
    value = number / pl.when(label.str.ends_with("%")).then(100).otherwise(1)
    invalid_calls = calls.filter(label.is_not_null(), value.is_null())
    require(
        invalid_calls.is_empty(),
        f"{format_call_locations(invalid_calls)}: {column} is not a number; --threshold requires a numeric column",
    )
    class_names = {True: f"{column} at least {threshold:g}", False: f"{column} below {threshold:g}"}
    reaches_threshold = value.min().over(_MUTATION_KEY) >= threshold
    classified_calls = calls.with_columns(label=reaches_threshold.replace_strict(class_names, default=None))
    min_value, max_value = calls.select(min_value=value.min(), max_value=value.max()).row(0)
    return classified_calls, f"{column} ranges from {min_value:g} to {max_value:g}"


def assign_mutation_classes(calls: pl.DataFrame, column: str, threshold: float | None) -> pl.DataFrame:
    """Replace each call's `label`, read from the input's `column`, by the name of its mutation class.

    With a `threshold`, the labels are numbers that are split into two classes; otherwise they are class names. A
    mutation that is in several samples of a patient gets one class. Raise `InputError` unless there are from
    `_MIN_CLASSES` to `_MAX_CLASSES` classes, and warn about candidate substitutions that have no label.
    """
    calls = calls.with_columns(label=pl.when(is_candidate_substitution()).then(pl.col("label").cast(pl.String)))
    require(calls["label"].count(), f"--within: neither the sample sheet nor the mutations have values for {column!r}")
    if threshold is None:
        classified_calls = _classify_by_name(calls)
        hint = "for a numeric column, specify --threshold"
    else:
        classified_calls, hint = _classify_by_threshold(calls, column, threshold)
    class_names = classified_calls["label"].drop_nulls().unique().sort()
    require(
        _MIN_CLASSES <= len(class_names) <= _MAX_CLASSES,
        f"--within: expected {_MIN_CLASSES} to {_MAX_CLASSES} classes, but {column} defines {len(class_names):,} "
        f"({format_truncated_list(class_names)}); {hint}",
    )
    unclassified_calls = classified_calls.filter(is_candidate_substitution(), pl.col("label").is_null())
    if len(unclassified_calls):
        subject = format_count(len(unclassified_calls), "call has", "calls have")
        warn(f"{subject} no value for {column}, and so no class ({format_call_locations(unclassified_calls)})")
    return classified_calls


def _compute_paired_odds(
    trials: OnTargetTrials,
    effects: Sequence[int],
    in_first_class: BoolArray,
    in_second_class: BoolArray,
    patient_indices: Int64Array,
    patient_count: int,
) -> PairedOdds:
    """Return the patient-stratified ON-target odds ratio between two classes, among the mutations with `effects`."""
    mask = (in_first_class | in_second_class) & has_effect(trials.effects, effects)
    return PairedOdds.from_trials(
        trials.is_on[mask], trials.null_probabilities[mask], in_first_class[mask], patient_indices[mask], patient_count
    )


def _estimate_on_off_ratio(trials: OnTargetTrials, effects: Sequence[int]) -> float:
    """Return the within-protein ratio of dN/dS ON to dN/dS OFF, with `effects` as the nonsynonymous effects."""
    nonsynonymous_trials, synonymous_trials = trials.split_trials(effects)
    return np.exp(nonsynonymous_trials.log_factor - synonymous_trials.log_factor)


def compute_class_contrasts(
    trials: OnTargetTrials, patient_indices: Int64Array, labels: pl.Series, inflation_factor: float, level: float
) -> pl.DataFrame:
    """Return NAME.within.tsv: the ON/OFF ratio of one mutation class divided by that of another, within patients.

    `patient_indices` and the class `labels` have one entry per mutation in `trials`. There is a row for each pair of
    classes and each effect group, from the patients who have mutations of both classes. Standard errors are multiplied
    by `inflation_factor`, intervals have the confidence `level`, and Holm's correction is applied per effect group.
    """
    class_names = labels.drop_nulls().unique().sort()
    class_masks = {name: (labels == name).fill_null(False).to_numpy() for name in class_names}
    patient_count = int(patient_indices.max(initial=0)) + 1
    patient_has_class = {
        name: np.bincount(patient_indices[mask], minlength=patient_count) > 0 for name, mask in class_masks.items()
    }
    rows = []
    for first_class, second_class in combinations(class_masks, 2):
        has_both_classes = patient_has_class[first_class] & patient_has_class[second_class]
        if not has_both_classes.any():
            continue
        is_paired = has_both_classes[patient_indices]
        first_mask = class_masks[first_class] & is_paired
        second_mask = class_masks[second_class] & is_paired
        for effect_group, effects in EFFECT_GROUPS.items():
            nonsynonymous_odds = _compute_paired_odds(
                trials, effects, first_mask, second_mask, patient_indices, patient_count
            )
            synonymous_odds = _compute_paired_odds(
                trials, [SYNONYMOUS], first_mask, second_mask, patient_indices, patient_count
            )
            contrast = nonsynonymous_odds.estimate_ratio_to(synonymous_odds, level)
            is_tested = has_effect(trials.effects, [*effects, SYNONYMOUS])
            row = (
                first_class,
                second_class,
                effect_group,
                int(has_both_classes.sum()),
                int((first_mask & is_tested).sum()),
                int((second_mask & is_tested).sum()),
                _estimate_on_off_ratio(trials.take(first_mask), effects),
                _estimate_on_off_ratio(trials.take(second_mask), effects),
                *contrast.inflate_standard_error(inflation_factor),
            )
            rows.append(row)
    require(
        rows,
        "--within: no patient has counted mutations of two classes; either there are too few mutations, or "
        "--patients is needed to assign the samples to patients",
    )
    table = pl.DataFrame(rows, _CONTRAST_SCHEMA, orient="row")
    holm_pvalues = np.empty(len(table))
    for group_index in range(len(EFFECT_GROUPS)):
        group_rows = slice(group_index, None, len(EFFECT_GROUPS))
        holm_pvalues[group_rows] = adjust(table["Pvalue"][group_rows], "holm")
    return table.with_columns(Holm_Pvalue=holm_pvalues)


def create_empty_class_contrasts() -> pl.DataFrame:
    """Return a table with the columns of `compute_class_contrasts` and no rows."""
    return pl.DataFrame(schema=_CONTRAST_SCHEMA | {"Holm_Pvalue": pl.Float64()})
