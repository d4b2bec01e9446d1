"""Measure recall of blastx's hits by the translated search, and of hmmsearch's hits by the profile search."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.common import (
    BYCHANCE_COMMAND,
    check_peer_programs,
    measure_command,
    print_table_header,
    print_table_row,
    read_search_records,
    write_fasta_records,
)
from benchmarks.homology.hit_tables import collect_pairs, read_blast_table, read_hmmer_table
from benchmarks.sequences import read_bacillus_contig

_EVALUE_THRESHOLDS = (10, 0.001)
_PROFILE_LENGTH_LIMIT = 400
# Two hits on one strand belong to the same locus if they overlap by more than this many bases.
_LOCUS_OVERLAP = 30


def build_hmmer_profile(directory, query, database_path):
    """Return the text of the HMM that two jackhmmer rounds build for the `(title, sequence)` `query`, or "" if none."""
    query_path = write_fasta_records([query], directory / "query.fa")
    alignment_path = directory / "query.sto"
    profile_path = directory / "query.hmm"
    query_id = query[0].split()[0]
    search_command = ["jackhmmer", "-N", "2", "-A", alignment_path, query_path, database_path]
    subprocess.run(search_command, capture_output=True, check=False)
    # hmmbuild fails if the query had no hits, because its alignment is then empty.
    build = subprocess.run(["hmmbuild", "-n", query_id, profile_path, alignment_path], capture_output=True, check=False)
    return "" if build.returncode else profile_path.read_text()


def print_profile_row(directory, profile_count):
    """Search the UniProt sample with up to `profile_count` HMMER profiles, and print the recall of hmmsearch's hits."""
    database_path = write_fasta_records(read_search_records("uniprot_sample.faa.gz"), directory / "uniprot.fa")
    queries = [
        query for query in read_search_records("uniprot_queries.faa.gz") if len(query[1]) < _PROFILE_LENGTH_LIMIT
    ]
    profiles = [build_hmmer_profile(directory, query, database_path) for query in queries[:profile_count]]
    profiles_path = directory / "profiles.hmm"
    profiles_path.write_text("".join(profiles))

    peer_table_path = directory / "hmmsearch.txt"
    peer_command = ["hmmsearch", "--cpu", 0, "-E", 0.001, "--tblout", peer_table_path, profiles_path, database_path]
    peer_usage = measure_command(peer_command, repeats=1)
    hits_path = directory / "profile_hits.tsv"
    command = [*BYCHANCE_COMMAND, "search", profiles_path, database_path, "--threads", 1]
    usage = measure_command(command, hits_path, repeats=1)

    expected_pairs = set(read_hmmer_table(peer_table_path).select("qseqid", "sseqid").rows())
    hits = read_blast_table(hits_path)
    found_counts = [len(expected_pairs & collect_pairs(hits, threshold)) for threshold in _EVALUE_THRESHOLDS]
    time_cells = f"{usage.cpu_seconds:.1f}", f"{peer_usage.cpu_seconds:.1f}"
    print_table_row("hmmsearch's hits at E ≤ 0.001", len(expected_pairs), *found_counts, *time_cells)


def read_translated_hits(path):
    """Return `evalue`, `is_minus` and the query interval `start <= end` of each hit in a translated search's table."""
    return read_blast_table(path).select(
        "evalue",
        start=pl.min_horizontal("qstart", "qend"),
        end=pl.max_horizontal("qstart", "qend"),
        is_minus=pl.col("qstart") > pl.col("qend"),
    )


def is_same_locus(first_hit, second_hit):
    """Return whether two rows of `read_translated_hits` overlap on one strand by more than `_LOCUS_OVERLAP` bases."""
    overlap = min(first_hit["end"], second_hit["end"]) - max(first_hit["start"], second_hit["start"])
    return first_hit["is_minus"] == second_hit["is_minus"] and overlap > _LOCUS_OVERLAP


def select_loci(hits):
    """Return the most significant row of each locus among the translated `hits`, chosen greedily by E-value."""
    loci = []
    for hit in hits.sort("evalue").iter_rows(named=True):
        if not any(is_same_locus(locus, hit) for locus in loci):
            loci.append(hit)
    return loci


def count_found_loci(loci, hits, max_evalue):
    """Return how many `loci` are overlapped, on their strand, by one of the translated `hits` at `max_evalue`."""
    significant_hits = hits.filter(pl.col("evalue") <= max_evalue)
    found_count = 0
    for locus in loci:
        overlapping_hits = significant_hits.filter(
            pl.col("start") < locus["end"] - _LOCUS_OVERLAP,
            pl.col("end") > locus["start"] + _LOCUS_OVERLAP,
            is_minus=locus["is_minus"],
        )
        found_count += not overlapping_hits.is_empty()
    return found_count


def print_translated_row(directory, contig_length):
    """Search `contig_length` bases of B. subtilis against E. coli's proteins, and print the recall of blastx's loci."""
    contig = read_bacillus_contig(1_000_000, contig_length)
    contig_path = write_fasta_records([("contig", contig)], directory / "contig.fa")
    database_path = write_fasta_records(read_search_records("ecoli_k12.faa.gz"), directory / "ecoli.fa")
    blast_database = directory / "blast_database"
    measure_command(["makeblastdb", "-in", database_path, "-dbtype", "prot", "-out", blast_database], repeats=1)

    peer_table_path = directory / "blastx.tsv"
    output_flags = ["-outfmt", 6, "-evalue", 1e-5, "-max_target_seqs", 5000]
    peer_command = ["blastx", "-query", contig_path, "-db", blast_database, *output_flags]
    peer_usage = measure_command(peer_command, peer_table_path, repeats=1)
    hits_path = directory / "translated_hits.tsv"
    command = [*BYCHANCE_COMMAND, "search", contig_path, database_path, "--threads", 1, "--max-hits", 1]
    usage = measure_command(command, hits_path, repeats=1)

    loci = select_loci(read_translated_hits(peer_table_path))
    hits = read_translated_hits(hits_path)
    found_counts = [count_found_loci(loci, hits, threshold) for threshold in _EVALUE_THRESHOLDS]
    time_cells = f"{usage.cpu_seconds:.1f}", f"{peer_usage.cpu_seconds:.1f}"
    print_table_row("blastx's loci at E ≤ 1e-5", len(loci), *found_counts, *time_cells)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contig-length", type=int, default=100_000, help="bases in the translated query")
    parser.add_argument("--profiles", type=int, default=30, help="number of profile queries")
    options = parser.parse_args(arguments)

    has_blast = check_peer_programs("makeblastdb", "blastx")
    has_hmmer = check_peer_programs("jackhmmer", "hmmbuild", "hmmsearch")
    if not has_blast and not has_hmmer:
        sys.exit("this benchmark requires BLAST+ or HMMER on PATH")
    print_table_header("To find", "Number", "Found", "At E ≤ 0.001", "CPU s", "The peer's")
    with tempfile.TemporaryDirectory() as directory:
        if has_blast:
            print_translated_row(Path(directory), options.contig_length)
        if has_hmmer:
            print_profile_row(Path(directory), options.profiles)


if __name__ == "__main__":
    main()
