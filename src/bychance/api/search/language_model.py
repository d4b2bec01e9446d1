"""Locating and loading the language model's weights, from the Hugging Face hub or a directory."""

import hashlib
from importlib.util import find_spec
from pathlib import Path

lazy from huggingface_hub import hf_hub_download, try_to_load_from_cache

from bychance.errors import InputError, require
from bychance.formats.input_files import FilePath
from bychance.homology.profiles.embeddings import MODEL_NAME, MODEL_SHA256
from bychance.parallel import LruCache
lazy from bychance.homology.profiles.embedder import Embedder

_WEIGHTS_FILE_NAME = "model.safetensors"
_EXTRA_MODULES = ("torch", "safetensors", "huggingface_hub")
_EMBEDDERS: LruCache[Embedder] = LruCache(1)


def require_deep_extra() -> None:
    missing_modules = [name for name in _EXTRA_MODULES if not find_spec(name)]
    require(
        not missing_modules,
        f'the deep search needs {", ".join(missing_modules)}; run pip install ".[deep]" in the repository',
    )


def _download_weights() -> Path:
    """Return the weights in the hub's cache. A cached copy needs no request, since only one version is accepted."""
    try:
        cached_path = try_to_load_from_cache(MODEL_NAME, _WEIGHTS_FILE_NAME)
        return Path(cached_path if isinstance(cached_path, str) else hf_hub_download(MODEL_NAME, _WEIGHTS_FILE_NAME))
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"cannot download the language model from the Hugging Face hub ({cause}); "
            f"put {_WEIGHTS_FILE_NAME} of {MODEL_NAME} in a directory, and specify that with --model"
        ) from None


def locate_weights(model: FilePath | None) -> Path:
    """Return the verified weights file. `model` is that file or its directory, or None for the hub's copy."""
    require_deep_extra()
    model_path = Path(model) if model else _download_weights()
    require(
        model_path.exists(), f"{model_path}: no such directory; check the path, or omit --model to download the model"
    )
    weights_path = model_path / _WEIGHTS_FILE_NAME if model_path.is_dir() else model_path
    require(weights_path.is_file(), f"{model_path}: contains no {_WEIGHTS_FILE_NAME}; put that of {MODEL_NAME} there")
    with weights_path.open("rb") as handle:
        digest = hashlib.file_digest(handle, "sha256").hexdigest()
    require(
        digest == MODEL_SHA256,
        f"{weights_path}: is not the {_WEIGHTS_FILE_NAME} of {MODEL_NAME}, which the scores and E-values were trained "
        "for; download that again",
    )
    return weights_path


def load_embedder(model: FilePath | None) -> Embedder:
    """Return this process's embedder for `model`. On a cluster, each worker locates the weights itself."""

    def create_embedder() -> Embedder:
        # This reports a missing extra before the lazy import of `Embedder` fails.
        weights_path = locate_weights(model)
        return Embedder(weights_path)

    return _EMBEDDERS.get_or_create(str(model), create_embedder)
