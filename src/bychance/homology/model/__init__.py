"""The values that the stages of a search exchange."""
