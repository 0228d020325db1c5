"""The baselines that every run prints: what is popular, and what the user ordered before."""

from typing import ClassVar

import flax.linen as nn
import jax
import numpy as np

from reco_core.data import periods
from reco_core.data.orders import Entity, Orders
from reco_core.models.base import Arrays, Index
from reco_core.models.counting import Personal, Popular


class Popularity(Popular):
    """Each store's share of the period's orders. The whole day counts as one more order."""

    @nn.nowrap
    def index(self, log: Orders) -> Index:
        counts = np.zeros((len(periods.PERIODS), self.sizes.stores))
        np.add.at(counts, (periods.period_of(log.hour), log.store), 1)
        counts += counts.sum(axis=0) / len(log)
        return Index((counts / counts.sum(axis=1, keepdims=True)).astype(np.float32))

    def score(self, encoded: Arrays, inputs: Arrays, when: jax.Array) -> jax.Array:
        return encoded[periods.period_of(periods.hour_of(when))]


class History(Personal, Popularity):
    """The user's own counts, then popularity in the period."""

    catalogue: ClassVar[Entity] = "store"
