"""A small synthetic genome with spliced genes on both strands, and naive implementations to compare `dnds` with."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from Bio.Seq import Seq, reverse_complement
from helpers import generate_dna

_STOP_CODONS = ("TAA", "TAG", "TGA")
_ALL_CODONS = ["".join(bases) for bases in product("ACGT", repeat=3)]
SENSE_CODONS = [codon for codon in _ALL_CODONS if codon not in _STOP_CODONS]
AMINO_ACID_BY_CODON = {codon: str(Seq(codon).translate()) for codon in [*SENSE_CODONS, *_STOP_CODONS]}
_UTR_LENGTH = 10
_SPACER_LENGTH = 100


@dataclass
class Gene:
    name: str
    cds: str
    is_minus_strand: bool
    positions: list
    """The 0-based genome position of each coding base, in the order of transcription."""

    def format_gtf(self, transcript_name=None):
        """Return the gene's CDS, stop codon and UTR exon lines on chr1."""
        cds_positions = sorted(self.positions[:-3])
        stop_positions = self.positions[-3:]
        exon_starts = [
            index for index in range(1, len(cds_positions)) if cds_positions[index] > cds_positions[index - 1] + 1
        ]
        exon_bounds = [0, *exon_starts, len(cds_positions)]
        features = [("CDS", cds_positions[start], cds_positions[end - 1]) for start, end in pairwise(exon_bounds)]
        features.append(("stop_codon", min(stop_positions), max(stop_positions)))
        features.append(("exon", min(self.positions) - _UTR_LENGTH, cds_positions[0]))
        features.append(("exon", cds_positions[-1], max(self.positions) + _UTR_LENGTH))
        transcript_id = f"{transcript_name or self.name}.2"
        attributes = f'gene_id "G{self.name}"; transcript_id "{transcript_id}"; gene_name "S{self.name}";'
        strand = "-" if self.is_minus_strand else "+"
        return "".join(
            f"chr1\tx\t{feature}\t{first + 1}\t{last + 1}\t.\t{strand}\t0\t{attributes}\n"
            for feature, first, last in features
        )

    def find_essential_splice_positions(self):
        """Return the 0-based genome positions at +1, +2 and +5 of each donor, and at -1 and -2 of each acceptor."""
        direction = -1 if self.is_minus_strand else 1
        splice_positions = set()
        for exon_end, next_exon_start in pairwise(self.positions):
            if abs(next_exon_start - exon_end) > 1:
                splice_positions |= {exon_end + direction * distance for distance in (1, 2, 5)}
                splice_positions |= {next_exon_start - direction * distance for distance in (1, 2)}
        return splice_positions


class CodingSubstitution(NamedTuple):
    gene: Gene
    cds_offset: int
    target_label: str
    """ON or OFF."""
    substitution_class: str
    """The trinucleotide and the new base, on the gene's strand."""
    old_codon: str
    new_codon: str


class SyntheticDataset:
    """One chromosome of three-exon genes on alternating strands, with regions in every gene but the last.

    `fasta`, `gtf`, `cds` and `bed` have the text of the corresponding input files.
    """

    def __init__(self, seed=1, gene_count=12):
        rng = np.random.default_rng(seed)
        self.genome = ""
        self.genes = []
        for gene_index in range(gene_count):
            self._append_gene(rng, gene_index)
        self.regions = [(gene.name, start, start + 12) for gene in self.genes[:-1] for start in (0, 30, 36, 90)]
        self.bed = "".join(f"{name}\t{start}\t{end}\n" for name, start, end in self.regions)
        self.fasta = f">1\n{self.genome}\n"
        self.gtf = "".join(gene.format_gtf() for gene in self.genes)
        self.cds = "".join(f">{gene.name}.7\n{gene.cds}\n" for gene in self.genes)

    def _append_gene(self, rng, gene_index):
        """Append a random gene with two introns to the genome, on the minus strand if `gene_index` is odd."""
        cds = "ATG" + "".join(rng.choice(SENSE_CODONS, 150 + gene_index)) + "TAA"
        first_junction, second_junction = sorted(rng.choice(np.arange(20, len(cds) - 20, 7), 2, replace=False))
        locus = generate_dna(rng, _SPACER_LENGTH)
        locus_positions = []
        for exon in (cds[:first_junction], cds[first_junction:second_junction], cds[second_junction:]):
            locus_positions += range(len(locus), len(locus) + len(exon))
            locus += exon + generate_dna(rng, _SPACER_LENGTH)
        is_minus_strand = gene_index % 2 == 1
        if is_minus_strand:
            locus = reverse_complement(locus)
            locus_positions = [len(locus) - 1 - position for position in locus_positions]
        genome_positions = [len(self.genome) + position for position in locus_positions]
        self.genes.append(Gene(f"ENST{gene_index:03}", cds, is_minus_strand, genome_positions))
        self.genome += locus

    def draw_mutations(self, rng, count):
        """Return `count` distinct, uniformly random substitutions as `(1-based position, ref, alt)`."""
        mutations = []
        for substitution_id in rng.choice(3 * (len(self.genome) - 2), count, replace=False):
            site_index, alternative_index = divmod(int(substitution_id), 3)
            # The first and last bases have no trinucleotide context, and are never drawn.
            genome_index = site_index + 1
            ref = self.genome[genome_index]
            alt = "ACGT".replace(ref, "")[alternative_index]
            mutations.append((genome_index + 1, ref, alt))
        return mutations

    def enumerate_substitutions(self):
        """Return a `CodingSubstitution` for each `(1-based position, alt)` that `dnds` would count."""
        substitutions = {}
        for gene in self.genes[:-1]:
            to_gene_strand = reverse_complement if gene.is_minus_strand else str
            gene_regions = [(start, end) for name, start, end in self.regions if name == gene.name]
            for cds_offset, position in list(enumerate(gene.positions))[3:-3]:
                residue_index, codon_position = divmod(cds_offset, 3)
                is_covered = any(start <= residue_index < end for start, end in gene_regions)
                target_label = "ON" if is_covered else "OFF"
                old_codon = gene.cds[3 * residue_index : 3 * residue_index + 3]
                trinucleotide = to_gene_strand(self.genome[position - 1 : position + 2])
                for alt in "ACGT".replace(self.genome[position], ""):
                    new_base = to_gene_strand(alt)
                    new_codon = old_codon[:codon_position] + new_base + old_codon[codon_position + 1 :]
                    substitutions[position + 1, alt] = CodingSubstitution(
                        gene, cds_offset, target_label, trinucleotide + new_base, old_codon, new_codon
                    )
        return substitutions

    def count_sites_and_mutations(self, mutations):
        """Count the possible substitutions and the `mutations` by `(target label, class, is nonsynonymous)`."""
        categories = {}
        for key, substitution in self.enumerate_substitutions().items():
            is_nonsynonymous = (
                AMINO_ACID_BY_CODON[substitution.old_codon] != AMINO_ACID_BY_CODON[substitution.new_codon]
            )
            categories[key] = (substitution.target_label, substitution.substitution_class, is_nonsynonymous)
        mutation_keys = [(position, alt) for position, _, alt in mutations]
        mutation_counts = Counter(categories[key] for key in mutation_keys if key in categories)
        return Counter(categories.values()), mutation_counts

    def format_vep(self, mutations):
        """Return `mutations` as VEP's default output, without a header. Uncounted ones are written as intergenic."""
        substitutions = self.enumerate_substitutions()
        lines = []
        for position, ref, alt in mutations:
            annotation = ["-", "-", "-", "intergenic_variant", "-", "-", "-", "-", "-"]
            if (position, alt) in substitutions:
                gene, cds_offset, _, _, old_codon, new_codon = substitutions[position, alt]
                cds_position = cds_offset + 1
                protein_position = cds_offset // 3 + 1
                codons = f"{old_codon}/{new_codon}"
                annotation = ["-", gene.name, "Transcript", "x", "-", cds_position, protein_position, "-", codons]
            fields = [f"1_{position}_{ref}/{alt}", f"1:{position}", alt, *annotation, "-", "-"]
            lines.append("\t".join(map(str, fields)) + "\n")
        return "".join(lines)


def format_vcf(mutations, sample_header=""):
    """Return a VCF of the `(position, ref, alt)` `mutations` on chr1.

    `sample_header` is appended to the header line. If it is not empty, each record has a normal and a tumour genotype.
    """
    header = f"##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO{sample_header}\n"
    genotypes = "\tGT\t0/0\t0/1" if sample_header else ""
    records = (f"chr1\t{position}\t.\t{ref}\t{alt}\t.\tPASS\t.{genotypes}\n" for position, ref, alt in mutations)
    return header + "".join(records)


def format_mutation_table(mutations, sample="S", include_header=True):
    """Return the `(position, ref, alt)` `mutations` of `sample` on chromosome 1, in dNdScv's five-column format."""
    header = "sampleID\tchr\tpos\tref\tmut\n" if include_header else ""
    return header + "".join(f"{sample}\t1\t{position}\t{ref}\t{alt}\n" for position, ref, alt in mutations)
