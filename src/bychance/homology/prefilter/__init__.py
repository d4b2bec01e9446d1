"""Selecting the target intervals that are aligned."""
