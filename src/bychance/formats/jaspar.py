"""JASPAR's CORE collection of motifs, as distributed in the pyjaspar package."""

import json
import re
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
lazy from pyjaspar import jaspardb

from bychance.cache import get_cache_root
from bychance.errors import InputError
from bychance.formats.output_files import ensure_output_directory, open_atomic_writer
from bychance.sequences.motif import KnownMotif

_RELEASE = "JASPAR2026"
_KEYWORDS_BY_TAXON = {
    "vertebrates": "vertebrate mammal human mouse rat chicken zebrafish frog pig cow dog macaque homo sapiens hsapiens "
    "mus musculus mmusculus rattus gallus danio rerio xenopus sus bos canis macaca hg grch mm grcm rn danrer galgal",
    "plants": "plant arabidopsis thaliana athaliana rice maize wheat tomato soybean oryza zea triticum solanum tair",
    "insects": "insect fly fruitfly drosophila melanogaster dmelanogaster mosquito anopheles aedes apis bombyx dm",
    "fungi": "fungus yeast saccharomyces cerevisiae scerevisiae pombe candida aspergillus neurospora saccer",
    "nematodes": "nematode worm caenorhabditis elegans celegans ce",
    "urochordates": "urochordate tunicate ciona",
    "diatoms": "diatom phaeodactylum",
}
"""Common names, genera, species and assembly prefixes, with the taxa in order of precedence."""
_FACTOR_SYNONYMS = {
    "oct4": "pou5f1", "oct3": "pou5f1", "oct3/4": "pou5f1", "oct1": "pou2f1", "oct2": "pou2f2", "oct6": "pou3f1",
    "brn2": "pou3f2", "p53": "tp53", "trp53": "tp53", "p63": "tp63", "p73": "tp73", "cmyc": "myc", "nmyc": "mycn",
    "cjun": "jun", "cfos": "fos", "ap1": "fos::jun", "fra1": "fosl1", "fra2": "fosl2", "pu1": "spi1", "sfpi1": "spi1",
    "nrsf": "rest", "er": "esr1", "era": "esr1", "eralpha": "esr1", "erb": "esr2", "erbeta": "esr2", "gr": "nr3c1",
    "mr": "nr3c2", "pr": "pgr", "p65": "rela", "p50": "nfkb1", "nfkb": "rela", "crel": "rel", "nfy": "nfya",
    "gabp": "gabpa", "nrf2": "nfe2l2", "hnf3a": "foxa1", "hnf3b": "foxa2", "hnf4": "hnf4a", "hnf6": "onecut1",
    "e2a": "tcf3", "heb": "tcf12", "eklf": "klf1", "aml1": "runx1", "brachyury": "tbxt", "tbet": "tbx21",
    "blimp1": "prdm1", "myod": "myod1", "math1": "atoh1", "mash1": "ascl1", "creb": "creb1", "cebpalpha": "cebpa",
    "cebpbeta": "cebpb", "c/ebpa": "cebpa", "c/ebpb": "cebpb", "ppargamma": "pparg", "lrh1": "nr5a2", "sf1": "nr5a1",
    "fxr": "nr1h4", "nur77": "nr4a1", "couptf2": "nr2f2", "bmal1": "arntl", "hif1": "hif1a", "hif2a": "epas1",
    "staf": "znf143", "boris": "ctcfl", "ikaros": "ikzf1", "srebp1": "srebf1", "srebp2": "srebf2", "snail": "snai1",
    "slug": "snai2", "cmyb": "myb", "ttf1": "nkx21", "ap2": "tfap2a",
}  # fmt: skip
"""Maps a transcription factor's common name to its name in JASPAR, both normalized."""
_GREEK_TO_LATIN = str.maketrans("αβγκ", "abgk")


class _JasparEntry(NamedTuple):
    """A JASPAR motif in the form that is cached as a JSON array."""

    matrix_id: str
    name: str
    family: str
    taxon: str
    counts: list[list[float]]
    """The counts of A, C, G and T, of shape (4, width)."""

    @classmethod
    def from_database_motif(cls, motif: Any) -> _JasparEntry:
        """Convert a pyjaspar `motif`, using its structural class if it has no family."""
        family = next(iter(motif.tf_family or motif.tf_class or []), "")
        counts = [motif.counts[base] for base in "ACGT"]
        return cls(motif.matrix_id, motif.name, family, motif.tax_group, counts)

    def to_known_motif(self) -> KnownMotif:
        """Normalize the counts to probabilities. The site count is the mean total count of a column."""
        counts = np.array(self.counts, float).T
        column_totals = counts.sum(axis=1, keepdims=True)
        site_count = float(column_totals.sum()) / len(column_totals)
        return KnownMotif(self.matrix_id, self.name, counts / column_totals, site_count, self.family, self.taxon)


@cache
def _load_core_entries() -> list[_JasparEntry]:
    """Return the latest version of each CORE motif, from a JSON cache, since the database takes over 1 s to read."""
    cache_path = get_cache_root() / f"{_RELEASE}.json"
    with suppress(OSError, ValueError):
        return [_JasparEntry(*fields) for fields in json.loads(cache_path.read_bytes())]
    motifs = jaspardb(release=_RELEASE).fetch_motifs(collection="CORE")
    entries = [_JasparEntry.from_database_motif(motif) for motif in motifs]
    with suppress(InputError), ensure_output_directory(cache_path.parent), open_atomic_writer(cache_path) as handle:
        json.dump(entries, handle)
    return entries


def resolve_taxon(species: str) -> str:
    """Return the JASPAR taxon of `species`, which may be a common name, Latin name, assembly or taxon."""
    words = re.findall("[a-z]+", species.lower())
    word_forms = {*words, *(word.removesuffix("s") for word in words)}
    for taxon, keywords in _KEYWORDS_BY_TAXON.items():
        if word_forms & {taxon, *keywords.split()}:
            return taxon
    raise InputError(
        f"--species {species}: is not a recognized species; specify its taxon: {', '.join(_KEYWORDS_BY_TAXON)}"
    )


def _normalize_factor_name(name: str) -> str:
    """Return `name` in lower case, without separators, and with Greek letters transliterated."""
    return re.sub(r"[\s_.-]", "", name.lower()).translate(_GREEK_TO_LATIN)


def _find_by_id_or_taxon(query: str) -> list[_JasparEntry]:
    """Return the entries whose matrix ID (version optional) or taxon is `query`, or all entries for `jaspar`."""
    key = query.lower()
    entries = []
    for entry in _load_core_entries():
        matrix_id = entry.matrix_id.lower()
        if key in ("jaspar", matrix_id, matrix_id.partition(".")[0], entry.taxon):
            entries.append(entry)
    is_matrix_id = key.startswith(("ma", "un")) and key[2:].replace(".", "", 1).isdigit()
    if entries or not is_matrix_id:
        return entries
    # Earlier versions and unvalidated matrices are in the database, but not in the cache.
    motif = jaspardb(release=_RELEASE).fetch_motif_by_id(key.upper())
    return [_JasparEntry.from_database_motif(motif)] if motif else []


def _find_by_factor_name(factor_name: str, taxon: str | None) -> list[_JasparEntry]:
    """Return the entries for `factor_name` or its synonym in `taxon`, or by default in the first taxon that has any."""
    normalized_name = _normalize_factor_name(factor_name)
    named_entries = [(_normalize_factor_name(entry.name), entry) for entry in _load_core_entries()]
    candidate_taxa = [taxon] if taxon else list(_KEYWORDS_BY_TAXON)
    for candidate_taxon in candidate_taxa:
        for candidate_name in (normalized_name, _FACTOR_SYNONYMS.get(normalized_name)):
            matches = [
                entry for name, entry in named_entries if name == candidate_name and entry.taxon == candidate_taxon
            ]
            if matches:
                return matches
    return []


def find_jaspar_motifs(query: str, taxon: str | None = None) -> list[KnownMotif]:
    """Return the JASPAR motifs, possibly none, that match `query`: a matrix ID, a taxon, a factor name or `jaspar`.

    Factor names are not unique across taxa, so they are resolved in `taxon`, or by default in the first taxon that has
    the name.
    """
    entries = _find_by_id_or_taxon(query) or _find_by_factor_name(query, taxon)
    return [entry.to_known_motif() for entry in entries]
