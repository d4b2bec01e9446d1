"""Figures and self-contained HTML reports, built from the results of an analysis."""
