"""The public functions `search` and `align`."""

import logging
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, Unpack

import polars as pl

from bychance.api.common.reporting import Provenance
from bychance.api.common.sequence_inputs import SequenceInput, read_sequence_batch
from bychance.api.common.signatures import accepts_options
from bychance.api.common.workers import ExecutorSpec, open_workers
from bychance.api.search.database import Database
from bychance.api.search.queries import RawQueries
from bychance.api.search.results import AlignResult, SearchResult
from bychance.api.search.scoring import infer_alphabet, load_requested_matrix, resolve_scoring
from bychance.errors import format_truncated_list, require, warn
from bychance.homology.keywords import AlignKeywords, SearchKeywords
from bychance.homology.options import AlignOptions, SearchOptions
from bychance.homology.precompile import PRECOMPILED_KERNELS, precompile_kernels
from bychance.homology.ranking import clear_significance
from bychance.homology.scheduler import estimate_scan_seconds
from bychance.homology.search import Search
from bychance.parallel import Workers, open_thread_pool
from bychance.sequences.alphabet import DNA, PROTEIN
from bychance.sequences.sequence_set import get_sequence_name
from bychance.warm_up import precompile_in_subprocess
lazy from bychance.api.search.deep import create_deep_search, validate_deep_search

_MIN_ANNOUNCED_SECONDS = 300
_MIN_ANNOUNCED_MASKED_FRACTION = 0.8
PartConsumer = Callable[[SearchResult], pl.DataFrame]
"""Receives the result for a range of the queries as soon as it is complete, and returns the hits to retain."""


@accepts_options(SearchOptions)
def search(
    queries: SequenceInput,
    database: SequenceInput | Database,
    *,
    executor: ExecutorSpec = None,
    **options: Unpack[SearchKeywords],
) -> SearchResult:
    """Find the queries' homologues among the targets, with their E-values.

    The queries may also be alignments or HMMER3 profiles. The database may also be an index, a list of files, or what
    `open_database` returns. If one input is DNA and the other protein, the DNA is translated. `executor` is a Dask
    client, a scheduler's address or any `concurrent.futures.Executor` to run on.

    >>> result = search({"q": "MKWVTFISLLFLFSSAYS"}, {"a": "GGMKWVTFISLLFLFSSAYSRG", "b": "PEPTIDE"}, evalue=0.01)
    >>> result.hits.select("sseqid", "sstart", "send", "cigar").rows()
    [('a', 3, 20, '18M')]
    """
    return stream_search(queries, database, SearchOptions(**options), executor, _retain_all_hits)


def _retain_all_hits(part: SearchResult) -> pl.DataFrame:
    return part.hits


def stream_search(
    queries: SequenceInput,
    database: SequenceInput | Database,
    options: SearchOptions,
    executor: ExecutorSpec,
    consume_part: PartConsumer,
    includes_text: bool = True,
) -> SearchResult:
    """Run `search`, and pass each finished part to `consume_part`.

    Without `includes_text`, the hits may lack the columns `cigar`, `qseq` and `sseq`.
    """
    raw_queries = RawQueries.read(queries, options.profile)
    targets = database if isinstance(database, Database) else Database(database)
    has_several_passes = options.iterations > 1 or options.reciprocal or options.mode == "deep"
    if has_several_passes and not targets.is_rereadable:
        targets.retain_in_memory()
    with (
        open_workers(executor, options.threads) as workers,
        precompile_in_subprocess(options.threads, PRECOMPILED_KERNELS, precompile_kernels),
    ):
        inputs = {"queries": queries, "database": targets.files or database}
        result = _run_search(SearchResult, raw_queries, targets, options, workers, inputs, consume_part, includes_text)
    is_mostly_masked = pl.col("masked") > _MIN_ANNOUNCED_MASKED_FRACTION * pl.col("qlen")
    masked_names = result.summary.filter(pl.col("hits") == 0, is_mostly_masked)["qseqid"]
    if len(masked_names):
        warn(
            f"queries that are mostly repeats or tags and have no hits: {len(masked_names)} "
            f"({format_truncated_list(masked_names)}); see --no-mask"
        )
    return result


@accepts_options(AlignOptions)
def align(a: SequenceInput, b: SequenceInput, **options: Unpack[AlignKeywords]) -> AlignResult:
    """Find the best local alignment of two sequences, and test whether they are related.

    >>> align("MKWVTFISLLFLFSSAYS", "GGMKWVTFLSLLLLFSSAYSRG").related
    True
    """
    align_options = AlignOptions(**options)
    require(align_options.mode != "fast", "--mode fast is for search; align takes exact or deep")
    score = align_options.score or (None if align_options.mode == "deep" else "best")
    search_options = SearchOptions(**asdict(replace(align_options, score=score)), evalue=math.inf)
    query = read_sequence_batch(a, "a")
    target = read_sequence_batch(b, "b")
    for batch in (query, target):
        count = len(batch.titles)
        require(count == 1, f"{batch.source}: contains {count} sequences; align takes one, so use search for more")

    def align_pair(pair_options: SearchOptions) -> AlignResult:
        with (
            open_thread_pool(pair_options.threads) as workers,
            precompile_in_subprocess(pair_options.threads, PRECOMPILED_KERNELS, precompile_kernels),
        ):
            raw_query = RawQueries(query)
            inputs = {"a": a, "b": b}
            return _run_search(
                AlignResult, raw_query, Database(target), pair_options, workers, inputs, _retain_all_hits, True
            )

    result = align_pair(search_options)
    if len(result.hits) or not result.queries[0, "masked"]:
        return result
    # Everything that aligns is masked. The alignment is still shown, as no evidence.
    unmasked_hits = align_pair(replace(search_options, mask=False)).hits
    return replace(result, hits=clear_significance(unmasked_hits.head(1)))


def _create_search(
    raw_queries: RawQueries, database: Database, options: SearchOptions, workers: Workers, includes_text: bool
) -> Search:
    """Resolve the alphabets and the scoring, validate `options` against the inputs, and return the workflow."""
    matrix = load_requested_matrix(options)
    alphabet = database.resolve_alphabets(raw_queries.records, infer_alphabet(options, matrix), options.alphabet)
    is_translated = alphabet is not database.alphabet
    scoring, options = resolve_scoring(options, matrix, PROTEIN if is_translated else alphabet)
    require(
        options.iterations == 1 or not (is_translated or raw_queries.profiles),
        "--iterations searches proteins with proteins or their alignments",
    )
    queries, alignments = raw_queries.encode(alphabet, scoring)
    require(
        not options.reciprocal or queries.emissions is None, "--reciprocal needs sequences as queries, not profiles"
    )
    if options.mode == "deep":
        validate_deep_search(options, queries, database)
    database.load_if_small()
    if options.mode == "deep":
        return create_deep_search(queries, database, scoring, options, workers)
    if options.mode == "exact":
        strand_count = 2 if DNA in (alphabet, database.alphabet) else 1
        _announce_long_search(len(queries.sequences.codes) * database.letters * strand_count, workers)
    return Search(queries, alignments, database, scoring, options, workers, includes_text)


def _run_search[Result: SearchResult](
    result_type: type[Result],
    raw_queries: RawQueries,
    database: Database,
    options: SearchOptions,
    workers: Workers,
    inputs: dict[str, Any],
    consume_part: PartConsumer,
    includes_text: bool,
) -> Result:
    """Search, and return the retained hits of all parts as a `result_type`. `inputs` are recorded as its provenance."""
    workflow = _create_search(raw_queries, database, options, workers, includes_text)
    records = workflow.queries.sequences
    scoring = workflow.plan.scoring
    provenance = Provenance.from_inputs(workflow.options, **inputs)
    translated = None
    if records.alphabet is not database.alphabet:
        translated = "queries" if records.alphabet is DNA else "targets"
    profile_columns = raw_queries.build_profile_columns()
    results = []
    for part in workflow.iter_parts():
        titles = records.titles[part.query_range]
        query_columns = {
            "qseqid": pl.Series(list(map(get_sequence_name, titles)), dtype=pl.String),
            "qlen": records.lengths[part.query_range],
            "masked": part.low_complexity_counts,
        }
        result = result_type(
            part.hits,
            pl.DataFrame(query_columns).with_columns(profile_columns[part.query_range].get_columns()),
            scoring.scheme,
            scoring.calibration.gapped,
            part.target_count,
            part.residue_count,
            part.alignments,
            translated,  # type: ignore[arg-type]
            _query_titles=titles,
            _first_query_index=part.query_range.start,
            _run_check=workflow.create_check(),
            _measure_recall=part.measure_recall,
            provenance=provenance,
        )
        results.append(replace(result, hits=consume_part(result)))
    hits = pl.concat([result.hits for result in results])
    query_table = pl.concat([result.queries for result in results])
    return replace(results[-1], hits=hits, queries=query_table, _query_titles=records.titles, _first_query_index=0)


def _announce_long_search(cell_count: float, workers: Workers) -> None:
    seconds = estimate_scan_seconds(cell_count) / workers.worker_count
    if seconds > _MIN_ANNOUNCED_SECONDS:
        duration = f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
        logging.getLogger("bychance").warning(
            "this exact search will take about %s; --mode fast finds most of its hits in a small part of that", duration
        )
