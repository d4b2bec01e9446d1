"""The scan and alignment kernels against parasail and a plain Gotoh. test_simd_widths.py reruns them at every width."""

import numpy as np
import pytest
from engine_blocks import align_all_pairs, build_pssm_block, build_uniform_limits, get_path, pack_sequences
from helpers import create_parasail_scorer, generate_dna, generate_protein, mutate_sequence
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from bychance.homology.align import smith_waterman
from bychance.homology.align.gap_costs import build_gap_costs
from bychance.homology.align.hsps import build_score_columns
from bychance.homology.model.query_set import DELETE_EXTEND, DELETE_OPEN, INSERT_EXTEND, INSERT_OPEN, TRANSITION_COUNT
from bychance.homology.model.scheme import Scheme
from bychance.homology.prefilter.lane_layout import PADDING_CODE, build_lane_layout
from bychance.homology.prefilter.scan import build_score_tables, scan_targets
from bychance.sequences.alphabet import DNA, PROTEIN
from bychance.sequences.matrix import SubstitutionMatrix
from bychance.simd import VECTOR_BYTES

BLOSUM62 = SubstitutionMatrix.from_name("BLOSUM62")
DNA_MATRIX = SubstitutionMatrix.from_match(2, -3)
MATRICES = [BLOSUM62, SubstitutionMatrix.from_name("PAM1"), DNA_MATRIX, SubstitutionMatrix.from_match(5, -30)]
ALIGNMENT_DTYPES = [np.int16, np.int32]


def compute_scan_scores(pssms, targets, dtype):
    """Return the best score (profile, target) that the scan finds in lanes of `dtype`."""
    limits = build_uniform_limits(pssms, targets)
    lane_count = VECTOR_BYTES // np.dtype(dtype).itemsize
    layout = build_lane_layout(targets.codes, targets.offsets, lane_count, int(limits.max_spans.max()))
    profile_indices = np.arange(len(pssms.offsets) - 1)
    batch_indices = np.arange(len(layout.batch_column_offsets) - 1)
    tables = build_score_tables(pssms.score_rows, dtype)
    candidates = scan_targets(tables, pssms, profile_indices, layout, batch_indices, limits)
    scores = np.zeros((len(profile_indices), len(targets)), int)
    np.maximum.at(scores, (candidates["profile_index"], candidates["target_index"]), candidates["score"])
    return scores


def compute_alignment_scores(pssms, targets, dtype):
    """Return the score (profile, target) of the one HSP that the aligner finds in lanes of `dtype`, or 0."""
    records = align_all_pairs(pssms, targets, build_uniform_limits(pssms, targets), dtype).records
    scores = np.zeros((len(pssms.offsets) - 1, len(targets)), int)
    scores[records["profile_index"], records["target_index"]] = records["masked_score"]
    assert np.count_nonzero(scores) == len(records)
    return scores


@njit
def run_gotoh(pair_scores, costs, is_forbidden):
    """Return the best local score, and its row and column; ties go to the first column, then the first row.

    `pair_scores` and `is_forbidden` are (row, column); `costs` is (row, transition). Gaps may cross forbidden cells.
    """
    height, width = pair_scores.shape
    cells = np.zeros((height + 1, width + 1), np.int64)
    horizontal = np.zeros(height, np.int64)
    best = (0, 0, 0)
    for column in range(width):
        vertical = 0
        for row in range(height):
            opened = cells[row + 1, column] - costs[row, INSERT_OPEN]
            horizontal[row] = max(horizontal[row], opened) - costs[row, INSERT_EXTEND]
            vertical = max(vertical, cells[row, column + 1] - costs[row - 1, DELETE_OPEN]) - costs[row, DELETE_EXTEND]
            if not is_forbidden[row, column]:
                matched = cells[row, column] + pair_scores[row, column]
                cells[row + 1, column + 1] = max(0, matched, horizontal[row], vertical)
            if cells[row + 1, column + 1] > best[0]:
                best = (cells[row + 1, column + 1], row, column)
    return best


def build_uniform_costs(row_count, gap_open, gap_extend):
    costs = np.full((row_count, TRANSITION_COUNT), gap_extend)
    costs[:, [INSERT_OPEN, DELETE_OPEN]] = gap_open
    return costs


def generate_position_costs(rng, row_count):
    """Return gap costs (row, transition) that vary between rows, including free openings and free extensions."""
    costs = rng.integers(0, 4, (row_count, TRANSITION_COUNT))
    costs[:, [INSERT_OPEN, DELETE_OPEN]] = rng.integers(0, 25, (row_count, 2))
    return costs


def walk_path(hsps, hsp, pair_scores, costs):
    """Return the running score after each step of the path of `hsp`, and the cells that it pairs."""
    row = hsp["query_start"]
    column = hsp["target_start"]
    step_scores = []
    paired_cells = []
    previous_step = "M"
    for step in get_path(hsps, hsp):
        is_opening = step != previous_step
        if step == "M":
            step_scores.append(pair_scores[row, column])
            paired_cells.append((row, column))
        elif step == "D":
            step_scores.append(-is_opening * costs[row - 1, INSERT_OPEN] - costs[row - 1, INSERT_EXTEND])
        else:
            step_scores.append(-is_opening * costs[row - 1, DELETE_OPEN] - costs[row, DELETE_EXTEND])
        row += step != "D"
        column += step != "I"
        previous_step = step
    assert (row, column) == (hsp["query_end"], hsp["target_end"])
    return np.cumsum(step_scores), paired_cells


def assert_hsps_match_gotoh(hsps, pair_scores, costs, cutoff):
    """Assert that each of one pair's `hsps` is optimal outside the earlier ones, and that none is missing."""
    is_forbidden = np.zeros(pair_scores.shape, np.bool_)
    for hsp in hsps.records:
        expected_end = run_gotoh(pair_scores, costs, is_forbidden)
        assert (hsp["masked_score"], hsp["query_end"] - 1, hsp["target_end"] - 1) == expected_end
        running_scores, paired_cells = walk_path(hsps, hsp, pair_scores, costs)
        assert running_scores[-1] == hsp["masked_score"]
        assert not any(is_forbidden[cell] for cell in paired_cells)
        is_forbidden[hsp["query_start"] : hsp["query_end"], hsp["target_start"] : hsp["target_end"]] = True
    assert run_gotoh(pair_scores, costs, is_forbidden)[0] < cutoff


@given(st.sampled_from(MATRICES), st.integers(0, 14), st.integers(1, 4), st.integers(1, 140), st.integers(0, 999))
def test_scan_and_alignment_match_parasail_at_every_lane_width(matrix, gap_open, gap_extend, query_length, seed):
    rng = np.random.default_rng(seed)
    alphabet = matrix.alphabet
    generate_sequence = generate_dna if alphabet is DNA else generate_protein
    query = generate_sequence(rng, query_length)
    targets = [generate_sequence(rng, length) for length in [*rng.integers(1, 120, 70), 3000]]
    for identity in (0.4, 0.7, 0.9, 1):
        targets.append(mutate_sequence(rng, query, identity, alphabet) + generate_sequence(rng, 5))
    score_pair = create_parasail_scorer(Scheme(matrix, gap_open, gap_extend))
    expected_scores = np.array([[score_pair(query, target) for target in targets]])

    pssms = build_pssm_block(matrix.scores, [alphabet.encode(query.encode())], gap_open, gap_extend)
    target_set = pack_sequences(alphabet, targets)
    np.testing.assert_array_equal(compute_scan_scores(pssms, target_set, np.int8), np.minimum(expected_scores, 255))
    np.testing.assert_array_equal(compute_scan_scores(pssms, target_set, np.int16), expected_scores)
    for dtype in ALIGNMENT_DTYPES:
        np.testing.assert_array_equal(compute_alignment_scores(pssms, target_set, dtype), expected_scores)


@pytest.mark.parametrize("profile_lengths", [[70], [70, 1, 33, 128, 5], [20, 9, 31]])
def test_position_specific_scores_match_gotoh(rng, profile_lengths):
    scores = rng.integers(-9, 6, (sum(profile_lengths), len(PROTEIN.symbols)))
    rows_by_profile = np.split(np.arange(len(scores)), np.cumsum(profile_lengths)[:-1])
    pssms = build_pssm_block(scores, rows_by_profile, 4, 2)
    targets = pack_sequences(PROTEIN, ["".join(rng.choice(list(PROTEIN.symbols), 60)) for _ in range(12)])
    expected_scores = np.zeros((len(profile_lengths), len(targets)), int)
    for profile_index, rows in enumerate(rows_by_profile):
        for target_index, target in enumerate(targets):
            pair_scores = np.ascontiguousarray(scores[rows][:, target])
            costs = build_uniform_costs(len(rows), 4, 2)
            expected_scores[profile_index, target_index], _, _ = run_gotoh(pair_scores, costs, pair_scores > 99)
    np.testing.assert_array_equal(compute_scan_scores(pssms, targets, np.int8), expected_scores)
    np.testing.assert_array_equal(compute_alignment_scores(pssms, targets, np.int16), expected_scores)


@pytest.mark.parametrize("dtype", ALIGNMENT_DTYPES)
@pytest.mark.parametrize("has_position_costs", [False, True])
def test_block_of_profiles_gives_same_hsps_as_one_profile_at_a_time(rng, dtype, has_position_costs):
    queries = [generate_protein(rng, length) for length in (90, 3, 64, 200, 33)]
    targets = pack_sequences(PROTEIN, [mutate_sequence(rng, query * 2, 0.6) + queries[0][:30] for query in queries])
    rows_by_profile = list(pack_sequences(PROTEIN, queries))
    costs_by_profile = [generate_position_costs(rng, len(query) * has_position_costs) for query in queries]

    def list_hsps(profile_indices):
        rows = [rows_by_profile[index] for index in profile_indices]
        costs = np.concatenate([costs_by_profile[index] for index in profile_indices])
        pssms = build_pssm_block(BLOSUM62.scores, rows, 11, 1, costs)
        hsps = align_all_pairs(pssms, targets, build_uniform_limits(pssms, targets, 10, 30), dtype)
        columns = ["target_index", "query_start", "target_start", "masked_score", "filter_score"]
        return [
            (profile_indices[hsp["profile_index"]], *hsp[columns].tolist(), get_path(hsps, hsp)) for hsp in hsps.records
        ]

    expected_hsps = [hsp for index in range(len(queries)) for hsp in list_hsps([index])]
    assert len(expected_hsps) > len(queries) ** 2
    assert list_hsps(range(len(queries))) == expected_hsps


@given(st.integers(1, 150), st.integers(1, 200), st.sampled_from(ALIGNMENT_DTYPES), st.integers(0, 999))
def test_position_specific_gap_costs_match_gotoh(query_length, flank_length, dtype, seed):
    rng = np.random.default_rng(seed)
    query = generate_protein(rng, query_length)
    target = mutate_sequence(rng, query, 0.6) + generate_protein(rng, flank_length) + mutate_sequence(rng, query, 0.4)
    query_codes, target_codes = pack_sequences(PROTEIN, [query, target])
    costs = generate_position_costs(rng, query_length)
    pssms = build_pssm_block(BLOSUM62.scores, [query_codes], 11, 1, costs)
    targets = pack_sequences(PROTEIN, [target])
    hsps = align_all_pairs(pssms, targets, build_uniform_limits(pssms, targets, 25, 25), dtype)
    assert_hsps_match_gotoh(hsps, BLOSUM62.scores[np.ix_(query_codes, target_codes)].astype(int), costs, 25)


def generate_segmental_copies(rng):
    """Return a DNA query of twelve interrupted copies of segments of a 400-base target, and that target."""
    target = generate_dna(rng, 400)
    query_parts = []
    for start in rng.integers(300, size=12):
        copy = mutate_sequence(rng, target[start:][: rng.integers(30, 400)], 0.9, DNA)
        query_parts += [copy[:60], generate_dna(rng, rng.integers(40)), copy[60:], generate_dna(rng, 70)]
    return "".join(query_parts), target


@pytest.mark.parametrize("dtype", ALIGNMENT_DTYPES)
@pytest.mark.parametrize("has_position_costs", [False, True])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_hsps_across_tiles_and_forbidden_rectangles_match_gotoh(rng, dtype, has_position_costs, is_transposed):
    query, target = generate_segmental_copies(rng)[:: -1 if is_transposed else 1]
    query_codes, target_codes = pack_sequences(DNA, [query, target])
    costs = build_uniform_costs(len(query), 5, 2)
    if has_position_costs:
        costs = generate_position_costs(rng, len(query)) + 1
    pssms = build_pssm_block(DNA_MATRIX.scores, [query_codes], 5, 2, costs if has_position_costs else None)
    targets = pack_sequences(DNA, [target])
    hsps = align_all_pairs(pssms, targets, build_uniform_limits(pssms, targets, 30, 30), dtype)
    assert len(hsps.records) >= 10
    assert_hsps_match_gotoh(hsps, DNA_MATRIX.scores[np.ix_(query_codes, target_codes)].astype(int), costs, 30)


@njit
def call_fill_tile(*arguments):
    return smith_waterman.fill_tile(*arguments)


@njit
def call_update_grid(*arguments):
    return smith_waterman.update_grid(*arguments)


@pytest.mark.parametrize("dtype", ALIGNMENT_DTYPES)
@pytest.mark.parametrize("has_position_costs", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_update_grid_matches_grid_computed_as_one_tile(dtype, has_position_costs, seed):
    rng = np.random.default_rng(seed)
    query_codes, target_codes = pack_sequences(DNA, generate_segmental_copies(rng))
    position_costs = generate_position_costs(rng, len(query_codes) * has_position_costs)
    pssms = build_pssm_block(DNA_MATRIX.scores, [query_codes], seed, 1, position_costs)
    like = np.empty(0, dtype)
    scores, height = build_score_columns(pssms, pssms.masked_rows, like)
    gap_costs = build_gap_costs(pssms.gap_costs, pssms.gap_open, pssms.gap_extend, like)
    tiled_grid = smith_waterman.create_grid(scores, height, target_codes, gap_costs)
    whole_grid = smith_waterman.create_grid(scores, height, target_codes, gap_costs)
    _, band_count, _ = tiled_grid.tile_maxima.shape
    assert band_count > 2

    forbidden = np.empty((0, 4), np.int64)
    whole_rectangle = changed_rectangle = (0, height, 0, len(target_codes))
    for _ in range(25):
        cells = whole_grid.scratch
        cells[:] = 0
        expected_end = call_fill_tile(whole_grid, forbidden, *whole_rectangle, cells, 0, smith_waterman.NO_EDGE)
        assert call_update_grid(tiled_grid, forbidden, *changed_rectangle) == expected_end
        np.testing.assert_array_equal(tiled_grid.checkpoints[-2 * height :].clip(0), cells[: 2 * height].clip(0))
        _, row, column = expected_end
        row_count, column_count = rng.integers([1500, 300] if len(forbidden) % 8 == 3 else [90, 90])
        changed_rectangle = (max(row - row_count, 0), row + 1, max(column - column_count, 0), column + 1)
        forbidden = np.vstack([forbidden, changed_rectangle])


@pytest.mark.parametrize("dtype", ALIGNMENT_DTYPES)
@pytest.mark.parametrize(
    ("max_drop", "expected_hsps"),
    [(51, [(0, 0, 349, "M" * 120 + "D" * 23 + "M" * 80)]), (50, [(0, 0, 240, "M" * 120), (120, 143, 160, "M" * 80)])],
)
def test_hsp_is_split_only_by_drop_greater_than_max_drop(rng, dtype, max_drop, expected_hsps):
    query = generate_dna(rng, 200)
    # The insertion costs 5 + 23 × 2 = 51.
    targets = pack_sequences(DNA, [query[:120] + "N" * 23 + query[120:]])
    pssms = build_pssm_block(DNA_MATRIX.scores, [DNA.encode(query.encode())], 5, 2)
    hsps = align_all_pairs(pssms, targets, build_uniform_limits(pssms, targets, 40, 40), dtype, max_drop)
    columns = ["query_start", "target_start", "masked_score"]
    assert [(*hsp[columns].tolist(), get_path(hsps, hsp)) for hsp in hsps.records] == expected_hsps


@given(st.integers(10, 80), st.booleans(), st.integers(0, 999))
def test_split_hsps_are_consistent_disjoint_and_cover_every_conserved_segment(max_drop, has_position_costs, seed):
    rng = np.random.default_rng(seed)
    segments = [generate_protein(rng, length) for length in rng.integers(30, 70, 4)]
    query, target = (
        "".join(segment + generate_protein(rng, rng.integers(60)) for segment in segments) for _ in range(2)
    )
    query_codes, target_codes = pack_sequences(PROTEIN, [query, target])
    costs = build_uniform_costs(len(query), 11, 1)
    if has_position_costs:
        costs += generate_position_costs(rng, len(query)) // 2
    pssms = build_pssm_block(BLOSUM62.scores, [query_codes], 11, 1, costs if has_position_costs else None)
    targets = pack_sequences(PROTEIN, [target])
    hsps = align_all_pairs(pssms, targets, build_uniform_limits(pssms, targets, 60, 60), np.int16, max_drop)

    pair_scores = BLOSUM62.scores[np.ix_(query_codes, target_codes)].astype(int)
    is_covered = np.zeros(pair_scores.shape, np.bool_)
    for hsp in hsps.records:
        running_scores, paired_cells = walk_path(hsps, hsp, pair_scores, costs)
        assert running_scores[-1] == running_scores.max() == hsp["masked_score"]
        assert running_scores.min() > 0
        assert (np.maximum.accumulate(running_scores) - running_scores).max() <= max_drop
        assert not any(is_covered[cell] for cell in paired_cells)
        is_covered[hsp["query_start"] : hsp["query_end"], hsp["target_start"] : hsp["target_end"]] = True
    assert all(is_covered[query.index(segment) + 15, target.index(segment) + 15] for segment in segments)


@given(st.lists(st.integers(1, 900), min_size=1, max_size=150), st.integers(1, 200), st.integers(1, 3))
def test_lane_layout_contains_every_overlap_interval_without_collisions(lengths, overlap, min_batch_count):
    offsets = np.cumsum([0, *lengths])
    codes = (np.arange(offsets[-1]) % 23).astype(np.uint8)
    layout = build_lane_layout(codes, offsets, 16, overlap, min_batch_count)
    columns = layout.codes.reshape(-1, 16)
    assert (columns != PADDING_CODE).sum() == layout.lengths.sum()
    is_covered = np.zeros(len(codes), bool)
    segments = layout.first_columns, layout.lanes, layout.target_indices, layout.target_starts, layout.lengths
    for column, lane, target_index, start, length in zip(*segments, strict=True):
        offset = offsets[target_index] + start
        assert (columns[column : column + length, lane] == codes[offset : offset + length]).all()
        is_last_window = start + length == lengths[target_index]
        is_covered[offset : offset + (length if is_last_window else length - overlap + 1)] = True
    assert is_covered.all()


def test_lane_layout_fills_lanes_despite_uneven_lengths(rng):
    offsets = np.cumsum([0, 8000, *rng.lognormal(5.6, 0.8, 6000).astype(int) + 5])
    layout = build_lane_layout(np.zeros(offsets[-1], np.uint8), offsets, 64, 10_000)
    assert offsets[-1] / len(layout.codes) > 0.97
