"""DNNTSP's causal self-attention over each item's steps, and its weighted sum over them.

An item that is in k of a user's T baskets has k + 1 distinct states, so its T x T attention has
only (k + 1)^2 distinct logits. Keys and values are taken relative to the absent state's. Its
logit and value are then 0, and absent steps only add their count to the softmax's denominator.

Arrays have a column for each (channel, head). The channels are w . v, the R wanted projections
of v, zeros that fill a vector register, and a constant 1, whose weighted sum is the denominator.
Logits are repeated for each channel, as XLA handles whole rows far better than short axes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ops import segment_sum

from gloie_jax.graphs import GAP_STEPS, Gaps, Pairs
from gloie_jax.histories import Lines
from gloie_jax.packing import Packed, columns, rows_of


class Attention(NamedTuple):
    """The layer's [d, d] matrices, applied on the right."""

    query: jax.Array
    key: jax.Array
    value: jax.Array
    heads: int


def attend(
    batch: Packed, absent: jax.Array, present: jax.Array, layer: Attention, directions: jax.Array
) -> jax.Array:
    """float32 [nodes, R]: sum_t (w . h_t) h_t, projected, where h_t is the attention's output.

    absent: the states [nodes, d]. present: [lines, d].
    directions: [d, 1 + R]: w, then the vectors to project on.
    """
    lines, pairs = columns(batch, Lines), columns(batch, Pairs)
    (dim, wanted), heads = directions.shape, layer.heads
    in_head = np.repeat(np.eye(heads, dtype=np.float32), dim // heads, axis=0)
    channels = 4 * (wanted // 4 + 1)
    to_logits = np.tile(in_head, channels) / np.float32(math.sqrt(dim // heads))
    padded = jnp.pad(directions, ((0, 0), (0, channels - wanted)))
    to_channels = (padded[..., None] * in_head[:, None]).reshape(dim, -1)
    ones = np.repeat(np.eye(channels, dtype=np.float32)[-1], heads)

    change = present - rows_of(absent, lines.node)
    queries, keys = present @ layer.query, change @ layer.key
    values = change @ (layer.value @ to_channels) + ones
    base = rows_of(absent @ (layer.value @ directions), lines.node)
    misses = lines.misses.astype(jnp.float32)

    # The steps whose basket holds the item.
    own = (queries * keys) @ to_logits
    earlier = (rows_of(queries, pairs.line) * rows_of(keys, pairs.earlier_line)) @ to_logits
    sums, absent_weight = _softmax_sums(pairs, own, earlier, values, lines.misses[:, None] > 0)
    terms = _pooled(sums + absent_weight * misses[:, None] * ones, base, heads)

    # Before its first line, a node attends to the absent state alone.
    terms += jnp.where(lines.hits == 0, misses, 0) * _products(jnp.unstack(base.T))

    # Its other steps share one query, so only their counts of absent keys differ.
    own = (rows_of(absent @ layer.query, lines.node) * keys) @ to_logits
    sums, absent_weight = _softmax_sums(pairs, own, rows_of(own, pairs.earlier_line), values, True)
    terms = terms.T + _over_gaps(columns(batch, Gaps), sums, absent_weight[:, :heads], base)
    return segment_sum(terms, lines.node, len(absent))


def _softmax_sums(
    pairs: Pairs, own: jax.Array, earlier: jax.Array, values: jax.Array, missed: jax.Array | bool
) -> tuple[jax.Array, jax.Array]:
    """From the logits of each line's own key [lines, C] and its earlier ones' [pairs, C].

    Returns the weighted sums of their values and, on the same scale, one absent step's weight.
    """
    absent = jnp.where(missed, 0, -jnp.inf)
    top = jax.lax.stop_gradient(jnp.maximum(own, absent))
    top = top.at[pairs.line].max(jax.lax.stop_gradient(earlier), mode="drop")
    # Only padding can exceed its line's top.
    top_of_pair = jnp.maximum(rows_of(top, pairs.line), jax.lax.stop_gradient(earlier))
    weighted = jnp.exp(earlier - top_of_pair) * rows_of(values, pairs.earlier_line)
    sums = (jnp.exp(own - top) * values).at[pairs.line].add(weighted, mode="drop")
    return sums, jnp.exp(absent - top)


def _over_gaps(gaps: Gaps, sums: jax.Array, absent_weight: jax.Array, base: jax.Array) -> jax.Array:
    """[lines, R]: the terms of the absent steps between each line and its node's next."""
    step = jnp.arange(GAP_STEPS)[:, None]
    count = (gaps.misses + 1 + step).astype(jnp.float32)
    extra = [count * weight for weight in jnp.unstack(rows_of(absent_weight, gaps.line).T)]
    terms = _pooled(rows_of(sums, gaps.line), rows_of(base, gaps.line), len(extra), extra)
    return segment_sum(jnp.where(step < gaps.steps, terms, 0).sum(axis=1).T, gaps.line, len(sums))


def _pooled(
    sums: jax.Array, base: jax.Array, heads: int, extra: Sequence[jax.Array] = ()
) -> jax.Array:
    """[R, ..., rows]: (w . h) times each projection of h. `extra` joins each head's denominator."""
    parts = jnp.unstack(sums.T)
    projections = list(jnp.unstack(base.T))
    for head in range(heads):
        scale = 1 / (parts[head - heads] + (extra[head] if extra else 0))
        projections = [h + scale * parts[i * heads + head] for i, h in enumerate(projections)]
    return _products(projections)


def _products(projections: Sequence[jax.Array]) -> jax.Array:
    return jnp.stack([projections[0] * other for other in projections[1:]])
