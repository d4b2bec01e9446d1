"""Load, write and compare known motifs."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TextIO

import numpy as np
import polars as pl

from bychance.errors import InputError, format_truncated_list, require
from bychance.formats.input_files import FilePath, is_file, is_readable_path, open_text
from bychance.formats.jaspar import find_jaspar_motifs, resolve_taxon
from bychance.formats.motif_writers import write_homer, write_jaspar, write_meme
from bychance.formats.motifs import build_known_motif, parse_iupac_motif, parse_motifs
from bychance.motifs.known.compare import MotifLibrary
from bychance.motifs.known.naming import name_motif, rank_matches
from bychance.motifs.options import MotifFormat, resolve_strand_count
from bychance.sequences.motif import KnownMotif

Motifs = Any
"""A motif file or its text; comma-separated JASPAR ids, factors, taxa or IUPAC words; a mapping from names to matrices
with one ACGT row per position; the result of `find_motifs`; or a list of any of these."""
NO_RNA_MOTIFS_MESSAGE = "JASPAR contains only motifs of DNA-binding factors; for RNA, specify a file of RNA motifs"
_MAX_MOTIF_FILE_CHARACTERS = 50_000_000
_MIN_IUPAC_LENGTH = 5
_MATCH_SCHEMA = {
    "query": pl.String, "id": pl.String, "name": pl.String, "family": pl.String, "offset": pl.Int64,
    "strand": pl.String, "pvalue": pl.Float64, "qvalue": pl.Float64, "similarity": pl.Float64, "taxon": pl.String,
    "query_is": pl.String,
}  # fmt: skip


def _resolve_motif_name(name: str, taxon: str | None) -> list[KnownMotif]:
    """Resolve `name` as a JASPAR id, a factor of `taxon`, a taxon or an IUPAC word; otherwise raise `InputError`."""
    if jaspar_motifs := find_jaspar_motifs(name, taxon):
        return jaspar_motifs
    # A factor of another taxon, or a family name such as GATA, must not be parsed as an IUPAC word.
    is_in_other_taxon = bool(find_jaspar_motifs(name))
    if len(name) >= _MIN_IUPAC_LENGTH and not is_in_other_taxon:
        iupac_motif = parse_iupac_motif(name)
        if iupac_motif:
            return [iupac_motif]

    require(not is_readable_path(name), f"{name}: specify a motif file alone, not in a comma-separated list")
    require(
        not os.path.isdir(name),  # noqa: PTH112
        f"{name}: a directory must contain motifs.meme, and must be specified alone, not in a comma-separated list",
    )
    dimer_names = [
        motif.name for motif in find_jaspar_motifs(taxon or "jaspar") if name.lower() in motif.name.lower().split("::")
    ]
    if dimer_names and not is_in_other_taxon:
        suggestions = format_truncated_list(dict.fromkeys(dimer_names))
        raise InputError(f"{name}: JASPAR has this factor only with a partner; try {suggestions}")
    taxon_qualifier = f" of {taxon}" if taxon else ""
    raise InputError(
        f"{name}: no such file, nor a JASPAR id, factor{taxon_qualifier} or taxon, nor an IUPAC word of at least "
        f"{_MIN_IUPAC_LENGTH} bases; try MA0139.2, CTCF, vertebrates or TGASTCA"
    )


def _read_motif_file(path: FilePath) -> list[KnownMotif]:
    """Parse the motif file at `path`, and raise `InputError` if it is too large to be one."""
    with open_text(path) as handle:
        text = handle.read(_MAX_MOTIF_FILE_CHARACTERS + 1)
    require(
        len(text) <= _MAX_MOTIF_FILE_CHARACTERS,
        f"{path}: exceeds the limit of {_MAX_MOTIF_FILE_CHARACTERS:,} characters for a motif file; are the arguments "
        "swapped?",
    )
    return parse_motifs(text, str(path))


def _load_motifs_from_argument(argument: FilePath, taxon: str | None) -> list[KnownMotif]:
    """Load `argument` as motif text, a directory with motifs.meme, a file, or comma-separated names, in that order.

    A JASPAR name takes precedence over a directory of the same name. Factor names are looked up in `taxon`.
    """
    text = str(argument)
    if "\n" in text:
        return parse_motifs(text, "motifs")
    meme_path = os.path.join(argument, "motifs.meme")  # noqa: PTH118
    if is_file(meme_path) and not find_jaspar_motifs(text):
        return load_motifs(meme_path)
    if is_readable_path(argument):
        return _read_motif_file(argument)
    motifs_by_id = {motif.id: motif for name in text.split(",") for motif in _resolve_motif_name(name.strip(), taxon)}
    return list(motifs_by_id.values())


def load_motifs(motifs: Motifs, species: str | None = None) -> list[KnownMotif]:
    """Load motifs from a file, text, names, a mapping, the result of `find_motifs`, or a list of any of these.

    Names are comma-separated JASPAR ids, factors, taxa or IUPAC words. A factor's name selects its matrix in the taxon
    of `species`. A mapping's values are matrices with one ACGT row per position.

    >>> [(motif.id, motif.name) for motif in load_motifs("MA0139.1, p53")]
    [('MA0139.1', 'CTCF'), ('MA0106.3', 'TP53')]
    """
    motifs = getattr(motifs, "known_motifs", motifs)
    taxon = resolve_taxon(species) if species else None
    if isinstance(motifs, KnownMotif):
        return [motifs]
    if isinstance(motifs, Mapping):
        loaded_motifs = [
            build_known_motif([str(name)], np.asarray(matrix, float).tolist(), str(name))
            for name, matrix in motifs.items()
        ]
    elif isinstance(motifs, str | os.PathLike):
        loaded_motifs = _load_motifs_from_argument(motifs, taxon)
    else:
        loaded_motifs = [motif for item in motifs for motif in load_motifs(item, species)]
    require(loaded_motifs, "no motifs were specified; expected at least one")
    return loaded_motifs


def load_library(known: Motifs | None, species: str | None, usual: str) -> list[KnownMotif]:
    """Load the `known` motifs. If None, load the JASPAR taxon of `species`, or else the collection named `usual`."""
    if known is None:
        known = resolve_taxon(species) if species else usual
    return load_motifs(known, species)


def write_motifs(motifs: Iterable[KnownMotif], handle: TextIO, kind: MotifFormat = "meme") -> None:
    """Write `motifs` to the open file `handle`, in the format `kind`: "meme", "jaspar" or "homer"."""
    motifs = list(motifs)
    if kind == "meme":
        symbols = "ACGU" if motifs and all(motif.is_rna for motif in motifs) else "ACGT"
        uniform_background = np.full(4, 0.25)
        write_meme(motifs, symbols, uniform_background, True, handle)
    elif kind == "jaspar":
        write_jaspar(motifs, handle)
    elif kind == "homer":
        write_homer(motifs, handle)
    else:
        raise InputError(f"kind must be meme, jaspar or homer; got {kind!r}")


def compare_motifs(
    motifs: Motifs, known: Motifs | None = None, top: int = 5, strand: str | None = None, species: str | None = None
) -> pl.DataFrame:
    """Return the `top` most similar `known` motifs for each of `motifs`, with the best offset and strand.

    `known` defaults to the JASPAR motifs of the taxon of `species`, or else to all of JASPAR.

    >>> compare_motifs("MA0139.1", top=1)["name"].item()
    'CTCF'
    """
    require(top > 0, f"--top must be at least 1; got {top}")
    require(strand in (None, "both", "given"), f"--strand must be both or given; got {strand!r}")
    queries = load_motifs(motifs, species)
    is_rna = any(query.is_rna for query in queries)
    require(known is not None or not is_rna, NO_RNA_MOTIFS_MESSAGE)
    library = MotifLibrary(load_library(known, species, "jaspar"), resolve_strand_count(strand, is_rna))
    rows = []
    for query in queries:
        matches = library.compare(query.matrix)
        query_name = name_motif(matches, library)
        for index in rank_matches(matches, library)[:top]:
            match = library.motifs[index]
            row = (
                query.id,
                match.id,
                match.name,
                match.family,
                matches.offset[index],
                "+-"[matches.strand[index]],
                matches.pvalue[index],
                matches.qvalue[index],
                matches.similarity[index],
                match.taxon,
                query_name.label if query_name else None,
            )
            rows.append(row)
    return pl.DataFrame(rows, _MATCH_SCHEMA, orient="row")
