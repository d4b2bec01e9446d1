"""The results of `search` and `align`."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, TextIO

import numpy as np
import polars as pl

from bychance.api.common.reporting import REPORT_FILENAME, Checked, open_result_files
from bychance.api.search.queries import PROFILE_COLUMN_TYPES
from bychance.errors import format_count
from bychance.formats.hits import HitFormat, write_commented_hits, write_hits
from bychance.formats.input_files import FilePath
from bychance.formats.output_files import open_atomic_writer
from bychance.formats.pairwise import format_from_log10, format_pairwise_view
from bychance.formats.profiles import write_stockholm
from bychance.formats.table_writers import escape_spreadsheet_formulas, write_table
from bychance.homology.model.hit_block import TEXT_COLUMNS
from bychance.homology.model.scheme import Scheme
from bychance.homology.ranking import HIT_COLUMNS
from bychance.homology.workflows.checks import Recall
from bychance.inference.extremes import ExtremeValue
from bychance.inference.karlin import KarlinAltschul
from bychance.sequences.alignment import MultipleAlignment
lazy from bychance.report.calibration import build_calibration_section
lazy from bychance.report.page import Page
lazy from bychance.report.search import CITATIONS, build_search_body

_BEST_HIT_COLUMNS = ("sseqid", "pident", "coverage", "evalue", "bitscore", "qvalue", "posterior", "prior")
SUMMARY_INPUT_COLUMNS = ("qindex", "sindex", *_BEST_HIT_COLUMNS)
"""The columns of the hits from which `finding` and `summary` are computed."""
MAX_SIGNIFICANT_EVALUE = 0.01
MAX_RELATED_PVALUE = 0.001
_MAX_SUGGESTIVE_PVALUE = 0.05
_MIN_DIRECTLY_FORMATTED_PVALUE = 1e-10
_HIT_FILTER_OPTIONS = ("min_identity", "min_coverage", "reciprocal", "max_hits")
_CONTEXT_MODEL_DESCRIPTION = "the context model, which judges each residue together with its neighbours"
_LANGUAGE_MODEL_CITATION = "Lin et al. 2023: the language model ESM-2"


def parse_hit_format(outfmt: str) -> HitFormat:
    return HitFormat.parse(outfmt, HIT_COLUMNS)


def needs_alignment_text(hit_format: HitFormat) -> bool:
    """Return whether `hit_format` writes CIGAR strings or aligned sequences."""
    return hit_format.columns is None or not set(hit_format.columns).isdisjoint(TEXT_COLUMNS)


@dataclass(frozen=True, eq=False)
class SearchResult(Checked):
    """Hits in the order of the queries, with each query's targets best first and a target's alignments together."""

    hits: pl.DataFrame
    """One row per alignment, with the command's columns, apart from the aliases, `ppos` and rounded coverages."""
    queries: pl.DataFrame = field(repr=False)
    """Each query's `qseqid`, `qlen` and number of `masked` residues. Profile HMMs also have their `accession`,
    `gathering_threshold`, `trusted_cutoff` and `noise_cutoff`: HMMER's per-sequence values, or null."""
    scheme: Scheme
    """The substitution matrix and the gap costs."""
    statistics: KarlinAltschul
    """The scheme's gapped λ, K and H, which give the bit scores."""
    targets: int
    """The number of sequences in the database."""
    target_letters: int
    """The number of residues in the database."""
    alignments: list[MultipleAlignment] = field(repr=False)
    """Each query's final alignment, after `iterations`."""
    translated: Literal["queries", "targets"] | None
    """Which input, if any, was DNA that was translated to protein."""
    _query_titles: Sequence[str] = field(kw_only=True, repr=False)
    _first_query_index: int = field(kw_only=True, repr=False)
    """The `qindex` of the first row of `queries`. The command line receives one result per range of queries."""
    _measure_recall: Callable[[], Recall] | None = field(kw_only=True, repr=False)
    _report_title: ClassVar = "bychance search"

    @cached_property
    def recall(self) -> Recall | None:
        """After a fast search, the fraction of the exact search's hits that it finds for a sample of the queries."""
        return self._measure_recall() if self._measure_recall else None

    @property
    def _significance_threshold(self) -> float:
        return min(MAX_SIGNIFICANT_EVALUE, self.provenance.options["evalue"])

    @property
    def finding(self) -> str:
        threshold = self._significance_threshold
        significant_hits = self.hits.filter(pl.col("evalue") <= threshold)
        query_count = len(self.queries)
        matched_query_count = significant_hits["qindex"].n_unique()
        pair_count = significant_hits.select("qindex", "sindex").n_unique()
        hit_text = format_count(pair_count, "hit") if pair_count else "no hit"
        if query_count == 1:
            claim = f"The query has {hit_text}"
        elif query_count > 1 and not pair_count:
            claim = f"None of {query_count:,} queries has a hit"
        else:
            verb = "has" if matched_query_count == 1 else "have"
            claim = f"{matched_query_count:,} of {query_count:,} queries {verb} {hit_text}"
        return (
            f"{claim} at E ≤ {threshold:g} among {format_count(self.targets, 'target')}; "
            f"chance would give {threshold * query_count:,.6g}.{self._describe_translation()}"
        )

    def _describe_translation(self) -> str:
        return f" The {self.translated} were taken for DNA, and translated." if self.translated else ""

    def _describe_scoring(self) -> str:
        options = self.provenance.options
        if options["mode"] == "deep":
            return f"the protein language model ESM-2 with {self.scheme.matrix.name}, and {_CONTEXT_MODEL_DESCRIPTION}"
        description = _CONTEXT_MODEL_DESCRIPTION if options["context"] else str(self.scheme)
        if options["score"] == "sum":
            description += ". Every way of aligning a pair adds to its score, not only the best"
        return description

    def _explain_missing_weak_hits(self) -> str:
        """Return why there may be fewer weak hits than their E-values predict, or an empty string."""
        options = self.provenance.options
        if options["mode"] == "fast":
            return "A fast search passes over most weak hits"
        if any(options.get(name) for name in _HIT_FILTER_OPTIONS):
            return "Your limits on the hits can remove weak ones"
        return ""

    def _estimate_null_bit_scores(self) -> ExtremeValue | None:
        """Return the distribution of a typical query's best random bit score, inferred from each query's last hit."""
        weakest_hits = self.hits.filter(pl.col("log10evalue").is_finite()).group_by("qindex").last()
        if weakest_hits.is_empty():
            return None
        locations = weakest_hits["bitscore"] + weakest_hits["log10evalue"] / math.log10(2)
        return ExtremeValue(float(np.median(locations.to_numpy())), math.log(2))

    def build_page(self, include_check: bool = True) -> Page:
        options = self.provenance.options
        body = build_search_body(
            self.hits,
            self.summary,
            self._estimate_null_bit_scores(),
            self._significance_threshold,
            options["evalue"],
            self.scheme.matrix,
            self._explain_missing_weak_hits(),
        )
        paragraphs = [self.finding]
        if include_check:
            if self.recall:
                paragraphs.append(f"This was a fast search, which passes over most weak hits. {self.recall}")
            body.sections.append(build_calibration_section(self.check))
        paragraphs.append(f"The scores come from {self._describe_scoring()}.")
        citations = (*CITATIONS, _LANGUAGE_MODEL_CITATION) if options["mode"] == "deep" else CITATIONS
        return Page.from_body(self._report_title, "\n".join(paragraphs), body, citations)

    def save(self, folder: FilePath, report: bool = True) -> None:
        """Write hits.tsv with a header, summary.tsv and, if `report` is true, the report to the directory `folder`."""

        def write_tables(hits_file: TextIO, summary_file: TextIO) -> None:
            escaped_names = [escape_spreadsheet_formulas(self.hits[name]) for name in ("qseqid", "sseqid")]
            escaped_result = replace(self, hits=self.hits.with_columns(escaped_names))
            escaped_result.write(hits_file, "6 std qvalue posterior", header=True)
            self.write_summary(summary_file)

        report_filename = REPORT_FILENAME if report else None
        with open_result_files(folder, ("hits.tsv", "summary.tsv"), report_filename) as save_result:
            save_result(self, write_tables)

    @cached_property
    def summary(self) -> pl.DataFrame:
        """One row per query, including those without hits: its numbers of hits and alignments, and its best hit."""
        hit_statistics = self.hits.group_by("qindex").agg(
            pl.col("sindex").n_unique().alias("hits"), pl.len().alias("alignments"), pl.col(_BEST_HIT_COLUMNS).first()
        )
        indexed_queries = self.queries.with_columns(qindex=self._first_query_index + pl.int_range(pl.len()))
        table = indexed_queries.join(hit_statistics, on="qindex", how="left", maintain_order="left")
        table = table.with_columns(pl.col("hits", "alignments").fill_null(0))
        # These come last, so that every other column has the same position for all kinds of query.
        profile_columns = [name for name in PROFILE_COLUMN_TYPES if name in table.columns]
        return table.select(pl.exclude("qindex", *profile_columns), *profile_columns)

    def _format_pairwise_parts(self) -> Iterator[str]:
        if self._first_query_index == 0:
            yield f"Scores: {self._describe_scoring()}\n\n"
        yield from format_pairwise_view(self.hits, self.summary, self.scheme.matrix)

    def pairwise(self) -> str:
        """Return the alignments in the pairwise view."""
        return "".join(self._format_pairwise_parts())

    def write(self, handle: TextIO, outfmt: str = "6", header: bool = False) -> None:
        """Write the hits to an open file: `outfmt` is 0 for the pairwise view, or 6 or 7 and any column names."""
        self.write_rows(handle, outfmt, header)
        handle.write(parse_hit_format(outfmt).format_footer(len(self.queries)))

    def write_rows(self, handle: TextIO, outfmt: str, header: bool) -> None:
        """Write the hits as `write` does, but without the footer, so that further queries can follow."""
        hit_format = parse_hit_format(outfmt)
        if hit_format.columns is None:
            handle.writelines(self._format_pairwise_parts())
            return
        hits = self.hits
        if "accession" in self.queries.columns:
            hits = hits.with_columns(self.queries["accession"].gather(hits["qindex"] - self._first_query_index))
        if hit_format.has_comments:
            database_name = " ".join(path.name for path, _ in self.provenance.input_files.get("database", []))
            row_counts = zip(self._query_titles, self.summary["alignments"].to_list(), strict=True)
            write_commented_hits(hits, hit_format.columns, handle, row_counts, database_name)
        else:
            write_hits(hits, hit_format.columns, handle, header and self._first_query_index == 0)

    def write_alignments(self, handle: TextIO) -> None:
        """Write `alignments` to an open file in Stockholm format, which is accepted as a query."""
        write_stockholm(self.alignments, self.scheme.matrix.alphabet, handle)

    def write_summary(self, handle: TextIO) -> None:
        """Write `summary` to an open file, as `--summary` does."""
        write_table(self.summary, handle)

    def save_hits(self, path: FilePath, outfmt: str = "6", header: bool = False) -> None:
        """Write the hits as `write` does, atomically, to the file `path`."""
        with open_atomic_writer(path) as handle:
            self.write(handle, outfmt, header)


@dataclass(frozen=True, eq=False)
class AlignResult(SearchResult):
    """The best alignment of a pair, followed by any others that are significant."""

    _report_title: ClassVar = "bychance align"

    @property
    def _significance_threshold(self) -> float:
        return MAX_RELATED_PVALUE

    def _describe_translation(self) -> str:
        ordinal = "first" if self.translated == "queries" else "second"
        return f" The {ordinal} sequence was taken for DNA, and translated." if self.translated else ""

    def _get_best_value(self, column_name: str, default: Any) -> Any:
        """Return the best alignment's value in a column, or `default` if there is no alignment."""
        return self.hits[0, column_name] if len(self.hits) else default

    @property
    def score(self) -> int:
        """The raw score of the best alignment."""
        return self._get_best_value("score", 0)

    @property
    def pvalue(self) -> float:
        """The probability that unrelated sequences like these align at least as well."""
        return self._get_best_value("pvalue", 1.0)

    @property
    def posterior(self) -> float:
        """The probability that the two sequences are homologous."""
        return self._get_best_value("posterior", 0.0)

    @property
    def related(self) -> bool:
        """Whether the p-value is at most 0.001."""
        return self.pvalue <= MAX_RELATED_PVALUE

    @property
    def finding(self) -> str:
        pvalue_text = f"{self.pvalue:.3g}"
        if self.pvalue <= _MIN_DIRECTLY_FORMATTED_PVALUE:
            pvalue_text = format_from_log10(self._get_best_value("log10evalue", 0))
        if self.related:
            verdict = "Related"
        elif self.pvalue <= _MAX_SUGGESTIVE_PVALUE:
            verdict = "Perhaps related"
        else:
            verdict = "Could be chance"
        translation_note = self._describe_translation()
        return f"{verdict}: unrelated sequences like these align as well with p = {pvalue_text}.{translation_note}"

    def _format_pairwise_parts(self) -> Iterator[str]:
        yield self.finding + "\n"
        yield from super()._format_pairwise_parts()

    def __str__(self) -> str:
        return self.pairwise()
