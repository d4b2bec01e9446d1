"""The demo: every analysis, run on simulated data with a known answer."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl

from bychance.api.common.reporting import REPORT_FILENAME
from bychance.api.motifs.find import find_motifs
from bychance.api.motifs.groups import enrich_groups
from bychance.api.motifs.spacing import motif_spacing
from bychance.api.search.database import index_database
from bychance.api.search.search import search
from bychance.api.selection.calls import load_protein_regions
from bychance.api.selection.cohort import dnds_cohort
from bychance.api.selection.dnds import dnds
from bychance.api.selection.genes import dnds_genes
from bychance.api.selection.reference import build_reference
from bychance.api.stats.results import matches
from bychance.api.stats.schemes import scoring_scheme
from bychance.arrays import BoolArray, Int64Array
from bychance.errors import require, validate_seed
from bychance.formats.input_files import FilePath
from bychance.formats.intervals import write_bed
from bychance.formats.output_files import ensure_output_directory, open_atomic_writer
from bychance.formats.sequences import write_fasta
from bychance.formats.table_writers import write_table
from bychance.homology.simulate import simulate_families
from bychance.inference.options import MatchOptions
from bychance.motifs.discovery import extension
from bychance.motifs.simulate import PlantedMotifParameters, build_matrix_from_pattern, simulate_sequences
from bychance.report.page import Link, Page, render_page
from bychance.selection.reference.coding_sites import CodingSites
from bychance.selection.reference.region_matching import RegionMatcher
from bychance.selection.reference.substitution_classes import (
    ALTERNATIVE_BASE_COUNT,
    EFFECT_COUNT,
    FULL_CLASS_COUNT,
    SYNONYMOUS,
)
from bychance.selection.regions import interval_shuffle
from bychance.selection.simulate import SubstitutionSampler, build_spectrum, simulate_genes
from bychance.sequences.alphabet import DNA
from bychance.sequences.sequence_set import SequenceSet
from bychance.warm_up import list_module_kernels, precompile_in_subprocess

_MARKER_FILENAME = "bychance-demo.txt"
"""Marks a directory whose files an earlier demo wrote, and which may therefore be overwritten."""
_INDEX_FILENAME = "index.html"

# Homology search.
_FAMILY_COUNT = 20
_DECOY_COUNT = 5000
_HOMOLOGUE_IDENTITIES = (0.8, 0.5, 0.35, 0.25, 0.15)
_EVALUE_THRESHOLD = 0.01
_IS_HOMOLOGUE = pl.col("sseqid").str.starts_with(pl.col("qseqid") + "_")
"""A simulated homologue is named QUERY_IDENTITY, as in family1_80."""

# Motifs.
_PEAK_COUNT = 1000
_CENTRAL_PATTERN = "AGGTCANNNTGACCT"
_COFACTOR_PATTERN = "TGTTTACWYW"
_PRIMARY_PATTERN = "TGCTGASTCAGCA"
_SECONDARY_PATTERN = "ACCGGAAGT"
_PAIR_GAP = 7
_PATTERNS_BY_TISSUE = {"liver": "CAAAGTCCA", "blood": "CAGATAAGA", "muscle": "CTAAAAATAG"}
_CONSENSUS_PROBABILITY = 0.95

# Selection.
_GENE_COUNT = 1000
_MUTATION_COUNT = 3000
_PATIENT_COUNT = 40
_EPITOPE_DNDS = 0.5
_EXTRA_MUTATIONS_BY_DRIVER = {"GENE1": 30, "GENE2": 22, "GENE3": 15}
_REFERENCE_PATH = "dnds/genes.ref"
_EPITOPES_PATH = "dnds/epitopes.bed"


class _SimulatedExome(NamedTuple):
    sampler: SubstitutionSampler
    epitope_mask: BoolArray
    """Whether each residue of the simulated genes is in an epitope."""


@dataclass
class _DemoContext:
    """The settings of a demo run, and the writers of its inputs. Paths are relative to `output_directory`."""

    output_directory: Path
    seed: int
    threads: int | None

    def create_rng(self) -> np.random.Generator:
        """Return a new generator from `seed`, so that no step's random draws depend on another step."""
        return np.random.default_rng(self.seed)

    def format_command(self, arguments: str) -> str:
        """Return the indented shell line that runs bychance with `arguments` and the demo's seed."""
        seed_flag = f" --seed {self.seed}" if self.seed else ""
        return f"  $ bychance {arguments}{seed_flag}"

    def save_fasta(self, relative_path: str, sequences: SequenceSet) -> Path:
        """Write `sequences` as FASTA, and return the file's path."""
        path = self.output_directory / relative_path
        with open_atomic_writer(path) as handle:
            write_fasta(sequences, handle)
        return path

    def save_peaks(self, relative_path: str, peaks: list[str]) -> Path:
        """Write the DNA sequences `peaks` as FASTA records peak1, peak2 and so on, and return the file's path."""
        sequences = SequenceSet.pack(DNA, _build_peak_names(len(peaks)), [peak.encode() for peak in peaks])
        return self.save_fasta(relative_path, sequences)

    def save_table(self, relative_path: str, table: pl.DataFrame) -> Path:
        """Write `table` as tab-separated text, and return the file's path."""
        path = self.output_directory / relative_path
        with open_atomic_writer(path) as handle:
            write_table(table, handle)
        return path

    @cached_property
    def exome(self) -> _SimulatedExome:
        """The genes of the selection steps. The first access writes their FASTA, reference and epitopes to `dnds/`."""
        genes, epitopes = simulate_genes(self.create_rng(), _GENE_COUNT)
        with open_atomic_writer(self.output_directory / _EPITOPES_PATH) as handle:
            write_bed(epitopes, handle)
        cds_path = self.save_fasta("dnds/cds.fa", genes)
        reference = build_reference(self.output_directory / _REFERENCE_PATH, cds=cds_path)
        coding_sites = CodingSites.from_reference(reference, np.arange(_GENE_COUNT))
        regions = load_protein_regions(epitopes, RegionMatcher(reference, keep_drivers=True))
        sampler = SubstitutionSampler(coding_sites, build_spectrum("ageing"))
        return _SimulatedExome(sampler, coding_sites.compute_coverage([regions])[0])


def _build_peak_names(peak_count: int) -> list[str]:
    return [f"peak{index + 1}" for index in range(peak_count)]


def _indent_first_lines(text: str, line_count: int) -> list[str]:
    return [f"  {line}" for line in text.splitlines()[:line_count]]


def _count_detected_homologues(hits: pl.DataFrame) -> dict[float, int]:
    """Return the number of simulated homologues with a significant hit, for each level of sequence identity."""
    detected_names = hits.filter(_IS_HOMOLOGUE, pl.col("evalue") <= _EVALUE_THRESHOLD)["sseqid"].unique()
    counts_by_identity = {}
    for identity in _HOMOLOGUE_IDENTITIES:
        has_identity = detected_names.str.ends_with(f"_{100 * identity:.0f}")
        counts_by_identity[identity] = int(has_identity.sum())
    return counts_by_identity


def _drop_duplicate_and_adjacent_calls(calls: pl.DataFrame) -> pl.DataFrame:
    """Sort `calls` by position and drop each within one base of the previous; the analysis would warn about those."""
    distance_to_previous = pl.col("pos").diff().over("chr")
    sorted_calls = calls.sort("chr", "pos", maintain_order=True)
    return sorted_calls.filter(distance_to_previous.is_null() | (distance_to_previous > 1))


def _assign_to_patients(
    sampler: SubstitutionSampler, substitutions: Int64Array, rng: np.random.Generator
) -> pl.DataFrame:
    """Return the mutation table of `substitutions`, with a uniformly random patient in each row's `sample`."""
    patient_indices = rng.integers(_PATIENT_COUNT, size=len(substitutions))
    patient_names = [f"patient{index + 1}" for index in patient_indices]
    return sampler.build_mutation_table(substitutions, "").with_columns(sample=pl.Series(patient_names))


def _run_search_step(context: _DemoContext) -> Iterator[str]:
    """Search for simulated homologues among random proteins, and yield the lines that describe the step."""
    queries, targets = simulate_families(
        context.create_rng(), scoring_scheme().matrix, _FAMILY_COUNT, _HOMOLOGUE_IDENTITIES, _DECOY_COUNT
    )
    queries_path = context.save_fasta("search/queries.fa", queries)
    database_path = context.save_fasta("search/database.fa", targets)
    homologue_count = len(_HOMOLOGUE_IDENTITIES)
    yield f"{_FAMILY_COUNT} proteins, each with {homologue_count} relatives hidden among {_DECOY_COUNT} random ones."
    yield context.format_command("search search/queries.fa search/database.fa -o hits.tsv --report hits.html")
    result = search(queries_path, database_path, seed=context.seed, threads=context.threads)
    result.save(context.output_directory / "search")
    for identity, count in _count_detected_homologues(result.hits).items():
        yield f"  At {identity:.0%} identity, {count} of {_FAMILY_COUNT} relatives have E <= {_EVALUE_THRESHOLD}."
    for evalue in (1, 10):
        observed_count = len(result.hits.filter(~_IS_HOMOLOGUE, pl.col("evalue") <= evalue))
        expected_count = evalue * _FAMILY_COUNT
        yield f"  Unrelated hits with E <= {evalue}: {observed_count}, where E-values promise up to {expected_count}."


def _run_fast_search_step(context: _DemoContext) -> Iterator[str]:
    """Index the search step's database, search it in fast mode, and yield the lines that describe the step."""
    yield "The same search in fast mode, which can miss remote relatives, on an index of the database."
    yield "  $ bychance index search/database.fa -o fast/database.idx"
    yield context.format_command(
        "search search/queries.fa fast/database.idx --mode fast -o fast.tsv --report fast.html"
    )
    directory = context.output_directory
    index = index_database(directory / "search/database.fa", directory / "fast/database.idx")
    result = search(directory / "search/queries.fa", index, mode="fast", seed=context.seed, threads=context.threads)
    result.save(directory / "fast")
    counts_by_identity = _count_detected_homologues(result.hits)
    counts_text = ", ".join(f"{count} at {identity:.0%}" for identity, count in counts_by_identity.items())
    yield f"  Relatives with E <= {_EVALUE_THRESHOLD}, of {_FAMILY_COUNT} at each identity: {counts_text}."


def _run_discovery_step(context: _DemoContext) -> Iterator[str]:
    """Discover two motifs planted in simulated peaks, and yield the lines that describe the step."""
    planted_motifs = [
        PlantedMotifParameters(build_matrix_from_pattern(_CENTRAL_PATTERN), 0.4, is_central=True, is_top_ranked=True),
        PlantedMotifParameters(build_matrix_from_pattern(_COFACTOR_PATTERN), 0.25),
    ]
    peak_length = 100
    peaks = simulate_sequences(context.create_rng(), _PEAK_COUNT, peak_length, planted_motifs)
    peaks_path = context.save_peaks("motifs/peaks.fa", peaks)
    yield f"{_CENTRAL_PATTERN} planted in the middle of the stronger peaks, and {_COFACTOR_PATTERN} anywhere."
    yield context.format_command("motifs find motifs/peaks.fa --count 3 --ranked -o motifs")
    result = find_motifs(peaks_path, count=3, ranked=True, seed=context.seed, threads=context.threads)
    result.save(context.output_directory / "motifs")
    for motif in result.motifs.iter_rows(named=True):
        biases = f"position bias: {motif['position_bias']}, rank bias: {motif['rank_bias']}"
        yield f"  Found {motif['consensus']} with E = {motif['evalue']:.2g} ({motif['verdict']}); {biases}."


def _run_spacing_step(context: _DemoContext) -> Iterator[str]:
    """Test two motifs that are sometimes planted at a fixed gap, and yield the lines that describe the step."""
    pair_pattern = _PRIMARY_PATTERN + "N" * _PAIR_GAP + _SECONDARY_PATTERN
    peak_fractions_by_pattern = {_PRIMARY_PATTERN: 0.5, _SECONDARY_PATTERN: 0.5, pair_pattern: 0.06}
    planted_motifs = [
        PlantedMotifParameters(build_matrix_from_pattern(pattern, _CONSENSUS_PROBABILITY), peak_fraction)
        for pattern, peak_fraction in peak_fractions_by_pattern.items()
    ]
    peak_length = 150
    peaks = simulate_sequences(context.create_rng(), _PEAK_COUNT, peak_length, planted_motifs)
    peaks_path = context.save_peaks("spacing/peaks.fa", peaks)
    yield (
        f"{_PRIMARY_PATTERN} and {_SECONDARY_PATTERN} planted anywhere, and in a few peaks with {_PAIR_GAP} bases "
        "between them."
    )
    yield context.format_command(
        f"motifs spacing spacing/peaks.fa --primary {_PRIMARY_PATTERN} --secondary {_SECONDARY_PATTERN} -o spacing"
    )
    result = motif_spacing(peaks_path, _PRIMARY_PATTERN, _SECONDARY_PATTERN, seed=context.seed, threads=context.threads)
    result.save(context.output_directory / "spacing")
    yield from _indent_first_lines(result.finding, 2)


def _run_groups_step(context: _DemoContext) -> Iterator[str]:
    """Test known motifs in groups of peaks with one planted motif each, and yield the lines that describe the step."""
    rng = context.create_rng()
    tissues = list(_PATTERNS_BY_TISSUE)
    peaks_per_tissue = _PEAK_COUNT // len(tissues)
    peak_length = 100
    peaks = []
    for pattern in _PATTERNS_BY_TISSUE.values():
        planted_motif = PlantedMotifParameters(build_matrix_from_pattern(pattern, _CONSENSUS_PROBABILITY), 0.4)
        peaks += simulate_sequences(rng, peaks_per_tissue, peak_length, [planted_motif])
    groups = pl.DataFrame({"peak": _build_peak_names(len(peaks)), "tissue": np.repeat(tissues, peaks_per_tissue)})
    peaks_path = context.save_peaks("groups/peaks.fa", peaks)
    groups_path = context.save_table("groups/tissues.tsv", groups)
    yield "Peaks of three tissues, with sites of HNF4 in liver, of GATA in blood and of MEF2 in muscle."
    yield context.format_command("motifs enrich groups/peaks.fa --groups groups/tissues.tsv -o groups")
    result = enrich_groups(peaks_path, groups_path, seed=context.seed, threads=context.threads)
    result.save(context.output_directory / "groups")
    yield from _indent_first_lines(result.finding, 1 + len(tissues))


def _run_dnds_step(context: _DemoContext) -> Iterator[str]:
    """Measure simulated negative selection in one tumour's epitopes, and yield the lines that describe the step."""
    sampler, epitope_mask = context.exome
    substitutions = sampler.draw_substitutions(context.create_rng(), _MUTATION_COUNT, epitope_mask, _EPITOPE_DNDS)
    calls = _drop_duplicate_and_adjacent_calls(sampler.build_mutation_table(substitutions, "tumour"))
    calls_path = context.save_table("dnds/mutations.tsv", calls)
    yield (
        f"About {_MUTATION_COUNT} mutations in {_GENE_COUNT} genes, with dN/dS of {_EPITOPE_DNDS} in the epitopes and "
        "1 elsewhere."
    )
    yield context.format_command(
        f"dnds run -i dnds/mutations.tsv -b {_EPITOPES_PATH} --reference {_REFERENCE_PATH} -o dnds"
    )
    directory = context.output_directory
    result = dnds(
        calls_path, directory / _EPITOPES_PATH, directory / _REFERENCE_PATH, seed=context.seed, threads=context.threads
    )
    result.save(directory / "dnds")
    yield from _indent_first_lines(result.finding, 3)


def _run_cohort_step(context: _DemoContext) -> Iterator[str]:
    """Contrast selected clonal with neutral subclonal mutations, and yield the lines that describe the step."""
    sampler, epitope_mask = context.exome
    rng = context.create_rng()
    tables = []
    for timing, epitope_dnds in (("clonal", _EPITOPE_DNDS), ("subclonal", 1)):
        substitutions = sampler.draw_substitutions(rng, 4 * _MUTATION_COUNT, epitope_mask, epitope_dnds)
        table = _assign_to_patients(sampler, substitutions, rng)
        tables.append(table.with_columns(timing=pl.lit(timing)))
    calls = _drop_duplicate_and_adjacent_calls(pl.concat(tables))
    calls_path = context.save_table("cohort/mutations.tsv", calls)
    yield (
        f"{_PATIENT_COUNT} patients. In the epitopes, clonal mutations have dN/dS of {_EPITOPE_DNDS} and subclonal "
        "ones of 1."
    )
    yield context.format_command(
        f"dnds cohort -i cohort/mutations.tsv -b {_EPITOPES_PATH} --reference {_REFERENCE_PATH} "
        "--within timing -o cohort"
    )
    directory = context.output_directory
    result = dnds_cohort(
        calls_path,
        directory / _EPITOPES_PATH,
        directory / _REFERENCE_PATH,
        within="timing",
        seed=context.seed,
        threads=context.threads,
    )
    result.save(directory / "cohort")
    yield from _indent_first_lines(result.finding, 2)


def _draw_driver_substitutions(sampler: SubstitutionSampler, rng: np.random.Generator) -> Int64Array:
    """Draw the nonsynonymous substitutions that `_EXTRA_MUTATIONS_BY_DRIVER` specifies, by rejection sampling."""
    candidates = sampler.draw_substitutions(rng, 100 * _GENE_COUNT)
    effects = sampler.get_categories(candidates, FULL_CLASS_COUNT) % EFFECT_COUNT
    candidates = candidates[effects != SYNONYMOUS]
    transcript_indices = sampler.coding_sites.get_transcript_indices(candidates // ALTERNATIVE_BASE_COUNT)
    gene_ids = sampler.coding_sites.transcripts.table["id"].to_numpy()[transcript_indices]
    return np.concatenate([candidates[gene_ids == gene][:count] for gene, count in _EXTRA_MUTATIONS_BY_DRIVER.items()])


def _run_genes_step(context: _DemoContext) -> Iterator[str]:
    """Detect simulated driver genes among neutral ones, and yield the lines that describe the step."""
    sampler = context.exome.sampler
    rng = context.create_rng()
    driver_substitutions = _draw_driver_substitutions(sampler, rng)
    neutral_substitutions = sampler.draw_substitutions(rng, _MUTATION_COUNT)
    substitutions = np.concatenate([neutral_substitutions, driver_substitutions])
    calls = _drop_duplicate_and_adjacent_calls(_assign_to_patients(sampler, substitutions, rng))
    calls_path = context.save_table("genes/mutations.tsv", calls)
    driver_names = ", ".join(_EXTRA_MUTATIONS_BY_DRIVER)
    yield f"{_PATIENT_COUNT} patients, with extra protein-changing mutations in {driver_names}."
    yield context.format_command(f"dnds genes -i genes/mutations.tsv --reference {_REFERENCE_PATH} -o genes")
    result = dnds_genes(calls_path, context.output_directory / _REFERENCE_PATH, seed=context.seed)
    result.save(context.output_directory / "genes")
    yield from _indent_first_lines(result.finding, 1)


def _run_stats_step(context: _DemoContext) -> Iterator[str]:
    """Compare the p-value of one test with that of the best of many, and yield the lines that describe the step."""
    options = MatchOptions(matches=40, targets=1000, seed=context.seed)
    result = matches(**asdict(options))
    result.save(context.output_directory / "stats")
    yield f"Two DNA sequences match at {options.matches} of {options.length} positions."
    yield context.format_command(f"stats matches --matches {options.matches} --targets {options.targets}")
    yield f"  For one pair, p = {result.pvalue:.2g} (simulated: {result.simulated_pvalue:.2g})."
    yield (
        f"  As the best of {options.targets} tries, p = {result.best_of_n_pvalue:.2g}; "
        f"it takes {result.threshold} matches to reach {options.alpha}."
    )


class _DemoStep(NamedTuple):
    title: str
    run: Callable[[_DemoContext], Iterator[str]]
    """Yields a line on the simulated input, the equivalent commands, and the lines that summarise the result."""


_STEPS = {
    "search": _DemoStep("Find a protein's relatives", _run_search_step),
    "fast": _DemoStep("Index a database, and search it fast", _run_fast_search_step),
    "motifs": _DemoStep("Discover motifs in peaks", _run_discovery_step),
    "spacing": _DemoStep("Find two motifs at a fixed gap", _run_spacing_step),
    "groups": _DemoStep("Find the known motifs that mark each group", _run_groups_step),
    "dnds": _DemoStep("Test regions for selection in one tumour", _run_dnds_step),
    "cohort": _DemoStep("Compare clonal and subclonal mutations in a cohort", _run_cohort_step),
    "genes": _DemoStep("Find a cohort's driver genes", _run_genes_step),
    "stats": _DemoStep("See what trying many times does to a p-value", _run_stats_step),
}
"""In order of execution, keyed by the name of each step's subdirectory."""


def _precompile_step(step_name: str, temporary_directory: str) -> None:
    """Run one demo step only to JIT-compile its kernels. A subprocess calls this while the search step compiles."""
    Path(temporary_directory, step_name).mkdir()
    context = _DemoContext(Path(temporary_directory), seed=0, threads=1)
    list(_STEPS[step_name].run(context))


def _prepare_output_directory(output_directory: Path) -> None:
    """Create `output_directory` and its marker file. Raise `InputError` if the demo would overwrite other files."""
    marker_path = output_directory / _MARKER_FILENAME
    existing_names = [name for name in (*_STEPS, _INDEX_FILENAME) if (output_directory / name).exists()]
    require(
        not existing_names or marker_path.exists(),
        f"{output_directory}: already contains {' and '.join(existing_names)}, which the demo would overwrite; "
        "specify another directory with -o",
    )
    with ensure_output_directory(output_directory), open_atomic_writer(marker_path) as handle:
        handle.write("Written by `bychance demo`. Another run replaces these files.\n")


def _write_index_page(index_path: Path, links: list[Link], seed: int) -> None:
    """Write the HTML page that links to the report of each step."""
    summary_text = (
        "What was planted in simulated data, and what was found.\n"
        "Each heading opens a report. The commands do the same from inside this folder."
    )
    page = Page("bychance demo", summary_text, [], links=links)
    with open_atomic_writer(index_path) as handle:
        handle.write(render_page(page, {"seed": seed}, []))


def run_demo_steps(output_directory: FilePath, seed: int = 0, threads: int | None = None) -> Iterator[str]:
    """Simulate inputs, run every analysis on them, and yield the lines to print as each step finishes.

    Each step saves its inputs, tables and report in a subdirectory of `output_directory`.
    """
    output_directory = Path(output_directory)
    validate_seed(seed)
    _prepare_output_directory(output_directory)
    context = _DemoContext(output_directory, seed, threads)
    motif_kernels = list_module_kernels(extension)
    dnds_kernels = list_module_kernels(interval_shuffle)
    links = []
    with (
        TemporaryDirectory() as temporary_directory,
        precompile_in_subprocess(threads, motif_kernels, _precompile_step, "motifs", temporary_directory),
        precompile_in_subprocess(threads, dnds_kernels, _precompile_step, "dnds", temporary_directory),
    ):
        for step_name, step in _STEPS.items():
            step_directory = output_directory / step_name
            with ensure_output_directory(step_directory):
                lines = list(step.run(context))
            report_path = next(step_directory.glob(f"*{REPORT_FILENAME}"))
            report_url = report_path.relative_to(output_directory).as_posix()
            links.append(Link(report_url, step.title, "\n".join(lines)))
            yield f"{step_name}: {lines[0]}"
            yield from lines[1:]
            yield f"  Files: {step_directory}\n"
    index_path = output_directory / _INDEX_FILENAME
    _write_index_page(index_path, links, seed)
    yield f"The reports start at {index_path}, and the commands run from inside {output_directory}."
