"""The deep search's false hits among whole proteins, and among unrelated proteins with similar segments.

These are the jobs `whole`, `kinds` and `parts` of `benchmarks.homology.deep`.
"""

import re
from collections import defaultdict

import numpy as np
import polars as pl

import bychance
from benchmarks.common import print_table_header, print_table_row, read_search_records, read_search_sequences
from benchmarks.homology.labels import get_fold, get_superfamily, read_scop40

# E. coli genes by category, model-labelled from their annotations. No two in a category are known to be homologous.
GENES = {
    "Small exported": "lpp bhsA osmB osmE ecnB hdeA cusF psiF csgC ygiW pspE asr rcnB mliC ygdR cpxP yncJ yebF",
    "Periplasmic": "dsbA sodC lolA fimC glnH ppiA rna eco endA ampC ansB aphA",
    "Coiled coils": "zapB pspA fliJ ftsB yqjD slyX zapA ubiK rmuC",
    "Membrane": "emrE lspA mscL secG atpE sdhC cyoD crcB dgkA pgsA psiE ftsX nuoA tatC",
}
DEFAULT_SET_SIZE = 24
_PVALUE_THRESHOLDS = (1e-2, 1e-4)
_PVALUE_HEADERS = [f"p ≤ {threshold:g} (default search)" for threshold in _PVALUE_THRESHOLDS]
_EVALUE_THRESHOLDS = (0.01, 0.1, 1)
_MAX_PROTEIN_LENGTH = 500
# The largest allowed distance between consecutive residues that a SCOP domain covers.
_MAX_COVERAGE_GAP = 80
_MIN_SUPERFAMILY_SIZE = 8


def read_ecoli_proteins(genes):
    """Return the E. coli protein sequence of each name in the space-separated string `genes` that the proteome has."""
    protein_by_gene = {
        gene: sequence
        for title, sequence in read_search_records("ecoli_k12.faa.gz")
        for gene in re.findall(r"GN=(\S+)", title)
    }
    return [protein_by_gene[gene] for gene in genes.split() if gene in protein_by_gene]


def compute_pvalue_matrix(queries, targets, mode):
    """Return the `(queries, targets)` array of each pair's lowest p-value in search `mode`, or 1 if above 0.02."""
    hits = bychance.search(queries, targets, mode=mode, evalue=0.02 * len(targets), threads=1).hits
    pvalues = np.ones((len(queries), len(targets)))
    np.minimum.at(pvalues, (hits["qindex"], hits["sindex"]), hits["pvalue"].to_numpy())
    return pvalues


def format_false_pair_cells(proteins):
    """Search the unrelated `proteins` against one another, and return the table cells.

    They are the number of ordered pairs, then "deep (exact)" counts of the pairs at each of `_PVALUE_THRESHOLDS`.
    """
    is_off_diagonal = ~np.eye(len(proteins), dtype=bool)
    deep_pvalues = compute_pvalue_matrix(proteins, proteins, "deep")[is_off_diagonal]
    exact_pvalues = compute_pvalue_matrix(proteins, proteins, "exact")[is_off_diagonal]
    count_cells = [
        f"{(deep_pvalues <= threshold).sum()} ({(exact_pvalues <= threshold).sum()})"
        for threshold in _PVALUE_THRESHOLDS
    ]
    return [len(deep_pvalues), *count_cells]


def measure_protein_categories(options):
    """Print the false pairs within sets of up to `options.set_size` unrelated proteins of one category."""
    rng = np.random.default_rng(0)
    long_proteins = [protein for protein in read_search_sequences("proteome_938293.faa.gz") if len(protein) > 150]
    sample = long_proteins[::50][: options.set_size]
    proteins_by_category = {name: read_ecoli_proteins(genes)[: options.set_size] for name, genes in GENES.items()}
    proteins_by_category |= {
        "First 25 residues": [protein[:25] for protein in sample],
        "Last 25 residues": [protein.rstrip("*")[-25:] for protein in sample],
        "Shuffled": ["".join(rng.permutation(list(protein[:120]))) for protein in sample],
        "Random, of SPGQTNE": ["".join(rng.choice(list("SPGQTNE"), 140)) for _ in sample],
    }
    print_table_header("Proteins", "Pairs", *_PVALUE_HEADERS)
    for category, proteins in proteins_by_category.items():
        print_table_row(category, *format_false_pair_cells(proteins))


def find_enriched_segments(proteins, amino_acids, length, segment_count):
    """Return the `segment_count` windows of `length` residues with the most `amino_acids`, at most one per protein."""
    window_counts = [
        np.convolve([residue in amino_acids for residue in protein], np.ones(length), "valid") for protein in proteins
    ]
    top_indices = np.argsort([-counts.max() for counts in window_counts], kind="stable")[:segment_count]
    return [proteins[index][window_counts[index].argmax() :][:length] for index in top_indices]


def collect_shared_segments(segment_count=DEFAULT_SET_SIZE):
    """Return lists of segments that are similar in unrelated proteins, by type, each from different real proteins.

    A list has `segment_count` segments, except that all signal and transit peptides in the data are listed.
    """
    # Keying by the start of the description keeps one protein of each name.
    protein_by_name = {
        title.split(" ", 1)[1][:12]: sequence for title, sequence in read_search_records("uniprot_queries.faa.gz")
    }
    proteins = [protein for protein in protein_by_name.values() if len(protein) >= 100]
    transit_peptide_by_name = {
        title.split(" ", 1)[1][:8]: sequence[:35]
        for title, sequence in read_search_records("uniprot_sample.faa.gz")
        if re.search(r"^sp.*, (mitochondrial|chloroplastic) OS", title)
    }
    exported_proteins = read_ecoli_proteins(f"{GENES['Periplasmic']} {GENES['Small exported']}")
    return {
        "Nothing": [""] * segment_count,
        "A signal peptide": [protein[:24] for protein in exported_proteins],
        "A transit peptide": list(transit_peptide_by_name.values()),
        "A membrane helix": find_enriched_segments(proteins, "AFILMVW", 28, segment_count),
        "A charged helix": find_enriched_segments(proteins, "AEKLQR", 60, segment_count),
        "A disordered stretch": find_enriched_segments(proteins, "DEGNPQST", 60, segment_count),
        "The same His tag": ["MGSSHHHHHHSSGLVPRGSH"] * segment_count,
    }


def select_homologous_pairs(max_pair_count):
    """Return up to `max_pair_count` pairs of SCOP40 sequences of 80 to 160 residues, each pair from a different fold.

    A pair is the first and last member of a superfamily that has at least `_MIN_SUPERFAMILY_SIZE` such domains.
    """
    members_by_superfamily = defaultdict(list)
    for title, sequence in read_scop40():
        if 80 <= len(sequence) <= 160:
            members_by_superfamily[get_superfamily(title)].append((title, sequence))
    pair_by_fold = {}
    for members in members_by_superfamily.values():
        if len(members) >= _MIN_SUPERFAMILY_SIZE:
            first_title, first_sequence = members[0]
            _, last_sequence = members[-1]
            pair_by_fold[get_fold(first_title)] = first_sequence, last_sequence
    return list(pair_by_fold.values())[:max_pair_count]


def measure_shared_segments(options):
    """Print the false pairs among domains of different folds, each prefixed with a segment of the same type.

    The last column counts the domains that still find a homologue, which is prefixed with another such segment.
    """
    pairs = select_homologous_pairs(options.set_size)
    print_table_header("In front", "Pairs", *_PVALUE_HEADERS, "Relatives at 0.0001")
    for segment_type, segments in collect_shared_segments(options.set_size).items():
        rotated_segments = segments[1:] + segments[:1]
        queries = [segment + domain for segment, (domain, _) in zip(segments, pairs, strict=False)]
        homologues = [segment + domain for segment, (_, domain) in zip(rotated_segments, pairs, strict=False)]
        deep_count = (compute_pvalue_matrix(queries, homologues, "deep").diagonal() <= 1e-4).sum()
        exact_count = (compute_pvalue_matrix(queries, homologues, "exact").diagonal() <= 1e-4).sum()
        homologue_cell = f"{deep_count} ({exact_count}) of {len(queries)}"
        print_table_row(segment_type, *format_false_pair_cells(queries), homologue_cell)


def find_annotated_proteins(filename):
    """Return `(sequence, SCOP titles)` for each protein in the real data file `filename` that its domains nearly cover.

    The domains are the protein's SCOP40 hits in fast mode, which does not use the language model.
    """
    proteins = [
        protein.rstrip("*") for protein in read_search_sequences(filename) if len(protein) <= _MAX_PROTEIN_LENGTH
    ]
    hits = bychance.search(proteins, dict(read_scop40()), mode="fast", evalue=1e-3, threads=1).hits
    annotated_proteins = []
    for (query_index,), domain_hits in hits.group_by("qindex", maintain_order=True):
        is_covered = np.zeros(len(proteins[query_index]), bool)
        for start, end in domain_hits["qstart", "qend"].rows():
            is_covered[start - 1 : end] = True
        # The sentinels make an uncovered terminus count as a gap.
        covered_positions = np.flatnonzero(np.r_[True, is_covered, True])
        if np.diff(covered_positions).max() <= _MAX_COVERAGE_GAP:
            annotated_proteins.append((proteins[query_index], domain_hits["sseqid"].to_list()))
    return annotated_proteins


def build_shared_label_matrix(queries, targets, get_label):
    """Return whether each query and target, from `find_annotated_proteins`, have domains with an equal `get_label`."""
    query_label_sets = [set(map(get_label, titles)) for _, titles in queries]
    target_label_sets = [set(map(get_label, titles)) for _, titles in targets]
    return np.array(
        [[bool(query_labels & labels) for labels in target_label_sets] for query_labels in query_label_sets]
    )


def measure_whole_proteins(options):
    """Print the false hits, the recall and the most significant false pairs for one proteome against another.

    A pair is false if its proteins have no fold in common, and true if they have a superfamily in common.
    """
    queries = find_annotated_proteins("proteome_938293.faa.gz")[: options.whole_queries]
    targets = find_annotated_proteins("ecoli_k12.faa.gz")
    index_path = options.directory / "whole.idx"
    if not index_path.exists():
        bychance.index_database([sequence for sequence, _ in targets], index_path, deep=True, threads=1)
    is_false = ~build_shared_label_matrix(queries, targets, get_fold)
    is_true = build_shared_label_matrix(queries, targets, get_superfamily)

    print(f"{len(queries)} queries, {len(targets):,} targets, {is_false.sum():,} false pairs, {is_true.sum():,} true")
    threshold_headers = [f"False hits a query, E ≤ {threshold}" for threshold in _EVALUE_THRESHOLDS]
    print_table_header("Mode", *threshold_headers, "True pairs at 0.01")
    for mode in ("deep", "exact"):
        hsps = bychance.search([sequence for sequence, _ in queries], index_path, mode=mode, evalue=1, threads=1).hits
        hits = hsps.unique(["qindex", "sindex"], keep="first", maintain_order=True)
        false_hits = hits.filter(pl.Series(is_false[hits["qindex"], hits["sindex"]]))
        true_hits = hits.filter(pl.Series(is_true[hits["qindex"], hits["sindex"]]))
        false_counts = [(false_hits["evalue"] <= threshold).sum() for threshold in _EVALUE_THRESHOLDS]
        recall = (true_hits["evalue"] <= 0.01).sum() / is_true.sum()
        print_table_row(mode, *(f"{count / len(queries):.3f}" for count in false_counts), f"{recall:.2f}")
        top_false_hits = false_hits.sort("evalue").head(8)
        for query_index, target_index, evalue in top_false_hits["qindex", "sindex", "evalue"].rows():
            _, query_domains = queries[query_index]
            _, target_domains = targets[target_index]
            print(f"{query_domains[0]} and {target_domains[0]}: {evalue:.0e}")
