"""ROC and precision-recall analysis of scores against binary labels."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.errors import InputError, require
from bychance.inference.katz import compute_critical_z, compute_normal_pvalue
from bychance.inference.logspace import MAX_EXP_ARGUMENT


class Confusion(NamedTuple):
    """The confusion matrix at a threshold. A score equal to the threshold is predicted positive."""

    threshold: float
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int

    @property
    def sensitivity(self) -> float:
        return self.true_positives / (self.true_positives + self.false_negatives)

    @property
    def false_positive_rate(self) -> float:
        return self.false_positives / (self.false_positives + self.true_negatives)


class AucDifference(NamedTuple):
    """The first method's AUC minus the second's, with its confidence limits and two-sided p-value."""

    difference: float
    low: float
    high: float
    pvalue: float


@dataclass(frozen=True, eq=False)
class Roc:
    """A ROC curve: cumulative counts at each distinct score, best first, after an initial point with no predictions."""

    thresholds: Float64Array
    true_positives: Int64Array
    false_positives: Int64Array
    labels: BoolArray
    placements: Float64Array
    """DeLong's placement values: the fraction of the other class that each item is correctly ranked against.

    A tie counts as one half.
    """
    lower_is_better: bool

    @property
    def positives(self) -> int:
        """The number of items with a positive label."""
        return int(self.true_positives[-1])

    @property
    def negatives(self) -> int:
        """The number of items with a negative label."""
        return int(self.false_positives[-1])

    @property
    def auc(self) -> float:
        """The area under the ROC curve."""
        return float(self.placements[self.labels].mean())

    @property
    def auc_standard_error(self) -> float:
        """The standard error of the AUC, by DeLong's method."""
        return _compute_delong_standard_error(self.placements, self.labels)

    def auc_interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return DeLong's interval for the AUC at confidence `level`, on the logit scale so that it stays in [0, 1]."""
        auc = self.auc
        half_width = compute_critical_z(level) * self.auc_standard_error
        if auc in (0, 1):
            # With perfect separation DeLong's variance is 0. Use the exact binomial limit for the disjoint
            # positive-negative pairs, which are independent and all ranked the same way.
            pair_count = min(self.positives, self.negatives)
            binomial_limit = ((1 - level) / 2) ** (1 / pair_count)
            return (binomial_limit, 1.0) if auc else (0.0, 1 - binomial_limit)
        logit_half_width = half_width / (auc * (1 - auc))
        odds_factor = math.exp(min(logit_half_width, MAX_EXP_ARGUMENT))
        return auc / (auc + (1 - auc) * odds_factor), auc / (auc + (1 - auc) / odds_factor)

    def roc_n(self, n: int = 50) -> float:
        """Return ROC_n, the mean sensitivity up to the `n`th false positive; the AUC if there are at most `n`."""
        require(n >= 1, f"n for ROC_n (--roc-n) must be 1 or more; got {n}")
        max_false_positives = min(n, self.negatives)
        segment_widths = np.diff(np.minimum(self.false_positives, max_false_positives))
        included_fractions = segment_widths / np.maximum(np.diff(self.false_positives), 1)
        mean_heights = self.true_positives[:-1] + np.diff(self.true_positives) * included_fractions / 2
        return float((segment_widths * mean_heights).sum() / (max_false_positives * self.positives))

    @property
    def precision(self) -> Float64Array:
        """The precision at each threshold, defined as 1 at the initial point."""
        predicted_positives = self.true_positives + self.false_positives
        return np.append(1.0, self.true_positives[1:] / predicted_positives[1:])

    @property
    def average_precision(self) -> float:
        """The area under the stepwise precision-recall curve."""
        return float((np.diff(self.true_positives) * self.precision[1:]).sum() / self.positives)

    def _build_confusion(self, point_index: int, threshold: float) -> Confusion:
        """Return the confusion matrix at `point_index` of the curve, labelled with `threshold`."""
        true_positives = int(self.true_positives[point_index])
        false_positives = int(self.false_positives[point_index])
        false_negatives = self.positives - true_positives
        true_negatives = self.negatives - false_positives
        return Confusion(threshold, true_positives, false_positives, false_negatives, true_negatives)

    def at_threshold(self, threshold: float) -> Confusion:
        """Return the confusion matrix when every score at least as good as `threshold` is predicted positive."""
        distinct_scores = self.thresholds[1:]
        is_accepted = distinct_scores <= threshold if self.lower_is_better else distinct_scores >= threshold
        return self._build_confusion(int(is_accepted.sum()), threshold)

    def at_false_positive_rate(self, rate: float) -> Confusion:
        """Return the confusion matrix at the most sensitive threshold whose false-positive rate is at most `rate`."""
        require(0 <= rate <= 1, f"the false-positive rate (--fpr) must be from 0 to 1; got {rate}")
        last_allowed_index = np.count_nonzero(self.false_positives / self.negatives <= rate) - 1
        # Of the points with this sensitivity, the first has the fewest false positives.
        point_index = int(np.searchsorted(self.true_positives, self.true_positives[last_allowed_index]))
        return self._build_confusion(point_index, float(self.thresholds[point_index]))

    @property
    def curve(self) -> pl.DataFrame:
        """The ROC and precision-recall curves, with one row per threshold. Recall is `sensitivity`."""
        return pl.DataFrame(
            {
                "threshold": self.thresholds,
                "true_positives": self.true_positives,
                "false_positives": self.false_positives,
                "sensitivity": self.true_positives / self.positives,
                "false_positive_rate": self.false_positives / self.negatives,
                "precision": self.precision,
            }
        )


def roc(scores: ArrayLike, labels: ArrayLike, lower_is_better: bool = False) -> Roc:
    """Compute the ROC curve of `scores` against binary `labels`. Tied scores are accepted or rejected together.

    >>> roc([3, 2, 2, 1], [True, True, False, False]).auc
    0.875
    """
    sign = 1 if lower_is_better else -1
    sort_keys = sign * np.asarray(scores, float)
    input_labels = np.asarray(labels)
    require(
        sort_keys.ndim == 1 and sort_keys.shape == input_labels.shape,
        f"scores and labels must be 1-D arrays of equal length; got shapes {sort_keys.shape} and {input_labels.shape}",
    )
    is_nan = np.isnan(sort_keys)
    if is_nan.any():
        raise InputError(f"scores must not be missing; got NaN at index {is_nan.argmax()}")
    is_positive = _parse_binary_labels(input_labels)

    distinct_keys, ranks = np.unique(sort_keys, return_inverse=True)
    true_positives = np.append(0, np.bincount(ranks[is_positive], minlength=len(distinct_keys)).cumsum())
    false_positives = np.append(0, np.bincount(ranks[~is_positive], minlength=len(distinct_keys)).cumsum())
    # Averaging the cumulative counts before and after an item's rank makes a tie count as one half.
    positive_placements = 1 - (false_positives[ranks] + false_positives[ranks + 1]) / (2 * false_positives[-1])
    negative_placements = (true_positives[ranks] + true_positives[ranks + 1]) / (2 * true_positives[-1])
    placements = np.where(is_positive, positive_placements, negative_placements)
    thresholds = sign * np.append(-np.inf, distinct_keys)
    return Roc(thresholds, true_positives, false_positives, is_positive, placements, lower_is_better)


def _parse_binary_labels(labels: np.ndarray) -> BoolArray:
    """Convert `labels` to booleans, raising `InputError` unless all are 0 or 1 and both values occur."""
    if labels.dtype.kind not in "biuf":
        raise InputError(f"labels must be true or false, 1 or 0; got values of type {labels.dtype}")
    is_binary = np.isin(labels, (0, 1))
    if not is_binary.all():
        raise InputError(f"labels must be true or false, 1 or 0; got {labels[~is_binary][0]}")
    is_positive = labels.astype(bool)
    positive_count = is_positive.sum()
    require(
        0 < positive_count < len(labels),
        f"labels must include both positives and negatives; got {positive_count} positive of {len(labels)}",
    )
    return is_positive


def compare_auc(first: Roc, second: Roc, level: float = 0.95) -> AucDifference:
    """Run DeLong's paired test on the AUCs of two methods that scored the same items in the same order."""
    require(
        np.array_equal(first.labels, second.labels),
        "first and second must have the same labels in the same order for a paired comparison",
    )
    difference = first.auc - second.auc
    standard_error = _compute_delong_standard_error(first.placements - second.placements, first.labels)
    if standard_error > 0:
        pvalue = compute_normal_pvalue(difference / standard_error)
    else:
        # Without a variance estimate, a nonzero difference cannot be tested.
        pvalue = math.nan if difference else 1.0
    half_width = compute_critical_z(level) * standard_error
    return AucDifference(difference, difference - half_width, difference + half_width, pvalue)


def _compute_delong_standard_error(placements: Float64Array, labels: BoolArray) -> float:
    """Return DeLong's standard error of an AUC from its `placements`, or NaN if a class has fewer than two items."""
    class_placements = (placements[labels], placements[~labels])
    if min(map(len, class_placements)) < 2:
        return math.nan
    return math.sqrt(sum(values.var(ddof=1) / len(values) for values in class_placements))
