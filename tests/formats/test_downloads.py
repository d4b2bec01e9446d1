"""Tests of download validation and caching against a loopback mirror, and of Ensembl release resolution."""

import gzip
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from genes import SyntheticDataset

import bychance
from bychance import InputError
from bychance.api.selection.reference import find_cached_reference, load_reference
from bychance.formats.downloads import DRIVERS_DOWNLOAD, Download, DownloadServer, EnsemblRelease

DRIVERS_PATH = "data/aux_soprano/genes2exclude.txt"
CDS_PATH = "release-110/fasta/homo_sapiens/cds/Homo_sapiens.GRCh38.cds.all.fa.gz"
GENOME_PATH = "release-110/fasta/homo_sapiens/dna/Homo_sapiens.GRCh38.dna.primary_assembly.fa.gz"
GTF_PATH = "release-110/gtf/homo_sapiens/Homo_sapiens.GRCh38.110.gtf.gz"
ERROR_PAGE = b"<!DOCTYPE html>\n<html><body>Please sign in</body></html>\n"
TRUNCATED_GZIP = gzip.compress(b">a\nACGT\n")[:-6]


@pytest.fixture
def serve_file(tmp_path, monkeypatch):
    """Start a loopback mirror with an empty cache. Yield a function that adds a file to it and returns its base URL."""
    document_root = tmp_path / "www"
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=document_root)) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        base_url = f"http://127.0.0.1:{server.server_port}"
        for variable in ("BYCHANCE_ENSEMBL_URL", "BYCHANCE_SOPRANO_URL"):
            monkeypatch.setenv(variable, base_url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("BYCHANCE_CACHE", str(tmp_path / "cache"))

        def add_file(relative_path, content):
            """Serve the bytes `content` at `relative_path`, and return the mirror's base URL."""
            path = document_root / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            return base_url

        yield add_file
        server.shutdown()


@pytest.mark.parametrize("content", [ERROR_PAGE, b"", b"Not found\n", gzip.compress(ERROR_PAGE), TRUNCATED_GZIP])
def test_fetch_file_rejects_invalid_content_without_caching_it(serve_file, tmp_path, content):
    cds_download = EnsemblRelease.from_options(None, None, None).get_download("cds")
    for relative_path, download in ((DRIVERS_PATH, DRIVERS_DOWNLOAD), (CDS_PATH, cds_download)):
        serve_file(relative_path, content)
        with pytest.raises(InputError, match="corrupt file or an error page"):
            download.fetch_file()
    cached_files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert not cached_files


def test_fetch_file_replaces_cached_error_page(serve_file):
    serve_file(DRIVERS_PATH, b"ENST003\n")
    cache_path = DRIVERS_DOWNLOAD.fetch_file()
    cache_path.write_bytes(ERROR_PAGE)
    assert DRIVERS_DOWNLOAD.fetch_file().read_bytes() == b"ENST003\n"


def test_fetch_file_raises_on_hash_mismatch_but_only_warns_for_mirror(serve_file, tmp_path, caplog):
    server = DownloadServer(mirror_variable="NO_MIRROR", default_url=serve_file("list.txt", b"ENST003\n"))
    expected_hash = subprocess.check_output(["git", "hash-object", tmp_path / "www/list.txt"], text=True).strip()
    with pytest.raises(InputError, match="wrong checksum"):
        Download(server, "list.txt", b"ENST", "0" * 40).fetch_file()
    assert Download(server, "list.txt", b"ENST", expected_hash).fetch_file().read_bytes() == b"ENST003\n"

    serve_file(DRIVERS_PATH, b"ENST003\n")
    DRIVERS_DOWNLOAD.fetch_file()
    assert "differs from SOPRANO's" in caplog.text


@pytest.mark.parametrize(
    ("species", "assembly", "release_number", "expected_label"),
    [
        (None, "hg38", None, "homo_sapiens GRCh38, Ensembl 110"),
        ("Human", "GRCh38.p14", 112, "homo_sapiens GRCh38, Ensembl 112"),
        (None, "HG19", 110, "homo_sapiens GRCh37, Ensembl 75"),
        (None, "mm10", None, "mus_musculus GRCm38, Ensembl 102"),
        (None, "GRCm39", None, "mus_musculus GRCm39, Ensembl 110"),
        ("mouse", None, None, "mus_musculus GRCm39, Ensembl 110"),
        ("Sus scrofa", "Sscrofa11.1", None, "sus_scrofa Sscrofa11.1, Ensembl 110"),
    ],
)
def test_ensembl_release_infers_unspecified_options(species, assembly, release_number, expected_label):
    assert EnsemblRelease.from_options(species, assembly, release_number).label == expected_label


@pytest.mark.parametrize(
    ("species", "assembly", "release_number", "expected_message"),
    [
        (None, "T2T-CHM13", None, "specify one of GRCh38"),
        ("mouse", "mm9", None, "specify one of GRCh38"),
        ("sus_scrofa", None, None, "specify one of GRCh38"),
        ("homo_sapiens", "mm10", None, "is an assembly of mus_musculus"),
        (None, "mm10", 110, "releases 68 to 102"),
        (None, "hg38", 75, "76 and later"),
    ],
)
def test_ensembl_release_rejects_unresolvable_options(species, assembly, release_number, expected_message):
    with pytest.raises(InputError, match=expected_message):
        EnsemblRelease.from_options(species, assembly, release_number)


def test_download_reference_caches_each_variant_separately(serve_file, tmp_path):
    dataset = SyntheticDataset(gene_count=4)
    serve_file(DRIVERS_PATH, b"ENST003\n")
    serve_file(CDS_PATH, gzip.compress(dataset.cds.encode()))
    serve_file(GENOME_PATH, gzip.compress(dataset.fasta.encode()))
    serve_file(GTF_PATH, gzip.compress(dataset.gtf.encode()))
    custom_drivers_path = tmp_path / "mine.txt"
    custom_drivers_path.write_text("ENST001\n")

    bychance.download_reference("hg38", cds_only=True)
    assert load_reference(find_cached_reference(None, None, None)).models is None

    bychance.download_reference("hg38", drivers=custom_drivers_path)
    with pytest.raises(InputError, match="several references"):
        find_cached_reference(None, None, None)

    bychance.download_reference("hg38")
    full_reference_bytes = find_cached_reference(None, "GRCh38", None).read_bytes()
    output_path = tmp_path / "copy"
    bychance.download_reference("hg38", output_path, cds_only=True, drivers=custom_drivers_path)
    assert find_cached_reference(None, "GRCh38", None).read_bytes() == full_reference_bytes
    assert load_reference(output_path).table.filter("driver")["id"].to_list() == ["ENST001"]
