import functools

import jax
import numpy as np
import pytest

from gloie_jax.registry import MODELS
from reco_core.data.orders import Column, Orders
from reco_core.data.vocabulary import Vocabulary
from reco_core.models.base import Sizes

_quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


@functools.partial(_quick_jit, static_argnums=(0, 1))
def _apply(model, method, *arguments):
    return model.apply(*arguments, method=method)


def _log_of(users):
    """A log from each user's list of baskets. User u is row u, and item i is row i."""
    lines = [(u, t, i) for u, past in enumerate(users) for t, one in enumerate(past) for i in one]
    user, time, item = np.array(lines).T
    return Orders.from_lines(
        user=Column(user, Vocabulary.of(map(str, range(len(users)))).ids),
        item=Column(item, Vocabulary.of(map(str, range(item.max() + 1))).ids),
        time=time,
        clock="position",
    )


class Rig:
    """A model on a log, with random weights and one batch of every training user."""

    def __init__(self, name, users, **settings):
        self.log = _log_of(users)
        kind = MODELS.model(name)
        config = kind.resolve(MODELS.config(name, settings), self.log)
        self.model = kind(config, Sizes.of(self.log))
        self.index = self.model.index(self.log)
        self.stages = self.model.stages(self.index, self.log)
        if not self.stages:
            self.variables = {}
            return
        rng = np.random.default_rng(0)
        self.batch = next(self.stages[-1].batches(rng)).arrays

        def losses(module):
            return [getattr(module, stage.loss)(stage.graph, self.batch) for stage in self.stages]

        shapes = jax.eval_shape(lambda: self.model.init(jax.random.key(0), method=losses))

        def draw(path, like):
            values = rng.normal(0, 0.5, like.shape).astype(np.float32)
            return np.exp(values) if path[-1].key == "variance" else values

        self.variables = jax.tree_util.tree_map_with_path(draw, shapes)

    def call(self, method, users, *arguments):
        users = np.array(users)
        inputs = self.model.inputs(self.index, self.log, users)
        when = np.zeros(len(users), np.int32)
        return _apply(
            self.model, method, self.variables, self.index.graph, inputs, when, *arguments
        )

    def loss_and_gradient(self, stage=-1):
        stage = self.stages[stage]

        def loss(params, batch):
            return self.model.apply(
                {**self.variables, "params": params},
                stage.graph,
                batch,
                method=stage.loss,
                rngs={"noise": jax.random.key(0)},
                mutable=["batch_stats"],
            )[0]

        return _quick_jit(jax.value_and_grad(loss))(self.variables["params"], self.batch)

    def check_against(self, formula, stage=-1, trained=None):
        """The loss, and its slope along a random direction in each array, against float64."""
        loss, gradient = self.loss_and_gradient(stage)
        params = jax.tree.map(np.float64, self.variables["params"])
        np.testing.assert_allclose(loss, formula(params), rtol=2e-5)
        rng = np.random.default_rng(1)
        found = jax.tree_util.tree_leaves_with_path(gradient)
        for (path, slope), leaf in zip(found, jax.tree.leaves(params), strict=True):
            if trained and path[0].key not in trained:
                continue
            step = 1e-6 * rng.normal(size=np.shape(leaf))

            def moved(by, leaf=leaf):
                return formula(jax.tree.map(lambda a: a + by if a is leaf else a, params))

            want = (moved(step) - moved(-step)) / 2e-6
            got = np.sum(slope * step) / 1e-6
            np.testing.assert_allclose(got, want, rtol=2e-3, atol=2e-5, err_msg=str(path))


@pytest.fixture(scope="session")
def rig():
    return Rig


@pytest.fixture(scope="session")
def log_of():
    return _log_of
