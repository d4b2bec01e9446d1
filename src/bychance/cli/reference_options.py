"""The flags with which the `dnds` commands select a reference."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, override

from cyclopts import Parameter

from bychance.errors import require
lazy from bychance.api.selection.reference import Reference, find_cached_reference


@dataclass(frozen=True, kw_only=True)
class ReferenceOptions:
    """Selects a reference file, or a downloaded reference by its assembly.

    Parameters
    ----------
    reference
        A file from `bychance dnds reference`. By default the downloaded reference that the next options select.
    assembly
        Assembly of a downloaded reference; by default GRCh38.
    """

    reference: Path | None = None
    assembly: Annotated[str | None, Parameter(alias="-a")] = None

    def get_download_key(self) -> tuple[str | None, str | None, int | None]:
        """Return `(species, assembly, release)` of the downloaded reference, with None for each default."""
        return None, self.assembly, None

    def resolve_reference(self) -> Reference:
        """Return the `--reference` path, or else the cached download that the other options select."""
        download_key = self.get_download_key()
        require(
            not (self.reference and any(download_key)),
            "specify --reference or a downloaded reference (--species, --assembly, --release), not both",
        )
        return self.reference or find_cached_reference(*download_key)


@dataclass(frozen=True, kw_only=True)
class ExtendedReferenceOptions(ReferenceOptions):
    """Also selects a download by species and release, or a FASTA file, and can override the known drivers.

    Parameters
    ----------
    species
        Species of a downloaded reference; by default homo_sapiens.
    release
        Ensembl release of a downloaded reference; by default 110, or 75 for GRCh37.
    fasta
        FASTA of coding sequences to use as the reference, for annotated mutations.
    drivers
        Known drivers, instead of the reference's own list: transcripts, genes, or the table from `dnds genes`.
    """

    species: Annotated[str | None, Parameter(alias="-s")] = None
    release: Annotated[int | None, Parameter(alias="-r")] = None
    fasta: Annotated[Path | None, Parameter(alias="-f")] = None
    drivers: Path | None = None

    @override
    def get_download_key(self) -> tuple[str | None, str | None, int | None]:
        """Return `(species, assembly, release)` of the downloaded reference, with None for each default."""
        return self.species, self.assembly, self.release

    @override
    def resolve_reference(self) -> Reference:
        """Return the `--fasta` or `--reference` path, or else the cached download that the other options select."""
        require(not (self.reference and self.fasta), "specify --reference or -f/--fasta, not both")
        return self.fasta or super().resolve_reference()
