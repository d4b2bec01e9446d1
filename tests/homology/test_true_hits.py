"""The guards against false hits must let true ones through."""

import numpy as np
import polars as pl
import pytest
from helpers import generate_protein, mutate_sequence

import bychance
from bychance.homology.ranking import compute_qvalues
from training.biased_proteins import BIASED_PROTEIN_GENERATORS, generate_coiled_coil, generate_collagen


@pytest.mark.parametrize("score", ["sum", "best"])
@pytest.mark.parametrize("generate", BIASED_PROTEIN_GENERATORS)
def test_biased_protein_finds_its_homologs_and_no_other_of_its_kind(rng, generate, score):
    queries = [generate(rng) for _ in range(8)]
    unrelated = [generate(rng) for _ in range(40)]
    homologs = [mutate_sequence(rng, query, 0.8) for query in queries]
    targets = [*queries, *homologs, *unrelated, *(generate_protein(rng, 200) for _ in range(300))]
    hits = bychance.search(queries, targets, evalue=1e-3, score=score).hits
    found = hits.group_by("qindex", maintain_order=True).agg(pl.col("sindex").unique(maintain_order=True))
    assert found.rows() == [(index, [index, index + 8]) for index in range(8)]
    if generate in (generate_coiled_coil, generate_collagen):
        assert len(bychance.search(queries, unrelated, evalue=1e-3, score=score, mask=False).hits) > 10


@pytest.mark.parametrize("unit_length", [23, 34, 42])
def test_diverged_repeats_find_each_other(rng, unit_length):
    unit = generate_protein(rng, unit_length)
    query, homolog = ("".join(mutate_sequence(rng, unit, 0.55) for _ in range(7)) for _ in range(2))
    assert bychance.search([query], [homolog], db_size=10_000).hits["evalue"].min() < 1e-4


def test_short_peptide_with_a_repeated_unit_is_found(rng):
    for unit_length in (5, 6, 8):
        peptide = generate_protein(rng, unit_length) * 2 + generate_protein(rng, 8)
        target = generate_protein(rng, 60) + peptide + generate_protein(rng, 60)
        assert bychance.search([peptide], [target], evalue=1e-4).hits["cigar"].to_list() == [f"{len(peptide)}M"]


def test_low_complexity_query_gets_few_hits(rng):
    query = "Q" * 40 + "MSDNGP" + "QP" * 20
    targets = [generate_protein(rng, 80) + "Q" * run + generate_protein(rng, 80) for run in rng.integers(5, 40, 1500)]
    assert (bychance.search([query], targets).hits["qvalue"] < 0.05).sum() <= 1


def test_identical_copies_score_equally_at_any_position(rng):
    query = generate_protein(rng, 120)
    copy = query[:5] + mutate_sequence(rng, query[5:-5], 0.6) + query[-5:]
    targets = [copy, generate_protein(rng, 50) + copy + generate_protein(rng, 30) + copy, copy * 3]
    hits = bychance.search([query], targets, evalue=1e-6).hits
    assert len(hits) == 6
    assert hits["bitscore"].n_unique() == hits["score"].n_unique() == 1


def test_identical_sequence_ranks_first(rng):
    query = generate_protein(rng, 60) + generate_coiled_coil(rng)[:70] + generate_protein(rng, 40)
    variants = [
        query[:position] + residue + query[position + 1 :]
        for position in range(0, len(query), 3)
        for residue in "LEI"
        if residue != query[position]
    ]
    hits = bychance.search([query], [*variants, query[1:], query[:-1], query], evalue=1e-6).hits
    assert hits["pident"][0] == hits["coverage"][0] == 100
    assert hits["bitscore"][0] == hits["bitscore"].max()


def select_weak_homologs(query, candidates, min_evalue, max_evalue, db_size=1000):
    hits = bychance.search([query], candidates, db_size=db_size).hits
    return [candidates[index] for index in hits.filter(pl.col("evalue").is_between(min_evalue, max_evalue))["sindex"]]


def test_weak_copies_add_up_but_duplicates_do_not(rng):
    query = generate_protein(rng, 70)
    copies = select_weak_homologs(query, [mutate_sequence(rng, query, 0.22) for _ in range(150)], 1e-3, 0.1)[:4]
    linker = generate_protein(rng, 25)
    hits = bychance.search([query], [linker.join(copies), linker.join(copies[:1] * 4)], db_size=1000).hits
    distinct_hits = hits.filter(sindex=0)
    duplicate_hits = hits.filter(sindex=1)
    assert len(copies) == len(distinct_hits) == len(duplicate_hits) == 4
    assert distinct_hits["evalue"].min() < 1e-3 * distinct_hits["hspevalue"].min()
    assert duplicate_hits["evalue"].to_list() == duplicate_hits["hspevalue"].to_list()


def test_two_matches_of_one_short_motif_do_not_add_up(rng):
    query = generate_protein(rng, 300)
    candidates = [
        generate_protein(rng, 60) + mutate_sequence(rng, query[100:122], 0.7) + generate_protein(rng, 60)
        for _ in range(200)
    ]
    hits = bychance.search(
        [query], ["".join(select_weak_homologs(query, candidates, 1e-3, 0.1)[:2])], db_size=1000
    ).hits
    assert len(hits) == 2
    assert hits["evalue"].min() > 0.2 * hits["hspevalue"].min()


def test_weak_hsp_does_not_borrow_significance_from_a_strong_one(rng):
    query = generate_protein(rng, 300)
    target = query[100:] + generate_protein(rng, 50) + mutate_sequence(rng, query[:40], 0.6)
    hits = bychance.search([query], [target]).hits
    assert len(hits) == 2
    assert hits["log10evalue"][0] < -60 < hits["log10evalue"][1]


def test_hsp_is_split_at_a_long_insertion_and_not_at_a_short_one(rng):
    query = generate_protein(rng, 400)
    targets = [query[:200] + generate_protein(rng, length) + query[200:] for length in (30, 400)]
    hits = bychance.search([query], targets, evalue=1e-10).hits
    assert hits.filter(sindex=0)["gaps"].to_list() == [30]
    assert len(hits.filter(pl.col("pident") > 90, sindex=1)) == 2


@pytest.fixture
def family(rng):
    """Return a query, members that share a conserved half with it and with each other, and unrelated proteins."""
    consensus = list(generate_protein(rng, 80))
    is_conserved = rng.random(80) < 0.5

    def generate_member():
        return "".join(np.where(is_conserved & (rng.random(80) < 0.8), consensus, list(generate_protein(rng, 80))))

    return generate_member(), [generate_member() for _ in range(40)], [generate_protein(rng, 150) for _ in range(400)]


def test_later_rounds_make_the_members_significant(family):
    query, members, unrelated = family
    first, third = (bychance.search([query], members + unrelated, iterations=n, evalue=1e-10).hits for n in (1, 3))
    assert len(first) < 20
    assert third["sindex"].max() < 40
    assert len(third) >= 38
    assert (third["round"] == 1).sum() > len(first)


def test_member_and_its_near_duplicates_do_not_support_themselves(rng):
    query = generate_protein(rng, 100)
    unrelated = [generate_protein(rng, 150) for _ in range(300)]
    member = select_weak_homologs(query, [mutate_sequence(rng, query, 0.2) for _ in range(100)], 1e-5, 1e-3, 310)[0]
    near_duplicates = [mutate_sequence(rng, member, identity) for identity in (1, 1, 0.97, 0.95, 0.9)]
    result = bychance.search([query], near_duplicates + unrelated, iterations=3)
    assert len(result.alignments[0].rows) >= 4
    assert result.hits["evalue"].min() > 1e-9


def test_calibration_check_covers_the_last_round(family):
    query, members, unrelated = family
    first, third = (bychance.search([query], members + unrelated, iterations=n).check for n in (1, 3))
    assert third.test_count == 2 * first.test_count
    assert third.verdict == "holds"


def test_many_weak_hits_are_discoveries_only_beside_confident_ones():
    def compute_query_qvalues(evalues):
        return compute_qvalues(np.log(evalues / 4000), np.zeros(len(evalues), np.int64), 4000)

    weak_evalues = np.linspace(0.1, 10, 250)
    assert compute_query_qvalues(weak_evalues).min() > 0.05
    assert compute_query_qvalues(np.append(np.full(120, 1e-9), weak_evalues)).max() < 0.05
