"""Two graph networks that learn how much each edge counts: GAT and HGT."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from dpvp_jax.baselines.adjacency import adjacency, relations
from dpvp_jax.baselines.edges import Edges, attend, edge_dots
from dpvp_jax.baselines.message_passing import Hop, MessagePassing, MessagePassingConfig
from reco_core.data.orders import Orders
from reco_core.ops.sparse import take_rows
from reco_core.settings import default, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttentionConfig(MessagePassingConfig):
    heads: int = setting(4, "Attention heads, which share the width.", low=1, high=64)

    @property
    def head_shape(self) -> tuple[int, int]:
        """How many heads there are, and the width of each."""
        return self.heads, -(-self.dim // self.heads)


class GatLayer(nn.Module):
    head_shape: tuple[int, int]
    last: bool

    @nn.compact
    def __call__(self, nodes: jax.Array, hop: Hop) -> jax.Array:
        kernel = self.param("kernel", _kernels, (1, nodes.shape[1], *self.head_shape))[0]
        ends = self.param("attention", nn.initializers.normal(0.1), (2, *self.head_shape))
        receiving, sending = jnp.einsum("dhw,ehw->edh", kernel, ends)
        logits = take_rows(hop.own(nodes) @ receiving, hop.edges.receiver)
        logits += take_rows(nodes @ sending, hop.edges.sender)
        out = attend(hop.edges, nn.leaky_relu(logits, 0.2), _project(nodes, kernel))
        out = out.reshape(len(out), -1)
        return out if self.last else nn.elu(out)


class Gat(MessagePassing):
    """Velickovic et al., ICLR 2018: additive attention over each node's neighbours and itself."""

    config: AttentionConfig

    @property
    def width(self) -> int:
        return int(np.prod(self.config.head_shape))

    @nn.nowrap
    def matrix(self, log: Orders) -> scipy.sparse.csr_array:
        return adjacency(log, self.config.food_nodes, loops=True)

    @nn.nowrap
    def lay_out(self, matrix: scipy.sparse.csr_array) -> Edges:
        return Edges.of(matrix)

    @nn.nowrap
    def layer(self, last: bool) -> Any:
        return GatLayer(self.config.head_shape, last)


@dataclasses.dataclass(frozen=True, kw_only=True)
class HgtConfig(AttentionConfig):
    learning_rate: float | None = default(AttentionConfig, "learning_rate", 2e-3)


class HgtLayer(nn.Module):
    """Senders are numbered as in `Hgt.matrix`: a node has a key and a value for each relation."""

    head_shape: tuple[int, int]
    counts: tuple[int, ...]

    @nn.compact
    def __call__(self, nodes: jax.Array, hop: Hop) -> jax.Array:
        (heads, width), kinds, dim = self.head_shape, len(self.counts), nodes.shape[1]
        query, key, value = (
            self.param(name, _kernels, (kinds, dim, heads, width))
            for name in ("query", "key", "value")
        )
        out = self.param("out", _kernels, (kinds, heads * width, dim))
        # These three are indexed by the receiver's kind, then the sender's.
        attention = self.param("attention", _identities, (kinds, kinds, heads, width, width))
        message = self.param("message", _identities, (kinds, kinds, heads, width, width))
        prior = self.param("prior", nn.initializers.ones, (kinds, kinds, heads, 1, 1))

        senders, own = _by_kind(nodes, self.counts), _by_kind(hop.own(nodes), hop.counts)
        # A batch has no foods to compute, so the relations into foods, which come last, are cut.
        used = [(i, j) for i in range(len(own)) for j in range(kinds) if i != j]

        def sent(by_kind: jax.Array, by_relation: jax.Array) -> jax.Array:
            kernels = jnp.einsum("jdhw,ijhwv->ijdhv", by_kind, by_relation)
            return jnp.concatenate([_project(senders[j], kernels[i, j]) for i, j in used])

        keys, values = sent(key, attention * prior / np.sqrt(width)), sent(value, message)
        queries = jnp.concatenate([_project(part, query[i]) for i, part in enumerate(own)])
        edges = hop.edges.replace(shape=(len(queries), len(keys)))
        gathered = attend(edges, edge_dots(edges, queries, keys), values)
        parts = _by_kind(nn.gelu(gathered.reshape(len(queries), -1)), hop.counts)
        summed = jnp.concatenate([own[i] + part @ out[i] for i, part in enumerate(parts)])
        return nn.LayerNorm(use_bias=False, use_scale=False)(summed)


class Hgt(MessagePassing):
    """Hu et al., WWW 2020: dot-product attention, with weights for each kind of node and edge."""

    config: HgtConfig

    @nn.nowrap
    def matrix(self, log: Orders) -> scipy.sparse.csr_array:
        """Columns: the other kinds' nodes as they send to users, then to stores, then to foods."""
        rows = relations(log, self.config.food_nodes)
        into = [scipy.sparse.hstack([block for block in row if block is not None]) for row in rows]
        return scipy.sparse.block_diag(into, format="csr")

    @nn.nowrap
    def lay_out(self, matrix: scipy.sparse.csr_array) -> Edges:
        return Edges.of(matrix)

    @nn.nowrap
    def layer(self, last: bool) -> Any:
        return HgtLayer(self.config.head_shape, self.counts)


def _kernels(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """A stack of kernels [count, inputs, ...] that keep their inputs' variance."""
    return jax.random.normal(key, shape) / np.sqrt(shape[1])


def _project(rows: jax.Array, kernel: jax.Array) -> jax.Array:
    """[N, d] by [d, heads, width]."""
    return (rows @ kernel.reshape(len(kernel), -1)).reshape(len(rows), *kernel.shape[1:])


def _identities(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jnp.broadcast_to(jnp.eye(shape[-1]), shape)


def _by_kind(rows: jax.Array, counts: tuple[int, ...]) -> list[jax.Array]:
    return jnp.split(rows, np.cumsum(counts)[:-1])
