"""`motif_spacing` and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import TextIO, Unpack

import polars as pl

from bychance.api.common.reporting import REPORT_FILENAME, Checked, Provenance, open_result_files
from bychance.api.common.sequence_inputs import SequenceInput
from bychance.api.common.signatures import accepts_options
from bychance.api.motifs.find import discover_motifs_in_peaks
from bychance.api.motifs.known import Motifs, load_motifs
from bychance.api.motifs.messages import format_verdict_counts
from bychance.api.motifs.peaks import Peaks, load_peaks, load_sequences
from bychance.api.motifs.spacing_output import (
    build_spacing_section,
    build_spacing_table,
    format_spacing_lines,
    select_significant_spacings,
)
from bychance.errors import format_count, format_truncated_list, require, warn
from bychance.formats.input_files import FilePath
from bychance.formats.table_writers import write_table
from bychance.inference.options import ALPHA
from bychance.motifs.controls import Controls
from bychance.motifs.duplicates import select_independent_sequences
from bychance.motifs.keywords import SpacingKeywords
from bychance.motifs.known.partners import discover_partners
from bychance.motifs.known.spacing import Spacing, check_spacing_calibration, find_spacings
from bychance.motifs.options import FindOptions, PeakOptions, SpacingOptions, resolve_strand_count
from bychance.sequences.motif import KnownMotif
lazy from bychance.report.calibration import build_calibration_section
lazy from bychance.report.motifs import JASPAR_CITATION
lazy from bychance.report.page import Page

OUTPUT_FILES = ("spacing.tsv",)
_MAX_PAIRS = 50_000
_REJECTED_VERDICT_DESCRIPTIONS = {"echo": "echoes of stronger pairs", "repeat": "copies of one element"}


@dataclass(frozen=True, eq=False)
class SpacingResult(Checked):
    """The best gap of each motif pair, and any other significant gap. The verdict `finding` comes first."""

    spacings: pl.DataFrame
    """The rows of spacing.tsv."""
    pairs: list[Spacing] = field(repr=False)
    """For each row, the two motifs, the `histogram` of gaps and the `joint` matrix."""
    sequences: int
    """The number of sequences tested. Duplicate and overlapping sequences count once."""
    symbols: str

    @property
    def finding(self) -> str:
        significant_count = len(select_significant_spacings(self.pairs))
        pair_count = self.spacings.n_unique(["primary", "secondary"])
        clause = format_count(significant_count, "spacing is", "spacings are") if significant_count else "No spacing is"
        lines = [f"{clause} beyond chance at q ≤ {ALPHA}, among {format_count(pair_count, 'pair')} of motifs."]
        lines += format_spacing_lines(self.pairs)
        if rejected_counts := format_verdict_counts(self.spacings, _REJECTED_VERDICT_DESCRIPTIONS):
            lines.append(f"Not findings: {rejected_counts}.")
        lines.append(f"Tested on {format_count(self.sequences, 'independent sequence')}.")
        return "\n".join(lines)

    def build_page(self, include_check: bool = True) -> Page:
        spacing_section = build_spacing_section(self.pairs, self.symbols)
        main_figure = next(iter(spacing_section.figures), None)
        sections = [replace(spacing_section, figures=spacing_section.figures[1:])]
        if include_check:
            sections.append(build_calibration_section(self.check))
        return Page("bychance motifs spacing", self.finding, sections, [JASPAR_CITATION], main_figure=main_figure)

    def write(self, table: TextIO) -> None:
        write_table(self.spacings, table)

    def save(self, folder: FilePath, report: bool = True) -> None:
        """Write spacing.tsv into the directory `folder`, with the HTML report if `report` is true."""
        with open_result_files(folder, OUTPUT_FILES, REPORT_FILENAME if report else "") as save_result:
            save_result(self, self.write)


def _discover_default_motifs(
    peaks: Peaks, controls: Controls, options: FindOptions
) -> tuple[list[KnownMotif], list[KnownMotif]]:
    """Run motif discovery, and return the default `(primaries, partners)`.

    `primaries` has the first motif with the verdict `finding`, if any. `partners` has all motifs that are not repeats.
    """
    result = discover_motifs_in_peaks(peaks, controls, options, Provenance())
    rows = list(zip(result.known_motifs, result.motifs["verdict"], result.motifs["repeat"], strict=True))
    significant_motifs = [motif for motif, verdict, _ in rows if verdict == "finding"]
    nonrepeat_motifs = [motif for motif, _, repeat in rows if repeat == "no"]
    return significant_motifs[:1], nonrepeat_motifs


def _warn_about_motifs_without_sites(
    spacings: Sequence[Spacing], primaries: Sequence[KnownMotif], partners: Sequence[KnownMotif]
) -> None:
    """Warn about `primaries` that occur in none of `spacings`, and `partners` that have no site near a primary one."""
    tested_primaries = {spacing.primary for spacing in spacings}
    missing_primary_ids = [motif.id for motif in primaries if motif not in tested_primaries]
    if missing_primary_ids:
        warn(
            "some primary motifs have no site in any sequence, and may be too short or too weak "
            f"({format_truncated_list(missing_primary_ids)})"
        )
    observed_partners = {spacing.secondary for spacing in spacings if spacing.histogram.any()}
    missing_partner_ids = [motif.id for motif in partners if motif not in observed_partners]
    if tested_primaries and missing_partner_ids:
        warn(
            "some secondary motifs have no site near a primary site, and may be too short or too weak "
            f"({format_truncated_list(missing_partner_ids)})"
        )


@accepts_options(SpacingOptions)
def motif_spacing(
    sequences: SequenceInput,
    primary: Motifs | None = None,
    secondary: Motifs | None = None,
    genome: SequenceInput | None = None,
    **options: Unpack[SpacingKeywords],
) -> SpacingResult:
    """Test which `secondary` motifs lie at a fixed gap and orientation from the `primary` motifs.

    Motifs that are not specified are discovered in `sequences`. The primary motif is then the first with the verdict
    `finding`, and the secondary motifs are all that are discovered, anywhere or at a fixed gap.
    """
    spacing_options = SpacingOptions(**options)
    peak_options = {option.name: getattr(spacing_options, option.name) for option in fields(PeakOptions)}
    find_options = FindOptions(**peak_options, known="none")
    primaries = [] if primary is None else load_motifs(primary, spacing_options.species)
    partners = [] if secondary is None else load_motifs(secondary, spacing_options.species)
    if primaries and partners:
        peaks = load_sequences(sequences, genome, find_options)
    else:
        peaks, controls = load_peaks(sequences, None, genome, find_options)
        default_primaries, default_partners = _discover_default_motifs(peaks, controls, find_options)
        primaries = primaries or default_primaries
        partners = partners or default_partners
        require(primaries, "discovery found no significant motif to use as the primary one; specify one with --primary")
    pair_count = len(primaries) * len(partners)
    require(
        pair_count <= _MAX_PAIRS,
        f"{pair_count:,} pairs of motifs exceeds the limit of {_MAX_PAIRS:,}; specify fewer motifs with --primary",
    )

    independent_sequences = select_independent_sequences(peaks.bases)
    strand_count = resolve_strand_count(spacing_options.strand, peaks.is_rna)
    max_gap = spacing_options.max_gap
    seed = spacing_options.seed
    pairs = []
    min_log_pvalues: dict[KnownMotif, float] = {}
    for motif in primaries:
        rare_partners = {}
        if secondary is None:
            rare_partners = discover_partners(
                independent_sequences, motif, strand_count, max_gap, seed, first_id_number=len(min_log_pvalues) + 1
            )
        pairs.append((motif, [*partners, *rare_partners]))
        min_log_pvalues |= rare_partners
    spacings = find_spacings(independent_sequences, pairs, strand_count, max_gap, seed, min_log_pvalues)
    paired_primaries = [motif for motif, motif_partners in pairs if motif_partners]
    requested_partners = [] if secondary is None else partners
    _warn_about_motifs_without_sites(spacings, paired_primaries, requested_partners)

    motif_arguments = {"primary": primary, "secondary": secondary}
    recorded_arguments = {name: value for name, value in motif_arguments.items() if isinstance(value, str)}
    recorded_options = vars(spacing_options) | recorded_arguments
    return SpacingResult(
        spacings=build_spacing_table(spacings),
        pairs=spacings,
        sequences=independent_sequences.sequence_count,
        symbols="ACGU" if peaks.is_rna else "ACGT",
        _run_check=partial(check_spacing_calibration, independent_sequences, primaries[0], strand_count, max_gap, seed),
        provenance=Provenance.from_inputs(recorded_options, sequences=sequences, genome=genome),
    )
