"""The text summaries of the dN/dS commands.

For ON against OFF, the direction, effect size and p-value all come from the within-protein ratio.
"""

import math
from typing import Any

import polars as pl

from bychance.errors import format_count
from bychance.inference.calibration import CalibrationCheck
from bychance.inference.options import ALPHA
from bychance.selection.cohort.tables import ALL_PATIENTS_GROUP
from bychance.selection.options import DRIVER_QVALUE_THRESHOLD

type _ResultRow = dict[str, Any]
"""A row of NAME.results.tsv or NAME.pooled.tsv."""
_INCONCLUSIVE_FOLD_CHANGE = 4
"""An interval that extends beyond this fold change in both directions is no evidence of an absent effect."""
_MAX_SIGNIFICANT_GENES = 10
_MAX_INFLUENTIAL_GENES = 3
_MAX_CONTRASTS = 5
_MAX_OVERALL_ESTIMATES = 3


def _format_status_counts(status_counts: dict[str, int]) -> str:
    """Return a sentence with the total number of calls and the number with each filter status."""
    counts_text = "; ".join(f"{count:,} {status}" for status, count in status_counts.items())
    return f"Of {format_count(sum(status_counts.values()), 'mutation')}: {counts_text}."


def _format_estimate(value: float, lower_bound: float, upper_bound: float, level: float) -> str:
    """Return `value` with its interval at the confidence `level`, or "no estimate" if it is NaN."""
    if math.isnan(value):
        return "no estimate"
    return f"{value:.3g} ({100 * level:g}% interval {lower_bound:.3g} to {upper_bound:.3g})"


def _format_ratio(row: _ResultRow, level: float) -> str:
    """Return the within-protein ON/OFF ratio of `row`, with its confidence interval and p-value."""
    estimate_text = _format_estimate(row["Ratio"], row["Ratio_Low_CI"], row["Ratio_High_CI"], level)
    return f"{estimate_text}, p = {row['Pvalue']:.2g}"


def _format_contrast(row: dict[str, Any], level: float) -> str:
    """Return the ratio of ratios in a row of a contrasts table, with its confidence interval and p-value."""
    estimate_text = _format_estimate(row["Ratio_of_Ratios"], row["Low_CI"], row["High_CI"], level)
    return f"{estimate_text}, p = {row['Pvalue']:.2g}"


def _format_conclusion(row: _ResultRow, level: float) -> str:
    """Return a sentence that says whether dN/dS differs significantly ON and OFF target, or that power is too low."""
    if math.isnan(row["Ratio"]):
        return "There are too few mutations to compare dN/dS ON and OFF target within proteins."
    ratio_text = f"within proteins, ON over OFF is {_format_ratio(row, level)}"
    if row["Pvalue"] > ALPHA:
        if row["Ratio_Low_CI"] < 1 / _INCONCLUSIVE_FOLD_CHANGE and row["Ratio_High_CI"] > _INCONCLUSIVE_FOLD_CHANGE:
            return f"There are too few mutations to tell whether dN/dS differs ON and OFF target: {ratio_text}."
        return f"dN/dS ON target does not differ from OFF by more than chance could: {ratio_text}."
    direction = "lower" if row["Ratio"] < 1 else "higher"
    return f"dN/dS is {direction} ON target than OFF: {ratio_text}."


def _is_hla_dependent(row: _ResultRow) -> bool:
    """Return whether the ON/OFF ratio and the HLA permutation test are both significant, in the same direction."""
    are_both_significant = max(row["Pvalue"], row["HLA_Swap_Pvalue"]) <= ALPHA
    have_same_direction = row["HLA_Swap_Score"] * (row["Ratio"] - 1) > 0
    return bool(are_both_significant and have_same_direction)


def _format_hla_pvalue(row: _ResultRow) -> str:
    return f"p = {row['HLA_Swap_Pvalue']:.2g} against swapped HLA types"


def _format_immune_conclusion(row: _ResultRow, level: float) -> str:
    """Return up to two lines that say whether a cohort shows immune selection, and give its ON/OFF ratio.

    Epitopes differ from other residues in many ways, so only the HLA permutation test can attribute a significant
    ratio to HLA type.
    """
    conclusion = _format_conclusion(row, level)
    if math.isnan(row["Ratio"]):
        return conclusion
    if math.isnan(row["HLA_Swap_Score"]):
        return f"Immune selection cannot be tested without patients whose binders differ.\n{conclusion}"
    pvalue_text = _format_hla_pvalue(row)
    if _is_hla_dependent(row):
        interpretation = "a sign of immune selection" if row["Ratio"] < 1 else "the reverse of immune editing"
        return f"{conclusion}\nIt follows each patient's HLA type ({pvalue_text}), which is {interpretation}."
    if row["Pvalue"] <= ALPHA:
        conclusion = (
            f"Within proteins, ON over OFF is {_format_ratio(row, level)}, "
            "but other patients' epitopes could give as much."
        )
    return f"There is no sign of immune selection ({pvalue_text}).\n{conclusion}"


def _format_pooled_discrepancy(row: _ResultRow) -> str:
    """Return an explanation if the pooled ON and OFF estimates contradict the within-protein ratio, and else "".

    They do if their ratio is outside its interval, if their intervals are disjoint although it is not significant, or
    if it is significant in the opposite direction.
    """
    if not all(0 < row[column] < math.inf for column in ("Ratio", "ON_dNdS", "OFF_dNdS")):
        return ""
    pooled_ratio = row["ON_dNdS"] / row["OFF_dNdS"]
    is_inside_interval = row["Ratio_Low_CI"] <= pooled_ratio <= row["Ratio_High_CI"]
    are_intervals_disjoint = row["ON_High_CI"] < row["OFF_Low_CI"] or row["OFF_High_CI"] < row["ON_Low_CI"]
    is_only_pooled_significant = are_intervals_disjoint and row["Pvalue"] > ALPHA
    is_direction_reversed = row["Pvalue"] <= ALPHA and (pooled_ratio - 1) * (row["Ratio"] - 1) < 0
    if is_inside_interval and not is_only_pooled_significant and not is_direction_reversed:
        return ""
    return (
        f"Pooled over proteins, ON over OFF is {pooled_ratio:.3g}, which disagrees. Proteins differ in dN/dS and "
        "regions cover some more than others, so pooling compares one protein with another; it also allows less for "
        "sequence context. Trust the figure within proteins."
    )


def _format_transcript_counts(transcript_counts: dict[str, int]) -> str:
    """Return a sentence with the number of analysed transcripts and of excluded driver genes."""
    excluded_count = transcript_counts["drivers_left_out"]
    drivers_text = format_count(excluded_count, "driver") if excluded_count else "no driver"
    drivers_text += " left out"
    if not transcript_counts["on_driver_list"]:
        drivers_text += " (the reference has no driver list)"
    return f"{format_count(transcript_counts['analysed'], 'transcript')} analysed; {drivers_text}."


def _format_diagnostic_lines(row: _ResultRow, statistics: dict[str, Any]) -> list[str]:
    """Return the last lines of the summaries of `dnds run` and `dnds cohort`: caveats, then what was analysed."""
    lines = []
    top_genes = statistics["weightiest_genes"][:_MAX_INFLUENTIAL_GENES]
    gene_names = ", ".join(dict.fromkeys(gene["Gene"] for gene in top_genes))
    if gene_names and row["Pvalue"] <= ALPHA:
        lines.append(f"The genes that weigh most in the ratio: {gene_names}.")
    lines.append(_format_pooled_discrepancy(row))
    inflation_factor = statistics["widening"]
    if inflation_factor > 1:
        lines.append(
            f"Decoy regions scatter {inflation_factor:.2g} times as widely as chance allows, as when mutations "
            "cluster, so the ratio's interval and p-value were widened to match."
        )
    lines.append(_format_status_counts(statistics["mutations"]))
    lines.append(_format_transcript_counts(statistics["transcripts"]))
    lines.append(statistics["sequenced"])
    return [line for line in lines if line]


def format_run_summary(results: pl.DataFrame, statistics: dict[str, Any]) -> str:
    """Return the summary of `dnds run`: its conclusion, dN/dS ON and OFF target, and its diagnostics."""
    exonic_row, *intronic_rows = results.to_dicts()
    level = statistics["options"]["level"]
    lines = [_format_conclusion(exonic_row, level)]
    estimates = [("ON", "ON", exonic_row), ("OFF", "OFF", exonic_row)]
    estimates += [("OFF with introns", "OFF", row) for row in intronic_rows]
    for label, prefix, row in estimates:
        estimate_text = _format_estimate(
            row[f"{prefix}_dNdS"], row[f"{prefix}_Low_CI"], row[f"{prefix}_High_CI"], level
        )
        count_text = format_count(row[f"{prefix}_Mutations"], "mutation")
        lines.append(f"  {label}: {estimate_text} from {count_text}")
    if "hla" in statistics["options"] and exonic_row["Pvalue"] <= ALPHA:
        lines.append(
            "Epitopes differ from other residues in more than being presented, so one patient cannot show immune "
            "selection; `dnds cohort --hla` tests whether the difference follows HLA type."
        )
    lines += _format_diagnostic_lines(exonic_row, statistics)
    return "\n".join(lines)


def _select_top_contrasts(contrasts: pl.DataFrame) -> list[dict[str, Any]]:
    """Return the `_MAX_CONTRASTS` nonsynonymous rows of `contrasts` with the smallest p-values, in that order."""
    return contrasts.filter(Kind="nonsynonymous").sort("Pvalue").head(_MAX_CONTRASTS).to_dicts()


def _format_class_contrast_lines(class_contrasts: pl.DataFrame, level: float) -> list[str]:
    """Return a conclusion about the contrasts between mutation classes, then a line for each of the most significant.

    The conclusion is about the contrast with the smallest p-value, so it uses the Holm-adjusted p-value.
    """
    rows = _select_top_contrasts(class_contrasts)
    if not rows:
        return []
    top_row = rows[0]
    if top_row["Holm_Pvalue"] <= ALPHA:
        direction = "lower" if top_row["Ratio_of_Ratios"] < 1 else "higher"
        conclusion = f"dN/dS ON over OFF is {direction} in {top_row['Class']!r} than in {top_row['Versus']!r}"
    elif top_row["Low_CI"] > 1 / _INCONCLUSIVE_FOLD_CHANGE or top_row["High_CI"] < _INCONCLUSIVE_FOLD_CHANGE:
        conclusion = "dN/dS ON over OFF does not differ between the classes by more than chance could"
    else:
        conclusion = "there are too few mutations to tell whether the classes differ"
    lines = [f"Inside patients, {conclusion}."]
    for row in rows:
        patient_count_text = format_count(row["Patients"], "patient")
        lines.append(f"  {row['Class']} over {row['Versus']}, {patient_count_text}: {_format_contrast(row, level)}")
    return lines


def _format_group_line(row: _ResultRow, level: float) -> str:
    """Return a patient group's size, ON/OFF ratio, HLA permutation p-value (if defined) and pooled dN/dS values."""
    test_text = _format_ratio(row, level)
    if "HLA_Swap_Score" in row and not math.isnan(row["HLA_Swap_Score"]):
        test_text += f"; {_format_hla_pvalue(row)}"
    patient_count_text = format_count(row["Patients"], "patient")
    pooled_text = f"pooled, ON is {row['ON_dNdS']:.3g} and OFF {row['OFF_dNdS']:.3g}".replace("nan", "unknown")
    return f"  {row['Group']}, {patient_count_text}: {test_text}; {pooled_text}"


def _format_most_influential_patient(samples: pl.DataFrame, cohort_ratio: float) -> str:
    """Return a sentence that names the patient whose removal changes the log of `cohort_ratio` most."""
    log_change = (pl.col("Ratio_Without") / cohort_ratio).log().abs().fill_nan(math.inf)
    name, ratio_without = samples.sort(log_change).select("Sample", "Ratio_Without").row(-1)
    return f"{name} moves the ratio of {ALL_PATIENTS_GROUP} most: without this patient it is {ratio_without:.3g}."


def format_cohort_summary(
    pooled: pl.DataFrame,
    group_contrasts: pl.DataFrame,
    class_contrasts: pl.DataFrame,
    samples: pl.DataFrame,
    statistics: dict[str, Any],
) -> str:
    """Return the summary of `dnds cohort`: its conclusions, each group's ratio, the contrasts, and its diagnostics."""
    level = statistics["options"]["level"]
    group_rows = pooled.filter(Kind="nonsynonymous").to_dicts()
    cohort_row = group_rows[0]
    lines = _format_class_contrast_lines(class_contrasts, level)
    if "HLA_Swap_Pvalue" in pooled.columns:
        lines.append(_format_immune_conclusion(cohort_row, level))
    else:
        lines.append(_format_conclusion(cohort_row, level))
    lines += [_format_group_line(row, level) for row in group_rows]
    for row in _select_top_contrasts(group_contrasts):
        lines.append(f"  {row['Group']} over {row['Versus']}: {_format_contrast(row, level)}")
    if len(samples) > 1 and 0 < cohort_row["Ratio"] < math.inf:
        lines.append(_format_most_influential_patient(samples, cohort_row["Ratio"]))
    underpowered_count = int(samples["Too_Small"].sum())
    if underpowered_count:
        subject = format_count(underpowered_count, "patient has", "patients have")
        lines.append(f"{subject} too few mutations to say anything alone.")
    lines += _format_diagnostic_lines(cohort_row, statistics)
    return "\n".join(lines)


def _format_significant_genes(genes: pl.DataFrame) -> str:
    """Return a sentence that counts the `genes` under significant positive selection, and names the first few."""
    significant_genes = genes.filter(pl.col("Qvalue") < DRIVER_QVALUE_THRESHOLD)
    significant_count = len(significant_genes)
    verb = "shows" if significant_count < 2 else "show"
    predicate = f"of {format_count(len(genes), 'gene')} {verb} positive selection at q < {DRIVER_QVALUE_THRESHOLD:g}"
    if not significant_count:
        return f"None {predicate}."
    gene_names = ", ".join(significant_genes["Gene"].head(_MAX_SIGNIFICANT_GENES))
    if significant_count > _MAX_SIGNIFICANT_GENES:
        gene_names += " and others"
    return f"{significant_count:,} {predicate}: {gene_names}."


def _format_rate_variation(statistics: dict[str, Any]) -> str:
    """Return a sentence that says how much background mutation rates vary between genes, beyond the covariates."""
    if statistics["rates_vary"]:
        variation_text = f"genes' mutation rates vary by about {statistics['rate_scatter']:.0%}"
    else:
        variation_text = "the silent mutations do not show that genes' mutation rates vary"
    if statistics["covariates"]:
        covariates_text = format_count(statistics["covariates"], "covariate explains", "covariates explain")
        variation_text += f", beyond what {covariates_text}"
    return f"In {format_count(statistics['patients'], 'patient')}, {variation_text}."


def format_genes_summary(
    genes: pl.DataFrame, overall: pl.DataFrame, statistics: dict[str, Any], check: CalibrationCheck
) -> str:
    """Return the summary of `dnds genes`: the significant genes, dN/dS over all genes, and the diagnostics."""
    level = statistics["options"]["level"]
    lines = [_format_significant_genes(genes)]
    for effect, mutation_count, dnds, lower_bound, upper_bound in overall.head(_MAX_OVERALL_ESTIMATES).iter_rows():
        estimate_text = _format_estimate(dnds, lower_bound, upper_bound, level)
        count_text = format_count(mutation_count, "mutation")
        lines.append(f"  {effect} dN/dS over all genes: {estimate_text}, from {count_text}")
    if check.verdict == "fails":
        lines.append(str(check))
    lines.append(_format_rate_variation(statistics))
    if genes["Indel_Pvalue"].is_nan().all():
        lines.append("There are too few indels to test them.")
    if not statistics["has_splice_sites"]:
        lines.append("The reference has no gene models, so splice sites were not counted.")
    lines.append(_format_status_counts(statistics["mutations"]))
    lines.append(statistics["sequenced"])
    return "\n".join(line for line in lines if line)
