"""Measure recall of obvious homologues: a protein itself, its close homologues, and the members of its family.

blastp and jackhmmer provide the expected hits.
"""

import argparse
import re
import sys
from pathlib import Path

import numpy as np
import polars as pl

import bychance
from benchmarks.common import (
    check_peer_programs,
    measure_command,
    print_table_header,
    print_table_row,
    read_search_records,
    read_search_sequences,
    write_fasta_records,
)
from benchmarks.homology.hit_tables import collect_pairs, read_hmmer_table

FAMILY_PATTERNS = {
    "repeats": {
        "WD40": ".{6}H...[VI].{11,14}[LI].[ST][GA][SG].D....[LIV]W[DN]",
        "ankyrin": "..G.T[PA]L..A.{12}L...G[AV]......",
        "TPR": "[AV]..[WYF]...G..[YLF]........A...[YF]..A[LI]...P..",
        "LRR": "L..L.L..N.[LI].{8,11}L..L.L..N.[LI].{4}",
        "zinc finger": ".[YF].C..C.K.F.....L..H...H.{5}",
        "EF hand": "...F..[FY]D.D..G.I...E[LF]...[LM]....",
        "pentapeptide": "(?:A[DN]L..){2}.{25}|.{10}A[DN]L..A.L..A.[LF].{15}",
        "PPR": "...[YW]..[LM]I..[YL]...G....A..[LV][FY]..M...G..P",
        "EGF": "D[IV][DN]EC.{4,8}C.{3,6}C.N..G.[YF].C.C..G[YF]",
        "hexapeptide": "[IV]G....IG....[IV]..G[VI].[IV]G....[IV][GA].{6}",
    },
    "domains": {
        "RRM": "[LIV][FY][VI].[NG]L.{22,34}[RK]G[FY][GA]FV.[FY].{22}",
        "kinase": ".{30}HRD[LI]K..N[IV]L.{8,12}DFG.{50}",
        "SH3": "[AV]L[YF][DP][YF].{6,9}L[ST][FL]..G[DE].{12,18}WW.{9,13}G..P.{2}Y",
        "homeobox": ".{10}QL..LE..F.{24,28}WFQNRR.K.{3}",
        "J domain": "Y..LG[VI].{9}K.AY..LA...HPD.{32}",
        "response regulator": "[IV]L[VI]V[DE]D[DE].{38,46}D[LVI][IV][LI].D...P...G.{45}",
        "ABC": ".{25}G..G.GKST.{90,110}LSGG[QE].QR.{45}",
        "Rossmann SDR": "[VA].[VI]TG[AG]..GIG.{130,150}Y..SK.{30}",
        "thioredoxin": ".{20}[FY].A.WCG[PH]C[KR].{60}",
        "HTH LysR": ".{14}[SN]...AA..L......[VLI]S..[IV]..LE...G..L[FL].R",
    },
}
"""Each family's query is the first match to its regular expression in the UniProt sample or E. coli."""
_PAIR_COLUMNS = ["qseqid", "sseqid"]
_BLASTP_SCHEMA = dict.fromkeys(_PAIR_COLUMNS, pl.String) | dict.fromkeys(
    ["evalue", "pident", "qlen", "slen", "qstart", "qend", "sstart", "send"], pl.Float64
)
_MAX_EVALUE = 1e-3
_STRICT_MAX_EVALUE = 1e-10


def run_blastp(cache_directory, filename, proteins, query_step):
    """Return the blastp hits of every `query_step`-th of the `(title, sequence)` `proteins` against all of them.

    The table is cached in `cache_directory`, under a name made from `filename` and `query_step`.
    """
    table_path = cache_directory / f"{filename}.{query_step}.blast"
    if not table_path.exists():
        database_path = write_fasta_records(proteins, cache_directory / f"{filename}.fa")
        queries_path = write_fasta_records(proteins[::query_step], cache_directory / f"{filename}.{query_step}.fa")
        measure_command(["makeblastdb", "-in", database_path, "-dbtype", "prot"], repeats=1)
        input_flags = ["-query", queries_path, "-db", database_path]
        output_flags = ["-evalue", _MAX_EVALUE, "-out", table_path, "-outfmt", f"6 {' '.join(_BLASTP_SCHEMA)}"]
        measure_command(["blastp", "-task", "blastp-fast", *input_flags, *output_flags], repeats=1)
    return pl.read_csv(table_path, separator="\t", has_header=False, schema=_BLASTP_SCHEMA)


def search_blastp_targets(proteins, blastp_hits):
    """Return bychance's hits for the pairs in `blastp_hits`, whose identifiers are indices into `proteins`.

    A pair's E-value does not depend on the other targets, so each query is searched against its blastp targets only.
    """
    hit_tables = []
    for (query_id,), query_hits in blastp_hits.group_by("qseqid"):
        query = proteins[int(query_id)]
        targets = [proteins[int(target_id)] for target_id in sorted(set(query_hits["sseqid"]))]
        result = bychance.search([query], targets, evalue=_MAX_EVALUE, db_size=len(proteins), threads=1)
        hit_tables.append(result.hits)
    return pl.concat(hit_tables)


def format_recall(expected_hits, hits):
    """Return "N of M", where N of the M distinct query-target pairs in `expected_hits` are among `hits`."""
    expected_pairs = expected_hits.unique(_PAIR_COLUMNS)
    found_pairs = expected_pairs.join(hits, _PAIR_COLUMNS, "semi")
    return f"{len(found_pairs):,} of {len(expected_pairs):,}"


def print_close_homologue_row(cache_directory, filename, query_step):
    """Search every `query_step`-th protein of the real data file `filename` against that file, and print the recall.

    A self hit must be the query's best. A close pair has 50% identity over 80% of both lengths, according to blastp.
    """
    proteins = [(str(index), sequence) for index, sequence in enumerate(read_search_sequences(filename))]
    blastp_hits = run_blastp(cache_directory, filename, proteins, query_step)
    is_self_hit = pl.col("qseqid") == pl.col("sseqid")
    covers_query = pl.col("qend") - pl.col("qstart") + 1 >= 0.8 * pl.col("qlen")
    covers_target = pl.col("send") - pl.col("sstart") + 1 >= 0.8 * pl.col("slen")
    self_hits = blastp_hits.filter(is_self_hit, pl.col("evalue") <= _STRICT_MAX_EVALUE)
    close_hits = blastp_hits.filter(~is_self_hit, pl.col("pident") >= 50, covers_query, covers_target)

    hits = search_blastp_targets(proteins, blastp_hits)
    best_hits = hits.filter(
        pl.col("bitscore") >= pl.col("bitscore").max().over("qseqid"),
        pl.col("hspevalue") <= pl.col("hspevalue").min().over("qseqid"),
    )
    print_table_row(filename, format_recall(self_hits, best_hits), format_recall(close_hits, hits))


def find_family_queries(pattern_by_family, protein_lines):
    """Return `(identifier, first match)` for each family whose regular expression matches in `protein_lines`."""
    queries = []
    for family, pattern in pattern_by_family.items():
        match = re.search(pattern, protein_lines)
        if match:
            queries.append((family.replace(" ", "_"), match[0]))
        else:
            print(f"no protein matches the pattern of {family}, so its row is omitted", file=sys.stderr)
    return queries


def run_jackhmmer(cache_directory, category, queries, database_path):
    """Return the hits of three jackhmmer rounds for `queries`, cached in `cache_directory` by the name `category`."""
    table_path = cache_directory / f"{category}.jackhmmer"
    if not table_path.exists():
        queries_path = write_fasta_records(queries, cache_directory / category)
        command = ["jackhmmer", "--cpu", 0, "-N", 3, "--noali", "--tblout", table_path, queries_path, database_path]
        measure_command(command, repeats=1)
    return read_hmmer_table(table_path)


def print_family_table(cache_directory):
    """Print each family's members in the UniProt sample according to jackhmmer, and how many bychance finds."""
    targets = read_search_records("uniprot_sample.faa.gz")
    protein_lines = "\n".join(sequence for _, sequence in [*targets, *read_search_records("ecoli_k12.faa.gz")])
    database_path = write_fasta_records(targets, cache_directory / "sample.fa")
    print_table_header("Family", "jackhmmer at 0.001", "Ours", "jackhmmer at 1e-10", "Ours")
    for category, pattern_by_family in FAMILY_PATTERNS.items():
        queries = find_family_queries(pattern_by_family, protein_lines)
        if not queries:
            continue
        jackhmmer_hits = run_jackhmmer(cache_directory, category, queries, database_path)
        hits = bychance.search(queries, database_path, iterations=3, threads=1).hits
        total_counts = np.zeros(4, int)
        for query_id, _ in queries:
            counts = []
            for max_evalue in (_MAX_EVALUE, _STRICT_MAX_EVALUE):
                expected_pairs = collect_pairs(jackhmmer_hits.filter(qseqid=query_id), max_evalue)
                found_pairs = collect_pairs(hits.filter(qseqid=query_id), max_evalue)
                counts += [len(expected_pairs), len(expected_pairs & found_pairs)]
            total_counts += counts
            print_table_row(query_id, *counts)
        print_table_row(f"**All {category}**", *total_counts)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="caches the peers' tables for later runs")
    parser.add_argument("step", nargs="?", type=int, default=1, help="use every STEP-th protein as a query")
    options = parser.parse_args(arguments)

    has_jackhmmer = check_peer_programs("jackhmmer")
    has_blast = check_peer_programs("makeblastdb", "blastp")
    if not has_jackhmmer and not has_blast:
        sys.exit("this benchmark requires jackhmmer or blastp on PATH")
    options.directory.mkdir(exist_ok=True)
    if has_jackhmmer:
        print_family_table(options.directory)
    if has_blast:
        print_table_header("Proteins", "Find themselves best", "Close pairs found")
        for filename in ("ecoli_k12.faa.gz", "uniprot_sample.faa.gz"):
            print_close_homologue_row(options.directory, filename, options.step)


if __name__ == "__main__":
    main()
