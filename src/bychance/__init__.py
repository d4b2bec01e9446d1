"""Find signal in biological sequences, and say whether it could be chance."""

from bychance.errors import InputError
from bychance.version import __version__ as __version__

# The public API is imported on first use, so that `bychance --help` does not load NumPy, Polars or Numba.
lazy from bychance import stats
lazy from bychance.api.motifs.enrich import EnrichmentResult, enrich_motifs
lazy from bychance.api.motifs.find import find_motifs
lazy from bychance.api.motifs.groups import GroupsResult, enrich_groups
lazy from bychance.api.motifs.known import compare_motifs, load_motifs, write_motifs
lazy from bychance.api.motifs.logo import plot_logos
lazy from bychance.api.motifs.results import MotifResult
lazy from bychance.api.motifs.scan import SiteCounts, count_sites, scan_in_parts, scan_motifs
lazy from bychance.api.motifs.spacing import SpacingResult, motif_spacing
lazy from bychance.api.search.database import Database, index_database, open_database
lazy from bychance.api.search.results import AlignResult, SearchResult
lazy from bychance.api.search.search import align, search
lazy from bychance.api.selection.annotate import annotate_mutations
lazy from bychance.api.selection.cohort import CohortResult, dnds_cohort
lazy from bychance.api.selection.dnds import DndsResult, dnds
lazy from bychance.api.selection.genes import GenesResult, dnds_genes
lazy from bychance.api.selection.hla import hla_regions
lazy from bychance.api.selection.reference import build_reference, download_reference
lazy from bychance.homology.options import AlignOptions, SearchOptions
lazy from bychance.motifs.options import FindOptions, PeakOptions, PromoterOptions, ScanOptions, SpacingOptions
lazy from bychance.selection.options import CohortOptions, DndsOptions, GenesOptions

__all__ = [
    "AlignOptions", "AlignResult", "CohortOptions", "CohortResult", "Database", "DndsOptions", "DndsResult",
    "EnrichmentResult", "FindOptions", "GenesOptions", "GenesResult", "GroupsResult", "InputError", "MotifResult",
    "PeakOptions", "PromoterOptions", "ScanOptions", "SearchOptions", "SearchResult", "SiteCounts", "SpacingOptions",
    "SpacingResult", "align", "annotate_mutations", "build_reference", "compare_motifs", "count_sites", "dnds",
    "dnds_cohort", "dnds_genes", "download_reference", "enrich_groups", "enrich_motifs", "find_motifs", "hla_regions",
    "index_database", "load_motifs", "motif_spacing", "open_database", "plot_logos", "scan_in_parts", "scan_motifs",
    "search", "stats", "write_motifs",
]  # fmt: skip
