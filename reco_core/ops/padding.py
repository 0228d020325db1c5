"""Few shapes: every new shape of a jitted function's arguments is a new compilation."""

import numpy as np


def bucket(size: int, *, least: int = 8, growth: float = 2.0) -> int:
    """The first of least, least * growth, least * growth**2, ... (rounded up) to hold `size`.

    >>> bucket(0), bucket(9), bucket(9, growth=4)
    (8, 16, 32)
    """
    while least < size:
        least = int(np.ceil(least * growth))
    return least


def pad_rows(array: np.ndarray, rows: int, fill: float = 0) -> np.ndarray:
    """Lengthens the first axis to `rows`."""
    out = np.full((rows, *array.shape[1:]), fill, dtype=array.dtype)
    out[: len(array)] = array
    return out
