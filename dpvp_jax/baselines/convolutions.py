"""Three graph convolutions with fixed edge weights: GCN, NGCF and LightGCN."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import scipy.sparse

from dpvp_jax.baselines.adjacency import adjacency, normalised
from dpvp_jax.baselines.message_passing import Hop, MessagePassing, MessagePassingConfig
from dpvp_jax.baselines.towers import unit
from reco_core.data.orders import Orders
from reco_core.settings import default


class GcnLayer(nn.Module):
    last: bool

    @nn.compact
    def __call__(self, nodes: jax.Array, hop: Hop) -> jax.Array:
        out = nn.Dense(nodes.shape[1], use_bias=False)(hop.product(nodes))
        return out if self.last else nn.relu(out)


class Gcn(MessagePassing):
    """Kipf and Welling, ICLR 2017: self-loops, a linear map in each layer, and ReLU between."""

    @nn.nowrap
    def matrix(self, log: Orders) -> scipy.sparse.csr_array:
        return normalised(adjacency(log, self.config.food_nodes, loops=True))

    @nn.nowrap
    def layer(self, last: bool) -> Any:
        return GcnLayer(last)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LightGcnConfig(MessagePassingConfig):
    learning_rate: float | None = default(MessagePassingConfig, "learning_rate", 0.03)


class LightGcn(MessagePassing):
    """He et al., SIGIR 2020: no weights, activation or self-loops, and the mean of all layers."""

    config: LightGcnConfig

    @nn.nowrap
    def matrix(self, log: Orders) -> scipy.sparse.csr_array:
        return normalised(adjacency(log, self.config.food_nodes))

    @nn.nowrap
    def layer(self, last: bool) -> Any:
        return lambda nodes, hop: hop.product(nodes)

    def readout(self, outputs: Sequence[jax.Array]) -> jax.Array:
        return sum(outputs[1:], outputs[0]) / len(outputs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NgcfConfig(MessagePassingConfig):
    learning_rate: float | None = default(MessagePassingConfig, "learning_rate", 3e-3)
    head: str = default(MessagePassingConfig, "head", "dot")


class NgcfLayer(nn.Module):
    @nn.compact
    def __call__(self, nodes: jax.Array, hop: Hop) -> jax.Array:
        own, around = hop.own(nodes), hop.product(nodes)
        summed = nn.Dense(nodes.shape[1], use_bias=False, name="sum")(own + around)
        paired = nn.Dense(nodes.shape[1], use_bias=False, name="product")(own * around)
        return nn.leaky_relu(summed + paired, 0.2)


class Ngcf(MessagePassing):
    """Wang et al., SIGIR 2019: messages hold the product of both ends; layers are concatenated."""

    config: NgcfConfig

    @property
    def width(self) -> int:
        return self.config.dim * (self.config.layers + 1)

    @nn.nowrap
    def matrix(self, log: Orders) -> scipy.sparse.csr_array:
        return normalised(adjacency(log, self.config.food_nodes))

    @nn.nowrap
    def layer(self, last: bool) -> Any:
        return NgcfLayer()

    def readout(self, outputs: Sequence[jax.Array]) -> jax.Array:
        return jnp.hstack([outputs[0], *map(unit, outputs[1:])])
