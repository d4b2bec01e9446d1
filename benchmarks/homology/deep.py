"""Measure the deep search's sensitivity, false hits, index size and time, on SCOP40 domains and on longer proteins."""

import argparse
import importlib.util
import time
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

import bychance
from benchmarks.common import (
    BYCHANCE_COMMAND,
    check_peer_programs,
    count_residues,
    get_data_path,
    measure_command,
    print_table_header,
    print_table_row,
    read_search_records,
    write_fasta_records,
)
from benchmarks.homology import deep_kinds
from benchmarks.homology.labels import get_fold, get_superfamily, read_scop40
from benchmarks.homology.scop40 import POSTERIOR_BINS

_MAX_HOMOLOGUES_PER_SUPERFAMILY = 3


def read_scop40_queries():
    return read_scop40("scop40_queries.fa.gz")


def get_domain_id(title):
    """Return `name` from the SCOP title `name/class.fold.superfamily.family`."""
    return title.split("/")[0]


def ensure_deep_index(records, index_path):
    """Return `index_path`, and first embed the `(title, sequence)` `records` into it if it is missing."""
    if not index_path.exists():
        bychance.index_database(dict(records), index_path, deep=True, threads=1)
    return index_path


def compute_metrics(titles, query_ids, hits):
    """Return the sensitivity and calibration metrics of the real data's `score.py`, as a dictionary.

    The SCOP `titles` label the domains, and `hits` are `(query title, target title, E-value)` rows. Only the hits of
    the domains in `query_ids` count.
    """
    module_spec = importlib.util.spec_from_file_location("score", get_data_path("search", "score.py"))
    score_module = importlib.util.module_from_spec(module_spec)
    module_spec.loader.exec_module(score_module)
    label_by_id = {get_domain_id(title): tuple(title.split()[0].split("/")[1].split(".")) for title in titles}
    evalues_by_query = {query_id: {} for query_id in query_ids}
    for query_title, target_title, evalue in hits:
        query_id = get_domain_id(query_title)
        target_id = get_domain_id(target_title)
        if query_id in evalues_by_query and query_id != target_id:
            evalue_by_target = evalues_by_query[query_id]
            evalue_by_target[target_id] = min(evalue, evalue_by_target.get(target_id, np.inf))
    return score_module.score(label_by_id, evalues_by_query, fold_levels=2, superfamily_levels=3)


def format_false_hit_cells(metrics):
    """Return the false hits per query at E = 0.01, 0.1, 1 and 10, from the result of `compute_metrics`."""
    return [f"{count:.3g}" for count in metrics["false_hits_per_query"].values()]


def compute_coverage(target_titles, query_titles, hits, errors_per_query):
    """Return the mean fraction of a query's superfamily that is found at `errors_per_query` false hits per query.

    `hits` are `(query title, target title, E-value)` rows, and one E-value cutoff applies to all queries.
    """
    evalue_by_pair = {}
    for query, target, evalue in hits:
        if query != target:
            evalue_by_pair[query, target] = min(evalue, evalue_by_pair.get((query, target), np.inf))
    false_evalues = sorted(
        evalue for (query, target), evalue in evalue_by_pair.items() if get_fold(query) != get_fold(target)
    )
    max_error_count = int(errors_per_query * len(query_titles))
    cutoff = false_evalues[max_error_count] if max_error_count < len(false_evalues) else np.inf
    true_hit_counts = Counter(
        query
        for (query, target), evalue in evalue_by_pair.items()
        if evalue < cutoff and get_superfamily(query) == get_superfamily(target)
    )
    superfamily_sizes = Counter(map(get_superfamily, target_titles))
    homologue_counts = {query: superfamily_sizes[get_superfamily(query)] - 1 for query in query_titles}
    return np.mean([true_hit_counts[query] / count for query, count in homologue_counts.items() if count])


def print_posterior_calibration(hits):
    """Print the true fraction of the SCOP `hits` in each of `POSTERIOR_BINS`.

    A hit to another superfamily of the same fold is neither true nor false, and is excluded.
    """
    for min_posterior, max_posterior in POSTERIOR_BINS:
        bin_hits = hits.filter(pl.col("posterior").is_between(min_posterior, max_posterior))
        pairs = bin_hits.select("qseqid", "sseqid").rows()
        true_count = sum(get_superfamily(query) == get_superfamily(target) for query, target in pairs)
        false_count = sum(get_fold(query) != get_fold(target) for query, target in pairs)
        hit_count = true_count + false_count
        true_fraction = true_count / hit_count if hit_count else np.nan
        print(
            f"Of {hit_count:,} hits with a posterior from {min_posterior} to {max_posterior}, "
            f"{true_fraction:.2f} are true."
        )


def measure_scop40(options):
    """Print the time, sensitivity, coverage, false hits, index size and posteriors for the fixed SCOP40 queries."""
    targets = read_scop40()
    queries = read_scop40_queries()
    index_path = ensure_deep_index(targets, options.directory / "scop40.idx")
    queries_path = write_fasta_records(queries, options.directory / "queries.fa")
    hits_path = options.directory / "hits.tsv"
    schema = {"qseqid": pl.String, "sseqid": pl.String, "evalue": pl.Float64, "posterior": pl.Float64}
    flags = ["--threads=1", "--mode=deep", f"--outfmt=6 {' '.join(schema)}"]
    usage = measure_command([*BYCHANCE_COMMAND, "search", queries_path, index_path, *flags], hits_path, repeats=1)
    hits = pl.read_csv(hits_path, separator="\t", has_header=False, schema=schema)

    hit_rows = hits.select("qseqid", "sseqid", "evalue").rows()
    target_titles = [title for title, _ in targets]
    query_titles = [title for title, _ in queries]
    metrics = compute_metrics(target_titles, map(get_domain_id, query_titles), hit_rows)
    # The published results of structure aligners are for a subset of the queries, and do not merge related folds.
    peer_results = pl.read_csv(get_data_path("search", "structure_peers.tsv"), separator="\t", comment_prefix="#")
    unmerged_titles = [title for title, _ in read_search_records("scop40.fa.gz")]
    subset_metrics = compute_metrics(unmerged_titles, peer_results["query"], hit_rows)
    fractions = [
        metrics["sensitivity_to_first_fp"],
        subset_metrics["sensitivity_to_first_fp"],
        metrics["coverage_at_1_epq"],
        compute_coverage(target_titles, query_titles, hit_rows, errors_per_query=0.1),
    ]
    fraction_headers = "Sensitivity", f"Of the {len(peer_results)}", "Coverage at 1", "At 0.1"
    print_table_header("CPU s", *fraction_headers, "False hits, E ≤ 0.01", "0.1", "1", "10")
    fraction_cells = [f"{fraction:.3f}" for fraction in fractions]
    print_table_row(f"{usage.cpu_seconds:.1f}", *fraction_cells, *format_false_hit_cells(metrics))
    print(f"\nThe index has {index_path.stat().st_size / count_residues(targets):.1f} bytes a residue.")
    print_posterior_calibration(hits)


def sample_flanked_targets(queries, target_count):
    """Return `(left flank, domain, right flank)` by title, for a random sample of `target_count` SCOP40 domains.

    The sample has up to `_MAX_HOMOLOGUES_PER_SUPERFAMILY` from each superfamily of the `(title, sequence)` `queries`,
    and the rest from other superfamilies. The flanks are further domains, from folds that no query has.
    """
    domains = read_scop40()
    shuffled_domains = [domains[index] for index in np.random.default_rng(0).permutation(len(domains))]
    candidates = [domain for domain in shuffled_domains if domain not in queries]
    query_superfamilies = {get_superfamily(title) for title, _ in queries}
    query_folds = {get_fold(title) for title, _ in queries}
    targets = []
    for superfamily in sorted(query_superfamilies):
        homologues = [domain for domain in candidates if get_superfamily(domain[0]) == superfamily]
        targets += homologues[:_MAX_HOMOLOGUES_PER_SUPERFAMILY]
    unrelated_domains = [domain for domain in candidates if get_superfamily(domain[0]) not in query_superfamilies]
    targets += unrelated_domains[: max(target_count - len(targets), 0)]
    flanks = (sequence for title, sequence in unrelated_domains[target_count:] if get_fold(title) not in query_folds)
    return {title: (next(flanks), sequence, next(flanks)) for title, sequence in targets}


def evaluate_flanked_hits(hits, query_titles, domain_span_by_target):
    """Return the mean sensitivity up to the first false hit, and the mean fraction of a true hit inside its domain.

    `domain_span_by_target` has the half-open, 0-based interval of the labelled domain in each target.
    """
    sensitivities = []
    inside_fractions = []
    for query in query_titles:
        query_hits = hits.filter(qseqid=query).unique("sseqid", keep="first", maintain_order=True)
        homologues = [target for target in domain_span_by_target if get_superfamily(target) == get_superfamily(query)]
        if not homologues:
            continue
        false_evalues = [
            evalue for target, evalue in query_hits["sseqid", "evalue"].rows() if get_fold(target) != get_fold(query)
        ]
        cutoff = min(false_evalues, default=np.inf)
        true_hits = query_hits.filter(pl.col("sseqid").is_in(homologues), pl.col("evalue") < cutoff)
        sensitivities.append(len(true_hits) / len(homologues))
        for target, hit_start, hit_end in true_hits["sseqid", "sstart", "send"].rows():
            domain_start, domain_end = domain_span_by_target[target]
            overlap = max(min(hit_end, domain_end) - max(hit_start - 1, domain_start), 0)
            inside_fractions.append(overlap / (hit_end - hit_start + 1))
    return np.mean(sensitivities), np.mean(inside_fractions)


def measure_flanked_domains(options):
    """Print the sensitivity and false hits for SCOP40 targets alone, and joined between two unrelated domains."""
    queries = read_scop40_queries()[: options.joined_queries]
    query_titles = [title for title, _ in queries]
    flanked_targets = sample_flanked_targets(queries, options.joined_targets)
    bare_targets = {title: ("", domain, "") for title, (_, domain, _) in flanked_targets.items()}
    print_table_header(
        "Targets", "Sensitivity", "False hits a query, E ≤ 0.01", "0.1", "1", "10", "Aligned within the domain"
    )
    for row_name, segments_by_target in (("alone", bare_targets), ("joined", flanked_targets)):
        targets = [(title, "".join(segments)) for title, segments in segments_by_target.items()]
        index_path = options.directory / f"{row_name}_{options.joined_queries}_{options.joined_targets}.idx"
        ensure_deep_index(targets, index_path)
        hits = bychance.search(dict(queries), index_path, mode="deep", threads=1, evalue=10).hits
        hit_rows = hits["qseqid", "sseqid", "evalue"].rows()
        metrics = compute_metrics([*segments_by_target, *query_titles], map(get_domain_id, query_titles), hit_rows)
        domain_span_by_target = {
            title: (len(left_flank), len(left_flank) + len(domain))
            for title, (left_flank, domain, _) in segments_by_target.items()
        }
        sensitivity, inside_fraction = evaluate_flanked_hits(hits, query_titles, domain_span_by_target)
        print_table_row(row_name, f"{sensitivity:.3f}", *format_false_hit_cells(metrics), f"{inside_fraction:.1%}")


def measure_proteome_annotation(options):
    """Print how many proteins gain a first SCOP40 hit from the deep search, and write those hits to `gained.tsv`.

    The proteins are a sample of a proteome that the projection was not trained on.
    """
    proteins = dict(read_search_records("proteome_938293.faa.gz")[:: options.proteome_step])
    index_path = ensure_deep_index(read_scop40(), options.directory / "scop40.idx")
    exact_hits = bychance.search(proteins, index_path, mode="exact", evalue=0.001, threads=1).hits
    deep_hits = bychance.search(proteins, index_path, mode="deep", evalue=0.001, threads=1).hits
    gained_hits = deep_hits.join(exact_hits, "qindex", "anti").unique("qindex", keep="first").sort("evalue")
    lost_hits = exact_hits.join(deep_hits, ["qindex", "sindex"], "anti")
    print_table_header("Proteins", "With a hit by the exact search", "Gain a first hit", "Pairs lost")
    print_table_row(len(proteins), exact_hits["qindex"].n_unique(), len(gained_hits), len(lost_hits))
    gained_table = gained_hits["qtitle", "sseqid", "pident", "length", "qlen", "evalue"]
    gained_table.write_csv(options.directory / "gained.tsv", separator="\t")


def measure_speed(options):
    """Print the residues embedded per CPU second, and the time that jackhmmer takes for the fixed SCOP40 queries."""
    queries = read_scop40_queries()
    index_path = options.directory / "speed.idx"
    # An untimed call loads the model. Indexing deletes the embeddings that it caches, so none are reused.
    bychance.index_database(dict(queries[:1]), index_path, deep=True, threads=1)
    start_time = time.process_time()
    bychance.index_database(dict(queries), index_path, deep=True, threads=1)
    residues_per_second = count_residues(queries) / (time.process_time() - start_time)
    print(f"{residues_per_second:,.0f} residues are embedded a CPU second.")
    if check_peer_programs("jackhmmer"):
        queries_path = write_fasta_records(queries, options.directory / "queries.fa")
        database_path = write_fasta_records(read_scop40(), options.directory / "scop40.fa")
        command = ["jackhmmer", "--cpu", 0, "-N", 3, "-E", 100, "--noali", queries_path, database_path]
        print(f"jackhmmer's three rounds take {measure_command(command, repeats=1).cpu_seconds:.1f} CPU s.")


_FUNCTION_BY_JOB = {
    "scop40": measure_scop40,
    "joined": measure_flanked_domains,
    "proteome": measure_proteome_annotation,
    "speed": measure_speed,
    "whole": deep_kinds.measure_whole_proteins,
    "kinds": deep_kinds.measure_protein_categories,
    "parts": deep_kinds.measure_shared_segments,
}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="keeps the hits, and the indexes, which take ten minutes to build")
    parser.add_argument("jobs", nargs="*", choices=_FUNCTION_BY_JOB, help="default: all")
    parser.add_argument("--joined-queries", type=int, default=120, help="queries of the job joined")
    parser.add_argument("--joined-targets", type=int, default=500, help="targets of the job joined")
    parser.add_argument("--proteome-step", type=int, default=5, help="the job proteome uses every Nth protein")
    parser.add_argument("--whole-queries", type=int, default=500, help="maximum queries of the job whole")
    parser.add_argument(
        "--set-size",
        type=int,
        default=deep_kinds.DEFAULT_SET_SIZE,
        help="maximum proteins in each row of the jobs kinds and parts",
    )
    options = parser.parse_args(arguments)

    options.directory.mkdir(parents=True, exist_ok=True)
    for job_name in options.jobs or _FUNCTION_BY_JOB:
        _FUNCTION_BY_JOB[job_name](options)


if __name__ == "__main__":
    main()
