"""Matching protein regions to the transcripts of a reference."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bychance.arrays import BoolArray, Int64Array
from bychance.errors import InputError, format_count, format_truncated_list, require, warn
from bychance.selection.reference.mismatch import exceeds_mismatch_limit
from bychance.selection.reference.peptides import extract_peptides
from bychance.sequences.interval_set import IntervalSet
from bychance.sequences.transcripts import Transcripts

_PEPTIDE_LIST_PATTERN = "^[A-Z]{8,}(,[A-Z]{8,})*$"
_MAX_ROWS_PER_CONFIRMED_PEPTIDE = 10
"""If at most one row in this many contains its peptides, the column has names that only look like peptides."""


class ProteinRegions(NamedTuple):
    """0-based, half-open residue intervals, which may overlap. `transcript` has indices into the reference."""

    transcript: NDArray[np.int32]
    start: NDArray[np.int32]
    end: NDArray[np.int32]

    def select_rows(self, selection: BoolArray | slice) -> ProteinRegions:
        """Return the regions that a mask or a slice selects."""
        return ProteinRegions(*(column[selection] for column in self))


RegionSet = Sequence[ProteinRegions]
"""Several `ProteinRegions` that are analysed as their union."""


@dataclass
class RegionMatcher:
    """Matches region tables to one reference, and records the regions that it excludes."""

    reference: Transcripts
    keep_drivers: bool
    has_region: BoolArray = field(init=False)
    """For each reference transcript, whether a matched region lies in it. Drivers are included."""
    unknown_names: set[str] = field(default_factory=set)
    """The transcript, gene and protein names that the reference lacks."""
    outdated_region_locations: list[str] = field(default_factory=list)
    """The file and line of each region that was excluded because its protein differs in the reference."""

    def __post_init__(self) -> None:
        self.has_region = np.zeros(len(self.reference), np.bool_)

    def match_regions(self, rows: pl.DataFrame, source: str) -> tuple[ProteinRegions, Int64Array]:
        """Match `rows` to the reference, and return the retained regions with their row indices.

        `rows` has `line`, `chrom` (a transcript, gene or protein name), `start`, `end` and optionally `peptides`.
        Regions with unknown names, in proteins that have changed, or in excluded drivers are dropped. Raise
        `InputError`, naming `source`, if the table appears to belong to a different reference.
        """
        nullable_indices = self._resolve_transcript_indices(rows["chrom"], source)
        require(
            nullable_indices.count(),
            f"{source}: the reference has no transcript {rows['chrom'][0]!r}, nor any other name in this input; "
            "expected a transcript, gene or protein of the reference with residue positions, or one of its "
            "chromosomes with base positions",
        )
        self.unknown_names.update(rows["chrom"].filter(nullable_indices.is_null()).unique())
        row_indices = np.flatnonzero(nullable_indices.is_not_null())
        transcript_indices = nullable_indices[row_indices].to_numpy()
        starts = rows["start"][row_indices].to_numpy()
        ends = rows["end"][row_indices].to_numpy()

        protein_lengths = self.reference.codon_counts[transcript_indices]
        overruns_protein = ends > protein_lengths
        overrun_rows = row_indices[overruns_protein]
        if overrun_rows.size and exceeds_mismatch_limit(len(overrun_rows), len(row_indices)):
            raise InputError(
                f"{source}, line {rows['line'][int(overrun_rows[0])]}: this and {len(overrun_rows) - 1:,} more of "
                f"{len(row_indices):,} regions overrun their protein; they are probably from another Ensembl release "
                f"or assembly than {self.reference.label}, or have base positions where residues are expected"
            )

        is_confirmed, is_contradicted = self._compare_peptides(rows[row_indices])
        changed_transcripts = transcript_indices[overruns_protein | is_contradicted]
        # In a protein that has changed, a region is valid only if it still contains its own peptides.
        is_outdated = np.isin(transcript_indices, changed_transcripts) & ~is_confirmed
        require(not is_outdated.all(), f"{source}: the protein of every region differs in {self.reference.label}")
        outdated_lines = rows["line"].gather(row_indices[is_outdated])
        self.outdated_region_locations += [f"{PurePath(source).name}, line {line}" for line in outdated_lines]

        self.has_region[transcript_indices[~is_outdated]] = True
        keep_mask = ~is_outdated & self._is_eligible[transcript_indices]
        columns = (transcript_indices, starts, np.minimum(ends, protein_lengths))
        regions = ProteinRegions(*(column[keep_mask].astype(np.int32) for column in columns))
        return regions, row_indices[keep_mask]

    def _resolve_transcript_indices(self, names: pl.Series, source: str) -> pl.Series:
        """Return the reference index for each transcript, protein or gene name, or null if it is unknown.

        A gene resolves to its longest transcript, with a warning that names `source` if it has several.
        """
        reference = self.reference
        transcript_indices = reference.find_indices_by_id(names)
        other_names = names.filter(transcript_indices.is_null()).unique()
        if not len(other_names):
            return transcript_indices
        other_indices = reference.find_indices_by_any_name(other_names)
        if not other_indices.count():
            return transcript_indices
        indices_from_genes = other_indices.filter(reference.is_gene_name(other_names, other_indices)).to_numpy()
        isoform_counts = np.bincount(reference.select_canonical_transcripts())
        ambiguous_indices = np.unique(indices_from_genes[isoform_counts[indices_from_genes] > 1])
        if len(ambiguous_indices):
            gene_names = format_truncated_list(reference.gene_names.gather(ambiguous_indices))
            warn(
                f"{source}: genes with several transcripts were matched to the longest; specify the transcript or "
                f"protein if the residue positions refer to another isoform ({gene_names})"
            )
        return transcript_indices.fill_null(names.replace_strict(other_names, other_indices, default=None))

    def _compare_peptides(self, rows: pl.DataFrame) -> tuple[BoolArray, BoolArray]:
        """Compare each region's `peptides` with the reference protein, and return `(is_confirmed, is_contradicted)`.

        A region is confirmed if it contains all its comma-separated peptides, and contradicted if it lacks one. A row
        that lists no peptides is neither. If almost no row is confirmed, none is contradicted.
        """
        is_confirmed, lists_peptides = np.zeros((2, len(rows)), np.bool_)
        if "peptides" in rows.columns:
            lists_peptides = rows["peptides"].str.contains(_PEPTIDE_LIST_PATTERN).fill_null(False).to_numpy()
        if lists_peptides.any():
            peptide_rows = rows.filter(lists_peptides)
            region_sequences = extract_peptides(peptide_rows, self.reference)
            is_confirmed[lists_peptides] = [
                all(peptide in region_sequence for peptide in peptide_list.split(","))
                for peptide_list, region_sequence in zip(peptide_rows["peptides"], region_sequences, strict=True)
            ]
        is_peptide_column = _MAX_ROWS_PER_CONFIRMED_PEPTIDE * is_confirmed.sum() > lists_peptides.sum()
        return is_confirmed, lists_peptides & ~is_confirmed & is_peptide_column

    @property
    def _is_eligible(self) -> BoolArray:
        """For each reference transcript, whether it may be analysed: a driver only with `keep_drivers`."""
        return ~self.reference.table["driver"].to_numpy() | self.keep_drivers

    @property
    def excluded_driver_count(self) -> int:
        """The number of transcripts that have a region but are excluded as drivers."""
        return int((self.has_region & ~self._is_eligible).sum())

    def get_analysed_indices(self) -> Int64Array:
        """Return the reference indices of the transcripts that have a region and are not excluded as drivers."""
        transcript_indices = np.flatnonzero(self.has_region & self._is_eligible)
        require(len(transcript_indices), "every region is in a driver gene; specify --keep-drivers to analyse them")
        return transcript_indices

    def format_warnings(self) -> list[str]:
        """Return the warnings about regions that were excluded for an unknown name or a changed protein."""
        warnings = []
        if self.unknown_names:
            name_count = format_count(len(self.unknown_names), "transcript or gene", "transcripts or genes")
            names = format_truncated_list(sorted(self.unknown_names))
            warnings.append(f"excluded the regions of {name_count} that the reference lacks ({names})")
        if self.outdated_region_locations:
            region_count = format_count(len(self.outdated_region_locations), "region")
            locations = format_truncated_list(self.outdated_region_locations)
            warnings.append(
                f"excluded {region_count} in proteins that have changed: a region overruns the protein or does not "
                f"contain its peptide ({locations})"
            )
        return warnings


def convert_spans_to_residues(spans: IntervalSet, reference: Transcripts) -> pl.DataFrame:
    """Convert genomic `spans` to residue intervals of each gene's canonical transcript.

    A residue is included if the middle base of its codon is in `spans`. The columns of the result are `chrom` (the
    transcript ID), `start` and `end`. `reference` must have gene models.
    """
    assert reference.models
    canonical_indices = np.unique(reference.select_canonical_transcripts())
    cds_segments = reference.models.cds_segments.filter(pl.col("transcript").is_in(canonical_indices))
    first_overlapping_span = np.searchsorted(spans.ends, cds_segments["start"], "right")
    first_following_span = np.searchsorted(spans.starts, cds_segments["end"])
    overlapping_segments = cds_segments.filter(first_overlapping_span < first_following_span)
    site_indices, coordinates = reference.map_cds_to_genome(overlapping_segments)
    is_middle_base = site_indices % 3 == 1
    residue_indices = site_indices[is_middle_base & spans.contains(coordinates)] // 3
    residue_intervals = IntervalSet.from_intervals(residue_indices, residue_indices + 1)
    transcript_indices = np.searchsorted(reference.offsets, 3 * residue_intervals.starts, "right") - 1
    protein_offsets = reference.offsets[transcript_indices] // 3
    return pl.DataFrame(
        {
            "chrom": reference.table["id"].gather(transcript_indices),
            "start": residue_intervals.starts - protein_offsets,
            "end": residue_intervals.ends - protein_offsets,
        }
    )
