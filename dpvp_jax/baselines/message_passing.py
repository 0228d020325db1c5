"""Layers over the whole-day graph. In training, the last one computes only the batch's nodes."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from flax import struct

from dpvp_jax.baselines.adjacency import GraphConfig, for_log
from dpvp_jax.baselines.edges import Edges, weighted_sum
from dpvp_jax.baselines.towers import Towers, Vectors, embedding_table
from dpvp_jax.bpr import Pairs, bpr_stage
from reco_core.data import ragged
from reco_core.data.orders import Orders
from reco_core.models.base import Index, Stage
from reco_core.ops.padding import bucket, pad_rows
from reco_core.ops.sparse import SparseMatrix, propagate, take_rows
from reco_core.settings import default, setting

_SPARE_DEVIATIONS = 5
"""A batch's edges are padded to this far above their mean number, so that one shape serves."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class MessagePassingConfig(GraphConfig):
    learning_rate: float | None = default(GraphConfig, "learning_rate", 0.01)
    layers: int = setting(2, "Layers of propagation.", low=1, high=8)


@struct.dataclass
class Hop:
    """The nodes that one layer computes, and the edges into them."""

    edges: Any
    """`Edges` or a `SparseMatrix`, with a row for each of those nodes."""
    counts: tuple[int, ...] = struct.field(pytree_node=False)
    """How many of them are users, then stores, then (unless it is a batch's) foods."""
    nodes: Any = None
    """int32 [sum(counts)]; None for every node."""

    def own(self, table: jax.Array) -> jax.Array:
        """These nodes' rows of a table of all nodes."""
        return table if self.nodes is None else take_rows(table, self.nodes)

    def product(self, table: jax.Array) -> jax.Array:
        """The sums of their neighbours' rows, by the edges' weights."""
        edges = self.edges
        if isinstance(edges, SparseMatrix):
            return propagate(edges, table)
        return weighted_sum(edges, edges.weight[:, None], table[:, None])[:, 0]


class HopBatch(NamedTuple):
    pairs: Pairs
    """Its users and stores are places in `last.nodes`."""
    last: Hop


class MessagePassing(Towers):
    """Subclasses give the `matrix`, the `layer` and, if it is not just the last, the `readout`."""

    config: MessagePassingConfig

    @classmethod
    def resolve(cls, config: Any, log: Orders) -> Any:
        return for_log(config, log)

    @property
    def counts(self) -> tuple[int, ...]:
        """How many nodes of each kind the graph has."""
        return tuple(self.sizes)[: 3 if self.config.food_nodes else 2]

    @nn.nowrap
    def matrix(self, log: Orders) -> scipy.sparse.csr_array:
        """A row of edges for each node."""
        raise NotImplementedError

    @nn.nowrap
    def lay_out(self, matrix: scipy.sparse.csr_array) -> SparseMatrix | Edges:
        return SparseMatrix.of(matrix)

    @nn.nowrap
    def layer(self, last: bool) -> Any:
        """A module or function from ([nodes, d], `Hop`) to the hop's nodes' new rows."""
        raise NotImplementedError

    def readout(self, outputs: Sequence[jax.Array]) -> jax.Array:
        """A node's vector, from its embedding and each layer's output."""
        return outputs[-1]

    def setup(self) -> None:
        super().setup()
        foods = [embedding_table(self, "item_table", n) for n in self.counts[2:]]
        self.tables = [self.users, self.stores, *foods]
        depth = self.config.layers
        self.layers = [self.layer(last=i == depth - 1) for i in range(depth)]

    @nn.nowrap
    def index(self, log: Orders) -> Index:
        matrix = self.matrix(log)
        return Index(Hop(self.lay_out(matrix), self.counts), matrix)

    @nn.nowrap
    def stages(self, index: Index, log: Orders) -> list[Stage]:
        assert self.config.batch_size is not None
        last_hops = LastHops(index.host, log, self.config.batch_size)
        return [bpr_stage(log, self.config, index.graph, last_hops)]

    def vectors(self, graph: Hop) -> Vectors:
        users, stores, _ = jnp.split(self._nodes(graph, graph), np.cumsum(self.counts[:2]))
        return users, stores

    def loss(self, graph: Hop, batch: HopBatch) -> jax.Array:  # type: ignore[override]
        pairs, nodes = batch.pairs, self._nodes(graph, batch.last)
        return self.bpr((nodes[pairs.user], nodes[pairs.store]), pairs)

    def _nodes(self, graph: Hop, last: Hop) -> jax.Array:
        tables = [jnp.concatenate(self.tables)]
        for layer in self.layers[:-1]:
            tables.append(layer(tables[-1], graph))
        return self.readout([*map(last.own, tables), self.layers[-1](tables[-1], last)])


class LastHops:
    """Gives each batch of pairs its distinct users and stores, and every edge into them."""

    def __init__(self, matrix: scipy.sparse.csr_array, log: Orders, batch_size: int) -> None:
        users, stores, size = len(log.users), len(log.stores), min(batch_size, len(log))
        self._matrix, self._first_store = matrix, users
        self._counts = min(size, users), min(2 * size, stores)
        share = np.bincount(np.append(log.user, users + log.store), minlength=users + stores)
        share = share / len(log) + np.repeat([0, 1 / stores], [users, stores])
        chance = 1 - (1 - share.clip(max=1)) ** size
        degree = np.diff(matrix.indptr)[: users + stores].astype(float)
        deviation = np.sqrt(degree**2 @ (chance * (1 - chance)))
        self._room = int(
            np.ceil(min(degree @ chance + _SPARE_DEVIATIONS * deviation, degree.sum()))
        )

    def __call__(self, pairs: Pairs) -> HopBatch:
        users, user_place = np.unique(pairs.user, return_inverse=True)
        stores, store_place = np.unique(pairs.store, return_inverse=True)
        matrix, (user_room, store_room) = self._matrix, self._counts
        distinct = np.append(users, self._first_store + stores)
        places = np.append(np.arange(len(users)), user_room + np.arange(len(stores)))
        nodes = np.zeros(user_room + store_room, dtype=np.int32)
        nodes[places] = distinct
        owner, entry = ragged.members(matrix.indptr, distinct)
        room = bucket(len(entry), least=self._room)
        edges = Edges(
            receiver=pad_rows(places[owner].astype(np.int32), room),
            sender=pad_rows(matrix.indices[entry].astype(np.int32), room),
            weight=pad_rows(matrix.data[entry], room),
            shape=(len(nodes), matrix.shape[1]),
        )
        placed = pairs._replace(user=user_place, store=user_room + store_place)
        return HopBatch(placed, Hop(edges, self._counts, nodes))
