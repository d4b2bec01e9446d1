"""`TypedDict`s for `**options`, generated from `options.py` by `python -m tools.keywords`."""

from typing import TypedDict


class MatchKeywords(TypedDict, total=False):
    length: int
    matches: int
    unrelated: float
    related: float
    targets: int
    prior: float | None
    alpha: float
    draws: int
    seed: int


class RocKeywords(TypedDict, total=False):
    score: str | None
    label: str | None
    positive: str | None
    versus: str | None
    lower_is_better: bool | None
    threshold: float | None
    fpr: float
    roc_n: int
    level: float


class DensityKeywords(TypedDict, total=False):
    cv_log_min: float | None
    cv_log_max: float | None
    cv_log_steps: int | None
    kde_step_pct: float | None
    kde_abs_tol: float | None
    kde_rel_tol: float | None
    kde_max_iter: int | None
