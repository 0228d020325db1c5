"""Packing many users' rows end to end into tables of few, fixed lengths.

Nothing is padded per user, so a batch costs what its users hold between them. A table is an
int32 [rows, columns] array, and a `NamedTuple` names its columns. A column called `user`,
`basket`, `node` or `line` (or ending in `_line`, and so on) holds row numbers of the table
`Users`, `Baskets`, `Nodes` or `Lines`. In a row of padding such a column points just past
that table's end, where `segment_sum` drops it, and every other column is 0.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from reco_core.data import ragged
from reco_core.ops.padding import bucket

Packed = dict[str, Any]
"""A batch: each table, under the name of its columns' class."""
Columns = TypeVar("Columns", bound=tuple[Any, ...])

_REFERENCES = {"user": "Users", "basket": "Baskets", "node": "Nodes", "line": "Lines"}
_QUADRATIC = ("Edges", "Pairs")
"""One user can make these very long. Past the first step each grows without the other tables."""
_GROWTH = 4
_ALIGNMENT = 16


class Table(NamedTuple):
    """Rows of several users on the host, sorted by user."""

    owner: np.ndarray
    """int [rows]: whose each row is."""
    columns: Any
    """A `NamedTuple` of int [rows] arrays. References count from the first user's first row."""


class Packer:
    """Keeps every user's tables, and cuts batches out of them. The first table is `Users`."""

    def __init__(self, chunks: Sequence[Sequence[Table]]) -> None:
        """Each chunk holds the same tables for the next few users, whom it numbers from 0."""
        kinds = [type(table.columns) for table in chunks[0]]
        self.names = [kind.__name__ for kind in kinds]
        # For each column, the table that it refers to. One past the last stands for none.
        self._targets = [np.array([self._target(name) for name in kind._fields]) for kind in kinds]
        self._quadratic = np.isin(self.names, _QUADRATIC)
        lengths, rows = zip(*map(self._from_each_users_start, chunks), strict=True)
        self._lengths = np.concatenate(lengths)
        self._starts = np.cumsum(self._lengths, axis=0) - self._lengths
        self._rows = [np.concatenate(parts) for parts in zip(*rows, strict=True)]

    def __len__(self) -> int:
        return len(self._lengths)

    def usual_lengths(self, size: int) -> np.ndarray:
        """Table lengths that hold nearly every random batch of `size` users."""
        lengths = self._lengths[:, :-1]
        # A user who is in under one batch in twenty gets a longer batch, and lengthens no other.
        lengths = np.minimum(lengths, np.quantile(lengths, 1 - 0.05 / size, axis=0, method="lower"))
        enough = size * lengths.mean(axis=0) + 3 * np.sqrt(size) * lengths.std(axis=0)
        enough = np.minimum(enough, self._lengths[:, :-1].sum(axis=0))
        return (enough.astype(np.int64) // _ALIGNMENT + 1) * _ALIGNMENT

    def pack(self, users: np.ndarray, size: int, least: np.ndarray | int) -> Packed:
        """A batch of `size` users, the given ones first.

        Its other tables have the lengths `least` or, where that is too few, a multiple.
        """
        lengths = self._lengths[users]
        ends = np.cumsum(lengths, axis=0)
        offsets = ends - lengths
        moved = self._starts[users] - offsets
        capacity = self._capacity(ends[-1, :-1], size, least)
        packed = {}
        for i, (rows, targets) in enumerate(zip(self._rows, self._targets, strict=True)):
            used, repeats = ends[-1, i], lengths[:, i]
            table = np.empty((capacity[i], len(targets)), np.int32)
            chosen = rows.take(moved[:, i].repeat(repeats) + np.arange(used), axis=0)
            np.add(chosen, offsets[:, targets].repeat(repeats, axis=0), out=table[:used])
            table[used:] = capacity[targets]
            packed[self.names[i]] = table
        return packed

    def _capacity(self, needed: np.ndarray, size: int, least: np.ndarray | int) -> np.ndarray:
        times = np.array([bucket(n, least=1, growth=_GROWTH) for n in -(-needed // least)])
        times[0] = 1
        shared = max(times[~self._quadratic].max(), min(times.max(), _GROWTH))
        return np.array([size, *(least * np.maximum(times, shared))[1:], 0])

    def _target(self, column: str) -> int:
        table = _REFERENCES.get(column.rpartition("_")[2])
        return self.names.index(table) if table else len(self.names)

    def _from_each_users_start(self, chunk: Sequence[Table]) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each user's number of rows in each table, and the rows with references made local."""
        users = len(chunk[0].owner)
        counts = [np.bincount(table.owner, minlength=users) for table in chunk]
        lengths = np.stack([*counts, np.zeros(users, np.int64)], axis=1)
        starts = np.stack([ragged.starts_of(column) for column in lengths.T], axis=1)
        return lengths, [
            (np.stack(table.columns, axis=1) - starts[:, targets][table.owner]).astype(np.int32)
            for table, targets in zip(chunk, self._targets, strict=True)
        ]


def columns(batch: Packed, kind: type[Columns]) -> Columns:
    """A table of the batch, as named int32 [rows] columns."""
    table = batch[kind.__name__]
    return kind(*(table[:, i] for i in range(table.shape[1])))


def rows_of(table: jax.Array, reference: jax.Array) -> jax.Array:
    """The rows referred to. Padding gets the last one, and must be given no weight."""
    return jnp.take(table, reference, axis=0, mode="clip")
