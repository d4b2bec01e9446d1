"""`dnds` and its result class."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TextIO, Unpack

import polars as pl

from bychance.api.common.reporting import REPORT_FILENAME, Provenance, open_result_files
from bychance.api.common.signatures import accepts_options
from bychance.api.common.table_inputs import TableInput
from bychance.api.common.workers import ExecutorSpec, open_workers
from bychance.api.selection.callable_regions import load_callable_spans
from bychance.api.selection.calls import ResultWithCalls, expand_mutation_inputs, load_calls, load_protein_regions
from bychance.api.selection.hla import hla_regions, parse_allele_names
from bychance.api.selection.reference import Reference, apply_driver_list, load_reference
from bychance.api.selection.run_statistics import build_region_statistics
from bychance.api.selection.summary_text import format_run_summary
from bychance.arrays import Float64Array
from bychance.errors import require
from bychance.formats.input_files import FilePath
from bychance.formats.output_files import build_output_filenames
from bychance.formats.table_writers import write_json, write_table
from bychance.inference.calibration import CalibrationCheck
from bychance.inference.density import KernelDensity, kernel_density
from bychance.selection.calls.filter_status import CALL_OUTPUT_COLUMNS
from bychance.selection.keywords import DndsKeywords
from bychance.selection.options import DndsOptions
from bychance.selection.reference.region_matching import ProteinRegions, RegionMatcher
from bychance.selection.regions.analysis import EXONIC_ONLY, analyse_regions
from bychance.selection.regions.preprocessing import TARGET_NAMES
from bychance.selection.regions.tables import build_draws_table, build_estimate_statistics, build_results_table
lazy from bychance.report.page import Page
lazy from bychance.report.selection import CITATIONS, build_diagnostic_sections, build_run_body

OUTPUT_SUFFIXES = ("results.tsv", "statistics.json", "samples_df.csv", "mutations.tsv")


@dataclass(frozen=True, eq=False)
class DndsResult(ResultWithCalls):
    """dN/dS ON and OFF target."""

    results: pl.DataFrame
    """The rows of NAME.results.tsv. `Ratio` and `Pvalue` compare ON with OFF within proteins."""
    statistics: dict[str, Any] = field(repr=False)
    """The contents of NAME.statistics.json."""
    draws: pl.DataFrame = field(repr=False)
    """The draws of the randomisation null, in which the regions are shuffled."""
    densities: dict[tuple[str, str], KernelDensity] = field(repr=False)
    """The kernel density estimates of those draws, keyed by coverage and by "ON" or "OFF"."""
    spectrum: Float64Array = field(repr=False)
    """The number of counted coding mutations in each of the 192 substitution classes."""
    check: CalibrationCheck = field(repr=False)
    """Whether the p-values of the within-protein test are calibrated on decoy regions."""
    pooled_check: CalibrationCheck = field(repr=False)
    """Whether the p-values of a test on the pooled ON and OFF counts would be calibrated."""

    def build_page(self, include_check: bool = True) -> Page:
        # `include_check` is ignored, since the calibration checks have already been run.
        exonic_draws = self.draws.filter(Coverage=EXONIC_ONLY)
        exonic_densities = {
            target_name: density
            for (coverage, target_name), density in self.densities.items()
            if coverage == EXONIC_ONLY
        }
        main_figure, sections = build_run_body(self.results, self.statistics, exonic_draws, exonic_densities)
        sections += build_diagnostic_sections(self.statistics, self.spectrum, self.check, self.pooled_check)
        return Page("bychance dnds run", self.finding, sections, CITATIONS, main_figure=main_figure)

    @property
    def finding(self) -> str:
        """The text summary of the result, as the command prints it."""
        return format_run_summary(self.results, self.statistics)

    def write(self, results: TextIO, statistics: TextIO, draws: TextIO, mutations: TextIO) -> None:
        """Write the results, the statistics, the draws and the mutations to open files."""
        write_table(self.results, results)
        write_json(self.statistics, statistics)
        draws.write(self.draws.fill_nan(None).write_csv(float_precision=6, null_value="NA"))
        write_table(self._calls, mutations)

    def save(self, folder: FilePath, name: str = "dnds", report: bool = True) -> None:
        """Write the command's output files, with the prefix `name`, to the directory `folder`.

        They include the HTML report if `report` is true.
        """
        filenames = build_output_filenames(name, OUTPUT_SUFFIXES)
        report_filename = f"{name}.{REPORT_FILENAME}" if report else ""
        with open_result_files(folder, filenames, report_filename) as save_result:
            save_result(self, self.write)


def _load_epitope_regions(
    alleles: list[str], binders: TableInput | None, matcher: RegionMatcher, max_rank: float
) -> ProteinRegions:
    """Return the regions of the reference's proteins that the HLA `alleles` present, according to `binders`."""
    epitopes = hla_regions(alleles, binders, matcher.reference, max_rank=max_rank)
    require(len(epitopes), f"--hla: the alleles present no peptides ({', '.join(alleles)})")
    bed_rows = epitopes.rename({"transcript": "chrom"}).with_row_index("line", 1)
    regions, _ = matcher.match_regions(bed_rows, "the binders")
    return regions


@accepts_options(DndsOptions)
def dnds(
    mutations: TableInput,
    regions: TableInput | None,
    reference: Reference,
    *,
    hla: str | Iterable[str] | None = None,
    binders: TableInput | None = None,
    random_regions: TableInput | None = None,
    callable_regions: TableInput | None = None,
    drivers: FilePath | None = None,
    executor: ExecutorSpec = None,
    **options: Unpack[DndsKeywords],
) -> DndsResult:
    """Estimate dN/dS inside regions of proteins (ON target) and in the rest of those proteins (OFF target).

    `mutations` is VEP text, a VCF, a MAF or a table, and `regions` is a BED file or a table of domains. If `regions` is
    None, the regions are those that the `hla` alleles present, according to `binders` as in `hla_regions`.
    `random_regions` are the regions within which the null shuffles them, and `callable_regions` are the sequenced
    intervals of the genome. `executor` is as for `search`.
    """
    settings = DndsOptions(**options)
    require((regions is None) != (hla is None), "specify the regions with exactly one of -b and --hla")
    require(binders is None or hla is not None, "--binders requires --hla")
    density_settings = settings.density_settings()
    transcripts = apply_driver_list(load_reference(reference), drivers)
    require(callable_regions is None or not settings.whole_genome, "specify --callable or --whole-genome, not both")
    require(
        transcripts.models or not settings.whole_genome,
        f"the reference {transcripts.label} has no introns; for --whole-genome, build it from --genome and --gtf",
    )
    matcher = RegionMatcher(transcripts, settings.keep_drivers)
    alleles = []
    if hla is None:
        target_regions = load_protein_regions(regions, matcher)
    else:
        alleles = sorted(parse_allele_names(hla))
        target_regions = _load_epitope_regions(alleles, binders, matcher, settings.max_rank)
    shuffle_regions = None
    if random_regions is not None:
        shuffle_regions = load_protein_regions(random_regions, matcher, "random_regions")
    callable_spans = load_callable_spans(callable_regions, transcripts)
    calls = load_calls(mutations, settings.tumour_sample)
    with open_workers(executor, settings.threads) as workers:
        analysis = analyse_regions(calls, matcher, target_regions, shuffle_regions, callable_spans, settings, workers)

    densities = {
        (coverage, target_name): kernel_density(null.draws[f"{target_name}_dNdS"], settings)
        for coverage, null in analysis.nulls_by_coverage.items()
        for target_name in TARGET_NAMES.values()
    }
    diagnostics = analysis.diagnostics
    statistics = build_estimate_statistics(analysis, densities, settings.level)
    statistics |= build_region_statistics(diagnostics, matcher, settings)
    statistics["options"] |= density_settings
    if alleles:
        statistics["options"]["hla"] = " ".join(alleles)
    provenance = Provenance.from_inputs(
        statistics["options"],
        mutations=expand_mutation_inputs(mutations),
        regions=regions,
        binders=binders,
        reference=reference,
        random_regions=random_regions,
        callable=callable_regions,
        drivers=drivers,
    )
    return DndsResult(
        results=build_results_table(analysis, statistics, settings.level),
        statistics=statistics,
        draws=build_draws_table(analysis),
        densities=densities,
        spectrum=diagnostics.spectrum,
        check=diagnostics.checks.within,
        pooled_check=diagnostics.checks.pooled,
        _calls=diagnostics.calls.select(CALL_OUTPUT_COLUMNS),
        provenance=provenance,
    )
