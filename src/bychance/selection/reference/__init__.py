"""Reference transcripts, their coding sites, and the regions that map to them."""
