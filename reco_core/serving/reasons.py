"""A model's evidence, in words."""

import functools

import numpy as np

from reco_core.data import periods
from reco_core.data.orders import Entity, Orders
from reco_core.models.base import Evidence
from reco_core.serving.filters import had

_TIMES = {1: "once", 2: "twice"}


def sentences(
    log: Orders, catalogue: Entity, users: np.ndarray, picks: np.ndarray, evidence: Evidence
) -> np.ndarray:
    """object [Q, K]: a reason for each pick. The counts come from the user's orders in `log`."""
    labels, verb = log.vocabulary(catalogue).labels, "ordered" if catalogue == "store" else "bought"

    @functools.cache
    def sentence(count: int, past: int, dish: int, period: int) -> str:
        parts = [f"{verb} {_TIMES.get(count, f'{count} times')} before"] if count else []
        if past >= 0:
            parts.append(f"goes with {labels[past]}, {verb} before")
        if dish >= 0:
            parts.append(f"for its {log.items.labels[dish]}")
        parts = parts or ["popular"]
        if period >= 0:
            parts.append(f"{periods.PERIODS[period]} orders weigh most")
        return "; ".join(parts)

    past, dish, period = (np.full(picks.shape, -1) if one is None else one for one in evidence)
    terms = _counts(log, catalogue, users, picks), np.where(past == picks, -1, past), dish, period
    said = map(sentence, *(column.ravel().tolist() for column in terms))
    return np.fromiter(said, dtype=object).reshape(picks.shape)


def _counts(log: Orders, catalogue: Entity, users: np.ndarray, picks: np.ndarray) -> np.ndarray:
    """int [Q, K]: in how many of its user's orders each pick is."""
    size = len(log.vocabulary(catalogue))
    distinct, place = np.unique(users, return_inverse=True)
    owner, rows = had(log, catalogue, distinct)
    pairs, asked = np.sort(owner * size + rows), place[:, None] * size + picks
    return np.searchsorted(pairs, asked, side="right") - np.searchsorted(pairs, asked)
