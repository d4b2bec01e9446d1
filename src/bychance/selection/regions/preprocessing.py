"""From calls and regions to the counted mutations: the first step of `dnds run` and `dnds cohort`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from bychance.arrays import BoolArray, Float64Array, Int64Array
from bychance.errors import format_count
from bychance.selection.calls.capture import CALLABLE_REGIONS_NOTE, weight_sites_by_capture
from bychance.selection.calls.filter_status import (
    COUNTED,
    NO_REGION,
    assign_filter_status,
    exclude_counted_calls,
    mark_duplicate_calls,
)
from bychance.selection.calls.input_validation import detect_synonymous_depleted_patients
from bychance.selection.calls.introns import INTRONIC, Introns
from bychance.selection.calls.recurrence import HOTSPOT, find_hotspot_duplicates
from bychance.selection.estimate import RegionCounts
from bychance.selection.options import CountOptions
from bychance.selection.reference.coding_sites import OFF, ON, OUTSIDE, CodingSites
from bychance.selection.reference.region_matching import RegionMatcher
from bychance.selection.reference.substitution_classes import FULL_CLASS_COUNT, count_by_category, get_categories
from bychance.selection.regions.equivalent_sites import EquivalentSites
from bychance.sequences.interval_set import IntervalSet

TARGET_NAMES = {ON: "ON", OFF: "OFF"}
SYNONYMOUS_CALLS_REMOVED = "patient's synonymous calls were removed"
_PATIENT_WITHOUT_REGIONS = "patient has no regions"
_MIN_PATIENT_SPECTRUM_MUTATIONS = 1000
"""A patient with at least this many mutations gets separate context weights. The others share their group's."""


class CodingMutations(NamedTuple):
    """The counted coding substitutions, as parallel arrays."""

    call_rows: Int64Array
    """The row in the table of calls."""
    patient_indices: Int64Array
    site_indices: Int64Array
    """The mutated base, among the bases of the `CodingSites`."""
    new_bases: Int64Array
    categories: Int64Array
    """3 × substitution class + effect."""
    is_pooled: BoolArray
    """False for a hotspot's duplicates, which count in their own patient's result but not in the pooled ones."""

    def take(self, selection: BoolArray | Int64Array) -> CodingMutations:
        """Return the mutations in `selection`, a mask or indices."""
        return CodingMutations(*(column[selection] for column in self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class PreprocessedCalls:
    """The analysed sites, the filter status of each call, and the mutations that are counted."""

    coding_sites: CodingSites
    introns: Introns | None
    candidate_calls: pl.DataFrame
    """The calls that passed the first filters, with their filter status in `fate`."""
    all_calls: pl.DataFrame
    mutations: CodingMutations
    equivalent_sites: EquivalentSites
    """In the order of `mutations`."""
    overall_counts: RegionCounts
    """Of all coding sites and pooled mutations."""
    excluded_patients: list[str]
    """The patients whose synonymous calls appear to have been removed."""
    capture_note: str
    """A sentence that states which bases were assumed to have been sequenced."""

    def format_warnings(self) -> list[str]:
        """Return a warning that names every excluded patient, or an empty list if there is none."""
        if not self.excluded_patients:
            return []
        patient_count_text = format_count(len(self.excluded_patients), "patient")
        names = ", ".join(self.excluded_patients)
        return [f"excluded {patient_count_text} whose synonymous calls appear to have been removed ({names})"]


def preprocess_calls(
    calls: pl.DataFrame,
    matcher: RegionMatcher,
    patient_names: Sequence[str],
    options: CountOptions,
    callable_spans: IntervalSet | None = None,
    include_introns: bool = False,
    patient_groups: Sequence[str | None] | None = None,
) -> PreprocessedCalls:
    """Build the coding sites of the transcripts that have regions, filter `calls`, and list their equivalent sites.

    A call is excluded if its `patient` is not in `patient_names`, to which `patient_groups` is parallel.
    `callable_spans` are the sequenced genomic intervals; without them, capture is estimated from the mutations.
    `include_introns` also counts intronic calls, if the reference has gene models.
    """
    reference = matcher.reference
    class_count = options.class_count
    coding_sites = CodingSites.from_reference(reference, matcher.get_analysed_indices(), callable_spans)
    introns = None
    if include_introns and coding_sites.transcripts.models and reference.models:
        introns = Introns.from_gene_models(coding_sites.transcripts.models, reference.models, callable_spans)
    intron_spans = (introns.plus_spans, introns.minus_spans) if introns else ()
    calls, all_calls = assign_filter_status(calls, coding_sites, matcher, options, callable_spans, intron_spans)
    if introns:
        calls = introns.assign_intronic_calls(calls, class_count)

    patient_count = len(patient_names)
    patient_index = pl.col("patient").replace_strict(
        patient_names, range(patient_count), default=None, return_dtype=pl.Int64
    )
    calls = calls.with_columns(patient_index=patient_index)
    calls = exclude_counted_calls(calls, pl.col("patient_index").is_null(), _PATIENT_WITHOUT_REGIONS)
    if not options.count_recurrent:
        calls = mark_duplicate_calls(calls, "patient_index")

    mutations = _extract_coding_mutations(calls)
    is_excluded_patient = _detect_depleted_patients(coding_sites, mutations, patient_count) & (not options.force)
    is_excluded_call = pl.col("patient_index").is_in(np.flatnonzero(is_excluded_patient))
    calls = exclude_counted_calls(calls, is_excluded_call, SYNONYMOUS_CALLS_REMOVED)
    mutations = mutations.take(~is_excluded_patient[mutations.patient_indices])
    if not options.count_recurrent:
        is_duplicate = find_hotspot_duplicates(coding_sites, mutations.site_indices, mutations.new_bases, options.seed)
        mutations = mutations._replace(is_pooled=~is_duplicate)
        calls = exclude_counted_calls(calls, pl.col("row").is_in(mutations.call_rows[is_duplicate]), HOTSPOT)
        # Introns have no class rates of their own against which to test a recurrence, so each is counted once.
        calls = mark_duplicate_calls(calls, candidate_mask=pl.col("effect") == INTRONIC)

    spectrum_ids = assign_spectrum_ids(mutations.patient_indices, patient_groups or [None] * patient_count)
    if "label" in calls.columns:
        spectrum_ids = _split_spectra_by_label(spectrum_ids, calls["label"].gather(mutations.call_rows))
    equivalent_sites = EquivalentSites.from_mutations(
        coding_sites, mutations.site_indices, mutations.new_bases, spectrum_ids
    )
    pooled_mutation_counts = count_by_category(mutations.categories[mutations.is_pooled], class_count)
    overall_counts = RegionCounts(coding_sites.count_sites(class_count), pooled_mutation_counts)
    capture_note = CALLABLE_REGIONS_NOTE
    if callable_spans is None:
        coding_sites, capture_note = weight_sites_by_capture(coding_sites, mutations.site_indices[mutations.is_pooled])
    return PreprocessedCalls(
        coding_sites=coding_sites,
        introns=introns,
        candidate_calls=calls,
        all_calls=all_calls,
        mutations=mutations,
        equivalent_sites=equivalent_sites,
        overall_counts=overall_counts,
        excluded_patients=[patient_names[index] for index in np.flatnonzero(is_excluded_patient).tolist()],
        capture_note=capture_note,
    )


def _extract_coding_mutations(calls: pl.DataFrame) -> CodingMutations:
    """Return the counted, non-intronic `calls` as arrays, with every mutation marked as pooled."""
    coding_calls = calls.filter(pl.col("effect") != INTRONIC, fate=COUNTED)
    columns = coding_calls.with_columns(is_pooled=True).select(
        "row", "patient_index", "site_index", "new_base", "category", "is_pooled"
    )
    return CodingMutations(*(column.to_numpy(writable=True) for column in columns))


def _detect_depleted_patients(coding_sites: CodingSites, mutations: CodingMutations, patient_count: int) -> BoolArray:
    """Return a mask of the patients whose synonymous calls appear to have been removed, under the 192-class model."""
    site_counts = coding_sites.count_sites(FULL_CLASS_COUNT)
    site_types = coding_sites.site_types[mutations.site_indices]
    categories = get_categories(site_types, mutations.new_bases, FULL_CLASS_COUNT)
    return detect_synonymous_depleted_patients(site_counts, categories, mutations.patient_indices, patient_count)


def assign_spectrum_ids(patient_indices: Int64Array, patient_groups: Sequence[str | None]) -> Int64Array:
    """Return a spectrum ID per mutation. Five-base context weights are fitted jointly to mutations with the same ID.

    `patient_indices` has each mutation's patient, and `patient_groups` each patient's group. A patient with at least
    `_MIN_PATIENT_SPECTRUM_MUTATIONS` mutations has a unique negative ID, and the others have the index of their group.
    """
    patient_count = len(patient_groups)
    _, group_indices = np.unique([group or "" for group in patient_groups], return_inverse=True)
    mutation_counts = np.bincount(patient_indices, minlength=patient_count)
    has_own_spectrum = mutation_counts >= _MIN_PATIENT_SPECTRUM_MUTATIONS
    patient_spectrum_ids = np.where(has_own_spectrum, -1 - np.arange(patient_count), group_indices)
    return patient_spectrum_ids[patient_indices]


def _split_spectra_by_label(spectrum_ids: Int64Array, labels: pl.Series) -> Int64Array:
    """Return one spectrum ID per combination of ID and label, since classes such as clonal and subclonal differ."""
    label_indices = labels.rank("dense").fill_null(0).to_numpy().astype(np.int64)
    label_count = label_indices.max(initial=0) + 1
    return spectrum_ids * label_count + label_indices


def add_region_column(calls: pl.DataFrame, call_rows: Int64Array, target_labels: np.ndarray) -> pl.DataFrame:
    """Add a `region` column to `calls` that is "ON" or "OFF" in `call_rows`, by `target_labels`, and otherwise null.

    A call labelled OUTSIDE is in a transcript in which its patient has no region, and is marked as excluded.
    """
    null_labels = pl.Series(dtype=pl.Int8).extend_constant(None, len(calls))
    call_labels = null_labels.scatter(call_rows, target_labels)
    calls = calls.with_columns(region=call_labels.replace_strict(TARGET_NAMES, default=None, return_dtype=pl.String))
    return exclude_counted_calls(calls, pl.lit(call_labels == OUTSIDE), NO_REGION)


def compute_mutation_spectrum(calls: pl.DataFrame, coding_sites: CodingSites) -> Float64Array:
    """Return the number of counted coding `calls` in each of the 192 substitution classes."""
    coding_calls = calls.filter(pl.col("site_index") >= 0, fate=COUNTED)
    site_types = coding_sites.site_types[coding_calls["site_index"]]
    categories = get_categories(site_types, coding_calls["new_base"].to_numpy(), FULL_CLASS_COUNT)
    return count_by_category(categories, FULL_CLASS_COUNT).sum(axis=1)
