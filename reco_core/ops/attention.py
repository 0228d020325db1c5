"""Attention weights that stay finite."""

import jax
import jax.numpy as jnp


def masked_softmax(logits: jax.Array, *, where: jax.Array, axis: int = -1) -> jax.Array:
    """A softmax over the entries where the mask holds. With none, it and its gradient are 0.

    >>> where = jnp.array([[True, True, False], [False, False, False]])
    >>> masked_softmax(jnp.zeros((2, 3)), where=where).tolist()
    [[0.5, 0.5, 0.0], [0.0, 0.0, 0.0]]
    """
    lowest = jnp.finfo(logits.dtype).min
    return jnp.where(where, jax.nn.softmax(jnp.where(where, logits, lowest), axis=axis), 0)
