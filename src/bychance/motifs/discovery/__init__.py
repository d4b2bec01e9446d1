"""De novo motif discovery by SEME."""
