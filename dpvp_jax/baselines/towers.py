"""What the DPVP paper's baselines share: a vector for each user and store, and a head on top."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dpvp_jax.bpr import BprConfig, Pairs, bpr_stage
from dpvp_jax.mlp import PAIR_FLOPS, Mlp
from reco_core.data import periods
from reco_core.data.orders import Entity, Orders
from reco_core.models.base import Arrays, Index, Model, Stage
from reco_core.ops.losses import bpr_loss
from reco_core.settings import default, setting

Vectors = tuple[jax.Array, jax.Array]
"""Of users, then of stores."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaselineConfig(BprConfig):
    epochs: int | None = default(BprConfig, "epochs", 30)
    learning_rate: float | None = default(BprConfig, "learning_rate", 3e-3)
    patience: int = default(BprConfig, "patience", 3)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TowerConfig(BaselineConfig):
    head: str = setting(
        "mlp",
        "What scores a user and a store: the DPVP paper's MLP, or their vectors' dot product.",
        choices=("mlp", "dot"),
    )


class Encoded(NamedTuple):
    users: jax.Array
    stores: jax.Array
    projected: jax.Array | None
    """The stores' share of the MLP's first layer."""


class Towers(Model):
    """Plain embeddings under the head, trained with BPR.

    Subclasses change how `vectors` and `pair_vectors` are made.
    """

    config: TowerConfig

    sampled_validation = True

    @property
    def pair_flops(self) -> int:  # type: ignore[override]
        return PAIR_FLOPS if self.config.head == "mlp" else 2 * self.width

    @property
    def width(self) -> int:
        """Of a user's or a store's vector."""
        return self.config.dim

    def setup(self) -> None:
        self.users = embedding_table(self, "user_table", self.sizes.users)
        self.stores = embedding_table(self, "store_table", self.sizes.stores)
        self.mlp = Mlp((self.width, self.width))

    @nn.nowrap
    def stages(self, index: Index, log: Orders) -> list[Stage]:
        return [bpr_stage(log, self.config, index.graph)]

    def vectors(self, graph: Arrays) -> Vectors:
        """[users, width] and [stores, width]."""
        return self.users, self.stores

    def pair_vectors(self, graph: Arrays, pairs: Pairs) -> Vectors:
        """The same for one batch: [B, width] and [B, 2, width]."""
        users, stores = self.vectors(graph)
        return users[pairs.user], stores[pairs.store]

    def loss(self, graph: Arrays, pairs: Pairs) -> jax.Array:
        return self.bpr(self.pair_vectors(graph, pairs), pairs)

    def bpr(self, vectors: Vectors, pairs: Pairs) -> jax.Array:
        users, stores = vectors
        if self.config.head == "mlp":
            scores = self.mlp_scores(users, self.mlp.project(1, stores), pairs.hour)
        else:
            scores = dots(users, stores)
        return bpr_loss(scores[:, 0], scores[:, 1], where=pairs.where)

    def mlp_scores(self, users: jax.Array, projected: jax.Array, hour: jax.Array) -> jax.Array:
        """[B, C], from [B, width] users and [B, C, hidden] or [C, hidden] projected stores."""
        return self.mlp.finish(self.mlp.project(0, users)[:, None] + projected)

    def encode(self, graph: Arrays) -> Encoded:
        users, stores = self.vectors(graph)
        projected = self.mlp.project(1, stores) if self.config.head == "mlp" else None
        return Encoded(users, stores, projected)

    def score(self, encoded: Encoded, inputs: jax.Array, when: jax.Array) -> jax.Array:
        return self.score_pairs(encoded, inputs, when, slice(None))

    def score_pairs(
        self, encoded: Encoded, inputs: jax.Array, when: jax.Array, candidates: Any
    ) -> jax.Array:
        users = encoded.users[inputs]
        if encoded.projected is None:
            return dots(users, encoded.stores[candidates])
        return self.mlp_scores(users, encoded.projected[candidates], periods.hour_of(when))

    def embeddings(self, encoded: Encoded) -> dict[Entity, jax.Array]:
        return {"user": encoded.users, "store": encoded.stores}


class OwnLossTowers(Towers):
    """Vectors that learn by their own paper's loss, which is defined on their dot product.

    The MLP is then fitted on the fixed vectors. Until that starts, the dot product scores, so
    that the first stage too stops early on validation.
    """

    def setup(self) -> None:
        super().setup()
        self.mlp_started = self.variable("progress", "mlp_started", jnp.zeros, (), jnp.float32)

    @nn.nowrap
    def own_stage(self, index: Index, log: Orders) -> Stage:
        """The batches of `own_loss`."""
        raise NotImplementedError

    def own_loss(self, graph: Arrays, batch: Any) -> jax.Array:
        raise NotImplementedError

    @nn.nowrap
    def stages(self, index: Index, log: Orders) -> list[Stage]:
        own = dataclasses.replace(self.own_stage(index, log), name="vectors", loss="vector_loss")
        if self.config.head == "dot":
            return [own]
        (head,) = super().stages(index, log)
        return [own, dataclasses.replace(head, name="mlp", trains=("mlp",))]

    def vector_loss(self, graph: Arrays, batch: Any) -> jax.Array:
        self.mlp_started.value = jnp.float32(0)
        return self.own_loss(graph, batch)

    def loss(self, graph: Arrays, pairs: Pairs) -> jax.Array:
        self.mlp_started.value = jnp.float32(1)
        return super().loss(graph, pairs)

    def score_pairs(
        self, encoded: Encoded, inputs: jax.Array, when: jax.Array, candidates: Any
    ) -> jax.Array:
        def scorer(tables: Encoded) -> Any:
            return lambda model: Towers.score_pairs(model, tables, inputs, when, candidates)

        dot = scorer(encoded._replace(projected=None))
        return nn.cond(self.mlp_started.value > 0, scorer(encoded), dot, self)


class Contrasts(NamedTuple):
    """B orders, each set against the same N random stores, so that one product scores them all."""

    user: Any
    """int32 [B]."""
    store: Any
    """int32 [B]."""
    negatives: Any
    """int32 [N]."""
    unvisited: Any
    """bool [B, N]: whether that store counts as a negative for that user."""
    where: Any
    """bool [B], False on padding."""

    def mean_over_negatives(self, values: jax.Array) -> jax.Array:
        """[B, N] to [B]."""
        return (values * self.unvisited).sum(axis=1) / jnp.maximum(self.unvisited.sum(axis=1), 1)


def contrast_stage(log: Orders, config: BprConfig, graph: Arrays, negatives: int) -> Stage:
    """Batches of `Contrasts`, whose negatives are those drawn for the first pairs."""
    visited = log.counts("user", "store").astype(bool)

    def contrasts(pairs: Pairs) -> Contrasts:
        shared = pairs.store[:negatives, 1]
        unvisited = np.logical_not(visited[pairs.user][:, shared].toarray())
        return Contrasts(pairs.user, pairs.store[:, 0], shared, unvisited, pairs.where)

    return bpr_stage(log, config, graph, contrasts)


def embedding_table(model: Any, name: str, rows: int) -> jax.Array:
    return model.param(name, nn.initializers.normal(0.01), (rows, model.config.dim))


def dots(users: jax.Array, stores: jax.Array) -> jax.Array:
    """[B, C], from [B, d] users and [B, C, d] or [C, d] stores."""
    return jnp.einsum("bd,cd->bc" if stores.ndim == 2 else "bd,bcd->bc", users, stores)


def unit(vectors: jax.Array) -> jax.Array:
    """Scaled to length 1 along the last axis. Zero stays zero, with a finite gradient."""
    return vectors * jax.lax.rsqrt(jnp.square(vectors).sum(axis=-1, keepdims=True) + 1e-12)
