"""Readers and writers that convert between files and the shared types, and all error messages about invalid files."""
