"""`enrich_motifs` and its result."""

from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TextIO, Unpack

import numpy as np
import polars as pl

from bychance.api.common.reporting import REPORT_FILENAME, Checked, Provenance, open_result_files
from bychance.api.common.sequence_inputs import SequenceInput
from bychance.api.common.signatures import accepts_options
from bychance.api.motifs.known import NO_RNA_MOTIFS_MESSAGE, Motifs, load_library
from bychance.api.motifs.messages import (
    CONTROL_DESCRIPTIONS,
    NO_OVERLAP_MESSAGE,
    format_check_summary,
    format_verdict_counts,
    warn_on_poor_matching,
)
from bychance.api.motifs.promoters import GeneList, Genes
from bychance.errors import format_count, require
from bychance.formats.input_files import FilePath
from bychance.formats.table_writers import write_table
from bychance.inference.options import ALPHA
from bychance.motifs.contrast import MIN_OVERLAP, Contrast, select_usable_controls
from bychance.motifs.controls import RealControls
from bychance.motifs.duplicates import select_independent_sequences
from bychance.motifs.keywords import PromoterKeywords
from bychance.motifs.known.enrich import build_paired_contrast, find_enrichment
from bychance.motifs.options import FindOptions, PromoterOptions, resolve_strand_count
from bychance.parallel import open_thread_pool
from bychance.sequences.motif import MotifMatrix
lazy from bychance.report.motifs import JASPAR_CITATION, build_enrichment_body, build_motif_calibration_section
lazy from bychance.report.page import Page

OUTPUT_FILES = ("enrichment.tsv",)
_MAX_SUMMARY_MOTIFS = 5
_REJECTED_VERDICT_DESCRIPTIONS = {
    "echo": "echoes of stronger motifs",
    "repeat": "pieces of repeats",
    "like null data": "no better than random words",
}


def _format_motif_line(row: dict[str, Any], is_versus: bool) -> str:
    """Format a row of enrichment.tsv as a summary line, with the fraction of each set that contains the motif."""
    line = f"  {row['name']} {row['id']}: in {row['sequence_share']:.0%} of sequences and "
    if is_versus:
        return line + f"{row['versus_share']:.0%} of the others"
    line += f"{row['control_share']:.0%} of controls"
    if row["central_qvalue"] <= ALPHA:
        line += "; central"
    return line


@dataclass(frozen=True, eq=False)
class EnrichmentResult(Checked):
    """The enrichment test of every known motif. Motifs with the verdict `finding` come first."""

    motifs: pl.DataFrame
    """One row per known motif, as in enrichment.tsv."""
    matrices: dict[str, MotifMatrix] = field(repr=False)
    controls: str
    sequences: int
    """The number of sequences tested. Duplicate and overlapping sequences count once."""
    shared: int
    """With `versus`, the number of sequences that were excluded because they occur in both sets."""
    overlap: float
    """The fraction of the smaller set that has a match in the other set, by GC content and length."""

    @property
    def groups(self) -> pl.DataFrame:
        """The row of the best motif in each cluster of significant, near-identical motifs."""
        is_significant = pl.col("qvalue") <= ALPHA
        if "central_qvalue" in self.motifs.columns:
            is_significant |= pl.col("central_qvalue") <= ALPHA
        return self.motifs.filter(pl.col("id") == pl.col("group"), is_significant)

    @property
    def finding(self) -> str:
        if self.overlap < MIN_OVERLAP:
            return NO_OVERLAP_MESSAGE
        significant_motifs = self.motifs.filter(verdict="finding")
        lines = [self._format_headline(len(significant_motifs))]
        for row in significant_motifs.head(_MAX_SUMMARY_MOTIFS).iter_rows(named=True):
            lines.append(_format_motif_line(row, is_versus=self.controls == "versus"))
        if rejected_counts := format_verdict_counts(self.motifs, _REJECTED_VERDICT_DESCRIPTIONS):
            lines.append(f"Also significant, but not findings: {rejected_counts}.")
        lines.append(self._format_footer())
        return "\n".join(lines)

    def _format_headline(self, significant_count: int) -> str:
        """Format the summary's first line: how many of the motifs are enriched, or differ between the two sets."""
        is_plural = significant_count > 1
        if self.controls == "versus":
            verb = "differ" if is_plural else "differs"
            predicate = f"{verb} between the two sets"
        else:
            verb = "are" if is_plural else "is"
            predicate = f"{verb} enriched over {CONTROL_DESCRIPTIONS[self.controls]}"
        subject = f"{significant_count or 'None'} of {format_count(len(self.motifs), 'known motif')}"
        return f"{subject} {predicate}, independently and at q ≤ {ALPHA}."

    def _format_footer(self) -> str:
        """Format the summary's last line: the sample size, and the number of shared sequences or of central motifs."""
        if self.controls == "versus":
            line = f"Tested on {format_count(self.sequences, 'matched pair')}"
            if self.shared:
                line += f"; {format_count(self.shared, 'shared sequence was', 'shared sequences were')} set aside"
            return line + "."
        central_count = self.motifs.filter(pl.col("central_qvalue") <= ALPHA).height
        clause = format_count(central_count, "motif gathers", "motifs gather") if central_count else "No motif gathers"
        return f"{clause} at the centres. Tested on {format_count(self.sequences, 'independent sequence')}."

    @property
    def check_summary(self) -> str:
        return format_check_summary(self.check, len(self.motifs.filter(verdict="finding")))

    def build_page(self, include_check: bool = True) -> Page:
        body = build_enrichment_body(self.motifs, self.groups, self.matrices)
        if include_check:
            body.sections.append(build_motif_calibration_section(self.check, self.check_summary))
        return Page.from_body("bychance motifs enrich", self.finding, body, [JASPAR_CITATION])

    def write(self, table: TextIO) -> None:
        write_table(self.motifs, table)

    def save(self, folder: FilePath, report: bool = True) -> None:
        """Write enrichment.tsv into the directory `folder`, with the HTML report if `report` is true."""
        with open_result_files(folder, OUTPUT_FILES, REPORT_FILENAME if report else "") as save_result:
            save_result(self, self.write)


@accepts_options(PromoterOptions)
def enrich_motifs(
    sequences: SequenceInput | None = None,
    control: SequenceInput | None = None,
    genome: SequenceInput | None = None,
    *,
    versus: SequenceInput | None = None,
    known: Motifs | None = None,
    genes: Genes | None = None,
    gtf: FilePath | None = None,
    background_genes: Genes | None = None,
    **options: Unpack[PromoterKeywords],
) -> EnrichmentResult:
    """Test the `known` motifs for enrichment in `sequences`, or in the promoters of `genes`.

    The controls are chosen as in `find_motifs`. With `versus`, the two sets are compared by a two-sided test instead.
    `known` defaults to the JASPAR motifs of the taxon of `species`, or else of vertebrates.
    """
    promoter_options = PromoterOptions(**options)
    motifs = load_library(known, promoter_options.species, "vertebrates")
    require(control is None or versus is None, "specify --control or --versus, not both")
    is_versus = versus is not None
    find_options = FindOptions(**vars(promoter_options), rank_by="none")
    gene_list = GeneList(genes, gtf, background_genes)
    peaks, controls = gene_list.load_peaks(sequences, versus if is_versus else control, genome, find_options)
    require(known is not None or not peaks.is_rna, f"{NO_RNA_MOTIFS_MESSAGE} with --known")
    is_rna = peaks.is_rna or all(motif.is_rna for motif in motifs)
    strand_count = resolve_strand_count(promoter_options.strand, is_rna)

    rng = np.random.default_rng(promoter_options.seed)
    shared_count = 0
    if is_versus and isinstance(controls, RealControls):
        contrast, overlap, shared_count = build_paired_contrast(peaks.bases, controls.bases, strand_count, rng)
    else:
        cases = select_independent_sequences(peaks.bases)
        controls, overlap = select_usable_controls(controls, cases)
        contrast = Contrast.from_controls(cases, controls, strand_count, rng)
    warn_on_poor_matching(peaks.bases, controls, overlap)

    with open_thread_pool(promoter_options.threads) as executor:
        table, check = find_enrichment(motifs, contrast, is_versus, promoter_options.seed, executor)
    if is_versus:
        table = table.drop("central_pvalue", "central_qvalue").rename({"control_share": "versus_share"})
    recorded_options = vars(promoter_options) | {"known": known if isinstance(known, str) else None}
    return EnrichmentResult(
        motifs=table,
        matrices={motif.id: motif.matrix for motif in motifs},
        controls="versus" if is_versus else controls.kind,
        sequences=contrast.cases.sequence_count,
        shared=shared_count,
        overlap=overlap,
        _run_check=partial(copy, check),
        provenance=Provenance.from_inputs(
            recorded_options, sequences=sequences, control=control, versus=versus, genome=genome, **vars(gene_list)
        ),
    )
