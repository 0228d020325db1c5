"""The clock. A time is local wall-clock seconds since 1970, int64, and stays on the host.

Devices get int32 minutes. These functions take NumPy or JAX arrays.
"""

from typing import TypeVar

import numpy as np

DAY = 86_400
PERIODS = ("morning", "noon", "evening", "late night")
"""05-10, 10-15, 15-20 and 20-05, as in the DPVP paper."""

Numbers = TypeVar("Numbers")


def minutes(seconds: np.ndarray) -> np.ndarray:
    """Times as a device takes them."""
    return (seconds // 60).astype(np.int32)


def hour_of(minute: Numbers) -> Numbers:
    """The hour of the day, 0 to 23."""
    return minute // 60 % 24  # type: ignore[operator, return-value]


def weekday_of(minute: Numbers) -> Numbers:
    """The day of the week, from Monday as 0."""
    return (minute // 1440 + 3) % 7  # type: ignore[operator, return-value]


def period_of(hour: Numbers) -> Numbers:
    """The place in `PERIODS` of an hour of the day.

    >>> period_of(np.array([4, 5, 9, 10, 14, 15, 19, 20, 23])).tolist()
    [3, 0, 0, 1, 1, 2, 2, 3, 3]
    """
    return (hour // 5 + 3) % 4  # type: ignore[operator, return-value]
