"""The reference and the downloads that a run from HLA types requires."""

import re
from collections.abc import Iterable
from pathlib import Path

from bychance.api.common.table_inputs import open_table
from bychance.api.selection.calls import expand_mutation_inputs
from bychance.api.selection.hla import DEFAULT_BINDERS_ASSEMBLY, parse_allele_names
from bychance.api.selection.reference import Reference, download_reference, find_cached_reference, load_reference
from bychance.errors import require
from bychance.formats.downloads import (
    BINDERS_DOWNLOAD,
    DRIVERS_DOWNLOAD,
    HUMAN_SPECIES,
    Download,
    EnsemblRelease,
    log_pending_downloads,
)
from bychance.formats.input_files import is_file
from bychance.formats.mutations import find_mutations_header

_ASSEMBLY_PATTERNS = {"GRCh37": r"length=249250621\b", "GRCh38": r"length=248956422\b"}
"""The length of chromosome 1, as a VCF header declares it."""


def _detect_assembly(mutations: Path, tumour_sample: str | None) -> str | None:
    """Return the assembly that the header of the first file of `mutations` implies, or None if it is unknown.

    Parsing the header also rejects an invalid file before anything is downloaded. A pipe is skipped, since it can be
    read only once.
    """
    first_input = expand_mutation_inputs(mutations)[0]
    if not is_file(first_input):
        return None
    table = open_table(first_input, "mutations")
    header = find_mutations_header(table, tumour_sample)
    preamble = "\n".join(table.get_lines_above(header))
    for assembly, pattern in _ASSEMBLY_PATTERNS.items():
        if re.search(pattern, preamble):
            return assembly
    return None


def _list_binder_downloads(reference_label: str) -> list[Download]:
    """Return the default binder table and, unless it is for the reference in use, its release's coding sequences."""
    binders_release = EnsemblRelease.from_options(None, DEFAULT_BINDERS_ASSEMBLY, None)
    downloads = [BINDERS_DOWNLOAD]
    if reference_label != binders_release.label:
        downloads.append(binders_release.get_download("cds"))
    return downloads


def resolve_hla_resources(
    mutations: Path,
    tumour_sample: str | None,
    alleles: Iterable[str],
    has_binders: bool,
    reference: Reference | None,
    release_options: tuple[str | None, str | None, int | None],
) -> Reference:
    """Log everything that `dnds run --hla` has to download, and return the reference to use.

    That is `reference` if it is not None. Otherwise it is the Ensembl release that `release_options` (species,
    assembly, release number) selects, which is downloaded and built unless it is cached; the assembly defaults to the
    one in the header of `mutations`. `has_binders` is whether the user supplied a binder table.
    """
    # Reject invalid allele names before anything is downloaded.
    parse_allele_names(alleles)
    declared_assembly = _detect_assembly(mutations, tumour_sample)
    if reference is not None:
        transcripts = load_reference(reference)
        log_pending_downloads([] if has_binders else _list_binder_downloads(transcripts.label))
        return transcripts

    species, assembly, release_number = release_options
    release = EnsemblRelease.from_options(species, assembly or declared_assembly, release_number)
    require(
        declared_assembly in (None, release.assembly),
        f"{mutations}: is on {declared_assembly} according to its header, but the requested assembly is "
        f"{release.assembly}",
    )
    is_human = release.species == HUMAN_SPECIES
    require(is_human or has_binders, f"the default binders are human; for {release.species}, specify --binders")
    reference_path = release.get_reference_path()
    is_cached = any(reference_path.parent.glob(f"{reference_path.stem}.*"))
    downloads = []
    if not is_cached:
        if is_human:
            downloads.append(DRIVERS_DOWNLOAD)
        downloads += [release.get_download("gtf"), release.get_download("dna")]
    if not has_binders:
        downloads += _list_binder_downloads(release.label)
    log_pending_downloads(downloads)
    if is_cached:
        return find_cached_reference(release.species, release.assembly, release.release_number)
    return download_reference(release.assembly, species=release.species, release=release.release_number)
