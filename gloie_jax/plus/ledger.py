"""What each user had bought, and when, at any point of their history.

Each order line carries running totals of its (user, item) pair. The past before any order is
then the latest line of each item, so every prefix of every user is read from one table that is
no longer than the log.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from reco_core.data import ragged
from reco_core.data.orders import Orders
from reco_core.data.periods import DAY
from reco_core.ops.padding import pad_rows

BASKET_RATES = np.array([0.7, 0.22, 0.05, 0.1, 0.0, 0.0, 0.0], dtype=np.float32)
"""How fast each running total decays with each later basket."""
DAY_RATES = np.array([0.0, 0.0, 0.0, 0.0, 0.0, 0.1, 0.015], dtype=np.float32)
"""How fast it decays with each day."""
FOLDS = 4
"""A batch holds one fold of users, and sees the other folds' graph, cycles and leads."""


def folds_of(log: Orders) -> np.ndarray:
    """int32 [users]. Where serving reads the fold, it follows from the history and not the id."""
    if log.clock == "position":
        return np.arange(len(log.users), dtype=np.int32) % FOLDS
    first = np.flatnonzero(ragged.run_starts(log.user))
    mixed = pd.util.hash_array(log.time[first] * len(log.items) + log.item[log.starts[first]])
    folds = np.zeros(len(log.users), dtype=np.int32)
    folds[log.user[first]] = mixed % FOLDS
    return folds


TURNS = 2 * np.pi / np.array([1, 7])
"""The angles by which the day and the week turn in a day."""
SHARES = slice(3, 5)
"""The totals to which a line adds 1 / its basket's size. It adds 1 to the others."""


class Pasts(NamedTuple):
    """The pasts of B users: a slot for each item that each has had, S slots in all.

    Slots are sorted by row. Padding has row B, so segment sums and scatters drop it.
    """

    user: np.ndarray
    """float32 [B, 10]: the number, size, variety and pace of the user's baskets."""
    row: np.ndarray
    """int32 [S]."""
    item: np.ndarray
    """int32 [S]."""
    totals: np.ndarray
    """float32 [S, 7]: the running totals, as of the item's latest purchase."""
    habit: np.ndarray
    """float32 [S, 6]: purchases; baskets from the first to the latest, and between the latest
    two; the same two in days; the size of the latest basket to hold it."""
    ago: np.ndarray
    """float32 [S, 2]: baskets and days since the latest purchase."""
    phase: np.ndarray
    """float32 [S, 4]: the mean cosine and sine of the purchases' times of day, then of week,
    measured from the present's."""
    fold: np.ndarray
    """int32 [B]."""


class Ledger:
    """The running totals of a log. A point in a history is the order `last` that ends it."""

    def __init__(self, log: Orders, *, window: int, timed: bool) -> None:
        self.log, self.timed = log, timed
        self.day = log.time / DAY if timed else np.zeros(len(log))
        """float64 [orders]."""
        self.size = np.diff(log.starts)
        self.folds = folds_of(log)
        self.opening = log.user_starts[log.user]
        """int [orders]: the first order of the same user."""
        self.first_line = np.maximum(log.starts[self.opening], log.starts[1:] - window)
        """int [orders]: where the window that ends with this order starts."""

        pair = log.user[log.line_order].astype(np.int64) * len(log.items) + log.item
        lines = np.argsort(pair, kind="stable")
        order, place = log.line_order[lines], ragged.places(pair[lines])
        back = np.empty_like(lines)
        back[lines] = np.arange(len(lines))
        self.totals = self._totals(order, place)[back]
        self.habit = self._habit(order, place)[back]
        self.phase = self._phase(order, place)[back]
        self.next_order = np.where(np.roll(place, -1) > 0, np.roll(order, -1), len(log))[back]
        """int [lines]: the user's next order to hold the item; past the log's end if none."""
        self.previous_line = np.where(place > 0, np.roll(lines, 1), -1)[back]
        """int [lines]: the user's previous line with the item, or -1."""
        self.later_purchases = ragged.places(pair[lines][::-1])[::-1][back]
        """int [lines]: how many more times the user buys the item."""
        self._discovered = ragged.starts_of(self.previous_line < 0)[log.starts]

    def variety(self, last: np.ndarray) -> np.ndarray:
        """How many different items the user has had."""
        return self._discovered[last + 1] - self._discovered[self.opening[last]]

    def most_slots(self, last: np.ndarray) -> np.ndarray:
        """A bound on each past's slots, which is exact unless the window cuts it."""
        return np.minimum(self.variety(last), self.log.starts[last + 1] - self.first_line[last])

    def slots(self, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each slot's row, and the latest line with its item."""
        row, line = ragged.spans(self.first_line[last], self.log.starts[last + 1])
        latest = np.flatnonzero(self.next_order[line] > last[row])
        return row[latest], line[latest]

    def pasts(
        self,
        last: np.ndarray,
        today: np.ndarray,
        slots: tuple[np.ndarray, np.ndarray],
        shape: tuple[int, int],
    ) -> Pasts:
        """The pasts as seen on the float [B] days `today`, padded to `shape`, (B, S)."""
        (row, line), (rows, width) = slots, shape
        line, of = pad_rows(line, width), pad_rows(row, width)
        order = self.log.line_order[line]
        ago = np.stack([last[of] - order, today[of] - self.day[order]], axis=1, dtype=np.float32)
        ago[len(row) :] = 0
        now = np.exp(-1j * today[:, None] * TURNS).astype(np.complex64)
        return Pasts(
            user=pad_rows(self._user(last, today), rows),
            row=pad_rows(row.astype(np.int32), width, rows),
            item=self.log.item[line],
            totals=self.totals.take(line, axis=0),
            habit=self.habit.take(line, axis=0),
            ago=ago,
            phase=(self.phase.take(line, axis=0) * now.take(of, axis=0)).view(np.float32),
            fold=pad_rows(self.folds[self.log.user[last]], rows),
        )

    def _totals(self, order: np.ndarray, place: np.ndarray) -> np.ndarray:
        """A decayed cumulative sum within each pair, by doubling: log2(purchases) passes."""
        totals = np.ones((len(order), len(BASKET_RATES)), dtype=np.float32)
        totals[:, SHARES] = 1 / self.size[order, None]
        reach, later = 1, np.flatnonzero(place)
        while len(later):
            now, then = order[later], order[later - reach]
            gaps = np.array([now - then, self.day[now] - self.day[then]], dtype=np.float32)
            baskets, days = gaps[..., None]
            totals[later] += totals[later - reach] * np.exp(
                -baskets * BASKET_RATES - days * DAY_RATES
            )
            reach *= 2
            later = later[place[later] >= reach]
        return totals

    def _phase(self, order: np.ndarray, place: np.ndarray) -> np.ndarray:
        """complex64 [lines, 2]: a running mean within each pair, shrunk by one more purchase."""
        if not self.timed:
            return np.zeros((len(order), len(TURNS)), dtype=np.complex64)
        turned = np.exp(1j * self.day[:, None] * TURNS)[order]
        sums = np.cumsum(turned, axis=0)
        sums -= (sums - turned)[np.arange(len(order)) - place]
        return (sums / (place[:, None] + 2)).astype(np.complex64)

    def _habit(self, order: np.ndarray, place: np.ndarray) -> np.ndarray:
        position = np.arange(len(order))
        first, before, day = order[position - place], order[position - (place > 0)], self.day
        days = day[order] - day[first], day[order] - day[before]
        columns = place + 1, order - first, order - before, *days, self.size[order]
        return np.stack(columns, axis=1, dtype=np.float32)

    def _user(self, last: np.ndarray, today: np.ndarray) -> np.ndarray:
        opening = self.opening[last]
        baskets = last - opening + 1
        lines = np.maximum(self.log.starts[last + 1] - self.log.starts[opening], 1)
        variety, size = np.maximum(self.variety(last), 1), np.maximum(self.size[last], 1)
        columns = (
            np.log(baskets),
            np.log(lines / baskets),
            1 / baskets,
            variety / lines,
            np.log(variety) / 2,
            np.log(size),
            (self._discovered[last + 1] - self._discovered[last]) / size,
            np.log1p(today - self.day[last]) / 2,
            np.log1p((today - self.day[opening]) / baskets) / 2,
            np.log1p(self.day[last] - self.day[np.maximum(last - 1, opening)]) / 2,
        )
        return np.stack(columns, axis=1, dtype=np.float32)
