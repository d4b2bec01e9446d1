"""Known motifs: comparison, scanning, enrichment and spacing."""
