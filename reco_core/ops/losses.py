"""Losses. Each returns a scalar mean, in which padding (`where` False) never counts."""

import chex
import jax
import jax.numpy as jnp


def masked_mean(values: jax.Array, *, where: jax.Array) -> jax.Array:
    """The mean of the values where the mask holds; 0 if it holds nowhere.

    >>> float(masked_mean(jnp.array([1.0, 2.0, 9.0]), where=jnp.array([True, True, False])))
    1.5
    """
    where = jnp.broadcast_to(where, values.shape)
    return jnp.where(where, values, 0).sum() / jnp.maximum(where.sum(), 1)


def bpr_loss(positive: jax.Array, negative: jax.Array, *, where: jax.Array) -> jax.Array:
    """Bayesian personalised ranking: the mean of -log sigmoid(positive - negative) over [B] pairs.

    >>> round(float(bpr_loss(jnp.ones(1), jnp.ones(1), where=jnp.array([True]))), 4)  # log 2
    0.6931
    """
    chex.assert_equal_shape([positive, negative, where])
    return masked_mean(jax.nn.softplus(negative - positive), where=where)
