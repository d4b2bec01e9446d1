"""`plot_logos`."""

from bychance.api.motifs.known import Motifs, load_motifs
from bychance.errors import require
from bychance.sequences.motif import reverse_complement_matrix
lazy from bychance.report.figure import Figure
lazy from bychance.report.logos import draw_publication_logos
lazy from bychance.report.page import format_value

_MAX_LOGOS = 50
_MAX_TITLE_LENGTH = 60


def plot_logos(motifs: Motifs, reverse: bool = False, species: str | None = None) -> Figure:
    """Return a Matplotlib figure with the sequence logo of each of `motifs`, reverse-complemented if `reverse`."""
    loaded_motifs = load_motifs(motifs, species)
    require(
        len(loaded_motifs) <= _MAX_LOGOS,
        f"{len(loaded_motifs):,} motifs exceeds the limit of {_MAX_LOGOS} logos; specify fewer motifs",
    )
    logos = []
    for motif in loaded_motifs:
        title = format_value(f"{motif.id} {motif.name}", _MAX_TITLE_LENGTH)
        matrix = reverse_complement_matrix(motif.matrix) if reverse else motif.matrix
        logos.append((title, matrix, motif.symbols))
    return draw_publication_logos(logos)
