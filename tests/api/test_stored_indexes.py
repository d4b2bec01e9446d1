"""Indexes that version 0.3.0 wrote must still open and give their hits."""

import numpy as np
import pytest

import bychance
from bychance.formats.index import IndexReader
lazy from bychance.api.search.language_model import load_embedder


@pytest.fixture
def stored_directory(data_directory):
    return data_directory / "stored"


def read_pairs(path, max_evalue):
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    return [(row[0], row[1]) for row in rows if float(row[10]) <= max_evalue]


def list_pairs(hits, max_evalue):
    return hits.filter(hits["evalue"] <= max_evalue).select("qseqid", "sseqid").rows()


def test_stored_index_gives_the_table_of_its_sequences(stored_directory):
    """E-values have changed since, so only the significant pairs are compared with the stored table."""
    hits = bychance.search(stored_directory / "query.fa", stored_directory / "proteins.idx").hits
    assert hits.equals(bychance.search(stored_directory / "query.fa", stored_directory / "proteins.fa").hits)
    assert list_pairs(hits, 0.01) == read_pairs(stored_directory / "plain.hits.tsv", 0.01)


@pytest.mark.deep
def test_stored_deep_index_gives_its_pairs_without_embedding_targets(stored_directory, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr("bychance.api.search.embedding.EmbeddedDatabase._embed_chunk", None)
    hits = bychance.search(stored_directory / "query.fa", stored_directory / "proteins.deep.idx", mode="deep").hits
    table_path = stored_directory / "deep.hits.tsv"
    assert list_pairs(hits, 0.01) == read_pairs(table_path, 0.01)
    assert set(list_pairs(hits, 10)) >= set(read_pairs(table_path, 10))


@pytest.mark.deep
def test_embedder_reproduces_the_stored_embeddings(stored_directory):
    """They are bit-identical only on the processor that wrote them."""
    pytest.importorskip("torch")
    index = IndexReader(stored_directory / "proteins.deep.idx")
    (proteins,) = index
    embeddings = load_embedder(None).embed_targets(proteins)
    assert np.unpackbits(embeddings.signs ^ index.read_array("signs0")).mean() < 0.05
    assert (embeddings.blocks == index.read_array("blocks0")).mean() > 0.7
