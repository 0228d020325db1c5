"""A user as the model sees them: a slot for each store they ordered from, and their last dishes."""

from typing import Any, NamedTuple

import numpy as np

from reco_core.data import periods, ragged
from reco_core.data.orders import Orders
from reco_core.ops.padding import bucket

CELLS = 48
"""The hours of a working day, then those of a weekend day."""
HALF_LIFE_DAYS = (2.0, 10.0, 60.0)
HALF_LIFE_ORDERS = (2.0, 16.0)


def cell_of(minute: Any) -> Any:
    """The cell of a time in local minutes, as a NumPy or JAX array.

    >>> cell_of(np.array([90, 2 * 1440 + 90])).tolist()  # 01:30 on a Thursday and on a Saturday
    [1, 25]
    """
    return periods.hour_of(minute) + 24 * (periods.weekday_of(minute) >= 5)


class History(NamedTuple):
    """B users, each with H slots (latest store first) and M order lines. Padding is 0 or -1."""

    last: Any
    """int32 [B]: the minute of the last order. Ages and decay are measured back from it."""
    store: Any
    """int32 [B, H]; -1 on padding."""
    cells: Any
    """uint16 [B, H, CELLS]: orders by hour and kind of day."""
    weekdays: Any
    """uint16 [B, H, 7]: orders by day of the week."""
    decayed: Any
    """float32 [B, H, 5]: orders, decayed by each half-life in days and then in orders."""
    ages: Any
    """float32 [B, H, 2]: days since the latest order there, and since the first."""
    dish: Any
    """int32 [B, M], latest first; -1 on padding."""
    dish_period: Any
    """int32 [B, M]."""


def summarise(
    log: Orders, first: np.ndarray, end: np.ndarray, *, dishes: int, slots: int | None = None
) -> History:
    """The histories made of the orders `first[i]:end[i]`, each a non-empty run of one user's.

    slots: H, which must hold every history's stores; by default, a bucket that does.
    """
    owner, order = ragged.spans(first, end)
    last = log.time[end - 1]
    days = ((last[owner] - log.time[order]) / periods.DAY).astype(np.float32)
    steps = (end[owner] - 1 - order).astype(np.float32)
    slot, latest, earliest = _slots(owner, log.store[order], len(log.stores))
    width = slots or bucket(int(slot.max()) + 1, least=16, growth=4)
    rows, row = len(first) * width, owner * width + slot

    def laid_out(flat: np.ndarray) -> np.ndarray:
        return flat.reshape(len(first), width, *flat.shape[1:])

    def histogram(bins: np.ndarray, size: int) -> np.ndarray:
        counts = np.zeros(rows * size, dtype=np.uint16)
        np.add.at(counts, row * size + bins, np.uint16(1))
        return laid_out(counts.reshape(-1, size))

    store = np.full(rows, -1, dtype=np.int32)
    store[row[latest]] = log.store[order[latest]]
    ages = np.zeros((rows, 2), dtype=np.float32)
    ages[row[latest]] = np.stack([days[latest], days[earliest]], axis=1)
    halvings = [days / life for life in HALF_LIFE_DAYS] + [steps / n for n in HALF_LIFE_ORDERS]
    decayed = [np.bincount(row, np.exp2(-np.minimum(h, 60)), rows) for h in halvings]
    minute = periods.minutes(log.time[order])
    return History(
        periods.minutes(last),
        laid_out(store),
        histogram(cell_of(minute), CELLS),
        histogram(periods.weekday_of(minute), 7),
        laid_out(np.stack(decayed, axis=1, dtype=np.float32)),
        laid_out(ages),
        *_latest_dishes(log, first, end, dishes),
    )


def first_visits(log: Orders) -> np.ndarray:
    """bool [N]: whether each order is its user's first at that store."""
    pair = log.user.astype(np.int64) * len(log.stores) + log.store
    is_first = np.zeros(len(log), dtype=bool)
    is_first[np.unique(pair, return_index=True)[1]] = True
    return is_first


def _slots(
    owner: np.ndarray, store: np.ndarray, stores: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each order's slot; then, for each owner's each store, its latest and its earliest order."""
    pair = owner * stores + store
    by_pair = np.argsort(pair, kind="stable")
    opens = ragged.run_starts(pair[by_pair])
    earliest, latest = by_pair[opens], by_pair[np.roll(opens, -1)]
    newest_first = np.argsort(-latest)
    place = np.empty(len(latest), dtype=np.int64)
    place[newest_first] = ragged.places(owner[latest[newest_first]])
    slot = np.empty(len(pair), dtype=np.int64)
    slot[by_pair] = place[np.cumsum(opens) - 1]
    return slot, latest, earliest


def _latest_dishes(
    log: Orders, first: np.ndarray, end: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    line = log.starts[end, None] - 1 - np.arange(width)
    real = line >= log.starts[first, None]
    dish, period = np.full(line.shape, -1, dtype=np.int32), np.zeros(line.shape, dtype=np.int32)
    dish[real] = log.item[line[real]]
    period[real] = periods.period_of(log.hour[log.line_order[line[real]]])
    return dish, period
