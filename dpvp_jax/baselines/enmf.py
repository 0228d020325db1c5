"""ENMF: Chen et al., "Efficient Neural Matrix Factorization without Sampling", TOIS 2020."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from dpvp_jax.baselines.towers import OwnLossTowers, TowerConfig, Vectors
from reco_core.data.orders import Orders
from reco_core.models.base import Index, Stage
from reco_core.models.batching import shuffled_stage
from reco_core.ops.losses import masked_mean
from reco_core.settings import default, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnmfConfig(TowerConfig):
    learning_rate: float | None = default(TowerConfig, "learning_rate", 0.01)
    negative_weight: float = setting(0.05, "Weight of the unvisited stores in the loss.", low=0)
    dropout: float = setting(0.3, "Share of a user's vector dropped in training.", low=0, high=0.99)


class Visits(NamedTuple):
    """Distinct (user, store) pairs; each array is [B]."""

    user: Any
    store: Any
    share: Any
    """One over the number of stores that the user has visited."""
    where: Any


class Enmf(OwnLossTowers):
    """Weighted least squares over every user and store, with no sampling."""

    config: EnmfConfig

    def setup(self) -> None:
        super().setup()
        self.weights = self.param("factor_weights", nn.initializers.ones, (self.config.dim,))
        self.dropout = nn.Dropout(self.config.dropout, deterministic=False, rng_collection="noise")

    @nn.nowrap
    def own_stage(self, index: Index, log: Orders) -> Stage:
        user, store = log.counts("user", "store").nonzero()
        share = (1 / np.bincount(user)[user]).astype(np.float32)

        def build(rows: np.ndarray, where: np.ndarray, rng: np.random.Generator) -> Visits:
            return Visits(user[rows], store[rows], share[rows], where)

        assert self.config.batch_size is not None
        return shuffled_stage("vectors", len(user), self.config.batch_size, build)

    def vectors(self, graph: None) -> Vectors:
        return self.users * self.weights, self.stores

    def own_loss(self, graph: None, visits: Visits) -> jax.Array:
        """Over an epoch, sums to the squared error of the whole users x stores matrix.

        The Gram matrix gives a user's squared scores for all stores at once. Each of their visits
        carries a share of that, and corrects its own store's term.
        """
        weight = self.config.negative_weight
        users = self.dropout(self.users[visits.user]) * self.weights
        all_stores = (users @ (self.stores.T @ self.stores) * users).sum(axis=1)
        score = (users * self.stores[visits.store]).sum(axis=1)
        error = (1 - score) ** 2 + weight * (visits.share * all_stores - score**2)
        return masked_mean(error, where=visits.where)
