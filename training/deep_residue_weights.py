"""Train the network that predicts a residue's nonspecific score, from which its weight follows.

Each segment of 16 residues is aligned without gaps with a bank of unrelated proteins. Its nonspecific score is its mean
score against the few that it matches best. That is high for a signal peptide, a coiled coil or a tag, and low for the
core of a domain.
"""

from typing import NamedTuple

import numpy as np
import torch
from numba import njit

from bychance.api.search.scoring import get_default_protein_scheme
from bychance.homology.align.embedded import UNITS_PER_BIT, build_vector_profile
from bychance.homology.model.arrays import lengths_to_offsets
from bychance.homology.profiles.embedder import project_states
from training.deep_common import optimize_network

_SEGMENT_LENGTH = 16
_AVERAGED_RANKS = slice(3, 9)
"""The first ranks may be the protein itself and a homologue or two."""
# The bank has this many residues from each terminus of a protein.
_N_TERMINAL_LENGTH = 85
_C_TERMINAL_LENGTH = 35
_PROTEINS_PER_BATCH = 20
_HIDDEN_SIZE = 96
_BATCH_SIZE = 512
_SAMPLING_WEIGHT_RANGE = (0.7, 3)


class BankBatch(NamedTuple):
    signs: np.ndarray
    codes: np.ndarray
    offsets: np.ndarray


@njit
def _update_best_segment_scores(scores, offsets, best_scores):
    """Raise `best_scores` (protein, query position) to the best score of a segment that ends at that position.

    `scores` has shape (bank residue, query position), and `offsets` delimit its proteins.
    """
    row_count, query_length = scores.shape
    diagonal_sums = np.zeros(row_count + query_length + _SEGMENT_LENGTH, np.int16)
    for protein_index in range(len(offsets) - 1):
        protein_best = best_scores[protein_index]
        for row in range(offsets[protein_index], offsets[protein_index + 1]):
            row_sums = diagonal_sums[row_count - row :]
            entering_scores = scores[row]
            for position in range(query_length):
                row_sums[position] += entering_scores[position]
            if row >= _SEGMENT_LENGTH:
                shifted_sums = row_sums[_SEGMENT_LENGTH:]
                leaving_scores = scores[row - _SEGMENT_LENGTH]
                for position in range(query_length):
                    shifted_sums[position] -= leaving_scores[position]
            for position in range(len(protein_best)):
                protein_best[position] = max(protein_best[position], row_sums[position])


def compute_nonspecific_scores(profile, bank):
    """Return the nonspecific score of the segment centred on each position of `profile`, in bits per residue."""
    radius = _SEGMENT_LENGTH // 2
    best_scores = np.zeros((len(bank) * _PROTEINS_PER_BATCH, len(profile) + radius), np.int16)
    for batch_index, batch in enumerate(bank):
        scores = np.ascontiguousarray(profile.compute_pair_scores(batch.signs, batch.codes))
        _update_best_segment_scores(scores, batch.offsets, best_scores[batch_index * _PROTEINS_PER_BATCH :])
    descending_scores = np.sort(best_scores.T[radius:].copy())[:, ::-1]
    return descending_scores[:, _AVERAGED_RANKS].mean(axis=1) / _SEGMENT_LENGTH / UNITS_PER_BIT


def _extract_termini(rows):
    if len(rows) <= _N_TERMINAL_LENGTH + _C_TERMINAL_LENGTH:
        return rows
    return np.concatenate([rows[:_N_TERMINAL_LENGTH], rows[-_C_TERMINAL_LENGTH:]])


def build_bank(proteins, embeddings, bank_indices):
    """Return the termini of the proteins at `bank_indices`, as a list of `BankBatch`."""
    bank = []
    for start in range(0, len(bank_indices), _PROTEINS_PER_BATCH):
        batch_indices = bank_indices[start : start + _PROTEINS_PER_BATCH]
        signs = [_extract_termini(embeddings[index].signs) for index in batch_indices]
        codes = [_extract_termini(proteins[index]) for index in batch_indices]
        offsets = lengths_to_offsets(np.array(list(map(len, codes))))
        bank.append(BankBatch(np.concatenate(signs), np.concatenate(codes), offsets))
    return bank


def score_against_bank(proteins, all_states, projection, bank_indices):
    """Return the nonspecific score of every residue of `proteins`, against those at `bank_indices`."""
    all_vectors, embeddings = zip(*(project_states(states, projection) for states in all_states), strict=True)
    bank = build_bank(proteins, embeddings, bank_indices)
    matrix = get_default_protein_scheme().matrix.scores
    scores = []
    for vectors, codes in zip(all_vectors, proteins, strict=True):
        profile = build_vector_profile(vectors, matrix[codes], np.ones(len(codes)), np.zeros(len(codes), np.bool_))
        scores.append(compute_nonspecific_scores(profile, bank))
    return np.concatenate(scores)


def train_weight_network(all_states, nonspecific_scores, step_count):
    """Return the network's tensors as float32, rounded to the half precision in which they are stored."""
    inputs = torch.cat([states.bfloat16() for states in all_states])
    labels = torch.from_numpy(nonspecific_scores).float()
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.Linear(inputs.shape[1], _HIDDEN_SIZE), torch.nn.ReLU(), torch.nn.Linear(_HIDDEN_SIZE, 1)
    )
    # Only high scores lower a residue's weight, so they are sampled more often.
    sampling_weights = labels.clamp(*_SAMPLING_WEIGHT_RANGE)
    batches = iter(torch.multinomial(sampling_weights, step_count * _BATCH_SIZE, replacement=True).split(_BATCH_SIZE))

    def compute_batch_loss():
        rows = next(batches)
        with torch.autocast("cpu"):
            return (network(inputs[rows])[:, 0].float() - labels[rows]).square().mean()

    error = optimize_network(network, compute_batch_loss, step_count) ** 0.5
    print(f"The nonspecific scores of {len(labels):,} residues are fitted with an RMS error of {error:.2f} bits.")
    return {name: tensor.half().float() for name, tensor in network.state_dict().items()}
