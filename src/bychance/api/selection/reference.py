"""Building, downloading, finding and loading the reference of `dnds`."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

from bychance.api.common.fork_guard import guard_against_fork
from bychance.api.common.sequence_inputs import SequenceInput, read_chromosomes, read_sequence_batch
from bychance.errors import InputError, format_count, format_truncated_list, require, warn
from bychance.formats.downloads import DRIVERS_DOWNLOAD, HUMAN_SPECIES, EnsemblRelease
from bychance.formats.gene_tables import read_drivers
from bychance.formats.gtf import read_gtf
from bychance.formats.input_files import FilePath, is_file
from bychance.formats.output_files import ensure_output_directory, require_distinct_paths, stage_temporary_file
from bychance.formats.reference import read_reference, write_reference
from bychance.selection.options import DRIVER_QVALUE_THRESHOLD
from bychance.selection.reference.build import build_from_coding_sequences, build_from_gene_models, mark_driver_genes
from bychance.sequences.alphabet import DNA
from bychance.sequences.genetic_code import build_codon_table
from bychance.sequences.transcripts import Transcripts

Reference = FilePath | Transcripts
"""The file or the return value of `build_reference`, or a FASTA file of coding sequences."""

_STANDARD_GENETIC_CODE = 1
_DRIVER_HASH_LENGTH = 8
_ZIP_SIGNATURE = b"PK"


@dataclass(frozen=True, kw_only=True)
class _ReferenceInputs:
    """The inputs of a reference: either `cds`, or `genome` and `gtf`. The genetic codes are NCBI IDs."""

    cds: SequenceInput | None
    genome: SequenceInput | None
    gtf: FilePath | None
    drivers: FilePath | None
    genetic_code: int
    mitochondrial_code: int | None = None
    label: str | None = None
    """The reference's name in messages. By default it is derived from the file names."""


def _get_input_name(input_value: object, default_name: str) -> str:
    """Return the file name of `input_value` if it is a file, and otherwise `default_name`."""
    return Path(input_value).name if is_file(input_value) else default_name


def apply_driver_list(reference: Transcripts, drivers: FilePath | None) -> Transcripts:
    """Return `reference` with its driver genes replaced by those in the file `drivers`, if that is specified."""
    if drivers is None:
        return reference
    driver_names = read_drivers(drivers, DRIVER_QVALUE_THRESHOLD)
    if not driver_names:
        warn(
            f"{drivers}: lists no gene, or none with q < {DRIVER_QVALUE_THRESHOLD:g}, so no gene is marked as a driver"
        )
    return mark_driver_genes(reference, driver_names, str(drivers))


def _build_transcripts(inputs: _ReferenceInputs) -> Transcripts:
    """Read the coding sequences, or the genome and the GTF, and build the transcripts with their drivers marked."""
    codon_table = build_codon_table(inputs.genetic_code)
    if inputs.cds is not None:
        records = read_sequence_batch(inputs.cds, "cds")
        empty_titles = [title for title, bases in zip(records.titles, records.sequences, strict=True) if not bases]
        if empty_titles:
            warn(f"{records.source}: excluded records with no bases ({format_truncated_list(empty_titles)})")
        sequences = records.drop_empty_records().pack(DNA, "specify coding sequences as DNA")
        label = inputs.label or _get_input_name(inputs.cds, "the coding sequences")
        transcripts = build_from_coding_sequences(sequences, codon_table, label, inputs.mitochondrial_code)
    else:
        assert inputs.genome is not None
        assert inputs.gtf is not None
        genome_name = _get_input_name(inputs.genome, "the genome")
        gtf_name = _get_input_name(inputs.gtf, "the GTF")
        label = inputs.label or f"{genome_name} with {gtf_name}"
        transcripts = build_from_gene_models(
            read_gtf(inputs.gtf), read_chromosomes(inputs.genome), codon_table, label, inputs.mitochondrial_code
        )
    return apply_driver_list(transcripts, inputs.drivers)


def _build_and_save(inputs: _ReferenceInputs, output_path: FilePath) -> Transcripts:
    """Build a reference and write it atomically to `output_path`, which is validated before the build starts."""
    require_distinct_paths([output_path], [inputs.cds, inputs.genome, inputs.gtf, inputs.drivers])
    with stage_temporary_file(output_path) as temporary_path:
        reference = _build_transcripts(inputs)
        write_reference(reference, temporary_path)
    return reference


@guard_against_fork()
def build_reference(
    output: FilePath | None = None,
    *,
    cds: SequenceInput | None = None,
    genome: SequenceInput | None = None,
    gtf: FilePath | None = None,
    drivers: FilePath | None = None,
    genetic_code: int = 1,
    mitochondrial_code: int | None = None,
) -> Transcripts:
    """Build and return the reference for the dN/dS analyses, and save it to `output` if that is specified.

    Specify either the coding sequences as `cds`, or a `genome` and its `gtf`. `drivers` lists the transcripts, genes
    or symbols that the analyses exclude. `genetic_code` and `mitochondrial_code` are NCBI genetic code IDs.
    """
    has_only_cds = cds is not None and genome is None and gtf is None
    has_only_gene_models = cds is None and genome is not None and gtf is not None
    require(has_only_cds or has_only_gene_models, "specify either --cds, or --genome and --gtf, or --download")
    inputs = _ReferenceInputs(
        cds=cds,
        genome=genome,
        gtf=gtf,
        drivers=drivers,
        genetic_code=genetic_code,
        mitochondrial_code=mitochondrial_code,
    )
    return _build_transcripts(inputs) if output is None else _build_and_save(inputs, output)


def _build_variant_tags(cds_only: bool, genetic_code: int, drivers: FilePath | None) -> list[str]:
    """Return the file name tags that distinguish a cached reference with these options from the default one."""
    tags = []
    if cds_only:
        tags.append("cds")
    if genetic_code != _STANDARD_GENETIC_CODE:
        tags.append(f"code-{genetic_code}")
    if drivers is not None:
        content = Path(drivers).read_bytes() if is_file(drivers) else str(drivers).encode()
        tags.append(f"drivers-{hashlib.sha256(content).hexdigest()[:_DRIVER_HASH_LENGTH]}")
    return tags


def _download_to_cache(
    ensembl_release: EnsemblRelease, cds_only: bool, drivers: FilePath | None, genetic_code: int
) -> Transcripts:
    """Download the files of `ensembl_release`, build a reference from them, and save it in the cache.

    For humans, `drivers` defaults to SOPRANO's driver list.
    """
    variant_tags = _build_variant_tags(cds_only, genetic_code, drivers)
    if drivers is None and ensembl_release.species == HUMAN_SPECIES:
        drivers = DRIVERS_DOWNLOAD.fetch_file()
    file_types = ("cds",) if cds_only else ("gtf", "dna")
    paths = {file_type: ensembl_release.get_download(file_type).fetch_file() for file_type in file_types}
    inputs = _ReferenceInputs(
        cds=paths.get("cds"),
        genome=paths.get("dna"),
        gtf=paths.get("gtf"),
        drivers=drivers,
        genetic_code=genetic_code,
        label=ensembl_release.label,
    )
    cache_path = ensembl_release.get_reference_path(*variant_tags)
    with ensure_output_directory(cache_path.parent):
        reference = _build_and_save(inputs, cache_path)
    if variant_tags and ensembl_release.get_reference_path().exists():
        logger = logging.getLogger("bychance")
        logger.info("-a still selects the full reference; to use this one, specify --reference %s", cache_path)
    return reference


@guard_against_fork()
def download_reference(
    assembly: str,
    output: FilePath | None = None,
    *,
    species: str | None = None,
    release: int | None = None,
    cds_only: bool = False,
    drivers: FilePath | None = None,
    genetic_code: int = 1,
) -> Transcripts:
    """Download Ensembl's files for `assembly`, then build, cache and return a reference.

    The reference is also saved to `output` if that is specified. With `cds_only` it has no gene models. For humans,
    `drivers` defaults to SOPRANO's driver list.
    """
    ensembl_release = EnsemblRelease.from_options(species, assembly, release)
    if output is None:
        return _download_to_cache(ensembl_release, cds_only, drivers, genetic_code)
    require_distinct_paths([output], [drivers])
    with stage_temporary_file(output) as temporary_path:
        reference = _download_to_cache(ensembl_release, cds_only, drivers, genetic_code)
        write_reference(reference, temporary_path)
    return reference


def find_cached_reference(species: str | None, assembly: str | None, release: int | None) -> Path:
    """Return the path of a release's cached reference: the default one, or else its only variant.

    The default reference has gene models and the default driver list. Raise `InputError` if it is absent and there is
    not exactly one variant.
    """
    ensembl_release = EnsemblRelease.from_options(species, assembly, release)
    default_path = ensembl_release.get_reference_path()
    if default_path.exists():
        return default_path
    variant_paths = sorted(default_path.parent.glob(ensembl_release.get_reference_path("*").name))
    if len(variant_paths) == 1:
        return variant_paths[0]
    if variant_paths:
        path_list = ", ".join(map(str, variant_paths))
        raise InputError(
            f"several references of {ensembl_release.label} are cached: specify one with --reference: {path_list}"
        )
    download_command = f"bychance dnds reference --download {ensembl_release.assembly}"
    if ensembl_release.species != HUMAN_SPECIES:
        download_command += f" -s {ensembl_release.species}"
    if release is not None:
        download_command += f" -r {ensembl_release.release_number}"
    raise InputError(f"no reference: specify --reference, or first run `{download_command}`")


def load_reference(reference: Reference) -> Transcripts:
    """Return `reference` as `Transcripts`: unchanged, read from a reference file, or built from a CDS FASTA file."""
    if isinstance(reference, Transcripts):
        return reference
    if not is_file(reference):
        return build_reference(cds=Path(reference))
    with Path(reference).open("rb") as handle:
        is_archive = handle.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE
    return read_reference(reference) if is_archive else build_reference(cds=reference)


def describe_reference(reference: Transcripts) -> str:
    """Return one sentence with the reference's transcript count, whether it has gene models, and its driver count."""
    transcript_text = format_count(len(reference), "transcript")
    models_text = "with gene models" if reference.models else "without gene models, so for annotated mutations only"
    driver_count = int(reference.table["driver"].sum())
    driver_text = format_count(driver_count, "is", "are") if driver_count else "none is"
    return f"{reference.label}: {transcript_text}, {models_text}; {driver_text} on the driver list."
