"""Measure how many of the homologues that BLAST and HMMER find with confidence the default search misses.

    python -m benchmarks.homology.agreement [pairs] [pfam] [rounds] [--proteomes NAME ...]

The search's settings were chosen on E. coli and on other human queries.
"""

import argparse
import gzip
import tempfile
from itertools import islice
from pathlib import Path

import polars as pl

import bychance
from benchmarks.common import (
    check_peer_programs,
    get_data_path,
    measure_command,
    print_table_header,
    print_table_row,
    read_search_sequences,
    write_fasta_records,
)
from benchmarks.homology.hit_tables import collect_pairs, read_blast_table, read_hmmer_table

CONFIDENT_EVALUE = 1e-5
REPORTED_EVALUE = 1e-3
_MIN_IDENTITY = 40
_IDENTITY_TOLERANCE = 5
_LARGE_FAMILY_SIZE = 10


class Proteome:
    """A proteome's files in `directory`. A peer's table that is already there is reused."""

    def __init__(self, file_name, directory, query_count):
        self.name = Path(file_name).name.partition(".")[0]
        self.directory = directory / f"{self.name}-{query_count}"
        self.directory.mkdir(parents=True, exist_ok=True)
        self.records = [
            (str(index), residues.rstrip("*")) for index, residues in enumerate(read_search_sequences(file_name))
        ]
        self.path = write_fasta_records(self.records, self.directory / "targets.fa")
        self.queries = self.records[:: max(len(self.records) // query_count, 1)][:query_count]
        self.query_path = write_fasta_records(self.queries, self.directory / "queries.fa")

    def run_hmmer(self, program, query_path, *options):
        table_path = self.directory / f"{program}-{query_path.stem}.tsv"
        if not table_path.exists():
            measure_command([program, "--cpu", 0, "--tblout", table_path, *options, query_path, self.path], repeats=1)
        return read_hmmer_table(table_path)

    def run_blastp(self):
        table_path = self.directory / "blastp.tsv"
        if not table_path.exists():
            measure_command(["makeblastdb", "-dbtype", "prot", "-in", self.path], repeats=1)
            options = ["-outfmt", 6, "-evalue", CONFIDENT_EVALUE, "-max_target_seqs", len(self.records)]
            measure_command(["blastp", "-query", self.query_path, "-db", self.path, *options], table_path, repeats=1)
        identities = pl.read_csv(table_path, separator="\t", has_header=False, infer_schema_length=None).to_series(2)
        return read_blast_table(table_path).with_columns(pident=identities)

    def search(self, queries, **options):
        return bychance.search(queries, self.path, evalue=REPORTED_EVALUE, threads=1, **options).hits


def _format_fraction(count, total):
    return f"{count:,} ({count / max(total, 1):.1%})"


def compare_pairs(proteome, _):
    blast_hits = proteome.run_blastp().filter(pl.col("qseqid") != pl.col("sseqid"))
    expected = collect_pairs(blast_hits, CONFIDENT_EVALUE)
    expected &= collect_pairs(proteome.run_hmmer("phmmer", proteome.query_path), CONFIDENT_EVALUE)
    hits = proteome.search(proteome.query_path)
    missed = expected - collect_pairs(hits, REPORTED_EVALUE)
    blast_first, own_first = (table.unique(["qseqid", "sseqid"], keep="first") for table in (blast_hits, hits))
    close = blast_first.filter(pl.col("pident") >= _MIN_IDENTITY).join(own_first, ["qseqid", "sseqid"], "left")
    agreeing_count = ((close["pident"] - close["pident_right"]).abs() <= _IDENTITY_TOLERANCE).sum()
    return (
        f"{len(expected):,}",
        _format_fraction(len(missed), len(expected)),
        f"{len(close):,}",
        _format_fraction(agreeing_count, len(close)),
    )


def compare_pfam(proteome, options):
    with gzip.open(get_data_path("search", "data", "pfam", "pfam38_899.hmm.gz"), "rt") as handle:
        models = handle.read().split("//\n")[:-1][: options.models]
    model_path = proteome.directory / f"pfam{len(models)}.hmm"
    model_path.write_text("".join(f"{model}//\n" for model in models))
    expected = collect_pairs(proteome.run_hmmer("hmmsearch", model_path, "--cut_ga"), CONFIDENT_EVALUE)
    missed = expected - collect_pairs(proteome.search(model_path), REPORTED_EVALUE)
    return f"{len(expected):,}", _format_fraction(len(missed), len(expected))


def _select_family_queries(proteome):
    """Yield the queries of 100 to 500 residues with the most phmmer hits, of which no two share a hit."""
    hits = proteome.run_hmmer("phmmer", proteome.query_path).filter(pl.col("evalue") <= REPORTED_EVALUE)
    families = hits.group_by("qseqid").agg("sseqid").sort(-pl.col("sseqid").list.len().cast(int), "qseqid")
    seen = set()
    for name, members in families.iter_rows():
        record = proteome.records[int(name)]
        if 100 <= len(record[1]) <= 500 and seen.isdisjoint(members):
            seen.update(members)
            yield record


def compare_rounds(proteome, options):
    queries = list(islice(_select_family_queries(proteome), options.families))
    query_path = write_fasta_records(queries, proteome.directory / f"families{len(queries)}.fa")
    expected = collect_pairs(proteome.run_hmmer("jackhmmer", query_path, "-N", 3), CONFIDENT_EVALUE)
    found = collect_pairs(proteome.search(query_path, iterations=3), REPORTED_EVALUE)
    members = pl.DataFrame([(pair[0], pair in found) for pair in expected], ["query", "is_found"], orient="row")
    families = members.group_by("query").agg(pl.len(), pl.mean("is_found")).filter(pl.col("len") > _LARGE_FAMILY_SIZE)
    worst = f"{families['is_found'].min():.0%}" if len(families) else ""
    return f"{len(expected):,}", _format_fraction(len(expected & found), len(expected)), worst, f"{len(found):,}"


COMPARISONS = {
    "pairs": (
        compare_pairs,
        ("makeblastdb", "blastp", "phmmer"),
        ("Pairs in blastp and phmmer", "Missed", "Pairs of 40% identity", "Identity within 5 points"),
    ),
    "pfam": (compare_pfam, ("hmmsearch",), ("Pairs in hmmsearch", "Missed")),
    "rounds": (
        compare_rounds,
        ("phmmer", "jackhmmer"),
        ("jackhmmer's members", "Found", "Worst family", "Our members"),
    ),
}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("comparisons", nargs="*", choices=list(COMPARISONS), help="default: all")
    parser.add_argument("--proteomes", nargs="+", default=["proteomes/human.faa.gz", "proteomes/mtuberculosis.faa.gz"])
    parser.add_argument("--queries", type=int, default=200, help="from each proteome")
    parser.add_argument("--models", type=int, default=899, help="Pfam models")
    parser.add_argument("--families", type=int, default=20)
    parser.add_argument("--cache", type=Path, help="a directory in which the peers' tables are kept between runs")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as directory:
        proteomes = [Proteome(name, options.cache or Path(directory), options.queries) for name in options.proteomes]
        for name in options.comparisons or COMPARISONS:
            compare, programs, headings = COMPARISONS[name]
            if check_peer_programs(*programs):
                print_table_header("Proteome", *headings)
                for proteome in proteomes:
                    print_table_row(proteome.name, *compare(proteome, options))


if __name__ == "__main__":
    main()
