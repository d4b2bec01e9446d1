"""The pairwise view: alignments formatted as human-readable text."""

from collections.abc import Iterator
from itertools import islice, product
from typing import Any

import polars as pl

from bychance.sequences.alphabet import DNA
from bychance.sequences.matrix import SubstitutionMatrix

_COLUMNS_PER_BLOCK = 60
_LABEL_WIDTH = 6
_MIN_FLOAT_LOG10 = -300


def build_midline_symbols(matrix: SubstitutionMatrix) -> dict[tuple[str, str], str]:
    """Map each identical or similar (query, target) residue pair to the symbol between them in an alignment.

    Identical pairs show `|` for DNA and the residue for proteins. Other pairs with a positive score show `+`.
    """
    alphabet = matrix.alphabet
    midline_symbols = {}
    for (query_code, query_symbol), (target_code, target_symbol) in product(enumerate(alphabet.symbols), repeat=2):
        if alphabet.identity_table[query_code, target_code]:
            midline_symbols[query_symbol, target_symbol] = "|" if alphabet is DNA else query_symbol
        elif matrix.scores[query_code, target_code] > 0:
            midline_symbols[query_symbol, target_symbol] = "+"
    return midline_symbols


def format_pairwise_view(hits: pl.DataFrame, summary: pl.DataFrame, matrix: SubstitutionMatrix) -> Iterator[str]:
    """Yield the text of the pairwise view of `hits`, grouped by query and then by target.

    `summary` has one row per query, in the order of `hits`, with its number of hit rows in `alignments`.
    """
    midline_symbols = build_midline_symbols(matrix)
    hit_rows = hits.iter_rows(named=True)
    for query in summary.iter_rows(named=True):
        masked_text = f", {query['masked']} masked" if query["masked"] else ""
        yield f"Query {query['qseqid']} ({query['qlen']} letters{masked_text})\n\n"
        if not query["alignments"]:
            yield "  No hits.\n\n"
        target_index = None
        for hit in islice(hit_rows, query["alignments"]):
            if hit["sindex"] != target_index:
                target_index = hit["sindex"]
                yield f"> {hit['stitle']} ({hit['slen']} letters)\n\n"
            yield from _format_hit_statistics(hit, is_dna=matrix.alphabet is DNA)
            yield from format_alignment_blocks(hit, midline_symbols)


def _format_column_fraction(label: str, column_count: int, alignment_length: int) -> str:
    return f"{label} {column_count}/{alignment_length} ({column_count / alignment_length:.0%})"


def _format_hit_statistics(hit: dict[str, Any], is_dna: bool) -> Iterator[str]:
    """Yield the two lines above the alignment of `hit`: its scores and significance, then its column counts."""
    score_text = f"Score {hit['score']}"
    if hit["maskedscore"] != hit["score"]:
        score_text += f", {hit['maskedscore']} after masking"
    evalue_text = format_from_log10(hit["log10evalue"])
    yield f"  {score_text} ({hit['bitscore']:.1f} bits), E-value {evalue_text}, posterior {hit['posterior']:.3g}\n"

    fields = [
        _format_column_fraction("Identities", hit["nident"], hit["length"]),
        _format_column_fraction("gaps", hit["gaps"], hit["length"]),
    ]
    if is_dna:
        fields.append(f"strand {hit['sstrand']}")
    else:
        fields.append(_format_column_fraction("positives", hit["positive"], hit["length"]))
    if hit["frameshifts"] != "none":
        fields.append(f"frameshifts at {hit['frameshifts']}")
    yield f"  {', '.join(fields)}\n\n"


def format_from_log10(log10_value: float) -> str:
    """Format 10^`log10_value` to three significant digits, or as a power of ten if it could underflow a float."""
    if log10_value > _MIN_FLOAT_LOG10:
        return f"{10**log10_value:.3g}"
    return f"1e{log10_value:.0f}"


def _count_residues_before(aligned_sequence: str, column_index: int, is_translated: bool) -> int:
    r"""Return the number of sequence positions that the first `column_index` columns of `aligned_sequence` consume.

    A translated residue consumes three bases. The frameshift marks `\` and `/` add and subtract one base.
    """
    forward_shift_count = aligned_sequence.count("\\", 0, column_index)
    backward_shift_count = aligned_sequence.count("/", 0, column_index)
    gap_count = aligned_sequence.count("-", 0, column_index)
    column_count = min(column_index, len(aligned_sequence))
    residue_count = column_count - forward_shift_count - backward_shift_count - gap_count
    positions_per_residue = 3 if is_translated else 1
    return positions_per_residue * residue_count + forward_shift_count - backward_shift_count


def _compute_block_range(hit: dict[str, Any], column_prefix: str, start_column: int) -> tuple[int, int]:
    """Return the first and last 1-based sequence positions in the block of `hit` that starts at `start_column`.

    `column_prefix` is `q` for the query or `s` for the target. Positions decrease on the minus strand.
    """
    aligned_sequence = hit[f"{column_prefix}seq"]
    alignment_start = hit[f"{column_prefix}start"]
    frame = hit[f"{column_prefix}frame"]
    is_minus_strand = frame < 0 or (column_prefix == "s" and hit["sstrand"] == "minus")
    direction = -1 if is_minus_strand else 1
    start_offset = _count_residues_before(aligned_sequence, start_column, bool(frame))
    end_offset = _count_residues_before(aligned_sequence, start_column + _COLUMNS_PER_BLOCK, bool(frame))
    return alignment_start + direction * start_offset, alignment_start + direction * (end_offset - 1)


def format_alignment_blocks(hit: dict[str, Any], midline_symbols: dict[tuple[str, str], str]) -> Iterator[str]:
    """Yield the alignment of `hit` in blocks of `_COLUMNS_PER_BLOCK` columns: query line, midline and target line."""
    position_width = len(str(max(hit["qstart"], hit["qend"], hit["sstart"], hit["send"])))

    def format_line(label: str, first_position: int | str, symbols: str, last_position: int | str) -> str:
        return f"  {label:{_LABEL_WIDTH}} {first_position:>{position_width}} {symbols} {last_position}".rstrip()

    for start_column in range(0, hit["length"], _COLUMNS_PER_BLOCK):
        query_segment = hit["qseq"][start_column : start_column + _COLUMNS_PER_BLOCK]
        target_segment = hit["sseq"][start_column : start_column + _COLUMNS_PER_BLOCK]
        midline = "".join(midline_symbols.get(pair, " ") for pair in zip(query_segment, target_segment, strict=True))
        query_first, query_last = _compute_block_range(hit, "q", start_column)
        target_first, target_last = _compute_block_range(hit, "s", start_column)
        query_line = format_line("Query", query_first, query_segment, query_last)
        middle_line = format_line("", "", midline, "")
        target_line = format_line("Target", target_first, target_segment, target_last)
        yield f"{query_line}\n{middle_line}\n{target_line}\n\n"
