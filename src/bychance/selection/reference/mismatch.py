"""The mismatch rate above which an input is rejected as belonging to a different reference."""

_MIN_MISMATCH_COUNT = 5
_MAX_MISMATCH_FRACTION = 0.1


def exceeds_mismatch_limit(mismatch_count: int, checked_count: int) -> bool:
    """Return whether over 10% of the checked records mismatch the reference, and at least 5 (or all, if fewer)."""
    has_enough_mismatches = mismatch_count >= min(_MIN_MISMATCH_COUNT, checked_count)
    return has_enough_mismatches and mismatch_count > _MAX_MISMATCH_FRACTION * checked_count
