"""An order log as arrays."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse

from reco_core.data import periods, ragged
from reco_core.data.vocabulary import Vocabulary

Entity = Literal["user", "store", "item"]
Clock = Literal["time", "date", "position"]
ENTITIES: tuple[Entity, ...] = ("user", "store", "item")

LONGEST_GAP = 14
"""Orders that are more days apart than this may be parted by a mistyped date."""
_MOST_STRAYS = 100


class Column(NamedTuple):
    """A column of raw ids, dictionary-encoded: line i holds `ids[codes[i]]`."""

    codes: np.ndarray
    """int [lines]. In the item column, -1 is a line with no item."""
    ids: Sequence[str] | np.ndarray
    names: Sequence[str] | np.ndarray | None = None

    def indexed(self) -> tuple[Vocabulary, np.ndarray]:
        """The vocabulary of the ids in use, and each line's row in it (or -1)."""
        vocabulary = Vocabulary.of(self.ids, self.names)
        known = pd.Index(vocabulary.ids, dtype=object).get_indexer(pd.Index(self.ids, dtype=object))
        rows = np.append(known, -1).astype(np.int32)[self.codes]
        present = rows >= 0
        vocabulary, rows[present] = vocabulary.compact(rows[present])
        return vocabulary, rows


@dataclasses.dataclass(frozen=True, eq=False)
class Orders:
    """N orders, sorted by user and then time. Ids are rows of the three vocabularies."""

    users: Vocabulary
    stores: Vocabulary
    """Empty in a log of baskets."""
    items: Vocabulary
    """Empty in a log of stores alone."""
    user: np.ndarray
    """int32 [N]."""
    store: np.ndarray
    """int32 [N]; all -1 where there are no stores."""
    time: np.ndarray
    """int64 [N]; see `clock`."""
    starts: np.ndarray
    """int64 [N + 1]: order i holds `item[starts[i]:starts[i + 1]]`."""
    item: np.ndarray
    """int32 [lines], distinct and ascending within an order."""
    clock: Clock = "time"
    """What `time` is: local seconds since 1970 ("time"), the same but always midnight
    ("date"), or only the basket's place in its user's sequence ("position")."""

    @classmethod
    def from_lines(
        cls,
        *,
        user: Column,
        time: np.ndarray,
        store: Column | None = None,
        item: Column | None = None,
        order: np.ndarray | None = None,
        clock: Clock = "time",
    ) -> Self:
        """Groups order lines, given in any sequence, into orders.

        Lines with the same user, store and `order` (int; without it, the same time) are one
        order, placed at its earliest line. A user's simultaneous orders go by `order`.
        """
        nothing = Vocabulary.of(), np.full(len(time), -1, dtype=np.int32)
        users, user_row = user.indexed()
        stores, store_row = store.indexed() if store else nothing
        items, item_row = item.indexed() if item else nothing
        key = time if order is None else order
        lines = _sorted_by(user_row, key, store_row)
        opens = ragged.run_starts(user_row[lines], key[lines], store_row[lines])
        head = lines[opens]
        placed = np.minimum.reduceat(time[lines], np.flatnonzero(opens)).astype(np.int64)
        sequence = _sorted_by(user_row[head], placed)
        number = np.empty(len(head), dtype=np.int64)
        number[sequence] = np.arange(len(head))
        bought, width = item_row[lines], max(len(items), 1)
        cells = np.sort((number[np.cumsum(opens) - 1] * width + bought)[bought >= 0])
        cells = cells[ragged.run_starts(cells)]
        return cls(
            users=users,
            stores=stores,
            items=items,
            user=user_row[head[sequence]],
            store=store_row[head[sequence]],
            time=placed[sequence],
            starts=ragged.starts_of(np.bincount(cells // width, minlength=len(head))),
            item=(cells % width).astype(np.int32),
            clock=clock,
        )

    def __len__(self) -> int:
        return len(self.user)

    def vocabulary(self, entity: Entity) -> Vocabulary:
        return {"user": self.users, "store": self.stores, "item": self.items}[entity]

    @functools.cached_property
    def user_starts(self) -> np.ndarray:
        """int64 [users + 1]: user u placed the orders `user_starts[u]:user_starts[u + 1]`."""
        return ragged.starts_of(np.bincount(self.user, minlength=len(self.users)))

    @functools.cached_property
    def line_order(self) -> np.ndarray:
        """int32 [lines]: the order that each element of `item` belongs to."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.starts))

    @functools.cached_property
    def hour(self) -> np.ndarray:
        """int32 [N]: the local hour of the day."""
        return periods.hour_of(periods.minutes(self.time))

    @functools.cached_property
    def end(self) -> int:
        """The time of the last order."""
        return int(self.time.max())

    @functools.cached_property
    def present(self) -> int:
        """The time up to which the log tells of everyone: its end, but for stray orders.

        Those are the last few, at most one in a hundred, if a long gap comes before them.
        """
        first = len(self) - 1 - min(len(self) // 100, _MOST_STRAYS)
        latest = np.sort(np.partition(self.time, first)[first:])
        return int(latest[np.append(np.diff(latest) > LONGEST_GAP * periods.DAY, True)][0])

    def counts(
        self, rows: Entity, columns: Entity, weights: np.ndarray | None = None
    ) -> scipy.sparse.csr_array:
        """float32 [rows, columns]: in how many orders two ids meet, each order with its weight."""
        by_line = "item" in (rows, columns)
        orders = self.line_order if by_line else slice(None)
        ids = {"user": self.user[orders], "store": self.store[orders], "item": self.item}
        values = (np.ones(len(self)) if weights is None else weights).astype(np.float32)[orders]
        kept = values != 0
        shape = len(self.vocabulary(rows)), len(self.vocabulary(columns))
        return scipy.sparse.csr_array((values[kept], (ids[rows][kept], ids[columns][kept])), shape)

    def select(self, which: np.ndarray) -> Self:
        """The chosen orders (a mask, or row numbers), with the same vocabularies."""
        rows = np.flatnonzero(which) if which.dtype == bool else which
        return dataclasses.replace(
            self,
            user=self.user[rows],
            store=self.store[rows],
            time=self.time[rows],
            starts=ragged.starts_of(self.starts[rows + 1] - self.starts[rows]),
            item=self.item[ragged.members(self.starts, rows)[1]],
        )

    def compact(self) -> Self:
        """The same orders, with vocabularies cut to the ids that occur in them."""
        users, user = self.users.compact(self.user)
        items, item = self.items.compact(self.item)
        stores, store = self.stores, self.store
        if stores:
            stores, store = stores.compact(store)
        return dataclasses.replace(
            self, users=users, user=user, items=items, item=item, stores=stores, store=store
        )


def _sorted_by(*keys: np.ndarray) -> np.ndarray:
    """A stable argsort by integer keys, the first foremost; as one key where they fit in one."""
    if not len(keys[0]):
        return np.zeros(0, dtype=np.int64)
    lows = [int(key.min()) for key in keys]
    sizes = [int(key.max()) - low + 1 for key, low in zip(keys, lows, strict=True)]
    if np.prod(sizes, dtype=float) >= 2.0**62:
        return np.lexsort(keys[::-1])
    packed = np.ravel_multi_index([key - low for key, low in zip(keys, lows, strict=True)], sizes)
    return np.argsort(packed, kind="stable")
