"""The period graphs (Eq. 1-3), laid out on the host for `dpvp_jax.propagation`.

A level's nodes are its hubs, whose vectors it puts out (stores or foods), and its leaves, which
touch only hubs (users, and the level's third type). Propagation is linear, so a leaf's layers
need not be stored: two hops, from hubs to leaves and back, are one operator on the hubs.

A hub table has a row for each hub and graph, `hub * G + graph`. Graph 0 is the whole day, and
graphs 1 to 4, if there are any, are the periods.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from dpvp_jax.propagation import Inflow, LevelGraph, TwoHops, UserEdges
from reco_core.data import periods, ragged
from reco_core.data.orders import Entity, Orders
from reco_core.ops.padding import bucket, pad_rows
from reco_core.ops.sparse import SparseMatrix, mean_rows

_COMPOSED_DEGREES = (4, 8, 16, 32)
_LEAF_EDGE_COST = 1.2
"""An edge to a stored leaf, against one between hubs, whose table stays in the cache."""
_LEAF_ROW_COST = 4


class Level(NamedTuple):
    hubs: tuple[Entity, ...]
    leaves: tuple[Entity, ...]
    """Users first. Each leaf type is joined to each hub type, and hub types to each other."""


class PeriodGraphs:
    """A log's edges, for the whole day and, if `by_period`, for each period."""

    def __init__(self, log: Orders, *, by_period: bool = True) -> None:
        self.log = log
        self.count = 1 + len(periods.PERIODS) * by_period
        self._counted: dict[tuple[Entity, Entity], list[csr_array]] = {}

    def counts(self, rows: Entity, columns: Entity) -> list[csr_array]:
        """How often two types' nodes meet: a SciPy matrix for each graph."""
        if rows > columns:
            return [matrix.T for matrix in self.counts(columns, rows)]
        if (rows, columns) not in self._counted:
            self._counted[rows, columns] = self._counts(rows, columns)
        return self._counted[rows, columns]

    def mean(self, rows: Entity, columns: Entity, graph: int = 0) -> SparseMatrix:
        """One relation of one graph, whose product gives each row its neighbours' mean."""
        return SparseMatrix.of(mean_rows(self.counts(rows, columns)[graph]))

    def level(self, level: Level, layers: int) -> LevelGraph:
        hubs, leaves = level

        def two_hops(shared: bool) -> TwoHops:
            matrices = _compose(
                self._stacked(self._means(hubs, leaves), shared=False).T.tocsr(),
                self._stacked(self._means(leaves, hubs), shared=shared),
            )
            return TwoHops(*map(SparseMatrix.of, matrices))

        among = self._stacked(self._means(hubs, hubs), shared=False) if len(hubs) > 1 else None
        return LevelGraph(
            inflows=tuple(self._inflow(hubs, leaf) for leaf in leaves),
            among_hubs=None if among is None else SparseMatrix.of(among),
            from_layer_0=two_hops(shared=True) if layers >= 2 else None,
            from_later_layers=two_hops(shared=False) if layers >= 3 else None,
        )

    def user_rows(self, level: Level) -> csr_array:
        """[users * G, hubs * G]: what each user averages in each graph."""
        return self._stacked(self._means(("user",), level.hubs), shared=False)

    def top_foods(self, count: int) -> np.ndarray:
        """int32 [stores, count]: each store's most ordered foods, then -1."""
        sold = self.counts("store", "item")[0].tocoo()
        sequence = np.lexsort([sold.col, -sold.data, sold.row])
        foods = sold.col[sequence].astype(np.int32)
        return ragged.table(sold.row[sequence], foods, (sold.shape[0], count), -1)

    def _counts(self, rows: Entity, columns: Entity) -> list[csr_array]:
        if self.count == 1:
            return [self.log.counts(rows, columns)]
        period = periods.period_of(self.log.hour)
        parts = [self.log.counts(rows, columns, period == k) for k in range(self.count - 1)]
        return [sum(parts[1:], parts[0]), *parts]

    def _means(self, rows: Sequence[Entity], columns: Sequence[Entity]) -> list[csr_array]:
        """For each graph, the relations' means side by side, so that a node adds its means."""

        def block(row: Entity, column: Entity, graph: int) -> Any:
            return None if row == column else mean_rows(self.counts(row, column)[graph])

        return [
            scipy.sparse.block_array(
                [[block(r, c, g) for c in columns] for r in rows], format="csr"
            )
            for g in range(self.count)
        ]

    def _inflow(self, hubs: Sequence[Entity], leaf: Entity) -> Inflow:
        means = self._means(hubs, (leaf,))
        if self.count == 1:
            return Inflow(SparseMatrix.of(means[0]), None)
        degrees = np.concatenate(
            [np.column_stack([m.sum(axis=1) for m in self.counts(hub, leaf)]) for hub in hubs]
        )
        shares = degrees[:, 1:] / degrees[:, :1].clip(1)
        return Inflow(SparseMatrix.of(self._stacked(means[1:], shared=True)), shares)

    @staticmethod
    def _stacked(graphs: Sequence[csr_array], *, shared: bool) -> csr_array:
        """The graphs with their rows interleaved, and their columns too unless they are shared."""
        count, (rows, columns) = len(graphs), graphs[0].shape
        if not shared:
            graphs = [
                csr_array((m.data, m.indices * count + g, m.indptr), (rows, columns * count))
                for g, m in enumerate(graphs)
            ]
        sequence = np.arange(count * rows).reshape(count, rows).T.ravel()
        return scipy.sparse.vstack(graphs, format="csr")[sequence]


def user_edges(rows: csr_array, graphs: int, users: np.ndarray, least: int) -> UserEdges:
    """Some users' part of `PeriodGraphs.user_rows`, padded to at least `least` edges."""
    wanted = (users[:, None] * graphs + np.arange(graphs)).ravel()
    owner, position = ragged.members(rows.indptr, wanted)
    size = bucket(len(owner), least=least)
    return UserEdges(
        pad_rows(owner.astype(np.int32), size, len(wanted) - 1),
        pad_rows(rows.indices[position].astype(np.int32), size),
        pad_rows(rows.data[position], size),
    )


def _compose(back: csr_array, into_leaves: csr_array) -> tuple[csr_array, csr_array, csr_array]:
    """Multiplies out the paths through leaves of low degree, as far as that saves work.

    Both arguments have a row for each leaf. Returns the parts of `TwoHops`.
    """
    degree = np.diff(into_leaves.indptr)
    direct = csr_array((back.shape[1], into_leaves.shape[1]), dtype=np.float32)
    limit = 0
    for higher in _COMPOSED_DEGREES:
        band = np.flatnonzero((degree > limit) & (degree <= higher))
        wider = direct + back[band].T.tocsr() @ into_leaves[band]
        saved = 2 * _LEAF_EDGE_COST * degree[band].sum() + _LEAF_ROW_COST * len(band)
        if wider.nnz - direct.nnz > saved:
            break
        direct, limit = wider, higher
    kept = np.flatnonzero(degree > limit)
    return direct, into_leaves[kept], back[kept].T
