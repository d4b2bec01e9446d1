"""`TypedDict`s for `**options`, generated from `options.py` by `python -m tools.keywords`."""

from pathlib import Path
from typing import Literal, TypedDict


class ScoringKeywords(TypedDict, total=False):
    matrix: str | Path | None
    match: int | None
    mismatch: int | None
    gap_open: int | None
    gap_extend: int | None
    alphabet: Literal["protein", "dna"] | None
    seed: int


class AlignKeywords(ScoringKeywords, total=False):
    mode: Literal["exact", "fast", "deep"]
    model: str | Path | None
    score: Literal["best", "sum"] | None
    context: bool | None
    genetic_code: int
    mask: bool
    strand: Literal["both", "plus", "minus"]
    prior: float | None
    threads: int | None


class SearchKeywords(AlignKeywords, total=False):
    evalue: float
    max_hits: int | None
    max_hsps: int | None
    reciprocal: bool
    min_identity: float
    min_coverage: float
    db_size: int | None
    iterations: int
    inclusion: float
    profile: bool | None
