"""The model and the projection that determine a protein's stored embeddings. This module does not need PyTorch."""

import hashlib
from functools import cache
from importlib.resources import files

MODEL_NAME = "facebook/esm2_t12_35M_UR50D"
MODEL_SHA256 = "e35647818e0e064351d4531ed480d225a002567b4b2b93ad3a9246d753150fc0"
PROJECTION_FILE = files("bychance.homology.profiles") / "projection.safetensors"
"""`python -m training.deep_projection` writes it."""
_LAYOUT_VERSION = 1
"""Increment this with any change to the code that alters a protein's embeddings."""


@cache
def model_identity() -> str:
    """Return the identifier that indexes record. Embeddings are comparable only if their identifiers are equal."""
    projection_digest = hashlib.sha256(PROJECTION_FILE.read_bytes()).hexdigest()
    return f"{MODEL_NAME} {MODEL_SHA256[:12]}, projection {projection_digest[:12]}, layout {_LAYOUT_VERSION}"
