"""The language model's hidden states for the training scripts. They dominate the cost, so they are cached on disk."""

import hashlib
from contextlib import ExitStack

import numpy as np
import torch

from bychance.api.search.language_model import load_embedder
from bychance.formats.output_files import stage_temporary_file
from bychance.homology.profiles.embedder import LAYERS


def _write_states(proteins, paths):
    with ExitStack() as stack:
        temporary_paths = [stack.enter_context(stage_temporary_file(path)) for path in paths]
        handles = [stack.enter_context(path.open("wb")) for path in temporary_paths]
        for states in load_embedder(None).iter_states(proteins):
            for handle, layer_states in zip(handles, states.cpu().half().chunk(len(LAYERS), 1), strict=True):
                handle.write(layer_states.numpy().tobytes())


def load_layer_states(proteins, cache_directory):
    """Return, for each of `LAYERS`, a memory-mapped tensor (residue, coordinate) for each of `proteins`."""
    digest = hashlib.sha256(proteins.offsets.tobytes() + proteins.codes.tobytes()).hexdigest()
    paths = [cache_directory / f"states-{digest[:16]}.{layer}.f16" for layer in LAYERS]
    if not all(path.exists() for path in paths):
        _write_states(proteins, paths)
    arrays = [np.memmap(path, np.float16, "c").reshape(len(proteins.codes), -1) for path in paths]
    return [torch.from_numpy(array).split(proteins.lengths.tolist()) for array in arrays]


def load_protein_states(proteins, cache_directory, protein_indices=None):
    """Return the concatenated layers of each of `proteins`, or of those at `protein_indices`."""
    layers = load_layer_states(proteins, cache_directory)
    if protein_indices is None:
        protein_indices = range(len(proteins))
    return [torch.cat([layer[index] for layer in layers], 1) for index in protein_indices]
