"""Exclude the modules that import PyTorch from doctest collection when the `deep` extra is not installed."""

import re
from importlib.util import find_spec

_TORCH_IMPORT = re.compile(r"^(import|from) torch\b", re.MULTILINE)


def pytest_ignore_collect(collection_path):
    if collection_path.suffix == ".py" and not find_spec("torch"):
        # False would override the other hooks, so a file that is not ignored gets None.
        return bool(_TORCH_IMPORT.search(collection_path.read_text(encoding="utf-8"))) or None
    return None
