"""What the counting baselines for stores and for baskets share."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from reco_core.data import ragged
from reco_core.data.orders import Entity, Orders
from reco_core.models.base import Arrays, Evidence, Index, Model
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


class Popular(Model):
    """Scores that are the same for every user."""

    def explain(
        self, encoded: Arrays, inputs: Arrays, when: jax.Array, picks: jax.Array
    ) -> Evidence:
        return Evidence(jnp.full_like(picks, -1))


class Personal(Popular):
    """The user's own counts, added to a little of the next base class's popularity."""

    config: OwnCountsConfig

    catalogue: ClassVar[Entity]

    @nn.nowrap
    def inputs(self, index: Index, history: Orders, users: np.ndarray) -> OwnCounts:
        return OwnCounts.of(history, users, self.catalogue, self.config.decay)

    def score(self, encoded: Arrays, inputs: OwnCounts, when: jax.Array) -> jax.Array:
        scores = self.config.popularity_weight * super().score(encoded, inputs, when)
        return scores.at[jnp.arange(len(scores))[:, None], inputs.rows].add(inputs.counts)

    def explain(
        self, encoded: Arrays, inputs: OwnCounts, when: jax.Array, picks: jax.Array
    ) -> Evidence:
        had = (picks[:, :, None] == inputs.rows[:, None]) & (inputs.counts[:, None] > 0)
        return Evidence(jnp.where(had.any(axis=-1), picks, -1))
