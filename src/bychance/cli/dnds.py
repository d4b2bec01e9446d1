"""The `bychance dnds` commands."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from bychance.cli.common import (
    FLATTEN_FIELDS,
    ClusterAddress,
    OutputPath,
    ReportOptions,
    RequiredOutputPath,
    limit_polars_threads,
    log_summary,
)
from bychance.cli.reference_options import ExtendedReferenceOptions, ReferenceOptions
from bychance.errors import require
from bychance.selection.options import BinderOptions, CallOptions, CohortOptions, DndsOptions, GenesOptions
lazy from bychance.api.selection.annotate import annotate_mutations
lazy from bychance.api.selection.calls import expand_mutation_inputs
lazy from bychance.api.selection.cohort import OUTPUT_SUFFIXES as COHORT_SUFFIXES
lazy from bychance.api.selection.cohort import dnds_cohort
lazy from bychance.api.selection.dnds import OUTPUT_SUFFIXES as DNDS_SUFFIXES
lazy from bychance.api.selection.dnds import dnds
lazy from bychance.api.selection.genes import OUTPUT_SUFFIXES as GENES_SUFFIXES
lazy from bychance.api.selection.genes import dnds_genes
lazy from bychance.api.selection.hla import hla_regions
lazy from bychance.api.selection.hla_resources import resolve_hla_resources
lazy from bychance.api.selection.reference import build_reference, describe_reference, download_reference
lazy from bychance.formats.intervals import write_bed
lazy from bychance.formats.output_files import build_output_filenames, open_atomic_writer, require_distinct_paths
lazy from bychance.formats.vep import write_vep

dnds_app = App(
    name="dnds",
    help="Measure selection in genes, or in regions of proteins.",
    default_parameter=Parameter(negative=()),
)
_MutationsPath = Annotated[Path, Parameter(name=["--input", "-i"])]
_RegionsPath = Annotated[Path | None, Parameter(name=["--regions", "--bed_file", "-b"])]
_CallableRegionsPath = Annotated[Path | None, Parameter(name="--callable")]
_FilenamePrefix = Annotated[str, Parameter(alias="-n")]


@dataclass(frozen=True, kw_only=True)
class _AliasedDndsOptions(DndsOptions):
    """`DndsOptions` with SOPRANO's flag names as aliases."""

    samples: Annotated[int, Parameter(alias=["--n_samples", "-z"])] = DndsOptions.samples
    seed: Annotated[int, Parameter(alias="-x")] = DndsOptions.seed


@dnds_app.command(name="run")
def run_dnds(
    *,
    mutations: _MutationsPath,
    output: RequiredOutputPath,
    regions: _RegionsPath = None,
    hla: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    binders: Path | None = None,
    name: _FilenamePrefix = "dnds",
    reference_options: Annotated[ExtendedReferenceOptions, FLATTEN_FIELDS] = ExtendedReferenceOptions(),
    random_regions: Annotated[Path | None, Parameter(alias="-m")] = None,
    callable_regions: _CallableRegionsPath = None,
    use_ssb192: bool = False,
    cluster: ClusterAddress = None,
    report_options: Annotated[ReportOptions, FLATTEN_FIELDS] = ReportOptions(),
    options: Annotated[_AliasedDndsOptions, FLATTEN_FIELDS] = _AliasedDndsOptions(),
) -> None:
    """Compare dN/dS inside regions of proteins with dN/dS in the rest of those proteins.

    Example: `bychance dnds run -i tumour.vcf.gz -b epitopes.bed --reference grch38.ref -o results -n tumour`

    Parameters
    ----------
    mutations
        VEP text, VCF, MAF, a table of sample, chr, pos, ref and alt, or a directory of VCFs. Samples are pooled.
    regions
        BED of transcripts, genes or proteins in 0-based residue coordinates; genomic BED; or a table of domains.
    hla
        The patient's alleles, or an HLA typer's output, instead of --regions. Missing resources are downloaded.
    binders
        BED with an allele on each line, or NetMHCpan or MHCflurry output. By default SOPRANO's is downloaded.
    output
        Output directory for NAME.results.tsv and the other files.
    name
        Prefix of the output file names.
    random_regions
        BED, in residue coordinates, of where the null may place the regions. By default anywhere in the same protein.
    callable_regions
        BED of the sequenced parts of the genome. Adds the result row that counts intronic mutations.
    use_ssb192
        SOPRANO's flag for --model 192, the default.
    """
    limit_polars_threads(options.threads)
    require(not use_ssb192 or options.class_count == 192, "specify --use_ssb192 or --model 7, not both")
    require((regions is None) != (hla is None), "specify the regions with exactly one of -b/--regions and --hla")
    inputs = [mutations, regions, binders, *(hla or ()), random_regions, callable_regions]
    inputs += asdict(reference_options).values()
    filenames = build_output_filenames(name, DNDS_SUFFIXES)
    with report_options.open_result_writer(output, filenames, inputs, f"{name}.") as save_result:
        if hla:
            has_local_reference = reference_options.reference or reference_options.fasta
            local_reference = reference_options.resolve_reference() if has_local_reference else None
            download_key = reference_options.get_download_key()
            reference = resolve_hla_resources(
                mutations, options.tumour_sample, hla, bool(binders), local_reference, download_key
            )
        else:
            reference = reference_options.resolve_reference()
        result = dnds(
            mutations,
            regions,
            reference,
            random_regions=random_regions,
            callable_regions=callable_regions,
            hla=hla,
            binders=binders,
            drivers=reference_options.drivers,
            executor=cluster,
            **asdict(options),
        )
        save_result(result, result.write)


@dnds_app.command(name="reference")
def run_reference(
    *,
    output: OutputPath = None,
    cds: Path | None = None,
    genome: Path | None = None,
    gtf: Path | None = None,
    download: str | None = None,
    species: Annotated[str | None, Parameter(alias="-s")] = None,
    release: Annotated[int | None, Parameter(alias="-r")] = None,
    cds_only: bool = False,
    drivers: Path | None = None,
    genetic_code: int = 1,
    mitochondrial_code: int | None = None,
) -> None:
    """Build or download the reference that the other commands read.

    Example: `bychance dnds reference --genome genome.fa.gz --gtf genes.gtf.gz -o my.ref`

    Parameters
    ----------
    output
        Output file. A downloaded reference is also kept in the cache.
    cds
        FASTA of coding sequences. Sufficient for VEP text and for a MAF with VEP's columns.
    genome
        Genome FASTA, plain or compressed.
    gtf
        Gene models for the genome.
    download
        The assembly to download from Ensembl, such as GRCh37 or GRCh38.
    species
        Species to download; by default homo_sapiens.
    release
        Ensembl release to download; by default 110, or 75 for GRCh37.
    cds_only
        Download only the coding sequences, and not the genome.
    drivers
        Transcripts, genes or symbols to exclude from analyses. A human download includes SOPRANO's list.
    genetic_code
        NCBI translation table number.
    mitochondrial_code
        NCBI translation table number for mitochondrial genes. By default the vertebrate mitochondrial code, or another
        if that one gives internal stop codons.
    """
    if download:
        require(not (cds or genome or gtf), "specify --download or local files (--cds, --genome, --gtf), not both")
        require(not mitochondrial_code, "--mitochondrial-code applies only to local files, not to --download")
        reference = download_reference(
            download,
            output,
            species=species,
            release=release,
            cds_only=cds_only,
            drivers=drivers,
            genetic_code=genetic_code,
        )
    else:
        require(not (species or release or cds_only), "--species, --release and --cds-only require --download")
        require(output, "specify the output file with -o")
        reference = build_reference(
            output,
            cds=cds,
            genome=genome,
            gtf=gtf,
            drivers=drivers,
            genetic_code=genetic_code,
            mitochondrial_code=mitochondrial_code,
        )
    print(describe_reference(reference))


@dnds_app.command(name="annotate")
def run_annotate(
    mutations: Annotated[Path, Parameter(name=["--input", "-i", "--source", "-s"])],
    *,
    output: OutputPath = None,
    output_directory: Annotated[Path, Parameter(name=["--folder", "-d"])] = Path(),
    regions: _RegionsPath = None,
    reference_options: Annotated[ReferenceOptions, FLATTEN_FIELDS] = ReferenceOptions(),
    options: Annotated[CallOptions, FLATTEN_FIELDS] = CallOptions(),
) -> None:
    """Write the consequences of substitutions as VEP text.

    Example: `bychance dnds annotate tumour.vcf.gz --reference grch38.ref -o tumour.vep.txt`

    Parameters
    ----------
    mutations
        A VCF, a directory of VCFs, a MAF or a table.
    output
        Output file. Standard output by default.
    output_directory
        The directory that --output is relative to.
    regions
        Annotate only the transcripts that this BED file names.
    """
    output_path = output_directory / output if output else None
    require_distinct_paths([output_path], [*expand_mutation_inputs(mutations), regions, reference_options.reference])
    with open_atomic_writer(output_path) as output_file:
        annotations = annotate_mutations(mutations, reference_options.resolve_reference(), regions, **asdict(options))
        write_vep(annotations, output_file)
    substitution_count = annotations.select("sample", "chrom", "pos", "alt").n_unique()
    log_summary(f"Annotated {substitution_count:,} substitutions in {len(annotations):,} lines.")


@dataclass(frozen=True, kw_only=True)
class _AliasedCohortOptions(CohortOptions):
    """`CohortOptions` with the short flags of `dnds run` as aliases."""

    resamples: Annotated[int, Parameter(alias="-z")] = CohortOptions.resamples
    seed: Annotated[int, Parameter(alias="-x")] = CohortOptions.seed


@dnds_app.command(name="cohort")
def run_cohort(
    *,
    mutations: _MutationsPath,
    output: RequiredOutputPath,
    name: _FilenamePrefix = "cohort",
    regions: _RegionsPath = None,
    hla: Path | None = None,
    binders: Path | None = None,
    groups: Path | None = None,
    patients: Path | None = None,
    callable_regions: _CallableRegionsPath = None,
    reference_options: Annotated[ExtendedReferenceOptions, FLATTEN_FIELDS] = ExtendedReferenceOptions(),
    cluster: ClusterAddress = None,
    report_options: Annotated[ReportOptions, FLATTEN_FIELDS] = ReportOptions(),
    options: Annotated[_AliasedCohortOptions, FLATTEN_FIELDS] = _AliasedCohortOptions(),
) -> None:
    """Pool dN/dS over patients, each with their own regions, and compare groups of patients.

    Example: `bychance dnds cohort -i study.maf -b epitopes.bed --groups arms.tsv --reference grch38.ref -o out`

    Parameters
    ----------
    mutations
        A MAF, a table of sample, chr, pos, ref and alt, a directory of VCFs, or a sample sheet.
    output
        Output directory for NAME.samples.tsv, NAME.pooled.tsv and the other files.
    name
        Prefix of the output file names.
    regions
        BED in residue coordinates for all patients; or a directory with one PATIENT.bed per patient.
    hla
        Table of patients and their alleles, or a directory of HLA typer outputs. A patient's regions are the binders
        of their alleles.
    binders
        BED with an allele on each line, or NetMHCpan or MHCflurry output. By default SOPRANO's is downloaded.
    groups
        Table that maps each patient to a group.
    patients
        Table that maps each sample to a patient, for sample names that are not TCGA barcodes.
    callable_regions
        BED of the parts of the genome that were sequenced in every patient.
    """
    limit_polars_threads(options.threads)
    inputs = [mutations, regions, hla, binders, groups, patients, callable_regions, *asdict(reference_options).values()]
    filenames = build_output_filenames(name, COHORT_SUFFIXES)
    with report_options.open_result_writer(output, filenames, inputs, f"{name}.") as save_result:
        result = dnds_cohort(
            mutations,
            regions,
            reference_options.resolve_reference(),
            drivers=reference_options.drivers,
            executor=cluster,
            hla=hla,
            binders=binders,
            groups=groups,
            patients=patients,
            callable_regions=callable_regions,
            **asdict(options),
        )
        save_result(result, result.write)


@dnds_app.command(name="genes")
def run_genes(
    *,
    mutations: _MutationsPath,
    output: RequiredOutputPath,
    name: _FilenamePrefix = "genes",
    genes: Path | None = None,
    callable_regions: _CallableRegionsPath = None,
    covariates: Path | None = None,
    patients: Path | None = None,
    reference_options: Annotated[ExtendedReferenceOptions, FLATTEN_FIELDS] = ExtendedReferenceOptions(),
    report_options: Annotated[ReportOptions, FLATTEN_FIELDS] = ReportOptions(),
    options: Annotated[GenesOptions, FLATTEN_FIELDS] = GenesOptions(),
) -> None:
    """Find the genes under positive selection in a cohort.

    Example: `bychance dnds genes -i study.maf --reference grch38.ref -o out`

    Parameters
    ----------
    mutations
        A MAF, a table of sample, chr, pos, ref and alt, a directory of VCFs, or a sample sheet.
    output
        Output directory for NAME.genes.tsv and the other files.
    name
        Prefix of the output file names.
    genes
        File of the genes that were sequenced, or that are to be tested.
    callable_regions
        BED of the parts of the genome that were sequenced in every patient.
    covariates
        Table of genes with numeric predictors of their mutation rates, such as expression or replication time.
    patients
        Table that maps each sample to a patient, for sample names that are not TCGA barcodes.
    """
    limit_polars_threads(options.threads)
    inputs = [mutations, genes, covariates, patients, callable_regions, *asdict(reference_options).values()]
    filenames = build_output_filenames(name, GENES_SUFFIXES)
    with report_options.open_result_writer(output, filenames, inputs, f"{name}.") as save_result:
        result = dnds_genes(
            mutations,
            reference_options.resolve_reference(),
            drivers=reference_options.drivers,
            genes=genes,
            covariates=covariates,
            patients=patients,
            callable_regions=callable_regions,
            **asdict(options),
        )
        save_result(result, result.write)


def _resolve_bed_path(output_directory: Path, filename: str | None) -> Path | None:
    """Return `output_directory / filename`, with .bed appended if it lacks that, or None for standard output."""
    if filename is None or filename == "-":
        return None
    if ".bed" not in Path(filename).suffixes:
        filename += ".bed"
    return output_directory / filename


@dnds_app.command(name="hla2ip")
def run_hla2ip(
    *,
    alleles: Annotated[list[str], Parameter(alias="-a", consume_multiple=True)],
    output: Annotated[str | None, Parameter(alias="-o")] = None,
    output_directory: Annotated[Path, Parameter(name=["--folder", "--cache", "-c"])] = Path(),
    restrict: Annotated[list[str] | None, Parameter(alias="-r", consume_multiple=True)] = None,
    excluded: Annotated[list[str] | None, Parameter(alias="-e", consume_multiple=True)] = None,
    binders: Path | None = None,
    reference: Path | None = None,
    options: Annotated[BinderOptions, FLATTEN_FIELDS] = BinderOptions(),
) -> None:
    """Write the regions that one patient's HLA alleles present.

    Example: `bychance dnds hla2ip -a HLA-A0201 B*07:02 --binders binders.bed -o patient`

    Parameters
    ----------
    alleles
        The patient's alleles, or the output file of OptiType, Polysolver, HLA-HD or arcasHLA.
    output
        Output file; .bed is appended if it is missing. Standard output by default.
    output_directory
        The directory that --output is relative to.
    restrict
        Include only these transcripts.
    excluded
        Exclude these transcripts.
    binders
        BED with an allele on each line, or NetMHCpan or MHCflurry output. By default SOPRANO's is downloaded.
    reference
        The reference whose proteins are searched for the predicted peptides.
    """
    output_path = _resolve_bed_path(output_directory, output)
    require_distinct_paths([output_path], [binders, reference, *alleles])
    with open_atomic_writer(output_path) as output_file:
        regions = hla_regions(
            alleles, binders, reference, restrict=restrict or (), exclude=excluded or (), **asdict(options)
        )
        write_bed(regions, output_file)
    transcript_count = regions["transcript"].n_unique()
    log_summary(f"The alleles bind {len(regions):,} regions in {transcript_count:,} transcripts.")
