"""DNNTSP's network: a vector for each item that a user has had.

The paper gives every node a state at every step. An item that a basket lacks has only its
self-loop there, so all such steps share one state. Here each node has that one state, and each
line has its own; batch norm and attention count the shared one as often as it occurs.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ops import segment_sum

from gloie_jax.graphs import Edges, Peaks
from gloie_jax.histories import Lines, Nodes, Users
from gloie_jax.packing import Packed, columns, rows_of
from gloie_jax.temporal import Attention, attend

_MOMENTUM = 0.1
_EPSILON = 1e-5

linear_init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class States(NamedTuple):
    absent: jax.Array
    """[nodes, ...]: at every step whose basket lacks the item."""
    present: jax.Array
    """[lines, ...]: at the line's step."""


def multiplicities(batch: Packed) -> States:
    """float32 [rows]: how many (node, step) cells each state stands for; 0 on padding."""
    nodes, lines = columns(batch, Nodes), columns(batch, Lines)
    misses = rows_of(columns(batch, Users).baskets, nodes.user) - nodes.times
    return States(
        jnp.where(nodes.times > 0, misses, 0).astype(jnp.float32),
        (lines.node < len(nodes.user)).astype(jnp.float32),
    )


def convolve(batch: Packed, states: States) -> States:
    """Each step's weighted adjacency matrix times its float32 [rows, d] states."""
    lines, edges = columns(batch, Lines), columns(batch, Edges)
    peak = rows_of(columns(batch, Peaks).weight, columns(batch, Nodes).user)
    scale = 1 / jnp.maximum(peak, 1)[:, None]
    baskets = segment_sum(states.present, lines.basket, len(batch["Baskets"]))
    surplus = edges.surplus[:, None] * rows_of(states.present, edges.other_line)
    mixed = rows_of(baskets, lines.basket).at[edges.line].add(surplus, mode="drop")
    return States(states.absent * scale, mixed * rows_of(scale, lines.node))


class CountedBatchNorm(nn.Module):
    """Batch norm over states that each stand for a number of cells."""

    @nn.compact
    def __call__(self, states: States, counts: States, *, training: bool) -> States:
        width = states.present.shape[1]
        mean_so_far = self.variable("batch_stats", "mean", jnp.zeros, width)
        variance_so_far = self.variable("batch_stats", "variance", jnp.ones, width)
        mean, variance = mean_so_far.value, variance_so_far.value
        if training:
            cells = jnp.maximum(counts.absent.sum() + counts.present.sum(), 1)

            def average(values: States) -> jax.Array:
                return sum(map(jnp.matmul, counts, values)) / cells

            mean = average(states)
            variance = jnp.maximum(average(States(*map(jnp.square, states))) - mean**2, 0)
            if not self.is_initializing():
                mean_so_far.value += _MOMENTUM * (mean - mean_so_far.value)
                variance_so_far.value += _MOMENTUM * (variance - variance_so_far.value)
        gain = self.param("scale", nn.initializers.ones, width) * jax.lax.rsqrt(variance + _EPSILON)
        shift = self.param("bias", nn.initializers.zeros, width) - mean * gain
        return States(*(part * gain + shift for part in states))


class LocalEncoder(nn.Module):
    """Two weighted graph convolutions, attention over time, and the gate on the embedding."""

    items: int
    dim: int
    heads: int

    def setup(self) -> None:
        table, square = (self.items, self.dim), (self.dim, self.dim)
        self.item_embedding = self.param("item_embedding", nn.initializers.normal(0.1), table)
        self.item_gate = self.param("item_gate", nn.initializers.zeros, self.items)
        # Batch norm would cancel a bias.
        self.kernels = [self.param(f"convolution_{i}", linear_init, square) for i in range(2)]
        self.norms = [CountedBatchNorm() for _ in range(2)]
        self.query, self.key, self.value = (
            self.param(name, linear_init, square) for name in ("query", "key", "value")
        )
        self.pooling = self.param("pooling", linear_init, (self.dim, 1))

    def __call__(self, batch: Packed, directions: jax.Array, *, training: bool) -> jax.Array:
        """float32 [nodes, R]: each node's vector z times `directions` [d, R].

        All that follows z is linear in it, so it is never formed. The identity gives z itself.
        """
        item, counts = columns(batch, Nodes).item, multiplicities(batch)
        embedded = rows_of(self.item_embedding, item)
        first = embedded @ self.kernels[0]
        states = convolve(batch, States(first, rows_of(first, columns(batch, Lines).node)))
        states = self.norms[0](states, counts, training=training)
        states = convolve(batch, States(*(nn.relu(part) @ self.kernels[1] for part in states)))
        states = States(*map(nn.relu, self.norms[1](states, counts, training=training)))
        layer = Attention(self.query, self.key, self.value, self.heads)
        pooled = attend(batch, *states, layer, jnp.hstack([self.pooling, directions]))
        gate = 0.5 + rows_of(self.item_gate, item)[:, None]
        return (1 - gate) * (embedded @ directions) + gate * pooled
