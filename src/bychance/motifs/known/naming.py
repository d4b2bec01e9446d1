"""Name a motif after known motifs, no more specifically than its matrix supports."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.inference.options import ALPHA
from bychance.motifs.known.compare import MotifLibrary, MotifMatches
from bychance.sequences.dna_block import DnaBlock, compute_base_frequencies
from bychance.sequences.motif import KnownMotif, MotifMatrix, reverse_complement_matrix

_MIN_SIMILARITY = 0.85
_IDENTICAL_SIMILARITY = 0.9999
_TIE_DISTANCE_FACTOR = 1.4
_TIE_DISTANCE_MARGIN = 0.02
"""A match ties if its distance, `1 - similarity`, is at most `_TIE_DISTANCE_FACTOR` times the best's, plus this."""
_FAMILY_TIE_MARGIN = 0.05
"""Members of one family differ less than matrices of one factor do, so they tie at this much more distance."""
_MAX_TIE_PVALUE = 0.01
_OTHER_TAXON_DISTANCE_FACTOR = 2.5
_MAX_DEPLETED_CPG_RATIO = 0.65
_MIN_CPG_ISLAND_GC_FRACTION = 0.435
_MAX_NAMES_PER_LABEL = 3
_MIN_RELATIVE_VOTE = 0.3
_FAMILY_COMMON_NAMES = {
    "FOX": "forkhead (FOX)",
    "Three-zinc finger Kruppel-related": "SP/KLF",
    "C4-GATA-related": "GATA",
    "Heteromeric CCAAT-binding": "NFY",
    **dict.fromkeys(("Jun-related", "Fos-related", "B-ATF-related", "B-ATF-related factors"), "AP-1 (Jun/Fos/ATF)"),
}
_STRUCTURAL_FAMILY_PATTERN = re.compile(r"(?i)^$|zinc (finger|cluster)|factors \(b")
"""Matches a missing family, and families that are protein folds, whose members bind dissimilar motifs."""


class MotifName(NamedTuple):
    """The annotation of a motif by its matches in a library."""

    label: str
    """A transcription factor, or its family if several members match equally well."""
    taxon: str
    best_match: KnownMotif
    aligned_matrix: MotifMatrix
    """The matrix of `best_match`, oriented to the query's strand."""
    qvalue: float
    factors: list[str]
    """The factors of all tied matches, best first."""


class _TaxonName(NamedTuple):
    """The annotation of a motif by its tied matches in one taxon."""

    label: str
    best_index: int
    """The library index of the representative match."""
    factors: list[str]


def has_vertebrate_composition(bases: DnaBlock) -> bool:
    """Return whether `bases` could be vertebrate DNA: depleted of CpG, or GC-rich as CpG islands are."""
    base_counts = bases.count_bases()
    _, c_frequency, g_frequency, _ = compute_base_frequencies(base_counts + 1, 1)
    is_cpg = (bases.codes[:-1] == 1) & (bases.codes[1:] == 2)
    cpg_frequency = np.count_nonzero(is_cpg) / base_counts.sum()
    is_cpg_depleted = cpg_frequency < _MAX_DEPLETED_CPG_RATIO * c_frequency * g_frequency
    return bool(is_cpg_depleted or c_frequency + g_frequency > _MIN_CPG_ISLAND_GC_FRACTION)


def _flag_eligible_matches(matches: MotifMatches) -> BoolArray:
    """Flag the matches that can name a motif: significant, and similar over the whole of both motifs."""
    return (matches.qvalue <= ALPHA) & (matches.similarity >= _MIN_SIMILARITY)


def rank_matches(matches: MotifMatches, library: MotifLibrary) -> Int64Array:
    """Return library indices, best first: matches that can name the query by similarity, then the rest by p-value.

    The distance of a match from a non-preferred taxon is penalized, unless the two motifs are identical.
    """
    distances = np.where(matches.similarity > _IDENTICAL_SIMILARITY, 0, 1 - matches.similarity + _TIE_DISTANCE_MARGIN)
    distances *= np.where(library.is_preferred_taxon, 1, _OTHER_TAXON_DISTANCE_FACTOR)
    eligible_distances = np.where(_flag_eligible_matches(matches), distances, np.inf)
    return np.lexsort((matches.pvalue, eligible_distances))


def get_family_name(motif: KnownMotif) -> str:
    """Return the common name of `motif`'s factor family, or "" if the family's members have no motif in common."""
    if receptor_subfamily := re.search(r"\((NR\d)", motif.family):
        return f"nuclear receptor {receptor_subfamily[1]}"
    if motif.family in _FAMILY_COMMON_NAMES:
        return _FAMILY_COMMON_NAMES[motif.family]
    if _STRUCTURAL_FAMILY_PATTERN.search(motif.family):
        return ""
    return re.sub("(-related)?( factors)?$", "", motif.family)


def _format_label(families: list[str], factors: list[str]) -> str:
    """Return a label such as "GATA family" if several `factors` tie and `families` has any; else one like "SP1/SP2"."""
    if len(factors) > 1 and families:
        alternatives = " or ".join(families[:_MAX_NAMES_PER_LABEL])
        return re.sub("(?<=NR.) or nuclear receptor", " or", alternatives) + " family"
    label = "/".join(factors[:_MAX_NAMES_PER_LABEL])
    if len(factors) > _MAX_NAMES_PER_LABEL:
        label += "/..."
    return label


def _find_tied_matches(
    matches: MotifMatches, library: MotifLibrary, top_index: int, min_similarity: float
) -> Int64Array:
    """Return the library indices of the matches that tie with match `top_index`, most similar first.

    A tied match reaches `min_similarity`, or nearly does if it has the top match's family and taxon. Its own q-value
    is not tested: an equally similar but shorter motif may not be significant, and is still as plausible.
    """
    is_tied = matches.similarity >= min_similarity
    top_motif = library.motifs[top_index]
    is_dimer = "::" in top_motif.name
    if get_family_name(top_motif) and not is_dimer:
        is_nearly_tied = matches.similarity >= min_similarity - _FAMILY_TIE_MARGIN
        for index in np.flatnonzero(is_nearly_tied & (library.taxa == top_motif.taxon)).tolist():
            is_tied[index] |= library.motifs[index].family == top_motif.family
    is_tied &= matches.pvalue <= max(_MAX_TIE_PVALUE, matches.pvalue[top_index])
    is_tied &= library.is_preferred_taxon == library.is_preferred_taxon[top_index]
    order = np.argsort(-matches.similarity, kind="stable")
    return order[is_tied[order]]


def _name_within_taxon(tied_indices: list[int], similarity_margins: Float64Array, library: MotifLibrary) -> _TaxonName:
    """Label the `library` motifs at `tied_indices`, and select a representative from the best-supported family.

    One matrix can rank first by chance, so the families are compared by weighted vote. A motif's weight is its value
    in `similarity_margins`: the amount by which its similarity exceeds the threshold for a tie.
    """
    factors_by_uppercase: dict[str, str] = {}
    votes_by_family = defaultdict[str, float](float)
    for index in tied_indices:
        motif = library.motifs[index]
        factor = motif.name or motif.id
        factors_by_uppercase.setdefault(factor.upper(), factor)
        votes_by_family[get_family_name(motif)] += max(similarity_margins[index], 1e-9)

    ranked_votes = sorted(votes_by_family.items(), key=lambda item: -item[1])
    top_family, max_votes = ranked_votes[0]
    families = []
    if top_family:
        families = [family for family, votes in ranked_votes if family and votes >= _MIN_RELATIVE_VOTE * max_votes]
    best_index = next(index for index in tied_indices if get_family_name(library.motifs[index]) == top_family)
    factors = list(factors_by_uppercase.values())
    return _TaxonName(_format_label(families, factors), best_index, factors)


def name_motif(matches: MotifMatches, library: MotifLibrary) -> MotifName | None:
    """Name a query after its `matches` in `library`, or return None if none is both significant and similar.

    If matches from several taxa tie, the label lists each taxon's name for the motif.
    """
    if not _flag_eligible_matches(matches).any():
        return None
    top_index = rank_matches(matches, library)[0]
    min_similarity = 1 - _TIE_DISTANCE_FACTOR * (1 - matches.similarity[top_index]) - _TIE_DISTANCE_MARGIN
    tied_indices = _find_tied_matches(matches, library, top_index, min_similarity)
    tied_taxa = library.taxa[tied_indices]
    taxa = list(dict.fromkeys(tied_taxa.tolist()))[:_MAX_NAMES_PER_LABEL]
    similarity_margins = matches.similarity - min_similarity
    names = [
        _name_within_taxon(tied_indices[tied_taxa == taxon].tolist(), similarity_margins, library) for taxon in taxa
    ]

    best_index = names[0].best_index
    best_match = library.motifs[best_index]
    aligned_matrix = reverse_complement_matrix(best_match.matrix) if matches.strand[best_index] else best_match.matrix
    return MotifName(
        label=" or ".join(dict.fromkeys(name.label for name in names)),
        taxon=" or ".join(taxa),
        best_match=best_match,
        aligned_matrix=aligned_matrix,
        qvalue=float(matches.qvalue[top_index]),
        factors=[factor for name in names for factor in name.factors],
    )
