"""Cluster near-identical motifs, and keep redundant motifs from inflating the number of discoveries.

A motif is *redundant* if a stronger motif's sites explain its enrichment. Its verdict is then `echo`, and the
`echo_of` column names the stronger motif.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from bychance.arrays import BoolArray
from bychance.inference.corrections import adjust
from bychance.inference.options import ALPHA
from bychance.sequences.motif import SAME_MOTIF_SIMILARITY, KnownMotif, compute_similarities, stack_normalized_motifs


def cluster_motifs(motifs: Sequence[KnownMotif], is_significant: BoolArray, both_strands: bool) -> list[str]:
    """Cluster the significant `motifs` greedily, and return the id of each motif's cluster representative.

    `motifs` is in rank order. The best unassigned motif represents all unassigned motifs that are near-identical to
    it. A motif that is not significant represents only itself.
    """
    representative_indices = np.arange(len(motifs))
    unassigned_indices = np.flatnonzero(is_significant)
    stacked_matrices = stack_normalized_motifs([motif.matrix for motif in motifs])
    while len(unassigned_indices):
        representative = int(unassigned_indices[0])
        candidates = unassigned_indices[1:]
        similarities = compute_similarities(motifs[representative].matrix, stacked_matrices[candidates], both_strands)
        is_member = similarities > SAME_MOTIF_SIMILARITY
        representative_indices[candidates[is_member]] = representative
        unassigned_indices = candidates[~is_member]
    return [motifs[index].id for index in representative_indices.tolist()]


def adjust_qvalues_for_redundancy(table: pl.DataFrame, id_column: str, *scope_columns: str) -> pl.DataFrame:
    """Recompute `table`'s `qvalue` column without counting redundant motifs (non-null `echo_of`) as discoveries.

    A strong motif can have a hundred redundant ones. Five false positives would then be 5% of the significant motifs,
    but most of the independent ones. A redundant motif keeps its q-value, raised to at least that of its source: the
    row with the same `scope_columns` whose `id_column` equals its `echo_of`. Rows that are not significant afterwards
    have `echo_of` cleared.
    """
    is_redundant = table["echo_of"].is_not_null().to_numpy()
    independent_log_pvalues = np.where(is_redundant, 0, table["log_pvalue"])
    independent_qvalues = np.exp(adjust(independent_log_pvalues, log=True))
    table = table.with_columns(qvalue=np.where(is_redundant, table["qvalue"], independent_qvalues))
    source_qvalues = table.group_by(*scope_columns, echo_of=id_column).agg(source_qvalue=pl.col("qvalue").min())
    table = table.join(source_qvalues, [*scope_columns, "echo_of"], "left", maintain_order="left")
    table = table.with_columns(qvalue=pl.max_horizontal("qvalue", "source_qvalue")).drop("source_qvalue")
    return table.with_columns(echo_of=pl.when(pl.col("qvalue") <= ALPHA).then("echo_of"))
