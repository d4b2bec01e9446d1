"""Convert a gene list to promoter sequences, with the promoters of other genes as controls."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from bychance.api.common.sequence_inputs import SequenceInput
from bychance.api.common.table_inputs import is_path
from bychance.api.motifs.peaks import Peaks, load_peaks, load_sequences
from bychance.errors import InputError, format_count, format_truncated_list, require, warn
from bychance.formats.cells import normalize_column_name
from bychance.formats.gene_starts import read_gene_starts, split_list_columns
from bychance.formats.input_files import FilePath
from bychance.formats.lines import read_lines
from bychance.formats.peaks import PEAK_SCORE_COLUMNS, Intervals
from bychance.motifs.controls import Controls
from bychance.motifs.options import FindOptions

Genes = FilePath | Iterable[str]
"""A file that lists gene symbols or ids, or the symbols or ids themselves."""
_HEADER_PATTERN = re.compile(r"(ensembl|hgnc|mgi)?(genes?)?(ids?|names?|symbols?|list)?|x")
_MAX_PROMOTER_OVERLAP = 0.5
_MIN_BIOTYPE_FRACTION = 0.05
_MIN_CONTROL_GENES = 2
_MAX_LISTED_UNMATCHED_NAMES = 20


def _build_gene_index(genes: pl.DataFrame) -> dict[str, int]:
    """Map each gene's id, symbol and unversioned id, as written and in upper case, to its row index in `genes`.

    On a collision, an exact name takes precedence over an upper-cased one, and an id over a symbol.
    """
    unversioned_ids = genes["id"].str.replace(r"\.\d+$", "")
    exact_columns = [genes["id"], genes["symbol"], unversioned_ids]
    uppercase_columns = [names.str.to_uppercase() for names in exact_columns]
    gene_index: dict[str, int] = {}
    for names in exact_columns + uppercase_columns:
        for row_index, name in enumerate(names):
            gene_index.setdefault(name, row_index)
    return gene_index


def _find_gene_row(gene_index: dict[str, int], name: str) -> int | None:
    """Look up `name` as written, then in upper case, then without an Ensembl version suffix; return None if absent."""
    unversioned_name = re.sub(r"(?<=\d{6})\.\d+$", "", name.upper())
    for key in (name, name.upper(), unversioned_name):
        if key in gene_index:
            return gene_index[key]
    return None


def _read_gene_names(gene_list: Genes, gene_index: dict[str, int]) -> list[str]:
    """Return the names in `gene_list`: a path, text or an iterable. Of a table, use the column with the most genes."""
    if not isinstance(gene_list, str | os.PathLike):
        return list(map(str, gene_list))

    def count_matched_genes(names: list[str]) -> int:
        return len({_find_gene_row(gene_index, name) for name in names} - {None})

    lines = read_lines(gene_list)["text"].to_list() if is_path(gene_list) else str(gene_list).splitlines()
    columns = split_list_columns([line for line in lines if not line.startswith("#")])
    return max(columns, key=count_matched_genes, default=[])


def _select_listed_genes(gene_list: Genes, source: str, genes: pl.DataFrame, gtf: FilePath) -> pl.DataFrame:
    """Return the rows of `genes` that `gene_list` names, once each and in its order, with its spelling as `name`.

    Warn about names that match no gene, and raise `InputError` if none matches. Messages refer to the list as `source`
    and to the annotation as `gtf`.
    """
    gene_index = _build_gene_index(genes)
    rows_by_name = {}
    unmatched_names = []
    for name in dict.fromkeys(_read_gene_names(gene_list, gene_index)):
        if not name:
            continue
        row_index = _find_gene_row(gene_index, name)
        if row_index is not None:
            rows_by_name[name] = row_index
        elif not _HEADER_PATTERN.fullmatch(normalize_column_name(name)):
            unmatched_names.append(name)

    example = " or ".join(name for name in genes.select("symbol", "id").row(0) if name)
    require(rows_by_name, f"{source}: no name matches a gene in {gtf}; expected symbols or ids such as {example}")
    if unmatched_names:
        name_count = len(unmatched_names) + len(rows_by_name)
        verb = "matches" if len(unmatched_names) == 1 else "match"
        warn(
            f"{source}: {len(unmatched_names):,} of {name_count:,} names {verb} no gene "
            f"({format_truncated_list(unmatched_names, _MAX_LISTED_UNMATCHED_NAMES)})"
        )
    listed_genes = genes[list(rows_by_name.values())].with_columns(name=pl.Series(list(rows_by_name)))
    return listed_genes.unique("id", keep="first", maintain_order=True)


def _describe_gene_list(gene_list: Genes, default: str) -> str:
    """Return the name of `gene_list` for messages: its path if it is a file, otherwise `default`."""
    return str(gene_list) if is_path(gene_list) else default


def _drop_overlapping_promoters(promoters: pl.DataFrame, promoter_length: int) -> pl.DataFrame:
    """Drop each promoter that mostly overlaps the previous retained one on its chromosome. Preserve the row order."""
    min_distance = (1 - _MAX_PROMOTER_OVERLAP) * promoter_length
    sorted_starts = promoters.select("chrom", "start").with_row_index().sort("chrom", "start", "index")
    retained_indices = []
    previous_chromosome = ""
    previous_start = 0
    for row_index, chromosome, start in sorted_starts.rows():
        if chromosome != previous_chromosome or start - previous_start >= min_distance:
            retained_indices.append(row_index)
            previous_chromosome = chromosome
            previous_start = start
    return promoters[sorted(retained_indices)]


def _exclude_controls_near_cases(controls: pl.DataFrame, cases: pl.DataFrame, promoter_length: int) -> pl.DataFrame:
    """Return the promoters of `controls` that overlap no promoter of `cases`, sorted by start."""
    case_starts = cases.select("chrom", case_start="start").sort("case_start")
    with_nearest_case = controls.sort("start").join_asof(
        case_starts, left_on="start", right_on="case_start", by="chrom", strategy="nearest", check_sortedness=False
    )
    distance = (pl.col("start") - pl.col("case_start")).abs()
    is_disjoint = (distance >= promoter_length).fill_null(True)
    return with_nearest_case.filter(is_disjoint).drop("case_start")


def _build_promoter_intervals(promoters: pl.DataFrame, source: str) -> Intervals:
    """Convert `promoters` to intervals without scores or summits. Their row order is the ranking for `--ranked`."""
    table = promoters.select(
        "chrom",
        pl.col("start").clip(0),
        "end",
        "strand",
        "name",
        line=pl.int_range(pl.len()) + 1,
        **{name: pl.lit(None, pl.Float64) for name in PEAK_SCORE_COLUMNS},
        summit=pl.lit(None, pl.Int64),
    )
    return Intervals(source, table)


def _read_promoters(gtf: FilePath, options: FindOptions) -> pl.DataFrame:
    """Return the genes of `gtf`, with the promoter's `start` and `end` around each transcription start site.

    A promoter spans `options.upstream` and `options.downstream` bases along the gene's strand. `start` can be negative.
    """
    tss = pl.col("tss")
    start = pl.when(pl.col("strand") == "-").then(tss + 1 - options.downstream).otherwise(tss - options.upstream)
    end = start + options.upstream + options.downstream
    promoters = read_gene_starts(gtf).with_columns(start=start, end=end, name="id")
    return promoters.filter(pl.col("end") > 0)


def _select_matching_biotypes(genes: pl.DataFrame, listed_genes: pl.DataFrame) -> pl.DataFrame:
    """Return the `genes` whose biotype makes up at least `_MIN_BIOTYPE_FRACTION` of `listed_genes`.

    Promoters of pseudogenes or small RNAs would be biased controls for those of protein-coding genes.
    """
    biotype_fractions = listed_genes["biotype"].value_counts(normalize=True)
    common_biotypes = biotype_fractions.filter(pl.col("proportion") >= _MIN_BIOTYPE_FRACTION)
    return genes.join(common_biotypes, on="biotype", how="semi", nulls_equal=True, maintain_order="left")


@dataclass(frozen=True)
class GeneList:
    """The arguments that specify promoters in place of sequences. All are None if sequences are specified."""

    genes: Genes | None
    gtf: FilePath | None
    background_genes: Genes | None = None

    def _resolve_inputs(
        self, sequences: SequenceInput | None, genome: SequenceInput | None, options: FindOptions
    ) -> tuple[SequenceInput | Intervals, Intervals | None]:
        """Return the intervals of the listed and the control promoters, or `(sequences, None)` without a gene list.

        Raise `InputError` if the arguments are missing or conflict.
        """
        if self.genes is None:
            require(self.gtf is None and self.background_genes is None, "--gtf and --background-genes require --genes")
            if sequences is None:
                raise InputError("specify sequences or peaks, or --genes with --gtf and --genome")
            return sequences, None
        require(sequences is None, "specify sequences or --genes, not both")
        require(
            options.window is None,
            "--window cannot be used with --genes; set the promoter's extent with --upstream and --downstream",
        )
        if self.gtf is None or genome is None:
            raise InputError("--genes requires --gtf and --genome")

        all_promoters = _read_promoters(self.gtf, options)
        promoter_length = options.upstream + options.downstream
        source = _describe_gene_list(self.genes, "genes")
        cases = _select_listed_genes(self.genes, source, all_promoters, self.gtf)
        if self.background_genes is None:
            controls = _select_matching_biotypes(all_promoters, cases)
        else:
            background_source = _describe_gene_list(self.background_genes, "background genes")
            controls = _select_listed_genes(self.background_genes, background_source, all_promoters, self.gtf)

        distinct_cases = _drop_overlapping_promoters(cases, promoter_length)
        dropped_names = cases.join(distinct_cases, on="id", how="anti")["name"].to_list()
        if dropped_names:
            warn(
                f"{source}: {format_count(len(dropped_names), 'gene shares', 'genes share')} a promoter with another "
                f"listed gene; each shared promoter counts once ({format_truncated_list(dropped_names)})"
            )
        controls = _exclude_controls_near_cases(controls, cases, promoter_length)
        controls = _drop_overlapping_promoters(controls, promoter_length)
        return _build_promoter_intervals(distinct_cases, source), _build_promoter_intervals(controls, "the other genes")

    def load_sequences(
        self,
        sequences: SequenceInput | None,
        genome: SequenceInput | None,
        options: FindOptions,
        group_column: str | None,
    ) -> Peaks:
        """Load the listed genes' promoters, or else `sequences` with group labels from their `group_column`."""
        require(
            self.genes is None or group_column is None,
            f"--groups {group_column}: no such file; with --genes, specify a table of genes and groups",
        )
        cases, _ = self._resolve_inputs(sequences, genome, options)
        return load_sequences(cases, genome, options, group_column)

    def load_peaks(
        self,
        sequences: SequenceInput | None,
        control: SequenceInput | None,
        genome: SequenceInput | None,
        options: FindOptions,
    ) -> tuple[Peaks, Controls]:
        """Load the listed genes' promoters with other promoters as controls, or else `sequences` and `control`."""
        cases, control_promoters = self._resolve_inputs(sequences, genome, options)
        if control_promoters is None:
            return load_peaks(cases, control, genome, options)
        require(
            control is None,
            "with --genes, the controls are the promoters of other genes; specify them with --background-genes",
        )
        control_count = len(control_promoters.table)
        require(
            control_count >= _MIN_CONTROL_GENES,
            f"at least {_MIN_CONTROL_GENES} control genes are required; got {control_count}. The background must "
            "contain genes that are not in --genes",
        )
        peaks, controls = load_peaks(cases, control_promoters, genome, options)
        controls.kind = "promoters"
        return peaks, controls
