"""Write benchmark inputs to the current directory, unless they already exist.

An input's name is a type followed by its sizes: `peaks_5000_130` is written by `write_peaks(path, rng, 5000, 130)`.
"""

import argparse
import json
import math
import re
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
from Bio.Seq import reverse_complement, translate

import bychance
from benchmarks.common import get_data_path, read_search_records, read_search_sequences, write_fasta_records
from benchmarks.sequences import (
    generate_sequence,
    mutate_dna,
    read_bacillus_contig,
    read_bacillus_genome,
    sample_bacillus_proteins,
    sample_items,
)
from bychance.formats.sequences import read_records
from bychance.motifs.known.scan import build_log2_odds_pwm
from bychance.selection.reference.coding_sites import CodingSites
from bychance.selection.simulate import SubstitutionSampler, build_spectrum
from bychance.sequences.alphabet import DNA, PROTEIN

# A third of an exome, and the number of its peptides that one HLA allele presents.
_GENE_COUNT = 7000
_BINDERS_PER_ALLELE = 2500
_PEPTIDE_LENGTH = 9
_ALLELES_PER_GROUP = 50
_CHROMOSOME_COUNT = 5
_GENE_SPACING = 4000
_EXON_SPACING = 800
_EXON_LENGTH = 300
_FASTA_LINE_WIDTH = 60
_READ_LENGTH = 100
_WRITER_BY_TYPE = {}


def _input_writer(write_input):
    """Register the function `write_TYPE(path, rng, *sizes)` as the writer of the inputs named `TYPE_SIZE_...`."""
    _WRITER_BY_TYPE[write_input.__name__.removeprefix("write_")] = write_input
    return write_input


def ensure_input(name, rng):
    """Return the path of the input `name` in the current directory, and first write it using `rng` if it is missing."""
    path = Path(name)
    if not path.exists():
        input_type = re.sub(r"_\d+", "", name)
        sizes = [int(size) for size in re.findall(r"_(\d+)", name)]
        _WRITER_BY_TYPE[input_type](path, rng, *sizes)
    return path


def _read_sequences(path):
    return [sequence for _, sequence in read_records(path)]


def _write_numbered_fasta(path, title_prefix, sequences):
    """Write `sequences` to `path` as FASTA, titled `title_prefix` followed by an index from 0."""
    write_fasta_records([(f"{title_prefix}{index}", sequence) for index, sequence in enumerate(sequences)], path)


def _write_tsv(path, **columns):
    pl.DataFrame(columns).write_csv(path, separator="\t")


@_input_writer
def write_ecoli_proteome(path, rng):
    """Write the E. coli proteins under simple names, because MMseqs2 shortens UniProt's."""
    _write_numbered_fasta(path, "e", read_search_sequences("ecoli_k12.faa.gz"))


@_input_writer
def write_bacillus_genome(path, rng):
    write_fasta_records([("bacillus", read_bacillus_genome())], path)


@_input_writer
def write_phage_genome(path, rng):
    write_fasta_records(read_search_records("lambda.fna.gz"), path)


@_input_writer
def write_genes(path, rng, gene_count):
    """Write simulated homologues, at 75% identity, of `gene_count` B. subtilis genes."""
    genes = sample_items(read_search_sequences("bsubtilis_genes.fna.gz"), gene_count)
    _write_numbered_fasta(path, "g", [mutate_dna(rng, gene.upper(), 0.75) for gene in genes])


@_input_writer
def write_proteins(path, rng, protein_count):
    write_fasta_records(sample_bacillus_proteins(protein_count), path)


@_input_writer
def write_long_protein(path, rng, length):
    """Write one protein of `length` residues, concatenated from B. subtilis proteins."""
    proteins = _read_sequences(ensure_input("proteins_200", rng))
    write_fasta_records([("giant", "".join(proteins)[:length])], path)


@_input_writer
def write_database(path, rng, million_count):
    """Write `million_count` million random residues as wrapped FASTA, in proteins with E. coli's lengths."""
    block_length = 10**6
    real_lengths = np.array([len(protein) for protein in read_search_sequences("ecoli_k12.faa.gz")])
    with path.open("w") as fasta_file:
        for block_index in range(million_count):
            residues = generate_sequence(rng, PROTEIN, block_length)
            boundaries = np.cumsum(rng.choice(real_lengths, 5000))
            boundaries = boundaries[boundaries < block_length]
            for index, (start, end) in enumerate(zip([0, *boundaries], [*boundaries, block_length], strict=True)):
                line_starts = range(start, end, _FASTA_LINE_WIDTH)
                lines = "\n".join(residues[offset : min(offset + _FASTA_LINE_WIDTH, end)] for offset in line_starts)
                fasta_file.write(f">t{block_index}_{index} a simulated protein\n{lines}\n")


@_input_writer
def write_index(path, rng, million_count):
    bychance.index_database(ensure_input(f"database_{million_count}", rng), path)


@_input_writer
def write_uncached_proteins(path, rng, protein_count):
    """Write random proteins from an unseeded generator, so that no earlier run has cached their embeddings."""
    unseeded_rng = np.random.default_rng()
    _write_numbered_fasta(path, "u", [generate_sequence(unseeded_rng, PROTEIN, 230) for _ in range(protein_count)])


@_input_writer
def write_reads(path, rng, read_count):
    """Write reads of phage lambda at 97% identity, from alternating strands."""
    genome = read_search_sequences("lambda.fna.gz")[0].upper()
    starts = rng.integers(len(genome) - _READ_LENGTH, size=read_count)
    reads = [mutate_dna(rng, genome[start : start + _READ_LENGTH], 0.97) for start in starts]
    reads[1::2] = [reverse_complement(read) for read in reads[1::2]]
    _write_numbered_fasta(path, "r", reads)


@_input_writer
def write_contig(path, rng, length, percent_identity=100):
    """Write `length` bases of the B. subtilis genome, mutated to `percent_identity`."""
    contig = mutate_dna(rng, read_bacillus_contig(2_000_000, length), percent_identity / 100)
    write_fasta_records([("contig", contig)], path)


@_input_writer
def write_frames(path, rng, length):
    """Write the six-frame translation of the input `contig_LENGTH`, with X for a stop codon."""
    (contig,) = _read_sequences(ensure_input(f"contig_{length}", rng))
    translations = []
    for strand in (contig, reverse_complement(contig)):
        for frame in range(3):
            codon_count = (len(strand) - frame) // 3
            translations.append(translate(strand[frame : frame + 3 * codon_count], stop_symbol="X"))
    _write_numbered_fasta(path, "", translations)


@_input_writer
def write_alignments(path, rng, protein_count):
    """Write Stockholm alignments of `protein_count` B. subtilis proteins with their homologues in E. coli."""
    queries_path = ensure_input(f"proteins_{protein_count}", rng)
    result = bychance.search(queries_path, ensure_input("ecoli_proteome", rng), iterations=2)
    with path.open("w") as alignment_file:
        result.write_alignments(alignment_file)


@_input_writer
def write_hmms(path, rng, profile_count):
    """Write the profiles that hmmbuild makes from the input `alignments_PROFILE_COUNT`."""
    alignments_path = ensure_input(f"alignments_{profile_count}", rng)
    command = ["hmmbuild", "--amino", "--informat", "stockholm", path, alignments_path]
    subprocess.run(command, check=True, capture_output=True)


@_input_writer
def write_peaks(path, rng, peak_count, width=100):
    """Write random windows of the yeast genome, with an HNF4A site planted near the centre of every third one."""
    genome = "".join(_read_sequences(get_data_path("motifs", "data", "genome", "yeast_R64.fa.gz"))).upper()
    cumulative_probabilities = bychance.load_motifs("HNF4A")[0].matrix.cumsum(axis=1)[:, :3]
    site_width = len(cumulative_probabilities)
    peaks = [genome[start : start + width] for start in rng.integers(len(genome) - width, size=peak_count)]
    for index in range(0, peak_count, 3):
        site_codes = (rng.random((site_width, 1)) > cumulative_probabilities).sum(axis=1)
        site = "".join("ACGT"[code] for code in site_codes)
        site_start = int(np.clip(rng.normal(width / 2, 15), 0, width - site_width))
        peaks[index] = peaks[index][:site_start] + site + peaks[index][site_start + site_width :]
    _write_numbered_fasta(path, "", peaks)


@_input_writer
def write_peak_groups(path, rng, peak_count):
    """Write a table that assigns the peaks of `write_peaks` to 7 groups in turn."""
    _write_tsv(path, peak=np.arange(peak_count), group=[f"group{index % 7}" for index in range(peak_count)])


@_input_writer
def write_gene_names(path, rng, name_count):
    """Write a random sample of the gene names of `write_gtf`, one to a line."""
    path.write_text("".join(f"G{index}\n" for index in rng.choice(_GENE_COUNT, name_count, replace=False)))


@_input_writer
def write_chromosomes(path, rng, total_kilobases):
    """Write a random genome of `total_kilobases`, in chromosomes of equal length."""
    boundaries = np.linspace(0, 1000 * total_kilobases, _CHROMOSOME_COUNT + 1).astype(int)
    _write_numbered_fasta(path, "chr", [generate_sequence(rng, DNA, length) for length in np.diff(boundaries)])


@_input_writer
def write_intervals(path, rng, interval_count):
    """Write a table of random 100-base intervals on the input `chromosomes_23000`."""
    starts = rng.integers(4_500_000, size=interval_count)
    chromosome_names = [f"chr{index % _CHROMOSOME_COUNT}" for index in range(interval_count)]
    _write_tsv(path, chrom=chromosome_names, start=starts, end=starts + 100)


@_input_writer
def write_known_motifs(path, rng, motif_count):
    """Write a fixed sample of `motif_count` JASPAR motifs."""
    with path.open("w") as motif_file:
        bychance.write_motifs(sample_items(bychance.load_motifs("jaspar"), motif_count), motif_file)


@_input_writer
def write_pwms(path, rng, motif_count):
    """Write the JSON `[log2-odds PWMs, background]` that peers read.

    The motifs are those of the input `known_motifs_MOTIF_COUNT`, or all of JASPAR's vertebrates if that count is 0.
    """
    motif_source = ensure_input(f"known_motifs_{motif_count}", rng) if motif_count else "vertebrates"
    background = np.full(4, 0.25)
    pwms = [build_log2_odds_pwm(motif, background).tolist() for motif in bychance.load_motifs(motif_source)]
    path.write_text(json.dumps([pwms, background.tolist()]))


@_input_writer
def write_cds(path, rng, transcript_count):
    """Write `transcript_count` coding sequences of the simulated exome, repeating them if it has too few."""
    sequences = _read_sequences(get_data_path("selection", "data", "reference", "cds_SIMULATED_exome.fa.gz"))
    _write_numbered_fasta(path, "T", [sequences[index % len(sequences)] for index in range(transcript_count)])


def _build_exome_reference(rng, output_path=None):
    """Return the dN/dS reference of `_GENE_COUNT` coding sequences, and save it if `output_path` is specified."""
    return bychance.build_reference(output_path, cds=ensure_input(f"cds_{_GENE_COUNT}", rng))


@_input_writer
def write_exome_reference(path, rng):
    _build_exome_reference(rng, path)


@_input_writer
def write_binders(path, rng, allele_count):
    """Write a BED table of random peptides of the input `exome_reference`, for each of `allele_count` HLA alleles."""
    reference = _build_exome_reference(rng)
    start_counts = (reference.codon_counts - _PEPTIDE_LENGTH - 1).clip(0)
    binder_count = _BINDERS_PER_ALLELE * allele_count
    transcript_indices = rng.choice(len(start_counts), binder_count, p=start_counts / start_counts.sum())
    starts = rng.integers(start_counts[transcript_indices])
    allele_names = [
        f"HLA-A{1 + index // _ALLELES_PER_GROUP:02}{1 + index % _ALLELES_PER_GROUP:02}" for index in range(allele_count)
    ]
    columns = {
        "id": reference.table["id"][transcript_indices],
        "start": starts,
        "end": starts + _PEPTIDE_LENGTH,
        "allele": np.repeat(allele_names, _BINDERS_PER_ALLELE),
    }
    pl.DataFrame(columns).write_csv(path, separator="\t", include_header=False)


@_input_writer
def write_calls(path, rng, calls_per_patient, patient_count=1):
    """Write a table of neutral mutations on the input `exome_reference`, in two alternating classes of `timing`."""
    reference = _build_exome_reference(rng)
    sites = CodingSites.from_reference(reference, np.arange(len(reference)))
    sampler = SubstitutionSampler(sites, build_spectrum("smoking"))
    substitutions = sampler.draw_substitutions(rng, calls_per_patient * patient_count)
    row_index = pl.int_range(pl.len())
    table = sampler.build_mutation_table(substitutions, "").with_columns(
        sample=pl.format("P{}", row_index // calls_per_patient), timing=pl.format("class{}", row_index % 2)
    )
    table.write_csv(path, separator="\t")


@_input_writer
def write_hla_types(path, rng, patient_count):
    """Write 6 random alleles of the input `binders_50` for each patient of `write_calls`."""
    with path.open("w") as types_file:
        for patient_index in range(patient_count):
            allele_indices = rng.choice(_ALLELES_PER_GROUP, 6, replace=False)
            alleles = ",".join(f"HLA-A01{1 + index:02}" for index in allele_indices)
            types_file.write(f"P{patient_index}\t{alleles}\n")


@_input_writer
def write_gtf(path, rng, gene_count):
    """Write the GTF of `gene_count` five-exon genes on the input `gtf_genome_GENE_COUNT`."""
    with path.open("w") as gtf_file:
        for gene_index in range(gene_count):
            index_on_chromosome, chromosome_index = divmod(gene_index, _CHROMOSOME_COUNT)
            gene_start = index_on_chromosome * _GENE_SPACING
            attributes = f'gene_id "G{gene_index}"; transcript_id "T{gene_index}";'
            for exon_start in range(gene_start, gene_start + _GENE_SPACING, _EXON_SPACING):
                interval = f"{exon_start + 1}\t{exon_start + _EXON_LENGTH}"
                for feature in ("exon", "CDS"):
                    gtf_file.write(f"chr{chromosome_index}\t.\t{feature}\t{interval}\t.\t+\t0\t{attributes}\n")


@_input_writer
def write_gtf_genome(path, rng, gene_count):
    """Write a random genome for the input `gtf_GENE_COUNT`. It contains no T, so no reading frame has a stop codon."""
    length = math.ceil(gene_count / _CHROMOSOME_COUNT) * _GENE_SPACING
    chromosomes = [DNA.decode(rng.integers(3, size=length, dtype=np.uint8)) for _ in range(_CHROMOSOME_COUNT)]
    _write_numbered_fasta(path, "chr", chromosomes)


@_input_writer
def write_genome_reference(path, rng):
    """Write a dN/dS reference with gene models, from the inputs `gtf_genome` and `gtf`."""
    genome_path = ensure_input(f"gtf_genome_{_GENE_COUNT}", rng)
    bychance.build_reference(path, genome=genome_path, gtf=ensure_input(f"gtf_{_GENE_COUNT}", rng))


@_input_writer
def write_vcf(path, rng, call_count):
    """Write a sorted VCF of substitutions to T, at random positions on the input `genome_reference`."""
    chromosomes = _read_sequences(ensure_input(f"gtf_genome_{_GENE_COUNT}", rng))
    chromosome_indices = rng.integers(_CHROMOSOME_COUNT, size=call_count)
    offsets = rng.integers(len(chromosomes[0]), size=call_count)
    lines = (
        f"chr{index}\t{offset + 1}\t.\t{chromosomes[index][offset]}\tT\t.\tPASS\t.\n"
        for index, offset in sorted(zip(chromosome_indices, offsets, strict=True))
    )
    path.write_text("#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n" + "".join(lines))


@_input_writer
def write_scores(path, rng, row_count):
    """Write a table of uniform p-values, and of Gumbel scores whose location is 30 for label 0 and 33 for label 1."""
    labels = rng.integers(2, size=row_count)
    _write_tsv(path, p=rng.random(row_count), score=rng.gumbel(30 + 3 * labels, 4), label=labels)


def ensure_inputs(names):
    """Write those of the inputs `names` that are missing, in order, from one seeded generator."""
    rng = np.random.default_rng(10)
    for name in names:
        ensure_input(name, rng)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Types: {', '.join(_WRITER_BY_TYPE)}")
    parser.add_argument("names", nargs="+")
    ensure_inputs(parser.parse_args(arguments).names)


if __name__ == "__main__":
    main()
