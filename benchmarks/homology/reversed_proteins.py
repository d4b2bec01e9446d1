"""Count the false hits of the default protein search, for whole real proteins against reversed ones."""

import argparse

import bychance
from benchmarks.common import print_table_header, print_table_row, read_search_sequences
from benchmarks.homology.labels import PROTEIN_CATEGORIES, classify_protein
from benchmarks.sequences import sample_bacillus_proteins
from training.redundancy import select_distinct

EVALUE_THRESHOLDS = (0.01, 0.1, 1, 10)


def iter_search_inputs(max_bacillus_count, max_category_count):
    """Yield `(row name, queries, unreversed targets)`. The null was fitted on none of these queries or targets."""
    ecoli_proteins = read_search_sequences("ecoli_k12.faa.gz")
    bacillus_proteins = [protein for _, protein in sample_bacillus_proteins(max_bacillus_count)]
    yield f"{len(bacillus_proteins):,} of *B. subtilis* against *E. coli*", bacillus_proteins, ecoli_proteins

    uniprot_queries = read_search_sequences("uniprot_queries.faa.gz")
    uniprot_targets = read_search_sequences("uniprot_sample.faa.gz")[::5]
    yield f"{len(uniprot_queries):,} of UniProt against {len(uniprot_targets):,}", uniprot_queries, uniprot_targets

    nonredundant_proteins = select_distinct([*uniprot_queries, *uniprot_targets, *ecoli_proteins])
    for category in PROTEIN_CATEGORIES:
        members = [protein for protein in nonredundant_proteins if category in classify_protein(protein)]
        queries = members[:max_category_count]
        if queries:
            yield f"{len(queries)} {category} proteins against the {len(uniprot_targets):,}", queries, uniprot_targets


def count_max_hits_per_query(hits):
    return hits.group_by("qindex").len()["len"].max() or 0


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--bacillus-queries", type=int, default=400, help="number of B. subtilis queries")
    parser.add_argument("--category-queries", type=int, default=300, help="maximum queries in each protein category")
    options = parser.parse_args(arguments)

    threshold_headers = [f"E ≤ {threshold}" for threshold in EVALUE_THRESHOLDS]
    print_table_header("Proteins", *threshold_headers, "Most for one query: E ≤ 10", "q ≤ 0.05")
    for row_name, queries, targets in iter_search_inputs(options.bacillus_queries, options.category_queries):
        decoys = [target[::-1] for target in targets]
        hsps = bychance.search(queries, decoys, threads=options.threads).hits
        hits = hsps.unique(["qindex", "sindex"], keep="first")
        hit_counts = [(hits["evalue"] <= threshold).sum() for threshold in EVALUE_THRESHOLDS]
        print_table_row(
            row_name,
            *(f"{hit_count / len(queries):.3g}" for hit_count in hit_counts),
            count_max_hits_per_query(hits),
            count_max_hits_per_query(hits.filter(hits["qvalue"] <= 0.05)),
        )


if __name__ == "__main__":
    main()
