"""DPVP's two gates, as pure functions."""

import chex
import jax
import jax.numpy as jnp

from reco_core.ops.attention import masked_softmax
from reco_core.ops.sparse import take_rows


def food_gate(users: jax.Array, foods: jax.Array, menus: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Eq. 7: a store's foods, weighted by a softmax of their dot products with the user.

    users: float [B, G, d], in each of G graphs. foods: float [foods, G, d].
    menus: int [B, C, N]: the foods of C stores for each user; -1 is padding.
    Returns the food sets [B, C, G, d], zero for an empty menu, and the weights [B, C, N, G].

    >>> foods = jnp.array([[[2.0, 0.0]], [[0.0, 4.0]]])
    >>> food_gate(jnp.zeros((1, 1, 2)), foods, jnp.array([[[0, 1, -1]]]))[0].tolist()
    [[[[1.0, 2.0]]]]
    """
    chex.assert_rank([users, foods, menus], 3)
    offered = take_rows(foods, menus.clip(0))
    logits = (offered * users[:, None, None]).sum(axis=-1)
    weights = masked_softmax(logits, where=(menus >= 0)[..., None], axis=2)
    return (weights[..., None] * offered).sum(axis=2), weights


def time_gate(query: jax.Array, periods: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Eq. 8: the periods' vectors, weighted by a softmax of their dot products with the query.

    query: float [..., d], which the model makes as `W [whole-day vector, time embedding]`.
    periods: float [..., 4, d]. Returns the mixture [..., d] and the weights [..., 4].

    >>> time_gate(jnp.zeros(1), jnp.array([[1.0], [2.0], [3.0], [6.0]]))[0].tolist()
    [3.0]
    """
    chex.assert_equal_shape_suffix([query, periods], 1)
    weights = jax.nn.softmax((periods * query[..., None, :]).sum(axis=-1))
    return (weights[..., None] * periods).sum(axis=-2), weights
