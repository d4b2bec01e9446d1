"""Smith-Waterman alignment, traceback and the Forward algorithm."""
