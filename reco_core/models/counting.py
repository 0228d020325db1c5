"""The part of the counting baselines that stores and baskets share: a user's own counts."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from reco_core.data import ragged
from reco_core.data.orders import Entity, Orders
from reco_core.models.base import Evidence
from reco_core.ops.padding import bucket
from reco_core.settings import Config, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnCountsConfig(Config):
    decay: float = setting(1.0, "Each later order scales an order's count by this.", low=0, high=1)
    popularity_weight: float = setting(
        0.01, "Weight of the popularity added to the user's counts; little breaks ties.", low=0
    )


class OwnCounts(NamedTuple):
    rows: Any
    """int32 [B, W]: catalogue rows that the user has had."""
    counts: Any
    """float32 [B, W]; 0 on padding."""

    @classmethod
    def of(cls, log: Orders, users: np.ndarray, catalogue: Entity, decay: float) -> "OwnCounts":
        owner, orders = ragged.members(log.user_starts, users)
        weights = np.float32(decay) ** (log.user_starts[users + 1][owner] - 1 - orders)
        rows = log.store[orders]
        if catalogue == "item":
            order, lines = ragged.members(log.starts, orders)
            owner, weights, rows = owner[order], weights[order], log.item[lines]
        size = len(users), len(log.vocabulary(catalogue))
        summed = scipy.sparse.coo_array((weights.astype(np.float32), (owner, rows)), size)
        summed.sum_duplicates()
        shape = len(users), bucket(np.bincount(summed.row).max(), least=64, growth=8)
        columns = summed.col.astype(np.int32), summed.data
        return cls(*(ragged.table(summed.row, column, shape, 0) for column in columns))

    def added_to(self, scores: jax.Array) -> jax.Array:
        """float [B, catalogue] with the counts added."""
        return scores.at[jnp.arange(len(scores))[:, None], self.rows].add(self.counts)

    def evidence(self, picks: jax.Array) -> Evidence:
        had = (picks[:, :, None] == self.rows[:, None]) & (self.counts[:, None] > 0)
        return Evidence(jnp.where(had.any(axis=-1), picks, -1))
