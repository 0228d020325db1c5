import dataclasses
import functools

import jax
import numpy as np
import pytest

from dpvp_jax.registry import MODELS
from reco_core.data.simulator import simulate
from reco_core.data.vocabulary import Vocabulary
from reco_core.models.base import Sizes
from reco_core.models.weights import entity_of


class Built:
    """A small model with random weights, in which each table's row 0 is zero, as for a new id."""

    def __init__(self, name, log, **settings):
        kind = MODELS.model(name)
        config = kind.resolve(MODELS.config(name, {"dim": 6, "batch_size": 16} | settings), log)
        self.model = kind(config, Sizes.of(log))
        self.index = self.model.index(log)
        self.stages = self.model.stages(self.index, log)
        self.batch = self.epoch()[0]
        shapes = jax.eval_shape(lambda: self.model.init(jax.random.key(0), method=self._losses))
        rng = np.random.default_rng(0)

        def draw(path, like):
            values = rng.normal(scale=0.5, size=like.shape).astype(np.float32)
            if entity_of(path):
                values[0] = 0
            return values

        self.variables = jax.tree_util.tree_map_with_path(draw, shapes)
        self.params = self.variables["params"]

    def _losses(self, model):
        for stage in self.stages:
            batch = next(stage.batches(np.random.default_rng(0))).arrays
            getattr(model, stage.loss)(*jax.device_put((stage.graph, batch)))

    def epoch(self):
        return [batch.arrays for batch in self.stages[0].batches(np.random.default_rng(0))]

    @functools.cached_property
    def _apply(self):
        def apply(method, variables, *arguments):
            rngs = {"noise": jax.random.key(0)}
            return self.model.apply(variables, *arguments, method=method, rngs=rngs, mutable=True)

        return jax.jit(apply, static_argnums=0)

    def call(self, method, *arguments):
        return jax.device_get(self._apply(method, self.variables, *arguments)[0])

    def loss(self, batch):
        return self.call(self.stages[0].loss, self.stages[0].graph, batch)

    def encoded(self):
        return self.call("encode", self.index.graph)

    def scores(self, hour=12):
        """[users, stores]."""
        users = np.arange(self.model.sizes.users)
        return self.call("score", self.encoded(), users, np.full(len(users), 60 * hour))

    def mlp(self, *parts, name="mlp"):
        """The MLP in NumPy, on the concatenated parts."""
        weights = self.params[name]
        first = np.concatenate([weights[f"first_{i}"] for i in range(len(parts))])
        hidden = np.concatenate(np.broadcast_arrays(*parts), axis=-1) @ first + weights["bias"]
        for layer in (weights["layers_0"], weights["layers_1"]):
            hidden = np.maximum(hidden, 0.01 * hidden) @ layer["kernel"] + layer["bias"]
        return hidden[..., 0]


@pytest.fixture(scope="session")
def build():
    return Built


@pytest.fixture(scope="session")
def log():
    """30 users, 12 stores and 16 foods. User 0 and store 0 have no orders."""
    orders = simulate(users=30, stores=12, foods=16, orders=130).dataset.orders
    return orders.select((orders.user > 0) & (orders.store > 0))


@pytest.fixture(scope="session")
def log_without_items(log):
    empty = {"items": Vocabulary.of(), "item": log.item[:0], "starts": 0 * log.starts}
    return dataclasses.replace(log, **empty)


@pytest.fixture(scope="session")
def dense_graph():
    def dense(log):
        """0/1 [nodes, nodes] over users, stores and foods, built order by order."""
        users, stores, foods = Sizes.of(log)
        graph = np.zeros((users + stores + foods,) * 2)
        for i, (user, store) in enumerate(zip(log.user, users + log.store, strict=True)):
            bought = users + stores + log.item[log.starts[i] : log.starts[i + 1]]
            graph[user, store] = graph[user, bought] = graph[store, bought] = 1
        return graph + graph.T

    return dense
