"""Statistical methods for arbitrary scores and counts, independent of sequence data."""
