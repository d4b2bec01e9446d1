"""`enrich_groups` and its result."""

import re
import unicodedata
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TextIO, Unpack

import polars as pl

from bychance.api.common.reporting import REPORT_FILENAME, Checked, Provenance, open_result_files
from bychance.api.common.sequence_inputs import SequenceInput
from bychance.api.common.signatures import accepts_options
from bychance.api.common.table_inputs import TableInput, open_table
from bychance.api.motifs.known import NO_RNA_MOTIFS_MESSAGE, Motifs, load_library
from bychance.api.motifs.messages import format_check_summary
from bychance.api.motifs.peaks import Peaks
from bychance.api.motifs.promoters import GeneList, Genes
from bychance.errors import format_count, format_truncated_list, require, warn
from bychance.formats.groups import read_groups
from bychance.formats.input_files import FilePath, is_readable_path
from bychance.formats.table_writers import write_table
from bychance.inference.options import ALPHA
from bychance.motifs.keywords import PromoterKeywords
from bychance.motifs.known.groups import find_group_enrichment
from bychance.motifs.options import FindOptions, PromoterOptions, resolve_strand_count
from bychance.parallel import open_thread_pool
from bychance.sequences.motif import MotifMatrix
lazy from bychance.report.motif_groups import build_group_calibration_section, build_groups_body
lazy from bychance.report.motifs import JASPAR_CITATION
lazy from bychance.report.page import Page

OUTPUT_FILES = ("groups.tsv",)
_MAX_GROUPS = 100
_MAX_SUMMARY_MOTIFS_PER_GROUP = 3
_LOW_COMPARED_FRACTION = 0.5
_SORT_KEY_DIGITS = 20


def _format_group_line(group: str, tests: pl.DataFrame) -> str:
    """Format a summary line that lists the first motifs of `tests`, with their frequency in and outside `group`."""
    top_tests = tests.head(_MAX_SUMMARY_MOTIFS_PER_GROUP).select("name", "motif", "sequence_share", "others_share")
    descriptions = [
        f"{name or motif_id} ({fraction:.0%} against {other_fraction:.0%})"
        for name, motif_id, fraction, other_fraction in top_tests.rows()
    ]
    line = f"  {group}: {', '.join(descriptions)}"
    if len(tests) > len(top_tests):
        line += f" and {len(tests) - len(top_tests)} more"
    return line


@dataclass(frozen=True, eq=False)
class GroupsResult(Checked):
    """The enrichment test of every known motif in every group. In each group, the verdict `finding` comes first."""

    motifs: pl.DataFrame
    """One row per motif and group, as in groups.tsv."""
    groups: pl.DataFrame
    """Each `group`, its number of independent `sequences`, and how many of those were `compared` with sequences of
    similar GC content and length in other groups."""
    matrices: dict[str, MotifMatrix] = field(repr=False)

    @property
    def finding(self) -> str:
        significant_tests = self.motifs.filter(verdict="finding")
        enriched_group_count = significant_tests["group"].n_unique()
        verb = "have" if enriched_group_count > 1 else "has"
        lines = [
            f"{enriched_group_count or 'None'} of {len(self.groups)} groups {verb} known motifs that are "
            f"enriched over the other groups, at q ≤ {ALPHA}."
        ]
        for (group,), tests in significant_tests.group_by("group", maintain_order=True):
            lines.append(_format_group_line(group, tests))
        compared_count = self.groups["compared"].sum()
        lines.append(f"Tested on {compared_count:,} independent sequences, at like GC content and length.")
        return "\n".join(lines)

    @property
    def check_summary(self) -> str:
        significant_cluster_count = self.motifs.filter(verdict="finding")["cluster"].n_unique()
        return format_check_summary(self.check, significant_cluster_count)

    def build_page(self, include_check: bool = True) -> Page:
        body = build_groups_body(self.motifs, self.groups, self.matrices)
        if include_check:
            body.sections.append(build_group_calibration_section(self.check, self.check_summary))
        return Page.from_body("bychance motifs enrich --groups", self.finding, body, [JASPAR_CITATION])

    def write(self, table: TextIO) -> None:
        write_table(self.motifs, table)

    def save(self, folder: FilePath, report: bool = True) -> None:
        """Write groups.tsv into the directory `folder`, with the HTML report if `report` is true."""
        with open_result_files(folder, OUTPUT_FILES, REPORT_FILENAME if report else "") as save_result:
            save_result(self, self.write)


def _is_column_reference(groups: object) -> bool:
    """Return whether `groups` is the number or name of a peak-file column, rather than a table, its text or a path."""
    if isinstance(groups, str):
        return "\n" not in groups and not is_readable_path(groups)
    return isinstance(groups, int)


def _look_up_group_labels(peaks: Peaks, groups: TableInput | Mapping[str, Any]) -> pl.Series:
    """Return each sequence's label in `groups`, or null. Keys are names, or else 0- or 1-based `chrom:start-end`."""
    if isinstance(groups, Mapping):
        groups = pl.DataFrame({"name": list(map(str, groups)), "group": list(map(str, groups.values()))})
    table = open_table(groups, "groups")
    labels_by_key = read_groups(table)
    names = peaks.locations["name"]
    zero_based_regions, one_based_regions = (
        peaks.locations.select(pl.format("{}:{}-{}", "chrom", pl.col("start") + offset, "end")).to_series()
        for offset in (0, 1)
    )
    candidate_labels = [
        keys.replace_strict(labels_by_key, default=None, return_dtype=pl.String)
        for keys in (names, zero_based_regions, one_based_regions)
    ]
    labels = pl.select(pl.coalesce(candidate_labels)).to_series()
    require(
        labels.count(),
        f"{table.source}: matches none of the sequence names; expected names such as "
        f"{names[0] or zero_based_regions[0]} in the first column, and their groups in the second",
    )
    return labels


def _warn_about_unlabelled_sequences(peaks: Peaks, labels: pl.Series) -> None:
    """Warn about the sequences whose group label is null, listing each by name or else by position."""
    if not labels.has_nulls():
        return
    identifier = pl.coalesce("name", pl.format("{}:{}", "chrom", "start"))
    names = peaks.locations.filter(labels.is_null()).select(identifier).to_series()
    warn(f"excluded {format_count(len(names), 'sequence')} with no group ({format_truncated_list(names)})")


def _build_natural_sort_key(name: str) -> list[str]:
    """Return a sort key that compares the numbers in `name` by value, so that "day2" precedes "day10"."""
    return [part.zfill(_SORT_KEY_DIGITS) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _validate_group_names(group_names: list[str]) -> None:
    """Raise `InputError` if two names look like spellings of one group, or if there are too few or too many."""
    names_by_normal_form: dict[str, str] = {}
    for name in group_names:
        normal_form = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        first_name = names_by_normal_form.setdefault(normal_form, name)
        require(
            first_name == name,
            f"the group names {first_name!r} and {name!r} differ only in case, Unicode form or trailing full stops; "
            "make them identical, or clearly distinct",
        )
    require(
        2 <= len(group_names) <= _MAX_GROUPS,
        f"--groups must define 2 to {_MAX_GROUPS} groups; got {len(group_names):,}",
    )


def _warn_about_group_differences(group_sizes: pl.DataFrame, trimmed_length: int | None) -> None:
    """Warn if the sequences were trimmed to `trimmed_length`, or if most of a group's could not be compared."""
    if trimmed_length:
        warn(
            f"the groups differ in sequence length, so only the central {trimmed_length:,} bases of each sequence are "
            "tested"
        )
    is_poorly_matched = pl.col("compared") <= _LOW_COMPARED_FRACTION * pl.col("sequences")
    poorly_matched_groups = group_sizes.filter(is_poorly_matched)["group"].to_list()
    if poorly_matched_groups:
        warn(
            "in some groups, most sequences have no counterpart of similar GC content and length in another group, "
            f"and are not compared ({format_truncated_list(poorly_matched_groups)})"
        )


@accepts_options(PromoterOptions)
def enrich_groups(
    sequences: SequenceInput | None,
    groups: TableInput | Mapping[str, Any],
    genome: SequenceInput | None = None,
    *,
    known: Motifs | None = None,
    genes: Genes | None = None,
    gtf: FilePath | None = None,
    **options: Unpack[PromoterKeywords],
) -> GroupsResult:
    """Test the `known` motifs for enrichment in each group of `sequences`, against the other groups.

    `groups` is a column of the peak file, by name or number; or a table or mapping from sequence names to groups.
    """
    promoter_options = PromoterOptions(**options)
    find_options = FindOptions(**vars(promoter_options), rank_by="none")
    motifs = load_library(known, find_options.species, "vertebrates")
    is_column = _is_column_reference(groups)
    group_column = str(groups) if is_column else None
    peaks = GeneList(genes, gtf).load_sequences(sequences, genome, find_options, group_column)
    require(known is not None or not peaks.is_rna, f"{NO_RNA_MOTIFS_MESSAGE} with --known")
    raw_labels = peaks.locations["group"] if is_column else _look_up_group_labels(peaks, groups)
    labels = raw_labels.replace(["", "NA"], None)
    _warn_about_unlabelled_sequences(peaks, labels)
    group_names = sorted(labels.drop_nulls().unique(), key=_build_natural_sort_key)
    _validate_group_names(group_names)

    labelled_indices = labels.is_not_null().arg_true().cast(pl.Int64).to_numpy()
    labelled_sequences = peaks.bases.take(labelled_indices)
    group_indices = labels.drop_nulls().cast(pl.Enum(group_names)).to_physical().cast(pl.Int64).to_numpy()
    is_rna = peaks.is_rna or all(motif.is_rna for motif in motifs)
    strand_count = resolve_strand_count(find_options.strand, is_rna)
    with open_thread_pool(find_options.threads) as executor:
        enrichment = find_group_enrichment(
            motifs, labelled_sequences, group_indices, strand_count, find_options.seed, executor
        )
    group_sizes = pl.DataFrame(
        {"group": group_names, "sequences": enrichment.sequence_counts, "compared": enrichment.compared_counts}
    )
    _warn_about_group_differences(group_sizes, enrichment.trimmed_length)

    recorded_options = vars(promoter_options) | {
        "known": known if isinstance(known, str) else None,
        "groups": groups if is_column else None,
    }
    group_table = None if is_column else groups
    return GroupsResult(
        motifs=enrichment.table.with_columns(group=pl.Series(group_names).gather(enrichment.table["group"])),
        groups=group_sizes,
        matrices={motif.id: motif.matrix for motif in motifs},
        _run_check=partial(copy, enrichment.check),
        provenance=Provenance.from_inputs(
            recorded_options, sequences=sequences, groups=group_table, genes=genes, gtf=gtf, genome=genome
        ),
    )
