"""Embedding a database once. Each finished part is cached on disk, so that an interrupted run can resume."""

import hashlib
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from bychance.api.search.language_model import load_embedder
from bychance.cache import get_cache_root
from bychance.errors import InputError, require, warn
from bychance.formats.index import IndexReader, open_index_writer
from bychance.formats.input_files import FilePath
from bychance.formats.output_files import stage_temporary_file
from bychance.homology.database import Database
from bychance.homology.model.embedded_block import EmbeddedQueries, Embeddings
from bychance.homology.profiles.embeddings import model_identity
from bychance.parallel import Workers, prefetch_tasks
from bychance.progress import Stage, track_stage
from bychance.sequences.sequence_set import SequenceSet

RESIDUES_PER_PART = 30_000


def _split_into_parts(proteins: SequenceSet) -> list[SequenceSet]:
    """Split `proteins` at content-defined boundaries, so that editing a database invalidates only one cached part."""
    checksums = np.array([zlib.crc32(codes.tobytes()) for codes in proteins])
    is_boundary = checksums % RESIDUES_PER_PART < proteins.lengths
    boundaries = [0]
    for end in range(1, len(proteins) + 1):
        residue_count = proteins.offsets[end] - proteins.offsets[boundaries[-1]]
        may_end = is_boundary[end - 1] and 4 * residue_count > RESIDUES_PER_PART
        if may_end or residue_count > 3 * RESIDUES_PER_PART or end == len(proteins):
            boundaries.append(end)
    untitled = proteins.drop_titles()
    return [untitled.take(np.arange(start, end)) for start, end in pairwise(boundaries)]


def compute_fingerprint(proteins: SequenceSet) -> str:
    """Return a digest of everything that determines the embeddings of `proteins`."""
    digest = hashlib.sha256(model_identity().encode() + proteins.offsets.tobytes())
    digest.update(proteins.codes.data)
    return digest.hexdigest()


def _get_cache_path(part: SequenceSet) -> Path:
    fingerprint = compute_fingerprint(part)
    return get_cache_root() / "embeddings" / fingerprint[:2] / f"{fingerprint[2:32]}.npz"


def _load_cached_part(path: Path) -> Embeddings | None:
    """Return None if the file is missing or fails its checksum."""
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), path.open("rb") as handle:
        arrays = np.load(handle)
        return Embeddings(arrays["signs"], arrays["blocks"])
    return None


def _save_cached_part(embeddings: Embeddings, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with stage_temporary_file(path) as temporary_path:
            np.savez(temporary_path, signs=embeddings.signs, blocks=embeddings.blocks)
    except OSError, InputError:
        warn(
            f"{get_cache_root()}: cannot cache the embeddings; "
            "set BYCHANCE_CACHE to a writable directory with free space"
        )


def _embed_targets(model: FilePath | None, proteins: SequenceSet) -> Embeddings:
    return load_embedder(model).embed_targets(proteins)


def _embed_queries(model: FilePath | None, proteins: SequenceSet) -> EmbeddedQueries:
    return load_embedder(model).embed_queries(proteins)


def _read_indexed_chunk(index: IndexReader, chunk_index: int) -> Embeddings:
    return Embeddings(*(index.read_array(f"{name}{chunk_index}") for name in Embeddings._fields))


def _locate_indexed_chunks(indexes: list[IndexReader]) -> dict[str, tuple[IndexReader, int]]:
    """Map the fingerprint of each chunk whose embeddings are in one of `indexes` to that index and its number there."""
    locations = {}
    for index in indexes:
        if "model" not in index.metadata:
            continue
        require(
            index.metadata["model"] == model_identity(),
            f"{index.path}: was embedded by another model ({index.metadata['model']}) than this version's "
            f"({model_identity()}); rebuild it with `bychance index {index.path} --deep -o NEW.idx`",
        )
        for chunk_index, chunk in enumerate(index):
            locations[compute_fingerprint(chunk)] = (index, chunk_index)
    return locations


class EmbeddedDatabase:
    """The embeddings of `database`: read from `indexes` if they are there, or else from the cache, or else computed.

    `residue_count` is an estimate of the database's size, for the progress display.
    """

    def __init__(
        self,
        database: Database,
        indexes: list[IndexReader],
        residue_count: int,
        model: FilePath | None,
        workers: Workers,
    ) -> None:
        self._database = database
        self._indexed_chunks = _locate_indexed_chunks(indexes)
        self._residue_count = residue_count
        self._model = model
        self._workers = workers
        self._cache_paths: set[Path] = set()

    def create_query_task(self) -> Callable[[SequenceSet], EmbeddedQueries]:
        return partial(_embed_queries, self._model)

    def iter_chunks(self) -> Iterator[tuple[SequenceSet, Embeddings]]:
        remaining_residue_count = self._residue_count
        with track_stage("Embedding", 0) as progress:
            for chunk in self._database:
                remaining_residue_count = max(remaining_residue_count - len(chunk.codes), 0)
                location = self._indexed_chunks.get(compute_fingerprint(chunk)) if self._indexed_chunks else None
                if location:
                    yield chunk, _read_indexed_chunk(*location)
                else:
                    yield chunk, self._embed_chunk(chunk, progress, remaining_residue_count)

    def _embed_chunk(self, chunk: SequenceSet, progress: Stage, remaining_residue_count: int) -> Embeddings:
        """Embed the parts that are not cached. `progress` counts those and the residues of the later chunks."""
        parts = _split_into_parts(chunk)
        paths = [_get_cache_path(part) for part in parts]
        self._cache_paths.update(paths)
        embedded_parts = {k: cached for k, path in enumerate(paths) if (cached := _load_cached_part(path))}
        missing_indices = [k for k in range(len(parts)) if k not in embedded_parts]
        if missing_indices:
            missing_residue_count = sum(len(parts[k].codes) for k in missing_indices)
            progress.total_count = progress.completed_count + missing_residue_count + remaining_residue_count
        tasks = ((k, self._workers.submit(_embed_targets, self._model, parts[k])) for k in missing_indices)
        for part_index, task in prefetch_tasks(tasks, 2 * self._workers.worker_count):
            embedded_parts[part_index] = task.result()
            _save_cached_part(embedded_parts[part_index], paths[part_index])
            progress.completed_count += len(parts[part_index].codes)
        return Embeddings.concatenate([embedded_parts[k] for k in range(len(parts))])

    def write_index(self, path: FilePath) -> None:
        """Write the sequences and their embeddings to `path`, and then delete their parts from the cache."""
        with open_index_writer(path) as writer:
            writer.metadata["model"] = model_identity()
            for chunk_index, (chunk, embeddings) in enumerate(self.iter_chunks()):
                writer.add_chunk(chunk)
                for name, array in embeddings._asdict().items():
                    writer.add_array(f"{name}{chunk_index}", array)
        for cache_path in self._cache_paths:
            cache_path.unlink(missing_ok=True)
