"""DPVP's two gates, as pure functions. Per-query arrays have their graphs first."""

from typing import Any

import chex
import jax
import jax.numpy as jnp

from reco_core.ops.attention import masked_softmax
from reco_core.ops.sparse import apart, look_up, take_rows, weighted_rows


def time_gate(query: jax.Array, periods: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Eq. 8: the periods' vectors, weighted by a softmax of their dot products with the query.

    query: float [..., d], which the model makes as `W [whole-day vector, time embedding]`.
    periods: float [4, ..., d]. Returns the mixture [..., d] and the weights [4, ...].

    >>> time_gate(jnp.zeros(1), jnp.array([[1.0], [2.0], [3.0], [6.0]]))[0].tolist()
    [3.0]
    """
    chex.assert_equal_shape_suffix([query, periods], 1)
    weights = jax.nn.softmax(jnp.stack([(one * query).sum(axis=-1) for one in periods]), axis=0)
    return jnp.asarray(
        sum(w[..., None] * h for w, h in zip(weights, periods, strict=True))
    ), weights


@jax.custom_vjp
def food_gate(
    users: jax.Array, foods: jax.Array, menus: jax.Array, products: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """Eq. 7: a store's foods, weighted by a softmax of their dot products with the user.

    users: float [G, B, d], in each of G graphs. foods: float [foods, G, d].
    menus: int [B, C, N]: the foods of C stores for each user; -1 is padding.
    products: float [G, B, foods], all of those dot products, if the caller has them already.
    Returns the food sets [G, B, C, d], zero for an empty menu, and the weights [N, G, B, C].

    >>> foods = jnp.array([[[2.0, 0.0]], [[0.0, 4.0]]])
    >>> food_gate(jnp.zeros((1, 1, 2)), foods, jnp.array([[[0, 1, -1]]]))[0].tolist()
    [[[[1.0, 2.0]]]]
    """
    chex.assert_rank([users, foods, menus], 3)
    return apart(_food_gate, users, foods, menus, products, indices=menus + 1)


def _food_gate(users: jax.Array, foods: jax.Array, menus: jax.Array, products: Any) -> Any:
    """Reads each food where it lies, in loops over the menu that XLA fuses."""
    rows, slots = _rows(foods, menus), jnp.moveaxis(menus, 2, 0)[:, None]
    if products is None:
        logits = _dots(foods, rows, users[:, :, None])
    else:
        first = jnp.arange(products.size, step=len(foods)).reshape(*users.shape[:2], 1)
        logits = take_rows(products.ravel(), first + slots.clip(0))
    weights = masked_softmax(logits, where=slots >= 0, axis=0)
    return _mix(foods, rows, weights), weights


def _food_gate_forward(users: jax.Array, foods: jax.Array, menus: jax.Array, products: Any) -> Any:
    sets, weights = food_gate(users, foods, menus, products)
    return (sets, weights), (users, foods, menus, weights)


def _food_gate_backward(saved: Any, cotangents: Any) -> Any:
    """Automatic differentiation would write and read [N, G, B, C, d] arrays six times."""

    def pull(saved: Any, cotangents: Any) -> tuple[jax.Array, jax.Array]:
        (users, foods, menus, weights), (d_sets, d_weights) = saved, cotangents
        rows = _rows(foods, menus)
        d_weights = d_weights + _dots(foods, rows, d_sets)
        d_logits = weights * (d_weights - (weights * d_weights).sum(axis=0))
        d_foods = jnp.zeros_like(_flat(foods))
        for row, weight, d_logit in zip(rows, weights, d_logits, strict=True):
            change = weight[..., None] * d_sets + d_logit[..., None] * users[:, :, None]
            d_foods = d_foods.at[row].add(change, mode="promise_in_bounds")
        return _mix(foods, rows, d_logits).sum(axis=2), d_foods.reshape(foods.shape)

    return *apart(pull, saved, cotangents, indices=saved[2] + 1), None, None


food_gate.defvjp(_food_gate_forward, _food_gate_backward)


def split_food_sets(users: jax.Array, foods: jax.Array, menus: jax.Array) -> jax.Array:
    """`food_gate`'s sets where devices share out the foods: each user's are fetched just once."""
    own = look_up(foods, menus.clip(0).reshape(len(menus), -1))
    places = jnp.where(menus < 0, -1, jnp.arange(own.shape[1]).reshape(menus.shape[1:]))

    def of_one(user: jax.Array, foods: jax.Array, menus: jax.Array) -> jax.Array:
        return food_gate(user[:, None], foods, menus[None])[0][:, 0]

    return jax.vmap(of_one, in_axes=(1, 0, 0), out_axes=1)(users, own, places)


def _flat(foods: jax.Array) -> jax.Array:
    return foods.reshape(-1, foods.shape[-1])


def _rows(foods: jax.Array, menus: jax.Array) -> jax.Array:
    """int [N, G, B, C]: the menus as rows of `_flat(foods)`."""
    graphs = foods.shape[1]
    return jnp.moveaxis(menus.clip(0), 2, 0)[:, None] * graphs + jnp.arange(graphs)[:, None, None]


def _dots(foods: jax.Array, rows: jax.Array, vectors: jax.Array) -> jax.Array:
    return jnp.stack([(take_rows(_flat(foods), row) * vectors).sum(axis=-1) for row in rows])


def _mix(foods: jax.Array, rows: jax.Array, weights: jax.Array) -> jax.Array:
    return apart(weighted_rows, _flat(foods), rows, weights, indices=rows)
