"""Propagation over one level's graphs (Eq. 4-6): `sum_l h_l / (l + 1)` over layers of means.

`dpvp_jax.graphs` builds the arrays, and says what hubs and leaves are. Nothing here makes a table
with a row for every user: a user's layers are read off the hubs', for the users who are asked for.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from reco_core.ops import mesh
from reco_core.ops.sparse import SparseMatrix, propagate, segment_product


class Inflow(NamedTuple):
    """The mean that each hub takes over one type of leaf."""

    means: SparseMatrix
    """[hubs * 4, leaves] for the periods, or [hubs, leaves] where there is only the whole day."""
    shares: Any
    """float32 [hubs, 4]: each period's share of a hub's edges, which gives the whole day's mean."""


class TwoHops(NamedTuple):
    """From hubs to their leaves and back: `direct + back @ out`."""

    direct: SparseMatrix
    out: SparseMatrix
    back: SparseMatrix


class LevelGraph(NamedTuple):
    inflows: tuple[Inflow, ...]
    among_hubs: SparseMatrix | None
    from_layer_0: TwoHops | None
    """Layer 0 is the same in every graph, so this takes [hubs, d]."""
    from_later_layers: TwoHops | None


class UserEdges(NamedTuple):
    """B users' edges in G graphs, as [E] arrays. Padding has weight 0."""

    rows: Any
    """int32, `user * G + graph`, with users numbered within the batch."""
    columns: Any
    """int32, `hub * G + graph`."""
    weights: Any


class Propagated(NamedTuple):
    hubs: jax.Array
    """float32 [hubs, G, d]: the result for the hubs."""
    for_users: jax.Array
    """float32 [hubs, G, d]: what a user averages to get all of their layers above 0."""


def propagate_level(
    graph: LevelGraph, hubs: jax.Array, leaves: Sequence[jax.Array], *, layers: int
) -> Propagated:
    """From the layer-0 tables: [hubs, d], and [leaves, d] for each type of leaf."""
    chex.assert_rank([hubs, *leaves], 2)
    first = sum(_inflow(inflow, leaf) for inflow, leaf in zip(graph.inflows, leaves, strict=True))
    shape = jnp.shape(first)
    states = [jnp.stack([hubs] * shape[1], axis=1)]
    for layer in range(1, layers + 1):
        if layer == 1:
            state = first
        elif layer == 2:
            state = mesh.reshape(_two_hops(graph.from_layer_0, hubs), *shape)
        else:
            state = mesh.reshape(_two_hops(graph.from_later_layers, _flat(states[-2])), *shape)
        if graph.among_hubs is not None:
            state += mesh.reshape(propagate(graph.among_hubs, _flat(states[-1])), *shape)
        states.append(jnp.asarray(state))
    return Propagated(
        jnp.asarray(sum(state / (layer + 1) for layer, state in enumerate(states))),
        jnp.asarray(sum(state / (layer + 2) for layer, state in enumerate(states[:-1]))),
    )


def user_vectors(propagated: Propagated, own: jax.Array, edges: UserEdges) -> jax.Array:
    """float32 [G, B, d] for B users, from their layer-0 rows [B, d] and their edges."""
    _, graphs, width = propagated.for_users.shape
    # Every device sees the whole batch's edges, so that only the rows they read have to travel.
    (rows, columns, weights), table = mesh.split(edges, None), _flat(propagated.for_users)
    means = mesh.split(segment_product(rows, columns, weights, table, size=len(own) * graphs), None)
    return own + mesh.split(means.reshape(len(own), graphs, width)).swapaxes(0, 1)


def _flat(state: jax.Array) -> jax.Array:
    return mesh.reshape(state, -1, state.shape[-1])


def _inflow(inflow: Inflow, leaves: jax.Array) -> jax.Array:
    means = propagate(inflow.means, leaves)
    if inflow.shares is None:
        return means[:, None]
    means = mesh.reshape(means, *inflow.shares.shape, -1)
    day = sum(means[:, k] * inflow.shares[:, k, None] for k in range(means.shape[1]))
    return jnp.concatenate([jnp.expand_dims(day, 1), means], axis=1)


def _two_hops(hops: TwoHops | None, table: jax.Array) -> jax.Array:
    assert hops is not None, "the graph was laid out for fewer layers"
    return propagate(hops.direct, table) + propagate(hops.back, propagate(hops.out, table))
