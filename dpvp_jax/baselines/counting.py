"""The baselines that every run prints: what is popular, and what the user ordered before."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from reco_core.data import periods
from reco_core.data.orders import Orders
from reco_core.models.base import Arrays, Evidence, Index, Model
from reco_core.models.counting import OwnCounts, OwnCountsConfig


class Popularity(Model):
    """Each store's share of the period's orders. The whole day counts as one more order."""

    @nn.nowrap
    def index(self, log: Orders) -> Index:
        counts = np.zeros((len(periods.PERIODS), self.sizes.stores))
        np.add.at(counts, (periods.period_of(log.hour), log.store), 1)
        counts += counts.sum(axis=0) / len(log)
        return Index((counts / counts.sum(axis=1, keepdims=True)).astype(np.float32))

    def score(self, encoded: Arrays, inputs: Arrays, when: jax.Array) -> jax.Array:
        return encoded[periods.period_of(periods.hour_of(when))]

    def explain(
        self, encoded: Arrays, inputs: Arrays, when: jax.Array, picks: jax.Array
    ) -> Evidence:
        return Evidence(jnp.full_like(picks, -1))


class History(Popularity):
    """The user's own counts, then popularity in the period."""

    config: OwnCountsConfig

    @nn.nowrap
    def inputs(self, index: Index, history: Orders, users: np.ndarray) -> OwnCounts:
        return OwnCounts.of(history, users, "store", self.config.decay)

    def score(self, encoded: Arrays, inputs: OwnCounts, when: jax.Array) -> jax.Array:
        shares = super().score(encoded, inputs, when)
        return inputs.added_to(self.config.popularity_weight * shares)

    def explain(
        self, encoded: Arrays, inputs: OwnCounts, when: jax.Array, picks: jax.Array
    ) -> Evidence:
        return inputs.evidence(picks)
