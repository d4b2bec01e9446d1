"""Building `Transcripts` from coding sequences, or from a genome and its gene models."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from bychance.arrays import Int64Array, concatenate_ranges
from bychance.errors import InputError, format_count, format_truncated_list, require, warn
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import UNKNOWN_BASE, complement_bases
from bychance.sequences.genome import (
    CHROMOSOME_STRIDE,
    GENOME_BLOCK_SIZE,
    Genome,
    normalize_chromosome_name,
    pack_bit_planes,
)
from bychance.sequences.sequence_set import SequenceSet
from bychance.sequences.transcripts import (
    MITOCHONDRIAL_CHROMOSOME_PATTERN,
    GeneModels,
    Transcripts,
    add_flanking_bases,
    strip_accession_version,
)

_MAX_INTERNAL_STOP_FRACTION = 0.3
_MAX_RIBOSOMAL_SLIP = 2
"""In bases."""
_CONTEXT_MARGIN = 2
"""The bases on each side of a transcript that the five-base context needs."""
_NON_PRIMARY_CONTIG_PATTERN = (
    r"(?i)_(alt|fix|random|patch|hap\d+)$|^(chrUn|CHR_H|HSCHR|HG\d|N[TW]_|(KI|GL|KZ|KN|KQ|KV|JH|ML|MU)\d{6})"
)


def _allocate_codes(cds_lengths: Int64Array) -> tuple[CodeArray, Int64Array]:
    """Return an array of unknown bases for coding sequences of `cds_lengths` bases, and the sequences' offsets.

    Each sequence is padded to whole codons and followed by one separator codon.
    """
    codon_counts = (cds_lengths + 2) // 3
    offsets = np.append(0, np.cumsum(3 * (codon_counts + 1)))
    return np.full(offsets[-1], UNKNOWN_BASE, np.uint8), offsets


def _build_transcript_table(identifiers: pl.DataFrame) -> pl.DataFrame:
    """Build `Transcripts.table`, with no drivers, from the columns `id`, `gene`, `symbol`, `protein` and `chrom`."""
    return identifiers.select(
        strip_accession_version(pl.col("id")),
        strip_accession_version(pl.col("gene")),
        "symbol",
        driver=False,
        protein="protein",
        mitochondrial=pl.col("chrom").str.contains(MITOCHONDRIAL_CHROMOSOME_PATTERN).fill_null(False),
    )


def _validate_reading_frames(transcripts: Transcripts, hint: str) -> None:
    """Raise an `InputError` that ends with `hint` if too many coding sequences have an internal stop codon."""
    residues = np.frombuffer(transcripts.translate_cds(), np.uint8)
    stop_offsets = 3 * np.flatnonzero(residues == ord("*"))
    transcript_indices = np.searchsorted(transcripts.offsets, stop_offsets, "right") - 1
    # The last codon and the separator codon take the final 6 bases.
    last_codon_offsets = transcripts.offsets[transcript_indices + 1] - 6
    invalid_indices = np.unique(transcript_indices[stop_offsets < last_codon_offsets])
    if len(invalid_indices) > _MAX_INTERNAL_STOP_FRACTION * len(transcripts):
        example_id = transcripts.table["id"][int(invalid_indices[0])]
        raise InputError(
            f"{transcripts.label}: {len(invalid_indices):,} of {len(transcripts):,} coding sequences, such as "
            f"{example_id}, have an internal stop codon; {hint}"
        )


def _parse_cds_titles(titles: Sequence[str]) -> pl.DataFrame:
    """Extract `id`, `gene`, `symbol`, `protein` and `chrom` from Ensembl or RefSeq FASTA titles."""
    title = pl.col("title")
    return pl.DataFrame({"title": titles}).with_columns(
        id=title.str.extract(r"^(?:lcl\|)?([^\s|]+)").fill_null(title),
        gene=title.str.extract(r"\bgene:(\S+)"),
        symbol=title.str.extract(r"\bgene_symbol:(\S+)"),
        protein=title.str.extract(r"\bprotein_id[=:]([\w.]+)"),
        chrom=title.str.extract(r"\b(?:chromosome|primary_assembly):[^:\s]*:([^:\s]+):"),
    )


def build_from_coding_sequences(
    sequences: SequenceSet, codon_table: str, label: str, mitochondrial_code: int | None = None
) -> Transcripts:
    """Build a reference named `label`, without gene models, from DNA coding `sequences`.

    Identical records with one ID are merged; different sequences with one ID raise `InputError`.
    `mitochondrial_code` is an NCBI genetic code ID, and is inferred if None.
    """
    table = _build_transcript_table(_parse_cds_titles(sequences.titles))
    first_index_by_id: dict[str, int] = {}
    for index, transcript_id in enumerate(table["id"].str.to_uppercase()):
        first_index = first_index_by_id.setdefault(transcript_id, index)
        if first_index != index and not np.array_equal(sequences[first_index], sequences[index]):
            raise InputError(f"{label}: two different sequences are named {table['id'][index]}; remove one")
    unique_indices = np.array(list(first_index_by_id.values()))
    codes, offsets = _allocate_codes(sequences.lengths[unique_indices])
    for offset, index in zip(offsets[:-1], unique_indices, strict=True):
        codes[offset : offset + sequences.lengths[index]] = np.minimum(sequences[index], UNKNOWN_BASE)
    transcripts = Transcripts(table[unique_indices], codes, offsets, codon_table, None, label)
    transcripts = transcripts.mark_mitochondrial_genes(mitochondrial_code)
    _validate_reading_frames(transcripts, "specify CDS, not cDNA, or a different --genetic-code")
    return transcripts


def _merge_features(features: pl.DataFrame) -> pl.DataFrame:
    """Merge each transcript's overlapping or adjacent GTF features into segments, in the order of transcription.

    CDS rows that overlap by one or two bases stay separate: they mark a ribosomal frameshift, at which those bases
    are read twice. The columns of the result are `transcript`, `minus`, `start` and `end`.
    """
    start = pl.col("start")
    end = pl.col("end")
    previous_end = end.cum_max().shift().over("transcript")
    is_cds = pl.col("feature") == "cds"
    has_short_overlap = (previous_end - start).is_between(1, _MAX_RIBOSOMAL_SLIP) & (end > previous_end)
    is_frameshift = has_short_overlap & is_cds & is_cds.shift()
    starts_segment = ((start > previous_end) | is_frameshift).fill_null(True)
    transcription_order = pl.when("minus").then(-start).otherwise(start)
    return (
        features.sort("transcript", "start")
        .with_columns(segment_id=starts_segment.cum_sum())
        .group_by("segment_id")
        .agg(pl.col("transcript", "minus", "start").first(), end.max())
        .sort("transcript", transcription_order)
        .drop("segment_id")
    )


def _pack_transcribed_blocks(
    features: pl.DataFrame, chromosomes: Iterable[tuple[str, CodeArray]]
) -> tuple[Genome, list[int]]:
    """Return a `Genome` of only the blocks that overlap a transcript in `features`, and its chromosomes' lengths.

    `chromosomes` yields `(name, base codes)`. Blocks of only unknown bases are omitted.
    """
    loci = features.group_by("chrom", "locus_id").agg(
        pl.col("start").min() - _CONTEXT_MARGIN, pl.col("end").max() + _CONTEXT_MARGIN
    )
    loci_by_chromosome = {normalize_chromosome_name(name): rows for (name,), rows in loci.group_by("chrom")}
    chromosome_names: list[str] = []
    chromosome_lengths = []
    packed_blocks = {}
    for name, codes in chromosomes:
        chromosome_loci = loci_by_chromosome.pop(normalize_chromosome_name(name), None)
        if chromosome_loci is None:
            continue
        first_blocks = chromosome_loci["start"].to_numpy().clip(0, len(codes)) // GENOME_BLOCK_SIZE
        last_blocks = chromosome_loci["end"].to_numpy().clip(0, len(codes)) // GENOME_BLOCK_SIZE
        block_indices = np.unique(concatenate_ranges(first_blocks, last_blocks - first_blocks + 1))
        chromosome_block_offset = len(chromosome_names) * CHROMOSOME_STRIDE // GENOME_BLOCK_SIZE
        for block_index in block_indices.tolist():
            block_start = block_index * GENOME_BLOCK_SIZE
            block = np.minimum(codes[block_start : block_start + GENOME_BLOCK_SIZE], UNKNOWN_BASE)
            if (block < UNKNOWN_BASE).any():
                padded_block = np.pad(block, (0, GENOME_BLOCK_SIZE - len(block)), constant_values=UNKNOWN_BASE)
                packed_blocks[chromosome_block_offset + block_index] = pack_bit_planes(padded_block)
        chromosome_names.append(name)
        chromosome_lengths.append(len(codes))
    return Genome(chromosome_names, packed_blocks), chromosome_lengths


def _map_features_to_genome(
    features: pl.DataFrame, genome: Genome, chromosome_lengths: Sequence[int], label: str
) -> pl.DataFrame:
    """Convert `start` and `end` to coordinates of `genome`, and add each feature's `transcript` index.

    Each transcript keeps one locus that lies entirely in `genome`: the first on a primary contig, or else the first.
    Transcripts with no such locus are excluded with a warning that names the reference `label`.
    """
    chromosome_offsets = genome.get_chromosome_offsets(features["chrom"])
    # A chromosome that the genome lacks has length 0.
    chromosome_indices = (chromosome_offsets // CHROMOSOME_STRIDE).fill_null(len(chromosome_lengths))
    mapped_features = features.with_columns(
        chromosome_offset=chromosome_offsets,
        chromosome_length=pl.Series([*chromosome_lengths, 0]).gather(chromosome_indices),
    )
    is_within_chromosome = pl.col("end") <= pl.col("chromosome_length")
    mapped_features = mapped_features.filter(is_within_chromosome.all().over("locus_id"))
    is_non_primary = pl.col("chrom").str.contains(_NON_PRIMARY_CONTIG_PATTERN)
    preferred_locus = pl.col("locus_id").sort_by(is_non_primary, "locus_id").first().over("id")
    mapped_features = mapped_features.filter(pl.col("locus_id") == preferred_locus)
    require(
        len(mapped_features),
        f"{label}: no transcript maps to the genome, including those on {features['chrom'][0]!r}; check that --genome "
        "and --gtf are from the same assembly",
    )
    unmapped_ids = sorted(set(features["id"].unique()) - set(mapped_features["id"].unique()))
    if unmapped_ids:
        unmapped_count = format_count(len(unmapped_ids), "transcript that is", "transcripts that are")
        warn(f"{label}: excluded {unmapped_count} not on the genome ({format_truncated_list(unmapped_ids)})")
    return mapped_features.with_columns(
        pl.col("start", "end") + pl.col("chromosome_offset"),
        transcript=pl.col("id").rank("dense").cast(pl.Int64) - 1,
    )


def build_from_gene_models(
    features: pl.DataFrame,
    chromosomes: Iterable[tuple[str, CodeArray]],
    codon_table: str,
    label: str,
    mitochondrial_code: int | None = None,
) -> Transcripts:
    """Build a reference named `label` by splicing the coding transcripts of the GTF `features` from `chromosomes`.

    A transcript that is annotated on several chromosomes uses the first that is primary and in the genome.
    `mitochondrial_code` is an NCBI genetic code ID, and is inferred if None.
    """
    # A locus is one transcript's annotation on one chromosome.
    features = features.with_row_index().with_columns(locus_id=pl.col("index").first().over("id", "chrom"))
    features = features.with_columns(strip_accession_version(pl.col("id")))
    features = features.filter((pl.col("feature") == "cds").any().over("locus_id"))
    genome, chromosome_lengths = _pack_transcribed_blocks(features, chromosomes)
    features = _map_features_to_genome(features, genome, chromosome_lengths, label)

    transcription_order = pl.when("minus").then(-pl.col("end")).otherwise("start")
    cds_features = features.filter(feature="cds").sort("transcript", transcription_order)
    first_cds_features = cds_features.unique("transcript", keep="first", maintain_order=True)
    # A coding sequence that starts inside a codon is padded at its 5' end, as in Ensembl's files.
    padding_lengths = -first_cds_features["phase"].to_numpy() % 3

    cds_segments = _merge_features(features.filter(pl.col("feature") != "exon"))
    transcript_indices = cds_segments["transcript"].to_numpy()
    segment_length = pl.col("end") - pl.col("start")
    cds_offset = segment_length.cum_sum().over("transcript") - segment_length + padding_lengths[transcript_indices]
    cds_segments = add_flanking_bases(cds_segments.with_columns(at=cds_offset), genome)

    segment_lengths = (cds_segments["end"] - cds_segments["start"]).to_numpy()
    cds_lengths = padding_lengths + np.bincount(transcript_indices, segment_lengths).astype(np.int64)
    codes, offsets = _allocate_codes(cds_lengths)
    models = GeneModels(genome, _merge_features(features), cds_segments)
    transcripts = Transcripts(_build_transcript_table(first_cds_features), codes, offsets, codon_table, models, label)
    chromosome_index = pl.col("start") // CHROMOSOME_STRIDE
    for (_, is_minus), strand_segments in cds_segments.group_by(chromosome_index, "minus"):
        site_indices, coordinates = transcripts.map_cds_to_genome(strand_segments)
        bases = genome.get_bases(coordinates)
        codes[site_indices] = complement_bases(bases) if is_minus else bases
    transcripts = transcripts.mark_mitochondrial_genes(mitochondrial_code)
    _validate_reading_frames(transcripts, "check that --genome and --gtf are from the same assembly")
    return transcripts


def mark_driver_genes(transcripts: Transcripts, driver_names: Sequence[str], source: str) -> Transcripts:
    """Return a copy in which `driver` marks every transcript of each gene that `driver_names` refers to.

    A name is a transcript ID, a gene ID or a gene symbol. Warn, naming `source`, if no name matches.
    """
    name_table = pl.DataFrame({"name": driver_names}, {"name": pl.String})
    names = name_table.select(strip_accession_version(pl.col("name"))).to_series()
    is_listed_by_id = pl.int_range(pl.len()).is_in(transcripts.find_indices_by_id(names).implode())
    is_listed_by_gene = pl.col("gene", "symbol").str.to_uppercase().is_in(names.str.to_uppercase().implode())
    is_listed = pl.any_horizontal(is_listed_by_id, is_listed_by_gene).fill_null(False)
    table = transcripts.table.with_columns(driver=is_listed)
    table = table.with_columns(driver=pl.col("driver").any().over(pl.coalesce("gene", "id")))
    if driver_names and not table["driver"].any():
        warn(f"{source}: no name matches a transcript or gene of the reference")
    return replace(transcripts, table=table)
