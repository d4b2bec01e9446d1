"""Sequence data types shared by all analyses."""
