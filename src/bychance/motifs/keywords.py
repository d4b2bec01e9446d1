"""`TypedDict`s for `**options`, generated from `options.py` by `python -m tools.keywords`."""

from typing import Literal, TypedDict


class PeakKeywords(TypedDict, total=False):
    strand: Literal["both", "given"] | None
    window: int | None
    species: str | None
    seed: int
    threads: int | None


class SpacingKeywords(PeakKeywords, total=False):
    max_gap: int


class PromoterKeywords(PeakKeywords, total=False):
    upstream: int
    downstream: int


class FindKeywords(PromoterKeywords, total=False):
    count: int
    max_width: int
    ranked: bool
    rank_by: Literal["signalValue", "score", "pValue", "qValue", "none"] | None
    known: str | None
    site_fdr: float


class ScanKeywords(TypedDict, total=False):
    pvalue: float
    background: str
    strand: Literal["both", "given"] | None
    species: str | None
    window: int | None
    threads: int | None
