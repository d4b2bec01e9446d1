"""The cache directory for compiled kernels and downloads."""

import os
from pathlib import Path

import platformdirs


def get_cache_root() -> Path:
    """Return `$BYCHANCE_CACHE` if it is set, or else `bychance` in the platform's user cache directory."""
    return Path(os.environ.get("BYCHANCE_CACHE") or platformdirs.user_cache_dir("bychance"))
