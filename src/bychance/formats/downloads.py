"""Download files from Ensembl and from SOPRANO's repository, validate them, and store them in the cache."""

import hashlib
import logging
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple, Self
from urllib.request import Request, urlopen

from rich.filesize import decimal
lazy import pooch

from bychance.cache import get_cache_root
from bychance.errors import InputError, require, warn
from bychance.formats.input_files import open_bytes
from bychance.formats.output_files import ensure_output_directory, stage_temporary_file
from bychance.progress import Stage, track_stage

HUMAN_SPECIES = "homo_sapiens"
_MOUSE_SPECIES = "mus_musculus"
_ZEBRAFISH_SPECIES = "danio_rerio"
_SPECIES_BY_COMMON_NAME = {"human": HUMAN_SPECIES, "mouse": _MOUSE_SPECIES, "zebrafish": _ZEBRAFISH_SPECIES}

_LAST_GRCH37_RELEASE = 75
_DEFAULT_RELEASE = 110
_RELEASE_UPPER_BOUND = 1000
"""The end of the release range of an assembly that is still current."""

_FASTA_PATTERN = rb"\A>"
_GTF_PATTERN = rb"(?m)^([^\t\n]*\t){8}"
_TRANSCRIPT_ID_PATTERN = rb"(?m)\bENST\d"

_CHUNK_SIZE_BYTES = 1 << 20
_VALIDATED_PREFIX_BYTES = 1 << 16
_DOWNLOAD_TIMEOUT_SECONDS = 60
_HEAD_REQUEST_TIMEOUT_SECONDS = 20
_RETRY_HINT = "try again, or download it manually and specify the file"


class DownloadServer(NamedTuple):
    """A base URL, and the environment variable that overrides it with the URL of a mirror."""

    mirror_variable: str
    default_url: str

    @property
    def mirror_url(self) -> str | None:
        return os.environ.get(self.mirror_variable)


_ENSEMBL_SERVER = DownloadServer("BYCHANCE_ENSEMBL_URL", "https://ftp.ensembl.org/pub")
_SOPRANO_SERVER = DownloadServer(
    "BYCHANCE_SOPRANO_URL",
    "https://github.com/instituteofcancerresearch/SOPRANO/raw/938604eaea4b862ec8554d99263b0dd5fbe5f18b",
)


class _Assembly(NamedTuple):
    """A genome assembly, and the Ensembl releases that contain it."""

    species: str
    name: str
    ucsc_name: str
    releases: range


_KNOWN_ASSEMBLIES = (
    _Assembly(HUMAN_SPECIES, "GRCh38", "hg38", range(76, _RELEASE_UPPER_BOUND)),
    _Assembly(HUMAN_SPECIES, "GRCh37", "hg19", range(55, _LAST_GRCH37_RELEASE + 1)),
    _Assembly(_MOUSE_SPECIES, "GRCm39", "mm39", range(103, _RELEASE_UPPER_BOUND)),
    _Assembly(_MOUSE_SPECIES, "GRCm38", "mm10", range(68, 103)),
    _Assembly(_ZEBRAFISH_SPECIES, "GRCz11", "danrer11", range(92, _RELEASE_UPPER_BOUND)),
)
"""The first assembly of each species is its default."""
_KNOWN_SPECIES = {assembly.species for assembly in _KNOWN_ASSEMBLIES}


class _ProgressBarAdapter:
    """Implements Pooch's progress bar interface by updating a `Stage`. Pooch sets `total` to the size in bytes."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.total = 0

    def update(self, byte_count: int) -> None:
        """Record that `byte_count` more bytes have been downloaded."""
        self._stage.total_count = self.total
        self._stage.completed_count += byte_count

    def reset(self) -> None:
        self._stage.completed_count = 0

    def close(self) -> None:
        pass


def _download_url(url: str, output_path: Path, progress_label: str) -> None:
    """Download the HTTP or FTP `url` to `output_path`. Raise `InputError` if the transfer fails."""
    logging.getLogger("bychance").info("downloading %s", url)
    downloader_class = pooch.FTPDownloader if url.startswith("ftp:") else pooch.HTTPDownloader
    try:
        with track_stage(progress_label, 0) as stage:
            downloader = downloader_class(
                progressbar=_ProgressBarAdapter(stage), chunk_size=_CHUNK_SIZE_BYTES, timeout=_DOWNLOAD_TIMEOUT_SECONDS
            )
            downloader(url, str(output_path), None)
    except OSError as error:
        response = getattr(error, "response", None)
        status_code = getattr(response, "status_code", None)
        reason = f"status {status_code}" if status_code else error.strerror or type(error).__name__
        raise InputError(f"{url}: cannot be downloaded ({reason}); {_RETRY_HINT}") from None


def _has_expected_content(path: Path, content_pattern: bytes, read_to_end: bool) -> bool:
    """Return whether `path` is readable, is not HTML, and matches the regex `content_pattern` near its start.

    If `read_to_end`, decompress the entire file, which verifies its gzip checksum.
    """
    try:
        with open_bytes(path) as handle:
            prefix = handle.read(_VALIDATED_PREFIX_BYTES)
            while read_to_end and handle.read(_CHUNK_SIZE_BYTES):
                pass
    except InputError:
        return False
    is_html = prefix.lstrip().startswith(b"<")
    return bool(re.search(content_pattern, prefix)) and not is_html


def _compute_git_hash(path: Path) -> str:
    """Return the SHA-1 of the file as a git blob, as `git hash-object` does. A commit pins this hash."""
    blob_header = b"blob %d\0" % path.stat().st_size
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, lambda: hashlib.sha1(blob_header)).hexdigest()


class Download(NamedTuple):
    """A remote file that is downloaded once and then read from the cache."""

    server: DownloadServer
    relative_path: str
    """The path below both the server's base URL and the cache's `downloads` directory."""
    content_pattern: bytes
    """A regex that the start of the decompressed file must match."""
    git_hash: str | None = None
    """The expected git blob hash, if the file is pinned to a commit."""

    @property
    def url(self) -> str:
        base_url = self.server.mirror_url or self.server.default_url
        return f"{base_url.rstrip('/')}/{self.relative_path}"

    @property
    def cache_path(self) -> Path:
        return get_cache_root() / "downloads" / self.relative_path

    @property
    def is_cached(self) -> bool:
        """Whether the cache has the file, and its start matches `content_pattern`."""
        return _has_expected_content(self.cache_path, self.content_pattern, read_to_end=False)

    def fetch_size(self) -> int | None:
        """Return the file's size in bytes from a HEAD request, or None if the server does not report it."""
        try:
            with urlopen(Request(self.url, method="HEAD"), timeout=_HEAD_REQUEST_TIMEOUT_SECONDS) as response:
                return int(response.headers["Content-Length"])
        except OSError, HTTPException, TypeError, ValueError:
            return None

    def fetch_file(self) -> Path:
        """Return the file's path in the cache, after downloading and validating it if it is not there.

        Invalid content raises `InputError`. So does a mismatch of `git_hash`, which is only a warning for a mirror.
        """
        url = self.url
        cache_path = self.cache_path
        if self.is_cached:
            return cache_path
        with ensure_output_directory(cache_path.parent), stage_temporary_file(cache_path) as temporary_path:
            _download_url(url, temporary_path, cache_path.name)
            require(
                _has_expected_content(temporary_path, self.content_pattern, read_to_end=True),
                f"{url}: returned a corrupt file or an error page, which was not cached; {_RETRY_HINT}",
            )
            if self.git_hash and _compute_git_hash(temporary_path) != self.git_hash:
                require(
                    self.server.mirror_url,
                    f"{url}: returned a file with the wrong checksum (expected git hash {self.git_hash}), "
                    f"which was not cached; {_RETRY_HINT}",
                )
                warn(f"the mirror's {cache_path.name} differs from SOPRANO's; delete {cache_path} to download it again")
        return cache_path


DRIVERS_DOWNLOAD = Download(
    _SOPRANO_SERVER,
    "data/aux_soprano/genes2exclude.txt",
    _TRANSCRIPT_ID_PATTERN,
    "90ab896539926e9c5e140d649b952b38b7d12567",
)
BINDERS_DOWNLOAD = Download(
    _SOPRANO_SERVER,
    "data/aux_immunopeptidome/allhlaBinders_exprmean1.IEDBpeps.bed",
    _TRANSCRIPT_ID_PATTERN,
    "71badbbd16443495945aa1dfcb99a07c0f2403b6",
)


def log_pending_downloads(downloads: Iterable[Download]) -> None:
    """Log the names and sizes of those `downloads` that are not in the cache, and their total size."""
    size_by_filename = {
        download.cache_path.name: download.fetch_size() for download in downloads if not download.is_cached
    }
    if not size_by_filename:
        return
    known_sizes = [size for size in size_by_filename.values() if size is not None]
    total_size_text = decimal(sum(known_sizes))
    if len(known_sizes) < len(size_by_filename):
        total_size_text = f"at least {total_size_text}"
    file_list = ""
    for filename, size in size_by_filename.items():
        size_text = "size unknown" if size is None else decimal(size)
        file_list += f"\n  {filename}: {size_text}"
    logger = logging.getLogger("bychance")
    logger.info("%s must be downloaded first, once, to %s:%s", total_size_text, get_cache_root(), file_list)


def _find_known_assembly(species: str | None, assembly_name: str | None) -> _Assembly | None:
    """Look up `assembly_name`, an Ensembl or UCSC name with an optional patch suffix, in `_KNOWN_ASSEMBLIES`.

    Without `assembly_name`, return the default assembly of `species`, or of human if that is unspecified too.
    """
    if assembly_name:
        base_name = re.sub(r"\.p\d+$", "", assembly_name.lower())
        matches = (known for known in _KNOWN_ASSEMBLIES if base_name in (known.name.lower(), known.ucsc_name))
    else:
        matches = (known for known in _KNOWN_ASSEMBLIES if known.species == (species or HUMAN_SPECIES))
    return next(matches, None)


def _resolve_release_number(assembly: _Assembly, requested_release: int | None) -> int:
    """Return `requested_release`, or the default release capped at the last one that contains `assembly`.

    Raise `InputError` if that release does not contain `assembly`.
    """
    first_release = assembly.releases[0]
    last_release = assembly.releases[-1]
    release_number = requested_release or _DEFAULT_RELEASE
    # SOPRANO's commands specify release 110 even with GRCh37, so for that assembly an explicit release is capped too.
    if not requested_release or assembly.name == "GRCh37":
        release_number = min(release_number, last_release)
    if last_release < _DEFAULT_RELEASE:
        valid_releases = f"{first_release} to {last_release}"
    else:
        valid_releases = f"{first_release} and later"
    require(
        release_number in assembly.releases,
        f"Ensembl release {release_number} does not contain {assembly.name}; specify one of releases {valid_releases}",
    )
    return release_number


@dataclass(frozen=True)
class EnsemblRelease:
    """One genome assembly in one Ensembl release."""

    species: str
    assembly: str
    release_number: int

    @classmethod
    def from_options(cls, species: str | None, assembly: str | None, release_number: int | None) -> Self:
        """Validate the user's options and fill in those that are None.

        A known assembly of human, mouse or zebrafish determines the species and the valid releases. Any other needs
        both `species` and `assembly`, spelled as in Ensembl.

        >>> EnsemblRelease.from_options(None, "mm10", None).label
        'mus_musculus GRCm38, Ensembl 102'
        """
        if species:
            species = species.strip().lower().replace(" ", "_")
            species = _SPECIES_BY_COMMON_NAME.get(species, species)
        for name in filter(None, (species, assembly)):
            require(re.fullmatch(r"\w[\w.-]*", name), f"{name!r} is not a valid Ensembl species or assembly name")
        known_assembly = _find_known_assembly(species, assembly)
        if known_assembly is None:
            # An older assembly of a known species exists only in older releases, so the release must be explicit.
            is_release_missing = species in _KNOWN_SPECIES and not release_number
            if not species or not assembly or is_release_missing:
                known_names = ", ".join(known.name for known in _KNOWN_ASSEMBLIES)
                raise InputError(
                    f"{assembly or species}: specify one of {known_names}; or specify the Ensembl names of a species "
                    "(-s) and its assembly, and a release (-r) that contains it"
                )
            return cls(species, assembly, release_number or _DEFAULT_RELEASE)
        require(
            species in (None, known_assembly.species),
            f"{known_assembly.name} is an assembly of {known_assembly.species}, not of {species}",
        )
        return cls(known_assembly.species, known_assembly.name, _resolve_release_number(known_assembly, release_number))

    @property
    def label(self) -> str:
        return f"{self.species} {self.assembly}, Ensembl {self.release_number}"

    def get_reference_path(self, *variant_tags: str) -> Path:
        """Return the cache path of a reference built from this release.

        `variant_tags` are added to the file name, to distinguish a variant from the full, default reference.
        """
        filename = ".".join([self.species, self.assembly, str(self.release_number), *variant_tags, "ref"])
        return get_cache_root() / "references" / filename

    def get_download(self, file_type: str) -> Download:
        """Return the `Download` of this release's file of `file_type`: `cds`, `dna` (the genome) or `gtf`."""
        assembly_stem = f"{self.species.capitalize()}.{self.assembly}"
        release_stem = f"{assembly_stem}.{self.release_number}"
        fasta_stem = release_stem if self.release_number <= _LAST_GRCH37_RELEASE else assembly_stem
        fasta_prefix = f"fasta/{self.species}/{file_type}/{fasta_stem}.{file_type}"
        genome_scope = "primary_assembly" if self.species in _KNOWN_SPECIES else "toplevel"
        path_by_file_type = {
            "cds": f"{fasta_prefix}.all.fa.gz",
            "dna": f"{fasta_prefix}.{genome_scope}.fa.gz",
            "gtf": f"gtf/{self.species}/{release_stem}.gtf.gz",
        }
        relative_path = f"release-{self.release_number}/{path_by_file_type[file_type]}"
        content_pattern = _GTF_PATTERN if file_type == "gtf" else _FASTA_PATTERN
        return Download(_ENSEMBL_SERVER, relative_path, content_pattern)
