"""A small subset of the real data, on which the search benchmarks run in seconds."""

import gzip
import re

import pytest

from benchmarks.homology.deep_kinds import GENES
from benchmarks.homology.labels import get_fold, get_superfamily
from bychance.formats.sequences import read_records

# SCOP40 queries that the structure aligners' results include: a thioredoxin and an immunoglobulin domain.
SCOP_QUERY_IDS = ("d1a8ya3", "d1cs6a4")
# Thioredoxins and acyl carrier proteins, which are short single domains that both proteomes and SCOP40 contain.
CONSERVED_DOMAIN_PATTERN = re.compile("WC[GP]PC|LGADSLD")
# E. coli's homologues of two genes in the first 15 kb of the B. subtilis genome.
ORIGIN_GENES = ("dnaN", "recF")
GENOME_LENGTH = 15_000
TRANSIT_PEPTIDE_TITLE_PATTERN = re.compile(r"^sp.*, mitochondrial OS")


def has_conserved_domain(sequence):
    return len(sequence) <= 120 and CONSERVED_DOMAIN_PATTERN.search(sequence.upper())


def select_scop_domains(domains, queries):
    """Return `queries` with 8 homologues each, the conserved domains, and 24 short domains of other folds."""
    query_folds = {get_fold(title) for title, _ in queries}
    selected_domains = list(queries)
    for query_title, _ in queries:
        homologues = [domain for domain in domains if get_superfamily(domain[0]) == get_superfamily(query_title)]
        selected_domains += [domain for domain in homologues if 80 <= len(domain[1]) <= 110][:8]
    selected_domains += [domain for domain in domains if has_conserved_domain(domain[1])]
    short_domains = [domain for domain in domains if 40 <= len(domain[1]) <= 60]
    selected_domains += [domain for domain in short_domains if get_fold(domain[0]) not in query_folds][::15][:24]
    return list(dict.fromkeys(selected_domains))


def select_ecoli_proteins(proteins):
    """Return the proteins that the benchmarks look up by name or need as homologues, and every 200th of the rest."""
    gene_names = [name for names in GENES.values() for name in names.split()[:2]]
    gene_pattern = re.compile(rf"GN=({'|'.join([*gene_names, *ORIGIN_GENES])}) ")
    return [
        (title, sequence)
        for index, (title, sequence) in enumerate(proteins)
        if index % 200 == 1 or gene_pattern.search(title) or has_conserved_domain(sequence)
    ]


def select_search_records(data_directory):
    """Return the subset's `(title, sequence)` records by file name in `search/data`."""

    def read_file(filename):
        return list(read_records(data_directory / "search" / "data" / filename))

    scop_queries = [query for query in read_file("scop40_queries.fa.gz") if query[0].startswith(SCOP_QUERY_IDS)]
    ecoli_proteins = select_ecoli_proteins(read_file("ecoli_k12.faa.gz"))
    uniprot_queries = [query for query in read_file("uniprot_queries.faa.gz") if 100 <= len(query[1]) < 200][:4]
    uniprot = [record for record in read_file("uniprot_sample.faa.gz") if len(record[1]) < 400]
    transit_proteins = [record for record in uniprot if TRANSIT_PEPTIDE_TITLE_PATTERN.search(record[0])][:4]
    conserved_proteins = [record for record in ecoli_proteins if has_conserved_domain(record[1])]
    # The sample includes E. coli proteins and the queries, so that every benchmark has true hits.
    uniprot_sample = [*conserved_proteins, *uniprot_queries, *transit_proteins, *uniprot[::300]]
    proteome = read_file("proteome_938293.faa.gz")
    ((genome_title, genome),) = read_file("bsubtilis_genome.fna.gz")
    return {
        "scop40_queries.fa.gz": scop_queries,
        "scop40.fa.gz": select_scop_domains(read_file("scop40.fa.gz"), scop_queries),
        "ecoli_k12.faa.gz": ecoli_proteins,
        "uniprot_queries.faa.gz": uniprot_queries,
        "uniprot_sample.faa.gz": list(dict.fromkeys(uniprot_sample)),
        "proteome_938293.faa.gz": [
            record for index, record in enumerate(proteome) if index < 80 or has_conserved_domain(record[1])
        ],
        "bsubtilis_genome.fna.gz": [(genome_title, genome[:GENOME_LENGTH])],
        "bsubtilis_genes.fna.gz": read_file("bsubtilis_genes.fna.gz")[:6],
    }


def write_gzipped_fasta(records, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress("".join(f">{title}\n{sequence}\n" for title, sequence in records).encode()))


def link_missing_entries(source_directory, subset_directory):
    """Recursively add a symbolic link to `subset_directory` for each entry of `source_directory` that it lacks."""
    for source_path in source_directory.iterdir():
        subset_path = subset_directory / source_path.name
        if subset_path.is_dir():
            link_missing_entries(source_path, subset_path)
        elif not subset_path.exists():
            subset_path.symlink_to(source_path.resolve())


@pytest.fixture(scope="session")
def small_data_directory(data_directory, tmp_path_factory):
    """Return a directory with the layout of the real data, whose large search files have only a few records."""
    subset_directory = tmp_path_factory.mktemp("small_data")
    for filename, records in select_search_records(data_directory).items():
        write_gzipped_fasta(records, subset_directory / "search" / "data" / filename)

    peer_lines = (data_directory / "search" / "structure_peers.tsv").read_text().splitlines(keepends=True)
    subset_lines = [line for line in peer_lines if line.startswith(("query", *SCOP_QUERY_IDS))]
    (subset_directory / "search" / "structure_peers.tsv").write_text("".join(subset_lines))

    for filename in ("fam2000.fa.gz", "alu100k.fa.gz", "alu1m.fa.gz"):
        records = list(read_records(data_directory / "cases" / "search" / filename))[:6]
        truncated_records = [(title, sequence[:1000]) for title, sequence in records]
        write_gzipped_fasta(truncated_records, subset_directory / "cases" / "search" / filename)

    link_missing_entries(data_directory, subset_directory)
    return subset_directory


@pytest.fixture
def use_small_data(small_data_directory, monkeypatch):
    """Set `BYCHANCE_DATA` to the small subset of the real data, or skip the test without the real data."""
    monkeypatch.setenv("BYCHANCE_DATA", str(small_data_directory))
