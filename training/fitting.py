"""Optimisers for named tuples of parameters."""

import numpy as np
from scipy.optimize import minimize


def minimize_parameters(compute_loss, start, bounds):
    """Return the named tuple `start` with the fields in `bounds` ({name: (low, high)}) minimising a smooth loss."""
    lows, highs = np.transpose(list(bounds.values()))

    def build_parameters(fractions):
        values = lows + fractions * (highs - lows)
        return start._replace(**dict(zip(bounds, values.tolist(), strict=True)))

    start_values = np.array([getattr(start, name) for name in bounds])
    start_fractions = ((start_values - lows) / (highs - lows)).clip(0, 1)
    result = minimize(
        lambda fractions: compute_loss(build_parameters(fractions)),
        start_fractions,
        bounds=[(0, 1)] * len(bounds),
        options={"eps": 1e-4, "maxiter": 40, "ftol": 1e-5},
    )
    return build_parameters(result.x)


def search_coordinates(compute_gain, start, factors, min_gain):
    """Maximise a noisy gain: multiply or divide one field at a time by its factor while that adds `min_gain`."""
    best = start
    best_gain = compute_gain(start)
    for name, factor in factors.items():
        initial = best
        for step in (factor, 1 / factor):
            while True:
                trial = best._replace(**{name: getattr(best, name) * step})
                trial_gain = compute_gain(trial)
                if trial_gain <= best_gain + min_gain:
                    break
                best = trial
                best_gain = trial_gain
            if best is not initial:
                print(f"  {name} = {getattr(best, name):.3g}: gain {best_gain:.4f}", flush=True)
                break
    return best
