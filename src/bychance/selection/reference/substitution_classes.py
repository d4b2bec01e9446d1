"""Integer encodings of single-base substitutions and of their effects on the protein.

Bases are coded 0 to 3 for A, C, G and T, and a trinucleotide is its three codes read as a base-4 number.

- alternative index: 0, 1 or 2, the rank of the new base among the three that differ from the reference base.
- class: `3 * trinucleotide + alternative index` in the 192-class model, or one of SOPRANO's 7 classes.
- effect: `SYNONYMOUS`, `MISSENSE` or `NONSENSE`.
- category: `3 * class + effect`.
- site type: `27 * trinucleotide`, plus the effects of the site's three substitutions as base-3 digits.
"""

from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from bychance.arrays import Float64Array, Int64Array
from bychance.sequences.genetic_code import UNKNOWN_CODON

SiteTypeArray = NDArray[np.uint16]

SYNONYMOUS, MISSENSE, NONSENSE = range(3)
NONSYNONYMOUS_EFFECTS = (MISSENSE, NONSENSE)
EFFECT_GROUPS = {"nonsynonymous": NONSYNONYMOUS_EFFECTS, "missense": (MISSENSE,), "truncating": (NONSENSE,)}
EFFECT_NAMES = ("synonymous", "missense", "nonsense")
EFFECT_COUNT = len(EFFECT_NAMES)

ALTERNATIVE_BASE_COUNT = 3
TRINUCLEOTIDE_COUNT = 64
FULL_CLASS_COUNT = TRINUCLEOTIDE_COUNT * ALTERNATIVE_BASE_COUNT
SITE_TYPES_PER_TRINUCLEOTIDE = EFFECT_COUNT**ALTERNATIVE_BASE_COUNT
EXCLUDED_SITE_TYPE = TRINUCLEOTIDE_COUNT * SITE_TYPES_PER_TRINUCLEOTIDE
"""The site type of a base that contributes neither sites nor mutations. It follows all the valid types."""

_SOPRANO_CLASS_NAMES = ("A>C", "A>G", "A>T", "C>A", "C>G", "C>T", "CpG")
_SOPRANO_CLASS_COUNT = len(_SOPRANO_CLASS_NAMES)
_EFFECT_DIGIT_WEIGHTS = np.array([9, 3, 1])
_GC_BASE_CODES = (1, 2)


def get_central_bases(trinucleotides: Int64Array) -> Int64Array:
    """Return the code of the middle base of each trinucleotide."""
    return trinucleotides // 4 % 4


def has_central_gc(trinucleotides: Int64Array) -> NDArray[np.bool_]:
    """Return whether the middle base of each trinucleotide is C or G."""
    return np.isin(get_central_bases(trinucleotides), _GC_BASE_CODES)


def get_alternative_indices(reference_bases: Int64Array, new_bases: Int64Array) -> Int64Array:
    """Return the rank (0 to 2) of each new base among the three bases that differ from its reference base."""
    return new_bases - (new_bases > reference_bases)


def _classify_effect(amino_acid: str, new_amino_acid: str) -> int:
    """Return `SYNONYMOUS`, `NONSENSE` or `MISSENSE` for an amino acid change, in which `*` is a stop codon."""
    if new_amino_acid == amino_acid:
        return SYNONYMOUS
    return NONSENSE if new_amino_acid == "*" else MISSENSE


@cache
def build_site_type_table(codon_table: str) -> SiteTypeArray:
    """Return the site type of a coding base, indexed by `[codon, position in the codon, trinucleotide]`.

    `codon_table` has the amino acid of each codon. Stop codons, unknown codons and unknown trinucleotides map to
    `EXCLUDED_SITE_TYPE`.
    """
    table = np.full((UNKNOWN_CODON + 1, 3, UNKNOWN_CODON + 1), EXCLUDED_SITE_TYPE, np.uint16)
    first_site_types = SITE_TYPES_PER_TRINUCLEOTIDE * np.arange(TRINUCLEOTIDE_COUNT)
    for codon, codon_position in product(range(TRINUCLEOTIDE_COUNT), range(3)):
        amino_acid = codon_table[codon]
        if amino_acid == "*":
            continue
        digit_weight = 4 ** (2 - codon_position)
        base = codon // digit_weight % 4
        effect_digits = 0
        for new_base in range(4):
            if new_base != base:
                new_codon = codon + (new_base - base) * digit_weight
                effect_digits = EFFECT_COUNT * effect_digits + _classify_effect(amino_acid, codon_table[new_codon])
        table[codon, codon_position, :TRINUCLEOTIDE_COUNT] = first_site_types + effect_digits
    return table


def get_class_names(class_count: int) -> list[str]:
    """Return the substitution class names in index order: such as `C>T` for 7 classes, and `A[C>T]G` for 192."""
    if class_count == _SOPRANO_CLASS_COUNT:
        return list(_SOPRANO_CLASS_NAMES)
    return [
        f"{previous_base}[{base}>{new_base}]{next_base}"
        for previous_base, base, next_base in product("ACGT", repeat=3)
        for new_base in "ACGT"
        if new_base != base
    ]


def _get_soprano_class(class_name: str) -> int:
    """Return the index in SOPRANO's strand-symmetric 7-class model of a 192-class name such as `A[C>T]G`."""
    previous_base, base, new_base, next_base = list(class_name[::2])
    if "CG" in previous_base + base + next_base:
        return _SOPRANO_CLASS_NAMES.index("CpG")
    base_change = f"{base}>{new_base}"
    if base not in "AC":
        base_change = base_change.translate(str.maketrans("ACGT", "TGCA"))
    return _SOPRANO_CLASS_NAMES.index(base_change)


@cache
def build_category_table(class_count: int) -> Int64Array:
    """Return the category, `3 * class + effect`, of each substitution, indexed by `[site type, alternative index]`.

    `class_count` is 192 or 7. The table has no row for `EXCLUDED_SITE_TYPE`.
    """
    site_types = np.arange(EXCLUDED_SITE_TYPE)[:, None]
    trinucleotides = site_types // SITE_TYPES_PER_TRINUCLEOTIDE
    class_indices = trinucleotides * ALTERNATIVE_BASE_COUNT + np.arange(ALTERNATIVE_BASE_COUNT)
    if class_count == _SOPRANO_CLASS_COUNT:
        soprano_classes = np.array([_get_soprano_class(name) for name in get_class_names(FULL_CLASS_COUNT)])
        class_indices = soprano_classes[class_indices]
    effects = site_types // _EFFECT_DIGIT_WEIGHTS % EFFECT_COUNT
    return EFFECT_COUNT * class_indices + effects


def get_categories(site_types: SiteTypeArray, new_bases: Int64Array, class_count: int) -> Int64Array:
    """Return the category, `3 * class + effect`, of each substitution to `new_bases` at a site of `site_types`."""
    # One division drops both the effect digits and the trinucleotide's last base.
    reference_bases = site_types // (4 * SITE_TYPES_PER_TRINUCLEOTIDE) % 4
    alternative_indices = new_bases - (new_bases > reference_bases)
    return build_category_table(class_count)[site_types, alternative_indices]


def count_by_category(categories: Int64Array, class_count: int, weights: Float64Array | None = None) -> Float64Array:
    """Return the count, or the sum of `weights`, of each category, with shape `(class_count, 3 effects)`."""
    counts = np.bincount(categories, weights, minlength=EFFECT_COUNT * class_count)
    return counts.reshape(class_count, EFFECT_COUNT).astype(float)


def count_sites_by_category(site_type_counts: Float64Array, class_count: int) -> Float64Array:
    """Convert base counts per site type into dN/dS site counts, with shape `(class_count, 3 effects)`.

    Each of a base's three substitutions counts as a third of a site.
    """
    categories = build_category_table(class_count).ravel()
    weights = np.repeat(site_type_counts[:EXCLUDED_SITE_TYPE], ALTERNATIVE_BASE_COUNT)
    return count_by_category(categories, class_count, weights) / ALTERNATIVE_BASE_COUNT
