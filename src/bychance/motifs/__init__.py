"""DNA and RNA motifs: de novo discovery, and analyses of known motifs."""
