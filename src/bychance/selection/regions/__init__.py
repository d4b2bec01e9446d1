"""dN/dS ON target regions against dN/dS OFF them."""
