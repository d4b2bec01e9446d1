"""Writing motifs in the MEME, JASPAR and HOMER formats."""

from collections.abc import Iterable
from decimal import Decimal
from typing import TextIO

import numpy as np

from bychance.arrays import Float64Array
from bychance.sequences.motif import KnownMotif, format_consensus

_JASPAR_MIN_SITE_COUNT = 2
"""Columns that sum to less would be read back as probabilities."""
_HOMER_MIN_PROBABILITY = 0.001
_HOMER_THRESHOLD_FRACTION = 0.6
"""The detection threshold as a fraction of the motif's maximum score."""


def _format_meme_evalue(log10_evalue: float | None) -> str:
    """Format the E-value field, which MEME's parsers require; 0 means unknown. `Decimal` avoids float underflow."""
    if log10_evalue is None:
        return "0"
    return f"{Decimal(10) ** Decimal(log10_evalue):.2e}"


def _write_probabilities(matrix: Float64Array, separator: str, handle: TextIO) -> None:
    """Write one line for each motif column of `matrix`."""
    for column in matrix:
        handle.write(separator.join(f"{probability:.6f}" for probability in column) + "\n")


def write_meme(
    motifs: Iterable[KnownMotif], symbols: str, background_frequencies: Float64Array, both_strands: bool, handle: TextIO
) -> None:
    """Write `motifs` in MEME's minimal text format. `symbols` is ACGT, or ACGU for RNA, which has no strands line."""
    handle.write(f"MEME version 4\n\nALPHABET= {symbols}\n\n")
    if "U" not in symbols:
        strands = "+ -" if both_strands else "+"
        handle.write(f"strands: {strands}\n\n")
    background_text = " ".join(
        f"{symbol} {frequency:.4f}" for symbol, frequency in zip(symbols, background_frequencies, strict=True)
    )
    handle.write(f"Background letter frequencies\n{background_text}\n")
    for motif in motifs:
        handle.write(f"\nMOTIF {motif.id} {motif.name}".rstrip() + "\n")
        width = len(motif.matrix)
        site_count = max(round(motif.site_count), 1)
        evalue_text = _format_meme_evalue(motif.log10_evalue)
        handle.write(f"letter-probability matrix: alength= 4 w= {width} nsites= {site_count} E= {evalue_text}\n")
        _write_probabilities(motif.matrix, " ", handle)


def write_jaspar(motifs: Iterable[KnownMotif], handle: TextIO) -> None:
    """Write `motifs` as JASPAR count matrices, with one bracketed row for each base."""
    for motif in motifs:
        handle.write(f">{motif.id}\t{motif.name}".rstrip() + "\n")
        counts_by_base = motif.matrix.T * max(motif.site_count, _JASPAR_MIN_SITE_COUNT)
        for symbol, counts in zip(motif.symbols, counts_by_base, strict=True):
            counts_text = " ".join(f"{count:.10g}" for count in counts.round(3))
            handle.write(f"{symbol} [ {counts_text} ]\n")


def write_homer(motifs: Iterable[KnownMotif], handle: TextIO) -> None:
    """Write `motifs` in HOMER's format.

    HOMER requires non-zero probabilities, and a detection threshold as a log-odds score in nats against a uniform
    background.
    """
    for motif in motifs:
        matrix = np.maximum(motif.matrix, _HOMER_MIN_PROBABILITY)
        matrix /= matrix.sum(axis=1, keepdims=True)
        max_score = np.log(4 * matrix.max(axis=1)).sum()
        threshold = _HOMER_THRESHOLD_FRACTION * max_score
        name = f"{motif.name}/{motif.id}" if motif.name else motif.id
        handle.write(f">{format_consensus(matrix)}\t{name}\t{threshold:.6f}\n")
        _write_probabilities(matrix, "\t", handle)
