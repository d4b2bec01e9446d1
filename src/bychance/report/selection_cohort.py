"""The report of `dnds cohort`."""

import math
from functools import partial

import polars as pl

from bychance.report.figure import BLUE, GREY, Figure, create_figure
from bychance.report.forest_plot import RatioEstimate, build_forest_plots
from bychance.report.page import (
    ColumnsByHeading,
    FigureSpec,
    PageBody,
    Section,
    Table,
    format_interval_column,
    format_value,
    to_percent,
)
from bychance.report.selection import DNDS_DEFINITION, ON_OFF_DEFINITION, RATIO_INTERPRETATION

_MAX_FOREST_PATIENTS = 15
_MAX_FOREST_ROWS = 18
_MAX_INFLUENCE_POINTS = 2000
_MIN_INFLUENCE_POINTS = 3
_MAX_INLINE_LABEL_LENGTH = 11
_RATIO_AXIS_LABEL = "dN/dS ON over dN/dS OFF"
_EFFECT_GROUPS_NOTE = "Nonsynonymous mutations are the missense and the truncating ones together."
_HOLM_NOTE = "The corrected p-value allows for the number of comparisons, by Holm's method."


def _draw_patient_influence(samples: pl.DataFrame, cohort_ratio: float) -> Figure:
    """Plot the cohort's ON/OFF ratio without each patient against that patient's fraction of the ON mutations.

    Only the `_MAX_INFLUENCE_POINTS` patients who change `cohort_ratio` most are drawn, and the top one is labelled.
    """
    ratio_change = (pl.col("Ratio_Without") - cohort_ratio).abs()
    points = samples.filter(pl.col("Ratio_Without").is_finite()).sort(ratio_change).tail(_MAX_INFLUENCE_POINTS)
    name, on_fraction, ratio_without = points.select("Sample", "ON_Share", "Ratio_Without").row(-1)
    is_in_right_half = on_fraction > points["ON_Share"].to_numpy().max() / 2
    with create_figure("Patient's share of the ON mutations", "ON over OFF without the patient") as (figure, axes):
        axes.axhline(cohort_ratio, color=GREY, linewidth=0.8, linestyle="--")
        axes.plot(points["ON_Share"], points["Ratio_Without"], "o", color=BLUE, markersize=3)
        axes.annotate(
            f" {format_value(name, 20)} ",
            (on_fraction, ratio_without),
            ha="right" if is_in_right_half else "left",
            va="center",
            fontsize=7.5,
        )
    return figure


def _build_forest_rows(table: pl.DataFrame, names: list[str], columns: tuple[str, str, str]) -> list[RatioEstimate]:
    """Convert the rows of `table` to forest plot rows, labelled with their `names` (unless all equal) and `Kind`.

    `columns` are those of the estimate and its lower and upper bounds. The missense and truncating rows are included
    only if the table has at most `_MAX_FOREST_ROWS` rows.
    """
    has_several_names = len(set(names)) > 1
    forest_rows = []
    for name, (effect_group, *estimate) in zip(names, table.select("Kind", *columns).rows(), strict=True):
        is_primary = effect_group == "nonsynonymous"
        if not is_primary and len(table) > _MAX_FOREST_ROWS:
            continue
        separator = ", " if len(name) <= _MAX_INLINE_LABEL_LENGTH else "\n"
        label = f"{name}{separator}{effect_group}" if has_several_names else effect_group
        value, lower_bound, upper_bound = estimate
        forest_rows.append(RatioEstimate(label, value, lower_bound, upper_bound, is_primary))
    return forest_rows


def _build_patients_section(samples: pl.DataFrame, cohort_ratio: float, level: float) -> Section:
    """Return the per-patient section: a forest plot of the most mutated patients, an influence plot and a table."""
    top_patients = samples.sort("ON_Mutations", "Sample", descending=[True, False]).head(_MAX_FOREST_PATIENTS)
    forest_rows = [
        RatioEstimate(format_value(name, 16), *estimate)
        for name, *estimate in top_patients.select("Sample", "Ratio", "Ratio_Low_CI", "Ratio_High_CI").iter_rows()
    ]
    caption = "ON over OFF in the patients with the most mutations in the regions, each taken alone."
    figures = build_forest_plots("patients", caption, forest_rows, _RATIO_AXIS_LABEL, level)
    if 0 < cohort_ratio < math.inf and samples["Ratio_Without"].is_finite().sum() >= _MIN_INFLUENCE_POINTS:
        caption = (
            "Each point is the cohort's result with one patient left out, and the dashed line is that with everyone. "
            "A point far from the line is a patient on whom the result depends."
        )
        figures.append(FigureSpec("influence", caption, partial(_draw_patient_influence, samples, cohort_ratio)))
    table = Table.from_frame(
        samples.sort("Pvalue", "Sample"),
        {"Patient": "Sample", "ON over OFF": "Ratio", "p-value": "Pvalue", "q-value": "Qvalue"},
        {
            "Group": "Group",
            "Mutations ON": "ON_Mutations",
            "Mutations OFF": "OFF_Mutations",
            "Too few to test": "Too_Small",
            "Share of all ON mutations, %": to_percent("ON_Share"),
            "Cohort's ratio without the patient": "Ratio_Without",
        },
        "The q-value allows for the number of patients tested.",
    )
    return Section("Patient by patient", figures=figures, table=table, is_collapsed=True)


def _build_contrast_table(contrasts: pl.DataFrame, level: float, extra_columns: ColumnsByHeading) -> Table:
    """Return the report's table of `contrasts` between groups or classes, whose first column names the numerator."""
    key_columns: ColumnsByHeading = {
        "Comparison": pl.format("{} over {}", pl.nth(0), "Versus"),
        "Mutations": "Kind",
        "Ratio": "Ratio_of_Ratios",
        "Corrected p-value": "Holm_Pvalue",
    }
    detail_columns: ColumnsByHeading = {
        f"{100 * level:g}% interval": format_interval_column("Low_CI", "High_CI"),
        "p-value": "Pvalue",
        **extra_columns,
    }
    note = f"The ratio is ON over OFF in the first, divided by the same in the second. {_HOLM_NOTE}"
    return Table.from_frame(contrasts, key_columns, detail_columns, note)


def _build_pooled_table(pooled: pl.DataFrame, level: float) -> Table:
    """Return the report's table of each group's ON/OFF ratio, with the HLA permutation p-value if there is one."""
    key_columns = {"Group": "Group", "Mutations": "Kind", "ON over OFF": "Ratio", "p-value": "Pvalue"}
    detail_columns: dict[str, str | pl.Expr] = {
        f"{100 * level:g}% interval": format_interval_column("Ratio_Low_CI", "Ratio_High_CI")
    }
    if "HLA_Swap_Pvalue" in pooled.columns:
        detail_columns["p-value against swapped HLA types"] = "HLA_Swap_Pvalue"
    detail_columns |= {"Patients": "Patients", "dN/dS ON": "ON_dNdS", "dN/dS OFF": "OFF_dNdS"}
    note = (
        "ON over OFF is measured inside each protein, so it need not equal the quotient of the last two columns, which "
        "pool all proteins."
    )
    return Table.from_frame(pooled, key_columns, detail_columns, note)


def _build_class_forest_plots(class_contrasts: pl.DataFrame, level: float) -> list[FigureSpec]:
    """Return a forest plot of the contrasts between mutation classes, or none if there are too few estimates."""
    names = [
        f"{format_value(first_class, 18)} over {format_value(second_class, 18)}"
        for first_class, second_class in class_contrasts["Class", "Versus"].rows()
    ]
    caption = (
        f"{DNDS_DEFINITION} {ON_OFF_DEFINITION} Each row divides ON over OFF in one class of mutations by that in "
        "another, inside the same patients. Below 1, protein changes in the regions are more depleted in the first "
        "class."
    )
    forest_rows = _build_forest_rows(class_contrasts, names, ("Ratio_of_Ratios", "Low_CI", "High_CI"))
    x_label = names[0] if len(set(names)) == 1 else "One class over the other"
    return build_forest_plots("within", caption, forest_rows, x_label, level)


def _build_group_forest_plots(pooled: pl.DataFrame, level: float) -> list[FigureSpec]:
    """Return a forest plot of each patient group's ON/OFF ratio, or none if there are too few estimates."""
    names = [format_value(group, 24) for group in pooled["Group"]]
    forest_rows = _build_forest_rows(pooled, names, ("Ratio", "Ratio_Low_CI", "Ratio_High_CI"))
    caption = f"{DNDS_DEFINITION} {ON_OFF_DEFINITION} {RATIO_INTERPRETATION} {_EFFECT_GROUPS_NOTE}"
    return build_forest_plots("forest", caption, forest_rows, _RATIO_AXIS_LABEL, level)


def build_cohort_body(
    pooled: pl.DataFrame,
    group_contrasts: pl.DataFrame,
    class_contrasts: pl.DataFrame,
    samples: pl.DataFrame,
    level: float,
) -> PageBody:
    """Return the main figure and the result sections of the report of `dnds cohort`.

    The main figure is the forest plot of `class_contrasts` if there are any, and otherwise that of the `pooled` ratios.
    """
    group_plots = _build_group_forest_plots(pooled, level)
    sections = []
    if len(class_contrasts):
        main_plots = _build_class_forest_plots(class_contrasts, level)
        pooled_section_plots = group_plots
        class_columns = {
            "Patients": "Patients",
            "ON over OFF in the first": "Class_Ratio",
            "In the second": "Versus_Ratio",
        }
        class_table = _build_contrast_table(class_contrasts, level, class_columns)
        sections.append(Section("Class against class, inside patients", table=class_table))
    else:
        main_plots = group_plots
        pooled_section_plots = []
    pooled_table = _build_pooled_table(pooled, level)
    sections.append(Section("All patients together", figures=pooled_section_plots, table=pooled_table))
    if len(group_contrasts):
        sections.append(Section("Group against group", table=_build_contrast_table(group_contrasts, level, {})))
    sections.append(_build_patients_section(samples, pooled["Ratio"][0], level))
    return PageBody(main_plots[0] if main_plots else None, sections)
