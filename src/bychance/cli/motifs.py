"""The `bychance motifs` commands."""

from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App

from bychance.cli.common import (
    FLATTEN_FIELDS,
    ClusterAddress,
    OutputPath,
    ReportOptions,
    RequiredOutputPath,
    Switch,
    limit_polars_threads,
    log_summary,
)
from bychance.errors import format_count, require
from bychance.motifs.options import FindOptions, MotifFormat, PromoterOptions, ScanOptions, SpacingOptions
lazy from bychance.api.motifs.enrich import OUTPUT_FILES as ENRICHMENT_FILENAMES
lazy from bychance.api.motifs.enrich import enrich_motifs
lazy from bychance.api.motifs.find import find_motifs
lazy from bychance.api.motifs.groups import OUTPUT_FILES as GROUPS_FILENAMES
lazy from bychance.api.motifs.groups import enrich_groups
lazy from bychance.api.motifs.known import compare_motifs, load_motifs, write_motifs
lazy from bychance.api.motifs.logo import plot_logos
lazy from bychance.api.motifs.results import OUTPUT_FILE_NAMES as DISCOVERY_FILENAMES
lazy from bychance.api.motifs.scan import SiteScan
lazy from bychance.api.motifs.spacing import OUTPUT_FILES as SPACING_FILENAMES
lazy from bychance.api.motifs.spacing import motif_spacing
lazy from bychance.formats.intervals import write_sites
lazy from bychance.formats.output_files import open_atomic_writer, require_distinct_paths, stage_temporary_file
lazy from bychance.formats.table_writers import write_table

_LOGO_FORMATS = ("svg", "pdf", "png")
_LOGO_DPI = 300
_SITE_QVALUE_THRESHOLD = 0.05

motifs_app = App(name="motifs", help="Discover, test and locate motifs in DNA and RNA.")


@dataclass(frozen=True, kw_only=True)
class GeneFiles:
    """The files that define promoters, which are then analysed instead of a sequence file.

    Parameters
    ----------
    genes
        File of gene symbols or ids, whose promoters are extracted from the genome.
    gtf
        Gene annotation, as GTF or GFF3.
    background_genes
        File of the genes whose promoters are the controls. By default all other genes.
    """

    genes: Path | None = None
    gtf: Path | None = None
    background_genes: Path | None = None


@motifs_app.command(name="find")
def run_find(
    sequences: Path | None = None,
    /,
    *,
    output: RequiredOutputPath,
    control: Path | None = None,
    genome: Path | None = None,
    gene_files: Annotated[GeneFiles, FLATTEN_FIELDS] = GeneFiles(),
    report_options: Annotated[ReportOptions, FLATTEN_FIELDS] = ReportOptions(),
    options: Annotated[FindOptions, FLATTEN_FIELDS] = FindOptions(),
) -> None:
    """Discover motifs de novo, and test them on held-out sequences.

    Example: `bychance motifs find peaks.narrowPeak --genome hg38.fa.gz -o motifs`

    Parameters
    ----------
    sequences
        FASTA or FASTQ; or, with --genome, peaks: BED, narrowPeak, a peak caller's table, or regions.
    output
        Output directory for motifs.meme, motifs.tsv, sites.bed and report.html.
    control
        Control sequences or intervals. By default GC-matched windows of the genome, or else shuffled sequences.
    genome
        Genome FASTA, plain or compressed. No index is needed.
    """
    limit_polars_threads(options.threads)
    inputs = [sequences, control, genome, *asdict(gene_files).values()]
    with report_options.open_result_writer(output, DISCOVERY_FILENAMES, inputs) as save_result:
        result = find_motifs(sequences, control, genome, **asdict(gene_files), **asdict(options))
        save_result(result, result.write)


@motifs_app.command(name="enrich")
def run_enrich(
    sequences: Path | None = None,
    /,
    *,
    output: RequiredOutputPath,
    known: str | None = None,
    control: Path | None = None,
    versus: Path | None = None,
    groups: str | None = None,
    genome: Path | None = None,
    gene_files: Annotated[GeneFiles, FLATTEN_FIELDS] = GeneFiles(),
    report_options: Annotated[ReportOptions, FLATTEN_FIELDS] = ReportOptions(),
    options: Annotated[PromoterOptions, FLATTEN_FIELDS] = PromoterOptions(),
) -> None:
    """Test known motifs for enrichment in sequences, and for central enrichment.

    Example: `bychance motifs enrich bound.fa --versus unbound.fa -o enriched`

    Parameters
    ----------
    sequences
        FASTA or FASTQ; or, with --genome, peaks: BED, narrowPeak, a peak caller's table, or regions.
    output
        Output directory for enrichment.tsv (groups.tsv with --groups) and report.html.
    known
        A motif file; or comma-separated JASPAR ids, factor names or a taxon. By default the motifs of --species, or
        else of vertebrates.
    control
        Control sequences or intervals. By default GC-matched windows of the genome, or else shuffled sequences.
    versus
        Sequences or intervals of another condition. Shared ones are excluded, and both directions are tested.
    groups
        Compare each of several groups with the others: a column of the peak file, by name or number, or a table of
        names and groups.
    genome
        Genome FASTA, plain or compressed.
    """
    limit_polars_threads(options.threads)
    inputs = [sequences, control, versus, groups, genome, known, *asdict(gene_files).values()]
    if groups is None:
        with report_options.open_result_writer(output, ENRICHMENT_FILENAMES, inputs) as save_result:
            result = enrich_motifs(
                sequences, control, genome, versus=versus, known=known, **asdict(gene_files), **asdict(options)
            )
            save_result(result, result.write)
        return
    require(
        not (control or versus or gene_files.background_genes),
        "--groups compares the groups with each other; omit --control, --versus and --background-genes",
    )
    with report_options.open_result_writer(output, GROUPS_FILENAMES, inputs) as save_result:
        groups_result = enrich_groups(
            sequences, groups, genome, known=known, genes=gene_files.genes, gtf=gene_files.gtf, **asdict(options)
        )
        save_result(groups_result, groups_result.write)


@motifs_app.command(name="spacing")
def run_spacing(
    sequences: Path,
    /,
    *,
    output: RequiredOutputPath,
    primary: str | None = None,
    secondary: str | None = None,
    genome: Path | None = None,
    report_options: Annotated[ReportOptions, FLATTEN_FIELDS] = ReportOptions(),
    options: Annotated[SpacingOptions, FLATTEN_FIELDS] = SpacingOptions(),
) -> None:
    """Test which motifs occur at a fixed gap and orientation from a primary motif.

    Example: `bychance motifs spacing peaks.fa --primary OCT4 --secondary SOX2 -o spacing`

    Parameters
    ----------
    sequences
        FASTA or FASTQ; or, with --genome, peaks: BED, narrowPeak, a peak caller's table, or regions.
    output
        Output directory for spacing.tsv and report.html.
    primary
        The primary motif: a file, JASPAR id, factor name or IUPAC pattern. By default the first one discovered.
    secondary
        The secondary motifs, in the same forms and comma-separated; or a taxon. By default all discovered motifs.
    genome
        Genome FASTA, plain or compressed.
    """
    limit_polars_threads(options.threads)
    inputs = [sequences, primary, secondary, genome]
    with report_options.open_result_writer(output, SPACING_FILENAMES, inputs) as save_result:
        result = motif_spacing(sequences, primary, secondary, genome, **asdict(options))
        save_result(result, result.write)


@motifs_app.command(name="scan")
def run_scan(
    motifs: str,
    sequences: Path,
    /,
    *,
    output: OutputPath = None,
    genome: Path | None = None,
    counts: Path | None = None,
    bed: Switch = False,
    cluster: ClusterAddress = None,
    options: Annotated[ScanOptions, FLATTEN_FIELDS] = ScanOptions(),
) -> None:
    """List the sites of motifs in sequences, with exact p-values.

    Example: `bychance motifs scan CTCF genome.fa.gz -o sites.tsv`

    Parameters
    ----------
    motifs
        A motif file; or comma-separated JASPAR ids, factor names, a taxon or IUPAC patterns.
    sequences
        FASTA or FASTQ, of any size; or, with --genome, peaks.
    output
        Output file for the sites, with FIMO's columns. Standard output by default.
    genome
        Genome FASTA for the peaks. The sites are then reported in genome coordinates.
    counts
        Output file for a matrix of site counts, with a row per peak or sequence and a column per motif.
    bed
        Write BED format. This is implied if the output file has the extension .bed.
    """
    limit_polars_threads(options.threads)
    require_distinct_paths([output, counts], [motifs, sequences, genome, options.background])
    is_bed_format = bed or (output is not None and ".bed" in output.suffixes)
    site_count = 0
    significant_count = 0
    with (
        open_atomic_writer(output) as sites_file,
        open_atomic_writer(counts) if counts else nullcontext() as counts_file,
    ):
        scan = SiteScan(motifs, sequences, genome, options)
        for batch_index, sites in enumerate(scan.iter_tables(cluster, collect_counts=bool(counts))):
            write_sites(sites, sites_file, is_bed_format, include_header=batch_index == 0)
            site_count += len(sites)
            significant_count += int((sites["q-value"] <= _SITE_QVALUE_THRESHOLD).sum())
        if counts_file:
            scan.build_site_counts().write(counts_file)
    log_summary(
        f"{site_count:,} sites have p ≤ {options.pvalue:g}; {significant_count:,} have q ≤ {_SITE_QVALUE_THRESHOLD} "
        "among all the windows of their own motif."
    )


@motifs_app.command(name="compare")
def run_compare(
    motifs: str,
    known: str | None = None,
    *,
    output: OutputPath = None,
    top: int = 5,
    strand: Literal["both", "given"] | None = None,
    species: str | None = None,
) -> None:
    """Identify motifs by comparing them with known motifs.

    Example: `bychance motifs compare MA0139.1 --top 3`

    Parameters
    ----------
    motifs
        A motif file; or comma-separated JASPAR ids, factor names or IUPAC patterns.
    known
        The motifs to compare with, in the same forms. By default the motifs of --species, or else all of JASPAR.
    output
        Output file for the table. Standard output by default.
    top
        Number of matches to list for each motif.
    strand
        Compare both strands, or only the given strand, which is the default for RNA.
    species
        The species or taxon whose known motifs are used, such as human, yeast or plants.
    """
    require_distinct_paths([output], [motifs, known])
    with open_atomic_writer(output) as output_file:
        matches = compare_motifs(motifs, known, top, strand, species)
        write_table(matches, output_file)
    query_count = matches["query"].n_unique()
    identified_count = matches.drop_nulls("query_is")["query"].n_unique()
    log_summary(f"{identified_count:,} of {query_count:,} motifs are like enough to a known one to be named.")


@motifs_app.command(name="convert")
def run_convert(
    motifs: str, /, *, output: OutputPath = None, to: MotifFormat = "meme", species: str | None = None
) -> None:
    """Convert motifs to MEME, JASPAR or HOMER format.

    Example: `bychance motifs convert GATA1,CTCF --to jaspar`

    Parameters
    ----------
    motifs
        A motif file; or comma-separated JASPAR ids, factor names, a taxon or IUPAC patterns.
    output
        Output file for the motifs. Standard output by default.
    to
        Output format.
    species
        The species or taxon in which factor names are looked up.
    """
    require_distinct_paths([output], [motifs])
    with open_atomic_writer(output) as output_file:
        loaded_motifs = load_motifs(motifs, species)
        write_motifs(loaded_motifs, output_file, to)
    log_summary(f"Wrote {format_count(len(loaded_motifs), 'motif')}.")


@motifs_app.command(name="logo")
def run_logo(
    motifs: str, /, *, output: RequiredOutputPath, reverse: Switch = False, species: str | None = None
) -> None:
    """Draw motifs as publication-quality sequence logos.

    Example: `bychance motifs logo CTCF -o ctcf.svg`

    Parameters
    ----------
    motifs
        A motif file; or comma-separated JASPAR ids, factor names or IUPAC patterns.
    output
        Output file for the logos, with the extension .svg, .pdf or .png.
    reverse
        Draw the reverse complement.
    species
        The species or taxon in which factor names are looked up.
    """
    image_format = output.suffix.lower().removeprefix(".")
    require(image_format in _LOGO_FORMATS, f"{output}: -o must have the extension .svg, .pdf or .png")
    require_distinct_paths([output], [motifs])
    with stage_temporary_file(output) as temporary_path:
        figure = plot_logos(motifs, reverse, species)
        figure.savefig(temporary_path, format=image_format, dpi=_LOGO_DPI)
    log_summary(f"Wrote {output}.")
