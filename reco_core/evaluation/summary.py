"""From each target's outcome to the figures that are reported."""

from typing import NamedTuple

import numpy as np

Outcomes = dict[str, np.ndarray]
"""float [T] by metric; NaN for a target that was not sampled or that the metric is not about."""

_CALIBRATION_BINS = 10


class Measurement(NamedTuple):
    figures: dict[str, float]
    outcomes: Outcomes
    """With each target's "user" row and, for stores, its "period"."""


def summarise(outcomes: Outcomes, users: np.ndarray) -> dict[str, float]:
    """Each metric's mean, and under `<metric>_interval` half the width of its 95% interval."""
    figures = {}
    for name, values in outcomes.items():
        counted = ~np.isnan(values)
        if counted.any():
            figures[name] = float(values[counted].mean())
            figures[f"{name}_interval"] = 1.96 * standard_error(values[counted], users[counted])
    return figures


def standard_error(values: np.ndarray, users: np.ndarray) -> float:
    """Of the mean. One user's targets are not independent, so users are the unit.

    >>> standard_error(np.array([0.0, 0.0, 1.0, 1.0]), np.array([0, 0, 1, 1]))
    0.5
    """
    _, user = np.unique(users, return_inverse=True)
    sums = np.bincount(user, weights=values - values.mean())
    return float(np.sqrt(sums @ sums * len(sums) / max(len(sums) - 1, 1)) / len(values))


def calibration(probabilities: np.ndarray, hits: np.ndarray) -> dict[str, float]:
    """How the probabilities in [T, 10] lists compare with what happened.

    The error is the mean gap between predicted and observed rates over ten equally full bins.
    """
    sequence = np.argsort(probabilities, axis=None)
    gaps = (probabilities.astype(float) - hits).ravel()[sequence]
    error = sum(abs(part.sum()) for part in np.array_split(gaps, _CALIBRATION_BINS)) / len(gaps)
    return {
        "calibration_error@10": float(error),
        "predicted_hits@10": float(probabilities.sum(axis=1).mean()),
        "observed_hits@10": float(hits.sum(axis=1).mean()),
    }
