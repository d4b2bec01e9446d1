"""Compare `--mode fast` with DIAMOND and blastn, on one thread. The peers' times include building their index."""

import argparse
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import (
    BYCHANCE_COMMAND,
    check_peer_programs,
    get_data_path,
    measure_command,
    print_table_header,
    print_table_row,
    read_search_records,
    read_search_sequences,
    write_fasta_records,
)
from benchmarks.homology.hit_tables import collect_pairs, read_blast_table
from benchmarks.sequences import generate_sequence, mutate_dna, read_bacillus_genome, sample_bacillus_proteins
from bychance.formats.sequences import read_records
from bychance.homology.simulate import simulate_homolog
from bychance.sequences.alphabet import PROTEIN
from bychance.sequences.matrix import SubstitutionMatrix

EXPECTED_MAX_EVALUE = 1e-5
"""Recall is measured on the exact search's pairs at or below this E-value."""
REPORTED_MAX_EVALUE = 1e-3
"""DIAMOND's default threshold, which every tool uses."""
_DIAMOND_MODES = ["fast", "sensitive", "very-sensitive", "ultra-sensitive"]
# Each tool writes its table to this file in the current directory.
_HITS_FILENAME = "hits"
_READ_LENGTH = 150
_SEGMENT_LENGTH = 10_500
_SEGMENT_STRIDE = 10_000
_MIN_COVERED_BASES = 60


def ensure_fasta(filename, create_records):
    """Return the path `filename`, and first write the result of `create_records()` to it as FASTA if it is missing."""
    path = Path(filename)
    if not path.exists():
        write_fasta_records(create_records(), path)
    return path


def ensure_real_fasta(filename):
    """Return the path of an uncompressed copy, in the current directory, of the real data file `filename`.gz."""
    return ensure_fasta(filename, partial(read_search_records, f"{filename}.gz"))


def run_bychance(queries_path, database_path, *flags):
    """Write bychance's hits to `_HITS_FILENAME`, and return its `ResourceUsage`."""
    output_flags = [f"--evalue={REPORTED_MAX_EVALUE}", "-o", _HITS_FILENAME]
    command = [*BYCHANCE_COMMAND, "search", queries_path, database_path, "--threads=1", *output_flags, *flags]
    return measure_command(command, repeats=1)


def measure_indexed_search(index_command, search_command):
    """Run both commands, and return the `ResourceUsage` of the search with the CPU time of the indexing added."""
    index_usage = measure_command(index_command, repeats=1)
    search_usage = measure_command(search_command, repeats=1)
    return search_usage._replace(cpu_seconds=search_usage.cpu_seconds + index_usage.cpu_seconds)


def run_diamond(program, queries_path, database_path, *flags):
    """Write the hits of DIAMOND's `program` (blastp or blastx) to `_HITS_FILENAME`, and return its `ResourceUsage`."""
    common_flags = ["-d", "diamond_index", "-p", 1, "--quiet"]
    index_command = ["diamond", "makedb", "--in", database_path, *common_flags]
    search_command = ["diamond", program, "-q", queries_path, *common_flags, "-o", _HITS_FILENAME, *flags]
    return measure_indexed_search(index_command, search_command)


def run_blastn(queries_path, database_path):
    """Write blastn's hits to `_HITS_FILENAME`, and return its `ResourceUsage`."""
    index_command = ["makeblastdb", "-in", database_path, "-dbtype", "nucl", "-out", "blast_index"]
    output_flags = ["-evalue", REPORTED_MAX_EVALUE, "-outfmt", 6, "-out", _HITS_FILENAME]
    search_command = ["blastn", "-task", "blastn", "-query", queries_path, "-db", "blast_index", *output_flags]
    return measure_indexed_search(index_command, search_command)


def build_diamond_runners(queries_path, database_path, modes, max_hits=0):
    """Return a function that runs `diamond blastp` for each of `modes`, by row name; none if DIAMOND is missing.

    A `max_hits` of 0 means no limit.
    """
    if not check_peer_programs("diamond"):
        return {}
    return {
        f"DIAMOND --{mode}": partial(run_diamond, "blastp", queries_path, database_path, f"--{mode}", "-k", max_hits)
        for mode in modes
    }


def build_blastn_runners(queries_path, database_path):
    """Return a function that runs blastn, by row name; none if BLAST+ is missing."""
    if not check_peer_programs("makeblastdb", "blastn"):
        return {}
    return {"blastn": partial(run_blastn, queries_path, database_path)}


def read_latest_pairs(max_evalue):
    """Return the `(query, target)` pairs at or below `max_evalue` that the tool which ran last has written."""
    return collect_pairs(read_blast_table(_HITS_FILENAME), max_evalue)


def print_usage_row(job_name, tool_name, usage, recall_cell="", decimals=1):
    """Print one table row, with the CPU seconds of `usage` rounded to `decimals`."""
    cpu_cell = f"{usage.cpu_seconds:.{decimals}f}"
    print_table_row(job_name, tool_name, cpu_cell, f"{usage.peak_megabytes:.0f}", recall_cell)


def print_recall_rows(job_name, queries_path, database_path, query_step, runner_by_peer):
    """Print the time and recall of the fast mode and of each peer in `runner_by_peer`.

    Recall is the fraction of the exact search's significant pairs, for every `query_step`-th query, that a tool lists.
    """
    sample_path = ensure_fasta(f"{queries_path}.{query_step}", lambda: list(read_records(queries_path))[::query_step])
    exact_usage = run_bychance(sample_path, database_path)
    expected_pairs = read_latest_pairs(EXPECTED_MAX_EVALUE)
    exact_name = f"bychance, exact (one query in {query_step})"
    print_usage_row(job_name, exact_name, exact_usage, f"{len(expected_pairs):,} pairs")
    runner_by_tool = {"bychance, fast": partial(run_bychance, queries_path, database_path, "--mode=fast")}
    for tool_name, run_tool in (runner_by_tool | runner_by_peer).items():
        usage = run_tool()
        found_pairs = expected_pairs & read_latest_pairs(REPORTED_MAX_EVALUE)
        print_usage_row("", tool_name, usage, f"{len(found_pairs) / len(expected_pairs):.3f}")


def compare_on_proteome(options, diamond_modes=("very-sensitive",)):
    """Print the recall rows for E. coli's proteins against the UniProt sample."""
    paths = ensure_real_fasta("ecoli_k12.faa"), ensure_real_fasta("uniprot_sample.faa")
    runner_by_peer = build_diamond_runners(*paths, diamond_modes)
    print_recall_rows("*E. coli* against the UniProt sample", *paths, options.query_step or 15, runner_by_peer)


def compare_diamond_modes(options):
    compare_on_proteome(options, options.diamond_modes)


def compare_on_two_bacteria(options):
    """Print the recall rows for B. subtilis's proteins against E. coli's."""
    queries_path = ensure_fasta(f"bsubtilis_{options.genes}.faa", partial(sample_bacillus_proteins, options.genes))
    paths = queries_path, ensure_real_fasta("ecoli_k12.faa")
    runner_by_peer = build_diamond_runners(*paths, ["very-sensitive"])
    print_recall_rows("*B. subtilis* against *E. coli*", *paths, options.query_step or 5, runner_by_peer)


def simulate_large_database(proteins):
    """Yield a record for each of `proteins`: for every third a homologue at 40 to 95% identity, otherwise random."""
    rng = np.random.default_rng(0)
    matrix = SubstitutionMatrix.from_name("BLOSUM62")
    max_standard_code = len(PROTEIN.standard_symbols) - 1
    for index, protein in enumerate(proteins):
        if index % 3 == 0:
            codes = PROTEIN.encode(protein.encode()).clip(None, max_standard_code)
            sequence = PROTEIN.decode(simulate_homolog(rng, codes, matrix, rng.uniform(0.4, 0.95)))
        else:
            sequence = generate_sequence(rng, PROTEIN, len(protein))
        yield f"p{index}", sequence


def compare_on_large_database(options):
    """Print the time and pair count for E. coli against a database simulated from copies of the UniProt sample."""
    proteins = read_search_sequences("uniprot_sample.faa.gz") * options.sample_copies
    database_path = ensure_fasta(f"large_{options.sample_copies}.faa", partial(simulate_large_database, proteins))
    # Rounded to 2 significant figures.
    million_count = float(f"{sum(map(len, proteins)) / 1e6:.2g}")
    # The peak memory of each tool starts from that of this process.
    del proteins
    paths = ensure_real_fasta("ecoli_k12.faa"), database_path
    runner_by_tool = {"bychance, fast": partial(run_bychance, *paths, "--mode=fast", "--max-hits=25")}
    runner_by_tool |= build_diamond_runners(*paths, ["very-sensitive"], max_hits=25)
    for tool_name, run_tool in runner_by_tool.items():
        usage = run_tool()
        pair_cell = f"{len(read_latest_pairs(REPORTED_MAX_EVALUE)):,} pairs"
        print_usage_row(
            f"*E. coli* against {million_count:g} million residues", tool_name, usage, pair_cell, decimals=0
        )


def simulate_dna_homologues(sequences, identity):
    """Return `(title, sequence)` records of a homologue at the fraction `identity` for each of the DNA `sequences`."""
    rng = np.random.default_rng(0)
    return [(f"s{index}", mutate_dna(rng, sequence, identity)) for index, sequence in enumerate(sequences)]


def compare_on_genes(options):
    """Print the recall rows for B. subtilis genes, mutated to 75% identity, against their genome."""

    def simulate_genes():
        return simulate_dna_homologues(read_search_sequences("bsubtilis_genes.fna.gz")[: options.genes], 0.75)

    paths = ensure_fasta(f"genes_{options.genes}.fna", simulate_genes), ensure_real_fasta("bsubtilis_genome.fna")
    job_name = f"{options.genes:,} genes at 75% against a genome"
    print_recall_rows(job_name, *paths, options.query_step or 20, build_blastn_runners(*paths))


def compare_on_reads(options):
    """Print the recall rows for reads of phage lambda, mutated to 97% identity, against its genome."""

    def simulate_reads():
        (genome,) = read_search_sequences("lambda.fna.gz")
        starts = np.random.default_rng(0).integers(len(genome) - _READ_LENGTH, size=options.reads)
        return simulate_dna_homologues([genome[start : start + _READ_LENGTH] for start in starts], 0.97)

    paths = ensure_fasta(f"reads_{options.reads}.fna", simulate_reads), ensure_real_fasta("lambda.fna")
    job_name = f"{options.reads:,} reads against a phage"
    print_recall_rows(job_name, *paths, options.query_step or 50, build_blastn_runners(*paths))


def count_covered_genes(hits, gene_titles, genome_length):
    """Return how many genes have at least `_MIN_COVERED_BASES` covered by the translated `hits` on their strand.

    Each of `gene_titles` is "name start end strand", and each hit's `qseqid` is the genome offset of its query.
    """
    is_covered_by_strand = {strand: np.zeros(genome_length + 1, bool) for strand in "+-"}
    for query_offset, start, end in hits.select(pl.col("qseqid").cast(int), "qstart", "qend").rows():
        strand = "-" if start > end else "+"
        is_covered_by_strand[strand][query_offset + min(start, end) : query_offset + max(start, end)] = True
    covered_count = 0
    for title in gene_titles:
        _, start, end, strand = title.split()
        covered_count += is_covered_by_strand[strand][int(start) : int(end)].sum() >= _MIN_COVERED_BASES
    return covered_count


def compare_on_translated_genome(options):
    """Print the time, and the number of annotated genes hit, for the B. subtilis genome against E. coli's proteins.

    DIAMOND takes over five minutes for the genome as one query, so both tools get overlapping segments.
    """
    genome = read_bacillus_genome()
    gene_titles = [title for title, _ in read_search_records("bsubtilis_genes.fna.gz")]

    def split_genome():
        return [(start, genome[start : start + _SEGMENT_LENGTH]) for start in range(0, len(genome), _SEGMENT_STRIDE)]

    paths = ensure_fasta("segments.fna", split_genome), ensure_real_fasta("ecoli_k12.faa")
    runner_by_tool = {"bychance, fast": partial(run_bychance, *paths, "--mode=fast")}
    if check_peer_programs("diamond"):
        diamond_flags = "--very-sensitive", "-k", 0, "--max-hsps", 0
        runner_by_tool["DIAMOND blastx --very-sensitive"] = partial(run_diamond, "blastx", *paths, *diamond_flags)
    for tool_name, run_tool in runner_by_tool.items():
        usage = run_tool()
        hits = read_blast_table(_HITS_FILENAME).filter(pl.col("evalue") <= REPORTED_MAX_EVALUE)
        locus_count = count_covered_genes(hits, gene_titles, len(genome))
        print_usage_row("The *B. subtilis* genome against *E. coli*", tool_name, usage, f"{locus_count:,} loci")


def measure_protein_family(options):
    """Print the time of both modes for an all-against-all search of one large family, limited to 5 hits per query."""
    family_path = get_data_path("cases", "search", "fam2000.fa.gz")
    member_count = sum(1 for _ in read_records(family_path))
    job_name = f"{member_count:,} relatives against themselves, 5 hits each"
    for mode in ("fast", "exact"):
        usage = run_bychance(family_path, family_path, f"--mode={mode}", "--max-hits=5")
        print_usage_row(job_name, f"bychance, {mode}", usage, decimals=0)


def measure_exact_worst_cases(options):
    """Print the time of the exact search for one very long protein, and for DNA that consists of Alu repeats."""
    length = options.long_query_length

    def concatenate_proteins():
        residues = "".join(read_search_sequences("proteome_938293.faa.gz")).replace("*", "")
        return [("long", residues[:length])]

    long_query_path = ensure_fasta(f"long_{length}.faa", concatenate_proteins)
    usage = run_bychance(long_query_path, ensure_real_fasta("ecoli_k12.faa"))
    print_usage_row(f"{length:,} residues against *E. coli*", "bychance, exact", usage)
    repeats_directory = get_data_path("cases", "search")
    for size in ("100k", "1m"):
        usage = run_bychance(repeats_directory / "alu10k.fa", repeats_directory / f"alu{size}.fa.gz")
        print_usage_row(f"10 kb of repeats against {size}", "bychance, exact", usage)


_DEFAULT_JOBS = {
    "every_mode": compare_diamond_modes,
    "two_bacteria": compare_on_two_bacteria,
    "large": compare_on_large_database,
    "genes": compare_on_genes,
    "reads": compare_on_reads,
    "translated": compare_on_translated_genome,
    "family": measure_protein_family,
    "exact": measure_exact_worst_cases,
}
# `proteome` is `every_mode` with DIAMOND's very sensitive mode only.
_ALL_JOBS = _DEFAULT_JOBS | {"proteome": compare_on_proteome}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="keeps the generated inputs for later runs")
    parser.add_argument("jobs", nargs="*", choices=_ALL_JOBS, help="default: all but proteome")
    parser.add_argument("--genes", type=int, default=4000, help="queries of the jobs genes and two_bacteria")
    parser.add_argument("--reads", type=int, default=100_000, help="queries of the job reads")
    parser.add_argument("--sample-copies", type=int, default=22, help="size of the job large, in UniProt samples")
    parser.add_argument("--long-query-length", type=int, default=35_000, help="residues in the query of the job exact")
    parser.add_argument("--query-step", type=int, help="measure recall on every Nth query (default: 5 to 50, by job)")
    parser.add_argument(
        "--diamond-modes", nargs="+", choices=_DIAMOND_MODES, default=_DIAMOND_MODES, help="for the job every_mode"
    )
    options = parser.parse_args(arguments)

    options.directory.mkdir(exist_ok=True)
    print_table_header("Job", "Tool", "CPU s", "MB", "Recall")
    with chdir(options.directory):
        for job_name in options.jobs or _DEFAULT_JOBS:
            _ALL_JOBS[job_name](options)


if __name__ == "__main__":
    main()
