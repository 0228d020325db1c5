"""Paired tests between models that were measured on the same targets."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from reco_core.evaluation.summary import standard_error


class Difference(NamedTuple):
    """A model less its rival, on the targets that both were measured on."""

    mean: float
    interval: float
    """Half the width of the 95% interval."""
    p: float
    """Two-sided."""
    targets: int


class Verdict(NamedTuple):
    rival: str
    difference: Difference
    p: float
    """With Holm's correction."""


def across_seeds(values: np.ndarray) -> np.ndarray:
    """From float [seeds, T] to each target's mean; NaN where no seed measured it."""
    counts = (~np.isnan(values)).sum(axis=0)
    return np.where(counts > 0, np.nansum(values, axis=0) / counts.clip(1), np.nan)


def paired_test(ours: np.ndarray, theirs: np.ndarray, users: np.ndarray) -> Difference:
    """A t-test of float [seeds or 1, T] outcomes, with errors clustered by int [T] `users`."""
    gaps = across_seeds(ours - theirs)
    both = ~np.isnan(gaps)
    gaps, users = gaps[both], users[both]
    mean, freedom = float(gaps.sum() / max(len(gaps), 1)), len(np.unique(users)) - 1
    if freedom < 1:
        return Difference(mean, np.nan, 1.0, len(gaps))
    error = standard_error(gaps, users)
    p = 2 * scipy.special.stdtr(freedom, -abs(mean) / max(error, 1e-12))
    interval = scipy.special.stdtrit(freedom, 0.975) * error
    return Difference(mean, float(interval), float(p), len(gaps))


def holm(p: Sequence[float]) -> np.ndarray:
    """Adjusts p-values so that the chance of any false finding among them stays at the level.

    >>> holm([0.04, 0.01, 0.03]).tolist()  # 3 * .01, 2 * .03, and .04 raised to that
    [0.06, 0.03, 0.06]
    """
    sequence = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[sequence] = np.maximum.accumulate(np.sort(p) * np.arange(len(p), 0, -1))
    return adjusted.clip(max=1)


def against_best(
    means: Mapping[str, float], outcomes: Mapping[str, np.ndarray], users: np.ndarray
) -> dict[str, Verdict]:
    """Each model against the best of the others. The leader's test is the runner-up's, reversed."""
    if len(means) < 2:
        return {}
    leader, *others = sorted(means, key=means.__getitem__, reverse=True)
    tests = [paired_test(outcomes[name], outcomes[leader], users) for name in others]
    corrected = holm([test.p for test in tests]).tolist()
    verdicts = {n: Verdict(leader, t, p) for n, t, p in zip(others, tests, corrected, strict=True)}
    lead = tests[0]._replace(mean=-tests[0].mean)
    return {leader: Verdict(others[0], lead, corrected[0]), **verdicts}
