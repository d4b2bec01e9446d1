"""`search` and `align` with sequences as queries."""

import io

import numpy as np
import polars as pl
import pytest
from Bio import SearchIO
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord
from helpers import (
    BLOSUM62_OPTIONS,
    format_fasta,
    generate_dna,
    generate_protein,
    mutate_sequence,
    reverse_complement_text,
)
from polars.testing import assert_frame_equal
from statsmodels.stats.multitest import multipletests

import bychance
from bychance import InputError

CHUNK_SIZE_ATTRIBUTE = "bychance.api.search.database.CHUNK_RESIDUE_COUNT"


@pytest.fixture
def search_inputs(rng):
    """Return three queries and 300 targets, of which 24 contain a homologue of the first or second query."""
    queries = {f"q{index}": generate_protein(rng, 150) + "S" * 12 for index in range(3)}
    targets = {
        f"t{index}": generate_protein(rng, int(length)) for index, length in enumerate(rng.integers(30, 400, 300))
    }
    for index, identity in enumerate(np.linspace(0.15, 0.9, 24)):
        targets[f"t{11 * index}"] += mutate_sequence(rng, queries[f"q{index % 2}"], identity)
    return queries, targets


def test_hits_are_independent_of_thread_count_and_chunk_size(search_inputs, rng, monkeypatch):
    gene = generate_dna(rng, 200)
    contigs = [generate_dna(rng, 40_000) + gene + generate_dna(rng, length) for length in (10, 30_000, 90_000)]
    jobs = [search_inputs, ([gene, reverse_complement_text(gene[:40])], contigs)]
    all_hits = [bychance.search(*job, threads=1).hits for job in jobs]
    monkeypatch.setattr(CHUNK_SIZE_ATTRIBUTE, 5000)
    for job, expected in zip(jobs, all_hits, strict=True):
        assert len(expected) >= 10
        assert_frame_equal(bychance.search(*job, threads=5).hits, expected, check_exact=True)


def test_forward_filter_is_independent_of_chunk_size(rng, monkeypatch):
    queries, targets = (
        [generate_protein(rng, length) for length in rng.integers(20, 300, count)] for count in (10, 6000)
    )
    all_hits = bychance.search(queries, targets, evalue=50).hits
    monkeypatch.setattr(CHUNK_SIZE_ATTRIBUTE, 100_000)
    assert_frame_equal(bychance.search(queries, targets, evalue=50).hits, all_hits, check_exact=True)


def test_db_size_gives_partial_databases_same_evalues_as_whole(search_inputs):
    queries, targets = search_inputs
    all_hits = bychance.search(queries, targets).hits
    items = list(targets.items())
    parts = [bychance.search(queries, part, db_size=len(items)).hits for part in (items[:70], items[70:])]
    columns = "qseqid", "sseqid", "evalue"
    assert sorted(pl.concat(parts).select(columns).rows()) == sorted(all_hits.select(columns).rows())


def test_hit_limits_and_filters_only_remove_rows(search_inputs):
    all_hits = bychance.search(*search_inputs).hits
    assert all_hits.filter(pl.col("qseqid") == "q0")["evalue"].is_sorted()
    limited = bychance.search(*search_inputs, max_hits=2).hits
    assert_frame_equal(limited, all_hits.group_by("qseqid", maintain_order=True).head(2), check_column_order=False)
    filtered = bychance.search(*search_inputs, min_identity=50, min_coverage=80).hits
    assert 0 < len(filtered) < len(all_hits)
    assert_frame_equal(filtered, all_hits.filter(pl.col("pident") >= 50, pl.col("coverage") >= 80))
    dependent_columns = ("qvalue", "prior", "posterior")
    strict = bychance.search(*search_inputs, evalue=0.01).hits.drop(dependent_columns)
    assert_frame_equal(strict, all_hits.filter(pl.col("evalue") <= 0.01).drop(dependent_columns))


def test_qvalues_and_posteriors_count_every_target(search_inputs):
    target_count = len(search_inputs[1])
    for _, hits in bychance.search(*search_inputs, score="best").hits.group_by("qseqid"):
        pvalues = hits["pvalue"].to_numpy()
        evalues = hits["evalue"].to_numpy()
        padded = np.pad(pvalues, (0, target_count - len(hits)), constant_values=1)
        floor = np.minimum(pvalues * target_count / (2 * (evalues <= 0.01).sum() + 1), 1)
        np.testing.assert_allclose(hits["qvalue"], multipletests(padded, method="fdr_bh")[1][: len(hits)].clip(floor))
        np.testing.assert_allclose(pvalues, -np.expm1(-evalues / target_count))
        np.testing.assert_allclose(hits["posterior"], 1 / (1 + evalues))


def test_search_finds_primers_with_default_options(rng):
    genome = generate_dna(rng, 500_000)
    hits = bychance.search(
        {"forward": genome[1000:1019], "reverse": reverse_complement_text(genome[2000:2019])}, [genome]
    ).hits
    best = hits.filter(pl.col("evalue") < 0.001).select("qseqid", "sstart", "send")
    assert best.rows() == [("forward", 1001, 1019), ("reverse", 2019, 2001)]


def test_strand_option_restricts_hits_to_one_strand(rng):
    gene = generate_dna(rng, 60)
    for strand in ("plus", "minus"):
        hits = bychance.search([gene], [gene, reverse_complement_text(gene)], strand=strand, evalue=1e-6).hits
        assert hits["sstrand"].to_list() == [strand]


def test_summary_lists_peptide_sources_and_queries_without_hits(rng):
    targets = [generate_protein(rng, 300) for _ in range(500)]
    queries = {f"p{length}": targets[length][100 : 100 + length] for length in range(6, 13)}
    result = bychance.search({**queries, "empty": "", "unknown": "XXXXXXXX"}, targets)
    assert result.summary["sseqid"].to_list() == [*(f"target{index + 1}" for index in range(6, 13)), None, None]
    assert result.summary["hits"].to_list()[-2:] == [0, 0]


def test_masking_does_not_truncate_alignment(rng):
    sequence = "Q" * 90 + generate_protein(rng, 120) + "GPA" * 130 + generate_protein(rng, 60) + "KE" * 70 + "HHHHHH"
    (hit,) = bychance.align(sequence, sequence).hits.rows(named=True)
    assert (hit["cigar"], hit["pident"]) == (f"{len(sequence)}M", 100)
    assert hit["maskedscore"] < hit["score"] / 3
    diverged = mutate_sequence(rng, sequence, 0.7)
    assert bychance.align(sequence, diverged).score == bychance.align(sequence, diverged, mask=False).score


@pytest.mark.parametrize("linker", [0, 40])
def test_each_copy_of_repeated_domain_has_its_own_hsp(rng, linker):
    domain = generate_protein(rng, 90)
    three_copies = generate_protein(rng, linker).join(mutate_sequence(rng, domain, 0.8) for _ in range(3))
    for a, b, start in ((domain, three_copies, "sstart"), (three_copies, domain, "qstart")):
        hits = bychance.align(a, b).hits
        assert len(hits) == 3
        assert np.abs(hits[start].sort().to_numpy() - np.arange(3) * (90 + linker)).max() < 15
    assert len(bychance.search([domain], [three_copies, domain], max_hits=2, evalue=1e-5).hits) == 4


def test_biopython_parses_outfmt_6(search_inputs):
    result = bychance.search(*search_inputs)
    handle = io.StringIO()
    result.write(handle)
    handle.seek(0)
    pairs = [
        (hsp.query_id, hsp.hit_id, hsp.hit_start + 1) for q in SearchIO.parse(handle, "blast-tab") for hsp in q.hsps
    ]
    assert pairs == result.hits.select("qseqid", "sseqid", "sstart").rows()


def test_all_query_input_types_give_same_hits(search_inputs, tmp_path):
    queries, targets = search_inputs
    expected = bychance.search(queries, targets, **BLOSUM62_OPTIONS).hits
    (tmp_path / "q.fa").write_text(format_fasta(queries))
    records = [SeqRecord(Seq(sequence), id=name) for name, sequence in queries.items()]
    for query_input in (
        tmp_path / "q.fa",
        str(tmp_path / "q.fa"),
        format_fasta(queries),
        io.StringIO(format_fasta(queries)),
        records,
    ):
        assert_frame_equal(bychance.search(query_input, iter(targets.items()), matrix="blosum62").hits, expected)


def test_target_that_starts_with_telomere_is_detected_as_dna(rng):
    gene = generate_dna(rng, 100)
    result = bychance.search([gene], ["N" * 300_000 + "TTAGGG" * 50_000 + gene])
    assert result.hits[0, "sstart"] == 600_001


def test_ambiguous_input_takes_alphabet_of_other_input(rng):
    assert bychance.align("GATTACA", generate_protein(rng, 50)).scheme.matrix.name == "PFASUM43"
    assert bychance.align("GAYTRSMWKC", generate_dna(rng, 50)).scheme.matrix.name == "+2/-3"
    assert (
        bychance.align(generate_dna(rng, 50), generate_dna(rng, 50), alphabet="protein").scheme.matrix.name
        == "PFASUM43"
    )


def test_invalid_input_error_names_record_and_cause(rng):
    genome = {"chr1": generate_dna(rng, 120_000)}
    peptide = {"pep": generate_protein(rng, 50)}
    with pytest.raises(InputError, match=r"record chr1: 120,000 residues .* if it is a genome"):
        bychance.search(peptide, genome, alphabet="protein")
    with pytest.raises(InputError, match=r"record pep, position \d+: '.' is not a nucleotide"):
        bychance.search(genome, {**genome, **peptide})
    with pytest.raises(InputError, match="BLOSUM62 is for protein but the sequences are DNA"):
        bychance.search(genome, genome, matrix="BLOSUM62")
    with pytest.raises(InputError, match="swap the two"):
        bychance.search([generate_dna(rng, 1_000_001)], genome)
    with pytest.raises(InputError, match="contains 2 sequences"):
        bychance.align(["ACGT", "ACGT"], "ACGT")


def test_align_without_positive_score_reports_no_hits():
    result = bychance.align("NNNNNNNN", "ACGTACGT")
    assert (result.score, result.pvalue, result.related) == (0, 1, False)
    assert "No hits" in str(result)


def test_pairwise_view_has_descending_coordinates_on_minus_strand():
    query = "ACGGTCAATTGCCTAGGCATCGATTACGGA"
    view = str(bychance.align(query, "TT" + reverse_complement_text(query[:14] + "C" + query[14:])))
    assert view.startswith("Related")
    assert view.splitlines()[-4:-1] == [
        "  Query   1 ACGGTCAATTGCCT-AGGCATCGATTACGGA 30",
        "            |||||||||||||| ||||||||||||||||",
        "  Target 33 ACGGTCAATTGCCTCAGGCATCGATTACGGA 3",
    ]


@pytest.mark.parametrize("unit", ["QP", "CA"])
def test_pure_repeat_is_aligned_but_not_significant(unit, caplog):
    result = bychance.align(unit * 30, unit * 40)
    assert result.hits[0, "cigar"] == "60M"
    assert str(result).startswith("Could be chance")
    # A DNA repeat is masked, and a protein repeat is scored against the target's background model.
    assert result.pvalue == 1 or unit == "QP"
    assert bychance.search({"repeat": unit * 30}, [unit * 40], evalue=1e-3).hits.is_empty()
    assert "(repeat); see --no-mask" in caplog.text


def test_unrelated_tandem_arrays_with_long_units_are_not_significant(rng):
    arrays = [generate_protein(rng, int(period)) * 12 for period in rng.integers(15, 50, 360)]
    assert len(bychance.search(arrays[:60], arrays[60:], evalue=1e-4).hits) == 0
    assert len(bychance.search(arrays[:60], arrays[60:], evalue=1e-4, mask=False).hits) > 3
