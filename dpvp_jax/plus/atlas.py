"""What everyone's orders say about each store: where it is, when it is busy and what it sells.

A log has no addresses, but people order from the stores near them, so the co-order graph is a
map. Nothing here is learned, and everything is a share or a cosine: weights trained on one
atlas work on the atlas of a longer log.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from dpvp_jax.plus.history import CELLS, cell_of, first_visits
from reco_core.data import periods, ragged
from reco_core.data.orders import Orders

MENU = 16
"""How many of a store's dishes describe it."""
_HOURS = np.arange(CELLS) % 24
_WEEKEND = np.arange(CELLS) // 24
CLOCK = np.hstack(
    [
        np.eye(24)[_HOURS],
        np.eye(8)[periods.period_of(_HOURS) + 4 * _WEEKEND],
        np.eye(2)[_WEEKEND],
    ]
).astype(np.float32)
"""[CELLS, 34]: each cell's hour, its period on its kind of day, and its kind of day."""
CLOCK_PARTS = np.repeat(np.arange(3), [24, 8, 2])
_APART = np.abs((_HOURS[:, None] - np.arange(24) + 12) % 24 - 12)
NEAR_HOUR = np.exp(-(_APART**2)).astype(np.float32)
"""[CELLS, 24]: how much an order in a cell says about each hour."""


class Atlas(NamedTuple):
    """float32 tables of S stores, R eigenvectors and A areas."""

    place: Any
    """[S, R]: unit vectors, or zero for a store that shares no customer with another."""
    spectrum: Any
    """[R]: each eigenvector's weight, relative to the first."""
    area_lift: Any
    """[S, A]: the store's share of an area's custom, over its share of everyone's."""
    area_share: Any
    """[A]: each area's share of all custom."""
    clock_lift: Any
    """[S, 34]: the log of the same ratio, for each column of `CLOCK`."""
    traits: Any
    """[S, 3]: how crowded its place is, how sure that place is, and how widely its users order."""


def atlas_of(log: Orders, *, rank: int, areas: int) -> Atlas:
    orders = log.counts("user", "store")
    visits = orders.sign()
    place, spectrum, sureness = _places(visits, rank)
    centres, custom = _areas(visits, place, areas)
    share = (custom.sum(axis=0) + 1e-3) / (custom.sum() + 1e-3 * areas)
    users = visits.sum(axis=0)
    crowding = np.log(np.exp(5 * (place @ centres.T - 1)) @ share + 1e-3)
    breadth = np.log((visits.T @ np.log1p(visits.sum(axis=1)) + 1) / (users + 1))
    traits = np.stack([crowding, sureness, breadth], axis=1)
    traits -= users @ traits / max(users.sum(), 1)
    tables = place, spectrum, _lift(custom, share, 2), share, _clock_lift(log), traits
    return Atlas(*(table.astype(np.float32) for table in tables))


def activity_at(log: Orders, cuts: np.ndarray) -> np.ndarray:
    """float32 [cuts, S, 6]: how busy each store was before each time, beside the average store.

    The columns count orders and new customers, lately and ever; the last is how little is known.
    """
    stores, is_first = len(log.stores), first_visits(log)
    tables = []
    for cut in cuts:
        before = log.time < cut
        store, new = log.store[before], is_first[before]
        days = (cut - log.time[before]) / periods.DAY
        lately = np.exp2(-days / 14)
        weights = None, new, lately, new * lately, np.exp2(-days / 3)
        counts = np.stack([np.bincount(store, weight, stores) for weight in weights], axis=1)
        average = counts.sum(axis=0) / max(np.count_nonzero(counts[:, 0]), 1)
        relative = np.log((counts + 0.5) / (average + 0.5))
        tables.append(np.column_stack([relative, (1 + counts[:, 1]) ** -0.5]))
    return np.stack(tables, dtype=np.float32)


def menus_of(log: Orders) -> scipy.sparse.csr_array:
    """float32 [S, items]: each store's most ordered dishes, as a row of unit length."""
    sold = log.counts("store", "item").tocoo()
    ranked = np.lexsort((-sold.data, sold.row))
    kept = ranked[ragged.places(sold.row[ranked]) < MENU]
    store, count = sold.row[kept], sold.data[kept]
    weight = np.sqrt(count / np.bincount(store, count)[store]).astype(np.float32)
    return scipy.sparse.csr_array((weight, (store, sold.col[kept])), sold.shape)


class CoOrders(NamedTuple):
    """The normalised co-order graph, from 0/1 visits V: `scale V.T weight V scale - loops`.

    Two stores are joined once for each user of both, less so for a user of many stores. The
    product is never formed, as one user of 5,000 stores would give it 25 million edges.
    """

    weight: Any
    """float32 [users]."""
    scale: Any
    """float32 [S]."""
    loops: Any
    """float32 [S]."""

    @classmethod
    def of(cls, visits: scipy.sparse.csr_array) -> "CoOrders":
        others = np.maximum(visits.sum(axis=1) - 1, 0)
        weight = (others > 0) / np.sqrt(np.maximum(others, 1))
        degree = visits.T @ (weight * others)
        # The added tenth keeps a few rare stores with one customer from posing as a district.
        scale = (degree + 0.1 * degree.mean() + 1e-6) ** -0.5
        return cls(weight, scale, scale**2 * (visits.T @ weight))


def _places(visits: scipy.sparse.csr_array, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`Atlas.place` and `Atlas.spectrum`, and the log length of each vector before scaling."""
    weight, scale, loops = CoOrders.of(visits)
    half = scipy.sparse.csr_array(visits * np.sqrt(weight)[:, None] * scale)
    stores = len(loops)
    vectors, weights = np.zeros((stores, rank), dtype=np.float32), np.zeros(rank, dtype=np.float32)
    if rank and loops.any():
        values, found = _leading_eigenpairs(half, loops, min(rank + 1, stores))
        # Weights fall to zero at the cut, so it does not matter which of two near ties is kept.
        weights[: len(values) - 1] = np.sqrt(values[:-1] - values[-1])
        vectors[:, : len(values) - 1] = found[:, :-1]
    vectors *= weights * (loops > 0)[:, None]
    length = np.linalg.norm(vectors, axis=1) / np.sqrt(visits.sum(axis=0) + 1)
    sureness = np.log(length + 0.1 * length.mean() + 1e-9)
    return _unit(vectors), weights / weights.max(initial=1e-9), sureness


def _leading_eigenpairs(
    half: scipy.sparse.csr_array, loops: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    stores, back = len(loops), half.T.tocsr()
    if stores <= 8 * count:
        values, vectors = np.linalg.eigh((back @ half).toarray() - np.diag(loops))
    else:
        # Adding the identity moves the eigenvalues away from zero, where the tolerance is void.
        graph = scipy.sparse.linalg.LinearOperator(
            (stores, stores), lambda x: back @ (half @ x) + (1 - loops) * x, dtype=np.float32
        )
        start = np.random.default_rng(0).random(stores, dtype=np.float32)
        values, vectors = scipy.sparse.linalg.eigsh(graph, count, which="LA", v0=start, tol=1e-3)
    leading = np.argsort(-values)[:count]
    return values[leading], vectors[:, leading]


def _areas(
    visits: scipy.sparse.csr_array, place: np.ndarray, areas: int
) -> tuple[np.ndarray, np.ndarray]:
    """The [A, R] centres of a soft k-means of the stores, and each store's [S, A] users by area."""
    custom = np.zeros((len(place), areas), dtype=np.float32)
    if not areas:
        return place[:0], custom
    users = visits.sum(axis=0)
    quantiles = (np.arange(areas) + 0.5) / areas * users.sum()
    centres = place[np.searchsorted(np.cumsum(users, dtype=np.float64), quantiles)]
    for _ in range(3):
        centres = _unit(_memberships(place, centres, 40).T @ (place * users[:, None]))
    linked = visits[np.diff(visits.indptr) > 1]
    for first in range(0, linked.shape[0], 2**15):
        some = linked[first : first + 2**15]
        custom += some.T @ _memberships(_unit(some @ place), centres, 16)
    return centres, custom


def _memberships(points: np.ndarray, centres: np.ndarray, sharpness: float) -> np.ndarray:
    weights = np.exp(sharpness * (points @ centres.T))
    return weights / weights.sum(axis=1, keepdims=True)


def _clock_lift(log: Orders) -> np.ndarray:
    stores = len(log.stores)
    # A regular's many orders tell less about a store than as many strangers' would.
    _, pair, times = np.unique(
        log.user.astype(np.int64) * stores + log.store, return_inverse=True, return_counts=True
    )
    cell = log.store.astype(np.int64) * CELLS + cell_of(periods.minutes(log.time))
    counts = np.bincount(cell, times[pair] ** -0.5, stores * CELLS).reshape(stores, CELLS)
    spread = NEAR_HOUR / NEAR_HOUR.sum(axis=1, keepdims=True)
    parts = [counts @ bins for bins in (spread, CLOCK[:, 24:32], CLOCK[:, 32:])]
    shares = [(part.sum(axis=0) + 0.1) / (part.sum() + 0.1 * part.shape[1]) for part in parts]
    return np.log(np.hstack([_lift(*each, 3) for each in zip(parts, shares, strict=True)]))


def _lift(counts: np.ndarray, share: np.ndarray, prior: float) -> np.ndarray:
    """Each row's distribution over `share`, shrunk towards 1 by `prior` imagined counts."""
    return (counts / share + prior) / (counts.sum(axis=1, keepdims=True) + prior)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
