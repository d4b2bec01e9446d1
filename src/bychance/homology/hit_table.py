"""From the engine's hit records to a data frame of HSPs."""

import numpy as np
import polars as pl

from bychance.homology.model.hit_block import PAIR_COLUMNS, TEXT_COLUMNS, HitBlock
from bychance.homology.model.query_set import QuerySet
from bychance.homology.statistics.best_score import compute_secondary_log_limits
from bychance.sequences.sequence_set import SequenceSet


def build_hsp_table(hits: HitBlock, queries: QuerySet, targets: SequenceSet, includes_text: bool) -> pl.DataFrame:
    """Return each pair's HSP with the best raw score, and those of its others that are within the secondary limit.

    The log counts are for whole queries, so those of a translated fragment include `log_trials`.
    """
    records = hits.records
    target_lengths = targets.lengths[records["sindex"]]
    log_trials = np.zeros(len(records))
    if queries.trial_counts is not None:
        log_trials = np.log(queries.trial_counts[records["qindex"]])
    columns = {name: records[name] for name in records.dtype.names or ()}
    columns |= {
        "qlen": queries.sequences.lengths[records["qindex"]],
        "slen": target_lengths,
        "log_trials": log_trials,
        "log_expected": records["log_expected"] + log_trials,
        "log_expected_alone": records["log_expected_alone"] + log_trials,
        "is_distinct": records["log_expected_alone"] <= compute_secondary_log_limits(target_lengths),
    }
    table = pl.DataFrame(columns)
    if includes_text:
        words = hits.text.tobytes().decode().split()
        stride = len(TEXT_COLUMNS)
        table = table.with_columns(pl.Series(name, words[k::stride], pl.String) for k, name in enumerate(TEXT_COLUMNS))
    # Two candidates lead to one alignment when it extends from one into the other.
    has_new_ends = [
        pl.struct(*PAIR_COLUMNS, "is_minus", f"q{end}", f"s{end}").is_first_distinct() for end in ("start", "end")
    ]
    return (
        table.sort(*PAIR_COLUMNS, -pl.col("core_score"), "is_minus", "send", "qend")
        .filter(*has_new_ends, pl.struct(PAIR_COLUMNS).is_first_distinct() | pl.col("is_distinct"))
        .drop("is_distinct", "core_score")
        .with_columns(pl.lit(0, pl.Int32).alias(name) for name in ("qframe", "sframe"))
        .with_columns(round=1, frameshifts=pl.lit("none"))
    )


def _look_up_titles(sequences: SequenceSet, indices: pl.Series) -> pl.Series:
    distinct_indices, inverse = np.unique(indices.to_numpy(), return_inverse=True)
    return pl.Series([sequences.titles[index] for index in distinct_indices.tolist()], dtype=pl.String).gather(inverse)


def add_titles(
    hsps: pl.DataFrame, queries: SequenceSet, targets: SequenceSet, first_target_index: int = 0
) -> pl.DataFrame:
    """Add `qtitle` and `stitle`, and renumber the targets from `first_target_index`, their start in the database."""
    return hsps.with_columns(
        qtitle=_look_up_titles(queries, hsps["qindex"]),
        stitle=_look_up_titles(targets, hsps["sindex"]),
        sindex=pl.col("sindex") + first_target_index,
    )
