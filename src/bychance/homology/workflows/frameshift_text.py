"""The aligned rows and CIGAR strings of translated HSPs, with a column for each frameshift."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from bychance.arrays import Int64Array
from bychance.homology.model.arrays import lengths_to_offsets, mark_group_starts
from bychance.homology.model.hsp_block import DELETION, INSERTION, MATCH
from bychance.sequences.alphabet import CodeArray

_GAP_CHARACTER = ord("-")
_EXTRA_BASE_MARK, _MISSING_BASE_MARK = b"\\/"
"""As DIAMOND writes them."""


class AlignedRows(NamedTuple):
    """The concatenated ASCII rows of some HSPs. HSP k has the columns `offsets[k]:offsets[k + 1]`."""

    protein: CodeArray
    dna: CodeArray
    offsets: Int64Array

    @classmethod
    def from_table(cls, hsps: pl.DataFrame) -> Self:
        """Read the columns `protein_seq`, `dna_seq` and `length`."""
        protein, dna = (
            np.frombuffer(hsps[name].str.join().item().encode(), np.uint8) for name in ("protein_seq", "dna_seq")
        )
        return cls(protein, dna, lengths_to_offsets(hsps["length"].to_numpy()))

    def insert_frameshifts(self, hsp_indices: Int64Array, codon_indices: Int64Array, shifts: Int64Array) -> Self:
        """Add a column for each of `shifts`, before the codon at `codon_indices` of the HSP at `hsp_indices`."""
        codon_columns = np.flatnonzero(self.dna != _GAP_CHARACTER)
        first_codons = np.searchsorted(codon_columns, self.offsets[hsp_indices])
        columns = codon_columns[first_codons + codon_indices]
        marks = np.where(shifts > 0, _EXTRA_BASE_MARK, _MISSING_BASE_MARK)
        added_counts = np.bincount(hsp_indices, minlength=len(self.offsets) - 1)
        offsets = self.offsets + lengths_to_offsets(added_counts)
        return type(self)(
            np.insert(self.protein, columns, _GAP_CHARACTER), np.insert(self.dna, columns, marks), offsets
        )

    def format_columns(self, is_dna_query: bool) -> dict[str, pl.Series]:
        """Return the table columns `protein_seq`, `dna_seq` and `cigar`."""
        return {
            "protein_seq": self._split_rows(self.protein),
            "dna_seq": self._split_rows(self.dna),
            "cigar": self._format_cigars(is_dna_query),
        }

    def _split_rows(self, characters: CodeArray) -> pl.Series:
        separated = np.insert(characters, self.offsets[1:], ord(" "))
        return pl.Series(separated.tobytes().decode().split(), dtype=pl.String)

    def _format_cigars(self, is_dna_query: bool) -> pl.Series:
        query_row, target_row = (self.dna, self.protein) if is_dna_query else (self.protein, self.dna)
        is_mark = np.isin(self.dna, (_EXTRA_BASE_MARK, _MISSING_BASE_MARK))
        conditions = [is_mark, query_row == _GAP_CHARACTER, target_row == _GAP_CHARACTER]
        steps = np.select(conditions, [self.dna, np.uint8(DELETION), np.uint8(INSERTION)], np.uint8(MATCH))
        hsp_indices = np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))
        run_starts = np.flatnonzero(mark_group_starts(hsp_indices, steps))
        runs = pl.DataFrame(
            {
                "hsp_index": hsp_indices[run_starts],
                "length": np.diff(run_starts, append=len(steps)),
                "step": pl.Series(list(steps[run_starts].tobytes().decode()), dtype=pl.String),
            }
        )
        cigars = runs.group_by("hsp_index", maintain_order=True).agg(cigar=pl.concat_str("length", "step").str.join())
        return cigars["cigar"]
