"""The leads of a user's latest items, as a second source of draws beside the softmax."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gloie_jax.plus.crowd import Crowd

RECENT = 24
"""How many of a user's latest items lend their leads."""
TERMS = 5
"""A lead's weight has a constant, its rate, count and lift, and whether it is recent itself."""


class Leads(NamedTuple):
    """The L leads of each of B users' R latest items."""

    source: jax.Array
    """int32 [B, R]; -1 for none."""
    item: jax.Array
    """int32 [B, R, L]."""
    weight: jax.Array
    """[B, R, L], where the whole softmax weighs 1; 0 for none."""

    def towards(self, row: jax.Array, item: jax.Array) -> jax.Array:
        """[T, R]: what each source of the [T] rows gives to that row's item."""
        items, weights = (jnp.take(a, row, axis=0, mode="clip") for a in (self.item, self.weight))
        return jnp.where(items == item[:, None, None], weights, 0).sum(axis=2)


def latest_slots(row: jax.Array | np.ndarray, rows: int) -> jax.Array:
    """int32 [B, R]: each row's latest slots; -1 where it has no more."""
    starts = jnp.searchsorted(row, jnp.arange(rows + 1))
    slots = starts[1:, None] - 1 - jnp.arange(RECENT)
    return jnp.where(slots >= starts[:-1, None], slots, -1)


def leads_of(
    crowd: Crowd, fold: jax.Array | np.ndarray, source: jax.Array, trust: jax.Array
) -> Leads:
    """trust: [B, R, TERMS, 2], each source's coefficients for its two kinds of lead."""
    cell = fold[:, None], source
    item, (rate, count, lift) = crowd.lead[cell], jnp.moveaxis(crowd.evidence[cell], 2, 0)
    recent = (item[:, None] == source[:, :, None, None]).any(axis=1)
    trust = jnp.repeat(trust, item.shape[2] // 2, axis=3)
    terms = 1, rate / 2 + 1, count / 2, lift / 3, recent
    logit = rate - 2 + sum(trust[:, :, i] * term for i, term in enumerate(terms))
    real = source[..., None] >= 0
    weight = jnp.where(real & (item >= 0), jnp.exp(jnp.minimum(logit, 10)), 0)
    return Leads(source, item, weight / jnp.maximum(real.sum(axis=1, keepdims=True), 1))
