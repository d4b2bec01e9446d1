"""`find_motifs`: de novo motif discovery, and the construction of its result tables."""

import math
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import polars as pl

from bychance.api.common.reporting import Provenance
from bychance.api.common.sequence_inputs import SequenceInput
from bychance.api.common.signatures import accepts_options
from bychance.api.motifs.known import load_library
from bychance.api.motifs.messages import warn_on_poor_matching
from bychance.api.motifs.peaks import Peaks
from bychance.api.motifs.promoters import GeneList, Genes
from bychance.api.motifs.results import MotifResult
from bychance.api.motifs.spacing_output import select_significant_spacings
from bychance.arrays import Float64Array
from bychance.formats.input_files import FilePath
from bychance.motifs.contrast import select_usable_controls
from bychance.motifs.controls import Controls
from bychance.motifs.discovery.bias import BIAS_SIGNIFICANCE_LEVEL
from bychance.motifs.discovery.pipeline import MotifSearch, assign_rank_bins
from bychance.motifs.discovery.results import ReportedMotif
from bychance.motifs.duplicates import select_independent_sequences
from bychance.motifs.keywords import FindKeywords
from bychance.motifs.known.compare import MotifLibrary
from bychance.motifs.known.naming import MotifName, has_vertebrate_composition, name_motif
from bychance.motifs.known.spacing import Spacing, find_spacings
from bychance.motifs.options import DEFAULT_MAX_GAP, FindOptions, resolve_strand_count
from bychance.motifs.sites import compute_site_profiles
from bychance.parallel import open_thread_pool
from bychance.sequences.dna_block import compute_base_frequencies
from bychance.sequences.motif import KnownMotif, format_consensus

_MOTIF_SCHEMA = {
    "id": pl.String,
    "consensus": pl.String,
    "width": pl.Int64,
    "sites": pl.Int64,
    "sequence_share": pl.Float64,
    "control_share": pl.Float64,
    "pvalue": pl.Float64,
    "evalue": pl.Float64,
    "log10evalue": pl.Float64,
    "auroc": pl.Float64,
    "position_bias": pl.String,
    "position_pvalue": pl.Float64,
    "rank_bias": pl.String,
    "rank_pvalue": pl.Float64,
    "strand_bias": pl.String,
    "strand_pvalue": pl.Float64,
    "repeat": pl.String,
    "threshold": pl.Float64,
    "controls": pl.String,
    "seed": pl.Int64,
    "match": pl.String,
    "match_id": pl.String,
    "match_qvalue": pl.Float64,
    "match_family": pl.String,
    "match_taxon": pl.String,
    "match_factors": pl.String,
    "verdict": pl.String,
    "site_fdr": pl.Float64,
}
_SITE_SCHEMA = {
    "chrom": pl.String,
    "start": pl.Int64,
    "end": pl.Int64,
    "motif": pl.String,
    "score": pl.Float64,
    "strand": pl.String,
}
_BIAS_LABELS = {
    "position": ("start", "centre", "end"),
    "rank": ("top", "middle", "bottom"),
    "strand": ("plus", "minus"),
}
_OUTER_BIN_COUNT = 3
"""The number of deciles at each end of position or rank that the first and last bias labels refer to."""


@accepts_options(FindOptions)
def find_motifs(
    sequences: SequenceInput | None = None,
    control: SequenceInput | None = None,
    genome: SequenceInput | None = None,
    *,
    genes: Genes | None = None,
    gtf: FilePath | None = None,
    background_genes: Genes | None = None,
    **options: Unpack[FindKeywords],
) -> MotifResult:
    """Discover motifs by SEME (Zhang, Chang, Hugo, Cheung and Sung, doi 10.1089/cmb.2012.0233).

    With a `genome`, `sequences` and `control` may also be peak files. Alternatively, specify `genes` and a `gtf` to
    search their promoters.
    """
    find_options = FindOptions(**options)
    gene_list = GeneList(genes, gtf, background_genes)
    peaks, controls = gene_list.load_peaks(sequences, control, genome, find_options)
    provenance = Provenance.from_inputs(
        find_options, sequences=sequences, control=control, genome=genome, **vars(gene_list)
    )
    result = discover_motifs_in_peaks(peaks, controls, find_options, provenance)
    return replace(result, significant_spacings=_find_significant_spacings(result, peaks, find_options.seed))


def _find_significant_spacings(result: MotifResult, peaks: Peaks, seed: int) -> list[Spacing]:
    """Test each motif with the verdict `finding` against each lower-ranked one, and return the significant spacings."""
    verdicts = result.motifs["verdict"]
    findings = [motif for motif, verdict in zip(result.known_motifs, verdicts, strict=True) if verdict == "finding"]
    if len(findings) < 2:
        return []
    motif_pairs = [(primary, findings[index + 1 :]) for index, primary in enumerate(findings)]
    bases = select_independent_sequences(peaks.bases)
    strand_count = 2 if result.both_strands else 1
    return select_significant_spacings(find_spacings(bases, motif_pairs, strand_count, DEFAULT_MAX_GAP, seed))


def discover_motifs_in_peaks(
    peaks: Peaks, controls: Controls, options: FindOptions, provenance: Provenance
) -> MotifResult:
    """Discover motifs enriched in `peaks` over `controls`, and name them. The result has no spacing analysis."""
    bases = peaks.bases
    strand_count = resolve_strand_count(options.strand, peaks.is_rna)
    skip_naming = options.known == "none" or (peaks.is_rna and not options.known)
    known_motifs = [] if skip_naming else load_library(options.known, options.species, "jaspar")
    controls, overlap = select_usable_controls(controls, bases)
    warn_on_poor_matching(bases, controls, overlap)
    strengths = peaks.locations["strength"]
    rank_bins = assign_rank_bins(None if strengths.has_nulls() else strengths.to_numpy(), bases.sequence_count)
    with open_thread_pool(options.threads) as executor:
        discoveries = MotifSearch(bases, rank_bins, controls, strand_count, options, executor).run()

    symbols = "ACGU" if peaks.is_rna else "ACGT"
    motifs_by_id = {f"motif{rank}": motif for rank, motif in enumerate(discoveries.motifs, 1)}
    matches = _match_known_motifs(motifs_by_id, known_motifs, peaks)
    run_columns = {"controls": controls.kind, "seed": options.seed}
    motif_rows = [
        _build_motif_row(motif_id, motif, matches.get(motif_id), symbols) | run_columns
        for motif_id, motif in motifs_by_id.items()
    ]
    site_tables = [_build_site_table(motif_id, motif, peaks) for motif_id, motif in motifs_by_id.items()]
    profiles = {
        motif_id: compute_site_profiles(motif.sites, len(motif.matrix), bases, rank_bins, strand_count)
        for motif_id, motif in motifs_by_id.items()
    }
    curves = {motif_id: motif.discovery.held_out_roc for motif_id, motif in motifs_by_id.items()}
    return MotifResult(
        provenance=provenance,
        _run_check=partial(copy, discoveries.check),
        motifs=pl.DataFrame(motif_rows, schema=_MOTIF_SCHEMA),
        sites=pl.concat([pl.DataFrame(schema=_SITE_SCHEMA), *site_tables]),
        matrices={motif_id: motif.matrix for motif_id, motif in motifs_by_id.items()},
        biases={motif_id: _get_bias_factors(motif) for motif_id, motif in motifs_by_id.items()},
        symbols=symbols,
        base_frequencies=compute_base_frequencies(bases.count_bases() + 1, strand_count),
        both_strands=strand_count == 2,
        controls=controls.kind,
        sequence_count=bases.sequence_count,
        independent=discoveries.independent_count,
        held_out=discoveries.held_out_count,
        skipped_count=peaks.skipped_count,
        clipped_count=peaks.clipped_count,
        matches={motif_id: match.aligned_matrix for motif_id, match in matches.items() if match},
        profiles=profiles,
        curves={motif_id: curve for motif_id, curve in curves.items() if curve},
        overlap=overlap,
    )


def _match_known_motifs(
    motifs_by_id: dict[str, ReportedMotif], known_motifs: list[KnownMotif], peaks: Peaks
) -> dict[str, MotifName | None]:
    """Return, by motif id, the name that `known_motifs` supports, or None if none matches. Repeats are omitted."""
    if not known_motifs:
        return {}
    is_rna = peaks.is_rna or all(motif.is_rna for motif in known_motifs)
    library = MotifLibrary(known_motifs, resolve_strand_count(None, is_rna), has_vertebrate_composition(peaks.bases))
    return {
        motif_id: name_motif(library.compare(motif.matrix), library)
        for motif_id, motif in motifs_by_id.items()
        if not motif.discovery.repeat
    }


def _get_bias_factors(motif: ReportedMotif) -> dict[str, Float64Array]:
    """Return the motif's odds factors by feature: ten each for `position` and `rank`, and two for `strand`."""
    position_factors, rank_factors, strand_factors = motif.bias
    return {"position": position_factors, "rank": rank_factors, "strand": strand_factors[:2]}


def _label_bias(feature: str, factors: Float64Array) -> str:
    """Return the label, such as `centre`, `top` or `plus`, of the part of `feature` with the highest mean `factors`."""
    if feature == "strand":
        return _BIAS_LABELS[feature][factors.argmax()]
    regions = np.split(factors, [_OUTER_BIN_COUNT, len(factors) - _OUTER_BIN_COUNT])
    return _BIAS_LABELS[feature][np.argmax([region.mean() for region in regions])]


def _build_motif_row(motif_id: str, motif: ReportedMotif, match: MotifName | None, symbols: str) -> dict[str, Any]:
    """Return the motif's row of motifs.tsv, omitting inapplicable columns. `symbols` is `ACGT` or `ACGU`."""
    discovery = motif.discovery
    site_count = len(motif.sites.start)
    row = {
        "id": motif_id,
        "consensus": format_consensus(motif.matrix).replace("T", symbols[3]),
        "width": len(motif.matrix),
        "sites": site_count,
        "sequence_share": motif.sequence_fraction,
        "control_share": motif.control_fraction,
        "pvalue": math.exp(discovery.log_pvalue),
        "evalue": math.exp(discovery.log_evalue),
        "log10evalue": discovery.log_evalue / math.log(10),
        "auroc": discovery.held_out_roc.auc if discovery.held_out_roc else None,
        "repeat": discovery.repeat or "no",
        "threshold": motif.threshold / math.log(2) if site_count else None,
        "verdict": discovery.verdict,
        "site_fdr": motif.site_fdr,
    }
    if match:
        row |= {
            "match": match.label,
            "match_id": match.best_match.id,
            "match_qvalue": match.qvalue,
            "match_family": match.best_match.family or None,
            "match_taxon": match.taxon or None,
            "match_factors": ", ".join(match.factors),
        }
    for (feature, factors), pvalue in zip(_get_bias_factors(motif).items(), discovery.fit.bias_pvalues, strict=True):
        if not math.isnan(pvalue):
            row[f"{feature}_bias"] = _label_bias(feature, factors) if pvalue <= BIAS_SIGNIFICANCE_LEVEL else "no"
            row[f"{feature}_pvalue"] = pvalue
    return row


def _build_site_table(motif_id: str, motif: ReportedMotif, peaks: Peaks) -> pl.DataFrame:
    """Return the motif's listed sites as BED rows, in the coordinates of `peaks.locations` and with scores in bits."""
    sites = motif.sites
    width = len(motif.matrix)
    chromosomes, starts, is_minus = peaks.to_genomic_coordinates(
        sites.sequence_index, sites.start, width, sites.is_minus
    )
    columns = {
        "chrom": chromosomes,
        "start": starts,
        "end": starts + width,
        "motif": [motif_id] * len(starts),
        "score": sites.score / math.log(2),
        "strand": np.where(is_minus, "-", "+"),
    }
    return pl.DataFrame(columns, schema=_SITE_SCHEMA)
