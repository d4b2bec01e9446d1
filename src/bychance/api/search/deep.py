"""Validating the inputs of `--mode deep`, and creating its workflow."""

from bychance.api.search.database import Database
from bychance.api.search.embedding import EmbeddedDatabase
from bychance.api.search.language_model import require_deep_extra
from bychance.errors import require
from bychance.homology.model.query_set import QuerySet
from bychance.homology.options import SearchOptions
from bychance.homology.statistics.scoring_model import ScoringModel
from bychance.homology.workflows.deep import DeepSearch
from bychance.parallel import Workers
from bychance.sequences.alphabet import PROTEIN


def validate_deep_search(options: SearchOptions, queries: QuerySet, database: Database) -> None:
    """Raise `InputError` unless the deep search supports these inputs and the resolved `options`."""
    require_deep_extra()
    is_protein = queries.sequences.alphabet is PROTEIN and database.alphabet is PROTEIN
    require(is_protein, "--mode deep compares proteins with proteins, and one input is DNA; translate its genes first")
    require(
        queries.emissions is None,
        "--mode deep takes sequences as queries, not alignments or profiles; specify sequences, or use --mode exact",
    )
    require(
        options.score == "sum" and options.context,
        "--mode deep has its own scores; omit --matrix, --score, --no-context and the gap costs",
    )
    for flag, is_used in (("--iterations", options.iterations > 1), ("--reciprocal", options.reciprocal)):
        require(not is_used, f"specify --mode deep or {flag}, not both")


def create_deep_search(
    queries: QuerySet, database: Database, scoring: ScoringModel, options: SearchOptions, workers: Workers
) -> DeepSearch:
    source = EmbeddedDatabase(database, database.indexes, database.letters, options.model, workers)
    return DeepSearch(queries, database, source, scoring, options, workers)
