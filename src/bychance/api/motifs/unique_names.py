"""Make duplicate sequence names unique."""

from collections import Counter

from bychance.errors import format_truncated_list, warn
from bychance.sequences.sequence_set import get_sequence_name

_MAX_TRACKED_NAMES = 1_000_000
"""A file of reads can have too many names to keep in memory. Further names are not deduplicated."""


class NameDeduplicator:
    """Leaves the first occurrence of a name unchanged, and renames later ones to name#2, name#3 and so on."""

    def __init__(self) -> None:
        self._name_counts = Counter[str]()

    def __call__(self, title: str) -> str:
        """Return the sequence name in the header `title`, with a numeric suffix if the name has already occurred."""
        name = get_sequence_name(title)
        if name in self._name_counts or len(self._name_counts) < _MAX_TRACKED_NAMES:
            self._name_counts[name] += 1
        if self._name_counts[name] <= 1:
            return name
        # The suffixed name can itself occur in the input.
        return self(f"{name}#{self._name_counts[name]}")

    def warn_about_duplicates(self, source: str) -> None:
        """Warn about the names that occurred more than once in the input named `source`, if any did."""
        duplicate_names = [name for name, count in self._name_counts.items() if count > 1]
        if duplicate_names:
            warn(
                f"{source}: contains duplicate sequence names; later occurrences have the suffixes #2, #3 and so on "
                f"({format_truncated_list(duplicate_names)})"
            )
