"""The public function `dnds_genes` and its result class."""

from dataclasses import dataclass, field
from typing import Any, TextIO, Unpack

import polars as pl

from bychance.api.common.reporting import REPORT_FILENAME, Provenance, open_result_files
from bychance.api.common.signatures import accepts_options
from bychance.api.common.table_inputs import TableInput, open_table
from bychance.api.selection.callable_regions import load_callable_spans
from bychance.api.selection.calls import ResultWithCalls
from bychance.api.selection.cohort_builder import CohortBuilder
from bychance.api.selection.reference import Reference, apply_driver_list, load_reference
from bychance.api.selection.run_statistics import build_common_statistics
from bychance.api.selection.summary_text import format_genes_summary
from bychance.arrays import Float64Array, Int64Array
from bychance.errors import format_truncated_list, require, warn
from bychance.formats.gene_tables import read_covariates, read_gene_list
from bychance.formats.input_files import FilePath
from bychance.formats.output_files import build_output_filenames
from bychance.formats.table_writers import write_json, write_table
from bychance.inference.calibration import CalibrationCheck
from bychance.selection.calls.filter_status import CALL_OUTPUT_COLUMNS, COUNTED
from bychance.selection.genes.analysis import analyse_genes
from bychance.selection.keywords import GenesKeywords
from bychance.selection.options import CohortOptions, GenesOptions
from bychance.selection.reference.region_matching import RegionMatcher
from bychance.sequences.mutations import cast_categoricals_to_string
from bychance.sequences.transcripts import Transcripts
lazy from bychance.report.calibration import build_calibration_section
lazy from bychance.report.page import Page
lazy from bychance.report.selection import build_mutations_section
lazy from bychance.report.selection_genes import CITATIONS, build_genes_page_body

OUTPUT_SUFFIXES = ("genes.tsv", "overall.tsv", "statistics.json", "mutations.tsv")
_MUTATION_COLUMNS = ("patient", *(column for column in CALL_OUTPUT_COLUMNS if column != "region"), "gene")


@dataclass(frozen=True, eq=False)
class GenesResult(ResultWithCalls):
    """The selection test of each gene, and dN/dS over all genes."""

    genes: pl.DataFrame
    """One row per gene, the most significant first, as in NAME.genes.tsv."""
    overall: pl.DataFrame = field(repr=False)
    """dN/dS over all genes, for each type of mutation."""
    statistics: dict[str, Any] = field(repr=False)
    """The contents of NAME.statistics.json."""
    spectrum: Float64Array = field(repr=False)
    """The number of counted substitutions in each of the 192 classes."""
    check: CalibrationCheck = field(repr=False)
    """The p-value calibration check, which uses synonymous mutations as decoys."""

    # A docstring would list this method in the public reference.
    def build_page(self, include_check: bool = True) -> Page:
        counted_calls = cast_categoricals_to_string(self._calls.filter(fate=COUNTED))
        level = self.statistics["options"]["level"]
        main_figure, sections = build_genes_page_body(self.genes, self.overall, counted_calls, level)
        sections.append(build_mutations_section(self.statistics["mutations"], self.spectrum))
        sections.append(build_calibration_section(self.check))
        return Page("bychance dnds genes", self.finding, sections, CITATIONS, main_figure=main_figure)

    @property
    def finding(self) -> str:
        """A plain-language summary of the result."""
        return format_genes_summary(self.genes, self.overall, self.statistics, self.check)

    def write(self, genes: TextIO, overall: TextIO, statistics: TextIO, mutations: TextIO) -> None:
        """Write the `genes`, `overall` and `mutations` tables as TSV, and `statistics` as JSON, to open text files."""
        write_table(self.genes, genes)
        write_table(self.overall, overall)
        write_table(self._calls, mutations)
        write_json(self.statistics, statistics)

    def save(self, folder: FilePath, name: str = "genes", report: bool = True) -> None:
        """Write the command's output files, prefixed with `name`, to the directory `folder`.

        The HTML report is included if `report` is true.
        """
        filenames = build_output_filenames(name, OUTPUT_SUFFIXES)
        report_filename = f"{name}.{REPORT_FILENAME}" if report else ""
        with open_result_files(folder, filenames, report_filename) as save_result:
            save_result(self, self.write)


def _load_gene_panel(genes: TableInput, reference: Transcripts) -> Int64Array:
    """Return a reference transcript index for each name in `genes`, which is a collection or a table of names.

    Unknown names are excluded with a warning. Raise `InputError` if all are unknown.
    """
    if isinstance(genes, list | tuple | set):
        names = pl.Series(sorted(genes), dtype=pl.String)
    else:
        names = read_gene_list(open_table(genes, "genes"))
    transcript_indices = reference.find_indices_by_any_name(names)
    require(
        transcript_indices.count(), f"--genes contains no gene of {reference.label} ({format_truncated_list(names)})"
    )
    if transcript_indices.has_nulls():
        unknown_names = names.filter(transcript_indices.is_null())
        warn(f"excluded the names in --genes that the reference lacks ({format_truncated_list(unknown_names)})")
    return transcript_indices.drop_nulls().to_numpy()


def _load_covariates(covariates: TableInput, reference: Transcripts) -> pl.DataFrame:
    """Read the covariate table, replace its gene names with a `transcript_index`, and drop unknown genes."""
    rows = read_covariates(open_table(covariates, "covariates"))
    transcript_indices = reference.find_indices_by_any_name(rows["gene"])
    return rows.select(pl.exclude("gene"), transcript_index=transcript_indices).drop_nulls("transcript_index")


@accepts_options(GenesOptions)
def dnds_genes(
    mutations: TableInput,
    reference: Reference,
    *,
    genes: TableInput | None = None,
    callable_regions: TableInput | None = None,
    covariates: TableInput | None = None,
    patients: TableInput | None = None,
    drivers: FilePath | None = None,
    **options: Unpack[GenesKeywords],
) -> GenesResult:
    """Test each gene for more protein-changing mutations than its background mutation rate predicts.

    `mutations` and `patients` are as for `dnds_cohort`. Specify a panel as `genes`, a list or a file of names, or as
    `callable_regions`. `covariates` is a table of genes and numeric predictors of their mutation rates. `drivers`
    replaces the reference's driver list.
    """
    genes_options = GenesOptions(**options)
    transcripts = apply_driver_list(load_reference(reference), drivers)
    panel = None if genes is None else _load_gene_panel(genes, transcripts)
    covariate_table = None if covariates is None else _load_covariates(covariates, transcripts)
    callable_spans = load_callable_spans(callable_regions, transcripts)
    matcher = RegionMatcher(transcripts, keep_drivers=True)
    cohort_builder = CohortBuilder(matcher, CohortOptions(tumour_sample=genes_options.tumour_sample))
    calls = cohort_builder.read_calls(mutations, patients)
    for warning in cohort_builder.warnings:
        warn(warning)

    analysis = analyse_genes(calls, transcripts, panel, callable_spans, covariate_table, genes_options)
    counts = analysis.counts
    statistics = build_common_statistics(counts.all_calls, transcripts, genes_options) | {
        "patients": counts.calls.filter(fate=COUNTED)["patient"].n_unique(),
        "patients_set_aside": counts.depleted_patients,
        "sequenced": counts.capture_note,
        "has_splice_sites": transcripts.models is not None,
        "covariates": 0 if covariate_table is None else covariate_table.width - 1,
        "rate_scatter": analysis.background.coefficient_of_variation,
        "rates_vary": analysis.background.is_overdispersed,
    }
    provenance = Provenance.from_inputs(
        genes_options,
        mutations=cohort_builder.files["mutations"],
        reference=reference,
        drivers=drivers,
        genes=genes,
        callable=callable_regions,
        covariates=covariates,
        patients=patients,
    )
    return GenesResult(
        analysis.genes,
        analysis.overall,
        statistics,
        analysis.spectrum,
        analysis.check,
        _calls=counts.all_calls.select(_MUTATION_COLUMNS),
        provenance=provenance,
    )
