"""`--mode fast` finds most hits of the exact search, with the same values, and measures its recall."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from engine_blocks import build_pssm_block, pack_sequences
from helpers import back_translate, generate_dna, generate_protein, mutate_sequence, reverse_complement_text
from polars.testing import assert_frame_equal

import bychance
from bychance.homology.prefilter.scan import build_score_tables
from bychance.homology.prefilter.seed_extension import find_anchors, look_up_seeds
from bychance.homology.prefilter.seed_index import PROTEIN_PATTERNS, SeedShapes, build_seed_index
from bychance.homology.workflows.checks import Recall
from bychance.sequences.alphabet import DNA, PROTEIN
from bychance.sequences.matrix import SubstitutionMatrix

COLUMNS_DEPENDING_ON_OTHER_HITS = ("qvalue", "posterior", "prior")
SMALL_DATABASE_ATTRIBUTE = "bychance.homology.search.SMALL_DATABASE_RESIDUES"


def assert_fast_hits_are_exact_hits(queries, targets, min_recall, **options):
    """Assert that each fast hit equals an exact one, and the recall at E ≤ 1e-10. Return the fast and exact hits."""
    exact_hits, fast_hits = (
        bychance.search(queries, targets, mode=mode, **options).hits.drop(COLUMNS_DEPENDING_ON_OTHER_HITS)
        for mode in ("exact", "fast")
    )
    expected_hits = exact_hits.join(fast_hits, ["qindex", "sindex", "qstart", "sstart"], "semi", maintain_order="left")
    assert_frame_equal(fast_hits, expected_hits, check_exact=True)
    fast_count, exact_count = ((hits["evalue"] <= 1e-10).sum() for hits in (fast_hits, exact_hits))
    assert fast_count >= min_recall * exact_count > 0
    return fast_hits, exact_hits


@pytest.fixture
def proteins(rng):
    """Return four queries, and targets that include twelve homologues of each."""
    queries = [generate_protein(rng, length) for length in (25, 90, 200, 700)]
    homologs = [
        generate_protein(rng, 60) + mutate_sequence(rng, query, identity) + generate_protein(rng, 60)
        for query in queries
        for identity in np.linspace(0.3, 0.95, 12)
    ]
    decoys = [generate_protein(rng, length) for length in rng.integers(5, 600, 400)]
    return queries, [*homologs, queries[1] * 3, *decoys]


def score_anchor_window(scores, query_codes, index_codes, top, diagonal):
    """Return the best ungapped 8-bit score on `diagonal`, in the window of the batch of rows that starts at `top`."""
    best_score = score = 0
    for row in range(max(top - 22, 0), min(top + 42, len(query_codes))):
        target_code = index_codes[diagonal + row]
        pair_score = scores[query_codes[row], target_code] if target_code < len(scores) else -128
        score = min(max(score + pair_score, 0), 255)
        best_score = max(best_score, score)
    return best_score


def list_seed_hits(query_codes, index_codes, shapes):
    """Yield the query position and the index position of each shared seed that is not too frequent."""
    for offsets in shapes.offsets:
        windows = np.lib.stride_tricks.sliding_window_view(shapes.residue_classes[index_codes], offsets[-1] + 1)
        target_seeds = windows[:, offsets]
        for row in range(len(query_codes) - offsets[-1]):
            seed = shapes.residue_classes[query_codes[row + offsets]]
            if shapes.log_frequencies[seed].sum() <= shapes.max_log_frequency:
                for position in np.flatnonzero((target_seeds == seed).all(axis=1)).tolist():
                    yield row, position


def test_find_anchors_matches_naive_seed_search(rng):
    queries = [generate_protein(rng, 90), generate_protein(rng, 53)]
    targets = [mutate_sequence(rng, query, 0.6) for query in queries for _ in range(70)]
    targets += [generate_protein(rng, 3), "X" + queries[0]]
    shapes = SeedShapes.from_patterns(PROTEIN, PROTEIN_PATTERNS)
    scores = SubstitutionMatrix.from_name("BLOSUM62").scores
    query_set = pack_sequences(PROTEIN, queries)
    index = build_seed_index(pack_sequences(PROTEIN, targets), shapes)
    pssms = build_pssm_block(scores, list(query_set), 11, 1)
    profile_indices = np.arange(len(queries))
    is_low_complexity = np.zeros(len(query_set.codes), bool)
    buckets = look_up_seeds(query_set.codes, is_low_complexity, pssms.offsets, profile_indices, shapes, index)
    anchors = find_anchors(build_score_tables(pssms.score_rows, np.int8), pssms, profile_indices, buckets, index, 60)

    expected_anchors = set()
    for profile_index, query_codes in enumerate(query_set):
        for row, position in list_seed_hits(query_codes, index.codes, shapes):
            top = row // 8 * 8
            score = score_anchor_window(scores, query_codes, index.codes, top, position - row)
            if score >= 60:
                expected_anchors.add((profile_index, top, position - row + top, score))
    assert len(expected_anchors) > 300
    assert set(anchors.tolist()) == expected_anchors


@pytest.mark.parametrize("options", [{}, {"score": "best"}, {"matrix": "BLOSUM62", "mask": False}])
def test_fast_protein_hits_equal_exact_hits(proteins, options):
    fast_hits, exact_hits = assert_fast_hits_are_exact_hits(*proteins, 0.9, **options)
    assert len(fast_hits) < len(exact_hits)


def test_fast_dna_hits_equal_exact_hits(rng):
    genes = [generate_dna(rng, length) for length in (20, 150, 600, 1500)]
    copies = [mutate_sequence(rng, gene, identity, DNA) for gene in genes for identity in (0.75, 0.85, 1)]
    copies[::2] = map(reverse_complement_text, copies[::2])
    copies.append(genes[3][:700] + generate_dna(rng, 200) + genes[3][700:])
    genome = "".join(generate_dna(rng, 20_000) + copy for copy in copies)
    assert_fast_hits_are_exact_hits(genes, [genome, genes[2][100:300]], 1)


def test_fast_translated_hits_equal_exact_hits(rng, proteins):
    queries, targets = proteins
    contig = "".join(
        generate_dna(rng, 500) + back_translate(rng, mutate_sequence(rng, query, 0.6)) for query in queries
    )
    assert_fast_hits_are_exact_hits([contig], targets, 0.7)
    assert_fast_hits_are_exact_hits(queries, [contig], 1)


def test_fast_profile_hits_equal_exact_hits(rng, proteins):
    queries, targets = proteins
    gapped_rows = ["".join(np.where(rng.random(200) < 0.6, list(queries[2]), "-")) for _ in range(3)]
    assert_fast_hits_are_exact_hits([queries[2], *gapped_rows], targets, 0.9, profile=True)


def test_fast_iterative_search_finds_most_exact_hits(proteins):
    exact_hits, fast_hits = (
        bychance.search(*proteins, mode=mode, iterations=3, evalue=1e-10).hits for mode in ("exact", "fast")
    )
    assert len(fast_hits) >= 0.9 * len(exact_hits)


def test_fast_hits_are_independent_of_executor(proteins, monkeypatch):
    monkeypatch.setattr("bychance.api.search.database.CHUNK_RESIDUE_COUNT", 30_000)
    expected_hits = bychance.search(*proteins, mode="fast", threads=1).hits
    with ThreadPoolExecutor(3) as executor:
        hits = bychance.search(*proteins, mode="fast", executor=executor).hits
    assert_frame_equal(hits, expected_hits, check_exact=True)


def test_fast_hits_in_small_database_are_independent_of_file_split_and_evalue(rng, tmp_path, monkeypatch):
    queries = [generate_protein(rng, 120) for _ in range(12)]
    targets = [mutate_sequence(rng, query, 0.15) for query in queries for _ in range(20)]
    whole_path, *part_paths = paths = [tmp_path / name for name in ("all.fa", "a.fa", "b.fa")]
    for path, target_indices in zip(paths, (range(240), range(100), range(100, 240)), strict=True):
        path.write_text("".join(f">t{index}\n{targets[index]}\n" for index in target_indices))
    exact_hits = bychance.search(queries, whole_path, evalue=0.01).hits
    strict_hits = bychance.search(queries, whole_path, mode="fast", evalue=0.01).hits
    loose_hits = bychance.search(queries, whole_path, mode="fast", evalue=1).hits
    assert_frame_equal(bychance.search(queries, part_paths, mode="fast", evalue=1).hits, loose_hits)
    assert_frame_equal(
        loose_hits.filter(pl.col("evalue") <= 0.01).drop(COLUMNS_DEPENDING_ON_OTHER_HITS),
        strict_hits.drop(COLUMNS_DEPENDING_ON_OTHER_HITS),
    )
    monkeypatch.setattr(SMALL_DATABASE_ATTRIBUTE, 0)
    heavy_seed_hits = bychance.search(queries, whole_path, mode="fast", evalue=0.01).hits
    assert len(exact_hits) >= len(strict_hits) > 2 * len(heavy_seed_hits)


def test_homolog_without_shared_seed_is_found_through_intermediate_homolog(rng, monkeypatch):
    monkeypatch.setattr(SMALL_DATABASE_ATTRIBUTE, 0)
    query = generate_protein(rng, 150)
    # No seed fits between two changes of residue class, but most residues are the query's.
    seedless = "".join(
        residue if position % 3 else "Q" if residue in "STA" else "S" for position, residue in enumerate(query)
    )
    intermediate = query[:50] + seedless[50:]
    decoys = [generate_protein(rng, 500) for _ in range(200)]

    def find_target_indices(homologs):
        return set(bychance.search([query], [*homologs, *decoys], mode="fast", evalue=1e-10).hits["sindex"])

    assert find_target_indices([seedless]) == set()
    assert find_target_indices([seedless, intermediate]) == {0, 1}


def test_fast_search_reports_its_recall(rng):
    queries = [generate_protein(rng, 300) for _ in range(20)]
    targets = [mutate_sequence(rng, query, identity) for query in queries for identity in (0.2, 0.23, 0.26, 0.8)]
    fast_result, exact_result = (
        bychance.search(queries, targets, mode=mode, evalue=1e-3) for mode in ("fast", "exact")
    )
    pair_counts = [result.hits.select("qindex", "sindex").n_unique() for result in (fast_result, exact_result)]
    recall = fast_result.recall
    assert [recall.found, recall.exact_hits] == pair_counts
    assert 0 < recall.low < recall.share < recall.high < 1
    assert str(recall) in fast_result.html()
    assert exact_result.recall is None


def test_recall_interval_covers_true_recall_when_hits_are_clustered_by_query(rng):
    exact_counts = rng.geometric(0.1, 5000) * (rng.random(5000) < 0.6)
    found_counts = rng.binomial(exact_counts, rng.beta(2, 0.5, 5000))
    true_recall = found_counts.sum() / exact_counts.sum()
    samples = rng.integers(5000, size=(400, 35))
    estimates = [Recall.from_counts(exact_counts[sample], found_counts[sample]) for sample in samples]
    assert np.mean([estimate.low <= true_recall <= estimate.high for estimate in estimates]) > 0.92


def test_long_exact_search_suggests_fast_mode(proteins, monkeypatch, caplog):
    bychance.search(*proteins)
    assert "--mode fast" not in caplog.text
    monkeypatch.setattr("bychance.homology.scheduler._CELLS_PER_SECOND_AND_LANE", 100)
    bychance.search(*proteins, mode="fast")
    assert "--mode fast" not in caplog.text
    bychance.search(*proteins)
    assert "--mode fast" in caplog.text
