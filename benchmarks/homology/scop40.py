"""Measure sensitivity, false hits, posteriors and time on SCOP40, beside SSEARCH, BLAST, MMseqs2 and jackhmmer."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.common import (
    BYCHANCE_COMMAND,
    check_peer_programs,
    get_data_path,
    measure_command,
    print_table_header,
    print_table_row,
    write_fasta_records,
)
from benchmarks.homology.hit_tables import read_hmmer_table
from benchmarks.homology.labels import get_fold, get_superfamily, read_scop40

POSTERIOR_BINS = ((0.4, 0.6), (0.85, 0.95))
_MAX_SMALL_SUPERFAMILY_SIZE = 10
_FLAGS_BY_BYCHANCE_TOOL = {
    "default": [],
    "fast": ["--mode=fast"],
    "best": ["--score=best"],
    "rounds": ["--iterations=3"],
}
_TOOLS_WITH_POSTERIOR_ROW = ("default", "rounds")


def run_ssearch(queries_path, database_path, hits_path):
    command = ["ssearch36", "-q", "-p", "-T", 1, "-m", 8, queries_path, database_path]
    return measure_command(command, hits_path, repeats=1)


def run_blastp(queries_path, database_path, hits_path):
    """Write blastp's hits to `hits_path`, and return its `ResourceUsage`, which excludes building its database."""
    blast_database = database_path.with_name("blast_database")
    measure_command(["makeblastdb", "-in", database_path, "-dbtype", "prot", "-out", blast_database], repeats=1)
    command = ["blastp", "-query", queries_path, "-db", blast_database, "-outfmt", 6]
    return measure_command(command, hits_path, repeats=1)


def run_mmseqs(queries_path, database_path, hits_path):
    """Write the hits of MMseqs2 at its highest sensitivity to `hits_path`, and return its `ResourceUsage`."""
    paths = queries_path, database_path, hits_path, hits_path.with_name("mmseqs_temporary")
    return measure_command(["mmseqs", "easy-search", *paths, "-s", 7.5, "-e", 10, "--threads", 1], repeats=1)


def run_jackhmmer(queries_path, database_path, hits_path):
    """Write the hits of three jackhmmer rounds to `hits_path` as a BLAST table, and return its `ResourceUsage`."""
    table_path = hits_path.with_name("jackhmmer.txt")
    flags = ["--cpu", 0, "-N", 3, "-E", 100, "--noali", "--tblout", table_path]
    usage = measure_command(["jackhmmer", *flags, queries_path, database_path], repeats=1)
    # BLAST's columns 3 to 10 describe the alignment, which the scoring does not read.
    unused_columns = [pl.lit(0).alias(f"unused{index}") for index in range(8)]
    hits = read_hmmer_table(table_path).select("qseqid", "sseqid", *unused_columns, "evalue", "bitscore")
    hits.write_csv(hits_path, separator="\t", include_header=False)
    return usage


_RUNNER_BY_PEER = {"ssearch36": run_ssearch, "blastp": run_blastp, "mmseqs": run_mmseqs, "jackhmmer": run_jackhmmer}


def read_labelled_hits(hits_path, domains):
    """Return one row for each true or false pair in a table of SCOP hits whose last column is the posterior.

    The columns are `query`, `posterior`, `is_true` (same superfamily) and the query's `superfamily_size` among the
    `(title, sequence)` `domains`. Self hits, and hits to another superfamily of the same fold, are excluded.
    """
    titles = [title for title, _ in domains]
    labels = pl.DataFrame(
        {"title": titles, "fold": list(map(get_fold, titles)), "superfamily": list(map(get_superfamily, titles))}
    ).with_columns(superfamily_size=pl.len().over("superfamily"))
    hsps = pl.read_csv(hits_path, separator="\t", has_header=False, infer_schema=False)
    hits = hsps.select(query=pl.nth(0), target=pl.nth(1), posterior=pl.last().cast(pl.Float64))
    hits = hits.unique(["query", "target"], keep="first").filter(pl.col("query") != pl.col("target"))
    hits = hits.join(labels, left_on="query", right_on="title")
    hits = hits.join(labels, left_on="target", right_on="title", suffix="_of_target")
    is_true = pl.col("superfamily") == pl.col("superfamily_of_target")
    is_false = pl.col("fold") != pl.col("fold_of_target")
    return hits.filter(is_true | is_false).select("query", "posterior", "superfamily_size", is_true=is_true)


def format_posterior_cells(hits):
    """Return the log loss per query of `read_labelled_hits` rows, then the true fraction in each posterior bin.

    The bins of queries from small superfamilies come first, and then those of large ones.
    """
    label_probability = pl.when("is_true").then("posterior").otherwise(1 - pl.col("posterior")).clip(1e-9)
    log_loss = hits.select(-label_probability.log().sum()).item() / hits["query"].n_unique()
    cells = [f"{log_loss:.2f}"]
    is_small = pl.col("superfamily_size") <= _MAX_SMALL_SUPERFAMILY_SIZE
    for size_filter in (is_small, ~is_small):
        for min_posterior, max_posterior in POSTERIOR_BINS:
            bin_hits = hits.filter(size_filter, pl.col("posterior").is_between(min_posterior, max_posterior))
            cells.append(f"{bin_hits['is_true'].mean() or 0:.2f} of {len(bin_hits):,}")
    return cells


def format_metric_cells(database_path, query_ids_path, hits_path):
    """Return the sensitivity, coverage and false hits per query that the real data's `score.py` computes."""
    command = [sys.executable, get_data_path("search", "score.py"), database_path, query_ids_path, hits_path]
    metrics = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    false_hit_cells = [f"{count:.3g}" for count in metrics["false_hits_per_query"].values()]
    return [f"{metrics['sensitivity_to_first_fp']:.3f}", f"{metrics['coverage_at_1_epq']:.3f}", *false_hit_cells]


def compare_tools(directory, tools, queries, domains, default_repeat_count):
    """Search `queries` against `domains` with each of `tools`, and print the tables of metrics and of posteriors."""
    queries_path = write_fasta_records(queries, directory / "queries.fa")
    database_path = write_fasta_records(domains, directory / "scop40.fa")
    query_ids_path = directory / "query_ids.txt"
    query_ids_path.write_text("".join(f"{title}\n" for title, _ in queries))
    base_command = [*BYCHANCE_COMMAND, "search", queries_path, database_path, "--threads=1", "--outfmt=6 std posterior"]

    print_table_header("Tool", "CPU s", "Sensitivity", "Coverage", "False hits a query, E ≤ 0.01", "0.1", "1", "10")
    posterior_rows = []
    for tool in tools:
        hits_path = directory / f"{tool}.tsv"
        if tool in _FLAGS_BY_BYCHANCE_TOOL:
            repeat_count = default_repeat_count if tool == "default" else 1
            usage = measure_command([*base_command, *_FLAGS_BY_BYCHANCE_TOOL[tool]], hits_path, repeat_count)
        elif check_peer_programs(tool):
            usage = _RUNNER_BY_PEER[tool](queries_path, database_path, hits_path)
        else:
            continue
        if tool in _TOOLS_WITH_POSTERIOR_ROW:
            posterior_rows.append([tool, *format_posterior_cells(read_labelled_hits(hits_path, domains))])
        metric_cells = format_metric_cells(database_path, query_ids_path, hits_path)
        print_table_row(tool, f"{usage.cpu_seconds:.1f}", *metric_cells)

    print_table_header(
        "Posteriors", "Log loss a query", "Small, about 0.5", "Small, about 0.9", "Large, about 0.5", "Large, about 0.9"
    )
    for row in posterior_rows:
        print_table_row(*row)


def main(arguments=None):
    all_tools = [*_FLAGS_BY_BYCHANCE_TOOL, *_RUNNER_BY_PEER]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="use every domain as a query, instead of the fixed 300")
    parser.add_argument("--tools", nargs="+", choices=all_tools, default=all_tools, help="run only these")
    parser.add_argument("--queries", type=int, help="use only this many queries")
    parser.add_argument("--repeats", type=int, help="runs of the default search (default: 2, or 1 with --all)")
    options = parser.parse_args(arguments)

    domains = read_scop40()
    queries = domains if options.all else read_scop40("scop40_queries.fa.gz")
    tools = [tool for tool in all_tools if tool in options.tools]
    repeat_count = options.repeats or (1 if options.all else 2)
    with tempfile.TemporaryDirectory() as directory:
        compare_tools(Path(directory), tools, queries[: options.queries], domains, repeat_count)


if __name__ == "__main__":
    main()
