"""The public function `annotate_mutations`."""

from typing import Unpack

import polars as pl

from bychance.api.common.signatures import accepts_options
from bychance.api.common.table_inputs import TableInput
from bychance.api.selection.calls import load_calls, load_protein_regions
from bychance.api.selection.reference import Reference, load_reference
from bychance.errors import InputError, format_count, warn
from bychance.selection.calls.cds_mapping import add_genome_coordinates, normalize_substitutions
from bychance.selection.calls.consequences import annotate_consequences
from bychance.selection.keywords import CallKeywords
from bychance.selection.options import CallOptions
from bychance.selection.reference.region_matching import RegionMatcher
from bychance.sequences.mutations import cast_categoricals_to_string, format_call_locations


@accepts_options(CallOptions)
def annotate_mutations(
    mutations: TableInput, reference: Reference, regions: TableInput | None = None, **options: Unpack[CallKeywords]
) -> pl.DataFrame:
    """Return the consequence of each substitution in `mutations` for every transcript within 5 kb.

    `reference` must have gene models. `regions` restricts the annotation to the transcripts that have a region.
    Excluded calls are logged as warnings.
    """
    call_options = CallOptions(**options)
    transcripts = load_reference(reference)
    if regions is not None:
        matcher = RegionMatcher(transcripts, keep_drivers=True)
        load_protein_regions(regions, matcher)
        transcripts = transcripts.take(matcher.get_analysed_indices())
    if transcripts.models is None:
        raise InputError(f"{transcripts.label} has no gene models; build the reference from --genome and --gtf")
    calls = load_calls(mutations, call_options.tumour_sample)
    calls = normalize_substitutions(calls, call_options.all_calls)
    calls = add_genome_coordinates(cast_categoricals_to_string(calls), transcripts)
    annotations, calls = annotate_consequences(calls, transcripts, transcripts.models)
    for (rejection_reason,), rejected_calls in calls.drop_nulls("fault").group_by("fault", maintain_order=True):
        call_count = format_count(len(rejected_calls), "call")
        warn(f"excluded {call_count}: {rejection_reason} ({format_call_locations(rejected_calls)})")
    return annotations
