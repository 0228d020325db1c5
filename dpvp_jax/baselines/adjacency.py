"""The whole-day graph of users, stores and foods, as one matrix over all of its nodes."""

import dataclasses
from typing import TypeVar

import numpy as np
import scipy.sparse

from dpvp_jax.baselines.towers import TowerConfig
from reco_core.data.orders import ENTITIES, Orders
from reco_core.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class GraphConfig(TowerConfig):
    food_nodes: bool = setting(True, "Whether the graph has foods, beside users and stores.")


AnyGraphConfig = TypeVar("AnyGraphConfig", bound=GraphConfig)


def for_log(config: AnyGraphConfig, log: Orders) -> AnyGraphConfig:
    """The settings, without foods if the log has none."""
    return config.replace(food_nodes=config.food_nodes and len(log.items) > 0)


def relations(log: Orders, foods: bool) -> list[list[scipy.sparse.csr_array | None]]:
    """A 0/1 matrix between each two of users, stores and perhaps foods; None within a kind."""
    kinds = ENTITIES[: 3 if foods else 2]
    blocks: list[list[scipy.sparse.csr_array | None]] = [[None] * len(kinds) for _ in kinds]
    for i, j in zip(*np.triu_indices(len(kinds), 1), strict=True):
        met = log.counts(kinds[i], kinds[j]).sign()
        blocks[i][j], blocks[j][i] = met, met.T.tocsr()
    return blocks


def adjacency(log: Orders, foods: bool, *, loops: bool = False) -> scipy.sparse.csr_array:
    """Symmetric 0/1 float32 [nodes, nodes]; `loops` joins each node to itself."""
    matrix = scipy.sparse.block_array(relations(log, foods), format="csr")
    if loops:
        return matrix + scipy.sparse.eye_array(matrix.shape[0], dtype=np.float32, format="csr")
    return matrix


def normalised(matrix: scipy.sparse.csr_array, extra: float = 0.0) -> scipy.sparse.csr_array:
    """Divides each edge by the square roots of its ends' degrees, after adding `extra` to those.

    >>> star = scipy.sparse.csr_array([[0.0, 2.0, 2.0], [2.0, 0.0, 0.0], [2.0, 0.0, 0.0]])
    >>> normalised(star).toarray()[0].round(4).tolist()  # 2 / sqrt(4 * 2)
    [0.0, 0.7071, 0.7071]
    """
    scale = scipy.sparse.diags_array(np.maximum(matrix.sum(axis=1) + extra, 1) ** -0.5)
    return (scale @ matrix @ scale).tocsr()
