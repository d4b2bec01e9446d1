"""`--max-hits` and `--reciprocal` select from the full table of hits, and change none of its values."""

import numpy as np
import polars as pl
import pytest
from helpers import generate_dna, generate_protein, mutate_sequence, reverse_complement_text
from polars.testing import assert_frame_equal

import bychance
from bychance.homology.align.hsps import align_candidates
from bychance.homology.max_hits_pruning import select_top_hits
from bychance.homology.model.arrays import build_records
from bychance.homology.model.hit_block import HIT
from bychance.homology.plan import HitLimits


@pytest.mark.parametrize("options", [{}, {"mode": "fast"}, {"score": "best"}, {"min_identity": 50, "min_coverage": 90}])
def test_max_hits_changes_no_value_and_skips_alignments(rng, options, monkeypatch):
    query = generate_protein(rng, 200)
    targets = [mutate_sequence(rng, query, identity) for identity in rng.uniform(0.2, 0.9, 300)]
    targets.append("".join(mutate_sequence(rng, query, 0.55) for _ in range(4)))
    all_hits = bychance.search([query], targets, **options).hits
    candidate_counts = []

    def count_and_align(profiles, target_set, candidates, *arguments):
        candidate_counts.append(len(candidates))
        return align_candidates(profiles, target_set, candidates, *arguments)

    monkeypatch.setattr("bychance.homology.engine.align_candidates", count_and_align)
    limited_hits = bychance.search([query], targets, max_hits=5, **options).hits
    assert_frame_equal(limited_hits, all_hits.filter(pl.col("sindex").rle_id() < 5))
    assert 0 < sum(candidate_counts) < 200 or "min_identity" in options


def test_select_top_hits_ignores_secondary_hsp_that_table_omits():
    # The second HSP of target 0 has the lowest count, but is above the secondary limit of log(0.01).
    log_counts = [-2.0, -4.0, -3.0]
    hits = build_records(
        HIT, 3, sindex=[0, 0, 1], core_score=[40, 38, 45], log_expected=log_counts, log_expected_alone=log_counts
    )
    lengths = np.full(3, 100)
    is_kept, pruned_targets = select_top_hits(hits, lengths, lengths, HitLimits(max_hits=1))
    assert is_kept.tolist() == [False, False, True]
    assert pruned_targets["log_expected"].tolist() == [-2.0]


@pytest.mark.parametrize(("min_coverage", "expected_names"), [(30, ["part"]), (50, [])])
def test_filter_does_not_promote_second_best_hit_to_reciprocal_hit(rng, min_coverage, expected_names):
    query = generate_protein(rng, 300)
    targets = {"part": query[:130], "remote": mutate_sequence(rng, query, 0.3)}
    assert bychance.search([query], targets, min_coverage=50, evalue=1e-5).hits["sseqid"].to_list() == ["remote"]
    hits = bychance.search([query], targets, min_coverage=min_coverage, reciprocal=True, max_hits=1, evalue=1e-5).hits
    assert hits["sseqid"].to_list() == expected_names


def find_reciprocal_pairs(queries, targets, **options):
    hits = bychance.search(queries, targets, reciprocal=True, evalue=1e-5, **options).hits
    return set(hits.select("qseqid", "sseqid").rows())


@pytest.mark.parametrize("options", [{}, {"mode": "fast"}, {"score": "best"}])
@pytest.mark.parametrize(("query_count", "target_count"), [(40, 1), (1, 40), (7, 6)])
def test_reciprocal_reports_all_ties_in_any_record_order(rng, options, query_count, target_count):
    protein = generate_protein(rng, 150)
    ortholog = mutate_sequence(rng, protein, 0.8)
    queries = [(f"q{index}", protein) for index in range(query_count)]
    targets = [(f"t{index}", ortholog) for index in range(target_count)]
    expected_pairs = {(query_name, target_name) for query_name, _ in queries for target_name, _ in targets}
    queries.append(("query_paralog", mutate_sequence(rng, protein, 0.5)))
    targets.append(("target_paralog", mutate_sequence(rng, ortholog, 0.5)))
    assert find_reciprocal_pairs(queries, targets, **options) == expected_pairs
    assert find_reciprocal_pairs(queries[::-1], targets[::-1], **options) == expected_pairs


def test_reciprocal_reports_ties_on_both_strands_and_across_chunks(rng, monkeypatch):
    monkeypatch.setattr("bychance.api.search.database.CHUNK_RESIDUE_COUNT", 500)
    gene = generate_dna(rng, 200)
    copies = {f"copy{index}": reverse_complement_text(gene) if index % 2 else gene for index in range(6)}
    assert len(find_reciprocal_pairs(copies, copies)) == 36
