"""Sets2Sets (Hu and He, KDD 2019), decoding one basket: an attentive GRU encoder-decoder."""

import dataclasses
import math
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.ops import segment_sum

from gloie_jax.histories import (
    Baskets,
    HistoryConfig,
    HistoryModel,
    Lines,
    Nodes,
    Targets,
    Users,
    repeats_among,
    spread,
)
from gloie_jax.packing import Packed, columns, rows_of
from reco_core.data.orders import Entity, Orders
from reco_core.models.base import Arrays, Evidence, Index, Stage
from reco_core.ops.attention import masked_softmax
from reco_core.ops.losses import masked_mean
from reco_core.settings import Config, default, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sets2SetsConfig(HistoryConfig):
    epochs: int = default(Config, "epochs", 50)
    batch_size: int = default(HistoryConfig, "batch_size", 8)
    max_baskets: int = default(HistoryConfig, "max_baskets", 20)
    dim: int = setting(32, "Width of the item embeddings and of the GRUs.", low=1, high=4096)
    margin_weight: float = setting(10.0, "Weight of the partitioned set margin loss.", low=0)
    rarity_power: float = setting(
        1.0, "Power of the inverse item frequency that weighs the squared error.", low=0, high=2
    )


def set_loss(
    predicted: jax.Array, target: jax.Array, weights: jax.Array, margin_weight: float
) -> jax.Array:
    """float32 [B]: the weighted squared error, plus the partitioned set margin.

    The margin is the mean of exp(o_absent - o_present) over all such pairs of items, which
    factorises. predicted: float32 [B, items]. target: bool [B, items]. weights: [items].

    >>> float(set_loss(jnp.full((1, 2), 0.5), jnp.array([[True, False]]), jnp.array([3, 1]), 2)[0])
    3.0
    """
    present, absent = target.sum(axis=1), (~target).sum(axis=1)
    terms = jnp.exp(jnp.where(target, -predicted, predicted))
    pairs = jnp.where(target, terms, 0).sum(axis=1) * jnp.where(target, 0, terms).sum(axis=1)
    margin = pairs / jnp.maximum(present * absent, 1)
    return (weights * (predicted - target) ** 2).sum(axis=1) + margin_weight * margin


class Gru(nn.Module):
    """A GRU over [T, B, d] inputs that skips the steps where the bool [T, B] mask is False."""

    @nn.compact
    def __call__(self, state: jax.Array, inputs: jax.Array, where: jax.Array) -> jax.Array:
        dim = state.shape[1]
        recurrent = self.param("recurrent", nn.initializers.orthogonal(), (dim, 3 * dim))

        def step(state: jax.Array, given: tuple[jax.Array, jax.Array]) -> Any:
            new, old = jnp.split(given[0], 3, axis=1), jnp.split(state @ recurrent, 3, axis=1)
            reset, keep = nn.sigmoid(new[0] + old[0]), nn.sigmoid(new[1] + old[1])
            keep = jnp.where(given[1][:, None], keep, 1)
            state = keep * state + (1 - keep) * nn.tanh(new[2] + reset * old[2])
            return state, state

        # The inputs' share of all steps is one product, which `nn.GRUCell` would make in T.
        return jax.lax.scan(step, state, (nn.Dense(3 * dim)(inputs), where))[1]


class Sets2Sets(HistoryModel):
    config: Sets2SetsConfig

    pair_flops: ClassVar[int] = 200

    def setup(self) -> None:
        dim, items, zeros = self.config.dim, self.sizes.items, nn.initializers.zeros
        table = nn.initializers.normal(0.1), (items, dim)
        # Unit variance, as in the authors' code: from a smaller start, the model ranks worse.
        self.item_embedding = self.param("item_embedding", nn.initializers.normal(1), (items, dim))
        self.encoder, self.decoder = Gru(), Gru()
        self.alignment, self.energy = nn.Dense(dim), nn.Dense(1, use_bias=False)
        self.combine = nn.Dense(dim)
        self.item_output = self.param("item_output", *table)
        self.item_bias = self.param("item_bias", zeros, items)
        self.bias = self.param("bias", nn.initializers.constant(-math.log(items)), ())
        # The paper's items x items matrix of the repeat gate, as a product of two tables.
        self.item_gate_in = self.param("item_gate_in", *table)
        self.item_gate_out = self.param("item_gate_out", *table)
        self.item_gate_bias = self.param("item_gate_bias", zeros, items)

    @nn.nowrap
    def stages(self, index: Index, log: Orders) -> list[Stage]:
        counts = np.maximum(np.bincount(log.item, minlength=len(log.items)), 1)
        weights = (counts.max() / counts).astype(np.float32) ** self.config.rarity_power
        return [self.stage("sets2sets", self.examples(log), graph=weights)]

    def loss(self, weights: jax.Array, batch: Packed) -> jax.Array:
        predicted, wanted = self._predict(batch), columns(batch, Targets)
        target = jnp.zeros(predicted.shape, bool).at[wanted].set(True, mode="drop")
        losses = set_loss(predicted, target, weights, self.config.margin_weight)
        return masked_mean(losses, where=columns(batch, Users).real > 0)

    def score(self, encoded: Arrays, inputs: Packed, when: jax.Array) -> jax.Array:
        return self._predict(inputs)

    def explain(
        self, encoded: Arrays, inputs: Packed, when: jax.Array, picks: jax.Array
    ) -> Evidence:
        return Evidence(repeats_among(inputs, picks, self.sizes.items, -1))

    def embeddings(self, encoded: Arrays) -> dict[Entity, jax.Array]:
        return {"item": self.item_embedding}

    def _predict(self, batch: Packed) -> jax.Array:
        """softmax(o (1 - alpha beta) + alpha gamma): gamma is each item's share of the baskets."""
        nodes, baskets = columns(batch, Nodes), columns(batch, Users).baskets
        output = self._decode(batch) @ self.item_output.T + (self.item_bias + self.bias)
        gamma = nodes.times / jnp.maximum(rows_of(baskets, nodes.user), 1)
        habit = segment_sum(gamma[:, None] * self.item_gate_in[nodes.item], nodes.user, len(output))
        gate = (rows_of(habit, nodes.user) * self.item_gate_out[nodes.item]).sum(axis=1)
        alpha = nn.sigmoid(gate + self.item_gate_bias[nodes.item])
        had = output.at[nodes.user, nodes.item].get(mode="clip")
        return nn.softmax(spread(batch, (1 - alpha) * had + alpha * gamma, output))

    def _decode(self, batch: Packed) -> jax.Array:
        """[B, d]: the decoder's state after one step, whose input is the latest basket."""
        sets, where = self._sets(batch)
        states = self.encoder(jnp.zeros_like(sets[0]), sets, where)
        joined = jnp.concatenate([states, jnp.broadcast_to(states[-1], states.shape)], axis=2)
        attention = masked_softmax(
            self.energy(nn.tanh(self.alignment(joined))), where=where[..., None], axis=0
        )
        given = nn.relu(self.combine(jnp.hstack([sets[-1], (attention * states).sum(axis=0)])))
        return self.decoder(states[-1], given[None], jnp.ones_like(where[:1]))[0]

    def _sets(self, batch: Packed) -> tuple[jax.Array, jax.Array]:
        """Each basket's mean embedding [T, B, d], the latest last, and which steps are real."""
        lines, baskets = columns(batch, Lines), columns(batch, Baskets)
        lengths, steps = columns(batch, Users).baskets, self.config.max_baskets
        embedded = self.item_embedding[rows_of(columns(batch, Nodes).item, lines.node)]
        sums = segment_sum(embedded, lines.basket, len(baskets.user))
        sizes = segment_sum(jnp.ones(len(embedded)), lines.basket, len(baskets.user))
        sets = jnp.zeros((steps, len(lengths), self.config.dim))
        places = sets.at[steps - 1 - baskets.age, baskets.user]
        means = sums / jnp.maximum(sizes, 1)[:, None]
        return places.set(means, mode="drop"), jnp.arange(steps)[:, None] >= steps - lengths
