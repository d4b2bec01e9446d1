"""Realigning HSPs of a protein and DNA in all three frames of their strand, and extending them at both ends.

Each HSP is realigned outwards from an anchor in its best window. A band around its path finds the frameshifts that it
spans, such as two that restore the frame. Near each end, an X-drop extension takes over and finds those beyond it.
"""

from typing import Any, NamedTuple

import numpy as np

from bychance.arrays import Int64Array
from bychance.homology.align.codons import encode_codon
from bychance.homology.model.arrays import Int32Array, RecordArray, define_record
from bychance.kernel import ensure_capacity, inlined, inner_kernel, inner_noalloc_kernel, kernel
from bychance.sequences.alphabet import INVALID_CODE, CodeArray

TRANSLATED_HSP = define_record(
    protein_index=np.int64,
    record_index=np.int64,
    is_minus=np.bool_,
    # Zero-based. The DNA position is in bases, along the strand.
    protein_start=np.int64,
    dna_start=np.int64,
    # The HSP's range of the concatenated aligned rows.
    first_column=np.int64,
    column_count=np.int64,
)
FRAMESHIFT = define_record(hsp_index=np.int64, position=np.int64, shift=np.int64)
"""One codon ends at `position` of the strand, and the next starts at `position + shift`, where `shift` is 1 or -1."""
GAP_CODE = INVALID_CODE

_ANCHOR_WINDOW_LENGTH = 11
_BAND_RADIUS = 48
"""In bases. Out of frame, an HSP's path may stray from the true diagonal."""
_MAX_OVERRUN = 40
"""An HSP often runs some codons past a frameshift, so the X-drop extension starts up to this far inside it."""
_MAX_EXTRA_BASES = 300
"""How many more bases than three for each protein residue an X-drop extension may span."""
_LINK_BITS = 26
"""A cell contains its score, and in this many low bits the index of the last frameshift on its path."""
_LINK_MASK = (1 << _LINK_BITS) - 1
_UNREACHABLE = -(1 << 30 + _LINK_BITS)
_ORIGIN = 6
"""The anchor's column. The columns before it are padding."""


class FrameshiftScoring(NamedTuple):
    """The scores and costs, all in units of raw score."""

    codon_table: CodeArray
    """The residue code of each codon code."""
    matrix: Int32Array
    gap_open: int
    gap_extend: int
    frameshift_cost: int
    max_drop: int


class _Extension(NamedTuple):
    base_count: int
    frameshifts: list[tuple[int, int]]
    """The number of bases between the anchor and each frameshift, and its shift. The farthest is first."""


@inner_noalloc_kernel
def _find_anchor(protein_row: CodeArray, dna_row: CodeArray, matrix: Int32Array) -> int:
    """Return the middle column of an alignment's best ungapped window, which is very likely in the true frame."""
    best_score = _UNREACHABLE
    anchor_column = window_start = window_score = 0
    for column in range(len(protein_row)):
        if protein_row[column] == GAP_CODE or dna_row[column] == GAP_CODE:
            window_start = column + 1
            window_score = 0
            continue
        window_score += matrix[protein_row[column], dna_row[column]]
        if column - window_start == _ANCHOR_WINDOW_LENGTH:
            window_score -= matrix[protein_row[window_start], dna_row[window_start]]
            window_start += 1
        if window_score > best_score:
            best_score = window_score
            anchor_column = (window_start + column + 1) // 2
    return anchor_column


@inner_kernel
def _build_guide(protein_row: CodeArray, dna_row: CodeArray, first_column: int, direction: int) -> Int64Array:
    """Return the bases that an alignment spans from `first_column` in `direction`, after 0, 1, 2, ... protein residues.

    It omits the end of the last ungapped run, which is left to the X-drop extension.
    """
    guide = np.empty(len(protein_row) + 1, np.int64)
    guide[0] = residue_count = base_count = run_length = 0
    for column in range(first_column, len(protein_row) if direction > 0 else -1, direction):
        has_codon = dna_row[column] != GAP_CODE
        has_residue = protein_row[column] != GAP_CODE
        run_length = run_length + 1 if has_codon and has_residue else 0
        base_count += 3 * has_codon
        if has_residue:
            residue_count += 1
            guide[residue_count] = base_count
    overrun = min(max(run_length - 1, 0), _MAX_OVERRUN)
    return guide[: residue_count + 1 - overrun]


@inner_kernel
def _translate_columns(
    bases: CodeArray, is_minus: bool, anchor: int, direction: int, max_base_count: int, codon_table: CodeArray
) -> CodeArray:
    """Return, for each column, the residue of the codon that it completes, going from `anchor` in `direction`."""
    available_count = len(bases) - anchor if direction > 0 else anchor
    base_count = min(max_base_count, available_count)
    residues = np.empty(_ORIGIN + base_count + 1, np.uint8)
    residues[: _ORIGIN + 3] = 0
    for distance in range(3, base_count + 1):
        position = anchor + distance - 3 if direction > 0 else anchor - distance
        residues[_ORIGIN + distance] = codon_table[encode_codon(bases, is_minus, position)]
    return residues


@inlined
def _select_predecessor(previous_row: Int64Array, column: int, frameshift_cost: int) -> tuple[int, int]:
    """Return the best cell from which the codon that ends at `column` can be reached, and the shift that this takes."""
    best_cell = previous_row[column - 3]
    best_shift = 0
    for shift in (-1, 1):
        cell = previous_row[column - 3 - shift] - frameshift_cost
        if cell >> _LINK_BITS > best_cell >> _LINK_BITS:
            best_cell = cell
            best_shift = shift
    return best_cell, best_shift


@inner_kernel
def _extend_from_anchor(
    protein: CodeArray, residues: CodeArray, guide: Int64Array, scoring: FrameshiftScoring
) -> _Extension:
    """Return the best alignment that starts at the first residue of `protein` and at the `_ORIGIN` of `residues`.

    It stays in a band around `guide` for as long as that lasts, and then ends where its score is highest.
    """
    gap_open = scoring.gap_open << _LINK_BITS
    gap_extend = scoring.gap_extend << _LINK_BITS
    frameshift_cost = scoring.frameshift_cost << _LINK_BITS
    column_count = len(residues)
    rows = np.empty((4, column_count), np.int64)
    rows[:] = _UNREACHABLE
    previous_row, current_row, vertical_gaps, horizontal_gaps = rows[0], rows[1], rows[2], rows[3]
    # Each link is the index of the path's previous link, the bases before a frameshift, and its shift.
    links = [(0, 0, 0)]
    previous_row[_ORIGIN] = best_cell = 0
    previous_first = previous_last = best_column = _ORIGIN
    for row in range(len(protein)):
        is_banded = row + 1 < len(guide)
        start_column = previous_first
        end_column = column_count
        if is_banded:
            start_column = max(_ORIGIN + guide[row] - _BAND_RADIUS, previous_first)
            # A row also contains the gap that precedes the next protein residue.
            guide_end = guide[min(row + 2, len(guide) - 1)]
            end_column = min(_ORIGIN + guide_end + _BAND_RADIUS + 1, column_count)
            best_cell = _UNREACHABLE
        min_cell = _UNREACHABLE // 2 if is_banded else best_cell - (scoring.max_drop << _LINK_BITS)
        scores = scoring.matrix[protein[row]]
        first_live = last_live = 0
        for column in range(start_column, end_column):
            if column > max(previous_last + 4, last_live + 3):
                break
            cell = _UNREACHABLE
            if column >= _ORIGIN + 3:
                cell, shift = _select_predecessor(previous_row, column, frameshift_cost)
                cell += int(np.int64(scores[residues[column]]) << _LINK_BITS)
                if shift and cell >= min_cell and len(links) <= _LINK_MASK:
                    links.append((cell & _LINK_MASK, column - _ORIGIN - 3 - shift, shift))
                    cell = (cell & ~_LINK_MASK) + len(links) - 1
            if cell >> _LINK_BITS > best_cell >> _LINK_BITS:
                best_cell = cell
                best_column = column
                if not is_banded:
                    min_cell = best_cell - (scoring.max_drop << _LINK_BITS)
            vertical = max(vertical_gaps[column], previous_row[column] - gap_open) - gap_extend
            horizontal = _UNREACHABLE
            if column - 3 >= start_column:
                horizontal = max(horizontal_gaps[column - 3], current_row[column - 3] - gap_open) - gap_extend
            cell = max(cell, vertical, horizontal)
            if cell < min_cell:
                cell = vertical = horizontal = _UNREACHABLE
            else:
                first_live = first_live or column
                last_live = column
            current_row[column] = cell
            vertical_gaps[column] = vertical
            horizontal_gaps[column] = horizontal
        if not first_live:
            break
        previous_row[previous_first : previous_last + 1] = _UNREACHABLE
        previous_row, current_row = current_row, previous_row
        previous_first = first_live
        previous_last = last_live

    frameshifts = []
    link_index = best_cell & _LINK_MASK
    while link_index:
        link_index, distance, shift = links[link_index]
        frameshifts.append((distance, shift))
    return _Extension(best_column - _ORIGIN, frameshifts)


@inner_kernel
def _extend_one_side(
    hsp: Any,
    protein: CodeArray,
    bases: CodeArray,
    aligned_rows: tuple[CodeArray, CodeArray],
    anchor: tuple[int, int, int],
    direction: int,
    scoring: FrameshiftScoring,
) -> _Extension:
    """Realign and extend `hsp` in `direction` from its `anchor`: a column, and its protein and DNA positions."""
    column, protein_position, dna_position = anchor
    guide = _build_guide(aligned_rows[0], aligned_rows[1], column if direction > 0 else column - 1, direction)
    remaining = np.empty(len(protein) - protein_position if direction > 0 else protein_position, np.uint8)
    for distance in range(len(remaining)):
        remaining[distance] = protein[protein_position + distance if direction > 0 else protein_position - 1 - distance]
    unguided_count = len(remaining) - (len(guide) - 1)
    max_base_count = guide[-1] + 3 * unguided_count + _MAX_EXTRA_BASES
    residues = _translate_columns(bases, hsp["is_minus"], dna_position, direction, max_base_count, scoring.codon_table)
    return _extend_from_anchor(remaining, residues, guide, scoring)


@kernel
def realign_across_frames(
    hsps: RecordArray,
    aligned_rows: tuple[CodeArray, CodeArray],
    proteins: tuple[CodeArray, Int64Array],
    dna: tuple[CodeArray, Int64Array],
    scoring: FrameshiftScoring,
) -> tuple[Int64Array, Int64Array, RecordArray]:
    """Return the start and end of each `TRANSLATED_HSP`'s new path on its strand, and the paths' `FRAMESHIFT` records.

    `aligned_rows` are the HSPs' concatenated protein rows and translated rows, with `GAP_CODE` for gaps. `proteins` and
    `dna` are codes and offsets. The frameshifts are in order of HSP and position.
    """
    protein_codes, protein_offsets = proteins
    base_codes, record_offsets = dna
    starts = np.empty(len(hsps), np.int64)
    ends = np.empty(len(hsps), np.int64)
    frameshifts = np.empty(0, FRAMESHIFT)
    frameshift_count = 0
    for hsp_index in range(len(hsps)):
        hsp = hsps[hsp_index]
        protein = protein_codes[protein_offsets[hsp["protein_index"]] : protein_offsets[hsp["protein_index"] + 1]]
        bases = base_codes[record_offsets[hsp["record_index"]] : record_offsets[hsp["record_index"] + 1]]
        columns = slice(hsp["first_column"], hsp["first_column"] + hsp["column_count"])
        protein_row = aligned_rows[0][columns]
        dna_row = aligned_rows[1][columns]
        anchor_column = _find_anchor(protein_row, dna_row, scoring.matrix)
        protein_position = hsp["protein_start"]
        dna_position = hsp["dna_start"]
        for column in range(anchor_column):
            protein_position += protein_row[column] != GAP_CODE
            dna_position += 3 * (dna_row[column] != GAP_CODE)
        anchor = (anchor_column, protein_position, dna_position)

        for direction in (-1, 1):
            extension = _extend_one_side(hsp, protein, bases, (protein_row, dna_row), anchor, direction, scoring)
            boundaries = ends if direction > 0 else starts
            boundaries[hsp_index] = dna_position + direction * extension.base_count
            new_count = len(extension.frameshifts)
            frameshifts = ensure_capacity(frameshifts, frameshift_count + new_count)
            for rank, (distance, shift) in enumerate(extension.frameshifts):
                frameshift = frameshifts[frameshift_count + (new_count - 1 - rank if direction > 0 else rank)]
                frameshift["hsp_index"] = hsp_index
                frameshift["position"] = dna_position + distance if direction > 0 else dna_position - distance - shift
                frameshift["shift"] = shift
            frameshift_count += new_count
    return starts, ends, frameshifts[:frameshift_count]
