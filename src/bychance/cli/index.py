"""The `bychance index` command."""

from pathlib import Path
from typing import Literal

from bychance.cli.common import ClusterAddress, RequiredOutputPath, limit_polars_threads, log_summary
lazy from bychance.api.search.database import index_database


def run_index(
    database: list[Path],
    /,
    *,
    output: RequiredOutputPath,
    alphabet: Literal["protein", "dna"] | None = None,
    deep: bool = False,
    model: str | None = None,
    threads: int | None = None,
    cluster: ClusterAddress = None,
) -> None:
    """Index a database, so that a search need not parse it. This is optional, and changes no result.

    Example: `bychance index proteome.fa.gz -o proteome.idx`

    Parameters
    ----------
    database
        One or more FASTA or FASTQ files, plain or compressed.
    output
        Output file for the index, which is then accepted wherever the database is.
    alphabet
        Sequence type. By default it is detected from the residues.
    deep
        Also store the protein embeddings, for `search --mode deep`. If interrupted, rerun the command to resume.
    model
        Directory that contains the language model. By default it is downloaded from the Hugging Face hub.
    threads
        Number of threads for computing embeddings. By default, one for each core available to the process.
    """
    limit_polars_threads(threads)
    index = index_database(database, output, alphabet, deep=deep, model=model, threads=threads, executor=cluster)
    log_summary(f"{output}: {index.size:,} {index.alphabet.label} sequences with {index.letters:,} residues.")
