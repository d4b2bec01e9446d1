"""Statistics for any score: tail probabilities, thresholds, posteriors, p-value corrections and ROC analysis."""

from bychance.api.stats.results import Evaluation, matches
from bychance.api.stats.schemes import (
    alignment_null,
    gapped_statistics,
    scoring_scheme,
    ungapped_statistics,
)
from bychance.api.stats.tables import correct_table, evaluate_table, fit_table
from bychance.inference.bayes import bayes_threshold, posterior
from bychance.inference.corrections import adjust, per_test_level
from bychance.inference.density import KernelDensity, kernel_density
from bychance.inference.extremes import BestScores, ExtremeValue
from bychance.inference.karlin import KarlinAltschul, karlin_altschul
from bychance.inference.katz import KatzRatio, katz_ratio
from bychance.inference.logspace import log_any_of
from bychance.inference.matches import Matches
from bychance.inference.options import DensityOptions, MatchOptions, RocOptions
from bychance.inference.roc import AucDifference, Confusion, Roc, compare_auc, roc

__all__ = [
    "AucDifference", "BestScores", "Confusion", "DensityOptions", "Evaluation", "ExtremeValue", "KarlinAltschul",
    "KatzRatio", "KernelDensity", "MatchOptions", "Matches", "Roc", "RocOptions", "adjust", "alignment_null",
    "bayes_threshold", "compare_auc", "correct_table", "evaluate_table", "fit_table", "gapped_statistics",
    "karlin_altschul", "katz_ratio", "kernel_density", "log_any_of", "matches", "per_test_level", "posterior", "roc",
    "scoring_scheme", "ungapped_statistics",
]  # fmt: skip
