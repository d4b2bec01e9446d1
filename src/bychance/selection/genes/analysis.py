"""The `dnds genes` analysis, from mutation calls to the table of genes."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bychance.arrays import Float64Array, Int64Array
from bychance.errors import format_truncated_list, require, warn
from bychance.inference.background import BackgroundRateModel
from bychance.inference.calibration import CalibrationCheck
from bychance.inference.odds import Trials
from bychance.selection.calls.filter_status import COUNTED, format_filter_status_warnings
from bychance.selection.calls.input_validation import check_germline_contamination, check_synonymous_depletion
from bychance.selection.estimate import RegionCounts
from bychance.selection.genes.counting import INDEL, SUBSTITUTION_EFFECT_COUNT, GeneCounts, count_by_gene
from bychance.selection.genes.model import (
    check_synonymous_calibration,
    compute_gene_statistics,
    estimate_neutral_rates,
    estimate_overall_dnds,
)
from bychance.selection.options import DRIVER_QVALUE_THRESHOLD, GenesOptions
from bychance.selection.reference.substitution_classes import EFFECT_COUNT, FULL_CLASS_COUNT, SYNONYMOUS
from bychance.sequences.interval_set import IntervalSet
from bychance.sequences.transcripts import Transcripts

_COUNT_COLUMNS = ("Synonymous", "Missense", "Nonsense", "Splice", "Indels")
"""In order of effect index."""
_MAX_COVARIATE_ZSCORE = 4
"""Covariates are clipped to this, so that one extreme value cannot determine a gene's rate."""
_MAX_GENES_PER_PANEL_DRIVER = 20
"""If at least one tested gene in this many is significant, the genes are treated as a panel of cancer genes."""


@dataclass(frozen=True)
class GeneAnalysis:
    """The results of `analyse_genes`."""

    genes: pl.DataFrame
    """One row per tested gene, in ascending order of p-value."""
    overall: pl.DataFrame
    """dN/dS over all tested genes."""
    background: BackgroundRateModel
    check: CalibrationCheck
    spectrum: Float64Array
    """The number of counted substitutions in each of the 192 classes."""
    counts: GeneCounts


def _standardize_covariates(
    covariates: pl.DataFrame | None, reference: Transcripts, tested_genes: pl.DataFrame
) -> Float64Array:
    """Return the clipped z-scores of the covariates, with shape `(tested genes, covariates)`.

    `covariates` has numeric columns and the `transcript_index` of any transcript of each row's gene; several rows of
    one gene are averaged. `tested_genes` has a transcript `id` and a gene `name`. A missing value gets the z-score 0.
    """
    if covariates is None:
        return np.empty((len(tested_genes), 0))
    canonical_indices = reference.select_canonical_transcripts()
    covariate_genes = pl.Series(canonical_indices[covariates["transcript_index"]])
    covariates_by_gene = covariates.with_columns(transcript_index=covariate_genes).group_by("transcript_index").mean()
    tested_indices = reference.find_indices_by_id(tested_genes["id"]).to_numpy()
    tested_covariates = pl.DataFrame({"transcript_index": canonical_indices[tested_indices]}).join(
        covariates_by_gene, on="transcript_index", how="left", maintain_order="left"
    )
    values = pl.exclude("transcript_index")
    lacks_covariates = tested_covariates.select(pl.all_horizontal(values.is_null())).to_series()
    require(not lacks_covariates.all(), "--covariates contains none of the tested genes")
    if lacks_covariates.any():
        gene_names = format_truncated_list(tested_genes["name"].filter(lacks_covariates))
        warn(f"genes missing from --covariates were assigned the mean values ({gene_names})")
    zscores = ((values - values.mean()) / values.std()).fill_nan(0).fill_null(0)
    return tested_covariates.select(zscores.clip(-_MAX_COVARIATE_ZSCORE, _MAX_COVARIATE_ZSCORE)).to_numpy()


def _count_substitutions_by_class(counted_calls: pl.DataFrame) -> Float64Array:
    """Return the substitution counts of `counted_calls`, indexed by `[class, effect]`. The last effect is `SPLICE`."""
    substitutions = counted_calls.filter(pl.col("effect_index") != INDEL)
    flat_indices = SUBSTITUTION_EFFECT_COUNT * substitutions["class_index"] + substitutions["effect_index"]
    counts = np.bincount(flat_indices.to_numpy(), minlength=FULL_CLASS_COUNT * SUBSTITUTION_EFFECT_COUNT)
    return counts.reshape(FULL_CLASS_COUNT, SUBSTITUTION_EFFECT_COUNT).astype(float)


def _count_distinct_by_gene(calls: pl.DataFrame, column: str, gene_count: int) -> Int64Array:
    """Return the number of distinct values of `column` among the `calls` with each `gene_index`."""
    return np.bincount(calls.unique(["gene_index", column])["gene_index"], minlength=gene_count)


def _build_gene_table(
    tested_genes: pl.DataFrame,
    gene_statistics: pl.DataFrame,
    observed: Int64Array,
    patient_counts: Int64Array,
    indel_site_counts: Int64Array,
) -> pl.DataFrame:
    """Assemble the columns of NAME.genes.tsv from inputs with one row per gene, and sort by p-value.

    `observed` has the mutation counts, indexed by `[gene, effect]`.
    """
    count_columns = [pl.Series(name, counts) for name, counts in zip(_COUNT_COLUMNS, observed.T, strict=True)]
    genes = gene_statistics.select(
        tested_genes["name"].alias("Gene"),
        "Pvalue",
        "Qvalue",
        pl.Series("Patients", patient_counts),
        *count_columns,
        pl.col("^(Missense|Truncating)_.*$", "Substitution_Pvalue", "Indel_Pvalue"),
        pl.Series("Indel_Sites", indel_site_counts),
        pl.col("^Expected_.*$"),
        Transcript=tested_genes["id"],
        Residues=tested_genes["codon_count"],
        Listed_Driver=tested_genes["driver"],
    )
    return genes.sort("Pvalue", "Gene")


def _report_input_problems(counts: GeneCounts, coding_trials: Trials, qvalues: pl.Series) -> None:
    """Warn about excluded calls and patients, synonymous depletion and germline contamination.

    `coding_trials` has the coding substitutions of all tested genes, and `qvalues` the genes' q-values. Raise
    `InputError` if the synonymous calls have certainly been removed.
    """
    depletion_warnings = check_synonymous_depletion(coding_trials, "the cohort")
    warnings = format_filter_status_warnings(counts.all_calls, "each within one patient")
    significant_count = (qvalues < DRIVER_QVALUE_THRESHOLD).sum()
    # On a panel of cancer genes, a high dN/dS is a true result and does not indicate filtering.
    if significant_count < len(qvalues) / _MAX_GENES_PER_PANEL_DRIVER:
        warnings += depletion_warnings
    warnings += check_germline_contamination(coding_trials, scope="over all genes")
    if counts.depleted_patients:
        patient_names = format_truncated_list(counts.depleted_patients)
        warnings.append(f"excluded the patients whose synonymous calls appear to have been removed ({patient_names})")
    for warning in warnings:
        warn(warning)


def analyse_genes(
    calls: pl.DataFrame,
    reference: Transcripts,
    panel: Int64Array | None,
    callable_spans: IntervalSet | None,
    covariates: pl.DataFrame | None,
    options: GenesOptions,
) -> GeneAnalysis:
    """Test each sequenced gene for positive selection, estimate the overall dN/dS, and check the calibration.

    `panel` has the reference index of any transcript of each gene to test. `covariates` has numeric predictors of the
    mutation rate, and a `transcript_index` that identifies each row's gene.
    """
    counts = count_by_gene(calls, reference, panel, callable_spans, options)
    is_tested = counts.is_sequenced
    transcripts = counts.transcripts
    tested_genes = transcripts.table.with_columns(name=transcripts.gene_names, codon_count=transcripts.codon_counts)
    tested_genes = tested_genes.filter(is_tested)
    gene_count = len(tested_genes)

    # From here on, a gene index is a row of tested_genes.
    tested_index_by_gene = np.cumsum(is_tested) - 1
    counted_calls = counts.calls.filter(fate=COUNTED)
    counted_calls = counted_calls.with_columns(gene_index=pl.Series(tested_index_by_gene[counted_calls["gene_index"]]))
    synonymous_calls = counted_calls.filter(effect_index=SYNONYMOUS)
    require(
        len(synonymous_calls),
        "no synonymous mutation is in a tested gene; dN/dS requires calls that include the synonymous mutations",
    )

    mutations_by_class = _count_substitutions_by_class(counted_calls)
    sites_by_class = counts.site_counts.sum(axis=0, dtype=float, where=is_tested[:, None, None])
    neutral_rates = estimate_neutral_rates(sites_by_class, mutations_by_class)
    expected = (neutral_rates.astype(np.float32) @ counts.site_counts)[is_tested].astype(float)
    observed = np.zeros((gene_count, len(_COUNT_COLUMNS)), np.int64)
    np.add.at(observed, (counted_calls["gene_index"].to_numpy(), counted_calls["effect_index"].to_numpy()), 1)
    # Polymerase slippage makes indels recur at some sites without selection, so each site counts once.
    indel_site_counts = _count_distinct_by_gene(counted_calls.filter(effect_index=INDEL), "site_index", gene_count)

    covariate_zscores = _standardize_covariates(covariates, reference, tested_genes)
    gene_statistics, background = compute_gene_statistics(
        observed=observed.astype(float),
        expected=expected,
        indel_site_counts=indel_site_counts.astype(float),
        site_totals=counts.site_counts.sum(axis=(1, 2))[is_tested].astype(float),
        covariates=covariate_zscores,
        is_known_driver=tested_genes["driver"].to_numpy(),
        level=options.level,
    )
    nonsynonymous_calls = counted_calls.filter(pl.col("effect_index") != SYNONYMOUS)
    patient_counts = _count_distinct_by_gene(nonsynonymous_calls, "patient", gene_count)
    genes = _build_gene_table(tested_genes, gene_statistics, observed, patient_counts, indel_site_counts)

    coding_counts = RegionCounts(sites_by_class[:, :EFFECT_COUNT], mutations_by_class[:, :EFFECT_COUNT])
    _report_input_problems(counts, coding_counts.trials, genes["Qvalue"])
    check = check_synonymous_calibration(
        synonymous_calls["gene_index"].to_numpy(),
        synonymous_calls["site_index"].to_numpy(),
        expected[:, SYNONYMOUS],
        covariate_zscores,
        options.seed,
    )
    overall = estimate_overall_dnds(sites_by_class, mutations_by_class, options.level)
    return GeneAnalysis(genes, overall, background, check, mutations_by_class.sum(axis=1), counts)
