"""Scripts that generate parts of the source, the documentation and the test data."""
