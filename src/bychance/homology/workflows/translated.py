"""The search of DNA against proteins, or of proteins against DNA, through the fragments of the DNA's translation."""

import math
from dataclasses import replace
from typing import NamedTuple, override
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from bychance.errors import require
from bychance.homology.database import Database
from bychance.homology.hit_table import add_titles, build_hsp_table
from bychance.homology.model.hit_block import HitBlock
from bychance.homology.model.query_set import QuerySet
from bychance.homology.plan import HitLimits, SearchPlan
from bychance.homology.statistics.fragment_weights import FragmentWeighting
from bychance.homology.workflows.database_pass import DatabaseChunk, DatabasePass, PassResult
from bychance.homology.workflows.frameshift_extension import (
    FRAGMENT_COLUMNS,
    MAX_EXTENDED_COUNT,
    FrameshiftExtension,
    drop_superseded,
    map_side_columns,
)
from bychance.homology.workflows.six_frames import Translation, translate_records
from bychance.parallel import Workers
from bychance.sequences.alphabet import DNA, PROTEIN, CodeArray
from bychance.sequences.genetic_code import build_codon_table
from bychance.sequences.sequence_set import SequenceSet

_TRANSLATIONS: WeakKeyDictionary[SequenceSet, dict[tuple[bytes, str], Translation]] = WeakKeyDictionary()
"""The translations of each live chunk, by codon table and strand, for later searches of an open database."""
_PRIVATE_COLUMNS = ("is_extended", *FRAGMENT_COLUMNS)


class _Translator(NamedTuple):
    codon_table: CodeArray
    """The residue code of each codon code."""
    strand: str
    weighting: FragmentWeighting


def create_translated_pass(
    plan: SearchPlan, queries: QuerySet, database: Database, workers: Workers, genetic_code: int, strand: str
) -> DatabasePass:
    """Return the pass that translates the `strand` of whichever of `queries` and `database` is DNA."""
    # The limits on hits apply to records and loci, which the engine does not see. Extension needs the aligned rows.
    plan = replace(plan, pruning_limits=HitLimits(), includes_text=True, min_expected_count=MAX_EXTENDED_COUNT)
    codon_table = PROTEIN.encode(build_codon_table(genetic_code).encode())
    is_dna_query = queries.sequences.alphabet is DNA
    weighting = FragmentWeighting.for_scoring(plan.scoring, is_dna_query, has_profiles=queries.emissions is not None)
    pass_type = _TranslatedQueryPass if is_dna_query else _TranslatedTargetPass
    return pass_type(plan, queries, database, workers, _Translator(codon_table, strand, weighting))


def _map_to_strands(hsps: pl.DataFrame, translation: Translation, records: SequenceSet) -> pl.DataFrame:
    """Convert the `dna_*` columns from residues of fragments to bases along the strands of `records`."""
    fragment_indices = hsps["dna_index"].to_numpy()
    record_indices = translation.record_indices[fragment_indices]
    fragment_starts = pl.Series(translation.starts[fragment_indices])
    return hsps.with_columns(
        dna_index=record_indices,
        dna_len=records.lengths[record_indices],
        dna_frame=translation.frames[fragment_indices],
        dna_start=fragment_starts + 3 * pl.col("dna_start") - 2,
        dna_end=fragment_starts + 3 * pl.col("dna_end"),
        fragment_index=fragment_indices,
        fragment_start=fragment_starts,
        fragment_end=fragment_starts + 3 * pl.col("dna_len"),
        is_extended=False,
    )


def _map_to_records(hsps: pl.DataFrame) -> pl.DataFrame:
    """Convert positions along a strand to positions in the record. On the minus strand, the start is above the end."""
    return hsps.with_columns(
        pl.when(pl.col("dna_frame") < 0).then(pl.col("dna_len") + 1 - pl.col(name)).otherwise(name).alias(name)
        for name in ("dna_start", "dna_end")
    )


class _TranslatedPass(DatabasePass):
    """What the two directions share: the way from the HSPs of fragments to those of DNA records."""

    def __init__(
        self, plan: SearchPlan, queries: QuerySet, database: Database, workers: Workers, translator: _Translator
    ) -> None:
        super().__init__(plan, queries, database, workers)
        self._translator = translator

    def _build_record_table(
        self, hits: HitBlock, chunk: DatabaseChunk, proteins: QuerySet, records: SequenceSet, translation: Translation
    ) -> pl.DataFrame:
        """Extend the `hits` of `proteins` with the `translation` of `records`, and return those within the limit."""
        codon_table, _, weighting = self._translator
        extension = FrameshiftExtension(self.plan, proteins, records, codon_table, weighting.is_dna_query, self.workers)
        side_columns = map_side_columns(weighting.is_dna_query)
        hsps = build_hsp_table(hits, self.queries, chunk.sequences, includes_text=True).rename(side_columns)
        hsps = _map_to_strands(hsps, translation, records)
        hsps = _map_to_records(pl.concat([hsps, extension.extend_hsps(hsps)]))
        log_corrections = weighting.compute_log_corrections(
            translation.fragments, hsps["fragment_index"].to_numpy(), hsps["protein_len"].to_numpy()
        )
        hsps = hsps.with_columns(pl.col("log_expected", "log_expected_alone") + pl.Series(log_corrections))
        hsps = hsps.rename({role_name: name for name, role_name in side_columns.items()})
        hsps = drop_superseded(hsps).filter(pl.col("log_expected") <= math.log(chunk.max_expected))
        return hsps.with_columns(is_minus=pl.col("sframe") < 0)


class _TranslatedQueryPass(_TranslatedPass):
    """Searches proteins with the fragments of DNA queries. An E-value allows for all the fragments of its query."""

    def __init__(
        self, plan: SearchPlan, queries: QuerySet, database: Database, workers: Workers, translator: _Translator
    ) -> None:
        translation = translate_records(queries.sequences, translator.codon_table, translator.strand)
        require(len(translation.fragments), "the queries are too short to translate: a codon needs 3 bases")
        weights = translator.weighting.compute_weights(translation.fragments)
        record_trial_counts = np.maximum(np.bincount(translation.record_indices, weights), 1.0)
        fragments = QuerySet(translation.fragments, trial_counts=record_trial_counts[translation.record_indices])
        super().__init__(plan, fragments, database, workers, translator)
        self._records = queries.sequences
        self._translation = translation

    @override
    def run(self, query_range: slice = slice(None)) -> PassResult:
        """Search with the records in `query_range`. The low-complexity counts are in bases, as the frames' mean."""
        record_indices = self._translation.record_indices
        first_record, end_record, _ = query_range.indices(len(self._records))
        result = super().run(slice(*np.searchsorted(record_indices, [first_record, end_record]).tolist()))
        # The fragments of one locus may have been searched in different groups, each with its own table.
        hsps = drop_superseded(result.hsps).drop(_PRIVATE_COLUMNS)
        codon_counts = np.bincount(record_indices, result.low_complexity_counts, len(self._records)).astype(np.int64)
        strand_count = 2 if self._translator.strand == "both" else 1
        return result._replace(hsps=hsps, low_complexity_counts=codon_counts // strand_count)

    @override
    def build_table(self, hits: HitBlock, chunk: DatabaseChunk) -> pl.DataFrame:
        hsps = self._build_record_table(hits, chunk, QuerySet(chunk.records), self._records, self._translation)
        return add_titles(hsps, self._records, chunk.records, chunk.first_record_index)


class _TranslatedTargetPass(_TranslatedPass):
    """Searches the fragments of DNA targets with proteins. The number of tests is the sum of the fragments' weights."""

    _has_fragments = False

    @override
    def run(self, query_range: slice = slice(None)) -> PassResult:
        result = super().run(query_range)
        require(self._has_fragments, "the targets are too short to translate: a codon needs 3 bases")
        return result

    @override
    def prepare_targets(self, records: SequenceSet) -> tuple[SequenceSet, float]:
        fragments = self._get_translation(records).fragments
        if not len(fragments):
            # The engine needs a target in every chunk. `build_table` discards any hits of this placeholder.
            return SequenceSet.pack(PROTEIN, (), [b"*"]), 0.0
        self._has_fragments = True
        return fragments, float(self._translator.weighting.compute_weights(fragments).sum())

    @override
    def build_table(self, hits: HitBlock, chunk: DatabaseChunk) -> pl.DataFrame:
        translation = self._get_translation(chunk.records)
        if not len(translation.fragments):
            hits = HitBlock.concatenate([])
        hsps = self._build_record_table(hits, chunk, self.queries, chunk.records, translation).drop(_PRIVATE_COLUMNS)
        return add_titles(hsps, self.queries.sequences, chunk.records, chunk.first_record_index)

    def _get_translation(self, records: SequenceSet) -> Translation:
        codon_table, strand, _ = self._translator
        translations = _TRANSLATIONS.setdefault(records, {})
        key = (codon_table.tobytes(), strand)
        if key not in translations:
            translations[key] = translate_records(records, codon_table, strand)
        return translations[key]
