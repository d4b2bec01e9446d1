"""Searches of real sequences. They are skipped unless BYCHANCE_DATA names the data."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from helpers import BLOSUM62_OPTIONS

import bychance
from benchmarks.common import read_search_records, read_search_sequences
from benchmarks.homology.labels import get_superfamily, read_scop40
from benchmarks.homology.shared_segments import collect_segments, measure_false_hit_ratios, select_carriers
from bychance import stats
from bychance.formats.matrices import read_matrix

pytestmark = pytest.mark.usefixtures("data_directory")


@pytest.fixture
def sequence_directory(search_data_directory):
    return search_data_directory / "data"


@pytest.fixture
def case_directory(data_directory):
    return data_directory / "faults" / "search"


@pytest.mark.parametrize(
    ("query_name", "database_name", "options", "expected_scores"),
    [
        ("uniprot_queries.faa.gz", "uniprot_sample.faa.gz", BLOSUM62_OPTIONS, [308, 3192, 1723, 511, 4813]),
        ("bacillus_cp040672_genes.fna.gz", "bsubtilis_genome.fna.gz", {}, [568, 1044, 632, 36, 1070]),
    ],
)
def test_best_scores_equal_those_of_parasail_and_opal(
    sequence_directory, query_name, database_name, options, expected_scores
):
    result = bychance.search(
        read_search_records(query_name)[:5], sequence_directory / database_name, mask=False, **options
    )
    assert result.hits.group_by("qindex", maintain_order=True).max()["score"].to_list() == expected_scores


def test_genes_align_completely_at_their_loci(sequence_directory):
    genes = read_search_records("bsubtilis_genes.fna.gz")[:400:40]
    hits = bychance.search(genes, sequence_directory / "bsubtilis_genome.fna.gz", max_hits=1).hits
    best_hits = hits.group_by("qindex", maintain_order=True).first()
    assert best_hits["cigar"].to_list() == [f"{len(sequence)}M" for _, sequence in genes]
    loci = {(title.split()[0], *sorted(ends)) for title, *ends in hits.select("qtitle", "sstart", "send").rows()}
    for name, start, end, _ in (title.split() for title, _ in genes):
        assert (name, int(start), int(end)) in loci


def test_scop40_keeps_its_sensitivity_and_its_false_hits_follow_the_evalue():
    queries = read_search_records("scop40_queries.fa.gz")
    targets = read_search_records("scop40.fa.gz")
    hits = bychance.search(queries, targets).hits.unique(["qindex", "sindex"], keep="first")
    hits = hits.filter(pl.col("qseqid") != pl.col("sseqid"))
    # The Rossmann-like folds are probably related, and so are the propellers.
    query_fold, target_fold = (
        pl.col(name)
        .str.extract(r"/(\w\.\d+)\.")
        .str.replace(r"^c\.[2-5]$", "c.2")
        .str.replace(r"^b\.(6[6-9]|70)$", "b.66")
        for name in ("qseqid", "sseqid")
    )
    false_evalues = hits.filter(query_fold != target_fold)["evalue"]
    assert (false_evalues <= 0.01).sum() / len(queries) <= 0.03
    for threshold in (1, 10):
        assert (false_evalues <= threshold).sum() / len(queries) == pytest.approx(threshold, rel=0.3)

    sizes = Counter(get_superfamily(title) for title, _ in targets)
    first_false = pl.col("evalue").filter(query_fold != target_fold).min().over("qindex").fill_null(np.inf)
    pairs = [
        map(get_superfamily, row) for row in hits.filter(pl.col("evalue") < first_false)["qseqid", "sseqid"].rows()
    ]
    found_fraction_sum = sum(1 / (sizes[first] - 1) for first, second in pairs if first == second)
    assert found_fraction_sum / sum(sizes[get_superfamily(title)] > 1 for title, _ in queries) >= 0.293


@pytest.mark.parametrize(
    ("query_name", "target_name"), [("DOA1", "TAF5"), ("VAC8", "IMA1"), ("NRG1", "AZF1"), ("CWC23", "CAJ1")]
)
def test_repeats_and_small_domains_are_found_as_by_blastp(case_directory, query_name, target_name):
    paths = case_directory / f"{query_name}.fa", case_directory / f"{target_name}.fa"
    assert bychance.search(*paths, db_size=6060).hits["evalue"].min() < 1e-3


@pytest.mark.parametrize(("model_name", "min_count"), [("SPOR", 4), ("Hexapep", 13), ("MFS_1", 70)])
def test_hmms_find_the_members_that_hmmsearch_does(case_directory, sequence_directory, model_name, min_count):
    result = bychance.search(
        case_directory / f"{model_name}.hmm.gz", sequence_directory / "ecoli_k12.faa.gz", evalue=1e-3
    )
    assert result.hits["sindex"].n_unique() >= min_count


def test_rounds_find_a_family_of_transporters(case_directory, sequence_directory):
    paths = case_directory / "XYLE.fa", sequence_directory / "ecoli_k12.faa.gz"
    assert 50 <= bychance.search(*paths, iterations=3, evalue=1e-3).hits["sindex"].n_unique() <= 90


def test_shared_segments_give_few_false_hits():
    carriers = select_carriers(read_scop40())[::-1]
    for kind, segments in collect_segments(1, 150).items():
        proteins = [segment + carrier for segment, carrier in zip(segments, carriers, strict=False)]
        assert measure_false_hit_ratios(proteins)[1] <= 3, kind


def test_biased_real_proteins_find_themselves_first():
    def is_biased(protein):
        return sum(count for _, count in Counter(protein).most_common(3)) > 0.46 * len(protein)

    sample = read_search_sequences("uniprot_sample.faa.gz")
    proteins = sorted({protein for protein in sample if 40 < len(protein) < 1200 and is_biased(protein)})
    hits = bychance.search(proteins, proteins, evalue=1e-3).hits
    best_hits = hits.filter(pl.col("bitscore") == pl.col("bitscore").max().over("qindex"))
    assert len(proteins) > 100
    assert len(best_hits.filter(pl.col("qindex") == pl.col("sindex"))) >= 0.98 * len(proteins)


def test_unusual_sequence_files_are_read(sequence_directory):
    paths = [path for path in (sequence_directory / "odd").iterdir() if path.name[0].islower()]
    assert len(paths) == 12
    for path in paths:
        result = bychance.search(path, path, evalue=np.inf, mask=False)
        assert result.summary.filter(pl.col("qlen") > 0)["hits"].min() > 0


def test_matrix_files_are_read(sequence_directory):
    directory = sequence_directory / "odd"
    for name in ("BLOSUM45", "BLOSUM62", "BLOSUM80", "PAM30", "PAM70", "PAM250", "NUC.4.4"):
        assert read_matrix(directory / f"{name}.gz") == stats.scoring_scheme(matrix=name).matrix
    assert read_matrix(sequence_directory / "PFASUM43.mat.gz") == stats.scoring_scheme().matrix
    assert read_matrix(directory / "GONNET1992.gz").scores[0, :3].tolist() == [2, -1, 0]
    mitochondria = (sequence_directory / f"mito_{name}.fna.gz" for name in ("human", "orangutan"))
    result = bychance.align(*mitochondria, matrix=directory / "HOXD70.gz", gap_open=400, gap_extend=30)
    assert result.hits[0, "coverage"] > 95


def measure_reversed_hit_ratio(queries, targets):
    """Return the number of pairs at E ≤ 10 against the reversed `targets`, over its expectation."""
    hits = bychance.search(queries, [target[::-1] for target in targets], evalue=10).hits
    return len(hits.unique(["qindex", "sindex"])) / (10 * len(queries))


def test_membrane_proteins_match_reversed_ones_within_the_nominal_rate():
    proteome = read_search_sequences("proteome_938293.faa.gz")
    queries = [protein for protein in proteome if sum(map(protein.count, "DEKR")) < 0.14 * len(protein)][:40]
    assert 0.2 < measure_reversed_hit_ratio(queries, read_search_sequences("ecoli_k12.faa.gz")[:2000]) < 1.3


def test_coiled_coils_match_reversed_ones_within_the_nominal_rate():
    sample = read_search_sequences("uniprot_sample.faa.gz")
    long_proteins = [protein for protein in sample[::2] if 500 < len(protein) < 1500]
    queries = [protein for protein in long_proteins if sum(map(protein.count, "EKQL")) > 0.4 * len(protein)]
    assert 0.03 < measure_reversed_hit_ratio(queries, sample[1::8]) < 1
