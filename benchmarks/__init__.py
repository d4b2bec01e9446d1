"""Benchmarks. Run each from the repository's root directory, as in `python -m benchmarks.homology.speed`."""
