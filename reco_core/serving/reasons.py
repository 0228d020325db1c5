"""A model's evidence, in words."""

import numpy as np

from reco_core.data import periods
from reco_core.data.orders import Entity, Orders
from reco_core.models.base import Evidence


def sentences(
    log: Orders, catalogue: Entity, users: np.ndarray, picks: np.ndarray, evidence: Evidence
) -> np.ndarray:
    """object [Q, K]: a reason for each pick. The counts come from the user's orders in `log`."""
    labels, verb = log.vocabulary(catalogue).labels, "ordered" if catalogue == "store" else "bought"
    owners = np.broadcast_to(users[:, None], picks.shape)
    had = log.counts("user", catalogue)
    times = had[owners.ravel(), picks.ravel()].astype(int).tolist()
    absent = np.full(picks.shape, -1)
    columns = [picks, *(absent if terms is None else terms for terms in evidence)]

    def sentence(count: int, pick: int, past: int, dish: int, period: int) -> str:
        parts = [f"{verb} {_TIMES.get(count, f'{count} times')} before"] if count else []
        if past not in (-1, pick):
            parts.append(f"goes with {labels[past]}, {verb} before")
        if dish >= 0:
            parts.append(f"for its {log.items.labels[dish]}")
        parts = parts or ["popular"]
        if period >= 0:
            parts.append(f"{periods.PERIODS[period]} orders weigh most")
        return "; ".join(parts)

    rows = zip(times, *(column.ravel().tolist() for column in columns), strict=True)
    return np.array([sentence(*row) for row in rows], dtype=object).reshape(picks.shape)


_TIMES = {1: "once", 2: "twice"}
