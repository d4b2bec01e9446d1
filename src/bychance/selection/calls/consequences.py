"""Annotating substitutions with their consequences for transcripts, in the Sequence Ontology terms that VEP uses.

A strand coordinate is the genome coordinate, negated on the minus strand, so that it increases along the transcript.
"""

import numpy as np
import polars as pl

from bychance.selection.calls.cds_mapping import REFERENCE_MISMATCH, UNKNOWN_CHROMOSOME, map_calls_to_cds
from bychance.selection.calls.introns import SPLICE_REGION_LENGTH
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE
from bychance.sequences.genetic_code import encode_trinucleotides
from bychance.sequences.interval_set import find_position_overlaps
from bychance.sequences.mutations import select_first_label
from bychance.sequences.transcripts import GeneModels, Transcripts

_CALL_COLUMNS = ("sample", "chrom", "pos", "ref", "alt")
ANNOTATION_COLUMNS = (
    *_CALL_COLUMNS, "gene", "symbol", "transcript", "strand", "consequence", "cdna_position", "cds_position",
    "protein_position", "amino_acids", "codons",
)  # fmt: skip
_FLANK_LENGTH = 5000
"""The number of bases beside a transcript that count as upstream or downstream."""
_SPLICE_SITE_LENGTH = 2
_EXONIC_SPLICE_REGION_LENGTH = 3
_CODON_SYMBOLS = "acgtnACGTN"
"""VEP writes the substituted base of a codon in upper case."""
_MORE_SEVERE_THAN_SPLICE_REGION_PATTERN = "^(missense|stop_gained|stop_lost|start_lost)"


def _decode_rows(codes: CodeArray, symbols: str) -> pl.Series:
    """Convert each row of the 2-D array `codes` to a string, in which code `i` is `symbols[i]`."""
    characters = np.frombuffer(symbols.encode(), np.uint8)[codes]
    byte_strings = characters.view(f"S{codes.shape[1]}").ravel()
    return pl.Series(byte_strings).cast(pl.String)


def _annotate_coding_hits(hits: pl.DataFrame, reference: Transcripts) -> pl.DataFrame:
    """Return the consequence, codon change and amino acid change of each CDS hit from `map_calls_to_cds`.

    The columns are `row`, `transcript_index`, `codons`, `coding_term`, `cds_position`, `protein_position` and
    `amino_acids`.
    """
    cds_offsets = hits["cds_offset"].to_numpy()
    codon_positions = cds_offsets % 3
    codon_starts = reference.offsets[hits["transcript_index"]] + cds_offsets - codon_positions
    old_codons = reference.codes[codon_starts[:, None] + np.arange(3)]
    is_substituted = np.arange(3) == codon_positions[:, None]
    new_codons = np.where(is_substituted, hits["new_base"].to_numpy()[:, None], old_codons).astype(np.uint8)

    codon_tables = reference.codon_table + reference.mitochondrial_codon_table
    is_mitochondrial = reference.table["mitochondrial"].to_numpy()[hits["transcript_index"]]
    table_offsets = np.where(is_mitochondrial, len(reference.codon_table), 0)
    old_table_indices = encode_trinucleotides(*old_codons.T) + table_offsets
    new_table_indices = encode_trinucleotides(*new_codons.T) + table_offsets
    upper_case_offsets = (UNKNOWN_BASE + 1) * is_substituted
    old_codon_text = _decode_rows(old_codons + upper_case_offsets, _CODON_SYMBOLS)
    new_codon_text = _decode_rows(new_codons + upper_case_offsets, _CODON_SYMBOLS)
    hits = hits.with_columns(
        old_residue=_decode_rows(old_table_indices[:, None], codon_tables),
        new_residue=_decode_rows(new_table_indices[:, None], codon_tables),
        codons=old_codon_text + "/" + new_codon_text,
    )

    old_residue = pl.col("old_residue")
    new_residue = pl.col("new_residue")
    cds_offset = pl.col("cds_offset")
    term_conditions = {
        "coding_sequence_variant": old_residue == "X",
        "start_lost": (cds_offset < 3) & (old_residue == "M"),
        "stop_retained_variant": (old_residue == "*") & (new_residue == "*"),
        "stop_lost": old_residue == "*",
        "stop_gained": new_residue == "*",
        "synonymous_variant": old_residue == new_residue,
        "missense_variant": pl.lit(True),
    }
    return hits.select(
        "row",
        "transcript_index",
        "codons",
        coding_term=select_first_label(term_conditions),
        cds_position=cds_offset + 1,
        protein_position=cds_offset // 3 + 1,
        amino_acids=pl.when(old_residue == new_residue).then(old_residue).otherwise(old_residue + "/" + new_residue),
    )


def _build_transcript_features(models: GeneModels) -> pl.DataFrame:
    """Return a row for each exon, intron, upstream flank and downstream flank, with its type in `feature`.

    `strand_start`, `strand_end`, `cds_start`, `previous_exon_end` and `next_exon_start` are strand coordinates. In an
    exon, a strand coordinate plus `cdna_shift` is the 0-based cDNA position.
    """
    to_strand_start = pl.when("minus").then(1 - pl.col("end")).otherwise("start")
    to_strand_end = pl.when("minus").then(1 - pl.col("start")).otherwise("end")
    cds_starts = models.cds_segments.group_by("transcript").agg(cds_start=to_strand_start.min())
    exons = models.exons.select("transcript", "minus", strand_start=to_strand_start, strand_end=to_strand_end)
    exons = exons.join(cds_starts, on="transcript", maintain_order="left")

    start = pl.col("strand_start")
    end = pl.col("strand_end")
    exons = exons.with_columns(
        cdna_shift=(end - start).cum_sum().over("transcript") - end,
        previous_exon_end=end.shift().over("transcript"),
        next_exon_start=start.shift(-1).over("transcript"),
    )
    is_first_exon = pl.col("previous_exon_end").is_null()
    is_last_exon = pl.col("next_exon_start").is_null()
    introns = exons.filter(~is_last_exon).with_columns(
        feature=pl.lit("intron"), strand_start=end, strand_end="next_exon_start"
    )
    upstream_flanks = exons.filter(is_first_exon).with_columns(
        feature=pl.lit("upstream"), strand_start=start - _FLANK_LENGTH, strand_end=start
    )
    downstream_flanks = exons.filter(is_last_exon).with_columns(
        feature=pl.lit("downstream"), strand_start=end, strand_end=end + _FLANK_LENGTH
    )
    return pl.concat([exons.with_columns(feature=pl.lit("exon")), introns, upstream_flanks, downstream_flanks])


def _annotate_feature_overlaps(calls: pl.DataFrame, features: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each call and each of the transcript `features` that contains it.

    The columns are `row`, `transcript_index`, `strand` (1 or -1), `noncoding_term` (the consequence if the call is
    outside the CDS), `in_splice_region` and `cdna_position`.
    """
    overlaps_by_strand = []
    for (is_minus,), strand_features in features.group_by("minus"):
        strand_sign = -1 if is_minus else 1
        strand_coordinates = calls["coordinate"].to_numpy() * strand_sign
        feature_indices, call_indices = find_position_overlaps(
            strand_features["strand_start"].to_numpy(), strand_features["strand_end"].to_numpy(), strand_coordinates
        )
        overlaps = strand_features[feature_indices].with_columns(
            row=calls["row"][call_indices], strand_coordinate=strand_coordinates[call_indices]
        )
        overlaps_by_strand.append(overlaps)

    coordinate = pl.col("strand_coordinate")
    feature = pl.col("feature")
    in_exon = feature == "exon"
    in_intron = feature == "intron"
    distance_from_start = coordinate - pl.col("strand_start")
    distance_to_end = pl.col("strand_end") - 1 - coordinate
    follows_intron = (distance_from_start < _EXONIC_SPLICE_REGION_LENGTH) & pl.col("previous_exon_end").is_not_null()
    precedes_intron = (distance_to_end < _EXONIC_SPLICE_REGION_LENGTH) & pl.col("next_exon_start").is_not_null()
    in_exonic_splice_region = in_exon & (follows_intron | precedes_intron)
    boundary_distance = pl.min_horizontal(distance_from_start, distance_to_end)
    in_intronic_splice_region = in_intron & boundary_distance.is_between(_SPLICE_SITE_LENGTH, SPLICE_REGION_LENGTH - 1)
    term_conditions = {
        "splice_donor_variant": in_intron & (distance_from_start < _SPLICE_SITE_LENGTH),
        "splice_acceptor_variant": in_intron & (distance_to_end < _SPLICE_SITE_LENGTH),
        "intron_variant": in_intron,
        "5_prime_UTR_variant": in_exon & (coordinate < pl.col("cds_start")),
        "3_prime_UTR_variant": in_exon,
        "upstream_gene_variant": feature == "upstream",
        "downstream_gene_variant": feature == "downstream",
    }
    return pl.concat(overlaps_by_strand).select(
        "row",
        transcript_index="transcript",
        strand=1 - 2 * pl.col("minus").cast(pl.Int64),
        noncoding_term=select_first_label(term_conditions),
        in_splice_region=in_exonic_splice_region | in_intronic_splice_region,
        cdna_position=pl.when(in_exon).then(pl.col("cdna_shift") + coordinate + 1),
    )


def annotate_consequences(
    calls: pl.DataFrame, reference: Transcripts, models: GeneModels
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the annotations, and `calls` with the reason in `fault` for each call that was not annotated.

    The annotations have `ANNOTATION_COLUMNS`, and a row for each usable call and each transcript within 5 kb of it.
    A call with no such transcript has one intergenic row.
    """
    hits = map_calls_to_cds(calls, reference)
    mismatched_rows = hits.filter(~pl.col("matches_reference"))["row"]
    rejection_conditions = {
        REFERENCE_MISMATCH: pl.col("row").is_in(mismatched_rows.implode()),
        UNKNOWN_CHROMOSOME: pl.col("coordinate").is_null(),
    }
    calls = calls.with_columns(fault=select_first_label(rejection_conditions, "fault"))
    usable_calls = calls.filter(pl.col("fault").is_null())

    key_columns = ["row", "transcript_index"]
    overlaps = _annotate_feature_overlaps(usable_calls, _build_transcript_features(models))
    overlaps = overlaps.join(_annotate_coding_hits(hits, reference), on=key_columns, how="left")
    annotations = usable_calls.select("row", *_CALL_COLUMNS).join(overlaps, on="row", how="left").sort(key_columns)

    term = pl.coalesce("coding_term", "noncoding_term", pl.lit("intergenic_variant"))
    # VEP lists terms in decreasing order of severity.
    terms_with_splice_region = (
        pl.when(term.str.contains(_MORE_SEVERE_THAN_SPLICE_REGION_PATTERN))
        .then(term + ",splice_region_variant")
        .otherwise("splice_region_variant," + term)
    )
    transcript_indices = annotations["transcript_index"]
    annotations = annotations.with_columns(
        consequence=pl.when("in_splice_region").then(terms_with_splice_region).otherwise(term),
        transcript=reference.table["id"].gather(transcript_indices),
        gene=reference.table["gene"].gather(transcript_indices),
        symbol=reference.table["symbol"].gather(transcript_indices),
    )
    return annotations.select(ANNOTATION_COLUMNS), calls
