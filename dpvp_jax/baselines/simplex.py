"""SimpleX: Mao et al., "A Simple and Strong Baseline for Collaborative Filtering", CIKM 2021."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dpvp_jax.baselines.towers import (
    Contrasts,
    OwnLossTowers,
    TowerConfig,
    Vectors,
    contrast_stage,
    dots,
    unit,
)
from dpvp_jax.bpr import Pairs
from reco_core.data import ragged
from reco_core.data.orders import Orders
from reco_core.models.base import Index, Stage
from reco_core.ops.losses import masked_mean
from reco_core.settings import setting

_USERS_AT_ONCE = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class SimplexConfig(TowerConfig):
    negatives: int = setting(500, "Negative stores for each order.", low=1, high=4096)
    negative_weight: float = setting(10.0, "Weight of the unvisited stores in the loss.", low=0)
    margin: float = setting(0.4, "Cosine below which a negative costs nothing.", low=-1, high=1)
    own_share: float = setting(
        0.5, "Share of a user's own embedding; the rest is their history.", low=0, high=1
    )
    history_stores: int = setting(20, "Latest stores pooled for each user.", low=1, high=1024)


class Simplex(OwnLossTowers):
    """A user's embedding mixed with the mean of their stores', and a cosine contrastive loss."""

    config: SimplexConfig

    def setup(self) -> None:
        super().setup()
        self.history_map = nn.Dense(self.config.dim, use_bias=False)

    @nn.nowrap
    def index(self, log: Orders) -> Index:
        """The graph is int32 [users, history_stores]: distinct stores, latest first, then -1."""
        visit = log.user.astype(np.int64) * len(log.stores) + log.store
        latest = len(log) - 1 - np.unique(visit[::-1], return_index=True)[1]
        latest = latest[np.lexsort((-latest, log.user[latest]))]
        shape = len(log.users), self.config.history_stores
        return Index(ragged.table(log.user[latest], log.store[latest], shape, -1))

    @nn.nowrap
    def own_stage(self, index: Index, log: Orders) -> Stage:
        return contrast_stage(log, self.config, index.graph, self.config.negatives)

    def vectors(self, graph: jax.Array) -> Vectors:
        stores = self.stores
        pooled = jax.lax.map(lambda row: _mean(stores, row), graph, batch_size=_USERS_AT_ONCE)
        return self._mixed(self.users, pooled), unit(stores)

    def pair_vectors(self, graph: jax.Array, pairs: Pairs) -> Vectors:
        return self._without(graph, pairs.user, pairs.store[:, 0]), unit(self.stores[pairs.store])

    def own_loss(self, graph: jax.Array, batch: Contrasts) -> jax.Array:
        users = self._without(graph, batch.user, batch.store)
        positive = (users * unit(self.stores[batch.store])).sum(axis=1)
        excess = nn.relu(dots(users, unit(self.stores[batch.negatives])) - self.config.margin)
        loss = 1 - positive + self.config.negative_weight * batch.mean_over_negatives(excess)
        return masked_mean(loss, where=batch.where)

    def _without(self, graph: jax.Array, user: jax.Array, target: jax.Array) -> jax.Array:
        """Users' vectors, with the store that they are to predict left out of their history."""
        history = jnp.where(graph[user] == target[:, None], -1, graph[user])
        return self._mixed(self.users[user], _mean(self.stores, history))

    def _mixed(self, own: jax.Array, pooled: jax.Array) -> jax.Array:
        share = self.config.own_share
        return unit(share * own + (1 - share) * self.history_map(pooled))


def _mean(stores: jax.Array, history: jax.Array) -> jax.Array:
    """The mean of the stores in int32 [..., H], -1 aside."""
    real = history >= 0
    weights = real / jnp.maximum(real.sum(axis=-1, keepdims=True), 1)
    return jnp.einsum("...h,...hd->...d", weights, stores[history])
