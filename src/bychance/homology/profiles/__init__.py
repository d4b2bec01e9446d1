"""Position-specific scores and embeddings for queries."""
