"""What everyone had been buying, as of chosen moments."""

import numpy as np

from reco_core.data.orders import Orders
from reco_core.data.periods import DAY

HALF_LIVES = np.array([16.0, 4.0, 1.0])
"""In units of `trend_days`."""
SMOOTHING = 0.5
"""Added to each item's count."""


def popularity(log: Orders, moments: np.ndarray, trend_days: float | None) -> np.ndarray:
    """float32 [items, 3, moments], each from the orders strictly before that (ascending) moment.

    The first column is the log of the item's share of lines, and the others are the logs of how
    much that share grows as the half-life shortens. Without `trend_days` nothing decays, and
    they are zero. Shares do not change with the length of a log, so weights carry over.
    """
    items, time = len(log.items), log.time[log.line_order]
    after = np.searchsorted(moments, time, side="right")
    known = after < len(moments)
    after, cell = after[known], after[known] * items + log.item[known]
    age = (moments[after] - time[known]) / DAY
    out = np.zeros((len(moments), items, len(HALF_LIVES)), dtype=np.float32)
    for column, half_life in enumerate(HALF_LIVES * trend_days if trend_days else [np.inf]):
        counts = np.bincount(cell, 0.5 ** (age / half_life), len(moments) * items)
        counts = counts.reshape(-1, items).astype(np.float32)
        for moment, days in enumerate(np.diff(moments) / DAY):
            counts[moment + 1] += counts[moment] * 0.5 ** (days / half_life)
        total = counts.sum(axis=1, keepdims=True) + 1
        if column == 0:
            share = (counts + SMOOTHING) / total
            # Centred on the item that a random line holds, whatever the size of the catalogue.
            out[..., 0] = np.log(share) - (counts / total * np.log(share)).sum(1, keepdims=True)
        else:
            growth = (counts + 2) / (share * total + 2)
            out[..., column], share = np.log(growth), share * growth
    return np.ascontiguousarray(out.transpose(1, 2, 0))
