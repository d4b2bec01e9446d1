"""Ground truth: the folds and superfamilies of SCOP40 domains, and the protein categories prone to false hits."""

import numpy as np
from Bio.SeqUtils.ProtParamData import kd as KYTE_DOOLITTLE_HYDROPATHY

from benchmarks.common import read_search_records

PROTEIN_CATEGORIES = ("membrane", "coiled", "repetitive")


def merge_related_folds(title):
    """Rewrite the SCOP title `name/class.fold.superfamily.family` so that probably homologous folds become one.

    Those are c.2 to c.5 (Rossmann-like) and b.66 to b.70 (beta propellers). The superfamily field becomes
    `fold_superfamily`, so superfamilies stay distinct, and a hit between merged folds is neither true nor false.
    """
    name, label = title.split()[0].split("/")
    scop_class, fold, *lower_levels = label.split(".")
    merged_fold = fold
    if scop_class == "c" and 2 <= int(fold) <= 5:
        merged_fold = "2"
    elif scop_class == "b" and 66 <= int(fold) <= 70:
        merged_fold = "66"
    return f"{name}/{scop_class}.{merged_fold}.{fold}_{'.'.join(lower_levels)}"


def read_scop40(name="scop40.fa.gz"):
    """Return the `(title, upper-case sequence)` records of the real data file `name`, with related folds merged."""
    return [(merge_related_folds(title), sequence.upper()) for title, sequence in read_search_records(name)]


def get_fold(title):
    """Return `class.fold` from the SCOP title `name/class.fold.superfamily.family`."""
    return ".".join(title.split("/")[1].split(".")[:2])


def get_superfamily(title):
    """Return `class.fold.superfamily` from the SCOP title `name/class.fold.superfamily.family`."""
    return ".".join(title.split("/")[1].split(".")[:3])


def _compute_window_means(values, width):
    """Return the mean of each window of `width` consecutive `values`, or a single 0 if there are too few."""
    if len(values) < width:
        return np.zeros(1)
    return np.convolve(values, np.ones(width) / width, "valid")


def _has_membrane_helices(protein):
    """Return whether at least 25 windows of 19 residues have a mean Kyte-Doolittle hydropathy above 1.6."""
    hydropathies = [KYTE_DOOLITTLE_HYDROPATHY.get(residue, 0) for residue in protein]
    return (_compute_window_means(hydropathies, 19) > 1.6).sum() >= 25


def _has_coiled_coil(protein):
    """Return whether at least 60 windows of 28 residues are over 55% E, K, Q, L and R, counting each P as -3."""
    propensities = [(residue in "EKQLR") - 3 * (residue == "P") for residue in protein]
    return (_compute_window_means(propensities, 28) > 0.55).sum() >= 60


def _has_low_complexity(protein):
    """Return whether at least 8% of the windows of 12 residues contain no more than 5 distinct amino acids."""
    codes = np.frombuffer(protein.encode(), np.uint8)
    sorted_windows = np.sort(np.lib.stride_tricks.sliding_window_view(codes, min(12, len(codes))))
    distinct_counts = 1 + np.count_nonzero(np.diff(sorted_windows), axis=1)
    return (distinct_counts <= 5).mean() >= 0.08


def classify_protein(protein):
    """Return the `PROTEIN_CATEGORIES` of the amino-acid string `protein`, by rules that the search does not use."""
    memberships = _has_membrane_helices(protein), _has_coiled_coil(protein), _has_low_complexity(protein)
    return [category for category, is_member in zip(PROTEIN_CATEGORIES, memberships, strict=True) if is_member]
