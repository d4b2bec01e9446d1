"""Fit the deep search's projection, by canonical correlation between the aligned parts of remote homologues.

    python -m training.deep_projection DIRECTORY

DIRECTORY caches the alignments and the language model's hidden states (4 GB), which take 20 minutes on one core.
A new projection invalidates every stored embedding, and requires `python -m training.deep_null` to be run again.
"""

import re

import numpy as np
import torch
from safetensors.torch import save_file

from bychance.homology.model.embedded_block import BLOCK_BYTES, BLOCK_RESIDUES, SIGN_BYTES
from bychance.homology.profiles.embeddings import PROJECTION_FILE
from training.deep_common import create_parser, prepare_output_path
from training.deep_states import load_layer_states
from training.remote_pairs import load_training_set, select_remote_hits

_COLUMNS_PER_PAIR = 48
_WINDOWS_PER_PAIR = 3
_IDENTICAL_COLUMN_FRACTION = 0.4
"""The fraction of the columns with identical residues that may be sampled."""
_DIRECTION_COUNT = 288
_RIDGE_PENALTY = 0.01
_LEVELS_PER_STANDARD_DEVIATION = 2.8
_ROW_BATCH_SIZE = 4096


def sample_alignments(hits, pair_count, rng):
    """Yield remote pairs' two indices, with their aligned positions (side, column). Large families are downweighted."""
    hits = select_remote_hits(hits)
    pairs = hits.select("qindex", "sindex").to_numpy()
    weights = np.bincount(pairs.ravel())[pairs].prod(axis=1) ** -0.5
    sampled_hits = hits[np.sort(rng.choice(len(hits), pair_count, p=weights / weights.sum()))]
    for hit in sampled_hits.iter_rows(named=True):
        runs = re.findall(r"(\d+)(\D)", hit["cigar"])
        steps = np.array(list("".join(step * int(run_length) for run_length, step in runs)))
        query_positions = hit["qstart"] - 2 + np.cumsum(steps != "D")
        target_positions = hit["sstart"] - 2 + np.cumsum(steps != "I")
        yield (hit["qindex"], hit["sindex"]), np.array([query_positions, target_positions])[:, steps == "M"]


def collect_aligned_states(training_set, cache_directory, pair_count):
    """Return the hidden states of aligned residues and of aligned windows, with shape (side, sample, coordinate)."""
    rng = np.random.default_rng(0)
    proteins = training_set.proteins
    block_states, residue_states = load_layer_states(proteins, cache_directory)
    protein_means = [states.float().mean(0).half() for states in residue_states]
    residue_samples = ([], [])
    window_samples = ([], [])
    for pair, positions in sample_alignments(training_set.hits, pair_count, rng):
        is_mismatch = proteins[pair[0]][positions[0]] != proteins[pair[1]][positions[1]]
        is_eligible = is_mismatch | (rng.random(len(is_mismatch)) < _IDENTICAL_COLUMN_FRACTION)
        columns = rng.permutation(np.flatnonzero(is_eligible))
        for side, protein_index in enumerate(pair):
            sampled_positions = positions[side, columns[:_COLUMNS_PER_PAIR]]
            residue_samples[side].append(
                residue_states[protein_index][sampled_positions] - protein_means[protein_index]
            )
            for centre in sampled_positions[:_WINDOWS_PER_PAIR]:
                window = block_states[protein_index][max(centre - BLOCK_RESIDUES, 0) : centre + BLOCK_RESIDUES]
                window_samples[side].append(window.float().mean(0))
    residues = torch.stack([torch.cat(samples) for samples in residue_samples])
    windows = torch.stack([torch.stack(samples) for samples in window_samples])
    return residues, windows


def _compute_second_moment(rows):
    batches = (batch.float() for batch in rows.split(_ROW_BATCH_SIZE))
    return sum(batch.T @ batch for batch in batches) / len(rows)


def fit_canonical_projection(samples, output_size):
    """Return the directions in which the two sides of `samples` correlate most, mixed at random down to `output_size`.

    They are weighted by that correlation. Mixing many retains more than truncating to the first few does, and gives
    every stored coordinate the same variance.
    """
    sum_moment = _compute_second_moment(samples[0] + samples[1]) / 4
    difference_moment = _compute_second_moment(samples[0] - samples[1]) / 4
    covariance = sum_moment + difference_moment
    ridge = _RIDGE_PENALTY * covariance.diag().mean() * torch.eye(len(covariance))
    whitening = torch.linalg.cholesky(covariance + ridge).inverse()
    correlations, directions = torch.linalg.eigh(whitening @ (sum_moment - difference_moment) @ whitening.T)
    mixing = torch.linalg.qr(torch.randn(_DIRECTION_COUNT, output_size))[0]
    return (whitening.T @ directions * correlations)[:, -_DIRECTION_COUNT:] @ mixing


def fit_projection(residues, windows):
    """Return the tensors of the projection file, given the result of `collect_aligned_states`."""
    torch.manual_seed(0)
    centre = windows.mean((0, 1))
    centred_windows = windows - centre
    block_projection = fit_canonical_projection(centred_windows, 2 * BLOCK_BYTES)
    standard_deviation = (centred_windows @ block_projection).std()
    return {
        "residues": fit_canonical_projection(residues, 8 * SIGN_BYTES),
        "blocks": block_projection * _LEVELS_PER_STANDARD_DEVIATION / standard_deviation,
        "centre": centre,
    }


def main(arguments=None):
    parser = create_parser(__doc__)
    parser.add_argument("--pairs", type=int, default=10_000, help="alignments that are sampled")
    options = parser.parse_args(arguments)
    training_set = load_training_set(options.directory)
    projection = fit_projection(*collect_aligned_states(training_set, options.directory, options.pairs))
    output_path = prepare_output_path(options.output_directory, PROJECTION_FILE)
    save_file({name: tensor.half().contiguous() for name, tensor in projection.items()}, output_path)


if __name__ == "__main__":
    main()
