"""Exact local alignment against a database, and its statistics."""
