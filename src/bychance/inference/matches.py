"""The teaching example: the binomial number of matching positions in unrelated and in related sequence pairs."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
lazy from scipy.special import gammaln

from bychance.arrays import Float64Array
from bychance.inference.bayes import posterior
from bychance.inference.logspace import log_any_of
from bychance.inference.options import MatchOptions
from bychance.inference.roc import roc


@dataclass(frozen=True, eq=False)
class Matches:
    """The statistics of the observed match count, and in `table` those of every possible count."""

    pvalue: float
    simulated_pvalue: float
    best_of_n_pvalue: float
    threshold: int | None
    """The smallest match count whose best-of-N p-value is at most `alpha`, or None if there is none."""
    log_odds: float
    prior: float
    posterior: float
    auc: float
    simulated_auc: float | None
    """The AUC of the simulated mixture, or None unless it contains both related and unrelated pairs."""
    table: pl.DataFrame


def _compute_binomial_log_masses(length: int, probability: float) -> Float64Array:
    """Return log P(X = k) for k from 0 to `length`, where X ~ Binomial(`length`, `probability`)."""
    match_counts = np.arange(length + 1)
    log_coefficients = gammaln(length + 1) - gammaln(match_counts + 1) - gammaln(length - match_counts + 1)
    return log_coefficients + match_counts * math.log(probability) + (length - match_counts) * math.log1p(-probability)


def _compute_log_tails(log_masses: Float64Array) -> Float64Array:
    """Return log P(X ≥ k) for each k from log P(X = k), normalised so that P(X ≥ 0) is exactly 1."""
    log_tails = np.logaddexp.accumulate(log_masses[::-1])[::-1]
    return log_tails - log_tails[0]


def compute_match_statistics(options: MatchOptions) -> Matches:
    """Compute the exact and simulated statistics of `options.matches` matches in `options.length` positions."""
    length = options.length
    draw_count = options.draws
    prior = options.prior or 1 / (options.targets + 1)
    unrelated_log_masses = _compute_binomial_log_masses(length, options.unrelated)
    related_log_masses = _compute_binomial_log_masses(length, options.related)
    unrelated_masses = np.exp(unrelated_log_masses)
    related_masses = np.exp(related_log_masses)
    log_odds = related_log_masses - unrelated_log_masses
    log_pvalues = _compute_log_tails(unrelated_log_masses)
    sensitivities = np.exp(_compute_log_tails(related_log_masses))
    best_of_n_pvalues = np.exp(log_any_of(log_pvalues, options.targets))

    rng = np.random.default_rng(options.seed)
    unrelated_draws = rng.binomial(length, options.unrelated, draw_count)
    related_draws = rng.binomial(length, options.related, draw_count)
    is_related = rng.random(draw_count) < prior
    mixed_draws = np.where(is_related, related_draws, unrelated_draws)

    table = pl.DataFrame(
        {
            "matches": np.arange(length + 1),
            "unrelated": unrelated_masses,
            "related": related_masses,
            "mixed": prior * related_masses + (1 - prior) * unrelated_masses,
            "simulated_unrelated": np.bincount(unrelated_draws, minlength=length + 1) / draw_count,
            "simulated_related": np.bincount(related_draws, minlength=length + 1) / draw_count,
            "simulated_mixed": np.bincount(mixed_draws, minlength=length + 1) / draw_count,
            "pvalue": np.exp(log_pvalues),
            "log10pvalue": log_pvalues / math.log(10),
            "sensitivity": sensitivities,
            "best_of_n": best_of_n_pvalues - np.append(best_of_n_pvalues[1:], 0),
            "best_of_n_pvalue": best_of_n_pvalues,
            "log_odds": log_odds,
            "posterior": posterior(log_odds, prior),
        }
    )
    observed_row = table.row(options.matches, named=True)
    extreme_draw_count = int((unrelated_draws >= options.matches).sum())
    significant_match_counts = np.flatnonzero(best_of_n_pvalues <= options.alpha)
    has_both_classes = 0 < is_related.sum() < draw_count
    return Matches(
        pvalue=observed_row["pvalue"],
        simulated_pvalue=(extreme_draw_count + 1) / (draw_count + 1),
        best_of_n_pvalue=observed_row["best_of_n_pvalue"],
        threshold=int(significant_match_counts[0]) if len(significant_match_counts) else None,
        log_odds=observed_row["log_odds"],
        prior=prior,
        posterior=observed_row["posterior"],
        auc=float((unrelated_masses * (sensitivities - related_masses / 2)).sum()),
        simulated_auc=roc(mixed_draws, is_related).auc if has_both_classes else None,
        table=table,
    )
