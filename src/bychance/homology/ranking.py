"""From a table of HSPs to the ranked table of hits, with q-values and posteriors."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.homology.model.arrays import RecordArray
from bychance.homology.model.hit_block import PAIR_COLUMNS
from bychance.homology.model.parameters import PosteriorParameters
from bychance.homology.plan import HitLimits
from bychance.inference.bayes import compute_log_likelihood_ratio, compute_max_discoveries, estimate_priors, posterior
from bychance.inference.logspace import compute_log_poisson_tail
from bychance.kernel import kernel

HIT_COLUMNS = (
    "qseqid", "sseqid", "pident", "length", "mismatch", "gapopen", "qstart", "qend", "sstart", "send",
    "evalue", "bitscore", "score", "maskedscore", "pvalue", "qvalue", "posterior", "log10evalue", "cigar",
    "sstrand", "coverage", "qlen", "slen", "nident", "positive", "gaps", "qtitle", "stitle", "qseq", "sseq",
    *PAIR_COLUMNS, "qframe", "sframe", "prior", "log10ratio", "round", "hspevalue", "frameshifts",
)  # fmt: skip


@dataclass(frozen=True)
class RankingModel:
    """How expected counts become E-values and posteriors."""

    evalue: float
    """The largest E-value that is reported."""
    prior: float | None
    """The prior probability of homology, if the user gave one."""
    posterior: PosteriorParameters | None
    """None for best scores, whose likelihood ratio is the reciprocal of the expected count."""


def compute_qvalues(log_counts: Float64Array, query_indices: Int64Array, test_count: float) -> Float64Array:
    """Return each target's Benjamini-Hochberg q-value within its query. The unlisted of the `test_count` have p = 1.

    No q-value counts more discoveries than `compute_max_discoveries` allows.
    """
    table = pl.DataFrame(
        {
            "query": query_indices,
            "pvalue": np.exp(compute_log_poisson_tail(log_counts)),
            "max_discoveries": compute_max_discoveries(log_counts, query_indices, test_count)[query_indices],
        }
    )
    expected_false = pl.col("pvalue") * pl.max_horizontal(pl.len(), round(test_count))
    stepped_up = (expected_false / pl.int_range(1, pl.len() + 1)).cum_min(reverse=True)
    qvalues = pl.max_horizontal(stepped_up, expected_false / pl.col("max_discoveries")).clip(upper_bound=1)
    return table.select(qvalues.over("query", order_by="pvalue")).to_series().to_numpy()


def rank_hits(hsps: pl.DataFrame, pruned_targets: RecordArray, test_count: float, model: RankingModel) -> pl.DataFrame:
    """Order the HSPs within `model.evalue`, and add their statistics for a database of `test_count` targets."""
    log_test_count = math.log(test_count)
    table = (
        hsps.filter(pl.col("log_expected") + log_test_count <= math.log(model.evalue))
        .with_columns(
            pair_log_expected=pl.col("log_expected").min().over(PAIR_COLUMNS),
            pair_score=(pl.col("score") + pl.col("nident") / (pl.col("qlen") + 1)).max().over(PAIR_COLUMNS),
        )
        .sort("qindex", "pair_log_expected", -pl.col("pair_score"), "sindex", "log_expected", maintain_order=True)
    )
    log_counts = table["log_expected"].to_numpy()
    query_indices = table["qindex"].to_numpy()
    is_first = table.select(pl.struct(PAIR_COLUMNS).is_first_distinct()).to_series().to_numpy()
    pruned_targets = pruned_targets[pruned_targets["log_expected"] <= math.log(model.evalue / test_count)]
    target_log_counts = np.append(log_counts[is_first], pruned_targets["log_expected"])
    target_queries = np.append(query_indices[is_first], pruned_targets["qindex"])
    qvalues = compute_qvalues(target_log_counts, target_queries, test_count)[np.cumsum(is_first) - 1]
    priors = np.full(len(table), model.prior or 1 / (test_count + 1))
    log_ratios = -log_counts
    if model.posterior:
        log_ratios = compute_log_likelihood_ratio(log_counts, model.posterior.kappa)
        if not model.prior:
            priors = estimate_priors(target_log_counts, target_queries, test_count, *model.posterior)[query_indices]

    return table.with_columns(
        qseqid=pl.col("qtitle").str.extract(r"^(\S+)"),
        sseqid=pl.col("stitle").str.extract(r"^(\S+)"),
        pident=100 * pl.col("nident") / pl.col("length"),
        mismatch=pl.col("length") - pl.col("nident") - pl.col("gaps"),
        coverage=100 * ((pl.col("qend") - pl.col("qstart")).abs() + 1) / pl.col("qlen"),
        sstrand=pl.when("is_minus").then(pl.lit("minus")).otherwise(pl.lit("plus")),
        evalue=np.exp(log_counts + log_test_count),
        log10evalue=(log_counts + log_test_count) / math.log(10),
        hspevalue=(pl.col("log_expected_alone") + log_test_count).exp(),
        pvalue=np.exp(compute_log_poisson_tail(log_counts)),
        qvalue=qvalues,
        prior=priors,
        log10ratio=log_ratios / math.log(10),
        posterior=posterior(log_ratios, priors),
    )


@kernel
def _mark_uncovered(strand_keys: Int64Array, starts: Int64Array, ends: Int64Array, max_depth: int) -> BoolArray:
    """Greedily keep each interval unless `max_depth` kept ones already cover most of it. Equal keys are adjacent."""
    max_end = 0
    for end in ends:
        max_end = max(max_end, end)
    depths = np.zeros(max_end, np.int32)
    is_kept = np.empty(len(starts), np.bool_)
    used_length = 0
    for k in range(len(starts)):
        if k and strand_keys[k] != strand_keys[k - 1]:
            depths[:used_length] = used_length = 0
        used_length = max(used_length, ends[k])
        covered_count = 0
        for position in range(starts[k], ends[k]):
            covered_count += depths[position] >= max_depth
        is_kept[k] = 2 * covered_count <= ends[k] - starts[k]
        for position in range(starts[k], ends[k]):
            depths[position] += is_kept[k]
    return is_kept


def _limit_hits_per_locus(hits: pl.DataFrame, max_hits: int) -> pl.DataFrame:
    """Keep a hit unless `max_hits` better ones already cover most of it, on its strand of the query."""
    ordered = hits.with_row_index().select(
        "index",
        "log_expected",
        key=2 * pl.col("qindex") + (pl.col("qframe") > 0),
        start=pl.min_horizontal("qstart", "qend") - 1,
        end=pl.max_horizontal("qstart", "qend"),
    )
    ordered = ordered.sort("key", "log_expected", "index")
    keys, starts, ends = (ordered[name].to_numpy(writable=True) for name in ("key", "start", "end"))
    is_kept = _mark_uncovered(keys, starts, ends, max_hits)
    return hits[ordered["index"].filter(is_kept).sort()]


def apply_hit_limits(hits: pl.DataFrame, limits: HitLimits) -> pl.DataFrame:
    """Return the public columns of the ranked `hits` that the user's filters and limits leave."""
    hits = hits.filter(pl.col("pident") >= limits.min_identity, pl.col("coverage") >= limits.min_coverage)
    if limits.max_hits and (hits["qframe"] != 0).any():
        hits = _limit_hits_per_locus(hits, limits.max_hits)
    elif limits.max_hits:
        hits = hits.filter(pl.col("sindex").rle_id().over("qindex") < limits.max_hits)
    if limits.max_hsps:
        hits = hits.filter(pl.int_range(pl.len()).over(PAIR_COLUMNS) < limits.max_hsps)
    return hits.select(name for name in HIT_COLUMNS if name in hits.columns)


def clear_significance(hits: pl.DataFrame) -> pl.DataFrame:
    """Return the same alignments with the statistics of a masked score of zero."""
    values = {"maskedscore": 0, "bitscore": 0.0, "pvalue": 1.0, "qvalue": 1.0, "posterior": 0.0}
    values |= dict.fromkeys(("evalue", "log10evalue", "hspevalue"), math.inf)
    return hits.with_columns(pl.lit(value, hits.schema[name]).alias(name) for name, value in values.items())
