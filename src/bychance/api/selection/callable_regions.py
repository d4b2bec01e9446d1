"""Loading genomic intervals, such as the callable (sequenced) regions, in the reference's coordinates."""

import polars as pl

from bychance.api.common.table_inputs import TableInput, open_table
from bychance.errors import InputError, require
from bychance.formats.intervals import read_intervals
from bychance.selection.calls.cds_mapping import resolve_chromosome_offsets
from bychance.sequences.genome import CHROMOSOME_STRIDE, Genome
from bychance.sequences.interval_set import IntervalSet
from bychance.sequences.transcripts import Transcripts


def load_callable_spans(callable_regions: TableInput | None, reference: Transcripts) -> IntervalSet | None:
    """Read the BED input `callable_regions`, if any, as spans of the genome of `reference`, which must have one."""
    if callable_regions is None:
        return None
    if reference.models is None:
        raise InputError(
            f"{reference.label} has no gene models, which --callable requires; build it from --genome and --gtf"
        )
    table = open_table(callable_regions, "callable")
    return convert_to_genome_spans(read_intervals(table), table.source, reference.models.genome)


def convert_to_genome_spans(intervals: pl.DataFrame, source: str, genome: Genome) -> IntervalSet:
    """Merge the `chrom`, `start` and `end` rows of `intervals` into spans in the coordinates of `genome`.

    Rows on unknown chromosomes are dropped. If that is every row, raise an `InputError` that names `source`.
    """
    chromosome_offsets = resolve_chromosome_offsets(intervals["chrom"], genome)
    require(
        chromosome_offsets.count(),
        f"{source}: the reference has no chromosome {intervals['chrom'][0]!r}, nor any other in this input",
    )
    positions = pl.col("start", "end").clip(0, CHROMOSOME_STRIDE - 1)
    coordinates = intervals.select(positions + chromosome_offsets).drop_nulls()
    return IntervalSet.from_intervals(coordinates["start"], coordinates["end"])
