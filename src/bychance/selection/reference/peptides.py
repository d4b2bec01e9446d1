"""Locating predicted HLA-binding peptides in the reference's proteins."""

from string import ascii_uppercase

import numpy as np
import polars as pl

from bychance.errors import InputError, format_truncated_list, require, warn
from bychance.selection.reference.mismatch import exceeds_mismatch_limit
from bychance.sequences.transcripts import Transcripts

_MUTANT_CHECK_SAMPLE_SIZE = 10


def extract_peptides(regions: pl.DataFrame, reference: Transcripts) -> pl.Series:
    """Return the amino acid sequence from each row's `start` to its `end`, clipped to the protein.

    The `chrom` column of `regions` names the transcript. The result is null where `reference` lacks it.
    """
    proteome = reference.translate_cds().decode()
    nullable_indices = reference.find_indices_by_id(regions["chrom"])
    transcript_indices = nullable_indices.fill_null(0).to_numpy()
    protein_offsets = reference.offsets[transcript_indices] // 3
    protein_lengths = reference.codon_counts[transcript_indices]
    starts = (protein_offsets + np.minimum(regions["start"], protein_lengths)).to_list()
    ends = (protein_offsets + np.minimum(regions["end"], protein_lengths)).to_list()
    peptides = pl.Series([proteome[start:end] for start, end in zip(starts, ends, strict=True)], dtype=pl.String)
    return pl.select(pl.when(nullable_indices.is_not_null()).then(peptides)).to_series()


def _are_mutant_peptides(peptides: pl.Series, proteome: pl.Series) -> bool:
    """Return whether most of the first few distinct `peptides` are one substitution from a segment of `proteome`.

    `proteome` has one string, the concatenated proteins.
    """
    sampled_peptides = peptides.unique(maintain_order=True).head(_MUTANT_CHECK_SAMPLE_SIZE)
    mutant_count = 0
    for peptide in sampled_peptides:
        variants = [
            peptide[:position] + new_residue + peptide[position + 1 :]
            for position in range(len(peptide))
            for new_residue in ascii_uppercase
        ]
        mutant_count += proteome.str.contains_any(variants).item()
    return 2 * mutant_count > len(sampled_peptides)


def _find_peptide_occurrences(peptides: list[str], proteome: pl.Series, reference: Transcripts) -> pl.DataFrame:
    """Return a row for each occurrence of `peptides` in `proteome`, the one-string translation of `reference`.

    The columns are `peptide`, `transcript_index`, `chrom` (the transcript ID) and the 0-based residue `start`.
    """
    residue_indices = proteome.str.find_many(peptides, overlapping=True).explode().to_numpy().astype(np.int64)
    transcript_indices = np.searchsorted(reference.offsets, 3 * residue_indices, "right") - 1
    return pl.DataFrame(
        {
            "peptide": proteome.str.extract_many(peptides, overlapping=True).explode(),
            "transcript_index": transcript_indices,
            "chrom": reference.table["id"].gather(transcript_indices),
            "start": residue_indices - reference.offsets[transcript_indices] // 3,
        }
    )


def locate_peptides(binders: pl.DataFrame, reference: Transcripts, source: str) -> pl.DataFrame:
    """Add `chrom` (the transcript ID), `start` and `end` to `binders`, with a row for each occurrence of `peptide`.

    If a row's `name` is a transcript of `reference`, only that protein is matched. The predictors' own positions are
    ignored, because they are 0-based or 1-based depending on the version. Binders that are not found are excluded
    with a warning, or raise `InputError` if they are many. `source` names the input in those messages.
    """
    require(len(binders), f"{source}: no peptide has a percentile rank within --max-rank")
    proteome = pl.Series([reference.translate_cds().decode()])
    occurrences = _find_peptide_occurrences(binders["peptide"].unique().to_list(), proteome, reference)
    is_in_named_transcript = pl.col("named_transcript_index") == pl.col("transcript_index")
    located_binders = (
        binders.with_columns(named_transcript_index=reference.find_indices_by_id(binders["name"]))
        .join(occurrences, on="peptide", maintain_order="left")
        .filter(is_in_named_transcript.fill_null(True))
    )
    missing_binders = binders.join(located_binders, on="line", how="anti", maintain_order="left")
    if len(missing_binders):
        message = (
            f"{source}, line {missing_binders['line'][0]}: {len(missing_binders):,} of {len(binders):,} binders "
            "are not in the proteins"
        )
        if exceeds_mismatch_limit(len(missing_binders), len(binders)):
            if _are_mutant_peptides(missing_binders["peptide"], proteome):
                hint = "they are mutant peptides, but dN/dS requires binders predicted from complete wild-type proteins"
            else:
                hint = "check that the binders and the reference are from the same release"
            raise InputError(f"{message} of {reference.label}; {hint}")
        warn(f"{message}, and were excluded ({format_truncated_list(missing_binders['peptide'])})")
    return located_binders.with_columns(end=pl.col("start") + pl.col("peptide").str.len_bytes())
