"""dN/dS analyses of somatic selection: ON against OFF target regions of proteins, and gene by gene."""
