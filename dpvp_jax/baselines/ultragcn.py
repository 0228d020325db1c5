"""UltraGCN: Mao et al., "Ultra Simplification of Graph Convolutional Networks", CIKM 2021."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from dpvp_jax.baselines.adjacency import GraphConfig, adjacency
from dpvp_jax.baselines.towers import Contrasts, OwnLossTowers, contrast_stage, dots
from reco_core.data.orders import Orders
from reco_core.models.base import Index, Stage
from reco_core.ops.losses import masked_mean
from reco_core.settings import default, setting

_CELLS_AT_ONCE = 2**22


@dataclasses.dataclass(frozen=True, kw_only=True)
class UltraGcnConfig(GraphConfig):
    learning_rate: float | None = default(GraphConfig, "learning_rate", 0.01)
    negatives: int = setting(500, "Negative stores for each order.", low=1, high=4096)
    negative_weight: float = setting(10.0, "Weight of the unvisited stores in the loss.", low=0)
    constraint_weight: float = setting(1.0, "Weight of the user-store constraint (lambda).", low=0)
    neighbour_weight: float = setting(2.5, "Weight of the store-store constraint (gamma).", low=0)
    neighbours: int = setting(10, "Similar stores that each store brings.", low=1, high=1024)


class Constraints(NamedTuple):
    """What infinitely many layers would converge to, as weights in the loss."""

    user_beta: Any
    """float32 [users]. A pair's beta is the product of its user's and its store's."""
    store_beta: Any
    """float32 [stores]."""
    neighbours: Any
    """int32 [stores, K]: the most similar other stores."""
    omega: Any
    """float32 [stores, K]: their similarity; 0 on padding."""


class UltraGcn(OwnLossTowers):
    """Matrix factorisation in which the graph only weights the loss."""

    config: UltraGcnConfig

    @nn.nowrap
    def own_stage(self, index: Index, log: Orders) -> Stage:
        matrix, first = adjacency(log, self.config.food_nodes), self.sizes.users
        degree, stores = matrix.sum(axis=1), slice(first, first + self.sizes.stores)
        constraints = Constraints(
            np.sqrt(degree[:first] + 1) / np.maximum(degree[:first], 1),
            (degree[stores] + 1) ** -0.5,
            *similar_stores(matrix[stores], self.config.neighbours),
        )
        return contrast_stage(log, self.config, constraints, self.config.negatives)

    def own_loss(self, graph: Constraints, batch: Contrasts) -> jax.Array:
        config, users = self.config, self.users[batch.user]
        beta = config.constraint_weight * graph.user_beta[batch.user, None]
        # The store ordered from and its neighbours are all pulled in, each with its own weight.
        store = batch.store[:, None]
        wanted = jnp.hstack([store, graph.neighbours[batch.store]])
        weights = jnp.hstack(
            [1 + beta * graph.store_beta[store], config.neighbour_weight * graph.omega[batch.store]]
        )
        pull = weights * nn.softplus(-dots(users, self.stores[wanted]))
        push = nn.softplus(dots(users, self.stores[batch.negatives]))
        push = batch.mean_over_negatives((1 + beta * graph.store_beta[batch.negatives]) * push)
        return masked_mean(pull.sum(axis=1) + config.negative_weight * push, where=batch.where)


def similar_stores(edges: scipy.sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each store's `count` nearest others, and their omega, from 0/1 [stores, nodes] edges.

    With G the counts of shared neighbours and g its row sums,
    omega[i, j] = G[i, j] / (g[i] - G[i, i]) * sqrt(g[i] / g[j]).
    """
    stores, back = edges.shape[0], edges.T.tocsr()
    total = np.maximum(edges @ edges.sum(axis=0), 1)
    scale = np.sqrt(total) / np.maximum(total - edges.sum(axis=1), 1)
    count, step = min(count, stores), max(_CELLS_AT_ONCE // stores, 1)
    nearest, omega = np.empty((stores, count), np.int32), np.empty((stores, count), np.float32)
    for first in range(0, stores, step):
        rows = slice(first, first + step)
        block = (edges[rows] @ back).toarray() * scale[rows, None] / np.sqrt(total)
        np.fill_diagonal(block[:, first:], 0)
        nearest[rows] = np.argpartition(-block, count - 1, axis=1)[:, :count]
        omega[rows] = np.take_along_axis(block, nearest[rows], axis=1)
    return nearest, omega
