"""Per-gene tests for positive selection, following Martincorena et al. 2017."""
