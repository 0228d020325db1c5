"""The baselines that every run prints: Toppop and PersonalToppop."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from reco_core.data.orders import Entity, Orders
from reco_core.models.base import Arrays, Index
from reco_core.models.counting import Personal, Popular


class Toppop(Popular):
    """The share of everyone's baskets that hold each item."""

    @nn.nowrap
    def index(self, log: Orders) -> Index:
        shares = np.bincount(log.item, minlength=self.sizes.items) / len(log)
        return Index(shares.astype(np.float32))

    def score(self, encoded: Arrays, inputs: Arrays, when: jax.Array) -> jax.Array:
        return jnp.broadcast_to(encoded, (len(when), self.sizes.items))


class PersonalToppop(Personal, Toppop):
    """In how many of the user's own baskets each item is, then Toppop."""

    catalogue: ClassVar[Entity] = "item"
