"""Ranking metrics. Of two equal scores, the one in the lower column ranks first.

The functions named `..._at_k` share one signature:

    scores: finite float [B, N]. labels: bool [B, N].
    where: bool [B, N], False on padding. k: static, at least 1.

Each returns float [B]. The functions under them take lists that are already ranked, as NumPy or
JAX arrays, and are what the evaluator calls.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from reco_core.ops import mesh


def top_k(scores: jax.Array, *, where: jax.Array | None, k: int) -> tuple[jax.Array, jax.Array]:
    """The best min(k, N) scores of each row, and their columns; -1 where the row runs out.

    >>> top_k(jnp.array([[1.0, 3.0, 2.0]]), where=jnp.array([[True, False, True]]), k=5)[1].tolist()
    [[2, 0, -1]]
    """
    if where is not None:
        scores = jnp.where(where, scores, -jnp.inf)
    best, columns = jax.lax.top_k(scores, min(k, scores.shape[-1]))
    return best, jnp.where(best == -jnp.inf, -1, columns)


def split_top_k(
    scores: jax.Array, *, where: jax.Array | None, k: int
) -> tuple[jax.Array, jax.Array]:
    """`top_k` with the columns split over the devices. Only each device's own best k travel."""
    devices, columns = mesh.device_mesh().size, scores.shape[1]
    if devices == 1:
        return top_k(scores, where=where, k=k)
    if where is not None:
        scores = jnp.where(where, scores, -jnp.inf)
    scores = jnp.pad(scores, [(0, 0), (0, -columns % devices)], constant_values=-jnp.inf)
    cut = PartitionSpec(None, mesh.AXIS)

    @jax.shard_map(mesh=mesh.device_mesh(), in_specs=cut, out_specs=cut)
    def finalists(block: jax.Array) -> tuple[jax.Array, jax.Array]:
        best, places = top_k(block, where=None, k=k)
        return best, places + jax.lax.axis_index(mesh.AXIS) * block.shape[1]

    best, found = mesh.split(finalists(scores), None)
    best, places = top_k(best, where=None, k=min(k, columns))
    return best, jnp.where(places < 0, -1, jnp.take_along_axis(found, places, axis=1))


def recall_at_k(scores: jax.Array, labels: jax.Array, *, where: jax.Array, k: int) -> jax.Array:
    """Share of a row's relevant items in its top k; 0 if it has none.

    >>> scores, labels = jnp.array([[0.9, 0.1, 0.5]]), jnp.array([[False, True, True]])
    >>> recall_at_k(scores, labels, where=jnp.ones((1, 3), bool), k=2).tolist()
    [0.5]
    """
    return recall(*_ranked(scores, labels, where, k))


def ndcg_at_k(scores: jax.Array, labels: jax.Array, *, where: jax.Array, k: int) -> jax.Array:
    """Discounted gain of the top k over that of the ideal list, itself cut at k.

    >>> scores, labels = jnp.array([[0.9, 0.1, 0.5]]), jnp.array([[True, True, True]])
    >>> ndcg_at_k(scores, labels, where=jnp.ones((1, 3), bool), k=2).tolist()
    [1.0]
    """
    return ndcg(*_ranked(scores, labels, where, k))


def hit_at_k(scores: jax.Array, labels: jax.Array, *, where: jax.Array, k: int) -> jax.Array:
    """1 if a relevant item is in the top k. Its mean is Hit@k for stores and PHR@k for baskets."""
    return hit(*_ranked(scores, labels, where, k))


def recall(hits: Any, relevant: Any) -> Any:
    """hits: bool [B, K], best first. relevant: int [B], how many there were to find."""
    return hits.sum(axis=-1) / relevant.clip(1)


def ndcg(hits: Any, relevant: Any) -> Any:
    place = np.arange(hits.shape[-1])
    discount = 1 / np.log2(place + 2)
    ideal = ((relevant[:, None] > place) * discount).sum(axis=-1)
    return (hits * discount).sum(axis=-1) / ideal.clip(1)


def hit(hits: Any, relevant: Any) -> Any:
    return hits.any(axis=-1) * 1.0


def rank_of(scores: Any, columns: Any, *, score: Any, column: Any) -> Any:
    """int [B]: how many of [B, N] scores, at those columns, rank before each row's own.

    >>> scores, own = np.array([[5.0, 2.0, 2.0, 2.0]]), np.array([2])
    >>> rank_of(scores, np.arange(4), score=scores[0, own], column=own).tolist()
    [2]
    """
    tied = (scores == score[:, None]) & (columns < column[:, None])
    return ((scores > score[:, None]) | tied).sum(axis=-1)


def reciprocal_rank(rank: Any) -> Any:
    """Its mean is MRR. Ranks start at 0."""
    return 1 / (rank + 1)


def auc(rank: Any, rivals: Any) -> Any:
    """The share of its rivals that the one relevant item ranks before."""
    return 1 - rank / rivals.clip(1)


def _ranked(
    scores: jax.Array, labels: jax.Array, where: jax.Array, k: int
) -> tuple[jax.Array, jax.Array]:
    chex.assert_equal_shape([scores, labels, where])
    _, top = top_k(scores, where=where, k=k)
    hits = jnp.take_along_axis(labels, top, axis=-1) & (top >= 0)
    return hits, (labels & where).sum(axis=-1)
