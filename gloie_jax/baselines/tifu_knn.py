"""TIFU-KNN (Hu et al., SIGIR 2020): a user's decayed item frequencies, and their neighbours'."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from reco_core.data import ragged
from reco_core.data.orders import Orders
from reco_core.models.base import Arrays, Evidence, Index, Model
from reco_core.settings import Config, setting

_BLOCK_DISTANCES = 2**20


@dataclasses.dataclass(frozen=True, kw_only=True)
class TifuKnnConfig(Config):
    neighbours: int = setting(300, "How many nearest users are averaged (k).", low=1)
    groups: int = setting(7, "Groups that a user's baskets are cut into (m).", low=1)
    basket_decay: float = setting(0.9, "Decay for each basket within a group.", low=0, high=1)
    group_decay: float = setting(0.7, "Decay for each group.", low=0, high=1)
    alpha: float = setting(0.2, "Share of the user's own vector in the score.", low=0, high=1)


class Crowd(NamedTuple):
    """The N users of the indexed log who have an order."""

    users: np.ndarray
    vectors: scipy.sparse.csr_array
    """float32 [N, items]."""
    half_squares: np.ndarray
    """float32 [N]: half of each vector's squared length."""


class Vectors(NamedTuple):
    own: Any
    """float32 [B, items]."""
    neighbours: Any


def user_vectors(log: Orders, users: np.ndarray, config: TifuKnnConfig) -> scipy.sparse.csr_array:
    """float32 [len(users), items]: the decayed mean of each group's decayed mean basket."""
    row, order = ragged.members(log.user_starts, users)
    first, end = log.user_starts[users][row], log.user_starts[users + 1][row]
    age, baskets = end - 1 - order, end - first
    groups = np.minimum(baskets, config.groups)
    group = age * groups // baskets
    newest, past_oldest = (-(-edge * baskets // groups) for edge in (group, group + 1))
    weight = config.basket_decay ** (age - newest) * config.group_decay**group
    weight = (weight / ((past_oldest - newest) * groups)).astype(np.float32)
    basket, line = ragged.members(log.starts, order)
    cells = row[basket], log.item[line]
    return scipy.sparse.csr_array((weight[basket], cells), (len(users), len(log.items)))


def neighbour_means(crowd: Crowd, users: np.ndarray, own: np.ndarray, k: int) -> np.ndarray:
    """float32 [B, items]: the mean vector of the k other users nearest to each row of `own`."""
    # Half the squared distance, less a term that is the same along each row.
    distance = np.ascontiguousarray((crowd.vectors @ -own.T).T) + crowd.half_squares
    distance[users[:, None] == crowd.users] = np.inf
    k = min(k, len(crowd.users))
    nearest = np.argpartition(distance, k - 1, axis=1)[:, :k]
    others = np.isfinite(np.take_along_axis(distance, nearest, axis=1))
    shares = (others / np.maximum(others.sum(axis=1, keepdims=True), 1)).astype(np.float32)
    rows = shares.ravel(), nearest.ravel(), k * np.arange(len(users) + 1)
    return (scipy.sparse.csr_array(rows, distance.shape) @ crowd.vectors).toarray()


class TifuKnn(Model):
    """The exact neighbour search is sparse algebra on the host, a block of queries at a time."""

    config: TifuKnnConfig

    pair_flops: ClassVar[int] = 2000

    @nn.nowrap
    def index(self, log: Orders) -> Index:
        users = np.flatnonzero(np.diff(log.user_starts))
        vectors = user_vectors(log, users, self.config)
        return Index(host=Crowd(users, vectors, vectors.power(2).sum(axis=1) / 2))

    @nn.nowrap
    def inputs(self, index: Index, history: Orders, users: np.ndarray) -> Vectors:
        own = user_vectors(history, users, self.config).toarray()
        size = max(_BLOCK_DISTANCES // len(index.host.users), 1)
        blocks = (slice(first, first + size) for first in range(0, len(users), size))
        k = self.config.neighbours
        return Vectors(
            own, np.vstack([neighbour_means(index.host, users[b], own[b], k) for b in blocks])
        )

    def score(self, encoded: Arrays, inputs: Vectors, when: jax.Array) -> jax.Array:
        return self.config.alpha * inputs.own + (1 - self.config.alpha) * inputs.neighbours

    def explain(
        self, encoded: Arrays, inputs: Vectors, when: jax.Array, picks: jax.Array
    ) -> Evidence:
        return Evidence(jnp.where(jnp.take_along_axis(inputs.own, picks, axis=1) > 0, picks, -1))
