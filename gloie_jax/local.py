"""DNNTSP's network: a vector for each item that a user has had.

The paper gives every node a state at every step. An item that a basket lacks has only its
self-loop there, so all such steps share one state. Here each node has that one state, and each
line has its own; batch norm and attention count the shared one as often as it occurs.
"""

import math
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ops import segment_sum

from gloie_jax.graphs import GAP_STEPS, Edges, Gaps, Pairs, Peaks
from gloie_jax.histories import Lines, Nodes, Users
from gloie_jax.packing import Packed, columns, rows_of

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


def attend(batch: Packed, queries: States, keys: States, values: States) -> jax.Array:
    """Causal self-attention over each node's steps, then the paper's sum over them.

    queries, keys: [rows, heads, width], already scaled. values: [rows, 1 + R, heads], each
    head's part of w . v and then of the R wanted projections of v. With h_t the attention's
    output at step t, returns float32 [nodes, R]: those projections of sum_t (w . h_t) h_t.
    """
    lines, pairs = columns(batch, Lines), columns(batch, Pairs)
    chex.assert_equal_shape([queries.present, keys.present])
    # A last row of ones makes each weighted sum carry its own softmax denominator.
    values = States(*(jnp.pad(v, ((0, 0), (0, 1), (0, 0)), constant_values=1) for v in values))
    absent_query, absent_key, absent_value = (
        rows_of(part.absent, lines.node) for part in (queries, keys, values)
    )
    # Logits are taken relative to the absent key's, whose weight is then just its count.
    own = _dot(queries.present, absent_key)
    earlier = _dot(rows_of(queries.present, pairs.line), rows_of(keys.present, pairs.earlier_line))
    from_absent = _dot(absent_query, keys.present - absent_key)
    at_line = _softmax_sums(
        pairs,
        _dot(queries.present, keys.present) - own,
        earlier - rows_of(own, pairs.line),
        values.present,
        jnp.where(lines.misses > 0, 0, -jnp.inf)[:, None],
    )
    after_line = _softmax_sums(
        pairs, from_absent, rows_of(from_absent, pairs.earlier_line), values.present, 0.0
    )
    misses = lines.misses.astype(jnp.float32)
    terms = _pooled(at_line.sums + misses[:, None, None] * at_line.absent * absent_value)
    # Before its first line, a node attends to the absent state alone.
    terms += jnp.where(lines.hits == 0, misses, 0)[:, None] * _pooled(absent_value)
    terms += _over_gaps(columns(batch, Gaps), after_line.sums, after_line.absent * absent_value)
    return segment_sum(terms, lines.node, len(batch["Nodes"]))


class _Sums(NamedTuple):
    sums: jax.Array
    """[lines, 2 + R, heads]: the weighted values of the line and its node's earlier ones."""
    absent: jax.Array
    """[lines, 1, heads]: the weight, on the same scale, of one absent step."""


def _softmax_sums(
    pairs: Pairs, own: jax.Array, earlier: jax.Array, values: jax.Array, absent: jax.Array | float
) -> _Sums:
    """From the logits of each line's own key, its earlier lines' keys and the absent key."""
    top = jax.lax.stop_gradient(jnp.maximum(own, absent))
    top = top.at[pairs.line].max(jax.lax.stop_gradient(earlier), mode="drop")
    weight = jnp.exp(jnp.minimum(earlier - rows_of(top, pairs.line), 1))
    sums = (jnp.exp(own - top)[:, None] * values).at[pairs.line]
    return _Sums(
        sums.add(weight[:, None] * rows_of(values, pairs.earlier_line), mode="drop"),
        jnp.exp(absent - top)[:, None],
    )


def _over_gaps(gaps: Gaps, sums: jax.Array, absent: jax.Array) -> jax.Array:
    """[lines, R]: the terms of the absent steps between each line and its node's next."""
    step = jnp.arange(GAP_STEPS)[:, None]
    count = (gaps.misses + 1 + step).astype(jnp.float32)[..., None, None]
    terms = _pooled(rows_of(sums, gaps.line) + count * rows_of(absent, gaps.line))
    terms = jnp.where((step < gaps.steps)[..., None], terms, 0).sum(axis=0)
    return segment_sum(terms, gaps.line, len(sums))


def _pooled(sums: jax.Array) -> jax.Array:
    """[..., R]: (w . h) times each projection of h, from a step's [..., 2 + R, heads] sums."""
    projections = (sums[..., :-1, :] / sums[..., -1:, :]).sum(axis=-1)
    return projections[..., :1] * projections[..., 1:]


def _dot(left: jax.Array, right: jax.Array) -> jax.Array:
    return (left * right).sum(axis=-1)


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
            variance = average(States(*((part - mean) ** 2 for part in states)))
            if not self.is_initializing():
                mean_so_far.value += _MOMENTUM * (mean - mean_so_far.value)
                variance_so_far.value += _MOMENTUM * (variance - variance_so_far.value)
        gain = self.param("scale", nn.initializers.ones, width) * jax.lax.rsqrt(variance + _EPSILON)
        shift = self.param("bias", nn.initializers.zeros, width)
        return States(*((part - mean) * gain + shift for part in states))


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
        pooled = attend(batch, *self._heads(states, directions))
        gate = 0.5 + rows_of(self.item_gate, item)[:, None]
        return (1 - gate) * (embedded @ directions) + gate * pooled

    def _heads(self, states: States, directions: jax.Array) -> list[States]:
        split = (self.heads, self.dim // self.heads)
        wanted = jnp.concatenate([self.pooling, directions], axis=1).reshape(*split, -1)
        kernels = (
            self.query.reshape(-1, *split) / math.sqrt(split[1]),
            self.key.reshape(-1, *split),
            jnp.einsum("dhw,hwr->drh", self.value.reshape(-1, *split), wanted),
        )
        return [States(*(jnp.tensordot(part, k, 1) for part in states)) for k in kernels]
