"""`MotifResult`, the result of `find_motifs`."""

import math
from dataclasses import dataclass, field
from typing import Any, TextIO

import polars as pl

from bychance.api.common.reporting import REPORT_FILENAME, Checked, open_result_files
from bychance.api.motifs.messages import CONTROL_DESCRIPTIONS, NO_OVERLAP_MESSAGE, format_check_summary
from bychance.api.motifs.spacing_output import build_spacing_section, build_spacing_table, format_spacing_lines
from bychance.arrays import Float64Array
from bychance.errors import format_count
from bychance.formats.input_files import FilePath
from bychance.formats.intervals import write_bed
from bychance.formats.motif_writers import write_meme
from bychance.formats.table_writers import write_table
from bychance.inference.roc import Roc
from bychance.motifs.contrast import MIN_OVERLAP
from bychance.motifs.discovery.null_searches import MAX_NULL_SEARCHES
from bychance.motifs.discovery.results import SIGNIFICANCE_EVALUE
from bychance.motifs.known.spacing import Spacing
from bychance.sequences.motif import KnownMotif, MotifMatrix
lazy from bychance.report.motifs import CITATIONS, build_discovery_body, build_motif_calibration_section
lazy from bychance.report.page import Page

OUTPUT_FILE_NAMES = ("motifs.meme", "motifs.tsv", "sites.bed")
_OTHER_SIGNIFICANT_VERDICTS = {"like null data": "no better than chance gives in such sequences", "repeat": "repeats"}


def _format_motif_summary(motif: dict[str, Any]) -> str:
    """Return the summary line for one row of `MotifResult.motifs`: prevalence, best known match and site count."""
    sequence_fraction = motif["sequence_share"]
    prevalence = f"about {sequence_fraction:.0%}" if sequence_fraction >= 0.01 else "under 1%"
    clauses = [f"a real site in {prevalence} of sequences"]
    if motif["match"]:
        taxon_suffix = f" ({motif['match_taxon']})" if motif["match_taxon"] else ""
        clauses.append(f"like {motif['match']}{taxon_suffix}")
    if motif["sites"]:
        clauses.append(f"{format_count(motif['sites'], 'site')} listed")
    else:
        # The lowest achievable FDR plus a margin of 0.01, rounded up to a multiple of 0.05.
        suggested_fdr = math.ceil(20 * motif["site_fdr"] + 0.2) / 20
        suggestion = f" (try --site-fdr {suggested_fdr:g})" if suggested_fdr < 1 else ""
        clauses.append(f"no single site is sure enough to list{suggestion}")
    return f"  {motif['id']} {motif['consensus']}: {'; '.join(clauses)}"


@dataclass(frozen=True, eq=False)
class MotifResult(Checked):
    """The discovered motifs in rank order, and their sites."""

    motifs: pl.DataFrame
    """One row per motif, as in motifs.tsv."""
    sites: pl.DataFrame = field(repr=False)
    """One row per listed site."""
    matrices: dict[str, MotifMatrix] = field(repr=False)
    """By motif id: the probabilities of A, C, G and T, with shape (width, 4)."""
    biases: dict[str, dict[str, Float64Array]] = field(repr=False)
    """By motif id and feature: the factor on a site's odds in each decile of position or rank, or on each strand."""
    symbols: str
    base_frequencies: Float64Array = field(repr=False)
    both_strands: bool
    controls: str
    """The kind of controls: `given`, `genome`, `promoters` or `shuffles`."""
    sequence_count: int
    independent: int
    """The number of sequences, counting each group of duplicate or overlapping ones once."""
    held_out: int
    """The number of sequences that were held out for the significance test."""
    skipped_count: int
    clipped_count: int
    matches: dict[str, MotifMatrix] = field(repr=False)
    """By motif id: the matrix of the most similar known motif, oriented to the same strand."""
    profiles: dict[str, dict[str, Float64Array]] = field(repr=False)
    """By motif id and feature: the ratio of observed to uniformly distributed sites in each decile or strand."""
    curves: dict[str, Roc] = field(repr=False)
    """By motif id: the ROC curve on the held-out sequences."""
    overlap: float
    """The fraction of the smaller of the two sets that has a GC- and length-matched sequence in the other."""
    significant_spacings: list[Spacing] = field(default_factory=list, repr=False)

    @property
    def spacings(self) -> pl.DataFrame:
        """The significant fixed gaps between motifs with the verdict `finding`, in the format of `motif_spacing`."""
        return build_spacing_table(self.significant_spacings)

    @property
    def known_motifs(self) -> list[KnownMotif]:
        """The motifs in the format that `load_motifs` returns."""
        estimated_site_count = pl.col("sequence_share") * self.sequence_count
        site_counts = pl.when(pl.col("sites") > 0).then("sites").otherwise(estimated_site_count)
        rows = self.motifs.select("id", "consensus", site_counts, "log10evalue").rows()
        is_rna = "U" in self.symbols
        return [
            KnownMotif(
                motif_id,
                consensus,
                self.matrices[motif_id],
                max(site_count, 1),
                log10_evalue=log10_evalue,
                is_rna=is_rna,
            )
            for motif_id, consensus, site_count, log10_evalue in rows
        ]

    @property
    def check_summary(self) -> str:
        finding_count = len(self.motifs.filter(verdict="finding"))
        return format_check_summary(self.check, finding_count)

    def build_page(self, include_check: bool = True) -> Page:
        body = build_discovery_body(
            self.motifs, self.matrices, self.matches, self.profiles, self.curves, self.symbols, self.both_strands
        )
        if self.significant_spacings:
            body.sections.insert(1, build_spacing_section(self.significant_spacings, self.symbols))
        if include_check:
            has_held_out_test = self.held_out > 0
            body.sections.append(build_motif_calibration_section(self.check, self.check_summary, has_held_out_test))
        return Page.from_body("bychance motifs find", self.finding, body, CITATIONS)

    @property
    def finding(self) -> str:
        """A plain-text summary of the significant motifs and of how they were tested."""
        if self.overlap < MIN_OVERLAP:
            return NO_OVERLAP_MESSAGE
        findings = self.motifs.filter(verdict="finding")
        lines = [self._format_headline(len(findings))]
        lines.extend(map(_format_motif_summary, findings.iter_rows(named=True)))
        if self.significant_spacings:
            lines.append("Some lie at a fixed gap from each other:")
            lines.extend(format_spacing_lines(self.significant_spacings))
        for verdict, description in _OTHER_SIGNIFICANT_VERDICTS.items():
            rows = self.motifs.filter(verdict=verdict)["id", "consensus"].rows()
            if rows:
                labels = ", ".join(f"{motif_id} {consensus}" for motif_id, consensus in rows)
                lines.append(f"Also significant, but {description}: {labels}.")
        if findings["match_taxon"].str.contains(" or ").any():
            lines.append("Several taxa have such a motif: --species chooses among them.")
        lines.append(self._format_test_method())
        if len(findings) and self.controls == "shuffles":
            lines.append("Any real DNA differs from its shuffles: --control or --genome shows what is specific.")
        return "\n".join(lines)

    def _format_headline(self, finding_count: int) -> str:
        """Return the summary's first sentence, which gives `finding_count`, the controls and the sequence count."""
        if finding_count == 1:
            subject = "1 motif is"
        elif finding_count:
            subject = f"{finding_count} motifs are"
        elif (self.motifs["verdict"] != "chance").any():
            subject = "No motif but repeats or weak ones is"
        else:
            subject = "No motif is"
        return (
            f"{subject} enriched over {CONTROL_DESCRIPTIONS[self.controls]} at E < {SIGNIFICANCE_EVALUE}, "
            f"in {format_count(self.sequence_count, 'sequence')}."
        )

    def _format_test_method(self) -> str:
        """Return a sentence that says whether the motifs were tested on held-out sequences or against null searches."""
        if self.held_out:
            return f"Tested on {format_count(self.held_out, 'sequence')} that took no part in the search."
        return (
            f"With {format_count(self.independent, 'independent sequence')}, too few to set some aside for "
            f"testing, each motif was compared with the best in each of up to {MAX_NULL_SEARCHES} sets of controls."
        )

    def write(self, meme: TextIO, table: TextIO, sites: TextIO) -> None:
        """Write the contents of motifs.meme, motifs.tsv and sites.bed to the handles `meme`, `table` and `sites`."""
        write_meme(self.known_motifs, self.symbols, self.base_frequencies, self.both_strands, meme)
        write_table(self.motifs, table)
        write_bed(self.sites, sites)

    def save(self, folder: FilePath, report: bool = True) -> None:
        """Write the command's output files to the directory `folder`, with the HTML report unless `report` is false."""
        report_filename = REPORT_FILENAME if report else ""
        with open_result_files(folder, OUTPUT_FILE_NAMES, report_filename) as save_result:
            save_result(self, self.write)
