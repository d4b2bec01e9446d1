"""Null models, E-values and ranking."""
