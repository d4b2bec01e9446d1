"""The options of the statistics commands, declared once for Python and the command line."""

import os
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bychance.errors import InputError, require, validate_seed

CorrectionMethod = Literal["bonferroni", "sidak", "holm", "bh", "by"]
ALPHA = 0.05
_MAX_LENGTH = 1_000_000
_MAX_DRAWS = 10_000_000


class _SettingSpec(NamedTuple):
    default: float
    minimum: float
    maximum: float


_DENSITY_SETTINGS = {
    "cv_log_min": _SettingSpec(default=-3, minimum=-30, maximum=30),
    "cv_log_max": _SettingSpec(default=10, minimum=-30, maximum=30),
    "cv_log_steps": _SettingSpec(default=250, minimum=1, maximum=10_000),
    "kde_step_pct": _SettingSpec(default=0.01, minimum=1e-6, maximum=100),
    "kde_abs_tol": _SettingSpec(default=1e-8, minimum=0, maximum=1),
    "kde_rel_tol": _SettingSpec(default=1e-8, minimum=0, maximum=1),
    "kde_max_iter": _SettingSpec(default=1000, minimum=1, maximum=100_000),
}


@dataclass(frozen=True, kw_only=True)
class MatchOptions:
    """An ungapped comparison of two DNA sequences.

    Parameters
    ----------
    length
        Number of positions compared, n.
    matches
        Number of matching positions, k.
    unrelated
        Probability that a position matches in unrelated sequences.
    related
        Probability that a position matches in related sequences.
    targets
        Number of sequences from which the best was chosen, N.
    prior
        Prior probability that a pair is related. 1 / (targets + 1) by default.
    alpha
        Family-wise error rate for the threshold.
    draws
        Number of simulated pairs of each class.
    seed
        Random seed of the simulation.
    """

    length: int = 100
    matches: int = 30
    unrelated: float = 0.25
    related: float = 0.4
    targets: int = 1
    prior: float | None = None
    alpha: float = ALPHA
    draws: int = 100_000
    seed: int = 0

    def __post_init__(self) -> None:
        require(1 <= self.length <= _MAX_LENGTH, f"--length must be from 1 to {_MAX_LENGTH:,}; got {self.length}")
        require(
            0 <= self.matches <= self.length, f"--matches must be from 0 to --length, {self.length}; got {self.matches}"
        )
        require(
            0 < self.unrelated < self.related < 1,
            f"expected 0 < --unrelated < --related < 1; got {self.unrelated} and {self.related}",
        )
        require(self.targets >= 1, f"--targets must be 1 or more; got {self.targets}")
        require(
            self.prior is None or 0 < self.prior < 1, f"--prior must lie strictly between 0 and 1; got {self.prior}"
        )
        require(0 < self.alpha < 1, f"--alpha must lie strictly between 0 and 1; got {self.alpha}")
        require(1 <= self.draws <= _MAX_DRAWS, f"--draws must be from 1 to {_MAX_DRAWS:,}; got {self.draws}")
        validate_seed(self.seed)


@dataclass(frozen=True, kw_only=True)
class RocOptions:
    """The ROC analysis of a table. Specify columns by name or by number.

    Parameters
    ----------
    score
        Column of scores. By default the one named score.
    label
        Column of labels. By default the one named label.
    positive
        Label of the positive class. Not needed if it is 1, true, yes or similar.
    versus
        Column of another method's scores, for a paired comparison.
    lower_is_better
        Whether lower scores are better. By default true for a column named like an E-, p- or q-value.
    threshold
        Count false positives and false negatives at this score.
    fpr
        Report the sensitivity at this false-positive rate.
    roc_n
        Number of false positives up to which ROC_n is computed.
    level
        Confidence level of the intervals.
    """

    score: str | None = None
    label: str | None = None
    positive: str | None = None
    versus: str | None = None
    lower_is_better: bool | None = None
    threshold: float | None = None
    fpr: float = 0.05
    roc_n: int = 50
    level: float = 0.95


@dataclass(frozen=True, kw_only=True)
class DensityOptions:
    """Kernel density estimation. An unspecified setting is read from its environment variable, if that is set.

    Parameters
    ----------
    cv_log_min
        Log10 of the smallest candidate bandwidth. By default SOPRANO_CV_LOG_MIN, or -3.
    cv_log_max
        Log10 of the largest candidate bandwidth. By default SOPRANO_CV_LOG_MAX, or 10.
    cv_log_steps
        Number of candidate bandwidths. By default SOPRANO_CV_LOG_STEPS, or 250.
    kde_step_pct
        Step size of the search for the density's bounds, as a fraction of the range of the draws. By default
        SOPRANO_KDE_STEP_PCT, or 0.01.
    kde_abs_tol
        A bound is placed where the density falls below this. By default SOPRANO_KDE_ABS_TOL, or 1e-8.
    kde_rel_tol
        A bound is also placed where the density falls below this fraction of its value at the outermost draw. By
        default SOPRANO_KDE_REL_TOL, or 1e-8.
    kde_max_iter
        Number of steps after which the density is treated as unbounded. By default SOPRANO_KDE_MAX_ITER, or 1000.
    """

    cv_log_min: float | None = None
    cv_log_max: float | None = None
    cv_log_steps: int | None = None
    kde_step_pct: float | None = None
    kde_abs_tol: float | None = None
    kde_rel_tol: float | None = None
    kde_max_iter: int | None = None

    def resolve_setting(self, name: str) -> float:
        """Return the validated value of the setting `name`: its field, its environment variable or its default."""
        spec = _DENSITY_SETTINGS[name]
        raw_value = getattr(self, name)
        source_name = "--" + name.replace("_", "-")
        if raw_value is None:
            source_name = f"SOPRANO_{name.upper()}"
            raw_value = os.environ.get(source_name) or spec.default
        try:
            value = float(raw_value)
        except ValueError:
            raise InputError(f"{source_name} must be a number; got {raw_value!r}") from None
        require(
            spec.minimum <= value <= spec.maximum,
            f"{source_name} must be from {spec.minimum:g} to {spec.maximum:g}; got {value:g}",
        )
        return value

    def density_settings(self) -> dict[str, float]:
        """Return the resolved and validated value of every setting, by name."""
        log_min = self.resolve_setting("cv_log_min")
        log_max = self.resolve_setting("cv_log_max")
        require(log_min <= log_max, f"--cv-log-min must not exceed --cv-log-max; got {log_min:g} and {log_max:g}")
        return {name: self.resolve_setting(name) for name in _DENSITY_SETTINGS}
