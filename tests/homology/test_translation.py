"""Translated searches, and the recognition of DNA and protein inputs."""

from itertools import batched

import numpy as np
import pytest
from Bio.Seq import reverse_complement, translate
from helpers import back_translate, generate_dna, generate_protein, mutate_sequence
from polars.testing import assert_frame_equal

import bychance
from bychance import InputError
from bychance.api.search.scoring import resolve_scoring
from bychance.homology import scheduler
from bychance.homology.database import InMemoryDatabase
from bychance.homology.model.query_set import QuerySet
from bychance.homology.options import SearchOptions
from bychance.homology.plan import SearchPlan
from bychance.homology.statistics.fragment_weights import FragmentWeighting
from bychance.homology.workflows.six_frames import FRAGMENT_LENGTH, translate_records
from bychance.homology.workflows.translated import create_translated_pass
from bychance.parallel import open_thread_pool
from bychance.sequences.alphabet import DNA, PROTEIN
from bychance.sequences.genetic_code import build_codon_table
from bychance.sequences.sequence_set import SequenceSet


def search_both_directions(protein, contig, **options):
    """Yield the result with the DNA as the target and as the query, each with the prefix of the DNA's columns."""
    yield bychance.search({"p": protein}, {"c": contig}, **options), "s"
    yield bychance.search({"c": contig}, {"p": protein}, **options), "q"


def apply_frameshifts(bases, shift_by_position):
    """Insert a base before each zero-based position whose shift is 1, and delete the base at each whose shift is -1."""
    for position, shift in sorted(shift_by_position.items(), reverse=True):
        bases = bases[:position] + ("C" + bases[position:] if shift > 0 else bases[position + 1 :])
    return bases


def measure_false_hit_rate(queries, targets, **options):
    """Return the number of hits of unrelated sequences over the number that their E-values claim."""
    return len(bychance.search(queries, targets, evalue=10, **options).hits) / len(queries) / 10


def test_translate_records_matches_biopython_and_cuts_after_stop_codons(rng):
    records = ["", "AC", "ACG", "ACANTTGA", generate_dna(rng, 5000)]
    codon_table = PROTEIN.encode(build_codon_table(1).encode())
    translation = translate_records(SequenceSet.pack(DNA, (), list(map(str.encode, records))), codon_table, "both")
    fragments = np.array(list(map(PROTEIN.decode, translation.fragments)))
    for record_index, bases in enumerate(records):
        for frame in (1, 2, 3, -1, -2, -3):
            frame_bases = (bases if frame > 0 else reverse_complement(bases))[abs(frame) - 1 :]
            codons = map("".join, batched(frame_bases[: len(frame_bases) // 3 * 3], 3, strict=True))
            expected = "".join("X" if "N" in codon else translate(codon) for codon in codons)
            is_in_frame = (translation.record_indices == record_index) & (translation.frames == frame)
            assert "".join(fragments[is_in_frame]) == expected
            lengths = translation.fragments.lengths[is_in_frame]
            assert (translation.starts[is_in_frame] == abs(frame) - 1 + 3 * (np.cumsum(lengths) - lengths)).all()
            for fragment in fragments[is_in_frame][:-1]:
                assert fragment.index("*", FRAGMENT_LENGTH) == len(fragment) - 1


def test_fragment_weighting_averages_stop_codon_odds_over_windows():
    fragments = SequenceSet.pack(PROTEIN, (), [b"A" * 150, b"A" * 49 + b"*" + b"A" * 149, b"A*" * 100])
    weighting = FragmentWeighting(window_length=100, stop_odds=0.4, min_weight=0.01, is_dna_query=False)
    assert weighting.compute_weights(fragments) == pytest.approx([1, 0.7, 0.01])
    corrections = weighting.compute_log_corrections(fragments, np.array([0, 1, 1]), np.array([20, 20, 100]))
    assert np.exp(corrections) == pytest.approx([1, (160 + 20 * 0.4) / 180 / 0.7, 1])


@pytest.mark.parametrize("stop", [100, 450, 880])
def test_search_aligns_across_stop_codon(rng, stop):
    gene = generate_protein(rng, 900)
    contig = (
        generate_dna(rng, 200)
        + back_translate(rng, gene[:stop])
        + "TAA"
        + back_translate(rng, gene[stop + 1 :])
        + generate_dna(rng, 200)
    )
    for result, side in search_both_directions(gene, contig, evalue=1e-6):
        (hit,) = result.hits.rows(named=True)
        assert (hit["cigar"], hit[f"{side}start"], hit[f"{side}end"]) == ("900M", 201, 2900)
        assert hit[f"{side}seq"][stop] == "*"
        assert "translated" in result.finding


@pytest.mark.parametrize("score", ["sum", "best"])
@pytest.mark.parametrize("is_minus", [False, True])
def test_search_aligns_across_frameshifts_and_marks_them(rng, is_minus, score):
    gene = "W" + generate_protein(rng, 298) + "W"
    bases = back_translate(rng, gene)
    contig = generate_dna(rng, 100) + bases[:300] + "A" + bases[300:750] + bases[751:] + generate_dna(rng, 100)
    contig = reverse_complement(contig) if is_minus else contig
    intact_bit_score = bychance.search([gene], [bases], score=score).hits["bitscore"][0]
    for result, side in search_both_directions(gene, contig, evalue=1e-6, score=score):
        (hit,) = result.hits.rows(named=True)
        assert (hit[f"{side}start"], hit[f"{side}end"]) == ((1000, 101) if is_minus else (101, 1000))
        assert [symbol for symbol in hit[f"{side}seq"] if not symbol.isalpha()] == ["\\", "/"]
        positions = np.array(hit["frameshifts"].split(","), int)
        assert np.abs((1101 - positions if is_minus else positions) - [401, 852]).max() <= 9
        assert 0.85 * intact_bit_score < hit["bitscore"] < intact_bit_score - 10
        assert f" {hit[f'{side}end']}\n" in result.pairwise()


def test_search_joins_halves_that_each_miss_the_evalue(rng):
    gene = generate_protein(rng, 80)
    bases = back_translate(rng, gene)
    limit = 1e-5 * min(bychance.search([gene], [half]).hits["evalue"][0] for half in (bases[:120], bases[120:]))
    assert len(bychance.search([gene], [bases[:120] + "C" + bases[120:]], evalue=limit).hits) == 1


def test_search_gives_intact_genes_no_frameshift(rng):
    genes = [generate_protein(rng, 150) for _ in range(60)]
    contig = "".join(
        back_translate(rng, mutate_sequence(rng, gene[30:120], 0.6)) + generate_dna(rng, 300) for gene in genes
    )
    hits = bychance.search(genes, [contig], evalue=1e-6).hits
    assert len(hits) >= 58
    assert (hits["frameshifts"] != "none").sum() <= 1


@pytest.mark.parametrize("score", ["sum", "best"])
@pytest.mark.parametrize(
    "shift_by_position",
    [
        {360: 1, 435: -1},
        {360: -1, 435: 1},
        {90: 1, 165: -1},
        {300: 1, 375: 1, 450: 1},
        {200: 1, 275: -1, 500: -1, 575: 1},
    ],
    ids=["insertion-deletion", "deletion-insertion", "near-start", "three-insertions", "two-pairs"],
)
def test_search_finds_close_frameshifts_that_restore_the_frame(rng, shift_by_position, score):
    protein = "W" + generate_protein(rng, 258) + "W"
    contig = apply_frameshifts(back_translate(rng, protein), shift_by_position)
    expected_marks = ["\\" if shift > 0 else "/" for shift in shift_by_position.values()]
    for strand_contig in (contig, reverse_complement(contig)):
        for result, side in search_both_directions(protein, strand_contig, evalue=1e-6, score=score):
            (hit,) = result.hits.rows(named=True)
            assert [symbol for symbol in hit[f"{side}seq"] if symbol in "/\\"] == expected_marks
            assert [symbol for symbol in hit["cigar"] if symbol in "/\\"] == expected_marks
            assert hit["nident"] >= len(protein) - len(expected_marks)
            positions = np.array(hit["frameshifts"].split(","), int)
            strand_positions = positions if strand_contig is contig else len(contig) + 1 - positions
            assert np.abs(strand_positions - list(shift_by_position)).max() <= 12


def test_search_finds_frameshift_beside_better_hsp_of_another_domain(rng):
    first_domain = generate_protein(rng, 140)
    second_domain = generate_protein(rng, 80)
    contig = apply_frameshifts(back_translate(rng, second_domain + first_domain), {120: 1})
    for score in ("sum", "best"):
        for result, _ in search_both_directions(first_domain + second_domain, contig, evalue=1e-6, score=score):
            assert (result.hits["frameshifts"] != "none").to_list() == [False, True]


def test_search_reports_locus_once_if_its_frames_are_in_different_query_groups(rng, monkeypatch):
    protein = generate_protein(rng, 200)
    contig = generate_dna(rng, 900) + apply_frameshifts(back_translate(rng, protein), {300: 1}) + generate_dna(rng, 900)
    expected = bychance.search([contig], [protein], evalue=1e-6, threads=1).hits
    monkeypatch.setattr(scheduler, "_MIN_QUERIES_PER_GROUP", 1)
    monkeypatch.setattr(scheduler, "_QUERIES_PER_WORKER", 1)
    assert len(expected) == 1
    assert_frame_equal(bychance.search([contig], [protein], evalue=1e-6, threads=1).hits, expected)


def test_search_maps_query_ranges_and_low_complexity_counts_to_records(rng, monkeypatch):
    proteins = [generate_protein(rng, 200) for _ in range(4)]
    reads = ["AC", *(back_translate(rng, protein) for protein in proteins), "G", "CAG" * 200, "TT"]
    expected = bychance.search(reads, proteins, evalue=1e-6, threads=1)
    assert expected.hits.select("qindex", "sindex").rows() == [(1, 0), (2, 1), (3, 2), (4, 3)]
    assert expected.queries["masked"][-2] == pytest.approx(600, abs=30)
    monkeypatch.setattr(scheduler, "_MIN_QUERIES_PER_GROUP", 1)
    monkeypatch.setattr(scheduler, "_QUERIES_PER_WORKER", 1)
    result = bychance.search(reads, proteins, evalue=1e-6, threads=1)
    assert_frame_equal(result.hits, expected.hits)
    assert_frame_equal(result.queries, expected.queries)


def run_translated_pass(queries, database):
    """Return the result of the translated pass of the `SequenceSet` `queries` over `database`."""
    scoring, _ = resolve_scoring(SearchOptions(), None, PROTEIN)
    with open_thread_pool(1) as workers:
        plan = SearchPlan.for_exact_search(scoring, 1e-6)
        return create_translated_pass(plan, QuerySet(queries), database, workers, 1, "both").run()


def test_translated_pass_rejects_dna_only_if_no_chunk_has_a_codon(rng):
    protein = generate_protein(rng, 50)
    proteins = SequenceSet.pack(PROTEIN, ["protein"], [protein.encode()])
    gene = SequenceSet.pack(DNA, ["gene"], [back_translate(rng, protein).encode()])
    two_bases = SequenceSet.pack(DNA, ["short"], [b"AC"])
    with pytest.raises(InputError, match="the queries are too short to translate"):
        run_translated_pass(two_bases, InMemoryDatabase(proteins))
    with pytest.raises(InputError, match="the targets are too short to translate"):
        run_translated_pass(proteins, InMemoryDatabase(two_bases))

    class ChunkedDatabase(list):
        size = None

    result = run_translated_pass(proteins, ChunkedDatabase([two_bases, gene, two_bases]))
    assert result.hsps.select("sindex", "stitle", "cigar").rows() == [(1, "gene", "50M")]


def test_search_finds_frameshift_beyond_long_insertion(rng):
    protein = "W" + generate_protein(rng, 398) + "W"
    bases = back_translate(rng, protein[:150] + generate_protein(rng, 90) + protein[150:])
    contig = apply_frameshifts(bases, {1200: 1, 1275: -1})
    for result, _ in search_both_directions(protein, contig, evalue=1e-6, score="best"):
        (hit,) = result.hits.rows(named=True)
        assert (hit["gaps"], hit["frameshifts"].count(",")) == (92, 1)
    for result, _ in search_both_directions(protein, contig, evalue=1e-6):
        assert sorted(positions.count(",") for positions in result.hits["frameshifts"])[-1] == 1


@pytest.mark.parametrize("mode", ["exact", "fast"])
def test_reciprocal_search_pairs_genes_with_their_proteins(rng, mode):
    proteins = [generate_protein(rng, 150) for _ in range(5)]
    paralog = mutate_sequence(rng, proteins[0], 0.6)
    genes = [apply_frameshifts(back_translate(rng, protein), {200: 1}) for protein in [*proteins, paralog]]
    for inputs in ((genes, proteins), (proteins, genes)):
        result = bychance.search(*inputs, evalue=1e-6, reciprocal=True, mode=mode)
        assert result.hits.select("qindex", "sindex").rows() == [(index, index) for index in range(5)]
        assert (result.hits["frameshifts"] != "none").all()


@pytest.mark.parametrize("is_dna_query", [True, False])
def test_false_hits_follow_the_evalue(rng, is_dna_query):
    proteins = [generate_protein(rng, 200) for _ in range(300)]
    long_proteins = [generate_protein(rng, 1000) for _ in range(60)]
    coding_contigs = [back_translate(rng, protein) for protein in long_proteins]
    random_contigs = [generate_dna(rng, 3000) for _ in long_proteins]
    direction = 1 if is_dna_query else -1
    # The sum allows for what real proteins share, so it is conservative on random ones. Translation must match that.
    protein_rate = measure_false_hit_rate(*(long_proteins, proteins)[::direction])
    for contigs in (coding_contigs, random_contigs):
        inputs = (contigs, proteins)[::direction]
        assert 0.4 * protein_rate < measure_false_hit_rate(*inputs) < min(2.5 * protein_rate, 1.3)
        assert 0.5 < measure_false_hit_rate(*(contigs[:20], proteins[:200])[::direction], score="best") < 1.3


def test_false_hits_of_peptides_in_dna_follow_the_evalue(rng):
    peptides = [generate_protein(rng, 20) for _ in range(100)]
    assert measure_false_hit_rate(peptides, [generate_dna(rng, 100_000)]) < 1.3


def test_search_reads_primer_with_inosine_as_dna_and_matches_ambiguous_bases(rng):
    site = "GGACTACCAGGGTATCTAAT"
    genome = generate_dna(rng, 20_000) + site + generate_dna(rng, 20_000)
    result = bychance.search(["GGACTACIIGGGTITCTAAT", "GGACTACHVGGGTWTCTAAY"], [genome], evalue=0.01, min_identity=100)
    assert result.hits.select("sstart", "send").rows() == [(20_001, 20_020)] * 2
    assert result.translated is None
    assert bychance.align("GGACTACRAGGGTATCTAAT", site).hits["nident"][0] == 19
    assert bychance.align(site, site[:9] + "NN" + site[11:]).hits["nident"][0] == 18


def test_search_reads_dot_in_unaligned_protein_as_stop(rng):
    gene = "W" + generate_protein(rng, 98) + "W"
    hit = bychance.search([gene[:40] + "." + gene[41:] + "."], [gene]).hits.row(0, named=True)
    assert (hit["qend"], hit["qlen"], hit["qseq"][40]) == (100, 100, "*")
    assert bychance.search([gene[:40] + "...." + gene[40:]], [gene]).hits["cigar"][0] == "100M"
    bases = back_translate(rng, gene)
    assert bychance.search([bases[:40] + "." + bases[40:]], [bases]).hits["cigar"][0] == "300M"


def test_search_does_not_read_missing_file_name_as_sequence(rng):
    for inputs in (
        ("PROTEOME", [generate_protein(rng, 50)]),
        ([generate_protein(rng, 50)], "TARGETS"),
        ("QUERIES", "DB"),
    ):
        with pytest.raises(InputError, match="cannot be read"):
            bychance.search(*inputs)
    assert len(bychance.search("SIINFEKL", ["GGSIINFEKLGG"]).hits) == 1


def test_search_does_not_read_unrelated_peptides_as_alignment(rng, tmp_path):
    peptides = [generate_protein(rng, 12) for _ in range(30)] + [generate_protein(rng, 11) + "-"]
    assert len(bychance.search(peptides, ["".join(peptides)]).queries) == 31
    core = generate_protein(rng, 40)
    (tmp_path / "one.a3m").write_text(f">a\n{core}\n>b\n{core[:9]}kk{core[9:20]}-{core[21:]}\n\0")
    assert bychance.search(tmp_path / "one.a3m", [core]).hits["cigar"].to_list() == ["40M"]


@pytest.mark.parametrize("default", [{"gap_open": 15}, {"gap_extend": 1}, {"matrix": "PFASUM43"}])
def test_search_is_unchanged_by_explicit_default_option(rng, default):
    query = generate_protein(rng, 80)
    targets = [mutate_sequence(rng, query, 0.4)]
    assert bychance.search([query], targets, **default).hits.equals(bychance.search([query], targets).hits)
