"""The protein regions that HLA alleles present."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

import polars as pl

from bychance.api.common.signatures import accepts_options
from bychance.api.common.table_inputs import TableInput, is_path, open_table
from bychance.api.selection.reference import Reference, load_reference
from bychance.errors import InputError, require, warn
from bychance.formats.downloads import BINDERS_DOWNLOAD, EnsemblRelease
from bychance.formats.hla import (
    find_alleles_without_binders,
    get_presenting_molecules,
    is_expressed,
    normalize_allele_name,
    read_binder_batches,
)
from bychance.formats.hla_types import read_arcashla, read_hla_types
from bychance.formats.input_files import is_file
from bychance.selection.keywords import BinderKeywords
from bychance.selection.options import BinderOptions
from bychance.selection.reference.peptides import extract_peptides, locate_peptides
from bychance.sequences.genome import CHROMOSOME_STRIDE
from bychance.sequences.interval_set import IntervalSet
from bychance.sequences.transcripts import strip_accession_version

DEFAULT_BINDERS_ASSEMBLY = "GRCh37"
"""The assembly to whose proteins the coordinates of SOPRANO's binder table refer."""
_MAX_LISTED_ALLELES = 8


def _format_alleles(alleles: set[str]) -> str:
    """Return the first `_MAX_LISTED_ALLELES` of the sorted `alleles`, separated by commas."""
    return ", ".join(sorted(alleles)[:_MAX_LISTED_ALLELES])


def load_binders(
    binders: TableInput | None, alleles: set[str], reference: Reference | None, options: BinderOptions
) -> tuple[pl.DataFrame, str]:
    """Read the peptides that bind `alleles` from `binders`, or from SOPRANO's table (downloaded) if that is None.

    Predicted peptides are filtered by `options.max_rank` and located in the proteins of `reference`. Return a table
    with the columns `line`, `chrom` (the transcript), `start`, `end`, `peptides` and `allele`, and the input's name.
    """
    table = open_table(BINDERS_DOWNLOAD.fetch_file() if binders is None else binders, "binders")
    source = table.source
    available_alleles: set[str] = set()
    batches = []
    for batch in read_binder_batches(table):
        available_alleles.update(batch["allele"].unique())
        batch = batch.filter(pl.col("allele").is_in(alleles))
        if "rank" in batch.columns:
            batch = batch.filter(pl.col("rank") <= options.max_rank)
        batches.append(batch)
    require(
        alleles & available_alleles,
        f"{source}: contains none of the requested alleles ({_format_alleles(alleles)}); "
        f"its alleles include {_format_alleles(available_alleles)}",
    )
    rows = pl.concat(batches)
    if "peptide" in rows.columns:
        if reference is None:
            raise InputError(f"{source}: contains predicted peptides; specify --reference to locate them in proteins")
        rows = locate_peptides(rows, load_reference(reference), source)
        rows = rows.with_columns(peptides=pl.lit(None, pl.String))
    return rows.select("line", "chrom", "start", "end", "peptides", "allele"), source


def add_default_peptides(rows: pl.DataFrame, reference: Reference | None) -> pl.DataFrame:
    """Add a `peptides` column to `rows` of SOPRANO's binder table, with their sequences in its Ensembl release.

    The sequences reveal proteins that have changed since that release, whose coding sequences are downloaded. `rows` is
    returned unchanged if `reference` is that release, and also, with a warning, if the download fails.
    """
    binders_release = EnsemblRelease.from_options(None, DEFAULT_BINDERS_ASSEMBLY, None)
    if reference is not None and load_reference(reference).label == binders_release.label:
        return rows
    try:
        release_transcripts = load_reference(binders_release.get_download("cds").fetch_file())
    except InputError as error:
        warn(
            f"the default binders are for {binders_release.label}, and could not be checked against its proteins: "
            f"{error}"
        )
        return rows
    return rows.with_columns(peptides=extract_peptides(rows, release_transcripts))


def read_hla_typing(typing_input: TableInput, role: str = "hla") -> dict[str, set[str]]:
    """Return the HLA alleles of each patient in a table or in an HLA typing tool's output (arcasHLA's if it is JSON).

    `role` names the input in error messages if it is not a file.
    """
    if is_path(typing_input) and ".json" in Path(typing_input).suffixes:
        return read_arcashla(typing_input)
    return read_hla_types(open_table(typing_input, role))


def parse_allele_names(alleles: str | Iterable[str]) -> set[str]:
    """Return the normalised names of `alleles`, each item of which is a list of names or one patient's typing file."""
    items = [alleles] if isinstance(alleles, str | Path) else alleles
    allele_names: set[str] = set()
    for item in items:
        if is_file(item):
            alleles_by_patient = read_hla_typing(item)
            require(
                len(alleles_by_patient) == 1,
                f"{item}: contains {len(alleles_by_patient):,} patients, expected 1; "
                "for several, use `dnds cohort --hla`",
            )
            allele_names.update(*alleles_by_patient.values())
        else:
            allele_names.update(map(normalize_allele_name, _split_names(item)))
    return allele_names


def _split_names(names: str | Iterable[str]) -> list[str]:
    """Split a string, or each of several strings, at whitespace, commas and semicolons."""
    text = names if isinstance(names, str) else " ".join(names)
    return re.findall(r"[^\s,;]+", text)


def _is_in_transcripts(transcript_ids: list[str]) -> pl.Expr:
    """Return an expression for whether the unversioned `chrom` is in `transcript_ids`, ignoring case and version."""
    normalized_ids = strip_accession_version(pl.lit(pl.Series(transcript_ids))).str.to_uppercase()
    return pl.col("chrom").str.to_uppercase().is_in(normalized_ids.implode())


def _merge_regions(rows: pl.DataFrame) -> pl.DataFrame:
    """Merge the overlapping `start`:`end` intervals of `rows` within each `chrom`, and return them in sorted order."""
    # Transcripts are laid out on one axis, a stride apart, so that one merge serves all of them.
    transcript_offsets = (rows["chrom"].rank("dense").cast(pl.Int64) - 1) * CHROMOSOME_STRIDE
    merged = IntervalSet.from_intervals(transcript_offsets + rows["start"], transcript_offsets + rows["end"])
    transcript_ids = rows["chrom"].unique().sort().gather(merged.starts // CHROMOSOME_STRIDE)
    return pl.DataFrame(
        {"chrom": transcript_ids, "start": merged.starts % CHROMOSOME_STRIDE, "end": merged.ends % CHROMOSOME_STRIDE}
    )


@accepts_options(BinderOptions)
def hla_regions(
    alleles: str | Iterable[str],
    binders: TableInput | None = None,
    reference: Reference | None = None,
    *,
    restrict: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    **options: Unpack[BinderKeywords],
) -> pl.DataFrame:
    """Return the merged protein regions that any of `alleles` binds, as `transcript`, `start` and `end`.

    `alleles` are allele names or an HLA typing tool's output file; a warning lists those without binders. `binders` is
    a BED file with an allele on each line, or the output of NetMHCpan or MHCflurry, which requires `reference`. By
    default SOPRANO's table is downloaded, and a fourth column has each region's `peptides`. `restrict` and `exclude`
    are the IDs of transcripts to keep and to drop.
    """
    allele_names = parse_allele_names(alleles)
    require(allele_names, "specify at least one HLA allele")
    null_alleles = sorted(name for name in allele_names if not is_expressed(name))
    if null_alleles:
        warn(f"null alleles present no peptides ({', '.join(null_alleles)})")
    molecules = get_presenting_molecules(allele_names)
    if not molecules:
        return pl.DataFrame(schema={"transcript": pl.String, "start": pl.Int64, "end": pl.Int64})

    rows, source = load_binders(binders, molecules, reference, BinderOptions(**options))
    missing_alleles = find_alleles_without_binders(allele_names - set(null_alleles), set(rows["allele"].unique()))
    if missing_alleles:
        warn(f"{source}: contains no binders for {', '.join(missing_alleles)}")
    rows = rows.with_columns(strip_accession_version(pl.col("chrom")))
    if included_ids := _split_names(restrict):
        rows = rows.filter(_is_in_transcripts(included_ids))
    if excluded_ids := _split_names(exclude):
        rows = rows.filter(~_is_in_transcripts(excluded_ids))
    require(len(rows), f"{source}: no binder remains after filtering transcripts by -r and -e")
    regions = _merge_regions(rows)
    if binders is None:
        regions = add_default_peptides(regions, reference)
    return regions.rename({"chrom": "transcript"})
