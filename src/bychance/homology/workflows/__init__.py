"""Searches that are composed of several passes or stages of the engine."""
