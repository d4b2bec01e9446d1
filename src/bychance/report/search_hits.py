"""Search hits in a report: table rows, formatted alignments, and the payload of `queries.js`."""

import base64
import json
import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import polars as pl

from bychance.formats.pairwise import build_midline_symbols, format_alignment_blocks, format_from_log10
from bychance.report.figure import BLUE, LIGHT_GREY, TEXT_COLOUR
from bychance.report.page import Alignment, ColumnsByHeading, QueryBrowser, Table, format_value
from bychance.sequences.matrix import SubstitutionMatrix

EVALUE_DEFINITION = "The E-value is the number of hits as good that chance alone would give a query in this database"

# These limits bound the size of a report.
MAX_BROWSER_QUERIES = 200_000
MAX_PLOTTED_TARGETS = 15
_MAX_TOTAL_HITS = 20_000
_MAX_HITS_PER_QUERY = 100
_MAX_ALIGNMENTS_PER_QUERY = 30
_MAX_COLUMNS_PER_ALIGNMENT = 1200
_MAX_TOTAL_COLUMNS = 600_000
_MAX_QUERY_NAME_LENGTH = 100
_MAX_TITLE_LENGTH = 120
_MAX_DESCRIPTION_LENGTH = 200
_COMPRESSION_LEVEL = 4

_RANK_IN_QUERY = pl.int_range(pl.len()).over("qindex")
_TITLE_WITHOUT_ID = pl.col("stitle").str.strip_prefix(pl.col("sseqid")).str.head(_MAX_DESCRIPTION_LENGTH)
TARGET_DESCRIPTION = _TITLE_WITHOUT_ID.str.replace(r" OX=\d+.*", "").str.strip_chars().replace("", None)
"""The target's title without its id and without UniProt's trailing fields (from `OX=`); null if nothing remains."""
TARGET_ROW_INDEX = pl.col("sindex").rle_id().over("qindex")
"""The row of a hit in its query's figure. The HSPs of one target share a row."""


def build_hit_table(hits: pl.DataFrame) -> Table:
    primary_columns = {"Target": "sseqid", "E-value": "evalue", "Identity, %": "pident", "Query covered, %": "coverage"}
    secondary_columns: ColumnsByHeading = {
        "q-value": "qvalue",
        "Chance of being related": "posterior",
        "Part of target": pl.format("{}\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}{}", "sstart", "send"),
        "Description": TARGET_DESCRIPTION,
    }
    note = (
        f"{EVALUE_DEFINITION}. The q-value is the share of false hits to expect if you accept this hit and the query's "
        "better ones. The chance of being related weighs the hit's score against how rare relatives are "
        "among the targets."
    )
    return Table.from_frame(hits, primary_columns, secondary_columns, note)


def format_alignments(hits: pl.DataFrame, matrix: SubstitutionMatrix) -> Iterator[tuple[int, Alignment]]:
    """Yield `(qindex, alignment)` in order of per-query rank, up to `_MAX_TOTAL_COLUMNS` columns in total.

    Every query's best alignment therefore comes before any query's second best.
    """
    midline_symbols = build_midline_symbols(matrix)
    column_count = pl.col("length").clip(upper_bound=_MAX_COLUMNS_PER_ALIGNMENT)
    top_hits = hits.filter(_RANK_IN_QUERY < _MAX_ALIGNMENTS_PER_QUERY)
    ranked_hits = top_hits.sort(_RANK_IN_QUERY, maintain_order=True)
    displayed_hits = ranked_hits.filter(column_count.cum_sum() <= _MAX_TOTAL_COLUMNS)
    for hit in displayed_hits.iter_rows(named=True):
        evalue_text = format_from_log10(hit["log10evalue"])
        caption = f"E = {evalue_text}, {hit['bitscore']:.1f} bits, {hit['pident']:.0f}% identical."
        caption += " Identical letters are bold, and + marks similar ones."
        if hit["length"] > _MAX_COLUMNS_PER_ALIGNMENT:
            caption += f" These are the first {_MAX_COLUMNS_PER_ALIGNMENT:,} columns."
        truncated_hit = hit | {"length": min(hit["length"], _MAX_COLUMNS_PER_ALIGNMENT)}
        alignment_text = "".join(format_alignment_blocks(truncated_hit, midline_symbols))
        target_title = format_value(hit["stitle"], _MAX_TITLE_LENGTH)
        yield hit["qindex"], Alignment(f"Alignment with {target_title}", caption, alignment_text.rstrip())


def _choose_hits_per_query(hsp_counts: pl.Series) -> int:
    """Return the largest per-query limit that keeps at most `_MAX_TOTAL_HITS` HSPs in total, and at least 1.

    `hsp_counts` has the number of HSPs of each query.
    """
    limits = range(2, _MAX_HITS_PER_QUERY + 1)
    return max((limit for limit in limits if hsp_counts.clip(0, limit).sum() <= _MAX_TOTAL_HITS), default=1)


def build_query_browser(
    hits: pl.DataFrame, query_summary: pl.DataFrame, significance_threshold: float, matrix: SubstitutionMatrix
) -> QueryBrowser:
    """Build the interactive view of the first `MAX_BROWSER_QUERIES` queries and their top-ranked `hits`.

    Hits with an E-value up to `significance_threshold` are drawn in a darker colour.
    """
    queries = query_summary.head(MAX_BROWSER_QUERIES)
    hits_per_query = _choose_hits_per_query(queries["alignments"])
    included_hits = hits.filter(hits_per_query > _RANK_IN_QUERY, pl.col("qindex") < MAX_BROWSER_QUERIES)
    queries = queries.with_columns(included_count=pl.col("alignments").clip(0, hits_per_query))
    table = build_hit_table(included_hits)
    encode_payload = partial(_encode_browser_payload, included_hits, table, queries, significance_threshold, matrix)
    return QueryBrowser(encode_payload, table)


def _encode_browser_payload(
    hits: pl.DataFrame, table: Table, queries: pl.DataFrame, significance_threshold: float, matrix: SubstitutionMatrix
) -> str:
    """Return the data of `queries.js` as base64 of zlib-compressed JSON.

    `table` has one row for each of `hits`. Each query owns `included_count` consecutive hits from `first_index`.
    """
    included_count = pl.col("included_count")
    query_records = queries.select(
        hit_count="hits",
        hsp_count="alignments",
        # Control characters are not valid in a saved SVG file.
        name=pl.col("qseqid").str.head(_MAX_QUERY_NAME_LENGTH).str.replace_all(r"\p{C}", " "),
        length="qlen",
        included_count=included_count,
        first_index=included_count.cum_sum() - included_count,
    ).to_dicts()

    target_title = pl.concat_str("sseqid", TARGET_DESCRIPTION, separator=" ", ignore_nulls=True)
    hit_records = hits.select(
        row_index=TARGET_ROW_INDEX,
        title=pl.when(TARGET_ROW_INDEX < MAX_PLOTTED_TARGETS).then(target_title),
        start="qstart",
        end="qend",
        is_significant=pl.col("evalue") <= significance_threshold,
    ).to_dicts()
    for record, table_row in zip(hit_records, table.rows.iter_rows(), strict=True):
        record["title"] = format_value(record["title"], _MAX_TITLE_LENGTH)
        record["cells"] = [format_value(value) for value in table_row]

    alignments_by_query = defaultdict(list)
    for query_index, alignment in format_alignments(hits, matrix):
        alignments_by_query[query_index].append(alignment)

    style = {
        "max_rows": MAX_PLOTTED_TARGETS,
        "significant_colour": BLUE,
        "nonsignificant_colour": LIGHT_GREY,
        "text_colour": TEXT_COLOUR,
    }
    payload = {"queries": query_records, "hits": hit_records, "alignments": alignments_by_query, "style": style}
    compressed_payload = zlib.compress(json.dumps(payload).encode(), _COMPRESSION_LEVEL)
    return base64.b64encode(compressed_payload).decode()
