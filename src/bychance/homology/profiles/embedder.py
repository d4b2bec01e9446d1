"""From the language model's hidden states to the embeddings and residue weights that the deep search compares."""

from collections.abc import Iterable, Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor
from torch.nn import functional

from bychance.homology.model.arrays import Float32Array
from bychance.homology.model.embedded_block import (
    MAX_LEVEL,
    EmbeddedProteins,
    EmbeddedQueries,
    Embeddings,
    compute_block_offsets,
)
from bychance.homology.profiles.embeddings import PROJECTION_FILE
from bychance.homology.profiles.esm import Esm
from bychance.sequences.alphabet import PROTEIN
from bychance.sequences.sequence_set import SequenceSet

LAYERS = (6, 12)
"""The layers whose hidden states are projected to the blocks' vectors and to the residues' vectors."""
WEIGHT_NETWORK_FILE = files("bychance.homology.profiles") / "residue_weights.safetensors"
"""`python -m training.deep_null` writes it."""
_LOCAL_MEAN_RADIUS = 8
_ZERO_LEVEL = 8
# Above the typical nonspecific score, a weight is ((typical + offset) / (score + offset)) ** exponent.
_TYPICAL_NONSPECIFIC_BITS = 1.2
_WEIGHT_OFFSET_BITS = 0.5
_WEIGHT_EXPONENT = 3

NamedTensors = dict[str, Tensor]


def load_tensors(path: Traversable) -> NamedTensors:
    """Return the tensors of a safetensors file as float32."""
    return {name: tensor.float() for name, tensor in load(path.read_bytes()).items()}


def _subtract_local_means(vectors: Tensor) -> Tensor:
    """Remove what adjacent residues share. It does not locate a residue, and an alignment would count it repeatedly."""
    cumulative_sums = functional.pad(vectors, (0, 0, 1, 0)).cumsum(0)
    positions = torch.arange(len(vectors))
    starts = (positions - _LOCAL_MEAN_RADIUS).clamp(0)
    ends = (positions + _LOCAL_MEAN_RADIUS + 1).clamp(max=len(vectors))
    return vectors - (cumulative_sums[ends] - cumulative_sums[starts]) / (ends - starts)[:, None]


def project_states(states: Tensor, projection: NamedTensors) -> tuple[Float32Array, Embeddings]:
    """Return the unit vectors and the stored embeddings of one protein, given the hidden `states` of its `LAYERS`."""
    block_states, residue_states = states.cpu().float().chunk(len(LAYERS), 1)
    vectors = functional.normalize(_subtract_local_means(residue_states @ projection["residues"])).numpy()
    signs = np.packbits(vectors > 0, axis=1, bitorder="little")
    block_lengths = np.diff(compute_block_offsets(np.array([len(states)]))).tolist()
    block_means = torch.stack([block.mean(0) for block in block_states.split(block_lengths)])
    block_vectors = (block_means - projection["centre"]) @ projection["blocks"]
    levels = (block_vectors + _ZERO_LEVEL).clamp(0, MAX_LEVEL).byte().numpy()
    return vectors, Embeddings(signs, levels[:, ::2] | levels[:, 1::2] << 4)


def predict_residue_weights(states: Tensor, network: NamedTensors) -> Float32Array:
    """Return each residue's weight, which falls with its nonspecific score, as in a signal peptide.

    The `network` predicts that score: the bits per residue with which the local segment matches unrelated proteins.
    """
    activations = functional.linear(states.cpu().float(), network["0.weight"], network["0.bias"]).relu()
    nonspecific_bits = (activations @ network["2.weight"][0] + network["2.bias"]).clamp(_TYPICAL_NONSPECIFIC_BITS)
    ratios = (_TYPICAL_NONSPECIFIC_BITS + _WEIGHT_OFFSET_BITS) / (nonspecific_bits + _WEIGHT_OFFSET_BITS)
    return (ratios**_WEIGHT_EXPONENT).numpy()


def build_embedded_queries(
    proteins: SequenceSet, all_states: Iterable[Tensor], projection: NamedTensors, weight_network: NamedTensors
) -> EmbeddedQueries:
    """Convert the hidden states of each of `proteins` to a block of queries."""
    parts = [
        (*project_states(states, projection), predict_residue_weights(states, weight_network)) for states in all_states
    ]
    vectors, embeddings, weights = zip(*parts, strict=True)
    embedded = EmbeddedProteins(proteins, Embeddings.concatenate(embeddings))
    return EmbeddedQueries(embedded, np.concatenate(vectors), np.concatenate(weights))


class Embedder:
    """The language model in `weights_path`, with the package's projection and residue weight network."""

    def __init__(self, weights_path: Path) -> None:
        self._model = Esm(weights_path, LAYERS)
        self._projection = load_tensors(PROJECTION_FILE)
        self._weight_network = load_tensors(WEIGHT_NETWORK_FILE)

    def iter_states(self, proteins: SequenceSet) -> Iterator[Tensor]:
        """Yield each protein's hidden states. PyTorch uses one thread meanwhile, since tasks run in parallel."""
        previous_thread_count = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield from self._model.iter_states([PROTEIN.decode(codes) for codes in proteins])
        finally:
            torch.set_num_threads(previous_thread_count)

    def embed_queries(self, proteins: SequenceSet) -> EmbeddedQueries:
        return build_embedded_queries(proteins, self.iter_states(proteins), self._projection, self._weight_network)

    def embed_targets(self, proteins: SequenceSet) -> Embeddings:
        parts = [project_states(states, self._projection)[1] for states in self.iter_states(proteins)]
        return Embeddings.concatenate(parts)
