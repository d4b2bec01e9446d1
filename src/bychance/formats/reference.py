"""Read and write the `dnds` reference: a NumPy .npz archive of a JSON header, Parquet tables and bit-packed bases."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bychance.errors import InputError, require
from bychance.formats.input_files import FilePath
from bychance.sequences.alphabet import CodeArray
from bychance.sequences.genome import Genome, pack_bit_planes, unpack_bit_planes
from bychance.sequences.transcripts import GeneModels, Transcripts

VERSION = 2
"""The version of the file format. Version 1 has no protein IDs and no mitochondrial genetic code."""
_FILE_KIND = "bychance reference"
_BLOCK_KEY_PREFIX = "block"
_BUILD_HINT = "build one with `bychance dnds reference`"


def _serialize_table(table: pl.DataFrame) -> CodeArray:
    """Return `table` as the bytes of a Parquet file, in a uint8 array."""
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def _deserialize_table(parquet_bytes: CodeArray) -> pl.DataFrame:
    return pl.read_parquet(parquet_bytes.tobytes())


def write_reference(reference: Transcripts, path: FilePath) -> None:
    """Write `reference` to `path` as a compressed .npz archive, with its gene models and genome if it has them."""
    models = reference.models
    header = {
        "kind": _FILE_KIND,
        "version": VERSION,
        "label": reference.label,
        "amino_acids": reference.codon_table,
        "mitochondrial_amino_acids": reference.mitochondrial_codon_table,
        "chromosomes": models.genome.chromosomes if models else None,
    }
    arrays: dict[str, Any] = {
        "header": np.array(json.dumps(header)),
        "transcripts": _serialize_table(reference.table),
        "offsets": reference.offsets,
        "codes": pack_bit_planes(reference.codes),
    }
    if models:
        arrays["exons"] = _serialize_table(models.exons)
        arrays["coding"] = _serialize_table(models.cds_segments)
        for block_index, bit_planes in models.genome.blocks.items():
            arrays[f"{_BLOCK_KEY_PREFIX}{block_index}"] = bit_planes
    with Path(path).open("wb") as handle:
        np.savez_compressed(handle, **arrays)


@contextmanager
def _translate_read_errors(path: FilePath) -> Iterator[None]:
    """Raise I/O errors and archive format errors in the block as an `InputError` that names `path`."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}; check the path") from None
    except zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError:
        raise InputError(f"{path}: is not a reference file, or is truncated; {_BUILD_HINT}") from None


class _LazyGenomeBlocks(Mapping[int, CodeArray]):
    """The genome's bit-packed blocks by block index. Each access reads the block from the .npz archive."""

    def __init__(self, archive: Any, path: FilePath) -> None:
        """Index the block entries of `archive`, an open `NpzFile`. `path` names it in error messages."""
        self._archive = archive
        self._path = path
        self._key_by_index = {
            int(key.removeprefix(_BLOCK_KEY_PREFIX)): key for key in archive if key.startswith(_BLOCK_KEY_PREFIX)
        }

    def __getitem__(self, block_index: int) -> CodeArray:
        key = self._key_by_index[block_index]
        with _translate_read_errors(self._path):
            return self._archive[key]

    def __contains__(self, block_index: object) -> bool:
        return block_index in self._key_by_index

    def __iter__(self) -> Iterator[int]:
        return iter(self._key_by_index)

    def __len__(self) -> int:
        return len(self._key_by_index)


def read_reference(path: FilePath) -> Transcripts:
    """Read a reference that `write_reference` wrote. The archive stays open, and genome blocks are read on demand.

    Raise `InputError` if `path` is not a reference, is corrupt, or has a newer format version.
    """
    with _translate_read_errors(path):
        archive = np.lib.npyio.NpzFile(Path(path))  # type: ignore[arg-type]
        header = json.loads(archive["header"].item())
        require(header["kind"] == _FILE_KIND, f"{path}: is not a reference file; {_BUILD_HINT}")
        file_version = header["version"]
        require(
            file_version <= VERSION,
            f"{path}: was built by a later bychance (format version {file_version}, expected at most {VERSION}); "
            "upgrade bychance, or rebuild the reference",
        )
        models = None
        if header["chromosomes"] is not None:
            genome = Genome(header["chromosomes"], _LazyGenomeBlocks(archive, path))
            exons = _deserialize_table(archive["exons"])
            cds_segments = _deserialize_table(archive["coding"])
            models = GeneModels(genome, exons, cds_segments)
        offsets = archive["offsets"]
        codes = unpack_bit_planes(archive["codes"], int(offsets[-1]))
        table = _deserialize_table(archive["transcripts"])
        codon_table = header["amino_acids"]
        label = header["label"]
        if file_version == 1:
            table = table.with_columns(protein=pl.lit(None, pl.String), mitochondrial=False)
            return Transcripts(table, codes, offsets, codon_table, models, label).mark_mitochondrial_genes()
        return Transcripts(table, codes, offsets, codon_table, models, label, header["mitochondrial_amino_acids"])
