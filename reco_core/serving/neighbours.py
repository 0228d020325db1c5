"""Which stores or items are alike."""

import functools

import numpy as np
import scipy.sparse

from reco_core.data.orders import Entity, Orders

_SIMILARITIES = 2**23


class Neighbours:
    """Ranks by the cosine of embeddings or, for an id that has none, of the sets of customers."""

    def __init__(self, log: Orders, catalogue: Entity, embeddings: np.ndarray | None) -> None:
        self._log, self._catalogue, self._size = log, catalogue, len(log.vocabulary(catalogue))
        table = np.zeros((self._size, 1), np.float32) if embeddings is None else embeddings
        length = np.linalg.norm(table, axis=1, keepdims=True)
        self._table, self._blank = table / length.clip(1e-30), length[:, 0] == 0

    def nearest(self, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The other rows most like each of these, and their cosines: [N, min(k, others)] each."""
        k = min(k, self._size - 1)
        parts = np.array_split(rows, len(rows) * self._size // _SIMILARITIES + 1)
        found, cosines = zip(*(self._nearest(part, k) for part in parts), strict=True)
        return np.concatenate(found), np.concatenate(cosines)

    def _nearest(self, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        distance = -self._table[rows] @ self._table.T
        if (blank := self._blank[rows]).any():
            customers, by_user = self._customers
            distance[blank] = -(customers[rows[blank]] @ by_user).toarray()
        distance[np.arange(len(rows)), rows] = np.inf
        near = np.argpartition(distance, k, axis=1)[:, :k]
        near = np.take_along_axis(near, np.take_along_axis(distance, near, 1).argsort(), 1)
        return near, 0 - np.take_along_axis(distance, near, axis=1)

    @functools.cached_property
    def _customers(self) -> tuple[scipy.sparse.csr_array, scipy.sparse.csr_array]:
        """[catalogue, users] with rows of length 1, and its transpose."""
        met = self._log.counts(self._catalogue, "user")
        sizes = np.diff(met.indptr)
        met.data = np.repeat(sizes, sizes).astype(np.float32) ** -0.5
        return met, met.T.tocsr()
