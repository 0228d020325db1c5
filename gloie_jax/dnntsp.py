"""DNNTSP (Yu et al., KDD 2020): graph convolutions and attention over a user's own items."""

import dataclasses
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from gloie_jax.graphs import graph_tables
from gloie_jax.histories import (
    Histories,
    HistoryConfig,
    HistoryModel,
    Nodes,
    Targets,
    Users,
    repeats_among,
    spread,
)
from gloie_jax.local import LocalEncoder, linear_init
from gloie_jax.packing import Packed, Table, columns
from reco_core.data.orders import Entity, Orders
from reco_core.errors import UserError
from reco_core.models.base import Arrays, Evidence, Index, Stage
from reco_core.settings import Config, default, setting


class Logits(NamedTuple):
    """A batch's [B, items] logits, in two parts."""

    unseen: jax.Array
    """[B, items], or [1, items] if all users share them: as if the user had not had the item."""
    seen: jax.Array
    """[nodes]: these replace the above."""


def binary_cross_entropy(batch: Packed, logits: Logits) -> jax.Array:
    """The mean over real users and all items, against the batch's target baskets.

    It starts from the loss of empty baskets and no history, then corrects the few other cells.
    """
    real, nodes, targets = (
        columns(batch, Users).real,
        columns(batch, Nodes),
        columns(batch, Targets),
    )

    def unseen_at(cells: Nodes | Targets) -> jax.Array:
        return logits.unseen.at[cells.user, cells.item].get(mode="clip")

    replaced = unseen_at(nodes)
    change = nn.softplus(logits.seen) - nn.softplus(replaced)
    change -= nodes.wanted * (logits.seen - replaced)
    total = (real * nn.softplus(logits.unseen).sum(axis=1)).sum()
    total += jnp.where(nodes.times > 0, change, 0).sum()
    total -= jnp.where(targets.user < len(real), unseen_at(targets), 0).sum()
    return total / (real.sum() * jnp.float32(logits.unseen.shape[1]))


@dataclasses.dataclass(frozen=True, kw_only=True)
class DnntspConfig(HistoryConfig):
    epochs: int = default(Config, "epochs", 100)
    dim: int = setting(32, "Width of the item embeddings and of DNNTSP's layers.", low=1, high=4096)
    heads: int = setting(4, "Heads of the attention over time.", low=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dim % self.heads:
            raise UserError(
                f"--dim={self.dim} cannot be split into --heads={self.heads}; "
                "give a multiple of the number of heads"
            )


class Dnntsp(HistoryModel):
    config: DnntspConfig

    probabilities: ClassVar[bool] = True

    def setup(self) -> None:
        self.local = LocalEncoder(self.sizes.items, self.config.dim, self.config.heads)
        self.readout = self.param("readout", linear_init, (self.config.dim, 1))
        self.bias = self.param("bias", nn.initializers.constant(self.initial_bias()), ())

    @nn.nowrap
    def initial_bias(self) -> float:
        return 0.0

    @nn.nowrap
    def tables(self, some: Histories) -> list[Table]:
        return some.tables() + graph_tables(some)

    @nn.nowrap
    def stages(self, index: Index, log: Orders) -> list[Stage]:
        return [self.stage("dnntsp", self.examples(log))]

    def logits(self, batch: Packed, *, training: bool) -> Logits:
        unseen = (self.local.item_embedding @ self.readout).T
        if not training:
            # An item that training never saw has a row of zeros. It ranks with the rarest.
            unseen = jnp.where(self.local.item_embedding.any(axis=1), unseen, unseen.min())
        seen = self.local(batch, self.readout, training=training)[:, 0]
        return Logits(unseen + self.bias, seen + self.bias)

    def loss(self, graph: None, batch: Packed) -> jax.Array:
        return binary_cross_entropy(batch, self.logits(batch, training=True))

    def score(self, encoded: Arrays, inputs: Packed, when: jax.Array) -> jax.Array:
        unseen, seen = map(nn.sigmoid, self.logits(inputs, training=False))
        return spread(inputs, seen, jnp.broadcast_to(unseen, (len(when), self.sizes.items)))

    def explain(
        self, encoded: Arrays, inputs: Packed, when: jax.Array, picks: jax.Array
    ) -> Evidence:
        """The history moves only the scores of its own items."""
        return Evidence(repeats_among(inputs, picks, self.sizes.items, -1))

    def embeddings(self, encoded: Arrays) -> dict[Entity, jax.Array]:
        return {"item": self.local.item_embedding}
