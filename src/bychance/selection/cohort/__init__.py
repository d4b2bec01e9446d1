"""dN/dS in a cohort: per patient, pooled, and between groups or mutation classes."""
