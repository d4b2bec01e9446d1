"""The report bodies of `motifs find` and `motifs enrich`."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bychance.arrays import Float64Array
from bychance.formats.pairwise import format_from_log10
from bychance.inference.calibration import CalibrationCheck
from bychance.inference.roc import Roc
from bychance.report.calibration import build_calibration_section
from bychance.report.curves import plot_roc_curves
from bychance.report.figure import BLUE, GREY, SERIES_STYLES, Figure, create_figure
from bychance.report.logos import LogoRow, draw_logo_panel
from bychance.report.page import ColumnsByHeading, FigureSpec, PageBody, Section, Table, format_value, to_percent
from bychance.sequences.motif import MotifMatrix, reverse_complement_matrix

JASPAR_CITATION = "JASPAR 2026, if its motifs were used"
CITATIONS = ("Zhang, Chang, Hugo, Cheung and Sung: SEME, doi 10.1089/cmb.2012.0233", JASPAR_CITATION)
LOGO_LEGEND = "In a logo, the taller a letter is, the more the motif demands that base; 2 bits means always."
QVALUE_DEFINITION = (
    "The q-value is the share of false findings to expect among the rows that are at least as significant."
)

_MAX_LOGO_ROWS = 12
_MAX_SCATTER_POINTS = 1500
"""For the significant motifs, and again for the others."""
_QVALUE_THRESHOLD = 0.05
_VERDICT_LABELS = {"finding": "A finding", "like null data": "Like null data", "chance": "Could be chance"}


class _BiasPlotText(NamedTuple):
    x_label: str
    caption: str


_BIAS_PLOT_TEXT = {
    "position": _BiasPlotText(
        "Tenth of the sequence",
        "Where along the sequences each motif's sites lie; 1 is an even spread. In ChIP-seq peaks, a motif that the "
        "factor binds directly usually rises in the middle.",
    ),
    "rank": _BiasPlotText(
        "Tenth of the ranking, strongest first",
        "Whether each motif's sites favour the strongest sequences, on the left, or the weakest; 1 is an even spread.",
    ),
    "strand": _BiasPlotText("Strand", "Whether each motif's sites favour one strand; 1 on both means no preference."),
}


def _plot_site_bias(feature: str, densities_by_motif: Mapping[str, Float64Array]) -> Figure:
    """Plot each motif's site density in the bins of `feature` ("position", "rank" or "strand"); 1 is uniform.

    Motifs beyond the number of `SERIES_STYLES` are omitted.
    """
    x_label = _BIAS_PLOT_TEXT[feature].x_label
    with create_figure(x_label, "Sites, relative to an even spread", top_margin=0.35) as (figure, axes):
        axes.axhline(1, color=GREY, linewidth=0.7)
        for (motif_id, densities), style in zip(densities_by_motif.items(), SERIES_STYLES, strict=False):
            bin_numbers = np.arange(1, len(densities) + 1)
            axes.plot(bin_numbers, densities, label=motif_id, **style)
        if feature == "strand":
            axes.set(xticks=[1, 2], xticklabels=["As given", "Opposite"], xlim=(0.7, 2.3))
        _, y_max = axes.get_ylim()
        axes.set_ylim(0, max(2, y_max))
        axes.legend(
            loc="lower center", bbox_to_anchor=(0.45, 1), ncols=5, columnspacing=0.8, handletextpad=0.3, fontsize=7
        )
    return figure


def _build_bias_figures(bias_profiles: Mapping[str, Mapping[str, Float64Array]]) -> list[FigureSpec]:
    """Build one figure for each feature that occurs in `bias_profiles[motif_id][feature]`."""
    figures = []
    for feature, plot_text in _BIAS_PLOT_TEXT.items():
        densities_by_motif = {
            motif_id: profiles[feature] for motif_id, profiles in bias_profiles.items() if feature in profiles
        }
        if densities_by_motif:
            draw_figure = partial(_plot_site_bias, feature, densities_by_motif)
            figures.append(FigureSpec(feature, plot_text.caption, draw_figure))
    return figures


def _build_roc_figure(roc_curves: Mapping[str, Roc]) -> FigureSpec:
    """Build the figure of each motif's ROC curve on the held-out sequences. `roc_curves` is keyed by motif id."""
    rates_by_label = {}
    for motif_id, curve in roc_curves.items():
        false_positive_rates = curve.false_positives / curve.negatives
        true_positive_rates = curve.true_positives / curve.positives
        rates_by_label[f"{motif_id} ({curve.auc:.2f})"] = (false_positive_rates, true_positive_rates)
    caption = (
        "How well each motif tells the sequences (positives) from their controls (negatives), among sequences that "
        "took no part in the search. In brackets is the area under the curve: 1 is perfect, and 0.5 is chance."
    )
    return FigureSpec("held-out-roc", caption, partial(plot_roc_curves, rates_by_label))


def _format_motif_label(motif: Mapping[str, Any]) -> str:
    """Format the multi-line logo label of a row of the discovery table: id, E-value, verdict and sequence fraction."""
    lines = [f"{motif['id']}, E = {format_from_log10(motif['log10evalue'])}"]
    if motif["verdict"] == "repeat":
        lines.append(f"{motif['repeat']} repeat".capitalize())
    else:
        lines.append(_VERDICT_LABELS[motif["verdict"]])
    if motif["verdict"] != "chance":
        lines.append(f"In about {motif['sequence_share']:.0%} of sequences")
    return "\n".join(lines)


def _build_logo_figure(
    figure_name: str,
    caption_start: str,
    motifs: pl.DataFrame,
    matrices: Mapping[str, MotifMatrix],
    known_matches: Mapping[str, MotifMatrix],
    symbols: str,
    both_strands: bool,
) -> FigureSpec:
    """Build a panel with a row for each of the first discovered `motifs`.

    A row has the motif's logo, its reverse complement if `both_strands`, and its best known match if it has one.
    `matrices` and `known_matches` are keyed by motif id.
    """
    rows = []
    for motif in motifs.head(_MAX_LOGO_ROWS).iter_rows(named=True):
        matrix = matrices[motif["id"]]
        logos = [("", matrix)]
        if both_strands:
            logos.append(("Other strand", reverse_complement_matrix(matrix)))
        if motif["match"]:
            match_title = format_value(f"Like {motif['match']}", max_length=40)
            logos.append((match_title, known_matches[motif["id"]]))
        rows.append(LogoRow(_format_motif_label(motif), logos))
    caption = f"{caption_start} {LOGO_LEGEND} E is the number of motifs as enriched that chance would give."
    if motifs["match"].count():
        caption += " A logo headed “Like” is the closest known motif."
    return FigureSpec(figure_name, caption, partial(draw_logo_panel, rows, symbols))


def _build_discovery_table(motifs: pl.DataFrame) -> Table:
    primary_columns = {"Motif": "id", "Consensus": "consensus", "Verdict": "verdict", "E-value": "evalue"}
    secondary_columns: ColumnsByHeading = {
        "Like": "match",
        "Sequences with a site, %": to_percent("sequence_share"),
        "Sites listed": "sites",
        "False among them, %": to_percent("site_fdr"),
        "Preferred position": "position_bias",
        "Preferred rank": "rank_bias",
    }
    note = (
        "Trust the findings. A motif that is “like null data” does no better than random words do in these sequences."
    )
    return Table.from_frame(motifs, primary_columns, secondary_columns, note)


def build_discovery_body(
    motifs: pl.DataFrame,
    matrices: Mapping[str, MotifMatrix],
    known_matches: Mapping[str, MotifMatrix],
    bias_profiles: Mapping[str, Mapping[str, Float64Array]],
    roc_curves: Mapping[str, Roc],
    symbols: str,
    both_strands: bool,
) -> PageBody:
    """Build the report body of `motifs find` from its result table, `motifs`. All mappings are keyed by motif id.

    The main figure has the logos of the significant motifs, or of all candidates if none is significant.
    `known_matches` has the matrix of each motif's best known match, and `symbols` is "ACGT" or "ACGU".
    """
    if motifs.is_empty():
        return PageBody(None, [])
    significant_motifs = motifs.filter(verdict="finding")
    other_motifs = motifs.filter(pl.col("verdict") != "finding")
    build_logo_figure = partial(
        _build_logo_figure, matrices=matrices, known_matches=known_matches, symbols=symbols, both_strands=both_strands
    )
    candidate_figures = []
    if significant_motifs.is_empty():
        main_figure = build_logo_figure("logos", "The best candidates; none of them counts as a finding.", other_motifs)
    else:
        caption_start = "The motifs that are enriched in the sequences, the best first."
        main_figure = build_logo_figure("logos", caption_start, significant_motifs)
        if not other_motifs.is_empty():
            caption_start = "Candidates that are repeats, or too weak to trust."
            candidate_figures.append(build_logo_figure("other-logos", caption_start, other_motifs))

    diagnostic_figures = _build_bias_figures(bias_profiles)
    if roc_curves:
        diagnostic_figures.append(_build_roc_figure(roc_curves))
    sections = [
        Section("Motifs", table=_build_discovery_table(motifs)),
        Section("Candidates that are not findings", figures=candidate_figures, is_collapsed=True),
        Section("Where the sites lie, and how well the motifs predict", figures=diagnostic_figures, is_collapsed=True),
    ]
    return PageBody(main_figure, sections)


def build_motif_calibration_section(
    check: CalibrationCheck, verdict_override: str, uses_decoy_threshold: bool = True
) -> Section:
    """Build the calibration section of a motif report, which displays `verdict_override` unless that is empty.

    If `uses_decoy_threshold`, the text states that a significant motif must beat the smallest decoy p-value.
    """
    threshold_note = ""
    if uses_decoy_threshold and check.test_count > 0:
        threshold_note = (
            f"A motif is called a finding only if its p-value is below {check.min_pvalue:.1g}, "
            "the best in the null data."
        )
    return build_calibration_section(check, threshold_note, verdict_override)


def _get_control_fraction_column(motifs: pl.DataFrame) -> str:
    """Return the name of the enrichment table's column with the fraction of comparison sequences that have a site."""
    return "versus_share" if "versus_share" in motifs.columns else "control_share"


def _plot_site_fractions(motifs: pl.DataFrame, control_label: str) -> Figure:
    """Plot, for each known motif, the fraction of sequences with a site against the same fraction of the controls."""
    sequence_fractions = motifs["sequence_share"].to_numpy()
    control_fractions = motifs[_get_control_fraction_column(motifs)].to_numpy()
    is_significant = (motifs["qvalue"] <= _QVALUE_THRESHOLD).to_numpy()
    with create_figure(f"Share of {control_label} with a site", "Share of the sequences with a site") as (figure, axes):
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.7)
        axes.plot(
            control_fractions[~is_significant][:_MAX_SCATTER_POINTS],
            sequence_fractions[~is_significant][:_MAX_SCATTER_POINTS],
            ".",
            color=GREY,
            markersize=2,
            label="Could be chance",
        )
        axes.plot(
            control_fractions[is_significant][:_MAX_SCATTER_POINTS],
            sequence_fractions[is_significant][:_MAX_SCATTER_POINTS],
            "o",
            color=BLUE,
            markersize=3,
            fillstyle="none",
            label=f"Significant (q ≤ {_QVALUE_THRESHOLD})",
        )
        axes.legend(loc="lower right")
    return figure


def _build_enrichment_table(motifs: pl.DataFrame, control_label: str) -> Table:
    """Build the report table of enrichment results. `control_label` names the comparison set in a heading."""
    primary_columns: ColumnsByHeading = {
        "Factor": pl.coalesce(pl.col("name").replace("", None), "id"),
        "In the sequences, %": to_percent("sequence_share"),
        f"In {control_label}, %": to_percent(_get_control_fraction_column(motifs)),
        "q-value": "qvalue",
    }
    secondary_columns = {"Verdict": "verdict", "Motif": "id", "Echo of": "echo_of", "Odds ratio": "odds_ratio"}
    if "central_qvalue" in motifs.columns:
        secondary_columns["q-value for lying in the middle"] = "central_qvalue"
    secondary_columns["Family"] = "family"
    note = (
        f"The shares are of sequences with a site. {QVALUE_DEFINITION} An echo is enriched only because its sites "
        "overlap a stronger motif's."
    )
    return Table.from_frame(motifs, primary_columns, secondary_columns, note)


def _build_enriched_logo_rows(motifs: pl.DataFrame, matrices: Mapping[str, MotifMatrix]) -> list[LogoRow]:
    """Build a row with the logos of both strands for each of the first significant motifs of an enrichment table."""
    control_column = _get_control_fraction_column(motifs)
    rows = []
    for motif in motifs.filter(verdict="finding").head(_MAX_LOGO_ROWS).iter_rows(named=True):
        label_lines = [
            format_value(f"{motif['name']} {motif['id']}", max_length=26),
            f"In {motif['sequence_share']:.0%}, against {motif[control_column]:.0%}",
            f"p = {format_from_log10(motif['log10pvalue'])}",
        ]
        matrix = matrices[motif["id"]]
        logos = [("", matrix), ("Other strand", reverse_complement_matrix(matrix))]
        rows.append(LogoRow("\n".join(label_lines), logos))
    return rows


def build_enrichment_body(
    motifs: pl.DataFrame, representative_motifs: pl.DataFrame, matrices: Mapping[str, MotifMatrix]
) -> PageBody:
    """Build the report body of `motifs enrich` from the table of all tested `motifs` and their `matrices` by id.

    `representative_motifs` has one row of `motifs` for each group of similar significant motifs.
    """
    control_label = "the other set" if "versus_share" in motifs.columns else "the controls"
    figures = []
    logo_rows = _build_enriched_logo_rows(motifs, matrices)
    if logo_rows:
        caption = (
            "The known motifs that stand out, the surest first. Each has the share of the sequences that have a site, "
            f"against that of {control_label}. {LOGO_LEGEND}"
        )
        figures.append(FigureSpec("logos", caption, partial(draw_logo_panel, logo_rows, "ACGT")))
    if len(motifs) > 1:
        caption = (
            f"Each point is a known motif. One on the diagonal is as common in the sequences as in {control_label}, "
            "and one far above it is enriched."
        )
        figures.append(FigureSpec("shares", caption, partial(_plot_site_fractions, motifs, control_label)))
    representatives_table = _build_enrichment_table(representative_motifs, control_label)
    sections = [
        Section("Significant motifs, one of each kind", table=representatives_table),
        Section(
            "Every motif tested",
            figures=figures[1:],
            table=_build_enrichment_table(motifs, control_label),
            is_collapsed=not representative_motifs.is_empty(),
        ),
    ]
    main_figure = figures[0] if figures else None
    return PageBody(main_figure, sections)
