"""`dnds_cohort` and its result class."""

from dataclasses import dataclass, field
from typing import Any, TextIO, Unpack

import polars as pl

from bychance.api.common.reporting import REPORT_FILENAME, Provenance, open_result_files
from bychance.api.common.signatures import accepts_options
from bychance.api.common.table_inputs import TableInput
from bychance.api.common.workers import ExecutorSpec, open_workers
from bychance.api.selection.callable_regions import load_callable_spans
from bychance.api.selection.calls import ResultWithCalls
from bychance.api.selection.cohort_builder import CohortBuilder
from bychance.api.selection.reference import Reference, apply_driver_list, load_reference
from bychance.api.selection.run_statistics import build_region_statistics
from bychance.api.selection.summary_text import format_cohort_summary
from bychance.arrays import Float64Array
from bychance.errors import require
from bychance.formats.input_files import FilePath
from bychance.formats.output_files import build_output_filenames
from bychance.formats.table_writers import write_json, write_table
from bychance.inference.calibration import CalibrationCheck
from bychance.selection.calls.filter_status import CALL_OUTPUT_COLUMNS
from bychance.selection.cohort.analysis import analyse_cohort
from bychance.selection.keywords import CohortKeywords
from bychance.selection.options import CohortOptions
from bychance.selection.reference.region_matching import RegionMatcher
lazy from bychance.report.page import Page
lazy from bychance.report.selection import CITATIONS, build_diagnostic_sections
lazy from bychance.report.selection_cohort import build_cohort_body

OUTPUT_SUFFIXES = ("samples.tsv", "pooled.tsv", "contrasts.tsv", "within.tsv", "statistics.json", "mutations.tsv")


@dataclass(frozen=True, eq=False)
class CohortResult(ResultWithCalls):
    """dN/dS ON and OFF target, for each patient, pooled, and between groups."""

    pooled: pl.DataFrame
    """The estimates for all patients and for each group, as in NAME.pooled.tsv."""
    contrasts: pl.DataFrame = field(repr=False)
    """The comparison of each pair of groups."""
    within: pl.DataFrame = field(repr=False)
    """The contrasts between classes of mutations within patients."""
    samples: pl.DataFrame = field(repr=False)
    """One row for each patient."""
    statistics: dict[str, Any] = field(repr=False)
    """The contents of NAME.statistics.json."""
    spectrum: Float64Array = field(repr=False)
    """The number of pooled mutations in each of the 192 substitution classes."""
    check: CalibrationCheck = field(repr=False)
    """Whether the p-values of the within-protein test are calibrated on decoy regions."""
    pooled_check: CalibrationCheck = field(repr=False)
    """Whether the p-values of a test on the pooled ON and OFF counts would be calibrated."""

    def build_page(self, include_check: bool = True) -> Page:
        # `include_check` is ignored, since the calibration checks have already been run.
        level = self.statistics["options"]["level"]
        main_figure, sections = build_cohort_body(self.pooled, self.contrasts, self.within, self.samples, level)
        sections += build_diagnostic_sections(self.statistics, self.spectrum, self.check, self.pooled_check)
        return Page("bychance dnds cohort", self.finding, sections, CITATIONS, main_figure=main_figure)

    @property
    def finding(self) -> str:
        """The text summary of the result, as the command prints it."""
        return format_cohort_summary(self.pooled, self.contrasts, self.within, self.samples, self.statistics)

    def write(
        self, samples: TextIO, pooled: TextIO, contrasts: TextIO, within: TextIO, statistics: TextIO, mutations: TextIO
    ) -> None:
        """Write the tables, the statistics and the mutations to open files."""
        write_table(self.samples, samples)
        write_table(self.pooled, pooled)
        write_table(self.contrasts, contrasts)
        write_table(self.within, within)
        write_table(self._calls, mutations)
        write_json(self.statistics, statistics)

    def save(self, folder: FilePath, name: str = "cohort", report: bool = True) -> None:
        """Write the command's output files, with the prefix `name`, to the directory `folder`.

        They include the HTML report if `report` is true.
        """
        filenames = build_output_filenames(name, OUTPUT_SUFFIXES)
        report_filename = f"{name}.{REPORT_FILENAME}" if report else ""
        with open_result_files(folder, filenames, report_filename) as save_result:
            save_result(self, self.write)


@accepts_options(CohortOptions)
def dnds_cohort(
    mutations: TableInput,
    regions: TableInput | None,
    reference: Reference,
    *,
    hla: TableInput | None = None,
    binders: TableInput | None = None,
    groups: TableInput | None = None,
    patients: TableInput | None = None,
    callable_regions: TableInput | None = None,
    drivers: FilePath | None = None,
    executor: ExecutorSpec = None,
    **options: Unpack[CohortKeywords],
) -> CohortResult:
    """Estimate dN/dS ON and OFF target in many patients, with the patient as the unit of every test.

    `mutations` is a MAF, a table, a directory of VCFs or a sample sheet. `regions` is one BED file for all patients, or
    a directory or mapping with one per patient; it is None if `hla` or the sample sheet specifies the regions. `hla`,
    `groups` and `patients` (the patient of each sample) are tables or mappings. `callable_regions` are the sequenced
    intervals of the genome. `executor` is as for `search`.
    """
    settings = CohortOptions(**options)
    require(binders is None or hla is not None, "--binders requires --hla")
    transcripts = apply_driver_list(load_reference(reference), drivers)
    matcher = RegionMatcher(transcripts, settings.keep_drivers)
    callable_spans = load_callable_spans(callable_regions, transcripts)
    builder = CohortBuilder(matcher, settings)
    calls = builder.read_calls(mutations, patients)
    region_source_count = sum([regions is not None, hla is not None, bool(builder.regions_by_patient)])
    require(
        region_source_count == 1,
        "specify the regions with exactly one of -b, --hla and a regions column in the sample sheet; "
        f"got {region_source_count}",
    )
    if groups is not None:
        builder.read_groups(groups)
    if regions is not None:
        builder.read_regions(regions)
    if hla is not None:
        builder.read_hla_regions(hla, binders)
    cohort_patients = builder.build_patients()

    permute_regions = hla is not None
    with open_workers(executor, settings.threads) as workers:
        analysis = analyse_cohort(calls, matcher, cohort_patients, callable_spans, permute_regions, settings, workers)

    diagnostics = analysis.diagnostics
    statistics = build_region_statistics(diagnostics, matcher, settings, builder.warnings)
    names_with_regions = {patient.name for patient in cohort_patients}
    statistics["patients_without_regions"] = sorted(set(builder.patient_names.values()) - names_with_regions)
    statistics["alleles_without_binders"] = dict(sorted(builder.alleles_without_binders.items()))
    class_column = {"class": "label"} if settings.within else {}
    inputs = {
        "regions": regions,
        "hla": hla,
        "binders": binders,
        "groups": groups,
        "patients": patients,
        "drivers": drivers,
        # A directory or a sample sheet is replaced by the files that were read from it.
        **builder.files,
    }
    return CohortResult(
        pooled=analysis.pooled,
        contrasts=analysis.group_contrasts,
        within=analysis.class_contrasts,
        samples=analysis.samples,
        statistics=statistics,
        spectrum=diagnostics.spectrum,
        check=diagnostics.checks.within,
        pooled_check=diagnostics.checks.pooled,
        _calls=diagnostics.calls.select("patient", *CALL_OUTPUT_COLUMNS, **class_column),
        provenance=Provenance.from_inputs(settings, **inputs, reference=reference, callable=callable_regions),
    )
