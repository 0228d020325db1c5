"""NeuMF: He et al., "Neural Collaborative Filtering", WWW 2017."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dpvp_jax.baselines.towers import BaselineConfig, dots, embedding_table
from dpvp_jax.mlp import Mlp
from reco_core.data.negatives import NegativeSampler
from reco_core.data.orders import Entity, Orders
from reco_core.models.base import Index, Model, Stage
from reco_core.models.batching import shuffled_stage
from reco_core.ops.losses import masked_mean
from reco_core.settings import setting

_TOWER = (100, 50)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NeumfConfig(BaselineConfig):
    negatives: int = setting(4, "Negative stores for each order.", low=1, high=4096)


class Labelled(NamedTuple):
    user: Any
    """int32 [B]."""
    store: Any
    """int32 [B, 1 + negatives]: the store ordered from comes first."""
    where: Any
    """bool, of the same shape."""


class Neumf(Model):
    """Weighted matrix factorisation plus an MLP tower, each with embeddings of its own."""

    config: NeumfConfig

    pair_flops = 2 * _TOWER[0] * _TOWER[1]
    sampled_validation = True

    def setup(self) -> None:
        dim = self.config.dim
        self.user_factors = embedding_table(self, "user_factors", self.sizes.users)
        self.store_factors = embedding_table(self, "store_factors", self.sizes.stores)
        self.user_inputs = embedding_table(self, "user_inputs", self.sizes.users)
        self.store_inputs = embedding_table(self, "store_inputs", self.sizes.stores)
        self.factor_weights = self.param("factor_weights", nn.initializers.ones, (dim,))
        self.tower = Mlp((dim, dim), _TOWER)

    @nn.nowrap
    def stages(self, index: Index, log: Orders) -> list[Stage]:
        sampler = NegativeSampler(log)

        def build(orders: np.ndarray, where: np.ndarray, rng: np.random.Generator) -> Labelled:
            user = log.user[orders]
            negatives = sampler.draw(user, rng, self.config.negatives)
            store = np.column_stack([log.store[orders], negatives])
            return Labelled(user, store.clip(0), where[:, None] & (store >= 0))

        assert self.config.batch_size is not None
        return [shuffled_stage("log_loss", len(log), self.config.batch_size, build)]

    def loss(self, graph: None, batch: Labelled) -> jax.Array:
        logits = self.logits(batch.user, batch.store)
        sign = jnp.where(jnp.arange(logits.shape[1]) == 0, 1.0, -1.0)
        return masked_mean(jax.nn.softplus(-sign * logits), where=batch.where)

    def logits(self, user: jax.Array, store: Any) -> jax.Array:
        """[B, C], from [B] users and [B, C] stores, or a slice of the catalogue."""
        factorised = dots(self.user_factors[user] * self.factor_weights, self.store_factors[store])
        return factorised + self.tower(self.user_inputs[user][:, None], self.store_inputs[store])

    def score(self, encoded: None, inputs: jax.Array, when: jax.Array) -> jax.Array:
        return self.logits(inputs, slice(None))

    def score_pairs(
        self, encoded: None, inputs: jax.Array, when: jax.Array, candidates: jax.Array
    ) -> jax.Array:
        return self.logits(inputs, candidates)

    def embeddings(self, encoded: None) -> dict[Entity, jax.Array]:
        return {
            "user": jnp.hstack([self.user_factors, self.user_inputs]),
            "store": jnp.hstack([self.store_factors, self.store_inputs]),
        }
