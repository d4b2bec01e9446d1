"""Binary search for kernels. A kernel that calls `np.searchsorted` imports SciPy when loaded, which delays start-up."""

from bychance.arrays import Float64Array
from bychance.kernel import inlined


@inlined
def find_lower_bound(sorted_values: Float64Array, value: float, low: int, high: int) -> int:
    """Return the first index in [`low`, `high`) at which `sorted_values` is at least `value`, or `high` if none."""
    while low < high:
        middle = (low + high) >> 1
        if sorted_values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low
