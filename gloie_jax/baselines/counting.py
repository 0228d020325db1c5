"""The baselines that every run prints: Toppop and PersonalToppop."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from reco_core.data.orders import Orders
from reco_core.models.base import Arrays, Evidence, Index, Model
from reco_core.models.counting import OwnCounts, OwnCountsConfig


class Toppop(Model):
    """The share of everyone's baskets that hold each item."""

    @nn.nowrap
    def index(self, log: Orders) -> Index:
        shares = np.bincount(log.item, minlength=self.sizes.items) / len(log)
        return Index(shares.astype(np.float32))

    def score(self, encoded: Arrays, inputs: Arrays, when: jax.Array) -> jax.Array:
        return jnp.broadcast_to(encoded, (len(when), self.sizes.items))

    def explain(
        self, encoded: Arrays, inputs: Arrays, when: jax.Array, picks: jax.Array
    ) -> Evidence:
        return Evidence(jnp.full_like(picks, -1))


class PersonalToppop(Toppop):
    """In how many of the user's own baskets each item is, then Toppop."""

    config: OwnCountsConfig

    @nn.nowrap
    def inputs(self, index: Index, history: Orders, users: np.ndarray) -> OwnCounts:
        return OwnCounts.of(history, users, "item", self.config.decay)

    def score(self, encoded: Arrays, inputs: OwnCounts, when: jax.Array) -> jax.Array:
        shares = super().score(encoded, inputs, when)
        return inputs.added_to(self.config.popularity_weight * shares)

    def explain(
        self, encoded: Arrays, inputs: OwnCounts, when: jax.Array, picks: jax.Array
    ) -> Evidence:
        return inputs.evidence(picks)
