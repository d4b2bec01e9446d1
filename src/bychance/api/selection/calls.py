"""Loading mutation calls and protein regions from files or in-memory tables."""

from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from bychance.api.common.reporting import Reportable
from bychance.api.common.table_inputs import TableInput, is_path, open_table
from bychance.api.selection.callable_regions import convert_to_genome_spans
from bychance.errors import require
from bychance.formats.gene_tables import read_domains
from bychance.formats.intervals import read_intervals
from bychance.formats.mutations import (
    derive_sample_name,
    find_mutations_header,
    is_vcf,
    list_input_files,
    read_mutations,
)
from bychance.formats.sample_sheets import derive_patient_key
from bychance.selection.calls.cds_mapping import resolve_chromosome_offsets
from bychance.selection.reference.region_matching import ProteinRegions, RegionMatcher, convert_spans_to_residues
from bychance.sequences.genome import Genome
from bychance.sequences.mutations import cast_categoricals_to_string
from bychance.sequences.transcripts import Transcripts


@dataclass(frozen=True, eq=False)
class ResultWithCalls(Reportable):
    """A result that stores its calls with categorical columns, and converts them to strings on first access."""

    _calls: pl.DataFrame = field(kw_only=True, repr=False)

    @cached_property
    def mutations(self) -> pl.DataFrame:
        """Every call, with its filter status in the column `fate`."""
        return cast_categoricals_to_string(self._calls)


def fill_missing_sample_names(calls: pl.DataFrame, source: str) -> pl.DataFrame:
    """Replace each null `sample` with a name derived from the file name `source`."""
    return calls.with_columns(pl.col("sample").fill_null(derive_sample_name(source)))


def rename_samples(samples: pl.Series, new_name_by_sample: dict[str, str]) -> pl.Series:
    """Map the categorical `samples` through `new_name_by_sample`, without creating a string for each element."""
    old_names = pl.Series(list(new_name_by_sample), dtype=pl.Categorical)
    new_names = pl.Series(list(new_name_by_sample.values()), dtype=pl.Categorical)
    name_indices = samples.to_physical().replace_strict(
        old_names.to_physical(), range(len(old_names)), return_dtype=pl.UInt32
    )
    return new_names.gather(name_indices)


def expand_mutation_inputs(mutations: TableInput) -> list[TableInput]:
    """Flatten a table, a file, a directory of VCFs, or a list of these, into a list of tables and files."""
    if isinstance(mutations, list | tuple):
        return [table_input for item in mutations for table_input in expand_mutation_inputs(item)]
    if is_path(mutations):
        return list(list_input_files(mutations, "vcf"))
    return [mutations]


def load_calls(mutations: TableInput, tumour_sample: str | None) -> pl.DataFrame:
    """Read and concatenate the calls of every input in `mutations`, and add a `patient` column.

    A VCF belongs to one patient, named after the file, however many tumours it has. In other formats the patient is
    derived from the sample name. `tumour_sample` selects a VCF's sample column.
    """
    call_tables = []
    for table_input in expand_mutation_inputs(mutations):
        table = open_table(table_input, "mutations")
        header = find_mutations_header(table, tumour_sample)
        calls = fill_missing_sample_names(read_mutations(table, header), table.source)
        sample_names = calls["sample"].unique()
        if is_vcf(header):
            patient_by_sample = dict.fromkeys(sample_names, derive_patient_key(derive_sample_name(table.source)))
        else:
            patient_by_sample = {name: derive_patient_key(name) for name in sample_names}
        call_tables.append(calls.with_columns(patient=rename_samples(calls["sample"], patient_by_sample)))
    return pl.concat(call_tables)


def _are_chromosome_names(names: pl.Series, genome: Genome, reference: Transcripts) -> bool:
    """Return whether `names` include a chromosome of `genome` and no transcript of `reference`."""
    has_chromosome = resolve_chromosome_offsets(names, genome).count() > 0
    return has_chromosome and not reference.find_indices_by_id(names).count()


def load_protein_regions(regions: TableInput, matcher: RegionMatcher, role: str = "regions") -> ProteinRegions:
    """Read `regions` and match them to the reference of `matcher`.

    The input is a table of domains, or BED in residue or genome coordinates. `role` names an in-memory input in
    messages.
    """
    table = open_table(regions, role)
    reference = matcher.reference
    rows = read_domains(table)
    if rows is None:
        rows = read_intervals(table, ("chrom", "start", "end", "peptides"))
    if reference.models and _are_chromosome_names(rows["chrom"].unique(), reference.models.genome, reference):
        spans = convert_to_genome_spans(rows, table.source, reference.models.genome)
        rows = convert_spans_to_residues(spans, reference)
        require(
            len(rows),
            f"{table.source}: no region contains a codon of {reference.label}; check that both use the same assembly",
        )
        rows = rows.with_row_index("line")
    protein_regions, _ = matcher.match_regions(rows, table.source)
    return protein_regions
