"""Sparse products whose edge weights are learned, as in graph attention."""

from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from flax import struct

from reco_core.data import ragged
from reco_core.ops.sparse import take_rows

_RUN = 8  # Edges that are gathered and added in one pass.
_BLOCK = 512  # Edges or runs in one turn of a loop, so that their rows stay in the cache.


class _Runs(NamedTuple):
    """Each receiver's edges, cut into padded runs, so that only each run's sum is scattered."""

    edge: Any
    """int32 [runs, _RUN]: edge numbers; one past the last on padding."""
    sender: Any
    """int32 [runs, _RUN]."""
    receiver: Any
    """int32 [runs]."""

    @classmethod
    def of(cls, receiver: np.ndarray, sender: np.ndarray) -> "_Runs":
        sequence = np.argsort(receiver, kind="stable").astype(np.int32)
        opens = ragged.places(receiver[sequence]) % _RUN == 0
        edge = ragged.table(np.cumsum(opens) - 1, sequence, (opens.sum(), _RUN), len(sequence))
        return cls(edge, np.append(sender, np.int32(0))[edge], receiver[sequence[opens]])


@struct.dataclass
class Edges:
    """E edges from senders to receivers."""

    receiver: Any
    """int32 [E]."""
    sender: Any
    """int32 [E]."""
    weight: Any
    """float32 [E]; zero on padding, and only there."""
    shape: tuple[int, int] = struct.field(pytree_node=False)
    """How many receivers and senders there are."""
    runs: tuple[_Runs, _Runs] | None = None
    """By receiver and by sender. They repay their making on a graph that every step reads."""

    @classmethod
    def of(cls, matrix: scipy.sparse.csr_array) -> "Edges":
        """The entries of a [receivers, senders] matrix, laid out for many steps."""
        entries = matrix.tocoo()
        receiver, sender = (ids.astype(np.int32) for ids in entries.coords)
        runs = _Runs.of(receiver, sender), _Runs.of(sender, receiver)
        return cls(receiver, sender, entries.data.astype(np.float32), matrix.shape, runs)

    def reversed(self) -> Self:
        """The same edges in the same sequence, pointing the other way."""
        runs = None if self.runs is None else self.runs[::-1]
        return type(self)(self.sender, self.receiver, self.weight, self.shape[::-1], runs)


@jax.custom_vjp
def weighted_sum(edges: Edges, weights: jax.Array, values: jax.Array) -> jax.Array:
    """For each receiver and head, the sum over its edges of weight times the sender's value.

    weights: float [E, heads]. values: float [senders, heads, d]. Returns [receivers, heads, d].
    """
    chex.assert_shape(weights, (len(edges.sender), values.shape[1]))
    if edges.runs is None:
        receiver, sender, placed = edges.receiver, edges.sender[:, None], weights[:, None]
    else:
        edge, sender, receiver = edges.runs[0]
        placed = take_rows(jnp.pad(weights, ((0, 1), (0, 0))), edge)

    def add(total: jax.Array, block: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        receiver, sender, weight = block
        sums = sum(
            take_rows(values, sender[:, j]) * weight[:, j, :, None] for j in range(sender.shape[1])
        )
        return total.at[receiver].add(sums, mode="promise_in_bounds"), None

    total = jnp.zeros((edges.shape[0], *values.shape[1:]), values.dtype)
    return jax.lax.scan(add, total, _blocks(receiver, sender, placed))[0]


@jax.custom_vjp
def edge_dots(edges: Edges, queries: jax.Array, keys: jax.Array) -> jax.Array:
    """For each edge and head, the dot product of its receiver's query and its sender's key.

    queries: float [receivers, heads, d]. keys: float [senders, heads, d]. Returns [E, heads].
    """
    count, (_, heads, width) = len(edges.sender), keys.shape
    queries, keys = (table.reshape(len(table), -1) for table in (queries, keys))
    # On a CPU, XLA multiplies by this matrix several times faster than it sums over an axis.
    head_of = np.repeat(np.eye(heads, dtype=keys.dtype), width, axis=0)

    def block(ends: tuple[jax.Array, ...]) -> jax.Array:
        products = take_rows(queries, ends[0]) * take_rows(keys, ends[1])
        return jnp.dot(products, head_of, precision="highest")

    dots = jax.lax.map(block, _blocks(edges.receiver, edges.sender))
    return dots.reshape(-1, heads)[:count]


def attend(edges: Edges, logits: jax.Array, values: jax.Array) -> jax.Array:
    """`weighted_sum` by the softmax of [E, heads] logits over each receiver's edges, if any."""
    real, receivers = edges.weight[:, None] != 0, edges.shape[0]
    logits = jnp.where(real, logits, -1e30)
    peak = jax.ops.segment_max(jax.lax.stop_gradient(logits), edges.receiver, receivers)
    weights = jnp.exp(logits - take_rows(peak, edges.receiver)) * real
    total = jax.ops.segment_sum(weights, edges.receiver, receivers)
    return weighted_sum(edges, weights, values) / jnp.where(total > 0, total, 1)[..., None]


def _blocks(*arrays: jax.Array | np.ndarray) -> tuple[jax.Array, ...]:
    """Each [N, ...] array as [blocks, _BLOCK, ...], padded with zeros."""
    padded = (jnp.pad(a, [(0, -len(a) % _BLOCK)] + [(0, 0)] * (a.ndim - 1)) for a in arrays)
    return tuple(a.reshape(-1, _BLOCK, *a.shape[1:]) for a in padded)


# Each product's gradients are the other product, or itself on the reversed edges.
_Saved = tuple[Edges, jax.Array, jax.Array]
_Gradients = tuple[None, jax.Array, jax.Array]


def _weighted_sum_gradients(saved: _Saved, grad: jax.Array) -> _Gradients:
    edges, weights, values = saved
    return None, edge_dots(edges, grad, values), weighted_sum(edges.reversed(), weights, grad)


def _edge_dots_gradients(saved: _Saved, grad: jax.Array) -> _Gradients:
    edges, queries, keys = saved
    return None, weighted_sum(edges, grad, keys), weighted_sum(edges.reversed(), grad, queries)


weighted_sum.defvjp(lambda *saved: (weighted_sum(*saved), saved), _weighted_sum_gradients)
edge_dots.defvjp(lambda *saved: (edge_dots(*saved), saved), _edge_dots_gradients)
