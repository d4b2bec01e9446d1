"""Coding sequences (CDS), and their mapping to a genome."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from bychance.arrays import BoolArray, Int64Array, concatenate_ranges
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.dna_block import complement_bases
from bychance.sequences.genetic_code import build_codon_table, encode_codons, encode_trinucleotides, translate_codons
from bychance.sequences.genome import CHROMOSOME_STRIDE, Genome

MITOCHONDRIAL_CHROMOSOME_PATTERN = (
    r"(?i)^(chr)?(M|MT|MtDNA|Mito|mitochondrion_genome|NC_012920(\.\d)?|NC_005089(\.\d)?)$"
)
_MITOCHONDRIAL_SYMBOL_PATTERN = r"(?i)^mt[-:](ND\d|CO[I\d]|ATP|CYT?-?B)"
_VERTEBRATE_MITOCHONDRIAL_CODE = 2
_INVERTEBRATE_MITOCHONDRIAL_CODE = 5

_FLANK_OFFSETS = (-3, -2, -1, 1, 2, 3, 4, 5, 6)
"""Offsets along the transcript: -1 is the base before a CDS segment, and 1 is the base after it."""
_ESSENTIAL_SPLICE_SITE_OFFSETS = (-2, -1, 1, 2, 5)
"""The flank offsets of the essential splice sites, as in Martincorena et al. 2017."""
_MIN_INTRON_LENGTH = 10
_VERSION_SUFFIX_PATTERN = r"\.\d+$"


def strip_accession_version(names: pl.Expr) -> pl.Expr:
    """Remove the version suffix from Ensembl IDs and RefSeq mRNA accessions in `names`.

    Other names are unchanged, because their numeric suffix may identify an isoform.
    """
    return names.str.replace(r"(?i)^(ENS[A-Z]*\d+|[NX]M_\d+)\.\d+(_\d+)?$", "$1")


def _normalize_alias(names: pl.Expr) -> pl.Expr:
    """Convert gene or protein `names` to lookup keys: upper case, without Ensembl or RefSeq version suffixes."""
    upper_case_names = strip_accession_version(names.cast(pl.String)).str.to_uppercase()
    return upper_case_names.str.replace(r"^([NX]P_\d+)\.\d+$", "$1")


@dataclass(frozen=True, eq=False)
class GeneModels:
    """The genomic structure of transcripts.

    Both tables are in transcript order, with the columns `transcript` (an index), `minus` (the strand), and the genome
    coordinates `start` and `end`.
    """

    genome: Genome
    exons: pl.DataFrame
    cds_segments: pl.DataFrame
    """The coding part of each exon, including the stop codon. `at` is the segment's offset in its CDS, and `flank-3` to
    `flank6` are its flanking bases on the transcript's strand."""


def add_flanking_bases(cds_segments: pl.DataFrame, genome: Genome) -> pl.DataFrame:
    """Add the columns `flank-3` to `flank6`: the codes of the bases next to each segment, on its own strand."""
    starts = cds_segments["start"].to_numpy()
    ends = cds_segments["end"].to_numpy()
    is_minus = cds_segments["minus"].to_numpy()
    coordinates = [_compute_flank_coordinates(starts, ends, is_minus, offset) for offset in _FLANK_OFFSETS]
    plus_strand_bases = genome.get_bases(np.stack(coordinates))
    flanks = np.where(is_minus, complement_bases(plus_strand_bases), plus_strand_bases)
    return cds_segments.with_columns(
        pl.Series(f"flank{offset}", bases) for offset, bases in zip(_FLANK_OFFSETS, flanks, strict=True)
    )


def _compute_flank_coordinates(starts: Int64Array, ends: Int64Array, is_minus: BoolArray, offset: int) -> Int64Array:
    """Return the genome coordinate `offset` bases downstream of each segment [start, end), or upstream if negative."""
    is_left_of_segment = is_minus == (offset > 0)
    return np.where(is_left_of_segment, starts - abs(offset), ends - 1 + abs(offset))


@dataclass(frozen=True, eq=False)
class Transcripts:
    """Concatenated coding sequences. CDS k starts at `codes[offsets[k]]`.

    Each CDS consists of complete codons, and is followed by one unknown codon as a separator.
    """

    table: pl.DataFrame = field(repr=False)
    """One row per transcript: `id`, `gene`, `symbol`, `protein` (an ID), and the flags `driver` and `mitochondrial`."""
    codes: CodeArray = field(repr=False)
    offsets: Int64Array = field(repr=False)
    codon_table: str = field(repr=False)
    """The nuclear genetic code, from `build_codon_table`."""
    models: GeneModels | None = field(repr=False)
    """None if the reference was built from coding sequences alone."""
    label: str
    """A description of the reference's source."""
    mitochondrial_codon_table: str = field(repr=False, default="")

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def codon_counts(self) -> Int64Array:
        """The number of codons in each CDS, excluding its separator."""
        return np.diff(self.offsets) // 3 - 1

    def translate_cds(self) -> bytes:
        """Return one amino acid symbol per codon in `codes`, using the mitochondrial code where it applies."""
        codons = encode_codons(self.codes)
        amino_acids = bytearray(translate_codons(codons, self.codon_table))
        for codon_slice in self.get_mitochondrial_codon_slices():
            amino_acids[codon_slice] = translate_codons(codons[codon_slice], self.mitochondrial_codon_table)
        return bytes(amino_acids)

    def get_mitochondrial_codon_slices(self) -> list[slice]:
        """Return the range of codon indices of each mitochondrial transcript, including its separator."""
        transcript_indices = np.flatnonzero(self.table["mitochondrial"])
        return [slice(self.offsets[index] // 3, self.offsets[index + 1] // 3) for index in transcript_indices]

    def mark_mitochondrial_genes(self, genetic_code: int | None = None) -> Transcripts:
        """Return a copy that flags mitochondrial genes, recognized by chromosome or symbol, and has their codon table.

        `genetic_code` is the NCBI table number for those genes. By default the table with the fewest internal stop
        codons is used; ties prefer the vertebrate mitochondrial, then the nuclear, then the invertebrate one.
        """
        has_mitochondrial_symbol = pl.col("symbol").str.contains(_MITOCHONDRIAL_SYMBOL_PATTERN).fill_null(False)
        is_mitochondrial = pl.col("mitochondrial") | has_mitochondrial_symbol
        if self.models:
            chromosome_names = pl.Series(self.models.genome.chromosomes)
            chromosome_indices = np.flatnonzero(chromosome_names.str.contains(MITOCHONDRIAL_CHROMOSOME_PATTERN))
            is_on_mitochondrion = (pl.col("start") // CHROMOSOME_STRIDE).is_in(chromosome_indices)
            transcript_indices = self.models.cds_segments.filter(is_on_mitochondrion)["transcript"]
            is_mitochondrial |= pl.int_range(pl.len()).is_in(transcript_indices.implode())
        marked_transcripts = replace(self, table=self.table.with_columns(mitochondrial=is_mitochondrial))
        codon_slices = marked_transcripts.get_mitochondrial_codon_slices()
        if not codon_slices:
            return self

        # The last two codons of a slice are the stop codon and the separator.
        internal_codons = np.concatenate(
            [encode_codons(self.codes[3 * codons.start : 3 * (codons.stop - 2)]) for codons in codon_slices]
        )
        if genetic_code:
            candidate_tables = [build_codon_table(genetic_code)]
        else:
            candidate_tables = [
                build_codon_table(_VERTEBRATE_MITOCHONDRIAL_CODE),
                self.codon_table,
                build_codon_table(_INVERTEBRATE_MITOCHONDRIAL_CODE),
            ]
        best_table = min(candidate_tables, key=lambda table: translate_codons(internal_codons, table).count(b"*"))
        return replace(marked_transcripts, mitochondrial_codon_table=best_table)

    def find_splice_sites(self) -> pl.DataFrame:
        """Return the essential splice sites of the introns between coding exons. Requires `models`.

        The columns are `transcript`, `minus`, the genome `coordinate`, and `context`: the site's trinucleotide on the
        transcript's strand, as encoded by `encode_trinucleotides`.
        """
        assert self.models
        segments = self.models.cds_segments
        if f"flank{_FLANK_OFFSETS[0]}" not in segments.columns:
            # Version 1 of the reference format stores fewer flanking bases, but does store the genome.
            segments = add_flanking_bases(segments, self.models.genome)
        start_offsets, lengths = self.locate_cds_segments(segments)
        transcript_indices = segments["transcript"].to_numpy()
        starts = segments["start"].to_numpy()
        ends = segments["end"].to_numpy()
        is_minus = segments["minus"].to_numpy()
        distances_to_next = np.maximum(starts[1:] - ends[:-1], starts[:-1] - ends[1:])
        is_same_transcript = transcript_indices[1:] == transcript_indices[:-1]
        is_intron = is_same_transcript & (distances_to_next >= _MIN_INTRON_LENGTH)

        site_tables = []
        for site_offset in _ESSENTIAL_SPLICE_SITE_OFFSETS:
            is_donor = site_offset > 0
            if is_donor:
                boundary_bases = self.codes[start_offsets + lengths - 1]
                has_adjacent_intron = np.append(is_intron, False)
            else:
                boundary_bases = self.codes[start_offsets]
                has_adjacent_intron = np.append(False, is_intron)
            # Offset 0 is not a flank, but the segment's own base at the boundary.
            context_bases = [
                segments[f"flank{offset}"].to_numpy() if offset else boundary_bases
                for offset in (site_offset - 1, site_offset, site_offset + 1)
            ]
            sites = segments.select("transcript", "minus").with_columns(
                coordinate=_compute_flank_coordinates(starts, ends, is_minus, site_offset),
                context=encode_trinucleotides(*context_bases),
            )
            site_tables.append(sites.filter(has_adjacent_intron))
        return pl.concat(site_tables).sort("transcript", "coordinate")

    @cached_property
    def _id_lookup_tables(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Two tables from an upper-case transcript ID (`name`) to its `transcript_index`.

        The first contains the exact IDs. The second adds the IDs without a version suffix, where these are unique.
        """
        exact_ids = self.table.select(name=pl.col("id").str.to_uppercase(), transcript_index=pl.int_range(pl.len()))
        unversioned_ids = exact_ids.with_columns(pl.col("name").str.replace(_VERSION_SUFFIX_PATTERN, ""))
        unambiguous_ids = unversioned_ids.filter(pl.col("name").is_unique())
        return exact_ids, pl.concat([exact_ids, unambiguous_ids]).unique("name", keep="first")

    def find_indices_by_id(self, transcript_ids: pl.Series) -> pl.Series:
        """Return the index of the transcript with each of `transcript_ids`, or null if there is none.

        Matching ignores case, and a version suffix that only one of the two IDs has.
        """
        # Run-length encoding lets consecutive equal IDs share one lookup.
        runs = transcript_ids.cast(pl.String).rle().struct.unnest()
        normalized_id = strip_accession_version(pl.col("value")).str.to_uppercase()
        exact_ids, all_ids = self._id_lookup_tables
        matches = (
            runs.select(name=normalized_id, unversioned_name=normalized_id.str.replace(_VERSION_SUFFIX_PATTERN, ""))
            .join(all_ids, on="name", how="left", maintain_order="left")
            .join(exact_ids, left_on="unversioned_name", right_on="name", how="left", maintain_order="left")
        )
        transcript_indices = matches["transcript_index"].fill_null(matches["transcript_index_right"])
        run_indices = np.repeat(np.arange(len(runs)), runs["len"].to_numpy())
        return transcript_indices.gather(run_indices)

    @property
    def gene_names(self) -> pl.Series:
        """Each transcript's gene symbol, falling back to its gene ID and then to its own ID."""
        return self.table.select(pl.coalesce("symbol", "gene", "id")).to_series()

    def select_canonical_transcripts(self, preferred_indices: Int64Array | None = None) -> Int64Array:
        """Return, for each transcript, the index of its gene's canonical transcript.

        That is the gene's longest CDS among `preferred_indices`, or its longest CDS overall if none is preferred.
        """
        if preferred_indices is None:
            return self._default_canonical_indices
        return self._compute_canonical_indices(preferred_indices)

    @cached_property
    def _default_canonical_indices(self) -> Int64Array:
        """For each transcript, the index of the longest CDS of its gene."""
        return self._compute_canonical_indices(np.empty(0, np.int64))

    def _compute_canonical_indices(self, preferred_indices: Int64Array) -> Int64Array:
        """Return, for each transcript, the index of the top-ranked transcript of its gene.

        Transcripts are ranked by membership in `preferred_indices`, then by CDS length, then by lowest index.
        """
        transcripts = self.table.select(gene=pl.coalesce("symbol", "gene", "id"), codon_count=self.codon_counts)
        index = pl.col("index")
        sort_keys = index.is_in(preferred_indices), "codon_count", -index.cast(pl.Int64)
        canonical_indices = transcripts.with_row_index().select(index.sort_by(sort_keys).last().over("gene"))
        return canonical_indices.to_series().to_numpy().astype(np.int64)

    def find_indices_by_any_name(self, names: pl.Series) -> pl.Series:
        """Return the index of the transcript that each of `names` identifies, or null if there is none.

        A name may be a transcript ID, a protein ID, or a gene ID or symbol, which selects the canonical transcript.
        """
        indices_by_id = self.find_indices_by_id(names)
        if not indices_by_id.has_nulls():
            return indices_by_id
        aliases = pl.DataFrame({"name": names}).select(_normalize_alias(pl.col("name")))
        matches = aliases.join(self._alias_lookup_table, on="name", how="left", maintain_order="left")
        return indices_by_id.fill_null(matches["transcript_index"])

    @cached_property
    def _alias_lookup_table(self) -> pl.DataFrame:
        """A table from each normalized protein ID, gene ID and gene symbol (`name`) to its `transcript_index`."""
        canonical_indices = self.select_canonical_transcripts()
        indices_by_column = {"protein": np.arange(len(self)), "gene": canonical_indices, "symbol": canonical_indices}
        aliases = pl.concat(
            self.table.select(name=pl.col(column).cast(pl.String), transcript_index=indices)
            for column, indices in indices_by_column.items()
        )
        return aliases.with_columns(_normalize_alias(pl.col("name"))).drop_nulls().unique("name", keep="first")

    def is_gene_name(self, names: pl.Series, transcript_indices: pl.Series) -> pl.Series:
        """Return whether each of `names` is the gene ID or symbol of the corresponding one of `transcript_indices`."""
        gene_identifiers = self.table.select(pl.col("gene", "symbol").cast(pl.String).gather(transcript_indices))
        normalized_name = strip_accession_version(pl.lit(names)).str.to_uppercase()
        is_match = pl.any_horizontal(pl.all().str.to_uppercase() == normalized_name).fill_null(False)
        return gene_identifiers.select(is_match).to_series()

    def take(self, transcript_indices: Int64Array) -> Transcripts:
        """Return the transcripts at the ascending `transcript_indices`, renumbered from 0."""
        models = self.models
        if models:
            new_indices = np.arange(len(transcript_indices))
            renumbered = pl.col("transcript").replace_strict(transcript_indices, new_indices, default=None)
            exons = models.exons.with_columns(renumbered).drop_nulls("transcript")
            cds_segments = models.cds_segments.with_columns(renumbered).drop_nulls("transcript")
            models = GeneModels(models.genome, exons, cds_segments)
        sequences = [self.codes[self.offsets[index] : self.offsets[index + 1]] for index in transcript_indices]
        offsets = np.append(0, np.cumsum(np.diff(self.offsets)[transcript_indices]))
        table = self.table[transcript_indices]
        return replace(self, table=table, codes=np.concatenate(sequences), offsets=offsets, models=models)

    def locate_cds_segments(self, cds_segments: pl.DataFrame) -> tuple[Int64Array, Int64Array]:
        """Return the start offset in `codes` and the length of each of `cds_segments`, rows of the gene models."""
        start_offsets = self.offsets[cds_segments["transcript"].to_numpy()] + cds_segments["at"].to_numpy()
        lengths = (cds_segments["end"] - cds_segments["start"]).to_numpy()
        return start_offsets, lengths

    def map_cds_to_genome(self, cds_segments: pl.DataFrame) -> tuple[Int64Array, Int64Array]:
        """Return the index in `codes` and the genome coordinate of every base in `cds_segments`."""
        start_offsets, lengths = self.locate_cds_segments(cds_segments)
        # Minus-strand coordinates are negated, so that they also increase along the transcript.
        negated_last_coordinates = 1 - cds_segments["end"].to_numpy()
        signed_starts = np.where(cds_segments["minus"], negated_last_coordinates, cds_segments["start"].to_numpy())
        return concatenate_ranges(start_offsets, lengths), np.abs(concatenate_ranges(signed_starts, lengths))

    def get_neighbouring_bases(self, offset: int) -> CodeArray:
        """Return, for each base in `codes`, the base `offset` positions downstream, or upstream if negative.

        Across an exon boundary, this is the genomic neighbour if there are `models`, and otherwise the CDS neighbour.
        """
        neighbours = np.roll(self.codes, -offset)
        if not self.models:
            return neighbours
        segments = self.models.cds_segments
        start_offsets, lengths = self.locate_cds_segments(segments)
        for boundary_distance in range(abs(offset)):
            if offset < 0:
                base_indices = start_offsets + boundary_distance
                flank_offset = offset + boundary_distance
            else:
                base_indices = start_offsets + (lengths - 1 - boundary_distance)
                flank_offset = offset - boundary_distance
            flanking_bases = segments[f"flank{flank_offset}"].to_numpy()
            is_within_segment = lengths > boundary_distance
            neighbours[base_indices[is_within_segment]] = flanking_bases[is_within_segment]
        return neighbours
