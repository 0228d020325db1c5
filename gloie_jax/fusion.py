"""How GLOIE joins the VAE's number for an item with DNNTSP's vector for it.

The paper mixes the vectors x~ w* and z, then takes the dot product with w_0. That is linear, so
here the two dot products are mixed instead.
"""

import jax
import jax.numpy as jnp


def centre(reconstruction: jax.Array) -> jax.Array:
    """x~ = x^ / max(x^) - 0.5, over the last axis.

    >>> centre(jnp.array([4.0, 1.0, 0.0])).tolist()
    [0.5, -0.25, -0.5]
    """
    top = reconstruction.max(axis=-1, keepdims=True)
    # A Gaussian output may have no positive entry, and dividing by it would turn the order round.
    return reconstruction / jnp.where(top > 0, top, 1) - 0.5


def attention_direction(query: jax.Array, key: jax.Array, lift: jax.Array) -> jax.Array:
    """The [d] vector u for which (W_q x~ w*) . (W_k z) = x~ (u . z).

    query, key: W_q and W_k, [d, d], applied on the left. lift: w*, [d].

    >>> attention_direction(2 * jnp.eye(2), jnp.eye(2), jnp.array([1.0, 3.0])).tolist()
    [2.0, 6.0]
    """
    return key.T @ (query @ lift)


def fuse(share: jax.Array, global_part: jax.Array, local_part: jax.Array) -> jax.Array:
    """a * global + (1 - a) * local.

    >>> float(fuse(jnp.array(0.25), jnp.array(8.0), jnp.array(4.0)))
    5.0
    """
    return share * global_part + (1 - share) * local_part
