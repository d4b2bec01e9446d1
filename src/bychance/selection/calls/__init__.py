"""Mapping mutation calls to coding sequences, and filtering them."""
