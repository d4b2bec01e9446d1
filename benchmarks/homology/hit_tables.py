"""Readers for the hit tables that bychance and its peers write."""

from pathlib import Path

import polars as pl

_BLAST_SCHEMA = {"qseqid": pl.String, "sseqid": pl.String, "qstart": pl.Int64, "qend": pl.Int64, "evalue": pl.Float64}
_BLAST_COLUMN_INDICES = (0, 1, 6, 7, 10)
_HMMER_SCHEMA = {"sseqid": pl.String, "qseqid": pl.String, "evalue": pl.Float64, "bitscore": pl.Float64}


def read_blast_table(path):
    """Return `qseqid`, `sseqid`, `qstart`, `qend` and `evalue` from the BLAST tabular (format 6) file `path`."""
    if not Path(path).stat().st_size:
        return pl.DataFrame(schema=_BLAST_SCHEMA)
    table = pl.read_csv(path, separator="\t", has_header=False, infer_schema=False)
    return table.select(
        pl.nth(column_index).cast(dtype).alias(name)
        for column_index, (name, dtype) in zip(_BLAST_COLUMN_INDICES, _BLAST_SCHEMA.items(), strict=True)
    )


def read_hmmer_table(path):
    """Return `sseqid`, `qseqid`, and the full sequence's `evalue` and `bitscore`, from a HMMER `--tblout` file."""
    field_lists = (line.split() for line in path.read_text().splitlines() if not line.startswith("#"))
    rows = [(fields[0], fields[2], float(fields[4]), float(fields[5])) for fields in field_lists]
    return pl.DataFrame(rows, schema=_HMMER_SCHEMA, orient="row")


def collect_pairs(hits, max_evalue):
    """Return the set of `(qseqid, sseqid)` pairs among `hits` whose E-value is at most `max_evalue`."""
    return set(hits.filter(pl.col("evalue") <= max_evalue).select("qseqid", "sseqid").rows())
